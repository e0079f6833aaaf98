"""Making a source's columns for some rows, each of which has a key and a time, and sees only its past.

The events are sorted by key and time, once. A window's count or sum then takes two binary searches and a difference of
running sums, however many events the key has. Those sums are of whole numbers, so they are exact, and no later event
can change a bit of them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from edcli.arrays import Array
from edcli.data.delay import span_in_days
from edcli.errors import DataError
from edcli.history.events import DAY, Events, in_milliseconds
from edcli.history.plan import MadeColumn, Source
from edcli.io.join import loose_keys
from edcli.text import counted, mention, quoted

_YEAR = 364 * DAY  # Whole weeks, so that the weekdays line up.
_LARGEST_SUM = 2.0**62
_DECIMALS = 6  # Of days and of ratios.


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that columns are made for."""

    keys: dict[str, pl.Series]  # By the name of each key that they have. A missing one is null.
    time: Array  # In milliseconds. A row sees the events that were known before it.
    own_values: Mapping[str, Array] = field(default_factory=dict)  # Their own columns, for the ratios.

    def take(self, indices: Array) -> Rows:
        keys = {name: each.gather(indices) for name, each in self.keys.items()}
        return Rows(keys, self.time[indices], {name: each[indices] for name, each in self.own_values.items()})


def known_times(events: pl.DataFrame, source: Source) -> pl.Series:
    """Return the last moment at which each event was still unknown. One with only a date takes its whole day."""
    is_whole_day = events["time"] % DAY == 0
    if source.has_times_of_day:
        is_whole_day &= ~events["has_clock"]
    return (events["time"] + is_whole_day * (DAY - 1)).alias("known")


def make_columns(
    source: Source,
    columns: Sequence[MadeColumn],
    events: Events,
    rows: Rows,
    delay: float = 0.0,
    blank_is_zero: bool = True,
) -> list[pl.Series]:
    """Make some of a source's columns. A row with no key gets missing values.

    `delay` is in days. Unless `blank_is_zero`, an outcome is missing if one of its events has no value.
    """
    keys = rows.keys[source.key]
    if source.time is None:
        return _looked_up(source, columns, events, rows)
    made, first_time = np.full((len(columns), len(keys)), np.nan), events.days[0] * DAY
    ahead = max((_milliseconds_in(column.window) for column in columns if column.is_outcome), default=0)
    last_needed = rows.time.max(initial=-np.inf) + ahead

    def of_part(frame: pl.DataFrame, its_rows: Rows) -> Array:
        has_key = its_rows.keys[source.key].is_not_null().to_numpy()
        its_rows, values = its_rows.take(np.flatnonzero(has_key)), np.full((len(columns), len(has_key)), np.nan)
        frame = frame.filter(pl.col("time") < last_needed)
        past = _Past(source, frame, its_rows.keys[source.key], its_rows.time, first_time, delay)
        for row, column in zip(values, columns, strict=True):
            if column.is_outcome:
                row[has_key] = past.outcome(column, blank_is_zero)
            elif column.statistic == "ratio":
                own = its_rows.own_values[source.measures[column.measure or 0].columns[0]]
                row[has_key] = _ratio(own, past.summary(column.replace(statistic="mean"))).round(_DECIMALS)
            else:
                row[has_key] = past.summary(column)
        return np.asarray(values + 0.0)  # That turns -0.0 into 0.0.

    for indices, values in events.on_workers(of_part, keys, rows.take):
        made[:, indices] = values
    return [_typed(column, values) for column, values in zip(columns, made, strict=True)]


def _typed(column: MadeColumn, values: Array) -> pl.Series:
    series = pl.Series(column.name, values, nan_to_null=True)
    is_whole = column.measure is None and not column.statistic.startswith("days")
    return series.cast(pl.Int64) if is_whole else series


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom != 0))


class _Past:
    """The events of some rows' keys, in order. A range of them is a pair of arrays, with an index for each row."""

    def __init__(
        self, source: Source, events: pl.DataFrame, keys: pl.Series, time: Array, first_time: float, delay: float
    ) -> None:
        self._source, self._time, self._first_time, self._delay = source, time, first_time, in_milliseconds(delay)
        numbers = keys.unique(maintain_order=True).to_frame("key").with_row_index("number")
        self._number = keys.to_frame("key").join(numbers, on="key", maintain_order="left")["number"].to_numpy()
        events = events.with_columns(known_times(events, source)).join(numbers, on="key").drop("key")
        self._events = events.sort("number", "known", "time")
        self._event_number, self._event_time = self._events["number"].to_numpy(), self._events["time"].to_numpy()
        # NumPy orders complex numbers by their real part first, so one search finds both the key and the time.
        self._places = self._event_number + 1j * self._events["known"].to_numpy()
        self._first = self._event_number.searchsorted(np.arange(len(numbers)))[self._number]
        self._ends: dict[float, Array] = {}
        self._totals: dict[int, tuple[Array, Array]] = {}

    def _before(self, shift: float) -> Array:
        """Find where the events end that were known before each row's time, moved by so many milliseconds."""
        if shift not in self._ends:
            self._ends[shift] = self._places.searchsorted(self._number + 1j * (self._time + shift))
        return self._ends[shift]

    def _units(self, measure: int) -> Array:
        """Return a measure in whole units of its last decimal, with NaN for a missing value."""
        return np.asarray(np.rint(self._events[f"m{measure}"].to_numpy() * self._scale(measure)))

    def _scale(self, measure: int) -> float:
        return float(10.0 ** self._source.measures[measure].decimals)

    def _running(self, measure: int) -> tuple[Array, Array]:
        if measure not in self._totals:
            self._totals[measure] = self._running_totals(measure)
        return self._totals[measure]

    def _running_totals(self, measure: int) -> tuple[Array, Array]:
        """Add up a measure, and count the events that have it. A sum may wrap round, which a difference undoes."""
        units = self._units(measure)
        is_present, units = ~np.isnan(units), np.nan_to_num(units)
        if np.bincount(self._event_number, np.abs(units)).max(initial=0) > _LARGEST_SUM:
            words = self._source.measures[measure].words
            raise DataError(
                f"{self._source.stem}: some {words} is too large to add up beside the usual ones. Check its units, or "
                f"name a code in {mention('--missing')}."
            )
        return _running_sum(units.astype(np.int64)), _running_sum(is_present)

    def _sum(self, measure: int | None, start: Array, end: Array) -> Array:
        if measure is None:
            return np.asarray(end - start, float)
        sums = self._running(measure)[0]
        return np.asarray((sums[end] - sums[start]) / self._scale(measure))

    def _mean(self, measure: int, start: Array, end: Array) -> Array:
        sums, counts = self._running(measure)
        return np.asarray(np.rint(_ratio(sums[end] - sums[start], counts[end] - counts[start])) / self._scale(measure))

    def outcome(self, column: MadeColumn, blank_is_zero: bool) -> Array:
        """Make a column of what follows each row's time."""
        start, end = self._before(0.0), self._before(_milliseconds_in(column.window))
        if column.measure is None:
            return np.asarray((end > start) == (column.statistic == "active"))
        counts = self._running(column.measure)[1]
        is_whole = blank_is_zero | (counts[end] - counts[start] == end - start)
        return np.where(is_whole, self._sum(column.measure, start, end), np.nan)

    def summary(self, column: MadeColumn) -> Array:
        """Make a column of what came before each row's time."""
        measure, window = column.measure, _milliseconds_in(column.window)
        lag = float(self._delay) if measure is not None and self._source.measures[measure].is_delayed else 0.0
        start, end = self._before(-lag - window) if window else self._first, self._before(-lag)
        if column.statistic in ("count", "sum"):
            return self._sum(measure, start, end)
        if column.statistic == "year_ago":
            total = self._sum(measure, self._before(-_YEAR), self._before(min(window - _YEAR, -lag)))
            return np.where(self._time - _YEAR >= self._first_time, total, np.nan)
        if column.statistic == "mean":
            return self._mean(measure or 0, start, end)
        values, has_any = np.full(len(end), np.nan), end > start
        if has_any.any():
            values[has_any] = self._of_events(column, start[has_any], end[has_any] - 1, self._time[has_any])
        return values

    def _of_events(self, column: MadeColumn, first: Array, last: Array, time: Array) -> Array:
        """Make a column that means nothing without an event, given the indices of each row's first and last."""
        measure, times = column.measure, self._event_time
        if column.statistic == "days_since_first":
            return _in_days(time + self._minus_earliest[last])
        if column.statistic == "days_between":
            changes = _running_sum(np.diff(times, prepend=times[0]) != 0)
            span = self._latest[last] + self._minus_earliest[last]
            return _in_days(_ratio(span, changes[last + 1] - changes[first + 1]))
        if measure is None:
            return _in_days(time - self._latest[last])
        if column.statistic == "last":  # Events at one time have no order, so it is their mean.
            return self._mean(measure, self._places.searchsorted(self._places[last]), last + 1)
        units = self._units(measure)
        if column.statistic == "days_since_last":
            return _in_days(time - self._highest_so_far(np.where(np.abs(units) > 0, times, np.nan))[last])
        sign = 1 if column.statistic == "max" else -1
        return np.asarray(sign * self._highest_so_far(sign * units)[last] / self._scale(measure))

    @cached_property
    def _latest(self) -> Array:
        return self._highest_so_far(self._event_time)

    @cached_property
    def _minus_earliest(self) -> Array:
        return self._highest_so_far(-self._event_time)

    def _highest_so_far(self, values: Array) -> Array:
        """Return, at each event, the highest of its key's values up to there, or NaN if all are missing."""
        highest = np.maximum.accumulate(self._event_number + 1j * np.nan_to_num(values, nan=-_LARGEST_SUM)).imag
        return np.where(highest > -_LARGEST_SUM, highest, np.nan)


def _running_sum(values: Array) -> Array:
    """Return the sum before each index, and then that of all."""
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


def _milliseconds_in(span: str | None) -> float:
    return float(in_milliseconds(span_in_days(span, "a window")))


def _in_days(milliseconds: Array) -> Array:
    return np.asarray((milliseconds / DAY).round(_DECIMALS))


# Tables with no time, and the keys of any table.


def _looked_up(source: Source, columns: Sequence[MadeColumn], events: Events, rows: Rows) -> list[pl.Series]:
    """Look up each row's key. A date that is still to come is missing."""
    found, made = rows_of_keys(events, rows.keys[source.key], source), []
    for column in columns:
        values, feature = found[f"m{column.measure}"], source.measures[column.measure or 0].column
        if feature and feature.as_subclass().moves_with_time:
            times = np.where(values.to_numpy() <= rows.time, values.to_numpy(), np.nan)
            if column.statistic == "days_since_date":
                values = pl.Series(_in_days(rows.time - times))
            else:
                values = pl.Series(times, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("ms"))
        made.append((values.fill_nan(None) if values.dtype.is_float() else values).alias(column.name))
    return made


def rows_of_keys(events: Events, keys: pl.Series, source: Source) -> pl.DataFrame:
    """Return the one row of a table with no time for each of some keys, or nulls where it has none."""

    def look_up(frame: pl.DataFrame, indices: Array) -> pl.DataFrame:
        if len(repeats := frame["key"].filter(frame["key"].is_duplicated())):
            raise DataError(
                f"{events.name}: the key {quoted(repeats[0])} comes more than once, so its rows need a time. Name "
                f"their date with {mention('--event-time')}, or keep one row for each {quoted(source.key)}."
            )
        return pl.DataFrame({"key": keys.gather(indices), "row": indices}).join(frame, on="key", how="left")

    return pl.concat(events.each_part(look_up, keys)).sort("row")


def first_known_times(source: Source, events: Events) -> pl.DataFrame:
    """List each `key` with the time at which its first event was `known`, in the order of a person's sort."""
    by_part = events.each_part(lambda frame, _: frame.select("key", known_times(frame, source)).group_by("key").min())
    return pl.concat(by_part).sort(pl.col("key").str.len_bytes(), "key")


def count_matches(source: Source, events: Events, keys: pl.Series, rows_name: str) -> int:
    """Count the rows whose key a table has. Refuse keys that differ only as a spreadsheet would change them."""
    theirs = pl.concat(events.each_part(lambda frame, _: frame["key"].unique()))
    is_matched = keys.is_in(theirs.implode())
    unmatched = keys.filter(~is_matched).drop_nulls()
    spare = theirs.filter(~theirs.is_in(keys.drop_nulls().implode())) if len(unmatched) else theirs.clear()
    pairs = pl.DataFrame({"ours": unmatched, "loose": loose_keys(unmatched)}).join(
        pl.DataFrame({"theirs": spare, "loose": loose_keys(spare)}).unique("loose"), on="loose", maintain_order="left"
    )
    if pairs.height:
        raise DataError(
            f"{mention('--key', quoted(source.key))}: {counted(pairs.height, 'row')} of {rows_name} would match "
            f"{events.name} but for letter case or zeros, such as {quoted(pairs['ours'][0])} and "
            f"{quoted(pairs['theirs'][0])}. Keys match as text, so save both files with the same."
        )
    return int(is_matched.sum())
