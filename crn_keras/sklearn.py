"""scikit-learn estimators, for `Pipeline`, `GridSearchCV` and the like."""

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from crn_keras import workflow
from crn_keras.certification import Certificate, certify, headroom
from crn_keras.data import Examples, limits
from crn_keras.data.planning import IDENTIFIER
from crn_keras.feeding.reading import checked_weights
from crn_keras.numerics.validation import Bonds
from crn_keras.workflow.splitting import comparing_encoder, in_one_order

__all__ = ["CRNClassifier", "R2SVMClassifier"]

# Rows are scored in blocks of one size, so a row's scores do not depend on its neighbours.
_BLOCK_ROWS = 256
# Either type stays as it is, and anything else becomes the first.
_NUMBERS = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
_ROWS_FOR_MEDIANS = 10_000
_MOST_REPEATS = 4


class _Classifier(ClassifierMixin, BaseEstimator):
    """Trains as `crn train --metric accuracy` does. Rows may be sparse, and have text and gaps.

    Attributes:
        classes_: The labels.
        model_: The trained `crn_keras.models.Predictor`, to save or export.
    """

    _model: str

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> _Classifier:
        """Learn the preprocessing, the classifier and its calibration. The rows' order is ignored.

        Args:
            X: The rows.
            y: Their labels.
            sample_weight: A weight for each row. Small whole numbers act as repeats do.
            groups: A value for each row. Rows with the same are held out together.
        """
        options = self.get_params()
        seed = int(check_random_state(options.pop("random_state")).randint(2**31 - 2))
        class_weight = options.pop("class_weight")
        settings = workflow.Settings(model=self._model, seed=seed, metric="accuracy", **options)
        self._takes_table = _is_mixed_table(X)
        if self._takes_table:
            validate_data(self, X, y, skip_check_array=True)
            y = column_or_1d(y, warn=True)
            check_consistent_length(X, y)
        else:
            X, y = validate_data(self, _dense(X), y, **_NUMBERS)
            self._medians = np.nanmedian(X[:: 1 + len(X) // _ROWS_FOR_MEDIANS], axis=0)
            self._takes_gaps = bool(np.isnan(X).any())
            X = self._as_trained(X)
        check_classification_targets(y)
        rows, weights = _counted(sample_weight, len(y))
        if groups is not None:
            check_consistent_length(y, groups)
            groups = pd.factorize(column_or_1d(groups), use_na_sentinel=False)[0]
        names, labels = tuple(getattr(self, "feature_names_in_", ())), y.astype(str).astype(object)
        encoder = comparing_encoder(X, settings) if isinstance(X, pd.DataFrame) else None
        if encoder:
            # Found now, since the rows are about to lose their order.
            numbering = [n for n, note in encoder.notes.items() if note.startswith(IDENTIFIER)]
            settings = dataclasses.replace(settings, ignore=tuple(numbering))
        self.classes_ = np.unique(y[rows])
        if class_weight is not None:
            by_class = compute_class_weight(class_weight, classes=self.classes_, y=y[rows])
            weights = weights * by_class[np.searchsorted(self.classes_, y[rows])]
        examples = Examples(X, labels, names, Bonds(groups)).take(rows)
        examples = dataclasses.replace(examples, weights=None if (weights == 1).all() else weights)
        self.model_ = workflow.fit_predictor(in_one_order(examples, encoder), settings)
        self._columns = self.model_.class_ids(self.classes_.astype(str))
        return self

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        if self._takes_table:
            return X
        return self._as_trained(validate_data(self, _dense(X), reset=False, **_NUMBERS))

    def _as_trained(self, X: np.ndarray) -> Any:
        """A table's encoder fills and flags gaps. That of an array takes none."""
        if self._takes_gaps:
            return pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None))
        gaps = np.isnan(X)
        return np.where(gaps, self._medians, X) if gaps.any() else X

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _scores(self, X: Any) -> np.ndarray:
        X = self._checked(X)
        features = self.model_.encoder.features(X)
        padded = np.pad(features, [(0, -len(features) % _BLOCK_ROWS), (0, 0)])
        blocks = padded.reshape(-1, _BLOCK_ROWS, padded.shape[1])
        scores = np.concatenate(list(map(self.model_.classifier.predict_on_batch, blocks)))
        return scores[: len(features), self._columns].astype(np.float64)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return one score a class; for two classes, the score of the second."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the label of each row."""
        top = self._scores(X).argmax(axis=1)
        return self.classes_[top]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities, calibrated on held-out rows, that agree with `predict`."""
        return scipy.special.softmax(self._scores(X) * self.model_.sharpness, axis=1)


def _counted(sample_weight: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that count, and their weights. Small whole ones become repeats."""
    given = np.ones(count) if sample_weight is None else np.asarray(sample_weight)
    weights = checked_weights(given, count)
    if given.ndim > 1 or not weights.any():
        raise ValueError("Expected one sample weight a row, and not all weights zero.")
    if (weights % 1).any() or weights.mean() > _MOST_REPEATS:
        return np.flatnonzero(weights), weights[weights > 0]
    rows = np.repeat(np.arange(count), weights.astype(int))
    return rows, np.ones(len(rows))


def _is_mixed_table(X: Any) -> bool:
    if not isinstance(X, pd.DataFrame):
        return False
    return not all(map(pd.api.types.is_numeric_dtype, X.dtypes)) or bool(X.isna().any(axis=None))


def _dense(X: Any) -> Any:
    if scipy.sparse.issparse(X):
        limits.refuse_above(limits.MAX_VALUES, math.prod(X.shape), "values as a dense matrix")
        return X.toarray()
    if isinstance(X, pd.DataFrame) and (X.dtypes != np.float32).any():
        cells = X.fillna(np.nan) if any(kind == np.object_ for kind in X.dtypes) else X
        return pd.DataFrame(cells.to_numpy(np.float64, na_value=np.nan), columns=X.columns)
    return X


class _CertificateOfLabels(Certificate):
    """It holds the user's own labels, and not their indices."""

    def as_labels(self, y: np.ndarray) -> np.ndarray:
        return y.ravel()


class CRNClassifier(_Classifier):
    """A Contractive Rectifier Network. What is left at None is chosen from the training data.

    Args:
        radius: The certified radius to train for, in the unit that `certify` reports. With 0 it is
            trained for accuracy alone.
        tolerance: How far the columns may be off; see `crn_keras.headroom`. It is trained for that.
        hidden_units: The widths of the hidden layers.
        epochs: Passes over the data.
        class_weight: A weight for each label, or `"balanced"`.
        random_state: Fixes the result.

    Example:

    ```python
    rows = table[["alcohol", "proline"]]
    classifier = CRNClassifier(epochs=5).fit(rows, table.target)
    labels, radii, unit = classifier.certify(rows)
    headroom = classifier.headroom(rows, {"alcohol": 0.2, "proline": "5%"})
    ```
    """

    _model = "crn"

    def __init__(
        self,
        *,
        radius: float | None = None,
        tolerance: Any = None,
        hidden_units: tuple[int, ...] | None = None,
        epochs: int | None = None,
        class_weight: Any = None,
        random_state: Any = None,
    ) -> None:
        self.radius = radius
        self.tolerance = tolerance
        self.hidden_units = hidden_units
        self.epochs = epochs
        self.class_weight = class_weight
        self.random_state = random_state

    def certify(self, X: Any) -> Certificate:
        """Return each row's label, with a radius within which that label cannot change."""
        X = self._checked(X)
        certificate = certify(self.model_, X)
        labels = self.classes_[np.argsort(self._columns)][certificate.label]
        return _CertificateOfLabels(labels, certificate.radius, certificate.unit)

    def headroom(self, X: Any, tolerance: Any = None) -> np.ndarray:
        """Return how many tolerances, by default its own, each label is proven to withstand."""
        X = self._checked(X)
        return headroom(self.model_, X, tolerance)


class R2SVMClassifier(_Classifier):
    """A Random Recursive SVM. What is left at None is chosen on held-out rows.

    Args:
        C: Weight of the summed loss, as in `LinearSVC`.
        depth: Number of stacked SVMs.
        class_weight: A weight for each label, or `"balanced"`.
        random_state: Fixes the result.

    Example:

    ```python
    labels = R2SVMClassifier(C=1.0, depth=1).fit(x, y).predict(x)
    ```
    """

    _model = "r2svm"

    def __init__(
        self,
        *,
        C: float | None = None,
        depth: int | None = None,
        class_weight: Any = None,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.depth = depth
        self.class_weight = class_weight
        self.random_state = random_state
