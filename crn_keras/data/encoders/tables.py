"""Preprocessing for tables with named columns."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from crn_keras.data import columns
from crn_keras.data.columns import Categorical, Numeric
from crn_keras.data.encoders.base import Encoder, Field
from crn_keras.data.encoders.lookup import category_codes
from crn_keras.data.readers.tables import unique_names
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.data.values.numbers import MISSING
from crn_keras.numerics.boxes import Box, Column, box_for
from crn_keras.plumbing.arguments import find_name
from crn_keras.runtime.backend import Tensor, serializable


@serializable
class TableEncoder(Encoder):
    """Standardises numbers and gives each category a feature or a code. It needs TensorFlow.

    NaN gets the column's median. Categories are matched without regard to case or surrounding
    space, and an unseen one sets no feature, or gets the code 0.

    Args:
        numeric: The numeric columns.
        categorical: The columns of categories.
        notes: What was done with each column of the training table.
        one_hot: Whether each category is a feature. Otherwise a column has one, for its code.
    """

    radius_unit = "standard deviations of the numeric columns, with categories fixed"

    def __init__(
        self,
        numeric: Sequence[Sequence],
        categorical: Sequence[Sequence],
        notes: Any = (),
        one_hot: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Kept from Keras's tracking, which would rebuild every tuple.
        self.__dict__.update(
            numeric=[Numeric(*column) for column in numeric],
            categorical=[Categorical(*column) for column in categorical],
            notes=dict(notes),
        )
        self.one_hot, self.flags = one_hot, sum(column.flag_missing for column in self.numeric)
        counts = [len(column.values) for column in self.categorical]
        self.width = len(self.numeric) + self.flags + (sum(counts) if one_hot else len(counts))
        self.categories = () if one_hot else (*[2] * self.flags, *(n + 1 for n in counts))
        self.batch_size = int(np.clip(2**21 // self.width, 64, 4096))
        self.built = True

    def fields(self) -> dict[str, Field]:
        numbers = {column.name: Field((), "float64") for column in self.numeric}
        return numbers | {column.name: Field((), "string") for column in self.categorical}

    def prepare(self, x: Any) -> dict[str, np.ndarray]:
        if not isinstance(x, pd.DataFrame | dict):
            raise ValueError(
                f"Expected a table with the columns {list(self.fields())[:10]}. "
                f"Received: {type(x).__name__}"
            )
        table = pd.DataFrame(x)
        positions = {name: position for position, name in enumerate(unique_names(list(table)))}
        found = {name: find_name(name, positions) for name in self.fields()}
        if absent := [name for name, match in found.items() if match is None]:
            raise ValueError(
                f"The data lack columns that the model needs: {', '.join(map(repr, absent))}"
            )

        def cells(name: str) -> pd.Series:
            return table.iloc[:, positions[found[name] or name]]

        numbers = np.empty((len(table), len(self.numeric)), np.float64, order="F")
        for position, column in enumerate(self.numeric):
            text = columns.cells_of(cells(column.name))
            numbers[:, position] = columns.read_numbers(column.name, text, (column.spelling,))[0]
        categories = np.empty((len(table), len(self.categorical)), object)
        for position, (name, _) in enumerate(self.categorical):
            codes, values = columns.as_text(cells(name)).factorize()
            categories[:, position] = np.array([value.encode() for value in values], object)[codes]
        return {"numbers": numbers, "categories": categories}

    def made_up_inputs(self, rows: int) -> dict[str, np.ndarray]:
        spread = np.linspace(0, 1, rows)
        made_up = {c.name: c.mean + c.deviation * spread for c in self.numeric}
        return made_up | {
            c.name: np.resize(np.array(c.values[::-1], object), rows) for c in self.categorical
        }

    def from_fields(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        import tensorflow as tf

        kinds = {"numbers": self.numeric, "categories": self.categorical}
        return {
            key: tf.stack([values[c.name] for c in kind], axis=1)
            for key, kind in kinds.items()
            if kind
        }

    def relearned(self, x: Any, labels: np.ndarray, seed: int) -> TableEncoder:
        """The kinds of the columns stay, and so does the place of each feature."""
        cells = self.prepare(x.sample() if isinstance(x, StreamedTable) else x)
        numeric = map(Numeric.relearned, self.numeric, cells["numbers"].T, strict=True)
        texts = (pd.Series(column).str.decode("utf-8") for column in cells["categories"].T)
        return TableEncoder(
            list(numeric), list(map(Categorical.relearned, self.categorical, texts, strict=True))
        )

    def movable_features(self) -> np.ndarray:
        return np.repeat([1, 0], [len(self.numeric), self.width - len(self.numeric)])

    def column_scales(self) -> dict[str, float]:
        return {column.name: column.deviation for column in self.numeric}

    def zeros(self) -> np.ndarray:
        zeros = [-column.mean / column.deviation for column in self.numeric]
        return np.pad(np.array(zeros), (0, self.width - len(zeros)))

    def columns(self) -> list[Column]:
        zeros, start = self.zeros().tolist(), len(self.numeric) + self.flags
        flags = iter(range(len(self.numeric), start))
        placed = [
            Column(c.name, i, c.deviation, zeros[i], flag=next(flags) if c.flag_missing else None)
            for i, c in enumerate(self.numeric)
        ]
        for name, values in self.categorical:
            placed.append(Column(name, start, categories=len(values) + 1, is_one_hot=self.one_hot))
            start += len(values) if self.one_hot else 1
        return placed

    def unfamiliar(self, features: Tensor, xp: Any = np) -> Tensor:
        # An unseen category has the code 0, or sets no feature.
        known = xp.sum(xp.minimum(features[:, len(self.numeric) + self.flags :], 1.0), axis=1)
        return xp.logical_or(super().unfamiliar(features, xp), known < len(self.categorical))

    def levels(self, name: str) -> list[str]:
        return dict(self.categorical)[name]

    def column_values(self, x: Any) -> np.ndarray:
        cells = self.prepare(x)
        values = [cells["numbers"]]
        for (_, known), column in zip(self.categorical, cells["categories"].T, strict=True):
            text = pd.Series(column, dtype=object).str.decode("utf-8").str.lower()
            values.append(np.where(text.isin(MISSING), np.nan, ~text.isin(known)))
        return np.column_stack(values)

    def box(self, tolerance: Any) -> Box:
        return box_for(tolerance, self.columns(), self.width, self.notes)

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        import tensorflow as tf

        parts = []
        if self.numeric:
            numbers = tf.convert_to_tensor(inputs["numbers"], tf.float64)
            moments = [(column.mean, column.deviation, column.median) for column in self.numeric]
            mean, deviation, median = np.array(moments).T
            missing = tf.math.is_nan(numbers)
            parts.append(self.standardised(tf.where(missing, median, numbers), mean, deviation))
            if flagged := [i for i, column in enumerate(self.numeric) if column.flag_missing]:
                parts.append(tf.cast(tf.gather(missing, flagged, axis=1), tf.float32))
        if self.categorical:
            codes = category_codes(inputs["categories"], [c.values for c in self.categorical])
            if self.one_hot:
                counts = [len(column.values) for column in self.categorical]
                codes = tf.repeat(codes, counts, axis=1) == np.concatenate(
                    [np.arange(n) + 1 for n in counts]
                )
            parts.append(tf.cast(codes, tf.float32))
        return tf.concat(parts, axis=1)

    def get_config(self) -> dict[str, Any]:
        # Lists, not dicts: Keras would take a column called "class_name" for an object's config.
        own = {
            "numeric": self.numeric,
            "categorical": self.categorical,
            "notes": self.notes.items(),
        }
        lists = {key: list(map(list, rows)) for key, rows in own.items()}
        return {**super().get_config(), **lists, "one_hot": self.one_hot}


def table_encoder_for(
    table: pd.DataFrame, *, one_hot: bool, **roles: Collection[str]
) -> TableEncoder:
    """`roles` are those of `plan_columns`. With codes, numbers are centred on their medians."""
    named = table.set_axis(unique_names(list(table)), axis=1)
    most = columns.MOST_ONE_HOT if one_hot else columns.MOST_CODES
    numeric, texts, notes = columns.plan_columns(named, most_categories=most, **roles)
    numeric = numeric if one_hot else [column._replace(mean=column.median) for column in numeric]
    return TableEncoder(numeric, texts, notes, one_hot)
