import keras
import keras_tuner
import numpy as np
import pytest
from helpers import blobs, largest_hidden_norm

from crn_keras import certify
from crn_keras.layers import ContractiveDense
from crn_keras.tuning import CRNHyperModel, R2SVMHyperModel

TRAIN, VALIDATION = blobs(spread=0.7), blobs(600, spread=0.7, seed=1)
TUNERS = {
    "random": lambda *a, **k: keras_tuner.RandomSearch(*a, max_trials=2, seed=1, **k),
    "grid": lambda *a, **k: keras_tuner.GridSearch(*a, max_trials=2, **k),
    "bayesian": lambda *a, **k: keras_tuner.BayesianOptimization(
        *a, max_trials=3, num_initial_points=2, seed=1, **k
    ),
    "hyperband": lambda *a, **k: keras_tuner.Hyperband(*a, max_epochs=3, factor=3, seed=1, **k),
}
each_tuner = pytest.mark.parametrize(
    "name", ["random", *(pytest.param(name, marks=pytest.mark.slow) for name in [*TUNERS][1:])]
)


def searched(name, hypermodel, folder, hp=None, data=(TRAIN, VALIDATION), **options):
    tuner = TUNERS[name](hypermodel, hypermodel.objective, directory=folder, hyperparameters=hp)
    tuner.search(*data[0], validation_data=data[1], verbose=0, **options)
    trials = tuner.oracle.get_best_trials(100)
    assert {trial.status for trial in trials} == {"COMPLETED"}
    return tuner, list(zip(trials, tuner.get_best_models(100), strict=True))


@each_tuner
def test_a_crn_trials_score_is_that_of_the_model_returned(name, tmp_path):
    hp = keras_tuner.HyperParameters()
    hp.Choice("first_units", [8, 16])
    hp.Fixed("depth", 1)
    certified = name in ("grid", "hyperband")
    hypermodel = CRNHyperModel(3, certified_at=0.3 if certified else None)
    for trial, model in searched(name, hypermodel, tmp_path, hp, epochs=3)[1]:
        assert model.hidden_units in ((8,), (16,))
        assert largest_hidden_norm(model) <= 1 + 1e-5
        measured = model.evaluate(*VALIDATION, verbose=0, return_dict=True)
        assert trial.score == measured[hypermodel.objective.name.removeprefix("val_")]
        # The metric's allowance for rounding is the wider one, which can cost it a row.
        certificate = certify(model, VALIDATION[0])
        assert (
            -1e-6
            < certificate.accuracy(VALIDATION[1], 0.3 if certified else None) - trial.score
            < 0.004
        )


@each_tuner
def test_an_r2svm_trials_score_is_that_of_the_model_returned(name, tmp_path):
    hp = keras_tuner.HyperParameters()
    hp.Fixed("depth", 4)
    for trial, model in searched(name, R2SVMHyperModel(3), tmp_path, hp)[1]:
        assert trial.score == pytest.approx(
            np.mean(np.argmax(model(VALIDATION[0]), 1) == VALIDATION[1]), abs=1e-6
        )
        assert (
            model.stack.depth
            == trial.best_step + 1
            <= trial.hyperparameters.values.get("tuner/epochs", 4)
        )


@pytest.mark.slow
def test_the_space_follows_the_scale_of_the_data(tmp_path):
    found = []
    for scale in (1, 1024):
        data = [(scale * x, y) for x, y in (TRAIN, VALIDATION)]
        trial, model = searched(
            "random", CRNHyperModel(3, hidden_units=(8,)), tmp_path / str(scale), data=data
        )[1][0]
        found.append((trial.score, model.radius / scale))
    assert found[0] == pytest.approx(found[1], rel=1e-3)


def test_a_hinge_objective_searches_c():
    hp = keras_tuner.HyperParameters()
    CRNHyperModel(3, recipe="paper", hidden_units=(8,), activation="relu").build(hp)
    assert set(hp.values) == {"C", "learning_rate"}


def test_a_diverged_trial_does_not_end_the_search(tmp_path):
    hp = keras_tuner.HyperParameters()
    hp.Choice("learning_rate", [1e30, 1e-2])
    hypermodel = CRNHyperModel(3, recipe="paper", hidden_units=(8,), activation="relu", C=1.0)
    tuner = TUNERS["grid"](hypermodel, hypermodel.objective, directory=tmp_path, hyperparameters=hp)
    tuner.search(*TRAIN, validation_data=VALIDATION, verbose=0)
    assert [trial.status for trial in tuner.oracle.trials.values()] == ["FAILED", "COMPLETED"]


def test_a_search_without_validation_data_is_an_error(tmp_path):
    tuner = TUNERS["random"](R2SVMHyperModel(3), "val_accuracy", directory=tmp_path)
    with pytest.raises(ValueError, match="validation_data"):
        tuner.search(*TRAIN, verbose=0)


def test_each_trial_trains_its_own_copy_of_a_body(tmp_path):
    body = keras.Sequential([keras.Input((6,)), ContractiveDense(8, "maxmin")])
    before = body.get_weights()[0]
    for trial, model in searched("random", CRNHyperModel(3, body=body), tmp_path, epochs=2)[1]:
        assert set(trial.hyperparameters.values) == {"radius_share", "learning_rate"}
        assert model.evaluate(*VALIDATION, verbose=0)[1] == trial.score
    np.testing.assert_array_equal(body.get_weights()[0], before)


def test_a_tuners_own_batch_hook_sees_every_batch(tmp_path):
    seen = []

    class Watching(keras_tuner.RandomSearch):
        def on_batch_end(self, trial, model, batch, logs=None):
            seen.append(batch)

    tuner = Watching(CRNHyperModel(3, hidden_units=(4,)), "val_loss", 1, directory=tmp_path)
    tuner.search(*TRAIN, validation_data=VALIDATION, batch_size=40, verbose=0)
    assert seen == list(range(6))
