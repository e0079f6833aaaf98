"""Writing decided rows: at once, or when a limit or a ranking has seen them all."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from edcli.log import Log
from edcli.numerics.arrays import Array, join_rows
from edcli.numerics.shelved_blocks import ShelvedBlocks
from edcli.scoring.decide import decide
from edcli.scoring.rationing import Claims, queue_order
from edcli.tables.frame_shelf import FrameShelf, frame_bytes
from edcli.tables.reordering import PLACE, in_order
from edcli.tables.row_writers import RowWriter, by_place
from edcli.workflows.limit_reader import LimitReader
from edcli.workflows.valuer import ValuedRows


@dataclass(frozen=True)
class RowFormat:
    decision_place: int
    only_acted: bool
    is_ranked: bool


@dataclass
class Totals:
    rows: int = 0
    acted: int = 0
    expected_profit: float = 0.0
    expected_spend: float | None = None

    def add(self, acted: Array, expected_gain: Array, spend: Array | None) -> None:
        self.rows += len(acted)
        self.acted += int(acted.sum())
        self.expected_profit += float(expected_gain[acted].sum())
        if spend is not None:
            self.expected_spend = (self.expected_spend or 0.0) + float(spend[acted].sum())


class RowOutput(ABC):
    def __init__(self, writer: RowWriter, row_format: RowFormat) -> None:
        self._writer, self._format = writer, row_format
        self.totals = Totals()

    @abstractmethod
    def pack(self, frame: pl.DataFrame) -> bytes:
        """The slow part of adding a block. It may run on any thread."""

    @abstractmethod
    def add(self, packed: bytes, valued: ValuedRows) -> None: ...

    def finish(self, log: Log) -> None:
        self._writer.finish()

    def _wanted(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.filter(frame.to_series(self._format.decision_place) == 1) if self._format.only_acted else frame


class StreamedOutput(RowOutput):
    def pack(self, frame: pl.DataFrame) -> bytes:
        return self._writer.pack(self._wanted(frame))

    def add(self, packed: bytes, valued: ValuedRows) -> None:
        acted = decide(valued.scores.score)
        self._writer.write(packed, int(acted.sum()) if self._format.only_acted else len(acted))
        self.totals.add(acted, valued.scores.expected_gain, valued.claims.spend)


class WaitingOutput(RowOutput):
    """The rows wait on disk, and only a few numbers for each stay in memory."""

    def __init__(self, writer: RowWriter, row_format: RowFormat, limits: LimitReader) -> None:
        super().__init__(writer, row_format)
        self._limits, self._waiting = limits, FrameShelf()
        self._claims: list[Claims] = []
        self._expected_gains = ShelvedBlocks[Array]()

    def pack(self, frame: pl.DataFrame) -> bytes:
        return frame_bytes(frame)

    def add(self, packed: bytes, valued: ValuedRows) -> None:
        self._waiting.put(packed)
        self._claims.append(valued.claims)
        self._expected_gains.add(valued.scores.expected_gain)

    def finish(self, log: Log) -> None:
        claims, self._claims = Claims.joined(self._claims), []
        rationing = self._limits.rationing(log)
        acted = rationing.acted_shares(claims) > 0
        self.totals.add(acted, join_rows(self._expected_gains), claims.spend)
        new_columns = {str(self._format.decision_place): acted}
        if self._format.is_ranked:
            place, rank = queue_order(claims, acted, rationing.part)
            frames = in_order(self._frames_with(new_columns | {"rank": rank, PLACE: place}))
        else:
            frames = self._frames_with(new_columns)
        for frame in frames:
            self._writer.write(self._writer.pack(by_place(frame.get_columns())), frame.height)
        super().finish(log)
        if self._limits.limits:
            log.note(
                f"The limit keeps {self.totals.acted:,} of the {decide(claims.score).sum():,} rows worth acting on."
            )

    def _frames_with(self, columns: dict[str, Array]) -> Iterator[pl.DataFrame]:
        start = 0
        for frame in self._waiting.frames():
            span, start = slice(start, start + frame.height), start + frame.height
            added = (pl.Series(name, values[span]).cast(pl.Int64) for name, values in columns.items())
            yield self._wanted(frame.with_columns(added))
