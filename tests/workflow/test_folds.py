"""Nothing that a fold learns depends on the rows that it holds out."""

import numpy as np
import pandas as pd
import pytest
from helpers import blobs

from crn_keras import workflow
from crn_keras.data import Examples, small_cnn
from crn_keras.layers import VectorCoder
from crn_keras.workflow import Settings, folds
from crn_keras.workflow.folds import Folds

X, Y = blobs(90)
LABELS = Y.astype(str).astype(object)
HELD = folds.held_out_masks(Y, 0)[0]


def as_table(x):
    # `rare` is in one training row, so it is a category only if held-out rows are counted.
    kind = np.where(x[:, 2] > 100, "rare", np.resize(["p", "q"], len(x)))
    kind[np.argmin(HELD)] = "rare"
    return pd.DataFrame({"a": x[:, 0], "b": np.where(X[:, 1] > 2, np.nan, x[:, 1]), "kind": kind})


@pytest.mark.parametrize("form", [np.asarray, as_table])
@pytest.mark.parametrize("many_rows", [30_000, 10])
def test_other_held_out_rows_leave_the_training_features_as_they_are(form, many_rows, monkeypatch):
    monkeypatch.setattr(folds, "MANY_ROWS", many_rows)
    changed = np.where(HELD[:, None], 1000 + 50 * X, X)
    first, second = (
        Folds(Examples(form(x), LABELS), Settings(), None).validation[0] for x in (X, changed)
    )
    np.testing.assert_allclose(first.x, second.x[:, second.x.any(axis=0)], atol=1e-6)
    assert np.abs(first.held_x - second.held_x[:, : first.x.shape[1]]).max() > 100
    np.testing.assert_allclose(first.x[:, 0].std(), 1, rtol=1e-5)


def test_the_small_cnn_sees_no_validation_row(monkeypatch):
    seen, train = [], small_cnn.train
    monkeypatch.setattr(small_cnn, "_EPOCHS", 1)
    monkeypatch.setattr(small_cnn, "train", lambda *a: seen.append(a[1][:, 0, 0, 0]) or train(*a))
    images = np.arange(90, dtype=np.uint8)[:, None, None].repeat(16, axis=1).repeat(16, axis=2)
    assert Folds(Examples(images, LABELS), Settings(preset="best-mnist"), None).validation
    in_the_end, in_the_fold = (np.rint(255 * pixels).tolist() for pixels in seen)
    assert in_the_end == list(range(90)) and in_the_fold == np.flatnonzero(~HELD).tolist()


def test_each_fold_learns_its_own_codebook(monkeypatch):
    sizes, adapt = [], VectorCoder.adapt
    monkeypatch.setattr(VectorCoder, "adapt", lambda it, x: sizes.append(len(x)) or adapt(it, x))
    workflow.fit_predictor(Examples(X, LABELS), Settings(model="linear-svm", C=1.0, codes=4))
    assert sizes == [72] * 5 + [90]
