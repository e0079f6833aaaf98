"""Which rows are held out together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edcli.dataset.batch import Batch
from edcli.dataset.examples import Examples
from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.scoring.scorers import Scorer

# Going forward in time, the earliest rows have nothing before them to train on.
NEVER_HELD_OUT = -1


@dataclass(frozen=True, eq=False)
class Folds:
    of_row: Array  # (rows,): each row's fold, or NEVER_HELD_OUT.
    count: int
    is_forward: bool = False

    @property
    def is_held_out(self) -> Array:
        """The mask of the rows that some fold holds out."""
        return np.asarray(self.of_row != NEVER_HELD_OUT)

    def training(self, fold: int) -> Array:
        return np.flatnonzero(self.of_row < fold if self.is_forward else self.of_row != fold)

    def held_out(self, fold: int) -> Array:
        return np.flatnonzero(self.of_row == fold)

    def take(self, rows: Array) -> Folds:
        return replace(self, of_row=self.of_row[rows])

    def out_of_fold_scores(self, scorers: Sequence[Scorer], examples: Examples) -> Array:
        """Each row's score from its fold's scorer, which did not see it. It is 0 if no fold holds the row out."""

        def score(batch: Batch, span: slice) -> Array:
            scores = np.zeros(len(batch))
            for fold, scorer in enumerate(scorers):
                in_fold = self.of_row[span] == fold
                if in_fold.any():
                    scores[in_fold] = scorer.scores(batch.take(in_fold)).score
            return scores

        return examples.map_batches(score)


def make_folds(gain: Array, count: int, seed: int, group: Array | None = None, time: Array | None = None) -> Folds:
    """At most `count` folds. The arrays have shape (rows,), and groups are numbered from 0."""
    if time is not None:
        return _forward_in_time(time, count, group)
    if group is not None:
        return _by_group(group, count, seed)
    return _dealt_by_gain(gain, count, seed)


def _dealt_by_gain(gain: Array, count: int, seed: int) -> Folds:
    """Rows of like gain are dealt round, so that each fold gets its share of the few large stakes."""
    shuffled = np.random.default_rng(seed).permutation(len(gain))
    # Scaled and rounded, equal gains stay equal in any currency.
    relative_gain = (gain / np.abs(gain).max()).astype(np.float32)
    by_gain = shuffled[np.argsort(relative_gain[shuffled], kind="stable")]
    of_row = np.empty(len(gain), np.int16)
    of_row[by_gain] = np.resize(np.arange(count, dtype=np.int16), len(gain))
    return Folds(of_row, count)


def _by_group(group: Array, count: int, seed: int) -> Folds:
    from sklearn.model_selection import GroupKFold

    groups = np.unique(group)
    if len(groups) < 2:
        raise DataError("--group: the column has only one value, so no group can be held out.")
    count = min(count, len(groups))
    renumbered = np.random.default_rng(seed).permutation(groups[-1] + 1)[group]
    of_row = np.empty(len(group), np.int16)
    for fold, (_, held_out) in enumerate(GroupKFold(count).split(group, groups=renumbered)):
        of_row[held_out] = fold
    return Folds(of_row, count)


def _forward_in_time(time: Array, count: int, group: Array | None) -> Folds:
    if group is not None:  # A group belongs to the period of its last row.
        last_time = np.full(group.max() + 1, -np.inf)
        np.maximum.at(last_time, group, time)
        time = last_time[group]
    period_ends = np.unique(np.quantile(time, np.arange(1, count + 1) / (count + 1), method="lower"))
    period_ends = period_ends[period_ends < time.max()]
    if not len(period_ends):  # Most rows share the last time, so they make the one fold.
        period_ends = np.unique(time)[-2:-1]
    if not len(period_ends):
        raise DataError("--time: all rows fall at one time, so there is no later period to validate on.")
    period = period_ends.searchsorted(time)
    return Folds((period - 1).astype(np.int16), len(period_ends), is_forward=True)
