"""Reading and encoding a large CSV file, against Arrow's own reader."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
from common import print_header, print_row

from crn_keras import data


def write_table(path, rows, columns):
    """Of every ten columns seven are decimals, one has gaps, one counts and one is a category."""
    random, step = np.random.default_rng(0), min(rows, 2_000_000 // columns)
    words = np.array([f"kind {number}" for number in range(8)])
    kinds = [lambda: random.standard_normal(step).round(6)] * 7 + [
        lambda: pa.array(random.random(step).round(4), mask=random.random(step) < 0.1),
        lambda: random.integers(1000, size=step),
        lambda: random.choice(words, step),
    ]
    table = pa.table({f"c{n}": kinds[n % 10]() for n in range(columns)} | {"label": kinds[9]()})
    with pyarrow.csv.CSVWriter(path, table.schema) as writer:
        for start in range(0, rows, step):
            writer.write(table[: rows - start])


def read_and_encode(path, first):
    """Return the seconds, and the peak of the memory that it adds, in MB."""
    splits = data.load(first, "label")
    encoder, process, peak = data.encoder_for(splits.train.x), psutil.Process(), 0
    encoder.features(splits.train.x)
    before, start = process.memory_info().rss, time.perf_counter()
    for piece in data.read_batches(path, splits.layout):
        encoder.features(piece)
        peak = max(peak, process.memory_info().rss)
    return time.perf_counter() - start, (peak - before) / 1e6


def read_with_arrow(path, first):
    start = time.perf_counter()
    pyarrow.csv.read_csv(path)
    return time.perf_counter() - start, 0


def best_of_three(function, *arguments):
    """Each is in a new process, as it is for a user."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return min(pool.submit(function, *arguments).result() for _ in range(3))


def main(folder):
    print_header("Rows", "Columns", "MB", "`read_csv`, s", "Ours, s", "Ratio", "Added memory, MB")
    for rows, columns in ((240_000, 50), (2_400_000, 50), (240_000, 500)):
        write_table(path := folder / "large.csv", rows, columns)
        write_table(first := folder / "first.csv", 2000, columns)
        arrow = best_of_three(read_with_arrow, path, first)[0]
        ours, memory = best_of_three(read_and_encode, path, first)
        figures = f"{arrow:.2f}", f"{ours:.2f}", f"{ours / arrow:.1f}", f"{memory:.0f}"
        print_row(rows, columns, round(path.stat().st_size / 1e6), *figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
