"""Scoring a table, block by block."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from edcli import threads
from edcli.assess.drift import SCORE, Drift, DriftMeter, drift_warning
from edcli.assess.limits import Limits
from edcli.data.cells import Cells
from edcli.data.columns import named
from edcli.data.examples import Batch, joined
from edcli.data.outcomes import PriceReader, Prices
from edcli.data.output import Output, open_output
from edcli.data.table import Table
from edcli.data.writer import Writer
from edcli.errors import DataError, GateError, UsageError
from edcli.learners.scorers import Scores
from edcli.log import Log, counted, figure, quoted
from edcli.model.model import COLUMNS, BatchReader, Model, decided
from edcli.model.pricing import check_spend, repriced, spend
from edcli.model.reasons import Explainer
from edcli.numerics.arrays import Array
from edcli.numerics.shelf import Shelf
from edcli.workflows.inputs import Input


@dataclass(frozen=True)
class Request:
    keep: tuple[str, ...] = ()
    prefix: str = ""
    selected: bool = False
    limits: Limits = field(default_factory=Limits)
    gamma: str | None = None
    reasons: int = 0
    max_drift: float | None = None
    spreadsheet: bool = False

    def __post_init__(self) -> None:
        if self.max_drift is not None and not 0 <= self.max_drift < math.inf:
            raise UsageError("--max-drift must be a finite number, 0 or more. 0.25 is a common choice.")


@dataclass(frozen=True)
class _Read:
    passed: list[pl.Series]
    batch: Batch
    new_prices: Prices | None


@dataclass(frozen=True)
class _Scored:
    payload: bytes  # CSV, or Arrow while a limit keeps the decisions open.
    matrix: Array
    model_score: Array  # Before any new gamma.
    scores: Scores
    spend: Array


def predict(model: Model, data: Input, destination: str, request: Request, log: Log) -> None:
    with open_output(destination) as output:
        with data.open(log, request.spreadsheet) as (table, rejects):
            job = _Job(model, table, request, log)
            blocks = table.read(job.numbers, job.texts, rejects)
            scored = job.watched(threads.ahead(job.score, map(job.read, blocks)))
            rows, acted = job.write_limited(scored, output) if request.limits else job.write(scored, output)
        job.reader.features.report(log)
        drifts = job.drift.result()
        if warning := drift_warning(drifts):
            log.warn(warning)
        _check_drift(drifts, request.max_drift)
        log.gate()
    log.note(f"Scored {counted(rows, 'row')}; act on {acted:,}.")


def _check_drift(drifts: list[Drift], limit: float | None) -> None:
    for drift in drifts:
        if limit is not None and drift.name != SCORE and drift.is_real and drift.index > limit:
            raise GateError(
                f"--max-drift {limit:g}: column {quoted(drift.name)} has a population stability index of "
                f"{drift.index:.2f}. Check the input, or fit again."
            )


class _Job:
    def __init__(self, model: Model, table: Table, request: Request, log: Log) -> None:
        self._model, self._table, self._request, self._log = model, table, request, log
        self._costs = model.costs if request.gamma is None else model.costs.at_gamma(request.gamma, table)
        if request.limits.budget is not None:
            check_spend(model.costs)
        self._new_prices = None if self._costs == model.costs else PriceReader(self._costs, table)
        if self._new_prices and model.loss:
            log.note(
                "This model was trained for its own gamma, so the new decisions are approximate. A refit is better."
            )
        self.reader = BatchReader(model, table, bool(self._new_prices) or request.limits.budget is not None)
        self._passed = named(request.keep, "--keep", table) or table.names
        self.numbers = self.reader.numbers | (self._new_prices.numbers if self._new_prices else set())
        self.texts = self.reader.texts | set(self._passed) | (self._new_prices.texts if self._new_prices else set())
        self._explainer = Explainer(model.scorer, model.features, model.costs, model.training.usual_prices)
        self._reasons = min(request.reasons, len(self._explainer.names))
        self.drift = DriftMeter(model.features, model.histograms)
        self._header = self._names()

    def _names(self) -> list[str]:
        added = [*COLUMNS, *["probability"] * self._model.has_probability]
        added += [f"reason_{place}{part}" for place in range(1, self._reasons + 1) for part in ("", "_effect")]
        added = [self._request.prefix + name for name in added]
        for name in added:
            if (clash := self._table.get(name, loosely=False)) in self._passed:
                raise DataError(
                    f"{self._table.name}: it already has a column {quoted(clash or name)}. "
                    "Rename the new columns with --prefix, or leave it out with --keep."
                )
        header = dict(zip(self._table.names, self._table.header, strict=True))
        return [header[name] for name in self._passed] + added

    def read(self, cells: Cells) -> _Read:
        batch, passed = self.reader.read(cells), [cells.columns[name] for name in self._passed]
        prices = self._new_prices.read(cells) if self._new_prices else None
        if (sound := cells.sound()) is None:
            return _Read(passed, batch, prices)
        return _Read(
            [column.filter(sound) for column in passed], batch.take(sound), prices and tuple(p[sound] for p in prices)
        )

    def score(self, read: _Read) -> _Scored:
        own = self._model.scores(read.batch)
        scores = own if read.new_prices is None else repriced(own, read.batch.prices, read.new_prices)
        columns = [*read.passed, *decided(scores)]
        if scores.probability is not None:
            columns.append(pl.Series(scores.probability))
        frame = pl.DataFrame(
            [column.alias(str(place)) for place, column in enumerate(columns + self._explain(read.batch))]
        )
        spent = np.empty(0)
        if self._request.limits.budget is not None:
            spent = spend(scores, read.new_prices or read.batch.prices, self._costs)
        if not self._request.limits:
            return _Scored(self._csv(frame), read.batch.matrix, own.score, scores, spent)
        arrow = io.BytesIO()
        frame.write_ipc_stream(arrow, compression="lz4")
        return _Scored(arrow.getvalue(), read.batch.matrix, own.score, scores, spent)

    def _explain(self, batch: Batch) -> list[pl.Series]:
        if not self._reasons:
            return []
        _, parts = self._explainer.contributions(batch)
        largest = np.argsort(-np.abs(parts), axis=0, kind="stable")[: self._reasons]
        names, effects = pl.Series(self._explainer.names), np.take_along_axis(parts, largest, 0) + 0.0
        return [
            own
            for place, effect in zip(largest, effects, strict=True)
            for own in (names.gather(place), pl.Series(effect))
        ]

    def _writer(self) -> Writer:
        return Writer(self._table.separator, self._table.reader.output_mark, self._request.spreadsheet)

    def _csv(self, frame: pl.DataFrame) -> bytes:
        return self._writer().rows(
            frame.filter(frame.to_series(len(self._passed)) == 1) if self._request.selected else frame
        )

    def watched(self, blocks: Iterator[_Scored]) -> Iterator[_Scored]:
        for block in blocks:
            self.drift.add(block.matrix, block.model_score)
            yield block

    def write(self, blocks: Iterator[_Scored], output: Output) -> tuple[int, int]:
        """The header waits for the first block, so that a file that fails at once writes nothing."""
        header, rows, acted = self._writer().header(self._header), 0, 0
        for block in blocks:
            output.write(header)
            output.write(block.payload)
            header, rows, acted = b"", rows + len(block.scores.score), acted + int((block.scores.score > 0).sum())
        output.write(header)
        return rows, acted

    def write_limited(self, blocks: Iterator[_Scored], output: Output) -> tuple[int, int]:
        """The rows wait on disk until all their scores are known."""
        shelf, stored = Shelf(), []
        scores, gains, spends = [np.empty(0)], [np.empty(0)], [np.empty(0)]
        for block in blocks:
            stored.append(shelf.put(np.frombuffer(block.payload, np.uint8)))
            scores.append(block.scores.score)
            gains.append(block.scores.gain)
            spends.append(block.spend)
        score, gain, spent = map(joined, (scores, gains, spends))
        del scores, gains, spends
        chosen = self._request.limits.choose(score, gain, spent)
        output.write(self._writer().header(self._header))
        start = 0
        for read in stored:
            frame = pl.read_ipc_stream(read().tobytes())
            decision = pl.Series(str(len(self._passed)), chosen[start : start + frame.height]).cast(pl.Int64)
            output.write(self._csv(frame.with_columns(decision)))
            start += frame.height
        spending = f" It spends {figure(spent[chosen].sum())}." if len(spent) else ""
        self._log.note(f"The limit keeps {chosen.sum():,} of the {(score > 0).sum():,} rows worth acting on.{spending}")
        return len(chosen), int(chosen.sum())
