"""What to expect of each row of an experiment, from models that did not see it: its outcome, and the action it gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from edcli.arrays import Array, by_action, constant_rows, is_mixed, logistic, weighted_mean
from edcli.causal.checks import Design, ExperimentChecks, least_propensities
from edcli.costs.spec import ActionSet, Prices, gain_if_negative, gain_if_positive, no_prices
from edcli.data.examples import Effects, Examples, ModelInput
from edcli.data.outcomes import Assignment, CausalDetails, Observations, Outcomes
from edcli.errors import Log
from edcli.features.kinds import DateFeature, NumberFeature
from edcli.features.store import FeatureStore
from edcli.models.base import Configuration, Settings
from edcli.models.registry import LEARNERS
from edcli.models.scorers import score_of
from edcli.models.scores import expected_spend, priced_gain
from edcli.training.candidates import Candidate, SharedWork, Validator
from edcli.training.folds import FoldRules, Folds, folds_of_whole_groups, make_folds_anyhow
from edcli.training.methods import learns_both_amounts
from edcli.training.samples import draw_sample, validation_size
from edcli.training.train import can_compete

_LEAST_ROWS_TO_BOOST = 200
# The features predict the action if they do so better than its share alone, by so many standard errors.
_STANDARD_ERRORS = 2
_SUREST = 1 - 1e-6


@dataclass(frozen=True, eq=False)
class OutcomeForecast:
    """Whatever was done to the row. The arrays have shape (rows,)."""

    has_two_cases: bool  # As gifts have, most of which are 0. If not, every row counts as having the event.
    event: Array
    probability: Array
    if_positive: Array  # The amount.
    if_negative: Array


class Forecaster:
    """Its models are the same whatever the settings of the fit, since the figures rest on them."""

    def __init__(self, store: FeatureStore, folds: Folds, seed: int, shared: SharedWork, log: Log) -> None:
        self._store, self._folds, self._shared, self._log = store, folds, shared, log
        self._settings = Settings(seed=seed)
        can_boost = len(store) >= _LEAST_ROWS_TO_BOOST and can_compete(LEARNERS["boost"], self._settings, store, log)
        self._learners = ["linear", "boost"] if can_boost else ["linear"]

    def outcome(self, seen: Observations) -> OutcomeForecast:
        self._log.progress("Learning the outcome, whatever was done")
        rows, weight = len(seen), seen.weight
        examples = Examples(self._store, seen.amount, weight, seen.event, no_prices(rows))
        if seen.is_value and not _has_two_cases(replace(examples, gain=seen.outcome)):
            candidates = self._candidates("regression", examples)
            amount = self._blend(candidates, lambda member, batch: member.gain.score(batch), examples, seen.amount)
            return OutcomeForecast(
                False, np.ones(rows, bool), constant_rows(1.0, rows), amount, constant_rows(0.0, rows)
            )
        candidates = self._candidates("two-stage", examples)

        def amount_where(is_counted: Array, part_of: Callable[[Any, ModelInput], Array]) -> Array:
            return self._blend(candidates, part_of, examples, seen.amount, is_counted)

        return OutcomeForecast(
            has_two_cases=True,
            event=seen.event,
            probability=self._blend(candidates, _probability, examples, seen.event),
            if_positive=amount_where(seen.event, lambda member, batch: member.if_positive.score(batch)),
            if_negative=amount_where(~seen.event, lambda member, batch: member.if_negative.score(batch)),
        )

    def assignment(self, seen: Observations, actions: int, group: Array | None) -> Assignment:
        """Each arm's odds are learned against the largest arm. The rows of a group are one piece of evidence."""
        self._log.progress("Learning who got which action")
        arm, rows = seen.arm, len(seen)
        shares = np.bincount(arm, seen.weight, 1 + actions) / seen.weight.sum()
        odds, largest = np.ones((1 + actions, rows)), shares.argmax()
        for other in np.flatnonzero(np.arange(len(shares)) != largest):
            is_other, weight = arm == other, seen.weight * np.isin(arm, (other, largest))
            examples = Examples(self._store, constant_rows(0.0, rows), weight, is_other, no_prices(rows))
            probability = self._blend(self._candidates("two-stage", examples), _probability, examples, is_other)
            probability = probability.clip(1 - _SUREST, _SUREST)
            odds[other] = probability / (1 - probability)
        learned = odds / odds.sum(axis=0)
        improvement = seen.weight * np.log(learned[arm, np.arange(rows)] / np.maximum(shares[arm], 1e-300))
        if group is not None:
            improvement = np.bincount(np.unique(group, return_inverse=True)[1], improvement)
        if improvement.sum() > _STANDARD_ERRORS * np.linalg.norm(improvement - improvement.mean()) + 1e-9:
            return Assignment(learned, follows_features=True)
        return Assignment(np.broadcast_to(shares[:, None], learned.shape), follows_features=False)

    def _candidates(self, method: str, examples: Examples) -> list[Candidate]:
        sample = draw_sample([examples], validation_size(examples, self._settings), sides=examples.event)
        folds = self._folds.take(sample.rows)
        validator = Validator(self._settings, sample.actions, folds, self._shared, is_fine=True)
        return [validator.candidates(Configuration(method, learner))[0] for learner in self._learners]

    def _blend(
        self,
        candidates: list[Candidate],
        part_of: Callable[[Any, ModelInput], Array],
        examples: Examples,
        observed: Array,
        is_counted: Array | bool = True,
    ) -> Array:
        """The mixture of the candidates' forecasts that has the least squared error."""

        def forecast(candidate: Candidate) -> Array:
            return self._folds.out_of_fold(lambda fold, batch: part_of(candidate.fold_members[fold], batch), examples)

        first, *others = map(forecast, candidates)
        if not others:
            return first
        step = others[0] - first
        weighted_step = examples.weight * is_counted * step
        share = weighted_step @ (observed - first) / (weighted_step @ step or 1)
        return np.asarray(first + np.clip(share, 0, 1) * step)


def _has_two_cases(values: Examples) -> bool:
    return is_mixed(values.event, values.weight) and not learns_both_amounts(values)


def _probability(member: Any, batch: ModelInput) -> Array:
    return logistic(score_of(member.log_odds, batch))


# Each action's gain on each row of an experiment, though the row got only one.
#
# A row's outcome under an action is a forecast, plus, if the row got that action, the forecast's error over the chance
# of getting it. That is right on average if either the forecast or the chance is.


# It keeps the rows with the least noise from drowning the rest, where their forecast is too sure.
_LEAST_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class DoublyRobustGains:
    outcomes: Outcomes
    event: Array  # As in `OutcomeForecast`.
    effects: list[Effects]  # For each action.


def doubly_robust_gains(
    seen: Observations,
    forecast: OutcomeForecast,
    propensities: Array,
    folds: Folds,
    prices: Sequence[Prices],
    has_spend: bool,
) -> DoublyRobustGains:
    """`propensities` has shape (1 + actions, rows), with the control first, and none near 0."""
    arms, event, probability = _Arms(seen, propensities, folds), forecast.event, forecast.probability
    surprise = seen.amount - np.where(event, forecast.if_positive, forecast.if_negative)
    event_worth = forecast.if_positive - forecast.if_negative
    # Each has shape (1 + actions, rows).
    events = probability + arms.doubly_robust(event - probability, unit=probability * (1 - probability))
    positive_amounts = arms.doubly_robust(surprise * event, unit=probability)
    negative_amounts = arms.doubly_robust(surprise * ~event, unit=1 - probability)

    on_event, on_positive, on_negative = (each[1:] - each[0] for each in (events, positive_amounts, negative_amounts))
    on_amount = on_event * event_worth + on_positive + on_negative
    gain = on_amount + [priced_gain(own, acting, events[0]) for own, acting in zip(prices, events[1:], strict=True)]
    spends = [expected_spend(own, acting) for own, acting in zip(prices, events[1:], strict=True)]
    paid = arms.doubly_robust(seen.paid - weighted_mean(seen.paid, seen.weight), unit=np.ones(len(seen)))
    on_value = on_amount + paid[1:] - paid[0]
    outcomes = Outcomes(
        gain=gain,
        weight=seen.weight,
        idle_cost=constant_rows(0.0, len(seen)),
        event=events[1:],
        spend=by_action(spends) if has_spend else None,
        causal=CausalDetails(seen.given, events[0], effect=on_value if seen.is_value else on_event),
    )

    amount_variance = _amount_variance(surprise, forecast, seen.weight)
    effects = []
    for action, own in enumerate(prices):
        overlap = 1 / (1 / propensities[0] + 1 / propensities[1 + action])
        whole_worth = event_worth + gain_if_positive(own) - gain_if_negative(own)
        variance = probability * (1 - probability) * whole_worth**2 + amount_variance
        precision = overlap / (variance / (weighted_mean(variance, seen.weight) or 1) + _LEAST_VARIANCE)
        effects.append(
            Effects(
                probability=probability,
                amount=seen.amount,
                on_event=on_event[action],
                idle_event=events[0],
                on_positive_amount=on_positive[action],
                on_negative_amount=on_negative[action],
                overlap=overlap,
                precision=precision / weighted_mean(precision, seen.weight),
            )
        )
    return DoublyRobustGains(outcomes, event, effects)


def _amount_variance(surprise: Array, forecast: OutcomeForecast, weight: Array) -> Array:
    if_positive, if_negative = (
        weighted_mean(surprise[side] ** 2, weight[side]) if weight[side].any() else 0.0
        for side in (forecast.event, ~forecast.event)
    )
    return np.asarray(forecast.probability * if_positive + (1 - forecast.probability) * if_negative)


class _Arms:
    def __init__(self, seen: Observations, propensities: Array, folds: Folds) -> None:
        self._arm, self._rows, self._weight = seen.arm, np.arange(len(seen)), seen.weight
        self._propensities, self._folds = propensities, folds
        # Only the weighting needs the true chance. The learned ones, which cover every arm, serve the forecast.
        self._own_propensity = propensities[self._arm, self._rows] if seen.propensity is None else seen.propensity

    def doubly_robust(self, error: Array, unit: Array) -> Array:
        """Shape (arms, rows): what a forecast's error would have been in each arm, from the one that was seen."""
        errors = self._expected_by_arm(error, unit)
        surprise = error - errors[self._arm, self._rows]
        errors[self._arm, self._rows] += surprise / self._own_propensity
        return errors

    def _expected_by_arm(self, error: Array, unit: Array) -> Array:
        """Each arm is taken to shift the outcome by a fixed number of units."""
        shifts = self._total_in_other_folds(error) / np.maximum(self._total_in_other_folds(unit), 1e-300)
        shifts = shifts[:, self._folds.of_row]
        # The forecast has in it the shifts of the arms that such a row usually gets.
        return np.asarray((shifts - (shifts * self._propensities).sum(axis=0)) * unit)

    def _total_in_other_folds(self, values: Array) -> Array:
        """Shape (arms, folds), with each arm weighted to stand for all rows."""
        arms, count = len(self._propensities), self._folds.count
        weighted = values * self._weight / self._own_propensity
        totals = np.bincount(self._arm * count + self._folds.of_row, weighted, arms * count).reshape(arms, count)
        return np.asarray(totals @ (1 - np.eye(count)))


# From an experiment's observations to each action's gains, for `fit` and `evaluate` alike.


_FOLDS = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment:
    name: str  # Its file's.
    action_set: ActionSet
    store: FeatureStore
    seen: Observations
    prices: Sequence[Prices]  # For each action.
    time: Array | None  # The --time and --group columns, which are no features but may have driven the choice.
    group: Array | None


class EstimatedGains(NamedTuple):
    gains: DoublyRobustGains
    design: Design
    caveats: list[str]


def estimate_gains(
    experiment: Experiment, settings: Settings, rules: FoldRules, shared: SharedWork, log: Log
) -> EstimatedGains:
    action_set, seen, seed = experiment.action_set, experiment.seen, settings.seed
    store = _with_time(experiment, settings.time)
    checks = ExperimentChecks(experiment.name, action_set.names, seen, experiment.group, log)
    checks.check_rows()
    if experiment.group is not None and checks.has_whole_groups:
        folds = folds_of_whole_groups(experiment.group, seen.arm, _FOLDS)
    else:  # Every row needs a forecast, so these folds never go forward in time.
        folds = make_folds_anyhow(seen.strata, _FOLDS, seed, replace(rules, time=None))
    forecaster = Forecaster(store, folds, seed, shared, log)
    assignment = forecaster.assignment(seen, len(action_set), experiment.group)
    checks.check_overlap(store, assignment.propensities, settings.time)
    design = checks.design(assignment)
    forecast = forecaster.outcome(seen)
    if forecast.has_two_cases:
        checks.check_events()
    propensities = assignment.propensities
    if assignment.follows_features:
        propensities = np.maximum(propensities, least_propensities(propensities))
        propensities /= propensities.sum(axis=0)
    has_spend = action_set.prices_acting and all(costs.knows_spend for costs in action_set.costs)
    gains = doubly_robust_gains(seen, forecast, propensities, folds, experiment.prices, has_spend)
    return EstimatedGains(gains, design, checks.caveats)


def _with_time(experiment: Experiment, name: str | None) -> FeatureStore:
    """An action that was rolled out by stages must not be credited with the trend."""
    store, time, treatment = experiment.store, experiment.time, experiment.action_set.treatment
    if name is None or time is None or treatment is None or any(feature.name == name for feature in store.features):
        return store
    if not treatment.time_is_a_number:
        return store.with_one_more(DateFeature(name), time)
    return store.with_one_more(NumberFeature(name, offset=float(time.min())), time - time.min())
