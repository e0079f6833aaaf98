"""What a file records of its rows: the `Outcomes` of every action, or an experiment's `Observations` of one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from edcli.arrays import Array
from edcli.batches import Batch
from edcli.costs.spec import NO_ACTION
from edcli.text import figure

# This is no round number, so that one action's signature is hardly ever another's.
_SIGNATURE_STEP = 0.0123457
# In a smaller file, it goes without saying that one row can outweigh the others.
_LEAST_ROWS = 20


@dataclass(frozen=True, eq=False)
class Outcomes(Batch):
    """What each action really earns on some rows. A `gain` is always realised; a model's estimate is `expected_gain`.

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
        """The event had nothing been done. Outside an experiment it is the label, which all actions share."""
        return self.causal.idle_event if self.causal else np.asarray(self.event[0])

    @property
    def stake(self) -> Array:
        """Each row's stake under the action with the most at stake, of shape (rows,)."""
        return np.asarray(np.abs(self.gain).max(axis=0))

    @property
    def signature(self) -> Array:
        """A number that copies of a row share, and that is above 0 where the first action gains, of shape (rows,)."""
        return np.asarray(self.gain[0])


@dataclass(frozen=True, eq=False)
class CausalDetails(Batch):
    """What the outcomes of an experiment hold besides the usual arrays."""

    given: Array  # (rows,): the action that each row got, or NO_ACTION.
    idle_event: Array  # (rows,): the event had nothing been done.
    effect: Array  # (actions, rows): the uplift in the value, or in the event, before any cost.


@dataclass(frozen=True, eq=False)
class Observations(Batch):
    """What an experiment saw: each row's outcome under the one action that it got. The arrays have shape (rows,)."""

    given: Array  # The action, or NO_ACTION on a control row.
    outcome: Array  # The value, or the label as 1 or 0.
    paid: Array  # Any cost that was not known when deciding.
    weight: Array
    propensity: Array | None  # The probability of the action that the row got, where that is stated.
    is_value: bool  # If so, the event is only that the value is above 0, and no price depends on it.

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
        """Each row's arm: 0 for the control, and then the actions from 1."""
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
        """A key that sorts the rows by arm and then by outcome, and is the same in any currency."""
        return np.asarray(3 * self.arm + self.outcome / (np.abs(self.outcome).max() or 1))


# What a file says of some rows. An experiment's observations become outcomes once all are known.
Recorded = Outcomes | Observations


@dataclass(frozen=True, eq=False)
class Assignment:
    """How an experiment's rows were assigned to its arms."""

    propensities: Array  # (1 + actions, rows): the probability of being a control, and then of getting each action.
    follows_features: bool  # If not, the propensities are the same on every row.


class LargestStake:
    """An accumulator that notices when one row has more at stake than all the others together."""

    def __init__(self) -> None:
        self._rows, self._stake, self._total_stake, self._location = 0, 0.0, 0.0, ""

    def add(self, recorded: Recorded, lines: Array, locate: Callable[[int], str]) -> None:
        """Add some rows. `locate` names a line and its file."""
        stakes = recorded.stake * recorded.weight
        self._rows += len(stakes)
        self._total_stake += float(stakes.sum())
        if stakes.max(initial=0) > self._stake:
            self._stake, self._location = float(stakes.max()), locate(int(lines[stakes.argmax()]))

    def merge(self, later: Self) -> None:
        self._rows += later._rows
        self._total_stake += later._total_stake
        if later._stake > self._stake:
            self._stake, self._location = later._stake, later._location

    def warning(self) -> str | None:
        if self._rows < _LEAST_ROWS or self._stake <= self._total_stake / 2:
            return None
        return (
            f"{self._location}: this one row holds {self._stake / self._total_stake:.1%} of all the stakes "
            f"({figure(self._stake)}), so the figures rest on it. Check that it is no mistake."
        )
