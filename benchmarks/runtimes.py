"""The adult table on ONNX Runtime against CatBoost, and in `crn predict` against 0.1.0."""

import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from common import print_header, print_row, run_parts, timed
from tables import catboost

from crn_keras import data, workflow
from crn_keras.export import to_onnx

ROOT, FIRST_RELEASE = Path(__file__).parents[1], "161e814"
REPEATS, ROWS = 2000, 1_000_000


def adult(folder):
    table = pd.read_parquet(folder / "suite/adult.parquet").sample(20_000, random_state=0)
    words = list(table.select_dtypes(exclude="number"))
    table[words] = table[words].astype("str").fillna("").astype("category")
    return table


def one_row(folder):
    """Each gets the row in the form that is quickest for it. They take turns."""
    table = adult(folder)
    x, y = table.iloc[:, :-1], table.iloc[:, -1]
    model, peer = workflow.fit_predictor(data.load(table, -1).train), catboost(x).fit(x, y)
    with tempfile.TemporaryDirectory() as scratch:
        session = onnxruntime.InferenceSession(to_onnx(model, scratch))
    fields, row = model.encoder.fields(), x.iloc[0].tolist()
    inputs = {
        name: np.array([x[name].iloc[0]], object if field.dtype == "string" else field.dtype)
        for name, field in fields.items()
    }
    calls = {
        "ONNX Runtime, with the radius": lambda: session.run(None, inputs),
        "CatBoost, a list": lambda: peer.predict_proba(row),
        "CatBoost, a list, one thread": lambda: peer.predict_proba(row, thread_count=1),
        "CatBoost, a DataFrame": lambda frame=x[:1]: peer.predict_proba(frame),
    }
    rounds = [
        [np.median([timed(call)[0] for _ in range(REPEATS // 10)]) for call in calls.values()]
        for _ in range(10)
    ]
    print_header("One row", "Median, microseconds", "Against ours")
    for name, seconds in zip(calls, medians := np.median(rounds, axis=0), strict=True):
        print_row(name, f"{1e6 * seconds:.0f}", f"{seconds / medians[0]:.1f}")


def million_rows(folder):
    """Both commands use one run, which the first release has trained."""
    table = adult(folder)
    print_header("`crn predict`", "Start, s", "A million rows, s", "Rows a second once started")
    with tempfile.TemporaryDirectory() as name:
        old, few, many = (Path(name, part) for part in ("old", "few.csv", "many.csv"))
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(old)

        def seconds(place, *arguments):
            command = [sys.executable, "-m", "crn_keras", *arguments]
            return timed(subprocess.run, command, cwd=place, check=True, capture_output=True)[0]

        table.to_csv(few, index=False)
        seconds(old, "train", few, "--label=-1", "--out", run := Path(name, "run"))
        table[:2].to_csv(few, index=False)
        table.sample(ROWS, replace=True, random_state=0).to_csv(many, index=False)
        places = {"0.1.0": old, "Now": ROOT}
        rounds = [
            [
                [seconds(place, "predict", run, file) for file in (few, many)]
                for place in places.values()
            ]
            for _ in range(3)
        ]
    for version, (start, whole) in zip(places, np.min(rounds, axis=0), strict=True):
        print_row(version, f"{start:.1f}", f"{whole:.1f}", f"{ROWS / (whole - start):,.0f}")


if __name__ == "__main__":
    run_parts(__doc__, one_row, million_rows)
