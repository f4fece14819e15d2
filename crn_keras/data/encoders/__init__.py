"""Preprocessing that is learned from training rows, and stored and served with the model."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from crn_keras.data import small_cnn
from crn_keras.data.encoders.arrays import ArrayEncoder, array_encoder_for
from crn_keras.data.encoders.base import Encoder
from crn_keras.data.encoders.images import ImageEncoder, image_encoder_for, small_cnn_encoder_for
from crn_keras.data.encoders.tables import TableEncoder, table_encoder_for
from crn_keras.data.encoders.text import are_mostly_scores
from crn_keras.data.examples import Examples
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.numerics.blocks import as_rows
from crn_keras.numerics.validation import UNBOUND, Bonds
from crn_keras.plumbing import arguments

__all__ = [
    "ArrayEncoder",
    "Encoder",
    "ImageEncoder",
    "TableEncoder",
    "coding_encoder_for",
    "encoder_for",
]

_ROWS_FOR_MEDIANS = 10_000


def encoder_for(
    x: Any,
    *,
    categorical: Collection[str] = (),
    ignore: Collection[str] = (),
    use: Collection[str] = (),
    backbone: str | None = None,
    image_size: tuple[int, ...] | None = None,
    fit_size: bool = False,
    labels: np.ndarray | None = None,
    bonds: Bonds = UNBOUND,
    seed: int = 0,
    names: Sequence[str] = (),
) -> Encoder:
    """Learn the preprocessing for training inputs.

    Args:
        x: A DataFrame, an array of rows, or a sequence of image files or encoded images.
        categorical: Columns to treat as categories, whatever they hold.
        ignore: Columns to leave out.
        use: Columns to keep, though they look like identifiers.
        backbone: A network that turns images into features.
        image_size: The height and width to bring images to.
        fit_size: Whether, without it, large image files get a size that suits their number and
            shape. Otherwise they become 32 x 32.
        labels: The class index of each row, for free text and for a backbone that is trained here.
        bonds: Those of the rows, for holding texts out.
        seed: Fixes a backbone's training.
        names: Those of an array's columns.

    Example:

    ```python
    features = encoder_for(table).features(table)
    ```
    """
    is_table = isinstance(x, pd.DataFrame | StreamedTable)
    arguments.unused("backbone", backbone, is_table, "a table")
    arguments.unused("image_size", image_size, is_table, "a table")
    roles = {"categorical": categorical, "ignore": ignore, "use": use}
    for name, columns in roles.items():
        arguments.unused(name, columns or None, not is_table, "data that have no named columns")
    if is_table:
        encoder = table_encoder_for(x, one_hot=True, **roles)
        encoder = encoder if labels is None else encoder.with_texts(x, labels, bonds, use)
        if not encoder.width:
            raise ValueError(f"No column can be used as a feature: {encoder.notes}")
        return encoder
    x = as_rows(x)
    if backbone in small_cnn.SHIFTS:
        return small_cnn_encoder_for(x, backbone, labels, seed, image_size)
    arguments.unused("image_size", image_size, bool(backbone), f"the backbone {backbone}")
    if backbone or image_size or x.ndim == 1:
        return image_encoder_for(x, backbone, image_size, fit_size)
    return array_encoder_for(x).replaced(names=names)


def coding_encoder_for(examples: Examples, labels: np.ndarray, **roles: Any) -> Encoder | None:
    """Learn the preprocessing for `ColumnCurves`, or return None if the rows do not suit them.

    Each category gets a code. Numbers are centred on their medians: a sentinel drags the mean so
    far off that float32 could no longer tell the other values apart.
    """
    if isinstance(x := examples.x, pd.DataFrame | StreamedTable):
        table = table_encoder_for(x, one_hot=False, **roles)
        scores = len(table.unlearned_texts) * int(labels.max() + 1)
        suits_curves = not are_mostly_scores(scores, scores + len(table.columns()))
        taught = labels, examples.bonds, roles.get("use", ())
        return table.with_texts(x, *taught) if suits_curves else None
    if as_rows(x).ndim != 2 or any(roles.values()):
        return None
    if not (encoder := array_encoder_for(x := as_rows(x))).column_scales():
        return None
    medians = np.median(x[:: 1 + len(x) // _ROWS_FOR_MEDIANS], axis=0)
    return encoder.replaced(shift=medians, names=examples.names)
