import numpy as np
import pytest
from scipy.special import softmax

from crn_keras.numerics.calibration import calibration_error, fit_sharpness
from crn_keras.numerics.validation import held_out_masks


@pytest.mark.parametrize("sharpness", [0.01, 1.0, 300.0])
def test_recovers_the_sharpness_that_drew_the_labels(sharpness):
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((20_000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_sharpness(logits / sharpness, labels) == pytest.approx(sharpness, rel=0.03)
    right = logits.argmax(axis=1) == labels
    assert (
        calibration_error(softmax(logits, axis=1).max(axis=1), right)
        < 0.02
        < calibration_error(np.ones(20_000), right)
    )


def test_a_few_right_rows_do_not_make_a_model_certain():
    assert softmax(fit_sharpness(np.array([[1.0, 0]] * 8), np.zeros(8, int)) * np.array([1, 0]))[
        0
    ] == pytest.approx(0.9, abs=1e-3)


def test_a_classs_only_row_is_never_held_out():
    masks = held_out_masks(np.array([0] * 20 + [1] * 10 + [2]), seed=0)
    assert np.sum(masks, axis=0).tolist() == [1] * 30 + [0]
