"""`edcli predict`: deciding on each row of a table, block by block.

`RowDecider` reads a block, scores it, and packs its rows with the `_AddedColumns`. The bytes then go straight to a
`Destination`. Under a limit, a trial or --sort they stay in `_WaitingRows` first, until every row has been scored.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from edcli import parallel
from edcli.arrays import Array, drain_rows, join_rows, row_spans
from edcli.batches import Accumulator, Batch, BatchStore, SpillFile, accumulators_of, concatenate
from edcli.commands.history import model_table, related_data
from edcli.commands.inputs import Backend, main_data, open_backend, paths_of, prepare_to_score
from edcli.commands.overwrite import check_is_not_training_file, check_replaceable
from edcli.commands.predict_output import Destination, FileDestination, FolderDestination, LeadingColumns
from edcli.costs.bind import read_named_costs, typed_new_costs
from edcli.costs.expression import number_or_share
from edcli.costs.spec import ActionNames, ActionSet
from edcli.data.duplicates import fingerprints
from edcli.errors import GateError, UsageError
from edcli.features.drift import Drift, DriftMeter, drift_warning
from edcli.io.atomic import names_a_folder
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.files import Data, DataFiles
from edcli.io.paths import check_output_folder, check_outputs
from edcli.io.scan import Rejects, Scan
from edcli.io.table import Table
from edcli.io.write import (
    POSITION,
    OutputColumn,
    Packer,
    numbered_frame,
    packed_frame,
    sorted_by_position,
    unpacked_frame,
)
from edcli.log import Caller, Log
from edcli.models.file import open_model
from edcli.models.model import FittedModel
from edcli.models.reasons import Explainer, largest
from edcli.models.scores import decide, of_action
from edcli.options import PredictOptions
from edcli.policy.holdout import Draw, Trial, draw, trial_in_words
from edcli.policy.limits import Allocation, CandidateRows, LimitCells, LimitReader, Limits, queue_order
from edcli.policy.scoring import RepricedRows, ScoredRows, ScoringInputs, TableScorer
from edcli.text import counted, figure, mention, quoted

DECISION_COLUMNS = ("decision", "decision_score", "expected_gain")
# A column matters if its importance is this share of the most important one's.
_LEAST_IMPORTANCE = 0.1


@dataclass(frozen=True)
class Prediction:
    """What a run of `predict` found, besides the rows that it wrote."""

    totals: Totals
    drifted: list[str]  # The features that have moved alarmingly, and `decision_score` if it has.
    data: Data  # What the model read, with any made columns.


def predict(
    options: PredictOptions, caller: Caller, destination: Destination | None = None, watches_drift: bool = True
) -> Prediction:
    """Write the rows with their decisions, to -o or to another destination. A file appears only if all gates pass."""
    data, limits = main_data(options.data, options), Limits(options.top, options.budget, options.per)
    max_drift = None if options.max_drift is None else number_or_share(options.max_drift, "--max-drift")
    trial = Trial.as_typed(options.holdout, options.explore, options.seed)
    _check_options(options, limits, max_drift)
    inputs = paths_of(options.model, data, *related_data(options, data))
    if destination is None:
        destination = _file_destination(options, data, inputs)
    else:
        check_outputs({"--rejects": options.rejects}, inputs)

    model = open_model(options.model).model
    if options.cluster or not model.horizon:  # A log has few numbers, and so gains little from compiled loops.
        prepare_to_score(data, options.cluster, caller)
    check_is_not_training_file(options.output, model)
    check_replaceable({"-o": (options.output, "scored rows"), "--rejects": (options.rejects, "rejected rows")})
    drift = model.drift_meter() if watches_drift else None
    data = data.as_saved(model.saved_dialect, model.levels_by_column)
    if model.horizon and destination.keeps_files_apart:
        raise UsageError(f"{mention('-o', options.output)}: a log gives one list, whatever its files. Name a file.")
    if destination.is_stream and not (limits or trial or options.sort or model.history):
        data = data.streaming([column.name for column in model.columns])
    with (
        parallel.using(options.threads),
        model_table(model, data, options, caller) as data,
        open_backend(options.cluster, data) as backend,
        destination.open(),
    ):
        with data.open(caller, destination.is_for_spreadsheet) as (table, rejects):
            decider, scan = _set_up(options, limits, trial, model, drift, table, rejects, destination)
            totals = _write_rows(decider, model, table, scan, backend, destination)

        decider.scorer.report(caller)
        for caveat in model.treatment.caveats if model.treatment else ():
            caller.note(f"In training: {caveat}")
        drifts = drift.result() if drift else []
        if max_drift is None:
            _check_none_is_broken(drifts, model)
        if warning := drift_warning(drifts):
            caller.warn(warning)
        if max_drift is not None:
            _check_drift(drifts, max_drift)
        caller.gate()
    caller.note(totals.in_words(model.action_set.names))
    return Prediction(totals, [found.feature.name for found in drifts if found.is_alarming], data)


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
    """Return the destination for -o, after checking that it can be written and would destroy nothing."""
    other_outputs = {"--rejects": options.rejects}
    if isinstance(data, DataFiles) and names_a_folder(options.output):
        check_output_folder(options.output, data.files, inputs, other_outputs)
        check_outputs(other_outputs, inputs)
        return FolderDestination(options.output, data.files, options.keep, options.spreadsheet)
    check_outputs({"-o": options.output} | other_outputs, inputs)
    return FileDestination(options.output, options.keep, options.spreadsheet)


def _set_up(
    options: PredictOptions,
    limits: Limits,
    trial: Trial | None,
    model: FittedModel,
    drift: DriftMeter | None,
    table: Table,
    rejects: Rejects | None,
    destination: Destination,
) -> tuple[RowDecider, Scan]:
    """Find the columns to read and to write, and start the scan and the destination."""
    new_costs = read_named_costs(typed_new_costs(options), table)
    scorer = TableScorer(
        model, table, new_costs, has_budget=limits.budget is not None, checks="all" if drift else "each row"
    )
    if limits and model.action_set.first.has_weights_in(table.get):
        table.log.note("The limits count each row once, whatever its weight. Those of evaluate count the weights.")
    if trial and (cuts := ["--selected"] * options.selected + ["--keep"] * bool(options.keep)):
        table.log.note(
            "To judge the test you will need every row, with the model's columns. The same command without "
            f"{' and '.join(map(mention, cuts))} writes them, with the same draw."
        )
    added = _AddedColumns(model, scorer.action_set, options, limits, has_trial=trial is not None)
    leading = destination.leading_columns(table, scorer, added.columns)
    limit_reader = LimitReader(limits, table) if limits or trial or options.sort else None
    needs = scorer.needs.union(leading.needs, limit_reader.needs if limit_reader else ColumnNeeds())
    scan = Scan(table, needs, rejects)
    decider = RowDecider(
        scorer=scorer,
        leading=leading,
        added=added,
        limit_reader=limit_reader,
        trial=trial,
        drift=drift,
        only_acted=options.selected,
        decimal_mark=scan.decimal_mark,
        pack=destination.start(table, leading.columns + added.columns, scan.decimal_mark),
        needs=needs,
    )
    return decider, scan


def _write_rows(
    decider: RowDecider, model: FittedModel, table: Table, scan: Scan, backend: Backend, destination: Destination
) -> Totals:
    """Decide every block, and write it at once or, if the rows have to wait, after the last."""
    totals = Totals(np.zeros(len(decider.scorer.action_set), int))
    waiting = _WaitingRows(decider, model, decider.limit_reader, destination) if decider.limit_reader else None
    for block in backend.process_blocks(decider, table, scan):
        if waiting:
            waiting.add(block)
        else:
            destination.write(block.packed, block.file)
            totals.merge(block.totals)
    if waiting:
        waiting.write(totals, table.log)
    destination.finish()
    return totals


def _check_none_is_broken(drifts: list[Drift], model: FittedModel) -> None:
    """Stop if a column that matters is broken, since nearly every decision would then be wrong."""
    rankings = [action.training.influences for action in model.actions]
    mattering = {
        each.name
        for ranked in rankings
        for each in ranked
        if each.importance > _LEAST_IMPORTANCE * ranked[0].importance
    }
    for drift in drifts:
        if drift.how_broken and drift.feature.name in mattering:
            raise GateError(
                f"Column {quoted(drift.feature.name)} is {drift.how_broken}, and the decisions depend on it. Check "
                f"the export, or fit again. To score it as it is, set your own limit with "
                f"{mention('--max-drift', '100')}."
            )


def _check_drift(drifts: list[Drift], max_drift: float) -> None:
    """Fail the gate of --max-drift if a feature has moved by more than that, and not by chance."""
    for drift in drifts:
        if not drift.is_of_scores and drift.is_real and drift.index > max_drift:
            raise GateError(
                f"{mention('--max-drift', format(max_drift, 'g'))}: column {quoted(drift.feature.name)} has a "
                f"population stability index of {drift.index:.2f}. Check the input, or fit again."
            )


@dataclass(eq=False)
class Totals:
    """How many rows were scored and acted on, and what the model expects of them."""

    rows_by_action: Array
    rows: int = 0
    expected_profit: float = 0.0
    expected_spend: float | None = None

    @staticmethod
    def of(acted: Array, expected_gain: Array, spend: Array | None) -> Totals:
        """Add up some decisions. The arrays have shape (actions, rows)."""
        expected_spend = None if spend is None else float(spend[acted].sum())
        return Totals(acted.sum(axis=1), acted.shape[1], float(expected_gain[acted].sum()), expected_spend)

    @property
    def acted(self) -> int:
        return int(self.rows_by_action.sum())

    def merge(self, later: Totals) -> None:
        self.rows += later.rows
        self.rows_by_action += later.rows_by_action
        self.expected_profit += later.expected_profit
        if later.expected_spend is not None:
            self.expected_spend = (self.expected_spend or 0.0) + later.expected_spend

    def in_words(self, names: ActionNames) -> str:
        summary = f"Scored {counted(self.rows, 'row')}; act on {self.acted:,}"
        if len(self.rows_by_action) > 1:
            by_action = zip(names.actions, self.rows_by_action, strict=True)
            summary += f" ({', '.join(f'{name} {rows:,}' for name, rows in by_action)})"
        if not self.acted:
            return f"{summary}."
        spend = "" if self.expected_spend is None else f" to spend {figure(self.expected_spend)}, and"
        return f"{summary}. It expects{spend} a profit of {figure(self.expected_profit)}."


# Deciding one block


@dataclass(frozen=True, eq=False)
class _ReadBlock(Batch):
    inputs: ScoringInputs
    leading_cells: list[pl.Series]
    limit_cells: LimitCells | None
    file: int  # The index of the input file.


class _LimitInputs(NamedTuple):
    """What a limit or a ranking needs to know of a block's rows."""

    candidates: CandidateRows
    expected_gain: Array  # (actions, rows)
    cells: LimitCells
    fingerprint: Array | None  # Only for a trial.


@dataclass(frozen=True, eq=False)
class _DecidedBlock:
    packed: bytes  # Ready for the destination or, if the rows have to wait, a packed frame.
    file: int
    totals: Totals  # Before any limit.
    limit_inputs: _LimitInputs | None  # Only if the rows have to wait.
    scored: ScoredRows | None  # Only until the drift has been measured.


@dataclass(frozen=True, eq=False, kw_only=True)
class RowDecider:
    """The `BlockWork` of `predict`: it reads a block, decides its rows, and packs them with their new columns."""

    scorer: TableScorer
    leading: LeadingColumns
    added: _AddedColumns
    limit_reader: LimitReader | None  # With one, the rows have to wait.
    trial: Trial | None
    drift: DriftMeter | None
    only_acted: bool
    decimal_mark: str
    pack: Packer
    needs: ColumnNeeds
    callback: None = None

    @property
    def accumulators(self) -> list[Accumulator]:
        return accumulators_of([self.scorer, self.limit_reader]) + ([self.drift] if self.drift else [])

    def read(self, cells: Cells) -> _ReadBlock:
        inputs, leading_cells = self.scorer.read(cells), self.leading.read(cells, self.decimal_mark)
        limit_cells = self.limit_reader.read(cells) if self.limit_reader else None
        return _ReadBlock(inputs, leading_cells, limit_cells, cells.origin.index)

    def score(self, rows: _ReadBlock) -> _DecidedBlock:
        scored = self.scorer.score(rows.inputs)
        choice, candidates = scored.in_force.choice, scored.in_force.candidates
        totals = Totals.of(choice.decisions, choice.expected_gain, candidates.spend)
        frame = numbered_frame(rows.leading_cells + self.added.before_limits(rows.inputs, scored.in_force))
        if rows.limit_cells:
            fingerprint = fingerprints(scored.matrix, np.zeros(totals.rows)) if self.trial else None
            limit_inputs = _LimitInputs(candidates, choice.expected_gain, rows.limit_cells, fingerprint)
            return _DecidedBlock(packed_frame(frame), rows.file, totals, limit_inputs, scored)
        return _DecidedBlock(self.pack(self.selected(frame)), rows.file, totals, None, scored)

    def selected(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the rows that are to be written: all, or under --selected those that are acted on."""
        decision = frame.to_series(len(self.leading.columns))
        return frame.filter(decision == 1) if self.only_acted else frame

    def watch(self, rows: _DecidedBlock) -> _DecidedBlock:
        if self.drift and rows.scored:
            self.drift.add(rows.scored.matrix, rows.scored.fitted_score)
        return replace(rows, scored=None)

    def renumbered(self, rows: _DecidedBlock) -> _DecidedBlock:
        if not (self.limit_reader and rows.limit_inputs):
            return rows
        cells = self.limit_reader.renumbered(rows.limit_inputs.cells)
        return replace(rows, limit_inputs=rows.limit_inputs._replace(cells=cells))


class _AddedColumns:
    """The columns that `predict` adds to each row. They describe one action, against not acting.

    Which action that is may depend on the limits, so a row that waits for them has several versions of the columns.
    A budget may give it any action, so there is then a version for each. Any limit may pass it over whatever its score,
    so under --supporting there is one more, last, with the reasons against acting.
    """

    def __init__(
        self, model: FittedModel, action_set: ActionSet, options: PredictOptions, limits: Limits, has_trial: bool
    ) -> None:
        """`action_set` has the costs in force."""
        self._names, self._shows_probability = action_set.names, model.shows_probability
        self._main_function, self._only_supporting = model.main_function, options.supporting
        self._has_each_action, self._has_trial = limits.budget is not None, has_trial
        self._is_rule = bool(model.trees)
        self._vocabularies = {each.name: each.vocabulary for each in model.columns if each.vocabulary}
        self._has_passed_over = options.supporting and bool(limits)
        self._explainers = []
        for action, costs in zip(model.actions, action_set.costs, strict=True):
            usual_prices, new_costs = action.training.usual_prices, None if costs == action.costs else costs
            self._explainers.append(Explainer(action.scorer, model.features, action.costs, usual_prices, new_costs))
        self._reasons = min(options.reasons or 0, max(len(explainer.names) for explainer in self._explainers))
        self._types = self._column_types(len(model.features))
        self.has_rank = options.sort
        # These are in no version, since only all the rows together tell them.
        last: dict[str, type[pl.DataType]] = {"planned": pl.Int64, "propensity": pl.Float64} if has_trial else {}
        last |= {"best_action": pl.String} if has_trial and len(action_set) > 1 else {}
        last |= {"rank": pl.Int64} if self.has_rank else {}
        self.columns = [
            OutputColumn(options.prefix + name, options.prefix + name, dtype, holds_codes=True)
            for name, dtype in (self._types | last).items()
        ]

    def _column_types(self, features: int) -> dict[str, type[pl.DataType]]:
        types: dict[str, type[pl.DataType]] = dict.fromkeys(DECISION_COLUMNS, pl.Float64)
        types["decision"] = pl.Int64
        if self._shows_probability:
            types["probability"] = pl.Float64
        for name, values in self._main_function.extra_columns(np.empty((features, 0), np.float32)).items():
            types[name] = type(pl.Series(values).dtype)
        if self._names.are_given:
            types["action"] = pl.String
        if len(self._names.actions) > 1:
            types |= {f"gain_{name}": pl.Float64 for name in self._names.actions}
        for rank in range(1, self._reasons + 1):
            types |= {f"reason_{rank}": pl.String, f"reason_{rank}_effect": pl.Float64}
        return types

    def before_limits(self, inputs: ScoringInputs, repriced: RepricedRows) -> list[pl.Series]:
        """Return the columns of every version in turn. Without limits there is one, for each row's best action."""
        best = repriced.choice.best
        actions = [best]
        if self._has_each_action:
            actions = [np.full(len(best), action) for action in range(len(repriced.actions))]
        columns = [column for action in actions for column in self._version(inputs, repriced, action)]
        if self._has_passed_over:
            columns += self._version(inputs, repriced, best, is_passed_over=True)
        return columns

    def after_limits(self, columns: list[pl.Series], rows: Draw) -> list[pl.Series]:
        """Pick each row's version from the columns of `before_limits`, and set its final decision."""
        action, is_acted, width = rows.action, rows.is_acted, len(self._types)
        versions = [columns[start : start + width] for start in range(0, len(columns), width)]
        picked = dict(zip(self._types, versions[0], strict=True))

        def pick(version: list[pl.Series], mask: Array) -> None:
            for name, column in zip(self._types, version, strict=True):
                picked[name] = column.zip_with(pl.Series(mask), picked[name])

        if self._has_each_action:
            for index in range(1, len(self._names.actions)):
                pick(versions[index], action == index)
        if self._has_passed_over:
            pick(versions[-1], ~rows.is_planned)
        picked["decision"] = pl.Series(is_acted).cast(pl.Int64)
        if self._names.are_given:
            picked["action"] = self._action_column(action, is_acted)
        if self._has_trial:
            picked |= {"planned": pl.Series(rows.is_planned).cast(pl.Int64), "propensity": pl.Series(rows.propensity)}
            if len(self._names.actions) > 1:
                picked["best_action"] = pl.Series(self._names.actions).gather(action)
        return list(picked.values())

    def _version(
        self, inputs: ScoringInputs, repriced: RepricedRows, action: Array, is_passed_over: bool = False
    ) -> list[pl.Series]:
        """Return the columns for each row's given action, in the order of `_column_types`."""
        choice = repriced.choice
        score, expected_gain = of_action(choice.score, action), of_action(choice.expected_gain, action)
        is_acted = decide(score)
        columns = [pl.Series(is_acted.astype(np.int64)), _number_column(score), _number_column(expected_gain)]
        if self._shows_probability:
            columns.append(pl.Series(repriced.probability_of(action)))
        columns += map(pl.Series, self._main_function.extra_columns(inputs.matrix).values())
        if self._names.are_given:
            columns.append(self._action_column(action, is_acted))
        if len(self._names.actions) > 1:
            columns += map(_number_column, choice.expected_gain)
        if self._reasons:
            toward = np.where(is_acted & (not is_passed_over), 1, -1) if self._only_supporting else None
            columns += self._reason_columns(inputs, repriced, action, toward)
        return columns

    def _action_column(self, action: Array, is_acted: Array) -> pl.Series:
        return pl.Series([self._names.otherwise, *self._names.actions]).gather(np.where(is_acted, action + 1, 0))

    def _reason_columns(
        self, inputs: ScoringInputs, repriced: RepricedRows, action: Array, toward: Array | None
    ) -> list[pl.Series]:
        """Return a name and an effect for each reason. A row with fewer reasons leaves the last ones blank.

        With `toward`, which is 1 or -1 for each row, only effects of that sign count.
        """
        shape = self._reasons, len(action)
        indices, effects = np.zeros(shape, np.intp), np.full(shape, np.nan)
        names: list[str | None] = [None]  # The blank comes first, and then the names of each explainer in turn.
        for number, (explainer, batch) in enumerate(zip(self._explainers, inputs.batches(), strict=True)):
            rows, repricing = action == number, repriced.actions[number].repricing
            if rows.any():
                explained = batch.take(rows), repricing and repricing.take(rows)
                if toward is None:
                    found, values = largest(explainer.by_column(*explained)[1], self._reasons)
                else:
                    found, values = largest(explainer.learned_contributions(*explained), self._reasons, toward[rows])
                indices[: len(found), rows], effects[: len(found), rows] = len(names) + found, values
            names += explainer.names
        if self._is_rule:  # A column that it did not ask about is no reason.
            effects[effects == 0] = np.nan
        indices[np.isnan(effects)] = 0
        reasons = (self._with_words(pl.Series(names, dtype=pl.String).gather(each), inputs) for each in indices)
        return [column for pair in zip(reasons, map(_number_column, effects), strict=True) for column in pair]

    def _with_words(self, reasons: pl.Series, inputs: ScoringInputs) -> pl.Series:
        """Follow the name of a column of free text with the row's words that mattered."""
        for name, vocabulary in self._vocabularies.items():
            if len(rows := (reasons == name).arg_true().to_numpy()):
                words = map(vocabulary.words_behind, inputs.texts[name][rows])
                reasons = reasons.scatter(rows, [f"{name}: {', '.join(each)}" if each else name for each in words])
        return reasons


def _number_column(values: Array) -> pl.Series:
    return pl.Series(values + 0.0, nan_to_null=True)  # Adding 0 turns -0.0 into 0.0.


# Limits, trials and --sort


class _WaitingRows:
    """Rows that cannot be written until all are scored. They wait on disk, with only a few numbers each in memory."""

    def __init__(
        self, decider: RowDecider, model: FittedModel, limit_reader: LimitReader, destination: Destination
    ) -> None:
        self._decider, self._limit_reader, self._destination = decider, limit_reader, destination
        self._bands = [action.training.outcome_bands for action in model.actions]
        self._spill_file = SpillFile()
        # These two are by input file. If all files go to one output, they count as the first.
        self._frames: dict[int, BatchStore[bytes]] = {}
        self._row_counts: Counter[int] = Counter()
        self._candidates: list[CandidateRows] = []
        self._expected_gains, self._fingerprints = BatchStore[Array](), list[Array]()

    def add(self, block: _DecidedBlock) -> None:
        assert block.limit_inputs
        file = block.file if self._destination.keeps_files_apart else 0
        self._frames.setdefault(file, BatchStore(spill_file=self._spill_file)).add(block.packed)
        self._row_counts[file] += block.totals.rows
        self._candidates.append(block.limit_inputs.candidates)
        self._expected_gains.add(block.limit_inputs.expected_gain)
        if block.limit_inputs.fingerprint is not None:
            self._fingerprints.append(block.limit_inputs.fingerprint)
        self._limit_reader.add(block.limit_inputs.cells)

    def write(self, totals: Totals, log: Log) -> None:
        """Apply the limits and any trial, write the rows, and add the decisions to `totals`."""
        allocation = self._limit_reader.allocation(log)
        if not len(allocation.part):
            return
        candidates = concatenate(self._candidates)
        decided = self._decide(allocation, candidates, log)
        acted = decided.is_acted & (decided.action == np.arange(len(candidates.score))[:, None])
        totals.merge(Totals.of(acted, join_rows(self._expected_gains), candidates.spend))

        queue = None
        if self._decider.added.has_rank:
            queue = queue_order(candidates, decided.action, decided.is_acted, allocation.part)
        for file, rows in zip(self._frames, row_spans(list(self._row_counts.values())), strict=True):
            if queue is None:
                frames = self._final_frames(file, decided.take(rows), {})
            else:
                position, rank = queue
                # The sort wants each output's positions to run from 0 without a break.
                in_file = position if len(self._frames) == 1 else position[rows].argsort().argsort()
                order = {"rank": rank[rows], POSITION: in_file}
                frames = sorted_by_position(self._final_frames(file, decided.take(rows), order))
            for frame in frames:
                self._destination.write(self._decider.pack(frame), file)

    def _decide(self, allocation: Allocation, candidates: CandidateRows, log: Log) -> Draw:
        """Decide all the rows within the limits, and say what those and any trial do."""
        within_limits = allocation.acted_shares(candidates) > 0
        if trial := self._decider.trial:
            decided = draw(trial, allocation, candidates, drain_rows(self._fingerprints), log)
            expected_gain = join_rows(self._expected_gains)
            log.note(trial_in_words(decided, expected_gain, float(expected_gain[within_limits].sum()), self._bands))
        else:
            decided = Draw.as_planned(within_limits, candidates.choice)
        if self._limit_reader.limits:
            kept, worth_acting = decided.is_planned.sum(), candidates.choice.decisions.sum()
            log.note(f"The limit keeps {kept:,} of the {worth_acting:,} rows worth acting on.")
        return decided

    def _final_frames(self, file: int, decided: Draw, more_columns: dict[str, Array]) -> Iterator[pl.DataFrame]:
        """Read one file's rows back, with their final decisions. The arguments are for that file's rows."""
        start, first_added = 0, len(self._decider.leading.columns)
        for frame in map(unpacked_frame, self._frames[file]):
            rows, start = slice(start, start + frame.height), start + frame.height
            columns = frame.get_columns()
            added = self._decider.added.after_limits(columns[first_added:], decided.take(rows))
            more = (pl.Series(name, values[rows]).cast(pl.Int64) for name, values in more_columns.items())
            yield self._decider.selected(numbered_frame(columns[:first_added] + added).with_columns(more))
