"""Labelled rows, as every source returns them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crn_keras.numerics.validation import UNBOUND, Bonds


@dataclass(frozen=True)
class Examples:
    """Raw inputs with their labels as text.

    Attributes:
        x: An array, a DataFrame or an array of image paths; or, for large data, `DiskRows` or a
            `StreamedTable`.
        labels: One string a row, or None for unlabelled data.
        names: Those of an array's columns, if they have any.
        bonds: What keeps rows from being split at random.
        weights: One for each row, if they do not count alike.

    Example:

    ```python
    examples = load("digits").train
    print(examples.x.shape, examples.take(np.arange(3)).labels)
    ```
    """

    x: Any
    labels: Any
    names: tuple[str, ...] = ()
    bonds: Bonds = UNBOUND
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray) -> Examples:
        """Return the rows at these ascending positions. Streamed ones are not read."""
        if hasattr(self.x, "iloc"):
            x = self.x.iloc[rows]
        else:
            x = self.x[rows] if isinstance(self.x, np.ndarray) else self.x.subset(rows)
        labels, weights = (None if a is None else a[rows] for a in (self.labels, self.weights))
        return Examples(x, labels, self.names, self.bonds.of(rows), weights)


@dataclass(frozen=True)
class Layout:
    """How a training file was laid out, so that later files are read in the same way.

    Attributes:
        label: The name of a table's label column.
        columns: The names of all its columns, in order.
        has_header: Whether those names came from the file.
        first_index: The index of the first feature in LIBSVM files.
        width: The number of features in an array's rows.
        group: The column that keeps rows together.
        time: The column that orders them.

    Example:

    ```python
    table.to_csv("wine.csv", index=False)
    print(load("wine.csv", label="target").layout.columns)
    ```
    """

    label: str | None = None
    columns: tuple[str, ...] = ()
    has_header: bool = True
    first_index: int = 1
    width: int | None = None
    group: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class Splits:
    """A data set: its training rows, its test rows if it has any, and remarks on reading it.

    Example:

    ```python
    splits = load("digits")
    print(len(splits.train), splits.test, splits.notes)
    ```
    """

    train: Examples
    test: Examples | None = None
    layout: Layout = field(default_factory=Layout)
    notes: tuple[str, ...] = ()
