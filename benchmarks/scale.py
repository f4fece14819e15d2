"""Large synthetic data: TIMIT's shape, growth with the rows, and streaming against memory."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tensorflow as tf
from common import SCRATCH, print_header, print_row, run_parts, timed, with_peak_memory
from exchange import counted_sums, print_solve_estimate
from synthetic import BLOCK_ROWS, in_memory, on_disk

from crn_keras import data
from crn_keras.models import CRN, R2SVM
from crn_keras.numerics.svm.products import Products

TIMIT_ROWS, TIMIT_WIDTH, TIMIT_CLASSES = 1_100_000, 2000, 183
WIDTH, CLASSES = 500, 10
MODELS = {
    "CRN, 2 epochs": (lambda: CRN(CLASSES, seed=0), {"epochs": 2}),
    "R2SVM, 3 layers": (lambda: R2SVM(CLASSES, depth=3, C=0.002, seed=0), {}),
}


def gemm_rate():
    square = np.random.default_rng(0).random((2, 4096, 4096), np.float32)
    return 2 * 4096**3 / min(timed(np.matmul, *square)[0] for _ in range(5))


@contextlib.contextmanager
def counted_operations():
    """Yield a list that gets the floating-point operations of each product with the rows."""
    counts = []
    costs = {
        "score_blocks": lambda x, vectors: 2 * x.size * len(vectors),
        "_sum": lambda x, term, vectors: 2 * x.size * vectors * (1 + (term.__name__ == "term")),
        "gram": lambda x, rows, roots: len(rows) * x.shape[1] ** 2,
    }

    def counting(name):
        method = getattr(Products, name)

        def call(products, *arguments):
            counts.append(costs[name](products.x, *arguments))
            return method(products, *arguments)

        return call

    with mock.patch.multiple(Products, **{name: counting(name) for name in costs}):
        yield counts


def timit(_, rows=TIMIT_ROWS):
    rate, model = gemm_rate(), R2SVM(TIMIT_CLASSES, depth=2, C=0.002, seed=0)
    with (
        on_disk(rows, TIMIT_WIDTH, TIMIT_CLASSES) as (x, y),
        counted_operations() as counts,
        counted_sums() as sums,
    ):
        fit = functools.partial(timed, model.fit, x, y, verbose=2)
        peak, (seconds, history) = with_peak_memory(fit)
    x_fresh, y_fresh = in_memory(BLOCK_ROWS, TIMIT_WIDTH, TIMIT_CLASSES, seed=1)
    right = np.mean(model.predict(x_fresh, 1000, verbose=0).argmax(axis=1) == y_fresh)
    print(f"{x.shape}, {x.nbytes / 1e9:.1f} GB: {seconds:.0f} s, peak memory {peak / 1e9:.2f} GB")
    print(f"Largest gap {max(history.history['gap']):.1e}; {right:.1%} of fresh rows right")
    share = sum(counts) / seconds / rate
    print(f"{sum(counts) / 1e12:.0f} TFLOP in the solver: {share:.0%} of {rate / 1e9:.0f} GFLOP/s")
    # Workers also exchange each layer's scores, which one process has no call for.
    sums.sizes += [4 * rows * TIMIT_CLASSES] * 2
    print_solve_estimate(seconds, sums)


def fit_seconds(name, x, y=None):
    make, options = MODELS[name]
    if y is not None and "epochs" in options:
        options = {**options, "batch_size": 256}
    return timed(make().fit, x, y, verbose=0, **options)[0]


def warm_up():
    for name in MODELS:
        fit_seconds(name, *in_memory(BLOCK_ROWS, WIDTH, CLASSES))


def growth(_):
    warm_up()
    print_header("Model", "Rows", "100,000 rows, s", "1,000,000 rows, s", "Ratio")
    with on_disk(1_000_000, WIDTH, CLASSES) as (x, y):
        for name in MODELS:
            for place, load in (("In memory", np.array), ("Memory-mapped", lambda rows: rows)):
                few, many = (fit_seconds(name, load(x[:n]), y[:n]) for n in (len(x) // 10, len(x)))
                print_row(name, place, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}")


def streaming(_, rows=400_000):
    warm_up()
    with on_disk(rows, WIDTH, CLASSES) as (x, y), tempfile.TemporaryDirectory(dir=SCRATCH) as name:
        folder = Path(name)
        (folder / "shards").mkdir()
        for start in range(0, rows, 50_000):
            part = slice(start, start + 50_000)
            embeddings = pa.FixedSizeListArray.from_arrays(x[part].ravel(), WIDTH)
            table = pa.table({"embedding": embeddings, "label": y[part]})
            pyarrow.parquet.write_table(table, folder / "shards" / f"{start}.parquet")
        batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(256)
        batches.save(f"{name}/dataset")
        sources = {
            "Memory-mapped": (x, y),
            "tf.data": (tf.data.Dataset.load(f"{name}/dataset"),),
            "Parquet shards": (data.parquet_dataset(folder / "shards"),),
        }
        os.sync()
        print_header("Model", "In memory, s", *(f"{source}, times that" for source in sources))
        for model in MODELS:
            rounds = [
                [fit_seconds(model, *source) for source in [(np.array(x), y), *sources.values()]]
                for _ in range(2)
            ]
            held, *streamed = np.min(rounds, axis=0)
            print_row(model, f"{held:.1f}", *(f"{seconds / held:.2f}" for seconds in streamed))


if __name__ == "__main__":
    run_parts(__doc__, timit, growth, streaming)
