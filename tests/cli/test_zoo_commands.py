import json

import c_loader
import numpy as np
import pytest
from helpers import crn

from crn_keras import certify, workflow, zoo
from crn_keras.cli import serve

NAME = "mnist-radius-1.0"


@pytest.fixture
def bars(tmp_path):
    """Noisy images with an upright bar, labelled 1, or a lying one, labelled 7."""
    x, y = np.random.default_rng(0).integers(20, size=(120, 28, 28), dtype=np.uint8), [1, 7] * 60
    x[::2, 4:24, 13:16] = x[1::2, 7:10, 5:23] = 255
    np.savez(tmp_path / "bars.npz", x_train=x, y_train=y, x_test=x[:20:2], y_test=y[:20:2])
    return tmp_path / "bars.npz"


def test_the_list_and_a_card(capsys):
    assert crn("zoo") == 0
    listed = capsys.readouterr().out
    assert all(f"  {name} " in listed for name in zoo.PRESETS)
    assert listed.count("% certified at radius") == 6
    assert crn("zoo", NAME) == 0
    assert json.loads(capsys.readouterr().out)["card"] == zoo.card(NAME)
    assert crn("zoo", "mnist") == 1
    assert "There is no preset 'mnist'" in capsys.readouterr().err


def test_a_trained_name_stands_for_a_run(bars, capsys):
    assert crn("evaluate", NAME, bars, "--json") == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert crn("predict", NAME, bars) == 0
    assert [line[0] for line in capsys.readouterr().out.splitlines()[1:]] == ["1"] * 10


@pytest.mark.skipif(not c_loader.AVAILABLE, reason="needs TensorFlow's Linux library")
def test_a_trained_model_is_served_without_training(bars):
    base, x = serve._exported_preset(NAME), np.load(bars)["x_test"].astype(np.float32)
    assert serve._exported_preset(NAME) == base and [path.name for path in base.iterdir()] == ["1"]
    served = c_loader.run_in_c_loader(base / "1", {"features": x})
    assert served["label"] == ["1"] * 10
    radii = certify(zoo.from_preset(NAME), x / 255).radius
    np.testing.assert_allclose(served["radius"], radii, rtol=1e-2)


@pytest.mark.parametrize(
    ("preset", "flags", "expected"),
    [
        (NAME, ["--epochs=8", "--hidden-units=16"], {"radius": 1.25, "hidden_units": (16,)}),
        ("crn-mnist", ["--epochs=8", "--hidden-units=16"], {"recipe": "paper", "C": 1}),
        ("r2svm-mnist", ["--codes=8", "--depth=2", "--C=1"], {"width": 0, "depth": 2}),
    ],
)
def test_training_from_a_preset(bars, tmp_path, preset, flags, expected):
    assert crn("train", bars, "--preset", preset, "--out", tmp_path / "run", *flags) == 0
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["accuracy"] == 1
    model = workflow.open_run(tmp_path / "run").model
    assert expected.items() <= model.classifier.get_config().items()
    assert ("small-cnn" in model.radius_unit) == (preset == "crn-mnist")


def test_a_preset_of_another_model_is_refused(tmp_path, capsys):
    assert crn("train", "iris", "--preset", NAME, "--model", "dcn", "--out", tmp_path / "r") == 1
    assert "is a crn, not a dcn" in capsys.readouterr().err
