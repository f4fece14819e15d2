"""Sources whose rows are arrays or images."""

import io
import math
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crn_keras.data import limits
from crn_keras.data.delimited import open_text
from crn_keras.data.examples import Examples, Layout, Splits
from crn_keras.data.labels import labels_of_array
from crn_keras.numerics.blocks import RowStore, collect, first_non_finite_row, row_blocks
from crn_keras.plumbing.files import cache_folder

BUNDLED = ("breast_cancer", "digits", "iris", "wine")
IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".webp")
_OTHER_IMAGE_SUFFIXES = (".avif", ".heic", ".tif", ".tiff")
_LIBSVM_LINE = re.compile(r"\s*[+-]?[\d.]+(\s+\d+:\S+)+\s*(#.*)?")


def array_examples(x: RowStore, y: np.ndarray | None, name: str = "the features") -> Examples:
    if x.ndim < 2 or not x.size or x.dtype.kind not in "biuf":
        raise ValueError(f"expected rows of numbers in {name}, found {x.dtype} of shape {x.shape}")
    if (row := first_non_finite_row(x)) is not None:
        raise ValueError(f"row {row} of {name} has an infinite value or NaN")
    return Examples(x, None if y is None else labels_of_array(y, len(x)))


def read_bundled(name: str) -> Splits:
    """Return one of scikit-learn's small data sets."""
    import sklearn.datasets

    bunch = getattr(sklearn.datasets, f"load_{name}")()
    labels = bunch.target_names[bunch.target]
    if name == "digits":
        return Splits(array_examples(bunch.data, labels))
    table = pd.DataFrame(bunch.data, columns=list(map(str, bunch.feature_names)))
    layout = Layout("target", (*table, "target"))
    return Splits(Examples(table, labels_of_array(labels, len(table))), layout=layout)


def read_npz(path: Path) -> Splits:
    """Read `x_train`, `y_train` and perhaps `x_test`, `y_test`; or `x` and perhaps `y`."""
    with zipfile.ZipFile(path) as archive:
        keys = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
        parts = [
            array_examples(
                _read_member(archive, keys[x]),
                _read_member(archive, keys[y])[:] if y in keys else None,
                x,
            )
            for x, y in (("x_train", "y_train"), ("x_test", "y_test"), ("x", "y"))
            if x in keys
        ]
    if not parts:
        raise ValueError(f"expected arrays named x_train and y_train, found {list(keys)}")
    return Splits(parts[0], parts[1] if len(parts) > 1 else None)


def _read_member(archive: zipfile.ZipFile, name: str) -> RowStore:
    """Return an array of an `.npz` file; a large one is unpacked to a scratch file."""
    size, npy = archive.getinfo(name).file_size, np.lib.format
    with archive.open(name) as file:
        if size > limits.STREAMED_FROM_BYTES and npy.read_magic(file) == (1, 0):
            shape, by_columns, dtype = npy.read_array_header_1_0(file)
            if len(shape) > 1 and dtype.kind in "biuf" and not by_columns:
                free = shutil.disk_usage(cache_folder()).free
                limits.refuse_above(free, size, f"bytes to unpack into {cache_folder()}")
                width = math.prod(shape[1:])
                counts = (rows.stop - rows.start for rows in row_blocks(shape[0], width, 2**21))
                blocks = (
                    np.frombuffer(file.read(n * width * dtype.itemsize), dtype).reshape(
                        n, *shape[1:]
                    )
                    for n in counts
                )
                return collect(blocks, most_bytes=0)
        limits.refuse_above(limits.MAX_FILE_BYTES, size, "bytes once unpacked")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def is_libsvm(head: str) -> bool:
    lines = [line for line in head[:100_000].splitlines()[:20] if line.strip()]
    return any(_LIBSVM_LINE.fullmatch(line) for line in lines)


def read_libsvm(path: Path, encoding: str, known: Layout | None) -> Splits:
    from sklearn.datasets import load_svmlight_file

    with open_text(path, encoding, newline=None) as file:
        lines = [line for line in file if line.partition("#")[0].strip()]
    sparse = load_svmlight_file(io.BytesIO("".join(lines).encode()), zero_based=True)[0]
    # The library reads labels as floats, which loses their spelling.
    labels = np.array([line.split(None, 1)[0] for line in lines], object)
    uses_zero = bool((sparse.indices == 0).any())
    first = known.first_index if known else int(not uses_zero)
    if first and uses_zero:
        raise ValueError("it uses feature index 0, but the model's features start at 1")
    width = known.width if known and known.width else sparse.shape[1] - first
    limits.refuse_above(limits.MAX_VALUES, sparse.shape[0] * width, "values as a dense matrix")
    # The format leaves out zeros, so a file can be narrower or wider than the training one.
    sparse.resize((sparse.shape[0], first + width))
    x = _exact_in_least_room(sparse[:, first:]).toarray()
    return Splits(array_examples(x, labels), layout=Layout(first_index=first, width=width))


def _exact_in_least_room(sparse: Any) -> Any:
    """Counts and flags fit float32, which halves the dense matrix. Other values keep every bit."""
    with np.errstate(over="ignore"):
        narrow = sparse.astype(np.float32)
    return narrow if np.array_equal(narrow.data, sparse.data) else sparse


def read_image_folder(folder: Path) -> Splits:
    """Read one subfolder a class, or `train` and `test` folders of those, or unlabelled images."""
    subfolders = {child.name.lower(): child for child in _visible(folder) if child.is_dir()}
    if "train" in subfolders and any(child.is_dir() for child in _visible(subfolders["train"])):
        held_out = [
            subfolders[name] for name in ("test", "val", "validation") if name in subfolders
        ]
        test = read_image_folder(held_out[0]).train if held_out else None
        return Splits(read_image_folder(subfolders["train"]).train, test)
    paths = _image_files(folder)
    if not paths:
        raise ValueError(f"it holds no images ({', '.join(IMAGE_SUFFIXES)})")
    parts = [path.relative_to(folder).parts for path in paths]
    labels = np.array([part[0] if len(part) > 1 else "" for part in parts], object)
    return Splits(Examples(np.array(paths, object), labels if labels.any() else None))


def _visible(folder: Path) -> list[Path]:
    return sorted(
        child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX"))
    )


def _image_files(folder: Path, depth: int = 8) -> list[Path]:
    found = []
    for child in _visible(folder):
        if child.is_dir():
            found += _image_files(child, depth - 1) if depth else []
        elif child.suffix.lower() in IMAGE_SUFFIXES:
            found.append(child)
        elif child.suffix.lower() in _OTHER_IMAGE_SUFFIXES:
            raise ValueError(
                f"'{child}' is in a format that TensorFlow cannot decode; save it as PNG"
            )
    return found


def read_tfds(name: str) -> Splits:
    """Read a tensorflow-datasets classification set, downloading it if it is not prepared."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise ValueError("this needs tensorflow-datasets: install crn-keras with [tfds]") from None

    try:
        builder = tfds.builder(name)
        builder.download_and_prepare()
    except (tfds.core.DatasetNotFoundError, tfds.download.DownloadError) as error:
        raise ValueError(str(error).strip().splitlines()[0]) from None
    info = builder.info
    x_key, y_key = _supervised_keys(info, tfds.features)
    feature, names = info.features[x_key], np.array(info.features[y_key].names, object)
    # Images of mixed sizes stay encoded, like files.
    encoded = isinstance(feature, tfds.features.Image) and None in feature.shape
    decoders = {x_key: tfds.decode.SkipDecoding()} if encoded else None

    def read(split: str) -> Examples | None:
        if not (encoded or isinstance(feature, tfds.features.FeaturesDict)):
            values = info.splits[split].num_examples * math.prod(n or 1 for n in feature.shape)
            limits.refuse_above(limits.MAX_VALUES, values, "values")
        limits.refuse_above(limits.MAX_FILE_BYTES, info.splits[split].num_bytes, "bytes")
        rows = builder.as_dataset(split, decoders=decoders).map(
            lambda row: (row[x_key], row[y_key])
        )
        x, y = next(rows.batch(info.splits[split].num_examples).as_numpy_iterator())
        if (y < 0).all():
            return None
        labels = np.where(y < 0, "", names[y])
        if isinstance(x, dict):
            columns = {
                k: np.char.decode(v.astype("S")) if v.dtype == object else v for k, v in x.items()
            }
            return Examples(pd.DataFrame(columns), labels)
        return Examples(x, labels) if encoded else array_examples(x, labels)

    training = "train" if "train" in info.splits else next(iter(info.splits))
    held_out = (
        read(split) for split in ("test", "validation") if split in set(info.splits) - {training}
    )
    train = read(training)
    if train is None:
        raise ValueError(f"its split '{training}' has no labels")
    return Splits(train, next(filter(None, held_out), None))


def _supervised_keys(info: Any, kinds: Any) -> tuple[str, str]:
    keys = info.supervised_keys
    if not keys:
        labels = [key for key, kind in info.features.items() if isinstance(kind, kinds.ClassLabel)]
        inputs = [
            key for key, kind in info.features.items() if key not in labels and kind.shape != ()
        ]
        keys = (*inputs, *labels) if len(inputs) == len(labels) == 1 else ()
    named = len(keys) == 2 and all(isinstance(key, str) for key in keys)
    if not (named and isinstance(info.features[keys[1]], kinds.ClassLabel)):
        raise ValueError(
            f"expected one input and one class label, found {list(info.features.keys())}"
        )
    return keys
