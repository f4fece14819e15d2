"""`crn predict`."""

import argparse
import csv
import io
import itertools
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crn_keras import data
from crn_keras.cli.console import start_tensorflow
from crn_keras.workflow import run_folder

_FORMULA = re.compile(r"(?![+-]?\d*\.?\d+$)\s*[=+\-@]|[\t\r]")


def run(options: argparse.Namespace) -> None:
    layout = run_folder.read_layout(options.run)
    start_tensorflow()
    from crn_keras.workflow.evaluation import predict_features

    pieces = data.read_batches(options.data, layout, encoding=options.encoding)
    first = next(pieces, None)
    if first is None:
        raise ValueError(f"'{options.data}' has no rows.")
    model = run_folder.open_run(options.run).model
    names = _texts([*model.class_names, ""])
    files = (
        _texts(map(str, first)) if np.ndim(first) == 1 and not isinstance(first[0], bytes) else None
    )

    def features() -> Iterator[np.ndarray]:
        for piece in itertools.chain([first], pieces):
            yield from model.feature_batches(piece)

    done = 0
    for batch in predict_features(model, features(), options.tolerance):
        rows = len(batch.class_id)
        columns = {
            "label": names.take(batch.class_id % len(names)),
            "probability": _numbers(batch.probability),
            "radius": "" if batch.radius is None else _rounded_down(batch.radius),
            "file": None if files is None else files[done : done + rows],
            "headroom": None if batch.headroom is None else _rounded_down(batch.headroom),
        }
        columns = {name: cells for name, cells in columns.items() if cells is not None}
        if not done:
            sys.stdout.buffer.write(",".join(columns).encode() + b"\n")
            if batch.radius is not None:
                logging.getLogger(__name__).info("Radii are in %s.", model.radius_unit)
        _write_rows(list(columns.values()))
        done += rows
    sys.stdout.flush()


def _texts(values: Iterable[str]) -> pa.Array:
    """Return CSV cells. An apostrophe keeps a spreadsheet from running one as a formula."""
    cells = []
    for value in values:
        line = io.StringIO()
        csv.writer(line).writerow([f"'{value}" if _FORMULA.match(value) else value, ""])
        cells.append(line.getvalue().removesuffix(",\r\n").encode(errors="replace"))
    return pa.array(cells, pa.string())


def _numbers(values: np.ndarray) -> pa.Array:
    return pa.array(values.astype(np.float32)).cast(pa.string())


def _rounded_down(proven: np.ndarray) -> pa.Array:
    """So a printed proof is still true. A whole number, such as headroom 1, prints exactly."""
    return _numbers(np.where((proven % 1 == 0) & (proven < 2**20), proven, proven * (1 - 2e-7)))


def _write_rows(columns: list[Any]) -> None:
    lines = pc.binary_join_element_wise(*columns, ",")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
    sys.stdout.buffer.write(text.as_buffer().to_pybytes() + b"\n")
