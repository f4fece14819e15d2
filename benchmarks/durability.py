"""Kill `crn train --overwrite`, or fill its disk, at random moments while a server answers.

The disk is a tmpfs in a mount namespace of the script's own, so it needs Linux's `unshare`.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_header, print_row

CRN = [sys.executable, "-m", "crn_keras"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def start_writing(scratch, run, number):
    """Return a command that has begun to write a run, whose files all show `number`."""
    x = np.random.default_rng(number).standard_normal(100 + 5 * number)
    labels = np.where(x > np.median(x), f"high{number}", f"low{number}")
    pd.DataFrame({"x": x, "label": labels}).to_csv(table := scratch / "table.csv", index=False)
    options = ["--out", run, "--overwrite", "--model=linear-svm", "--C=1", "--test", table]
    command = subprocess.Popen([*CRN, "train", table, *options], **PIPES)
    next(line for line in command.stdout if line.startswith("Writing"))
    return command


def number_of(run):
    """Return the number that the run's files show, after checking that they agree."""
    from crn_keras.workflow import open_run, run_folder

    def text(name):
        return run_folder.current_file(run, name).read_text(encoding="utf-8")

    high = open_run(run).model.class_names[0]
    number = int(high.removeprefix("high"))
    assert json.loads(text("run.json"))["class_names"][0] == high
    assert json.loads(text("metrics.json"))["rows"] == 100 + 5 * number
    assert f"{high}<" in text("report.html") or f"low{number}<" in text("report.html")
    return number


def published_files(run):
    files = (path for path in (run / "serving").rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if ".unfinished" not in str(path)}


@contextlib.contextmanager
def polled(run):
    """Serve the run under a stream of requests, and yield their count by outcome."""
    outcomes, done = collections.Counter(), threading.Event()
    with subprocess.Popen([*CRN, "serve", run, "--port=0"], **PIPES) as server:
        url = next(line for line in server.stdout if "curl" in line).split()[-1]

        def ask():
            while not done.wait(0.02):
                try:
                    urllib.request.urlopen(url, b'{"instances": [{"x": 1.0}]}').read()
                    outcomes["answered"] += 1
                except OSError:
                    outcomes["failed"] += 1

        (client := threading.Thread(target=ask)).start()
        try:
            yield outcomes
        finally:
            done.set()
            client.join()
            server.terminate()
        outcomes["versions that did not load"] = server.stdout.read().count("does not load")


def kill(command, disk):
    command.kill()
    command.wait()


def fill(command, disk):
    with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(2**20))
    printed = command.communicate()[0]
    (disk / "filler").unlink(missing_ok=True)
    assert "Traceback" not in printed and (not command.returncode or "space" in printed), printed


def main(scratch, rounds):
    (disk := scratch / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", disk], check=True)
    command, start = start_writing(scratch, run := disk / "run", 0), time.monotonic()
    next(line for line in command.stdout if line.startswith("Wrote"))
    seconds, latest, numbers = time.monotonic() - start, 0, iter(range(1, sys.maxsize))
    (run / "serving/notes.txt").write_text("mine")
    print_header("Fault", "Rounds", "Old run stands, whole", "New run stands, whole", "Files lost")
    with polled(run) as outcomes:
        for fault in (kill, fill):
            replaced = lost = 0
            for _ in range(rounds):
                before, number = published_files(run), next(numbers)
                with start_writing(scratch, run, number) as command:
                    time.sleep(random.uniform(0, 1.3 * seconds))
                    fault(command, disk)
                found = number_of(run)
                assert found in (latest, number)
                replaced, latest = replaced + (found == number), found
                lost += len(before.items() - published_files(run).items())
            print_row(fault.__name__, rounds, rounds - replaced, replaced, lost)
    print(f"\nRequests: {dict(outcomes)}")
    subprocess.run(["umount", disk], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.in_namespace:
        os.execvp("unshare", ["unshare", "-rm", sys.executable, *sys.argv, "--in-namespace"])
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), options.rounds)
