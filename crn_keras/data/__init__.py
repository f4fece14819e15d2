"""Sources of data, and the preprocessing that is stored with a model."""

from typing import Any

from crn_keras.data.examples import Examples, Layout, Splits
from crn_keras.data.readers.parquet import parquet_dataset
from crn_keras.data.sources import load, read_batches

__all__ = ["Examples", "Layout", "Splits", "encoder_for", "load", "parquet_dataset", "read_batches"]


def encoder_for(x: Any, **options: Any) -> Any:
    """Learn the preprocessing for training inputs; see `crn_keras.data.encoders.encoder_for`."""
    # Imported here, so that a file can be read and refused without loading Keras.
    from crn_keras.data import encoders

    return encoders.encoder_for(x, **options)
