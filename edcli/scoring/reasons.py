"""What moved a score, in terms of the user's own columns."""

from collections.abc import Sequence

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix, Prices
from edcli.costs.parser import parse
from edcli.dataset.batch import Batch
from edcli.dataset.features import Feature
from edcli.numerics.arrays import Array
from edcli.scoring.scorers import Scorer, Surrogate, TwoStage, looks_at_prices, members_of

# It stands as the reason where a new gamma has no column to credit.
_NEW_GAMMA = "--gamma"


class Explainer:
    """A known price's contribution goes to the columns in its expression, in equal parts, and a month's to its date."""

    def __init__(
        self,
        scorer: Scorer,
        features: tuple[Feature, ...],
        costs: Costs,
        usual_prices: CostMatrix[float],
        new_gamma: str | None = None,
    ) -> None:
        self._scorer, self._usual_prices = scorer, usual_prices
        self._dates_of_parts = [feature.name for feature in features if feature.date_part]
        self._price_columns = costs.price_columns()
        self._known_columns = costs.known_columns() if looks_at_prices(scorer) or new_gamma else []
        self._new_gamma_columns = (parse(new_gamma).columns or [_NEW_GAMMA]) if new_gamma else []
        names = [*(feature.name for feature in features), *self._known_columns, *self._new_gamma_columns]
        self.names = list(dict.fromkeys(names))  # The features first.

    def by_column(self, batch: Batch, new_prices: Prices | None = None) -> tuple[float, Array]:
        """The base score, and contributions of shape (names, rows). Together they add up to the scores."""
        scorer, usual = self._scorer, self._usual_prices
        # At a new gamma, a surrogate's score is in money too.
        if new_prices and isinstance(scorer, Surrogate):
            contributions = scorer.gain_contributions(batch, usual)
        else:
            contributions = scorer.contributions(batch, usual)
        whole, parts = np.split(contributions.by_feature, [len(contributions.by_feature) - len(self._dates_of_parts)])
        by_column = np.pad(whole, ((0, len(self.names) - len(whole)), (0, 0)))
        for name, contribution in zip(self._dates_of_parts, parts, strict=True):
            self._credit(by_column, [name], contribution)
        if contributions.by_price:
            for columns, contribution in zip(self._price_columns, contributions.by_price, strict=True):
                self._credit(by_column, columns, contribution)
        if self._known_columns and not all(isinstance(member, TwoStage) for member in members_of(scorer)):
            # What is left comes from the limits that the row's prices set on its gain.
            scores = scorer.scores(batch)
            explained = scores.expected_gain if new_prices else scores.score
            self._credit(by_column, self._known_columns, explained - contributions.base - by_column.sum(axis=0))
        if new_prices:
            self._credit(by_column, self._price_columns.tp or self._new_gamma_columns, batch.prices.tp - usual.tp)
            self._credit(by_column, self._new_gamma_columns, usual.tp - new_prices.tp)
        return float(contributions.base), by_column

    def largest(self, batch: Batch, count: int, new_prices: Prices | None = None) -> tuple[Array, Array]:
        """Each row's largest contributions: their places in `names`, and their values. Shape (count, rows)."""
        _, by_column = self.by_column(batch, new_prices)
        places = np.argsort(-np.abs(by_column), axis=0, kind="stable")[:count]
        return places, np.take_along_axis(by_column, places, axis=0)

    def _credit(self, by_column: Array, columns: Sequence[str], contribution: Array) -> None:
        for name in columns:
            by_column[self.names.index(name)] += contribution / len(columns)
