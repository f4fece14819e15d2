"""From a preset to a model. Keras loads only when one is built."""

from typing import TYPE_CHECKING, Any

import crn_keras
from crn_keras.zoo.cards import TRAINED, card, list_presets
from crn_keras.zoo.presets import Preset, preset_named

if TYPE_CHECKING:
    import keras

_CLASSES = {
    "crn": "CRN",
    "table-crn": "TableCRN",
    "r2svm": "R2SVM",
    "linear-svm": "LinearSVM",
    "dcn": "DCN",
}


def make_model(preset: Preset, row_shape: tuple | None = None, **options: Any) -> keras.Model:
    """Return a preset's untrained classifier. `row_shape` and `options` overrule its own.

    Example:

    ```python
    untrained = make_model(PRESETS["cifar10-radius-0.14"], (64, 64, 3), num_classes=4)
    ```
    """
    options = {"num_classes": preset.num_classes, **preset.options, **options}
    seed = options.get("seed")
    if preset.coder and "features" not in options:
        options["features"] = make_coder(preset.coder, seed)
    if preset.body and "body" not in options:
        body = {**preset.body, "hidden_units": options.pop("hidden_units"), "seed": seed}
        body["image_shape"] = row_shape or body["image_shape"]
        options["body"] = crn_keras.models.convolutional_body(**body)
    return getattr(crn_keras.models, _CLASSES[preset.model])(**options)


def make_coder(coder: dict[str, Any], seed: int | None) -> keras.Layer:
    """Return the layer that a preset's `coder` describes, not yet adapted.

    Example:

    ```python
    coder = make_coder(PRESETS["r2svm-cifar10-50"].coder, seed=0)
    ```
    """
    options = dict(coder)
    return getattr(crn_keras.layers, options.pop("kind"))(seed=seed, **options)


def from_preset(name: str, *, load_weights: bool = True, **options: Any) -> keras.Model:
    """Return a preset's classifier. Train it with `model.fit(x, y, **PRESETS[name].fit)`.

    If the preset names a backbone, the classifier takes that backbone's features.

    Args:
        name: One of `list_presets()`.
        load_weights: Whether a preset that comes with weights gets them. They are for pixels/255.
        **options: Arguments of the model that overrule the preset's, such as `num_classes`.

    Example:

    ```python
    certificate = crn_keras.certify(from_preset("mnist-radius-1.0"), np.zeros((1, 28, 28)))
    ```
    """
    preset = preset_named(name)
    is_trained = load_weights and name in list_presets(trained=True)
    if is_trained and (changed := sorted(set(options) - {"name", "seed", "dtype"})):
        raise ValueError(
            f"The weights of {name} were trained without {changed}. Pass `load_weights=False`."
        )
    model = make_model(preset, **options)
    if is_trained:
        import numpy as np

        model.build((None, *card(name)["image_shape"]))
        with np.load(TRAINED / f"{name}.npz") as stored:
            model.set_weights(list(stored.values()))
    return model


def load_trained(name: str) -> keras.Model:
    """Return a trained model as a run holds it: a `Predictor` for pixels from 0 to 255.

    Example:

    ```python
    certificate = crn_keras.certify(load_trained("mnist-radius-1.0"), np.zeros((1, 28, 28)))
    ```
    """
    from crn_keras.data.encoders import ArrayEncoder

    about = card(name)
    encoder = ArrayEncoder(about["image_shape"], divisor=255.0, radius_unit=about["radius_unit"])
    return crn_keras.models.Predictor(
        encoder, from_preset(name), about["class_names"], about["sharpness"]
    )
