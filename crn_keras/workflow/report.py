"""`report.html` and `examples.html`: pages with no script and no outside resource."""

import base64
import io
import warnings
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from crn_keras.certification import minimum_norm_attack
from crn_keras.data import Examples
from crn_keras.models import CRN
from crn_keras.numerics.blocks import RowStore
from crn_keras.tolerance import in_words
from crn_keras.workflow import plots
from crn_keras.workflow.choosing import Finished
from crn_keras.workflow.evaluation import Predictions
from crn_keras.workflow.run_folder import EXAMPLES, REPORT
from crn_keras.workflow.shown_rows import least_certain, nearest_images

_ATTACKED_ROWS = 1000
# An attack on one image costs a convolutional network as much as training on fifty.
_ATTACKED_IMAGES = 200


def pages(
    title: str,
    finished: Finished,
    search: dict[str, Any] | None,
    metrics: dict[str, Any],
    test: Examples,
    features: RowStore,
    predictions: Predictions,
) -> dict[str, str]:
    """Return a run's pages by file name, from its test rows, their features and predictions."""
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
    attack, neighbours = None, []
    if predictions.radius is not None:
        most_rows = _ATTACKED_IMAGES if "image_shape" in chosen else _ATTACKED_ROWS
        rows = np.random.default_rng(0).permutation(len(truth))[:most_rows]
        radius, right = predictions.radius[rows], (predictions.class_id == truth)[rows]
        x, movable = features[rows], model.encoder.movable_features()
        found = minimum_norm_attack(model.classifier, x, steps=10, rivals=2, movable=movable)
        unit, distance = model.radius_unit, found.distance
        figures["certified"] = plots.certified_accuracy(right, radius, unit, distance)
        attack = {"rows": len(rows), "tightness": np.median(radius / np.maximum(distance, 1e-300))}
        neighbours = nearest_images(model, x, right, radius, found)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("crn_keras.workflow", "."), autoescape=True
    )
    templates.filters["percent"] = "{:.1%}".format
    templates.filters["in_words"] = in_words
    templates.filters["figure"] = "{:.3g}".format
    report = templates.get_template(f"{REPORT}.jinja").render(
        title=title,
        model_name=type(model.classifier).__name__,
        metrics=metrics,
        chosen=chosen,
        figures={name: _as_uri(figure) for name, figure in figures.items()},
        attack=attack,
        search=search,
        notes=model.encoder.notes,
        scales=model.encoder.column_scales() if attack else {},
    )
    examples = templates.get_template(f"{EXAMPLES}.jinja").render(
        title=title,
        unit=metrics.get("radius_unit"),
        neighbours=neighbours,
        least_certain=least_certain(model, test, predictions),
    )
    return {REPORT: report, EXAMPLES: examples}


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
