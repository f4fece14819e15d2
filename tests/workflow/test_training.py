import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from sklearn.datasets import make_moons

from crn_keras import certify, workflow
from crn_keras.certification import minimum_norm_attack
from crn_keras.data import Examples, Splits
from crn_keras.workflow import plots
from crn_keras.workflow.splitting import hold_out


def examples(x, y):
    return Examples(x, y.astype(str).astype(object))


@pytest.mark.parametrize("model", ["crn", "r2svm"])
def test_probabilities_are_calibrated_on_overlapping_classes(model):
    train, test = (examples(*blobs(rows, spread=0.5, seed=rows)) for rows in (900, 6000))
    settings = workflow.Settings(
        model=model, **({"epochs": 20} if model == "crn" else {"depth": 2})
    )
    metrics = workflow.evaluate(workflow.fit_predictor(train, settings), test)
    assert 0.5 < metrics["accuracy"] < 0.9
    assert metrics["calibration_error"] < 0.05


@pytest.mark.slow
def test_columns_of_noise_cost_little_and_certificates_still_hold():
    def noisy_moons(rows, seed):
        x, y = make_moons(rows, noise=0.1, random_state=seed)
        return examples(np.hstack([x, np.random.default_rng(seed).standard_normal((rows, 30))]), y)

    model, test = workflow.fit_predictor(noisy_moons(600, 0)), noisy_moons(1000, 1)
    assert workflow.evaluate(model, test)["accuracy"] > 0.93
    assert (certify(model, test.x).radius <= minimum_norm_attack(model, test.x).distance).all()


def test_test_rows_do_not_shape_the_model(tmp_path):
    x, y = blobs(90)
    scores = []
    for name, test_x in (("a", x[:30]), ("b", 100 * x[30:60])):
        workflow.train(
            Splits(examples(x, y), examples(test_x, y[:30])),
            tmp_path / name,
            settings=workflow.Settings(epochs=3),
        )
        scores.append(workflow.open_run(tmp_path / name).model.predict(x, verbose=0))
    np.testing.assert_array_equal(*scores)


def test_a_dataframe_with_a_class_of_one_row(tmp_path):
    x, y = make_moons(200, noise=0.05, random_state=0)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "moon": np.where(np.arange(200) == 0, 7, y)})
    assert workflow.train(table, tmp_path / "run", label="moon")["accuracy"] > 0.95
    model = workflow.open_run(tmp_path / "run").model
    assert model.class_names == ("0", "1", "7")
    assert model.evaluate(table, table["moon"], verbose=0, return_dict=True)["accuracy"] > 0.95
    assert "Decision boundary" in (tmp_path / "run/examples.html").read_text(encoding="utf-8")


def test_a_fifth_of_each_class_is_held_out():
    train, test = hold_out(
        examples(np.arange(61)[:, None], np.repeat([0, 1, 2], [50, 10, 1])), seed=0
    )
    assert sorted(test.labels) == ["0"] * 10 + ["1"] * 2
    assert sorted([*train.x.ravel(), *test.x.ravel()]) == list(range(61))


def test_the_certified_curve_counts_only_right_rows():
    figure = plots.certified_accuracy(
        np.array([True, True, False, True]), np.array([1.0, 2, 3, 0]), "m"
    )
    radii, shares = figure.axes[0].lines[0].get_data()
    np.testing.assert_array_equal(shares, ((radii < 1) * 1 + (radii < 2)) / 4)
