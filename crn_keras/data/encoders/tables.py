"""Preprocessing for tables with named columns."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from crn_keras.data import columns
from crn_keras.data.columns import Categorical, Numeric
from crn_keras.data.delimited import unique_names
from crn_keras.data.encoders.base import Encoder, Field
from crn_keras.data.numbers import MISSING
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.runtime.backend import Tensor, serializable


@serializable
class TableEncoder(Encoder):
    """Standardises numeric columns and gives each category a feature. It needs TensorFlow.

    NaN gets the column's median. Categories are matched without regard to case or surrounding
    space, and an unseen one sets no feature.

    Args:
        numeric: The numeric columns.
        categorical: The columns of categories.
        notes: What was done with each column of the training table.
    """

    radius_unit = "standard deviations of the numeric columns, with categories fixed"

    def __init__(
        self,
        numeric: Sequence[Sequence],
        categorical: Sequence[Sequence],
        notes: Any = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Kept from Keras's tracking, which would rebuild every tuple.
        self.__dict__.update(
            numeric=[Numeric(*column) for column in numeric],
            categorical=[Categorical(*column) for column in categorical],
            notes=dict(notes),
        )
        width = len(self.numeric) + sum(len(column.values) for column in self.categorical)
        self.batch_size = int(np.clip(2**21 // width, 64, 4096))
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
        found = {name: columns.find_column(name, positions) for name in self.fields()}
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

    def relearned(self, x: Any, labels: np.ndarray, seed: int) -> "TableEncoder":
        """The kinds of the columns stay, and so does the place of each feature."""
        cells = self.prepare(x.sample() if isinstance(x, StreamedTable) else x)
        numeric = map(Numeric.relearned, self.numeric, cells["numbers"].T)
        texts = (pd.Series(column).str.decode("utf-8") for column in cells["categories"].T)
        return TableEncoder(
            list(numeric), list(map(Categorical.relearned, self.categorical, texts))
        )

    def movable_features(self) -> np.ndarray:
        fixed = sum(c.flag_missing for c in self.numeric) + sum(
            len(c.values) for c in self.categorical
        )
        return np.repeat([1, 0], [len(self.numeric), fixed])

    def column_scales(self) -> dict[str, float]:
        return {column.name: column.deviation for column in self.numeric}

    def zero_distance(self) -> float:
        return math.hypot(*(column.mean / column.deviation for column in self.numeric))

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
        for position, column in enumerate(self.categorical):
            # Compared with constants: a lookup table would be one more resource to initialise.
            values, codes = tf.unique(inputs["categories"][:, position])
            values = _normalised(values)
            values = tf.where(tf.reduce_any(values[:, None] == MISSING, axis=1), "", values)
            parts.append(
                tf.gather(tf.cast(values[:, None] == _normalised(column.values), tf.float32), codes)
            )
        return tf.concat(parts, axis=1)

    def get_config(self) -> dict[str, Any]:
        # Lists, not dicts: Keras would take a column called "class_name" for an object's config.
        own = {
            "numeric": self.numeric,
            "categorical": self.categorical,
            "notes": self.notes.items(),
        }
        return {**super().get_config(), **{key: list(map(list, rows)) for key, rows in own.items()}}


def _normalised(text: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.strings.lower(tf.strings.strip(text), encoding="utf-8")


def table_encoder_for(
    table: pd.DataFrame, categorical: Collection[str], ignore: Collection[str]
) -> TableEncoder:
    named = table.set_axis(unique_names(list(table)), axis=1)
    return TableEncoder(*columns.plan_columns(named, categorical, ignore))
