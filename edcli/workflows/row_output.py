"""Writing decided rows: at once, or when a limit or a ranking has seen them all."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from edcli.costs.names import NO_ACTION, ActionNames
from edcli.log import Log
from edcli.numerics.arrays import Array, join_rows, row_spans
from edcli.numerics.shelf import Shelf
from edcli.numerics.shelved_blocks import ShelvedBlocks
from edcli.scoring.decide import action_taken
from edcli.scoring.rationing import Claims, Rationing, queue_order
from edcli.tables.frame_shelf import FrameShelf
from edcli.tables.reordering import PLACE, in_order
from edcli.tables.row_writers import by_place
from edcli.tables.table_writers import TableWriter
from edcli.words import counted, figure
from edcli.workflows.decision_columns import action_column
from edcli.workflows.limit_reader import LimitCells, LimitReader


@dataclass(frozen=True, kw_only=True)
class RowFormat:
    names: ActionNames
    decision_place: int  # The added columns start here.
    added: list[str]
    # A budget may give a row any of its actions, so a frame then has the added columns once for each.
    has_each_action: bool
    has_passed_over: bool  # Then it has them once more, last, for a row that is not acted on.
    only_acted: bool
    is_ranked: bool

    def wanted_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(frame.to_series(self.decision_place) == 1) if self.only_acted else frame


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
class Candidacy:
    """What a limit or a ranking needs to know of a block's rows."""

    claims: Claims
    expected_gain: Array  # (actions, rows)
    cells: LimitCells


@dataclass(frozen=True, eq=False)
class PackedRows:
    data: bytes  # For the writer or, with a `candidacy`, for a `FrameShelf`.
    file: int  # The place of their input file.
    totals: Totals  # Before any limit.
    candidacy: Candidacy | None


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
        self._limits, self._shelf = limits, Shelf()
        self._waiting: dict[int, FrameShelf] = {}  # By input file. All count as the first if they go to one output.
        self._rows_by_file: Counter[int] = Counter()
        self._claims: list[Claims] = []
        self._expected_gains = ShelvedBlocks[Array]()

    def add(self, rows: PackedRows) -> None:
        assert rows.candidacy
        file = rows.file if self._writer.keeps_files_apart else 0
        self._waiting.setdefault(file, FrameShelf(self._shelf)).put(rows.data)
        self._rows_by_file[file] += rows.totals.rows
        self._claims.append(rows.candidacy.claims)
        self._expected_gains.add(rows.candidacy.expected_gain)
        self._limits.add(rows.candidacy.cells)

    def finish(self, log: Log) -> None:
        claims, self._claims = Claims.joined(self._claims), []
        rationing, wanted = self._limits.rationing(log), 0
        if len(rationing.part):
            wanted = int(claims.choice.decisions.sum())
            self._write_within(rationing, claims)
        super().finish(log)
        if self._limits.limits:
            log.note(f"The limit keeps {self.totals.acted:,} of the {wanted:,} rows worth acting on.")

    def _write_within(self, rationing: Rationing, claims: Claims) -> None:
        acted = rationing.acted_shares(claims) > 0
        self.totals.add(acted, join_rows(self._expected_gains), claims.spend)
        is_acted = np.asarray(acted.any(axis=0))
        shown = np.where(is_acted, action_taken(acted), claims.choice.best) if len(acted) > 1 else claims.choice.best
        queue = queue_order(claims, shown, is_acted, rationing.part) if self._format.is_ranked else None
        for file, rows in zip(self._waiting, row_spans(list(self._rows_by_file.values())), strict=True):
            if queue is None:
                frames = self._frames_with(file, shown[rows], is_acted[rows], {})
            else:
                place, rank = queue
                order = {"rank": rank[rows], PLACE: _among_themselves(place[rows], len(place))}
                frames = in_order(self._frames_with(file, shown[rows], is_acted[rows], order))
            for frame in frames:
                self._writer.write(self._writer.pack(by_place(frame.get_columns())), frame.height, file)

    def _frames_with(
        self, file: int, shown: Array, is_acted: Array, more_columns: dict[str, Array]
    ) -> Iterator[pl.DataFrame]:
        """The arrays are for that file's rows."""
        start = 0
        for frame in self._waiting[file].frames():
            span, start = slice(start, start + frame.height), start + frame.height
            more = (pl.Series(name, values[span]).cast(pl.Int64) for name, values in more_columns.items())
            yield self._format.wanted_rows(self._decided(frame, shown[span], is_acted[span]).with_columns(more))

    def _decided(self, frame: pl.DataFrame, shown: Array, is_acted: Array) -> pl.DataFrame:
        """With the columns of each row's shown action, and the decision that the limits leave."""
        names, added_names, first = self._format.names, self._format.added, self._format.decision_place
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
        return by_place([*passed_on, *added.values()])


def _among_themselves(places: Array, all_rows: int) -> Array:
    """From 0 and without gaps, in the same order."""
    return places if len(places) == all_rows else places.argsort().argsort()
