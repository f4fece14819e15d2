import keras
import numpy as np
import pytest
from helpers import blobs

from crn_keras import certify
from crn_keras.metrics import CertifiedAccuracy
from crn_keras.models import CRN

X, Y = blobs(spread=1.0)


@pytest.mark.parametrize("contractive", [True, False])
def test_validation_equals_certify(contractive):
    model = CRN(3, (16,), contractive=contractive, radius=1.0, learning_rate=0.03)
    model.compile(metrics=[CertifiedAccuracy(0.3)])
    history = model.fit(X, Y, epochs=3, validation_data=(X, Y), verbose=0)
    expected = certify(model, X).accuracy(Y, 0.3)
    assert 0.1 < expected < 0.95
    assert history.history["val_certified_accuracy"][-1] == pytest.approx(expected)


def test_a_bound_that_grew_marks_the_running_figure_down():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1), keras.layers.Dense(2)])
    model.set_weights([np.ones((1, 1)), np.zeros(1), np.array([[-1.0, 1.0]]), np.zeros(2)])
    metric, x = CertifiedAccuracy(1.0, model=model), np.array([[0.5], [2.0], [5.0], [-3.0]])
    metric.update_state(np.ones(4), model(x), sample_weight=np.array([1, 1, 2, 4]))
    assert metric.result() == 3 / 8
    model.layers[0].kernel.assign([[3.0]])
    assert metric.result() == 2 / 8


def test_probabilities_are_refused():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, "softmax")])
    with pytest.raises(ValueError, match="raw scores"):
        CertifiedAccuracy(1.0, model=model).reset_state()
