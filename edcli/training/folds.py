"""The folds of cross-validation: stratified, by group, or forward in time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edcli.arrays import Array, own_generator
from edcli.batches import Batch
from edcli.data.examples import Examples, ModelInput
from edcli.errors import DataError
from edcli.models.scorers import Scorer
from edcli.text import mention

# Going forward in time, some rows are not scored: the earliest have nothing before them to train on.
_NEVER_HELD_OUT = -1
_LEAST_PERIOD_SHARE = 0.03  # Among a few times, one with fewer of the rows is no period by itself.


@dataclass(frozen=True, eq=False)
class FoldRules(Batch):
    """What the folds have to respect. The arrays have shape (rows,)."""

    group: Array | None = None  # Numbered from 0. No fold trains on a group that it scores.
    time: Array | None = None
    groups_are_copies: bool = False  # Then the rows of each have one gain.
    strata: Array | None = None  # What to stratify by, if not the gain.
    gap: float = 0.0  # A fold trains only on rows that are more than this much earlier than its period.


@dataclass(frozen=True, eq=False)
class Folds(Batch):
    """An assignment of rows to folds. The arrays have shape (rows,)."""

    of_row: Array  # The fold that scores each row, or _NEVER_HELD_OUT.
    count: int
    # Only folds that go forward in time have these.
    first_later_fold: Array | None = None  # The first whose period comes after the row.
    group_fold: Array | None = None  # The one that scores the row's group, if any.

    @property
    def is_forward(self) -> bool:
        return self.first_later_fold is not None

    @property
    def is_held_out(self) -> Array:
        """The mask of the rows that some fold holds out."""
        return np.asarray(self.of_row != _NEVER_HELD_OUT)

    def training(self, fold: int) -> Array:
        """Return the indices of the rows that a fold trains on."""
        if self.first_later_fold is None:
            return np.flatnonzero(self.of_row != fold)
        return np.flatnonzero((self.first_later_fold <= fold) & (self.group_fold != fold))

    def held_out(self, fold: int) -> Array:
        """Return the indices of the rows that a fold holds out."""
        return np.flatnonzero(self.of_row == fold)

    def out_of_fold_scores(self, scorers: Sequence[Scorer], examples: Examples) -> Array:
        """Score each row with its fold's scorer, which did not see it."""
        return self.out_of_fold(lambda fold, batch: scorers[fold].scores(batch).score, examples)

    def out_of_fold(self, work: Callable[[int, ModelInput], Array], examples: Examples) -> Array:
        """Work out a number for each row by `work(fold, batch)`, with the fold that holds it out, or 0 if none does."""

        def on_batch(batch: ModelInput, span: slice) -> Array:
            values = np.zeros(len(batch))
            for fold in range(self.count):
                in_fold = self.of_row[span] == fold
                if in_fold.any():
                    values[in_fold] = work(fold, batch.take(in_fold))
            return values

        return examples.map_batches(on_batch)


def make_folds(gain: Array, count: int, seed: int, rules: FoldRules) -> Folds:
    """Make at most `count` folds. Raise `DataError` if the groups or the times leave nothing to hold out."""
    if rules.time is not None:
        return _forward_in_time(rules.time, rules.gap, count, seed, rules.group)
    strata = gain if rules.strata is None else rules.strata
    if rules.group is None:
        return Folds(_stratified(strata, count, seed), count)
    if not rules.groups_are_copies:
        return _by_group(rules.group, count, seed)
    _, first_rows, original = np.unique(rules.group, return_index=True, return_inverse=True)
    count = min(count, len(first_rows))
    return Folds(_stratified(strata[first_rows], count, seed)[original], count)


def make_internal_folds(gain: Array, count: int, seed: int, rules: FoldRules) -> Folds:
    """Make folds that the user did not ask for, so ignore the groups and the times if they allow none."""
    count = min(count, len(gain))
    try:
        return make_folds(gain, count, seed, rules)
    except DataError:
        return make_folds(gain, count, seed, FoldRules(strata=rules.strata))


def folds_of_whole_groups(group: Array, arm: Array, count: int) -> Folds:
    """Make folds for an experiment in which each group got one arm, with each arm's rows spread evenly over them.

    A fold with more than its share of an arm would be predicted from too few rows of it.
    """
    _, first_rows, group, sizes = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
    arm_of_group = arm[first_rows]
    count = min(count, int(np.bincount(arm_of_group).min()))
    rows, fold_of_group = np.zeros((arm.max() + 1, count)), np.empty(len(sizes), np.int16)
    for index in np.argsort(-sizes, kind="stable").tolist():
        fold_of_group[index] = lightest = rows[arm_of_group[index]].argmin()
        rows[arm_of_group[index], lightest] += sizes[index]
    return Folds(fold_of_group[group], count)


def _stratified(values: Array, count: int, seed: int) -> Array:
    """Deal the rows to the folds in order of value, so that each fold gets its share of the few large stakes."""
    shuffled = np.random.default_rng(seed).permutation(len(values))
    # Scaled and rounded, equal gains stay equal in any currency.
    scaled = (values / np.abs(values).max()).astype(np.float32)
    in_order = shuffled[np.argsort(scaled[shuffled], kind="stable")]
    of_row = np.empty(len(values), np.int16)
    of_row[in_order] = np.resize(np.arange(count, dtype=np.int16), len(values))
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


def _forward_in_time(time: Array, gap: float, count: int, seed: int, group: Array | None) -> Folds:
    """Make folds that train on earlier periods. A group is scored in just one period, from the other groups' rows."""
    period = _periods(time, count)
    group_period = period if group is None else _period_of_a_later_row(period, group, seed)[group]
    starts = np.full(period.max() + 1, np.inf)
    np.minimum.at(starts, period, time)
    scored_periods = [
        index
        for index in range(1, period.max() + 1)
        if ((period == index) & (group_period == index)).any()
        and ((time + gap < starts[index]) & (group_period != index)).any()
    ]
    if not scored_periods and gap:
        raise DataError(
            f"{mention('--delay')}: the rows span too short a time to leave that gap in validation. Use more rows, or "
            f"{mention('--cv', '0')}."
        )
    if not scored_periods:
        raise DataError(
            f"{mention('--time')} with {mention('--group')}: no group has rows that are later than another group's, "
            "so none can be held out. Use only one of the two."
        )
    fold_of_period = np.full(period.max() + 1, _NEVER_HELD_OUT, np.int16)
    fold_of_period[scored_periods] = np.arange(len(scored_periods))
    group_fold = fold_of_period[group_period]
    first_later_fold = starts[scored_periods].searchsorted(time + gap, "right").astype(np.int16)
    of_row = np.where(period == group_period, group_fold, np.int16(_NEVER_HELD_OUT))
    if len(scored_periods) == 1 and group is None and len(held_out := np.flatnonzero(of_row == 0)) > 1:
        # A fold's model is tuned on the other folds, so a lone period is scored in two halves.
        of_row[own_generator(seed).permutation(held_out)[::2]] = 1
        return Folds(of_row, 2, 2 * first_later_fold, group_fold)
    return Folds(of_row, len(scored_periods), first_later_fold, group_fold)


def _periods(time: Array, count: int) -> Array:
    """Return each row's period, among at most `count` + 1 of about equal size."""
    distinct, rows = np.unique(time, return_counts=True)
    if 2 <= len(distinct) <= count + 1 and rows.min() >= _LEAST_PERIOD_SHARE * len(time):
        return np.asarray(distinct.searchsorted(time).astype(np.int16))
    period_ends = np.unique(np.quantile(time, np.arange(1, count + 1) / (count + 1), method="lower"))
    period_ends = period_ends[period_ends < time.max()]
    if not len(period_ends):  # Most rows share the last time, so they make the one fold.
        period_ends = distinct[-2:-1]
    if not len(period_ends):
        raise DataError(f"{mention('--time')}: all rows fall at one time, so there is no later period to validate on.")
    return np.asarray(period_ends.searchsorted(time).astype(np.int16))


def _period_of_a_later_row(period: Array, group: Array, seed: int) -> Array:
    """Return for each group the period of one of its rows past the first period, drawn at random, or else 0."""
    later_rows = np.random.default_rng(seed).permutation(np.flatnonzero(period > 0))
    groups, first_drawn = np.unique(group[later_rows], return_index=True)
    by_group = np.zeros(group.max() + 1, np.int16)
    by_group[groups] = period[later_rows[first_drawn]]
    return by_group
