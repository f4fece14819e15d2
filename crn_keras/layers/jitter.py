"""Random changes to training images."""

from typing import Any

import keras
from keras import ops

from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, serializable


@serializable
class Jitter(keras.layers.Layer):
    """Moves, mirrors and relights images in training, and otherwise does nothing.

    Moves are by whole pixels, with the edges repeated. Unlike Keras's `RandomTranslation` it
    compiles under XLA, and can leave a share of the images as they are: a contractive network has
    little capacity to spare.

    Args:
        share: The share of images to move.
        pixels: The farthest move along each axis. All moves up to it are equally likely.
        mirror: Whether to swap left and right in half of the images.
        lighting: Brightness and contrast change by up to this share, and saturation by twice
            as much. At most 0.5. Pixels are not clipped, so their range may be any.
        seed: Fixes the changes.

    Input and output shape:
        `(batch, height, width)` or `(batch, height, width, channels)`.

    Example:

    ```python
    moved = Jitter(0.5, pixels=2, mirror=True)(images, training=True)
    ```
    """

    def __init__(
        self,
        share: float = 1.0,
        pixels: int = 1,
        *,
        mirror: bool = False,
        lighting: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.share = share and arguments.positive("share", share, most=1)
        self.pixels = arguments.integer("pixels", pixels, minimum=0)
        self.lighting = lighting and arguments.positive("lighting", lighting, most=0.5)
        self.mirror, self.seed = mirror, seed
        self.generator = keras.random.SeedGenerator(seed)
        self.autocast = False

    def build(self, input_shape: tuple) -> None:
        if len(input_shape) not in (3, 4):
            raise ValueError(
                f"`jitter` needs images, channels last. Received: rows of shape {input_shape[1:]}"
            )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if training and self.lighting:
            inputs = self._relit(inputs)
        if not (training and (self.mirror or (self.share and self.pixels))):
            return inputs
        count, (height, width) = ops.shape(inputs)[0], inputs.shape[1:3]
        draws = keras.random.uniform((4, count, 1, 1), seed=self.generator)
        moves = ops.cast(draws[:2] * (2 * self.pixels + 1), "int32") - self.pixels
        moves = ops.where(draws[2] < self.share, moves, 0)
        rows = ops.clip(ops.arange(height)[:, None] + moves[0], 0, height - 1)
        columns = ops.clip(ops.arange(width) + moves[1], 0, width - 1)
        if self.mirror:
            columns = ops.where(draws[3] < 0.5, width - 1 - columns, columns)
        places = (ops.arange(count, dtype="int32")[:, None, None] * height + rows) * width + columns
        return ops.take(ops.reshape(inputs, (-1, *inputs.shape[3:])), places, axis=0)

    def _relit(self, images: Tensor) -> Tensor:
        count, shape = ops.shape(images)[0], images.shape[1:]
        pixels = ops.reshape(ops.cast(images, "float32"), (count, shape[0] * shape[1], -1))
        draws = keras.random.uniform(
            (3, count, 1, 1), -self.lighting, self.lighting, seed=self.generator
        )
        brightness, contrast, saturation = 1 + draws[0], 1 + draws[1], 1 + 2 * draws[2]
        grey = ops.mean(pixels, axis=2, keepdims=True)
        level = ops.mean(grey, axis=1, keepdims=True)
        detail = grey - level + saturation * (pixels - grey)
        return ops.reshape(brightness * level + contrast * detail, (-1, *shape))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        options = ("share", "pixels", "mirror", "lighting", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in options}}
