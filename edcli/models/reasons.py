"""What moves the scores, in terms of the user's columns: the reasons for each row, and each column's influence."""

from collections.abc import Sequence

import numpy as np

from edcli.arrays import Array, weighted_mean
from edcli.costs.expression import parse
from edcli.costs.spec import CostMatrix, Costs, Prices
from edcli.data.examples import ModelInput
from edcli.features.kinds import (
    MISSING,
    UNSEEN,
    Feature,
    NumberFeature,
    category_codes,
    date_parts,
    date_parts_of,
    whole_columns,
)
from edcli.models.scorers import Scorer
from edcli.models.scores import Contributions, Repricing
from edcli.stored import NotNegative, Stored
from edcli.text import quoted

# The direction of a number that moves the score both ways.
MIXED = "mixed"

# A share of a row's largest contribution that rounding alone could make.
_ROUNDING = 1e-12
# A level's effect is shrunk by so many rows, which keeps one with a row or two from speaking for the column.
_SHRINKAGE_ROWS = 5
# A number has a direction if, from band to band, no move against it is more than this share of the move along it.
_MOST_REVERSAL = 0.15
_BAND_EDGES = np.array([0.03, *np.arange(1, 10) / 10, 0.97])


class Explainer:
    """The split of one action's scores among the columns that they depend on.

    A known price's contribution goes in equal parts to the columns in its expression, and a month's goes to its date.
    """

    def __init__(
        self,
        scorer: Scorer,
        features: tuple[Feature, ...],
        costs: Costs,
        usual_prices: CostMatrix[float],
        new_costs: Costs | None = None,
    ) -> None:
        self._scorer, self._usual_prices = scorer, usual_prices
        self._date_part_columns = [feature.name for feature in features if feature.date_part]
        self._price_columns = costs.price_columns()
        self._known_columns = costs.known_columns() if scorer.uses_prices or new_costs else []
        self._new_columns = _columns_of_changes(costs, new_costs or costs)
        new_columns = [name for columns in self._new_columns for name in columns]
        names = [*(feature.name for feature in features), *self._known_columns, *new_columns]
        self.names = list(dict.fromkeys(names))  # The features come first.
        self._indices = {name: index for index, name in enumerate(self.names)}

    def by_column(self, batch: ModelInput, repricing: Repricing | None = None) -> tuple[float, Array]:
        """Return the base score, and contributions of shape (names, rows). Together they add up to the scores."""
        contributions = self._contributions(batch, repricing)
        return float(contributions.base), self._with_prices(contributions, batch, repricing)

    def learned_contributions(self, batch: ModelInput, repricing: Repricing | None) -> Array:
        """Return the contributions, with 0 where a column's sign comes from its price and not from what was learned."""
        contributions = self._contributions(batch, repricing)
        by_column = self._with_prices(contributions, batch, repricing)
        learned_size = self._learned_parts(contributions) * np.sign(by_column)
        return np.where(learned_size > _ROUNDING * np.abs(by_column).max(axis=0), by_column, 0.0)

    def _contributions(self, batch: ModelInput, repricing: Repricing | None) -> Contributions:
        if repricing:  # At new costs, a surrogate's score is in money too.
            return self._scorer.gain_contributions(batch, self._usual_prices)
        return self._scorer.contributions(batch, self._usual_prices)

    def _learned_parts(self, contributions: Contributions) -> Array:
        """Work out what each column adds by what was learned of it, and not as a price."""
        whole, parts = np.split(
            contributions.by_feature, [len(contributions.by_feature) - len(self._date_part_columns)]
        )
        by_column = np.pad(whole, ((0, len(self.names) - len(whole)), (0, 0)))
        for name, contribution in zip(self._date_part_columns, parts, strict=True):
            self._credit(by_column, [name], contribution)
        return by_column

    def _with_prices(self, contributions: Contributions, batch: ModelInput, repricing: Repricing | None) -> Array:
        """Work out all that each column adds, as a feature and as a price."""
        scorer, by_column = self._scorer, self._learned_parts(contributions)
        if contributions.by_price:
            for columns, contribution in zip(self._price_columns, contributions.by_price, strict=True):
                self._credit(by_column, columns, contribution)
        if self._known_columns and scorer.methods != {"two-stage"}:
            # What is left comes from the limits that the row's prices set on its gain.
            scores = scorer.scores(batch)
            explained = scores.expected_gain if repricing else scores.score
            self._credit(by_column, self._known_columns, explained - contributions.base - by_column.sum(axis=0))
        if repricing:
            self._credit_changes(by_column, batch.prices, repricing)
        return by_column

    def _credit_changes(self, by_column: Array, old_prices: Prices, repricing: Repricing) -> None:
        """Take back what each old price's columns added, and credit the new price's with its move from the usual."""
        probability, idle_probability = repricing.probability, repricing.idle_probability
        gain_per_unit = CostMatrix(tp=-probability, fp=probability - 1, fn=idle_probability, tn=1 - idle_probability)
        columns = zip(self._price_columns, self._new_columns, strict=True)
        prices = zip(old_prices, repricing.prices, self._usual_prices, strict=True)
        for (old_columns, new_columns), (old, new, usual), effect in zip(columns, prices, gain_per_unit, strict=True):
            if new_columns:
                self._credit(by_column, old_columns or new_columns, effect * (usual - old))
                self._credit(by_column, new_columns, effect * (new - usual))

    def _credit(self, by_column: Array, columns: Sequence[str], contribution: Array) -> None:
        """Share a contribution equally among some columns."""
        for name in columns:
            by_column[self._indices[name]] += contribution / len(columns)


def largest(by_column: Array, count: int, toward: Array | None = None) -> tuple[Array, Array]:
    """Find each row's largest contributions, as indices among the names and as values, both of shape (count, rows).

    With `toward`, which is 1 or -1 for each row, only those of that sign count, and NaN fills the rest.
    """
    rows = np.arange(by_column.shape[1])
    sizes = np.empty(by_column.shape[::-1])  # Each row's sizes lie side by side, where `argmax` is fast.
    if toward is None:
        np.abs(by_column.T, out=sizes)
    else:
        np.multiply(by_column.T, toward[:, None], out=sizes)
    indices = np.empty((min(count, len(by_column)), len(rows)), np.intp)
    for next_largest in indices:
        sizes.argmax(axis=1, out=next_largest)
        sizes[rows, next_largest] = -np.inf
    values = by_column[indices, rows]
    return indices, values if toward is None else np.where(values * toward > 0, values, np.nan)


def _columns_of_changes(costs: Costs, new_costs: Costs) -> CostMatrix[list[str]]:
    """List the columns of each cost that has changed. Its flag stands as the reason for a new cost with no column."""
    cells = zip(costs.as_matrix(), new_costs.as_matrix(), costs.cell_flags(), strict=True)
    return CostMatrix(*([] if new == old else parse(new).columns or [flag] for old, new, flag in cells))


class Influence(Stored, frozen=True):
    """How much a column moves the scores over many rows, and which way."""

    name: str
    importance: NotNegative  # The mean size of its contribution, about its own mean.
    direction: str


def influences(features: tuple[Feature, ...], matrix: Array, by_column: Array, weight: Array) -> tuple[Influence, ...]:
    """Rank the columns, with the most important first. `by_column` is as `Explainer` gives it."""
    negligible = 1e-6 * np.abs(by_column).max()
    all_parts = date_parts(features)
    found = []
    for feature, values, contribution in zip(whole_columns(features), matrix, by_column, strict=False):
        centred = contribution - weighted_mean(contribution, weight)
        importance = weighted_mean(np.abs(centred), weight)
        if importance < negligible or not importance:
            direction = "none"
        elif parts := date_parts_of(feature.name, all_parts):
            direction = f"varies by {' and '.join(parts)}"
        elif isinstance(feature, NumberFeature):
            direction = _direction_of_number(feature, values, centred)
        else:
            direction = _direction_of_category(feature, values, centred)
        found.append(Influence(feature.name, importance, direction))
    return tuple(sorted(found, key=lambda influence: -influence.importance))


def _direction_of_category(feature: Feature, values: Array, contribution: Array) -> str:
    def name(code: int) -> str:
        if code == MISSING:
            return "missing"
        return "rare" if code == UNSEEN else quoted(feature.level_of(code))

    codes = category_codes(values)
    effects = np.bincount(codes, contribution) / (np.bincount(codes) + _SHRINKAGE_ROWS)
    return f"{name(int(effects.argmax()))} most, {name(int(effects.argmin()))} least"


def _direction_of_number(feature: NumberFeature, values: Array, contribution: Array) -> str:
    is_present = ~np.isnan(values)
    present, effects = values[is_present], contribution[is_present]
    only_missing_matters = not len(present) or not np.ptp(present) or not np.ptp(effects)
    if only_missing_matters:
        return "missing favours acting" if contribution[~is_present].sum() > 0 else "missing favours not acting"
    by_band = _mean_by_band(present, effects)
    largest_rise = (by_band - np.minimum.accumulate(by_band)).max()
    largest_fall = (np.maximum.accumulate(by_band) - by_band).max()
    if min(largest_rise, largest_fall) >= _MOST_REVERSAL * max(largest_rise, largest_fall):
        return MIXED
    more, less = feature.comparatives
    return f"{more if largest_rise > largest_fall else less} favours acting"


def _mean_by_band(values: Array, effects: Array) -> Array:
    """Average the effects in bands of rising values. A value that fills a band's edge gets a band of its own."""
    edges = np.unique(np.quantile(values, _BAND_EDGES, method="lower"))
    is_common = (values == edges[:, None]).mean(axis=1) >= _BAND_EDGES[0]
    band = edges.searchsorted(values) + edges[is_common].searchsorted(values, "right")
    rows = np.bincount(band)
    return np.asarray(np.bincount(band, effects)[rows > 0] / rows[rows > 0])
