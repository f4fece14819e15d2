"""The report's plots. Each returns a Matplotlib figure, and needs no display."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from crn_keras.certification import certify
from crn_keras.certification.forward import classifier_of, input_batches
from crn_keras.graph import UnknownBoundError

_BLUE, _ORANGE = "#1f5fa8", "#d9730d"
_MOST_NAMED_CLASSES = 30


def _canvas(width: float = 6.0, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def certified_accuracy(
    right: np.ndarray, radius: np.ndarray, unit: str, attack_distance: np.ndarray | None = None
) -> Figure:
    """Plot certified accuracy against radius; the true robust accuracy lies between the curves.

    Args:
        right: Whether each row is classified correctly.
        radius: Each row's certified radius.
        unit: What the radius is measured in.
        attack_distance: Each row's distance from `minimum_norm_attack`.
    """
    figure, axes = _canvas()
    grid = np.linspace(0, 1.25 * np.quantile(radius, 0.95) or 1.0, 200)
    curves = [("certified", radius, _BLUE), ("survives the attack", attack_distance, _ORANGE)]
    for name, distances, colour in curves:
        if distances is not None:
            ordered = np.sort(np.where(right, distances, -1))
            axes.plot(
                grid, 1 - np.searchsorted(ordered, grid, "right") / len(right), colour, label=name
            )
    axes.set(xlim=(0, grid[-1]), ylim=(0, 1.02), ylabel="Accuracy")
    axes.set_xlabel(f"L2 radius ({unit})", parse_math=False, fontsize=9)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="lower left")
    return figure


def confusion_matrix(
    truth: np.ndarray, predicted: np.ndarray, class_names: Sequence[str]
) -> Figure:
    """Plot how often each true class gets each prediction. Both are class indices."""
    size = len(class_names)
    known = (truth >= 0) & (predicted >= 0)
    counts = np.bincount(truth[known] * size + predicted[known], minlength=size**2).reshape(
        size, size
    )
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = float(np.clip(2.5 + 0.25 * size, 4, 8))
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Predicted class", ylabel="True class")
    if size <= _MOST_NAMED_CLASSES:
        names = [name if len(name) <= 20 else name[:19] + "…" for name in class_names]
        slanted: dict[str, Any] = (
            {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
        )
        axes.set_xticks(range(size), names, parse_math=False, **slanted)
        axes.set_yticks(range(size), names, parse_math=False)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            style: dict[str, Any] = {
                "ha": "center",
                "va": "center",
                "fontsize": 7 if size > 12 else 9,
                "in_layout": False,
            }
            axes.text(column, row, counts[row, column], color=colour, **style)
    return figure


def training_curves(history: Mapping[str, Sequence[float]], step: str = "Epoch") -> Figure:
    """Plot `accuracy` and `val_accuracy` from the `history` of a Keras `History`."""
    figure, axes = _canvas()
    for key, name, colour in (
        ("accuracy", "training", _BLUE),
        ("val_accuracy", "validation", _ORANGE),
    ):
        if key in history:
            axes.plot(range(1, len(history[key]) + 1), history[key], ".-", color=colour, label=name)
    axes.set(xlabel=step, ylabel="Accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure


def decision_boundary(
    model: keras.Model, x: Any, y: np.ndarray, radius: float | None = None
) -> Figure:
    """Plot the boundary of a model of two features, inside its margin belt (An et al., figure 1).

    Outside the belt, every point is certified beyond `radius`. A model without a certificate gets
    no belt. A run's model is drawn in its encoded features, where the radius is a true distance.

    Args:
        model: The classifier.
        x: The rows to draw.
        y: Their class indices.
        radius: Half the belt's width. The default is the radius that nine rows in ten exceed.
    """
    points, classifier = (
        np.concatenate([inputs[0] for inputs in input_batches(model, x)]),
        classifier_of(model),
    )
    if points.shape[1:] != (2,):
        raise ValueError(f"Expected rows of two features. Received: shape={points.shape[1:]}")
    padding = 0.1 * np.ptp(points, axis=0).max()
    first, second = np.meshgrid(
        *np.linspace(points.min(0) - padding, points.max(0) + padding, 200).T
    )
    grid = np.column_stack([first.ravel(), second.ravel()]).astype(np.float32)
    scores = np.concatenate([np.asarray(classifier(part)) for part in np.array_split(grid, 10)])
    figure, axes = _canvas(5.2, 4.8)
    try:
        radius = radius or np.quantile(certify(classifier, points).radius, 0.1) or 1e-9
        radii = certify(classifier, grid).radius.reshape(first.shape)
        axes.contourf(first, second, radii, [-1, radius], colors=["#cfe2f7"])
    except UnknownBoundError:
        pass
    for winner in np.unique(scores.argmax(axis=1)):
        lead = scores[:, winner] - np.delete(scores, winner, axis=1).max(axis=1)
        if lead.min() < 0:
            axes.contour(
                first, second, lead.reshape(first.shape), [0], colors=[_BLUE], linewidths=1
            )
    axes.scatter(
        points[:, 0],
        points[:, 1],
        c=np.asarray(y) % 10,
        cmap="tab10",
        vmin=0,
        vmax=9,
        s=10,
        linewidths=0,
    )
    axes.set_aspect("equal")
    return figure


def parameter_effects(trials: Sequence[Mapping[str, Any]], objective: str) -> Figure:
    """Plot the score of each trial against each hyperparameter. The first trial is marked."""
    names, scores = list(trials[0]["values"]), [trial["metrics"][objective] for trial in trials]
    rows = -(-len(names) // 3)
    figure = Figure((8, 2.3 * rows), layout="constrained")
    panels = figure.subplots(rows, 3, sharey=True, squeeze=False).ravel()
    for name, axes in zip(names, panels, strict=False):
        values = [trial["values"][name] for trial in trials]
        axes.scatter(values[::-1], scores[::-1], c=[_BLUE] * (len(trials) - 1) + [_ORANGE], s=18)
        if isinstance(values[0], float) and max(values) > 10 * min(values) > 0:
            axes.set_xscale("log")
        elif not isinstance(values[0], str):
            axes.locator_params("x", nbins=4)
        axes.set_xlabel(name.replace("_", " "))
        axes.spines[["top", "right"]].set_visible(False)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels[len(names) :]:
        axes.set_visible(False)
    return figure


def trade_off(trials: Sequence[Mapping[str, Any]], radius: float) -> Figure:
    """Plot each trial's certified against its clean accuracy, joining those unbeaten in both."""
    points = np.array(
        [[t["metrics"]["accuracy"], t["metrics"]["certified_accuracy"]] for t in trials]
    )
    ordered = points[np.lexsort(-points.T[::-1])]
    front = ordered[ordered[:, 1] >= np.maximum.accumulate(ordered[:, 1])]
    figure, axes = _canvas()
    axes.plot(*front.T, color="#999999", linewidth=1, zorder=0)
    axes.scatter(points[::-1, 0], points[::-1, 1], c=[_BLUE] * (len(trials) - 1) + [_ORANGE], s=22)
    axes.set(xlabel="Clean accuracy", ylabel=f"Certified accuracy at radius {radius:.3g}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure
