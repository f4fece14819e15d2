"""Small line charts, as the data that the report's template draws as SVG.

They fit any width, and take a hundredth of the time of a Matplotlib figure.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from crn_keras.numerics.calibration import calibration_bins
from crn_keras.workflow import scoring
from crn_keras.workflow.evaluation import Exam, Predictions

# The area inside the axes, in the units of the template's view box.
_WIDTH, _HEIGHT = 200, 140
_UNIT = (0.0, 1.0)


def chart(
    x: Any,
    y: Any,
    *,
    x_range: Sequence[float] = _UNIT,
    y_range: Sequence[float] = _UNIT,
    guide: Sequence[float] = (),
    **labels: Any,
) -> dict[str, Any]:
    """`y` are shares, as `x` are by default. `guide` is a dashed line's height at each side."""

    def across(values: Any) -> list[float]:
        return np.interp(values, x_range, (0, _WIDTH)).round(1).tolist()

    def down(values: Any) -> list[float]:
        return np.interp(values, y_range, (_HEIGHT, 0)).round(1).tolist()

    x_ticks, y_ticks = _ticks(*x_range), _ticks(*y_range)
    x_names = [f"{100 * tick:g}%" if x_range is _UNIT else f"{tick:,.6g}" for tick in x_ticks]
    return {
        "points": list(zip(across(x), down(y), strict=True)),
        "x_ticks": list(zip(across(x_ticks), x_names, strict=True)),
        "y_ticks": list(zip(down(y_ticks), (f"{100 * t:.3g}%" for t in y_ticks), strict=True)),
        "guide": down(guide),
        **labels,
    }


def _ticks(low: float, high: float) -> np.ndarray:
    ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))
    return ticks[(ticks >= low - 1e-9) & (ticks <= high + 1e-9)]


def ranking_charts(exam: Exam, predictions: Predictions, metrics: dict[str, Any]) -> list[dict]:
    """Return precision against recall, and the ROC curve, with a dot for the decision."""
    ranked = scoring.ranking(exam.truth, predictions.probabilities, exam.blocks, exam.positive)
    if ranked is None:
        return []
    chance = metrics["baseline_figures"]["majority_class"]["average_precision"]
    recalls, alarms = np.r_[0, scoring.RECALLS, 1], np.r_[0, ranked.false_alarm_curve, 1]
    precision = chart(
        scoring.RECALLS,
        ranked.precision_curve,
        guide=(chance, chance),
        title=f"Precision and recall: average precision {metrics['average_precision']:.3f}",
        x_label="Recall: the share found",
        y_label="Precision",
    )
    roc = chart(
        alarms,
        recalls,
        guide=_UNIT,
        title=f"ROC curve: AUC {metrics['auc']:.3f}",
        x_label="False alarms among the others",
        y_label="Recall",
    )
    if (own := metrics["classes"].get(metrics["positive"])) and own["precision"] is not None:
        alarm = np.mean(predictions.class_id[exam.truth != exam.positive] == exam.positive)
        precision["dots"] = chart([own["recall"]], [own["precision"]])["points"]
        roc["dots"] = chart([alarm], [own["recall"]])["points"]
    return [precision, roc]


def calibration_chart(predictions: Predictions, right: np.ndarray, error: float) -> dict[str, Any]:
    counts, stated, observed = calibration_bins(predictions.probability, right)
    # A tenth with a few rows is mostly noise.
    shown = counts >= min(10, counts.max())
    drawn = chart(
        stated[shown],
        observed[shown],
        guide=_UNIT,
        title=f"Calibration: off by {error:.1%} on average",
        x_label="Stated probability of the label",
        y_label="Share right",
    )
    return {**drawn, "dots": drawn["points"]}


def effect_charts(effects: Sequence[dict[str, Any]]) -> list[dict]:
    """Return the effects of numbers as charts on one scale, and those of categories as they are."""
    top = min(1.0, 1.1 * max((float(effect["shares"].max()) for effect in effects), default=1))
    return [
        effect
        if effect["is_text"]
        else effect
        | chart(
            effect["values"],
            effect["shares"],
            x_range=(effect["values"][0], effect["values"][-1]),
            y_range=(0, max(top, 1e-6)),
        )
        for effect in effects
    ]
