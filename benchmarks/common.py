"""Data loading, timing and tables for the benchmarks."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
import venv
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

SCRATCH = Path(__file__).parent / ".scratch"


def peer_python(name, *requirements):
    """Return the interpreter of an environment with these packages, made on first use."""
    folder = SCRATCH / name
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        (folder / "installed").touch()
    return python


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data",
        type=Path,
        help="folder of NAME.npz files (x_train, y_train, x_test, y_test) and tables; "
        "without it, images come from tensorflow-datasets",
    )
    return parser


def run_parts(description, *functions):
    """Call each function that the command line names, or all, with the data folder."""
    parts = {function.__name__: function for function in functions}
    parser = argument_parser(description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options.data)


def load_images(name, folder):
    """Return `x_train, y_train, x_test, y_test`, with images as stored (uint8)."""
    if folder:
        arrays = np.load(folder / f"{name}.npz")
        parts = [arrays[key] for key in ("x_train", "y_train", "x_test", "y_test")]
    else:
        import tensorflow_datasets as tfds

        splits = tfds.load(name, split=["train", "test"], batch_size=-1, as_supervised=True)
        parts = [array for split in tfds.as_numpy(splits) for array in split]
    return parts[0], parts[1].ravel().astype(np.int32), parts[2], parts[3].ravel().astype(np.int32)


def load_pixels(name, folder):
    """Like `load_images`, as flat rows of pixels/255."""
    x_train, y_train, x_test, y_test = load_images(name, folder)
    x_train, x_test = (x.reshape(len(x), -1).astype(np.float32) / 255 for x in (x_train, x_test))
    return x_train, y_train, x_test, y_test


def timed(function, *args, **kwargs):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def with_peak_memory(function):
    """Return the largest resident memory while `function` runs, with its result."""
    peak, done, process = [0], threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.005):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch).start()
    result = function()
    done.set()
    return peak[0], result


def _take_a_core(cores):
    os.sched_setaffinity(0, {cores.get()})


def one_core_workers():
    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    return ProcessPoolExecutor(None, context, _take_a_core, (cores,))


def crn(*arguments):
    """Run a command; return its seconds and its peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        # The peak is the process's own: `wait4` would report that of this larger parent.
        code = "import sys; sys.argv[0] = 'crn'; import crn_keras.cli; "
        code += "status = crn_keras.cli.main(sys.argv[2:]); "
        code += "open(sys.argv[1], 'w').write(open('/proc/self/status').read()); sys.exit(status)"
        command = [sys.executable, "-c", code, f"{folder}/status", *map(str, arguments)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        seconds, _ = timed(subprocess.run, command, check=True, **quiet)
        return seconds, int(
            Path(f"{folder}/status").read_text().split("VmHWM:")[1].split()[0]
        ) // 1024


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def load_letter(folder):
    """Return UCI Letter Recognition, standardised, in its usual split of 16,000 and 4,000 rows."""
    cells = np.loadtxt(folder / "letter-recognition.data", str, delimiter=",")
    x, y = cells[:, 1:].astype(np.float32), np.unique(cells[:, 0], return_inverse=True)[1]
    x = (x - x[:16000].mean(axis=0)) / x[:16000].std(axis=0)
    return x[:16000], y[:16000], x[16000:], y[16000:]


def load_patch_features(folder):
    """Return standardised 50-code features of CIFAR-10, computed once and kept."""
    cache = SCRATCH / "cifar10-50-codes.npz"
    if not cache.exists():
        from crn_keras.layers import PatchCoder

        x, y, x_test, y_test = load_images("cifar10", folder)
        coder = PatchCoder(50, seed=0)
        coder.adapt(x)
        x, x_test = coder.encode(x), coder.encode(x_test)
        mean, deviation = x.mean(axis=0), x.std(axis=0)
        SCRATCH.mkdir(exist_ok=True)
        np.savez(cache, (x - mean) / deviation, y, (x_test - mean) / deviation, y_test)
    return tuple(np.load(cache).values())
