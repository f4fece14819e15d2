import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from helpers import accuracy, blobs, run_python

from crn_keras import certify, data, workflow
from crn_keras.data import limits
from crn_keras.data.streamed_table import StreamedTable
from crn_keras.feeding import reading
from crn_keras.feeding.batches import array_batches
from crn_keras.layers import VectorCoder
from crn_keras.models import CRN, DCN, R2SVM, LinearSVM
from crn_keras.numerics import blocks
from crn_keras.numerics.blocks import DiskRows, as_rows

X, Y = blobs(3000, 50, classes=4, spread=0.35)
FRESH = blobs(2000, 50, classes=4, spread=0.35, seed=1)
BY_CLASS = np.argsort(Y, kind="stable")
LAYERWISE = {
    "linear": lambda: LinearSVM(4, C=0.01, tolerance=1e-5),
    "hinge": lambda: LinearSVM(4, C=0.01, loss="hinge", tolerance=1e-5),
    "r2svm": lambda: R2SVM(4, depth=3, C=0.01, width=0, score_folds=2, tolerance=1e-5, seed=0),
    "dcn": lambda: DCN(4, depth=2, C=0.1, gain=1.0, hidden_units=64, seed=0),
    "coded": lambda: LinearSVM(4, C=0.01, features=VectorCoder(30, seed=0), tolerance=1e-5),
}


def mapped(path, array):
    np.save(path / "x.npy", array)
    return np.load(path / "x.npy", mmap_mode="r")


def scores_after(model, *arguments):
    model.fit(*arguments, verbose=0)
    return model(FRESH[0]).numpy()


@pytest.mark.parametrize("seed", range(5))
def test_rows_on_disk_index_as_an_array_does(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_REGION_BYTES", 64)
    random = np.random.default_rng(seed)
    array = random.random((200, 3, 2))
    rows = as_rows(mapped(tmp_path, array)[10:])
    array = array[10:]
    for _ in range(2):
        mask = random.random(len(array)) < 0.6
        for key in (3, slice(5, 60), slice(None, None, 7), mask, random.permutation(len(array))):
            np.testing.assert_array_equal(rows[key], array[key])
        rows, array = rows.subset(mask), array[mask]
    np.testing.assert_array_equal(rows.reshape(len(rows), -1)[:], array.reshape(-1, 6))
    with pytest.raises(TypeError, match="on disk"):
        np.asarray(rows)


def test_changes_to_a_copy_on_write_map_survive(tmp_path):
    mapped(tmp_path, X)
    changed = np.load(tmp_path / "x.npy", mmap_mode="c")
    changed[0] = 7
    as_rows(changed).release()
    assert (changed[0] == 7).all()


@pytest.mark.parametrize("name", LAYERWISE)
def test_a_mapped_array_trains_the_same_layerwise_model(name, tmp_path):
    expected = scores_after(LAYERWISE[name](), X, Y)
    found = scores_after(LAYERWISE[name](), mapped(tmp_path, X), Y)
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize("order", ["sorted", "reshuffled"])
def test_the_order_of_a_dataset_does_not_change_a_stack(order, monkeypatch):
    monkeypatch.setattr(reading, "MOST_BYTES_HELD", 10_000)
    rows = tf.data.Dataset.from_tensor_slices((X[BY_CLASS], Y[BY_CLASS]))
    batches = (rows if order == "sorted" else rows.shuffle(len(X))).batch(500)
    assert isinstance(reading.read_rows(batches, None, None, 4)[0], DiskRows)
    models = (R2SVM(4, depth=3, C=0.01, width=0, tolerance=1e-5, seed=0) for _ in range(2))
    found, expected = scores_after(next(models), batches), scores_after(next(models), X, Y)
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_settings_are_chosen_alike_from_disk(tmp_path):
    models = [R2SVM(4, width=0, seed=0) for _ in range(2)]
    for model, x in zip(models, (X, mapped(tmp_path, X)), strict=True):
        model.fit(x, Y, validation_split=0.1, verbose=0)
    assert models[0].plan == models[1].plan


def test_a_crn_learns_as_well_from_rows_sorted_by_class(tmp_path, monkeypatch):
    monkeypatch.setattr("crn_keras.feeding.batches._WINDOW_VALUES", 50 * 600)
    monkeypatch.setattr("crn_keras.feeding.batches._RUNS_A_WINDOW", 60)
    x, y = X[BY_CLASS], Y[BY_CLASS]
    batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(50)

    def quality(*arguments, **options):
        model = CRN(4, (32,), radius=1.0, seed=0)
        model.fit(*arguments, epochs=4, verbose=0, **options)
        return certify(model, FRESH[0]).accuracy(FRESH[1], 0.5)

    expected, on_disk = quality(X, Y, 50), mapped(tmp_path, x)
    assert quality(on_disk, y, 50, validation_data=(on_disk, y)) > expected - 0.015
    assert quality(batches) > expected - 0.015
    assert quality(batches, shuffle=False) < expected - 0.015


@pytest.mark.parametrize("on_disk", [False, True])
def test_batches_cover_each_pass_and_can_start_anywhere(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr("crn_keras.feeding.batches._WINDOW_VALUES", 40)
    monkeypatch.setattr("crn_keras.feeding.batches._RUNS_A_WINDOW", 10)
    x = np.arange(95.0)[:, None]
    arrays = (as_rows(mapped(tmp_path, x)) if on_disk else x, np.arange(95))

    def rows(steps_done):
        batches = array_batches(arrays, 10, seed=1, steps_done=steps_done)
        return np.vstack([np.column_stack(batch) for batch in batches.take(20 - steps_done)])

    whole = rows(0)
    assert (whole[:, 0] == whole[:, 1]).all()
    assert sorted(whole[:95, 0]) == sorted(whole[95:, 0]) == list(range(95))
    assert (whole[:95] != whole[95:]).any()
    np.testing.assert_array_equal(rows(13), whole[125:])


@pytest.mark.slow
def test_memory_does_not_grow_with_the_features_on_disk(tmp_path):
    code = """
import resource, sys, numpy as np
from crn_keras.models import CRN, R2SVM
for rows in (40_000, 200_000):
    y = np.arange(rows) // 1000 % 2
    with open(f"{sys.argv[1]}/{rows}", "wb") as file:
        noise = np.random.default_rng(0).random((1000, 500), np.float32)
        for label in y[::1000]:
            file.write(noise + np.float32(label))
    x = np.memmap(f"{sys.argv[1]}/{rows}", np.float32, "r", shape=(rows, 500))
    R2SVM(2, depth=2, C=1e-6, tolerance=0.1).fit(x, y, verbose=0)
    CRN(2, (8,)).fit(x, y, batch_size=1000, verbose=0)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""
    small, large = map(int, run_python(code, tmp_path).split())
    # The features grow by 305 MiB, and each copy of them would add as much.
    assert large - small < 200


def write_shards(folder, table, label="label"):
    for value, part in table.groupby(label):
        (folder / f"{label}={value}").mkdir(parents=True)
        part.drop(columns=label).to_parquet(folder / f"{label}={value}" / "0.parquet", index=False)
    (folder / "_SUCCESS").touch()
    return folder


def test_parquet_shards_train_the_same_model(tmp_path):
    table = pd.DataFrame(X).rename(columns=str).assign(label=Y)
    batches = data.parquet_dataset(write_shards(tmp_path, table))
    expected = scores_after(LAYERWISE["linear"](), X, Y)
    np.testing.assert_allclose(scores_after(LAYERWISE["linear"](), batches), expected, atol=0.02)


def test_a_parquet_column_of_embeddings_is_unpacked(tmp_path):
    pq.write_table(pa.table({"y": Y, "embedding": list(X), "extra": Y * 2.0}), tmp_path / "a.pq")
    x, y = next(data.parquet_dataset(tmp_path, batch_size=len(X)).as_numpy_iterator())
    np.testing.assert_array_equal(x, np.column_stack([X, 2 * Y]))
    np.testing.assert_array_equal(y, Y)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": ["a", "b"], "x": [1, 2]}, "column 'y'"),
        ({"y": [0.5, 1], "x": [1, 2]}, "column 'y'"),
        ({"y": [0, 1], "x": ["u", "v"]}, "column 'x'"),
        ({"y": [0, 1], "x": [[1], [1, 2]]}, "column 'x'"),
    ],
)
def test_parquet_that_is_not_numeric_is_refused(columns, message, tmp_path):
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=message):
        data.parquet_dataset(tmp_path)


def test_shards_with_other_columns_are_refused(tmp_path):
    pq.write_table(pa.table({"y": [0, 1], "a": [1, 2]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"y": [0, 1], "b": [1, 2]}), tmp_path / "1.parquet")
    with pytest.raises(ValueError, match=r"differ in the columns \['a', 'b'\]"):
        data.load(tmp_path)


@pytest.mark.parametrize(
    ("kind", "model"), [("shards", "crn"), ("csv", "linear-svm"), ("npz", "linear-svm")]
)
@pytest.mark.slow
def test_a_run_streams_large_data_by_itself(kind, model, tmp_path, monkeypatch):
    table = pd.DataFrame(X[:, :12]).rename(columns="c{}".format)
    table = table.assign(shade=np.where(X[:, 12] > 0, "red", None), label=Y).iloc[BY_CLASS]
    source = tmp_path / f"data.{kind}"
    if kind == "shards":
        write_shards(source, table)
    elif kind == "csv":
        table.to_csv(source, index=False)
    else:
        np.savez_compressed(source, x=X[BY_CLASS], y=Y[BY_CLASS])
    settings = workflow.Settings(model=model, **({"epochs": 3} if model == "crn" else {"C": 0.01}))
    held = data.load(source)
    expected = workflow.train(held, tmp_path / "held", settings=settings)
    monkeypatch.setattr(limits, "STREAMED_FROM_BYTES", 1000)
    assert isinstance(data.load(source).train.x, StreamedTable | DiskRows)
    found = workflow.train(source, tmp_path / "streamed", settings=settings)
    assert found["rows"] == expected["rows"]
    assert found["accuracy"] == pytest.approx(expected["accuracy"], abs=0.025)
    run = workflow.open_run(tmp_path / "streamed").model
    streamed = workflow.evaluate(run, data.load(source).train)["accuracy"]
    assert streamed == accuracy(run, held.train.x, run.class_ids(held.train.labels))
