"""What was seen in an experiment: each row's outcome under the one action that it got."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.costs.names import NO_ACTION
from edcli.numerics.arrays import Array, take_rows

# No round number, so that one action's signature is hardly ever another's.
_SIGNATURE_STEP = 0.0123457


@dataclass(frozen=True, eq=False)
class Observations:
    """The arrays have shape (rows,)."""

    given: Array  # The action, or NO_ACTION on a control row.
    outcome: Array  # The value, or the label as 1 or 0.
    paid: Array  # Any cost that was not known when deciding.
    weight: Array
    propensity: Array | None  # The chance of getting what it got, where that is stated.
    is_value: bool  # Then the event is only that the value is above 0, and no price depends on it.

    def __len__(self) -> int:
        return len(self.given)

    @cached_property
    def event(self) -> Array:
        return np.asarray(self.outcome > 0)

    @cached_property
    def amount(self) -> Array:
        """What the row earned beyond the known prices."""
        return np.asarray(self.outcome * self.is_value - self.paid)

    @property
    def arm(self) -> Array:
        """0 on a control row, and then the actions from 1."""
        return np.asarray(self.given - NO_ACTION)

    @property
    def stake(self) -> Array:
        return np.abs(self.amount)

    @property
    def signature(self) -> Array:
        """A number that copies of a row share, and that is above 0 with the event."""
        return np.asarray(np.where(self.event, 1, -1) * (1 + self.stake) * (1 + _SIGNATURE_STEP * self.given))

    @property
    def strata(self) -> Array:
        """In this order, rows come by arm and then by outcome, in any currency."""
        return np.asarray(3 * self.arm + self.outcome / (np.abs(self.outcome).max() or 1))

    def take(self, rows: Array) -> Observations:
        propensity = None if self.propensity is None else take_rows(self.propensity, rows)
        return Observations(
            self.given[rows],
            self.outcome[rows],
            self.paid[rows],
            take_rows(self.weight, rows),
            propensity,
            self.is_value,
        )


@dataclass(frozen=True, eq=False)
class Assignment:
    propensities: Array  # (1 + actions, rows): the chance of being a control, and then of getting each action.
    follows_features: bool  # If not, each is the same on every row.
