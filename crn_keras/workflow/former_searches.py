"""Recognising the data of a search from before format 5, which knew them by other features."""

import dataclasses
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from crn_keras import data
from crn_keras.data.columns import MOST_ONE_HOT
from crn_keras.data.planning import plan_columns
from crn_keras.data.readers.tables import named
from crn_keras.data.streamed_table import StreamedTable, sample_of
from crn_keras.data.values.cells import cells_of
from crn_keras.data.values.durations import DURATION
from crn_keras.data.values.numbers import Style, read_numbers
from crn_keras.workflow.backup import digest_of
from crn_keras.workflow.settings import Search, Settings
from crn_keras.workflow.splitting import hold_out
from crn_keras.workflow.table_folds import Encodings

_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr|row)$|^unnamed)|[a-z]I[dD]$")


def former_digests(splits: data.Splits, settings: Settings, search: Search) -> Iterator[str]:
    """Yield that of each format. All split rows without regard to their copies."""
    training = splits.train if splits.test else hold_out(splits.train, settings.seed)[0]
    x = training.x
    if isinstance(x, pd.DataFrame | StreamedTable):
        settings = _with_former_columns(sample_of(x)[0], settings)
    encodings = Encodings(training, settings, search)
    labels = encodings.first.final.labels
    yield digest_of(encodings.first.final.x, labels)
    # Before format 4 they knew plain features.
    yield digest_of(encodings.plain.final.x, labels)
    # Format 1 centred them, and read LIBSVM files, in float32.
    is_wide_array = isinstance(x, np.ndarray) and x.dtype == np.float64
    for narrow in (False, True)[: 1 + is_wide_array]:
        x = x.astype(np.float32) if narrow else x
        encoder = data.encoder_for(x, labels=labels, **settings.of_the_encoder)
        encoder.centring_dtype = "float32"
        yield digest_of(encoder.stored_features(x), labels)


def _with_former_columns(table: pd.DataFrame, settings: Settings) -> Settings:
    """They knew categories, and numbers without a unit. Dates, lists and text were left out."""
    table = named(table)
    plan = plan_columns(table, settings.categorical, settings.ignore, use=list(table))
    dropped = [date.name for date in plan.dates] + [vector.name for vector in plan.vectors]
    numbers = {c.name: Style(c.spelling) for c in plan.numeric if c.name not in dropped}
    words = [c.name for c in plan.numeric if c.unit or c.spelling == DURATION] + plan.texts
    words += [c.name for c in plan.categorical if c.name not in settings.categorical]
    dropped += [name for name in words if _were_unique(table[name])]
    cells = {name: cells_of(table[name]) for name in numbers if name not in words}
    dropped += [n for n, (found, _) in read_numbers(cells, numbers).items() if _numbered(n, found)]
    return dataclasses.replace(
        settings,
        use=tuple(cells),
        ignore=(*settings.ignore, *dropped),
        categorical=(*settings.categorical, *words),
    )


def _were_unique(column: pd.Series) -> bool:
    counts = column.value_counts().drop("", errors="ignore")
    return bool(counts[counts >= 2].head(MOST_ONE_HOT).sum() < counts.sum() / 4)


def _numbered(name: str, values: np.ndarray) -> bool:
    """An identifier had distinct whole numbers that were named so, or nearly consecutive."""
    values = values[~np.isnan(values)]
    are_distinct = not (values % 1).any() and len(np.unique(values)) == len(values) >= 20
    return are_distinct and bool(
        _IDENTIFIER_NAME.search(name) or np.ptp(values) < 1.5 * len(values)
    )
