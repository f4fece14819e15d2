"""`crn predict`."""

import argparse
import itertools
import logging
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crn_keras import data
from crn_keras.cli.console import start_tensorflow
from crn_keras.data.columns import as_text
from crn_keras.plumbing import arguments
from crn_keras.workflow import run_folder
from crn_keras.workflow.wording import about_moved

logger = logging.getLogger(__name__)

_FORMULA, _NUMBER = r"^([\s\p{Z}]*[=+\-@]|[\t\r])", r"^[+-]?\d*\.?\d+$"


def run(options: argparse.Namespace) -> None:
    layout = run_folder.read_layout(options.run)
    if options.reasons is not None:
        arguments.integer("reasons", options.reasons)
    start_tensorflow()
    from crn_keras.data.drift import Drift
    from crn_keras.workflow.evaluation import predictor_of
    from crn_keras.workflow.explaining import reasons

    pieces = data.read_batches(options.data, layout, encoding=options.encoding)
    first = next(pieces, None)
    if first is None:
        raise ValueError(f"'{options.data}' has no rows.")
    model = run_folder.open_run(options.run).model
    predict, drift = predictor_of(model, options.tolerance), Drift(model.encoder)
    names, is_first = _texts([*model.class_names, ""]), True
    for piece in itertools.chain([first], pieces):
        kept, done = _kept(piece, options.keep), 0
        are_files = np.ndim(piece) == 1 and not isinstance(piece[0], bytes)
        files = _texts(map(str, piece)) if are_files else None
        for features, batch in predict(model.feature_batches(piece)):
            rows = slice(done, done := done + len(features))
            columns = {
                "label": names.take(batch.class_id % len(names)),
                "probability": _numbers(batch.probability),
                "radius": "" if batch.radius is None else _rounded_down(batch.radius),
                "file": None if files is None else files[rows],
                "headroom": None if batch.headroom is None else _rounded_down(batch.headroom),
                "unfamiliar": _numbers(batch.unfamiliar),
            }
            columns = {name: cells for name, cells in columns.items() if cells is not None}
            if options.probabilities:
                for name, shares in zip(model.class_names, batch.probabilities.T, strict=True):
                    columns[f"probability_{name}"] = _numbers(shares)
            if options.reasons:
                for number, cells in enumerate(reasons(model, features, options.reasons), 1):
                    columns[f"reason_{number}"] = _texts(cells)
            for name, cells in kept.items():
                columns[f"input_{name}" if name in columns else name] = cells[rows]
            if is_first:
                _write_rows([_texts([name]) for name in columns])
                if batch.radius is not None:
                    logger.info("Radii are in %s.", model.radius_unit)
            _write_rows(list(columns.values()))
            is_first = False
        drift.count(piece)
    sys.stdout.flush()
    for line in about_moved(drift.moved_columns()):
        logger.warning("%s", line)


def _kept(piece: Any, names: Sequence[str]) -> dict[str, pa.Array]:
    """Return the cells of these columns as they were typed."""
    if names and not hasattr(piece, "iloc"):
        raise ValueError("--keep copies columns of a table, and these data are none.")
    kept = {}
    for name in names:
        if (found := arguments.find_name(name, list(piece))) is None:
            raise ValueError(
                f"There is no column '{name}' to keep. The columns are {list(piece)[:30]}."
            )
        kept[found] = _texts(as_text(piece[found]))
    return kept


def _texts(values: Iterable[str]) -> pa.Array:
    """Return CSV cells. An apostrophe keeps a spreadsheet from running one as a formula."""
    cells = pa.array([value.encode(errors="replace") for value in values], pa.string())
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER)
    )
    cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'[,;"\t\r\n]'), quoted, cells)


def _numbers(values: np.ndarray) -> pa.Array:
    return pa.array(values.astype(np.float32)).cast(pa.string())


def _rounded_down(proven: np.ndarray) -> pa.Array:
    """So a printed proof is still true. A whole number, such as headroom 1, prints exactly."""
    return _numbers(np.where((proven % 1 == 0) & (proven < 2**20), proven, proven * (1 - 2e-7)))


def _write_rows(columns: list[Any]) -> None:
    lines = pc.binary_join_element_wise(*columns, ",")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
    sys.stdout.buffer.write(text.as_buffer().to_pybytes() + b"\n")
