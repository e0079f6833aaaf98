"""The two-stage method in an experiment. `edcli.scoring.caused` has the formula whose parts it learns.

An effect on a rare event is mostly in proportion to the event's chance, which all rows help to learn. What is left is
nearly the same from row to row, and so can be learned from few.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edcli.dataset.examples import Effects, Examples
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import weighted_mean
from edcli.scoring.amounts import Amount
from edcli.scoring.caused import CausedGain
from edcli.scoring.functions import Constant, Function
from edcli.training.plan import CHANCE_STAGE, AmountPlan, Plan

# The log-odds of an event that every row has.
_CERTAIN = Constant(40.0)
# No row's unit is below this share of the mean, or a surprise on it would be a vast effect.
_LEAST_UNIT = 0.1

_Part = Callable[[Effects], Array]


def effects_of(examples: Examples) -> Effects:
    assert examples.effects, "Only an experiment has effects."
    return examples.effects


def effect_plan(examples: Examples) -> Plan:
    def chance_unit(rows: Effects) -> Array:
        return np.asarray(rows.chance * (1 - rows.chance))

    def change(name: str, effect: _Part, unit: _Part) -> AmountPlan:
        return _change_plan(name, examples, effect, unit)

    if_positive = AmountPlan("positive", examples, lambda rows: effects_of(rows).amount, on_event=True)
    if_negative = AmountPlan("negative", examples, lambda rows: effects_of(rows).amount, on_event=False)
    idle_shift = change("idle", lambda rows: rows.idle_event - rows.chance, chance_unit)
    on_chance = change("on chance", lambda rows: rows.on_event, chance_unit)
    on_positive = change("on positive", lambda rows: rows.on_positive_amount, lambda rows: rows.chance)
    on_negative = change("on negative", lambda rows: rows.on_negative_amount, lambda rows: 1 - rows.chance)

    def build(functions: dict[str, Function]) -> CausedGain:
        return CausedGain(
            log_odds=functions.get("chance", _CERTAIN),
            if_positive=if_positive.build(functions),
            if_negative=if_negative.build(functions),
            idle_shift=idle_shift.build(functions),
            on_chance=on_chance.build(functions),
            on_positive_amount=_as_far_as_believed(on_positive, functions),
            on_negative_amount=_as_far_as_believed(on_negative, functions),
        )

    stages = on_chance.stages() | on_positive.stages() | on_negative.stages()
    if not examples.event.all():  # Otherwise the whole effect is one on the amount.
        stages |= {"chance": CHANCE_STAGE} | if_positive.stages() | if_negative.stages()
    return Plan(stages | (idle_shift.stages() if examples.prices_depend_on_event else {}), build)


def _change_plan(name: str, examples: Examples, effect: _Part, unit: _Part) -> AmountPlan:
    """For an effect in some unit. The outcome's variance goes with that unit, and so sets each row's precision."""
    least_unit = _LEAST_UNIT * weighted_mean(unit(effects_of(examples)), examples.weight) or 1.0

    def units(rows: Examples) -> Array:
        return np.maximum(unit(effects_of(rows)), least_unit)

    return AmountPlan(
        name,
        examples,
        lambda rows: effect(effects_of(rows)) / units(rows),
        precision_of=lambda rows: effects_of(rows).overlap * units(rows),
    )


def _as_far_as_believed(plan: AmountPlan, functions: dict[str, Function]) -> Amount:
    """Few actions change the amount, and few rows show it. So its mean change is shrunk by its noise, as by Stein."""
    amount = plan.build(functions)
    believed = plan.centre * max(1 - (plan.centre_error / plan.centre) ** 2, 0) if plan.centre else 0.0
    shift = believed - plan.centre
    return replace(
        amount, centre=believed, low=min(amount.low + shift, believed), high=max(amount.high + shift, believed)
    )
