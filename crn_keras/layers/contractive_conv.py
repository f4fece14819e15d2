"""A convolution that the paper's projection keeps contractive."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.layers.contractive_dense import ACTIVATIONS, ContractiveDense
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, serializable


@serializable
class ContractiveConv2D(keras.layers.Layer):
    """A convolution that never increases the L2 distance between two images, of any size.

    Its kernel is held as a product of `ContractiveDense` factors, which act on every place. Between
    two of them half of the channels move by one place, which widens the window by one, and the last
    reads patches that do not overlap. None of this stretches a distance, so projecting each factor
    makes the whole contractive, and orthogonal factors lose nothing but the image's edge.

    The factors carry `Contraction`. So `SVDProjection`, the tangent optimizers and all guarantees
    of `ContractiveDense` apply. A 3 x 3 window takes five products, where `Conv2D` takes nine.

    Args:
        filters: Channels of the output.
        kernel_size: The window's side, or its height and width.
        strides: The step between windows, or one for each axis.
        activation: One of those of `ContractiveDense`.
        padding: `"same"` or `"valid"`, as in `Conv2D`.
        use_bias: Whether to add a bias.
        sum_dtype: As in `ContractiveDense`.
        seed: Fixes the initial factors. Square ones start as the identity, and others orthogonal.

    Input shape:
        `(batch, height, width, channels)`.

    Output shape:
        That of `Conv2D` with channels last.

    Example:

    ```python
    keras.Sequential(
        [keras.Input((32, 32, 3)), ContractiveConv2D(32, 3), ContractiveConv2D(64, 3, strides=2)]
    )
    ```

    Reference:
        Li et al., "Preventing Gradient Attenuation in Lipschitz Constrained Convolutional
        Networks", NeurIPS 2019, for the factors; Boissin et al., "An Adaptive Orthogonal
        Convolution Scheme for Efficient and Flexible CNN Architectures", ICML 2025, for strides.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        activation: str | None = "maxmin",
        *,
        padding: str = "same",
        use_bias: bool = True,
        sum_dtype: str = "float32",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = arguments.integer("filters", filters)
        self.kernel_size = arguments.pair("kernel_size", kernel_size)
        self.strides = arguments.pair("strides", strides)
        self.activation = arguments.one_of("activation", activation or "linear", ACTIVATIONS)
        self.padding = arguments.one_of("padding", padding, ("same", "valid"))
        self.use_bias, self.sum_dtype, self.seed = use_bias, sum_dtype, arguments.seed(seed)
        self.autocast = False
        self.input_spec = keras.InputSpec(ndim=4)

    @property
    def _patch(self) -> list[int]:
        return list(map(min, self.kernel_size, self.strides, strict=True))

    @property
    def _moves(self) -> list[tuple[int, int]]:
        """The axis of each move, and its number on that axis. The axes take turns."""
        counts = np.subtract(self.kernel_size, self._patch)
        turns = itertools.product(range(counts.max()), (1, 2))
        return [(axis, number) for number, axis in turns if number < counts[axis - 1]]

    def build(self, input_shape: tuple) -> None:
        self.compute_output_shape(input_shape)
        channels, places = input_shape[-1], math.prod(self._patch)
        inner = max(2, channels, math.ceil(self.filters / places))
        widths = [channels, *[inner] * len(self._moves)]
        seeds = arguments.seeds_from(self.seed, len(widths))

        def factor(inputs: int, units: int, activation: str, use_bias: bool) -> ContractiveDense:
            start = "identity" if inputs == units else keras.initializers.Orthogonal(1, seeds.pop())
            options = {"kernel_initializer": start, "dtype": self.dtype_policy}
            layer = ContractiveDense(
                units, activation, use_bias=use_bias, sum_dtype=self.sum_dtype, **options
            )
            layer.build((None, None, None, inputs))
            return layer

        self.factors = [
            *(factor(*sides, "linear", False) for sides in itertools.pairwise(widths)),
            factor(widths[-1] * places, self.filters, self.activation, self.use_bias),
        ]
        self.input_spec = keras.InputSpec(ndim=4, axes={-1: channels})

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        sides = ops.shape(inputs)[1:3]
        counts = self._windows_in(sides)
        if self.padding == "same":
            edges = map(_edges, sides, counts, self.kernel_size, self.strides, strict=True)
            inputs = ops.pad(inputs, [(0, 0), *edges, (0, 0)])
        for factor, move in zip(self.factors, self._moves, strict=False):
            inputs = _widened(factor(inputs, training=training), *move)
        return self.factors[-1](self._patches(inputs, *counts), training=training)

    def _windows_in(self, sides: Sequence[Any]) -> list[Any]:
        lost = (size - 1 if self.padding == "valid" else 0 for size in self.kernel_size)
        return [
            None if side is None else -((edge - side) // stride)
            for side, edge, stride in zip(sides, lost, self.strides, strict=True)
        ]

    def _patches(self, images: Tensor, rows: Any, columns: Any) -> Tensor:
        if self.strides == (1, 1):
            return images
        (down, across), (height, width), depth = self.strides, self._patch, images.shape[-1]
        images = ops.pad(images, [(0, 0), (0, down - height), (0, across - width), (0, 0)])
        images = images[:, : rows * down, : columns * across]
        cells = ops.reshape(images, (-1, down, columns, across * depth))
        patches = ops.transpose(cells[:, :height, :, : width * depth], (0, 2, 1, 3))
        return ops.reshape(patches, (-1, rows, columns, height * width * depth))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        counts = self._windows_in(input_shape[1:3])
        if any(count is not None and count < 1 for count in counts):
            raise ValueError(
                f"A window of {self.kernel_size} does not fit in an image of {input_shape[1:3]}."
            )
        return (input_shape[0], *counts, self.filters)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        super().set_weights(weights)
        for factor in self.factors:
            factor.restore_contraction()

    def get_config(self) -> dict[str, Any]:
        options = ("filters", "kernel_size", "strides", "activation", "padding", "use_bias")
        own = {name: getattr(self, name) for name in (*options, "sum_dtype", "seed")}
        return {**super().get_config(), **own}


def _edges(side: Any, windows: Any, size: int, stride: int) -> tuple[Any, Any]:
    """Return the zeros before and after, as Keras's `"same"` has them."""
    missing = (windows - 1) * stride + size - side
    # The larger of it and 0, whether it is a number or a tensor.
    missing = (missing + abs(missing)) // 2
    return missing // 2, missing - missing // 2


def _widened(images: Tensor, axis: int, number: int) -> Tensor:
    """Give each place half of its channels from the next along an axis, which loses one place.

    The halves take turns, so that with identity factors a window starts as its centre.
    """
    halves = ops.split(images, [images.shape[-1] // 2], axis=-1)
    cuts = (slice(1, None), slice(None, -1))[:: -1 if number % 2 else 1]
    parts = [half[(slice(None),) * axis + (cut,)] for half, cut in zip(halves, cuts, strict=True)]
    return ops.concatenate(parts, axis=-1)
