"""Every pass of the solver over its rows, wherever they are."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from crn_keras.numerics.blocks import RowStore, is_on_disk, row_blocks, subset
from crn_keras.numerics.placement import HOST, Host, Placement

# A block of this size is still in the processor's cache when its second product starts.
_PART_VALUES = 2**21
_MOST_VALUES_ON_A_DEVICE = 2**29
_MOST_VALUES_COPIED_FROM_DISK = 2**25


class Products:
    """Products with a matrix `X` of this worker's rows. Sums over rows span all workers.

    Rows in memory are divided between the devices and stay there, if they fit. Other rows go to
    the devices in turn, a block at a time.
    """

    def __init__(self, x: RowStore, placement: Placement) -> None:
        self.x, self.placement, self.total = x, placement, placement.total
        self.dtype, self.width = x.dtype, x.shape[1]
        self._devices = placement.devices(x.size, x.dtype)
        self._on_host = self._devices[0] is HOST
        size = x.size // len(self._devices) + self.width
        stays = not is_on_disk(x) and (self._on_host or size <= _MOST_VALUES_ON_A_DEVICE)
        size = size if stays and not self._on_host else _PART_VALUES
        self._slices = list(row_blocks(len(x), self.width, size))
        self._kept = list(self._read()) if stays else None

    def _read(self) -> Iterator[tuple[slice, Any, Host]]:
        for number, rows in enumerate(self._slices):
            device = self._devices[number % len(self._devices)]
            yield rows, device.put(self.x[rows]), device

    def _sum(self, term: Callable[[slice, Any, Host], Any], vectors: int) -> np.ndarray:
        # Fetched only at the end, so that the devices work at the same time.
        sums: dict[Host, Any] = {}
        for rows, block, device in self._kept or self._read():
            with device.scope():
                value = term(rows, block, device)
                sums[device] = sums[device] + value if device in sums else value
        local = [device.get(value) for device, value in sums.items()]
        local = local or [np.zeros((vectors, self.width), self.dtype)]
        return self.total(sum(local[1:], local[0]))

    def score_blocks(self, vectors: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the columns of `vectors @ X'` in blocks, each with its place."""
        placed = self._on_each_device(vectors)
        for rows, block, device in self._kept or self._read():
            with device.scope():
                scores = device.row_products(placed[device], block)
            yield rows, device.get(scores)

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        scores = np.empty((len(vectors), len(self.x)), self.dtype)
        for rows, block in self.score_blocks(vectors) if vectors.any() else [(slice(None), 0)]:
            scores[:, rows] = block
        return scores

    def pull(self, weights: np.ndarray) -> np.ndarray:
        """Return `weights @ X`."""
        return self._sum(
            lambda rows, block, device: device.put(weights[:, rows]) @ block, len(weights)
        )

    def hessians_times(self, curvature: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return the map from `vectors` to `((vectors @ X') * curvature) @ X`, in one pass."""
        kept = {rows.start: device.put(curvature[:, rows]) for rows, _, device in self._kept or []}

        def times(vectors: np.ndarray) -> np.ndarray:
            placed = self._on_each_device(vectors)

            def term(rows: slice, block: Any, device: Host) -> Any:
                weights = kept[rows.start] if kept else device.put(curvature[:, rows])
                return (device.row_products(placed[device], block) * weights) @ block

            return self._sum(term, len(vectors))

        return times

    def gram(self, rows: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """Return `S'S` for `S = roots[:, None] * X[rows]`, in the dtype of `roots`."""
        device = self.placement.devices(self.x.size, roots.dtype)[0]
        gram = np.zeros((self.width, self.width), roots.dtype)
        for block in row_blocks(len(rows), self.width, max(2**19, gram.size // 2)):
            scaled = self.x[rows[block]].astype(roots.dtype, copy=False)
            scaled *= roots[block, None]
            with device.scope():
                gram += device.get(device.gram(device.put(scaled)))
        return self.total(gram)

    def on_margin(self, curvature: np.ndarray) -> tuple[Products, np.ndarray]:
        """Leave out the rows with no curvature, where that saves time."""
        rows = np.flatnonzero(curvature.any(axis=0))
        if len(rows) >= 0.5 * len(self.x) or not self._on_host:
            return self, curvature
        few = len(rows) * self.width <= _MOST_VALUES_COPIED_FROM_DISK
        chosen = self.x[rows] if few else subset(self.x, rows)
        return Products(chosen, self.placement), curvature[:, rows]

    def _on_each_device(self, vectors: np.ndarray) -> dict[Host, Any]:
        vectors = vectors.astype(self.dtype, copy=False)
        return {device: device.put(vectors) for device in self._devices}
