"""Deciding on each row of a table, block by block."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from edcli import threads
from edcli.assess.drift import Drift, DriftMeter
from edcli.assess.drift_words import drift_warning
from edcli.errors import DataError, GateError, UsageError
from edcli.ingest.named_costs import read_named_costs
from edcli.log import Log
from edcli.model.file import ModelSource, open_model
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.scores import Scores
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.data_files import DataFiles, FrameData
from edcli.tables.output import Output, open_output
from edcli.tables.rejects import Rejects
from edcli.tables.row_writers import OutputColumn, by_place, output_format, row_writer
from edcli.tables.scan import Scan
from edcli.tables.table import Table, find_all
from edcli.tables.writer import CsvWriter
from edcli.words import quoted
from edcli.workflows.decision_columns import DECISION_COLUMNS, AddedColumns, decision_columns
from edcli.workflows.limit_reader import LimitCells, LimitReader
from edcli.workflows.passed_columns import PassedColumns
from edcli.workflows.row_output import RowFormat, StreamedOutput, Totals, WaitingOutput
from edcli.workflows.table_scorer import DecisionFlags, ScoredRows, ScoringInputs, TableScorer


@dataclass(frozen=True, kw_only=True)
class PredictRequest:
    model: ModelSource
    data: DataFiles
    output: str = "-"
    deciding: DecisionFlags = field(default_factory=DecisionFlags)
    keep: tuple[str, ...] = ()
    prefix: str = ""
    selected: bool = False
    sort: bool = False
    reasons: int = 0
    supporting: bool = False
    max_drift: float | None = None
    spreadsheet: bool = False
    threads: int | None = None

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


def predict(request: PredictRequest, log: Log) -> Prediction:
    """Write the rows with their decisions. A file appears only if every gate is passed."""
    model = open_model(request.model)
    drift = DriftMeter(model.features, model.histograms)
    with threads.using(request.threads), open_output(request.output) as output:
        with request.data.likely_saved_with(model.habits).open(log, request.spreadsheet) as (table, rejects):
            limits, new_costs = request.deciding.limits, read_named_costs(request.deciding.new_costs, table)
            scorer = TableScorer(model, table, new_costs, has_budget=limits.budget is not None)
            if limits and model.menu.first.has_weights_in(table.get):
                log.note("The limits count each row once, whatever its weight. Those of evaluate count the weights.")
            added = AddedColumns(model, scorer.menu, request.reasons, request.supporting)
            totals = _write_rows(request, scorer, added, table, rejects, drift, output)
        scorer.report(log)
        for caveat in model.treatment.caveats if model.treatment else ():
            log.note(f"In training: {caveat}")
        drifts = drift.result()
        if warning := drift_warning(drifts):
            log.warn(warning)
        if request.max_drift is not None:
            _check_drift(drifts, request.max_drift)
        log.gate()
    drifted = [each.feature.name for each in drifts if each.is_alarming]
    return Prediction(totals, drifted)


def predict_frame(model: FittedModel, frame: pl.DataFrame) -> pl.DataFrame:
    """DECISION_COLUMNS for each row of a caller's frame."""
    no_rows = Scores.in_money(np.empty(0))  # An empty frame gets its columns from these.
    with FrameData(frame).open_table(Log()) as table:
        scorer = TableScorer(model, table)
        blocks = [scorer.score(rows).valued.choice.of_best for rows in Scan(table, scorer.needs).blocks(scorer.read)]
    frames = [
        pl.DataFrame(dict(zip(DECISION_COLUMNS, decision_columns(scores), strict=True)))
        for scores in (no_rows, *blocks)
    ]
    return pl.concat(frames, rechunk=True)


@dataclass(frozen=True, eq=False)
class _InputRows:
    inputs: ScoringInputs
    passed_on: list[pl.Series]
    limit_cells: LimitCells | None

    def take(self, mask: Array) -> _InputRows:
        passed_on = [column.filter(mask) for column in self.passed_on]
        return _InputRows(self.inputs.take(mask), passed_on, self.limit_cells and self.limit_cells.take(mask))


def _write_rows(
    request: PredictRequest,
    scorer: TableScorer,
    added: AddedColumns,
    table: Table,
    rejects: Rejects | None,
    drift: DriftMeter,
    output: Output,
) -> Totals:
    names = find_all(table, request.keep, "--keep", in_every_file=False) or tuple(table.names)
    keeps_types = output_format(request.output) == "parquet"
    passed = PassedColumns(table, names, scorer.needs.numbers - scorer.categories, scorer.categories, keeps_types)
    new_columns = [
        OutputColumn(request.prefix + name, request.prefix + name, dtype, holds_codes=True)
        for name, dtype in (added.types | ({"rank": pl.Int64} if request.sort else {})).items()
    ]
    _check_no_clash(table, names, new_columns)
    limits = LimitReader(request.deciding.limits, table) if request.deciding.limits or request.sort else None
    scan = Scan(table, scorer.needs.union(passed.needs, limits.needs if limits else ColumnNeeds()), rejects)
    style = CsvWriter(table.outline.separator, scan.decimal_mark, request.spreadsheet)
    writer = row_writer(request.output, output, passed.columns + new_columns, style, table.log)
    row_format = RowFormat(
        names=scorer.menu.names,
        decision_place=len(names),
        added=list(added.types),
        has_each_action=request.deciding.limits.budget is not None,
        has_passed_over=request.supporting and bool(request.deciding.limits),
        only_acted=request.selected,
        is_ranked=request.sort,
    )
    rows_out = WaitingOutput(writer, row_format, limits) if limits else StreamedOutput(writer, row_format)

    def read(cells: Cells) -> _InputRows:
        return _InputRows(
            scorer.read(cells), passed.read(cells, scan.decimal_mark), limits.read(cells) if limits else None
        )

    def score(rows: _InputRows) -> tuple[bytes, ScoredRows, LimitCells | None]:
        scored = scorer.score(rows.inputs)
        offered = [scored.valued.choice.best]
        if row_format.has_each_action:
            offered = [np.full(len(scored.fitted_score), action) for action in range(len(scorer.menu))]
        added_columns = [column for action in offered for column in added.of(rows.inputs, scored.valued, action)]
        if row_format.has_passed_over:
            added_columns += added.of(rows.inputs, scored.valued, scored.valued.choice.best, is_passed_over=True)
        frame = by_place(rows.passed_on + added_columns)
        return rows_out.pack(frame), scored, rows.limit_cells

    for packed, scored, limit_cells in threads.ahead(score, scan.blocks(read)):
        drift.add(scored.matrix, scored.fitted_score)
        rows_out.add(packed, scored.valued)
        if limits and limit_cells:
            limits.add(limit_cells)
    rows_out.finish(table.log)
    return rows_out.totals


def _check_no_clash(table: Table, passed_on: tuple[str, ...], added: list[OutputColumn]) -> None:
    for column in added:
        clash = table.get(column.name, loosely=False)
        if clash is not None and clash in passed_on:
            raise DataError(
                f"{table.name}: it already has a column {quoted(clash)}. "
                "Rename the new columns with --prefix, or leave it out with --keep."
            )


def _check_drift(drifts: list[Drift], most: float) -> None:
    for drift in drifts:
        if not drift.is_of_scores and drift.is_real and drift.index > most:
            raise GateError(
                f"--max-drift {most:g}: column {quoted(drift.feature.name)} has a population stability index of "
                f"{drift.index:.2f}. Check the input, or fit again."
            )
