"""What moved a score, in terms of the user's own columns."""

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix
from edcli.dataset.batch import Batch
from edcli.dataset.features import Feature
from edcli.numerics.arrays import Array
from edcli.scoring.scorers import Scorer, has_two_stages


class Explainer:
    """A known price's contribution goes to the columns in its expression, in equal parts."""

    def __init__(
        self, scorer: Scorer, features: tuple[Feature, ...], costs: Costs, usual_prices: CostMatrix[float]
    ) -> None:
        self._scorer, self._usual_prices = scorer, usual_prices
        self._price_columns = costs.price_columns()
        names = [feature.name for feature in features]
        if has_two_stages(scorer):
            names += costs.known_columns()
        self.names = list(dict.fromkeys(names))  # The features first.

    def by_column(self, batch: Batch) -> tuple[float, Array]:
        """The base score, and contributions of shape (names, rows). Together they add up to the scores."""
        contributions = self._scorer.contributions(batch, self._usual_prices)
        only_prices = len(self.names) - len(contributions.by_feature)
        by_column = np.pad(contributions.by_feature, ((0, only_prices), (0, 0)))
        if contributions.by_price:
            for columns, contribution in zip(self._price_columns, contributions.by_price, strict=True):
                for name in columns:
                    by_column[self.names.index(name)] += contribution / len(columns)
        return float(contributions.base), by_column

    def largest(self, batch: Batch, count: int) -> tuple[Array, Array]:
        """Each row's largest contributions: their places in `names`, and their values. Shape (count, rows)."""
        _, by_column = self.by_column(batch)
        places = np.argsort(-np.abs(by_column), axis=0, kind="stable")[:count]
        return places, np.take_along_axis(by_column, places, axis=0)
