"""The convolutional preset that a run on images can take."""

import numpy as np

from crn_keras.descent.grouping import in_rounds
from crn_keras.workflow.folds import Folds
from crn_keras.zoo import Preset

_SMALLEST_SIDE = 8
_FEW_IMAGES = 5000
_SIZE = {"width": 128, "depth": 3}
# Training sees about this many images, within these numbers of passes.
_IMAGES_SEEN, _FEWEST_PASSES, _MOST_PASSES = 800_000, 3, 30
# As shares of the gap between the classes: the default target, and the width of the loss's corner.
_RADIUS_SHARE, _CORNER_SHARE = 0.04, 0.06
_SHARPEST_CORNER = 0.1


def are_images(row_shape: tuple[int, ...]) -> bool:
    """Whether rows have the shape of images, channels last."""
    return len(row_shape) in (2, 3) and min(row_shape[:2]) >= _SMALLEST_SIDE


def image_network(folds: Folds, radius: float | None, epochs: int | None) -> Preset:
    """Return it unmirrored. The radius and the epochs are the user's, if there are any."""
    passes = epochs or np.clip(_IMAGES_SEEN / folds.rows, _FEWEST_PASSES, _MOST_PASSES)
    softness = _CORNER_SHARE / _RADIUS_SHARE
    if radius:
        softness = max(folds.final.radius_at(_CORNER_SHARE, 0.0) / radius, _SHARPEST_CORNER)
    options = {
        "radius_share": _RADIUS_SHARE,
        "softness": round(softness, 2),
        "hidden_units": (256, 128),
        "method": "tangent_muon",
        "learning_rate": 3e-3,
    }
    # Moved images only slow down a fit that is too short to learn its images by heart.
    jitter = round(float(np.clip((passes - 4) / 36, 0, 0.75)), 1)
    body = {"image_shape": folds.final.x.shape[1:], **_SIZE, "jitter": jitter}
    size = 256 if folds.rows > _FEW_IMAGES else 64
    fit = {"batch_size": size, **in_rounds(int(passes * folds.rows / size))}
    classes = len(folds.class_names)
    return Preset("A convolutional CRN", "crn", classes, options, fit, body=body)
