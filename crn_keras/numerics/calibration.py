"""Temperature scaling: one number that turns scores into probabilities."""

import numpy as np
import scipy.optimize
import scipy.special


def fit_sharpness(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the `s > 0` that minimises the cross-entropy of `softmax(s * scores)`.

    As in Platt's method the targets stop short of 1 by about one row in all, so held-out rows that
    are all right do not make the model certain.
    """
    scores = scores.astype(np.float64)
    scores -= scores.max(axis=1, keepdims=True)
    ranked = np.sort(scores, axis=1)
    scale = -ranked[:, -2].mean() or 1.0
    own, doubt = scores[np.arange(len(labels)), labels], 1 / (len(labels) + 2)
    rival = np.where(own == 0, ranked[:, -2], 0)
    target = np.mean((1 - doubt) * own + doubt * rival)

    def cross_entropy(log_sharpness: float) -> float:
        sharpness = np.exp(log_sharpness) / scale
        return scipy.special.logsumexp(sharpness * scores, axis=1).mean() - sharpness * target

    best = scipy.optimize.minimize_scalar(cross_entropy, bounds=(-6, 6), method="bounded")
    return float(np.exp(best.x) / scale)


def calibrated_log_loss(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the cross-entropy at the best sharpness."""
    logs = scipy.special.log_softmax(scores * fit_sharpness(scores, labels), axis=1)
    return float(-logs[np.arange(len(labels)), labels].mean())


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> float:
    """Return the mean gap between confidence and accuracy over equally wide bins of confidence."""
    which = np.minimum(confidence * bins, bins - 1).astype(int)
    return float(np.abs(np.bincount(which, confidence - right)).sum() / len(right))
