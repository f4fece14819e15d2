"""Naming the columns that, as a whole, are not as they were in training."""

from typing import Any

import numpy as np

from crn_keras.data.encoders import Encoder
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.numerics.blocks import as_rows, blocks_of, is_on_disk
from crn_keras.numerics.profiles import FAR_ABOVE, FAR_BELOW, MISSING

_FEWEST_ROWS, _ROWS_OF_A_PIECE = 10, 2000
# A column has moved if this share of its values, beyond chance, lies in other bins than before.
_MOVED_SHARE = 0.5
# A far value is so rare in unchanged data that fewer are enough.
_FAR_SHARE = 0.05


class Drift:
    """Counts a sample of each piece of raw rows that it is given."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.histograms = encoder, encoder.histograms
        self._counts, self._rows = 0.0, 0

    def count(self, x: Any) -> Drift:
        if self.histograms is None:
            return self
        pieces = blocks_of(as_rows(x), 2**23) if is_on_disk(x) else [x]
        for piece in x.chunks() if isinstance(x, StreamedTable) else pieces:
            size = min(len(piece), _ROWS_OF_A_PIECE)
            chosen = np.random.default_rng(0).choice(len(piece), size, replace=False)
            sample = piece.iloc[chosen] if hasattr(piece, "iloc") else piece[chosen]
            counts = self.histograms.counts(self.encoder.column_values(sample))
            self._counts += counts * len(piece) / max(size, 1)
            self._rows += len(piece)
        return self

    def moved_columns(self) -> dict[str, str]:
        """Return what is the matter with each, in words."""
        if self.histograms is None or self._rows < _FEWEST_ROWS:
            return {}
        found, chance = {}, 1 / np.sqrt(self._rows)
        gains = self._counts / self._rows - self.histograms.shares
        for column, before, gain in zip(
            self.encoder.columns(), self.histograms.shares, gains, strict=True
        ):
            now = before + gain
            far = now[FAR_BELOW] + now[FAR_ABOVE]
            if gain[MISSING] > _MOVED_SHARE * (1 - before[MISSING]) + chance / 2:
                found[column.name] = f"{now[MISSING]:.0%} of its cells are missing."
            elif column.categories:
                # A known category counts as 0, and an unseen one as 1.
                if gain[FAR_BELOW + 2 :].sum() > _MOVED_SHARE * before[FAR_BELOW + 1] + chance / 2:
                    found[column.name] = "it holds mostly values that training never saw."
            elif far > _FAR_SHARE + chance or gain.clip(0).sum() > _MOVED_SHARE + chance:
                found[column.name] = "its values are unlike those of training. Another unit?"
        return found
