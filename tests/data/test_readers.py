"""What is particular to each format."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from crn_keras import data
from crn_keras.data import Layout


def read(path, content=None, columns=("a", "b", "label")):
    if content is not None:
        path.write_text(content, encoding="utf-8")
    return pd.concat(data.read_batches(path, Layout("label", columns)))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_rows_are_numbered_below_the_header_with_the_empty_ones(tmp_path, monkeypatch):
    text = 'Title\n\na,b,c\n\n1,x,\n,,\n  \n,\n2,"two\nlines",\n\n3,y,\n'
    assert read(tmp_path / "a.csv", text).index.tolist() == [2, 6, 8]
    assert read(tmp_path / "a.jsonl", '\n{"a": 1}\n\n{"a": 2}').index.tolist() == [2, 4]
    assert read(tmp_path / "b.csv", 'a\nx y\n\n"z, w"\n').a.to_dict() == {1: "x y", 3: "z, w"}
    rows = [[], ["Title"], [None, "a", "b"], [], [None, 1, 2], [None, " "], [None, 3, 4]]
    found = read(workbook(tmp_path / "a.xlsx", One=rows))
    assert found.to_dict("index") == {2: {"a": 1, "b": 2}, 4: {"a": 3, "b": 4}}

    monkeypatch.setattr("crn_keras.data.readers.delimited._BLOCK_BYTES", 1)
    monkeypatch.setattr("crn_keras.data.readers.delimited._CHUNK_ROWS", 1)
    kinds = np.random.default_rng(0).integers(4, size=2000)
    lines = [[f"{row},x", "", " ", ","][kind] for row, kind in enumerate(kinds, 1)]
    found = read(tmp_path / "long.csv", "\r\n".join(["a,b", *lines]))
    assert found.index.tolist() == found.a.astype(int).tolist() == [*1 + np.flatnonzero(kinds == 0)]


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("column", [0, 2])
def test_a_stray_quote_swallows_no_row(separator, closed, column, tmp_path, monkeypatch):
    rows = [["a", "b", "c"]] + [[str(row), "x", "y"] for row in range(60)]
    rows[30][column], rows[50][column] = '"big', '12"' if closed else "z"
    text = "\n".join(map(separator.join, rows))
    assert read(tmp_path / "a.csv", text).to_numpy().tolist() == rows[1:]
    monkeypatch.setattr("crn_keras.data.readers.text_files._HEAD_CHARACTERS", 50)
    with pytest.raises(ValueError, match=r"(line |Row #)31"):
        read(tmp_path / "a.csv")


def test_cells_of_several_lines_stay_whole(tmp_path):
    table = pd.DataFrame({"a": ["Hi,\nBob", "One, two,\nthree, four\nfive", "plain"], "b": "x"})
    assert read(tmp_path / "a.csv", table.to_csv(index=False)).a.tolist() == table.a.tolist()


def test_the_sheet_is_the_one_named_or_the_first_with_the_label(tmp_path):
    sheets = {name: [["a", "label"], [1, name], [2, "x"]] for name in ("May", "June")}
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], **sheets)
    for sheet, expected in ((None, "May"), ("june", "June"), (2, "June")):
        assert data.load(path, sheet=sheet).train.labels[0] == expected
    with pytest.raises(ValueError, match=r"no sheet 'July'.*'June'"):
        data.load(path, sheet="July")
    with pytest.raises(ValueError, match="no workbook"):
        data.load("iris", sheet="May")


def test_a_sheets_numbers_beside_numbers_in_text(tmp_path):
    rows = [["a", "b", "label"], [807, "1,5", "x"], ["1.466", "2,5", "y"]]
    x = data.load(workbook(tmp_path / "a.xlsx", One=rows)).train.x
    assert data.encoder_for(x).prepare(x)["numbers"].tolist() == [[807, 1.5], [1466, 2.5]]


def test_json_records_may_nest_and_lack_keys(tmp_path):
    lines = ['{"a": 1, "b": {"c": "x"}}', '{"b": {"c": null}, "d": [1, 2]}']
    for name, text in (("a.jsonl", "\n".join(lines)), ("a.json", f"[{','.join(lines)}]")):
        assert read(tmp_path / name, text).isna().to_dict("list") == {
            "a": [False, True],
            "b.c": [False, True],
            "d": [True, False],
        }
    with pytest.raises(ValueError, match="line 2 is not one JSON record"):
        read(tmp_path / "a.jsonl", '{"a": 1}\n{"a": ')


ARFF = """% A comment
@RELATION 'a name'
@attribute 'the size' REAL % in cm
@attribute note string
@attribute day date "dd/MM/yyyy'T'HH:mm"
@ATTRIBUTE class{none, 'très, bien', 50%}
@data
1.5, 'it\\'s, "fine"', 01/02/2024T10:30, none
{1 'x y', 2 "03/04/2024T00:00", 3 'très, bien'}, {2.5}
?,?,?,50% % a remark
{0 2}
3\t'a b'\t?\t?
"""


def test_arff_in_all_its_forms(tmp_path):
    (tmp_path / "a.arff.gz").write_bytes(gzip.compress(ARFF.encode()))
    rows = data.load(tmp_path / "a.arff.gz").train
    assert rows.labels.tolist() == ["none", "très, bien", "50%", "none"]
    assert rows.x["the size"].fillna(-1).tolist() == [1.5, 0, -1, 2]
    assert rows.x.note.fillna("").tolist() == ['it\'s, "fine"', "x y", "", ""]
    assert rows.x.day.dropna().astype(str).tolist() == [
        "2024-02-01 10:30:00",
        "2024-04-03 00:00:00",
    ]
    with pytest.raises(ValueError, match="line 13 has 2 values for 4"):
        read(tmp_path / "a.arff", ARFF + "1,2")


def test_parquet_keeps_its_types_and_drops_a_stored_index(tmp_path):
    table = pd.DataFrame(
        {"a": np.arange(12) / 2, "zip": ["10115", "80331"] * 6, "year": [1, 5] * 6}
    )
    table = table.assign(label=["p", "q", None] * 4).set_axis(np.arange(12) * 7 % 12)
    table.to_parquet(tmp_path / "shards", partition_cols=["label", "year"])
    rows = data.load(tmp_path / "shards").train
    assert sorted(set(rows.labels)) == ["p", "q"] and len(rows) == 8
    kinds = {name: field.dtype for name, field in data.encoder_for(rows.x).fields().items()}
    assert kinds == {"a": "float64", "year": "float64", "zip": "string"}
    table[["a"]].assign(y=0).to_parquet(tmp_path / "a.parquet")
    assert data.parquet_dataset(tmp_path / "a.parquet").element_spec[0].shape[1] == 1


def test_libsvm_with_comments_and_queries(tmp_path):
    (tmp_path / "a.txt").write_text("# made by hand, today\n" * 30 + "2 qid:7 1:3 # x\n1 qid:7\n")
    assert data.load(tmp_path / "a.txt").train.x.tolist() == [[3], [0]]


def test_npz_trains_on_x_beside_x_test(tmp_path):
    np.savez(tmp_path / "a.npz", x_test=np.ones((2, 1)), y_test=[0, 1], X=np.eye(3, 1), y=[0, 1, 2])
    splits = data.load(tmp_path / "a.npz")
    assert (len(splits.train), len(splits.test)) == (3, 2)


@pytest.mark.parametrize(
    ("files", "sizes", "predicted"),
    [
        ("Training/a/1.jfif Training/b/2.TIFF Testing/a/3.png", (2, 1), 1),
        ("set/TRAIN/a/1.png set/TRAIN/b/2.png set/Valid/b/3.png", (2, 1), 1),
        ("train/a/1.png train/b/2.png valid/a/3.png test/4.png test/5.png", (2, 1), 2),
        ("train/a/1.png train/b/2.png test/unknown/3.png", (2, 0), 1),
        ("seg_train/seg_train/a/1.png seg_train/seg_train/b/2.png seg_test/a/3.png", (2, 1), 1),
        ("train/1.png bus/2.png test/3.png", (3, 0), 3),
    ],
)
def test_folders_of_splits(files, sizes, predicted, tmp_path):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(tmp_path / name)
    splits = data.load(tmp_path)
    assert (len(splits.train), len(splits.test or ())) == sizes
    assert len(set(splits.train.labels)) == len(splits.train)
    assert len(*data.read_batches(tmp_path, splits.layout)) == predicted


def test_small_files_that_hold_too_much_are_refused(tmp_path):
    rows = b"1,2,a\n" * 2**20
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(rows) * 40)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", rows * 22)
    far = openpyxl.Workbook()
    far.active["A1"] = far.active["CA1048576"] = 1
    far.save(tmp_path / "b.xlsx")
    (tmp_path / "a.svm").write_text("1 100000000000:1\n2 1:1\n")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="limit"):
            data.load(path)


def test_a_failure_in_tensorflow_datasets_is_one_line(monkeypatch):
    def fail(name):
        raise RuntimeError("The checksum is wrong.\nMany more lines")

    monkeypatch.setattr("tensorflow_datasets.builder", fail)
    with pytest.raises(ValueError, match=r"^Cannot read 'tfds:x': The checksum is wrong\.$"):
        data.load("tfds:x")
