"""What training rows looked like, so that later ones can be told from them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

_QUANTILES = np.linspace(0, 1, 11)[1:-1]
# Before and after the bins between the quantiles.
MISSING, FAR_BELOW, FAR_ABOVE, BINS = 0, 1, len(_QUANTILES) + 3, len(_QUANTILES) + 4


class Histograms(NamedTuple):
    """For each column, bins that hold about equal shares of the training values.

    Attributes:
        edges: The limit of far too low values, the deciles, and the limit of far too high ones.
        shares: Of the training values in each bin. The first is that of missing values.
    """

    edges: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Histograms:
        edges = []
        for column in values.T:
            present = column[~np.isnan(column)] if not np.isnan(column).all() else np.zeros(1)
            low, high = far_limits(present.min(), present.max())
            edges.append([low, *np.quantile(present, _QUANTILES), high])
        unweighed = cls(np.array(edges), np.zeros(0))
        return unweighed._replace(shares=unweighed.counts(values) / len(values))

    def counts(self, values: np.ndarray) -> np.ndarray:
        """Return how many of each column's values are in each bin."""
        bins = FAR_BELOW + (values >= self.edges[:, 0]).astype(np.int32)
        for edge in self.edges.T[1:]:
            bins += values > edge
        cells = np.where(np.isnan(values), MISSING, bins) + BINS * np.arange(values.shape[1])
        return np.bincount(cells.ravel(), minlength=BINS * values.shape[1]).reshape(-1, BINS)


def far_limits(lowest: Any, highest: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits beyond which a value is far outside a range: by half of it again."""
    reach = (highest - lowest) / 2 + 1e-6 * np.maximum(np.abs(lowest), np.abs(highest))
    return lowest - reach, highest + reach


def extremes(blocks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest value of each feature."""
    ends = np.array([(block.min(axis=0), block.max(axis=0)) for block in blocks], np.float64)
    return ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
