"""Recognising the data of a search from before format 5, which knew them by other features."""

import dataclasses
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from crn_keras import data
from crn_keras.data.encoders.tables import table_encoder_for
from crn_keras.data.readers.tables import unique_names
from crn_keras.data.streamed_table import StreamedTable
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
        settings = _with_former_identifiers(
            x.sample() if isinstance(x, StreamedTable) else x, settings
        )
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


def _with_former_identifiers(table: pd.DataFrame, settings: Settings) -> Settings:
    """Those were distinct whole numbers that were named so, or nearly consecutive in any order."""
    roles = settings.of_the_columns | {"use": unique_names(list(table))}
    encoder, dropped = table_encoder_for(table, one_hot=False, **roles), []
    for column, values in zip(encoder.numeric, encoder.prepare(table)["numbers"].T, strict=True):
        values = values[~np.isnan(values)]
        are_distinct = not (values % 1).any() and len(np.unique(values)) == len(values) >= 20
        is_like = _IDENTIFIER_NAME.search(column.name) or np.ptp(values) < 1.5 * len(values)
        if are_distinct and is_like:
            dropped.append(column.name)
    kept = [column.name for column in encoder.numeric]
    return dataclasses.replace(settings, use=tuple(kept), ignore=(*settings.ignore, *dropped))
