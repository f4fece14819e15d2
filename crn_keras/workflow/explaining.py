"""What a model makes of each column. It is only called, so any model can be explained."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from crn_keras.certification import forward
from crn_keras.data.encoders import Encoder
from crn_keras.models import Predictor
from crn_keras.numerics.blocks import RowStore, row_blocks
from crn_keras.numerics.boxes import Column
from crn_keras.workflow.folds import Fold

_VALUES_AT_ONCE = 2**22
_MOST_COLUMNS = 500
_LEAST_WEIGHT = 1e-4
# Importance takes about this many predictions in all, on so many rows at most.
_PREDICTIONS, _MOST_ROWS = 10_000, 400
_EFFECTS, _ROWS_FOR_AN_EFFECT, _POINTS, _MOST_LEVELS = 9, 60, 13, 8
# A category with fewer rows could point to a person.
_FEWEST_OF_A_LEVEL = 5
_ROWS_FOR_GIVEAWAYS, _FEWEST_FOR_GIVEAWAYS, _GIVEAWAY_ERROR = 3000, 40, 0.08


def reasons(model: Predictor, x: np.ndarray, count: int) -> list[list[str]]:
    """Return `count` lists that each name a column for each row of features, weightiest first.

    A column weighs as much as the label's lead over the runner-up falls when a number is replaced
    by a typical one, or a category by an unseen one.
    """
    if not (groups := _by_name(model.encoder.columns())):
        raise ValueError("Reasons name columns, so they need a model of a table or a matrix.")
    parts = row_blocks(len(x), x.shape[1] * len(groups), _VALUES_AT_ONCE)
    weights = np.concatenate([_weights(model, groups.values(), x[rows]) for rows in parts])
    firsts = [group[0] for group in groups.values()]
    values = np.column_stack([column.values_in(x) for column in firsts])
    states = np.where(np.isnan(values), 2, values < 0)
    words = np.array([_wordings(column) for column in firsts], object)
    rows, found = np.arange(len(x)), []
    for places in np.argsort(-np.abs(weights), axis=1, kind="stable").T[:count]:
        weight = weights[rows, places]
        named = words[places, states[rows, places], (weight < 0).astype(int)]
        found.append(np.where(np.abs(weight) > _LEAST_WEIGHT, named, "").tolist())
    return found


def _by_name(columns: Iterable[Column]) -> dict[str, list[Column]]:
    """Return the parts of each of the user's columns."""
    groups: dict[str, list[Column]] = {}
    for column in columns:
        groups.setdefault(column.name, []).append(column)
    return groups


def _places(group: Iterable[Column]) -> list[int]:
    return [place for column in group for place in column.place]


def _wordings(column: Column) -> list[list[str]]:
    states = ("",) * 3 if column.categories or column.part else ("high, ", "low, ", "missing, ")
    return [[f"{column.name} ({state}{way})" for way in ("for", "against")] for state in states]


def _weights(model: Predictor, groups: Iterable[list[Column]], x: np.ndarray) -> np.ndarray:
    """Return each column's part in each row's lead, in log odds."""
    scores = model.sharpness * _scores(model, [x, *(_with(x, _places(g), 0.0) for g in groups)])
    rows, (rival, label) = np.arange(len(x)), np.argsort(scores[0], axis=1)[:, -2:].T
    leads = scores[:, rows, label] - scores[:, rows, rival]
    return np.nan_to_num(leads[0] - leads[1:]).T


def column_importance(model: Predictor, x: RowStore) -> dict[str, float]:
    """Return how far the probabilities move on average when a column is shuffled, most first."""
    groups = _by_name(model.encoder.columns())
    if not 0 < len(groups) <= _MOST_COLUMNS:
        return {}
    sample = _sample(x, min(_PREDICTIONS // len(groups), _MOST_ROWS))
    shuffled = np.random.default_rng(1).permutation(sample)
    changed = (_with(sample, own, shuffled[:, own]) for own in map(_places, groups.values()))
    before, *after = model.probabilities_of(_scores(model, [sample, *changed]))
    moves = np.abs(after - before).sum(axis=2).mean(axis=1) / 2
    return dict(sorted(zip(groups, moves.tolist(), strict=True), key=lambda item: -item[1]))


def column_effects(
    model: Predictor, x: RowStore, names: Sequence[str], positive: int | None
) -> list[dict[str, Any]]:
    """Return a class's mean probability if all rows had each value, for the first of the columns.

    Without a positive class it is the one that the column moves most.
    """
    sample, found = _sample(x, 2000), []
    groups = _by_name(model.encoder.columns())
    # A text's score or a list's entry would mean nothing to the reader.
    columns = [c for name in names for c in groups[name] if c.categories or not c.part]
    for column in columns[:_EFFECTS]:
        values, labels = _points(model.encoder, column, sample)
        if len(values) < 2:
            continue
        changed = (_with(sample[:_ROWS_FOR_AN_EFFECT], column.place, value) for value in values)
        means = model.probabilities_of(_scores(model, changed)).mean(axis=1)
        shown = int(np.ptp(means, axis=0).argmax()) if positive is None else positive
        title = f"{column.name}, {column.part}" if column.part else column.name
        about = {"column": title, "class": model.class_names[shown], "values": labels}
        found.append({**about, "is_text": bool(column.categories), "shares": means[:, shown]})
    return found


def _points(encoder: Encoder, column: Column, sample: np.ndarray) -> tuple[Sequence, Sequence]:
    """Return a column's features at a few values, and those values as the user knows them."""
    if not column.categories:
        # Evenly spaced, and short of the extremes, which belong to single rows.
        low, high = np.quantile(sample[:, column.start], [0.03, 0.97])
        values = np.unique(np.linspace(low, high, _POINTS))
        features = [[value, 0][: len(column.place)] for value in values]
        return features, ((values - column.zero) * column.unit).tolist()
    counts = np.bincount(column.values_in(sample).astype(int), minlength=column.categories)[1:]
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    common, names = common[counts[common] >= _FEWEST_OF_A_LEVEL], encoder.levels(column)
    return [column.features_of(n + 1) for n in common], [names[n] or "(missing)" for n in common]


def giveaway_columns(encoder: Encoder, training: Fold) -> list[str]:
    """Return the columns in whose order alone nearly every row has a neighbour of its class."""
    rows = np.random.default_rng(0).permutation(training.bonds.one_of_each(len(training.labels)))
    rows = np.sort(rows[:_ROWS_FOR_GIVEAWAYS])
    if len(rows) < _FEWEST_FOR_GIVEAWAYS or not 1 < len(encoder.columns()) <= _MOST_COLUMNS:
        return []
    # Shuffled, since equal values keep their order and a file may be sorted by class.
    mix = np.random.default_rng(0).permutation(len(rows))
    x, labels = training.x[rows][mix], training.labels[rows][mix]
    chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()

    def error(column: Column) -> float:
        return np.mean(np.diff(labels[np.argsort(column.values_in(x), kind="stable")]) != 0)

    whole = (column for column in encoder.columns() if not column.part)
    return [column.name for column in whole if error(column) < _GIVEAWAY_ERROR * chance]


def _sample(x: RowStore, rows: int) -> np.ndarray:
    chosen = np.random.default_rng(0).permutation(len(x))[:rows]
    return x[np.sort(chosen)][np.argsort(np.argsort(chosen))]


def _with(x: np.ndarray, places: list[int], values: Any) -> np.ndarray:
    changed = x.copy()
    changed[:, places] = values
    return changed


def _scores(model: Predictor, versions: Iterable[np.ndarray]) -> np.ndarray:
    """Return scores as `(versions, rows, classes)`."""
    stacked = np.stack(list(versions))
    pieces = forward.feature_pieces(model, [stacked.reshape(-1, stacked.shape[2])])
    scores = np.concatenate([forward.predict(model.classifier, [piece]) for piece in pieces])
    return scores.reshape(*stacked.shape[:2], -1)
