"""What one policy does with each action, over a stream of rows."""

from dataclasses import dataclass

import numpy as np

from edcli.assess.bootstrap import BUCKETS
from edcli.costs.names import NO_ACTION
from edcli.dataset.outcomes import Outcomes
from edcli.numerics.arrays import Array
from edcli.scoring.decide import action_taken


@dataclass(frozen=True, eq=False)
class Earnings:
    """Of the actions that the policy takes."""

    takes: Array  # (actions,): their mask.
    profit_by_bucket: Array
    rows: tuple[int, ...]  # For each action.
    weight: float
    events: float
    spend: float

    @property
    def profit(self) -> float:
        return float(self.profit_by_bucket.sum())


class Account:
    """An open policy says only which rows to act on. Each action is then an alternative, and the best is taken."""

    def __init__(self, actions: int, is_open: bool, counts_shares: bool) -> None:
        self.is_open, self._counts_shares = is_open or actions == 1, counts_shares
        self._profit_by_bucket, self._rows = np.zeros((actions, BUCKETS)), np.zeros(actions)
        self._weight, self._events, self._spend = np.zeros((3, actions))

    def add(self, acted: Array, outcomes: Outcomes, bucket: Array) -> None:
        """`acted` has shape (actions, rows)."""
        for action, shares in enumerate(acted):
            weight = outcomes.weight * shares
            self._profit_by_bucket[action] += np.bincount(bucket, outcomes.gain[action] * weight, BUCKETS)
            self._weight[action] += weight.sum()
            self._events[action] += weight @ outcomes.event[action]
            self._spend[action] += 0 if outcomes.spend is None else (weight * outcomes.spend[action]).sum()
        if self._counts_shares:
            self._rows += acted.sum(axis=1)
        elif self.is_open:
            self._rows += [np.count_nonzero(shares) for shares in acted]
        else:  # A row whose copies get different actions counts once.
            taken = action_taken(acted)
            self._rows += np.bincount(taken[taken != NO_ACTION], minlength=len(acted))

    def best_actions(self, would_go_over: Array | None) -> Array:
        """The mask of the actions that the policy takes. An open one keeps within the limits if it can."""
        actions, profits = np.arange(len(self._rows)), self._profit_by_bucket.sum(axis=1)
        if would_go_over is not None and not would_go_over.all():
            profits[would_go_over] = -np.inf
        return actions == profits.argmax() if self.is_open else actions >= 0

    def earnings(self, takes: Array) -> Earnings:
        return Earnings(
            takes=takes,
            profit_by_bucket=self._profit_by_bucket[takes].sum(axis=0),
            rows=tuple(int(rows + 1e-6) for rows in self._rows * takes),
            weight=float(self._weight @ takes),
            events=float(self._events @ takes),
            spend=float(self._spend @ takes),
        )
