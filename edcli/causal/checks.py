"""Whether an experiment can tell what each action does: whether like rows got it, and went without."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edcli.arrays import Array
from edcli.costs.spec import PROPENSITY_MEANING, ActionNames
from edcli.data.outcomes import Assignment, Observations
from edcli.errors import DataError, Log
from edcli.features.kinds import MISSING, UNSEEN, DateFeature, Feature, category_codes
from edcli.features.store import FeatureStore
from edcli.text import counted, loose_name, mention, quoted

# An arm is out of a row's reach if its chance is below this, and below a tenth of the arm's share.
_LEAST_PROPENSITY = 0.02
# A kind of row lacks an arm if luck would leave it without one less often than this.
_BY_LUCK = 1e-7
# Some arm always stops short of a number's extremes, the more so the more that number drove the choice.
_LEAST_TAIL = 0.01


@dataclass(frozen=True, eq=False)
class Gap:
    """The rows that an arm never reached, or hardly ever."""

    is_lacking: Array  # (rows,)
    example: str | None  # The largest kind of row that has none of it, as the end of "the rows where".
    column: str | None


def least_propensities(propensities: Array) -> Array:
    """From shape (arms, rows) to (arms, 1)."""
    return _least_propensity(propensities.mean(axis=1, keepdims=True))


def _least_propensity(share: Array | float) -> Array:
    return np.asarray(np.minimum(_LEAST_PROPENSITY, share / 10))


def differs_by_group(arm: Array, group: Array, expected_shares: Array | None) -> bool:
    """Whether the arms' shares vary among the groups far beyond chance, by Pearson's test.

    `expected_shares` has shape (arms, rows). Without it, every row is expected to have the same.
    """
    group, arms = np.unique(group, return_inverse=True)[1], int(arm.max()) + 1
    counts = np.bincount(group * arms + arm, minlength=(group.max() + 1) * arms).reshape(-1, arms)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(arm)
    if expected_shares is not None:
        expected = np.array([np.bincount(group, shares) for shares in expected_shares]).T.clip(min=1e-9)
    freedom = (len(counts) - 1) * (arms - 1)
    return bool((np.square(counts - expected) / expected).sum() > freedom + 5 * math.sqrt(2 * freedom) + 5)


def went_by_whole_groups(arm: Array, group: Array) -> bool:
    has_one_arm_each = len(np.unique([group, arm], axis=1).T) == len(np.unique(group))
    return has_one_arm_each and len(np.unique(group)) < len(group)


def find_gaps(store: FeatureStore, arm: Array, propensities: Array) -> list[Gap]:
    """For each arm. `propensities` has shape (arms, rows)."""
    shares = np.bincount(arm, minlength=len(propensities)) / len(arm)
    lacking = propensities < least_propensities(propensities)
    for each, share in enumerate(shares.tolist()):
        lacking[each] |= _least_likely_rows(propensities[each], arm == each, share)
    largest: list[tuple[int, str | None, str | None]] = [(0, None, None)] * len(shares)
    for index, feature in enumerate(store.features):
        values = store.select([index]).matrix()[0]
        for each, share in enumerate(shares.tolist()):
            for is_of_kind, words in _kinds_without(feature, values, arm == each, _least_rows(share)):
                lacking[each] |= is_of_kind
                if (rows := int(is_of_kind.sum())) > largest[each][0]:
                    largest[each] = rows, words, feature.name
    return [Gap(mask, words, column) for mask, (_, words, column) in zip(lacking, largest, strict=True)]


def _least_rows(share: float) -> float:
    return math.log(_BY_LUCK) / math.log1p(-share)


def _least_likely_rows(propensity: Array, in_arm: Array, share: float) -> Array:
    """The mask of the rows, from the lowest chance up, among which the arm all but never occurs.

    A learned chance is shrunk, and so can stay well above 0 on a kind of row that several columns define.
    """
    probabilities, index = np.unique(propensity, return_inverse=True)
    rows, rows_in_arm = np.bincount(index).cumsum(), np.bincount(index, in_arm).cumsum()
    is_bare = (rows_in_arm <= _least_propensity(share) * rows) & (rows >= 2 * _least_rows(share))
    return np.asarray(propensity <= probabilities[is_bare].max(initial=-1))


def _kinds_without(feature: Feature, values: Array, in_arm: Array, least_rows: float) -> Iterator[tuple[Array, str]]:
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
    kinds = [
        (values < lowest, f"{name} is {_beyond(feature, lowest, 'below', 'before')}"),
        (values > highest, f"{name} is {_beyond(feature, highest, 'above', 'after')}"),
        (is_blank, f"{name} is blank"),
        (~is_blank, f"{name} is not blank"),
    ]
    yield from ((mask, words) for mask, words in kinds if mask.sum() >= least_rows and not (mask & in_arm).any())


def _beyond(feature: Feature, edge: float, of_number: str, of_date: str) -> str:
    if isinstance(feature, DateFeature) and not math.isnan(edge):
        return f"{of_date} {np.datetime64(math.floor(edge), 'D')}"
    return f"{of_number} {feature.text_of(feature.own_units(edge))}"


# Saying when an experiment cannot tell what an action causes.


# How the actions were given: alike to all kinds of row, by chances that the user states, or by some unknown rule.
Design = Literal["randomised", "stated", "observational"]

_LEAST_ROWS = 10
_FEW_EVENTS = 10
# Of the rows: with a gap in more than the first there is a warning, and in more than the second a refusal.
_NOTABLE_SHARE, _HOPELESS_SHARE = 0.02, 0.8
# Weighted by one over its propensity, an arm stands for all rows, to within this share and so many standard errors.
_MOST_MISS, _STANDARD_ERRORS = 0.05, 4


class ExperimentChecks:
    def __init__(self, table_name: str, names: ActionNames, seen: Observations, group: Array | None, log: Log) -> None:
        self._table_name, self._seen, self._log = table_name, seen, log
        self._arms = [f"the control {quoted(names.otherwise)}", *map(quoted, names.actions)]
        self._counts = seen.weight > 0
        self._group = group
        self.has_whole_groups = group is not None and went_by_whole_groups(seen.arm, group)
        self.caveats: list[str] = []  # The warnings, which a model keeps.

    def _warn(self, text: str) -> None:
        self.caveats.append(text)
        self._log.warn(text)

    def _rows_by_arm(self, mask: Array | bool = True) -> list[int]:
        return list(np.bincount(self._seen.arm[self._counts & mask], minlength=len(self._arms)).tolist())

    def check_rows(self) -> None:
        for arm, rows in zip(self._arms, self._rows_by_arm(), strict=True):
            if rows < _LEAST_ROWS:
                how_many = f"only {counted(rows, 'row')}" if rows else "no row"
                raise DataError(
                    f"{self._table_name}: {how_many} got {arm}, so the effects cannot be known. "
                    f"Each level of the treatment needs at least {_LEAST_ROWS} rows. Check its spelling."
                )
        if self.has_whole_groups:
            self._check_groups()
        if not np.ptp(self._seen.outcome[self._counts]):
            raise DataError(
                f"{self._table_name}: every row has the same outcome, so no action can be seen to change it. Check "
                f"{mention('--value')}, or {mention('--label')} and {mention('--positive')}."
            )
        if self._seen.propensity is not None:
            self._check_propensity(self._seen.propensity)

    def _drawn_rows(self) -> Array:
        """Those that got their arms independently. Where whole groups were drawn, one row stands for each."""
        rows = np.flatnonzero(self._counts)
        if self._group is None or not self.has_whole_groups:
            return rows
        return np.sort(rows[np.unique(self._group[rows], return_index=True)[1]])

    def _check_groups(self) -> None:
        groups = np.bincount(self._seen.arm[self._drawn_rows()])
        if groups.min() < 2:
            raise DataError(
                f"{self._table_name}: only one group got {self._arms[groups.argmin()]}, so its effect cannot be told "
                "from that group's own ways. Each level of the treatment needs at least two groups."
            )

    def _check_propensity(self, propensity: Array) -> None:
        weight = self._seen.weight / self._seen.weight.sum()
        for number, arm in enumerate(self._arms):
            misses = weight * ((self._seen.arm == number) / propensity - 1)
            if self._group is not None and self.has_whole_groups:
                misses = np.bincount(np.unique(self._group, return_inverse=True)[1], misses)
            if abs(misses.sum()) > max(_MOST_MISS, _STANDARD_ERRORS * float(np.linalg.norm(misses))):
                self._warn(
                    f"{mention('--propensity')} does not fit {self._table_name}: by it, the rows that got {arm} stand "
                    f"for {1 + misses.sum():.0%} of all, so the figures are wrong. {PROPENSITY_MEANING}."
                )
                return

    def check_events(self) -> None:
        event = self._seen.event
        rarer = event if event[self._counts].mean() < 0.5 else ~event
        rows, arm = min(zip(self._rows_by_arm(rarer), self._arms, strict=True))
        if rows < _FEW_EVENTS:
            self._warn(
                f"Of the rows that got {arm}, only {rows} had the rarer outcome. That is too few to measure an "
                "effect, so the intervals may be too narrow. Use more rows."
            )

    def check_overlap(self, store: FeatureStore, propensities: Array, time_column: str | None) -> None:
        rows = self._drawn_rows()
        gaps = find_gaps(store.take(rows), self._seen.arm[rows], propensities[:, rows])
        for action in range(1, len(gaps)):
            if (share := np.mean(gaps[0].is_lacking | gaps[action].is_lacking)) > _HOPELESS_SHARE:
                arm = max(0, action, key=lambda arm: (gaps[arm].example is not None, gaps[arm].is_lacking.sum()))
                raise DataError(
                    f"{self._table_name}: what {self._arms[action]} causes cannot be known: on {share:.0%} of the rows "
                    f"the features rule out either it or the control. {self._example(arm, gaps[arm])}"
                    f"{_advice(gaps[arm], time_column)}"
                )
        for arm, gap in enumerate(gaps):
            if gap.example or gap.is_lacking.mean() > _NOTABLE_SHARE:
                self._warn(
                    f"Poor overlap: {gap.is_lacking.mean():.1%} of the rows are of a kind that never, or hardly ever, "
                    f"got {self._arms[arm]}. {self._example(arm, gap)}The effects on those rows are guesses, which the "
                    "intervals do not allow for. Leave them out, or test on them too."
                )

    def _example(self, arm: int, gap: Gap) -> str:
        return f"Where {gap.example}, no row got {self._arms[arm]}. " if gap.example else ""

    def design(self, assignment: Assignment) -> Design:
        arm, stated = self._seen.arm[self._counts], self._seen.propensity
        if self.has_whole_groups:
            self._log.note("Whole groups got each action. The figures assume that the groups were drawn at random.")
        if stated is not None:
            varies = any(np.ptp(stated[self._counts][arm == each]) > 1e-9 for each in range(len(self._arms)))
            if not (varies or assignment.follows_features or self._groups_differ(None)):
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
        if self._groups_differ(assignment.propensities[:, self._counts] if assignment.follows_features else None):
            self._warn(
                "Some groups got an action more often than others. The figures do not allow for that, so they are "
                f"wrong if those groups differ anyway. Give {mention('--propensity')}, or make that column a feature "
                "instead."
            )
            return "observational"
        return "observational" if assignment.follows_features else "randomised"

    def _groups_differ(self, expected_shares: Array | None) -> bool:
        if self._group is None or self.has_whole_groups:
            return False
        return differs_by_group(self._seen.arm[self._counts], self._group[self._counts], expected_shares)


def _advice(gap: Gap, time_column: str | None) -> str:
    if gap.column is None:
        return "Test it on rows that are drawn at random."
    if loose_name(gap.column) == loose_name(time_column or ""):
        return "The action cannot be told from the trend, unless some rows of each period go without it."
    return (
        "If that column decided who got what, these rows cannot show the effect. If it only records what was done, "
        f"fit with {mention('--ignore', quoted(gap.column))}."
    )
