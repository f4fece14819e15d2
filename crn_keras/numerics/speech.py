"""The speech features of the R2SVM paper: 39 MFCC values a frame, 11 frames a row."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

VALUES_A_FRAME, FRAMES_A_ROW = 39, 11
_FILTERS, _COEFFICIENTS = 26, 13


def mfcc(samples: np.ndarray, rate: int) -> np.ndarray:
    """Return 13 cepstral coefficients and their two derivatives for each 10 ms of a recording.

    Frames are 25 ms long, pre-emphasised and Hamming-windowed, and pass through 26 mel filters.
    The recording's mean cepstrum is removed, and with it the loudness and the microphone.
    """
    length, hop = round(0.025 * rate), round(0.010 * rate)
    samples = np.pad(samples.astype(np.float64), (0, max(0, length - len(samples))))
    emphasised = samples - 0.97 * np.append(0, samples[:-1])
    frames = sliding_window_view(emphasised, length)[::hop] * np.hamming(length)
    size = 1 << (length - 1).bit_length()
    energies = np.abs(np.fft.rfft(frames, size)) ** 2 @ _mel_filters(rate, size)
    logarithms = np.log(energies + 1e-10 * energies.max() + 1e-300)
    cepstra = scipy.fft.dct(logarithms, norm="ortho")[:, :_COEFFICIENTS]
    slopes = _slopes(cepstra)
    return np.hstack([cepstra - cepstra.mean(axis=0), slopes, _slopes(slopes)]).astype(np.float32)


def with_context(frames: np.ndarray) -> np.ndarray:
    """Join each frame with the five before and the five after it, repeating the ends."""
    return _neighbours(frames, FRAMES_A_ROW).swapaxes(1, 2).reshape(len(frames), -1)


def _mel_filters(rate: int, size: int) -> np.ndarray:
    mels = np.log1p(np.fft.rfftfreq(size, 1 / rate) / 700)
    centres, spacing = np.linspace(0, mels[-1], _FILTERS + 2, retstep=True)
    return np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / spacing)


def _slopes(frames: np.ndarray) -> np.ndarray:
    """Return the least-squares slope over five frames."""
    return _neighbours(frames, 5) @ np.arange(-2, 3) / 10


def _neighbours(frames: np.ndarray, count: int) -> np.ndarray:
    return sliding_window_view(np.pad(frames, [(count // 2,) * 2, (0, 0)], "edge"), count, axis=0)
