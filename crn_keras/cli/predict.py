"""`crn predict`."""

import argparse
import itertools
import logging
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from crn_keras import data
from crn_keras.cli import csv_cells
from crn_keras.cli.console import start_tensorflow
from crn_keras.data.values.cells import as_text
from crn_keras.plumbing import arguments
from crn_keras.plumbing.threads import read_ahead
from crn_keras.workflow import run_folder
from crn_keras.workflow.wording import about_moved

if TYPE_CHECKING:
    from crn_keras.workflow.evaluation import Predictions

logger = logging.getLogger(__name__)

Columns = dict[str, Any]


def run(options: argparse.Namespace) -> None:
    layout = run_folder.read_layout(options.run)
    if options.reasons is not None:
        arguments.integer("reasons", options.reasons)
    start_tensorflow()
    from crn_keras.data.drift import Drift
    from crn_keras.runtime.backend import full_float32
    from crn_keras.workflow.evaluation import predictor_of
    from crn_keras.workflow.explaining import reasons

    pieces = data.read_batches(options.data, layout, encoding=options.encoding, sheet=options.sheet)
    if (first := next(pieces, None)) is None:
        raise ValueError(f"'{options.data}' has no rows.")
    model = run_folder.open_run(options.run).model
    predict, drift = predictor_of(model, options.tolerance), Drift(model.encoder)
    names, is_first = csv_cells.texts([*model.class_names, ""]), True
    # The setting is the process's, so two threads that each restored it could turn TF32 back on.
    with full_float32():
        for piece in itertools.chain([first], pieces):
            origins, kept, done = _origins(piece), _kept(piece, options.keep), 0
            for features, batch in read_ahead(predict(model.feature_batches(piece))):
                rows = slice(done, done := done + len(features))
                columns = _answers(
                    batch, names, {name: cells[rows] for name, cells in origins.items()}
                )
                if options.probabilities:
                    for name, shares in zip(model.class_names, batch.probabilities.T, strict=True):
                        columns[f"probability_{name}"] = csv_cells.numbers(shares)
                if options.reasons:
                    for number, cells in enumerate(reasons(model, features, options.reasons), 1):
                        columns[f"reason_{number}"] = csv_cells.texts(cells)
                for name, cells in kept.items():
                    columns[f"input_{name}" if name in columns else name] = cells[rows]
                if is_first:
                    csv_cells.write_rows([csv_cells.texts([name]) for name in columns])
                    if batch.radius is not None:
                        logger.info("Radii are in %s.", model.radius_unit)
                csv_cells.write_rows(list(columns.values()))
                is_first = False
            drift.count(piece)
    sys.stdout.flush()
    for line in about_moved(drift.moved_columns()):
        logger.warning("%s", line)


def _answers(batch: Predictions, names: pa.Array, origins: Columns) -> Columns:
    columns = {
        "label": names.take(batch.class_id % len(names)),
        "probability": csv_cells.numbers(batch.probability),
        "radius": "" if batch.radius is None else csv_cells.rounded_down(batch.radius),
        "file": origins.get("file"),
        "headroom": None if batch.headroom is None else csv_cells.rounded_down(batch.headroom),
        "row": origins["row"],
        "unfamiliar": csv_cells.numbers(batch.unfamiliar),
    }
    return {name: cells for name, cells in columns.items() if cells is not None}


def _origins(piece: Any) -> Columns:
    """Return each row's number in its source, and its file if it has one of its own."""
    is_table = hasattr(piece, "iloc")
    numbers = piece.index.to_numpy() if is_table else 1 + np.arange(len(piece))
    origins = {"row": pa.array(numbers).cast(pa.string())}
    if piece.ndim == 1 and not isinstance(piece[0], bytes):
        origins["file"] = csv_cells.texts(map(str, piece))
    return origins


def _kept(piece: Any, names: Sequence[str]) -> Columns:
    """Return the cells of these columns as they were typed."""
    if names and not hasattr(piece, "iloc"):
        raise ValueError("--keep copies columns of a table, and these data are none.")
    found = (arguments.column_named(name, list(piece)) for name in names)
    return {name: csv_cells.texts(as_text(piece[name])) for name in found}
