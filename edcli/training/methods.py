"""What a method asks of a learner: some tasks, and how to build a scorer from the functions that solve them.

A plan knows only the rows that it was made from, so a fold's plan learns nothing from the rows held out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edcli.arrays import (
    Array,
    as_copies,
    rising_pools,
    take_rows,
    weighted_deviation,
    weighted_mean,
    weighted_quantiles,
)
from edcli.batches import take
from edcli.costs.spec import Prices, gain_if_negative, gain_if_positive
from edcli.data.examples import Effects, Examples
from edcli.models.base import Configuration, Constant, Function, Task
from edcli.models.scorers import (
    UNCALIBRATED,
    Amount,
    AmountRange,
    EstimatedStakes,
    GainMap,
    IncrementalGain,
    KnownStakes,
    Member,
    PossibleGains,
    Regression,
    Surrogate,
    TwoStage,
    stake_terms,
)
from edcli.models.scores import decide
from edcli.solver.losses import LOSSES, Loss, Target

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


PROBABILITY_STAGE = Stage(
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
        return Task(store, target, weight, is_weak=is_effect, is_amount=self._on_event is not None)


# Learning what the gain can be, beyond the known prices.


# The event's chance on one-sided rows leans toward that on all rows, by so many rows' worth.
_PRIOR_ROWS = 10


def unpriced_gain(examples: Examples) -> Array:
    """The part of each row's gain that the known prices leave out."""
    priced = np.where(examples.event, gain_if_positive(examples.prices), gain_if_negative(examples.prices))
    return np.asarray(examples.gain - priced)


def learn_possible_gains(examples: Examples) -> PossibleGains:
    unpriced, event, counts = unpriced_gain(examples), examples.event, examples.weight > 0
    rounding = 1e-12 * np.abs(examples.gain).max(initial=0)
    if_positive, if_negative = (
        _amount_range(unpriced[rows], examples.weight[rows], rounding) for rows in (counts & event, counts & ~event)
    )
    copies = as_copies(examples.weight)
    overall_probability = (copies @ event + 1) / (copies.sum() + 2)
    possible = PossibleGains(if_positive, if_negative, float(overall_probability))
    one_sided_copies = copies * possible.limits(examples.prices).are_one_sided
    probability = (one_sided_copies @ event + _PRIOR_ROWS * overall_probability) / (
        one_sided_copies.sum() + _PRIOR_ROWS
    )
    return possible.replace(one_sided_probability=float(probability))


def _amount_range(amounts: Array, weight: Array, rounding: float) -> AmountRange:
    if not len(amounts):
        return AmountRange(0.0, 0.0, 0.0)
    low, high = float(amounts.min()), float(amounts.max())
    mean = min(max(weighted_mean(amounts, weight), low), high)
    return AmountRange(low, mean, high) if high - low > rounding else AmountRange(mean, mean, mean)


# The two-stage method in an experiment. `edcli.scoring.caused` has the formula whose parts it learns.
#
# An effect on a rare event is mostly in proportion to the event's chance, which all rows help to learn. What is left is
# nearly the same from row to row, and so can be learned from few.


# The log-odds of an event that every row has.
_CERTAIN = Constant(40.0)
# No row's unit is below this share of the mean, or a surprise on it would be a vast effect.
_LEAST_UNIT = 0.1

_Part = Callable[[Effects], Array]


def effects_of(examples: Examples) -> Effects:
    assert examples.effects, "Only an experiment has effects."
    return examples.effects


def effect_plan(examples: Examples) -> Plan:
    def probability_unit(rows: Effects) -> Array:
        return np.asarray(rows.probability * (1 - rows.probability))

    def change(name: str, effect: _Part, unit: _Part) -> AmountPlan:
        return _change_plan(name, examples, effect, unit)

    if_positive = AmountPlan("positive", examples, lambda rows: effects_of(rows).amount, on_event=True)
    if_negative = AmountPlan("negative", examples, lambda rows: effects_of(rows).amount, on_event=False)
    idle_shift = change("idle", lambda rows: rows.idle_event - rows.probability, probability_unit)
    on_probability = change("on chance", lambda rows: rows.on_event, probability_unit)
    on_positive = change("on positive", lambda rows: rows.on_positive_amount, lambda rows: rows.probability)
    on_negative = change("on negative", lambda rows: rows.on_negative_amount, lambda rows: 1 - rows.probability)

    def build(functions: dict[str, Function]) -> IncrementalGain:
        return IncrementalGain(
            log_odds=functions.get("chance", _CERTAIN),
            if_positive=if_positive.build(functions),
            if_negative=if_negative.build(functions),
            idle_shift=idle_shift.build(functions),
            on_probability=on_probability.build(functions),
            on_positive_amount=_as_far_as_believed(on_positive, functions),
            on_negative_amount=_as_far_as_believed(on_negative, functions),
        )

    stages = on_probability.stages() | on_positive.stages() | on_negative.stages()
    if not examples.event.all():  # Otherwise the whole effect is one on the amount.
        stages |= {"chance": PROBABILITY_STAGE} | if_positive.stages() | if_negative.stages()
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
    return amount.replace(
        centre=believed, low=min(amount.low + shift, believed), high=max(amount.high + shift, believed)
    )


# The three methods, each as a plan.


def plan_for(configuration: Configuration, examples: Examples) -> Plan:
    if configuration.loss:
        return _surrogate(LOSSES[configuration.loss], examples)
    if configuration.method == "regression":
        return _regression(examples)
    return effect_plan(examples) if examples.effects else _two_stage(examples)


def learns_both_amounts(examples: Examples) -> bool:
    """Whether the known prices leave the gain open both with the event and without it."""
    return all(amount.is_learned for amount in _unpriced_amounts(examples))


def _surrogate(loss: Loss, examples: Examples) -> Plan:
    def pose(rows: Examples) -> Task:
        target = Target.of_sides(loss, rows.is_gaining, np.abs(rows.gain) * rows.weight)
        return Task(rows.store, target, rows.weight, is_weak=rows.effects is not None)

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

    return Plan({"chance": PROBABILITY_STAGE} | if_positive.stages() | if_negative.stages(), build)


def _unpriced_amounts(examples: Examples) -> tuple[AmountPlan, AmountPlan]:
    return (
        AmountPlan("positive", examples, unpriced_gain, on_event=True),
        AmountPlan("negative", examples, unpriced_gain, on_event=False),
    )


# Learning what a surrogate's scores are worth in money.


_BINS = 40


def calibrated(scorer: Surrogate, score: Array, gain: Array, weight: Array, prices: Prices) -> Surrogate:
    """The scorer, with its scores' worth learned from some rows. The arrays have shape (rows,).

    A score tells the gain for each unit of stake, so rows with one score and unlike prices are worth unlike sums.
    """
    assert scorer.possible
    rows = np.flatnonzero((weight > 0) & ~scorer.possible.limits(prices).are_one_sided)
    score, gain, weight, prices = score[rows], gain[rows], weight[rows], take(prices, rows)
    if not gain.any():
        return scorer
    if scorer.possible.has_two_outcomes:
        gain_map = learn_gain_map(score, gain, weight, stake=np.abs(gain))
        return scorer.replace(gain_map=_short_of_sure(gain_map, as_copies(weight).sum()), stakes=KnownStakes())
    if not any(np.ptp(price) for price in prices):
        return scorer.replace(gain_map=learn_gain_map(score, gain, weight), stakes=None)
    terms, acted = stake_terms(prices), decide(score)
    stakes = EstimatedStakes(
        *(_stake_coefficients(terms[:, side], gain[side], weight[side]) for side in (acted, ~acted))
    )
    stake = stakes.expected(score, prices, scorer.possible.limits(prices))
    return scorer.replace(gain_map=learn_gain_map(score, gain, weight, stake), stakes=stakes)


def _short_of_sure(gain_map: GainMap, rows: float) -> GainMap:
    """A bin in which every row gained allows for one that would not, or a budget would take such rows to be free."""
    surest = 1 - 1 / (rows / _BINS + 2)
    return GainMap(gain_map.scores, gain_map.gains.clip(-surest, surest))


def _stake_coefficients(terms: Array, gain: Array, weight: Array) -> tuple[float, float, float]:
    """By least squares, with none below 0."""
    from scipy.optimize import nnls

    if not gain.any():
        return 1.0, 0.0, 0.0
    root_weight = np.sqrt(weight / weight.sum())
    sizes = np.maximum(terms.max(axis=1), 1e-300)
    coefficients, _ = nnls((terms * root_weight).T / sizes, np.abs(gain) * root_weight)
    constant, of_positive, of_negative = (coefficients / sizes).tolist()
    return constant, of_positive, of_negative


def learn_gain_map(score: Array, gain: Array, weight: Array, stake: Array | float = 1.0) -> GainMap:
    """To the gain for each unit of `stake`, by isotonic regression on bins of equal weight, on each side of 0.

    Binning keeps one large gift from setting the top of the map.
    """
    staked = weight * stake
    counts = staked > 0
    score, gain, weight, staked = score[counts], gain[counts], weight[counts], staked[counts]
    if not gain.any():
        return UNCALIBRATED
    # Differences this small are the solver's, as when the hinge gives every row 1.
    rounded = score.round(5)
    inner_shares = np.linspace(0, 1, _BINS + 1)[1:-1]
    edges = np.unique(np.append(weighted_quantiles(rounded, weight, inner_shares), 0.0))
    bins = edges.searchsorted(rounded)
    totals = _BinTotals(np.bincount(bins, staked), np.bincount(bins, staked * score), np.bincount(bins, weight * gain))
    least_step = 1e-6 * float(weight @ np.abs(gain) / staked.sum())
    below, above = _side(-1, totals, least_step), _side(1, totals, least_step)
    return GainMap(
        np.concatenate([below.scores[::-1], [0.0], above.scores]),
        np.concatenate([below.gains[::-1], [0.0], above.gains]),
    )


class _BinTotals(NamedTuple):
    weight: Array
    score: Array
    gain: Array


class _Corners(NamedTuple):
    scores: Array
    gains: Array


def _side(sign: int, totals: _BinTotals, least_step: float) -> _Corners:
    """The map's corners on one side, going away from 0. Each gain passes the last by at least `least_step`."""
    bins = np.flatnonzero(sign * totals.score > 0)[::sign]
    if not len(bins):
        return _Corners(np.array([float(sign)]), np.array([sign * least_step]))
    weight = totals.weight[bins]
    # A slight downward slope makes equal bins pool, where rounding would otherwise decide.
    sizes = sign * totals.gain[bins] / weight - least_step * 1e-3 * np.arange(len(bins))
    starts, pooled_sizes = rising_pools(sizes, weight)
    mean_scores = np.add.reduceat(totals.score[bins], starts) / np.add.reduceat(weight, starts)
    steps = least_step * np.arange(1, len(starts) + 1)
    return _Corners(mean_scores, sign * (np.maximum(pooled_sizes, 0) + steps))
