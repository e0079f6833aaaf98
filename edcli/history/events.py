"""Reading a source's rows, and keeping them so that each key's lie together: in memory, or split by key on disk.

Times are whole milliseconds since 1970, as floats. That keeps comparisons exact.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from edcli.arrays import SECONDS_IN_A_DAY, Array
from edcli.batches import BatchStore, SpillFile
from edcli.costs.prices import Formula
from edcli.errors import DataError
from edcli.features.bands import date_text
from edcli.features.kinds import Feature
from edcli.history.plan import Measure, Source
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells, FileConventions
from edcli.io.files import Data
from edcli.io.join import keys_of
from edcli.io.scan import Scan
from edcli.io.table import Table
from edcli.io.write import packed_frame, unpacked_frame
from edcli.log import Log
from edcli.spelling import MISSING_WORDS, level_key
from edcli.text import counted, mention, quoted

DAY = 1_000.0 * SECONDS_IN_A_DAY
# Past this size, the rows go to disk, in so many parts.
MEMORY_BYTES, _PARTS = 300_000_000, 256
# Events are strays if they are under this share, past a gap of so many days and so many times the longest other gap.
_STRAY_SHARE, _LEAST_STRAY_DAYS, _STRAY_GAPS = 0.005, 28, 10
_ISO_TIMES = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M")
_FOUR_DIGIT_YEAR = r"^[12]\d{3}-"


def in_milliseconds(days: Array | float) -> Array:
    return np.asarray(np.rint(np.multiply(days, DAY)))


def read_keys(cells: Cells, column: str) -> pl.Series:
    """Read a key column, which matches as text. A missing key is null."""
    keys = keys_of(cells.columns[column])
    return keys.set(keys.str.to_lowercase().is_in(list(MISSING_WORDS)), None)


def read_times(cells: Cells, column: str, feature: Feature) -> Array:
    """Read a column of dates in milliseconds. Polars takes plain timestamps, which are seldom the same twice."""
    texts = cells.columns[column]
    if texts.head(1).str.contains(":").any() and texts.str.contains(_FOUR_DIGIT_YEAR).all():
        for layout in _ISO_TIMES:
            times = texts.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            if not times.has_nulls():
                return np.asarray(np.rint(times.to_physical().to_numpy() / 1_000))
    return in_milliseconds(feature.as_subclass().read(cells, column))


class Events:
    """A source's rows that have a key.

    A frame of them has `key`, a column for each carried key, and `m0`, `m1` and so on for the measures. Events also
    have their `time`, and `has_clock` where that was written with a time of day.
    """

    def __init__(self, name: str, until: float | None) -> None:
        """The facts that it gathers are of the events before the day `until`, if that is given."""
        self.name, self._until = name, math.inf if until is None else until * DAY
        self.row_counts: list[int] = []  # For each file.
        self.key_type: pl.DataType | None = None
        self.rows = self.keyless_rows = self.rows_at_midnight = 0
        self.rows_by_day = Counter[float]()
        self.days = np.empty(0)  # Those that have an event, in order, without any strays. `finish` sets them.
        # For each measure that is a number: its largest size, and the sum and count of the logarithms of its sizes.
        self._sizes = defaultdict[str, Array](lambda: np.zeros(3))
        self._frames: list[pl.DataFrame] = []
        self._bytes = 0.0
        self._parts: list[BatchStore[bytes]] = []

    def add(self, frame: pl.DataFrame) -> None:
        self.keyless_rows += frame["key"].null_count()
        frame = frame.drop_nulls("key")
        self.rows += frame.height
        if "time" in frame:
            self._note_facts(frame.filter(pl.col("time") < self._until))
        self._frames.append(frame)
        self._bytes += frame.estimated_size()
        if self._bytes > MEMORY_BYTES:
            self._spill()

    def _note_facts(self, frame: pl.DataFrame) -> None:
        self.rows_by_day.update(dict((frame["time"] // DAY).value_counts().iter_rows()))
        self.rows_at_midnight += int((frame["time"] % DAY == 0).sum())
        for column in frame.select(pl.selectors.starts_with("m")):
            sizes, so_far = np.abs(column.to_numpy()), self._sizes[column.name]
            sizes = sizes[sizes > 0]
            so_far[:] = sizes.max(initial=so_far[0]), so_far[1] + np.log(sizes).sum(), so_far[2] + len(sizes)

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

    def _spill(self) -> None:
        if not self._parts:
            spill_file = SpillFile()
            self._parts = [BatchStore[bytes](spill_file=spill_file) for _ in range(_PARTS)]
        whole = pl.concat(self._frames)
        for (part,), rows in whole.group_by(_part_of(whole["key"]).alias("part")):
            self._parts[part].add(packed_frame(rows.drop("part", strict=False)))
        self._frames, self._bytes = [whole.clear()], 0

    def parts(self, keys: pl.Series | None = None) -> Iterator[tuple[pl.DataFrame, Array]]:
        """Yield all the rows of some keys at a time, each time with the indices of those keys among `keys`."""
        keys = pl.Series(dtype=pl.String) if keys is None else keys
        if not self._parts:
            self._frames = [pl.concat(self._frames, rechunk=True)]
            yield self._frames[0], np.arange(len(keys))
            return
        self._spill()
        part_of_key = _part_of(keys).to_numpy()
        for part, store in enumerate(self._parts):
            yield pl.concat([*self._frames, *map(unpacked_frame, store)]), np.flatnonzero(part_of_key == part)


def _part_of(keys: pl.Series) -> pl.Series:
    return keys.hash() % _PARTS


def read_events(
    data: Data,
    source: Source,
    log: Log,
    until: float | None,
    settled: Sequence[FileConventions] = (),
    needed: Collection[int] = (),
) -> Events:
    """Read a source from its table. A row is faulty if it lacks one of the `needed` measures, given by index."""
    with data.needing(source.needed_columns).open(log) as (table, rejects):
        reader, events = _EventReader(source, table, needed, until), Events(table.name, until)
        for frame in Scan(table, reader.needs, rejects, settled, offers_rejects=not source.prefix).blocks(reader.read):
            events.add(frame)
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
    def __init__(self, source: Source, table: Table, needed: Collection[int], until: float | None) -> None:
        self._source, self._needed, self._until = source, needed, until
        self._columns = {name: table.find(name, "the model") for name in source.needed_columns}
        self.key = self._columns[source.key]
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
            columns |= {"time": pl.Series(time), "has_clock": cells.columns[column].str.contains(":", literal=True)}
        for index, measure in enumerate(self._source.measures):
            columns[f"m{index}"] = values = self._read_measure(cells, measure)
            if index in self._needed:
                cells.fault(values.is_nan().to_numpy() & has_key, lambda _, of=measure: _why_no_value(of))  # type: ignore[misc]
        if self._source.time and self._until is not None:  # From today on, an event may yet be unfinished.
            is_later = time >= self._until * DAY
            cells.faults[:] = [fault._replace(mask=fault.mask & ~is_later) for fault in cells.faults]
        return pl.DataFrame(columns)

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
