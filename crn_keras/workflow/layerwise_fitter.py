"""Choosing, validating and training the models that are solved layer by layer."""

from typing import Any

import keras
import numpy as np

from crn_keras import zoo
from crn_keras.numerics.blocks import subset
from crn_keras.workflow.fitter import Choice, Fitter, Validation, logger, scores_of
from crn_keras.workflow.progress import Progress


class LayerwiseFitter(Fitter):
    """For the models that choose their own open settings in `fit`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._starts: list[dict] = [{} for _ in self.masks]
        preset = zoo.PRESETS.get(self.settings.preset or "")
        self._options, coder = (preset.options, preset.coder) if preset else ({}, None)
        if self.settings.codes:
            kind = "VectorCoder" if self.x.ndim == 2 else "PatchCoder"
            coder = {"kind": kind, **(coder or {}), "num_codes": self.settings.codes}
        self._coder = zoo.make_coder(coder, self.settings.seed) if coder else None

    def choose(self) -> tuple[Choice, Validation | None]:
        logger.info("Choosing settings on held-out rows")
        given = {"C": None, **self._options, **self.settings.given("C", "depth")}
        validation = self._validate(given, self.masks[:1]) if self.masks else None
        model = validation.model if validation else self.train(given)
        config = model.get_config()
        choice = given | {name: value for name, value in model.plan.items() if name in config}
        if choice.get("width") == 0:
            choice["gain"] = None
        # One fold of a small set is too little to calibrate on.
        return choice, self.validate(choice) if len(self.masks) > 1 else validation

    def validate(self, choice: Choice) -> Validation:
        """Its curves are means over the folds, so they score every depth up to the choice's."""
        return self._validate(choice, self.masks)

    def _validate(self, choice: Choice, masks: list[np.ndarray]) -> Validation:
        scores, histories = [], []
        for held, starts in zip(masks, self._starts, strict=False):
            model, validation_data = self._model(choice), (self.x[held], self.labels[held])
            options = {"validation_data": validation_data, "warm_starts": starts}
            histories.append(self._fit(model, ~held, "Validating", **options).history)
            scores.append(scores_of(model, validation_data[0], 256))
        sizes = list(map(len, scores))
        curves = {
            key: np.average([h[key] for h in histories], 0, sizes).tolist()
            for key in ("accuracy", "val_accuracy")
        }
        return Validation(model, np.concatenate(scores), self._held_out_labels(masks), curves)

    def train(self, choice: Choice) -> keras.Model:
        model = self._model(choice)
        self._fit(model, slice(None), "Training")
        return model

    def _fit(self, model: Any, rows: Any, title: str, **options: Any) -> keras.callbacks.History:
        return model.fit(
            subset(self.x, rows),
            self.labels[rows],
            callbacks=[Progress(title, self.verbose)],
            backup_dir=self.backup and self.backup.folder,
            verbose=0,
            **options,
        )

    def _model(self, choice: Choice) -> Any:
        with self.scope():
            return zoo.model_class(self.settings.model)(
                self.num_classes, features=self._coder, seed=self.settings.seed, **choice
            )
