"""Choosing, validating and training a CRN."""

from typing import Any

import keras
import numpy as np

from crn_keras import models
from crn_keras.certification import certify
from crn_keras.feeding.sources import uniform_sample
from crn_keras.numerics.blocks import subset
from crn_keras.numerics.neighbours import class_gap
from crn_keras.numerics.relevance import column_relevance
from crn_keras.numerics.validation import smoothed_accuracy
from crn_keras.workflow.crn_schedules import MANY_ROWS, ROUNDS, schedules_for
from crn_keras.workflow.fitter import Choice, Fitter, Validation, logger, scores_of

# With fewer held-out errors than this, no other schedule could be told to be better.
_FEW_ERRORS = 8


class CRNFitter(Fitter):
    """Its choices are `Schedule`s as dicts."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sample = uniform_sample([(self.x, self.labels)], 8192, 2**22)[0]
        self._models: dict[tuple, models.CRN] = {}
        self._gaps: dict[float, float] = {}
        self._relevance: dict[int | None, np.ndarray] = {}

    def gap_at(self, emphasis: float) -> float:
        """Return the class gap of the weighted features, which radii are measured against."""
        if emphasis not in self._gaps:
            rows, labels = self._sample
            self._gaps[emphasis] = class_gap(rows * self._weights(emphasis, None), labels) or 1.0
        return self._gaps[emphasis]

    def _weights(self, emphasis: float, fold: int | None) -> Any:
        """Return the columns' weights, learned without the fold's rows."""
        if emphasis and fold not in self._relevance:
            rows = slice(None) if fold is None else ~self.masks[fold]
            self._relevance[fold] = column_relevance(
                subset(self.x, rows), self.labels[rows], self.settings.seed
            )
        return self._relevance[fold] ** emphasis if emphasis else 1.0

    def default_choice(self) -> Choice:
        first, *others = schedules_for(self.x, self.num_classes, self.gap_at, self.settings)
        return super().default_choice() if others else first._asdict()

    def choose(self) -> tuple[Choice, Validation | None]:
        schedules = schedules_for(self.x, self.num_classes, self.gap_at, self.settings)
        best: tuple[Choice, Validation | None] = schedules[0]._asdict(), None
        to_beat = -np.inf
        for schedule in schedules if self.masks else []:
            found = self.validate(schedule._asdict())
            rows, errors = (
                len(found.labels),
                np.count_nonzero(found.scores.argmax(axis=1) != found.labels),
            )
            described = f"Radius {schedule.radius:g}, {len(schedule.hidden_units)} layers"
            logger.info("%s: %.1f%% of held-out rows right", described, 100 * (1 - errors / rows))
            score = smoothed_accuracy(found.scores, found.labels, np.ones(rows))
            if score > to_beat:
                # A later schedule has to win by more than chance easily gives.
                best, to_beat = (schedule._asdict(), found), score + 0.25 * np.sqrt(errors) / rows
            if errors < _FEW_ERRORS:
                break
        return best

    def validate(
        self, choice: Choice, *, with_curves: bool = True, with_radii: bool = False
    ) -> Validation:
        title = None
        if with_curves and len(self.masks) == 1:
            title = "Training" if len(self.x) > MANY_ROWS else "Validating"
        scores, radii, curves = [], [], []
        for fold, held in enumerate(self.masks):
            model, curve = self._train(choice, fold, title, with_curves and not fold)
            curves.append(curve)
            scores.append(scores_of(model, self.x[held]))
            radii.append(certify(model, self.x[held]).radius if with_radii else np.zeros(0))
        labels = self._held_out_labels(self.masks)
        return Validation(
            model,
            np.concatenate(scores),
            labels,
            curves[0],
            np.concatenate(radii) if with_radii else None,
        )

    def train(self, choice: Choice) -> keras.Model:
        return self._train(choice, None, "Training", False)[0]

    def _model_for(self, choice: Choice) -> models.CRN:
        """Return a model of the choice's shape. The last few are kept, compiled."""
        key = (tuple(choice["hidden_units"]), choice["activation"])
        # Small sets do not underfit, so they gain nothing from frequent refreshes.
        refresh = None if len(self.x) > MANY_ROWS else 10
        with self.scope():
            model = self._models.pop(key, None) or models.CRN(
                self.num_classes,
                key[0],
                activation=key[1],
                refresh_every=refresh,
                seed=self.settings.seed,
            )
        self._models = dict([*self._models.items(), (key, model)][-3:])
        return model

    def _train(
        self, choice: Choice, fold: int | None, title: str | None, with_curves: bool
    ) -> tuple[models.CRN, dict[str, list[float]]]:
        model = self._model_for(choice)
        model.restart(
            choice["radius"], choice["learning_rate"], self._weights(choice["emphasis"], fold)
        )
        # Each epoch ends in a projection, so a fit that nobody watches has just one.
        rounds = (self.settings.epochs or ROUNDS) if title or with_curves else 1
        curves = self._fit_crn(
            model,
            choice,
            fold,
            title=title,
            with_curves=with_curves,
            batch_size=choice["batch_size"],
            epochs=rounds,
            steps_per_epoch=choice["steps"] // rounds,
        )
        model.fix_head_length()
        return model, curves
