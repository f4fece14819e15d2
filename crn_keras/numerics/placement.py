"""Where the rows of a computation are: on which workers, and on which devices of this one."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np


class Host:
    """NumPy as a device. Other devices override these methods for their own tensors."""

    def scope(self) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext()

    def put(self, array: np.ndarray) -> Any:
        return array

    def get(self, tensor: Any) -> np.ndarray:
        return tensor

    def row_products(self, left: Any, right: Any) -> Any:
        """Return `left @ right.T`."""
        return left @ right.T

    def gram(self, rows: Any) -> Any:
        return rows.T @ rows


HOST = Host()


class Placement:
    """One process that computes with NumPy. A subclass spans more.

    Attributes:
        worker: The number of this process; 0 is the chief.
        workers: How many processes run the same code, each on its `share` of the rows.
    """

    worker, workers = 0, 1

    def devices(self, values: int, dtype: np.dtype) -> Sequence[Host]:
        """Return the devices between which to divide the rows of a matrix of this size."""
        return (HOST,)

    def total(self, values: Any) -> Any:
        """Return the sum over all workers. Each has to call this, and gets the same bits."""
        return values

    def share(self, rows: int) -> slice:
        if rows < self.workers:
            raise ValueError(f"Expected a row for each of {self.workers} workers. Received: {rows}")
        return slice(rows * self.worker // self.workers, rows * (self.worker + 1) // self.workers)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        """Return the chief's array. The others pass any of the same shape and dtype."""
        return self.total(np.zeros_like(values) if self.worker else values)


ALONE = Placement()
