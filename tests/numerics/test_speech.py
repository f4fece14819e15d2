import numpy as np
import pytest
import tensorflow as tf

from crn_keras.numerics import speech

NOISE = np.random.default_rng(0).standard_normal(8000) * np.linspace(1, 30, 8000)


@pytest.mark.parametrize(("rate", "length", "size"), [(8000, 200, 256), (16000, 400, 512)])
def test_cepstra_match_tensorflows(rate, length, size):
    emphasised = NOISE - 0.97 * np.append(0, NOISE[:-1])
    spectra = tf.signal.stft(
        emphasised, length, rate // 100, size, lambda n, dtype: tf.constant(np.hamming(n))
    )
    filters = tf.signal.linear_to_mel_weight_matrix(
        26, size // 2 + 1, rate, 0, rate / 2, tf.float64
    )
    logarithms = tf.math.log(tf.abs(spectra) ** 2 @ filters)
    expected = tf.signal.dct(logarithms, norm="ortho").numpy()[:, :13]
    found = speech.mfcc(NOISE, rate)
    assert found.shape == (len(expected), 39)
    np.testing.assert_allclose(found[:, :13], expected - expected.mean(axis=0), atol=2e-3)
    slopes = np.polyfit(np.arange(5), found[10:15, :26], 1)[0]
    np.testing.assert_allclose(found[12, 13:], slopes, atol=1e-4)


def test_loudness_changes_nothing():
    np.testing.assert_allclose(speech.mfcc(NOISE * 1e3, 8000), speech.mfcc(NOISE, 8000), atol=1e-4)


@pytest.mark.parametrize("samples", [0, 30, 1000])
def test_silence_gives_finite_rows(samples):
    rows = speech.with_context(speech.mfcc(np.zeros(samples), 8000))
    assert len(rows) and rows.shape[1] == 429 and np.isfinite(rows).all()


def test_context_is_in_the_order_of_time_and_repeats_the_ends():
    rows = speech.with_context(np.arange(20)[:, None] * [1, -1])
    assert rows[7, ::2].tolist() == list(range(2, 13)) and rows[7, 1] == -2
    assert rows[1, ::2].tolist() == [0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6]
