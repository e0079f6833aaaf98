"""`edcli evaluate`: judging a model on rows whose outcomes are known."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from edcli import parallel
from edcli.commands.history import model_table, related_data
from edcli.commands.inputs import main_data, open_backend, other_data, paths_of, prepare_to_score
from edcli.commands.overwrite import check_replaceable
from edcli.costs.expression import words_of
from edcli.costs.overrides import read_variations
from edcli.errors import GateError, UsageError
from edcli.evaluation.assessment import Gates, Verdict
from edcli.evaluation.read import EvaluationPlan, EvaluationReader
from edcli.evaluation.reweight import Population
from edcli.evaluation.segments import Validation
from edcli.evaluation.totals import EvaluatedTable
from edcli.evaluation.truth import TruthMeter
from edcli.features.drift import drift_warning
from edcli.io.atomic import open_output
from edcli.io.files import Data
from edcli.io.join import LateOutcomes, OutcomesSource, open_outcomes, outcomes_source
from edcli.io.paths import check_outputs
from edcli.io.scan import Scan
from edcli.io.sources import FileRecord
from edcli.log import Caller, Log, View
from edcli.models.file import open_model
from edcli.options import AssumptionOptions, EvaluateOptions
from edcli.policy.limits import Limits
from edcli.report.evaluate import Evaluation, UsedFiles, evaluation_json, evaluation_sections
from edcli.text import mention, quoted
from edcli.theory import Assumptions


def evaluate(options: EvaluateOptions, caller: Caller) -> Evaluation:
    """Judge a model, show the figures and write any report. The gates come last, so that a failure can be seen."""
    data, limits = main_data(options.data, options), Limits(options.top, options.budget, options.per)
    outcomes = other_data(options.outcomes, data)
    variations, like = read_variations(options.vary), other_data(options.like, data, has_same_columns=True)
    assumptions = Assumptions(**options.values_of(AssumptionOptions))
    gates = Gates.as_typed(options.min_savings, options.min_lead)
    if limits.per is not None and not limits:
        raise UsageError(
            f"{mention('--per')} needs {mention('--top')} or {mention('--budget')}. For a table of each value, use "
            f"{mention('--by')}."
        )
    if (assumed := assumptions.by_flag()) and not options.truth:
        raise UsageError(
            f"{mention(next(iter(assumed)))} needs {mention('--truth')}, which gives the surrogate regret to bound."
        )
    stdout = "-" if caller.is_console else None
    outputs = {"the table": stdout, "--report": options.report, "--rejects": options.rejects}
    check_outputs(
        outputs, paths_of(options.model, data, *options.against, outcomes, like, *related_data(options, data))
    )
    check_replaceable({"--report": (options.report, "a report"), "--rejects": (options.rejects, "rejected rows")})
    file, *against = map(open_model, [options.model, *options.against])
    history = file.model.history
    late = outcomes_source(
        outcomes, options.on or (history.keys[0] if history and history.horizon and outcomes else None)
    )
    if like or file.model.treatment or options.treatment:
        caller.prepare_lightgbm()
    prepare_to_score(data, options.cluster, caller)

    plan = EvaluationPlan(options=options, model=file, against=against, limits=limits, variations=variations, like=like)
    evaluation = _judge(plan, data, late, assumptions, gates, caller)

    with ExitStack() as unfinished:  # The report is not put in place until the result has been shown.
        if options.report:
            from edcli.report.html import evaluation_page

            caller.prepare_matplotlib()
            caller.progress("Drawing the report")
            page = evaluation_page(evaluation, caller.warnings, caller.invocation, file)
            unfinished.enter_context(open_output(options.report)).write(page)
        caller.show(
            View(partial(evaluation_json, evaluation), partial(evaluation_sections, evaluation, options.details))
        )
    if evaluation.gate_failure:
        raise GateError(evaluation.gate_failure)
    caller.gate()
    return evaluation


def _judge(
    plan: EvaluationPlan, data: Data, outcomes: OutcomesSource | None, assumptions: Assumptions, gates: Gates, log: Log
) -> Evaluation:
    """Read and decide every row, and then add up the figures of each policy."""
    options, model = plan.options, plan.model.model
    data = data.as_saved(model.saved_dialect, model.levels_by_column)
    for other in plan.against:  # The rows are read once, for all the models.
        for text in sorted({*model.saved_dialect.missing} ^ {*other.model.saved_dialect.missing}):
            if text not in options.missing:
                raise UsageError(
                    f"Only one of the models takes {quoted(text)} for a missing value. To read it so for all of them, "
                    f"add {mention('--missing', text)}."
                )
    outcomes = outcomes and replace(outcomes, data=outcomes.data.with_missing(data.dialect.missing))
    records_files = bool(options.report)  # A report lists the files' hashes, which take another pass.
    with (
        parallel.using(options.threads),
        _judged_table(plan, data, outcomes, log) as (data, outcomes),
        open_backend(options.cluster, data) as backend,
        backend.rereadable(data) if records_files else data.rereadable(hashes=False) as data,
    ):
        population = Population(plan.like, model, log) if plan.like else None
        outcome_names = [
            *model.action_set.outcome_columns,
            *(name for text in options.value for name in words_of(text)),
        ]
        with data.open(log) as (table, rejects), open_outcomes(outcomes, outcome_names, log) as late:
            reader = EvaluationReader(plan, data, table, late)
            truth = _truth_meter(assumptions, reader, log)
            rows = EvaluatedTable(reader, population, table.name, log)
            for batch in backend.process_blocks(reader, table, Scan(table, reader.needs, rejects)):
                rows.add(batch)
        reader.report(log)

        rows.settle()
        assessment, ranking = rows.assess(truth)
        drifts = reader.drift.result()
        for warning in filter(None, [drift_warning(drifts), *rows.warnings(), assessment.table.evidence.caveat()]):
            log.warn(warning)
        if failure := gates.failure(assessment.table, rows.trained_share("model")):
            assessment = replace(assessment, verdict=Verdict(f"{assessment.verdict.text} It fails {failure}", False))
        period, periods = rows.periods(assessment.table)
        files = _used_files(plan, outcomes, data.records(table.row_counts), late, population) if records_files else None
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
            time_column=reader.periods.column if reader.periods else None,
            files=files,
            gate_failure=failure,
        )


@contextmanager
def _judged_table(
    plan: EvaluationPlan, data: Data, outcomes: OutcomesSource | None, log: Log
) -> Iterator[tuple[Data, OutcomesSource | None]]:
    """Give the table with its made columns. Under a horizon, --outcomes may be the later log, which is then summed."""
    options, model, others = plan.options, plan.model.model, [each.model for each in plan.against]
    missing_outcome = options.missing_outcome or model.action_set.first.missing_outcome
    if model.horizon and (options.time or options.delay or options.value):
        raise UsageError(
            f"A model of a log keeps its own {mention('--time')}, {mention('--delay')} and {mention('--value')}. Leave "
            "them out."
        )
    with model_table(model, data, options, log, missing_outcome, others) as made:
        if not (model.history and model.horizon and outcomes):
            yield made, outcomes
            return
        from edcli.history.scoring import ScoringTables, with_outcomes_from_log

        with outcomes.data.rereadable(hashes=False) as later_log, open_backend(options.cluster, made) as backend:
            tables = ScoringTables(
                data=made,
                related=(),
                as_of=options.as_of,
                workers=backend.log_workers(),
                missing_outcome=missing_outcome,
            )
            yield with_outcomes_from_log(model.history, tables, later_log, log), None


def _truth_meter(assumptions: Assumptions, reader: EvaluationReader, log: Log) -> TruthMeter | None:
    """Return the meter for --truth, if that was given. It has the model's loss only where the bounds apply."""
    if reader.truth is None:
        return None
    policy = reader.policy
    # The theorems are about the sign of a surrogate's score, so they do not cover new costs or limits.
    bounds_apply = reader.truth.stake_column and not (policy.new_costs or policy.limits)
    loss = reader.models["model"].loss if bounds_apply else None
    if policy.new_costs:
        log.note(f"{mention('--truth')}: the file is taken to be simulated at the new costs.")
    if assumptions.by_flag() and not loss:
        log.note(
            f"The assumptions are not used: the bounds need a fit with {mention('--loss')}, of one action with no "
            "treatment, at its own costs and unlimited."
        )
    return TruthMeter(loss, assumptions)


def _used_files(
    plan: EvaluationPlan,
    outcomes: OutcomesSource | None,
    data: list[FileRecord],
    late: LateOutcomes | None,
    population: Population | None,
) -> UsedFiles:
    """Record the files that the run read, for its report."""
    return UsedFiles(
        data=data,
        outcomes=outcomes.data.records(late.table.row_counts) if outcomes and late else [],
        like=plan.like.records(population.row_counts) if plan.like and population else [],
        baselines=[baseline.record for baseline in plan.against],
    )
