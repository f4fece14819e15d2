import tarfile

import numpy as np
import pytest
import scipy.io.wavfile
from made_up_data import mit67_tree, recordings

from crn_keras.reproduce import datasets


def names(split):
    return [f"{path.parent.name}/{path.name}" for path in split.examples.x]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("/", "\\"),
        lambda text: "\n\n".join(f" {line} " for line in reversed(text.splitlines())),
    ],
)
def test_mit67_takes_the_images_of_its_lists(tmp_path, resave):
    listing = mit67_tree(tmp_path) / "TrainImages.txt"
    train, test = datasets.load("mit67", tmp_path)
    assert sorted(names(train)) == sorted(listing.read_text().split())
    assert (train.size, test.size) == (24, 6) and not set(names(train)) & set(names(test))
    assert train.examples.labels.tolist() == [name.split("/")[0] for name in names(train)]
    listing.write_bytes(resave(listing.read_text()).encode())
    listing.rename(tmp_path / "trainimages.TXT")
    assert names(datasets.load("mit67", tmp_path)[0]) == names(train)


def test_mit67_names_what_is_missing(tmp_path):
    (mit67_tree(tmp_path) / "Images" / "bakery" / "0.jpg").unlink()
    with pytest.raises(ValueError, match=r"1 missing images, such as .*bakery.0\.jpg"):
        datasets.load("mit67", tmp_path)
    with pytest.raises(ValueError, match=r"Expected TrainImages\.txt"):
        datasets.load("mit67", tmp_path / "Images")


def test_recordings_read_alike_from_an_archive_and_in_stereo(tmp_path):
    folder = recordings(tmp_path / "recordings")
    train, test = datasets.load("spoken-digits", folder)
    assert (train.size, test.size, train.examples.x.shape[1]) == (6, 10, 429)
    assert train.first(2).size == 2 and set(train.first(2).examples.labels) == {"0", "1"}
    for path in list(folder.iterdir()):
        rate, samples = scipy.io.wavfile.read(path)
        scipy.io.wavfile.write(path, rate, np.column_stack([samples, samples]) / np.float32(2**15))
        path.rename(path.with_suffix(".WAV"))
    with tarfile.open(tmp_path / "spoken-digits.tar.gz", "w:gz") as archive:
        archive.add(folder)
    again = datasets.load("spoken-digits", tmp_path)[0]
    np.testing.assert_allclose(again.examples.x, train.examples.x, atol=1e-4)


def test_a_damaged_recording_is_named(tmp_path):
    (recordings(tmp_path) / "1_ann_6.wav").write_bytes(b"RIFF")
    with pytest.raises(ValueError, match=r"recording '1_ann_6\.wav'"):
        datasets.load("spoken-digits", tmp_path)


def test_timit_frames_may_come_with_or_without_context(tmp_path):
    def load(x):
        y = np.arange(40) % 4
        np.savez(tmp_path / "timit.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        return datasets.load("timit", tmp_path)[0].examples.x

    frames = np.random.default_rng(0).random((40, 39), np.float32)
    rows = load(frames)
    np.testing.assert_array_equal(rows[20], frames[15:26].ravel())
    np.testing.assert_array_equal(load(rows.reshape(40, 11, 39)), rows)
    with pytest.raises(ValueError, match="39 MFCC values"):
        load(frames[:, :13])


@pytest.mark.parametrize(
    ("name", "folder", "message"),
    [("timit", None, "--data"), ("mnist", ".", "Expected mnist.npz"), ("mnist", "x", "no folder")],
)
def test_missing_data_is_named(tmp_path, name, folder, message):
    with pytest.raises(ValueError, match=message):
        datasets.load(name, folder and tmp_path / folder)
