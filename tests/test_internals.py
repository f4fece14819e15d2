"""What each private name of Keras does, so that a release that changes one fails here first."""

import ast
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import as_array, blobs

import crn_keras
from crn_keras.metrics import Accuracy, CertifiedAccuracy, OnProbabilities
from crn_keras.models import R2SVM
from crn_keras.runtime import internals

X, Y = blobs()
# Of Python's named tuples and process handling, and of NumPy's memory maps.
NOT_THE_STACKS = {"_asdict", "_fields", "_replace", "_exit", "_mmap"}
STACK_WALKERS = {"inspect", "traceback", "wrapt"}


def test_no_other_module_uses_a_private_name():
    package = Path(crn_keras.__file__).parent
    kinds = (keras.Sequential([keras.Input((1,))]), keras.optimizers.SGD(), keras.metrics.AUC())
    theirs = {name for kind in kinds for name in dir(kind) if name[0] == "_" != name[1]}
    for path in set(package.rglob("*.py")) - {package / "runtime/internals.py"}:
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        methods = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
        assert not {getattr(part, "name", "") for kind in classes for part in kind.body} & theirs
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None) or node.names[0].name
                assert not {"src", "python", "core", *STACK_WALKERS} & set(module.split(".")), path
            if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                is_own = getattr(node.value, "id", None) == "self" and node.attr not in theirs
                assert is_own or node.attr in {*methods, *NOT_THE_STACKS}, (path, node.attr)


def test_layers_and_constraints_see_what_is_running():
    seen = {}

    class Spy(keras.layers.Layer):
        def call(self, inputs):
            seen["models"] = internals.running(keras.Model)
            return inputs

    def constraint(value):
        seen["optimizers"] = internals.running(keras.optimizers.Optimizer)
        return value

    inner = keras.Sequential([keras.Input((6,)), Spy()])
    outer = keras.Sequential([keras.Input((6,)), inner])
    outer(X)
    variable = keras.layers.Layer().add_weight((), "ones", constraint=constraint)
    (optimizer := keras.optimizers.SGD()).apply([keras.ops.ones(())], [variable])
    assert seen == {"models": [outer, inner], "optimizers": [optimizer]}
    assert not internals.running(keras.Model)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid", None])
def test_probabilities_keep_their_logits(activation):
    logits = internals.logits_behind(keras.layers.Activation(activation)(100 * X))
    assert logits is None if activation is None else (as_array(logits) == 100 * X).all()


def test_averages_are_found_by_their_variables():
    variables = [keras.Variable(np.float32(value)) for value in (1, 2)]
    optimizer = keras.optimizers.SGD(0.0, use_ema=True)
    optimizer.apply([keras.ops.ones(())] * 2, variables)
    assert internals.slot_of(optimizer, variables[1]) == 1
    assert [v.numpy() for v in internals.moving_averages(optimizer, variables[::-1])] == [2, 1]


@pytest.mark.parametrize(
    "make", [Accuracy, lambda: CertifiedAccuracy(0.1), lambda: OnProbabilities(keras.metrics.AUC())]
)
def test_early_stopping_knows_that_more_is_better(make):
    model, metric = keras.Sequential([keras.Input((6,)), crn_keras.layers.SVMHead(3)]), make()
    model.compile(keras.optimizers.SGD(0.0), crn_keras.losses.SVMLoss(), metrics=[metric])
    stopping = keras.callbacks.EarlyStopping(metric.name, baseline=-1.0)
    model.fit(X[:8], Y[:8], callbacks=[stopping], verbose=0)
    assert stopping.monitor_op(1.0, 0.0)


def test_a_second_fit_replaces_a_layerwise_models_weights():
    model = R2SVM(3, depth=2, C=1.0, width=0)
    model.fit(X, Y, verbose=0)
    before = model.weights
    model.fit(X, Y, verbose=0)
    assert len(model.weights) == len(before)
    assert not set(map(id, model.weights)) & set(map(id, before))
