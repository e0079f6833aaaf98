"""`edcli fit`: from a training table to a saved model and its cross-validated figures.

`fit` deals with the options and the files, and `train_model` with everything between. Its steps follow it, in order.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edcli import parallel
from edcli.arrays import Array, is_constant, weighted_mean
from edcli.causal.checks import StudyDesign
from edcli.causal.estimate import Experiment, estimate_gains, with_unseen_estimated
from edcli.commands.history import check_history_options, related_data, rereadable, words_in
from edcli.commands.inputs import main_data, open_backend, other_data, paths_of
from edcli.commands.overwrite import check_replaceable
from edcli.costs.bind import check_cost_options
from edcli.costs.prices import StakeRanges
from edcli.data.duplicates import SeenRows
from edcli.data.examples import Examples, take_for_actions
from edcli.data.outcomes import Outcomes
from edcli.errors import DataError, UsageError
from edcli.evaluation.assessment import constant_model_words
from edcli.evaluation.leakage import check_not_too_good, without_leaks
from edcli.evaluation.out_of_fold import OutOfFoldAssessor, outcome_bands, probability_bounds, with_rules
from edcli.evaluation.profit import PolicySet
from edcli.evaluation.segments import Validation
from edcli.features.drift import summarise_training
from edcli.history.plan import History
from edcli.io.atomic import is_stdout, open_output
from edcli.io.files import Data
from edcli.io.join import OutcomesSource, outcomes_source
from edcli.io.paths import can_reopen, check_outputs
from edcli.io.sources import FileRecord
from edcli.log import Caller, Log, View
from edcli.models.base import Settings
from edcli.models.file import ModelFile, model_bytes
from edcli.models.model import FittedAction, FittedModel, MemberRecord, Period, Provenance, TrainingFacts
from edcli.models.reasons import Explainer, influences
from edcli.models.registry import allowed_learners, allowed_methods, check_learner_flags
from edcli.models.scores import Choice, Scores, action_taken
from edcli.options import ARGUMENTS, FitOptions
from edcli.report.fit import FitResult, fit_json, fit_sections
from edcli.solver.newton import TOLERANCE
from edcli.spelling import LEVEL_RULE
from edcli.text import counted, mention, quoted
from edcli.training.candidates import SharedWork
from edcli.training.date_parts import with_useful_date_parts
from edcli.training.decision_time import with_decision_time
from edcli.training.folds import FoldRules
from edcli.training.groups import Duplicates, find_duplicates
from edcli.training.read import LocalRowStore, TrainingSet, read_training_set
from edcli.training.recency import with_recency_weights
from edcli.training.rules import for_a_rule, train_rules
from edcli.training.score import check_score_flags, settings_for_score, with_direction
from edcli.training.selection import Comparison
from edcli.training.text import rows_as_read, with_useful_text
from edcli.training.train import (
    Trained,
    TrainedAction,
    check_monotone_columns,
    constrained_settings,
    following_fixed_costs,
    train,
)
from edcli.version import __version__

# The name of a model that has no file yet.
_UNSAVED = "model"
# The histograms for drift come from a sample of so many rows, and the columns' influences from a smaller one.
_SUMMARY_ROWS = 20_000
_EXPLAINED_ROWS = 1_000


def fit(options: FitOptions, caller: Caller) -> ModelFile:
    """Train a model, show what it earns, and save it and any report. Either all the files appear, or none."""
    data, settings = main_data(options.data, options), Settings.of(options)
    check_cost_options(options)
    check_learner_flags(settings)
    check_score_flags(options)
    check_history_options(options)
    if options.baseline and not settings.cv:
        raise UsageError(
            f"{mention('--baseline')} is compared out of fold, so it has no use with {mention('--cv', '0')}."
        )
    late = outcomes_source(other_data(options.outcomes, data), options.on)
    data = data.needing(words_in(options))
    saved_as = _default_model_path(paths_of(data)) if options.output is None and caller.is_console else options.output
    files = {"-o": saved_as, "--report": options.report, "--rejects": options.rejects}
    check_outputs({"--json": "-" if options.json else None} | files, paths_of(data, late, *related_data(options, data)))
    check_replaceable(
        {
            "-o": (saved_as, "a model"),
            "--report": (options.report, "a report"),
            "--rejects": (options.rejects, "rejected rows"),
        }
    )
    if options.treatment or any(learner.uses_lightgbm for learner in allowed_learners(settings)):
        caller.prepare_lightgbm()
    if options.cluster is not None:
        caller.prepare_dask()

    result = train_model(options, data, late, caller)
    caller.gate()

    file = ModelFile(saved_as or _UNSAVED, model_bytes(result.model), result.model, saved_as)
    with ExitStack() as unfinished:  # No file is put in place until the result has been shown.
        if saved_as:
            unfinished.enter_context(open_output(saved_as)).write(file.content)
        if options.report:
            from edcli.report.html import fit_page

            caller.prepare_matplotlib()
            caller.progress("Drawing the report")
            page = fit_page(result, caller.warnings, caller.invocation, file)
            unfinished.enter_context(open_output(options.report)).write(page)
        view = View(partial(fit_json, result, saved_as), partial(fit_sections, result, saved_as, options.details))
        caller.show(view, to_stderr=any(map(is_stdout, files.values())), unsaved=saved_as)
    return file


def _default_model_path(paths: list[str]) -> str:
    """Name the model after its data if that is one file or folder, and otherwise `model.json`."""
    if len(paths) > 1 or not (can_reopen(paths[0]) or (paths[0] != "-" and os.path.isdir(paths[0]))):
        return "model.json"
    path = Path(os.path.abspath(paths[0]))
    unpacked = path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst", ".zip") else path
    return f"{path.name if path.is_dir() else unpacked.stem}.model.json"


def train_model(options: FitOptions, data: Data, late: OutcomesSource | None, log: Log) -> FitResult:
    """Read the table, check it, train on it, and judge the model by cross-validation."""
    with parallel.using(options.threads), open_backend(options.cluster, data) as backend:
        with backend.rereadable(data) as data, rereadable(related_data(options, data), hashes=True) as related:
            command, history, related_files = (
                tuple(_recorded_command(options, data, late, related)),
                None,
                list[FileRecord](),
            )
            if options.horizon or related:
                from edcli.history.fit import training_table

                data, options, history, related_files = training_table(
                    options, data, related, words_in(options), backend.log_workers(), log
                )
            row_store = LocalRowStore() if history else backend.row_store()
            training = read_training_set(data, options, log, late, row_store, history)
            training = replace(training, has_cutoffs=bool(history and history.horizon))
            late_files = late.data.records(training.late_row_counts) if late else []
            files = *data.records(training.row_counts), *related_files, *late_files
        provenance = Provenance(files, None, command, __version__)

        flags = training.flags  # They name the columns as the table spells them.
        settings = Settings.of(options).replace(increasing=flags.increasing, decreasing=flags.decreasing)
        if flags.score:
            settings = settings_for_score(settings, flags.score, training)
        training, duplicates = _checked(training, settings, history, log)
        if training.time_column and training.time is not None:
            settings = settings.replace(time=settings.time or training.time_column.name)
            provenance = provenance.replace(period=Period.of(training.time_column, training.time))
        log.gate()  # Under --strict, stop before the long part.

        shared = SharedWork()
        if training.has_cutoffs:
            training = with_recency_weights(training, log)
        training, texts = with_useful_text(training, duplicates.fold_rules, settings, log)
        training = with_useful_date_parts(training, settings, duplicates.fold_rules)
        gains = _gains(training, data.name, settings, duplicates.fold_rules, shared, log)
        training = replace(training, action_set=training.action_set.with_caveats(gains.caveats))
        if flags.score:
            settings = with_direction(settings, gains.examples[0], log)
        log.gate()

        complying = constrained_settings(settings, training.action_set, gains.examples, log)
        complying = following_fixed_costs(complying, training, log)
        if settings.learner == "rules":
            asked = for_a_rule(training)
            trained, training = train_rules(gains.examples, complying, gains.rules, shared, log, training), asked
            gains = gains._replace(examples=[replace(each, store=asked.store) for each in gains.examples])
        else:
            trained = train(gains.examples, complying, gains.rules, shared, log, training.distributed_examples())

        log.progress("Summing up")
        seen_rows = rows_as_read(training, texts) if texts else duplicates.seen_rows
        model, sample_choice = _assemble_model(training, gains.examples, trained, settings, seen_rows, provenance)
        model = model.replace(history=history)
        if trained.comparison:
            check_not_too_good(model, training, trained.comparison)
        _warn_of_unsolved(trained, log)
        _note_other_methods(model, log)
        policy_set = PolicySet.of(model.action_set, is_log=gains.outcomes.logged is not None)
        policy_set, rule_decisions = with_rules(policy_set, training)
        only_action = _only_action(model, gains.examples, sample_choice)
        if only_action is not None:
            log.warn(constant_model_words(only_action, policy_set, model.is_linear_hinge))

        out_of_fold, validation = None, Validation()
        if trained.comparison:
            outcomes = with_unseen_estimated(gains.outcomes, trained.comparison.choice.expected_gain, training.prices)
            judge = OutOfFoldAssessor(
                model,
                policy_set,
                trained.comparison,
                outcomes,
                gains.outcomes.gain,
                rule_decisions,
                training.recency_weight,
                duplicates,
            )
            out_of_fold = judge.result(gains.design, only_action, training, log)
            if options.report or training.has_cutoffs:  # Nothing else shows this.
                validation = judge.validation(gains.examples, training, out_of_fold.assessment.table)
    features = sorted(model.columns, key=lambda feature: training.column_indices[feature.name])
    return FitResult(model, features, out_of_fold, validation)


def _recorded_command(
    options: FitOptions, data: Data, late: OutcomesSource | None, related: list[Data]
) -> Iterator[str]:
    """Spell the command that would fit the same model. Its flags are in one order, however they were typed."""
    yield from ("edcli", "fit")
    yield from (f"./{path}" if path.startswith("-") and path != "-" else path for path in data.arguments)
    values = vars(options) | {
        "outcomes": late.data.arguments if late else None,
        "related": tuple(argument for each in related for argument in each.arguments),
        "separator": "tab" if data.dialect.separator == "\t" else data.dialect.separator,
        "decimal": data.dialect.decimal,
        "rejects": options.rejects and "rejects.csv",  # Its name changes no model.
    }
    for name, option in options.declared().items():
        value = values[name]
        if option.heading == ARGUMENTS or not option.shapes_model or value == option.default:
            continue
        for item in value if isinstance(value, tuple) else [value]:
            yield from [option.flags[0]] if option.kind == "switch" else [option.flags[0], str(item)]


def _checked(
    training: TrainingSet, settings: Settings, history: History | None, log: Log
) -> tuple[TrainingSet, Duplicates]:
    """Refuse settings that the table rules out, leave out any leaks, and find the rows that are not independent."""
    for learner in allowed_learners(settings):
        learner.check_actions(is_experiment=training.action_set.treatment is not None)
    features, training = training.store.features, without_leaks(training, log)
    if history and (
        made_of_leaks := history.made_from({each.name for each in set(features) - set(training.store.features)})
    ):
        training = training.without(
            [each.name for each in training.store.features if each.name in made_of_leaks], "made from a leak"
        )
    check_monotone_columns(settings.monotone, training.store.features, training.ignored)
    duplicates = find_duplicates(training, bool(settings.cv), log)
    if dated := with_decision_time(training, duplicates.group, settings, log):
        return dated, find_duplicates(dated, bool(settings.cv), log)
    return training, duplicates


class _Gains(NamedTuple):
    """What training learns from, and the rules for its folds."""

    examples: list[Examples]  # For each action.
    outcomes: Outcomes
    rules: FoldRules
    design: StudyDesign | None  # Only an experiment has this, and caveats.
    caveats: list[str]


def _gains(
    training: TrainingSet, table_name: str, settings: Settings, rules: FoldRules, shared: SharedWork, log: Log
) -> _Gains:
    """Return the gains as they were recorded or, for an experiment, their doubly robust estimates."""
    if isinstance(training.recorded, Outcomes):
        if logged := training.recorded.logged:
            _warn_of_untested(logged.seeing_probability == 0, "show an outcome", log)
        return _Gains(training.examples_as_recorded, training.recorded, rules, None, [])
    observations = training.recorded
    # The outcome models get the same folds, so that their work is shared.
    rules = replace(rules, strata=observations.strata)
    experiment = Experiment(
        name=table_name,
        action_set=training.action_set,
        store=training.store,
        seen=observations,
        prices=training.prices,
        time=training.time,
        group=training.group,
    )
    gains, design, caveats = estimate_gains(experiment, settings, rules, shared, log)
    if (is_unknown := gains.outcomes.is_unknown) is not None:
        for name, rows in zip(training.action_set.names.actions, is_unknown, strict=True):
            if rows.all():
                raise DataError(f"{table_name}: no row got {quoted(name)} at random, so its effect cannot be learned.")
        _warn_of_untested(np.asarray(is_unknown.all(axis=0)), "get the other decision", log)
    examples = [
        Examples(training.store, gain, observations.weight, gains.event, prices, effects)
        for gain, prices, effects in zip(gains.outcomes.gain, training.prices, gains.effects, strict=True)
    ]
    return _Gains(examples, gains.outcomes, rules, design, caveats)


def _warn_of_untested(is_untested: Array, what: str, log: Log) -> None:
    if is_untested.any():
        log.warn(
            f"{counted(int(is_untested.sum()), 'row')} had no chance to {what}, so the model can only guess at such "
            f"rows. To learn about them, make the next list with {mention('--explore')} and {mention('--holdout')}."
        )


def _assemble_model(
    training: TrainingSet,
    examples: list[Examples],
    trained: Trained,
    settings: Settings,
    seen_rows: SeenRows,
    provenance: Provenance,
) -> tuple[FittedModel, Choice]:
    """Return the model, with the summaries that `explain` and drift need, and its choice on a sample of the rows."""
    rows, weight = training.uniform_sample(_SUMMARY_ROWS)
    samples = [replace(sample, weight=weight) for sample in take_for_actions(examples, rows)]
    actions = tuple(
        _fitted_action(training, action, examples[action], samples[action], trained_action, trained.comparison)
        for action, trained_action in enumerate(trained.actions)
    )
    choice, out_of_fold_score = _choice_on(actions, samples), None
    if comparison := trained.comparison:
        is_held_out = comparison.folds.take(rows).is_held_out
        out_of_fold_score = np.where(is_held_out, comparison.choice.take(rows).of_best.score, np.nan)
    features, matrix = training.store.features, samples[0].store.matrix()
    model = FittedModel(
        actions=actions,
        otherwise=training.action_set.otherwise,
        treatment=training.action_set.treatment,
        settings=settings,
        history=None,
        repeated_id=None if settings.group else training.group_column,
        level_rule=LEVEL_RULE,
        features=features,
        ignored=tuple(training.ignored),
        durations=training.durations,
        saved_dialect=training.saved_dialect,
        histograms=summarise_training(features, matrix, samples[0].weight, choice.of_best.score, out_of_fold_score),
        seen_rows=seen_rows,
        provenance=provenance,
    )
    return model, choice


def _fitted_action(
    training: TrainingSet,
    action: int,
    examples: Examples,
    sample: Examples,
    trained: TrainedAction,
    comparison: Comparison | None,
) -> FittedAction:
    """Join one action's scorer with the facts of its training. Influences are measured on part of the `sample`."""
    costs, explained = training.action_set.costs[action], sample.sample(_EXPLAINED_ROWS)
    usual_prices = examples.prices.map(
        lambda price: float(price[0]) if is_constant(price) else weighted_mean(price, examples.weight)
    )
    batch = explained.as_batch()
    base_score, by_column = Explainer(trained.scorer, examples.features, costs, usual_prices).by_column(batch)
    explained_weight = explained.weight if explained.weight.any() else np.ones(len(explained))
    stages = [stage for part in trained.parts for stage in part.stages]
    # Several stages have no one objective, and a scorecard's points are rounded off their optimum.
    solution = stages[0].solution if len(stages) == 1 and not stages[0].is_rounded else None
    learned_from = [part.rows or training.row_count for part in trained.parts]
    facts = TrainingFacts(
        rows=training.row_count,
        sample_rows=min(learned_from) if min(learned_from) < training.row_count else None,
        mean_stake=weighted_mean(np.abs(examples.gain), examples.weight),
        event=training.event_words()[action],
        members=tuple(
            MemberRecord.of(part.configuration, share, part.stages[0].penalty if part.stages else None)
            for part, share in zip(trained.parts, trained.shares, strict=True)
        ),
        objective=solution.objective if solution else None,
        duality_gap=solution.gap if solution else None,
        usual_prices=usual_prices,
        base_score=base_score,
        influences=influences(examples.features, batch.matrix, by_column, explained_weight),
        directions_hold=True,
        fixed_prices=training.fixed_prices[action],
        stake_ranges=StakeRanges.of(sample.prices) if costs.known_columns() else None,
        probability_bounds=None,
        outcome_bands=None,
    )
    fitted = FittedAction(costs.action, costs, facts, trained.scorer)
    facts = facts.replace(outcome_bands=outcome_bands(fitted, action, examples, comparison))
    if comparison and costs.form == "matrix" and not costs.is_incremental:
        facts = facts.replace(probability_bounds=probability_bounds(fitted, action, examples, comparison))
    return fitted.replace(training=facts)


def _choice_on(actions: Sequence[FittedAction], examples: Sequence[Examples]) -> Choice:
    """Score each action on its examples."""

    def scores_of(action: FittedAction, rows: Examples) -> Scores:
        score = rows.map_batches(lambda batch, _: action.scores(batch).score)
        if len(actions) == 1 or not action.loss:  # Then the score is in money, or there is no other to compare it with.
            return Scores.in_money(score)
        return Scores(score, rows.map_batches(lambda batch, _: action.scores(batch).expected_gain))

    return Choice.among(list(map(scores_of, actions, examples)))


def _warn_of_unsolved(trained: Trained, log: Log) -> None:
    """Warn of each linear fit that did not converge."""
    for part in (part for action in trained.actions for part in action.parts):
        for solution in (stage.solution for stage in part.stages):
            if solution is None or solution.converged:
                continue
            reached = "no minimum"
            if solution.gap is not None:
                reached = f"a relative duality gap of {solution.gap:.1g}, not {TOLERANCE:g}"
            log.warn(
                f"The {part.configuration.name} fit only reached {reached}. Try a larger {mention('--lambda')}, or "
                f"{mention('--transform', 'rank')}."
            )


def _note_other_methods(model: FittedModel, log: Log) -> None:
    """Say which actions got the two-stage method although a surrogate was asked for."""
    for action in model.actions:
        if allowed_methods(model.settings) == ["surrogate"] and not action.loss:
            log.note(
                f"The gains of {quoted(action.costs.action)} are all on one side, so a surrogate has nothing to learn. "
                "It gets the two-stage method."
            )


def _only_action(model: FittedModel, examples: list[Examples], sample_choice: Choice) -> int | None:
    """Return the action, or NO_ACTION, if the model decides the same on every training row, and otherwise None."""
    taken = action_taken(sample_choice.decisions)
    if taken.min() == taken.max() and len(taken) < len(examples[0]):
        taken = action_taken(_choice_on(model.actions, examples).decisions)
    return int(taken[0]) if taken.min() == taken.max() else None
