"""Every rule against its layer, with random weights and shapes."""

import functools
from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers, ops
from stretching import flat_outputs, largest_stretch, width_of, with_random_weights

from crn_keras.certification.fold import bound_of, centres_of
from crn_keras.certification.rules import RULES
from crn_keras.certification.rules.activations import CURVES
from crn_keras.graph import Cast, Graph
from crn_keras.layers import (
    ChannelShift,
    ColumnCurves,
    ContractiveConv2D,
    ContractiveDense,
    EnsembleDense,
    InputScaling,
    Jitter,
    MaxMin,
    NormPooling,
    SpaceToDepth,
    SVMHead,
)

# JAX compiles for every new shape, and the geometry is the same on all backends.
SEEDS = range(2 if keras.backend.backend() == "jax" else 5)
SIDES = {1: (6, 20), 2: (5, 9), 3: (4, 6)}


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def sizes(random, count, low, high):
    return tuple(random.integers(low, high, count).tolist())


def spatial(random, rank, channels):
    """Return an input's shape, and the option that says where its channels are."""
    sides = sizes(random, rank, *SIDES[rank])
    if random.random() < 0.25:
        return (channels, *sides), {"data_format": "channels_first"}
    return (*sides, channels), {"data_format": "channels_last"}


def convolution(kind, rank, random):
    groups = pick(random, 1, 2) if kind == "Conv" else 1
    shape, options = spatial(random, rank, groups * pick(random, 1, 2))
    options["padding"] = pick(random, "valid", "same", *["causal"] * (kind == "Conv" and rank == 1))
    options["kernel_size"] = sizes(random, rank, 1, 7 - rank * 3 // 2)
    if random.random() < 0.5:
        options["strides"] = sizes(random, rank, 1, 4) if kind == "Conv" else pick(random, 1, 2)
    else:
        options["dilation_rate"] = sizes(random, rank, 1, 3 + (options["padding"] != "valid"))
        options["kernel_size"] = tuple(
            min(size, 6 - rank * 3 // 2) for size in options["kernel_size"]
        )
    options |= {"groups": groups} if kind == "Conv" else {"depth_multiplier": pick(random, 1, 2)}
    options |= {} if kind == "DepthwiseConv" else {"filters": 2 * pick(random, 1, 2)}
    return getattr(layers, f"{kind}{rank}D")(**options), shape


def pooling(kind, rank, random):
    shape, options = spatial(random, rank, 2)
    if not kind.startswith("Global"):
        options["pool_size"], options["strides"] = (
            sizes(random, rank, 2, 4),
            sizes(random, rank, 1, 4),
        )
        options["padding"] = pick(random, "valid", "same")
    return getattr(layers, f"{kind}{rank}D")(**options), shape


def in_rank(kind, rank, make_argument, random):
    layer = getattr(layers, f"{kind}{rank}D")(make_argument(random, rank))
    return layer, (*sizes(random, rank, 4, 6), 1)


def merging(kind, random):
    count = 2 if kind is layers.Subtract else pick(random, 2, 3)
    return kind(), (3, 4), *[pick(random, (3, 4), (1, 4), (4,))] * (count - 1)


def on(shape, make):
    return lambda random: (make(random), shape)


def plain(kind, *arguments, shape=(4, 4, 3), **options):
    return lambda random: (kind(*arguments, **options), shape)


def constants(random, *shape):
    return (3 * random.standard_normal(shape)).astype(np.float32)


def with_constant(function, random):
    constant = pick(random, constants(random, 4), constants(random, 3, 4), -2.5)
    return (lambda x: function(x, constant)), pick(random, (3, 4), (1, 4))


def padding(mode, random):
    widths = [(0, 0), sizes(random, 2, 0, 3), sizes(random, 2, 1, 3), (0, 0)]
    return (lambda x: ops.pad(x, widths, mode, 2.0 if mode == "constant" else None)), (3, 4, 1)


RANKED = {
    "Conv": (convolution, "123"),
    **dict.fromkeys(("DepthwiseConv", "SeparableConv"), (convolution, "12")),
    **dict.fromkeys(("MaxPooling", "GlobalMaxPooling"), (pooling, "123")),
    **dict.fromkeys(("AveragePooling", "GlobalAveragePooling"), (pooling, "123")),
}
ARGUMENTS = {
    "Cropping": lambda random, rank: 1,
    "ZeroPadding": lambda random, rank: pick(random, 1, 2),
    "UpSampling": lambda random, rank: sizes(random, rank, 1, 4) if rank > 1 else 3,
    "SpatialDropout": lambda random, rank: 0.5,
}
MERGES = ("Add", "Subtract", "Average", "Maximum", "Minimum")
AT_RANDOM = ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "RandomBrightness")
# Each gives a layer or a function, and then the shape of each of its inputs.
SHAPED = {
    **{
        f"{kind}{rank}D": functools.partial(make, kind, int(rank))
        for kind, (make, ranks) in RANKED.items()
        for rank in ranks
    },
    **{
        f"{kind}{rank}D": functools.partial(in_rank, kind, rank, argument)
        for kind, argument in ARGUMENTS.items()
        for rank in (1, 2, 3)
    },
    **{name: functools.partial(merging, getattr(layers, name)) for name in MERGES},
    **{
        f"UpSampling2D {name}": on(
            (4, 5, 1), lambda r, n=name: layers.UpSampling2D(sizes(r, 2, 2, 4), interpolation=n)
        )
        for name in ("bilinear", "bicubic")
    },
    **{f"pad {mode}": functools.partial(padding, mode) for mode in ("constant", "reflect")},
    "Dense": on((3, 5), lambda random: layers.Dense(pick(random, 1, 4, 9))),
    "ContractiveDense": on((6,), lambda r: ContractiveDense(7, pick(r, "maxmin", "linear"))),
    "EnsembleDense": on((3, 6), lambda r: EnsembleDense(7, pick(r, "maxmin", "linear"))),
    "SVMHead": on((5,), lambda random: SVMHead(pick(random, 2, 4))),
    "BatchNormalization": on((3, 4), lambda r: layers.BatchNormalization(pick(r, 1, -1))),
    "Normalization": on(
        (3, 4), lambda r: layers.Normalization(-1, constants(r, 4), 0.1 + r.random(4))
    ),
    "Rescaling": on((3, 4), lambda r: layers.Rescaling(constants(r, 4).tolist(), 5.0)),
    "Concatenate": lambda r: (layers.Concatenate(pick(r, 1, -1)), (3, 4), (3, 4), (3, 4)),
    "x + c": functools.partial(with_constant, lambda x, constant: x + constant),
    "x * c": functools.partial(with_constant, lambda x, constant: x * constant),
    "x / c": functools.partial(with_constant, lambda x, constant: x / constant),
}
FIXED = {
    **{name: plain(getattr(layers, name), 0.3) for name in (*AT_RANDOM, "RandomContrast")},
    **{
        name: plain(getattr(layers, name), 0.3, 0.3) for name in ("RandomTranslation", "RandomZoom")
    },
    **{
        name: plain(getattr(layers, name))
        for name in ("ActivityRegularization", "Flatten", "Identity", "PReLU", "RandomFlip")
    },
    **{curve.__name__: plain(layers.Activation, curve) for curve in CURVES},
    "RandomRotation": plain(layers.RandomRotation, 0.3),
    "Flatten channels first": plain(layers.Flatten, "channels_first"),
    "Reshape": plain(layers.Reshape, (6, -1)),
    "Permute": plain(layers.Permute, (3, 1, 2)),
    "RepeatVector": plain(layers.RepeatVector, 3, shape=(4,)),
    "ReLU": plain(layers.ReLU, 2.0, 3.0),
    "LeakyReLU": plain(layers.LeakyReLU, 3.0),
    "ELU": plain(layers.ELU, 2.0),
    "a layer as an activation": lambda random: (layers.Activation(layers.LeakyReLU(3.0)), (9,)),
    "sums in float64": plain(ContractiveDense, 9, "maxmin", sum_dtype="float64", shape=(6,)),
    "ContractiveConv2D": plain(ContractiveConv2D, 4, 2, 2, shape=(4, 3, 1)),
    "ColumnCurves": plain(ColumnCurves, 2, members=2, knots=4, shape=(3,)),
    "ChannelShift": plain(ChannelShift, shape=(2, 3, 9)),
    "NormPooling": plain(NormPooling, 3),
    "half_abs": plain(ContractiveDense, 9, "half_abs", shape=(6,)),
    "SpaceToDepth": plain(SpaceToDepth, 3),
    "Jitter": plain(Jitter),
    "MaxMin": plain(MaxMin),
    "InputScaling": plain(InputScaling, shape=(6,)),
    "Normalization inverted": plain(layers.Normalization, None, 3.0, 9.0, invert=True),
    "x + y": lambda random: (lambda pair: pair[0] + pair[1], (3, 4), (1, 4)),
    "x - y": lambda random: (lambda pair: pair[0] - pair[1], (3, 4), (3, 4)),
    "c - x": lambda random: (lambda x: 7.0 - x, (4,)),
    "true_divide": lambda random: (lambda x: ops.true_divide(x, 0.25), (4,)),
    "concatenate": lambda random: (lambda x: ops.concatenate([x, x], axis=1), (4,)),
    "cast": lambda random: (lambda x: ops.cast(x, "float32"), (4,)),
    **{
        f.__name__ + "()": on((6,), lambda r, f=f: f)
        for f in (ops.negative, ops.relu, ops.absolute)
    },
}
CASES = {**SHAPED, **FIXED}
NOT_IN_HALF = {"tensorflow": ("MaxPooling3D", "AveragePooling3D"), "torch": ("AveragePooling3D",)}


def build(name, seed, policy="float32"):
    random = np.random.default_rng([seed, *name.encode()])
    keras.config.set_dtype_policy(policy)
    try:
        layer, *shapes = CASES[name](random)
        inputs = [keras.Input(shape, dtype=policy.removeprefix("mixed_")) for shape in shapes]
        given = inputs if len(inputs) > 1 else inputs[0]
        model = keras.Model(given, layer(given))
    finally:
        keras.config.set_dtype_policy("float32")
    return with_random_weights(model, random), random


def bound_for(model):
    graph = Graph(model)
    return bound_of(graph, graph.output)


@functools.cache
def trials(name):
    """Return models with one layer, each with how far it stretches a distance."""
    found = []
    for seed in SEEDS if name in SHAPED else [0]:
        model, random = build(name, seed)
        width = width_of(model)
        points = [random.standard_normal(width), 2 * random.standard_normal(width)]
        found.append((model, largest_stretch(model, points)))
    return found


def holds(name):
    return all(stretch <= 1.001 * bound_for(model).lipschitz for model, stretch in trials(name))


def kinds_in(model):
    return {type(step.operation) for step in Graph(model).steps} - {Cast}


def test_every_rule_has_a_case():
    ours = {kind for kind, rule in RULES.items() if rule.__module__.startswith("crn_keras")}
    assert ours == set().union(*(kinds_in(build(name, 0)[0]) for name in CASES))


@pytest.mark.parametrize("name", CASES)
def test_the_bound_holds_and_a_broken_rule_would_not(name, monkeypatch):
    assert holds(name)
    (kind,) = kinds_in(trials(name)[0][0])
    rule = RULES[kind]

    def broken(*arguments, **options):
        bound = rule(*arguments, **options)
        return replace(bound, gains=0.8 * bound.gains)

    monkeypatch.setitem(RULES, kind, broken)
    assert not holds(name)


@pytest.mark.parametrize("name", CASES)
def test_the_size_and_the_rounding_hold(name):
    """Half precision errs so much more than float32 that the latter stands for exact arithmetic."""
    (exact, random), (half, _) = build(name, 0), build(name, 0, "mixed_float16")
    if name in NOT_IN_HALF.get(keras.backend.backend(), ()):
        pytest.skip("the backend cannot run it in float16 on a CPU")
    rows = random.standard_normal((width_of(exact) + 1, width_of(exact)))
    rows *= np.geomspace(1e-4, 10, len(rows))[:, None]
    found = {}
    for model in (exact, half):
        distances = np.linalg.norm(rows - np.concatenate(centres_of(Graph(model))), axis=1)
        bound, terms = bound_for(model), np.stack([distances, np.ones(len(rows))])
        found[model] = outputs = flat_outputs(model, rows)
        assert (np.linalg.norm(outputs, axis=1) <= bound.size @ terms).all()
    assert (np.linalg.norm(found[half] - found[exact], axis=1) <= bound.error @ terms).all()


@pytest.mark.parametrize("activation", CURVES, ids=lambda function: function.__name__)
def test_the_slopes_of_activations_are_the_steepest(activation):
    grid = np.arange(-8, 8, 2.0**-8, dtype=np.float32)
    values = ops.convert_to_numpy(activation(ops.convert_to_tensor(grid))).astype(np.float64)
    assert np.abs(np.diff(values)).max() * 2**8 == pytest.approx(CURVES[activation].slope, rel=5e-3)
    assert values[grid == 0] == pytest.approx(CURVES[activation].at_zero, abs=1e-4)
