"""Raw values in, on ONNX Runtime and LiteRT."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import blobs
from other_runtimes import run_without_tensorflow

from crn_keras import certify, data, headroom, workflow
from crn_keras.cli import main
from crn_keras.data.encoders import ImageEncoder
from crn_keras.data.encoders.lookup import Lookup
from crn_keras.data.encoders.patterns import matched_codes
from crn_keras.export import ExportError, to_litert, to_onnx
from crn_keras.layers import SVMHead
from crn_keras.models import CRN, R2SVM, Predictor, convolutional_body

X, Y = blobs(120, features=16)
OUTPUTS = {"label", "class_id", "scores", "probabilities"}
each_format = pytest.mark.parametrize("export", [to_onnx, to_litert])


def assert_agrees(served, model, x, closeness=0.9):
    np.testing.assert_allclose(served["scores"], model(x), atol=2e-3)
    certificate = certify(model, x)
    assert served["class_id"].tolist() == certificate.label.tolist()
    assert (served["radius"] <= certificate.radius).all()
    assert np.median(served["radius"] / certificate.radius) > closeness


@each_format
def test_a_crn_and_rows_that_are_not_finite(export, trained_crn, tmp_path):
    x = blobs()[0]
    path = export(trained_crn, tmp_path, class_names=["a", "b", "007"])
    broken = np.array([[np.nan] * 6, [np.inf, *[0] * 5], [3e38] * 6], np.float32)
    served = run_without_tensorflow(path, {"features": np.vstack([x, broken])})
    assert set(served) == {*OUTPUTS, "radius"}
    assert_agrees({name: rows[:-3] for name, rows in served.items()}, trained_crn, x)
    assert served["label"].tolist()[:-1] == [
        ["a", "b", "007", ""][i] for i in served["class_id"][:-1]
    ]
    assert served["class_id"][-3:-1].tolist() == [-1, -1] and not served["radius"][-3:].any()
    assert json.loads((tmp_path / f"{path.name}.json").read_text())["radius_unit"]


@each_format
def test_an_r2svm(export, tmp_path):
    model = R2SVM(3, depth=3, C=1.0, width=8, gain=1.0)
    model.fit(X, Y, verbose=0)
    served = run_without_tensorflow(export(model, tmp_path), {"features": X})
    assert set(served) == OUTPUTS
    np.testing.assert_allclose(served["scores"], model(X), atol=1e-4)


@each_format
def test_a_run_on_image_files_takes_pixels(export, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 16, 16, 3)).astype(np.float32)
    body = convolutional_body((16, 16, 3), width=16, depth=2, hidden_units=[8], seed=0)
    classifier = CRN(3, body=body, seed=0)
    classifier.fit(pixels / 255, Y[:20], verbose=0)
    model = Predictor(ImageEncoder((16, 16, 3)), classifier, "abc")
    assert_agrees(
        run_without_tensorflow(export(model, tmp_path), {"features": pixels}), model, pixels
    )
    assert {layer.sum_dtype for layer in body.layers if hasattr(layer, "sum_dtype")} == {"float64"}


@each_format
def test_a_backbone_is_inside(export, tmp_path):
    network = keras.Sequential(
        [
            keras.Input((4, 4, 1)),
            keras.layers.Conv2D(5, 4, activation="relu"),
            keras.layers.Flatten(),
        ]
    )
    head = keras.Sequential([keras.Input((5,)), SVMHead(3)])
    model = Predictor(ImageEncoder((4, 4, 1), "small-cnn", network), head, "abc")
    pixels = np.random.default_rng(0).integers(256, size=(9, 4, 4, 1)).astype(np.float32)
    assert_agrees(
        run_without_tensorflow(export(model, tmp_path), {"features": pixels}), model, pixels
    )


def customers(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "Age Years": random.integers(18, 30, 400).astype(float),
            "radius": np.where(
                random.random(400) < 0.1, np.nan, random.normal(500, 9, 400).round(1)
            ),
            "plan": random.choice(["Größe XL", "basic", "1", ""], 400),
            "day": pd.to_datetime(random.integers(-1e8, 2e9, 400), unit="s").astype(str),
        }
    )
    return table.assign(label=(table["Age Years"] > 23) ^ (table.plan == "1"))


def trained(tmp_path, **settings):
    settings = workflow.Settings(epochs=15, tolerance={"Age Years": 1}, **settings)
    return workflow.fit_predictor(data.load(customers(0)).train, settings)


def test_a_table_with_strings_on_onnx(tmp_path):
    model, table = trained(tmp_path), customers(1)
    table.loc[:5, "plan"] = " GRÖßE xl\xa0", "+1.0", "TRUE", "#N/A", "new", "basic."
    table.loc[6:7, "day"] = "", "2024-02-29"
    model.save(tmp_path / "model.keras")
    assert main(["export", str(tmp_path / "model.keras"), str(tmp_path), "--format", "onnx"]) == 0
    inputs = {
        name.replace("radius", "input_radius"): table[name].to_numpy() for name in table.columns[:4]
    }
    served = run_without_tensorflow(tmp_path / "model.onnx", inputs)
    assert_agrees(served, model, table)
    assert (served["headroom"] <= headroom(model, table)).all() and served["headroom"].max() > 1
    assert np.flatnonzero(served["unfamiliar"]).tolist() == [4, 5]
    with pytest.raises(ExportError, match=r"reading of categories.*'plan', 'day'"):
        to_litert(model, tmp_path)


def test_a_numeric_table_on_litert(tmp_path):
    model, table = trained(tmp_path, ignore=("plan", "day")), customers(1)
    inputs = {name: table[name].to_numpy(np.float32) for name in table.columns[:2]}
    served = run_without_tensorflow(to_litert(model, tmp_path), inputs)
    assert_agrees(served, model, table, closeness=0.8)
    assert (served["headroom"] <= headroom(model, table)).all()


def test_patterns_find_the_codes_that_the_lookup_does():
    known = [
        "",
        "none",
        "0",
        "-2.5",
        "1",
        "007",
        "1.1",
        "1.10",
        "a.b",
        "ж",
        *map(str, range(9, 3000)),
    ]
    cells = [
        *known,
        "NA",
        "None ",
        "-0.0",
        "false",
        "-2,50",
        "+1,0",
        "1,000",
        "1.",
        "7",
        "axb",
        "Ж",
    ]
    expected = Lookup([known])(tf.constant(cells), np.zeros(len(cells), int))
    np.testing.assert_array_equal(matched_codes([tf.constant(cells)], [known])[:, 0], expected)


class Bessel(keras.layers.Layer):
    def call(self, inputs):
        return tf.math.bessel_i0e(inputs)


def test_a_step_that_a_format_cannot_hold_is_named(tmp_path):
    def run_on(**columns):
        encoder = data.encoder_for(pd.DataFrame(columns), labels=Y)
        return Predictor(
            encoder, keras.Sequential([keras.Input((encoder.width,)), SVMHead(3)]), "abc"
        )

    odd = keras.Sequential([keras.Input((2,)), Bessel(), SVMHead(3)])
    for export, model, step in [
        (to_onnx, run_on(note=[f"a b c d {row}" for row in range(120)]), "free text.*'note'"),
        (to_litert, run_on(time=1.7e9 + X[:, 0].astype(float)), "centring.*'time'"),
        (to_onnx, odd, "BesselI0e"),
        (to_litert, odd, "BesselI0e"),
    ]:
        with pytest.raises(ExportError, match=step):
            export(model, tmp_path)
    assert not any(tmp_path.iterdir())
