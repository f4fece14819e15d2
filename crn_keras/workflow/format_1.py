"""What it takes to resume a search file of format 1."""

from collections.abc import Iterator

import numpy as np

from crn_keras.data import Examples
from crn_keras.workflow.backup import digest_of
from crn_keras.workflow.settings import Settings
from crn_keras.workflow.training import classes_and_encoder


def data_digests(examples: Examples, settings: Settings) -> Iterator[str]:
    """Yield the digests under which such a file can know these training rows.

    It holds that of features that were centred in float32, from a LIBSVM file read as float32.
    """
    is_wide_array = isinstance(examples.x, np.ndarray) and examples.x.dtype == np.float64
    for narrow in (False, True)[: 1 + is_wide_array]:
        x = examples.x.astype(np.float32) if narrow else examples.x
        _, ids, encoder = classes_and_encoder(Examples(x, examples.labels), settings)
        encoder.centring_dtype = "float32"
        yield digest_of(encoder.stored_features(x), ids)
