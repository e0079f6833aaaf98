"""The three methods, each as a plan: some tasks for a learner, and how to build a scorer from their solutions.

A plan knows only the rows that it was made from, so a fold's plan learns nothing from the rows held out. The last
section calibrates a surrogate, whose scores are not in money.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edcli.arrays import (
    Array,
    frequency_weights,
    pool_adjacent_violators,
    take_rows,
    weighted_mean,
    weighted_quantiles,
    weighted_std,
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
# The event's probability on one-sided rows is shrunk toward that on all rows, by so many rows' worth.
_PRIOR_ROWS = 10
# The log-odds of an event that every row has.
_CERTAIN = Constant(40.0)
# No row's unit of effect is below this share of the mean, or a residual on it would be a vast effect.
_LEAST_UNIT = 0.1
_CALIBRATION_BINS = 40

# Each gives a number for each of some rows.
_RowValues = Callable[[Examples], Array]
_EffectValues = Callable[[Effects], Array]


@dataclass(frozen=True, eq=False)
class Stage:
    """One function that a method has to learn."""

    task: Callable[[Examples], Task]  # Makes the task on the plan's training rows, or on any others.
    loss_unit: float = 1.0  # Times this, the losses of different folds' plans can be added up.

    def validation_task(self, held_out: Examples) -> Task:
        """Make the task on held-out rows, with a loss that can be compared across folds."""
        task = self.task(held_out)
        return replace(task, target=replace(task.target, weight=task.target.weight * self.loss_unit))


@dataclass(frozen=True)
class Plan:
    """A method's stages by name, and how to put their functions together."""

    stages: dict[str, Stage]
    build: Callable[[dict[str, Function]], Member]  # From a function for each stage. An amount with none is its mean.


_PROBABILITY_STAGE = Stage(
    lambda rows: Task(rows.store, Target.classification(LOSSES["logistic"], rows.event, rows.weight), rows.weight)
)


def plan_for(configuration: Configuration, examples: Examples) -> Plan:
    """Make the plan of a configuration's method from some training rows."""
    if configuration.loss:
        return _surrogate(LOSSES[configuration.loss], examples)
    if configuration.method == "regression":
        return _regression(examples)
    return _two_stage_uplift(examples) if examples.effects else _two_stage(examples)


def learns_both_amounts(examples: Examples) -> bool:
    """Tell whether the known prices leave the gain open both with the event and without it."""
    return all(amount.is_learned for amount in _unpriced_amounts(examples))


def _surrogate(loss: Loss, examples: Examples) -> Plan:
    def task(rows: Examples) -> Task:
        target = Target.classification(loss, rows.is_gaining, np.abs(rows.gain) * rows.weight)
        return Task(rows.store, target, rows.weight, is_weak=rows.effects is not None)

    possible = _learn_possible_gains(examples)
    return Plan({"score": Stage(task)}, lambda functions: Surrogate(functions["score"], UNCALIBRATED, None, possible))


def _regression(examples: Examples) -> Plan:
    def learned_part(rows: Examples) -> Array:
        # What is known need not be learned, and so a new gamma can replace the old one exactly.
        return np.asarray(rows.gain - gain_if_negative(rows.prices))

    precision_of = (lambda rows: _effects_of(rows).precision) if examples.effects else None
    gain, possible = _AmountPlan("gain", examples, learned_part, None, precision_of), _learn_possible_gains(examples)
    return Plan(gain.stages(), lambda functions: Regression(gain.build(functions), possible))


def _two_stage(examples: Examples) -> Plan:
    if_positive, if_negative = _unpriced_amounts(examples)

    def build(functions: dict[str, Function]) -> TwoStage:
        return TwoStage(functions["probability"], if_positive.build(functions), if_negative.build(functions))

    return Plan({"probability": _PROBABILITY_STAGE} | if_positive.stages() | if_negative.stages(), build)


def _unpriced_amounts(examples: Examples) -> tuple[_AmountPlan, _AmountPlan]:
    return (
        _AmountPlan("positive", examples, _unpriced_gain, on_event=True),
        _AmountPlan("negative", examples, _unpriced_gain, on_event=False),
    )


class _AmountPlan:
    """The stage that learns an amount, by least squares. It is standardised, so no setting depends on the currency.

    An amount that belongs only to the rows with the event, or only to those without, stays within the range seen
    there, and is their mean if they are few. An effect has a `precision_of`, by which each row's weight is multiplied.
    """

    def __init__(
        self,
        name: str,
        examples: Examples,
        amounts_of: _RowValues,
        on_event: bool | None = None,
        precision_of: _RowValues | None = None,
    ) -> None:
        self._name, self._amounts_of, self._on_event, self._precision_of = name, amounts_of, on_event, precision_of
        rows = self._rows_of(examples)
        rows = rows[examples.weight[rows] > 0]
        amounts, weight = amounts_of(examples)[rows], self._weight_of(examples)[rows]
        self.centre, self._scale, self.centre_error = 0.0, 0.0, 0.0
        self._low, self._high = -_UNBOUNDED, _UNBOUNDED
        if len(rows):
            self.centre, self._scale = weighted_mean(amounts, weight), weighted_std(amounts, weight)
            self.centre_error = float(np.linalg.norm(weight * (amounts - self.centre)) / weight.sum())
        self.is_learned = bool(self._scale > 1e-12 * np.abs(examples.gain).max(initial=0))
        if self.is_learned and on_event is not None:
            self.is_learned = bool(frequency_weights(weight).sum() >= _FEW_AMOUNTS)
            self._low, self._high = float(amounts.min()), float(amounts.max())

    def stages(self) -> dict[str, Stage]:
        return {self._name: Stage(self._task, loss_unit=self._scale**2)} if self.is_learned else {}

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

    def _task(self, examples: Examples) -> Task:
        rows = self._rows_of(examples)
        standardised = (self._amounts_of(examples)[rows] - self.centre) / self._scale
        target = Target.least_squares(standardised, take_rows(self._weight_of(examples), rows))
        is_effect = self._precision_of is not None
        store, weight = examples.store.take(rows), take_rows(examples.weight, rows)
        return Task(store, target, weight, is_weak=is_effect, is_amount=self._on_event is not None)


# What the gain can be, beyond the known prices.


def _unpriced_gain(examples: Examples) -> Array:
    """Return the part of each row's gain that the known prices leave out."""
    priced = np.where(examples.event, gain_if_positive(examples.prices), gain_if_negative(examples.prices))
    return np.asarray(examples.gain - priced)


def _learn_possible_gains(examples: Examples) -> PossibleGains:
    unpriced, event, is_counted = _unpriced_gain(examples), examples.event, examples.weight > 0
    rounding = 1e-12 * np.abs(examples.gain).max(initial=0)
    sides = is_counted & event, is_counted & ~event
    if_positive, if_negative = (_amount_range(unpriced[side], examples.weight[side], rounding) for side in sides)
    copies = frequency_weights(examples.weight)
    overall_probability = (copies @ event + 1) / (copies.sum() + 2)
    possible = PossibleGains(if_positive, if_negative, float(overall_probability))
    one_sided_copies = copies * possible.limits(examples.prices).are_one_sided
    events = one_sided_copies @ event + _PRIOR_ROWS * overall_probability
    return possible.replace(one_sided_probability=float(events / (one_sided_copies.sum() + _PRIOR_ROWS)))


def _amount_range(amounts: Array, weight: Array, rounding: float) -> AmountRange:
    if not len(amounts):
        return AmountRange(0.0, 0.0, 0.0)
    low, high = float(amounts.min()), float(amounts.max())
    mean = min(max(weighted_mean(amounts, weight), low), high)
    return AmountRange(low, mean, high) if high - low > rounding else AmountRange(mean, mean, mean)


# The two-stage method in an experiment. `IncrementalGain` has the formula whose parts it learns.
#
# The uplift of a rare event is mostly in proportion to the event's probability, which all rows help to learn. What is
# left is nearly the same from row to row, and so can be learned from few.


def _two_stage_uplift(examples: Examples) -> Plan:
    def probability_unit(rows: Effects) -> Array:
        return np.asarray(rows.probability * (1 - rows.probability))

    def change(name: str, effect: _EffectValues, unit: _EffectValues) -> _AmountPlan:
        """Plan an effect in some unit. The outcome's variance goes with that unit, and so sets each row's precision."""
        least_unit = _LEAST_UNIT * weighted_mean(unit(_effects_of(examples)), examples.weight) or 1.0

        def units(rows: Examples) -> Array:
            return np.maximum(unit(_effects_of(rows)), least_unit)

        return _AmountPlan(
            name,
            examples,
            lambda rows: effect(_effects_of(rows)) / units(rows),
            precision_of=lambda rows: _effects_of(rows).overlap * units(rows),
        )

    if_positive = _AmountPlan("positive", examples, lambda rows: _effects_of(rows).amount, on_event=True)
    if_negative = _AmountPlan("negative", examples, lambda rows: _effects_of(rows).amount, on_event=False)
    idle_shift = change("idle", lambda rows: rows.idle_event - rows.probability, probability_unit)
    on_probability = change("on probability", lambda rows: rows.on_event, probability_unit)
    on_positive = change("on positive", lambda rows: rows.on_positive_amount, lambda rows: rows.probability)
    on_negative = change("on negative", lambda rows: rows.on_negative_amount, lambda rows: 1 - rows.probability)

    def build(functions: dict[str, Function]) -> IncrementalGain:
        return IncrementalGain(
            log_odds=functions.get("probability", _CERTAIN),
            if_positive=if_positive.build(functions),
            if_negative=if_negative.build(functions),
            idle_shift=idle_shift.build(functions),
            on_probability=on_probability.build(functions),
            on_positive_amount=_with_shrunk_mean(on_positive, functions),
            on_negative_amount=_with_shrunk_mean(on_negative, functions),
        )

    stages = on_probability.stages() | on_positive.stages() | on_negative.stages()
    if not examples.event.all():  # Otherwise the whole effect is one on the amount.
        stages |= {"probability": _PROBABILITY_STAGE} | if_positive.stages() | if_negative.stages()
    return Plan(stages | (idle_shift.stages() if examples.prices_depend_on_event else {}), build)


def _with_shrunk_mean(plan: _AmountPlan, functions: dict[str, Function]) -> Amount:
    """Build an effect on the amount, with James–Stein shrinkage of its mean: it is often 0, and few rows show it."""
    amount = plan.build(functions)
    shrunk = plan.centre * max(1 - (plan.centre_error / plan.centre) ** 2, 0) if plan.centre else 0.0
    shift = shrunk - plan.centre
    return amount.replace(centre=shrunk, low=min(amount.low + shift, shrunk), high=max(amount.high + shift, shrunk))


def _effects_of(examples: Examples) -> Effects:
    assert examples.effects, "Only an experiment has effects."
    return examples.effects


# Calibration: learning what a surrogate's scores are worth in money.


def calibrated(scorer: Surrogate, score: Array, gain: Array, weight: Array, prices: Prices) -> Surrogate:
    """Return the scorer with its scores' worth in money learned from some rows. The arrays have shape (rows,).

    A score tells the gain for each unit of stake, so rows with one score and different prices differ in worth.
    """
    assert scorer.possible
    rows = np.flatnonzero((weight > 0) & ~scorer.possible.limits(prices).are_one_sided)
    score, gain, weight, prices = score[rows], gain[rows], weight[rows], take(prices, rows)
    if not gain.any():
        return scorer
    if scorer.possible.has_two_outcomes:
        gain_map = learn_gain_map(score, gain, weight, stake=np.abs(gain))
        return scorer.replace(gain_map=_smoothed(gain_map, frequency_weights(weight).sum()), stakes=KnownStakes())
    if not any(np.ptp(price) for price in prices):
        return scorer.replace(gain_map=learn_gain_map(score, gain, weight), stakes=None)
    terms, acted = stake_terms(prices), decide(score)
    stakes = EstimatedStakes(
        *(_stake_coefficients(terms[:, side], gain[side], weight[side]) for side in (acted, ~acted))
    )
    stake = stakes.expected(score, prices, scorer.possible.limits(prices))
    return scorer.replace(gain_map=learn_gain_map(score, gain, weight, stake), stakes=stakes)


def _smoothed(gain_map: GainMap, rows: float) -> GainMap:
    """Allow in each bin for one row of the other side, or a budget would take rows that all gained to be free."""
    limit = 1 - 1 / (rows / _CALIBRATION_BINS + 2)
    return GainMap(gain_map.scores, gain_map.gains.clip(-limit, limit))


def _stake_coefficients(terms: Array, gain: Array, weight: Array) -> tuple[float, float, float]:
    """Regress the stakes on their terms, by non-negative least squares."""
    from scipy.optimize import nnls

    if not gain.any():
        return 1.0, 0.0, 0.0
    root_weight = np.sqrt(weight / weight.sum())
    sizes = np.maximum(terms.max(axis=1), 1e-300)
    coefficients, _ = nnls((terms * root_weight).T / sizes, np.abs(gain) * root_weight)
    constant, of_positive, of_negative = (coefficients / sizes).tolist()
    return constant, of_positive, of_negative


def learn_gain_map(score: Array, gain: Array, weight: Array, stake: Array | float = 1.0) -> GainMap:
    """Learn the map from a score to the gain for each unit of `stake`, by isotonic regression on each side of 0.

    The scores go into bins of equal weight, which keeps one large gift from setting the top of the map.
    """
    staked = weight * stake
    is_counted = staked > 0
    score, gain, weight, staked = score[is_counted], gain[is_counted], weight[is_counted], staked[is_counted]
    if not gain.any():
        return UNCALIBRATED
    # Differences this small are the solver's, as when the hinge gives every row 1.
    rounded = score.round(5)
    inner_shares = np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1]
    edges = np.unique(np.append(weighted_quantiles(rounded, weight, inner_shares), 0.0))
    bins = edges.searchsorted(rounded)
    bin_weight = np.bincount(bins, staked)
    bin_score, bin_gain = np.bincount(bins, staked * score), np.bincount(bins, weight * gain)
    least_step = 1e-6 * float(weight @ np.abs(gain) / staked.sum())

    def corners(sign: int) -> tuple[Array, Array]:
        """Return the scores and gains on one side, away from 0. Each gain passes the last by at least `least_step`."""
        side = np.flatnonzero(sign * bin_score > 0)[::sign]
        if not len(side):
            return np.array([float(sign)]), np.array([sign * least_step])
        # A slight downward slope makes equal bins pool, where rounding would otherwise decide.
        sizes = sign * bin_gain[side] / bin_weight[side] - least_step * 1e-3 * np.arange(len(side))
        starts, pooled_sizes = pool_adjacent_violators(sizes, bin_weight[side])
        mean_scores = np.add.reduceat(bin_score[side], starts) / np.add.reduceat(bin_weight[side], starts)
        steps = least_step * np.arange(1, len(starts) + 1)
        return mean_scores, sign * (np.maximum(pooled_sizes, 0) + steps)

    (scores_below, gains_below), (scores_above, gains_above) = corners(-1), corners(1)
    return GainMap(
        np.concatenate([scores_below[::-1], [0.0], scores_above]),
        np.concatenate([gains_below[::-1], [0.0], gains_above]),
    )
