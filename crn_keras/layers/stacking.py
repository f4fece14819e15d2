"""The layers of models that are trained one convex solve at a time."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.numerics.blocks import RowStore, column_moments
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, serializable

MIXINGS = ("random", "deterministic", "concatenate")


@serializable
class Standardization(keras.layers.Layer):
    """Gives each column mean 0 and variance 1. A constant column becomes 0.

    Input and output shape:
        `(batch, features)`.

    Example:

    ```python
    standardise = Standardization()
    standardise.adapt(x)
    standardised = standardise(x)
    ```
    """

    def build(self, input_shape: tuple) -> None:
        state = {"shape": input_shape[1:], "trainable": False}
        self.mean = self.add_weight(name="mean", initializer="zeros", **state)
        self.gain = self.add_weight(name="gain", initializer="ones", **state)

    def adapt(self, rows: RowStore) -> None:
        if not self.built:
            self.build(rows.shape)
        mean, deviation = column_moments(rows)
        self.mean.assign(mean)
        self.gain.assign(1 / np.where(deviation > 1e-7 * np.abs(mean) + 1e-30, deviation, np.inf))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.multiply(ops.subtract(ops.cast(inputs, self.dtype), self.mean), self.gain)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape


@serializable
class RecursiveProjection(keras.layers.Layer):
    """The step of R2SVM: `sigmoid(d + beta * W [o_1, ..., o_l])`, called on `(d, scores)`.

    Args:
        beta: How far the scores move the data.
        mixing: `"random"` draws `W` from N(0, 1). The two ablations are `"deterministic"`, whose
            `W` is the earlier SVMs' own weights, as in Lemma 3.1, and `"concatenate"`, which
            computes `sigmoid([d, o_1, ..., o_l])`.
        largest_shift: If given, `adapt` shrinks `W` where the root mean square of the shift
            would exceed this. Many classes otherwise saturate the sigmoid.
        seed: Fixes `W`.

    Example:

    ```python
    scores = model.predict(x, verbose=0)
    shifted = RecursiveProjection(0.1, seed=0)([x / 16, scores])
    ```

    Reference:
        Vinyals, Jia, Deng and Darrell, "Learning with Recursive Perceptual Representations",
        NIPS 2012.
    """

    def __init__(
        self,
        beta: float = 0.1,
        *,
        mixing: str = "random",
        largest_shift: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.beta = arguments.positive("beta", beta)
        self.mixing = arguments.one_of("mixing", mixing, MIXINGS)
        self.largest_shift, self.seed = largest_shift, arguments.seed(seed)

    def build(self, input_shape: Sequence[tuple]) -> None:
        if self.mixing == "concatenate":
            return
        (_, features), (_, scores) = input_shape
        draw = np.random.default_rng(self.seed).standard_normal((scores, features), np.float32)
        self.kernel = self.add_weight(
            name="kernel", shape=draw.shape, initializer=draw, trainable=False
        )

    def adapt(self, scores: np.ndarray, svm_weights: Sequence[Tensor]) -> None:
        """Finish `W`, given the earlier SVMs' scores on some training rows, and their weights."""
        if self.mixing == "deterministic":
            self.kernel.assign(ops.transpose(ops.concatenate(svm_weights, axis=1)))
        if self.mixing != "concatenate" and self.largest_shift:
            kernel = self.kernel.numpy()
            shift = self.beta * np.sqrt(
                np.square(scores).mean(axis=0) @ np.square(kernel).mean(axis=1)
            )
            self.kernel.assign(kernel * (self.largest_shift / max(shift, self.largest_shift)))

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        data, scores = inputs
        if self.mixing == "concatenate":
            return ops.sigmoid(ops.concatenate([data, scores], axis=1))
        return ops.sigmoid(data + ops.matmul(self.beta * scores, self.kernel))

    def compute_output_shape(self, input_shape: Sequence[tuple]) -> tuple:
        (rows, features), (_, scores) = input_shape
        return (rows, features + scores if self.mixing == "concatenate" else features)

    def get_config(self) -> dict[str, Any]:
        options = ("beta", "mixing", "largest_shift", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in options}}


@serializable
class RandomFeatures(keras.layers.Layer):
    """A fixed random affine map, which spreads standardised inputs over many sigmoids.

    Called on a list, it first joins the tensors.

    Args:
        units: Width of the output.
        gain: The standard deviation of each output, and of the biases, for unit inputs.
        activation: Applied to the result.
        seed: Fixes the map.

    Example:

    ```python
    wide = RandomFeatures(256, activation="sigmoid", seed=0)(x / 16)
    ```
    """

    def __init__(
        self,
        units: int,
        gain: float = 1.0,
        *,
        activation: Any = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.gain = (
            arguments.integer("units", units),
            arguments.positive("gain", gain),
        )
        self.activation, self.seed = keras.activations.get(activation), arguments.seed(seed)

    def build(self, input_shape: Any) -> None:
        features = sum(shape[-1] for shape in _as_list(input_shape))
        draw = self.gain * np.random.default_rng(self.seed).standard_normal(
            (features + 1, self.units)
        )
        kernel, bias = draw[:-1] / np.sqrt(features), draw[-1]
        self.kernel = self.add_weight(
            name="kernel", shape=kernel.shape, initializer=kernel, trainable=False
        )
        self.bias = self.add_weight(
            name="bias", shape=bias.shape, initializer=bias, trainable=False
        )

    def adapt(self, scores: np.ndarray, svm_weights: Sequence[Tensor] = ()) -> None:
        """Give the last inputs, of which `scores` holds some rows, as much say as all the others.

        Among thousands of features a few scores would otherwise go unheard.
        """
        kernel, count = np.array(self.kernel.numpy()), scores.shape[1]
        kernel[-count:] *= np.sqrt((len(kernel) - count) / max(scores.var(axis=0).sum(), 0.01))
        self.kernel.assign(kernel)
        self.bias.assign_sub(scores.mean(axis=0) @ kernel[-count:])

    def call(self, inputs: Any) -> Tensor:
        if isinstance(inputs, list | tuple):
            inputs = ops.concatenate(inputs, axis=1)
        return self.activation(ops.add(ops.matmul(inputs, self.kernel), self.bias))

    def compute_output_shape(self, input_shape: Any) -> tuple:
        return (_as_list(input_shape)[0][0], self.units)

    def get_config(self) -> dict[str, Any]:
        activation = keras.activations.serialize(self.activation)
        own = {"units": self.units, "gain": self.gain, "activation": activation, "seed": self.seed}
        return {**super().get_config(), **own}


def _as_list(shapes: Any) -> list:
    return list(shapes) if isinstance(shapes[0], list | tuple) else [shapes]
