"""Pretrained networks from pixels/255 to features, through keras-hub and huggingface.co."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from crn_keras.data import small_cnn
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor

# All these networks were trained on images normalised by ImageNet's statistics.
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def import_keras_hub() -> Any:
    try:
        import keras_hub
    except ImportError as error:
        raise ValueError(
            f"Backbones need keras-hub: install crn-keras with [backbones]. ({error})"
        ) from error
    return keras_hub


def _vgg_fc6(preset: str, images: Tensor) -> Tensor:
    # keras-hub holds fc6 in the classifier's head, as a 7 x 7 convolution named fc1.
    classifier = import_keras_hub().models.ImageClassifier.from_preset(preset, preprocessor=None)
    return keras.layers.Flatten()(classifier.head.get_layer("fc1")(classifier.backbone(images)))


def _resnet_pooled(preset: str, images: Tensor) -> Tensor:
    backbone = import_keras_hub().models.Backbone.from_preset(preset)
    return keras.layers.GlobalAveragePooling2D()(backbone(images))


def _dinov2_class_token(preset: str, images: Tensor) -> Tensor:
    # keras-hub leaves out the last normalisation unless asked, and resizes position embeddings
    # with another cubic than the reference. So they are resized here, for a model of their size.
    full = import_keras_hub().models.Backbone.from_preset(preset, apply_layernorm=True)
    shapes = {"image_shape": images.shape[1:], "position_embedding_shape": images.shape[1:3]}
    sized = type(full).from_config({**full.get_config(), **shapes})
    positions = full.embeddings.position_embeddings.numpy()[0]
    side = round((len(positions) - 1) ** 0.5)
    resize = cubic_resize_matrix(side, images.shape[1] // full.patch_size)
    resized = np.concatenate([positions[:1], np.kron(resize, resize) @ positions[1:]])[None]
    for new, old in zip(sized.weights, full.weights, strict=True):
        new.assign(resized if "position_embeddings" in new.name else old)
    return sized({"images": images})[:, 0]


def cubic_resize_matrix(old_size: int, new_size: int) -> np.ndarray:
    """Return the matrix of PyTorch's bicubic resize along one axis: Keys' kernel with a = -0.75."""
    centres = (np.arange(new_size) + 0.5) * old_size / new_size - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    t = np.abs(taps - centres[:, None])
    weights = np.where(t <= 1, (1.25 * t - 2.25) * t**2 + 1, -0.75 * (t - 1) * (t - 2) ** 2)
    return np.einsum(
        "nk,nko->no", weights, np.eye(old_size)[taps.clip(0, old_size - 1).astype(int)]
    )


class Backbone(NamedTuple):
    repository: str
    side: int
    features: Callable[[str, Tensor], Tensor]


BACKBONES = {
    "vgg16": Backbone("timm/vgg16.tv_in1k", 224, _vgg_fc6),
    "resnet18": Backbone("timm/resnet18.a1_in1k", 224, _resnet_pooled),
    "resnet50": Backbone("timm/resnet50.a1_in1k", 224, _resnet_pooled),
    "dinov2": Backbone("facebook/dinov2-small", 224, _dinov2_class_token),
    "dinov2-140": Backbone("facebook/dinov2-small", 140, _dinov2_class_token),
    "dinov2-112": Backbone("facebook/dinov2-small", 112, _dinov2_class_token),
}


def load(name: str) -> keras.Model:
    """Return a backbone under Keras's dtype policy, downloading its weights on first use."""
    backbone = BACKBONES[arguments.one_of("backbone", name, [*BACKBONES, *small_cnn.SHIFTS])]
    pixels = keras.Input((backbone.side, backbone.side, 3))
    normalise = keras.layers.Rescaling((1 / _DEVIATION).tolist(), (-_MEAN / _DEVIATION).tolist())
    features = backbone.features(f"hf://{backbone.repository}", normalise(pixels))
    network = keras.Model(pixels, features)
    network.trainable = False
    _keep_pixels_unrounded(network)
    return network


def _keep_pixels_unrounded(layer: keras.Layer) -> None:
    """Compute in float32 up to and including the first layer with weights.

    Rounding pixels to bfloat16 moves VGG-16's features by 9%; all later roundings, by 0.4%.
    """
    layer.dtype_policy = "float32"
    for inner in getattr(layer, "layers", []):
        _keep_pixels_unrounded(inner)
        if inner.weights:
            return
