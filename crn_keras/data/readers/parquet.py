"""Parquet files and folders of them, read a piece at a time."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from crn_keras.data import limits
from crn_keras.data.labels import label_column
from crn_keras.data.readers.tables import Table, numbered

_SUFFIXES = (".parquet", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Other tools keep this column, and drop the note that says what it is.
_BARE_INDEX = "__index_level_"
_WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,17}")
_BATCH_VALUES = 2**20
_FIT_FLOAT32 = frozenset(
    map(pa.type_for_alias, ("bool", "int8", "uint8", "int16", "uint16", "float16", "float32"))
)


def shards_of(path: Path) -> list[Path]:
    """Return the Parquet file at `path`, or those below it. Spark's side files are left out."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in _SUFFIXES else []
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    )


def read_parquet(root: Path, shards: list[Path]) -> Table:
    footers = map(pyarrow.parquet.read_metadata, shards)
    size = 8 * sum(footer.num_rows * _values_a_row(footer) for footer in footers)
    return Table(
        lambda: numbered(map(_as_frame, _record_batches(root, shards))),
        is_large=size > limits.STREAMED_FROM_BYTES,
    )


def _as_frame(batch: pa.RecordBatch) -> Any:
    """The fields of a struct become columns, named as those of nested JSON are."""
    table = pa.Table.from_batches([batch])
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table.to_pandas(ignore_metadata=True)


def _record_batches(root: Path, shards: list[Path]) -> Iterator[pa.RecordBatch]:
    """Yield the shards' rows, without the index that pandas may have stored."""
    names: list[str] = []
    for shard, partition in zip(shards, _partitions(root, shards), strict=True):
        with pyarrow.parquet.ParquetFile(shard, buffer_size=2**16, pre_buffer=False) as file:
            limits.refuse_above(limits.MAX_COLUMNS, file.metadata.num_columns, "columns")
            stored = file.schema_arrow.names
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            added = [name for name in partition if name not in stored]
            own = [n for n in stored + added if n not in index and not n.startswith(_BARE_INDEX)]
            names = names or own
            if differing := set(own) ^ set(names):
                raise ValueError(
                    f"the shards '{shards[0]}' and '{shard}' differ in the columns "
                    f"{sorted(differing)[:10]}"
                )
            rows = max(256, _BATCH_VALUES // _values_a_row(file.metadata))
            for batch in file.iter_batches(rows, use_threads=False):
                for name in added:
                    batch = batch.append_column(name, pa.repeat(partition[name], len(batch)))
                yield batch if batch.schema.names == names else batch.select(names)


def _partitions(root: Path, shards: list[Path]) -> list[dict[str, pa.Scalar]]:
    """A folder named `NAME=VALUE` gives its shards that column: whole numbers if all are."""
    found = []
    for shard in shards:
        pairs = (name.split("=", 1) for name in shard.relative_to(root).parts[:-1] if "=" in name)
        found.append({unquote(name): unquote(value) for name, value in pairs})
    texts = {
        name
        for partition in found
        for name, value in partition.items()
        if value != _NULL_PARTITION and not _WHOLE_NUMBER.fullmatch(value)
    }

    def typed(name: str, value: str) -> pa.Scalar:
        cell = pa.scalar(None if value == _NULL_PARTITION else value, pa.string())
        return cell if name in texts else cell.cast(pa.int64())

    return [{name: typed(name, value) for name, value in each.items()} for each in found]


def _values_a_row(footer: Any) -> int:
    """A list counts with all its entries."""
    if not footer.num_rows:
        return 1
    group = footer.row_group(0)
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    return max(1, values // max(1, group.num_rows))


def parquet_dataset(
    path: str | os.PathLike, label: str | None = None, *, batch_size: int = 256
) -> Any:
    """Return a `tf.data.Dataset` of `(features, labels)` for `fit`, from numeric Parquet.

    Args:
        path: A file, or a folder of shards.
        label: The column of class indices, as for `load`. Every other column is a feature: a
            number, or a list of numbers of one length.
        batch_size: The number of rows in a batch.

    Example:

    ```python
    table.to_parquet("wine.parquet")
    batches = parquet_dataset("wine.parquet", label="target")
    crn_keras.models.LinearSVM(3).fit(batches)
    ```
    """
    import tensorflow as tf

    path = Path(path)
    shards = shards_of(path)

    def arrays() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in _record_batches(path, shards):
            name = label_column(label, batch.schema.names)
            yield _matrix(batch.drop_columns(name)), _numbers(batch, name, pa.int32()).ravel()

    first = next(arrays(), None)
    if first is None:
        raise ValueError(f"'{path}' holds no Parquet rows.")
    specs = tuple(tf.TensorSpec((None, *part.shape[1:]), part.dtype) for part in first)
    pieces = tf.data.Dataset.from_generator(arrays, output_signature=specs)
    return pieces.prefetch(1).rebatch(batch_size)


def _matrix(batch: pa.RecordBatch) -> np.ndarray:
    """Return float32 if that holds every column exactly, and otherwise float64."""
    kinds = [getattr(kind, "value_type", kind) for kind in batch.schema.types]
    kind = pa.float32() if _FIT_FLOAT32.issuperset(kinds) else pa.float64()
    if all(pa.types.is_floating(each) or pa.types.is_integer(each) for each in batch.schema.types):
        return (
            batch.to_tensor(null_to_nan=True).to_numpy().astype(kind.to_pandas_dtype(), copy=False)
        )
    return np.hstack([_numbers(batch, name, kind) for name in batch.schema.names])


def _numbers(batch: pa.RecordBatch, name: str, kind: pa.DataType) -> np.ndarray:
    column = batch.column(name)
    try:
        if pa.types.is_nested(column.type):
            column = column.cast(pa.list_(column.type.value_type, len(column[0]))).flatten()
        values = column.cast(kind, safe=kind == pa.int32())
        return values.to_numpy().reshape(len(batch), -1)
    except (pa.ArrowException, ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            f"Expected {kind} numbers in the column {name!r}, with none missing ({error}). "
            "`crn_keras.workflow.train` takes tables with text and missing cells."
        ) from None
