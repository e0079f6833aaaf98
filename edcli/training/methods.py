"""The three methods, each as a plan."""

import numpy as np

from edcli.costs.matrix import gain_if_negative
from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array
from edcli.numerics.losses import LOSSES, Loss
from edcli.numerics.target import Target
from edcli.scoring.functions import Function
from edcli.scoring.gain_map import UNCALIBRATED
from edcli.scoring.scorers import Regression, Surrogate, TwoStage
from edcli.training.effect_plan import effect_plan, effects_of
from edcli.training.learners.learner import Task
from edcli.training.plan import CHANCE_STAGE, AmountPlan, Plan, Stage
from edcli.training.possible import learn_possible_gains, unpriced_gain
from edcli.training.settings import Recipe


def plan_for(recipe: Recipe, examples: Examples) -> Plan:
    if recipe.loss:
        return _surrogate(LOSSES[recipe.loss], examples)
    if recipe.method == "regression":
        return _regression(examples)
    return effect_plan(examples) if examples.effects else _two_stage(examples)


def learns_both_amounts(examples: Examples) -> bool:
    """Whether the known prices leave the gain open both with the event and without it."""
    return all(amount.is_learned for amount in _unpriced_amounts(examples))


def _surrogate(loss: Loss, examples: Examples) -> Plan:
    def pose(rows: Examples) -> Task:
        target = Target.of_sides(loss, rows.is_gaining, np.abs(rows.gain) * rows.weight)
        return Task(rows.store, target, rows.weight, is_faint=rows.effects is not None)

    possible = learn_possible_gains(examples)
    return Plan({"score": Stage(pose)}, lambda functions: Surrogate(functions["score"], UNCALIBRATED, None, possible))


def _regression(examples: Examples) -> Plan:
    def learned_part(rows: Examples) -> Array:
        """What is known need not be learned, and so a new gamma can take the place of the old one exactly."""
        return np.asarray(rows.gain - gain_if_negative(rows.prices))

    precision_of = (lambda rows: effects_of(rows).precision) if examples.effects else None
    gain, possible = AmountPlan("gain", examples, learned_part, None, precision_of), learn_possible_gains(examples)
    return Plan(gain.stages(), lambda functions: Regression(gain.build(functions), possible))


def _two_stage(examples: Examples) -> Plan:
    if_positive, if_negative = _unpriced_amounts(examples)

    def build(functions: dict[str, Function]) -> TwoStage:
        return TwoStage(functions["chance"], if_positive.build(functions), if_negative.build(functions))

    return Plan({"chance": CHANCE_STAGE} | if_positive.stages() | if_negative.stages(), build)


def _unpriced_amounts(examples: Examples) -> tuple[AmountPlan, AmountPlan]:
    return (
        AmountPlan("positive", examples, unpriced_gain, on_event=True),
        AmountPlan("negative", examples, unpriced_gain, on_event=False),
    )
