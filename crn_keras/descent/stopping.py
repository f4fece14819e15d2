"""Early stopping of a `TableCRN`, on the rows that each of its members holds out."""

from typing import Any

import keras
import numpy as np
from keras import ops

from crn_keras.numerics.blocks import row_blocks
from crn_keras.numerics.calibration import calibrated_log_loss
from crn_keras.runtime.internals import moving_averages

_LEAST_GAIN = 1e-3
# The mean of the members goes on gaining for a while after each alone has stopped.
_TOLERATED_LOSS = 2e-2
_VALUES_AT_ONCE = 2**15


class MemberStopping(keras.callbacks.Callback):
    """Ends a fit on the last averaged weights whose held-out log loss is near the lowest.

    Args:
        x: Rows that each take no part in the training of one member.
        labels: Their class indices.
        weights: Theirs, or None.
        held_by: That member, for each row.
        patience: Epochs without a gain after which to stop. 0 trains on, and keeps the last.
        curves: Gets `accuracy` and `val_accuracy` after each epoch.

    Attributes:
        variables: All that it remembers, for a backup.
    """

    def __init__(
        self,
        x: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None,
        held_by: np.ndarray,
        patience: int,
        curves: dict[str, list[float]],
    ) -> None:
        super().__init__()
        self.x, self.labels, self.row_weights, self.held_by = x, labels, weights, held_by
        self.patience, self.curves = patience, curves
        self.variables: list[keras.Variable] = []

    @property
    def held_scores(self) -> np.ndarray:
        """Each row's scores from the member that held it out, at the weights that are kept."""
        return self._scores.numpy() if self.variables else np.zeros((0, 0))

    def on_train_begin(self, logs: Any = None) -> None:
        scores = np.zeros((len(self.labels), self.model.num_classes))
        firsts: list = [np.inf, 0.0, scores, *(v.numpy() for v in self.model.trainable_variables)]
        self.variables[:] = [keras.Variable(np.float32(v), trainable=False) for v in firsts]
        self._lowest, self._waited, self._scores, *self._weights = self.variables

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        waited, patience = float(self._waited.numpy()), self.patience or np.inf
        # A resumed fit may have run out of patience already.
        if waited < patience:
            waited = 0 if self._has_gained(float(logs["accuracy"])) else waited + 1
            self._waited.assign(waited)
        self.model.stop_training = waited >= patience

    def _has_gained(self, training_accuracy: float) -> bool:
        averages = moving_averages(self.model.optimizer, self.model.trainable_variables)
        weights = [average.numpy() for average in averages]
        scores = self._held_out_scores(weights)
        if not np.isfinite(scores).all():
            return False
        right = scores.argmax(axis=1) == self.labels
        self.curves.setdefault("accuracy", []).append(training_accuracy)
        self.curves.setdefault("val_accuracy", []).append(float(right.mean()))
        loss = calibrated_log_loss(scores, self.labels, self.row_weights)
        lowest = self._lowest.numpy()
        if loss <= lowest * (1 + _TOLERATED_LOSS) or not self.patience:
            for kept, value in zip([self._scores, *self._weights], [scores, *weights], strict=True):
                kept.assign(value)
        has_gained = loss < lowest * (1 - _LEAST_GAIN)
        self._lowest.assign(loss if has_gained else lowest)
        return has_gained

    def _held_out_scores(self, weights: list[np.ndarray]) -> np.ndarray:
        model, parts = self.model, []
        with keras.StatelessScope(list(zip(model.trainable_variables, weights, strict=True))):
            model.curves.rescale()
            for rows in row_blocks(len(self.x), self.x.shape[1], _VALUES_AT_ONCE):
                scores = ops.convert_to_numpy(model.member_scores(ops.array(self.x[rows])))
                parts.append(scores[self.held_by[rows], np.arange(scores.shape[1])])
        return np.concatenate(parts)

    def on_train_end(self, logs: Any = None) -> None:
        if np.isfinite(self._lowest.numpy()):
            for variable, kept in zip(self.model.trainable_variables, self._weights, strict=True):
                variable.assign(kept.numpy())
            self.model.curves.rescale()
