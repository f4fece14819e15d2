"""Exports of MNIST models behind the preview server: agreement, cost, latency and a soak."""

import contextlib
import http.client
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from common import argument_parser, load_pixels, print_header, print_row, timed

from crn_keras import certify
from crn_keras.export import to_serving
from crn_keras.export.loaded_version import LoadedVersion
from crn_keras.export.saved_graph import write_graph
from crn_keras.export.signature import Signature
from crn_keras.models import CRN, R2SVM

MALFORMED = ("", '{"instances": [[1, 2]]}', '{"instances": [null]}', '{"inputs":' + "[" * 5000)


@contextlib.contextmanager
def preview(folder):
    """Yield a function that opens a connection, and the server's process."""
    command = [sys.executable, "-m", "crn_keras", "serve", folder, "--name=m", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stdout if "curl" in line).split("/")[-4]
            yield (
                lambda: http.client.HTTPConnection(address, timeout=60),
                psutil.Process(server.pid),
            )
        finally:
            server.terminate()


def post(connection, body):
    connection.request("POST", "/v1/models/m:predict", body.encode())
    reply = connection.getresponse()
    return reply.status, reply.read()


def request_for(rows):
    return json.dumps({"inputs": rows.astype(str).astype(float).tolist()})


def agreement(name, model, connection, x):
    replies = [
        json.loads(post(connection, request_for(rows))[1])["outputs"] for rows in np.split(x, 20)
    ]
    served = {key: np.concatenate([reply[key] for reply in replies]) for key in replies[0]}
    scores = model.predict(x, batch_size=1024, verbose=0)
    same, difference = (
        np.sum(served["class_id"] == scores.argmax(axis=1)),
        np.abs(served["scores"] - scores).max(),
    )
    print(f"\n{name}: {same} of {len(x)} labels equal; scores differ by at most {difference:.1e}")
    if "radius" in served:
        print(f"Radii above float64: {np.sum(served['radius'] > certify(model, x).radius)}")


def latency(connection, x):
    print_header("Batch", "Median, ms", "99th percentile, ms", "Rows a second")
    for batch in (1, 64):
        body = request_for(x[:batch])
        seconds = [timed(post, connection, body)[0] for _ in range(300)]
        print_row(
            batch,
            *(f"{1e3 * s:.2f}" for s in np.percentile(seconds, [50, 99])),
            f"{batch / np.mean(seconds):.0f}",
        )


def certificate_cost(model, inputs, folder):
    versions = []
    for certified in (True, False):
        signature = Signature(model)
        signature.prover = signature.prover if certified else None
        write_graph(folder / f"cost-{certified}", signature)
        versions.append(LoadedVersion(folder / f"cost-{certified}"))
    print_header("Batch", "With the proofs, ms", "Without, ms", "Added")
    for batch in (1, 256):
        rows = {name: values[:batch] for name, values in inputs.items()}
        seconds = [[timed(version.run, rows)[0] for version in versions] for _ in range(2000)]
        proven, without = 1e3 * np.median(seconds, axis=0)
        print_row(batch, f"{proven:.3f}", f"{without:.3f}", f"{proven / without - 1:.0%}")


def soak(model, folder, connect, server, x, seconds):
    bodies, end = [request_for(x[:1]), request_for(x[:8])], time.monotonic() + seconds

    def client(_):
        connection, counts = connect(), Counter()
        while time.monotonic() < end:
            turn = counts.total()
            good = turn % 5 > 0
            status, _ = post(connection, bodies[turn % 2] if good else MALFORMED[turn // 5 % 4])
            counts["good" if good else "malformed", status] += 1
        return counts

    with ThreadPoolExecutor(8) as pool:
        results, memory = pool.map(client, range(8)), []
        for sixth in range(1, 7):
            time.sleep(max(0, end - time.monotonic() - seconds * (1 - sixth / 6)))
            memory.append(round(server.memory_info().rss / 2**20))
            if sixth == 2:
                to_serving(model, folder)
        print(f"\nEight clients, replies by kind and status: {dict(sum(results, Counter()))}")
    connection = connect()
    connection.request("GET", "/v1/models/m/metadata")
    print(f"Version at the end: {json.load(connection.getresponse())['model_spec']['version']}")
    print(f"Server memory after each sixth, MiB (new version in the third): {memory}")


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    x, y, x_test, _ = load_pixels("mnist", options.data)
    crn, r2svm = CRN(10, seed=0), R2SVM(10, depth=5, C=0.01, seed=0)
    crn.fit(x, y, epochs=3, batch_size=256, verbose=0)
    r2svm.fit(x, y, verbose=0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with preview(to_serving(r2svm, folder / "r2svm").parent) as (connect, _):
            agreement("R2SVM", r2svm, connect(), x_test)
        with preview(to_serving(crn, folder / "crn").parent) as (connect, server):
            agreement("CRN", crn, connect(), x_test)
            certificate_cost(crn, {"features": x_test}, folder)
            latency(connect(), x_test)
            soak(crn, folder / "crn", connect, server, x_test, options.seconds)


if __name__ == "__main__":
    main()
