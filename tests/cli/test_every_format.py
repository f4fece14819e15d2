"""One random table, in every format and spelling, is the same to training, command and server."""

import gzip
import io
import json

import c_loader
import numpy as np
import pandas as pd
import pytest
import xlwt

from crn_keras import certify, data, headroom, workflow
from crn_keras.cli import main

ROWS = 240


def random_table(seed):
    random = np.random.default_rng(seed)
    day = pd.to_datetime(random.integers(17e8, 17.6e8, ROWS) // 60 * 60, unit="s")
    words = random.choice(["late", "parcel", "größer", "kind", "box", "我的", "again"], (ROWS, 7))
    is_angry = random.random(ROWS) < 0.4
    words[:, 2] = np.where(is_angry, "refund", "thanks")
    table = pd.DataFrame(
        {
            "amount": random.integers(-300_000, 300_000, ROWS) / 100,
            "count": random.integers(500, 3000, ROWS),
            "weight": np.where(random.random(ROWS) < 0.1, np.nan, random.integers(99, size=ROWS)),
            "store": random.integers(3, size=ROWS),
            "member": random.random(ROWS) < 0.5,
            "code": random.choice(["007", "010", "7"], ROWS),
            "plan": random.choice(["Basic", "None", None], ROWS),
            "day": day,
            "wait": pd.to_timedelta(random.integers(20_000, size=ROWS), "s"),
            "vector": list(random.standard_normal((ROWS, 3)).round(3)),
            "note": [" ".join(row) + ', "sic"' for row in words],
        }
    )
    table.loc[5, ["day", "note", "vector"]] = None
    return table.assign(label=is_angry + 2 * (day.day_of_week > 3))


def spelled(column, spelling, gap=""):
    return column.map(spelling, na_action="ignore").astype(object).fillna(gap)


def as_text(table):
    return table.assign(vector=spelled(table.vector, lambda cell: str(cell.tolist())))


def american(table):
    return as_text(table).assign(
        amount=spelled(table.amount, lambda a: f"${a:,.2f}" if a >= 0 else f"(${-a:,.2f})"),
        count=spelled(table["count"], "{:,}".format),
        weight=spelled(table.weight, "{:g} kg".format, "#VALUE!"),
        store=spelled(table.store, "{:+.1f}".format),
        member=spelled(table.member, lambda cell: str(cell).upper()),
        day=spelled(table.day, "{:%m/%d/%Y %I:%M %p}".format, "N/A"),
        wait=spelled(table.wait, lambda w: f"{w.seconds // 60}m {w.seconds % 60}s"),
        label=[f"{label}{'.0' * (row % 2)}" for row, label in enumerate(table.label)],
    )


def german(table):
    marks = str.maketrans(".,", ",.")
    return as_text(table).assign(
        amount=spelled(table.amount, lambda cell: f"{cell:,.2f} €".translate(marks)),
        count=spelled(table["count"], lambda cell: f"{cell:,}".translate(marks)),
        weight=spelled(table.weight, lambda cell: f"{cell:.1f}".translate(marks), "n.a."),
        day=spelled(table.day, "{:%d.%m.%Y %H:%M}".format),
    )


def for_a_sheet(table):
    return as_text(table).assign(wait=spelled(table.wait, lambda w: str(w.to_pytimedelta())))


def write_xls(table, path):
    sheet = (book := xlwt.Workbook()).add_sheet("One")
    for row, cells in enumerate([list(table), *for_a_sheet(table).to_numpy(object)], 2):
        for column, cell in enumerate(cells):
            style = {"num_format_str": "YYYY-MM-DD hh:mm"} if isinstance(cell, pd.Timestamp) else {}
            if not pd.isna(cell):
                sheet.write(row, column + 1, cell, xlwt.easyxf(**style))
    sheet.write(0, 0, "A title")
    book.save(path)


def write_arff(table, path):
    kinds = {"member": "{False,True}", "code": "{007,010,7}", "plan": "{Basic,None}"}
    kinds |= {"day": "date 'yyyy-MM-dd HH:mm:ss'"} | dict.fromkeys(
        ("wait", "vector", "note"), "string"
    )
    head = "".join(f"@attribute {name} {kinds.get(name, 'numeric')}\n" for name in table)
    rows = as_text(table).replace("", None).map("'{}'".format, na_action="ignore").fillna("?")
    path.write_text(
        f"@relation r\n{head}@data\n" + "\n".join(map(",".join, rows.to_numpy())), "utf-8"
    )


WRITERS = {
    "plain.csv": lambda t, path: as_text(t).to_csv(path, index=False),
    "american.tsv": lambda t, path: american(t).to_csv(path, index=False, sep="\t"),
    "german.csv.gz": lambda t, path: path.write_bytes(
        gzip.compress(f"\ufeffTitel\r\n\r\n{german(t).to_csv(index=False, sep=';')}".encode())
    ),
    "a.parquet": lambda t, path: t.set_axis(np.arange(ROWS) * 7 % ROWS).to_parquet(path),
    "a.jsonl": lambda t, path: t.to_json(path, orient="records", lines=True, date_format="iso"),
    "a.xlsx": lambda t, path: for_a_sheet(t).to_excel(path, index=False, startrow=1),
    "a.ods": lambda t, path: for_a_sheet(t).to_excel(path, index=False),
    "a.xls": write_xls,
    "a.arff": write_arff,
}


def written(table, folder):
    for name, write in WRITERS.items():
        write(table, folder / name)
    return [folder / name for name in WRITERS]


def features_and_labels(source):
    rows = data.load(source, "label").train
    encoder = data.encoder_for(rows.x, labels=rows.labels.astype(int), categorical=["store"])
    return encoder.features(rows.x), rows.labels.tolist()


@pytest.mark.parametrize("seed", [0, 1])
def test_the_same_features_and_labels(seed, tmp_path):
    features, labels = features_and_labels(table := random_table(seed))
    # 4 numbers, 3 entries, a trend, 4 scores, 3 flags, 11 categories, and the calendar.
    assert features.shape[1] == 26 + 7 + 12 + 24 and labels == [*map(str, table.label)]
    for path in written(table, tmp_path):
        found = features_and_labels(path)
        np.testing.assert_array_equal(found[0], features, err_msg=path.name)
        assert found[1] == labels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    WRITERS["american.tsv"](random_table(0), folder / "a.tsv")
    options = ["--categorical", "store", "--epochs", "40", "--tolerance", "vector=0.01"]
    assert main(["train", str(folder / "a.tsv"), "--out", str(folder / "run"), *options]) == 0
    return folder / "run"


def test_the_same_answers_from_the_command_and_the_server(run, tmp_path, capfd):
    table, printed = random_table(2), set()
    for path in written(table, tmp_path):
        capfd.readouterr()
        assert main(["predict", str(run), str(path), "--reasons", "2"]) == 0
        printed.add(capfd.readouterr().out)
    assert len(printed) == 1
    found = pd.read_csv(io.StringIO(printed.pop()))
    assert found.row.tolist() == [*range(1, ROWS + 1)] and (found.label == table.label).mean() > 0.9
    assert set(found.reason_1.value_counts().index[:2]) == {"note (for)", "day (for)"}
    if not c_loader.AVAILABLE:
        return
    texts = table.astype(str).fillna("").assign(day=spelled(table.day, pd.Timestamp.isoformat))
    texts.loc[0, "day"] = "yesterday"
    inputs = {name: texts[name].to_numpy(object) for name in texts.columns[3:-1]}
    inputs |= {name: table[name].to_numpy(float) for name in ("amount", "count", "weight")}
    inputs["wait"] = table.wait.dt.total_seconds().to_numpy()
    inputs["vector"] = np.stack([np.full(3, np.nan) if v is None else v for v in table.vector])
    served = c_loader.run_in_c_loader(run / "serving/1", inputs)
    assert served["label"] == ["", *map(str, found.label[1:])]
    for name in ("radius", "headroom"):
        np.testing.assert_allclose(served[name][1:], found[name][1:], rtol=0.02, atol=1e-3)
        assert (served[name] <= 1.0001 * found[name]).all()


def test_dates_and_text_are_held_fixed(run):
    model, table = workflow.open_run(run).model, random_table(2)
    assert certify(model, table).unit.endswith("with categories, dates and text fixed")
    for name in ("day", "note"):
        with pytest.raises(ValueError, match="holds fixed"):
            headroom(model, table, {name: 1})
    importance = json.loads((run / "metrics.json").read_text())["column_importance"]
    assert set(list(importance)[:2]) == {"day", "note"} and len(importance) == 11


def test_text_that_says_nothing_is_not_trusted():
    random = np.random.default_rng(0)
    words, labels = random.integers(10**6, size=(300, 5)), random.integers(2, size=300)
    table = pd.DataFrame({"note": [" ".join(f"w{word}" for word in row) for row in words]})
    encoder = data.encoder_for(table, labels=labels)
    by_heart, honest = encoder.features(table), encoder.training_features(table)
    assert (
        np.mean((by_heart[:, 0] > 0) == labels) > 0.95 > 0.6 > np.mean((honest[:, 0] > 0) == labels)
    )
    table["number"] = random.random(300)
    assert list(data.encoder_for(table, labels=labels).fields()) == ["number"]
    assert "note" in data.encoder_for(table, labels=labels, use=["note"]).fields()
