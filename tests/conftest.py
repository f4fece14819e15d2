import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Test processes run side by side, and the problems are too small to gain from threads, or
# from the time that JAX spends on optimising them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

import keras
import pytest
from helpers import blobs

from crn_keras.models import CRN

# The commands, the encoders of tables and images, and tf.distribute run on TensorFlow alone.
if keras.backend.backend() != "tensorflow":
    collect_ignore = ["cli", "data", "export", "reproduce", "scale", "tuning", "workflow"]
    collect_ignore += ["numerics", "test_docs.py", "test_package.py", "test_sklearn.py"]
    collect_ignore += ["models/test_saving.py"]
    # These turn on NumPy code. test_backends.py has what a backend adds to it.
    collect_ignore += ["certification/test_graphs.py", "models/test_layerwise.py"]

# `jit_compile` still traces, but compiles no C++, which takes minutes for each model.
if keras.backend.backend() == "torch":
    import torch

    torch.compiler.set_stance(force_backend="aot_eager")

# Its wrapper around each operation is a good part of the time that tracing takes.
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    tf.debugging.disable_traceback_filtering()

# These train many tiny models, whose graphs take longer to optimise than to run.
UNOPTIMISED = {"models", "released", "reproduce", "tuning", "searching", "docs", "sklearn"}
UNOPTIMISED |= {
    "callbacks",
    "constraints",
    "losses",
    "metrics",
    "optimizers",
    "images",
    "decisions",
}


# test_backends.py covers the same ground more briefly.
SLOW_ELSEWHERE = {"attack", "bodies", "callbacks", "certificates", "crn", "losses", "metrics"}
SLOW_ELSEWHERE |= {"presets", "table_crn"}


def pytest_itemcollected(item):
    if keras.backend.backend() == "torch" and "jit" in item.name:
        item.add_marker(pytest.mark.slow)
    if keras.backend.backend() != "tensorflow" and item.path.stem[5:] in SLOW_ELSEWHERE:
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    # Or the collector walks all of the backends' modules again and again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _graph_optimiser(request):
    if keras.backend.backend() == "tensorflow":
        is_off = bool({request.path.parent.name, request.path.stem[5:]} & UNOPTIMISED)
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": is_off})


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def trained_crn():
    """A three-class CRN that tests may read but not change."""
    model = CRN(3, (16, 16), seed=0)
    model.fit(*blobs(), epochs=20, verbose=0)
    return model
