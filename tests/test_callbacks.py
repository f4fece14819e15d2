import copy
from functools import partial
from types import FunctionType, MethodType

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import blobs, largest_hidden_norm, spectral_norm

from crn_keras.callbacks import SVDProjection
from crn_keras.constraints import Contraction
from crn_keras.layers import ContractiveDense, SVMHead
from crn_keras.losses import SVMLoss

X, Y = blobs(spread=0.3)
LIMIT = 1 + 1e-5


def network(steps_per_execution=1, **optimizer_options):
    model = keras.Sequential([keras.Input((6,)), ContractiveDense(8), SVMHead(3, C=100)])
    optimizer = keras.optimizers.Adam(0.05, **optimizer_options)
    model.compile(optimizer, SVMLoss(), steps_per_execution=steps_per_execution)
    return model


class Spy(keras.callbacks.Callback):
    """Records the largest norm at the given hooks."""

    def __init__(self, *hooks):
        super().__init__()
        self.norms = []
        for hook in hooks:
            setattr(self, hook, lambda *_, **__: self.norms.append(largest_hidden_norm(self.model)))


def batches_of_unknown_number():
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(40).filter(lambda *_: True)


@pytest.mark.parametrize("steps_per_execution", [1, 4])
@pytest.mark.parametrize("data", [lambda: (X, Y), lambda: (batches_of_unknown_number(),)])
def test_callbacks_listed_first_see_contractive_weights(data, steps_per_execution):
    spy = Spy("on_test_begin", "on_epoch_end", "on_train_end")
    callbacks = [spy, SVDProjection("epoch")]
    network(steps_per_execution).fit(
        *data(), epochs=2, validation_data=(X, Y), callbacks=callbacks, verbose=0
    )
    assert len(spy.norms) == 5
    assert max(spy.norms) <= LIMIT


def test_projects_every_n_steps_and_not_between():
    spy = Spy("on_train_batch_end")
    network().fit(X, Y, batch_size=40, callbacks=[SVDProjection(3), spy], verbose=0)
    assert [norm <= LIMIT for norm in spy.norms] == [False, False, True] * 2


def test_validation_describes_the_returned_weights():
    model = network()
    history = model.fit(X, Y, validation_data=(X, Y), callbacks=[SVDProjection("epoch")], verbose=0)
    assert history.history["val_loss"][0] == pytest.approx(model.evaluate(X, Y, verbose=0))


def test_checkpoints_between_projections_are_contractive(tmp_path):
    checkpoint = keras.callbacks.ModelCheckpoint(
        tmp_path / "{batch}.weights.h5", save_weights_only=True, save_freq=3
    )
    network().fit(X, Y, callbacks=[checkpoint, SVDProjection("epoch")], verbose=0)

    with h5py.File(tmp_path / "3.weights.h5") as stored:
        assert spectral_norm(stored["layers/contractive_dense/vars/0"][()]) <= LIMIT


@pytest.mark.parametrize("swap", [False, True])
def test_averaged_weights_are_contractive(swap):
    spy = Spy("on_test_batch_begin", "on_epoch_end", "on_train_end")
    swapping = [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)] if swap else []
    model = network(use_ema=True, ema_momentum=0.5)
    model.fit(
        X,
        Y,
        epochs=2,
        validation_data=(X, Y),
        callbacks=[*swapping, spy, SVDProjection(5)],
        verbose=0,
    )
    assert max(*spy.norms, largest_hidden_norm(model)) <= LIMIT


def test_restored_weights_are_contractive():
    stopping = keras.callbacks.EarlyStopping("loss", mode="max", restore_best_weights=True)
    model = network()
    model.fit(X, Y, epochs=5, callbacks=[stopping, SVDProjection("epoch")], verbose=0)
    assert stopping.stopped_epoch > 0
    assert largest_hidden_norm(model) <= LIMIT


def test_a_stop_in_mid_epoch_is_projected():
    model, spy = network(), Spy("on_epoch_end")
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(model, "stop_training", True)
    )
    model.fit(X, Y, callbacks=[spy, SVDProjection("epoch"), stop], verbose=0)
    assert spy.norms[0] <= LIMIT


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="there such a fit loses its weights")
def test_the_constraint_is_back_after_a_fit_that_died():
    model, spy = network(), Spy("on_train_batch_end")
    failing = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, Y, callbacks=[SVDProjection("epoch"), failing], verbose=0)
    model.fit(X, Y, callbacks=[spy], verbose=0)
    assert max(spy.norms) <= LIMIT


def test_defers_after_a_fit_without_it_and_survives_a_deep_copy():
    model, spy = network(), Spy("on_train_batch_end")
    model.fit(X, Y, verbose=0)
    model.fit(X, Y, callbacks=[copy.deepcopy(SVDProjection("epoch")), spy], verbose=0)
    assert max(spy.norms) > LIMIT


def test_a_model_built_by_its_first_batch():
    model = keras.Sequential([ContractiveDense(8), SVMHead(3, C=100)])
    model.compile(keras.optimizers.Adam(0.05), SVMLoss())
    model.fit(X, Y, epochs=2, callbacks=[SVDProjection()], verbose=0)
    assert largest_hidden_norm(model) <= LIMIT


def test_the_automatic_interval_grows_with_the_layers():
    intervals = []
    for width in (8, 1024):
        model = keras.Sequential([keras.Input((width,)), ContractiveDense(width), SVMHead(3)])
        model.compile("sgd", SVMLoss())
        model.fit(
            np.ones((1, width)), np.zeros(1), callbacks=[callback := SVDProjection()], verbose=0
        )
        intervals.append(callback.interval)
    assert 1 < intervals[0] < intervals[1]


def test_a_model_with_nothing_to_project_is_an_error():
    model = keras.Sequential([keras.Input((6,)), SVMHead(3)])
    model.compile("sgd", SVMLoss())
    with pytest.raises(ValueError, match="no `ContractiveDense`"):
        model.fit(X, Y, callbacks=[SVDProjection()], verbose=0)


@pytest.mark.parametrize("every", [0, 1.5, "batch", True])
def test_a_bad_schedule_is_an_error(every):
    with pytest.raises(ValueError, match="every"):
        SVDProjection(every)


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="there such a fit loses its weights")
def test_the_constraint_is_back_after_a_fit_that_died_within_a_step():
    model, spy = network(), Spy("on_train_batch_end")
    failing = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: 1 / (batch - 2)
    )
    with pytest.raises(ZeroDivisionError):
        model.fit(X, Y, callbacks=[SVDProjection("epoch"), failing], verbose=0)
    model.fit(X, Y, callbacks=[spy], verbose=0)
    assert max(spy.norms) <= LIMIT


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_it_defers_and_then_hands_back_with_nothing_patched(run_eagerly):
    model, steps, ends = network(), Spy("on_train_batch_end"), Spy("on_epoch_end")
    model.compile(model.optimizer, model.loss, run_eagerly=run_eagerly)
    model.fit(X[:8], Y[:8], verbose=0)
    before, seen = dict(vars(model)), []
    watcher = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: seen.append(dict(vars(model)))
    )
    callbacks = [ends, SVDProjection("epoch"), steps, watcher]
    model.fit(batches_of_unknown_number(), callbacks=callbacks, shuffle=False, verbose=0)
    assert min(steps.norms) > LIMIT >= ends.norms[0]
    for name, value in seen[-1].items():
        assert not isinstance(value, FunctionType | MethodType | partial) or value is before[name]
    model.train_on_batch(X[:40], Y[:40])
    assert largest_hidden_norm(model) <= LIMIT


@pytest.mark.parametrize("with_callback", [False, True])
def test_averages_of_a_stock_layers_kernel_are_contractive(with_callback):
    hidden = keras.layers.Dense(8, kernel_constraint=Contraction())
    model = keras.Sequential([keras.Input((6,)), hidden, keras.layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.1, use_ema=True, ema_momentum=0.5), SVMLoss())
    model.fit(X, Y, callbacks=[SVDProjection()] * with_callback, verbose=0)
    assert largest_hidden_norm(model) <= LIMIT
