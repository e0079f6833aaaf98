"""Judging a model on rows whose outcomes are known, block by block."""

from contextlib import nullcontext
from dataclasses import replace

from edcli import parallel
from edcli.commands.backend import open_workplace
from edcli.data.outcomes import Outcomes
from edcli.errors import GateError, Log
from edcli.evaluation.assessment import Verdict
from edcli.evaluation.read import EvaluateRequest, EvaluationChecks, EvaluationReader, EvaluationWork
from edcli.evaluation.reweight import Population
from edcli.evaluation.segments import Validation
from edcli.evaluation.totals import Settlement, Tally, WaitingRows
from edcli.io.join import LateOutcomes, open_outcomes
from edcli.io.scan import Scan
from edcli.io.sources import FileRecord
from edcli.models.file import open_model
from edcli.report.evaluate import Evaluation, UsedFiles


def evaluate(request: EvaluateRequest, log: Log) -> Evaluation:
    model = open_model(request.model)
    data = request.data.likely_saved_with(model.habits)
    with (
        parallel.using(request.threads),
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
