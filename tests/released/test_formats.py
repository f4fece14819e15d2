"""What users stored with each release opens whole. `store.py` wrote the archives."""

import json
import shutil
import warnings
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest

import crn_keras
from crn_keras import workflow
from crn_keras.export.loaded_version import LoadedVersion
from crn_keras.models import CRN
from crn_keras.tuning import CRNHyperModel

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.zip"))
MODELS = [
    "crn",
    "crn-two-classes",
    "crn-paper",
    "crn-baseline",
    "own",
    "linear-svm",
    "r2svm",
    "dcn",
]
RUNS = {
    "table": "table.csv",
    "columns": "columns.npz",
    "pixels": "images",
    "linear": "table.csv",
    "tuned-table": "table.csv",
    "tuned-columns": "columns.npz",
}
on_tensorflow = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="runs need it")


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def answers(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return dict(np.load("answers.npz"))


@pytest.mark.parametrize("name", MODELS if keras.backend.backend() == "tensorflow" else MODELS[::3])
def test_a_keras_file_predicts_evaluates_and_trains_on(name, answers):
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = keras.saving.load_model(f"{name}.keras")
    x, y = answers["x"], (answers["y"] == 0 if "two" in name else answers["y"]) * 1
    np.testing.assert_allclose(model.predict(x, verbose=0), answers[f"{name} scores"], atol=1e-4)
    assert model.evaluate(x, y, verbose=0)[0] == pytest.approx(answers[f"{name} loss"], rel=1e-3)
    if f"{name} radii" in answers:
        radii = crn_keras.certify(model, x).radius
        np.testing.assert_allclose(radii, answers[f"{name} radii"], atol=1e-3)
    if f"{name} optimizer" in answers:
        state = np.concatenate([np.ravel(part.numpy()) for part in model.optimizer.variables])
        np.testing.assert_array_equal(state, answers[f"{name} optimizer"])
    if name in ("crn", "own"):
        assert np.isfinite(model.fit(x, y, verbose=0).history["certified_accuracy"][0])


def test_a_weights_file_loads(answers):
    model = CRN(3, (8, 6))
    model.build(answers["x"].shape)
    model.optimizer.build(model.trainable_variables)
    model.load_weights("crn.weights.h5")
    scores = model.predict(answers["x"], verbose=0)
    np.testing.assert_allclose(scores, answers["crn scores"], atol=1e-4)


@on_tensorflow
@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_and_exports_again(name, answers):
    model = workflow.open_run(name).model
    found = workflow.predict(model, crn_keras.data.load(RUNS[name]).train.x)
    for key, values in found._asdict().items():
        if f"{name} {key}" in answers:
            np.testing.assert_allclose(values, answers[f"{name} {key}"], atol=1e-3)
    new = crn_keras.export.to_serving(model, f"{name}/serving")
    request = model.encoder.made_up_inputs(5)
    before, after = (LoadedVersion(folder).run(request) for folder in (new.with_name("1"), new))
    assert {*before, "unfamiliar"} == set(after)
    np.testing.assert_allclose(after["scores"], before["scores"], atol=1e-4)


@on_tensorflow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tuned-table", workflow.Settings(hidden_units=(8,), epochs=2)),
        ("tuned-columns", workflow.Settings(model="r2svm", depth=2)),
    ],
)
def test_a_search_resumes_on_its_own_data_only(name, settings, answers):
    path = Path(f"{name}.search.json")
    before = json.loads(path.read_text())["trials"]
    options = {
        "search": workflow.Search(trials=3, folds=2),
        "settings": settings,
        "overwrite": True,
    }
    with pytest.raises(ValueError, match="other data"):
        workflow.tune((answers["x"][:, 1], answers["y"]), name, **options)
    workflow.tune(RUNS[name], name, **options)
    *kept, _ = json.loads(Path(name, "run.json").read_text())["search"]["trials"]
    assert kept == before
    # The default is the one that the stored first trial stands for.
    default = json.loads(Path(f"{name}.search/search.json").read_text())["default"]["options"]
    assert all(default.get(key, value) == value for key, value in before[0]["values"].items())


@on_tensorflow
def test_a_stock_tuner_gives_back_its_best_model(answers):
    hypermodel = CRNHyperModel(3, certified_at=0.5, hidden_units=(8,))
    tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, 2, directory="tuner")
    scores = tuner.get_best_models()[0].predict(answers["x"], verbose=0)
    np.testing.assert_allclose(scores, answers["tuner scores"], atol=1e-4)
