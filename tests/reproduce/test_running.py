import keras
import numpy as np
import pytest
from made_up_data import mit67_tree, recordings, stripes

from crn_keras import data, reproduce, zoo
from crn_keras.cli import main
from crn_keras.data import backbones
from crn_keras.reproduce import EXPERIMENTS, Size, features, running
from crn_keras.reproduce.experiments import Row
from crn_keras.reproduce.table import Table


@pytest.fixture(autouse=True)
def _small_features(monkeypatch):
    """Put average colours in the place of every backbone, and use few codes."""
    pixels = keras.Input((8, 8, 3))
    colours = keras.Model(pixels, 20 * keras.layers.GlobalAveragePooling2D()(pixels))
    monkeypatch.setattr(backbones, "load", lambda name: colours)
    make_coder = zoo.make_coder
    monkeypatch.setattr(zoo, "make_coder", lambda c, seed: make_coder(c | {"num_codes": 12}, seed))


def test_every_experiment_is_listed_and_made_of_presets(capsys):
    assert main(["reproduce"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(EXPERIMENTS)
    for experiment in EXPERIMENTS.values():
        assert len({row.label for row in experiment.rows}) == len(experiment.rows)
        for row in experiment.rows:
            preset = running._preset_of(row, Size())
            assert zoo.make_model(preset, num_classes=2).num_classes == 2


def test_the_table_has_mean_and_spread_beside_the_paper():
    results = {"CRN": [{"error": error} for error in (1.0, 2.0, 6.0)]}
    lines = str(Table(EXPERIMENTS["crn-table5"], [], results)).splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert ["CRN", "0.73", "3.00 +- 2.65", "3"] in cells
    assert ["Unconstrained, SVM", "0.83", "not run", "0"] in cells


def test_mit67_runs_and_says_what_was_reduced(tmp_path, capsys):
    flags = ["--seeds=1", "--shrink=64", "--epochs=20", "--only=crn,", f"--out={tmp_path / 'out'}"]
    assert main(["reproduce", "crn-table4", f"--data={mit67_tree(tmp_path)}", *flags]) == 0
    printed = capsys.readouterr().out
    assert "SUBSET: 24 training and 6 test rows, of 5,360 and 1,340." in printed
    assert "widths divided by 64" in printed and "REDUCED: 20 epochs" in printed
    assert printed.count("| 100.00") == 2


def test_a_run_that_diverges_is_reported_and_the_others_go_on(tmp_path, monkeypatch):
    rows = [Row("Wild", "crn-mit67", changes={"learning_rate": 1e20}), Row("Tame", "crn-mit67")]
    monkeypatch.setitem(EXPERIMENTS, "own", EXPERIMENTS["crn-table4"]._replace(rows=rows))
    size = Size(seeds=1, shrink=64, epochs=5)
    table = reproduce.run("own", tmp_path / "out", data=mit67_tree(tmp_path), size=size)
    assert ["diverged" in line for line in str(table).splitlines()[-2:]] == [True, False]


def test_options_are_tuned_without_the_test_rows(tmp_path, monkeypatch):
    calls = []

    def measure(preset, rows, *_):
        C, rate = preset.options["C"], preset.options["learning_rate"]
        calls.append((C, rate, len(rows.x) + len(rows.x_test)))
        return {"error": abs(np.log(C / 10)) + abs(np.log(rate / 0.09))}

    monkeypatch.setattr(running, "measure", measure)
    options = {"data": stripes(tmp_path, "mnist", 90), "only": ["SVM"], "size": Size(seeds=1)}
    reproduce.run("constraint-mnist", tmp_path, **options)
    *trials, (C, rate, rows) = calls
    assert (C, rate) == (10, 0.09) and rows > 90
    assert [trial[2] for trial in trials] == [90] * 7


def test_a_second_call_computes_only_what_is_new(tmp_path, monkeypatch):
    def run(seeds, rows=90):
        options = {"data": stripes(tmp_path, "cifar10", rows), "only": ["SVM, 50"]}
        return reproduce.run("r2svm-cifar10-few", tmp_path, size=Size(seeds), **options).results

    first, measured, measure = run(1), [], running.measure
    assert len(first) == 3 and all(runs[0]["accuracy"] == 100 for runs in first.values())
    monkeypatch.setattr(running, "measure", lambda *a: measured.append(a) or measure(*a))
    monkeypatch.setattr(features.FeatureStore, "_compute", lambda *_: 1 / 0)
    assert {label: runs[:1] for label, runs in run(2).items()} == first
    assert [(seed, len(rows.x)) for _, rows, seed, *_ in measured] == [(1, 75)] * 2
    with pytest.raises(ZeroDivisionError):
        run(1, rows=93)


def test_settings_are_compared_on_rows_that_nothing_has_learned_from(tmp_path, monkeypatch):
    seen, encoder_for = [], data.encoder_for
    monkeypatch.setattr(data, "encoder_for", lambda x, **o: seen.append(x) or encoder_for(x, **o))
    monkeypatch.setattr(running, "measure", lambda _, rows, *__: {"error": len(rows.x_test)})
    options = {"data": stripes(tmp_path, "cifar10", 90), "size": Size(1), "only": ["C = 10000"]}
    results = reproduce.run("crn-figure3", tmp_path / "out", **options).results
    assert [len(x) for x in seen] == [72] and results["C = 10000"][0]["error"] == 18


def test_speech_is_measured_by_frame_and_by_recording(tmp_path):
    options = {"data": recordings(tmp_path), "size": Size(1), "only": ["R2SVM"]}
    table = reproduce.run("r2svm-spoken-digits", tmp_path / "out", **options)
    ((found,),) = table.results.values()
    assert found["accuracy"] > 80 and found["recording accuracy"] == 100
    assert found["depth 5"] == pytest.approx(found["accuracy"], abs=1e-3)


def test_timit_takes_a_users_frames_and_states(tmp_path):
    states = np.repeat(np.tile([3, 90, 182], 4), 40)
    frames = np.random.default_rng(0).normal(size=(183, 39))[states]
    np.savez(tmp_path / "timit.npz", x_train=frames, y_train=states, x_test=frames, y_test=states)
    table = reproduce.run("r2svm-timit", tmp_path, data=tmp_path, size=Size(1), only=["Linear"])
    assert [runs[0]["accuracy"] > 85 for runs in table.results.values()] == [True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["table9"], "no experiment 'table9'"),
        (["crn-table2", "--seeds=0"], "seeds"),
        (["crn-table2", "--only=forest"], "No row of crn-table2"),
        (["r2svm-mnist", "--shrink=2"], "not CRNs"),
    ],
)
def test_mistakes_are_named_before_any_work(arguments, message, tmp_path, capsys):
    assert main(["reproduce", *arguments, f"--data={tmp_path}", f"--out={tmp_path / 'out'}"]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
