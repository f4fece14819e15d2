"""Preprocessing for encoded images, with or without a pretrained backbone."""

import functools
import io
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import PIL.Image
from keras import ops

from crn_keras.data import backbones, image_files, small_cnn
from crn_keras.data.encoders.base import FEATURES, Encoder, Field
from crn_keras.data.encoders.image_decoding import compiled_decoder, decoded, resized
from crn_keras.data.feature_cache import FeatureCache
from crn_keras.numerics.blocks import blocks_of
from crn_keras.plumbing.progress import progress_bar
from crn_keras.runtime.backend import Tensor, compiled, serializable

# Images that share a size up to this keep it.
_KEPT_SIDE = 64
_SMALL_SIZE = (32, 32)
# A fitted size gives all images together about as many pixels as CIFAR-10 has.
_PIXELS_IN_ALL, _LARGEST_SIDE, _SIDE_STEP = 52_000_000, 128, 8


@serializable
class ImageEncoder(Encoder):
    """Decodes and resizes images, and returns pixels/255 or a backbone's features.

    Training and serving share this TensorFlow graph. Images are turned upright and laid on white,
    and grey is repeated over the colours. One that cannot be decoded gives NaN features.

    Args:
        shape: The height, width and channels that images are brought to.
        backbone: The name of the network, or None.
        network: That network, from pixels/255 to features.
        white: The value of a white pixel in an array of floats: 255, or 1 if training had that.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        backbone: str | None = None,
        network: Any = None,
        white: float | None = 255.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.shape, self.backbone, self.network = tuple(shape), backbone, network
        self.white = white
        self.batch_size = 16 if backbone in backbones.BACKBONES else 256
        size = f"{shape[0]} x {shape[1]}"
        self.radius_unit = f"pixels/255, after resizing to {size}"
        self.notes["images"] = f"resized to {size}, {'grey' if shape[2] == 1 else 'colour'}"
        if backbone:
            self.radius_unit = f"features of {backbone}; it does not hold for pixels"
            self.notes["images"] += f", then through {backbone}"
        self.built = True

    def fields(self) -> dict[str, Field]:
        return {FEATURES: Field((), "string")}

    def prepare(self, x: Any) -> np.ndarray:
        """Take image files, encoded images, or one array of pixels on the scale of training."""
        if isinstance(x, list | tuple) and not isinstance(x[0], np.ndarray):
            return np.array(x, object)
        x = np.asarray(x)
        if x.ndim == 1 and x.dtype.kind in "OU":
            return x.astype(object)
        x = x[..., None] if x.ndim == 3 else x
        if x.ndim != 4 or x.shape[3] not in (1, 3, 4) or x.dtype.kind not in "iuf":
            raise ValueError(
                f"Expected images, channels last. Received: {x.dtype} of shape {x.shape}"
            )
        white: Any = self.white if x.dtype.kind == "f" else 255.0
        if white is None:
            white = np.where(x.max(axis=(1, 2, 3), keepdims=True) <= 1, 1, 255).astype(x.dtype)
        elif white == 255 and x.dtype.kind == "f" and 0 < x.max() <= 1:
            warnings.warn(
                "This model takes pixels from 0 to 255, so these images are black.", stacklevel=2
            )
        if x.min() < 0 or (x > white).any():
            raise ValueError(
                f"Expected pixels from 0 to {np.max(white):g}. Received: {x.min()} to {x.max()}"
            )
        return x if np.all(white == 255) else x * (255 / white)

    def made_up_inputs(self, rows: int) -> dict[str, np.ndarray]:
        images = np.empty(rows, object)
        for row, pixels in enumerate(np.random.default_rng(0).integers(256, size=(rows, 8, 8, 3))):
            file = io.BytesIO()
            PIL.Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
            images[row] = file.getvalue()
        return {FEATURES: images}

    def relearned(self, x: Any, labels: np.ndarray, seed: int) -> ImageEncoder:
        if self.backbone not in small_cnn.SHIFTS:
            return self
        pixels = ImageEncoder(self.shape, white=self.white).stored_features(x)
        network = small_cnn.train(self.backbone, pixels, labels, seed)
        return ImageEncoder(self.shape, self.backbone, network, self.white)

    def call(self, inputs: Tensor) -> Tensor:
        import tensorflow as tf

        pixels, readable = self._pixels(tf.convert_to_tensor(inputs))
        features = self.features_of_pixels(pixels)
        return tf.where(
            tf.reshape(readable, [-1] + [1] * (len(features.shape) - 1)), features, np.nan
        )

    def features_of_pixels(self, pixels: Tensor) -> Tensor:
        """Take pixels/255 of the model's own size."""
        if self.network is None:
            return pixels
        return ops.cast(self.network(pixels, training=False), "float32")

    def _pixels(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return pixels/255, and which images could be decoded."""
        import tensorflow as tf

        if images.dtype == tf.string:
            return decoded(images, self.shape)
        pixels = tf.ensure_shape(
            resized(images, self.shape[:2], self.shape[2]), (None, *self.shape)
        )
        return pixels, tf.ones(tf.shape(images)[:1], tf.bool)

    def _encode(self, x: Any) -> Iterator[np.ndarray]:
        images = self.prepare(x)
        network = compiled(self.features_of_pixels) if self.network else lambda pixels: pixels
        if self.backbone not in backbones.BACKBONES:
            for batch in self._batches(images):
                yield ops.convert_to_numpy(network(self._checked_pixels(batch, _contents(batch))))
            return
        with FeatureCache(f"{self.backbone} {self.shape} as viewed", self.network) as cache:
            if images.dtype == object:
                # Decoding is quick beside the network, so a bad file is found before the wait.
                for batch in self._batches(images):
                    contents = _contents(batch)
                    if (new := cache.missing(contents)).any():
                        self._checked_pixels(batch[new], contents[new])
            with progress_bar(str(self.backbone), len(images), delay=2, leave=False) as progress:
                for batch in self._batches(images):
                    contents = _contents(batch)
                    if (new := cache.missing(contents)).any():
                        features = network(self._checked_pixels(batch[new], contents[new]))
                        cache.store(contents[new], ops.convert_to_numpy(features))
                    progress.update(len(batch))
                    yield cache.fetch(contents)

    def _batches(self, images: np.ndarray) -> Iterator[np.ndarray]:
        return (
            images[start : start + self.batch_size]
            for start in range(0, len(images), self.batch_size)
        )

    def _checked_pixels(self, batch: np.ndarray, contents: np.ndarray) -> Tensor:
        """What the graph does not decode, such as a TIFF, it gets as a PNG."""
        to_pixels = compiled_decoder(self.shape) if contents.dtype == object else self._resize
        pixels, readable = to_pixels(contents)
        if not np.all(readable):
            others, contents = ~readable.numpy(), contents.copy()
            contents[others] = np.array([*map(image_files.as_png, batch[others])], object)
            pixels, readable = to_pixels(contents)
        if not np.all(readable):
            raise ValueError(f"Cannot decode {image_files.described(batch[np.argmin(readable)])}.")
        return pixels

    @functools.cached_property
    def _resize(self) -> Any:
        return compiled(self._pixels)

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        return {
            **super().get_config(),
            "shape": self.shape,
            "backbone": self.backbone,
            "network": network,
            "white": self.white,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> ImageEncoder:
        if config["backbone"] in backbones.BACKBONES:
            backbones.import_keras_hub()
        # Format 1 did not store the scale. Only a backbone can have been trained on arrays, and
        # behind one no radius is about pixels, so there each image is judged by its own values.
        white = config.get("white", None if config["backbone"] else 255.0)
        network = keras.saving.deserialize_keras_object(config["network"])
        return cls(**{**config, "network": network, "white": white})


def image_encoder_for(
    images: np.ndarray,
    backbone: str | None,
    size: tuple[int, ...] | None = None,
    fit_size: bool = False,
) -> ImageEncoder:
    """Take the backbone's size, the one given, or the images' own if it is small and shared.

    Other images become 32 x 32, or with `fit_size` as large as their number allows.
    """
    if images.ndim == 2:
        raise ValueError(f"Expected images. Received: rows of shape {images.shape[1:]}")
    is_from_0_to_1 = images.dtype.kind == "f" and all(b.max() <= 1 for b in blocks_of(images))
    white = 1.0 if is_from_0_to_1 else 255.0
    if backbone:
        network = backbones.load(backbone)
        return ImageEncoder(network.input_shape[1:], backbone, network, white)
    shapes = np.array(
        [(*images.shape[1:], 1)[:3]] if images.ndim > 1 else [*map(image_files.shape_of, images)]
    )
    sizes = shapes[:, :2]
    if not size and (sizes == sizes[0]).all() and sizes.max() <= _KEPT_SIDE:
        size = tuple(sizes[0].tolist())
    size = size or (_fitted_size(sizes, len(images)) if fit_size else _SMALL_SIZE)
    return ImageEncoder((*size, 3 if shapes[:, 2].max() > 1 else 1), white=white)


def _fitted_size(sizes: np.ndarray, count: int) -> tuple[int, ...]:
    """Return the typical size, shrunk to what this many images can afford, but not below 32."""
    typical = np.median(sizes, axis=0)
    side = np.sqrt(typical.prod())
    wanted = max(min(side, np.sqrt(_PIXELS_IN_ALL / count), _LARGEST_SIDE), _SMALL_SIZE[0])
    steps = np.maximum(np.round(typical * wanted / side / _SIDE_STEP), 1)
    return tuple(_SIDE_STEP * int(number) for number in steps)


def small_cnn_encoder_for(
    images: Any, backbone: str, labels: Any, seed: int, size: tuple[int, ...] | None
) -> ImageEncoder:
    """Train the CRN paper's small CNN on labelled images, and encode with it."""
    if labels is None:
        raise ValueError(f"The backbone {backbone} is trained on the images, so it needs `labels`.")
    plain = image_encoder_for(images, None, size)
    return ImageEncoder(plain.shape, backbone, white=plain.white).relearned(images, labels, seed)


def _contents(images: np.ndarray) -> np.ndarray:
    if images.dtype != object:
        return images
    return np.array([*map(image_files.contents_of, images)], object)
