"""The test rows and images that `examples.html` shows."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from crn_keras.certification.attack import Attack
from crn_keras.data import Examples
from crn_keras.data.encoders import ImageEncoder
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.models import Predictor
from crn_keras.workflow.evaluation import Predictions
from crn_keras.workflow.fitting import scores_of
from crn_keras.workflow.image_candidates import are_images

_LEAST_CERTAIN, _NEIGHBOURS = 12, 8
_COLUMNS_SHOWN = 8
_THUMBNAIL, _PICTURE = (64, 64), (256, 256)


def least_certain(model: Predictor, test: Examples, predictions: Predictions) -> list[dict]:
    doubted = np.argsort(predictions.probability, kind="stable")[:_LEAST_CERTAIN]
    shown = test.take(np.sort(doubted)).x
    shown = shown.load() if isinstance(shown, StreamedTable) else shown
    # Files are shown as the model sees them.
    pixels = ImageEncoder((*_THUMBNAIL, 3)).features(shown) if shown.ndim == 1 else shown
    return [
        {
            "label": test.labels[row],
            "predicted": model.class_names[predictions.class_id[row]],
            "probability": predictions.probability[row],
            "radius": None if predictions.radius is None else predictions.radius[row],
            **_show_input(shown, pixels, int(np.sum(doubted < row)), row, model),
        }
        for row in doubted
    ]


def nearest_images(
    model: Predictor, x: np.ndarray, right: np.ndarray, radius: np.ndarray, found: Attack
) -> list[dict]:
    """Return a few of the attacked features beside what the attack found, if they are images."""
    rows = np.flatnonzero(right & np.isfinite(found.distance))[:_NEIGHBOURS]
    if not (are_images(x.shape[1:]) and len(rows)):
        return []
    labels = scores_of(model.classifier, x[rows]).argmax(axis=1)
    scores = scores_of(model.classifier, found.example[rows])
    # A point on the boundary could round back to the first label in this smaller batch.
    scores[np.arange(len(rows)), labels] = -np.inf
    darkest, brightest = (0, 1) if 0 <= x.min() <= x.max() <= 1 else (x.min(), x.max())
    changes = found.example - x
    return [
        {
            "label": model.class_names[label],
            "other_label": model.class_names[other],
            "radius": radius[row],
            "distance": found.distance[row],
            "image": _as_uri(_picture(x[row], darkest, brightest)),
            "neighbour": _as_uri(_picture(found.example[row], darkest, brightest)),
            "change": _as_uri(_picture(changes[row], *np.abs(changes[row]).max() * np.r_[-1, 1])),
        }
        for row, label, other in zip(rows, labels, scores.argmax(axis=1), strict=True)
    ]


def _show_input(x: Any, pixels: Any, row: int, test_row: int, model: Predictor) -> dict[str, str]:
    if hasattr(x, "iloc"):
        used = [name for name in x.columns if name in model.encoder.fields()]
        cells = [f"{name} = {str(x[name].iloc[row])[:40]}" for name in used[:_COLUMNS_SHOWN]]
        more = ", …" if len(used) > _COLUMNS_SHOWN else ""
        return {"text": f"Row {x.index[row]}: {', '.join(cells)}{more}"}
    value = x[row]
    text = value.name if isinstance(value, Path) else f"Test row {test_row}"
    if isinstance(value, Path | bytes):
        image = _picture(pixels[row], 0, 1)
    elif value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4)):
        image = _picture(value, float(value.min()), float(value.max()))
    else:
        return {"text": text}
    return {"image": _as_uri(image, _THUMBNAIL), "text": text}


def _picture(values: np.ndarray, darkest: float, brightest: float) -> PIL.Image.Image:
    """Show the first three channels as colours, or fewer as their mean."""
    values = np.atleast_3d(values).astype(float)
    values = values[..., :3] if values.shape[2] >= 3 else values.mean(axis=2)
    shades = np.clip((values - darkest) / (brightest - darkest or 1), 0, 1)
    return PIL.Image.fromarray(np.round(255 * shades).astype(np.uint8))


def _as_uri(image: PIL.Image.Image, largest: tuple[int, int] = _PICTURE) -> str:
    image.thumbnail(largest)
    image.save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
