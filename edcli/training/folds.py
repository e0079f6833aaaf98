"""Which rows are held out together, and which rows each fold trains on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array
from edcli.batches import Batch
from edcli.data.examples import Examples, ModelInput, take_for_each
from edcli.errors import DataError
from edcli.models.scorers import Scorer
from edcli.text import mention

# Going forward in time, some rows are not scored: the earliest have nothing before them to train on.
NEVER_HELD_OUT = -1


@dataclass(frozen=True, eq=False)
class FoldRules(Batch):
    """The arrays have shape (rows,)."""

    group: Array | None = None  # Numbered from 0. No fold trains on a group that it scores.
    time: Array | None = None
    groups_are_copies: bool = False  # Then the rows of each have one gain.
    strata: Array | None = None  # What to spread evenly over the folds, if not the gain.


class FoldExamples(NamedTuple):
    training: Examples
    held_out: Examples


@dataclass(frozen=True, eq=False)
class Timeline:
    """Which folds may train on each row, going forward in time. The arrays have shape (rows,)."""

    first_fold: Array  # The first whose period comes after the row.
    group_fold: Array  # The one that scores the row's group, if any.


@dataclass(frozen=True, eq=False)
class Folds:
    of_row: Array  # (rows,): the fold that scores each row, or NEVER_HELD_OUT.
    count: int
    timeline: Timeline | None = None

    @property
    def is_forward(self) -> bool:
        return self.timeline is not None

    @property
    def is_held_out(self) -> Array:
        """The mask of the rows that some fold holds out."""
        return np.asarray(self.of_row != NEVER_HELD_OUT)

    def training(self, fold: int) -> Array:
        if self.timeline is None:
            return np.flatnonzero(self.of_row != fold)
        return np.flatnonzero((self.timeline.first_fold <= fold) & (self.timeline.group_fold != fold))

    def held_out(self, fold: int) -> Array:
        return np.flatnonzero(self.of_row == fold)

    def take(self, rows: Array) -> Folds:
        timeline = self.timeline and Timeline(self.timeline.first_fold[rows], self.timeline.group_fold[rows])
        return Folds(self.of_row[rows], self.count, timeline)

    def split(self, actions: Sequence[Examples]) -> list[list[FoldExamples]]:
        """For each action, for each fold."""
        by_fold = [
            map(FoldExamples, take_for_each(actions, self.training(fold)), take_for_each(actions, self.held_out(fold)))
            for fold in range(self.count)
        ]
        return list(map(list, zip(*by_fold, strict=True)))

    def out_of_fold_scores(self, scorers: Sequence[Scorer], examples: Examples) -> Array:
        """Each row's score from its fold's scorer, which did not see it."""
        return self.out_of_fold(lambda fold, batch: scorers[fold].scores(batch).score, examples)

    def out_of_fold(self, work: Callable[[int, ModelInput], Array], examples: Examples) -> Array:
        """A number for each row, from the fold that holds it out. It is 0 if none does."""

        def on_batch(batch: ModelInput, span: slice) -> Array:
            values = np.zeros(len(batch))
            for fold in range(self.count):
                in_fold = self.of_row[span] == fold
                if in_fold.any():
                    values[in_fold] = work(fold, batch.take(in_fold))
            return values

        return examples.map_batches(on_batch)


def make_folds(gain: Array, count: int, seed: int, rules: FoldRules) -> Folds:
    """At most `count` folds."""
    if rules.time is not None:
        return _forward_in_time(rules.time, count, seed, rules.group)
    strata = gain if rules.strata is None else rules.strata
    if rules.group is None:
        return Folds(_dealt_by_gain(strata, count, seed), count)
    if not rules.groups_are_copies:
        return _by_group(rules.group, count, seed)
    _, first_rows, original = np.unique(rules.group, return_index=True, return_inverse=True)
    count = min(count, len(first_rows))
    return Folds(_dealt_by_gain(strata[first_rows], count, seed)[original], count)


def make_folds_anyhow(gain: Array, count: int, seed: int, rules: FoldRules) -> Folds:
    """For folds that the user did not ask for, so that one group or one time is no fault."""
    count = min(count, len(gain))
    try:
        return make_folds(gain, count, seed, rules)
    except DataError:
        return make_folds(gain, count, seed, FoldRules(strata=rules.strata))


def folds_of_whole_groups(group: Array, arm: Array, count: int) -> Folds:
    """Where each group got one arm. A fold with more than its share of an arm would be forecast from too few of it."""
    _, first_rows, group, sizes = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
    arm_of_group = arm[first_rows]
    count = min(count, int(np.bincount(arm_of_group).min()))
    rows, fold_of_group = np.zeros((arm.max() + 1, count)), np.empty(len(sizes), np.int16)
    for each in np.argsort(-sizes, kind="stable").tolist():
        fold_of_group[each] = lightest = rows[arm_of_group[each]].argmin()
        rows[arm_of_group[each], lightest] += sizes[each]
    return Folds(fold_of_group[group], count)


def _dealt_by_gain(gain: Array, count: int, seed: int) -> Array:
    """Rows of like gain are dealt round, so that each fold gets its share of the few large stakes."""
    shuffled = np.random.default_rng(seed).permutation(len(gain))
    # Scaled and rounded, equal gains stay equal in any currency.
    relative_gain = (gain / np.abs(gain).max()).astype(np.float32)
    by_gain = shuffled[np.argsort(relative_gain[shuffled], kind="stable")]
    of_row = np.empty(len(gain), np.int16)
    of_row[by_gain] = np.resize(np.arange(count, dtype=np.int16), len(gain))
    return of_row


def _by_group(group: Array, count: int, seed: int) -> Folds:
    from sklearn.model_selection import GroupKFold

    groups = np.unique(group)
    if len(groups) < 2:
        raise DataError(f"{mention('--group')}: the column has only one value, so no group can be held out.")
    count = min(count, len(groups))
    renumbered = np.random.default_rng(seed).permutation(groups[-1] + 1)[group]
    of_row = np.empty(len(group), np.int16)
    for fold, (_, held_out) in enumerate(GroupKFold(count).split(group, groups=renumbered)):
        of_row[held_out] = fold
    return Folds(of_row, count)


def _forward_in_time(time: Array, count: int, seed: int, group: Array | None) -> Folds:
    """A group is scored in just one of its periods, by a fold that trains on the other groups' earlier rows."""
    period = _periods(time, count)
    group_period = period if group is None else _period_of_a_later_row(period, group, seed)[group]
    scored_periods = [
        each
        for each in range(1, period.max() + 1)
        if ((period == each) & (group_period == each)).any() and ((period < each) & (group_period != each)).any()
    ]
    if not scored_periods:
        raise DataError(
            f"{mention('--time')} with {mention('--group')}: no group has rows that are later than another group's, "
            "so none can be held out. Use only one of the two."
        )
    fold_of_period = np.full(period.max() + 1, NEVER_HELD_OUT, np.int16)
    fold_of_period[scored_periods] = np.arange(len(scored_periods))
    group_fold = fold_of_period[group_period]
    first_fold = np.searchsorted(scored_periods, period, "right").astype(np.int16)
    of_row = np.where(period == group_period, group_fold, np.int16(NEVER_HELD_OUT))
    return Folds(of_row, len(scored_periods), Timeline(first_fold, group_fold))


def _periods(time: Array, count: int) -> Array:
    """Each row's period, among at most `count` + 1 of about equal size."""
    period_ends = np.unique(np.quantile(time, np.arange(1, count + 1) / (count + 1), method="lower"))
    period_ends = period_ends[period_ends < time.max()]
    if not len(period_ends):  # Most rows share the last time, so they make the one fold.
        period_ends = np.unique(time)[-2:-1]
    if not len(period_ends):
        raise DataError(f"{mention('--time')}: all rows fall at one time, so there is no later period to validate on.")
    return np.asarray(period_ends.searchsorted(time).astype(np.int16))


def _period_of_a_later_row(period: Array, group: Array, seed: int) -> Array:
    """For each group, that of a random row past the first period, or 0 if it has none."""
    later_rows = np.random.default_rng(seed).permutation(np.flatnonzero(period > 0))
    groups, first_drawn = np.unique(group[later_rows], return_index=True)
    by_group = np.zeros(group.max() + 1, np.int16)
    by_group[groups] = period[later_rows[first_drawn]]
    return by_group
