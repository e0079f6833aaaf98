"""What `fit` is asked, and the command that asks it again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edcli import parallel
from edcli.arrays import is_constant, weighted_mean
from edcli.causal.checks import Design
from edcli.causal.estimate import Experiment, estimate_gains
from edcli.commands.backend import open_workplace
from edcli.costs.bind import CostFlags
from edcli.data.columns import ColumnFlags
from edcli.data.duplicates import SeenRows
from edcli.data.examples import Examples, take_for_each
from edcli.data.outcomes import Outcomes
from edcli.errors import Log
from edcli.evaluation.assessment import constant_model_words
from edcli.evaluation.leakage import find_leaks, find_likeness
from edcli.evaluation.out_of_fold import FoldJudge
from edcli.evaluation.profit import Lineup
from edcli.evaluation.segments import Validation
from edcli.features.drift import summarise_training
from edcli.io.files import Data
from edcli.io.join import OutcomesSource
from edcli.io.sources import FileRecord
from edcli.models.base import Settings
from edcli.models.model import FittedAction, FittedModel, Ingredient, Period, Provenance, TrainingFacts
from edcli.models.reasons import Explainer, influences
from edcli.models.registry import check_learner_flags, open_learners, open_methods
from edcli.models.scores import Choice, Scores, action_taken
from edcli.report.fit import FitResult
from edcli.solver.newton import TOLERANCE
from edcli.text import LEVEL_RULE, quoted
from edcli.training.candidates import SharedWork
from edcli.training.date_parts import useful_date_parts
from edcli.training.folds import FoldRules
from edcli.training.read import TrainingSet, read_training_set
from edcli.training.train import Trained, TrainedAction, check_monotone_columns, complying_settings, train
from edcli.version import __version__

_FlagValue = str | float | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    data: Data
    costs: CostFlags = field(default_factory=CostFlags)
    outcomes: OutcomesSource | None = None
    settings: Settings = field(default_factory=Settings)
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    validates_chances: bool = False  # Also work out what only a report shows.
    threads: int | None = None
    cluster: str | None = None  # The address of a Dask scheduler.

    def __post_init__(self) -> None:
        check_learner_flags(self.settings)

    @property
    def column_flags(self) -> ColumnFlags:
        return ColumnFlags(
            features=self.features,
            ignore=self.ignore,
            categorical=self.categorical,
            group=self.settings.group,
            time=self.settings.time,
            increasing=self.settings.monotone.increasing,
            decreasing=self.settings.monotone.decreasing,
        )

    def command(self) -> tuple[str, ...]:
        """The flags are in one order, however they were typed."""
        paths = [f"./{path}" if path.startswith("-") and path != "-" else path for path in self.data.arguments]
        flags = _cost_flags(self.costs) | self._data_flags() | _setting_flags(self.settings)
        return "edcli", "fit", *paths, *(word for flag, value in flags.items() for word in _words(flag, value))

    def _data_flags(self) -> dict[str, _FlagValue]:
        dialect = self.data.dialect
        return {
            "--outcomes": self.outcomes.data.arguments if self.outcomes else None,
            "--on": self.outcomes.key if self.outcomes else None,
            "--features": self.features,
            "--ignore": self.ignore,
            "--categorical": self.categorical,
            "--separator": "tab" if dialect.separator == "\t" else dialect.separator,
            "--encoding": dialect.encoding,
            "--decimal": dialect.decimal,
            "--skip-rows": dialect.skip_rows,
            "--no-header": dialect.no_header,
            "--sheet": dialect.sheet,
            "--date-order": dialect.date_order,
            "--rejects": self.data.rejects and "rejects.csv",  # Its name changes no model.
        }


def _cost_flags(costs: CostFlags) -> dict[str, _FlagValue]:
    return {
        "--label": costs.label,
        "--positive": costs.positive,
        "--cost": costs.cost,
        **costs.typed,
        "--otherwise": costs.otherwise,
        "--treatment": costs.treatment,
        "--propensity": costs.propensity,
        "--weight": costs.weight,
        "--missing-outcome": _unless_usual(costs.missing_outcome, CostFlags.missing_outcome),
    }


def _setting_flags(settings: Settings) -> dict[str, _FlagValue]:
    return {
        "--method": settings.method,
        "--learner": settings.learner,
        "--loss": settings.loss,
        "--increasing": settings.monotone.increasing,
        "--decreasing": settings.monotone.decreasing,
        "--lambda": settings.penalty,
        "--no-intercept": not settings.intercept,
        "--transform": _unless_usual(settings.transform, Settings().transform),
        "--kernel": settings.kernel,
        "--kernel-width": settings.kernel_width,
        "--cv": _unless_usual(settings.cv, Settings().cv),
        "--group": settings.group,
        "--time": settings.time,
        "--seed": _unless_usual(settings.seed, Settings().seed),
    }


def _unless_usual(value: _FlagValue, usual: _FlagValue) -> _FlagValue:
    return None if value == usual else value


def _words(flag: str, value: _FlagValue) -> Iterator[str]:
    if value is True:
        yield flag
    elif value is not None and value is not False:
        for each in [value] if isinstance(value, str | float | int) else value:
            yield from (flag, str(each))


# From a training file to a model and its out-of-fold figures.


# Copied rows repeat their IDs too, and are in one fold already.
_BEYOND_COPIES = 0.03


def fit(request: FitRequest, log: Log) -> FitResult:
    shared = SharedWork()
    with parallel.using(request.threads), open_workplace(request.cluster, request.data) as workplace:
        with workplace.rereadable(request.data) as data:
            training = read_training_set(
                data, request.costs, request.column_flags, log, request.outcomes, workplace.row_keeper()
            )
            provenance = _provenance(request, training, data.records(training.row_counts))
        settings = request.settings.replace(increasing=training.flags.increasing, decreasing=training.flags.decreasing)
        check_monotone_columns(settings.monotone, training.store.features, training.ignored)
        for learner in open_learners(settings):
            learner.check_actions(is_experiment=training.menu.treatment is not None)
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
    """A month or a weekday would make a monotone date turn."""
    features = training.with_date_parts.features
    places = [
        place for place, each in enumerate(features) if not (each.date_part and each.name in settings.monotone.flags)
    ]
    if len(places) == len(training.store.features) or not all(
        each.takes_date_parts for each in open_learners(settings)
    ):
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
        if open_methods(model.settings) == ["surrogate"] and not action.loss:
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


# From a trained scorer to a whole model, with the summaries that `explain` and drift need.


_SUMMARY_ROWS = 20_000
_EXPLAINED_ROWS = 1_000


def assemble_model(
    training: TrainingSet,
    examples: list[Examples],
    trained: Trained,
    settings: Settings,
    seen_rows: SeenRows,
    provenance: Provenance,
) -> tuple[FittedModel, Choice]:
    """The model, and its choice on a sample of the training rows."""
    rows, weight = training.plain_sample(_SUMMARY_ROWS)
    samples = [replace(each, weight=weight) for each in take_for_each(examples, rows)]
    actions = tuple(
        FittedAction(
            costs.action,
            costs,
            _facts(training, number, examples[number], each, samples[number].sample(_EXPLAINED_ROWS)),
            each.scorer,
        )
        for number, (costs, each) in enumerate(zip(training.menu.costs, trained.actions, strict=True))
    )
    choice, out_of_fold_score = choice_on(actions, samples), None
    if comparison := trained.comparison:
        is_held_out = comparison.folds.take(rows).is_held_out
        out_of_fold_score = np.where(is_held_out, comparison.choice.take(rows).of_best.score, np.nan)
    features, matrix = training.store.features, samples[0].store.matrix()
    model = FittedModel(
        actions=actions,
        otherwise=training.menu.otherwise,
        treatment=training.menu.treatment,
        settings=settings,
        level_rule=LEVEL_RULE,
        features=features,
        ignored=tuple(training.ignored),
        habits=training.habits,
        histograms=summarise_training(features, matrix, samples[0].weight, choice.of_best.score, out_of_fold_score),
        seen_rows=seen_rows,
        provenance=provenance,
    )
    return model, choice


def choice_on(actions: Sequence[FittedAction], examples: Sequence[Examples]) -> Choice:
    def scores_of(action: FittedAction, own: Examples) -> Scores:
        score = own.map_batches(lambda batch, _: action.scores(batch).score)
        if len(actions) == 1 or not action.loss:  # Then it is in money, or need not be.
            return Scores.in_money(score)
        return Scores(score, own.map_batches(lambda batch, _: action.scores(batch).expected_gain))

    return Choice.among(list(map(scores_of, actions, examples)))


def _facts(
    training: TrainingSet, action: int, examples: Examples, trained: TrainedAction, explained: Examples
) -> TrainingFacts:
    costs = training.menu.costs[action]
    usual_prices = examples.prices.map(
        lambda price: float(price[0]) if is_constant(price) else weighted_mean(price, examples.weight)
    )
    batch = explained.as_batch()
    base_score, by_column = Explainer(trained.scorer, examples.features, costs, usual_prices).by_column(batch)
    explained_weight = explained.weight if explained.weight.any() else np.ones(len(explained))
    stages = [stage for part in trained.parts for stage in part.stages]
    # Several stages have no one objective, and a card's points are rounded off their optimum.
    solution = stages[0].solution if len(stages) == 1 and not stages[0].is_rounded else None
    learned_from = [part.rows or training.row_count for part in trained.parts]
    return TrainingFacts(
        rows=training.row_count,
        sample_rows=min(learned_from) if min(learned_from) < training.row_count else None,
        mean_stake=weighted_mean(np.abs(examples.gain), examples.weight),
        event=training.event_words()[action],
        ingredients=tuple(
            Ingredient.of(part.recipe, share, part.stages[0].penalty if part.stages else None)
            for part, share in zip(trained.parts, trained.shares, strict=True)
        ),
        objective=solution.objective if solution else None,
        duality_gap=solution.gap if solution else None,
        usual_prices=usual_prices,
        base_score=base_score,
        influences=influences(examples.features, batch.matrix, by_column, explained_weight),
        directions_hold=True,
        fixed_prices=training.fixed_prices[action],
    )
