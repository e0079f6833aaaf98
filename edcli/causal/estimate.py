"""Estimating each action's gain on each row of an experiment, though the row got only one, for `fit` and `evaluate`.

The estimate is doubly robust (augmented inverse propensity weighting). A row's outcome under an action is the outcome
model's prediction, plus, if the row got that action, the residual over the propensity. That is right on average if
either model is. Both are cross-fitted: a row's predictions come from models that did not see it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from edcli.arrays import Array, by_action, constant_rows, is_mixed, logistic, weighted_mean
from edcli.causal.checks import ExperimentChecks, StudyDesign, least_propensities
from edcli.costs.spec import ActionSet, Prices, gain_if_negative, gain_if_positive, no_prices, outlays
from edcli.data.examples import Effects, Examples, ModelInput
from edcli.data.outcomes import Assignment, CausalDetails, LoggedRows, Observations, Outcomes
from edcli.features.kinds import FIRST_LEVEL, CategoryFeature, DateFeature, NumberFeature
from edcli.features.store import FeatureStore
from edcli.log import Log
from edcli.models.base import Configuration, Settings
from edcli.models.registry import LEARNERS
from edcli.models.scorers import score_of
from edcli.models.scores import priced_gain
from edcli.models.spend import expected_outlay
from edcli.training.candidates import Candidate, CrossValidator, SharedWork
from edcli.training.folds import FoldRules, Folds, folds_of_whole_groups, make_internal_folds
from edcli.training.methods import learns_both_amounts
from edcli.training.samples import draw_sample, validation_size
from edcli.training.train import can_compete

_FOLDS = 5
_LEAST_ROWS_TO_BOOST = 200
# The features predict the action if they do so better than its share alone, by so many standard errors.
_STANDARD_ERRORS = 2
_MOST_PROBABILITY = 1 - 1e-6
# This is added to each row's relative variance, or rows whose prediction is too sure would drown the rest.
_LEAST_VARIANCE = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment:
    """The rows of an experiment, as they were read."""

    name: str  # The name of its file.
    action_set: ActionSet
    store: FeatureStore
    seen: Observations
    prices: Sequence[Prices]  # For each action.
    time: Array | None  # The --time and --group columns, which are no features but may have driven the choice.
    group: Array | None


@dataclass(frozen=True, eq=False)
class DoublyRobustGains:
    """The estimated outcomes, which reports add up, and the parts of each effect, which a model learns from."""

    outcomes: Outcomes
    event: Array  # As in `OutcomePrediction`.
    effects: list[Effects]  # For each action.


class EstimatedGains(NamedTuple):
    """The gains, with how the actions were assigned and the warnings that a model should keep."""

    gains: DoublyRobustGains
    design: StudyDesign
    caveats: list[str]


def estimate_gains(
    experiment: Experiment, settings: Settings, rules: FoldRules, shared: SharedWork, log: Log
) -> EstimatedGains:
    """Check the experiment, cross-fit its nuisance models, and work out the doubly robust gains."""
    action_set, seen, seed = experiment.action_set, experiment.seen, settings.seed
    store = _with_time(experiment, settings.time)
    has_spend = action_set.has_acting_price and all(costs.knows_spend for costs in action_set.costs)
    if seen.logged:
        folds = make_internal_folds(seen.strata, _FOLDS, seed, replace(rules, time=None))
        prediction = NuisanceModels(store, folds, seed, shared, log).outcome(seen)
        return _gains_of_log(experiment, seen.logged, prediction, folds, has_spend, log)
    checks = ExperimentChecks(experiment.name, action_set.names, seen, experiment.group, log)
    checks.check_rows()
    if checks.assigned_groups is not None:
        folds = folds_of_whole_groups(checks.assigned_groups, seen.arm, _FOLDS)
    else:  # Every row needs a prediction, so these folds never go forward in time.
        folds = make_internal_folds(seen.strata, _FOLDS, seed, replace(rules, time=None))
    models = NuisanceModels(store, folds, seed, shared, log)
    assignment = models.assignment(seen, len(action_set), experiment.group)
    if experiment.group is not None and seen.propensity is None and checks.groups_differ(assignment):
        # The group drove the choice, so both models have to learn each group, from its other rows.
        folds = make_internal_folds(seen.strata, _FOLDS, seed, FoldRules(strata=rules.strata))
        models = NuisanceModels(_with_group(store, experiment.group), folds, seed, shared, log)
        assignment = models.assignment(seen, len(action_set), group=None)
    checks.check_overlap(store, assignment.propensities, settings.time)
    design = checks.design(assignment)
    prediction = models.outcome(seen)
    if prediction.has_two_cases:
        checks.check_events()
    propensities = assignment.propensities
    if assignment.follows_features:  # Clip them, or a rare row would get a vast weight.
        propensities = np.maximum(propensities, least_propensities(propensities))
        propensities /= propensities.sum(axis=0)
    gains = _doubly_robust_gains(seen, prediction, propensities, folds, experiment.prices, has_spend)
    return EstimatedGains(gains, design, checks.caveats)


def _gains_of_log(
    experiment: Experiment, logged: LoggedRows, prediction: OutcomePrediction, folds: Folds, has_spend: bool, log: Log
) -> EstimatedGains:
    """Work out the gains of a log. Each row could get only one action, and many had no chance of one side."""
    seen, actions = experiment.seen, np.arange(len(experiment.action_set))[:, None]
    if prediction.has_two_cases:
        checks = ExperimentChecks(experiment.name, experiment.action_set.names, seen, None, log)
        checks.check_events(logged.is_random)
    propensities = np.vstack([1 - logged.acting_probability, logged.acting_probability * (logged.action == actions)])
    gains = _doubly_robust_gains(seen, prediction, propensities, folds, experiment.prices, has_spend)
    is_unknown = ~logged.is_random | (logged.action != actions)
    outcomes = replace(gains.outcomes, gain=gains.outcomes.gain * ~is_unknown, logged=logged, is_unknown=is_unknown)
    return EstimatedGains(replace(gains, outcomes=outcomes), "logged", [])


def _with_time(experiment: Experiment, name: str | None) -> FeatureStore:
    """Add the --time column as a covariate, so that an action rolled out by stages is not credited with the trend."""
    store, time, treatment = experiment.store, experiment.time, experiment.action_set.treatment
    if name is None or time is None or treatment is None or any(feature.name == name for feature in store.features):
        return store
    if not treatment.time_is_a_number:
        return store.with_feature(DateFeature(name), time)
    return store.with_feature(NumberFeature(name, offset=float(time.min())), time - time.min())


def _with_group(store: FeatureStore, group: Array) -> FeatureStore:
    """Add the groups as a covariate."""
    distinct, numbers = np.unique(group, return_inverse=True)
    return store.with_feature(CategoryFeature("", levels=tuple(map(str, range(len(distinct))))), FIRST_LEVEL + numbers)


# The outcome model and the propensity model.


@dataclass(frozen=True, eq=False)
class OutcomePrediction:
    """Each row's expected outcome, whatever was done to it. The arrays have shape (rows,)."""

    has_two_cases: bool  # As gifts have, most of which are 0. If not, every row counts as having the event.
    event: Array
    probability: Array
    if_positive: Array  # The amount, given the event.
    if_negative: Array  # The amount, given no event.


class NuisanceModels:
    """Cross-fits the two models. They are the same whatever the settings of the fit, since the figures rest on them."""

    def __init__(self, store: FeatureStore, folds: Folds, seed: int, shared: SharedWork, log: Log) -> None:
        self._store, self._folds, self._shared, self._log = store, folds, shared, log
        self._settings = Settings(seed=seed)
        can_boost = len(store) >= _LEAST_ROWS_TO_BOOST and can_compete(LEARNERS["boost"], self._settings, store, log)
        self._learners = ["linear", "boost"] if can_boost else ["linear"]

    def outcome(self, seen: Observations) -> OutcomePrediction:
        """Predict each row's outcome: in two stages where it has two clear cases, and otherwise by regression."""
        self._log.progress("Learning the outcome, whatever was done")
        rows, weight = len(seen), seen.weight
        examples = Examples(self._store, seen.amount, weight, seen.event, no_prices(rows))
        if seen.is_value and not _has_two_cases(replace(examples, gain=seen.outcome)):
            candidates = self._candidates("regression", examples)
            amount = self._stacked(candidates, lambda member, batch: member.gain.score(batch), examples, seen.amount)
            event, ones, zeros = np.ones(rows, bool), constant_rows(1.0, rows), constant_rows(0.0, rows)
            return OutcomePrediction(False, event, probability=ones, if_positive=amount, if_negative=zeros)
        candidates = self._candidates("two-stage", examples)

        def amount_where(is_counted: Array, part_of: Callable[[Any, ModelInput], Array]) -> Array:
            return self._stacked(candidates, part_of, examples, seen.amount, is_counted)

        return OutcomePrediction(
            has_two_cases=True,
            event=seen.event,
            probability=self._stacked(candidates, _probability, examples, seen.event),
            if_positive=amount_where(seen.event, lambda member, batch: member.if_positive.score(batch)),
            if_negative=amount_where(~seen.event, lambda member, batch: member.if_negative.score(batch)),
        )

    def assignment(self, seen: Observations, actions: int, group: Array | None) -> Assignment:
        """Estimate the propensities, from each arm's odds against the largest arm.

        They are just the arms' shares unless the features clearly lower the log loss. A group counts as one unit.
        """
        self._log.progress("Learning who got which action")
        arm, rows = seen.arm, len(seen)
        shares = np.bincount(arm, seen.weight, 1 + actions) / seen.weight.sum()
        odds, largest = np.ones((1 + actions, rows)), shares.argmax()
        for other in np.flatnonzero(np.arange(len(shares)) != largest):
            is_other, weight = arm == other, seen.weight * np.isin(arm, (other, largest))
            examples = Examples(self._store, constant_rows(0.0, rows), weight, is_other, no_prices(rows))
            probability = self._stacked(self._candidates("two-stage", examples), _probability, examples, is_other)
            probability = probability.clip(1 - _MOST_PROBABILITY, _MOST_PROBABILITY)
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
        validator = CrossValidator(self._settings, sample.actions, folds, self._shared, is_fine=True)
        return [validator.candidates(Configuration(method, learner))[0] for learner in self._learners]

    def _stacked(
        self,
        candidates: list[Candidate],
        part_of: Callable[[Any, ModelInput], Array],
        examples: Examples,
        observed: Array,
        is_counted: Array | bool = True,
    ) -> Array:
        """Stack the candidates' out-of-fold predictions of one part, by least squares on the rows counted."""

        def predict(candidate: Candidate) -> Array:
            return self._folds.out_of_fold(lambda fold, batch: part_of(candidate.fold_members[fold], batch), examples)

        first, *others = map(predict, candidates)
        if not others:
            return first
        difference = others[0] - first
        weighted_difference = examples.weight * is_counted * difference
        share = weighted_difference @ (observed - first) / (weighted_difference @ difference or 1)
        return np.asarray(first + np.clip(share, 0, 1) * difference)


def _has_two_cases(values: Examples) -> bool:
    return is_mixed(values.event, values.weight) and not learns_both_amounts(values)


def _probability(member: Any, batch: ModelInput) -> Array:
    return logistic(score_of(member.log_odds, batch))


# The doubly robust estimates.


def _doubly_robust_gains(
    seen: Observations,
    prediction: OutcomePrediction,
    propensities: Array,
    folds: Folds,
    prices: Sequence[Prices],
    has_spend: bool,
) -> DoublyRobustGains:
    """Estimate the gains. `propensities` has shape (1 + actions, rows), with the control first.

    A gain means nothing where the action or the control had no chance.
    """
    arms, event, probability = _Arms(seen, propensities, folds), prediction.event, prediction.probability
    amount_residual = seen.amount - np.where(event, prediction.if_positive, prediction.if_negative)
    event_worth = prediction.if_positive - prediction.if_negative
    # Each has shape (1 + actions, rows).
    events = probability + arms.doubly_robust(event - probability, unit=probability * (1 - probability))
    positive_amounts = arms.doubly_robust(amount_residual * event, unit=probability)
    negative_amounts = arms.doubly_robust(amount_residual * ~event, unit=1 - probability)

    on_event, on_positive, on_negative = (part[1:] - part[0] for part in (events, positive_amounts, negative_amounts))
    on_amount = on_event * event_worth + on_positive + on_negative
    idle_event, acting_events = events[0], events[1:]
    gain = on_amount + [priced_gain(*pair, idle_event) for pair in zip(prices, acting_events, strict=True)]
    paid = arms.doubly_robust(seen.paid - weighted_mean(seen.paid, seen.weight), unit=np.ones(len(seen)))
    on_value = on_amount + paid[1:] - paid[0]
    outcomes = Outcomes(
        gain=gain,
        weight=seen.weight,
        idle_cost=constant_rows(0.0, len(seen)),
        event=acting_events,
        spend=by_action(list(map(expected_outlay, prices, acting_events))) if has_spend else None,
        causal=CausalDetails(seen.given, idle_event, effect=on_value if seen.is_value else on_event),
    )

    amount_variance = _amount_variance(amount_residual, prediction, seen.weight)
    effects = []
    for action, action_prices in enumerate(prices):
        with np.errstate(divide="ignore"):
            overlap = 1 / (1 / propensities[0] + 1 / propensities[1 + action])
        whole_worth = event_worth + gain_if_positive(action_prices) - gain_if_negative(action_prices)
        variance = probability * (1 - probability) * whole_worth**2 + amount_variance
        precision = overlap / (variance / (weighted_mean(variance, seen.weight) or 1) + _LEAST_VARIANCE)
        effects.append(
            Effects(
                probability=probability,
                amount=seen.amount,
                on_event=on_event[action],
                idle_event=idle_event,
                on_positive_amount=on_positive[action],
                on_negative_amount=on_negative[action],
                overlap=overlap,
                precision=precision / (weighted_mean(precision, seen.weight) or 1),
            )
        )
    return DoublyRobustGains(outcomes, event, effects)


def _amount_variance(amount_residual: Array, prediction: OutcomePrediction, weight: Array) -> Array:
    """Return each row's expected squared residual of the amount."""
    if_positive, if_negative = (
        weighted_mean(amount_residual[side] ** 2, weight[side]) if weight[side].any() else 0.0
        for side in (prediction.event, ~prediction.event)
    )
    return np.asarray(prediction.probability * if_positive + (1 - prediction.probability) * if_negative)


class _Arms:
    """Carries a residual over from the arm that a row got to every arm."""

    def __init__(self, seen: Observations, propensities: Array, folds: Folds) -> None:
        self._arm, self._rows, self._weight = seen.arm, np.arange(len(seen)), seen.weight
        self._propensities, self._folds = propensities, folds
        # Only the weighting needs the true propensity. The learned ones, which cover every arm, serve the prediction.
        self._observed_propensity = propensities[self._arm, self._rows] if seen.propensity is None else seen.propensity

    def doubly_robust(self, residual: Array, unit: Array) -> Array:
        """Estimate what each row's residual would have been in each arm, in shape (arms, rows)."""
        by_arm = self._expected_by_arm(residual, unit)
        unexplained = residual - by_arm[self._arm, self._rows]
        by_arm[self._arm, self._rows] += unexplained / self._observed_propensity
        return by_arm

    def _expected_by_arm(self, residual: Array, unit: Array) -> Array:
        """Predict the residual in each arm, which is taken to shift the outcome by a fixed number of units."""
        shifts = self._total_in_other_folds(residual) / np.maximum(self._total_in_other_folds(unit), 1e-300)
        shifts = shifts[:, self._folds.of_row]
        # The outcome model has in it the shifts of the arms that such a row usually gets.
        return np.asarray((shifts - (shifts * self._propensities).sum(axis=0)) * unit)

    def _total_in_other_folds(self, values: Array) -> Array:
        """Add up the inverse-propensity-weighted values outside each fold, in shape (arms, folds)."""
        arms, count = len(self._propensities), self._folds.count
        weighted = values * self._weight / self._observed_propensity
        totals = np.bincount(self._arm * count + self._folds.of_row, weighted, arms * count).reshape(arms, count)
        return np.asarray(totals @ (1 - np.eye(count)))


# A log of which only one side is observed.


def with_unseen_estimated(outcomes: Outcomes, expected_gain: Array, prices: Sequence[Prices]) -> Outcomes:
    """Estimate the gains of a log's rows, of which only some showed an outcome that their decision did not change.

    The outcome model is the `expected_gain`, of shape (actions, rows), which must not have been learned from the row.
    """
    if (logged := outcomes.logged) is None or outcomes.causal:
        return outcomes
    stands_for, is_unknown = logged.stands_for, np.broadcast_to(logged.seeing_probability == 0, outcomes.gain.shape)

    def estimated(values: Array, predicted: Array) -> Array:
        return np.where(stands_for == 1, values, predicted + stands_for * (values - predicted))

    known_spend = by_action([outlays(each.tp, each.fp)[1] for each in prices])
    return replace(
        outcomes,
        gain=estimated(outcomes.gain, expected_gain) * ~is_unknown,
        event=outcomes.event * stands_for,
        spend=None if outcomes.spend is None else estimated(outcomes.spend, known_spend),
        is_unknown=is_unknown,
    )
