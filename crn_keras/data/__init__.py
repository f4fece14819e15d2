"""Sources of data, and the preprocessing that is stored with a model."""

from typing import TYPE_CHECKING

from crn_keras.data.examples import Examples, Layout, Splits
from crn_keras.data.readers.parquet import parquet_dataset
from crn_keras.data.sources import load, read_batches
from crn_keras.plumbing.lazy import attributes_from

if TYPE_CHECKING:
    from crn_keras.data.encoders import encoder_for

__all__ = ["Examples", "Layout", "Splits", "encoder_for", "load", "parquet_dataset", "read_batches"]

__getattr__ = attributes_from(__name__, {"encoder_for": "encoders"})
