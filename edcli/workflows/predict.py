"""Deciding on each row of a table, block by block."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import polars as pl

from edcli import threads
from edcli.assess.drift import Drift, DriftMeter
from edcli.assess.drift_words import drift_warning
from edcli.errors import GateError, UsageError
from edcli.ingest.named_costs import read_named_costs
from edcli.log import Log
from edcli.model.file import ModelSource, open_model
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.data_files import Data
from edcli.tables.rejects import Rejects
from edcli.tables.row_writers import OutputColumn
from edcli.tables.scan import Scan
from edcli.tables.table import Table
from edcli.words import quoted
from edcli.workflows.decision_columns import AddedColumns
from edcli.workflows.destinations import Destination
from edcli.workflows.limit_reader import LimitReader
from edcli.workflows.row_decider import RowDecider
from edcli.workflows.row_output import RowFormat, StreamedOutput, Totals, WaitingOutput
from edcli.workflows.table_scorer import DecisionFlags, TableScorer
from edcli.workflows.workplace import Workplace, open_workplace


@dataclass(frozen=True, kw_only=True)
class PredictRequest:
    model: ModelSource
    data: Data
    deciding: DecisionFlags = field(default_factory=DecisionFlags)
    prefix: str = ""
    selected: bool = False
    sort: bool = False
    reasons: int = 0
    supporting: bool = False
    watches_drift: bool = True
    max_drift: float | None = None
    threads: int | None = None
    cluster: str | None = None  # The address of a Dask scheduler.

    def __post_init__(self) -> None:
        if self.max_drift is not None and not 0 <= self.max_drift < math.inf:
            raise UsageError("--max-drift must be a finite number, 0 or more. 0.25 is a common choice.")
        if self.supporting and not self.reasons:
            raise UsageError("--supporting chooses among the reasons, so it needs --reasons, such as --reasons 4.")
        limits = self.deciding.limits
        if limits.per is not None and not (limits or self.sort):
            raise UsageError("--per needs --top, --budget or --sort, which then holds for each of its values.")


@dataclass(frozen=True)
class Prediction:
    totals: Totals
    drifted: list[str]  # The features that have moved alarmingly, and `decision_score` if it has.


def predict(request: PredictRequest, destination: Destination, log: Log) -> Prediction:
    """Write the rows with their decisions. A file appears only if every gate is passed."""
    model = open_model(request.model)
    drift = DriftMeter(model.features, model.histograms) if request.watches_drift else None
    data = request.data.likely_saved_with(model.habits)
    if destination.is_stream and not (request.deciding.limits or request.sort):
        data = data.awaited([column.name for column in model.columns])
    with threads.using(request.threads), open_workplace(request.cluster, data) as workplace, destination.open():
        with data.open(log, destination.is_for_spreadsheet) as (table, rejects):
            limits, new_costs = request.deciding.limits, read_named_costs(request.deciding.new_costs, table)
            scorer = TableScorer(model, table, new_costs, has_budget=limits.budget is not None)
            if limits and model.menu.first.has_weights_in(table.get):
                log.note("The limits count each row once, whatever its weight. Those of evaluate count the weights.")
            added = AddedColumns(model, scorer.menu, request.reasons, request.supporting)
            totals = _write_rows(request, scorer, added, table, rejects, drift, destination, workplace)
        scorer.report(log)
        for caveat in model.treatment.caveats if model.treatment else ():
            log.note(f"In training: {caveat}")
        drifts = drift.result() if drift else []
        if warning := drift_warning(drifts):
            log.warn(warning)
        if request.max_drift is not None:
            _check_drift(drifts, request.max_drift)
        log.gate()
    drifted = [each.feature.name for each in drifts if each.is_alarming]
    return Prediction(totals, drifted)


def _write_rows(
    request: PredictRequest,
    scorer: TableScorer,
    added: AddedColumns,
    table: Table,
    rejects: Rejects | None,
    drift: DriftMeter | None,
    destination: Destination,
    workplace: Workplace,
) -> Totals:
    new_columns = [
        OutputColumn(request.prefix + name, request.prefix + name, dtype, holds_codes=True)
        for name, dtype in (added.types | ({"rank": pl.Int64} if request.sort else {})).items()
    ]
    passed = destination.passed_columns(table, scorer, new_columns)
    limits = LimitReader(request.deciding.limits, table) if request.deciding.limits or request.sort else None
    needs = scorer.needs.union(passed.needs, limits.needs if limits else ColumnNeeds())
    scan = Scan(table, needs, rejects)
    writer = destination.writer(table, passed.columns + new_columns, scan.decimal_mark)
    row_format = RowFormat(
        names=scorer.menu.names,
        decision_place=len(passed.columns),
        added=list(added.types),
        has_each_action=request.deciding.limits.budget is not None,
        has_passed_over=request.supporting and bool(request.deciding.limits),
        only_acted=request.selected,
        is_ranked=request.sort,
    )
    rows_out = WaitingOutput(writer, row_format, limits) if limits else StreamedOutput(writer, row_format)
    decider = RowDecider(
        scorer=scorer,
        passed=passed,
        added=added,
        limits=limits,
        drift=drift,
        row_format=row_format,
        decimal_mark=scan.decimal_mark,
        pack=writer.pack,
        needs=needs,
    )
    for block in workplace.done_blocks(decider, table, scan):
        rows_out.add(block.packed)
    rows_out.finish(table.log)
    return rows_out.totals


def _check_drift(drifts: list[Drift], most: float) -> None:
    for drift in drifts:
        if not drift.is_of_scores and drift.is_real and drift.index > most:
            raise GateError(
                f"--max-drift {most:g}: column {quoted(drift.feature.name)} has a population stability index of "
                f"{drift.index:.2f}. Check the input, or fit again."
            )
