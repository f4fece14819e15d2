"""Training rows as features. Whatever is learned from data is learned without the rows held out."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np

from crn_keras import data
from crn_keras.data import Examples
from crn_keras.data.encoders import Encoder
from crn_keras.data.labels import class_names_of
from crn_keras.feeding.labels import positions_of
from crn_keras.feeding.survey import survey_rows
from crn_keras.numerics.blocks import RowStore, as_rows, collect, is_on_disk, save_rows, subset
from crn_keras.numerics.neighbours import class_gap
from crn_keras.numerics.relevance import column_relevance
from crn_keras.numerics.validation import UNBOUND, Bonds, held_out_masks
from crn_keras.workflow.settings import Search, Settings

# Above this, giving up some rows to validation beats training twice.
MANY_ROWS = 30_000
# A search compares many close scores, and so needs more rows to tell them apart.
_MOST_HELD_OUT, _MOST_HELD_OUT_IN_A_SEARCH = 2000, 10_000
_MOST_BYTES_OF_ALL_FOLDS = 2**30
_PARTS = ("x", "labels", "held_x", "held_labels", "dealt", "turns")


@dataclass
class Fold:
    """Features and class indices to train on, and those of any rows that are held out.

    Attributes:
        dealt: For an ensemble, where the held-out rows are in `x`. Each member holds some out.
        turns: Which of those go to the same member; see `rows_to_deal`.
        in_time: Whether the turns are in the order of time.
        bonds: Those of the rows to train on.
        weights: Theirs, unless all count alike. `held_weights` are those of the held-out rows.
        warm_starts: The latest solutions on these rows, for the next solves to start from.
        coders: The codebooks learned on them, by their options.
        gaps: The gaps between their classes, by the power of the columns' relevance.
    """

    num_classes: int
    seed: int
    x: RowStore
    labels: np.ndarray
    held_x: RowStore = None
    held_labels: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    dealt: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    turns: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    in_time: bool = False
    bonds: Bonds = UNBOUND
    weights: np.ndarray | None = None
    held_weights: np.ndarray | None = None
    warm_starts: dict = field(default_factory=dict)
    coders: dict[str, keras.Layer] = field(default_factory=dict)
    gaps: dict[float, float] = field(default_factory=dict)

    @property
    def has_columns(self) -> bool:
        """Whether features are standardised columns. Pixels and rectified ones are not negative."""
        return self.x.ndim == 2 and self.x.shape[1] <= 4096 and bool(self.x[:1000].min() < 0)

    @functools.cached_property
    def _relevance(self) -> np.ndarray:
        return column_relevance(self.x, self.labels, self.seed)

    def column_weights(self, relevance_power: float) -> np.ndarray | float:
        return self._relevance**relevance_power if relevance_power else 1.0

    def radius_at(self, share: float, relevance_power: float) -> float:
        """Return this share of the gap between the classes, with the columns weighted."""
        if relevance_power not in self.gaps:
            sample = survey_rows(self.x, self.labels, self.labels)
            rows = sample.rows * self.column_weights(relevance_power)
            self.gaps[relevance_power] = class_gap(rows, sample.labels) or 1.0
        return float(f"{share * self.gaps[relevance_power]:.3g}")

    def shares_of(self, members: int) -> tuple[np.ndarray, np.ndarray]:
        """Return which member holds out each dealt row, and each row's weight for each member."""
        held_by = self.turns * members // max(1, len(self.turns))
        held_by = held_by if self.in_time else self.turns % members
        takes_part = np.ones((len(self.x), members), bool)
        # In time, a member trains only on what came before its own rows.
        relation = np.greater if self.in_time else np.not_equal
        takes_part[self.dealt] = relation(np.arange(members), held_by[:, None])
        return held_by, takes_part if self.weights is None else takes_part * self.weights[:, None]

    def save(self, folder: Path) -> None:
        folder.mkdir()
        for part in _PARTS:
            save_rows(folder / f"{part}.npy", getattr(self, part))

    @classmethod
    def load(cls, folder: Path, num_classes: int, seed: int, on_disk: bool, in_time: bool) -> Fold:
        mapped = (np.load(folder / f"{part}.npy", mmap_mode="r") for part in _PARTS)
        parts: list = list(map(as_rows if on_disk else np.asarray, mapped))
        return cls(num_classes, seed, **dict(zip(_PARTS, parts, strict=True)), in_time=in_time)


def classes_of(labels: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the names of the classes, and each label's position among them."""
    names = class_names_of(labels)
    return names, positions_of(labels, names)


class Folds:
    """Labelled raw rows, split and encoded for validation and for the last fit.

    Attributes:
        rows: How many there are.
        encoder: The preprocessing of the finished model.
        final: What that model is trained on: all rows, or the one fold of a large set.
    """

    def __init__(self, examples: Examples, settings: Settings, search: Search | None) -> None:
        self.examples, self._seed, self.rows = examples, settings.seed, len(examples)
        self.class_names, self._labels = classes_of(examples.labels)
        plan = (search.folds, _MOST_HELD_OUT_IN_A_SEARCH) if search else (None, _MOST_HELD_OUT)
        self._masks = held_out_masks(self._labels, settings.seed, *plan, examples.bonds)
        if settings.preset and settings.model == "crn":
            # Nothing is left to choose, and one fold is enough to calibrate on.
            self._masks = self._masks[:1]
        self.trains_once = self.rows > MANY_ROWS and not search and bool(self._masks)
        held = self._masks[0] if self.trains_once else np.zeros(self.rows, bool)
        x, labels = self._outside(held)
        self.encoder: Encoder = data.encoder_for(
            x,
            labels=labels,
            bonds=examples.bonds.of(~held),
            names=examples.names,
            **settings.of_the_encoder,
        )
        self.final = self._split(self.encoder.training_features(examples.x), held)

    @functools.cached_property
    def validation(self) -> list[Fold]:
        """The folds that have rows held out. Tiny data have none."""
        return [self.final] if self.trains_once else list(map(self._fold, self._masks))

    def _fold(self, held: np.ndarray) -> Fold:
        encoder = self.encoder.relearned(*self._outside(held), self._seed)
        x = self.final.x if encoder is self.encoder else encoder.training_features(self.examples.x)
        if not is_on_disk(x) and x.nbytes * len(self._masks) > _MOST_BYTES_OF_ALL_FOLDS:
            x = collect([x], most_bytes=0)
        return self._split(x, held)

    def _outside(self, held: np.ndarray) -> tuple[RowStore, np.ndarray]:
        kept = self.examples.take(np.flatnonzero(~held)) if held.any() else self.examples
        return kept.x, self._labels[~held]

    def _split(self, x: RowStore, held: np.ndarray) -> Fold:
        labels, bonds, weights = self._labels, self.examples.bonds, self.examples.weights
        fold = Fold(len(self.class_names), self._seed, x, labels[~held], bonds=bonds.of(~held))
        if weights is not None:
            fold.weights, fold.held_weights = weights[~held], weights[held]
        if held.any():
            fold.x, fold.held_x, fold.held_labels = subset(x, ~held), subset(x, held), labels[held]
        return fold
