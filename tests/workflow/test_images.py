import base64
import io
import json
import re

import c_loader
import numpy as np
import pytest
from PIL import Image

from crn_keras import certify, workflow
from crn_keras.certification import minimum_norm_attack
from crn_keras.cli import main
from crn_keras.data import Examples, Splits
from crn_keras.workflow import Settings, auditions, image_candidates
from crn_keras.workflow.candidates import candidates
from crn_keras.workflow.fitting import Trainer
from crn_keras.workflow.folds import Folds
from crn_keras.workflow.search_folder import resumed
from crn_keras.workflow.searching import Space
from crn_keras.workflow.table_folds import Encodings

SIDE = 16
# Mirroring turns each of the first two into the other, and leaves the last two as they are.
SLANTED, UPRIGHT = (np.eye(4), np.eye(4)[::-1]), (np.eye(4)[[1] * 4], np.eye(4)[[1] * 4].T)


@pytest.fixture(autouse=True)
def _small_networks(monkeypatch):
    monkeypatch.setattr(image_candidates, "_SIZE", {"width": 16, "depth": 2})
    monkeypatch.setattr(auditions, "_ENOUGH_ROWS", 1)


def strokes(kinds, count):
    """One stroke an image, light or dark and anywhere, which a dense network is slow to learn."""
    random, y = np.random.default_rng(0), np.arange(count) % 2
    x = random.normal(128, 8, (count, SIDE, SIDE))
    for image, label, (row, column) in zip(x, y, random.integers(13, size=(count, 2)), strict=True):
        image[row : row + 4, column : column + 4] += random.choice([-90, 90]) * kinds[label]
    return x.astype(np.uint8), y.astype(str).astype(object)


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def shortlisted(x, y):
    encodings = Encodings(Examples(x, y), Settings(hidden_units=(16,)), None)
    return auditions.shortlist(candidates(encodings), encodings, Trainer())


@pytest.mark.slow
def test_files_of_slanted_strokes_get_an_unmirrored_convolution_and_true_radii(tmp_path):
    x, y = strokes(SLANTED, 600)
    for number, (pixels, label) in enumerate(zip(x, y, strict=True)):
        (folder := tmp_path / "images" / f"<{label}>").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(png(pixels))
    run = tmp_path / "run"
    options = ["--radius=0.05", "--hidden-units=16", "--epochs=15", f"--out={run}"]
    assert main(["train", str(tmp_path / "images"), *options]) == 0
    assert json.loads((run / "run.json").read_text())["chosen"]["mirror"] is False
    assert json.loads((run / "metrics.json").read_text())["certified_accuracy"]["0.05"] > 0.8

    page, model = (run / "examples.html").read_text(), workflow.open_run(run).model
    assert "data:image/png" not in (run / "report.html").read_text()
    assert "&lt;0&gt;" in page and "<0>" not in page
    radii, distances = (
        np.float64(re.findall(rf"{words} ([\d.e-]+)<", page)) for words in ("radius", "distance")
    )
    assert len(radii) == 8 and (radii <= distances).all()
    shown = np.array([*map(base64.b64decode, re.findall(r'png;base64,([^"]+)', page))], object)
    pixels = model.encoder.features(shown[:24]).reshape(8, 3, -1)
    np.testing.assert_allclose(certify(model, shown[:24:3]).radius, radii, rtol=0.01)
    apart = np.linalg.norm(pixels[:, 0] - pixels[:, 1], axis=1)
    np.testing.assert_allclose(apart, distances, atol=0.01)

    if c_loader.AVAILABLE:
        found = minimum_norm_attack(model, x[:8], steps=4).example[..., 0]
        beyond = np.round(x[:8] + 1.5 * (255 * found - x[:8])).clip(0, 255).astype(np.uint8)
        files = np.array([*map(png, x[:8]), *map(png, beyond)], object)
        served = c_loader.run_in_c_loader(run / "serving/1", {"features": files})
        changed = np.not_equal(*np.reshape(served["class_id"], (2, 8)))
        moved = np.linalg.norm((beyond / 255 - x[:8] / 255).reshape(8, -1), axis=1)
        assert changed.any() and (moved >= served["radius"][:8])[changed].all()


def test_upright_strokes_are_mirrored():
    (preset,) = shortlisted(*strokes(UPRIGHT, 600))
    assert preset.body["mirror"]


def test_what_a_dense_network_gets_right_is_left_to_it():
    x, y = strokes(UPRIGHT, 100)
    presets = shortlisted(x + 30 * (y == "1").astype(np.uint8)[:, None, None], y)
    assert presets and not any(preset.body for preset in presets)


def test_a_search_starts_at_the_default_and_its_highest_rate_trains():
    folds = Folds(Examples(*strokes(UPRIGHT, 200)), Settings(), None)
    default = image_candidates.image_network(folds, None, 10)
    space = Space(default, ["epochs"], False, 0.01, None)
    hp = space.at_default()
    assert space.preset_at(hp.values) == default
    highest = {p.name: p.max_value for p in hp.space if p.name == "learning_rate"}
    space = space._replace(default=default._replace(fit={**default.fit, "epochs": 3}))
    scores = space.score(folds.validation[:1], Trainer(), hp.values | highest)
    assert 0.3 < scores["certified_accuracy"] <= scores["accuracy"]


def files(count, *sizes):
    each = [png(np.full(size, 9 * number, np.uint8)) for number, size in enumerate(sizes)]
    labels = (np.arange(count) % 2).astype(str).astype(object)
    return Examples(np.resize(np.array(each, object), count), labels)


@pytest.mark.parametrize(
    ("sizes", "settings", "expected"),
    [
        ([(28, 28)], {}, (28, 28, 1)),
        ([(20, 20), (24, 24)], {}, (32, 32, 1)),
        ([(300, 400, 3), (300, 400), (90, 90)], {}, (112, 144, 3)),
        ([(96, 96)], {}, (96, 96, 1)),
        ([(96, 96)], {"model": "r2svm"}, (32, 32, 1)),
        ([(28, 28)], {"image_size": (12, 20)}, (12, 20, 1)),
    ],
)
def test_the_size_of_images(sizes, settings, expected):
    assert Folds(files(6, *sizes), Settings(**settings), None).final.x.shape[1:] == expected


def test_many_images_get_fewer_pixels(monkeypatch):
    monkeypatch.setattr("crn_keras.data.encoders.images._PIXELS_IN_ALL", 6 * 48**2)
    assert Folds(files(6, (200, 200)), Settings(), None).encoder.shape == (48, 48, 1)


def test_arrays_are_resized_only_on_request():
    examples = Examples(np.full((6, 80, 80), 200, np.uint8), files(6, (1, 1)).labels)
    for size, expected in ((None, (80, 80)), (8, (8, 8, 1))):
        assert Folds(examples, Settings(image_size=size), None).final.x.shape[1:] == expected


@pytest.mark.parametrize(
    ("option", "message"), [("0", "image_size"), ("9999", "at most 512"), ("8", "Expected images")]
)
def test_sizes_that_cannot_apply_are_refused(option, message, tmp_path, capsys):
    np.savez(tmp_path / "a.npz", x_train=np.eye(20), y_train=np.arange(20) % 2)
    options = [f"--image-size={option}", f"--out={tmp_path / 'run'}"]
    assert main(["train", str(tmp_path / "a.npz"), *options]) == 1
    assert message in capsys.readouterr().err


def test_a_search_that_began_at_32_pixels_goes_on_at_32(tmp_path):
    splits = Splits(files(10, (80, 80), (72, 72)))
    assert resumed(tmp_path / "run", splits, Settings()).image_size is None
    (tmp_path / "run.search.json").write_text('{"format_version": 1}')
    assert resumed(tmp_path / "run", splits, Settings()).image_size == (32, 32)
