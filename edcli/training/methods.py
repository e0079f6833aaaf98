"""The three methods. Each poses one or more tasks, and builds a scorer from the functions that solve them.

A plan knows only the rows that it was made from, so a fold's plan learns nothing from the rows held out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edcli.costs.matrix import gain_if_negative
from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array, take_rows
from edcli.numerics.losses import LOSSES, Loss
from edcli.numerics.target import Target
from edcli.numerics.weighted import as_copies, weighted_deviation, weighted_mean
from edcli.scoring.functions import Constant, Function
from edcli.scoring.gain_map import UNCALIBRATED
from edcli.scoring.scorers import Amount, Member, Regression, Surrogate, TwoStage
from edcli.training.learners.learner import Task
from edcli.training.possible import learn_possible_gains, unpriced_gain
from edcli.training.settings import Recipe

# With fewer rows than this, an amount is just their mean.
_FEW_AMOUNTS = 30
_UNBOUNDED = 1e300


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


def plan_for(recipe: Recipe, examples: Examples) -> Plan:
    if recipe.loss:
        return _surrogate(LOSSES[recipe.loss], examples)
    return _regression(examples) if recipe.method == "regression" else _two_stage(examples)


def learns_both_amounts(examples: Examples) -> bool:
    """Whether the known prices leave the gain open both with the event and without it."""
    return all(amount.is_learned for amount in _unpriced_amounts(examples))


def _surrogate(loss: Loss, examples: Examples) -> Plan:
    def pose(rows: Examples) -> Task:
        return Task(rows.store, Target.of_sides(loss, rows.is_gaining, np.abs(rows.gain) * rows.weight), rows.weight)

    possible = learn_possible_gains(examples)
    return Plan({"score": Stage(pose)}, lambda functions: Surrogate(functions["score"], UNCALIBRATED, None, possible))


def _regression(examples: Examples) -> Plan:
    # What is known need not be learned, and so a new gamma can take the place of the old one exactly.
    gain = _AmountPlan("gain", examples, lambda rows: rows.gain - gain_if_negative(rows.prices), on_event=None)
    possible = learn_possible_gains(examples)
    return Plan(gain.stages(), lambda functions: Regression(gain.build(functions), possible))


def _two_stage(examples: Examples) -> Plan:
    def pose(rows: Examples) -> Task:
        return Task(rows.store, Target.of_sides(LOSSES["logistic"], rows.event, rows.weight), rows.weight)

    if_positive, if_negative = _unpriced_amounts(examples)

    def build(functions: dict[str, Function]) -> TwoStage:
        return TwoStage(functions["chance"], if_positive.build(functions), if_negative.build(functions))

    return Plan({"chance": Stage(pose)} | if_positive.stages() | if_negative.stages(), build)


def _unpriced_amounts(examples: Examples) -> tuple[_AmountPlan, _AmountPlan]:
    return (
        _AmountPlan("positive", examples, unpriced_gain, on_event=True),
        _AmountPlan("negative", examples, unpriced_gain, on_event=False),
    )


class _AmountPlan:
    """Least squares on standardised amounts, so that no setting depends on the currency.

    An amount that belongs only to the rows with the event, or only to those without, stays within the range seen
    there, and is their mean if they are few.
    """

    def __init__(
        self, name: str, examples: Examples, amounts_of: Callable[[Examples], Array], on_event: bool | None
    ) -> None:
        self._name, self._amounts_of, self._on_event = name, amounts_of, on_event
        rows = self._rows_of(examples)
        rows = rows[examples.weight[rows] > 0]
        amounts, weight = amounts_of(examples)[rows], examples.weight[rows]
        self._centre, self._scale = 0.0, 0.0
        self._low, self._high = -_UNBOUNDED, _UNBOUNDED
        if len(rows):
            self._centre, self._scale = weighted_mean(amounts, weight), weighted_deviation(amounts, weight)
        self.is_learned = bool(self._scale > 1e-12 * np.abs(examples.gain).max(initial=0))
        if self.is_learned and on_event is not None:
            self.is_learned = bool(as_copies(weight).sum() >= _FEW_AMOUNTS)
            self._low, self._high = float(amounts.min()), float(amounts.max())

    def stages(self) -> dict[str, Stage]:
        return {self._name: Stage(self._pose, loss_unit=self._scale**2)} if self.is_learned else {}

    def build(self, functions: dict[str, Function]) -> Amount:
        if self._name not in functions:
            return Amount(Constant(0.0), self._centre, scale=0.0, low=self._centre, high=self._centre)
        return Amount(functions[self._name], self._centre, self._scale, self._low, self._high)

    def _rows_of(self, examples: Examples) -> Array:
        if self._on_event is None:
            return np.arange(len(examples))
        return np.flatnonzero(examples.event == self._on_event)

    def _pose(self, examples: Examples) -> Task:
        rows = self._rows_of(examples)
        standardised = (self._amounts_of(examples)[rows] - self._centre) / self._scale
        weight = take_rows(examples.weight, rows)
        return Task(examples.store.take(rows), Target.least_squares(standardised, weight), weight)
