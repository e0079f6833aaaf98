"""Writing decided rows: at once, or when a limit has seen them all."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from edcli.log import Log
from edcli.numerics.arrays import Array, drain_rows
from edcli.numerics.shelf import Shelf
from edcli.scoring.decide import Rationing, decide
from edcli.scoring.limits import Limits
from edcli.tables.output import Output
from edcli.tables.writer import CsvWriter
from edcli.words import figure
from edcli.workflows.decision_columns import decision_column
from edcli.workflows.table_scorer import ScoredRows


@dataclass(frozen=True)
class RowFormat:
    """The frames that it takes have their columns named by place, since users' names may clash."""

    writer: CsvWriter
    header: list[str]
    decision_place: int
    only_acted: bool

    def csv(self, frame: pl.DataFrame) -> bytes:
        if self.only_acted:
            frame = frame.filter(frame.to_series(self.decision_place) == 1)
        return self.writer.rows(frame)


class RowOutput(ABC):
    def __init__(self, output: Output, row_format: RowFormat) -> None:
        self._output, self._format = output, row_format
        self._header = row_format.writer.header(row_format.header)
        self.rows = self.acted = 0

    @abstractmethod
    def pack(self, frame: pl.DataFrame) -> bytes:
        """The slow part of adding a block. It may run on any thread."""

    @abstractmethod
    def add(self, packed: bytes, scored: ScoredRows) -> None: ...

    def finish(self, log: Log) -> None:
        self._write(b"")

    def _write(self, csv: bytes) -> None:
        """The header waits for the first rows, so that a file that fails at once writes nothing."""
        self._output.write(self._header)
        self._header = b""
        self._output.write(csv)


class StreamedOutput(RowOutput):
    def pack(self, frame: pl.DataFrame) -> bytes:
        return self._format.csv(frame)

    def add(self, packed: bytes, scored: ScoredRows) -> None:
        self._write(packed)
        self.rows += len(scored.scores.score)
        self.acted += int(decide(scored.scores.score).sum())


class RationedOutput(RowOutput):
    """The rows wait on disk, and only a few numbers for each stay in memory."""

    def __init__(self, output: Output, row_format: RowFormat, limits: Limits) -> None:
        super().__init__(output, row_format)
        self._limits, self._shelf = limits, Shelf()
        self._waiting: list[Callable[[], Array]] = []
        self._scores: list[Array] = []
        self._expected_gains: list[Array] = []
        self._spends: list[Array] = []

    def pack(self, frame: pl.DataFrame) -> bytes:
        arrow = io.BytesIO()
        frame.write_ipc_stream(arrow, compression="lz4")
        return arrow.getvalue()

    def add(self, packed: bytes, scored: ScoredRows) -> None:
        self._waiting.append(self._shelf.put(np.frombuffer(packed, np.uint8)))
        self._scores.append(scored.scores.score)
        self._expected_gains.append(scored.ranked_gain)
        self._spends.append(scored.spend)

    def finish(self, log: Log) -> None:
        score, expected_gain, spend = map(drain_rows, (self._scores, self._expected_gains, self._spends))
        acted = decide(score, Rationing(self._limits, expected_gain, spend))
        for read_back in self._waiting:
            frame = pl.read_ipc_stream(read_back().tobytes())
            decisions = decision_column(acted[self.rows : self.rows + frame.height])
            self._write(self._format.csv(frame.with_columns(decisions.alias(str(self._format.decision_place)))))
            self.rows += frame.height
        super().finish(log)
        self.acted = int(acted.sum())
        spending = f" It expects to spend {figure(spend[acted].sum())}." if len(spend) else ""
        log.note(f"The limit keeps {self.acted:,} of the {decide(score).sum():,} rows worth acting on.{spending}")
