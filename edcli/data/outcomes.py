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
from edcli.options import Observed
from edcli.text import figure

# This is no round number, so that one action's signature is hardly ever another's.
_SIGNATURE_STEP = 0.0123457
# In a smaller file, it goes without saying that one row can outweigh the others.
_LEAST_ROWS = 20
SIDE_WORDS = {"acted": "acted on", "skipped": "skipped"}


@dataclass(frozen=True, eq=False)
class LoggedRows(Batch):
    """What a decision log says was done to some rows. The arrays have shape (rows,)."""

    observed: Observed
    has_decision: Array  # A row with none counts as on the observed side.
    is_acted: Array
    is_planned: Array  # Whether it was to be acted on, before any draw.
    acting_probability: Array
    action: Array  # The one that it got, or would have got. It is NO_ACTION where the log does not say.

    @staticmethod
    def of_sides(observed: Observed, is_acted: Array, action: Array) -> LoggedRows:
        """Stand in for a log that was not kept, given which rows must have been acted on."""
        return LoggedRows(observed, np.zeros(len(is_acted), bool), is_acted, is_acted, is_acted.astype(float), action)

    @property
    def is_random(self) -> Array:
        return np.asarray((self.acting_probability > 0) & (self.acting_probability < 1))

    @property
    def is_seen(self) -> Array:
        """The mask of the rows whose outcome could show."""
        return np.asarray((self.is_acted == (self.observed == "acted")) | (self.observed == "both"))

    @property
    def seeing_probability(self) -> Array:
        """The probability that the outcome could show, where only one side is observed."""
        return self.acting_probability if self.observed == "acted" else 1 - self.acting_probability

    @property
    def stands_for(self) -> Array:
        """How many rows' outcomes each one's stands for: its inverse-probability weight, or 0 if it is unseen."""
        return np.divide(1, self.seeing_probability, out=np.zeros(len(self.is_acted)), where=self.is_seen)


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
    logged: LoggedRows | None = None  # As they are read, a log's unseen rows have the outcome 0.
    is_unknown: Array | None = None  # (actions, rows): nothing can estimate the gain, which is then 0.

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def learning_weight(self) -> Array:
        """The weight of each outcome as it was read. In a log, the rows that were seen stand for the others."""
        return self.weight * self.logged.stands_for if self.logged else self.weight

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
    logged: LoggedRows | None = None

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
