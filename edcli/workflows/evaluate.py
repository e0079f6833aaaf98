"""Judging a model on rows whose outcomes are known, block by block."""

from dataclasses import dataclass, replace

from edcli import threads
from edcli.assess.policies import RegretTable
from edcli.assess.verdict import Verdict
from edcli.dataset.outcomes import Outcomes
from edcli.errors import GateError
from edcli.ingest.late_outcomes import open_outcomes
from edcli.log import Log
from edcli.model.file import open_model
from edcli.model.model import FittedModel
from edcli.tables.scan import Scan
from edcli.theory.truth import Truth, TruthMeter
from edcli.workflows.assessment import Assessment
from edcli.workflows.evaluate_request import EvaluateRequest
from edcli.workflows.evaluation_checks import EvaluationChecks
from edcli.workflows.evaluation_reader import EvaluationReader
from edcli.workflows.population import Population, Resemblance
from edcli.workflows.scenario_meter import ScenarioFigures
from edcli.workflows.tally import JudgedRows, Tally
from edcli.workflows.waiting_rows import Settlement, WaitingRows


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    model: FittedModel
    data_name: str
    assessment: Assessment
    scenarios: list[ScenarioFigures]
    resemblance: Resemblance | None
    truth: Truth | None
    by: str | None
    segments: dict[str, RegretTable]
    gate_failure: str | None


def evaluate(request: EvaluateRequest, log: Log) -> Evaluation:
    model, rivals = open_model(request.model), [open_model(path) for path in request.against]
    with threads.using(request.threads):
        population = Population(request.like, model, log) if request.like else None
        data = request.data.likely_saved_with(model.habits)
        with data.open(log) as (table, rejects), open_outcomes(request.outcomes, log) as late:
            reader = EvaluationReader(request, model, rivals, table, late)
            checks, tallies = EvaluationChecks(reader.models), _Tallies(request, model, reader, log)
            waiting = None
            if reader.limits or reader.scenarios or population or model.treatment:
                waiting = WaitingRows(reader, population)
            for rows in threads.ahead(reader.score, Scan(table, reader.needs, rejects).blocks(reader.read)):
                checks.add(rows)
                if waiting:
                    waiting.add(rows)
                else:
                    assert isinstance(rows.recorded, Outcomes)
                    tallies.add(rows.judged, rows.recorded)
        reader.report(log)
        checks.require_rows(table.name)
        has_copies = bool(tallies.by_copy) and checks.finds_copies()
        settled = waiting.settle(table.name, has_copies, log) if waiting else Settlement()
        for judged, outcomes in settled.blocks:
            tallies.add(judged, outcomes)
        tally = tallies.by_group
        if tallies.by_copy and has_copies:
            log.note("Some rows are copies of others. The totals count them all, and the intervals count them once.")
            tally = tallies.by_copy
        assessment = tally.assessor.result(settled.design, over_limits=settled.over_limits)
        if reader.truth:
            reader.truth.report(log)
        checks.report(log)
        if caveat := assessment.table.evidence.caveat():
            log.warn(caveat)
        if failure := request.gates.failure(assessment.table):
            assessment = replace(assessment, verdict=Verdict(f"{assessment.verdict.text} It fails {failure}", False))
        return Evaluation(
            model=model,
            data_name=table.name,
            assessment=assessment,
            scenarios=settled.scenarios,
            resemblance=settled.resemblance,
            truth=tallies.truth.result() if request.truth else None,
            by=reader.segments.column if reader.segments else None,
            segments=tally.segments.tables(reader.segments.labels, assessment.table) if reader.segments else {},
            gate_failure=failure,
        )


def check_gates(evaluation: Evaluation) -> None:
    """Apart from `evaluate`, so that the figures can be shown first."""
    if evaluation.gate_failure:
        raise GateError(evaluation.gate_failure)


class _Tallies:
    def __init__(self, request: EvaluateRequest, model: FittedModel, reader: EvaluationReader, log: Log) -> None:
        # Whether twin rows are copies is only known at the end, so without groups both ways are added up.
        self.by_group = Tally(model, reader.lineup, reader.policy)
        self.by_copy = None if reader.groups else Tally(model, reader.lineup, reader.policy)
        self._truth_reader = reader.truth
        # The theorems are about the sign of a surrogate's own score.
        has_stakes = reader.truth and reader.truth.stake_column
        loss = model.loss if has_stakes and not (reader.policy.new_costs or reader.policy.limits) else None
        self.truth = TruthMeter(loss, request.assumptions)
        if request.truth and reader.policy.new_costs:
            log.warn("--truth: the true regret is right only if the file was simulated at the new costs.")
        if request.assumptions.by_flag() and not loss:
            log.note(
                "The assumptions are not used: the bounds need a fit with --loss, of one action with no treatment, at "
                "its own costs and unlimited."
            )

    def add(self, rows: JudgedRows, outcomes: Outcomes) -> None:
        self.by_group.add(rows, outcomes, rows.group)
        if self.by_copy:
            self.by_copy.add(rows, outcomes, rows.fingerprint)
        if self._truth_reader and rows.truth:
            self._truth_reader.compare(rows.truth, outcomes)
            self.truth.add(rows.truth.gain, rows.truth.stake, outcomes.weight, rows.choice, rows.decisions["model"])
