"""Judging a model on rows whose outcomes are known, block by block."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

from edcli import threads
from edcli.assess.drift import Drift
from edcli.assess.verdict import Verdict
from edcli.dataset.outcomes import Outcomes
from edcli.dataset.provenance import FileRecord, Period
from edcli.errors import GateError
from edcli.ingest.late_outcomes import LateOutcomes, open_outcomes
from edcli.log import Log
from edcli.model.file import open_model
from edcli.model.model import FittedModel
from edcli.tables.scan import Scan
from edcli.theory.truth import Truth
from edcli.workflows.assessment import Assessment
from edcli.workflows.breakdown import Validation
from edcli.workflows.evaluate_request import EvaluateRequest
from edcli.workflows.evaluation_checks import EvaluationChecks
from edcli.workflows.evaluation_reader import EvaluationReader
from edcli.workflows.evaluation_work import EvaluationWork
from edcli.workflows.population import Population, Resemblance
from edcli.workflows.scenario_meter import ScenarioFigures
from edcli.workflows.tally import Segments, Tally
from edcli.workflows.waiting_rows import Settlement, WaitingRows
from edcli.workflows.workplace import open_workplace


@dataclass(frozen=True)
class UsedFiles:
    data: list[FileRecord]
    outcomes: list[FileRecord]
    like: list[FileRecord]
    rivals: list[FileRecord]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    model: FittedModel
    data_name: str
    assessment: Assessment
    scenarios: list[ScenarioFigures]
    resemblance: Resemblance | None
    truth: Truth | None
    segments: Segments | None
    validation: Validation
    drifts: list[Drift]
    period: Period | None
    files: UsedFiles | None  # Only if they were asked for.
    gate_failure: str | None


def evaluate(request: EvaluateRequest, log: Log) -> Evaluation:
    model = open_model(request.model)
    data = request.data.likely_saved_with(model.habits)
    with (
        threads.using(request.threads),
        open_workplace(request.cluster, data) as workplace,
        workplace.rereadable(data) if request.records_files else nullcontext(data) as data,
    ):
        population = Population(request.like, model, log) if request.like else None
        with data.open(log) as (table, rejects), open_outcomes(request.outcomes, log) as late:
            reader = EvaluationReader(request, model, table, late)
            work = EvaluationWork(reader, keeps_features=bool(population or model.treatment))
            checks, tally = EvaluationChecks(reader.models, work), Tally(request, reader, log)
            waiting = None
            if reader.limits or reader.scenarios or population or model.treatment:
                waiting = WaitingRows(reader, population)
            for rows in workplace.done_blocks(work, table, Scan(table, work.needs, rejects)):
                checks.add(rows)
                if waiting:
                    waiting.add(rows)
                else:
                    assert isinstance(rows.recorded, Outcomes)
                    tally.add(rows.judged, rows.recorded)
        reader.report(log)
        checks.require_rows(table.name)
        tally.has_copies = not reader.groups and checks.finds_copies()
        settled = waiting.settle(table.name, tally.has_copies, log) if waiting else Settlement()
        for judged, outcomes in settled.blocks:
            tally.add(judged, outcomes)
        if tally.has_copies:
            log.note("Some rows are copies of others. The totals count them all, and the intervals count them once.")
        assessment = tally.assessor.result(settled.design, over_limits=settled.over_limits)
        if reader.truth:
            reader.truth.report(log)
        checks.report(log)
        if caveat := assessment.table.evidence.caveat():
            log.warn(caveat)
        if failure := request.gates.failure(assessment.table):
            assessment = replace(assessment, verdict=Verdict(f"{assessment.verdict.text} It fails {failure}", False))
        period, periods = tally.periods(assessment.table, log)
        return Evaluation(
            model=model,
            data_name=table.name,
            assessment=assessment,
            scenarios=settled.scenarios,
            resemblance=settled.resemblance,
            truth=tally.truth.result() if request.truth else None,
            segments=tally.segments(assessment.table),
            validation=Validation(tally.ranking.result(), periods),
            drifts=checks.drifts,
            period=period,
            files=_used_files(request, data.records(table.row_counts), late, population)
            if request.records_files
            else None,
            gate_failure=failure,
        )


def _used_files(
    request: EvaluateRequest, data: list[FileRecord], late: LateOutcomes | None, population: Population | None
) -> UsedFiles:
    return UsedFiles(
        data=data,
        outcomes=request.outcomes.data.records(late.table.row_counts) if request.outcomes and late else [],
        like=request.like.records(population.row_counts) if request.like and population else [],
        rivals=[rival.record for rival in request.against],
    )


def check_gates(evaluation: Evaluation) -> None:
    """Apart from `evaluate`, so that the figures can be shown first."""
    if evaluation.gate_failure:
        raise GateError(evaluation.gate_failure)
