"""Tables as people save them: each gives the clean file's features, or a message with the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

from crn_keras import data
from crn_keras.data import limits
from crn_keras.data.labels import class_names_of

ROWS = [["size", "colour", "kind"]] + [
    [f"{1 + row % 7}.{row % 4 * 25}", ["red", "grün", "blue"][row % 3], ["007", "b"][row % 2]]
    for row in range(30)
]


def text_of(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


CLEAN = text_of()


def load(tmp_path, content, label="kind", name="table.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return data.load(tmp_path / name, label, **options)


def features(splits):
    return data.encoder_for(splits.train.x).features(splits.train.x)


VARIANTS = {
    "semicolons and decimal commas": text_of(separator=";").replace(".", ","),
    "tabs": text_of(separator="\t"),
    "bars": text_of(separator="|"),
    "spaces": text_of(separator=" "),
    "padded cells": text_of(separator=" , "),
    "quoted cells": text_of([[f'"{cell}"' for cell in row] for row in ROWS]),
    "CRLF": text_of(end="\r\n"),
    "CR": text_of(end="\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n\n" + CLEAN.replace("b\n", "b\n\n,,\n  \n"),
    "title": "Measurements, May\n\n" + CLEAN,
    "padded title": "Measurements,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + text_of(separator=";"),
    "capitals": CLEAN.replace("size,colour,kind", "SIZE,Colour,KIND").replace("red", "RED", 4),
    "trailing separator": text_of(end=",\n"),
    "currency": text_of([ROWS[0]] + [[f"${row[0]}", *row[1:]] for row in ROWS[1:]]),
    "unlabelled row": CLEAN + "9.0,red,\n",
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_read_like_the_clean_file(name, tmp_path):
    clean, variant = load(tmp_path, CLEAN), load(tmp_path, VARIANTS[name])
    assert variant.train.labels.tolist() == ["007", "b"] * 15
    np.testing.assert_array_equal(features(variant), features(clean))
    np.testing.assert_array_equal(
        data.encoder_for(clean.train.x).features(variant.train.x), features(clean)
    )


def test_other_formats_read_like_the_csv(tmp_path):
    expected = features(load(tmp_path, CLEAN))
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"size": float})
    frame.to_parquet(tmp_path / "table.parquet")
    arff = "@relation r\n@attribute size numeric\n@attribute colour {red,grun,blue}\n"
    arff += "@attribute kind {007,b}\n@data\n"
    for splits in (
        load(tmp_path, gzip.compress(text_of(separator="\t").encode()), name="TABLE.TSV.GZ"),
        load(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16"),
        load(tmp_path, CLEAN.encode("cp1252"), encoding="cp1252"),
        load(tmp_path, text_of(ROWS[1:]), label=-1),
        load(tmp_path, arff + text_of(ROWS[1:]).replace("ü", "u"), None, "table.arff"),
        data.load(tmp_path / "table.parquet", "kind"),
        data.load(frame, 2),
    ):
        assert splits.train.labels.tolist() == ["007", "b"] * 15
        np.testing.assert_array_equal(features(splits), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("size,colour,kind\n", "no rows"),
        (CLEAN.replace("kind", "sort"), "no column 'kind'.*'sort'"),
        (CLEAN + "1.0,red\n", "Expected 3 columns, got 2"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.replace("2.25", "2.2S", 1), "'size' holds numbers, but also '2.2S'"),
        (CLEAN.replace("2.25", '"2,25"', 1), "'size' holds numbers, but also '2,25'"),
        (CLEAN.replace("2.25", "inf", 1), "'size' holds an infinite value"),
        ("size;kind\n" + "1,234;a\n2,500;b\n" * 3, "decimal or mark thousands"),
    ],
    ids=range(10),
)
def test_bad_tables_are_named(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        features(load(tmp_path, content))


def test_a_file_that_cannot_be_streamed_is_refused_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    (tmp_path / "rows.libsvm").write_text("1 1:0.5\n2 1:1.5\n" * 20)
    with pytest.raises(ValueError, match="the limit is 100"):
        data.load(tmp_path / "rows.libsvm")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 9, "one class"),
        (np.arange(0, 30, 0.5), "continuous"),
        ([f"u{i}" for i in range(50)], "identifier"),
    ],
)
def test_labels_that_are_not_classes(labels, message):
    with pytest.raises(ValueError, match=message):
        class_names_of(np.array(labels).astype(str), from_table=True)


def test_classes_are_ordered_by_value_and_na_can_be_one(tmp_path):
    assert class_names_of(np.array(["10", "9", "-1"])) == ["-1", "9", "10"]
    assert set(load(tmp_path, "x,kind\n1,NA\n2,EU\n").train.labels) == {"NA", "EU"}
    assert set(load(tmp_path, "x,kind\nNA,NA\n2,EU\n3,US\n").train.labels) == {"EU", "US"}


def test_each_kind_of_column_is_recognised():
    rows = np.arange(60)
    table = pd.DataFrame(
        {
            "row": rows,
            "customerId": rows * 977,
            "code": [f"A-{row}" for row in rows],
            "comment": [f"this is remark number {row}" for row in rows],
            "day": [f"{1 + row % 5} Jan 2024" for row in rows],
            "same": 1.0,
            "blank": None,
            "doors": np.resize(["2", "4", "5more"], 60),
            "zip": np.resize([10115, 80331], 60),
            "income": np.resize(["1,200.50", "NA", "950"], 60),
            "secret": rows % 2,
        }
    )
    assert data.encoder_for(table, categorical=["zip"], ignore=["SECRET"]).notes == {
        "row": "left out: an identifier, by its name (--use keeps it)",
        "customerId": "left out: an identifier, by its name (--use keeps it)",
        "code": "left out: an identifier",
        "comment": "left out: free text, which needs labels",
        "day": "dates: trend, weekday",
        "same": "left out: constant",
        "blank": "left out: empty",
        "doors": "3 categories (not numbers, because of cells such as '5more')",
        "zip": "2 categories",
        "income": "numbers, standardised; spelled as 1,234.5; "
        "20 missing cells get the median and a flag",
        "secret": "left out: as asked",
    }


def test_later_tables_are_matched_by_name():
    encoder = data.encoder_for(pd.DataFrame({"n": [0, 2, 2, 4.0], "c": ["a", "a", "b", "b"]}))
    later = pd.DataFrame({"extra": 1, "C": ["b", "new", None], "n": ["4", "", "2"]})
    np.testing.assert_allclose(
        encoder.features(later), [[2**0.5, 0, 1], [0, 0, 0], [0, 0, 0]], atol=1e-6
    )
    with pytest.raises(ValueError, match=r"lack columns.*'n'"):
        encoder.features(later.drop(columns="n"))


def test_later_files_without_a_header_may_lack_the_label(tmp_path):
    training = load(tmp_path, text_of([row[::-1] for row in ROWS[1:]]), label=0)
    (tmp_path / "later.csv").write_text(text_of([row[1::-1] for row in ROWS[1:]]), encoding="utf-8")
    (later,) = data.read_batches(tmp_path / "later.csv", training.layout)
    pd.testing.assert_frame_equal(later, training.train.x)
