from unittest.mock import ANY

import keras
import numpy as np
import pytest
from helpers import blobs
from scipy.special import expit, softmax
from sklearn import metrics as reference

from crn_keras import certify
from crn_keras.losses import SVMLoss
from crn_keras.metrics import CertifiedAccuracy
from crn_keras.models import CRN, LinearSVM

X, Y = blobs(spread=1.0)


@pytest.mark.parametrize("contractive", [True, False])
def test_validation_equals_certify(contractive):
    model = CRN(3, (16,), contractive=contractive, radius=1.0, learning_rate=0.03)
    model.compile(metrics=[CertifiedAccuracy(0.3)])
    history = model.fit(X, Y, epochs=3, validation_data=(X, Y), verbose=0)
    expected = certify(model, X).accuracy(Y, 0.3)
    assert 0.1 < expected < 0.95
    assert history.history["val_certified_accuracy"][-1] == pytest.approx(expected)


def test_a_bound_that_grew_marks_the_running_figure_down():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1), keras.layers.Dense(2)])
    model.set_weights([np.ones((1, 1)), np.zeros(1), np.array([[-1.0, 1.0]]), np.zeros(2)])
    metric, x = CertifiedAccuracy(1.0, model=model), np.array([[0.5], [2.0], [5.0], [-3.0]])
    metric.update_state(np.ones(4), model(x), sample_weight=np.array([1, 1, 2, 4]))
    assert metric.result() == 3 / 8
    model.layers[0].kernel.assign([[3.0]])
    assert metric.result() == 2 / 8


@pytest.mark.parametrize("head", [(3, "softmax"), (1, "sigmoid"), (3, None)], ids=str)
def test_on_a_stock_convolutional_graph_it_equals_certify(head):
    layers, image = keras.layers, keras.Input((3, 2, 1))
    branch = layers.Conv2D(2, 2, padding="same", activation="relu")(image)
    flat = layers.Flatten()(layers.Concatenate()([image, branch]))
    model, x = keras.Model(image, layers.Dense(*head)(flat)), X.reshape(-1, 3, 2, 1)
    labels, radii, _ = certificate = certify(model, x)
    y, radius = np.where(np.arange(len(x)) % 5, labels, 0), np.median(radii)
    model.compile(loss=SVMLoss(), metrics=[CertifiedAccuracy(radius, model=model)])
    expected = certificate.accuracy(y, radius)
    assert 0.3 < expected <= 0.5
    assert expected - 0.01 <= model.evaluate(x, y, verbose=0)[1] <= expected + 1e-6


def test_one_metric_serves_two_models_in_turn():
    metric = CertifiedAccuracy(0.3)
    for classes, widths in ((3, (16,)), (2, (4, 4))):
        model = CRN(classes, widths, radius=1.0, learning_rate=0.03)
        model.compile(metrics=[metric])
        model.fit(X, Y % classes, epochs=2, verbose=0)
        expected = certify(model, X).accuracy(Y % classes, 0.3)
        assert model.evaluate(X, Y % classes, verbose=0)[1] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("kind", [CRN, LinearSVM])
def test_stock_threshold_metrics_read_two_classes_as_scikit_learn_does(kind, signed, tmp_path):
    x, y = blobs(classes=2, spread=0.4)
    labels, stock = 2 * y - 1 if signed else y, keras.metrics
    model = CRN(2, (8,)) if kind is CRN else LinearSVM(2)
    model.compile(
        metrics=[
            "AUC",
            stock.Precision(name="precision"),
            stock.Recall(thresholds=0, name="recall"),
            stock.F1Score("macro", name="f1"),
            stock.BinaryCrossentropy(from_logits=True, name="entropy"),
        ],
        weighted_metrics=["binary_accuracy"],
    )
    model.fit(x, labels, verbose=0)
    model.save(tmp_path / "model.keras")
    lead, weights = np.diff(model.predict(x, verbose=0))[:, 0], 1.0 + y
    expected = {
        "AUC": pytest.approx(reference.roc_auc_score(y, lead), abs=0.01),
        "precision": pytest.approx(reference.precision_score(y, lead > 0)),
        "recall": pytest.approx(reference.recall_score(y, lead > 0)),
        "f1": pytest.approx(reference.f1_score(y, lead > 0, average="macro"), abs=1e-5),
        "entropy": pytest.approx(reference.log_loss(y, expit(lead)), rel=1e-4),
        "binary_accuracy": pytest.approx(np.average(y == (lead > 0), weights=weights)),
        "loss": ANY,
    }
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate(x, labels, None, 0, weights, return_dict=True) == expected


def test_stock_threshold_metrics_read_many_classes():
    model = CRN(3, (8,))
    recall = keras.metrics.Recall(class_id=2, top_k=1, name="recall")
    model.compile(metrics=[recall, "AUC", "f1_score"])
    model.fit(X, Y, verbose=0)
    found, scores = model.evaluate(X, Y, verbose=0, return_dict=True), model.predict(X, verbose=0)
    assert found["recall"] == pytest.approx(np.mean(scores.argmax(axis=1)[Y == 2] == 2))
    each_class = reference.f1_score(Y, scores.argmax(axis=1), average=None)
    np.testing.assert_allclose(found["f1_score"], each_class, atol=1e-5)
    area = reference.roc_auc_score(np.eye(3)[Y], softmax(scores, axis=1), average="micro")
    assert found["AUC"] == pytest.approx(area, abs=0.01)
