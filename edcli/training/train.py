"""Training: compare the candidates, pick or average, and refit."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edcli.arrays import at_most
from edcli.batches import take
from edcli.costs.spec import ActionSet
from edcli.data.examples import ActionExamples, Examples, rows_on_rarer_side, weightiest_gain
from edcli.errors import DataError, Log, UsageError
from edcli.features.kinds import Feature, IgnoredColumn
from edcli.features.store import FeatureStore
from edcli.models.base import MANY_ROWS, Configuration, Learner, Monotone, Settings
from edcli.models.linear import UNVALIDATED_PENALTY
from edcli.models.registry import LEARNERS, create_learner, open_learners, open_methods
from edcli.models.scorers import Scorer, Surrogate
from edcli.options import LossName, MethodName
from edcli.text import counted, mention, quoted
from edcli.training.candidates import (
    Candidate,
    FittedConfiguration,
    SharedWork,
    TrainingData,
    Validator,
    fit_configuration,
    suited,
)
from edcli.training.folds import FoldRules, Folds, make_folds, make_folds_anyhow
from edcli.training.methods import calibrated, learns_both_amounts
from edcli.training.read import DistributedExamples
from edcli.training.samples import draw_sample, in_memory_size
from edcli.training.selection import GAIN_MAP_ROWS, Comparison, combine, compare

_EARLY_STOPPING_FOLDS = 4


@dataclass(frozen=True, eq=False)
class TrainedAction:
    scorer: Scorer
    parts: list[FittedConfiguration]
    shares: list[float]  # For each part.


@dataclass(frozen=True, eq=False)
class Trained:
    actions: list[TrainedAction]
    comparison: Comparison | None  # None if nothing was validated.


_Validation = tuple[Candidate, Folds]


def train(
    actions: ActionExamples,
    settings: Settings,
    rules: FoldRules,
    shared: SharedWork,
    log: Log,
    distributed: Sequence[DistributedExamples],
) -> Trained:
    """With `distributed` examples for each action, `actions` are a sample of those."""
    configurations = short_list(settings, actions, log)
    folds = _folds(actions, settings, rules, log)
    comparison = compare(configurations, actions, settings, folds, log, shared) if folds else None
    validations: list[Sequence[_Validation | None]]  # For each recipe, for each action.
    if comparison:
        winners = list(itertools.compress(comparison.contenders, comparison.shares))
        chosen, shares = [winner.configuration for winner in winners], [share for share in comparison.shares if share]
        validations = [[(candidate, comparison.folds) for candidate in winner.candidates] for winner in winners]
    else:
        chosen = unvalidated_choice(configurations, settings, log)
        shares = [1 / len(chosen)] * len(chosen)
        validations = [_stop_early(configuration, settings, actions, rules, shared) for configuration in chosen]

    training_data_by_learner = {
        name: _training_data(LEARNERS[name], actions, distributed, log)
        for name in dict.fromkeys(each.learner for each in chosen)
    }
    trained = []
    for action, examples in enumerate(actions):
        parts = [
            _refit(
                configuration,
                settings,
                examples,
                training_data_by_learner[configuration.learner][action],
                by_action[action],
                shared,
                log,
            )
            for configuration, by_action in zip(chosen, validations, strict=True)
        ]
        trained.append(TrainedAction(combine([part.member for part in parts], shares), parts, shares))
    return Trained(trained, comparison)


def _folds(actions: ActionExamples, settings: Settings, rules: FoldRules, log: Log) -> Folds | None:
    if not settings.cv:
        return None
    rarer_side = rows_on_rarer_side(actions)
    if rarer_side < 2:
        log.warn("Only one row is on the rarer side, so nothing can be validated.")
        return None
    folds = make_folds(weightiest_gain(actions), min(settings.cv, rarer_side), settings.seed, rules)
    if folds.count < settings.cv:
        log.note(f"The data allows only {folds.count} of the {settings.cv} folds.")
    return folds


def _stop_early(
    configuration: Configuration, settings: Settings, actions: ActionExamples, rules: FoldRules, shared: SharedWork
) -> Sequence[_Validation | None]:
    """Some learners need held-out rows even when no table is wanted."""
    if not LEARNERS[configuration.learner].stops_early:
        return [None] * len(actions)
    folds = make_folds_anyhow(weightiest_gain(actions), _EARLY_STOPPING_FOLDS, settings.seed, rules)
    sample = draw_sample(actions, in_memory_size(len(actions[0].features)))
    validator = Validator(settings, sample.actions, folds.take(sample.rows), shared)
    return [(candidate, folds) for candidate in validator.candidates(configuration)]


def _training_data(
    kind: type[Learner], actions: ActionExamples, distributed: Sequence[DistributedExamples], log: Log
) -> list[TrainingData]:
    """For each action."""
    if distributed and kind.can_be_distributed:
        log.note("The linear functions are solved on all the rows, on the workers.")
        return list(map(TrainingData, actions, distributed))
    if kind.holds_its_rows and (size := in_memory_size(len(actions[0].features))) < len(actions[0]):
        actions = draw_sample(actions, size).actions
        log.note(f"The {kind.words} learn from a sample of {len(actions[0]):,} rows, which favours large stakes.")
    return list(map(TrainingData, actions))


def _refit(
    configuration: Configuration,
    settings: Settings,
    examples: Examples,
    training_data: TrainingData,
    validation: _Validation | None,
    shared: SharedWork,
    log: Log,
) -> FittedConfiguration:
    configuration = validation[0].configuration if validation else suited(configuration, examples)
    rows = "all the" if training_data.distributed else f"{len(training_data.examples):,}"
    log.progress(f"Fitting {configuration.name} on {rows} rows")
    fitted = fit_configuration(
        configuration, settings, examples, training_data, validation[0].tunings if validation else None, shared
    )
    if isinstance(fitted.member, Surrogate):
        return replace(fitted, member=_in_money(fitted.member, examples, validation))
    return fitted


def _in_money(scorer: Surrogate, examples: Examples, validation: _Validation | None) -> Surrogate:
    """Calibrated on out-of-fold scores, or on training scores where there are none."""
    if validation is None:
        sample = examples.sample(GAIN_MAP_ROWS)
        score = sample.map_batches(lambda batch, _: scorer.function.score(batch.matrix))
        return calibrated(scorer, score, sample.gain, sample.weight, sample.prices)
    candidate, folds = validation
    rows = np.flatnonzero(folds.is_held_out)
    rows = at_most(GAIN_MAP_ROWS, rows)
    if len(candidate.scores) == len(examples):
        score = candidate.scores[rows]
    else:  # It was validated on a sample.
        score = folds.take(rows).out_of_fold_scores(candidate.fold_members, examples.take(rows))
    return calibrated(scorer, score, examples.gain[rows], examples.weight[rows], take(examples.prices, rows))


# Which recipes are worth trying, among those that the settings leave open.


_FEW_ROWS = 100
_FEW_ON_A_SIDE = 10


def short_list(settings: Settings, actions: ActionExamples, log: Log) -> list[Configuration]:
    """The usual favourite first."""
    examples, rarer_side = actions[0], rows_on_rarer_side(actions)
    learners, methods = open_learners(settings), _methods(settings, actions)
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
    """Several actions are compared in money, on one chance. An effect is too faint to spare for a surrogate's map."""
    first = actions[0]
    if len(open_methods(settings)) == 1 or (len(actions) == 1 and not first.effects):
        return open_methods(settings)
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
    if max(len(store), len(store.features)) > kind.longest_side_to_compete:
        return False
    try:
        create_learner(kind.name, settings)
    except DataError as error:
        log.warn(f"{error.message} Going on without {kind.words}.")
        return False
    return True


def unvalidated_choice(configurations: list[Configuration], settings: Settings, log: Log) -> list[Configuration]:
    """What to average with nothing to choose by: the favourite method on each learner. A surrogate stands alone."""
    favourite = configurations[0]
    chosen = [
        configuration
        for configuration in configurations
        if configuration.method == favourite.method
        and not configuration.loss
        and not LEARNERS[configuration.learner].needs_validation
    ] or [favourite]
    if len(configurations) > 1:
        log.note(
            f"With no validation to choose by, fit uses {' and '.join(configuration.name for configuration in chosen)}."
        )
    if settings.penalty is None and any(
        LEARNERS[configuration.learner].is_linear_in_encoding for configuration in chosen
    ):
        log.note(f"With no validation, lambda is {UNVALIDATED_PENALTY:g}. {mention('--lambda')} sets it.")
    return chosen


# Which methods can keep a promise about the output: a monotone column, or points that stand for odds.


def check_monotone_columns(monotone: Monotone, features: tuple[Feature, ...], ignored: list[IgnoredColumn]) -> None:
    left_out = {column.name: column.reason for column in ignored}
    categories = {feature.name for feature in features if not feature.is_ordered}
    for name, flag in monotone.flags.items():
        if name in left_out:
            raise UsageError(f"{mention(flag, quoted(name))}: it is {left_out[name]}, so it is no feature.")
        if name in categories:
            raise UsageError(
                f"{mention(flag, quoted(name))}: it is read as categories, which have no order. It has to hold "
                "numbers, and not be marked as categorical."
            )


def complying_settings(settings: Settings, action_set: ActionSet, actions: ActionExamples, log: Log) -> Settings:
    """With only one method open, where there is such a promise. An average of two would keep neither's."""
    has_one_event = all(np.array_equal(examples.event, actions[0].event) for examples in actions)
    for learner in open_learners(settings):
        learner.check_actions(action_set.treatment is not None, has_one_event)
    if not settings.monotone:
        return settings
    objections = _objections(settings.monotone, action_set, has_one_event)
    has_two_cases = not learns_both_amounts(actions[0].sample(MANY_ROWS))
    preferred: list[MethodName] = ["two-stage", "regression"] if has_two_cases else ["regression", "two-stage"]
    methods = open_methods(settings) if len(open_methods(settings)) == 1 else preferred
    method = next((method for method in methods if method not in objections), None)
    if method is None:
        raise UsageError(_refusal(settings, objections[methods[0]], objections))
    if method == "two-stage" and not action_set.first.label_fixes_gain:
        log.note("The monotone columns bind the probability. The amounts are learned freely, so the gain may turn.")
    return settings if len(open_methods(settings)) == 1 else settings.replace(method=method)


def _objections(monotone: Monotone, action_set: ActionSet, has_one_event: bool) -> dict[str, str]:
    """Why each method that could not be monotone could not."""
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
