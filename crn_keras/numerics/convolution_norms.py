"""Upper bounds on the L2 norm of sliding-window operators, in float64."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from crn_keras.numerics.blocks import row_blocks
from crn_keras.numerics.norms import has_eigenvalues_below, spectral_norm_bound

# With this many frequencies for each step that a kernel spans, those between add at most 0.2%.
_FREQUENCIES_A_STEP = 24
# A torus overstates the norm by under 4% where its side is over this many kernels long.
_ROOMY_TORUS = 5
# Elsewhere the matrix itself is factorised, if its smaller side is at most this long. A torus
# errs most for a kernel that spans many inputs, so one of those is worth more work.
_SMALL_MATRIX, _LARGE_MATRIX, _WIDE_SPAN = 512, 3072, 6
_TIGHTENING = 0.97
_PERRON_STEPS = 30


class Window(NamedTuple):
    """How a window slides along one axis of `length` inputs.

    `padding` is Keras's: `"valid"`, `"same"` or `"causal"`.
    """

    length: int
    taps: int
    stride: int = 1
    dilation: int = 1
    padding: str = "valid"

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation

    def positions(self) -> np.ndarray:
        """Return the input that each tap reads, for each output. Padding lies out of range."""
        outputs = math.ceil((self.length - self.span * (self.padding == "valid")) / self.stride)
        missing = max(0, (outputs - 1) * self.stride + self.span + 1 - self.length)
        before = {"valid": 0, "same": missing // 2, "causal": self.span}[self.padding]
        starts = self.stride * np.arange(outputs) - before
        return starts[:, None] + self.dilation * np.arange(self.taps)

    def reads(self) -> np.ndarray:
        """Return which of the `positions` are inputs, and not padding."""
        return (self.positions() >= 0) & (self.positions() < self.length)

    def overlap(self) -> int:
        """Return the most windows that one input is in."""
        return int(np.bincount(self.positions()[self.reads()], minlength=1).max())


def averaging_norm_bound(window: Window) -> float:
    """Return a bound on the norm of `A`, which takes the mean of the inputs in each window.

    `A'A` has no negative entry, so for any positive `v` its largest eigenvalue is at most the
    largest `(A'A v) / v` (Collatz and Wielandt). Iterating only finds a better `v`.
    """
    outputs, inputs = np.nonzero(window.reads())[0], window.positions()[window.reads()]
    inputs = np.unique(inputs, return_inverse=True)[1]
    squared_counts, vector = np.bincount(outputs) ** 2, np.ones(inputs.max() + 1)
    for _ in range(_PERRON_STEPS):
        image = np.bincount(
            inputs, (np.bincount(outputs, vector[inputs]) / squared_counts)[outputs]
        )
        largest, vector = (image / vector).max(), image / image.max()
    return math.sqrt(largest)


def convolution_norm_bound(kernel: np.ndarray, windows: Sequence[Window]) -> float:
    """Return a bound on the norm of a zero-padded convolution.

    Its matrix is a block of that of a convolution on any torus that is large enough for no window
    to wrap around onto an input. The norm there is the largest singular value of the kernel's
    Fourier transform, over the torus's frequencies (Sedghi, Gupta and Long, ICLR 2019).

    Args:
        kernel: Of shape `(*taps, groups, inputs of a group, outputs of a group)`.
        windows: One for each axis of taps.
    """
    largest = np.abs(kernel).max() * all(window.reads().any() for window in windows)
    if not 0 < largest < math.inf:
        return 0.0 if largest == 0 else math.inf
    kernel, axes = kernel / largest, [_Axis(window) for window in windows]
    bounds = _torus_bounds(kernel, axes)
    if any(axis.span and axis.side <= _ROOMY_TORUS * (axis.span + 1) for axis in axes):
        is_wide = any(window.span >= _WIDE_SPAN for window in windows)
        return largest * _tightened(
            bounds, kernel, axes, _LARGE_MATRIX if is_wide else _SMALL_MATRIX
        )
    return largest * bounds.max()


class _Axis:
    """One axis as a convolution of stride and dilation 1, which holds the given one as a block.

    A stride splits the inputs into phases, which act as further channels. A dilation splits the
    problem into interleaved ones that do not touch each other.

    Attributes:
        phases: For each phase and tap, whether the tap reads that phase.
        steps: How far along its phase each tap reads, from 0 to `span`.
        before: The padding in front of the `inputs`.
        side: That of the smallest torus, on which the padding at one end serves the other too.
    """

    def __init__(self, window: Window) -> None:
        positions, used = window.positions(), window.reads().any(axis=0)
        steps, phase = np.divmod(positions[0], window.stride)
        first, last = steps[used].min(), steps[used].max()
        interleaved = int(np.gcd.reduce(steps[used] - first)) or len(positions)
        self.phases = (np.unique(phase[used])[:, None] == phase) & used
        self.steps, self.span = (steps - first) // interleaved, (last - first) // interleaved
        overhang = len(positions) + last - math.ceil(window.length / window.stride)
        self.before, after = np.clip(np.array([-first, overhang]) // interleaved, 0, self.span)
        self.outputs = math.ceil(len(positions) / interleaved)
        self.inputs = self.outputs + self.span - self.before - after
        self.side = self.inputs + max(self.before, after)

    def waves(self) -> np.ndarray:
        """Return each tap's factor in the transform, by frequency, phase and tap."""
        side, gain = self.side if self.span else 1, 1.0
        if side > _FREQUENCIES_A_STEP * self.span > 0:
            # Fewer frequencies bound all of them: a sum of waves up to frequency m falls from its
            # peak no faster than cos(m t) (M. Riesz), and here m is half the span.
            side = _FREQUENCIES_A_STEP * self.span
            gain = 1 / math.cos(math.pi / (2 * _FREQUENCIES_A_STEP))
        # Half steps are those of a torus that flips the sign where it wraps. They miss frequency
        # 0, where most kernels peak, by as much as a finite image does.
        frequencies = 2 * np.pi * (np.arange(side) + 0.5) / side
        return gain * np.exp(1j * frequencies[:, None, None] * self.steps) * self.phases

    def shifts(self) -> np.ndarray:
        """Return, for each tap, the matrix that picks each output's input."""
        read = self.steps[:, None] + np.arange(self.outputs) - self.before
        picks = read[:, :, None, None] == np.arange(self.inputs)[:, None]
        return (picks & self.phases.T[:, None, None]).reshape(*read.shape, -1).astype(np.float64)


def _torus_bounds(kernel: np.ndarray, axes: Sequence[_Axis]) -> np.ndarray:
    """Return the largest norm of each group's transform."""
    waves = [axis.waves() for axis in axes]
    # A real kernel has the same singular values at opposite frequencies.
    waves[0] = waves[0][: (len(waves[0]) + 1) // 2]
    groups, _, outputs = kernel.shape[-3:]
    points = np.array(list(itertools.product(*(range(len(wave)) for wave in waves))))
    bounds = np.zeros(groups)
    for block in row_blocks(len(points), kernel.size, 2**22):
        parts = (wave[chosen] for wave, chosen in zip(waves, points[block].T, strict=True))
        factors = functools.reduce(_kronecker_products, parts)
        transform = np.tensordot(factors, kernel.reshape(-1, *kernel.shape[-3:]), 1)
        matrices = transform.swapaxes(1, 2).reshape(len(factors), groups, -1, outputs)
        bounds = np.maximum(bounds, spectral_norm_bound(matrices).max(axis=0))
    return bounds


def _kronecker_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    product = np.einsum("fpt,fqu->fpqtu", left, right)
    return product.reshape(len(left), left.shape[1] * right.shape[1], -1)


def _tightened(
    bounds: np.ndarray, kernel: np.ndarray, axes: Sequence[_Axis], longest_side: int
) -> float:
    """Lower the largest of the groups' bounds for as long as a factorisation proves it."""
    taps, inputs, outputs = np.array(
        [(len(axis.steps), axis.inputs * len(axis.phases), axis.outputs) for axis in axes]
    ).T
    is_tall = outputs.prod() * kernel.shape[-1] >= inputs.prod() * kernel.shape[-2]
    kernel, places = (kernel, inputs) if is_tall else (kernel.mT, outputs)
    if max(np.maximum(taps, places).prod() * kernel.shape[-2], *taps * places) > longest_side:
        return bounds.max()
    shifts = [axis.shifts() if is_tall else axis.shifts().mT for axis in axes]
    gram = functools.lru_cache(1)(lambda group: _gram(kernel[..., group, :, :], shifts))
    bound = bounds.max()
    while bound > 0 and all(
        has_eigenvalues_below(gram(group), (_TIGHTENING * bound) ** 2 * (1 - 1e-6))
        for group in np.argsort(-bounds)[: np.count_nonzero(bounds > _TIGHTENING * bound)]
    ):
        bound *= _TIGHTENING
    return bound


def _gram(kernel: np.ndarray, shifts: Sequence[np.ndarray]) -> np.ndarray:
    """Return `A'A` for the sum over taps of `shift x ... x shift x kernel'`, without making `A`."""
    gram, rank = np.tensordot(kernel, kernel, (-1, -1)), len(shifts)
    for done, shift in enumerate(shifts):
        pairs = np.tensordot(shift, shift, (1, 1))
        gram = np.tensordot(gram, pairs, ((0, rank + 1 - done), (0, 2)))
    side = math.isqrt(gram.size)
    return gram.transpose(*range(0, gram.ndim, 2), *range(1, gram.ndim, 2)).reshape(side, side)
