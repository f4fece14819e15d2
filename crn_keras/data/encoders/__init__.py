"""Preprocessing that is learned from training rows, and stored and served with the model."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from crn_keras import _arguments
from crn_keras.data.encoders.arrays import ArrayEncoder, array_encoder_for
from crn_keras.data.encoders.base import Encoder
from crn_keras.data.encoders.images import ImageEncoder, image_encoder_for
from crn_keras.data.encoders.tables import TableEncoder, table_encoder_for

__all__ = ["ArrayEncoder", "Encoder", "ImageEncoder", "TableEncoder", "encoder_for"]


def encoder_for(
    x: Any,
    *,
    categorical: Collection[str] = (),
    ignore: Collection[str] = (),
    backbone: str | None = None,
) -> Encoder:
    """Learn the preprocessing for training inputs.

    Args:
        x: A DataFrame, an array of rows, or a sequence of image files or encoded images.
        categorical: Columns to treat as categories, whatever they hold.
        ignore: Columns to leave out.
        backbone: A pretrained network that turns images into features.
    """
    is_table = isinstance(x, pd.DataFrame)
    _arguments.unused("backbone", backbone, is_table, "a table")
    for name, columns in (("categorical", categorical), ("ignore", ignore)):
        _arguments.unused(name, columns or None, not is_table, "data that have no named columns")
    if is_table:
        return table_encoder_for(x, categorical, ignore)
    x = np.asarray(x)
    if backbone or x.ndim == 1:
        return image_encoder_for(x, backbone)
    return array_encoder_for(x)
