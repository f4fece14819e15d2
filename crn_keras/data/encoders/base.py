"""What turns a user's raw inputs into the features that a classifier sees."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from crn_keras.certification.fold import InputError
from crn_keras.data.streamed_table import StreamedTable, sample_of
from crn_keras.feeding.sources import is_batched, numpy_batches
from crn_keras.numerics.blocks import RowStore, as_rows, blocks_of, collect, is_on_disk
from crn_keras.numerics.boxes import Box, Column
from crn_keras.numerics.precision import FLOAT32
from crn_keras.numerics.profiles import Histograms, extremes, far_limits
from crn_keras.runtime.backend import Tensor, float64_allowed

# The name of the one input of a model that does not take a table.
FEATURES = "features"
_FLOAT64_ROUNDOFF = 2.0**-53
_ROWS_FOR_HISTOGRAMS, _MOST_HISTOGRAMS = 5000, 2000
# A run holds features up to three times: whole, as a fold, and as a tensor.
_MOST_BYTES_HELD = 2**29


class Field(NamedTuple):
    """One input of a served model, without its batch axis."""

    shape: tuple[int, ...]
    dtype: str


class Encoder(keras.layers.Layer):
    """Base class of preprocessing that is stored and served with a model.

    Attributes:
        radius_unit: What an L2 distance between two rows of features means to the user.
        notes: What is done with the inputs, for the user to read: by column, for a table.
        batch_size: How many rows to encode at once.
        scores: How many of the features are scores of free text.
        categories: For each of the last features that is a category's code, how many there are.
        centring_dtype: The type in which numbers are centred. Features are float32.
        limits: For each feature, or for all, the values beyond which a row is unfamiliar.
        histograms: Those of the columns in training.
    """

    radius_unit: str
    batch_size = 1024
    scores = 0
    categories: tuple[int, ...] = ()
    centring_dtype = "float64"

    limits: np.ndarray | None
    histograms: Histograms | None

    def __init__(self, profile: str = "[null, null]", **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.autocast = False
        self.notes: dict[str, str] = {}
        self._keep_profile(*json.loads(profile))

    def _keep_profile(self, limits: Any, histograms: Any) -> None:
        # Kept from Keras's tracking, which would rebuild every tuple.
        self.__dict__.update(
            limits=None if limits is None else np.array(limits, np.float32),
            histograms=histograms and Histograms(*map(np.array, histograms)),
        )

    def learn_profile(self, x: Any, features: RowStore) -> None:
        """Remember what training rows are like, from raw ones and from their features."""
        low, high = extremes(blocks_of(features, 2**22))
        columns, histograms = self.columns(), None
        if not columns:
            low, high = low.min(), high.max()
        limits = np.array(far_limits(low, high))
        for column in columns:
            # Only the user's numbers have a range.
            unbounded = column.place[not (column.categories or column.is_fixed) :]
            limits[:, unbounded] = np.finfo(np.float32).max * np.array([[-1], [1]])
        if 0 < len(columns) <= _MOST_HISTOGRAMS:
            x = sample_of(x)[0]
            rows = np.sort(np.random.default_rng(0).permutation(len(x))[:_ROWS_FOR_HISTOGRAMS])
            sample = x.iloc[rows] if hasattr(x, "iloc") else x[rows]
            histograms = Histograms.of(self.column_values(sample))
        self._keep_profile(limits, histograms)

    def unfamiliar(self, features: Tensor, xp: Any = np) -> Tensor:
        """Return which rows lie far outside the training range, or hold an unseen category."""
        rows = xp.reshape(features, (-1, math.prod(features.shape[1:])))
        low, high = (-np.inf, np.inf) if self.limits is None else self.limits
        return xp.any(xp.logical_or(rows < low, rows > high), axis=1)

    def columns(self) -> list[Column]:
        """Return the user's columns, if the features are made of such."""
        return []

    def column_values(self, x: Any) -> np.ndarray:
        """Return raw rows as one number for each of `columns`, with NaN where it is missing.

        A category is 0 if it is known, and 1 if it is not.
        """
        raise NotImplementedError

    def levels(self, column: Column) -> list[str]:
        """Return the known values of a column of categories, in the order of their codes."""
        raise NotImplementedError

    def fields(self) -> dict[str, Field]:
        """Return the inputs of the served model by name."""
        raise NotImplementedError

    def prepare(self, x: Any) -> Any:
        """Check raw inputs, and return them as `call` takes them: an array or a dict of arrays."""
        raise NotImplementedError

    def made_up_inputs(self, rows: int) -> dict[str, np.ndarray]:
        """Return plausible values for `fields`. They are never taken from the user's data."""
        raise NotImplementedError

    def relearned(self, x: Any, labels: np.ndarray, seed: int) -> Encoder:
        """Return an encoder that reads inputs in the same way, and has learned only from these."""
        return self

    def from_fields(self, values: dict[str, Tensor]) -> Any:
        """Arrange the served model's inputs as `call` takes them."""
        return values[FEATURES]

    def feature_batches(self, x: Any) -> Iterator[np.ndarray]:
        """Yield the features of raw inputs, or of a `tf.data.Dataset` of them, batch by batch."""
        if is_batched(x):
            pieces: Any = (batch[0] for batch in numpy_batches(x))
        elif isinstance(x, StreamedTable):
            pieces = x.chunks()
        else:
            pieces = blocks_of(as_rows(x), 2**23) if _is_streamed(x) else [x]
        for piece in pieces:
            yield from self._encode(piece)

    def _encode(self, x: Any) -> Iterator[np.ndarray]:
        return self._in_batches(self.prepare(x))

    def _in_batches(self, prepared: Any) -> Iterator[np.ndarray]:
        for start in range(0, len(keras.tree.flatten(prepared)[0]), self.batch_size):
            rows = slice(start, start + self.batch_size)
            batch = keras.tree.map_structure(lambda part, rows=rows: part[rows], prepared)
            yield ops.convert_to_numpy(self.call(batch))

    def features(self, x: Any) -> np.ndarray:
        return np.concatenate(list(self.feature_batches(x)))

    def stored_features(self, x: Any) -> RowStore:
        """Like `features`, but on disk if the inputs are, or if they would be large."""
        return self._stored(self.feature_batches(x), x)

    def training_features(self, x: Any) -> RowStore:
        """Like `stored_features`, but with text scored as if it had not been learned from."""
        return self.stored_features(x)

    def _stored(self, batches: Iterator[np.ndarray], x: Any) -> RowStore:
        return collect(batches, 0 if _is_streamed(x) else _MOST_BYTES_HELD)

    def standardised(self, values: Tensor, shift: np.ndarray, divisor: np.ndarray) -> Tensor:
        """Return `(values - shift) / divisor`. Only the result is narrowed to float32."""
        with float64_allowed():
            values = values if ops.is_tensor(values) else np.asarray(values, self.centring_dtype)
            parts = (
                ops.convert_to_tensor(p, self.centring_dtype) for p in (values, shift, divisor)
            )
            values, centre, scale = parts
            return ops.cast((values - centre) / scale, "float32")

    def zeros(self) -> np.ndarray:
        """Return, flat, the features of numbers that are all 0."""
        return np.zeros(1)

    def box(self, tolerance: Any) -> Box:
        """Return what a tolerance on the user's columns means for the features."""
        raise ValueError("A tolerance needs a table or an array. This model takes image files.")

    def feature_error(self, reading_roundoffs: float = 1.0) -> InputError:
        """Return how far the features can be from those of the numbers as the user wrote them.

        Args:
            reading_roundoffs: The error of turning text or a long integer into float64. It is
                relative to the raw number, however far that is from the centre.
        """
        if self.centring_dtype == "float32":
            # The number, the centre, their difference and the divisor are each rounded too.
            return InputError(FLOAT32.after(8), FLOAT32.after(3) * np.abs(self.zeros()), True)
        absolute = reading_roundoffs * _FLOAT64_ROUNDOFF * np.abs(self.zeros())
        # A cast and a division, perhaps by way of a reciprocal, with room for the float64 steps.
        return InputError(FLOAT32.after(4), absolute)

    def movable_features(self) -> np.ndarray:
        """Return 1 for the features that the radius is about, and 0 for those held fixed."""
        return np.ones(1)

    def column_scales(self) -> dict[str, float]:
        """Return, for each numeric column, what a radius of 1 is in the column's own unit."""
        return {}

    def get_config(self) -> dict[str, Any]:
        limits = None if self.limits is None else self.limits.tolist()
        histograms = self.histograms and [part.tolist() for part in self.histograms]
        # As text, since Keras takes seconds to walk long lists.
        return {**super().get_config(), "profile": json.dumps([limits, histograms])}


def _is_streamed(x: Any) -> bool:
    return isinstance(x, StreamedTable | np.memmap) or is_on_disk(x)
