import numpy as np
import pytest

from crn_keras.numerics.validation import Bonds, held_out_masks, latest, rows_to_deal
from crn_keras.workflow.folds import Fold


def made_up(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(30, 400)
    return random.choice(3, rows, p=[0.7, 0.25, 0.05]), random.integers(rows // 3, size=rows)


@pytest.mark.parametrize("seed", range(8))
def test_no_fold_or_member_splits_a_group(seed):
    labels, groups = made_up(seed)
    for held in held_out_masks(labels, seed, bonds=Bonds(groups)):
        assert not set(groups[held]) & set(groups[~held])
        assert set(labels[~held]) == set(labels)
    dealt, turns = rows_to_deal(labels, seed, 100, Bonds(groups))
    fold = Fold(3, seed, labels, labels, dealt=dealt, turns=turns)
    held_by, takes_part = fold.shares_of(4)
    assert len(set(held_by)) == 4
    for member in range(4):
        assert not set(groups[dealt[held_by == member]]) & set(groups[takes_part[:, member]])


@pytest.mark.parametrize("seed", range(8))
def test_every_held_out_row_is_later_than_all_that_are_trained_on(seed):
    times = made_up(seed)[1]
    labels = np.arange(len(times)) % 2
    (held,) = held_out_masks(labels, seed, bonds=Bonds(times=times))
    assert times[held].min() > times[~held].max() and 0.1 < held.mean() < 0.3
    dealt, turns = rows_to_deal(labels, seed, 8000, Bonds(times=times))
    fold = Fold(2, seed, labels, labels, dealt=dealt, turns=turns, in_time=True)
    held_by, takes_part = fold.shares_of(4)
    for member in set(held_by):
        assert times[dealt[held_by == member]].min() > times[takes_part[:, member]].max()


def test_one_time_has_no_later_rows():
    assert not latest(np.ones(9), 0.2).any()


def test_a_rare_class_gets_enough_held_out_rows():
    labels = (np.arange(100_000) % 250 == 0).astype(int)
    assert labels[rows_to_deal(labels, 0, 8000)[0]].sum() > 100
