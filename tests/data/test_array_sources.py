import sys

import numpy as np
import pytest
from helpers import blobs

from crn_keras import data

X, Y = blobs(30)


def test_npz_with_one_hot_and_text_labels(tmp_path):
    np.savez(
        tmp_path / "a.npz",
        X_train=X,
        y_train=np.eye(3)[Y],
        x_test=X[:2],
        y_test=np.array(["007", "b"]),
    )
    splits = data.load(tmp_path / "a.npz")
    assert splits.train.labels.tolist() == list(map(str, Y))
    assert splits.test.labels.tolist() == ["007", "b"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X}, "named x_train"),
        ({"x_train": X}, "no labels"),
        ({"x_train": X, "y_train": Y[1:]}, "one label for each"),
        ({"x_train": np.where(X > 5, np.inf, X), "y_train": Y}, "infinite"),
        ({"x_train": X, "y_train": Y.astype(object)}, "allow_pickle=False"),
    ],
)
def test_bad_npz(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        data.load(tmp_path / "a.npz")


def test_libsvm_keeps_labels_as_typed_and_the_training_width(tmp_path):
    (tmp_path / "train").write_text("+1 1:0.5 3:2 # note\n\n-1 2:1\n")
    (tmp_path / "later").write_bytes(b"\r-1 2:7\r")
    splits = data.load(tmp_path / "train")
    assert splits.train.labels.tolist() == ["+1", "-1"]
    assert splits.train.x.tolist() == [[0.5, 0, 2], [0, 1, 0]]
    assert data.load(tmp_path / "later", like=splits.layout).train.x.tolist() == [[0, 7, 0]]


def test_a_libsvm_file_too_wide_to_hold_is_refused(tmp_path):
    (tmp_path / "wide").write_text("1 2000000000:1\n2 1:1\n")
    with pytest.raises(ValueError, match="limit"):
        data.load(tmp_path / "wide")


@pytest.mark.parametrize(
    ("x", "unit"),
    [
        (np.random.default_rng(0).integers(256, size=(200, 8, 8)), "pixels/255"),
        (np.random.default_rng(0).integers(256, size=(200, 64)), "pixels/255"),
        (np.random.default_rng(0).random((200, 8, 8)), "units of the model's input"),
        (X * np.logspace(-3, 3, 6), "standard deviations of the columns"),
    ],
)
def test_the_unit_of_an_array(x, unit):
    assert data.encoder_for(x).radius_unit == unit


def test_a_locally_prepared_tfds_set(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    import tensorflow_datasets as tfds

    class Shades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            kinds = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names=["dark", "light"]),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(kinds))

        def _split_generators(self, manager):
            return {"train": self._generate_examples(12), "test": self._generate_examples(4)}

        def _generate_examples(self, count):
            for row in range(count):
                yield (
                    row,
                    {
                        "image": np.full((4 + row, 6, 3), 255 * (row % 2), np.uint8),
                        "label": row % 2,
                    },
                )

    monkeypatch.setattr(
        sys.modules["tensorflow_datasets.core.utils.gcs_utils"], "_is_gcs_disabled", True
    )
    Shades(data_dir=tmp_path).download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    splits = data.load("tfds:shades")
    assert (len(splits.train), len(splits.test)) == (12, 4)
    brightness = data.encoder_for(splits.train.x).features(splits.test.x).mean(axis=(1, 2, 3))
    np.testing.assert_allclose(brightness, splits.test.labels == "light", atol=1e-5)
