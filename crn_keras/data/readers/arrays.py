"""Arrays of numbers: from memory, from `.npz` files, and those that scikit-learn bundles."""

import math
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from crn_keras.data import limits
from crn_keras.data.examples import Examples, Layout, Splits
from crn_keras.data.labels import labels_of_array
from crn_keras.numerics.blocks import RowStore, collect, first_non_finite_row, row_blocks
from crn_keras.plumbing.files import cache_folder

BUNDLED = ("breast_cancer", "digits", "iris", "wine")
# The endings of the arrays' names. The first of each kind that is there is taken.
_TRAINING, _HELD_OUT = ("train", ""), ("test", "val", "valid", "validation")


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
    """Read `x_train` or `x`, and perhaps `x_test`, each with its `y` if there is one."""
    with zipfile.ZipFile(path) as archive:
        keys = {re.sub(r"_|\.npy$", "", name.lower()): name for name in archive.namelist()}

        def first_of(endings: tuple[str, ...]) -> list[Examples]:
            for ending in endings:
                if x := keys.get(f"x{ending}"):
                    y = keys.get(f"y{ending}")
                    labels = _read_member(archive, y)[:] if y else None
                    return [
                        array_examples(_read_member(archive, x), labels, x.removesuffix(".npy"))
                    ]
            return []

        if not (parts := first_of(_TRAINING) + first_of(_HELD_OUT)):
            found = [name.removesuffix(".npy") for name in keys.values()]
            raise ValueError(f"expected arrays named x_train and y_train, found {found}")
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
