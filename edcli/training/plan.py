"""What a method asks of a learner: some tasks, and how to build a scorer from the functions that solve them.

A plan knows only the rows that it was made from, so a fold's plan learns nothing from the rows held out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array, take_rows
from edcli.numerics.losses import LOSSES
from edcli.numerics.target import Target
from edcli.numerics.weighted import as_copies, weighted_deviation, weighted_mean
from edcli.scoring.amounts import Amount
from edcli.scoring.functions import Constant, Function
from edcli.scoring.scorers import Member
from edcli.training.learners.learner import Task

# With fewer rows than this, an amount is just their mean.
_FEW_AMOUNTS = 30
_UNBOUNDED = 1e300

# A number for each of some rows.
RowValues = Callable[[Examples], Array]


@dataclass(frozen=True, eq=False)
class Stage:
    pose: Callable[[Examples], Task]  # On the plan's own rows, or on held-out ones.
    loss_unit: float = 1.0  # Times this, the losses of different folds' plans can be added up.

    def judge_on(self, held_out: Examples) -> Task:
        task = self.pose(held_out)
        return replace(task, target=replace(task.target, weight=task.target.weight * self.loss_unit))


@dataclass(frozen=True)
class Plan:
    stages: dict[str, Stage]
    build: Callable[[dict[str, Function]], Member]  # From a function for each stage. An amount with none is its mean.


CHANCE_STAGE = Stage(
    lambda rows: Task(rows.store, Target.of_sides(LOSSES["logistic"], rows.event, rows.weight), rows.weight)
)


class AmountPlan:
    """Least squares on standardised amounts, so that no setting depends on the currency.

    An amount that belongs only to the rows with the event, or only to those without, stays within the range seen
    there, and is their mean if they are few.
    """

    def __init__(
        self,
        name: str,
        examples: Examples,
        amounts_of: RowValues,
        on_event: bool | None = None,
        precision_of: RowValues | None = None,
    ) -> None:
        """An effect has a `precision_of`, by which each row's weight is multiplied."""
        self._name, self._amounts_of, self._on_event, self._precision_of = name, amounts_of, on_event, precision_of
        rows = self._rows_of(examples)
        rows = rows[examples.weight[rows] > 0]
        amounts, weight = amounts_of(examples)[rows], self._weight_of(examples)[rows]
        self.centre, self._scale, self.centre_error = 0.0, 0.0, 0.0
        self._low, self._high = -_UNBOUNDED, _UNBOUNDED
        if len(rows):
            self.centre, self._scale = weighted_mean(amounts, weight), weighted_deviation(amounts, weight)
            self.centre_error = float(np.linalg.norm(weight * (amounts - self.centre)) / weight.sum())
        self.is_learned = bool(self._scale > 1e-12 * np.abs(examples.gain).max(initial=0))
        if self.is_learned and on_event is not None:
            self.is_learned = bool(as_copies(weight).sum() >= _FEW_AMOUNTS)
            self._low, self._high = float(amounts.min()), float(amounts.max())

    def stages(self) -> dict[str, Stage]:
        return {self._name: Stage(self._pose, loss_unit=self._scale**2)} if self.is_learned else {}

    def build(self, functions: dict[str, Function]) -> Amount:
        if self._name not in functions:
            return Amount(Constant(0.0), self.centre, scale=0.0, low=self.centre, high=self.centre)
        return Amount(functions[self._name], self.centre, self._scale, self._low, self._high)

    def _rows_of(self, examples: Examples) -> Array:
        if self._on_event is None:
            return np.arange(len(examples))
        return np.flatnonzero(examples.event == self._on_event)

    def _weight_of(self, examples: Examples) -> Array:
        return examples.weight * self._precision_of(examples) if self._precision_of else examples.weight

    def _pose(self, examples: Examples) -> Task:
        rows = self._rows_of(examples)
        standardised = (self._amounts_of(examples)[rows] - self.centre) / self._scale
        target = Target.least_squares(standardised, take_rows(self._weight_of(examples), rows))
        is_effect = self._precision_of is not None
        store, weight = examples.store.take(rows), take_rows(examples.weight, rows)
        return Task(store, target, weight, is_faint=is_effect, is_amount=self._on_event is not None)
