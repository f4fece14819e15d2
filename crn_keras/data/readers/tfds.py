"""The classification sets of tensorflow-datasets."""

import math
from typing import Any

import numpy as np
import pandas as pd

from crn_keras.data import limits
from crn_keras.data.examples import Examples, Splits
from crn_keras.data.readers.arrays import array_examples


def read_tfds(name: str) -> Splits:
    """Read one, downloading it if it is not prepared."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise ValueError("this needs tensorflow-datasets: install crn-keras with [tfds]") from None

    try:
        builder = tfds.builder(name)
        builder.download_and_prepare()
    except Exception as error:  # Each set has its own code, and fails in its own way.
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise ValueError(cause) from error
    info = builder.info
    x_key, y_key = _supervised_keys(info, tfds.features)
    feature, names = info.features[x_key], np.array(info.features[y_key].names, object)
    # Images of mixed sizes stay encoded, like files.
    encoded = isinstance(feature, tfds.features.Image) and None in feature.shape
    decoders = {x_key: tfds.decode.SkipDecoding()} if encoded else None

    def read(split: str) -> Examples | None:
        if not (encoded or isinstance(feature, tfds.features.FeaturesDict)):
            values = info.splits[split].num_examples * math.prod(n or 1 for n in feature.shape)
            limits.refuse_above(limits.MAX_VALUES, values, "values")
        limits.refuse_above(limits.MAX_FILE_BYTES, info.splits[split].num_bytes, "bytes")
        rows = builder.as_dataset(split, decoders=decoders).map(
            lambda row: (row[x_key], row[y_key])
        )
        x, y = next(rows.batch(info.splits[split].num_examples).as_numpy_iterator())
        if (y < 0).all():
            return None
        labels = np.where(y < 0, "", names[y])
        if isinstance(x, dict):
            columns = {
                k: np.char.decode(v.astype("S")) if v.dtype == object else v for k, v in x.items()
            }
            return Examples(pd.DataFrame(columns), labels)
        return Examples(x, labels) if encoded else array_examples(x, labels)

    training = "train" if "train" in info.splits else next(iter(info.splits))
    held_out = (
        read(split) for split in ("test", "validation") if split in set(info.splits) - {training}
    )
    train = read(training)
    if train is None:
        raise ValueError(f"its split '{training}' has no labels")
    return Splits(train, next(filter(None, held_out), None))


def _supervised_keys(info: Any, kinds: Any) -> tuple[str, str]:
    keys = info.supervised_keys
    if not keys:
        labels = [key for key, kind in info.features.items() if isinstance(kind, kinds.ClassLabel)]
        inputs = [
            key for key, kind in info.features.items() if key not in labels and kind.shape != ()
        ]
        keys = (*inputs, *labels) if len(inputs) == len(labels) == 1 else ()
    named = len(keys) == 2 and all(isinstance(key, str) for key in keys)
    if not (named and isinstance(info.features[keys[1]], kinds.ClassLabel)):
        raise ValueError(
            f"expected one input and one class label, found {list(info.features.keys())}"
        )
    return keys
