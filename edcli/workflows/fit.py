"""From a training file to a model and its out-of-fold figures."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from edcli import threads
from edcli.assess.leaks import find_leaks
from edcli.assess.ledger import Ledger
from edcli.assess.policies import Policy
from edcli.assess.verdict import constant_model_words
from edcli.costs.flags import CostFlags
from edcli.dataset.examples import Examples
from edcli.dataset.features import Feature
from edcli.ingest.columns import ColumnFlags
from edcli.ingest.late_outcomes import OutcomesSource
from edcli.ingest.training_set import TrainingSet, read_training_set
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.numerics.solver import TOLERANCE
from edcli.scoring.decide import decide
from edcli.scoring.scores import Scores
from edcli.tables.data_files import DataFiles
from edcli.training.comparison import Comparison
from edcli.training.date_parts import useful_date_parts
from edcli.training.registry import check_learner_flags
from edcli.training.settings import Recipe, Settings
from edcli.training.train import Trained, train
from edcli.words import quoted
from edcli.workflows.assessment import Assessment, Assessor
from edcli.workflows.likeness import Likeness, find_likeness
from edcli.workflows.model_assembly import assemble_model

_ASSESSED_ROWS_AT_ONCE = 200_000
# Copied rows repeat their IDs too, and are in one fold already.
_BEYOND_COPIES = 0.03


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    data: DataFiles
    costs: CostFlags = field(default_factory=CostFlags)
    outcomes: OutcomesSource | None = None
    settings: Settings = field(default_factory=Settings)
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    threads: int | None = None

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
        )


@dataclass(frozen=True)
class LeaderboardEntry:
    recipe: Recipe
    penalty: float | None
    share: float
    policy: Policy


@dataclass(frozen=True, kw_only=True)
class OutOfFold:
    folds: int
    is_forward: bool
    assessment: Assessment
    leaderboard: list[LeaderboardEntry]  # The most profitable first.


@dataclass(frozen=True)
class FitResult:
    model: FittedModel
    features: list[Feature]  # In the file's order.
    out_of_fold: OutOfFold | None  # None if nothing was validated.


def fit(request: FitRequest, log: Log) -> FitResult:
    with threads.using(request.threads):
        with request.data.rereadable() as data:
            training = read_training_set(data, request.costs, request.column_flags, log, request.outcomes)
        _warn_of_leaks(training.examples, log)
        likeness = find_likeness(training, log)
        repeated = training.repeated_id
        if request.settings.cv and repeated and repeated.repeated_share > likeness.copied_share + _BEYOND_COPIES:
            log.warn(repeated.warning)
        log.gate()  # Before the long part.
        if len(training.with_date_parts.features) > len(training.examples.features):
            candidates = replace(training.examples, store=training.with_date_parts)
            training = training.using_date_parts(useful_date_parts(candidates, request.settings, likeness.fold_rules))
        trained = train(training.examples, request.settings, likeness.fold_rules, log)
        log.progress("Summing up")
        model, sample_score = assemble_model(training, trained, request.settings, likeness.seen_rows)
        _warn_of_unsolved(trained, log)
        only_decision = _only_decision(model, training.examples, sample_score)
        if only_decision is not None:
            log.warn(constant_model_words(only_decision, model.is_linear_hinge))
        features = sorted(model.columns, key=lambda feature: training.column_order.index(feature.name))
        out_of_fold = None
        if trained.comparison:
            out_of_fold = _out_of_fold(model, training, trained.comparison, likeness, only_decision, log)
    return FitResult(model, features, out_of_fold)


def _warn_of_leaks(examples: Examples, log: Log) -> None:
    for leak in find_leaks(examples):
        log.warn(
            f"LEAK? Column {quoted(leak.feature)} {leak.sign}. If it is not known when deciding, "
            f"the figures below are too good to be true: use --ignore {quoted(leak.feature)}."
        )


def _only_decision(model: FittedModel, examples: Examples, sample_score: Array) -> bool | None:
    """Whether the model acts, if it decides the same on every training row."""
    acted = decide(sample_score)
    if acted.min() == acted.max() and len(acted) < len(examples):
        acted = decide(examples.map_batches(lambda batch, _: model.scores(batch).score))
    return bool(acted[0]) if acted.min() == acted.max() else None


def _warn_of_unsolved(trained: Trained, log: Log) -> None:
    for part in trained.parts:
        for solution in (stage.solution for stage in part.stages):
            if solution is None or solution.converged:
                continue
            reached = "no minimum"
            if solution.gap is not None:
                reached = f"a relative duality gap of {solution.gap:.1g}, not {TOLERANCE:g}"
            log.warn(f"The {part.recipe.name} fit only reached {reached}. Try a larger --lambda, or --transform rank.")


def _out_of_fold(
    model: FittedModel,
    training: TrainingSet,
    comparison: Comparison,
    likeness: Likeness,
    only_decision: bool | None,
    log: Log,
) -> OutOfFold:
    sample_rows = len(comparison.sample_rows)
    if sample_rows < len(training.examples):
        log.note(f"Validation trained on a sample of {sample_rows:,} rows; the model was refitted on all.")
    assessor = Assessor(model)
    held_out = np.flatnonzero(comparison.folds.is_held_out)
    for rows in np.array_split(held_out, math.ceil(len(held_out) / _ASSESSED_ROWS_AT_ONCE)):
        scores = Scores(comparison.scores.score[rows], comparison.scores.expected_gain[rows])
        assessor.add(scores, training.outcomes.take(rows), {"model": decide(scores.score)}, likeness.group_of(rows))
    assessment = assessor.result(only_decision)
    if caveat := assessment.table.evidence.caveat():
        log.warn(caveat)
    policies = [assessment.table["model"]]
    if len(comparison.candidates) > 1:
        policies = _candidates_policies(training, comparison, likeness, model.settings.seed)
    entries = [
        LeaderboardEntry(candidate.recipe, candidate.penalty, share, policy)
        for candidate, share, policy in zip(comparison.candidates, comparison.shares, policies, strict=True)
    ]
    return OutOfFold(
        folds=comparison.folds.count,
        is_forward=comparison.folds.is_forward,
        assessment=assessment,
        leaderboard=sorted(entries, key=lambda entry: -entry.policy.profit),
    )


def _candidates_policies(training: TrainingSet, comparison: Comparison, likeness: Likeness, seed: int) -> list[Policy]:
    """What each candidate earns on the sample that it was validated on."""
    is_held_out = comparison.folds.take(comparison.sample_rows).is_held_out
    rows = comparison.sample_rows[is_held_out]
    outcomes = replace(training.outcomes.take(rows), weight=comparison.sample_weight[is_held_out])
    decisions = {candidate.recipe.name: decide(candidate.scores[is_held_out]) for candidate in comparison.candidates}
    ledger = Ledger(seed, list(decisions))
    ledger.add(outcomes, decisions | {"model": decide(comparison.scores.score[rows])}, likeness.group_of(rows))
    table = ledger.table()
    return [table[name] for name in decisions]
