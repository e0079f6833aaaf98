"""Judging a model on rows whose outcomes are known, block by block."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edcli import threads
from edcli.assess.copies import find_copying, log_variety
from edcli.assess.drift import DriftMeter
from edcli.assess.drift_words import drift_warning
from edcli.assess.largest_stake import LargestStake
from edcli.assess.policies import STANDARD_POLICIES, RegretTable
from edcli.choices import MissingOutcome
from edcli.dataset.fingerprints import FingerprintSample
from edcli.errors import DataError, GateError, UsageError
from edcli.log import Log
from edcli.model.file import ModelSource, open_model
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.scoring.scores import Scores
from edcli.tables.data_files import DataFiles
from edcli.tables.scan import Scan
from edcli.theory.truth import Truth, TruthMeter
from edcli.workflows.assessment import Assessment, Assessor
from edcli.workflows.evaluation_reader import EvaluatedRows, EvaluationReader
from edcli.workflows.segments import SegmentLedgers


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest:
    model: ModelSource
    data: DataFiles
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
    drift, truth = DriftMeter(model.features, model.histograms), TruthMeter(model.loss)
    largest_stake, samples = LargestStake(), [FingerprintSample() for _ in (model, *rivals)]
    variety = 0.0

    with threads.using(request.threads):
        with request.data.likely_saved_with(model.habits).open(log) as (table, rejects):
            reader = EvaluationReader(
                model=model,
                rivals=list(zip(request.against, rivals, strict=True)),
                baselines=request.baselines,
                reads_truth=request.truth,
                by=request.by,
                missing_outcome=request.missing_outcome,
                table=table,
            )
            # Whether twin rows are copies is only known at the end, so without groups both ways are added up.
            tally = _Tally(model, other_policies)
            tally_of_copies = None if reader.groups else _Tally(model, other_policies)
            blocks = Scan(table, reader.needs, rejects).blocks(reader.read)
            for rows, scored, other_decisions, fingerprints_by_model in threads.ahead(reader.score, blocks):
                acted = decide(scored.scores.score)
                decisions = {"model": acted} | dict(zip(other_policies, other_decisions, strict=True))
                tally.add(rows, scored.scores, decisions, rows.group)
                if tally_of_copies:
                    tally_of_copies.add(rows, scored.scores, decisions, fingerprints_by_model[0])
                for sample, fingerprint in zip(samples, fingerprints_by_model, strict=True):
                    sample.add(fingerprint)
                variety = variety or log_variety(scored.matrix[: len(model.columns)])
                largest_stake.add(rows.outcomes, rows.lines, rows.origin.at)
                drift.add(scored.matrix, scored.fitted_score)
                if reader.truth and rows.truth:
                    reader.truth.compare(rows.truth, rows.outcomes)
                    truth.add(rows.truth.gain, rows.truth.stake, rows.outcomes.weight, scored.scores, acted)
        if not tally.assessor.ledger.weight:
            why = ", as every weight is 0" if tally.assessor.ledger.rows else ""
            raise DataError(f"{table.name}: there are no rows to evaluate{why}.")
        if tally_of_copies and find_copying(samples[0], variety):
            log.note("Some rows are copies of others. The totals count them all, and the intervals count them once.")
            tally = tally_of_copies
        assessment = tally.assessor.result()
        reader.report(log)
        warnings = [
            drift_warning(drift.result()),
            *map(_training_rows_warning, ["the model", *request.against], [model, *rivals], samples),
            largest_stake.warning(),
            assessment.table.evidence.caveat(),
        ]
        for warning in filter(None, warnings):
            log.warn(warning)
        return Evaluation(
            model=model,
            data_name=table.name,
            assessment=assessment,
            truth=truth.result() if request.truth else None,
            by=reader.segments.column if reader.segments else None,
            segments=tally.segments.tables(reader.segments.labels, assessment.table.evidence)
            if reader.segments
            else {},
        )


class _Tally:
    """The whole table and its segments, under one way of grouping the rows."""

    def __init__(self, model: FittedModel, other_policies: list[str]) -> None:
        self.assessor = Assessor(model, other_policies)
        self.segments = SegmentLedgers(model.settings.seed, other_policies)

    def add(self, rows: EvaluatedRows, scores: Scores, decisions: dict[str, Array], group: Array | None) -> None:
        self.assessor.add(scores, rows.outcomes, decisions, group)
        if rows.segment is not None:
            self.segments.add(rows.segment, rows.outcomes, decisions, group)


def _training_rows_warning(name: str, model: FittedModel, sample: FingerprintSample) -> str | None:
    seen = model.training.seen_rows
    if not (share := seen.share_of(sample) if seen else 0):
        return None
    which = "These are" if share > 0.95 else f"About {share:.0%} of these are"
    return f"{which} rows that {name} was trained on, so its figures flatter it. Evaluate on rows that it has not seen."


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
