"""The folds of cross-validation, with groups and in time."""

import numpy as np
import pytest

from edcli.training.folds import FoldRules, make_folds


@pytest.mark.parametrize("seed", range(40))
def test_no_fold_trains_on_a_group_that_it_scores_or_on_its_future(seed):
    rng = np.random.default_rng(seed)
    rows, groups = rng.integers(30, 400), rng.integers(4, 60)
    gain, group = rng.normal(size=rows), rng.integers(groups, size=rows)
    # Groups live for a short while or throughout, and many rows may share a time.
    time = (group * rng.choice([0, 1, 5]) + rng.integers(rng.choice([4, 100]), size=rows)).astype(float)
    for rules in (FoldRules(group), FoldRules(time=time), FoldRules(group, time)):
        folds = make_folds(gain, int(rng.integers(2, 7)), seed, rules)
        assert set(folds.of_row[folds.is_held_out]) == set(range(folds.count))
        for fold in range(folds.count):
            training, held_out = folds.training(fold), folds.held_out(fold)
            assert len(training) and not set(training) & set(held_out)
            assert rules.group is None or not set(group[training]) & set(group[held_out])
            assert rules.time is None or time[training].max() < time[held_out].min()
