import numpy as np
import pandas as pd
import pytest

from crn_keras import data
from crn_keras.data import Examples, Splits
from crn_keras.data.times import time_order
from crn_keras.workflow import Settings
from crn_keras.workflow.splitting import training_and_test

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.standard_normal((100, 3)).round(4), columns=list("abc"))
TABLE["label"] = RANDOM.choice(["p", "q"], 100)


def parts_of(source, **settings):
    return training_and_test(data.load(source), Settings(**settings))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_copies_stay_together_whatever_their_number_and_spelling(
    is_streamed, tmp_path, monkeypatch
):
    monkeypatch.setattr(data.limits, "STREAMED_FROM_BYTES", 1 if is_streamed else 10**9)
    respelled = TABLE.assign(a=TABLE.a.map("{:.6f}".format))
    pd.concat([TABLE, respelled, TABLE], ignore_index=True).to_csv(tmp_path / "a.csv")
    training, test, _ = parts_of(tmp_path / "a.csv")
    first, second = (set((p.x.load() if is_streamed else p.x).b) for p in (training, test))
    assert (len(first), len(second), len(test)) == (80, 20, 60)


def test_identical_images_stay_together_and_those_in_a_given_test_set_are_counted():
    random = np.random.default_rng(1)
    images = random.integers(256, size=(30, 4, 4), dtype=np.uint8)
    labels = np.resize(np.array(["p", "q"], object), 60)
    for x in (images, np.array([image.tobytes() for image in images], object)):
        twice = Examples(np.concatenate([x, x]), labels)
        training, test, _ = training_and_test(Splits(twice), Settings())
        assert not {*map(bytes, training.x)} & {*map(bytes, test.x)}
        given = Splits(twice.take(np.arange(20)), twice.take(np.arange(13, 30)))
        assert training_and_test(given, Settings()).repeated == 7


def test_rows_that_new_data_would_repeat_too_are_split_freely():
    random = np.random.default_rng(1)
    few = pd.DataFrame(random.integers(2, size=(200, 3)), columns=["a", "b", "label"])
    training, test, _ = parts_of(few)
    assert len(training.x.drop_duplicates()) == 4 and len(test) == 40


def test_a_copy_joins_two_groups():
    table = pd.concat([TABLE, TABLE[:50]]).assign(who=[f"P{row // 3}" for row in range(150)])
    training, test, _ = parts_of(table, group="WHO")
    for column in ("who", "a"):
        assert not set(training.x[column]) & set(test.x[column])
    notes = data.encoder_for(training.x, **Settings(group="who").of_the_columns).notes
    assert notes["who"] == "left out: it gives the groups"


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y%m%d"])
def test_the_test_rows_are_the_latest(spelling):
    days = pd.Series(pd.date_range("2023-11-01", periods=100)).sample(frac=1, random_state=0)
    _, test, _ = parts_of(TABLE.assign(day=days.dt.strftime(spelling).to_numpy()), time="day")
    assert sorted(days.index[test.x.index - 1]) == list(range(80, 100))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024"], "either way round"),
        (["2024-01-01", "soon"], "'soon'"),
        ([1, None], "needs a time"),
    ],
)
def test_unclear_times_are_refused(cells, message):
    with pytest.raises(ValueError, match=message):
        time_order("day", pd.Series(cells))


def test_which_whole_numbers_are_identifiers():
    random = np.random.default_rng(1)
    rising = np.sort(random.choice(10**6, 300, replace=False))
    table = pd.DataFrame(
        {
            "record": rising,
            "countdown": np.arange(300)[::-1],
            "patient_id": random.integers(60, size=300),
            "amount": random.permutation(rising),
            "rank": random.permutation(300),
            "age": np.sort(random.integers(18, 80, 300)),
            "shop_id": random.integers(8, size=300),
        }
    )
    assert list(data.encoder_for(table).fields()) == list(table)[3:]
    assert "record" in data.encoder_for(table, use=["Record"]).fields()
