"""One door to every kind of data."""

import contextlib
import dataclasses
import itertools
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crn_keras.data import limits
from crn_keras.data.examples import Examples, Layout, Splits
from crn_keras.data.labels import label_column, labels_of_column
from crn_keras.data.readers import arrays, image_folders, libsvm, parquet, workbooks
from crn_keras.data.readers.arff import read_arff
from crn_keras.data.readers.delimited import read_delimited
from crn_keras.data.readers.json_records import read_json_records
from crn_keras.data.readers.tables import Table, numbered
from crn_keras.data.readers.text_files import TextFile
from crn_keras.data.readers.tfds import read_tfds
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.data.values.cells import IS_PIECE
from crn_keras.numerics.blocks import as_rows
from crn_keras.plumbing import arguments
from crn_keras.plumbing.threads import read_ahead

_BY_SUFFIX = {".arff": read_arff} | dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json_records)
_FAULTS = ValueError, LookupError, OSError, EOFError, NotImplementedError, RecursionError


@dataclasses.dataclass(frozen=True)
class _Request:
    """The arguments of `load`."""

    label: str | None
    encoding: str
    sheet: str | None
    like: Layout | None
    needs_labels: bool


def load(
    source: Any,
    label: str | int | None = None,
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
    like: Layout | None = None,
) -> Splits:
    """Read labelled data. Rows without a label are left out, and large features stay on disk.

    Args:
        source: A CSV, TSV, workbook, JSON Lines, Parquet, ARFF, LIBSVM or `.npz` file; a folder of
            Parquet shards, or with one folder of images a class; `"tfds:NAME"`; `"digits"`,
            `"iris"`, `"wine"` or `"breast_cancer"`; a DataFrame; or a pair of arrays, perhaps
            memory-mapped.
        label: A table's label column, by name or by position from 0. The default is ARFF's last
            attribute, or the one column named `label`, `class`, `target` or `y`.
        encoding: The encoding of a text table.
        sheet: A workbook's sheet, by name or by position from 0. The default is the first that has
            the label column.
        like: The layout of the training data, when reading more of the same.

    Raises:
        ValueError: The data cannot be read. The message names the source and the cause.

    Example:

    ```python
    table.to_csv("wine.csv", index=False)
    examples = load("wine.csv", label="target").train
    ```
    """
    label, sheet = (None if each is None else str(each) for each in (label, sheet))
    with _naming(source):
        found = _open(source, _Request(label, encoding, sheet, like, needs_labels=True))
        if isinstance(found, Table):
            found = _labelled_table(found, label or (like and like.label) or found.default_label)
        elif label is not None:
            raise ValueError("--label applies only to tables; these data carry their own labels")
        return _without_unlabelled_rows(found)


def read_batches(
    source: Any, like: Layout, *, encoding: str = "utf-8", sheet: str | None = None
) -> Iterator[Any]:
    """Yield the raw inputs of a source, labelled or not. Of one with a test split, only that.

    A table comes piece by piece, indexed by the rows' numbers: from 1 below the header, empty rows
    included.

    Example:

    ```python
    table.to_csv("wine.csv", index=False)
    for rows in read_batches("wine.csv", like=load("wine.csv", label="target").layout):
        print(rows.shape)
    ```
    """
    with _naming(source):
        found = _open(source, _Request(None, encoding, sheet, like, needs_labels=False))
        if isinstance(found, Table):
            yield from _pieces(found)
        else:
            yield (found.test or found.train).x


def _pieces(table: Table) -> Iterator[pd.DataFrame]:
    chunks = read_ahead(table.read())
    first = list(itertools.islice(chunks, 2))
    for chunk in itertools.chain(first, chunks):
        chunk.attrs = {IS_PIECE: True} if len(first) > 1 else {}
        yield chunk


@contextlib.contextmanager
def _naming(source: Any) -> Iterator[None]:
    name = f"'{source}'" if isinstance(source, str | os.PathLike) else "the data"
    try:
        yield
    except (*_FAULTS, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if isinstance(error, UnicodeError) or "invalid UTF8" in cause:
            cause = (
                f"it is not text in the expected encoding ({cause}). Save it as UTF-8, or name its "
                "encoding with --encoding, such as cp1252 or utf-16"
            )
        elif "straddling object" in cause:
            cause = "a row goes on for megabytes. Is a quote left open?"
        raise ValueError(f"Cannot read {name}: {cause}") from error


def _open(source: Any, request: _Request) -> Splits | Table:
    is_named = isinstance(source, str | os.PathLike)
    if is_named and Path(source).suffix.lower() in workbooks.SUFFIXES:
        return workbooks.read_workbook(Path(source), request.sheet, request.label, request.like)
    # Test data may come in another format than the training data did.
    arguments.unused("sheet", request.sheet, not request.like, "data that are no workbook")
    if isinstance(source, pd.DataFrame):
        return Table(lambda: numbered([source]))
    if isinstance(source, tuple):
        return Splits(arrays.array_examples(as_rows(source[0]), np.asarray(source[1])))
    if isinstance(source, str) and source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"))
    path = Path(source)
    if source in arrays.BUNDLED and not path.exists():
        return arrays.read_bundled(source)
    if not path.exists():
        raise ValueError("there is no such file or folder")
    if shards := parquet.shards_of(path):
        return parquet.read_parquet(path, shards)
    if path.is_dir():
        return image_folders.read_image_folder(path, needs_labels=request.needs_labels)
    if path.suffix.lower() in image_folders.SUFFIXES:
        return Splits(Examples(np.array([path], object), None))
    if path.suffix.lower() == ".npz":
        return arrays.read_npz(path)
    return _open_text(TextFile.at(path, request.encoding), request)


def _open_text(file: TextFile, request: _Request) -> Splits | Table:
    reader = _BY_SUFFIX.get(file.suffix)
    if not (reader or libsvm.is_libsvm(file.head())):
        return read_delimited(file, request.label, request.like)
    limits.refuse_above(limits.MAX_FILE_BYTES, file.size, "bytes")
    return reader(file) if reader else libsvm.read_libsvm(file, request.like)


def _labelled_table(table: Table, label: str | None) -> Splits:
    kept, columns = [], []
    for chunk in table.read():
        columns = list(chunk.columns)
        name = label_column(label, columns)
        kept.append(chunk[[name]].copy() if table.is_large else chunk)
    if not any(chunk.size for chunk in kept):
        raise ValueError("it has no rows")
    whole = pd.concat(kept)

    def features() -> Iterator[pd.DataFrame]:
        chunks = _pieces(table) if table.is_large else [whole]
        return (chunk.drop(columns=name) for chunk in chunks)

    if table.is_large:
        x = StreamedTable(features, np.arange(len(whole)), sum(map(np.size, chunk.iloc[0])))
    else:
        x = next(features())
    examples = Examples(x, labels_of_column(whole[name], features))
    return Splits(examples, layout=Layout(name, tuple(columns), table.has_header))


def _without_unlabelled_rows(splits: Splits) -> Splits:
    training, test, notes = splits.train, splits.test, splits.notes
    if not _has_labels(training):
        raise ValueError("it has no labels")
    if test and not _has_labels(test):
        test, notes = None, (*notes, "Left out the test rows, which have no labels.")
    if unlabelled := sum(np.count_nonzero(each.labels == "") for each in (training, test) if each):
        notes += (f"Left out {unlabelled} rows that have no label.",)
        training = training.take(np.flatnonzero(training.labels != ""))
        test = test and test.take(np.flatnonzero(test.labels != ""))
    return Splits(training, test, splits.layout, notes)


def _has_labels(examples: Examples) -> bool:
    return examples.labels is not None and bool(examples.labels.any())
