import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from crn_keras.sklearn import CRNClassifier, R2SVMClassifier

X, Y = blobs(90)


@pytest.fixture
def untraced():
    """A fit of a few steps takes less time than tracing one."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def check_quickly(estimator, check, monkeypatch):
    """The checks are about the interface, for which one fold serves as well as five."""
    monkeypatch.setattr("crn_keras.numerics.validation._ENOUGH_ROWS", 1)
    check(estimator)


# Fixed settings skip the searches, which would make the checks' many fits slow.
@parametrize_with_checks([R2SVMClassifier(C=1.0, depth=2)])
def test_estimator_checks_of_r2svm(estimator, check, monkeypatch, untraced):
    check_quickly(estimator, check, monkeypatch)


@pytest.mark.slow
@parametrize_with_checks([CRNClassifier(radius=0, hidden_units=(16,), epochs=3)])
def test_estimator_checks_of_crn(estimator, check, monkeypatch, untraced):
    check_quickly(estimator, check, monkeypatch)


@pytest.mark.slow
def test_in_a_pipeline_and_a_grid_search():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), R2SVMClassifier(depth=2)),
        {"r2svmclassifier__C": [1e-9, 1.0]},
        cv=2,
    )
    assert search.fit(X, Y).best_score_ > 0.95


def test_a_mixed_dataframe_with_labels_whose_text_sorts_differently():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "word": np.array(["p", "q", None])[Y]})
    labels = np.array(["10", "9", "8"])[Y]
    classifier = CRNClassifier(random_state=0).fit(table, labels)
    np.testing.assert_array_equal(classifier.predict(table), labels)
    np.testing.assert_array_equal(
        classifier.classes_[classifier.predict_proba(table).argmax(axis=1)], labels
    )
    certificate = classifier.certify(table)
    np.testing.assert_array_equal(certificate.label, labels)
    assert certificate.radius.min() > 0


@pytest.mark.parametrize("classes", [(-1, 1), (-1, 0, 1), (False, True), (0.0, 2.0)], ids=str)
def test_a_certificate_scores_the_estimators_own_labels(classes):
    x, y = blobs(90, classes=len(classes), spread=0.7)
    labels = np.array(classes)[y]
    classifier = CRNClassifier(radius=0.2, hidden_units=(8,), epochs=8).fit(x, labels)
    assert 0.5 < classifier.certify(x).accuracy(labels) == classifier.score(x, labels) < 1


def test_groups_keep_probabilities_honest():
    random, groups = np.random.default_rng(0), np.arange(60).repeat(6)
    x = random.standard_normal((60, 40))[groups] + 0.05 * random.standard_normal((360, 40))
    y, fresh = random.integers(2, size=60)[groups], random.standard_normal((200, 40))
    free, grouped = (
        R2SVMClassifier(C=1.0, depth=1).fit(x, y, groups=given).predict_proba(fresh).max(axis=1)
        for given in (None, groups)
    )
    assert grouped.mean() < 0.65 < 0.75 < free.mean()


@pytest.mark.parametrize(
    "kind", [pytest.param(CRNClassifier, marks=pytest.mark.slow), R2SVMClassifier]
)
def test_weights_move_the_decision_and_its_probabilities_alike(kind):
    random, y = np.random.default_rng(0), (np.arange(600) % 10 == 0).astype(int)
    x = random.standard_normal((600, 2)) + y[:, None]
    size = {"epochs": 30} if kind is CRNClassifier else {"C": 0.01, "depth": 1}
    classifier = kind(class_weight="balanced", random_state=0, **size).fit(x, y)
    assert classifier.predict(x)[y == 1].mean() > 0.6
    np.testing.assert_array_equal(classifier.predict_proba(x).argmax(1), classifier.predict(x))


def test_sparse_and_boolean_frames_and_a_gap_that_training_did_not_have():
    dummies = pd.get_dummies(pd.DataFrame({"a": X[:, 0], "kind": np.array(["p", "q", "r"])[Y]}))
    classifier = R2SVMClassifier(C=1.0, depth=1, random_state=0)
    expected = classifier.fit(dummies.astype(float), Y).decision_function(dummies)
    sparse = dummies.astype({"kind_p": pd.SparseDtype(bool), "a": pd.SparseDtype(float, 0.0)})
    for frame in (dummies, sparse, dummies.convert_dtypes()):
        np.testing.assert_array_equal(classifier.fit(frame, Y).decision_function(frame), expected)
    typical = classifier.decision_function(dummies.assign(a=np.median(X[:, 0])))
    for gap in (np.nan, None, pd.NA):
        np.testing.assert_array_equal(classifier.decision_function(dummies.assign(a=gap)), typical)
    assert (
        classifier.fit(sparse.assign(word=Y.astype(str)), Y).score(sparse.assign(word=""), Y) > 0.9
    )
