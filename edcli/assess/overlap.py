"""Whether an experiment can tell what each action does: whether like rows got it, and went without."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edcli.dataset.features import MISSING, UNSEEN, Feature, category_codes
from edcli.dataset.store import FeatureStore
from edcli.numerics.arrays import Array
from edcli.words import quoted

# An arm is out of a row's reach if its chance is below this, and below a tenth of the arm's share.
_LEAST_CHANCE = 0.02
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


def least_chances(propensities: Array) -> Array:
    """From shape (arms, rows) to (arms, 1)."""
    return _least_chance(propensities.mean(axis=1, keepdims=True))


def _least_chance(share: Array | float) -> Array:
    return np.asarray(np.minimum(_LEAST_CHANCE, share / 10))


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
    lacking = propensities < least_chances(propensities)
    for each, share in enumerate(shares.tolist()):
        lacking[each] |= _least_likely_rows(propensities[each], arm == each, share)
    largest: list[tuple[int, str | None, str | None]] = [(0, None, None)] * len(shares)
    for place, feature in enumerate(store.features):
        values = store.select([place]).matrix()[0]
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
    chances, place = np.unique(propensity, return_inverse=True)
    rows, rows_in_arm = np.bincount(place).cumsum(), np.bincount(place, in_arm).cumsum()
    is_bare = (rows_in_arm <= _least_chance(share) * rows) & (rows >= 2 * _least_rows(share))
    return np.asarray(propensity <= chances[is_bare].max(initial=-1))


def _kinds_without(feature: Feature, values: Array, in_arm: Array, least_rows: float) -> Iterator[tuple[Array, str]]:
    name = quoted(feature.name) if feature.date_part is None else f"the {feature.date_part} of {quoted(feature.name)}"
    if feature.kind == "category":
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
    if feature.kind == "date" and not math.isnan(edge):
        return f"{of_date} {np.datetime64(math.floor(edge), 'D')}"
    return f"{of_number} {feature.text_of(feature.own_units(edge))}"
