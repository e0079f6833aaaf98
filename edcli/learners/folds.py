"""Which rows are held out together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edcli.data.examples import Batch, Examples
from edcli.errors import DataError
from edcli.learners.scorers import Scorer
from edcli.numerics.arrays import Array


@dataclass(frozen=True)
class Folds:
    number: Array  # Each row's fold. Going forward in time, the earliest rows have -1 and are never held out.
    count: int
    forward: bool = False

    def training(self, fold: int) -> Array:
        return np.flatnonzero(self.number < fold if self.forward else self.number != fold)

    def held_out(self, fold: int) -> Array:
        return np.flatnonzero(self.number == fold)

    def take(self, rows: Array) -> Folds:
        return replace(self, number=self.number[rows])

    def scores(self, by_fold: Sequence[Scorer], examples: Examples) -> Array:
        """Each row's score from the scorer that did not see it, and 0 if no fold holds it out."""

        def score(batch: Batch, span: slice) -> Array:
            result = np.zeros(batch.matrix.shape[1])
            for fold, scorer in enumerate(by_fold):
                if (rows := self.number[span] == fold).any():
                    result[rows] = scorer.scores(batch.take(rows)).score
            return result

        return examples.scores(score)


def make_folds(gain: Array, count: int, seed: int, group: Array | None = None, time: Array | None = None) -> Folds:
    if time is not None:
        return _forward(time, count, group)
    if group is not None:
        return _by_group(group, count, seed)
    # Rows of like gain are dealt round, so that each fold gets its share of the few large stakes.
    random = np.random.default_rng(seed)
    shuffled = random.permutation(len(gain))
    order = shuffled[np.argsort((gain / np.abs(gain).max()).astype(np.float32)[shuffled], kind="stable")]
    number = np.empty(len(gain), np.int16)
    number[order] = np.resize(np.arange(count, dtype=np.int16), len(gain))
    return Folds(number, count)


def _by_group(group: Array, count: int, seed: int) -> Folds:
    from sklearn.model_selection import GroupKFold

    groups = np.unique(group)
    if len(groups) < 2:
        raise DataError("--group: the column has only one value, so no group can be held out.")
    count = min(count, len(groups))
    number = np.empty(len(group), np.int16)
    shuffled = np.random.default_rng(seed).permutation(groups[-1] + 1)[group]
    for fold, (_, held_out) in enumerate(GroupKFold(count).split(group, groups=shuffled)):
        number[held_out] = fold
    return Folds(number, count)


def _forward(time: Array, count: int, group: Array | None) -> Folds:
    if group is not None:  # A group waits for its last row, so that training never sees the future.
        last = np.full(group.max() + 1, -np.inf)
        np.maximum.at(last, group, time)
        time = last[group]
    cuts = np.unique(np.quantile(time, np.arange(1, count + 1) / (count + 1), method="lower"))
    cuts = cuts[cuts < time.max()] if cuts[0] < time.max() else np.unique(time)[-2:-1]
    if not len(cuts):
        raise DataError("--time: all rows fall at one time, so there is no later period to validate on.")
    return Folds((cuts.searchsorted(time) - 1).astype(np.int16), len(cuts), forward=True)
