"""From a training file to a model and its out-of-fold figures."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from edcli import threads
from edcli.assess.leaks import find_leaks
from edcli.assess.policies import Lineup
from edcli.assess.verdict import constant_model_words
from edcli.dataset.examples import Examples
from edcli.dataset.features import Feature
from edcli.dataset.outcomes import Outcomes
from edcli.dataset.provenance import FileRecord, Period, Provenance
from edcli.ingest.training_set import TrainingSet, read_training_set
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.solver import TOLERANCE
from edcli.scoring.decide import Choice, action_taken
from edcli.training.compliance import check_monotone_columns, check_scorecard, complying_settings
from edcli.training.date_parts import useful_date_parts
from edcli.training.folds import FoldRules
from edcli.training.settings import Monotone, Settings
from edcli.training.shared_work import SharedWork
from edcli.training.train import Trained, train
from edcli.version import __version__
from edcli.words import quoted
from edcli.workflows.breakdown import Validation
from edcli.workflows.experiment import Experiment, estimate_gains
from edcli.workflows.experiment_checks import Design
from edcli.workflows.fit_request import FitRequest
from edcli.workflows.likeness import find_likeness
from edcli.workflows.model_assembly import assemble_model, choice_on
from edcli.workflows.out_of_fold import FoldJudge, OutOfFold
from edcli.workflows.workplace import open_workplace

# Copied rows repeat their IDs too, and are in one fold already.
_BEYOND_COPIES = 0.03


@dataclass(frozen=True)
class FitResult:
    model: FittedModel
    features: list[Feature]  # In the file's order.
    out_of_fold: OutOfFold | None  # None if nothing was validated.
    validation: Validation


def fit(request: FitRequest, log: Log) -> FitResult:
    shared = SharedWork()
    with threads.using(request.threads), open_workplace(request.cluster, request.data) as workplace:
        with workplace.rereadable(request.data) as data:
            training = read_training_set(
                data, request.costs, request.column_flags, log, request.outcomes, workplace.row_keeper()
            )
            provenance = _provenance(request, training, data.records(training.row_counts))
        settings = replace(request.settings, monotone=Monotone(training.flags.increasing, training.flags.decreasing))
        check_monotone_columns(settings.monotone, training.store.features, training.ignored)
        check_scorecard(settings, training.menu)
        for probe in training.examples_as_recorded:
            _warn_of_leaks(probe, log)
        likeness = find_likeness(training, log)
        repeated = training.repeated_id
        if settings.cv and repeated and repeated.repeated_share > likeness.copied_share + _BEYOND_COPIES:
            log.warn(repeated.warning)
        log.gate()  # Before the long part.
        training = _with_date_parts(training, settings, likeness.fold_rules)
        examples, outcomes, rules, design, caveats = _gains(training, request, likeness.fold_rules, shared, log)
        training = replace(training, menu=training.menu.with_caveats(caveats))
        log.gate()
        complying = complying_settings(settings, training.menu, examples, log)
        trained = train(examples, complying, rules, shared, log, training.far_examples())
        log.progress("Summing up")
        model, sample_choice = assemble_model(training, examples, trained, settings, likeness.seen_rows, provenance)
        _warn_of_unsolved(trained, log)
        _note_other_methods(model, log)
        lineup = Lineup(model.menu.names, is_caused=design is not None)
        only_action = _only_action(model, examples, sample_choice)
        if only_action is not None:
            log.warn(constant_model_words(only_action, lineup, model.is_linear_hinge))
        features = sorted(model.columns, key=lambda feature: training.column_places[feature.name])
        out_of_fold, validation = None, Validation()
        if trained.comparison:
            judge = FoldJudge(model, lineup, trained.comparison, outcomes, likeness)
            out_of_fold = judge.result(design, only_action, training.row_count, log)
            if request.validates_chances:
                validation = judge.validation(examples, training, out_of_fold.assessment.table)
    return FitResult(model, features, out_of_fold, validation)


def _provenance(request: FitRequest, training: TrainingSet, files: list[FileRecord]) -> Provenance:
    late_files = request.outcomes.data.records(training.late_row_counts) if request.outcomes else []
    period = None
    if training.time_column and training.time is not None:
        period = Period.of(training.time_column, training.time)
    return Provenance((*files, *late_files), period, request.command(), __version__)


def _with_date_parts(training: TrainingSet, settings: Settings, rules: FoldRules) -> TrainingSet:
    """A month or a weekday would make a monotone date turn, and give a scorecard's column more bins."""
    features = training.with_date_parts.features
    places = [
        place for place, each in enumerate(features) if not (each.date_part and each.name in settings.monotone.flags)
    ]
    if len(places) == len(training.store.features) or settings.learner == "scorecard":
        return training
    candidates = replace(training.examples_as_recorded[0], store=training.with_date_parts.select(places))
    return training.using_date_parts([places[part] for part in useful_date_parts(candidates, settings, rules)])


class _Gains(NamedTuple):
    examples: list[Examples]  # For each action.
    outcomes: Outcomes
    rules: FoldRules
    design: Design | None
    caveats: list[str]


def _gains(training: TrainingSet, request: FitRequest, rules: FoldRules, shared: SharedWork, log: Log) -> _Gains:
    """As they were recorded or, in an experiment, as they are estimated."""
    if isinstance(training.recorded, Outcomes):
        return _Gains(training.examples_as_recorded, training.recorded, rules, None, [])
    seen = training.recorded
    rules = replace(rules, strata=seen.strata)  # The forecasts get the same folds, and so their work is shared.
    experiment = Experiment(
        name=request.data.name,
        menu=training.menu,
        store=training.store,
        seen=seen,
        prices=training.prices,
        time=training.time,
        group=training.group,
    )
    gains, design, caveats = estimate_gains(experiment, request.settings, rules, shared, log)
    examples = [
        Examples(training.store, gain, seen.weight, gains.event, prices, effects)
        for gain, prices, effects in zip(gains.outcomes.gain, training.prices, gains.effects, strict=True)
    ]
    return _Gains(examples, gains.outcomes, rules, design, caveats)


def _warn_of_leaks(examples: Examples, log: Log) -> None:
    for leak in find_leaks(examples):
        log.warn(
            f"LEAK? Column {quoted(leak.feature)} {leak.sign}. If it is not known when deciding, "
            f"the figures below are too good to be true: use --ignore {quoted(leak.feature)}."
        )


def _note_other_methods(model: FittedModel, log: Log) -> None:
    for action in model.actions:
        if model.settings.open_methods == ["surrogate"] and not action.loss:
            log.note(
                f"The gains of {quoted(action.costs.action)} are all on one side, so a surrogate has nothing to learn. "
                "It gets the two-stage method."
            )


def _only_action(model: FittedModel, examples: list[Examples], sample_choice: Choice) -> int | None:
    """What the model does, if it decides the same on every training row."""
    taken = action_taken(sample_choice.decisions)
    if taken.min() == taken.max() and len(taken) < len(examples[0]):
        taken = action_taken(choice_on(model.actions, examples).decisions)
    return int(taken[0]) if taken.min() == taken.max() else None


def _warn_of_unsolved(trained: Trained, log: Log) -> None:
    for part in (part for action in trained.actions for part in action.parts):
        for solution in (stage.solution for stage in part.stages):
            if solution is None or solution.converged:
                continue
            reached = "no minimum"
            if solution.gap is not None:
                reached = f"a relative duality gap of {solution.gap:.1g}, not {TOLERANCE:g}"
            log.warn(f"The {part.recipe.name} fit only reached {reached}. Try a larger --lambda, or --transform rank.")
