"""Labels as text, and the checks that they describe classes."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from crn_keras.data import limits
from crn_keras.data.values.cells import distinct_texts
from crn_keras.data.values.numbers import NumberColumn
from crn_keras.plumbing.arguments import find_name
from crn_keras.plumbing.spellings import GAPS, MISSING, merged_spellings

USUAL_NAMES = ("label", "class", "target", "y")
_OFTEN_CLASSES = ("none", "nil", "-")


def label_column(label: str | None, columns: Sequence[str]) -> str:
    """Return the column that a name or a position stands for. A name wins over a position."""
    if label is None:
        usual = [found for name in USUAL_NAMES if (found := find_name(name, columns))]
        if len(usual) == 1:
            return usual[0]
    elif found := find_name(label, columns):
        return found
    elif label.removeprefix("-").isdecimal() and -len(columns) <= int(label) < len(columns):
        return columns[int(label)]
    shown = ", ".join(map(repr, columns[:30])) + (", ..." if len(columns) > 30 else "")
    problem = (
        "name the label column with --label" if label is None else f"it has no column {label!r}"
    )
    raise ValueError(f"{problem}. Give a position from 0, or one of: {shown}")


def labels_of_column(
    column: pd.Series, other_columns: Callable[[], Iterable[pd.DataFrame]]
) -> np.ndarray:
    """Return the labels as typed, one spelling a class, with the empty string for a missing one."""
    places, texts = distinct_texts(column)
    doubtful = {text for text in texts if text.lower() in MISSING}
    classes = [*set(texts) - doubtful]
    # The levels of a nominal column are declared, so each is a class.
    is_declared = column.dtype == "category"
    gaps = {text for text in doubtful if not is_declared and _is_gap(text, classes, other_columns)}
    return _in_one_spelling(places, ["" if text in gaps else text for text in texts])


def _is_gap(
    text: str, classes: Sequence[str], other_columns: Callable[[], Iterable[pd.DataFrame]]
) -> bool:
    """`NA` and `None` can be classes: a region, or no disease."""
    if text.lower() in (*GAPS, "null"):
        return text.lower() != "null" or text == "NULL" or len(classes) > 1
    if len(classes) > 1 and _as_numbers(classes) is not None:
        return True
    texts = (chunk.select_dtypes(include="str") for chunk in other_columns())
    return text.lower() not in _OFTEN_CLASSES and any((t == text).any(axis=None) for t in texts)


def _in_one_spelling(places: np.ndarray, texts: list[str]) -> np.ndarray:
    """The result has one string object a class, and not one a row."""
    counts = pd.Series(np.bincount(places), texts).groupby(level=0).sum()
    spellings = merged_spellings(counts.to_dict())
    return np.array([spellings[text] for text in texts], object)[places]


def labels_of_array(y: np.ndarray, rows: int) -> np.ndarray:
    """Return integer, text or one-hot labels as text."""
    if (
        y.ndim == 2
        and y.shape[1] > 1
        and y.dtype.kind in "biuf"
        and ((y == 1).sum(axis=1) == 1).all()
    ):
        y = y.argmax(axis=1)
    if y.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"expected one label for each of {rows} rows, found shape {y.shape}")
    y = np.char.decode(y) if y.dtype.kind == "S" else y
    return _in_one_spelling(*distinct_texts(pd.Series(y.ravel())))


def class_names_of(labels: np.ndarray, *, from_table: bool = False) -> list[str]:
    """Return the classes in order: by value if all are numbers, and otherwise alphabetically.

    Raises:
        ValueError: There is one class only, or the labels are measurements or identifiers.
    """
    names = sorted(set(labels))
    if len(names) < 2:
        raise ValueError(f"Expected at least two classes. The labels have only one class: {names}")
    numbers = _as_numbers(names)
    if numbers is not None and len(names) > 20:
        mostly_distinct = from_table and len(names) > len(labels) / 5
        if mostly_distinct or (numbers % 1).any():
            raise ValueError(
                f"The label is continuous: {len(names)} different numbers in {len(labels)} rows. "
                "This is a classifier; group the values into classes first."
            )
    if from_table and len(names) > max(20, len(labels) / 2):
        raise ValueError(
            f"The label has {len(names)} values in {len(labels)} rows, like an identifier."
        )
    limits.refuse_above(limits.MAX_CLASSES, len(names), "classes")
    return names if numbers is None else [names[i] for i in np.argsort(numbers, kind="stable")]


def _as_numbers(names: Sequence[str]) -> np.ndarray | None:
    try:
        readings = NumberColumn("", pa.array(list(names), pa.string()), "").readings
        return np.nan_to_num(next(iter(readings.values())))
    except ValueError:
        return None
