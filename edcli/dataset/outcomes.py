"""What each action earns on some rows, as they really turned out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.dataset.observations import Observations
from edcli.numerics.arrays import Array, take_rows


@dataclass(frozen=True, eq=False)
class CausalDetails:
    """What an experiment adds."""

    given: Array  # (rows,): the action that each row got, or NO_ACTION.
    idle_event: Array  # (rows,): the event had nothing been done.
    effect: Array  # (actions, rows): the change in the value, or in the event, before any cost.

    def take(self, rows: Array) -> CausalDetails:
        return CausalDetails(self.given[rows], self.idle_event[rows], take_rows(self.effect, rows))


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A `gain` is always the realised one; a model's estimate is `expected_gain`.

    In an experiment the gains, events and spends are doubly robust: right on average, though on no one row.
    """

    gain: Array  # (actions, rows)
    weight: Array  # (rows,)
    idle_cost: Array  # (rows,): what the row costs if it is not acted on.
    event: Array  # (actions, rows): the label is positive, or the value is above 0.
    spend: Array | None = None  # (actions, rows): what acting on the row costs. None where acting has no price.
    causal: CausalDetails | None = None

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def idle_event(self) -> Array:
        """Where not acting has a price, there is one label for all actions."""
        return self.causal.idle_event if self.causal else np.asarray(self.event[0])

    @property
    def stake(self) -> Array:
        """Shape (rows,): that of the action with the most at stake."""
        return np.asarray(np.abs(self.gain).max(axis=0))

    @property
    def signature(self) -> Array:
        """Shape (rows,): a number that copies of a row share, and that is above 0 on one side."""
        return np.asarray(self.gain[0])

    def take(self, rows: Array) -> Outcomes:
        """`rows` is a mask, or positions."""
        return Outcomes(
            take_rows(self.gain, rows),
            take_rows(self.weight, rows),
            take_rows(self.idle_cost, rows),
            take_rows(self.event, rows),
            None if self.spend is None else take_rows(self.spend, rows),
            self.causal and self.causal.take(rows),
        )


# What a file says of some rows. An experiment's observations become outcomes once all are known.
Recorded = Outcomes | Observations
