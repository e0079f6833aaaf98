"""The three methods. Each poses one or more tasks, and builds a scorer from the functions that solve them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.costs.matrix import gain_if_negative, gain_if_positive
from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array, take_rows
from edcli.numerics.losses import LOSSES, Loss
from edcli.numerics.target import Target
from edcli.numerics.weighted import as_copies, weighted_deviation, weighted_mean
from edcli.scoring.decide import decide
from edcli.scoring.functions import Constant, Function
from edcli.scoring.gain_map import UNCALIBRATED
from edcli.scoring.scorers import Amount, Member, Regression, Surrogate, TwoStage
from edcli.training.learners.learner import Task
from edcli.training.settings import Recipe

# With fewer rows than this, an amount is just their mean.
_FEW_AMOUNTS = 30
_UNBOUNDED = 1e300


@dataclass(frozen=True, eq=False)
class Stage:
    task: Task
    rows: Array | None = None  # Their positions, where the task has only some of the examples.


@dataclass(frozen=True)
class Plan:
    stages: dict[str, Stage]
    build: Callable[[dict[str, Function]], Member]  # From a function for each stage.


def plan_for(recipe: Recipe, examples: Examples) -> Plan:
    if recipe.loss:
        return _surrogate(LOSSES[recipe.loss], examples)
    return _regression(examples) if recipe.method == "regression" else _two_stage(examples)


def learns_both_amounts(examples: Examples) -> bool:
    """Whether the known prices leave the gain open both with the event and without it."""
    return all(amount.is_learned for amount in _unpriced_amounts(examples))


def _surrogate(loss: Loss, examples: Examples) -> Plan:
    stake = np.abs(examples.gain)
    target = Target.of_sides(loss, decide(examples.gain), stake * examples.weight)
    stage = Stage(Task(examples.store, target, examples.weight))
    return Plan({"score": stage}, lambda functions: Surrogate(functions["score"], UNCALIBRATED))


def _regression(examples: Examples) -> Plan:
    gain = _AmountPlan("gain", examples, examples.gain, rows=None)
    return Plan(gain.stages(), lambda functions: Regression(gain.build(functions)))


def _two_stage(examples: Examples) -> Plan:
    target = Target.of_sides(LOSSES["logistic"], examples.event, examples.weight)
    chance = Stage(Task(examples.store, target, examples.weight))
    if_positive, if_negative = _unpriced_amounts(examples)

    def build(functions: dict[str, Function]) -> TwoStage:
        return TwoStage(functions["chance"], if_positive.build(functions), if_negative.build(functions))

    return Plan({"chance": chance} | if_positive.stages() | if_negative.stages(), build)


def _unpriced_amounts(examples: Examples) -> tuple[_AmountPlan, _AmountPlan]:
    """The part of the gain that the known prices leave out, with the event and without it."""
    event, prices = examples.event, examples.prices
    unpriced = examples.gain - np.where(event, gain_if_positive(prices), gain_if_negative(prices))
    return (
        _AmountPlan("positive", examples, unpriced, np.flatnonzero(event)),
        _AmountPlan("negative", examples, unpriced, np.flatnonzero(~event)),
    )


class _AmountPlan:
    """Least squares on standardised amounts, so that no setting depends on the currency.

    An amount that belongs to only some `rows` stays within the range seen there, and is their mean if they are few.
    """

    def __init__(self, name: str, examples: Examples, amounts: Array, rows: Array | None) -> None:
        self._name, self._store, self._rows = name, examples.store, rows
        self._amounts = amounts if rows is None else amounts[rows]
        self._weight = examples.weight if rows is None else take_rows(examples.weight, rows)
        counts = self._weight > 0
        self._centre, self._scale = 0.0, 0.0
        self._low, self._high = -_UNBOUNDED, _UNBOUNDED
        if counts.any():
            self._centre = weighted_mean(self._amounts, self._weight)
            self._scale = weighted_deviation(self._amounts, self._weight)
        self.is_learned = bool(self._scale > 1e-12 * np.abs(examples.gain).max())
        if self.is_learned and rows is not None:
            self.is_learned = bool(as_copies(self._weight[counts]).sum() >= _FEW_AMOUNTS)
            self._low, self._high = float(self._amounts[counts].min()), float(self._amounts[counts].max())

    def stages(self) -> dict[str, Stage]:
        if not self.is_learned:
            return {}
        store = self._store if self._rows is None else self._store.take(self._rows)
        target = Target.least_squares((self._amounts - self._centre) / self._scale, self._weight)
        return {self._name: Stage(Task(store, target, self._weight), self._rows)}

    def build(self, functions: dict[str, Function]) -> Amount:
        if not self.is_learned:
            return Amount(Constant(0.0), self._centre, scale=0.0, low=self._centre, high=self._centre)
        return Amount(functions[self._name], self._centre, self._scale, self._low, self._high)
