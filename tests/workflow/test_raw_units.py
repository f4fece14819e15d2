"""A radius holds in the numbers that the user has, however far from 0 and close together."""

import io
import json

import c_loader
import numpy as np
import pandas as pd
import pytest
from helpers import crn

from crn_keras import certify, data, workflow
from crn_keras.export import rest_format, to_serving
from crn_keras.export.loaded_version import LoadedVersion
from crn_keras.sklearn import CRNClassifier, R2SVMClassifier

# Each column's offset and spread.
COLUMNS = {
    "time": (1.8e9, 600.0),
    "longitude": (151.2093, 1e-6),
    "serial": (1e12, 1.0),
    "balance": (-1e6, 1e-6),
}
OFFSETS, SPREADS = np.array(list(COLUMNS.values())).T
NOISE = np.random.default_rng(0).standard_normal((400, 4))
TABLE = pd.DataFrame(OFFSETS + SPREADS * NOISE, columns=list(COLUMNS))
LABELS = np.where(NOISE @ [1, -1, 1, 1] > 0, "yes", "no")


def assert_radii_hold(answer, scales, least_median=0.3):
    """`answer` gives labels and radii. Rows move to just inside their radii, and the label stays.

    Each row moves at random, and towards rows of the other class, along which the boundary is then
    found by bisection to show that the radii are not needlessly small.
    """
    labels, radii = answer(TABLE)
    assert np.mean(labels == LABELS) > 0.9
    assert np.median(radii) > least_median
    normal = np.linalg.lstsq(NOISE, np.where(labels == "yes", -1.0, 1.0), rcond=None)[0]
    towards = np.where(labels == "yes", 1, -1)[:, None] * normal
    noise = np.random.default_rng(1).standard_normal((8, *NOISE.shape))
    directions = towards + np.linalg.norm(normal) * np.linspace(0, 1, 8)[:, None, None] ** 3 * noise
    moves = directions / np.linalg.norm(directions, axis=2, keepdims=True) * radii[:, None] * scales

    def labels_at(share):
        moved = (TABLE.to_numpy() + share * moves).reshape(-1, 4)
        return answer(pd.DataFrame(moved, columns=TABLE.columns))[0].reshape(8, -1)

    assert (labels_at(0.9999) == labels).all()
    assert (labels_at(1.5) != labels).any(axis=0).mean() > 0.5


def scales_of(model):
    return np.array(list(model.encoder.column_scales().values()))


@pytest.fixture(scope="module", params=["crn", "linear-svm"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    TABLE.assign(label=LABELS).to_csv(folder / "table.csv", index=False)
    quick = ["--epochs=20", "--radius=0.5", "--hidden-units=16"]
    options = quick if request.param == "crn" else ["--model=linear-svm", "--C=1"]
    assert crn("train", folder / "table.csv", "--out", folder / "run", *options) == 0
    return folder / "run"


def test_through_the_command(run, tmp_path, capfd):
    def answer(table):
        table.to_csv(tmp_path / "rows.csv", index=False)
        capfd.readouterr()
        assert crn("predict", run, tmp_path / "rows.csv") == 0
        found = pd.read_csv(io.StringIO(capfd.readouterr().out), float_precision="round_trip")
        return found.label.to_numpy(str), found.radius.to_numpy()

    assert_radii_hold(answer, scales_of(workflow.open_run(run).model))


def test_through_json_and_the_saved_model(run):
    model, version = workflow.open_run(run).model, LoadedVersion(run / "serving/1")
    signature = version.meta_graph.signature_def["serving_default"]

    def answer(table):
        request = rest_format.parse_request(json.dumps({"inputs": table.to_dict("list")}).encode())
        served = version.run(rest_format.read_inputs(request, signature.inputs))
        assert (served["radius"] <= certify(model, table).radius).all()
        return served["label"].astype(str), served["radius"]

    assert_radii_hold(answer, scales_of(model))


@pytest.mark.skipif(not c_loader.AVAILABLE, reason="needs TensorFlow's Linux library")
def test_through_the_servers_loader(run):
    def answer(table):
        served = c_loader.run_in_c_loader(
            run / "serving/1", {n: table[n].to_numpy() for n in table}
        )
        return np.array(served["label"]), np.array(served["radius"])

    assert_radii_hold(answer, scales_of(workflow.open_run(run).model))


def test_through_the_estimator_and_its_export(tmp_path):
    classifier = CRNClassifier(radius=0.5, hidden_units=(16,), epochs=20, random_state=0)
    model = classifier.fit(TABLE, LABELS).model_
    version = LoadedVersion(to_serving(model, tmp_path))

    def estimated(table):
        return classifier.predict(table), classifier.certify(table).radius

    def served(table):
        found = version.run({"features": table.to_numpy()})
        return found["label"].astype(str), found["radius"]

    for answer in (estimated, served):
        assert_radii_hold(answer, scales_of(model))
    assert R2SVMClassifier(C=1.0, depth=1).fit(TABLE, LABELS).score(TABLE, LABELS) > 0.9


def test_rounding_a_number_to_float64_counts():
    """Near 1e15 float64 has steps of 0.125, so a move of 0.07 can be taken for one of 0.125."""
    x = 1e15 + np.random.default_rng(0).standard_normal((300, 1))
    settings = workflow.Settings(model="linear-svm", C=1.0)
    model = workflow.fit_predictor(data.Examples(x, np.where(x[:, 0] > 1e15, "a", "b")), settings)
    labels, radii, _ = certify(model, x)
    assert radii.max() > 1
    for sign in (-1, 1):
        moved = x + sign * 0.9999 * radii[:, None] * scales_of(model)
        assert (model.predict(moved, verbose=0).argmax(axis=1) == labels).all()


def write_arff(path):
    header = "".join(f"@attribute {name} numeric\n" for name in TABLE)
    rows = TABLE.assign(label=LABELS).to_csv(index=False, header=False)
    path.write_text(f"@relation raw\n{header}@attribute label {{no,yes}}\n@data\n{rows}")


def write_libsvm(path):
    cells = ([f"{i}:{value!r}" for i, value in enumerate(row, 1)] for row in TABLE.values.tolist())
    path.write_text("".join(f"1 {' '.join(row)}\n" for row in cells))


WRITERS = {
    "rows.csv": lambda path: TABLE.assign(label=LABELS).to_csv(path, index=False),
    "commas.csv": lambda path: TABLE.assign(label=LABELS).to_csv(
        path, sep=";", decimal=",", index=False
    ),
    "rows.parquet": lambda path: TABLE.assign(label=LABELS).to_parquet(path),
    "rows.arff": write_arff,
    "rows.libsvm": write_libsvm,
    "rows.npz": lambda path: np.savez(path, x=TABLE.to_numpy(), y=LABELS),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_reader_keeps_every_bit_up_to_the_centring(name, tmp_path):
    WRITERS[name](tmp_path / name)
    x = data.load(tmp_path / name).train.x
    centred = TABLE.to_numpy() - OFFSETS
    expected = (centred - centred.mean(axis=0)) / centred.std(axis=0)
    np.testing.assert_allclose(data.encoder_for(x).features(x), expected, atol=2e-3)


def test_a_parquet_dataset_keeps_float64(tmp_path):
    TABLE.assign(label=0).to_parquet(tmp_path / "rows.parquet")
    rows, _ = next(data.parquet_dataset(tmp_path, batch_size=400).as_numpy_iterator())
    np.testing.assert_array_equal(rows, TABLE)


@pytest.mark.parametrize("shape", [(8, 8), (64,)])
def test_arrays_that_could_pass_for_images_are_centred_too(shape):
    noise = np.random.default_rng(0).standard_normal((200, *shape))
    features = data.encoder_for(1.8e9 + noise).features(1.8e9 + noise)
    assert np.corrcoef(features.ravel(), noise.ravel())[0, 1] > 0.99


def test_a_column_that_differs_only_in_its_last_bit_costs_no_radius():
    table = pd.DataFrame({"a": NOISE[:, 0], "sum": np.resize([0.3, 0.1 + 0.2], 400)})
    for x in (table, table.to_numpy()):
        assert np.linalg.norm(data.encoder_for(x).feature_error().absolute) < 1e-12
