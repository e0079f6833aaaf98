"""The input's columns that `predict` passes on."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import polars as pl

from edcli.arrays import Array, join_rows, row_spans
from edcli.batches import Batch, BatchStore, SpillFile, concatenate
from edcli.costs.spec import NO_ACTION, ActionNames
from edcli.errors import DataError, Log
from edcli.io.atomic import Output, OutputFolder, descriptor_of, is_device_or_pipe, open_output, open_output_folder
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.paths import DataPath
from edcli.io.table import Table, find_all
from edcli.io.write import (
    POSITION,
    CsvWriter,
    FolderWriter,
    FrameWriter,
    JoiningWriter,
    OutputColumn,
    OutputFormat,
    TableWriter,
    in_order,
    numbered_frame,
    output_format,
    output_names,
    row_writer,
    unpacked_frame,
)
from edcli.models.scores import action_taken
from edcli.policy.limits import Allocation, CandidateRows, LimitCells, LimitReader, queue_order
from edcli.policy.scoring import TableScorer
from edcli.text import counted, figure, mention, quoted

# A number with a fraction or with thousands, by its decimal mark. Dates and addresses with dots do not match.
_WITH_MARKS = {
    mark: (
        rf"^[^\w.,]{{0,3}}((\d*|\d{{1,3}}([{group} ]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        rf"|[1-9]\d{{0,2}}([{group}]\d{{3}}){{1,2}})[^\w.,]{{0,3}}$"
    )
    for mark, group in ((".", ","), (",", "."))
}


class PassedColumns:
    """Cells stay as they are, except that one output has one decimal mark, and that Parquet has types."""

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        numbers: Collection[str],
        categories: Collection[str],
        keeps_types: bool,
    ) -> None:
        """`numbers` and `categories` are the columns that the model reads as such."""
        self._numbers, self._categories = numbers, categories
        self._kept_types = {name: dtype for name, dtype in table.types.items() if keeps_types and dtype != pl.String}
        self._made_numbers = set(numbers).difference(self._kept_types) if keeps_types else set()
        stated_texts = {name for name, dtype in table.types.items() if dtype == pl.String}.difference(numbers)
        codes = stated_texts.union(categories)
        self.columns = [
            OutputColumn(name, table.as_written[name], self._type_of(name), holds_codes=name in codes) for name in names
        ]
        self.needs = ColumnNeeds.of(texts=(column.name for column in self.columns if column.dtype == pl.String))

    def _type_of(self, name: str) -> pl.DataType | type[pl.DataType]:
        return self._kept_types.get(name, pl.Float64 if name in self._made_numbers else pl.String)

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]:
        marks = cells.conventions.decimal_marks
        if marks.usual is None and marks.separator != "," and cells.block.may_have_commas():
            cells.look_for_decimal_marks()
        return [self._read_column(cells, column, decimal_mark) for column in self.columns]

    def _read_column(self, cells: Cells, column: OutputColumn, decimal_mark: str) -> pl.Series:
        name, typed = column.name, cells.block.typed(column.name)
        if name in self._kept_types:
            return pl.repeat(None, cells.rows, dtype=column.dtype, eager=True) if typed is None else typed
        if name in self._made_numbers:
            return pl.Series(cells.numbers(name, may_be_open_ended=True), nan_to_null=True)
        texts = cells.columns[name]
        if typed is not None and typed.dtype.is_numeric():
            return texts if decimal_mark == "." else _with_other_mark(texts)
        respelled = self._respelled(cells, name, decimal_mark)
        if respelled is not texts and not respelled.equals(texts):
            cells.origin.log.note(
                f"Some numbers are written with '{decimal_mark}', so that the output has one decimal mark."
            )
        return respelled

    def _respelled(self, cells: Cells, name: str, decimal_mark: str) -> pl.Series:
        marks, texts = cells.conventions.decimal_marks, cells.columns[name]
        mark = marks.of(name)
        if mark is None or mark == decimal_mark or name in self._categories:
            return texts
        if name in self._numbers:
            return _with_other_mark(texts)
        # Where a column differs from its own file, or has commas between commas, it may hold versions or lists.
        if mark != marks.usual or (mark == marks.separator and not cells.origin.is_sheet):
            return texts
        return _with_other_mark(texts).zip_with(texts.str.contains(_WITH_MARKS[mark]).fill_null(False), texts)


def _with_other_mark(texts: pl.Series) -> pl.Series:
    """Only before a digit, so that `Fr. 5` stays as it is."""
    marks, other_marks = ([mark + digit for mark in pair for digit in "0123456789"] for pair in (".,", ",."))
    return texts.str.replace_many(marks, other_marks)


# Where the rows of `predict` go: to a file or a folder with the input's cells, or back to a caller.


class LeadingColumns(Protocol):
    """Those that stand before the new ones."""

    columns: list[OutputColumn]
    needs: ColumnNeeds

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]: ...


class Destination(ABC):
    is_for_spreadsheet = False

    @property
    def is_stream(self) -> bool:
        """Then someone may be waiting for each row."""
        return False

    def open(self) -> AbstractContextManager[None]:
        """The rows count only if this block ends well."""
        return nullcontext()

    @abstractmethod
    def passed_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns: ...

    @abstractmethod
    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> TableWriter: ...


class _WrittenDestination(Destination):
    def __init__(self, path: str, keep: Sequence[str] = (), is_for_spreadsheet: bool = False) -> None:
        self._path, self._keep, self.is_for_spreadsheet = path, keep, is_for_spreadsheet

    def passed_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        names = find_all(table, self._keep, "--keep", in_every_file=False) or tuple(table.names)
        _check_no_clash(table, names, added)
        keeps_types = self._format_for(table) == "parquet"
        return PassedColumns(table, names, scorer.needs.numbers - scorer.categories, scorer.categories, keeps_types)

    @abstractmethod
    def _format_for(self, table: Table) -> OutputFormat: ...

    def _style(self, table: Table, decimal_mark: str) -> CsvWriter:
        return CsvWriter(table.outline.separator, decimal_mark, self.is_for_spreadsheet)


class FileDestination(_WrittenDestination):
    _output: Output

    @property
    def is_stream(self) -> bool:
        return descriptor_of(self._path) is not None or is_device_or_pipe(self._path)

    @contextmanager
    def open(self) -> Iterator[None]:
        with open_output(self._path) as self._output:
            yield

    def _format_for(self, table: Table) -> OutputFormat:
        return output_format(self._path)

    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> TableWriter:
        return JoiningWriter(row_writer(self._path, self._output, columns, self._style(table, decimal_mark), table.log))


class FolderDestination(_WrittenDestination):
    """One output for each of the input's `files`."""

    _folder: OutputFolder

    def __init__(self, path: str, files: Sequence[DataPath], keep: Sequence[str], is_for_spreadsheet: bool) -> None:
        super().__init__(path, keep, is_for_spreadsheet)
        self._files = files

    @contextmanager
    def open(self) -> Iterator[None]:
        with open_output_folder(self._path) as self._folder:
            yield

    def _format_for(self, table: Table) -> OutputFormat:
        return output_format(output_names(self._files[:1], table.outline.origin)[0])

    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> TableWriter:
        names, style = output_names(self._files, table.outline.origin), self._style(table, decimal_mark)
        return FolderWriter(self._folder, names, columns, style, table.log)


class FrameDestination(Destination):
    """The caller has the input's cells, in types of its own, and needs only to be told which ones to take."""

    _writer: FrameWriter

    def __init__(self, keep: Sequence[str] = ()) -> None:
        self._keep = keep
        self.kept_indices: list[int] = []  # Among the input's columns.

    def passed_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        names = find_all(table, self._keep, "--keep")
        _check_no_clash(table, names, added)
        self.kept_indices = list(map(table.names.index, names))
        return _Positions()

    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> TableWriter:
        self._writer = FrameWriter(columns)
        return JoiningWriter(self._writer)

    def decided(self) -> tuple[pl.Series, pl.DataFrame]:
        """Each row's position in the input, and the new columns."""
        positions, *added = self._writer.frame()
        return positions, pl.DataFrame(added)


class _Positions:
    def __init__(self) -> None:
        self.columns, self.needs = [OutputColumn("position", "position", pl.Int64)], ColumnNeeds()

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]:
        return [pl.Series(cells.lines, dtype=pl.Int64)]


def _check_no_clash(table: Table, passed_on: tuple[str, ...], added: list[OutputColumn]) -> None:
    for column in added:
        clash = table.get(column.name, loosely=False)
        if clash is not None and clash in passed_on:
            raise DataError(
                f"{table.name}: it already has a column {quoted(clash)}. Rename the new columns with "
                f"{mention('--prefix')}, or {mention('leave it out with --keep', in_python='do not keep it')}."
            )


# Writing decided rows: at once, or when a limit or a ranking has seen them all.


@dataclass(frozen=True, kw_only=True)
class RowFormat:
    names: ActionNames
    decision_index: int  # The added columns start here.
    added: list[str]
    # A budget may give a row any of its actions, so a frame then has the added columns once for each.
    has_each_action: bool
    has_passed_over: bool  # Then it has them once more, last, for a row that is not acted on.
    only_acted: bool
    is_ranked: bool

    def wanted_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(frame.to_series(self.decision_index) == 1) if self.only_acted else frame


class Totals:
    def __init__(self, names: ActionNames) -> None:
        self.names = names
        self.rows, self.rows_by_action = 0, np.zeros(len(names.actions), int)
        self.expected_profit = 0.0
        self.expected_spend: float | None = None

    @property
    def acted(self) -> int:
        return int(self.rows_by_action.sum())

    def add(self, acted: Array, expected_gain: Array, spend: Array | None) -> None:
        """The arrays have shape (actions, rows)."""
        self.rows += acted.shape[1]
        self.rows_by_action += acted.sum(axis=1)
        self.expected_profit += float(expected_gain[acted].sum())
        if spend is not None:
            self.expected_spend = (self.expected_spend or 0.0) + float(spend[acted].sum())

    def merge(self, later: Self) -> None:
        self.rows += later.rows
        self.rows_by_action += later.rows_by_action
        self.expected_profit += later.expected_profit
        if later.expected_spend is not None:
            self.expected_spend = (self.expected_spend or 0.0) + later.expected_spend

    def in_words(self) -> str:
        summary = f"Scored {counted(self.rows, 'row')}; act on {self.acted:,}"
        if len(self.rows_by_action) > 1:
            by_action = zip(self.names.actions, self.rows_by_action, strict=True)
            summary += f" ({', '.join(f'{name} {rows:,}' for name, rows in by_action)})"
        if not self.acted:
            return f"{summary}."
        spend = "" if self.expected_spend is None else f" to spend {figure(self.expected_spend)}, and"
        return f"{summary}. It expects{spend} a profit of {figure(self.expected_profit)}."


@dataclass(frozen=True, eq=False)
class WaitingRows(Batch):
    """What a limit or a ranking needs to know of a block's rows."""

    candidates: CandidateRows
    expected_gain: Array  # (actions, rows)
    cells: LimitCells


@dataclass(frozen=True, eq=False)
class PackedRows:
    data: bytes  # For the writer or, with a `waiting`, a packed frame.
    file: int  # The place of their input file.
    totals: Totals  # Before any limit.
    waiting: WaitingRows | None


class RowOutput(ABC):
    def __init__(self, writer: TableWriter, row_format: RowFormat) -> None:
        self._writer, self._format = writer, row_format
        self.totals = Totals(row_format.names)

    @abstractmethod
    def add(self, rows: PackedRows) -> None: ...

    def finish(self, log: Log) -> None:
        self._writer.finish()


class StreamedOutput(RowOutput):
    def add(self, rows: PackedRows) -> None:
        self._writer.write(rows.data, rows.totals.acted if self._format.only_acted else rows.totals.rows, rows.file)
        self.totals.merge(rows.totals)


class WaitingOutput(RowOutput):
    """The rows wait on disk, and only a few numbers for each stay in memory."""

    def __init__(self, writer: TableWriter, row_format: RowFormat, limits: LimitReader) -> None:
        super().__init__(writer, row_format)
        self._limits, self._spill_file = limits, SpillFile()
        self._waiting: dict[
            int, BatchStore[bytes]
        ] = {}  # By input file. All count as the first if they go to one output.
        self._rows_by_file: Counter[int] = Counter()
        self._candidates: list[CandidateRows] = []
        self._expected_gains = BatchStore[Array]()

    def add(self, rows: PackedRows) -> None:
        assert rows.waiting
        file = rows.file if self._writer.keeps_files_apart else 0
        self._waiting.setdefault(file, BatchStore(spill_file=self._spill_file)).add(rows.data)
        self._rows_by_file[file] += rows.totals.rows
        self._candidates.append(rows.waiting.candidates)
        self._expected_gains.add(rows.waiting.expected_gain)
        self._limits.add(rows.waiting.cells)

    def finish(self, log: Log) -> None:
        allocation, wanted = self._limits.allocation(log), 0
        if len(allocation.part):
            candidates = concatenate(self._candidates)
            wanted = int(candidates.choice.decisions.sum())
            self._write_within(allocation, candidates)
        super().finish(log)
        if self._limits.limits:
            log.note(f"The limit keeps {self.totals.acted:,} of the {wanted:,} rows worth acting on.")

    def _write_within(self, allocation: Allocation, candidates: CandidateRows) -> None:
        acted = allocation.acted_shares(candidates) > 0
        self.totals.add(acted, join_rows(self._expected_gains), candidates.spend)
        is_acted = np.asarray(acted.any(axis=0))
        shown = (
            np.where(is_acted, action_taken(acted), candidates.choice.best)
            if len(acted) > 1
            else candidates.choice.best
        )
        queue = queue_order(candidates, shown, is_acted, allocation.part) if self._format.is_ranked else None
        for file, rows in zip(self._waiting, row_spans(list(self._rows_by_file.values())), strict=True):
            if queue is None:
                frames = self._frames_with(file, shown[rows], is_acted[rows], {})
            else:
                index, rank = queue
                order = {"rank": rank[rows], POSITION: _among_themselves(index[rows], len(index))}
                frames = in_order(self._frames_with(file, shown[rows], is_acted[rows], order))
            for frame in frames:
                self._writer.write(self._writer.pack(numbered_frame(frame.get_columns())), frame.height, file)

    def _frames_with(
        self, file: int, shown: Array, is_acted: Array, more_columns: dict[str, Array]
    ) -> Iterator[pl.DataFrame]:
        """The arrays are for that file's rows."""
        start = 0
        for frame in map(unpacked_frame, self._waiting[file]):
            span, start = slice(start, start + frame.height), start + frame.height
            more = (pl.Series(name, values[span]).cast(pl.Int64) for name, values in more_columns.items())
            yield self._format.wanted_rows(self._decided(frame, shown[span], is_acted[span]).with_columns(more))

    def _decided(self, frame: pl.DataFrame, shown: Array, is_acted: Array) -> pl.DataFrame:
        """With the columns of each row's shown action, and the decision that the limits leave."""
        names, added_names, first = self._format.names, self._format.added, self._format.decision_index
        passed_on, offered = frame.get_columns()[:first], frame.get_columns()[first:]
        added = dict(zip(added_names, offered, strict=False))
        for action in range(1, len(names.actions) if self._format.has_each_action else 1):
            for name, own in zip(added_names, offered[action * len(added_names) :], strict=False):
                added[name] = own.zip_with(pl.Series(shown == action), added[name])
        if self._format.has_passed_over:
            for name, own in zip(added_names, offered[-len(added_names) :], strict=True):
                added[name] = own.zip_with(pl.Series(~is_acted), added[name])
        added["decision"] = pl.Series(is_acted).cast(pl.Int64)
        if names.are_given:
            added["action"] = action_column(names, np.where(is_acted, shown, NO_ACTION))
        return numbered_frame([*passed_on, *added.values()])


def _among_themselves(indices: Array, all_rows: int) -> Array:
    """From 0 and without gaps, in the same order."""
    return indices if len(indices) == all_rows else indices.argsort().argsort()


def action_column(names: ActionNames, action: Array) -> pl.Series:
    return pl.Series([names.otherwise, *names.actions]).gather(action - NO_ACTION)
