"""Parquet files and folders of them, read a piece at a time."""

import os
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from crn_keras.data import limits
from crn_keras.data.labels import label_column

_SUFFIXES = (".parquet", ".pq")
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


def bytes_in_memory(shards: list[Path]) -> int:
    footers = map(pyarrow.parquet.read_metadata, shards)
    return sum(8 * footer.num_rows * footer.num_columns for footer in footers)


def record_batches(root: Path, shards: list[Path]) -> Iterator[pa.RecordBatch]:
    """Yield the shards' rows. A folder named `NAME=VALUE` gives its shards that column."""
    names: list[str] = []
    for shard in shards:
        folders = shard.relative_to(root).parts[:-1]
        pairs = (map(urllib.parse.unquote, name.split("=", 1)) for name in folders if "=" in name)
        partition: dict[str, str] = dict(map(tuple, pairs))  # type: ignore[arg-type]
        with pyarrow.parquet.ParquetFile(shard, buffer_size=2**16, pre_buffer=False) as file:
            limits.refuse_above(limits.MAX_COLUMNS, file.metadata.num_columns, "columns")
            own = [*{**dict.fromkeys(file.schema_arrow.names), **partition}]
            names = names or own
            if differing := set(own) ^ set(names):
                raise ValueError(
                    f"the shards '{shards[0]}' and '{shard}' differ in the columns "
                    f"{sorted(differing)[:10]}"
                )
            for batch in file.iter_batches(_rows_a_batch(file.metadata), use_threads=False):
                for name in own[batch.num_columns :]:
                    batch = batch.append_column(name, pa.repeat(partition[name], len(batch)))
                yield batch if own == names else batch.select(names)


def _rows_a_batch(footer: Any) -> int:
    if not footer.num_rows:
        return 1
    group = footer.row_group(0)
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    return max(256, _BATCH_VALUES * group.num_rows // max(1, values))


def parquet_dataset(
    path: str | os.PathLike, label: str | None = None, *, batch_size: int = 256
) -> Any:
    """Return a `tf.data.Dataset` of `(features, labels)` for `fit`, from numeric Parquet.

    Args:
        path: A file, or a folder of shards.
        label: The column of class indices, as for `load`. Every other column is a feature: a
            number, or a list of numbers of one length.
        batch_size: The number of rows in a batch.
    """
    import tensorflow as tf

    path = Path(path)
    shards = shards_of(path)

    def arrays() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in record_batches(path, shards):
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
