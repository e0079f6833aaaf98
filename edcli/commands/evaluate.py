"""Judging a model on rows whose outcomes are known, block by block."""

from contextlib import nullcontext
from dataclasses import replace

from edcli import parallel
from edcli.commands.backend import open_workplace
from edcli.errors import GateError, Log
from edcli.evaluation.assessment import Verdict
from edcli.evaluation.read import EvaluateRequest, EvaluationReader
from edcli.evaluation.reweight import Population
from edcli.evaluation.segments import Validation
from edcli.evaluation.totals import EvaluatedTable
from edcli.evaluation.truth import TruthMeter
from edcli.features.drift import drift_warning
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
            truth = _truth_meter(request, reader, log)
            rows = EvaluatedTable(reader, population, table.name, log)
            for batch in workplace.done_blocks(reader, table, Scan(table, reader.needs, rejects)):
                rows.add(batch)
        reader.report(log)
        rows.settle()
        (assessment, ranking), drifts = rows.assess(truth), reader.drift.result()
        for warning in filter(None, [drift_warning(drifts), *rows.warnings(), assessment.table.evidence.caveat()]):
            log.warn(warning)
        if failure := request.gates.failure(assessment.table):
            assessment = replace(assessment, verdict=Verdict(f"{assessment.verdict.text} It fails {failure}", False))
        period, periods = rows.periods(assessment.table)
        files = (
            _used_files(request, data.records(table.row_counts), late, population) if request.records_files else None
        )
        return Evaluation(
            model=model,
            data_name=table.name,
            assessment=assessment,
            scenarios=rows.scenarios(),
            resemblance=rows.resemblance,
            truth=truth.result() if truth else None,
            segments=rows.segments(assessment.table),
            validation=Validation(ranking, periods),
            drifts=drifts,
            period=period,
            files=files,
            gate_failure=failure,
        )


def _truth_meter(request: EvaluateRequest, reader: EvaluationReader, log: Log) -> TruthMeter | None:
    if reader.truth is None:
        return None
    # The theorems are about the sign of a surrogate's own score.
    policy = reader.policy
    loss = (
        reader.models["model"].loss if reader.truth.stake_column and not (policy.new_costs or policy.limits) else None
    )
    if policy.new_costs:
        log.warn("--truth: the true regret is right only if the file was simulated at the new costs.")
    if request.assumptions.by_flag() and not loss:
        log.note(
            "The assumptions are not used: the bounds need a fit with --loss, of one action with no treatment, at "
            "its own costs and unlimited."
        )
    return TruthMeter(loss, request.assumptions)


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
