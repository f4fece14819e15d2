"""From scores to probabilities, by one temperature and perhaps a bias for each class."""

import numpy as np
import scipy.optimize
import scipy.special

# The variance of a bias's prior, which matters only for a class with a few rows or none.
_BIAS_VARIANCE = 25.0


def fit_sharpness(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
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
    target = np.average((1 - doubt) * own + doubt * rival, weights=weights)

    def cross_entropy(log_sharpness: float) -> float:
        sharpness = np.exp(log_sharpness) / scale
        totals = scipy.special.logsumexp(sharpness * scores, axis=1)
        return np.average(totals, weights=weights) - sharpness * target

    best = scipy.optimize.minimize_scalar(cross_entropy, bounds=(-6, 6), method="bounded")
    return float(np.exp(best.x) / scale)


def fit_sharpness_and_biases(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """Like `fit_sharpness`, for `softmax(s * scores + biases)`.

    A margin loss puts all rows of a rare class on the wrong side, which no temperature mends.
    """
    (rows, classes), centres = scores.shape, scores.mean(axis=0, dtype=np.float64)
    centred = scores - centres
    scale = centred.std() or 1.0
    centred /= scale
    shares = (np.ones(rows) if weights is None else weights / weights.mean())[:, None] / rows
    targets = (rows * (labels[:, None] == np.arange(classes)) + 1 / classes) / (rows + 1)

    def cross_entropy(values: np.ndarray) -> tuple[float, np.ndarray]:
        logs = scipy.special.log_softmax(values[0] * centred + values[1:], axis=1)
        excess, pull = shares * (np.exp(logs) - targets), values[1:] / (_BIAS_VARIANCE * rows)
        loss = -np.sum(shares * targets * logs) + pull @ values[1:] / 2
        return loss, np.append(np.sum(excess * centred), excess.sum(axis=0) + pull)

    bounds = [(1e-2, None), *[(None, None)] * classes]
    start = np.eye(classes + 1)[0]
    best = scipy.optimize.minimize(cross_entropy, start, jac=True, bounds=bounds, tol=1e-10).x
    return float(best[0] / scale), best[1:] - best[0] / scale * centres


def calibrated_log_loss(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the cross-entropy at the best sharpness."""
    logs = scipy.special.log_softmax(scores * fit_sharpness(scores, labels, weights), axis=1)
    return float(-np.average(logs[np.arange(len(labels)), labels], weights=weights))


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Return the mean gap between confidence and accuracy over ten bins of confidence."""
    counts, stated, observed = calibration_bins(confidence, right)
    return float(np.average(np.abs(stated - observed), weights=counts))


def calibration_bins(confidence: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the rows, mean confidence and accuracy of each tenth from 0 to 1 that has any rows."""
    which = np.unique(np.minimum(confidence * 10, 9).astype(int), return_inverse=True)[1]
    counts = np.bincount(which)
    return counts, np.bincount(which, confidence) / counts, np.bincount(which, right) / counts
