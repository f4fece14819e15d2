"""keras-tuner's chief and workers on one machine, with workers that may die."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import grpc
import keras_tuner

from crn_keras.runtime.internals import serve_oracle

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"


def run_workers(oracle: keras_tuner.Oracle, command: Sequence[str], count: int) -> None:
    """Serve the oracle on loopback until `count` processes of `command` have run its trials.

    The stock chief would wait for ever for a worker that died. Here a new one takes its name, and
    so its trial, up to `2 * count` times.
    """
    server = grpc.server(ThreadPoolExecutor(1))
    serve_oracle(oracle, server)
    port = server.add_insecure_port(f"{_LOOPBACK}:0")
    threads = str(max(1, (os.cpu_count() or 1) // count))
    environment = {
        **os.environ,
        **dict.fromkeys(
            ("OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), threads
        ),
        "KERASTUNER_ORACLE_IP": _LOOPBACK,
        "KERASTUNER_ORACLE_PORT": str(port),
        "no_grpc_proxy": _LOOPBACK,
    }
    running: dict[str, subprocess.Popen] = {}

    def start(name: str) -> None:
        own = {**environment, "KERASTUNER_TUNER_ID": name}
        running[name] = subprocess.Popen(command, stdin=subprocess.PIPE, env=own)

    server.start()
    try:
        for number in range(count):
            start(f"worker{number}")
        deaths = 0
        while running:
            time.sleep(0.1)
            for name in [name for name, worker in running.items() if worker.poll() is not None]:
                with running.pop(name) as worker:
                    status = worker.returncode
                if status:
                    deaths += 1
                    if deaths > 2 * count:
                        raise ValueError("The workers keep dying. Finished trials are kept.")
                    logger.warning("A worker ended with status %d; starting another.", status)
                    start(name)
    finally:
        for worker in running.values():
            with worker:
                worker.kill()
        server.stop(0).wait()


def exit_with_the_chief() -> None:
    """In a worker: end the process as soon as the chief's end of standard input closes."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
