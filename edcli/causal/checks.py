"""Checking that an experiment can identify each action's uplift: its size, its design, and its overlap (positivity).

An arm is the control, numbered 0, or one of the actions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edcli.arrays import Array
from edcli.costs.spec import PROPENSITY_MEANING, ActionNames
from edcli.data.outcomes import Assignment, Observations
from edcli.errors import DataError
from edcli.features.kinds import MISSING, UNSEEN, DateFeature, Feature, category_codes
from edcli.features.store import FeatureStore
from edcli.log import Log
from edcli.spelling import loose_name
from edcli.text import counted, mention, quoted

# How the actions were assigned: alike to all rows, by propensities that the user states, by some unknown rule, or by
# the draws that a decision log records.
StudyDesign = Literal["randomised", "stated", "observational", "logged"]

_LEAST_ROWS = 10
_FEW_EVENTS = 10
# Weighted by one over its propensity, an arm stands for all rows, to within this share and so many standard errors.
_MOST_IMBALANCE, _STANDARD_ERRORS = 0.05, 4
# Shares of the rows: if more than the first lack overlap there is a warning, and if more than the second a refusal.
_NOTABLE_SHARE, _HOPELESS_SHARE = 0.02, 0.8
# A row lacks overlap for an arm if its propensity is below this, and below a tenth of the arm's share.
_LEAST_PROPENSITY = 0.02
# So does a subgroup with no row in the arm, if that would happen by chance less often than this.
_SIGNIFICANCE = 1e-7
# Some arm always stops short of a number's extremes, the more so the more that number drove the assignment. So a tail
# counts only if it has this share of the rows.
_LEAST_TAIL = 0.01
# Whole groups were assigned if their rows differ in arm this much less than they would by chance.
_MOST_MIXING = 0.05


class ExperimentChecks:
    """The checks on one experiment. Each raises `DataError` if the uplift is unknowable, or warns of a doubt."""

    def __init__(self, table_name: str, names: ActionNames, seen: Observations, group: Array | None, log: Log) -> None:
        self._table_name, self._seen, self._log = table_name, seen, log
        self._arms = [f"the control {quoted(names.otherwise)}", *map(quoted, names.actions)]
        self._has_weight = seen.weight > 0
        self._group = group
        # Each row's group, if whole groups were assigned to the arms, as in a cluster-randomised trial.
        self.assigned_groups = group if group is not None and _is_assigned_by_group(seen.arm, group) else None
        self.caveats: list[str] = []  # The warnings, which a model keeps.

    def _warn(self, text: str) -> None:
        self.caveats.append(text)
        self._log.warn(text)

    def _rows_by_arm(self, mask: Array | bool = True) -> list[int]:
        return list(np.bincount(self._seen.arm[self._has_weight & mask], minlength=len(self._arms)).tolist())

    def check_rows(self) -> None:
        """Check that each arm has enough rows and groups, that the outcome varies, and that --propensity fits."""
        for arm, rows in zip(self._arms, self._rows_by_arm(), strict=True):
            if rows < _LEAST_ROWS:
                how_many = f"only {counted(rows, 'row')}" if rows else "no row"
                raise DataError(
                    f"{self._table_name}: {how_many} got {arm}, so the effects cannot be known. "
                    f"Each level of the treatment needs at least {_LEAST_ROWS} rows. Check its spelling."
                )
        if self.assigned_groups is not None:
            self._check_groups()
        if not np.ptp(self._seen.outcome[self._has_weight]):
            raise DataError(
                f"{self._table_name}: every row has the same outcome, so no action can be seen to change it. Check "
                f"{mention('--value')}, or {mention('--label')} and {mention('--positive')}."
            )
        if self._seen.propensity is not None:
            self._check_propensity(self._seen.propensity)

    def _independent_rows(self) -> Array:
        """Return the indices of the rows that were assigned independently. One row stands for each assigned group."""
        rows = np.flatnonzero(self._has_weight)
        if self.assigned_groups is None:
            return rows
        return np.sort(rows[np.unique(self.assigned_groups[rows], return_index=True)[1]])

    def _check_groups(self) -> None:
        groups = np.bincount(self._seen.arm[self._independent_rows()])
        if groups.min() < 2:
            raise DataError(
                f"{self._table_name}: only one group got {self._arms[groups.argmin()]}, so its effect cannot be told "
                "from that group's own ways. Each level of the treatment needs at least two groups."
            )

    def _check_propensity(self, propensity: Array) -> None:
        weight = self._seen.weight / self._seen.weight.sum()
        for number, arm in enumerate(self._arms):
            imbalance = weight * ((self._seen.arm == number) / propensity - 1)
            if self.assigned_groups is not None:
                imbalance = np.bincount(np.unique(self.assigned_groups, return_inverse=True)[1], imbalance)
            if abs(imbalance.sum()) > max(_MOST_IMBALANCE, _STANDARD_ERRORS * float(np.linalg.norm(imbalance))):
                raise DataError(
                    f"{mention('--propensity')} does not fit {self._table_name}: by it, the rows that got {arm} stand "
                    f"for {1 + imbalance.sum():.0%} of all. {PROPENSITY_MEANING}. Leave it out to have it learned."
                )

    def check_events(self, is_tested: Array | bool = True) -> None:
        """Warn if an arm that was tested has too few rows with the rarer outcome."""
        event = self._seen.event
        rarer = event if event[self._has_weight].mean() < 0.5 else ~event
        by_arm = zip(self._rows_by_arm(rarer & is_tested), self._arms, self._rows_by_arm(is_tested), strict=True)
        rows, arm = min((rows, arm) for rows, arm, tested in by_arm if tested)
        if rows < _FEW_EVENTS:
            self._warn(
                f"Of the rows that got {arm}, only {rows} had the rarer outcome. That is too few to measure an "
                "effect, so the intervals may be too narrow. Use more rows."
            )

    def check_overlap(self, store: FeatureStore, propensities: Array, time_column: str | None) -> None:
        """Check that every kind of row could have got each arm."""
        rows = self._independent_rows()
        violations = _find_violations(store.take(rows), self._seen.arm[rows], propensities[:, rows])
        for action in range(1, len(violations)):
            if (share := np.mean(violations[0].is_lacking | violations[action].is_lacking)) > _HOPELESS_SHARE:
                arm = max(0, action, key=lambda arm: (bool(violations[arm].example), violations[arm].is_lacking.sum()))
                raise DataError(
                    f"{self._table_name}: what {self._arms[action]} causes cannot be known: on {share:.0%} of the rows "
                    f"the features rule out either it or the control. {self._example(arm, violations[arm])}"
                    f"{_advice(violations[arm], time_column)}"
                )
        for arm, violation in enumerate(violations):
            share = violation.is_lacking.mean()
            if violation.example or share > _NOTABLE_SHARE:
                self._warn(
                    f"Poor overlap: {share:.1%} of the rows are of a kind that never, or hardly ever, got "
                    f"{self._arms[arm]}. {self._example(arm, violation)}The effects on those rows are guesses, which "
                    "the intervals do not allow for. Leave them out, or test on them too."
                )

    def _example(self, arm: int, violation: _Violation) -> str:
        return f"Where {violation.example}, no row got {self._arms[arm]}. " if violation.example else ""

    def design(self, assignment: Assignment) -> StudyDesign:
        """Work out how the actions were assigned, and say what the figures therefore assume."""
        arm, stated = self._seen.arm[self._has_weight], self._seen.propensity
        if self.assigned_groups is not None:
            self._log.note("Whole groups got each action. The figures assume that the groups were drawn at random.")
        if stated is not None:
            varies = any(np.ptp(stated[self._has_weight][arm == number]) > 1e-9 for number in range(len(self._arms)))
            if not (varies or assignment.follows_features or self.groups_differ(assignment)):
                return "randomised"
            self._log.note(
                f"Not every row had the same chance of each action. The figures take {mention('--propensity')} on "
                "trust, and assume that nothing unrecorded drove the choice."
            )
            return "stated"
        if assignment.follows_features:
            self._warn(
                "This was no randomised test: the features predict who got which action. The figures allow for that, "
                "but assume that nothing unrecorded drove the choice."
            )
        if self.groups_differ(assignment):
            raise DataError(
                f"{self._table_name}: some groups, or IDs that repeat, got an action more often than others, and they "
                f"have too few rows to allow for that. Give {mention('--propensity')}, or add the columns that "
                "decided who got what."
            )
        return "observational" if assignment.follows_features else "randomised"

    def groups_differ(self, assignment: Assignment) -> bool:
        """Tell whether some groups got an action more often than an assignment's propensities explain."""
        if self._group is None or self.assigned_groups is not None:
            return False
        expected_shares = assignment.propensities[:, self._has_weight] if assignment.follows_features else None
        return _differs_by_group(self._seen.arm[self._has_weight], self._group[self._has_weight], expected_shares)


def _is_assigned_by_group(arm: Array, group: Array) -> bool:
    """Tell whether each group has one arm, but for a few rows that crossed over."""
    group, arms = np.unique(group, return_inverse=True)[1], int(arm.max()) + 1
    counts = np.bincount(group * arms + arm, minlength=(group.max() + 1) * arms).reshape(-1, arms)
    mixing = len(arm) - (np.square(counts).sum(axis=1) / counts.sum(axis=1)).sum()
    mixing_by_chance = (len(arm) - len(counts)) * (1 - np.square(counts.sum(axis=0) / len(arm)).sum())
    return bool(mixing < _MOST_MIXING * mixing_by_chance)


def _advice(violation: _Violation, time_column: str | None) -> str:
    if violation.column is None:
        return "Test it on rows that are drawn at random."
    if loose_name(violation.column) == loose_name(time_column or ""):
        return "The action cannot be told from the trend, unless some rows of each period go without it."
    return (
        "If that column decided who got what, these rows cannot show the effect. If it only records what was done, "
        f"fit with {mention('--ignore', quoted(violation.column))}."
    )


def _differs_by_group(arm: Array, group: Array, expected_shares: Array | None) -> bool:
    """Tell whether the arms' shares vary among the groups far beyond chance, by Pearson's chi-squared test.

    `expected_shares` has shape (arms, rows). Without it, every row is expected to have the same.
    """
    group, arms = np.unique(group, return_inverse=True)[1], int(arm.max()) + 1
    counts = np.bincount(group * arms + arm, minlength=(group.max() + 1) * arms).reshape(-1, arms)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(arm)
    if expected_shares is not None:
        expected = np.array([np.bincount(group, shares) for shares in expected_shares]).T.clip(min=1e-9)
    freedom = (len(counts) - 1) * (arms - 1)
    return bool((np.square(counts - expected) / expected).sum() > freedom + 5 * math.sqrt(2 * freedom) + 5)


# Overlap: finding the rows that an arm never reaches.


@dataclass(frozen=True, eq=False)
class _Violation:
    """The rows that an arm never reached, or hardly ever."""

    is_lacking: Array  # (rows,)
    example: str | None  # The largest subgroup with no row in the arm, as the end of "the rows where".
    column: str | None  # The feature that defines that subgroup.


def least_propensities(propensities: Array) -> Array:
    """Return the propensity below which each arm lacks overlap, from shape (arms, rows) to (arms, 1)."""
    return _least_propensity(propensities.mean(axis=1, keepdims=True))


def _least_propensity(share: Array | float) -> Array:
    return np.asarray(np.minimum(_LEAST_PROPENSITY, share / 10))


def _find_violations(store: FeatureStore, arm: Array, propensities: Array) -> list[_Violation]:
    """Find each arm's violations of positivity. `propensities` has shape (arms, rows)."""
    shares = (np.bincount(arm, minlength=len(propensities)) / len(arm)).tolist()
    lacking = propensities < least_propensities(propensities)
    for number, share in enumerate(shares):
        lacking[number] |= _least_likely_rows(propensities[number], arm == number, share)
    largest: list[tuple[int, str | None, str | None]] = [(0, None, None)] * len(shares)
    for index, feature in enumerate(store.features):
        values = store.select([index]).matrix()[0]
        for number, share in enumerate(shares):
            for subgroup, words in _subgroups_without(feature, values, arm == number, _least_rows(share)):
                lacking[number] |= subgroup
                if (rows := int(subgroup.sum())) > largest[number][0]:
                    largest[number] = rows, words, feature.name
    return [_Violation(mask, words, column) for mask, (_, words, column) in zip(lacking, largest, strict=True)]


def _least_rows(share: float) -> float:
    """Return how many rows it takes for the absence of an arm with this share to be significant."""
    return math.log(_SIGNIFICANCE) / math.log1p(-share)


def _least_likely_rows(propensity: Array, in_arm: Array, share: float) -> Array:
    """Return the mask of the rows, from the lowest propensity up, among which the arm all but never occurs.

    A learned propensity is shrunk, and so can stay well above 0 on a subgroup that several columns define.
    """
    probabilities, index = np.unique(propensity, return_inverse=True)
    rows, rows_in_arm = np.bincount(index).cumsum(), np.bincount(index, in_arm).cumsum()
    lacks_arm = (rows_in_arm <= _least_propensity(share) * rows) & (rows >= 2 * _least_rows(share))
    return np.asarray(propensity <= probabilities[lacks_arm].max(initial=-1))


def _subgroups_without(
    feature: Feature, values: Array, in_arm: Array, least_rows: float
) -> Iterator[tuple[Array, str]]:
    """Yield the mask and the description of each large subgroup, by one feature, that has no row in the arm."""
    name = quoted(feature.name) if feature.date_part is None else f"the {feature.date_part} of {quoted(feature.name)}"
    if not feature.is_ordered:
        codes = category_codes(values)
        rows, rows_in_arm = np.bincount(codes), np.bincount(codes, in_arm)
        for code in np.flatnonzero((rows >= least_rows) & (rows_in_arm == 0)).tolist():
            level = "blank" if code == MISSING else "rare" if code == UNSEEN else quoted(feature.level_of(code))
            yield codes == code, f"{name} is {level}"
        return
    is_blank = np.isnan(values)
    lowest, highest = (bound.reduce(values[in_arm], initial=np.nan) for bound in (np.fmin, np.fmax))
    least_rows = max(least_rows, _LEAST_TAIL * len(values))
    subgroups = [
        (values < lowest, f"{name} is {_beyond(feature, lowest, 'below', 'before')}"),
        (values > highest, f"{name} is {_beyond(feature, highest, 'above', 'after')}"),
        (is_blank, f"{name} is blank"),
        (~is_blank, f"{name} is not blank"),
    ]
    yield from ((mask, words) for mask, words in subgroups if mask.sum() >= least_rows and not (mask & in_arm).any())


def _beyond(feature: Feature, edge: float, of_number: str, of_date: str) -> str:
    """Describe the values past an edge, in the words for a number or for a date."""
    if isinstance(feature, DateFeature) and not math.isnan(edge):
        return f"{of_date} {np.datetime64(math.floor(edge), 'D')}"
    return f"{of_number} {feature.text_of(feature.original_units(edge))}"
