"""Reading a source's rows, and keeping them so that each key's lie together: in memory, or split by key on disk.

Times are whole milliseconds since 1970, as floats. That keeps comparisons exact.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from edcli import parallel
from edcli.arrays import SECONDS_IN_A_DAY, Array, split_rows
from edcli.batches import Accumulator, BatchStore, SpillFile
from edcli.costs.prices import Formula
from edcli.errors import DataError
from edcli.features.bands import date_text
from edcli.features.infer import Survey
from edcli.features.kinds import Feature
from edcli.history.plan import Measure, Source
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells, FileConventions
from edcli.io.files import Data
from edcli.io.join import keys_of
from edcli.io.scan import BlockWork, Scan, process_blocks
from edcli.io.table import Table
from edcli.io.write import packed_frame, unpacked_frame
from edcli.log import Log
from edcli.spelling import MISSING_WORDS, level_key
from edcli.text import counted, mention, quoted

T = TypeVar("T")
R = TypeVar("R")

DAY = 1_000.0 * SECONDS_IN_A_DAY
# Past the first size, the rows are split by key into parts, which fit the cache and which threads share. Past the
# second, they go to disk.
_UNSPLIT_BYTES, MEMORY_BYTES, _PARTS = 50_000_000, 400_000_000, 64
# Events are strays if they are under this share, past a gap of so many days and so many times the longest other gap.
_STRAY_SHARE, _LEAST_STRAY_DAYS, _STRAY_GAPS = 0.005, 28, 10
_ISO_TIMES = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M")
_LONGEST_MISSING_WORD = max(map(len, MISSING_WORDS))
_LONGEST_BARE_DATE = 10  # No date with a time of day is so short.
_NO_KEYS = pl.Series(dtype=pl.String)
_BYTES_BESIDE_A_KEY = 8  # Polars leaves some of a text out of its estimate.
_FOUR_DIGIT_YEAR = r"^[12]\d{3}-"


def in_milliseconds(days: Array | float) -> Array:
    return np.asarray(np.rint(np.multiply(days, DAY)))


def read_keys(cells: Cells, column: str) -> pl.Series:
    """Read a key column, which matches as text. A missing key is null."""
    keys = keys_of(cells.columns[column])
    short = (keys.str.len_bytes() <= _LONGEST_MISSING_WORD).arg_true()
    missing = short.filter(keys.gather(short).str.to_lowercase().is_in(list(MISSING_WORDS)))
    return keys.scatter(missing, None) if len(missing) else keys


def read_times(cells: Cells, column: str, feature: Feature) -> Array:
    """Read a column of dates in milliseconds. Polars takes plain timestamps, which are seldom the same twice."""
    texts = cells.columns[column]
    if texts.head(1).str.contains(":").any() and texts.str.contains(_FOUR_DIGIT_YEAR).all():
        for layout in _ISO_TIMES:
            times = texts.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            if not times.has_nulls():
                return np.asarray(np.rint(times.to_physical().to_numpy() / 1_000))
    return in_milliseconds(feature.as_subclass().read(cells, column))


class Workers:
    """Where logs are read and summed up: on this process's threads. A cluster has a subclass."""

    def settle(self, data: Data, table: Table, survey: Survey) -> list[FileConventions]:
        """Make a pass that fills a survey, and return each file's conventions."""
        return survey.fill(table)

    def process_blocks(self, data: Data, work: BlockWork[T], table: Table, scan: Scan) -> Iterator[T]:
        return process_blocks(work, scan)

    def map(self, work: Callable[[T], R], items: Iterable[T], name: str, log: Log) -> Iterator[R]:
        """Apply `work` to each item lazily, and yield the results in order. `name` says what it works on."""
        return parallel.ahead(work, items)


class Part(NamedTuple):
    """All the rows of some keys. Some may still be packed, so that whoever works on them unpacks them."""

    frames: list[pl.DataFrame]
    packed: list[bytes]

    def frame(self) -> pl.DataFrame:
        return pl.concat([*self.frames, *map(unpacked_frame, self.packed)], rechunk=True)


class _Block(NamedTuple):
    """A block's rows that have a key, and the facts of those before today."""

    frame: pl.DataFrame
    keyless_rows: int
    rows_by_day: Counter[float]
    sizes: dict[str, Array]  # As in `Events`.
    rows_at_midnight: int


class Events:
    """A source's rows that have a key.

    A frame of them has `key`, a column for each carried key, and `m0`, `m1` and so on for the measures. Events also
    have their `time`, and `has_clock` where that was written with a time of day.
    """

    def __init__(self, name: str, workers: Workers, log: Log) -> None:
        self.name, self._workers, self._log = name, workers, log
        self.row_counts: list[int] = []  # For each file.
        self.key_type: pl.DataType | None = None
        self.rows = self.keyless_rows = self.rows_at_midnight = 0
        self.rows_by_day = Counter[float]()
        self.days = np.empty(0)  # Those that have an event, in order, without any strays. `finish` sets them.
        # For each measure that is a number: its largest size, and the sum and count of the logarithms of its sizes.
        self._sizes = defaultdict[str, Array](lambda: np.zeros(3))
        self._frames: list[pl.DataFrame] = []
        self._unsplit_bytes = self._split_bytes = 0.0
        self._parts: list[tuple[list[pl.DataFrame], BatchStore[bytes]]] = []

    def add(self, block: _Block) -> None:
        self.rows += block.frame.height
        self.keyless_rows += block.keyless_rows
        self.rows_at_midnight += block.rows_at_midnight
        self.rows_by_day.update(block.rows_by_day)
        for name, (largest, *totals) in block.sizes.items():
            so_far = self._sizes[name]
            so_far[0], so_far[1:] = max(so_far[0], largest), so_far[1:] + totals
        self._frames.append(block.frame)
        self._unsplit_bytes += block.frame.estimated_size() + _BYTES_BESIDE_A_KEY * block.frame.height
        if self._unsplit_bytes > min(_UNSPLIT_BYTES, MEMORY_BYTES):
            self._add_to_parts()

    def sizes(self, measure: str) -> tuple[float, float]:
        """Return a measure's largest size and its typical one, leaving out zeros."""
        largest, log_sum, count = self._sizes[measure]
        return (float(largest), math.exp(log_sum / count)) if count else (1.0, 1.0)

    def finish(self, log: Log) -> None:
        """Settle the days that the log covers. A few that lie far from the rest, as mistyped years do, do not count."""
        days = np.array(sorted(self.rows_by_day))
        share = np.cumsum([self.rows_by_day[day] for day in days])[:-1] / self.rows_by_day.total()
        gaps, is_early, is_late = np.diff(days), share < _STRAY_SHARE, share > 1 - _STRAY_SHARE
        is_far = gaps > max(_LEAST_STRAY_DAYS, _STRAY_GAPS * gaps[~is_early & ~is_late].max(initial=0))
        start = np.flatnonzero(is_far & is_early).max(initial=-1) + 1
        end = np.flatnonzero(is_far & is_late).min(initial=len(days) - 1) + 1
        self.days = days[start:end]
        if strays := [*days[:start][:1], *days[end:][-1:]]:
            log.warn(
                f"{self.name}: a few events, as on {date_text(strays[-1])}, lie far from all the others, so the log is "
                f"taken to run from {date_text(self.days[0])} to {date_text(self.days[-1])}. Check their dates."
            )

    def _add_to_parts(self) -> None:
        if not self._parts:
            spill_file = SpillFile()
            self._parts = [([], BatchStore[bytes](spill_file=spill_file)) for _ in range(_PARTS)]
        whole = pl.concat(self._frames, rechunk=True)
        self._frames, self._split_bytes, self._unsplit_bytes = (
            [whole.clear()],
            self._split_bytes + self._unsplit_bytes,
            0,
        )
        pack = packed_frame if self._split_bytes > MEMORY_BYTES else None
        by_part = parallel.ahead(
            lambda rows: pack(whole[rows]) if pack else whole[rows], _indices_by_part(whole["key"])
        )
        for (frames, store), rows in zip(self._parts, by_part, strict=True):
            if isinstance(rows, bytes):
                store.add(rows)
            else:
                frames.append(rows)

    def _split(self, keys: pl.Series) -> Iterator[tuple[Part, Array]]:
        if not self._parts:
            self._frames = [pl.concat(self._frames, rechunk=True)]
            yield Part(self._frames, []), np.arange(len(keys))
            return
        if self._unsplit_bytes:
            self._add_to_parts()
        for (frames, store), indices in zip(self._parts, _indices_by_part(keys), strict=True):
            yield Part(self._frames + frames, list(store)), indices

    def each_part(self, work: Callable[[pl.DataFrame, Array], R], keys: pl.Series = _NO_KEYS) -> Iterator[R]:
        """Work here on all the rows of some keys at a time, each time with the indices of those keys among `keys`."""
        return parallel.ahead(lambda job: work(job[0].frame(), job[1]), self._split(keys))

    def on_workers(
        self, work: Callable[[pl.DataFrame, T], R], keys: pl.Series, take: Callable[[Array], T]
    ) -> Iterator[tuple[Array, R]]:
        """Do as `each_part` does, but on the workers, with what `take` makes of the indices. Yield those too."""
        jobs = ((part, indices, take(indices)) for part, indices in self._split(keys))
        return self._workers.map(lambda job: (job[1], work(job[0].frame(), job[2])), jobs, self.name, self._log)


def _indices_by_part(keys: pl.Series) -> list[Array]:
    part = (keys.hash() % _PARTS).cast(pl.UInt8).to_numpy()
    return split_rows(part.argsort(kind="stable"), np.bincount(part, minlength=_PARTS).tolist())


def read_events(
    data: Data,
    source: Source,
    log: Log,
    workers: Workers,
    until: float | None,
    settled: Sequence[FileConventions] = (),
    needed: Collection[int] = (),
) -> Events:
    """Read a source from its table. A row is faulty if it lacks one of the `needed` measures, given by index."""
    with data.needing(source.needed_columns).open(log) as (table, rejects):
        reader, events = _EventReader(source, table, needed, until), Events(table.name, workers, log)
        scan = Scan(table, reader.needs, rejects, settled, offers_rejects=not source.prefix)
        for block in workers.process_blocks(data, reader, table, scan):
            events.add(block)
        events.row_counts, events.key_type = table.row_counts, table.types.get(reader.key)
    if not events.rows:
        raise DataError(f"{events.name}: it has no rows with a {quoted(source.key)}.")
    if source.time:
        if not events.rows_by_day:
            raise DataError(
                f"{events.name}: it has no event before {date_text(until or 0)}. Check {mention('--as-of')}."
            )
        events.finish(log)
    if events.keyless_rows:
        log.note(f"{events.name}: {counted(events.keyless_rows, 'row')} with no {quoted(source.key)} count for no one.")
    return events


class _EventReader:
    """The `BlockWork` that reads a source."""

    callback = None

    def __init__(self, source: Source, table: Table, needed: Collection[int], until: float | None) -> None:
        self._source, self._needed, self._until = source, needed, until
        self._columns = {name: table.find(name, "the model") for name in source.needed_columns}
        self.key, self.accumulators = self._columns[source.key], list[Accumulator]()
        self._formulas = {
            each.expression: Formula(each.expression, "--value", table) for each in source.measures if each.expression
        }
        features = (each.column.as_subclass() for each in source.measures if each.column)
        texts = source.key, *source.carried_keys, *([source.time.name] if source.time else [])
        self.needs = ColumnNeeds.of(texts=map(self._columns.__getitem__, texts)).union(
            *(formula.needs for formula in self._formulas.values()),
            *(feature.needs(self._columns[feature.name]) for feature in features),
        )

    def read(self, cells: Cells) -> pl.DataFrame:
        keys = read_keys(cells, self.key)
        has_key = keys.is_not_null().to_numpy()
        columns = {"key": keys} | {
            f"key {name}": read_keys(cells, self._columns[name]) for name in self._source.carried_keys
        }
        if feature := self._source.time:
            column = self._columns[feature.name]
            time = read_times(cells, column, feature)
            cells.fault(np.isnan(time) & has_key, lambda _: f"column {quoted(column)} has no date")
            texts = cells.columns[column]
            has_room = (texts.str.len_bytes() > _LONGEST_BARE_DATE).any()
            has_clock = texts.str.contains(":", literal=True) if has_room else pl.Series(np.zeros(len(texts), bool))
            columns |= {"time": pl.Series(time), "has_clock": has_clock}
        for index, measure in enumerate(self._source.measures):
            columns[f"m{index}"] = values = self._read_measure(cells, measure)
            if index in self._needed:
                cells.fault(values.is_nan().to_numpy() & has_key, lambda _, of=measure: _why_no_value(of))  # type: ignore[misc]
        if self._source.time and self._until is not None:  # From today on, an event may yet be unfinished.
            is_later = time >= self._until * DAY
            cells.faults[:] = [fault._replace(mask=fault.mask & ~is_later) for fault in cells.faults]
        return pl.DataFrame(columns)

    def score(self, frame: pl.DataFrame) -> _Block:
        keyed = frame.drop_nulls("key")
        block = _Block(keyed, frame.height - keyed.height, Counter(), {}, 0)
        if "time" not in keyed:
            return block
        time = keyed["time"].to_numpy()
        is_past = time < (math.inf if self._until is None else self._until * DAY)
        days, rows = np.unique(day_of_row := np.floor(time[is_past] / DAY), return_counts=True)
        for index in range(len(self._source.measures)):
            sizes = np.abs(keyed[f"m{index}"].to_numpy()[is_past])
            sizes = sizes[sizes > 0]
            block.sizes[f"m{index}"] = np.array([sizes.max(initial=0), np.log(sizes).sum(), len(sizes)])
        block.rows_by_day.update(dict(zip(days.tolist(), rows.tolist(), strict=True)))
        return block._replace(rows_at_midnight=int(np.count_nonzero(day_of_row * DAY == time[is_past])))

    def watch(self, rows: _Block) -> _Block:
        return rows

    renumbered = watch

    def _read_measure(self, cells: Cells, measure: Measure) -> pl.Series:
        """Read numbers, with NaN for a missing one. A date is milliseconds, and a looked-up category is text."""
        if measure.column is None:
            values = self._formulas[measure.expression or ""].values(cells)
            return pl.Series(np.where(np.isfinite(values), values, np.nan), dtype=pl.Float64)
        feature, column = measure.column.as_subclass(), self._columns[measure.column.name]
        if measure.level is not None:
            distinct, key = cells.texts(column), level_key(measure.level)
            return pl.Series(distinct.by_row(level_key(text) == key for text in distinct.texts))
        if feature.moves_with_time:
            return pl.Series(read_times(cells, column, feature))
        return pl.Series(feature.read(cells, column)) if feature.is_ordered else cells.columns[column]


def _why_no_value(measure: Measure) -> str:
    return (
        f"{mention('--value', quoted(measure.expression or ''))} has no value. Use "
        f"{mention('--missing-outcome', 'zero')} if that means 0"
    )
