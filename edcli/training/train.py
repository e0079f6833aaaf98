"""Training from end to end: shortlist the configurations, compare them, and refit the chosen ones on all the rows.

The last section narrows the settings beforehand to a method that can keep any monotone constraints.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from edcli import parallel
from edcli.arrays import subsample
from edcli.batches import take
from edcli.costs.spec import ActionSet
from edcli.data.examples import ActionExamples, Examples, highest_stake_gain, rows_on_rarer_side
from edcli.errors import DataError, UsageError
from edcli.features.kinds import Feature, IgnoredColumn
from edcli.features.store import FeatureStore
from edcli.history.plan import CUTOFF
from edcli.log import Log
from edcli.models.base import (
    MANY_ROWS,
    Configuration,
    DistributedTask,
    FittedFunction,
    Learner,
    Monotone,
    Settings,
    Task,
    Tuning,
)
from edcli.models.linear import UNVALIDATED_PENALTY
from edcli.models.registry import LEARNERS, allowed_learners, allowed_methods, create_learner
from edcli.models.scorers import Member, Scorer, Surrogate
from edcli.models.unknown_levels import with_average_levels
from edcli.options import LossName, MethodName
from edcli.text import counted, mention, quoted
from edcli.training.candidates import Candidate, CrossValidator, SharedWork, applicable_configuration
from edcli.training.folds import FoldRules, Folds, make_folds, make_internal_folds
from edcli.training.methods import calibrated, learns_both_amounts, plan_for
from edcli.training.read import DistributedExamples, TrainingSet
from edcli.training.samples import draw_sample, in_memory_size
from edcli.training.selection import CALIBRATION_ROWS, Comparison, combine, compare

_EARLY_STOPPING_FOLDS = 4
# With fewer rows than these, in all or on the rarer side, configurations cannot be compared.
_FEW_ROWS, _FEW_ON_A_SIDE = 100, 10


@dataclass(frozen=True)
class FittedConfiguration:
    """One member of an action's final scorer."""

    configuration: Configuration
    member: Member
    stages: list[FittedFunction]
    rows: int | None  # How many it learned from. None for all those on a cluster.


@dataclass(frozen=True, eq=False)
class TrainedAction:
    """An action's final scorer, and the members that it averages."""

    scorer: Scorer
    parts: list[FittedConfiguration]
    shares: list[float]  # For each part.


@dataclass(frozen=True, eq=False)
class Trained:
    """The result of training."""

    actions: list[TrainedAction]
    comparison: Comparison | None  # None without cross-validation.


class _Validation(NamedTuple):
    candidate: Candidate
    folds: Folds  # Of all the rows, though the candidate may have seen only a sample.


class _TrainingData(NamedTuple):
    """What one action's final functions are learned from."""

    examples: Examples  # These give the means and ranges.
    sample: Examples  # The learner gets these, which may be all of the examples.
    distributed: DistributedExamples | None = None  # The whole table, where it lies on a cluster.


def train(
    actions: ActionExamples,
    settings: Settings,
    rules: FoldRules,
    shared: SharedWork,
    log: Log,
    distributed: Sequence[DistributedExamples],
) -> Trained:
    """Train a scorer for each action. If there are `distributed` examples for each, `actions` are a sample of those."""
    configurations = _shortlist(settings, actions, log)
    folds = validation_folds(actions, settings, rules, log)
    comparison = compare(configurations, actions, settings, folds, log, shared) if folds else None
    validations: list[Sequence[_Validation | None]]  # For each chosen configuration, for each action.
    if comparison:
        winners = list(itertools.compress(comparison.contenders, comparison.shares))
        chosen, shares = [winner.configuration for winner in winners], [share for share in comparison.shares if share]
        validations = [
            [_Validation(candidate, comparison.folds) for candidate in winner.candidates] for winner in winners
        ]
    else:
        chosen = _unvalidated_choice(configurations, settings, log)
        shares = [1 / len(chosen)] * len(chosen)
        validations = [_stop_early(configuration, settings, actions, rules, shared) for configuration in chosen]

    learners = dict.fromkeys(configuration.learner for configuration in chosen)
    data = {name: _training_data(LEARNERS[name], actions, distributed, log) for name in learners}
    trained = []
    for action in range(len(actions)):
        parts = [
            _refit(configuration, settings, data[configuration.learner][action], by_action[action], shared, log)
            for configuration, by_action in zip(chosen, validations, strict=True)
        ]
        trained.append(TrainedAction(combine([part.member for part in parts], shares), parts, shares))
    return Trained(trained, comparison)


def validation_folds(actions: ActionExamples, settings: Settings, rules: FoldRules, log: Log) -> Folds | None:
    """Make the folds of cross-validation, or return None if there is to be none."""
    if not settings.cv:
        return None
    rarer_side = rows_on_rarer_side(actions)
    if rarer_side < 2:
        log.warn("Only one row is on the rarer side, so nothing can be validated.")
        return None
    folds = make_folds(highest_stake_gain(actions), min(settings.cv, rarer_side), settings.seed, rules)
    if folds.count < settings.cv and settings.time != CUTOFF:
        log.note(f"The data allows only {folds.count} of the {settings.cv} folds.")
    return folds


def _stop_early(
    configuration: Configuration, settings: Settings, actions: ActionExamples, rules: FoldRules, shared: SharedWork
) -> Sequence[_Validation | None]:
    """Tune a learner that needs held-out rows for early stopping, even when no cross-validation was asked for."""
    if not LEARNERS[configuration.learner].stops_early:
        return [None] * len(actions)
    folds = make_internal_folds(highest_stake_gain(actions), _EARLY_STOPPING_FOLDS, settings.seed, rules)
    sample = draw_sample(actions, in_memory_size(len(actions[0].features)))
    validator = CrossValidator(settings, sample.actions, folds.take(sample.rows), shared)
    return [_Validation(candidate, folds) for candidate in validator.candidates(configuration)]


def _training_data(
    kind: type[Learner], actions: ActionExamples, distributed: Sequence[DistributedExamples], log: Log
) -> list[_TrainingData]:
    """Choose the rows that a learner gets for each action."""
    if distributed and kind.can_be_distributed:
        log.note("The linear functions are solved on all the rows, on the workers.")
        return list(map(_TrainingData, actions, actions, distributed))
    samples = actions
    if kind.needs_rows_in_memory and (size := in_memory_size(len(actions[0].features))) < len(actions[0]):
        samples = draw_sample(actions, size).actions
        log.note(f"The {kind.words} learn from a sample of {len(samples[0]):,} rows, which favours large stakes.")
    return list(map(_TrainingData, actions, samples))


def _refit(
    configuration: Configuration,
    settings: Settings,
    data: _TrainingData,
    validation: _Validation | None,
    shared: SharedWork,
    log: Log,
) -> FittedConfiguration:
    """Fit each stage as validation tuned it, or with its learner's defaults if there was no validation."""
    candidate = validation.candidate if validation else None
    configuration = candidate.configuration if candidate else applicable_configuration(configuration, data.examples)
    how_many = "all the" if data.distributed else f"{len(data.sample):,}"
    log.progress(f"Fitting {configuration.name} on {how_many} rows")
    parallel.load_scipy()
    plan, stages = plan_for(configuration, data.examples), {}
    for name, stage in plan.stages.items():
        tuning = candidate.tunings.get(name) if candidate else None
        if candidate and not tuning:  # An amount that no fold learned is just its mean.
            continue
        learner = tuning.learner if tuning else create_learner(configuration.learner, settings)
        task, distributed = stage.task(data.sample), data.distributed(stage.task) if data.distributed else None
        stages[name] = shared.once((learner, tuning), [task], partial(_fit_stage, learner, task, distributed, tuning))
    member = plan.build({name: fitted.function for name, fitted in stages.items()})
    if isinstance(member, Surrogate):
        member = calibrate(member, data.examples, validation)
    rows = None if data.distributed else len(data.sample)
    return FittedConfiguration(configuration, member, list(stages.values()), rows)


def _fit_stage(
    learner: Learner, task: Task, distributed: DistributedTask | None, tuning: Tuning | None
) -> FittedFunction:
    fitted = learner.fit_distributed(task, distributed, tuning) if distributed else learner.fit(task, tuning)
    return replace(fitted, function=with_average_levels(fitted.function, task))


def calibrate(scorer: Surrogate, examples: Examples, validation: _Validation | None) -> Surrogate:
    """Calibrate a surrogate on out-of-fold scores, or on training scores where there are none."""
    if validation is None:
        sample = examples.sample(CALIBRATION_ROWS)
        score = sample.map_batches(lambda batch, _: scorer.function.score(batch.matrix))
        return calibrated(scorer, score, sample.gain, sample.weight, sample.prices)
    candidate, folds = validation
    rows = subsample(CALIBRATION_ROWS, np.flatnonzero(folds.is_held_out))
    if len(candidate.scores) == len(examples):
        score = candidate.scores[rows]
    else:  # It was validated on a sample.
        score = folds.take(rows).out_of_fold_scores(candidate.fold_members, examples.take(rows))
    return calibrated(scorer, score, examples.gain[rows], examples.weight[rows], take(examples.prices, rows))


# Which configurations are worth trying, among those that the settings leave open.


def _shortlist(settings: Settings, actions: ActionExamples, log: Log) -> list[Configuration]:
    """List the configurations to compare, with the usual favourite first."""
    examples, rarer_side = actions[0], rows_on_rarer_side(actions)
    learners, methods = allowed_learners(settings), _methods(settings, actions)
    has_choice = len(learners) > 1 or len(methods) > 1
    if has_choice and (len(examples) < _FEW_ROWS or rarer_side < _FEW_ON_A_SIDE):
        simplest = _configurations(settings, methods, learners)[0]
        log.warn(
            f"With {counted(len(examples), 'row')} and {rarer_side:,} on the rarer side, there is too little data to "
            f"compare methods, so fit falls back on the {simplest.name} model. Its figures are rough."
        )
        return [simplest]
    if len(learners) > 1:
        learners = [kind for kind in learners if can_compete(kind, settings, examples.store, log)]
    configurations = _configurations(settings, methods, learners)
    if len(learners) == 1 or len(methods) == 1:
        return configurations
    # Least squares wastes a flexible learner where the gain has two clear cases, and suits it where it has not.
    has_two_cases = examples.effects or not learns_both_amounts(examples.sample(MANY_ROWS))
    likely_method = "two-stage" if has_two_cases else "regression"
    return [
        configuration
        for configuration in configurations
        if LEARNERS[configuration.learner].is_worth_trying(configuration.method, len(examples), likely_method)
    ]


def _methods(settings: Settings, actions: ActionExamples) -> list[MethodName]:
    """List the methods to try.

    A surrogate is left out with several actions, which are compared in money on one probability. It is also left out in
    an experiment, whose uplift is too weak to calibrate it on.
    """
    first = actions[0]
    if len(allowed_methods(settings)) == 1 or (len(actions) == 1 and not first.effects):
        return allowed_methods(settings)
    if first.effects and first.event.all():
        return ["regression"]
    if any(examples.prices_depend_on_event for examples in actions):
        return ["two-stage"]
    return ["two-stage", "regression"]


def _configurations(
    settings: Settings, methods: list[MethodName], learners: list[type[Learner]]
) -> list[Configuration]:
    losses: list[LossName | None] = [settings.loss or "logistic"]
    if methods == ["surrogate"] and not settings.loss:
        losses.append("hinge")
    return [
        Configuration(method, kind.name, loss)
        for method in methods
        for loss in (losses if method == "surrogate" else [None])
        for kind in learners
    ]


def can_compete(kind: type[Learner], settings: Settings, store: FeatureStore, log: Log) -> bool:
    """Tell whether a learner can be tried unasked: the table is small enough for it, and its library loads."""
    if max(len(store), len(store.features)) > kind.longest_side_to_compete:
        return False
    try:
        create_learner(kind.name, settings)
    except DataError as error:
        log.warn(f"{error.message} Going on without {kind.words}.")
        return False
    return True


def _unvalidated_choice(configurations: list[Configuration], settings: Settings, log: Log) -> list[Configuration]:
    """Choose what to average without validation: the favourite method on each learner. A surrogate stands alone."""
    favourite = configurations[0]
    chosen = [
        configuration
        for configuration in configurations
        if configuration.method == favourite.method
        and not configuration.loss
        and not LEARNERS[configuration.learner].needs_validation
    ] or [favourite]
    if len(configurations) > 1:
        names = " and ".join(configuration.name for configuration in chosen)
        log.note(f"With no validation to choose by, fit uses {names}.")
    has_penalty = any(LEARNERS[configuration.learner].is_linear_in_encoding for configuration in chosen)
    if has_penalty and settings.penalty is None:
        log.note(f"With no validation, lambda is {UNVALIDATED_PENALTY:g}. {mention('--lambda')} sets it.")
    return chosen


# Constraints on the output: a monotone column, or a scorecard's points that stand for odds.


def check_monotone_columns(monotone: Monotone, features: tuple[Feature, ...], ignored: list[IgnoredColumn]) -> None:
    """Refuse a monotone constraint on a column that is no feature, or that has no order."""
    left_out = {column.name: column.reason for column in ignored}
    categories = {feature.name for feature in features if feature.kind in ("category", "text")}
    for name, flag in monotone.flags.items():
        if name in left_out:
            raise UsageError(f"{mention(flag, quoted(name))}: it is {left_out[name]}, so it is no feature.")
        if name in categories:
            raise UsageError(
                f"{mention(flag, quoted(name))}: it is read as categories or as text, which have no order. It has "
                "to hold numbers, and not be marked as categorical."
            )


def constrained_settings(settings: Settings, action_set: ActionSet, actions: ActionExamples, log: Log) -> Settings:
    """Leave open only one method that can keep the constraints, since an average of two would not keep them."""
    has_one_event = all(np.array_equal(examples.event, actions[0].event) for examples in actions)
    for learner in allowed_learners(settings):
        learner.check_actions(action_set.treatment is not None, has_one_event)
    if not settings.monotone:
        return settings
    objections = _objections(settings.monotone, action_set, has_one_event)
    has_two_cases = not learns_both_amounts(actions[0].sample(MANY_ROWS))
    has_two_cases |= bool(settings.score) and action_set.first.form != "value"  # No other method sees the costs.
    preferred: list[MethodName] = ["two-stage", "regression"] if has_two_cases else ["regression", "two-stage"]
    has_choice = len(allowed_methods(settings)) > 1
    methods = preferred if has_choice else allowed_methods(settings)
    method = next((method for method in methods if method not in objections), None)
    if method is None:
        raise UsageError(_refusal(settings, objections[methods[0]], objections))
    if method == "two-stage" and not (action_set.first.label_fixes_gain or settings.score):
        log.note("The monotone columns bind the probability. The amounts are learned freely, so the gain may turn.")
    return settings.replace(method=method) if has_choice else settings


def _objections(monotone: Monotone, action_set: ActionSet, has_one_event: bool) -> dict[str, str]:
    """Return the reason why, for each method that cannot be monotone here."""
    objections = {}
    if action_set.treatment:
        objections["two-stage"] = f"under {mention('--treatment')}, the two-stage method has no one probability to hold"
    elif not has_one_event:
        objections["two-stage"] = "the actions have different probabilities, and a row shows that of its best"
    if len(action_set) > 1:
        objections["surrogate"] = "a surrogate's score jumps where another action becomes the best"
    if priced := [name for name in monotone.flags if name in action_set.known_columns()]:
        objections |= dict.fromkeys(
            ["surrogate", "regression"], f"{quoted(priced[0])} is also in a cost, which moves the score by itself"
        )
    return objections


def _refusal(settings: Settings, objection: str, objections: dict[str, str]) -> str:
    able = [method for method in ("two-stage", "regression") if method not in objections]
    instead = f" in place of {mention('--loss')}" if settings.loss else ""
    advice = f"Use {mention('--method', able[0])}{instead}." if able else "Leave the columns of the costs free."
    return f"{mention(next(iter(settings.monotone.flags.values())))} cannot hold: {objection}. {advice}"


def following_fixed_costs(settings: Settings, training: TrainingSet, log: Log) -> Settings:
    """Leave only the two-stage method open if a cost's column never varied. No other could follow it when it does."""
    known = training.action_set.known_columns()
    fixed = [name for prices in training.fixed_prices for name in prices.columns if name in known]
    if not fixed or len(allowed_methods(settings)) == 1:
        return settings
    log.note(
        f"Column {quoted(fixed[0])} is the same on every row, so fit keeps to a method that can follow its changes."
    )
    return settings.replace(method="two-stage")
