"""The two-stage method for an experiment: what an action does to the event's chance, and to the amount."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from edcli.costs.matrix import CELL_NAMES, Arithmetic, CostMatrix, no_prices
from edcli.dataset.batch import Batch
from edcli.numerics.arrays import logistic
from edcli.scoring.amounts import Amount, score_of
from edcli.scoring.contributions import Contributions
from edcli.scoring.functions import Function
from edcli.scoring.scores import Scores

Term = TypeVar("Term", bound=Arithmetic)


@dataclass(frozen=True, eq=False)
class CausedGain:
    """The first three describe a row whatever is done to it. The others are changes from there.

    A change in the chance p is in units of p(1 − p), and so is nearly one in the log-odds.
    """

    log_odds: Function
    if_positive: Amount
    if_negative: Amount
    idle_shift: Amount  # From p to the chance without an action.
    on_chance: Amount  # From that to the chance with this action.
    on_positive_amount: Amount
    on_negative_amount: Amount

    @property
    def amounts(self) -> tuple[Amount, ...]:
        shifts = self.idle_shift, self.on_chance, self.on_positive_amount, self.on_negative_amount
        return self.if_positive, self.if_negative, *shifts

    def scores(self, batch: Batch) -> Scores:
        chance = logistic(score_of(self.log_odds, batch))
        return Scores.in_money(*self.gain_and_chances(chance, lambda amount: amount.score(batch), batch.prices))

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        def of_price(cell: str) -> Contributions:
            usual = getattr(usual_prices, cell)
            by_price = replace(no_prices(len(batch)), **{cell: getattr(batch.prices, cell) - usual})
            return Contributions(usual, np.zeros(batch.matrix.shape), by_price)

        chance = self.log_odds.contributions(batch.matrix).through(logistic)
        gain, _, _ = self.gain_and_chances(chance, lambda each: each.contributions(batch), CELL_NAMES.map(of_price))
        return gain

    def gain_and_chances(
        self, chance: Term, term_of: Callable[[Amount], Term], prices: CostMatrix[Term]
    ) -> tuple[Term, Term, Term]:
        """The gain, and the event's chance with the action and without it."""
        unit = chance * (1 - chance)
        lift = unit * term_of(self.on_chance)
        idle_chance = chance + unit * term_of(self.idle_shift)
        acting_chance = idle_chance + lift
        from_more_events = lift * (term_of(self.if_positive) - term_of(self.if_negative))
        from_amounts = chance * term_of(self.on_positive_amount) + (1 - chance) * term_of(self.on_negative_amount)
        idle_cost = prices.tn + idle_chance * (prices.fn - prices.tn)
        acting_cost = prices.fp + acting_chance * (prices.tp - prices.fp)
        return from_more_events + from_amounts + idle_cost - acting_cost, acting_chance, idle_chance
