"""A table's rows as a `TableCRN` takes them, beside the features of all other models."""

import functools

from crn_keras.data import Examples
from crn_keras.data.encoders import Encoder, coding_encoder_for
from crn_keras.numerics.validation import rows_to_deal
from crn_keras.workflow.folds import Fold, Folds, classes_of
from crn_keras.workflow.settings import Search, Settings
from crn_keras.zoo import Preset

TABLE_CRN = "table-crn"
# Each is held out of one member's training. All members train on the rest.
_MOST_HELD_OUT = 8000


class TableFolds:
    """Like `Folds`, with one fold: the members of the finished model validate each other."""

    trains_once = True

    def __init__(self, examples: Examples, encoder: Encoder, settings: Settings) -> None:
        self.encoder, self.rows = encoder, len(examples)
        self.class_names, labels = classes_of(examples.labels)
        x = encoder.training_features(examples.x)
        bonds, weights = examples.bonds, examples.weights
        dealt, turns = rows_to_deal(labels, settings.seed, _MOST_HELD_OUT, bonds)
        rows = x, labels, x[dealt], labels[dealt], dealt, turns, bonds.times is not None, bonds
        self.final = Fold(len(self.class_names), settings.seed, *rows)
        if weights is not None:
            self.final.weights, self.final.held_weights = weights, weights[dealt]
        self.validation = [self.final] if len(dealt) else []


class Encodings:
    """The training rows, encoded for each kind of model when it first needs them.

    Attributes:
        table: For a `TableCRN`, or None if the data are no table or another model is asked for.
    """

    def __init__(self, examples: Examples, settings: Settings, search: Search | None) -> None:
        self.examples, self.settings, self._search = examples, settings, search
        is_open = settings.leaves_body_open and not settings.image_size
        labels, columns = classes_of(examples.labels)[1], settings.of_the_columns
        encoder = coding_encoder_for(examples, labels, **columns) if is_open else None
        self.table = TableFolds(examples, encoder, settings) if encoder else None

    @functools.cached_property
    def plain(self) -> Folds:
        return Folds(self.examples, self.settings, self._search)

    @property
    def first(self) -> Folds | TableFolds:
        return self.table or self.plain

    def of(self, preset: Preset) -> Folds | TableFolds:
        return self.first if preset.model == TABLE_CRN else self.plain
