"""The function that a server runs: raw inputs to a label, scores and a certified radius."""

import contextlib
import keyword
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from crn_keras._backend import Tensor
from crn_keras._chain import UnknownBoundError
from crn_keras.certification.radius_rule import RadiusRule, ends_in_probabilities, linear_scores
from crn_keras.data.encoders import ArrayEncoder
from crn_keras.layers.svm_head import one_column_a_class
from crn_keras.models import Predictor


class Signature:
    """The `serving_default` of a model.

    Attributes:
        fields: The inputs by the names that clients use.
        specs: The same as tensor specs, by names that TensorFlow accepts.
        rule: The certificate's constants, or None with the reason in `no_radius_because`.
    """

    def __init__(self, model: keras.Model, class_names: Sequence[str] | None = None) -> None:
        if not isinstance(model, keras.Model) or not model.built:
            raise ValueError(f"Expected a built Keras model. Received: {model!r}")
        is_run = isinstance(model, Predictor)
        self.encoder = model.encoder if is_run else ArrayEncoder(_row_shape(model))
        self.classifier = model.classifier if is_run else model
        self.sharpness = model.sharpness if is_run else 1.0
        self.fields = self.encoder.fields()
        self.specs = {
            name: tf.TensorSpec((None, *field.shape), field.dtype, name=name)
            for name, field in zip(_tensor_names(self.fields), self.fields.values(), strict=True)
        }

        features = self.encoder.call(self.encoder.from_fields(self.made_up_tensors(1)))
        try:
            self.rule: RadiusRule | None = RadiusRule.of(self.classifier, features.shape[1:])
            self.no_radius_because = None
        except UnknownBoundError as error:
            self.rule, self.no_radius_because = None, str(error)
        if not all(np.isfinite(weight.numpy()).all() for weight in self.classifier.weights):
            raise ValueError(f"Model '{model.name}' has weights that are not finite.")

        scores = self.scores(features)
        if self.rule and self.classifier(features).shape[-1] == 1:
            # A sigmoid of `f` is the softmax of half of `(-f, f)`.
            self.sharpness /= 2
        if len(scores.shape) != 2:
            raise ValueError(f"Expected one score a class. Received: shape={tuple(scores.shape)}")
        if class_names is None:
            class_names = model.class_names if is_run else list(map(str, range(scores.shape[1])))
        self.class_names = list(map(str, class_names))
        if len(self.class_names) != scores.shape[1] or len(set(class_names)) != len(class_names):
            raise ValueError(
                f"Expected {scores.shape[1]} distinct class names. Received: {self.class_names}"
            )

    def made_up_tensors(self, rows: int) -> dict[str, Tensor]:
        return {name: tf.constant(v) for name, v in self.encoder.made_up_inputs(rows).items()}

    def scores(self, features: Tensor) -> Tensor:
        """Return float32 scores that a softmax turns into the model's probabilities."""
        if self.rule is not None:
            return tf.cast(linear_scores(self.classifier, features), tf.float32)
        scores = tf.cast(self.classifier(features, training=False), tf.float32)
        if not ends_in_probabilities(self.classifier.layers[-1]):
            return one_column_a_class(scores)
        if scores.shape[-1] == 1:
            scores = tf.concat([1 - scores, scores], axis=1)
        return tf.math.log(tf.maximum(scores, 1e-37))

    def __call__(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        # The server does not check shapes, and a reshape further on could hide a wrong one.
        values = {
            name: tf.ensure_shape(tensors[spec.name], spec.shape)
            for name, spec in zip(self.fields, self.specs.values(), strict=True)
        }
        features = self.encoder.call(self.encoder.from_fields(values))
        # A server's GPU would multiply in TF32, which the radius does not allow for.
        with tf.device("/device:CPU:0") if self.rule else contextlib.nullcontext():
            scores = self.scores(features)
        valid = _finite_rows(features) & _finite_rows(scores)
        # Zeros, because many JSON parsers refuse NaN and would lose the whole reply.
        scores = tf.where(valid[:, None], scores, 0.0)
        class_id = tf.where(valid, tf.argmax(scores, axis=1), tf.constant(-1, tf.int64))
        outputs = {
            "label": tf.gather(["", *self.class_names], class_id + 1),
            "class_id": class_id,
            "scores": scores,
            "probabilities": tf.where(valid[:, None], tf.nn.softmax(scores * self.sharpness), 0.0),
        }
        if self.rule is not None:
            # The tied scores of an invalid row give it radius 0.
            outputs["radius"] = self.rule.float32_radii(features, scores)
        return outputs


def _row_shape(model: keras.Model) -> tuple[int, ...]:
    shape: Any = getattr(model, "input_shape", None) or model.get_build_config()["input_shape"]
    if not all(isinstance(size, int) for size in shape[1:]) or isinstance(shape[0], tuple | str):
        raise ValueError(f"Expected a model with one input of fixed shape. Received: {shape}")
    return tuple(shape[1:])


def _finite_rows(values: Tensor) -> Tensor:
    return tf.reduce_all(tf.math.is_finite(values), axis=list(range(1, len(values.shape))))


def _tensor_names(names: Any) -> list[str]:
    """Keep the names if TensorFlow accepts them all, and else number them."""
    if all(re.fullmatch("[a-z][a-z0-9_]*", name) and not keyword.iskeyword(name) for name in names):
        return list(names)
    return [f"input_{position}" for position in range(len(names))]
