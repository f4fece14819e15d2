"""Hypermodels for keras-tuner's stock tuners."""

from typing import Any

import keras
import keras_tuner

from crn_keras.descent.recipes import RECIPES
from crn_keras.metrics import CertifiedAccuracy
from crn_keras.models import CRN, R2SVM
from crn_keras.tuning import spaces


class _HyperModel(keras_tuner.HyperModel):
    def __init__(self, num_classes: int, seed: int, options: dict[str, Any]) -> None:
        super().__init__()
        self.options = {"num_classes": num_classes, "seed": seed, **options}

    @property
    def objective(self) -> keras_tuner.Objective:
        """What to pass to a tuner as its `objective`."""
        return keras_tuner.Objective("val_accuracy", "max")

    def fit(self, hp: Any, model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("validation_data") is None and not kwargs.get("validation_split"):
            raise keras_tuner.errors.FatalValueError(
                "Trials are scored on held-out rows. Pass `validation_data` or `validation_split` "
                "to `search`."
            )
        return model.fit(*args, **kwargs)


class CRNHyperModel(_HyperModel):
    """Searches a `CRN`'s target radius or `C`, depth, widths, activation and learning rate.

    The hyperparameters are `radius_share` (or `C`, with a hinge objective), `depth`, `first_units`,
    `later_units`, `activation` and `learning_rate`. To narrow one, declare it in the tuner's
    `hyperparameters`. A trial's score is that of its best epoch, which `get_best_models` returns.

    Args:
        num_classes: Number of classes.
        certified_at: If given, trials also log `val_certified_accuracy` at this radius, in the
            units of the input, and `objective` names that.
        seed: The seed of every trial's model.
        **options: Arguments of `CRN` to hold fixed. `objective` chooses the loss. Each trial gets a
            copy of a `body`.

    Example:

    ```python
    import keras_tuner

    hypermodel = CRNHyperModel(10, certified_at=2.0, hidden_units=(32,))
    tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, max_trials=1)
    tuner.search(x, y, epochs=2, validation_split=0.2)
    ```
    """

    def __init__(
        self, num_classes: int, *, certified_at: float | None = None, seed: int = 0, **options: Any
    ) -> None:
        super().__init__(num_classes, seed, options)
        self.certified_at = certified_at

    @property
    def objective(self) -> keras_tuner.Objective:
        if self.certified_at is None:
            return super().objective
        return keras_tuner.Objective("val_certified_accuracy", "max")

    def build(self, hp: keras_tuner.HyperParameters) -> CRN:
        loss = (
            self.options.get("objective")
            or RECIPES[self.options.get("recipe", "default")]["objective"]
        )
        options = dict(self.options)
        if body := options.get("body"):
            # Each trial starts from the given weights, and none sees what another has learned.
            options["body"] = keras.models.clone_model(body, recursive=True)
            options["body"].set_weights(body.get_weights())
        fixed = [*options, *(("hidden_units", "activation") if body else ())]
        model = CRN(**options, **spaces.crn_options(hp, loss, fixed))
        if self.certified_at is not None:
            model.compile(metrics=["accuracy", CertifiedAccuracy(self.certified_at)])
        return model


class R2SVMHyperModel(_HyperModel):
    """Searches an `R2SVM`'s `C`, `beta`, `width`, `gain` and depth.

    Each trial grows up to `depth` layers (20 unless declared otherwise) and is scored by its best
    one, at which `get_best_models` cuts it. Hyperband's epochs count layers. Solves start from the
    last trial's solutions.

    Args:
        num_classes: Number of classes.
        seed: The seed of every trial's model.
        **options: Arguments of `R2SVM` to hold fixed.

    Example:

    ```python
    import keras_tuner

    hypermodel = R2SVMHyperModel(10, depth=2)
    tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, max_trials=1)
    tuner.search(x, y, validation_split=0.2)
    ```
    """

    def __init__(self, num_classes: int, *, seed: int = 0, **options: Any) -> None:
        super().__init__(num_classes, seed, options)
        self._starts: dict = {}

    def build(self, hp: keras_tuner.HyperParameters) -> R2SVM:
        fixed = {*self.options, *(["width"] if self.options.get("recipe") == "paper" else [])}
        return R2SVM(**self.options, **spaces.r2svm_options(hp, fixed, self.options.get("width")))

    def fit(self, hp: Any, model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        if "tuner/epochs" in hp.values:
            # The model keeps its shape, as Hyperband loads one trial's weights into the next.
            layers, _ = kwargs.pop("epochs"), kwargs.pop("initial_epoch")

            def stop_at_the_budget(layer: int, logs: Any) -> None:
                model.stop_training = model.stop_training or layer + 1 >= layers

            stopping = keras.callbacks.LambdaCallback(on_epoch_end=stop_at_the_budget)
            kwargs["callbacks"] = [*kwargs.get("callbacks", []), stopping]
        return super().fit(hp, model, *args, warm_starts=self._starts, **kwargs)
