"""The function that a server runs: raw inputs to a label, scores and a certified radius."""

import contextlib
import functools
import keyword
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from crn_keras.certification import forward
from crn_keras.certification.certificates import unit_of
from crn_keras.certification.columns import box_of, tolerance_of
from crn_keras.certification.prover import Prover
from crn_keras.export.model_inputs import ModelInputs
from crn_keras.export.plain_convolutions import with_plain_convolutions
from crn_keras.graph import UnknownBoundError
from crn_keras.models import Predictor
from crn_keras.runtime.backend import Tensor
from crn_keras.runtime.internals import logits_behind

# The server parses JSON with RapidJSON at its normal precision, which errs by up to 3 ULP.
_PARSER_ROUNDOFFS = 6


class Signature:
    """The `serving_default` of a model.

    Attributes:
        fields: The inputs by the names that clients use.
        specs: The same as tensor specs, by names that TensorFlow accepts.
        prover: The certificate's constants, or None with the reason in `no_radius_because`.
    """

    def __init__(
        self, model: keras.Model, class_names: Sequence[str] | None = None, tolerance: Any = None
    ) -> None:
        is_run = isinstance(model, Predictor)
        self.encoder = model.encoder if is_run else ModelInputs(model)
        self.classifier = model.classifier if is_run else model
        self.served = with_plain_convolutions(self.classifier)
        self.is_run = is_run
        self.sharpness = model.sharpness if is_run else 1.0
        self.offsets = model.offsets if is_run else 0.0
        self.radius_unit = model.radius_unit if is_run else unit_of(model)
        self.tolerance, box = tolerance_of(model, tolerance), box_of(model, tolerance)
        self.fields = self.encoder.fields()
        self.specs = {
            name: tf.TensorSpec((None, *field.shape), field.dtype, name=name)
            for name, field in zip(_tensor_names(self.fields), self.fields.values(), strict=True)
        }

        features = self.features(self.made_up_tensors(1))
        try:
            shapes = [tuple(rows.shape[1:]) for rows in features]
            error = self.encoder.feature_error(_PARSER_ROUNDOFFS)
            self.prover: Prover | None = Prover.of(self.classifier, shapes, error, box)
            self.no_radius_because = None
        except UnknownBoundError as error:
            if box:
                raise
            self.prover, self.no_radius_because = None, str(error)
        if not all(np.isfinite(weight.numpy()).all() for weight in self.classifier.weights):
            raise ValueError(f"Model '{model.name}' has weights that are not finite.")

        outputs = forward.call(self.classifier, features)
        scores, self.is_squashed = forward.scores_of(outputs), logits_behind(outputs) is not None
        if outputs.shape[1] == 1:
            # A sigmoid of `f` is the softmax of half of `(-f, f)`.
            self.sharpness /= 2
        if class_names is None:
            class_names = model.class_names if is_run else list(map(str, range(scores.shape[1])))
        self.class_names = list(map(str, class_names))
        if len(self.class_names) != scores.shape[1] or len(set(class_names)) != len(class_names):
            raise ValueError(
                f"Expected {scores.shape[1]} distinct class names. Received: {self.class_names}"
            )

    def made_up_tensors(self, rows: int) -> dict[str, Tensor]:
        return {name: tf.constant(v) for name, v in self.encoder.made_up_inputs(rows).items()}

    def features(self, values: dict[str, Tensor]) -> list[Tensor]:
        """Return the classifier's inputs."""
        return keras.tree.flatten(self.encoder.call(self.encoder.from_fields(values)))

    def __call__(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        # The server does not check shapes, and a reshape further on could hide a wrong one.
        values = {
            name: tf.ensure_shape(tensors[spec.name], spec.shape)
            for name, spec in zip(self.fields, self.specs.values(), strict=True)
        }
        features = self.features(values)
        # A server's GPU would multiply in TF32, which the radius does not allow for.
        with tf.device("/device:CPU:0") if self.prover else contextlib.nullcontext():
            scores, labels = forward.decide(self.served, self.is_squashed, features)
        valid = functools.reduce(tf.logical_and, map(finite_rows, [*features, scores]))
        # Zeros, because many JSON parsers refuse NaN and would lose the whole reply.
        is_kept = tf.expand_dims(valid, 1)
        scores = tf.where(is_kept, scores, 0.0)
        class_id = tf.cast(tf.where(valid, labels, -1), tf.int64)
        probabilities = tf.nn.softmax((scores - self.offsets) * self.sharpness)
        outputs = {
            "label": tf.gather(["", *self.class_names], class_id + 1),
            "class_id": class_id,
            "scores": scores,
            "probabilities": tf.where(is_kept, probabilities, 0.0),
        }
        if self.is_run:
            unfamiliar = self.encoder.unfamiliar(features[0], keras.ops) | ~valid
            outputs["unfamiliar"] = tf.cast(unfamiliar, tf.int64)
        if self.prover is not None:
            proofs = self.prover.prove_in_float32(features, scores)
            outputs |= {name: tf.where(valid, proven, 0.0) for name, proven in proofs.items()}
        return outputs


def finite_rows(values: Tensor) -> Tensor:
    """Every runtime has these ops."""
    are_finite = tf.abs(values) <= values.dtype.max
    return tf.reduce_all(are_finite, axis=list(range(1, len(values.shape))))


def _tensor_names(names: Any) -> list[str]:
    """Keep the names if TensorFlow accepts them all, and else number them."""
    if all(re.fullmatch("[a-z][a-z0-9_]*", name) and not keyword.iskeyword(name) for name in names):
        return list(names)
    return [f"input_{position}" for position in range(len(names))]
