"""Figures in words, the same in the terminal and in the report."""

from typing import Any

_WIDE_INTERVAL, _FEW_OF_A_CLASS, _POOR_CALIBRATION, _MANY_UNFAMILIAR = 0.1, 10, 0.05, 0.05
_MOST_NAMES = 8

FIGURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "auc": "AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
}
BASELINES = {"linear_svm": "Linear", "majority_class": "Commonest class"}
_DECIMALS = ("auc", "average_precision", "log_loss")


def figure(value: float | None, name: str = "") -> str:
    return "-" if value is None else f"{value:.3f}" if name in _DECIMALS else f"{value:.1%}"


def span(interval: list[float] | None, name: str = "") -> str:
    return " to ".join(figure(end, name) for end in interval) if interval else "-"


def verdict(metrics: dict[str, Any]) -> dict[str, str]:
    """Return a run's verdict as a few headed sentences."""
    good = (
        f"It is right on {figure(metrics['accuracy'])} of {metrics['rows']:,} rows that it was not "
        f"trained on. On new data like them, expect {span(metrics['intervals']['accuracy'])}."
    )
    return {
        "How good": " ".join([good, metrics["decision"]["summary"] or ""]).strip(),
        "Against what": _against_baselines(metrics),
        "What it misses": _misses(metrics),
        "How much is proven": _proven(metrics),
    }


def _against_baselines(metrics: dict[str, Any]) -> str:
    goal = metrics["decision"]["metric"]
    key = goal if goal in FIGURES else "average_precision" if "auc" in metrics else "accuracy"
    commonest, linear = (metrics["baseline_figures"][name][key] for name in reversed(BASELINES))
    low, high = metrics["intervals"][key]
    if low <= commonest:
        judgement = "is not clearly better than the latter"
        if "auc" in metrics and metrics["intervals"]["auc"][0] > 0.5:
            judgement += f", though it ranks rows better than guessing (AUC {metrics['auc']:.3f})"
    elif low <= linear:
        judgement = f"is {'worse than' if high < linear else 'about as good as'} a linear model"
    else:
        judgement = "is clearly better than both"
    return (
        f"{FIGURES[key]} is {figure(metrics[key], key)}, against {figure(linear, key)} for a "
        f"linear model and {figure(commonest, key)} for always giving the commonest class. "
        f"So it {judgement}."
    )


def _misses(metrics: dict[str, Any]) -> str:
    classes = {name: each for name, each in metrics["classes"].items() if each["rows"]}
    if metrics["accuracy"] == 1:
        return "Nothing among these rows."
    name = min(classes, key=lambda name: classes[name]["recall_interval"][1])
    is_named = metrics["positive"] in classes and classes[metrics["positive"]]["recall"] < 1
    own = classes[name := metrics["positive"] if is_named else name]
    text = f"It finds {own['found']:,} of the {own['rows']:,} rows of '{name}'"
    text += ", the class that it most clearly misses." if len(classes) > 2 and not is_named else "."
    if own["precision"] is not None:
        text += f" When it says '{name}', it is right {figure(own['precision'])} of the time."
    return text


def _proven(metrics: dict[str, Any]) -> str:
    if "tolerance" in metrics:
        return (
            f"{figure(metrics['accuracy_within_tolerance'])} of the rows are right, and proven to "
            "stay right if every column is off by up to its tolerance."
        )
    if "certified_accuracy" not in metrics:
        return "Nothing: this kind of model gives no proofs."
    # The radii are a quarter, a half, one and two times the target.
    radius, share = list(metrics["certified_accuracy"].items())[-2:][0]
    return (
        f"{figure(share)} of the rows are right, and proven to stay right under any change of "
        f"less than {radius}, measured in {metrics['radius_unit']}."
    )


def about_moved(columns: dict[str, str]) -> list[str]:
    lines = [f"Column '{name}' has moved: {why}" for name, why in columns.items()]
    more = len(lines) - _MOST_NAMES
    return lines[:_MOST_NAMES] + [f"{more} more columns have moved."] * (more > 0)


def cautions(metrics: dict[str, Any]) -> list[str]:
    rows, (low, high) = metrics["rows"], metrics["intervals"]["accuracy"]
    found = [
        f"Column '{name}' alone all but gives the label away. If it is not known before the label "
        "is, leave it out with --ignore."
        for name in metrics.get("giveaway_columns", [])[:_MOST_NAMES]
    ]
    if repeated := metrics.get("repeated_rows"):
        found.append(
            f"{repeated} of the {rows} test rows repeat training rows, which flatters the figures."
        )
    found += about_moved(metrics["moved_columns"])
    if (unfamiliar := metrics["unfamiliar_rows"]) > _MANY_UNFAMILIAR * rows:
        found.append(
            f"{unfamiliar} of the {rows} rows are unfamiliar: far outside the training range, or "
            "with an unseen category."
        )
    if unknown := metrics["rows_of_unknown_classes"]:
        found.append(f"{unknown} rows have a label that training never saw, and count as wrong.")
    if high - low > _WIDE_INTERVAL:
        found.append(f"These rows leave accuracy open between {low:.0%} and {high:.0%}.")
    if rare := sum(each["rows"] < _FEW_OF_A_CLASS for each in metrics["classes"].values()):
        found.append(
            f"{rare} of the classes {'has' if rare == 1 else 'have'} under {_FEW_OF_A_CLASS} test "
            "rows, which say little about recall."
        )
    # Chance alone gives an error of about this size.
    if (error := metrics["calibration_error"]) > _POOR_CALIBRATION + rows**-0.5:
        found.append(f"The stated probabilities are off by {100 * error:.0f} points on average.")
    return found
