"""Training a CRN as a preset of the zoo prescribes."""

import keras

from crn_keras import zoo
from crn_keras.workflow.crn_schedules import steps_a_pass
from crn_keras.workflow.fitter import Choice, Fitter, Validation, scores_of


class CRNPresetFitter(Fitter):
    """Nothing is open, so one fold serves only to calibrate."""

    def choose(self) -> tuple[Choice, Validation | None]:
        preset = zoo.PRESETS[self.settings.preset or ""]
        given = self.settings.given("radius", "hidden_units", "epochs")
        choice = {**preset.options, **preset.fit, **given}
        return choice, self.validate(choice) if self.masks else None

    def validate(self, choice: Choice) -> Validation:
        (model, curves), held = self._train(choice, 0), self.masks[0]
        return Validation(model, scores_of(model, self.x[held]), self.labels[held], curves)

    def train(self, choice: Choice) -> keras.Model:
        return self._train(choice, None)[0]

    def _train(self, choice: Choice, fold: int | None) -> tuple[keras.Model, dict]:
        options = dict(choice)
        batch_size, epochs = options.pop("batch_size"), options.pop("epochs")
        with self.scope():
            model = zoo.model_class("crn")(self.num_classes, seed=self.settings.seed, **options)
        curves = self._fit_crn(
            model,
            choice,
            fold,
            title="Training",
            with_curves=fold is not None,
            batch_size=batch_size,
            epochs=epochs,
            steps_per_epoch=steps_a_pass(len(self.x), batch_size),
        )
        model.fix_head_length()
        return model, curves
