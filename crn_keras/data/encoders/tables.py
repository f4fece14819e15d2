"""Preprocessing for tables with named columns."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd

from crn_keras.data import columns
from crn_keras.data.columns import CALENDAR, Categorical, Date, Numeric, Vector, calendar_part
from crn_keras.data.encoders.base import Encoder, Field
from crn_keras.data.encoders.iso_dates import iso_seconds
from crn_keras.data.encoders.lookup import Lookup
from crn_keras.data.encoders.text import TextScores, learn_text
from crn_keras.data.planning import UNLEARNED_TEXT, plan_columns
from crn_keras.data.readers.tables import named
from crn_keras.data.streamed_table import StreamedTable, pieces_of, sample_of
from crn_keras.data.values.cells import as_text, cells_of, distinct_texts
from crn_keras.data.values.dates import read_dates
from crn_keras.data.values.durations import DURATION, read_durations
from crn_keras.data.values.numbers import Style, read_numbers
from crn_keras.data.values.vectors import read_vectors
from crn_keras.numerics.blocks import RowStore
from crn_keras.numerics.boxes import Box, Column, box_for
from crn_keras.numerics.validation import Bonds
from crn_keras.plumbing.arguments import find_name
from crn_keras.plumbing.spellings import MISSING
from crn_keras.runtime.backend import Tensor, serializable

_IDLE_TEXT = "left out: free text that says nothing of the label (--use keeps it)"


@serializable
class TableEncoder(Encoder):
    """Standardises numbers and gives each category a feature or a code. It needs TensorFlow.

    The features are the numbers, the scores of texts, the flags of missing numbers, the categories,
    and last the dates' weekdays, months and hours. NaN gets the column's median. An unseen category
    sets no feature, or gets the code 0.

    Args:
        numeric: The numeric columns, then the entries of `vectors`, then the trends of `dates`.
        categorical: The columns of categories.
        notes: What was done with each column of the training table.
        one_hot: Whether each category is a feature. Otherwise a column has one, for its code.
        vectors: The columns of lists.
        dates: The columns of dates.
        texts: What scores each column of free text.
    """

    def __init__(
        self,
        numeric: Sequence[Sequence],
        categorical: Sequence[Sequence],
        notes: Any = (),
        one_hot: bool = True,
        vectors: Sequence[Sequence] = (),
        dates: Sequence[Sequence] = (),
        texts: Sequence[TextScores] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Kept from Keras's tracking, which would rebuild every tuple.
        self.__dict__.update(
            numeric=[Numeric(*column) for column in numeric],
            categorical=[Categorical(*column) for column in categorical],
            vectors=[Vector(*column) for column in vectors],
            dates=[Date(*column) for column in dates],
            notes=dict(notes),
        )
        self.texts, self.one_hot = list(texts), one_hot
        self.movable = len(self.numeric) - len(self.dates)
        self.scores = sum(text.units for text in self.texts)
        self.flags = sum(column.flag_missing for column in self.numeric)
        counts = [len(levels) for levels in self._levels.values()]
        self.first_code = len(self.numeric) + self.scores + self.flags
        self.width = self.first_code + (sum(counts) if one_hot else len(counts))
        self.categories = () if one_hot else (*[2] * self.flags, *(n + 1 for n in counts))
        self.batch_size = int(np.clip(2**21 // max(1, self.width), 64, 4096))
        fixed = ["categories", *["dates"] * bool(self.dates), *["text"] * bool(self.texts)]
        listed = " and ".join(filter(None, [", ".join(fixed[:-1]), fixed[-1]]))
        self.radius_unit = f"standard deviations of the numeric columns, with {listed} fixed"
        self.built = True

    @property
    def plain(self) -> list[Numeric]:
        """The columns of single numbers."""
        return self.numeric[: self.movable - sum(column.size for column in self.vectors)]

    @functools.cached_property
    def _levels(self) -> dict[tuple[str, str], list[str]]:
        """The known values of each code, by its column and its part of that column."""
        return {(name, ""): values for name, values in self.categorical} | {
            (date.name, part): [CALENDAR[part][position] for position in known]
            for date in self.dates
            for part, known in date.parts
        }

    @functools.cached_property
    def _lookup(self) -> Lookup:
        return Lookup([column.values for column in self.categorical])

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        return np.reshape([(c.mean, c.deviation, c.median) for c in self.numeric], (-1, 3)).T

    def fields(self) -> dict[str, Field]:
        strings = [c.name for c in (*self.categorical, *self.dates)] + [
            t.column for t in self.texts
        ]
        return (
            {column.name: Field((), self.centring_dtype) for column in self.plain}
            | {column.name: Field((column.size,), self.centring_dtype) for column in self.vectors}
            | dict.fromkeys(strings, Field((), "string"))
        )

    def prepare(self, x: Any, training: bool = False) -> dict[str, np.ndarray]:
        """With `training`, the texts that were learned from get their held-out scores."""
        cells = self._cells(x)
        scores = [text.of(as_text(cells[text.column]), training=training) for text in self.texts]
        return {
            "numbers": self._numbers(cells, len(x)),
            "scores": np.hstack([np.zeros((len(x), 0)), *scores], dtype=np.float32),
            "codes": self._codes(cells, len(x)),
        }

    def _cells(self, x: Any) -> dict[str, pd.Series]:
        if not isinstance(x, pd.DataFrame):
            raise ValueError(
                f"Expected a table with the columns {list(self.fields())[:10]}. "
                f"Received: {type(x).__name__}"
            )
        table = dict(named(x).items())
        found = {name: find_name(name, table) for name in self.fields()}
        if absent := [name for name, match in found.items() if match is None]:
            raise ValueError(
                f"The data lack columns that the model needs: {', '.join(map(repr, absent))}"
            )
        return {name: table[match or name] for name, match in found.items()}

    def _numbers(self, cells: dict[str, pd.Series], rows: int) -> np.ndarray:
        styles = {c.name: Style(c.spelling, c.unit) for c in self.plain if c.spelling != DURATION}
        read = read_numbers({name: cells_of(cells[name]) for name in styles}, styles)
        parts = [
            read[name][0] if name in read else read_durations(name, cells[name])
            for name, *_ in self.plain
        ]
        parts += [read_vectors(name, cells[name], size).T for name, size in self.vectors]
        parts += [read_dates(name, cells[name], order).seconds for name, order, _ in self.dates]
        return np.vstack([np.zeros((0, rows)), *parts]).T

    def _codes(self, cells: dict[str, pd.Series], rows: int) -> np.ndarray:
        if not self.categorical:
            return np.zeros((rows, 0), np.int32)
        places, texts = zip(*(distinct_texts(cells[c.name]) for c in self.categorical), strict=True)
        counts = [len(each) for each in texts]
        codes = self._lookup.codes([(n, text) for n, each in enumerate(texts) for text in each])
        return codes[np.column_stack(places) + np.cumsum([0, *counts[:-1]])]

    def from_fields(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        import tensorflow as tf

        numbers = [tf.stack([values[c.name] for c in self.plain], axis=1)] if self.plain else []
        numbers += [values[column.name] for column in self.vectors]
        numbers += [iso_seconds(values[column.name])[:, None] for column in self.dates]
        scores = [text.call(values[text.column]) for text in self.texts]
        cells = [values[column.name] for column in self.categorical]
        parts = {"numbers": numbers, "scores": scores, "codes": cells and [self.codes_of(cells)]}
        return {key: tf.concat(each, axis=1) for key, each in parts.items() if each}

    def codes_of(self, cells: list[Tensor]) -> Tensor:
        """Return a matrix of codes, given a tensor of text for each column of categories."""
        import tensorflow as tf

        # Stacking checks that the columns are equally long.
        flat = tf.reshape(tf.stack(cells, axis=1), [-1])
        codes = self._lookup(flat, tf.range(tf.size(flat)) % len(cells))
        return tf.reshape(codes, (-1, len(cells)))

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        """Arrays stay in NumPy, which is quicker at this than TensorFlow is op by op."""
        xp = _numpy_for(inputs)
        parts, codes = [], [inputs["codes"]] if self.categorical else []
        if self.numeric:
            numbers = xp.asarray(inputs["numbers"], self.centring_dtype)
            mean, deviation, median = self._moments.astype(self.centring_dtype)
            missing = xp.isnan(numbers)
            parts.append((xp.where(missing, median, numbers) - mean) / deviation)
            codes += self._calendar_codes(numbers, xp)
        if self.texts:
            parts.append(inputs["scores"])
        if flagged := [i for i, column in enumerate(self.numeric) if column.flag_missing]:
            parts.append(xp.take(missing, flagged, axis=1))
        if codes:
            joined, counts = xp.concatenate(codes, axis=1), [*map(len, self._levels.values())]
            if self.one_hot:
                each = np.concatenate([np.arange(n, dtype=np.int32) + 1 for n in counts])
                joined = xp.take(joined, np.repeat(range(len(counts)), counts), axis=1) == each
            parts.append(joined)
        with np.errstate(over="ignore"):
            return xp.concatenate([xp.asarray(part, np.float32) for part in parts], axis=1)

    def _calendar_codes(self, numbers: Tensor, xp: Any) -> Iterator[Tensor]:
        for position, date in enumerate(self.dates, self.movable):
            is_given = xp.isfinite(times := numbers[:, position])
            seconds = xp.asarray(xp.where(is_given, times, np.float64(0)), np.int64)
            for part, known in date.parts:
                codes = np.zeros(len(CALENDAR[part]), np.int32)
                codes[list(known)] = 1 + np.arange(len(known))
                found = xp.take(codes, calendar_part(part, seconds, xp))
                yield xp.where(is_given, found, np.int32(0))[:, None]

    def _encode(self, x: Any, training: bool = False) -> Iterator[np.ndarray]:
        return self._in_batches(self.prepare(pd.DataFrame(x) if type(x) is dict else x, training))

    def training_features(self, x: Any) -> RowStore:
        batches = (self._encode(piece, training=True) for piece in pieces_of(x))
        return self._stored(itertools.chain.from_iterable(batches), x)

    def made_up_inputs(self, rows: int) -> dict[str, np.ndarray]:
        mean, deviation, _ = self._moments
        numbers = iter((mean + deviation * np.linspace(0, 1, rows)[:, None]).T)
        made_up = {column.name: next(numbers) for column in self.plain}
        for name, size in self.vectors:
            made_up[name] = np.column_stack([*itertools.islice(numbers, size)])
        for name, values in self.categorical:
            made_up[name] = np.resize(np.array(values[::-1], object), rows)
        for date in self.dates:
            seconds = next(numbers).clip(-6e10, 25e10).astype("datetime64[s]")
            made_up[date.name] = seconds.astype(str).astype(object)
        words = np.resize(np.array(["Any text can go in here.", ""], object), rows)
        return made_up | {text.column: words for text in self.texts}

    @property
    def unlearned_texts(self) -> list[str]:
        return [name for name, note in self.notes.items() if note == UNLEARNED_TEXT]

    def with_texts(self, x: Any, labels: np.ndarray, bonds: Bonds, use: Any = ()) -> TableEncoder:
        """Return the encoder with its free text scored, given training rows' class indices.

        Text that says nothing of them, as people's names do not, is left out unless it is in `use`.
        """
        if not (names := self.unlearned_texts):
            return self
        table, rows = sample_of(x)
        texts, notes = [], self.notes | dict.fromkeys(names, _IDLE_TEXT)
        for name in names:
            text = learn_text(name, as_text(named(table)[name]), labels[rows], bonds.of(rows))
            if text.is_telling or find_name(name, use) or not self.width:
                texts.append(text)
                notes[name] = "free text, scored by its words and their parts"
        kinds = self.vectors, self.dates, texts
        return TableEncoder(self.numeric, self.categorical, notes, self.one_hot, *kinds)

    def relearned(self, x: Any, labels: np.ndarray, seed: int) -> TableEncoder:
        """The kinds of the columns stay, and so do the places of the features and the scores."""
        cells = self.prepare(sample_of(x)[0], training=True)
        numeric = map(Numeric.relearned, self.numeric, cells["numbers"].T, strict=True)
        known = map(Categorical.relearned, self.categorical, cells["codes"].T, strict=True)
        return TableEncoder([*numeric], [*known], (), True, self.vectors, self.dates, self.texts)

    def movable_features(self) -> np.ndarray:
        return np.repeat([1, 0], [self.movable, self.width - self.movable])

    def column_scales(self) -> dict[str, float]:
        return {column.name: column.deviation for column in self.plain}

    def zeros(self) -> np.ndarray:
        mean, deviation, _ = self._moments
        return np.pad(-mean / deviation, (0, self.width - len(mean)))

    def columns(self) -> list[Column]:
        parts = [""] * len(self.plain) + [str(n) for _, size in self.vectors for n in range(size)]
        zeros, flags = self.zeros().tolist(), itertools.count(self.first_code - self.flags)
        placed = []
        for start, (c, part) in enumerate(
            zip(self.numeric, parts + ["trend"] * len(self.dates), strict=True)
        ):
            flag = next(flags) if c.flag_missing else None
            about: dict = {"flag": flag, "part": part, "is_fixed": start >= self.movable}
            placed.append(Column(c.name, start, c.deviation, zeros[start], **about))
        for name, n in ((text.column, n) for text in self.texts for n in range(text.units)):
            placed.append(Column(name, len(placed), part=f"score {n}", is_fixed=True))
        start = self.first_code
        for (name, part), levels in self._levels.items():
            about = {"is_one_hot": self.one_hot, "part": part, "is_fixed": bool(part)}
            placed.append(Column(name, start, categories=len(levels) + 1, **about))
            start += len(levels) if self.one_hot else 1
        return placed

    def unfamiliar(self, features: Tensor, xp: Any = np) -> Tensor:
        # An unseen category has the code 0, or sets no feature.
        width = sum(len(values) if self.one_hot else 1 for _, values in self.categorical)
        known = xp.sum(xp.minimum(features[:, self.first_code :][:, :width], 1.0), axis=1)
        return xp.logical_or(super().unfamiliar(features, xp), known < len(self.categorical))

    def levels(self, column: Column) -> list[str]:
        return self._levels[column.name, column.part]

    def column_values(self, x: Any) -> np.ndarray:
        cells = self._cells(x)
        numbers, unseen = self._numbers(cells, len(x)), (self._codes(cells, len(x)) == 0) * 1.0
        # Dates move on, and that is no drift.
        numbers[:, self.movable :] *= 0
        for position, column in enumerate(self.categorical):
            places, texts = distinct_texts(cells[column.name])
            unseen[
                np.array([text.lower() in MISSING for text in texts], bool)[places], position
            ] = np.nan
        calendar = len(self._levels) - len(self.categorical)
        scores, parts = np.zeros((len(x), self.scores)), np.zeros((len(x), calendar))
        return np.hstack([numbers, scores, unseen, parts])

    def box(self, tolerance: Any) -> Box:
        return box_for(tolerance, self.columns(), self.width, self.notes)

    def get_config(self) -> dict[str, Any]:
        # Lists, not dicts: Keras would take a column called "class_name" for an object's config.
        kinds = ("numeric", "categorical", "vectors", "dates")
        own = {kind: getattr(self, kind) for kind in kinds} | {"notes": self.notes.items()}
        lists = {key: list(map(list, rows)) for key, rows in own.items()}
        texts = [keras.saving.serialize_keras_object(text) for text in self.texts]
        return {**super().get_config(), **lists, "one_hot": self.one_hot, "texts": texts}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> TableEncoder:
        texts = [*map(keras.saving.deserialize_keras_object, config.get("texts", ()))]
        return cls(**{**config, "texts": texts})


def _numpy_for(inputs: dict[str, Tensor]) -> Any:
    if not any(map(keras.ops.is_tensor, inputs.values())):
        return np
    import tensorflow as tf

    return tf.experimental.numpy


def table_encoder_for(
    x: pd.DataFrame | StreamedTable, *, one_hot: bool, **roles: Collection[str]
) -> TableEncoder:
    """`roles` are those of `plan_columns`. With codes, numbers are centred on their medians."""
    most = columns.MOST_ONE_HOT if one_hot else columns.MOST_CODES
    plan = plan_columns(named(sample_of(x)[0]), most_categories=most, **roles)
    numeric = [c if one_hot else c._replace(mean=c.median) for c in plan.numeric]
    return TableEncoder(numeric, plan.categorical, plan.notes, one_hot, plan.vectors, plan.dates)
