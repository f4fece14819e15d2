"""The features of the R2SVM paper: whitening, an OMP-1 codebook and threshold coding."""

from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.feeding.sources import sample_rows
from crn_keras.numerics.blocks import RowStore, allocate, as_rows, is_on_disk, row_blocks
from crn_keras.numerics.codebooks import omp1_codebook, zca
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, compiled, serializable


class _ThresholdCoder(keras.layers.Layer):
    """Codes a vector `v` as `max(0, z - t)` and `max(0, -z - t)`, with `z = D' ZCA (v - mean)`."""

    def __init__(
        self,
        num_codes: int = 50,
        *,
        threshold: float = 0.25,
        zca_epsilon: float = 0.1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.num_codes = arguments.integer("num_codes", num_codes)
        self.threshold = float(threshold)
        self.zca_epsilon = arguments.positive("zca_epsilon", zca_epsilon)
        self.seed = arguments.seed(seed)
        self._adapted = False

    @property
    def is_adapted(self) -> bool:
        return self._adapted

    def _add_filters(self, width: int) -> None:
        # Whitening and the codebook are both linear, so only their product is kept.
        self.filters = self._add_state("filters", (width, self.num_codes))
        self.offsets = self._add_state("offsets", (self.num_codes,))

    def _add_state(self, name: str, shape: tuple) -> keras.Variable:
        return self.add_weight(name=name, shape=shape, initializer="zeros", trainable=False)

    def _learn_filters(self, vectors: np.ndarray) -> None:
        mean, whitening = zca(vectors, self.zca_epsilon)
        whitened = (vectors - mean.astype(np.float32)) @ whitening.astype(np.float32)
        filters = whitening @ omp1_codebook(
            whitened, self.num_codes, np.random.default_rng(self.seed)
        )
        self.filters.assign(filters)
        self.offsets.assign(mean @ filters)
        self._adapted = True

    def _both_sides(self, responses: Tensor) -> list[Tensor]:
        if not self._adapted:
            raise ValueError(f"Layer '{self.name}' has no codebook yet. Call `adapt` first.")
        return [
            ops.relu(responses - ops.add(self.offsets, self.threshold)),
            ops.relu(ops.subtract(self.offsets, self.threshold) - responses),
        ]

    def encode(self, x: RowStore) -> RowStore:
        """Return the features of an array of any length; on disk, if the array is."""
        x = as_rows(x)
        features = allocate(self.compute_output_shape(x.shape), np.float32, on_disk=is_on_disk(x))
        call = compiled(self.__call__)
        for rows in row_blocks(len(x), int(np.prod(x.shape[1:-1])) * self.num_codes, 2**21):
            features[rows] = ops.convert_to_numpy(call(ops.convert_to_tensor(x[rows], "float32")))
        return features

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self.weights_changed()

    def set_weights(self, weights: Any) -> None:
        super().set_weights(weights)
        self.weights_changed()

    def weights_changed(self) -> None:
        self._adapted = bool(self.filters.numpy().any())

    def get_config(self) -> dict[str, Any]:
        options = ("num_codes", "threshold", "zca_epsilon", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in options}}


@serializable
class VectorCoder(_ThresholdCoder):
    """Standardises and whitens vectors, and codes them by thresholds against a learned codebook.

    Args:
        num_codes: Size of the codebook.
        threshold: Responses within this of zero are dropped.
        zca_epsilon: Added to the eigenvalues before whitening.
        seed: Fixes the codebook.

    Input shape:
        `(batch, features)`.

    Output shape:
        `(batch, 2 * num_codes)`.

    Example:

    ```python
    coder = VectorCoder(20)
    coder.adapt(x)
    features = coder.encode(x)
    ```
    """

    def build(self, input_shape: tuple) -> None:
        self.input_spec = keras.InputSpec(shape=(None, input_shape[-1]))
        self._add_filters(input_shape[-1])
        self.mean = self._add_state("mean", (input_shape[-1],))
        self.gain = self._add_state("gain", (input_shape[-1],))

    def adapt(self, data: Any) -> None:
        """Learn the codebook from an array or a source of batches."""
        vectors = sample_rows(data, max(50_000, 100 * self.num_codes)).astype(np.float32)
        if vectors.ndim != 2:
            raise ValueError(f"Expected a batch of vectors. Received: shape={vectors.shape}")
        if not self.built:
            self.build(vectors.shape)
        mean, deviation = (
            vectors.mean(axis=0, dtype=np.float64),
            vectors.std(axis=0, dtype=np.float64),
        )
        self.mean.assign(mean)
        self.gain.assign(1 / np.where(deviation > 1e-30, deviation, np.inf))
        self._learn_filters((vectors - self.mean.numpy()) * self.gain.numpy())

    def call(self, inputs: Tensor) -> Tensor:
        standardised = ops.multiply(ops.subtract(ops.cast(inputs, "float32"), self.mean), self.gain)
        return ops.concatenate(self._both_sides(ops.matmul(standardised, self.filters)), axis=1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], 2 * self.num_codes)


@serializable
class PatchCoder(_ThresholdCoder):
    """Codes every patch of an image, and averages the codes over a grid.

    Each patch is normalised for brightness and contrast, whitened, and coded by thresholds against
    a codebook that `adapt` learns. All that is one convolution, so no patch is ever copied out.

    Args:
        num_codes: Size of the codebook.
        patch_size: Side of a patch, in pixels.
        stride: Step between patches.
        grid: Side of the pooling grid.
        contrast_epsilon: Added to a patch's variance, for pixels from 0 to 255. `adapt` rescales
            it to the range of the images.
        square_root: Whether to take that of each average, so that a few strong patches count less.
            The paper does not, but it gains about a point on photographs.
        threshold: Responses within this of zero are dropped.
        zca_epsilon: Added to the eigenvalues before whitening.
        seed: Fixes the codebook.

    Input shape:
        `(batch, height, width, channels)` or `(batch, height, width)`.

    Output shape:
        `(batch, grid * grid * 2 * num_codes)`.

    Example:

    ```python
    coder = PatchCoder(10, patch_size=4, square_root=True)
    coder.adapt(images)
    features = coder.encode(images)
    ```

    Reference:
        Vinyals, Jia, Deng and Darrell, "Learning with Recursive Perceptual Representations",
        NIPS 2012.
    """

    def __init__(
        self,
        num_codes: int = 50,
        *,
        patch_size: int = 6,
        stride: int = 1,
        grid: int = 2,
        contrast_epsilon: float = 10.0,
        square_root: bool = False,
        threshold: float = 0.25,
        zca_epsilon: float = 0.1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_codes, threshold=threshold, zca_epsilon=zca_epsilon, seed=seed, **kwargs
        )
        self.patch_size = arguments.integer("patch_size", patch_size, minimum=2)
        self.stride = arguments.integer("stride", stride)
        self.grid = arguments.integer("grid", grid)
        self.contrast_epsilon = arguments.positive("contrast_epsilon", contrast_epsilon)
        self.square_root = square_root

    def build(self, input_shape: tuple) -> None:
        places = [(side - self.patch_size) // self.stride + 1 for side in input_shape[1:3]]
        if len(input_shape) not in (3, 4) or min(places) < self.grid:
            raise ValueError(
                f"Expected images with room for {self.grid} x {self.grid} patches of side "
                f"{self.patch_size}. Received: shape={tuple(input_shape)}"
            )
        self.input_spec = keras.InputSpec(
            shape=(None, *input_shape[1:]), allow_last_axis_squeeze=True
        )
        self._image_shape = (*input_shape[1:3], int(np.prod(input_shape[3:])))
        self._add_filters(self.patch_size**2 * self._image_shape[2])
        self.variance_floor = self._add_state("variance_floor", ())
        cells = [np.arange(n) * self.grid // n == np.arange(self.grid)[:, None] for n in places]
        pooling = np.kron(*cells)
        self._pooling = (pooling / pooling.sum(axis=1, keepdims=True)).astype(np.float32)

    def adapt(self, data: Any) -> None:
        """Learn the codebook from random patches of an array or a source of batches."""
        images = sample_rows(data, 5000)
        if not self.built:
            self.build(images.shape)
        self.variance_floor.assign(self.contrast_epsilon * (np.ptp(images) / 255 or 1) ** 2)
        windows = np.lib.stride_tricks.sliding_window_view(
            images.reshape(-1, *self._image_shape), (self.patch_size,) * 2, axis=(1, 2)
        )
        count = max(100_000, 200 * self.num_codes)
        corners = np.random.default_rng(self.seed).integers(windows.shape[:3], size=(count, 3))
        patches = (
            np.moveaxis(windows[tuple(corners.T)], 1, -1).reshape(count, -1).astype(np.float32)
        )
        patches -= patches.mean(axis=1, keepdims=True)
        patches /= np.sqrt(patches.var(axis=1, keepdims=True) + float(self.variance_floor.numpy()))
        self._learn_filters(patches)

    def call(self, inputs: Tensor) -> Tensor:
        images = ops.reshape(ops.cast(inputs, "float32"), (-1, *self._image_shape))
        # Patches are centred anyway; doing it for the image keeps their variances accurate.
        images = images - ops.mean(images, axis=(1, 2, 3), keepdims=True)
        moments = ops.stack(
            [ops.mean(images, axis=3), ops.mean(ops.square(images), axis=3)], axis=3
        )
        moments = ops.average_pool(
            moments, self.patch_size, self.stride, data_format="channels_last"
        )
        variance = ops.relu(moments[..., 1:] - ops.square(moments[..., :1]))
        # Filters that sum to zero subtract each patch's mean.
        filters = ops.subtract(self.filters, ops.mean(self.filters, axis=0))
        filters = ops.reshape(filters, (self.patch_size, self.patch_size, -1, self.num_codes))
        responses = ops.conv(images, filters, self.stride, data_format="channels_last")
        responses = responses * ops.rsqrt(ops.add(variance, self.variance_floor))
        responses = ops.reshape(responses, (-1, self._pooling.shape[1], self.num_codes))
        pooled = [ops.matmul(self._pooling, codes) for codes in self._both_sides(responses)]
        joined = ops.reshape(
            ops.concatenate(pooled, axis=2), (-1, self.grid**2 * 2 * self.num_codes)
        )
        return ops.sqrt(joined) if self.square_root else joined

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.grid**2 * 2 * self.num_codes)

    def get_config(self) -> dict[str, Any]:
        options = ("patch_size", "stride", "grid", "contrast_epsilon", "square_root")
        return {**super().get_config(), **{name: getattr(self, name) for name in options}}
