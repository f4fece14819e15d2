"""One value, several spellings."""

import datetime

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from crn_keras import data
from crn_keras.data.columns import calendar_part
from crn_keras.data.encoders.iso_dates import iso_seconds
from crn_keras.data.values.dates import read_dates
from crn_keras.feeding.labels import positions_of

NAN = np.nan


def numbers(trained_on=None, **columns):
    """Return the first column as its encoder reads it."""
    table = pd.DataFrame(columns)
    encoder = data.encoder_for(table if trained_on is None else pd.DataFrame(trained_on))
    return encoder.prepare(table)["numbers"][:, 0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["(3,000.50)", "12", "($7)", "40-", "-$2"], [-3000.5, 12, -7, -40, -2]),
        (["1.234,5 €", "\u22122 €", "3,25 €"], [1234.5, -2, 3.25]),
        (["USD 5", "USD 1,23,456.5", "USD 1'000"], [5, 123456.5, 1000]),
        (["72 kg", "80.5KG", "0", "n.a.", "61 kgs"], [72, 80.5, 0, NAN, 61]),
        (["1 year", "2 years", "10 Years"], [1, 2, 10]),
        (["-3,5 °C", "20 °C", "1 °C"], [-3.5, 20, 1]),
        (["1", "#VALUE!", "#DIV/0!", "..", "NULL", " 2 "], [1, NAN, NAN, NAN, NAN, 2]),
        (["1:30:00", "25:00", "0:00:01.5", ""], [5400, 90_000, 1.5, NAN]),
        (["1h 30m", "45 min", "PT2H", "P1DT5S", "2 days"], [5400, 2700, 7200, 86_405, 172_800]),
        (["0 days 01:00:00", "-1 days +23:00:00", "1 day, 0:00:02"], [3600, -3600, 86_402]),
        (["12:30 AM", "2:15 p.m.", "12:00 pm"], [1800, 51_300, 43_200]),
        (pd.to_timedelta([60, None, 5], "s"), [60, NAN, 5]),
    ],
    ids=str,
)
def test_numbers_and_durations(cells, expected):
    np.testing.assert_array_equal(numbers(a=cells), expected)


def test_a_point_that_reads_two_ways_follows_its_table_and_then_its_training():
    german, english = {"a": ["1.200", "1.750"], "b": ["1,5", "2"]}, {"a": [1.0, 5.0], "b": [1, 2]}
    assert numbers(**german).tolist() == numbers(english, **german).tolist() == [1200, 1750]
    assert numbers(german, a=["1.400"], b=["2"]) == 1400
    assert numbers(german, a=["1.400"], b=["2.5"]) == numbers(english, a=["1.400"], b=["2"]) == 1.4
    assert numbers(a=["1.200", "1.750"]).tolist() == [1.2, 1.75]


@pytest.mark.parametrize(
    ("trained_on", "cells", "message"),
    [
        (None, ["1.200", "600", "2.345"], "'1.200', whose point could be decimal"),
        (None, ["$5", "€6", "$7"], r"amounts in \$ and €"),
        (["72 kg", "80 kg"], ["160 lb"], "also '160 lb'"),
        (["1:00", "2:00"], ["soon"], "durations, but also 'soon'"),
        (["2024-01-01", "2024-02-03"], ["03/04/2024"], "either way round"),
        (["2024-01-01", "2024-02-03"], ["2024-02-30"], "dates, but also '2024-02-30'"),
        ([[1, 2], [3, 5]], [[1, 2, 3]], "lists of 2 numbers and of 3"),
    ],
)
def test_what_could_be_misread_is_refused(trained_on, cells, message):
    with pytest.raises(ValueError, match=message):
        numbers(trained_on and {"a": trained_on}, a=cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["5k", "800", "12k", "7k"],
        ["12A", "3B", "7C"],
        ["007", "07", "7"],
        ["1.0.3", "1.2.10"],
        ["p1", "p2"],
        [*"123456789" * 5, "rotary"],
    ],
    ids=str,
)
def test_codes_are_no_numbers(cells):
    assert "categories" in data.encoder_for(pd.DataFrame({"a": cells * 3})).notes["a"]


def codes(trained_on, later):
    encoder = data.encoder_for(pd.DataFrame({"a": trained_on * 2}), categorical=["a"])
    return encoder.prepare(pd.DataFrame({"a": later}))["codes"][:, 0].tolist()


def test_categories_are_found_by_value():
    ones = ["1", "1.0", "+1", "1,00", "TRUE", "\xa01 "]
    assert codes(["0", "007", "1.0", "+1", "2.50"], [*ones, "007", "7", "2.5", "false"]) == [
        *[3] * 6,
        *[2, 0, 4, 1],
    ]
    assert codes(["1.1", "1.9", "1.10"], ["1.1", "1.10"]) == [1, 2]
    assert numbers({"a": [0, 1]}, a=[True, False]).tolist() == [1, 0]


def test_a_word_for_missing_is_a_value_beside_empty_cells_and_else_a_gap():
    assert codes(["None", "", "Brick"], ["none", "", None, "#N/A", "brick"]) == [2, 1, 1, 1, 3]
    assert codes(["NA", "Brick"], ["NA", "", "null"]) == [1, 1, 1]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.0", "1", "+1", "0.0", "True"], ["1", "1", "1", "0.0", "1"]),
        (["007", "7", "+1", "-1"], ["007", "7", "+1", "-1"]),
        (["a", "NULL", "b", "#N/A", "nan"], ["a", "b"]),
        (["None", "mild", "-", "+"], ["None", "mild", "-", "+"]),
        (["1", "None", "2", "-"], ["1", "2"]),
        (["null", "effect"], ["null", "effect"]),
    ],
    ids=str,
)
def test_labels(cells, expected):
    table = pd.DataFrame({"a": range(len(cells)), "label": cells})
    assert data.load(table).train.labels.tolist() == expected


def test_later_labels_find_their_class():
    assert positions_of(["1.0", "False", "01", "+1"], ["0", "1"]).tolist() == [1, 0, -1, 1]


TIMES = pd.Series(pd.to_datetime(np.random.default_rng(0).integers(16e8, 17e8, 60), unit="s"))


@pytest.mark.parametrize(
    ("spelling", "step"),
    [
        *[(each, "D") for each in ("%d/%m/%Y", "%-m/%-d/%y", "%d.%m.%Y", "%y-%m-%d", "%Y/%m/%d")],
        *[(each, "D") for each in ("%b %d, %Y", "%A, %-dth %B %Y", "%d-%b-%y", "%Y%m%d", "%d%b%Y")],
        *[(each, "min") for each in ("%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M", "%d.%m.%y, %H:%M")],
        *[(each, "s") for each in ("%Y-%m-%dT%H:%M:%S.250Z", "%a, %d %b %Y %T +0200", "%c")],
        *[(each, "s") for each in ("%F %T.123456789", "%F %T UTC", "%a %b %d %T +0000 %Y")],
    ],
)
def test_dates_in_their_usual_spellings(spelling, step):
    expected = TIMES.dt.floor(step).dt.as_unit("s").astype("int64")
    np.testing.assert_array_equal(numbers(a=TIMES.dt.strftime(spelling)), expected)


def test_ambiguous_dates_follow_another_column_or_are_left_out():
    table = pd.DataFrame({"a": ["01/02/2024", "03/04/2024"], "b": [1, 2]})
    assert "day and month could be either way round" in data.encoder_for(table).notes["a"]
    notes = data.encoder_for(table.assign(b=["12/31/2024", "01/01/2024"])).notes
    assert notes["a"].startswith("dates, month first")


def test_a_typo_among_dates_is_named():
    table = pd.DataFrame({"a": [*TIMES.astype(str), "2024-02-30"], "b": np.arange(61) % 2})
    assert "not dates, because of cells such as '2024-02-30'" in data.encoder_for(table).notes["a"]


def test_a_later_file_may_have_another_order_unless_it_comes_in_pieces(tmp_path, monkeypatch):
    encoder = data.encoder_for(pd.DataFrame({"a": ["13/01/2024", "14/02/2024"]}))
    (tmp_path / "a.csv").write_text("a,b\n" + "01/02/2024,1\n" * 90 + "01/13/2024,1\n")

    def seconds():
        pieces = data.read_batches(tmp_path / "a.csv", data.Layout("b", ("a", "b")))
        return [encoder.prepare(piece)["numbers"][0, 0] for piece in pieces]

    assert seconds() == [pd.Timestamp("2024-01-02").timestamp()]
    monkeypatch.setattr("crn_keras.data.readers.delimited._BLOCK_BYTES", 1)
    monkeypatch.setattr("crn_keras.data.readers.delimited._CHUNK_ROWS", 1)
    with pytest.raises(ValueError, match="day first, but also '01/13/2024'"):
        seconds()


def test_the_graph_reads_iso_dates_as_python_does():
    seconds = np.random.default_rng(0).integers(-62e9, 253e9, 300)
    times = [datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=int(s)) for s in seconds]
    endings = ["", "Z", ".5+02:00", " -0330"]
    cells = [time.isoformat(" T"[i % 2]) + endings[i % 4] for i, time in enumerate(times)]
    np.testing.assert_array_equal(iso_seconds(tf.constant(cells)), seconds)
    for xp in (np, tf.experimental.numpy):
        found = [calendar_part(part, seconds, xp) for part in ("weekday", "month", "hour")]
        np.testing.assert_array_equal(
            np.transpose(found), [(t.weekday(), t.month - 1, t.hour) for t in times]
        )
    short = ["2024-02-29", "2024-02-29T10:15+01:00", "", "NA"]
    np.testing.assert_array_equal(iso_seconds(short), read_dates("a", pd.Series(short)).seconds)
    assert np.isinf(iso_seconds([b"2023-02-29", b"1/2/2024", b"2024-13-01", b"\xff\xfe"])).all()
