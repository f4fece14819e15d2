"""Setting test rows aside so that new data will bear their figures out."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from crn_keras.data import Examples, Layout, Splits
from crn_keras.data.encoders import Encoder
from crn_keras.data.encoders.tables import TableEncoder, table_encoder_for
from crn_keras.data.labels import class_names_of
from crn_keras.data.repeats import Fingerprints, fingerprints
from crn_keras.data.streamed_table import StreamedTable, column_of, sample_of
from crn_keras.data.times import time_order
from crn_keras.data.values.cells import as_text
from crn_keras.feeding.labels import positions_of
from crn_keras.numerics.validation import Bonds, held_out_masks, latest
from crn_keras.workflow.settings import Settings

_FOLDS = 5
_ROWS_FOR_THE_COLUMNS = 20_000


class Parts(NamedTuple):
    """A run's rows. `repeated` counts the given test rows that are copies of training rows."""

    training: Examples
    test: Examples
    repeated: int = 0


def training_and_test(splits: Splits, settings: Settings) -> Parts:
    classes = class_names_of(splits.train.labels, from_table=splits.layout.label is not None)
    groups, times = groups_and_times(splits.train.x, settings.group, settings.time, needed=True)
    encoder = comparing_encoder(splits.train.x, settings)
    prints = fingerprints(splits.train.x, encoder)
    whole = bonded(splits.train, prints, groups, times)
    if splits.test is None:
        parts = Parts(*hold_out(whole, settings.seed))
    else:
        own = fingerprints(splits.test.x, encoder)._replace(are_chance=prints.are_chance)
        named = groups_and_times(splits.test.x, settings.group, settings.time, needed=False)
        repeated = 0 if prints.are_chance else int(np.isin(own.keys, prints.keys).sum())
        parts = Parts(whole, bonded(splits.test, own, *named), repeated)
    if (positions_of(pd.unique(parts.test.labels), classes) < 0).all():
        raise ValueError(f"No test label is a training class. Expected some of {classes[:10]}.")
    return parts


def comparing_encoder(x: Any, settings: Settings) -> TableEncoder | None:
    """Return an encoder to compare a table's rows by. No model gets it: it sees test rows."""
    if not isinstance(x, pd.DataFrame | StreamedTable):
        return None
    x = sample_of(x)[0]
    sample = x.iloc[:: 1 + len(x) // _ROWS_FOR_THE_COLUMNS]
    return table_encoder_for(sample, one_hot=False, **settings.of_the_columns)


def groups_and_times(x: Any, group: str | None, time: str | None, *, needed: bool) -> Bonds:
    """Read the named columns. Unless they are `needed`, a table may lack them."""
    groups, times = (column_of(x, name, needed=needed) if name else None for name in (group, time))
    if groups is not None:
        # A row with no group is one of its own.
        text = as_text(groups).str.casefold()
        codes = text.where(text != "").factorize()[0]
        groups = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return Bonds(groups, None if times is None else time_order(str(time), times))


def bonded(
    examples: Examples, prints: Fingerprints, groups: Any = None, times: Any = None
) -> Examples:
    """Return the rows with their bonds: equal rows are one group, and join their groups."""
    copies = np.unique(prints.keys, return_inverse=True)[1]
    if not prints.are_chance and copies.max() + 1 < len(copies):
        groups = copies if groups is None else _joined(copies, groups)
    if groups is not None and times is not None:
        # A later copy of a row is no new evidence.
        firsts = np.full(len(times), times.max())
        np.minimum.at(firsts, groups, times)
        times = firsts[groups]
    return dataclasses.replace(examples, bonds=Bonds(groups, times))


def in_one_order(examples: Examples, encoder: TableEncoder | None) -> Examples:
    """Return rows that are in memory with their bonds, in an order that depends on nothing else."""
    prints = fingerprints(examples.x, encoder)
    order = np.lexsort((pd.factorize(examples.labels, sort=True)[0], prints.keys))
    examples = examples.take(order)
    return bonded(examples, prints._replace(keys=prints.keys[order]), examples.bonds.groups)


def for_evaluation(examples: Examples, encoder: Encoder, layout: Layout) -> Examples:
    """Return later rows with the bonds that a run's own test rows had, for honest intervals."""
    prints = fingerprints(examples.x, encoder if isinstance(encoder, TableEncoder) else None)
    named = groups_and_times(examples.x, layout.group, layout.time, needed=False)
    return bonded(examples, prints, *named)


def _joined(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    groups = len(copies) + np.unique(groups, return_inverse=True)[1]
    links = scipy.sparse.coo_array((np.ones(len(copies)), (copies, groups)), (2 * len(copies),) * 2)
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1][copies]


def hold_out(examples: Examples, seed: int) -> tuple[Examples, Examples]:
    """Split off the latest fifth, or else a fifth of each class, keeping groups whole."""
    ids, bonds = (
        positions_of(examples.labels, sorted(set(map(str, examples.labels)))),
        examples.bonds,
    )
    if bonds.times is not None:
        if not (held := latest(bonds.times, 1 / _FOLDS)).any():
            raise ValueError("All rows have the same time, so none can be held out as later.")
    elif masks := held_out_masks(ids, seed, _FOLDS, bonds=bonds):
        held = masks[0]
    else:
        units = f"{len(ids)} rows"
        if bonds.groups is not None:
            units = f"{len(np.unique(bonds.groups))} groups or different rows"
        raise ValueError(f"{units} are too few to hold any out for testing.")
    return examples.take(np.flatnonzero(~held)), examples.take(np.flatnonzero(held))
