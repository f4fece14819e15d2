"""`report.html` and `examples.html`: pages with no script and no outside resource."""

import base64
import io
import warnings
from typing import Any

import jinja2
from matplotlib.figure import Figure

from crn_keras.models import CRN
from crn_keras.tolerance import in_words
from crn_keras.workflow import charts, explaining, plots, wording
from crn_keras.workflow.choosing import Finished
from crn_keras.workflow.evaluation import Exam
from crn_keras.workflow.findings import Findings
from crn_keras.workflow.run_folder import EXAMPLES, REPORT
from crn_keras.workflow.shown_rows import least_certain


def pages(
    title: str, finished: Finished, found: Findings, search: dict[str, Any] | None
) -> dict[str, str]:
    """Return a run's pages by file name. Their figures are those of `found.metrics`."""
    model, (metrics, test, features, predictions, neighbours) = finished.model, found
    exam, boundary = Exam(model, test), None
    right = (predictions.class_id == exam.truth) & (exam.truth >= 0)
    figures = {"confusion": plots.confusion_matrix(exam.truth, predictions.class_id, exam.names)}
    if predictions.radius is not None:
        figures["certified"] = plots.certified_accuracy(
            right, predictions.radius, model.radius_unit
        )
    if finished.curves:
        step = "Round of training" if isinstance(model.classifier, CRN) else "Layer"
        figures["curves"] = plots.training_curves(finished.curves, step)
    if search:
        scored = [trial for trial in search["trials"] if "metrics" in trial]
        figures["effects"] = plots.parameter_effects(scored, search["objective"])
        if search["radius"]:
            figures["trade_off"] = plots.trade_off(scored, search["radius"])
    if features.shape[1:] == (2,) and not model.encoder.categories:
        rows = features[:5000], exam.truth[:5000]
        boundary = _as_uri(plots.decision_boundary(model.classifier, *rows))
    weightiest = list(metrics["column_importance"])
    effects = explaining.column_effects(model, features, weightiest, exam.positive)

    report = _render(
        REPORT,
        title=title,
        model_name=type(model.classifier).__name__,
        metrics=metrics,
        chosen=finished.chosen,
        figures={name: _as_uri(figure) for name, figure in figures.items()},
        charts=[
            *charts.ranking_charts(exam, predictions, metrics),
            charts.calibration_chart(predictions, right, metrics["calibration_error"]),
        ],
        effects=charts.effect_charts(effects),
        search=search,
        notes=model.encoder.notes,
        scales=model.encoder.column_scales() if "attack" in metrics else {},
    )
    examples = _render(
        EXAMPLES,
        title=title,
        unit=metrics.get("radius_unit"),
        neighbours=neighbours,
        boundary=boundary,
        least_certain=least_certain(model, test, predictions),
    )
    return {REPORT: report, EXAMPLES: examples}


def _render(page: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("crn_keras.workflow", "templates")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    templates.filters.update(percent=wording.figure, in_words=in_words, figure="{:.3g}".format)
    templates.filters["zip"] = zip
    return templates.get_template(f"{page}.jinja").render(wording=wording, **values)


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
