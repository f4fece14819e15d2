"""One preset on one fold: the only place where a run calls `model.fit`."""

import contextlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np

from crn_keras import zoo
from crn_keras.descent.grouping import steps_a_pass
from crn_keras.descent.recipes import RECIPES
from crn_keras.descent.stopping import MemberStopping
from crn_keras.models import CRN
from crn_keras.numerics.blocks import RowStore, blocks_of
from crn_keras.workflow.backup import Backup
from crn_keras.workflow.folds import Fold
from crn_keras.workflow.progress import Progress
from crn_keras.workflow.table_folds import TABLE_CRN
from crn_keras.zoo import Preset

if TYPE_CHECKING:
    import tensorflow as tf

# `accuracy` and `val_accuracy` after each epoch or layer.
Curves = dict[str, list[float]]

_SET_BY_RESTART = ("radius", "radius_share", "learning_rate")
_MOST_MODELS_KEPT = 3
# From here on XLA saves a table's fit more time than it takes to compile.
_ROWS_WORTH_XLA = 60_000
_ROWS_SCORED_AT_ONCE = 256


class DivergedError(ValueError):
    """Training has left weights that are not finite."""


class Trained(NamedTuple):
    """A classifier, and its preset with whatever the model chose for itself filled in.

    `held_scores` are those of the fold's held-out rows, from weights that were not trained on them.
    """

    model: keras.Model
    preset: Preset
    curves: Curves
    held_scores: np.ndarray


@dataclass(frozen=True)
class Trainer:
    """Trains presets.

    Attributes:
        verbose: Whether to show progress bars.
        backup: Where each finished epoch or layer is kept, if anywhere.
        strategy: The `tf.distribute` strategy, if there is one.
        compiled: The last few CRNs. On small data compiling takes as long as training.
    """

    verbose: bool = False
    backup: Backup | None = None
    strategy: tf.distribute.Strategy | None = None
    compiled: dict[str, CRN] = field(default_factory=dict)

    def fit(self, preset: Preset, fold: Fold, *, watched: bool, title: str = "") -> Trained:
        """Train on the fold, going on from the backup. Its held-out rows are only reported on.

        Args:
            preset: The way to train.
            fold: The rows.
            watched: Whether a CRN's curves are wanted, and a backup of each of its rounds.
            title: That of the progress bar, if there is to be one.

        Raises:
            DivergedError: A weight is no longer finite.
        """
        callbacks = [Progress(title, self.verbose)] if title else []
        if preset.model == "crn":
            return self._descend(preset, fold, watched, callbacks)
        if preset.model == TABLE_CRN:
            return self._descend_in_members(preset, fold, callbacks)
        return self._solve(preset, fold, callbacks)

    def _descend(self, preset: Preset, fold: Fold, watched: bool, callbacks: list) -> Trained:
        model, curves = self._untrained_crn(preset, fold), Curves()
        steps = steps_a_pass(len(fold.x), preset.fit["batch_size"])
        fit: dict[str, Any] = {"steps_per_epoch": steps, **preset.fit}
        if "steps_per_epoch" in preset.fit and not watched:
            # Each round ends in a projection, so a fit that nobody watches has just one.
            fit |= {"epochs": 1, "steps_per_epoch": fit["epochs"] * fit["steps_per_epoch"]}

        def record(epoch: int, logs: dict[str, float]) -> None:
            right = scores_of(model, fold.held_x).argmax(axis=1) == fold.held_labels
            curves.setdefault("accuracy", []).append(float(logs["accuracy"]))
            curves.setdefault("val_accuracy", []).append(float(right.mean()))

        if watched and len(fold.held_labels):
            callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=record))
        given = {"callbacks": callbacks, "sample_weight": fold.weights}
        self._run(model, (preset, fit), fold, curves, [], **given, **fit)
        model.fix_head_length()
        return Trained(model, preset, curves, scores_of(model, fold.held_x))

    def _descend_in_members(self, preset: Preset, fold: Fold, callbacks: list) -> Trained:
        model, curves = self._new_model(preset, fold), Curves()
        fit: dict[str, Any] = dict(preset.fit)
        held_by, weights = fold.shares_of(model.members)
        held = fold.held_x[:], fold.held_labels, fold.held_weights, held_by
        stopping = MemberStopping(*held, fit.pop("patience"), curves)
        callbacks += [stopping] * bool(len(held_by))
        can_choose = keras.backend.backend() == "tensorflow" and not self.strategy
        if can_choose and len(fold.x) > _ROWS_WORTH_XLA:
            model.compile(jit_compile=True)
        fit |= {"sample_weight": weights, "callbacks": callbacks}
        self._run(model, preset, fold, curves, stopping.variables, **fit)
        if model.jit_compile:
            # XLA would compile predictions again for every size of batch.
            model.compile()
            model.optimizer.build(model.trainable_variables)
        return Trained(model, preset, curves, stopping.held_scores)

    def _run(
        self, model: CRN, way: object, fold: Fold, curves: Curves, kept: list, **fit: Any
    ) -> None:
        if self.backup:
            keeper = self.backup.keeper(way, fold.x, fold.labels, curves, kept)
            fit |= {"callbacks": [*fit["callbacks"], keeper], "initial_epoch": keeper.epochs_done}
        try:
            model.fit(fold.x, fold.labels, verbose=0, **fit)
        finally:
            # This also names the cause when the projection has refused such a kernel.
            if not all(np.isfinite(weights).all() for weights in model.get_weights()):
                raise DivergedError("Training has diverged: a weight is not finite.")

    def _untrained_crn(self, preset: Preset, fold: Fold) -> CRN:
        options, power = preset.options, preset.relevance_power
        fixed = {name: value for name, value in options.items() if name not in _SET_BY_RESTART}
        key = repr((fold.x.shape[1:], fixed))
        model = self.compiled.pop(key, None) or self._new_model(preset, fold)
        if model.can_restart:
            options = RECIPES[model.recipe] | options
            radius = options["radius"] or fold.radius_at(options["radius_share"], power)
            model.restart(radius, options["learning_rate"], fold.column_weights(power))
            self.compiled[key] = model
        for oldest in list(self.compiled)[:-_MOST_MODELS_KEPT]:
            del self.compiled[oldest]
        return model

    def _solve(self, preset: Preset, fold: Fold, callbacks: list) -> Trained:
        if preset.coder and repr(preset.coder) not in fold.coders:
            fold.coders[repr(preset.coder)] = zoo.make_coder(preset.coder, fold.seed)
        model = self._new_model(preset, fold, features=fold.coders.get(repr(preset.coder)))
        history = model.fit(
            fold.x,
            fold.labels,
            validation_data=(fold.held_x, fold.held_labels) if len(fold.held_labels) else None,
            sample_weight=fold.weights,
            groups=fold.bonds.groups,
            times=fold.bonds.times,
            warm_starts=fold.warm_starts,
            backup_dir=self.backup and self.backup.folder,
            callbacks=callbacks,
            verbose=0,
        ).history
        names = ("accuracy", "val_accuracy") if len(fold.held_labels) else ()
        config = model.get_config()
        options = preset.options | {name: model.plan[name] for name in model.plan if name in config}
        if options.get("width") == 0:
            options["gain"] = None
        curves = {name: history[name] for name in names}
        return Trained(
            model, preset._replace(options=options), curves, scores_of(model, fold.held_x)
        )

    def _new_model(self, preset: Preset, fold: Fold, **options: object) -> keras.Model:
        with self.strategy.scope() if self.strategy else contextlib.nullcontext():
            options |= {"num_classes": fold.num_classes, "seed": fold.seed}
            return zoo.make_model(preset, fold.x.shape[1:], **options)


def scores_of(model: keras.Model, x: RowStore) -> np.ndarray:
    if x is None:
        return np.zeros((0, model.num_classes))
    # A coder or a convolution makes each row far larger.
    is_light = isinstance(model, CRN) and model.hidden_units is not None
    blocks = blocks_of(x, (8 if is_light else 1) * _ROWS_SCORED_AT_ONCE * x[0].size)
    return np.concatenate([keras.ops.convert_to_numpy(model(block)) for block in blocks])
