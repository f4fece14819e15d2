"""JSON Lines, and JSON that is one list of records."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from crn_keras.data import limits
from crn_keras.data.readers.tables import Table
from crn_keras.data.readers.text_files import TextFile


def read_json_records(file: TextFile) -> Table:
    """A record need not have every key. Nested keys are joined by dots."""
    numbers, records, names = [], [], set[str]()
    for number, record in _records(file):
        if not isinstance(record, dict):
            raise ValueError(f"expected an object of columns in row {number}, found {record!r:.40}")
        numbers.append(number)
        records.append(dict(_flattened(record)))
        names.update(records[-1])
    limits.refuse_above(limits.MAX_COLUMNS, len(names), "columns")
    limits.refuse_above(limits.MAX_SPARSE_CELLS, len(names) * len(records), "cells")
    return Table.held(pd.DataFrame(records, numbers))


def _records(file: TextFile) -> Iterator[tuple[int, Any]]:
    with file.open() as text:
        if re.match(r"\s*\[\s*[]{]", file.head()):
            yield from enumerate(json.load(text), 1)
            return
        for number, line in enumerate(text, 1):
            try:
                yield from [(number, json.loads(line))] if line.strip() else []
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number} is not one JSON record: {error.msg}") from None


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
