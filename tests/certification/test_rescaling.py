import keras
import numpy as np
import pytest
from helpers import as_array, blobs
from keras import layers

from crn_keras.certification import lipschitz_bound, to_contractive
from crn_keras.models import CRN

X, Y = blobs()


@pytest.mark.parametrize("classes", [2, 3])
def test_same_probabilities_from_contractive_layers(classes):
    options = {
        "kernel_initializer": keras.initializers.RandomNormal(stddev=0.5),
        "bias_initializer": "ones",
    }
    model = keras.Sequential(
        [
            keras.Input((6,)),
            layers.Dense(20, "relu", **options),
            layers.Dropout(0.5),
            layers.Dense(10, **options),
            layers.ReLU(),
            layers.Dense(classes, "softmax"),
        ]
    )
    twin = to_contractive(model)
    assert lipschitz_bound(model) > 5
    assert lipschitz_bound(twin) == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(as_array(keras.ops.softmax(twin(X))), as_array(model(X)), atol=1e-4)


def test_takes_the_unconstrained_baseline():
    model = CRN(3, (8,), recipe="unconstrained_svm", scale_inputs=True)
    model.fit(X, Y, verbose=0)
    np.testing.assert_allclose(as_array(to_contractive(model)(X)), as_array(model(X)), atol=1e-4)


def test_a_layer_that_does_not_commute_with_scaling_is_refused():
    model = keras.Sequential(
        [keras.Input((6,)), layers.Dense(4, "tanh", name="culprit"), layers.Dense(3)]
    )
    with pytest.raises(ValueError, match="culprit"):
        to_contractive(model)
