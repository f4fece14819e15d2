"""Layers that only move an image's values about, so that dense layers can act as convolutions."""

from typing import Any

import keras
from keras import ops

from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, serializable

_GROUPS = 8
# As a step and an axis: down, up, right and left.
_MOVES = ((1, 1), (-1, 1), (1, 2), (-1, 2))


def filled_up(images: Tensor, size: int) -> Tensor:
    """Add zeros below and to the right, until `size` divides both sides."""
    below, right = (-side % size for side in images.shape[1:3])
    return ops.pad(images, [(0, 0), (0, below), (0, right), (0, 0)]) if below or right else images


@serializable
class SpaceToDepth(keras.layers.Layer):
    """Makes each square patch of an image the channels of one place. It keeps every distance.

    Sides that the patch does not divide are first filled up with zeros.

    Args:
        size: The side of a patch.

    Input shape:
        `(batch, height, width, channels)`.

    Output shape:
        `(batch, ceil(height / size), ceil(width / size), size * size * channels)`.

    Example:

    ```python
    keras.Sequential([keras.Input((32, 32, 3)), SpaceToDepth(4), ContractiveDense(64)])
    ```
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = arguments.integer("size", size)
        self.autocast = False
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, inputs: Tensor) -> Tensor:
        _, rows, columns, depth = self.compute_output_shape(inputs.shape)
        inputs = filled_up(inputs, self.size)
        strips = ops.reshape(inputs, (-1, self.size, columns, depth // self.size))
        return ops.reshape(ops.transpose(strips, (0, 2, 1, 3)), (-1, rows, columns, depth))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, *sides, channels = input_shape
        return (batch, *(-(-side // self.size) for side in sides), self.size**2 * channels)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size}


@serializable
class ChannelShift(keras.layers.Layer):
    """Moves an eighth of the channels one place in each of four directions. It keeps distances.

    Each place then holds channels of its four neighbours, so a dense layer behind it is a 3 x 3
    convolution. What leaves the image at one edge comes back at the other.

    Input and output shape:
        `(batch, height, width, channels)`, with at least 8 channels.

    Example:

    ```python
    keras.Sequential([keras.Input((8, 8, 64)), ChannelShift(), ContractiveDense(64)])
    ```
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = False
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        arguments.integer("channels", input_shape[-1], minimum=_GROUPS)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        # Only slices reach ONNX and LiteRT. A roll has the cheaper gradient.
        roll = ops.roll if training else _rolled_by_slices
        group = inputs.shape[-1] // _GROUPS
        *moving, still = ops.split(inputs, [group * n for n in range(1, len(_MOVES) + 1)], axis=-1)
        moved = [roll(part, *move) for part, move in zip(moving, _MOVES, strict=True)]
        return ops.concatenate([*moved, still], axis=-1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape


def _rolled_by_slices(values: Tensor, shift: int, axis: int) -> Tensor:
    whole = (slice(None),) * axis
    return ops.concatenate([values[*whole, -shift:], values[*whole, :-shift]], axis=axis)
