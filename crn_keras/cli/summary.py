"""A model's figures, for the terminal."""

import sys
from typing import Any

from crn_keras.tolerance import in_words
from crn_keras.workflow.wording import BASELINES, FIGURES, cautions, figure, span

_MOST_CLASSES, _LEAST_FOUND = 12, 5


def print_metrics(metrics: dict[str, Any]) -> None:
    intervals, others = metrics["intervals"], metrics.get("baseline_figures", {})
    print(f"Clean accuracy: {metrics['accuracy']:.2%} on {metrics['rows']} rows")
    lines = [["", "This model", "95% interval", *(BASELINES[name] for name in others)]]
    for key in filter(metrics.__contains__, FIGURES):
        theirs = (figure(each[key], key) for each in others.values())
        lines.append([FIGURES[key], figure(metrics[key], key), span(intervals[key], key), *theirs])
    _print_table(lines)

    title, classes = "Class", list(metrics["classes"].items())
    if len(classes) > _MOST_CLASSES:
        classes.sort(key=lambda item: (item[1]["recall_interval"] or [1, 1])[1])
        title, classes = "Least found", classes[:_LEAST_FOUND]
    lines = [[title, "Found", "Recall", "95% interval", "Precision", "95% interval"]]
    for name, each in classes:
        shares = (
            cell
            for key in ("recall", "precision")
            for cell in (figure(each[key]), span(each[f"{key}_interval"]))
        )
        lines.append([name[:30], f"{each['found']} of {each['rows']}", *shares])
    _print_table(lines)

    if "certified_accuracy" in metrics:
        print(f"Certified accuracy, by L2 radius in {metrics['radius_unit']}:")
        for radius, share in metrics["certified_accuracy"].items():
            print(f"  {radius:>9}: {share:.2%} ({span(intervals['certified_accuracy'][radius])})")
    if "tolerance" in metrics:
        proven, interval = (part["accuracy_within_tolerance"] for part in (metrics, intervals))
        print(f"With every column off by up to its tolerance ({in_words(metrics['tolerance'])}):")
        print(f"  Accuracy within tolerance, proven: {proven:.2%} ({span(interval)})")
        print(f"  Not flipped by an attack, so likely: {metrics['accuracy_under_attack']:.2%}")


def print_cautions(metrics: dict[str, Any]) -> None:
    sys.stdout.flush()
    for line in cautions(metrics):
        print(line, file=sys.stderr)


def _print_table(lines: list[list[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, *cells in lines:
        print("", name.ljust(first), *map(str.rjust, cells, widths, strict=True), sep="  ")
