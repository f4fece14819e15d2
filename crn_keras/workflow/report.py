"""`report.html`: one page with no script and no outside resource."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import PIL.Image
from matplotlib.figure import Figure

from crn_keras.certification import minimum_norm_attack
from crn_keras.data import Examples
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.models import CRN, Predictor
from crn_keras.numerics.blocks import RowStore
from crn_keras.tolerance import in_words
from crn_keras.workflow import plots
from crn_keras.workflow.choosing import Finished
from crn_keras.workflow.evaluation import Predictions

_ATTACKED_ROWS = 1000
_LEAST_CERTAIN = 12
_COLUMNS_SHOWN = 8


def render(
    title: str,
    finished: Finished,
    search: dict[str, Any] | None,
    metrics: dict[str, Any],
    test: Examples,
    features: RowStore,
    predictions: Predictions,
) -> str:
    """Return the page for a run, from its test rows, their features and their predictions."""
    model, chosen, curves, _ = finished
    truth = model.class_ids(test.labels)
    step = "Round of training" if isinstance(model.classifier, CRN) else "Layer"
    figures = {"confusion": plots.confusion_matrix(truth, predictions.class_id, model.class_names)}
    if curves:
        figures["curves"] = plots.training_curves(curves, step)
    if features.shape[1:] == (2,) and not model.encoder.categories:
        figures["boundary"] = plots.decision_boundary(
            model.classifier, features[:5000], truth[:5000]
        )
    if search:
        scored = [trial for trial in search["trials"] if "metrics" in trial]
        figures["effects"] = plots.parameter_effects(scored, search["objective"])
        if search["radius"]:
            figures["trade_off"] = plots.trade_off(scored, search["radius"])
    attack = None
    if predictions.radius is not None:
        rows = np.random.default_rng(0).permutation(len(truth))[:_ATTACKED_ROWS]
        radius, right = predictions.radius[rows], (predictions.class_id == truth)[rows]
        effort: dict[str, Any] = {
            "steps": 10,
            "rivals": 2,
            "movable": model.encoder.movable_features(),
        }
        distance = minimum_norm_attack(model.classifier, features[rows], **effort).distance
        figures["certified"] = plots.certified_accuracy(right, radius, model.radius_unit, distance)
        attack = {"rows": len(rows), "tightness": np.median(radius / np.maximum(distance, 1e-300))}

    doubted = np.argsort(predictions.probability, kind="stable")[:_LEAST_CERTAIN]
    shown = test.take(np.sort(doubted)).x
    shown = shown.load() if isinstance(shown, StreamedTable) else shown
    least_certain = [
        {
            "label": test.labels[row],
            "predicted": model.class_names[predictions.class_id[row]],
            "probability": predictions.probability[row],
            "radius": None if predictions.radius is None else predictions.radius[row],
            **_show_input(shown, int(np.sum(doubted < row)), row, model),
        }
        for row in doubted
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("crn_keras.workflow", "."), autoescape=True
    )
    templates.filters["percent"] = "{:.1%}".format
    templates.filters["in_words"] = in_words
    templates.filters["figure"] = "{:.3g}".format
    return templates.get_template("report.html.jinja").render(
        title=title,
        model_name=type(model.classifier).__name__,
        metrics=metrics,
        chosen=chosen,
        figures={name: _as_uri(figure) for name, figure in figures.items()},
        attack=attack,
        search=search,
        notes=model.encoder.notes,
        scales=model.encoder.column_scales() if attack else {},
        least_certain=least_certain,
    )


def _as_uri(figure: Figure) -> str:
    import matplotlib

    file = io.BytesIO()
    # The browser draws the text, so class names in any script are legible.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(
            file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Type", "Format"))
        )
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _show_input(x: Any, row: int, test_row: int, model: Predictor) -> dict[str, str]:
    if hasattr(x, "iloc"):
        used = [name for name in x.columns if name in model.encoder.fields()]
        cells = [f"{name} = {str(x[name].iloc[row])[:40]}" for name in used[:_COLUMNS_SHOWN]]
        more = ", …" if len(used) > _COLUMNS_SHOWN else ""
        return {"text": f"Row {x.index[row]}: {', '.join(cells)}{more}"}
    value = x[row]
    if isinstance(value, Path | bytes):
        image = PIL.Image.open(io.BytesIO(value) if isinstance(value, bytes) else value).convert(
            "RGB"
        )
    elif value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4)):
        pixels = 255 * ((value.astype(float) - value.min()) / (np.ptp(value) or 1))
        image = PIL.Image.fromarray(
            pixels.astype(np.uint8).squeeze(2)
            if value.shape[2:] == (1,)
            else pixels.astype(np.uint8)
        )
    else:
        return {"text": f"Test row {test_row}"}
    image.thumbnail((64, 64))
    image.save(file := io.BytesIO(), "PNG")
    uri = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return {"image": uri, "text": value.name if isinstance(value, Path) else f"Test row {test_row}"}
