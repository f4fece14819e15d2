"""Whole graphs: branches, shared layers, nested models and several inputs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import as_array, blobs
from keras import layers
from stretching import cut, largest_stretch, width_of, with_random_weights

from crn_keras import certify
from crn_keras.certification import lipschitz_bound, minimum_norm_attack, register_bound
from crn_keras.certification.rules import RULES
from crn_keras.layers import ContractiveDense, MaxMin, SVMHead

X, _ = blobs()
SHAPE = (4, 4, 2)


def random_branches(random, tensors, steps, may_nest=True):
    """Return a tensor of `SHAPE` that depends on all `tensors`, through random steps."""
    shared, tensors = layers.Conv2D(2, 3, padding="same", activation="relu"), list(tensors)

    def nested(x, other):
        inputs = [keras.Input(SHAPE), keras.Input(SHAPE)]
        return keras.Model(inputs, random_branches(random, inputs, 2, False))([x, other])

    moves = [
        lambda x, other: shared(x),
        lambda x, other: shared(shared(x)),
        lambda x, other: layers.Add()([x, layers.BatchNormalization()(other)]),
        lambda x, other: layers.Subtract()([x, MaxMin()(other)]),
        lambda x, other: layers.Average()([x, other, x]),
        lambda x, other: layers.Dense(2, "tanh")(layers.Concatenate()([x, other])),
        lambda x, other: layers.UpSampling2D()(layers.MaxPooling2D(3, 2, "same")(x)),
        lambda x, other: layers.Add()([x, layers.GlobalAveragePooling2D()(other)]),
        lambda x, other: 0.5 * x - other,
        lambda x, other: keras.Sequential([layers.ZeroPadding2D(), layers.AveragePooling2D(3, 1)])(
            x
        ),
        *[nested] * 2 * may_nest,
    ]
    unused = list(range(len(tensors)))
    for _ in range(steps):
        first, second = random.integers(len(tensors), size=2)
        tensors.append(moves[random.integers(len(moves))](tensors[first], tensors[second]))
        unused = [*(index for index in unused if index != first), len(tensors) - 1]
    return layers.Add()([tensors[index] for index in unused]) if unused[1:] else tensors[-1]


@pytest.mark.parametrize("seed", range(3 if keras.backend.backend() == "jax" else 8))
def test_random_graphs(seed):
    random = np.random.default_rng(seed)
    inputs = [keras.Input(SHAPE) for _ in range(1 + seed % 3)]
    given = inputs if inputs[1:] else inputs[0]
    features = layers.Flatten()(random_branches(random, inputs, 2 + seed % 5))
    body = with_random_weights(keras.Model(given, features), random)
    model = keras.Model(given, layers.Dense(3, "softmax" if seed % 2 else None)(features))
    rows = random.standard_normal((1 + width_of(model), width_of(model)))
    assert largest_stretch(body, rows[:3]) <= 1.001 * lipschitz_bound(model)

    x = cut(model, rows)
    labels, radii, _ = certify(model, x)
    attack = minimum_norm_attack(model, x, steps=6, rivals=2)
    assert (labels == model.predict(x, len(rows), verbose=0).argmax(axis=1)).all()
    assert (radii > 0).mean() > 0.8
    assert np.isfinite(attack.distance).mean() > 0.8
    assert (radii <= attack.distance).all()


def two_towers(arrange):
    left, right = keras.Input((2,), name="left"), keras.Input((4,), name="right")
    scores = layers.Dense(3)(layers.Concatenate()([left, right]))
    return keras.Model(arrange(left, right), scores)


@pytest.mark.parametrize(
    "arrange", [lambda a, b: [a, b], lambda a, b: {"right": b, "left": a}], ids=["list", "dict"]
)
def test_several_inputs_have_the_radius_of_their_concatenation(arrange):
    model = two_towers(arrange)
    whole = keras.Sequential([keras.Input((6,)), model.layers[-1]])
    expected, named = certify(whole, X).radius, {"right": X[:, 2:], "left": X[:, :2]}
    for x in (arrange(X[:, :2], X[:, 2:]), named, tf.data.Dataset.from_tensors((named, X[:, 0]))):
        np.testing.assert_allclose(certify(model, x).radius, expected, atol=1e-5)
    attack = minimum_norm_attack(model, named)
    np.testing.assert_allclose(attack.distance, expected, rtol=2e-3, atol=1e-3)
    assert (as_array(model(attack.example)).argmax(axis=1) != certify(whole, X).label).all()


@pytest.mark.parametrize(
    ("x", "message"),
    [(X, "each of the inputs"), ({"left": X}, "right"), ([X[:, :2], X[:9, 2:]], "batch of rows")],
)
def test_inputs_that_do_not_match_are_named(x, message):
    with pytest.raises(ValueError, match=message):
        certify(two_towers(lambda a, b: [a, b]), x)


def test_scores_need_no_dense_head():
    stack = [layers.Conv1D(3, 1), layers.GlobalAveragePooling1D(), layers.Softmax()]
    model, x = keras.Sequential([keras.Input((3, 2)), *stack]), X.reshape(-1, 3, 2)
    tightness = certify(model, x).radius / minimum_norm_attack(model, x).distance
    assert np.median(tightness) > 0.3 and tightness.max() <= 1


def test_the_bound_is_for_the_size_of_the_rows_given():
    def pooled(length):
        return keras.Sequential([keras.Input((length, 1)), layers.GlobalAveragePooling1D(), head])

    head = layers.Dense(1, kernel_initializer="ones")
    for model in (pooled(None), keras.Sequential([keras.Input((None, 1)), pooled(None)])):
        for length in (4, 100):
            radius = certify(model, np.ones((1, length, 1))).radius
            assert radius == pytest.approx(np.sqrt(length), rel=1e-3)
            assert lipschitz_bound(model, (length, 1)) == pytest.approx(length**-0.5)
    with pytest.raises(ValueError, match="leaves open"):
        lipschitz_bound(model)


def test_an_unused_output_of_a_nested_model_needs_no_bound():
    inner, outer = keras.Input((6,)), keras.Input((6,))
    both = keras.Model(inner, [layers.LayerNormalization()(inner), layers.Dense(4)(inner)])
    assert certify(keras.Model(outer, SVMHead(3)(both(outer)[1])), X).radius.any()
    with pytest.raises(ValueError, match="one output"):
        certify(both, X)


def test_certifying_leaves_the_model_as_it_was():
    model = two_towers(lambda a, b: [a, b])
    model.compile("adam", "hinge")
    before = model.to_json(), [weight.numpy().tolist() for weight in model.weights]
    certify(model, [X[:, :2], X[:, 2:]])
    assert (model.to_json(), [weight.numpy().tolist() for weight in model.weights]) == before


REFUSED = {
    "Multiply": lambda x: layers.Multiply()([x, x]),
    "both depend": lambda x: x * x,
    "Exp": keras.ops.exp,
    "Lambda": lambda x: layers.Lambda(lambda values: 2 * values)(x),
    "training=True": lambda x: layers.Dropout(0.5)(x, training=True),
    "Sequential.*training=True": lambda x: keras.Sequential([layers.Dropout(0.5)])(
        x, training=True
    ),
    "different rows": lambda x: layers.Concatenate(axis=0)([x, x]),
    "softmax": lambda x: layers.Dense(4, "softmax")(x),
    "bytes.*uint8": lambda x: keras.Sequential(
        [keras.Input((6,), dtype="uint8", name="bytes"), layers.Rescaling(1.0)]
    )(x),
    "int32": lambda x: keras.ops.cast(keras.ops.cast(layers.Dense(4)(x), "int32"), "float32"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_anything_unknown_is_refused_by_name(name):
    inputs = keras.Input((6,))
    with pytest.raises(ValueError, match=name):
        certify(keras.Model(inputs, SVMHead(3)(REFUSED[name](inputs))), X)


def test_a_model_that_predicts_in_its_own_way_is_refused():
    class Negated(keras.Sequential):
        def predict_step(self, *arguments):
            return -super().predict_step(*arguments)

    with pytest.raises(ValueError, match="Negated"):
        certify(Negated([keras.Input((6,)), SVMHead(3)]), X)


class Gain(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, inputs):
        return inputs * self.gain


def test_a_registered_rule_certifies_a_users_layer(monkeypatch):
    model = keras.Sequential([keras.Input((6,)), Gain(), ContractiveDense(6, None), SVMHead(3)])
    with pytest.raises(ValueError, match=r"Gain.*register_bound"):
        certify(model, X)
    monkeypatch.setitem(RULES, Gain, lambda layer, inputs: 1.0)
    with pytest.raises(ValueError, match="return a `Bound`"):
        certify(model, X)

    @register_bound(Gain)
    def gain_bound(layer, inputs):
        return inputs.through(abs(float(layer.gain.numpy())))

    model.layers[0].gain.assign(-3.0)
    assert lipschitz_bound(model) == pytest.approx(3, rel=1e-5)
    distances = minimum_norm_attack(model, X).distance
    np.testing.assert_allclose(certify(model, X).radius, distances, rtol=2e-3, atol=1e-3)
    with pytest.raises(ValueError, match="classes of layer"):
        register_bound(model.layers[0])
