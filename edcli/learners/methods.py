"""The three methods. Each poses one or more tasks, and builds a scorer from the functions that solve them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.data.encoding import as_copies
from edcli.data.examples import Examples, picked
from edcli.learners.functions import Constant, Function
from edcli.learners.gain_map import UNCALIBRATED
from edcli.learners.learner import Task
from edcli.learners.scorers import Amount, Member, Regression, Surrogate, TwoStage
from edcli.numerics.arrays import Array, mean, spread
from edcli.numerics.losses import LOSSES
from edcli.numerics.problem import Target

# With fewer rows than this, an amount is just their mean.
_FEW_AMOUNTS = 30


@dataclass(frozen=True)
class Stage:
    task: Task
    rows: Array | None = None  # Where the task has only some of the examples.


@dataclass(frozen=True)
class Plan:
    stages: dict[str, Stage]
    build: Callable[[dict[str, Function]], Member]


def plan(method: str, loss: str | None, examples: Examples) -> Plan:
    if method == "surrogate":
        sign = np.where(examples.gain > 0, np.int8(1), np.int8(-1))
        target = Target(LOSSES[loss or "logistic"], sign, np.abs(examples.gain) * examples.weight)
        return Plan(
            {"score": Stage(Task(examples.rows, target, examples.weight))},
            lambda f: Surrogate(f["score"], UNCALIBRATED),
        )
    if method == "regression":
        stages, amount = _amount("gain", examples, examples.gain, None)
        return Plan(stages, lambda functions: Regression(amount(functions)))
    return _two_stage(examples)


def _two_stage(examples: Examples) -> Plan:
    event = examples.event
    target = Target(LOSSES["logistic"], np.where(event, np.int8(1), np.int8(-1)), examples.weight)
    tp, fp, fn, tn = examples.prices
    unknown = examples.gain - np.where(event, fn - tp, tn - fp)
    first, positive = _amount("positive", examples, unknown, np.flatnonzero(event))
    second, negative = _amount("negative", examples, unknown, np.flatnonzero(~event))
    return Plan(
        {"chance": Stage(Task(examples.rows, target, examples.weight))} | first | second,
        lambda functions: TwoStage(functions["chance"], positive(functions), negative(functions)),
    )


def _amount(
    name: str, examples: Examples, values: Array, rows: Array | None
) -> tuple[dict[str, Stage], Callable[[dict[str, Function]], Amount]]:
    """Least squares on standardised values, so that no setting depends on the currency."""
    weight = examples.weight if rows is None else picked(examples.weight, rows)
    values = values if rows is None else values[rows]
    counted = values[weight > 0]
    centre, scale = (mean(values, weight), spread(values, weight)) if len(counted) else (0.0, 0.0)
    if scale <= 1e-12 * np.abs(examples.gain).max() or (
        rows is not None and as_copies(weight[weight > 0]).sum() < _FEW_AMOUNTS
    ):
        return {}, lambda _: Amount(Constant(0.0), centre, 0.0, centre, centre)
    # (1 − m)² with m = score + 1 − z is (z − score)².
    target = Target(LOSSES["squared"], np.broadcast_to(np.int8(1), len(values)), weight, 1 - (values - centre) / scale)
    stage = Stage(Task(examples.rows if rows is None else examples.rows.take(rows), target, weight), rows)
    low, high = (float(counted.min()), float(counted.max())) if rows is not None else (-1e300, 1e300)
    return {name: stage}, lambda functions: Amount(functions[name], centre, scale, low, high)
