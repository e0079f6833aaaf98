"""Writing decided rows: at once, or when a limit has seen them all."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import polars as pl

from edcli.log import Log
from edcli.numerics.arrays import Array, drain_rows
from edcli.scoring.decide import Rationing, decide
from edcli.scoring.limits import Limits
from edcli.tables.frame_shelf import FrameShelf, frame_bytes
from edcli.tables.row_writers import RowWriter
from edcli.words import figure
from edcli.workflows.decision_columns import decision_column
from edcli.workflows.table_scorer import ScoredRows


@dataclass(frozen=True)
class RowFormat:
    decision_place: int
    only_acted: bool


class RowOutput(ABC):
    def __init__(self, writer: RowWriter, row_format: RowFormat) -> None:
        self._writer, self._format = writer, row_format
        self.rows = self.acted = 0

    @abstractmethod
    def pack(self, frame: pl.DataFrame) -> bytes:
        """The slow part of adding a block. It may run on any thread."""

    @abstractmethod
    def add(self, packed: bytes, scored: ScoredRows) -> None: ...

    def finish(self, log: Log) -> None:
        self._writer.finish()

    def _pack_decided(self, frame: pl.DataFrame) -> bytes:
        if self._format.only_acted:
            frame = frame.filter(frame.to_series(self._format.decision_place) == 1)
        return self._writer.pack(frame)

    def _write(self, packed: bytes, acted: Array) -> None:
        acted_rows = int(acted.sum())
        self._writer.write(packed, acted_rows if self._format.only_acted else len(acted))
        self.rows += len(acted)
        self.acted += acted_rows


class StreamedOutput(RowOutput):
    def pack(self, frame: pl.DataFrame) -> bytes:
        return self._pack_decided(frame)

    def add(self, packed: bytes, scored: ScoredRows) -> None:
        self._write(packed, decide(scored.scores.score))


class RationedOutput(RowOutput):
    """The rows wait on disk, and only a few numbers for each stay in memory."""

    def __init__(self, writer: RowWriter, row_format: RowFormat, limits: Limits) -> None:
        super().__init__(writer, row_format)
        self._limits, self._waiting = limits, FrameShelf()
        self._scores: list[Array] = []
        self._expected_gains: list[Array] = []
        self._spends: list[Array] = []

    def pack(self, frame: pl.DataFrame) -> bytes:
        return frame_bytes(frame)

    def add(self, packed: bytes, scored: ScoredRows) -> None:
        self._waiting.put(packed)
        self._scores.append(scored.scores.score)
        self._expected_gains.append(scored.ranked_gain)
        self._spends.append(scored.spend)

    def finish(self, log: Log) -> None:
        score, expected_gain, spend = map(drain_rows, (self._scores, self._expected_gains, self._spends))
        acted = decide(score, Rationing(self._limits, expected_gain, spend))
        for frame in self._waiting.frames():
            in_frame = acted[self.rows : self.rows + frame.height]
            decided = frame.with_columns(decision_column(in_frame).alias(str(self._format.decision_place)))
            self._write(self._pack_decided(decided), in_frame)
        super().finish(log)
        spending = f" It expects to spend {figure(spend[acted].sum())}." if len(spend) else ""
        log.note(f"The limit keeps {self.acted:,} of the {decide(score).sum():,} rows worth acting on.{spending}")
