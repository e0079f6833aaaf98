"""What moved a score, in terms of the user's own columns."""

from collections.abc import Sequence

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix, Prices
from edcli.costs.parser import parse
from edcli.dataset.batch import Batch
from edcli.dataset.features import Feature
from edcli.numerics.arrays import Array
from edcli.scoring.contributions import Contributions
from edcli.scoring.pricing import Repricing
from edcli.scoring.scorers import Scorer, Surrogate, TwoStageMember, looks_at_prices, members_of

_ROUNDING = 1e-12


class Explainer:
    """A known price's contribution goes to the columns in its expression, in equal parts, and a month's to its date."""

    def __init__(
        self,
        scorer: Scorer,
        features: tuple[Feature, ...],
        costs: Costs,
        usual_prices: CostMatrix[float],
        new_costs: Costs | None = None,
    ) -> None:
        self._scorer, self._usual_prices = scorer, usual_prices
        self._dates_of_parts = [feature.name for feature in features if feature.date_part]
        self._price_columns = costs.price_columns()
        self._known_columns = costs.known_columns() if looks_at_prices(scorer) or new_costs else []
        self._new_columns = _columns_of_changes(costs, new_costs or costs)
        new_columns = [name for columns in self._new_columns for name in columns]
        names = [*(feature.name for feature in features), *self._known_columns, *new_columns]
        self.names = list(dict.fromkeys(names))  # The features first.
        self._places = {name: place for place, name in enumerate(self.names)}

    def by_column(self, batch: Batch, repricing: Repricing | None = None) -> tuple[float, Array]:
        """The base score, and contributions of shape (names, rows). Together they add up to the scores."""
        contributions = self._contributions(batch, repricing)
        return float(contributions.base), self._with_prices(contributions, batch, repricing)

    def _contributions(self, batch: Batch, repricing: Repricing | None) -> Contributions:
        # At new costs, a surrogate's score is in money too.
        if repricing and isinstance(self._scorer, Surrogate):
            return self._scorer.gain_contributions(batch, self._usual_prices)
        return self._scorer.contributions(batch, self._usual_prices)

    def _learned_parts(self, contributions: Contributions) -> Array:
        """What each column adds by what was learned of it, and not as a price."""
        whole, parts = np.split(contributions.by_feature, [len(contributions.by_feature) - len(self._dates_of_parts)])
        by_column = np.pad(whole, ((0, len(self.names) - len(whole)), (0, 0)))
        for name, contribution in zip(self._dates_of_parts, parts, strict=True):
            self._credit(by_column, [name], contribution)
        return by_column

    def _with_prices(self, contributions: Contributions, batch: Batch, repricing: Repricing | None) -> Array:
        scorer, by_column = self._scorer, self._learned_parts(contributions)
        if contributions.by_price:
            for columns, contribution in zip(self._price_columns, contributions.by_price, strict=True):
                self._credit(by_column, columns, contribution)
        if self._known_columns and not all(isinstance(member, TwoStageMember) for member in members_of(scorer)):
            # What is left comes from the limits that the row's prices set on its gain.
            scores = scorer.scores(batch)
            explained = scores.expected_gain if repricing else scores.score
            self._credit(by_column, self._known_columns, explained - contributions.base - by_column.sum(axis=0))
        if repricing:
            self._credit_changes(by_column, batch.prices, repricing)
        return by_column

    def without_mere_prices(self, batch: Batch, repricing: Repricing | None) -> Array:
        """Like `by_column`, with 0 for a column that pushes its way only as a price, and not by what was learned."""
        contributions = self._contributions(batch, repricing)
        by_column = self._with_prices(contributions, batch, repricing)
        learned_push = self._learned_parts(contributions) * np.sign(by_column)
        return np.where(learned_push > _ROUNDING * np.abs(by_column).max(axis=0), by_column, 0.0)

    def _credit_changes(self, by_column: Array, old_prices: Prices, repricing: Repricing) -> None:
        """The old price's columns give back what they added, and the new one's take its move from the usual."""
        chance, idle_chance = repricing.chance, repricing.idle_chance
        gain_per_unit = CostMatrix(tp=-chance, fp=chance - 1, fn=idle_chance, tn=1 - idle_chance)
        for old_columns, new_columns, old, new, usual, effect in zip(
            self._price_columns,
            self._new_columns,
            old_prices,
            repricing.prices,
            self._usual_prices,
            gain_per_unit,
            strict=True,
        ):
            if new_columns:
                self._credit(by_column, old_columns or new_columns, effect * (usual - old))
                self._credit(by_column, new_columns, effect * (new - usual))

    def _credit(self, by_column: Array, columns: Sequence[str], contribution: Array) -> None:
        for name in columns:
            by_column[self._places[name]] += contribution / len(columns)


def largest(by_column: Array, count: int, toward: Array | None = None) -> tuple[Array, Array]:
    """Each row's largest contributions: their places among the names, and their values. Shape (count, rows).

    With `toward`, which is 1 or -1 for each row, only those of that sign count, and NaN fills the rest.
    """
    rows = np.arange(by_column.shape[1])
    sizes = np.empty(by_column.shape[::-1])  # A row's lie side by side, where `argmax` is fast.
    if toward is None:
        np.abs(by_column.T, out=sizes)
    else:
        np.multiply(by_column.T, toward[:, None], out=sizes)
    places = np.empty((min(count, len(by_column)), len(rows)), np.intp)
    for next_largest in places:
        sizes.argmax(axis=1, out=next_largest)
        sizes[rows, next_largest] = -np.inf
    values = by_column[places, rows]
    return places, values if toward is None else np.where(values * toward > 0, values, np.nan)


def _columns_of_changes(costs: Costs, new_costs: Costs) -> CostMatrix[list[str]]:
    """Empty for a cell that is as it was. The flag stands as the reason where a new cost has no column."""
    cells = zip(costs.as_matrix(), new_costs.as_matrix(), costs.cell_flags(), strict=True)
    return CostMatrix(*([] if new == old else parse(new).columns or [flag] for old, new, flag in cells))
