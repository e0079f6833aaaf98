"""`edcli predict`: deciding on each row of a table, block by block."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from edcli import parallel
from edcli.arrays import Array
from edcli.batches import Accumulator, Batch, accumulators_of
from edcli.caller import Caller
from edcli.commands.inputs import Backend, main_data, open_backend, paths_of, prepare_to_score
from edcli.commands.predict_output import (
    Destination,
    FileDestination,
    FolderDestination,
    LeadingColumns,
    PackedRows,
    RowFormat,
    StreamedOutput,
    Totals,
    WaitingOutput,
    WaitingRows,
    action_column,
)
from edcli.costs.bind import read_named_costs, typed_new_costs
from edcli.costs.expression import number_or_share
from edcli.costs.spec import NO_ACTION, ActionSet
from edcli.errors import GateError, UsageError
from edcli.features.drift import Drift, DriftMeter, drift_warning
from edcli.io.atomic import names_a_folder
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.files import Data, DataFiles
from edcli.io.paths import check_output_folder, check_outputs
from edcli.io.scan import Rejects, Scan
from edcli.io.table import Table
from edcli.io.write import OutputColumn, Packer, numbered_frame, packed_frame
from edcli.models.file import open_model
from edcli.models.model import FittedModel
from edcli.models.reasons import Explainer, largest
from edcli.models.scores import Scores, decide, of_action
from edcli.options import PredictOptions
from edcli.policy.limits import LimitCells, LimitReader, Limits
from edcli.policy.scoring import RepricedRows, ScoredRows, ScoringInputs, TableScorer
from edcli.text import mention, quoted


@dataclass(frozen=True)
class Prediction:
    totals: Totals
    drifted: list[str]  # The features that have moved alarmingly, and `decision_score` if it has.


def predict(
    options: PredictOptions, caller: Caller, destination: Destination | None = None, watches_drift: bool = True
) -> Prediction:
    """Write the rows with their decisions, to -o or to another destination. A file appears only if all gates pass."""
    data, limits = main_data(options.data, options), Limits(options.top, options.budget, options.per)
    max_drift = None if options.max_drift is None else number_or_share(options.max_drift, "--max-drift")
    _check_options(options, limits, max_drift)
    inputs = paths_of(options.model, data)
    if destination is None:
        destination = _file_destination(options, data, inputs)
    else:
        check_outputs({"--rejects": options.rejects}, inputs)
    prepare_to_score(data, options.cluster, caller)

    model = open_model(options.model).model
    drift = DriftMeter(model.features, model.histograms) if watches_drift else None
    data = data.with_saved_dialect(model.saved_dialect)
    if destination.is_stream and not (limits or options.sort):
        data = data.awaited([column.name for column in model.columns])
    with parallel.using(options.threads), open_backend(options.cluster, data) as backend, destination.open():
        with data.open(caller, destination.is_for_spreadsheet) as (table, rejects):
            new_costs = read_named_costs(typed_new_costs(options), table)
            scorer = TableScorer(model, table, new_costs, has_budget=limits.budget is not None)
            if limits and model.action_set.first.has_weights_in(table.get):
                caller.note("The limits count each row once, whatever its weight. Those of evaluate count the weights.")
            added = AddedColumns(model, scorer.action_set, options.reasons or 0, options.supporting)
            totals = _write_rows(options, limits, scorer, added, table, rejects, drift, destination, backend)
        scorer.report(caller)
        for caveat in model.treatment.caveats if model.treatment else ():
            caller.note(f"In training: {caveat}")
        drifts = drift.result() if drift else []
        if warning := drift_warning(drifts):
            caller.warn(warning)
        if max_drift is not None:
            _check_drift(drifts, max_drift)
        caller.gate()
    caller.note(totals.in_words())
    drifted = [each.feature.name for each in drifts if each.is_alarming]
    return Prediction(totals, drifted)


def _check_options(options: PredictOptions, limits: Limits, max_drift: float | None) -> None:
    if max_drift is not None and max_drift < 0:
        raise UsageError(f"{mention('--max-drift')} must be a finite number, 0 or more. 0.25 is a common choice.")
    if options.supporting and not options.reasons:
        raise UsageError(
            f"{mention('--supporting')} chooses among the reasons, so it needs {mention('--reasons')}, such as "
            f"{mention('--reasons', '4')}."
        )
    if limits.per is not None and not (limits or options.sort):
        raise UsageError(
            f"{mention('--per')} needs {mention('--top')}, {mention('--budget')} or {mention('--sort')}, which then "
            "holds for each of its values."
        )


def _file_destination(options: PredictOptions, data: Data, inputs: list[str]) -> Destination:
    """Make sure that -o can be written and would destroy nothing, before any long work."""
    other_outputs = {"--rejects": options.rejects}
    if isinstance(data, DataFiles) and names_a_folder(options.output):
        check_output_folder(options.output, data.files, inputs, other_outputs)
        check_outputs(other_outputs, inputs)
        return FolderDestination(options.output, data.files, options.keep, options.spreadsheet)
    check_outputs({"-o": options.output} | other_outputs, inputs)
    return FileDestination(options.output, options.keep, options.spreadsheet)


def _write_rows(
    options: PredictOptions,
    limits: Limits,
    scorer: TableScorer,
    added: AddedColumns,
    table: Table,
    rejects: Rejects | None,
    drift: DriftMeter | None,
    destination: Destination,
    backend: Backend,
) -> Totals:
    new_columns = [
        OutputColumn(options.prefix + name, options.prefix + name, dtype, holds_codes=True)
        for name, dtype in (added.types | ({"rank": pl.Int64} if options.sort else {})).items()
    ]
    passed = destination.passed_columns(table, scorer, new_columns)
    limit_reader = LimitReader(limits, table) if limits or options.sort else None
    needs = scorer.needs.union(passed.needs, limit_reader.needs if limit_reader else ColumnNeeds())
    scan = Scan(table, needs, rejects)
    writer = destination.writer(table, passed.columns + new_columns, scan.decimal_mark)
    row_format = RowFormat(
        names=scorer.action_set.names,
        decision_index=len(passed.columns),
        added=list(added.types),
        has_each_action=limits.budget is not None,
        has_passed_over=options.supporting and bool(limits),
        only_acted=options.selected,
        is_ranked=options.sort,
    )
    rows_out = WaitingOutput(writer, row_format, limit_reader) if limit_reader else StreamedOutput(writer, row_format)
    decider = RowDecider(
        scorer=scorer,
        passed=passed,
        added=added,
        limits=limit_reader,
        drift=drift,
        row_format=row_format,
        decimal_mark=scan.decimal_mark,
        pack=writer.pack,
        needs=needs,
    )
    for block in backend.done_blocks(decider, table, scan):
        rows_out.add(block.packed)
    rows_out.finish(table.log)
    return rows_out.totals


def _check_drift(drifts: list[Drift], most: float) -> None:
    for drift in drifts:
        if not drift.is_of_scores and drift.is_real and drift.index > most:
            raise GateError(
                f"{mention('--max-drift', format(most, 'g'))}: column {quoted(drift.feature.name)} has a population "
                f"stability index of {drift.index:.2f}. Check the input, or fit again."
            )


# What `predict` does to each block: read it, decide its rows, and pack them with their new columns.


@dataclass(frozen=True, eq=False)
class _InputRows(Batch):
    inputs: ScoringInputs
    passed_on: list[pl.Series]
    limit_cells: LimitCells | None
    file: int


@dataclass(frozen=True, eq=False)
class DecidedBlock:
    packed: PackedRows
    scored: ScoredRows | None  # Until the drift has been measured.


@dataclass(frozen=True, eq=False, kw_only=True)
class RowDecider:
    scorer: TableScorer
    passed: LeadingColumns
    added: AddedColumns
    limits: LimitReader | None  # With them the rows have to wait.
    drift: DriftMeter | None
    row_format: RowFormat
    decimal_mark: str
    pack: Packer
    needs: ColumnNeeds
    callback: None = None

    @property
    def accumulators(self) -> list[Accumulator]:
        return accumulators_of([self.scorer, self.limits]) + ([self.drift] if self.drift else [])

    def read(self, cells: Cells) -> _InputRows:
        inputs, passed_on = self.scorer.read(cells), self.passed.read(cells, self.decimal_mark)
        return _InputRows(inputs, passed_on, self.limits.read(cells) if self.limits else None, cells.origin.index)

    def score(self, rows: _InputRows) -> DecidedBlock:
        scored, totals = self.scorer.score(rows.inputs), Totals(self.row_format.names)
        choice, candidates = scored.valued.choice, scored.valued.candidates
        totals.add(choice.decisions, choice.expected_gain, candidates.spend)
        frame = numbered_frame(rows.passed_on + self._added_columns(rows.inputs, scored.valued))
        if rows.limit_cells:
            data, waiting = packed_frame(frame), WaitingRows(candidates, choice.expected_gain, rows.limit_cells)
        else:
            data, waiting = self.pack(self.row_format.wanted_rows(frame)), None
        return DecidedBlock(PackedRows(data, rows.file, totals, waiting), scored)

    def _added_columns(self, inputs: ScoringInputs, valued: RepricedRows) -> list[pl.Series]:
        best = valued.choice.best
        offered = [best]
        if self.row_format.has_each_action:
            offered = [np.full(len(best), action) for action in range(len(valued.actions))]
        columns = [column for action in offered for column in self.added.of(inputs, valued, action)]
        if self.row_format.has_passed_over:
            columns += self.added.of(inputs, valued, best, is_passed_over=True)
        return columns

    def watch(self, rows: DecidedBlock) -> DecidedBlock:
        if self.drift and rows.scored:
            self.drift.add(rows.scored.matrix, rows.scored.fitted_score)
        return DecidedBlock(rows.packed, None)

    def renumbered(self, rows: DecidedBlock) -> DecidedBlock:
        if not (self.limits and (waiting := rows.packed.waiting)):
            return rows
        waiting = replace(waiting, cells=self.limits.renumbered(waiting.cells))
        return replace(rows, packed=replace(rows.packed, waiting=waiting))


# The columns that `predict` adds to each row.


DECISION_COLUMNS = ("decision", "decision_score", "expected_gain")


def _decision_columns(scores: Scores) -> list[pl.Series]:
    """For DECISION_COLUMNS, before any limit."""
    decision = pl.Series(decide(scores.score).astype(np.int64))
    return [decision, _number_column(scores.score), _number_column(scores.expected_gain)]


class AddedColumns:
    def __init__(self, model: FittedModel, action_set: ActionSet, reasons: int, only_supporting: bool) -> None:
        """`action_set` has the costs in force."""
        self._names, self._shows_probability = action_set.names, model.shows_probability
        self._main_function, self._only_supporting = model.main_function, only_supporting
        self._explainers = [
            Explainer(
                each.scorer, model.features, each.costs, each.training.usual_prices, None if now == each.costs else now
            )
            for each, now in zip(model.actions, action_set.costs, strict=True)
        ]
        self._reasons = min(reasons, max(len(explainer.names) for explainer in self._explainers))
        self.types: dict[str, type[pl.DataType]] = dict.fromkeys(DECISION_COLUMNS, pl.Float64)
        self.types["decision"] = pl.Int64
        if self._shows_probability:
            self.types["probability"] = pl.Float64
        for name, values in self._main_function.extra_columns(np.empty((len(model.features), 0), np.float32)).items():
            self.types[name] = type(pl.Series(values).dtype)
        if self._names.are_given:
            self.types["action"] = pl.String
        if len(action_set) > 1:
            self.types |= {f"gain_{name}": pl.Float64 for name in self._names.actions}
        for rank in range(1, self._reasons + 1):
            self.types |= {f"reason_{rank}": pl.String, f"reason_{rank}_effect": pl.Float64}

    def of(
        self, inputs: ScoringInputs, valued: RepricedRows, action: Array, is_passed_over: bool = False
    ) -> list[pl.Series]:
        """In the order of `types`. They speak of each row's given action, against not acting.

        A limit may pass a row over whatever its score, and its supporting reasons are then those against acting.
        """
        choice = valued.choice
        score = of_action(choice.score, action)
        columns = _decision_columns(Scores(score, of_action(choice.expected_gain, action)))
        if self._shows_probability:
            columns.append(pl.Series(valued.probability_of(action)))
        columns += map(pl.Series, self._main_function.extra_columns(inputs.matrix).values())
        if self._names.are_given:
            columns.append(action_column(self._names, np.where(decide(score), action, NO_ACTION)))
        if len(valued.actions) > 1:
            columns += map(_number_column, choice.expected_gain)
        if not self._reasons:
            return columns
        toward = np.where(decide(score) & (not is_passed_over), 1, -1) if self._only_supporting else None
        return columns + self._reason_columns(inputs, valued, action, toward)

    def _reason_columns(
        self, inputs: ScoringInputs, valued: RepricedRows, action: Array, toward: Array | None
    ) -> list[pl.Series]:
        """A row with fewer reasons leaves the last ones blank."""
        shape = self._reasons, len(action)
        indices, effects = np.zeros(shape, np.intp), np.full(shape, np.nan)
        names: list[str | None] = [None]  # And then each explainer's in turn.
        for number, (explainer, batch) in enumerate(zip(self._explainers, inputs.batches(), strict=True)):
            rows, repricing = action == number, valued.actions[number].repricing
            if rows.any():
                own_rows = batch.take(rows), repricing and repricing.take(rows)
                if toward is None:
                    own_indices, own_effects = largest(explainer.by_column(*own_rows)[1], self._reasons)
                else:
                    own_indices, own_effects = largest(
                        explainer.without_mere_prices(*own_rows), self._reasons, toward[rows]
                    )
                count = len(own_indices)
                indices[:count, rows], effects[:count, rows] = len(names) + own_indices, own_effects
            names += explainer.names
        indices[np.isnan(effects)] = 0
        pairs = zip(map(pl.Series(names, dtype=pl.String).gather, indices), map(_number_column, effects), strict=True)
        return [column for pair in pairs for column in pair]


def _number_column(values: Array) -> pl.Series:
    return pl.Series(values + 0.0, nan_to_null=True)  # Adding 0 turns -0.0 into 0.0.
