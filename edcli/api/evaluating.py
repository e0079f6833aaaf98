"""`Model.evaluate`."""

from edcli import choices
from edcli.api import requests
from edcli.api.keywords import Keywords
from edcli.api.result import Result
from edcli.assess.gates import Gates
from edcli.ingest.varied_costs import read_variations
from edcli.model.file import ModelFile
from edcli.report.evaluate import evaluation_json, evaluation_sections
from edcli.tables.output import open_output
from edcli.tables.output_checks import check_outputs
from edcli.theory.assumptions import Assumptions
from edcli.workflows.evaluate import check_gates, evaluate
from edcli.workflows.evaluate_request import EvaluateRequest


def evaluate_model(
    file: ModelFile, rivals: list[ModelFile], model_paths: list[str], rows: object, given: Keywords
) -> Result:
    """`model_paths` are the files of the models that have one."""
    data, report, log = requests.main_data(rows, given), given.path("report"), requests.log_of(given)
    request = EvaluateRequest(
        model=file.model,
        data=data,
        outcomes=requests.late_outcomes(data, given),
        missing_outcome=given.choice("missing_outcome", choices.MissingOutcome),
        propensity=given.expression("propensity"),
        deciding=requests.decision_flags(given),
        against=tuple(rivals),
        baselines=given.named_expressions("baseline"),
        variations=tuple(read_variations(given.named_lists("vary"))),
        like=requests.companion(data, given, "like", has_same_columns=True),
        by=given.text("by", "a column's name or an expression"),
        truth=given.switch("truth"),
        assumptions=_assumptions(given),
        gates=Gates.as_typed(given.text("min_savings", "a share"), given.text("min_lead", "a sum")),
        records_files=bool(report),
        threads=requests.threads_of(given),
        cluster=given.text("cluster", "a scheduler's address"),
    )
    inputs = requests.paths_read([data, request.outcomes.data if request.outcomes else None, request.like])
    check_outputs({"--report": report, "--rejects": data.rejects}, [*model_paths, *inputs])
    evaluation = evaluate(request, log)
    if report:
        from edcli.report.page import evaluation_page

        with open_output(report) as output:
            output.write(evaluation_page(evaluation, log.warnings, "Model.evaluate, in Python", file))
    check_gates(evaluation)
    log.gate()
    return Result(evaluation_json(evaluation), evaluation_sections(evaluation), log.warnings)


def _assumptions(given: Keywords) -> Assumptions:
    return Assumptions(
        mean_stake=given.number("mean_stake"),
        variance=given.number("variance"),
        tail=given.pair("tail"),
        sigma=given.number("sigma"),
        range=given.pair("range"),
        subgaussian=given.pair("subgaussian"),
        noise=given.pair("noise"),
        noise_mass=given.pair("noise_mass"),
        margin=given.number("margin"),
    )
