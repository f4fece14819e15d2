import c_loader
import keras
import numpy as np
import pytest
from PIL import Image

from crn_keras import certify, data, workflow
from crn_keras.data import backbones
from crn_keras.data.encoders import ImageEncoder
from crn_keras.export import to_serving

FORMS = [
    ("L", "png"),
    ("RGB", "JPG"),
    ("RGBA", "png"),
    ("P", "gif"),
    ("RGB", "bmp"),
    ("LA", "png"),
    ("P", "png"),
    ("RGB", "webp"),
]


@pytest.fixture
def folder(tmp_path):
    for name, shade in (("dark", 40), ("light", 210)):
        (tmp_path / "images" / name).mkdir(parents=True)
        for number, (mode, suffix) in enumerate(FORMS):
            image = Image.new("L", (20 + number, 90 - number), shade + number).convert(mode)
            image.save(tmp_path / "images" / name / f"{number}.{suffix}")
    (tmp_path / "images" / "dark" / "Thumbs.db").write_text("not an image")
    return tmp_path / "images"


@pytest.fixture
def small_backbone(tmp_path, monkeypatch):
    """Stands in for a download; the real ones are compared in benchmarks/backbones.py."""
    pixels = keras.Input((16, 16, 3))
    network = keras.Model(pixels, keras.layers.Flatten()(keras.layers.Conv2D(5, 16)(pixels)))
    monkeypatch.setitem(backbones.BACKBONES, "small", None)
    monkeypatch.setattr(backbones, "load", lambda name: network)
    monkeypatch.setattr(backbones, "import_keras_hub", lambda: None)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    return network


def test_every_mode_and_size_decodes_to_its_shade(folder):
    rows = data.load(folder).train
    pixels = data.encoder_for(rows.x).features(rows.x)
    assert rows.labels.tolist() == ["dark"] * 8 + ["light"] * 8
    assert pixels.shape == (16, 32, 32, 3)
    np.testing.assert_allclose(255 * pixels.mean(axis=(1, 2, 3)), np.r_[40:48, 210:218], atol=1.5)


@pytest.mark.parametrize("keep", [10, 60])
def test_an_unreadable_image_is_named(folder, keep):
    path = folder / "light" / "2.png"
    path.write_bytes(path.read_bytes()[:keep])
    paths = data.load(folder).train.x
    with pytest.raises(ValueError, match=r"light.2\.png"):
        data.encoder_for(paths).features(paths)


def test_features_are_cached_by_content(folder, small_backbone, monkeypatch):
    paths = data.load(folder).train.x
    encoder = data.encoder_for(paths, backbone="small")
    first = encoder.features(paths[:5])
    decoded, decode = [], type(encoder)._checked_pixels
    monkeypatch.setattr(
        type(encoder),
        "_checked_pixels",
        lambda self, batch, contents: decoded.extend(batch) or decode(self, batch, contents),
    )
    paths[0] = paths[0].rename(paths[0].with_name("renamed.png"))
    np.testing.assert_array_equal(encoder.features(paths)[:5], first)
    assert set(decoded) == set(paths[5:])
    small_backbone.layers[1].bias.assign_add(np.ones(5, "float32"))
    np.testing.assert_allclose(encoder.features(paths[:5]), first + 1, atol=1e-5)


@pytest.mark.skipif(not c_loader.AVAILABLE, reason="needs TensorFlow's Linux library")
@pytest.mark.parametrize("backbone", [None, "small"])
def test_the_export_takes_encoded_images_and_survives_a_bad_one(
    folder, small_backbone, backbone, tmp_path
):
    rows = data.load(folder).train
    model = workflow.fit_predictor(
        rows, workflow.Settings(model="linear-svm", C=1.0, backbone=backbone)
    )
    model.save(tmp_path / "model.keras")
    encoded = np.array([b"not an image", *(path.read_bytes() for path in rows.x)], object)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    served = c_loader.run_in_c_loader(
        to_serving(loaded, tmp_path / "serving"), {"features": encoded}
    )
    assert served["label"] == ["", *rows.labels]
    np.testing.assert_allclose(served["scores"][1:], model(rows.x), atol=1e-4)
    assert ("not hold for pixels" in certify(model, rows.x).unit) == bool(backbone)


def test_cubic_resize_is_the_identity_at_equal_size_and_has_known_half_way_weights():
    np.testing.assert_allclose(backbones.cubic_resize_matrix(5, 5), np.eye(5), atol=1e-12)
    np.testing.assert_allclose(
        backbones.cubic_resize_matrix(8, 4)[1, 1:5], np.array([-3, 19, 19, -3]) / 32
    )


@pytest.mark.parametrize("white", [1.0, 255.0])
@pytest.mark.filterwarnings("ignore:This model takes pixels")
def test_an_images_scale_is_that_of_training_whatever_is_beside_it(white, small_backbone):
    pixels = np.random.default_rng(0).integers(256, size=(6, 16, 16, 3), dtype=np.uint8)
    pixels[0], pixels[1] = pixels[0] % 2, 255 * (pixels[1] % 2)
    floats = pixels * (white / 255)
    encoder = data.encoder_for(floats, backbone="small")
    encoder = type(encoder).from_config(encoder.get_config())
    expected = encoder.network(pixels / 255)
    for rows in (floats, pixels):
        alone = np.concatenate([encoder.features(row[None]) for row in rows])
        np.testing.assert_allclose([alone, encoder.features(rows)], [expected] * 2, atol=1e-4)
    with pytest.raises(ValueError, match=f"from 0 to {white:g}"):
        encoder.features(2 * floats)


def test_a_backbone_of_format_1_takes_either_scale(small_backbone):
    pixels = np.random.default_rng(0).random((2, 16, 16, 3))
    config = data.encoder_for(pixels, backbone="small").get_config()
    del config["white"]
    encoder = ImageEncoder.from_config(config)
    features = encoder.features(np.concatenate([pixels, 255 * pixels]))
    np.testing.assert_allclose(features, np.tile(encoder.network(pixels), (2, 1)), atol=1e-4)


def test_fractions_given_to_a_model_of_files_get_a_warning():
    with pytest.warns(UserWarning, match="0 to 255"):
        assert ImageEncoder((2, 2, 1)).features(np.full((1, 2, 2), 0.51)).max() < 0.01
