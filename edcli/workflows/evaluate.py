"""Judging a model on rows whose outcomes are known, block by block."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from edcli import threads
from edcli.assess.drift import DriftMeter
from edcli.assess.drift_words import drift_warning
from edcli.assess.policies import STANDARD_POLICIES, RegretTable
from edcli.choices import MissingOutcome
from edcli.dataset.outcomes import Outcomes
from edcli.errors import DataError, GateError, UsageError
from edcli.ingest.formula import Formula, spelled_out
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.log import Log
from edcli.model.file import ModelSource, open_model
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.spelling import LEVEL_RULES
from edcli.tables.cells import Cells
from edcli.tables.data_file import DataFile
from edcli.tables.scan import Scan
from edcli.tables.table import Table
from edcli.theory.truth import Truth, TruthMeter
from edcli.workflows.assessment import Assessment, Assessor
from edcli.workflows.segments import SegmentLedgers, SegmentReader
from edcli.workflows.table_scorer import ScoredRows, ScoringInputs, TableScorer
from edcli.workflows.truth_reader import TrueValues, TruthReader


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest:
    model: ModelSource
    data: DataFile
    against: tuple[str, ...] = ()  # The files of other models.
    baselines: tuple[str, ...] = ()
    truth: bool = False
    by: str | None = None
    min_savings: float | None = None
    missing_outcome: MissingOutcome | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.min_savings is not None and not math.isfinite(self.min_savings):
            raise UsageError("--min-savings must be a finite number.")


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    model: FittedModel
    data_name: str
    assessment: Assessment
    truth: Truth | None
    by: str | None
    segments: dict[str, RegretTable]


def evaluate(request: EvaluateRequest, log: Log) -> Evaluation:
    model, rivals = open_model(request.model), [open_model(path) for path in request.against]
    for path, rival in zip(request.against, rivals, strict=True):
        if not rival.costs.same_as(model.costs):
            log.note(f"{path} was fitted under other costs. Its decisions are judged under the first model's.")
    other_policies = _distinct_names([*request.against, *request.baselines])
    assessor, segments = Assessor(model, other_policies), SegmentLedgers(model.settings.seed, other_policies)
    drift, truth = DriftMeter(model.features, model.histograms), TruthMeter(model.loss)

    with threads.using(request.threads):
        with request.data.open(log) as (table, rejects):
            reader = _EvaluationReader(request, [model, *rivals], table)
            blocks = Scan(table, reader.needs, rejects).blocks(reader.read)
            for rows, scored, other_decisions in threads.ahead(reader.score, blocks):
                acted = decide(scored.scores.score)
                decisions = {"model": acted} | dict(zip(other_policies, other_decisions, strict=True))
                assessor.add(scored.scores, rows.outcomes, decisions)
                drift.add(scored.matrix, scored.fitted_score)
                if reader.truth and rows.truth:
                    reader.truth.compare(rows.truth, rows.outcomes)
                    truth.add(rows.truth.gain, rows.truth.stake, rows.outcomes.weight, scored.scores, acted)
                if rows.segment is not None:
                    segments.add(rows.segment, rows.outcomes, decisions)
        if not assessor.ledger.weight:
            why = ", as every weight is 0" if assessor.ledger.rows else ""
            raise DataError(f"{table.name}: there are no rows to evaluate{why}.")
        reader.report(log)
        if warning := drift_warning(drift.result()):
            log.warn(warning)
        if reader.truth:
            reader.truth.report(log)
        return Evaluation(
            model=model,
            data_name=table.name,
            assessment=assessor.result(),
            truth=truth.result() if request.truth else None,
            by=reader.segments.column if reader.segments else None,
            segments=segments.tables(reader.segments.labels) if reader.segments else {},
        )


def check_gates(request: EvaluateRequest, evaluation: Evaluation) -> None:
    """Apart from `evaluate`, so that the figures can be shown first."""
    if request.min_savings is None:
        return
    savings = evaluation.assessment.table["model"].savings
    if savings is None:
        raise GateError(
            "--min-savings: there are no savings to measure, as the cheaper constant policy's cost is not above 0."
        )
    if savings < request.min_savings:
        raise GateError(f"--min-savings {request.min_savings:g}: the model's savings are only {savings:.4f}.")


def _distinct_names(wanted: list[str]) -> list[str]:
    """A name that is taken gets the policy's number, where the model is the first."""
    names: list[str] = []
    for number, name in enumerate(wanted, 2):
        while name in STANDARD_POLICIES or name in names:
            name = f"{name} ({number})"
        names.append(name)
    return names


@dataclass(frozen=True, eq=False)
class _EvaluatedRows:
    outcomes: Outcomes
    inputs: list[ScoringInputs]  # For each model.
    rule_values: list[Array]  # For each baseline.
    truth: TrueValues | None
    segment: Array | None

    def take(self, mask: Array) -> _EvaluatedRows:
        return _EvaluatedRows(
            self.outcomes.take(mask),
            [inputs.take(mask) for inputs in self.inputs],
            [values[mask] for values in self.rule_values],
            self.truth and self.truth.take(mask),
            None if self.segment is None else self.segment[mask],
        )


class _EvaluationReader:
    def __init__(self, request: EvaluateRequest, models: list[FittedModel], table: Table) -> None:
        """The first model is the one judged, and its costs hold for all."""
        costs = models[0].costs.with_missing_outcome(request.missing_outcome)
        self._outcomes = OutcomeReader(costs, table, LEVEL_RULES[models[0].level_rule])
        self._scorers = [TableScorer(model, table) for model in models]
        self._rules = [
            Formula(spelled_out(text, "--baseline", table), "--baseline", table) for text in request.baselines
        ]
        self.truth = TruthReader(table) if request.truth else None
        self.segments = SegmentReader(table.find(request.by, "--by")) if request.by else None
        self.needs = self._outcomes.needs.union(
            *(scorer.needs for scorer in self._scorers),
            *(rule.needs for rule in self._rules),
            *(reader.needs for reader in (self.truth, self.segments) if reader),
        )

    def read(self, cells: Cells) -> _EvaluatedRows:
        outcomes = self._outcomes.read(cells)
        return _EvaluatedRows(
            replace(outcomes, weight=np.ascontiguousarray(outcomes.weight)),  # Sums over a constant view are slow.
            [scorer.read(cells) for scorer in self._scorers],
            [rule.values(cells) for rule in self._rules],
            self.truth.read(cells) if self.truth else None,
            self.segments.read(cells) if self.segments else None,
        )

    def score(self, rows: _EvaluatedRows) -> tuple[_EvaluatedRows, ScoredRows, list[Array]]:
        """The rows, the first model's scores, and the other policies' decisions."""
        scored, *rivals = map(TableScorer.score, self._scorers, rows.inputs)
        # A rule's value serves as its score, so one that meets a gap does not act.
        other_scores = [rival.scores.score for rival in rivals] + rows.rule_values
        return rows, scored, list(map(decide, other_scores))

    def report(self, log: Log) -> None:
        self._outcomes.report(log)
        self._scorers[0].report(log)
