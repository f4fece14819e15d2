"""The papers' data sets, from a folder or from tensorflow-datasets."""

import io
import re
import tarfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io.wavfile

from crn_keras import data
from crn_keras.data import Examples
from crn_keras.numerics import speech

# Training and test rows of the whole sets; for the spoken digits, recordings.
FULL_SIZES = {
    "cifar10": (50_000, 10_000),
    "cifar100": (50_000, 10_000),
    "fashion_mnist": (60_000, 10_000),
    "mit67": (5360, 1340),
    "mnist": (60_000, 10_000),
    "spoken-digits": (2700, 300),
    # About; it depends on how the frames were cut.
    "timit": (1_000_000, 50_000),
}
_RECORDING = re.compile(r"(\d)_[^_]+_(\d+)\.wav", re.IGNORECASE)
_TEST_INDICES = range(5)


class Split(NamedTuple):
    """Labelled rows. For speech, `recordings` numbers the one that each frame is from."""

    examples: Examples
    recordings: np.ndarray | None = None

    def first(self, count: int | None) -> Split:
        """Return the first rows, or the frames of the first recordings."""
        if count is None or count >= self.size:
            return self
        if self.recordings is not None:
            count = int(np.searchsorted(self.recordings, count))
            return Split(self.examples.take(np.arange(count)), self.recordings[:count])
        return Split(self.examples.take(np.arange(count)))

    @property
    def size(self) -> int:
        return len(self.examples) if self.recordings is None else int(self.recordings[-1]) + 1


def load(name: str, folder: Path | None) -> tuple[Split, Split]:
    """Return the training and the test split."""
    if folder is None:
        if name in ("mit67", "timit", "spoken-digits"):
            raise ValueError(f"The data set {name} is not downloaded. Pass its folder as --data.")
        return _both_splits(f"tfds:{name}")
    if not folder.exists():
        raise ValueError(f"There is no folder '{folder}'.")
    if name == "mit67":
        return _mit67(folder, "TrainImages.txt"), _mit67(folder, "TestImages.txt")
    if name == "spoken-digits":
        return _spoken_digits(folder)
    files = [folder] if folder.is_file() else [*folder.glob(f"{name}.npz")]
    files = files or sorted(folder.glob(f"{name}-*.npz"))
    if len(files) != 1:
        found = f"{len(files)} files {name}-*.npz" if files else "none"
        raise ValueError(f"Expected {name}.npz in '{folder}'. Found {found}.")
    train, test = _both_splits(files[0])
    return (_frames(train), _frames(test)) if name == "timit" else (train, test)


def _both_splits(source: Path | str) -> tuple[Split, Split]:
    splits = data.load(source)
    if splits.test is None:
        raise ValueError(f"'{source}' has no test split. Expected the arrays x_test and y_test.")
    return Split(splits.train), Split(splits.test)


def _frames(split: Split) -> Split:
    x, width = split.examples.x, speech.FRAMES_A_ROW * speech.VALUES_A_FRAME
    if x.shape[1:] == (speech.VALUES_A_FRAME,):
        x = speech.with_context(x[:])
    elif x[0].size != width:
        raise ValueError(
            f"Expected rows of {speech.VALUES_A_FRAME} MFCC values in the order of time, or of "
            f"{width} with their context. Received: shape={x.shape}"
        )
    return Split(Examples(x.reshape(len(x), -1), split.examples.labels))


def _mit67(folder: Path, listing: str) -> Split:
    """Read a list of `CLASS/FILE` lines. The classes' folders are in `Images`, or beside it."""
    children = {child.name.lower(): child for child in folder.iterdir()}
    if listing.lower() not in children:
        raise ValueError(f"Expected {listing} in '{folder}', beside the folder Images.")
    lines = children[listing.lower()].read_text(encoding="utf-8-sig").splitlines()
    names = sorted(line.strip().replace("\\", "/") for line in lines if line.strip())
    # Shuffled, so that the first rows are a fair subset.
    names = [names[i] for i in np.random.default_rng(0).permutation(len(names))]
    paths = [children.get("images", folder) / name for name in names]
    missing = [path for path in paths if not path.is_file()]
    if missing or not paths:
        problem = f"{len(missing)} missing images, such as '{missing[0]}'" if missing else "nothing"
        raise ValueError(f"'{folder / listing}' lists {problem}.")
    labels = np.array([path.parent.name for path in paths], object)
    return Split(Examples(np.array(paths, object), labels))


def _spoken_digits(folder: Path) -> tuple[Split, Split]:
    """Read `DIGIT_SPEAKER_INDEX.wav` files. Indices 0 to 4 are the test split."""
    recordings = sorted(
        (int(found[2]), name.lower(), found[1], content)
        for name, content in _files(folder)
        if (found := _RECORDING.fullmatch(name))
    )
    splits = []
    for is_test in (False, True):
        chosen = [item for item in recordings if (item[0] in _TEST_INDICES) == is_test]
        if not chosen:
            raise ValueError(
                f"Expected files named DIGIT_SPEAKER_INDEX.wav, with indices below and from 5, in "
                f"'{folder}' or in a spoken-digits.tar.* there. Found {len(recordings)}."
            )
        frames = [_recording_frames(name, content) for _, name, _, content in chosen]
        numbers = np.repeat(np.arange(len(frames)), list(map(len, frames)))
        digits = np.array([digit for _, _, digit, _ in chosen], object)
        splits.append(Split(Examples(np.concatenate(frames), digits[numbers]), numbers))
    return splits[0], splits[1]


def _files(folder: Path) -> Iterator[tuple[str, bytes]]:
    archives = [folder] if folder.is_file() else sorted(folder.glob("spoken-digits.tar*"))
    if not archives:
        files = (path for path in folder.rglob("*") if _RECORDING.fullmatch(path.name))
        yield from ((path.name, path.read_bytes()) for path in files)
        return
    try:
        with tarfile.open(archives[0]) as archive:
            for member in archive:
                if member.isfile() and (file := archive.extractfile(member)):
                    yield Path(member.name).name, file.read()
    except (tarfile.TarError, EOFError) as error:
        raise ValueError(f"Cannot read the archive '{archives[0]}': {error!r:.200}") from None


def _recording_frames(name: str, content: bytes) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore", category=scipy.io.wavfile.WavFileWarning):
            rate, samples = scipy.io.wavfile.read(io.BytesIO(content))
    except Exception as error:  # SciPy fails in several ways on a file that is cut short.
        raise ValueError(f"Cannot read the recording '{name}': {error}") from None
    mono = samples.mean(axis=1) if samples.ndim == 2 else samples
    return speech.with_context(speech.mfcc(mono, rate))
