"""Saying when an experiment cannot tell what an action causes."""

from typing import Literal

import numpy as np

from edcli.assess.overlap import Gap, differs_by_group, find_gaps, went_by_whole_groups
from edcli.costs.menu import PROPENSITY_MEANING
from edcli.costs.names import ActionNames
from edcli.dataset.observations import Assignment, Observations
from edcli.dataset.store import FeatureStore
from edcli.errors import DataError
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import loose_name
from edcli.words import counted, quoted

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
                f"{self._table_name}: every row has the same outcome, so no action can be seen to change it. "
                "Check --value, or --label and --positive."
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
                    f"--propensity does not fit {self._table_name}: by it, the rows that got {arm} stand for "
                    f"{1 + misses.sum():.0%} of all, so the figures are wrong. {PROPENSITY_MEANING}."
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
                "Not every row had the same chance of each action. The figures take --propensity on trust, and assume "
                "that nothing unrecorded drove the choice."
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
                "wrong if those groups differ anyway. Give --propensity, or make that column a feature instead."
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
        f"fit with --ignore {quoted(gap.column)}."
    )
