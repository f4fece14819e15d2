"""One door to every kind of data."""

import contextlib
import dataclasses
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crn_keras.data import array_sources, delimited, limits, parquet
from crn_keras.data.examples import Examples, Layout, Splits
from crn_keras.data.labels import label_column, labels_of_column
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.numerics.blocks import as_rows

_SPREADSHEETS = (".ods", ".xls", ".xlsx")


@dataclasses.dataclass(frozen=True)
class _Table:
    read: Callable[[], Iterator[pd.DataFrame]]
    has_header: bool = True
    is_large: bool = False
    default_label: str | None = None


def load(
    source: Any,
    label: str | int | None = None,
    *,
    encoding: str = "utf-8",
    like: Layout | None = None,
) -> Splits:
    """Read labelled data. Rows without a label are left out, and large features stay on disk.

    Args:
        source: A CSV, TSV, Parquet, ARFF, LIBSVM or `.npz` file; a folder of Parquet shards, or
            with one folder of images a class; `"tfds:NAME"`; `"digits"`, `"iris"`, `"wine"` or
            `"breast_cancer"`; a DataFrame; or a pair of arrays, perhaps memory-mapped.
        label: A table's label column, by name or by position from 0. The default is ARFF's last
            attribute, or the one column named `label`, `class`, `target` or `y`.
        encoding: The encoding of a text table.
        like: The layout of the training data, when reading more of the same.

    Raises:
        ValueError: The data cannot be read. The message names the source and the cause.
    """
    label = None if label is None else str(label)
    with _naming(source):
        found = _open(source, label, encoding, like)
        if isinstance(found, _Table):
            found = _labelled_table(found, label or (like and like.label) or found.default_label)
        elif label is not None:
            raise ValueError("--label applies only to tables; these data carry their own labels")
        return _without_unlabelled_rows(found)


def read_batches(source: Any, like: Layout, *, encoding: str = "utf-8") -> Iterator[Any]:
    """Yield the raw inputs of a source, labelled or not. Tables are read piece by piece.

    Of a source with a test split, only that is read.
    """
    with _naming(source):
        found = _open(source, None, encoding, like)
        if isinstance(found, _Table):
            yield from found.read()
        else:
            yield (found.test or found.train).x


@contextlib.contextmanager
def _naming(source: Any) -> Iterator[None]:
    name = f"'{source}'" if isinstance(source, str | os.PathLike) else "the data"
    try:
        yield
    except (
        ValueError,
        LookupError,
        OSError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if isinstance(error, UnicodeError) or "invalid UTF8" in cause:
            cause = (
                f"it is not text in the expected encoding ({cause}). Save it as UTF-8, or name its "
                "encoding with --encoding, such as cp1252 or utf-16"
            )
        raise ValueError(f"Cannot read {name}: {cause}") from error


def _open(source: Any, label: str | None, encoding: str, like: Layout | None) -> Splits | _Table:
    if isinstance(source, pd.DataFrame):
        return _Table(lambda: iter([_named(source)]))
    if isinstance(source, tuple):
        return Splits(array_sources.array_examples(as_rows(source[0]), np.asarray(source[1])))
    if isinstance(source, str) and source.startswith("tfds:"):
        return array_sources.read_tfds(source.removeprefix("tfds:"))
    path = Path(source)
    if source in array_sources.BUNDLED and not path.exists():
        return array_sources.read_bundled(source)
    if not path.exists():
        raise ValueError("there is no such file or folder")
    suffix = path.suffix.lower()
    if shards := parquet.shards_of(path):
        is_large = parquet.bytes_in_memory(shards) > limits.STREAMED_FROM_BYTES
        return _Table(
            lambda: (_named(batch.to_pandas()) for batch in parquet.record_batches(path, shards)),
            is_large=is_large,
        )
    if path.is_dir():
        return array_sources.read_image_folder(path)
    if suffix in array_sources.IMAGE_SUFFIXES:
        return Splits(Examples(np.array([path], object), None))
    if suffix in _SPREADSHEETS:
        raise ValueError("spreadsheets are not read; save the sheet as CSV")
    if suffix == ".npz":
        return array_sources.read_npz(path)
    if suffix == ".arff" or array_sources.is_libsvm(delimited.head_of(path, encoding)):
        limits.refuse_above(limits.MAX_FILE_BYTES, path.stat().st_size, "bytes")
        if suffix != ".arff":
            return array_sources.read_libsvm(path, encoding, like)
        table = _read_arff(path, encoding)
        return _Table(lambda: iter([table]), default_label="-1")
    # Cells are held as text, which takes twice the file's size; gzip packs text about four times.
    held = path.stat().st_size * (8 if suffix == ".gz" else 2)
    read, has_header = delimited.read_delimited(path, encoding, label, like)
    return _Table(read, has_header, held > limits.STREAMED_FROM_BYTES)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(delimited.unique_names(list(table.columns)), axis=1)


def _read_arff(path: Path, encoding: str) -> pd.DataFrame:
    from scipy.io import arff

    with delimited.open_text(path, encoding, newline=None) as file:
        try:
            records, header = arff.loadarff(file)
        except StopIteration, IndexError:
            raise ValueError(
                "it is not a whole ARFF file: a row or the header ends early"
            ) from None
    table = pd.DataFrame(records)
    for name, kind in zip(header.names(), header.types(), strict=True):
        if kind == "nominal":
            table[name] = table[name].str.decode("utf-8").astype("category")
    return _named(table)


def _labelled_table(table: _Table, label: str | None) -> Splits:
    kept, columns = [], []
    for chunk in table.read():
        columns = list(chunk.columns)
        name = label_column(label, columns)
        kept.append(chunk[[name]].copy() if table.is_large else chunk)
    if not any(chunk.size for chunk in kept):
        raise ValueError("it has no rows")
    whole = pd.concat(kept, ignore_index=True)

    def features() -> Iterator[pd.DataFrame]:
        return (chunk.drop(columns=name) for chunk in (table.read() if table.is_large else [whole]))

    if table.is_large:
        x = StreamedTable(features, np.arange(len(whole)), len(columns))
    else:
        x = next(features())
    examples = Examples(x, labels_of_column(whole[name], features))
    return Splits(examples, layout=Layout(name, tuple(columns), table.has_header))


def _without_unlabelled_rows(splits: Splits) -> Splits:
    kept, unlabelled = [], 0
    for examples in (splits.train, splits.test):
        if examples is not None:
            if examples.labels is None or not examples.labels.any():
                raise ValueError("it has no labels")
            labelled = np.flatnonzero(examples.labels != "")
            unlabelled += len(examples) - len(labelled)
            examples = examples.take(labelled) if len(labelled) < len(examples) else examples
        kept.append(examples)
    notes = (f"Left out {unlabelled} rows that have no label.",) if unlabelled else ()
    assert kept[0] is not None
    return Splits(kept[0], kept[1], splits.layout, notes)
