"""Seconds for each command on made-up tables with dates, text and lists, in several formats."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import crn, print_header, print_row, timed


def tickets(rows):
    random = np.random.default_rng(0)
    day = pd.to_datetime(np.sort(random.integers(16e8, 17e8, rows)), unit="s")
    words, vectors = random.zipf(1.3, (rows, 20)) % 20_000, random.normal(size=(rows, 16)).round(3)
    amount = random.lognormal(6, 1, rows)
    score = (words == 7).any(axis=1) + (day.day_of_week > 4) + vectors[:, 0] / 2 + (amount > 600)
    columns = {
        "customer": random.integers(rows // 5, size=rows),
        "opened": day.strftime("%d/%m/%Y %H:%M"),
        "amount": [f"${each:,.2f}" for each in amount],
        "plan": random.choice(["basic", "plus", "None", ""], rows),
        "note": [" ".join(f"w{word}" for word in row) for row in words],
        "vector": [str(row) for row in vectors.tolist()],
    }
    return pd.DataFrame(columns | {"label": score + random.normal(0, 0.3, rows) > 1.5})


def jobs(folder):
    csv, run, plain = folder / "a.csv", folder / "run", folder / "plain"
    return {
        "`train`": ("train", csv, "--out", run, "--tolerance=amount=5%"),
        "`train --time --recall`, without the text": (
            *("train", csv, "--out", plain, "--time=opened", "--ignore=note"),
            *("--positive=True", "--recall=0.9"),
        ),
        "`tune --group`, 2 trials": (
            "tune",
            csv,
            "--out",
            folder / "t",
            "--group=customer",
            "--trials=2",
        ),
        "`evaluate`": ("evaluate", run, csv),
        "`predict`": ("predict", run, csv),
        "`predict --reasons 2`": ("predict", run, csv, "--reasons=2"),
        "`predict`, JSON Lines": ("predict", run, folder / "a.jsonl"),
        "`predict`, a workbook": ("predict", run, folder / "a.xlsx"),
        "`export`": ("export", run, folder / "served"),
        "`export --format onnx`": ("export", plain, folder, "--format=onnx"),
    }


if __name__ == "__main__":
    sizes, seconds = (1000, 50_000), {}
    for rows in sizes:
        with tempfile.TemporaryDirectory() as name:
            table = tickets(rows)
            table.to_csv(Path(name, "a.csv"), index=False)
            table.to_json(Path(name, "a.jsonl"), orient="records", lines=True)
            table.to_excel(Path(name, "a.xlsx"), index=False)
            for job, arguments in jobs(Path(name)).items():
                seconds.setdefault(job, []).append(f"{timed(crn, *arguments)[0]:.0f}")
    print_header("Command", *(f"{rows:,} rows" for rows in sizes))
    for job, cells in seconds.items():
        print_row(job, *cells)
