import numpy as np
import pytest
from helpers import blobs, largest_hidden_norm

import crn_keras
from crn_keras import zoo
from crn_keras.certification import minimum_norm_attack
from crn_keras.zoo.cards import TRAINED

TRAINED_NAMES = zoo.list_presets(trained=True)


def drawn_digits():
    """Return a one, a seven and a zero, drawn in strokes as MNIST's are."""
    images = np.zeros((3, 28, 28), np.uint8)
    images[0, 4:24, 13:16] = 255
    images[1, 7:10, 6:21] = 255
    for row in range(8, 26):
        images[1, row, (column := 22 - row // 2) : column + 3] = 255
    rows, columns = np.ogrid[:28, :28]
    images[2, abs(np.hypot((rows - 14) / 8.5, (columns - 14) / 6.5) - 1) < 0.2] = 255
    return images


def drawn_scenes():
    """Return an aeroplane in the sky, a ship at sea and a deer on grass."""
    plane, ship, deer = images = np.zeros((3, 32, 32, 3), np.uint8)
    plane[:], ship[:18], ship[18:] = (120, 170, 240), (190, 210, 235), (20, 70, 130)
    plane[14:18, 4:28] = plane[8:24, 14:18] = 70
    ship[14:20, 6:26], ship[9:14, 13:20], deer[:] = 30, 245, (70, 130, 50)
    deer[12:20, 8:24] = deer[20:28, 9:11] = deer[20:28, 21:23] = deer[7:13, 21:26] = (140, 95, 50)
    return images


def test_every_preset_makes_its_model_for_other_classes():
    for name in zoo.PRESETS:
        assert zoo.from_preset(name, load_weights=False, num_classes=3).num_classes == 3


@pytest.mark.parametrize("name", ["crn-cifar10-c-0.0001", "crn-cifar100"])
def test_the_papers_hardest_presets_do_not_diverge(name):
    x, y = blobs(1000, 200, zoo.PRESETS[name].num_classes)
    model = zoo.from_preset(name, hidden_units=(128, 128))
    losses = model.fit(3 * np.maximum(x, 0), y, epochs=4, batch_size=64, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_six_models_ship_within_8_mb_each():
    assert len(TRAINED_NAMES) == 6
    assert max(path.stat().st_size for path in TRAINED.iterdir()) < 8e6
    for name in TRAINED_NAMES:
        card = zoo.card(name)
        assert f"--preset {name}" in card["command"]
        assert card["accuracy"] > card["certified_accuracy"][str(card["radius"])] > 0.6


@pytest.mark.parametrize("name", TRAINED_NAMES)
def test_a_trained_model_is_contractive_and_tells_its_classes(name):
    model = zoo.load_trained(name)
    assert largest_hidden_norm(model.classifier) <= 1 + 1e-5
    if name.startswith("mnist"):
        images, expected = drawn_digits(), [1, 7, 0]
    elif name.startswith("cifar10"):
        images, expected = drawn_scenes(), [0, 8, 4]
    else:
        images, expected = np.zeros((2, 28, 28), np.uint8), [1, 8]
        # A pair of trousers and a bag.
        images[0, :8, 9:19] = images[0, :, 9:13] = images[0, :, 15:19] = images[1, 8:22] = 200
    certificate = crn_keras.certify(model, images)
    assert certificate.label.tolist() == expected
    assert certificate.unit == "pixels/255" and certificate.radius.min() > 0.1


def test_an_attack_needs_more_than_a_trained_models_radius():
    model, x = zoo.from_preset("mnist-radius-1.0"), drawn_digits() / np.float32(255)
    radius, distance = crn_keras.certify(model, x).radius, minimum_norm_attack(model, x).distance
    assert (radius <= distance).all() and (distance < 2 * radius).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: zoo.from_preset("mnist-radius-1"), "nearest: mnist-radius-1.0"),
        (lambda: zoo.from_preset("mnist-radius-1.0", num_classes=3), "load_weights=False"),
        (lambda: zoo.load_trained("crn-mnist"), "has no trained weights"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
