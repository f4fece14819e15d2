"""LIBSVM's sparse rows, held as a dense matrix."""

import io
import re
from typing import Any

import numpy as np

from crn_keras.data import limits
from crn_keras.data.examples import Layout, Splits
from crn_keras.data.readers.arrays import array_examples
from crn_keras.data.readers.text_files import TextFile

_LINE = re.compile(r"\s*[+-]?[\d.]+(\s+(qid|\d+):[^\s,;:]+)+\s*")


def is_libsvm(head: str) -> bool:
    lines = [line for line in map(_without_comment, head.splitlines()) if line][:20]
    # A row of zeros is a label alone.
    with_values = [line for line in lines if len(line.split(None, 1)) > 1]
    return 2 * sum(bool(_LINE.fullmatch(line)) for line in with_values) > len(with_values)


def _without_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def read_libsvm(file: TextFile, known: Layout | None) -> Splits:
    from sklearn.datasets import load_svmlight_file

    with file.open() as text:
        lines = list(filter(None, map(_without_comment, text)))
    try:
        sparse = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)[0]
    except OverflowError:
        raise ValueError(f"a feature's index is above the limit of {limits.MAX_INDEX:,}") from None
    limits.refuse_above(limits.MAX_INDEX, sparse.shape[1] - 1, "features")
    # The library reads labels as floats, which loses their spelling.
    labels = np.array([line.split(None, 1)[0] for line in lines], object)
    uses_zero = bool((sparse.indices == 0).any())
    first = known.first_index if known else int(not uses_zero)
    if first and uses_zero:
        raise ValueError("it uses feature index 0, but the model's features start at 1")
    width = known.width if known and known.width else sparse.shape[1] - first
    limits.refuse_above(limits.MAX_VALUES, sparse.shape[0] * width, "values as a dense matrix")
    # The format leaves out zeros, so a file can be narrower or wider than the training one.
    sparse.resize((sparse.shape[0], first + width))
    x = _exact_in_least_room(sparse[:, first:]).toarray()
    return Splits(array_examples(x, labels), layout=Layout(first_index=first, width=width))


def _exact_in_least_room(sparse: Any) -> Any:
    """Counts and flags fit float32, which halves the dense matrix. Other values keep every bit."""
    with np.errstate(over="ignore"):
        narrow = sparse.astype(np.float32)
    return narrow if np.array_equal(narrow.data, sparse.data) else sparse
