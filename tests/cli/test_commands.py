import csv
import io
import json
import shutil
import subprocess
import sys

import c_loader
import keras
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, crn

from crn_keras import certify

CLASSES = np.array(["007", "=1+1", "<script>$\\x$"])
X, Y = blobs(150, 2, spread=6)
TABLE = pd.DataFrame(
    {
        "Age Years": X[:, 0],
        "<b>größe": X[:, 1],
        "class_name": np.resize(["u", "v"], 150),
        "kind": CLASSES[Y],
    }
)
TABLE.loc[3, "Age Years"] = np.nan


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    TABLE.to_csv(folder / "table.csv", index=False)
    TABLE.assign(kind="other").to_csv(folder / "other.csv", index=False)
    assert crn("train", folder / "table.csv", "--label", "kind", "--out", folder / "run") == 0
    return folder


def test_digits_in_a_new_process_with_no_start_up_noise(tmp_path):
    command = [
        sys.executable,
        "-m",
        "crn_keras",
        "train",
        "digits",
        "--out",
        "runs/digits",
        "--epochs=20",
        "--hidden-units=32,32",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Clean accuracy" in done.stdout
    assert "Certified accuracy" in done.stdout
    assert "Training 100%" in done.stderr
    assert not any(word in done.stderr for word in ("WARNING", "Warning", "oneDNN", "cuda", ".cc:"))
    run = tmp_path / "runs/digits"
    assert {path.name for path in run.iterdir()} == {
        "model.keras",
        "metrics.json",
        "run.json",
        "report.html",
        "examples.html",
        "serving",
    }
    assert json.loads((run / "metrics.json").read_text())["accuracy"] > 0.96
    assert json.loads((run / "run.json").read_text())["format_version"] == 1


@pytest.mark.skipif(not c_loader.AVAILABLE, reason="needs TensorFlow's Linux library")
def test_predict_the_keras_file_and_the_server_agree(folder, capfd):
    assert crn("predict", folder / "run", folder / "table.csv") == 0
    printed = pd.DataFrame(csv.DictReader(io.StringIO(capfd.readouterr().out)))
    certificate = certify(keras.saving.load_model(folder / "run/model.keras"), TABLE)
    served = c_loader.run_in_c_loader(
        folder / "run/serving/1", {name: TABLE[name].to_numpy() for name in TABLE.columns[:3]}
    )
    assert list(printed) == ["label", "probability", "radius", "row", "unfamiliar"]
    assert set(printed["label"]) == {"007", "'=1+1", CLASSES[2]}
    assert printed["label"].str.lstrip("'").tolist() == served["label"]
    assert served["class_id"] == certificate.label.tolist()
    assert np.mean(served["label"] == TABLE["kind"]) > 0.97
    np.testing.assert_allclose(
        printed["probability"].astype(float), np.max(served["probabilities"], 1), atol=1e-5
    )
    for radii in (printed["radius"].astype(float), served["radius"]):
        np.testing.assert_allclose(radii, certificate.radius, atol=5e-3)
        assert (radii <= certificate.radius + 1e-6).all()


def test_evaluate_and_export(folder, tmp_path, capsys):
    TABLE.iloc[::-1, ::-1].assign(extra=1).to_csv(tmp_path / "later.tsv", sep="\t", index=False)
    assert crn("evaluate", folder / "run", tmp_path / "later.tsv", "--json") == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["rows"] == 150
    assert metrics["accuracy"] > 0.97
    for run in (folder / "run", folder / "run/model.keras"):
        assert crn("export", run, tmp_path / "serving") == 0
    assert sorted(path.name for path in (tmp_path / "serving").iterdir()) == ["1", "2"]


def test_the_report_keeps_names_as_text_and_needs_nothing_outside(folder):
    page = (folder / "run/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;größe" in page
    assert not any(text in page for text in ("<script", "<b>", "http:", "https:"))
    assert page.count("data:image/svg+xml") == 3
    assert "standard deviations of the numeric columns" in page


@pytest.mark.parametrize(
    "model", [["r2svm", "--depth=2", "--C=1", "--codes=4"], ["linear-svm"], ["dcn", "--depth=2"]]
)
def test_other_models_on_images(model, tmp_path, capfd):
    y = np.arange(60) % 2
    x = np.random.default_rng(0).integers(100, size=(60, 8, 8)) + 150 * y[:, None, None] * (
        np.arange(8) % 2
    )
    np.savez(
        tmp_path / "a.npz", x_train=x.astype(np.uint8), y_train=y, x_test=x[:10], y_test=y[:10]
    )
    assert crn("train", tmp_path / "a.npz", "--out", tmp_path / "run", "--model", *model) == 0
    assert ("pixels/255" in capfd.readouterr().out) == (model == ["linear-svm"])
    assert crn("predict", tmp_path / "run", tmp_path / "a.npz") == 0
    assert [line[0] for line in capfd.readouterr().out.splitlines()[1:]] == list("01" * 5)
    np.savez(tmp_path / "narrow.npz", x=x[:, :4])
    assert crn("predict", tmp_path / "run", tmp_path / "narrow.npz") == 1
    assert "Expected rows of shape (8, 8)" in capfd.readouterr().err


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(folder, tmp_path, capsys):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    (run / "notes.txt").write_text("mine")
    command = ["train", folder / "table.csv", "--label=kind", "--out", run, "--model=linear-svm"]
    assert crn(*command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert crn(*command, "--overwrite") == 0
    assert json.loads((run / "run.json").read_text())["settings"]["model"] == "linear-svm"
    assert (run / "notes.txt").read_text() == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_failure_while_writing_keeps_the_old_run(folder, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    run = shutil.copytree(folder / "run", tmp_path / "run")
    monkeypatch.setattr("crn_keras.workflow.training.to_serving", full_disk)
    assert crn("train", "iris", "--out", run, "--model=linear-svm", "--overwrite") == 1
    assert (run / "model.keras").read_bytes() == (folder / "run/model.keras").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "run.resume"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train missing.csv --out new", "no such file"),
        ("train table.csv --out new", "--label"),
        ("train table.csv --label=0 --out new", "continuous"),
        ("train table.csv --label=kind --out new --depth=3", "does not apply"),
        ("train table.csv --label=kind --out new --radius=-1", "positive"),
        ("train table.csv --label=kind --out new --test other.csv", "No test label"),
        ("train iris --out run/serving --overwrite", "is not a run"),
        ("predict run iris", "'Age Years'"),
        ("predict . table.csv", "not a run"),
        ("serve table.csv", "neither a run"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, folder, monkeypatch, capfd):
    monkeypatch.chdir(folder)
    assert crn(*arguments.split()) == 1
    printed, error = capfd.readouterr()
    assert (printed, error.count("\n")) == ("", 1)
    assert message in error
    assert not (folder / "new").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.keras", "PK", "damaged"),
        ("run.json", "{", "damaged"),
        ("run.json", '{"format_version": 99}', "Upgrade"),
    ],
)
def test_a_damaged_run_is_named(name, content, message, folder, tmp_path, capsys):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    (run / name).write_text(content)
    assert crn("predict", run, folder / "table.csv") == 1
    assert message in capsys.readouterr().err
