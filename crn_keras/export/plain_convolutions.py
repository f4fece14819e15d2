"""Convolutions that every server can run.

With groups or channels first, Keras asks for XLA, and without it only some processors have kernels.
"""

import keras
import numpy as np
from keras import layers, ops

from crn_keras.graph import all_layers, can_unfold, declared_inputs
from crn_keras.runtime.backend import Tensor


def with_plain_convolutions(layer: keras.Layer) -> keras.Layer:
    """Return a twin that sums the same products, or the layer or model itself if it needs none."""
    if _is_special(layer):
        return _GroupByGroup(layer)
    if not (can_unfold(layer) and any(map(_is_special, all_layers(layer)))):
        return layer
    if isinstance(layer, keras.Function):
        uncompiled = keras.Model(layer.input, layer.output)
        return keras.models.clone_model(uncompiled, clone_function=with_plain_convolutions)
    given, parts = declared_inputs(layer), getattr(layer, "stages", layer.layers)
    first = keras.Input(batch_shape=given.shape, dtype=given.dtype)
    twin = keras.Sequential([first, *map(with_plain_convolutions, parts)])
    twin.autocast, twin.dtype_policy = layer.autocast, layer.dtype_policy
    return twin


def _is_special(layer: keras.Layer) -> bool:
    is_convolution = type(layer) in (layers.Conv1D, layers.Conv2D, layers.Conv3D)
    return is_convolution and (layer.groups > 1 or layer.data_format == "channels_first")


class _GroupByGroup(keras.Layer):
    """A convolution as one for each of its groups, with channels last."""

    def __init__(self, original: keras.Layer) -> None:
        super().__init__(dtype=original.dtype_policy)
        self.original, self.axis = original, 1 if original.data_format == "channels_first" else -1
        weights = [original.kernel, *([original.bias] if original.use_bias else [])]
        shares = [np.split(ops.convert_to_numpy(w), original.groups, axis=-1) for w in weights]
        plain = {"groups": 1, "data_format": "channels_last", "activation": None, "name": None}
        config = {**original.get_config(), **plain, "filters": original.filters // original.groups}
        self.parts = [type(original).from_config(config) for _ in range(original.groups)]
        for part, (kernel, *bias) in zip(self.parts, zip(*shares, strict=True), strict=True):
            part.build((None, *[None] * original.rank, kernel.shape[-2]))
            part.set_weights([kernel, *bias])
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        groups = ops.split(ops.moveaxis(inputs, self.axis, -1), len(self.parts), axis=-1)
        outputs = [part(group) for part, group in zip(self.parts, groups, strict=True)]
        return self.original.activation(ops.moveaxis(ops.concatenate(outputs, -1), -1, self.axis))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return self.original.compute_output_shape(input_shape)
