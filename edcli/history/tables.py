"""The step from tables to a table: a log's keys become rows at some cut-offs, and related tables add columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from edcli.arrays import Array
from edcli.data.delay import as_of_in_days, span_in_days
from edcli.errors import DataError, UsageError
from edcli.features.bands import date_text
from edcli.features.kinds import Feature
from edcli.history.events import DAY, Events, in_milliseconds, read_keys, read_times
from edcli.history.plan import CUTOFF, History, Source
from edcli.history.summaries import Rows, count_matches, first_known_times, make_columns, rows_of_keys
from edcli.io.added import AddedColumns
from edcli.io.blocks import BadRow, ColumnNeeds
from edcli.io.cells import Cells, FileConventions
from edcli.io.files import Data, DataFiles, FrameData
from edcli.io.scan import Scan
from edcli.io.sources import FileRecord, Origin
from edcli.io.table import Table
from edcli.log import Log
from edcli.options import MissingOutcome
from edcli.text import counted, mention, quoted

# A log has ended too early if the rows come so many days after it, and so many times its longest lull in training.
_LEAST_LAG, _LULLS = 7, 3
_MOST_LATE_SHARE = 0.1
# So many rows' keys cannot all be new.
_ROWS_TO_MATCH = 10
NEVER = 1e6  # In days since 1970.


@dataclass(frozen=True, eq=False)
class MadeTable(FrameData):
    """The rows that were made from a log. It goes by the log's records."""

    log: Data | None = None
    log_rows: list[int] = field(default_factory=list)

    @property
    def is_made(self) -> bool:
        return True

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.log.arguments if self.log else ()

    def records(self, row_counts: list[int]) -> list[FileRecord]:
        return self.log.records(self.log_rows) if self.log else []


def stem_of(data: Data) -> str:
    """Return the name of a table's file without its endings, or a frame's name."""
    if isinstance(data, DataFiles):
        return "input" if data.paths[0] == "-" else Path(data.paths[0]).absolute().name.partition(".")[0]
    return data.name


def stated_day(as_of: str | None, data: Data) -> float | None:
    return as_of_in_days(as_of, data.dialect.date_order)


def today(as_of: str | None, data: Data, events: Iterable[Events]) -> float:
    """Return --as-of in days, or else the day after the last event. With no events at all, everything is known."""
    if (stated := stated_day(as_of, data)) is not None:
        return stated
    return max((float(each.days[-1]) + 1 for each in events if len(each.days)), default=NEVER)


def with_today(rows: Rows, as_of: str | None, data: Data, events: Iterable[Events]) -> Rows:
    """Give today's time to the rows that have none. If today is stated, no row sees past it."""
    now = in_milliseconds(today(as_of, data, events))
    is_today = np.isnan(rows.time) | ((as_of is not None) & (rows.time > now))
    return replace(rows, time=np.where(is_today, now, rows.time))


def rows_at(source: Source, events: Events, cutoffs: Sequence[float]) -> Rows:
    """Make a row for each key at each cut-off, in days, that comes after its first event."""
    firsts = first_known_times(source, events)
    keys = [firsts["key"].filter(firsts["known"] < in_milliseconds(cutoff).item()) for cutoff in cutoffs]
    if not any(map(len, keys)):
        raise DataError(f"{events.name}: it has no event before {date_text(cutoffs[-1])}. Check {mention('--as-of')}.")
    return Rows({source.key: pl.concat(keys)}, in_milliseconds(np.repeat(cutoffs, list(map(len, keys)))))


def table_of_log(history: History, log_data: Data, events: Events, rows: Rows, columns: list[pl.Series]) -> MadeTable:
    """Put the made columns beside each row's key and cut-off."""
    key = rows.keys[history.keys[0]].alias(history.keys[0])
    if events.key_type is not None and events.key_type.is_integer():
        key = key.cast(events.key_type)
    cutoff = pl.Series(CUTOFF, rows.time).cast(pl.Int64).cast(pl.Datetime("ms"))
    cutoff = cutoff if (rows.time % DAY).any() else cutoff.cast(pl.Date)
    return MadeTable([key, cutoff, *columns], f"the table made from {log_data.name}", log_data, events.row_counts)


def with_carried_keys(source: Source, events: Events, rows: Rows) -> Rows:
    """Give the rows the further keys that a table holds for them."""
    if not source.carried_keys:
        return rows
    found = rows_of_keys(events, rows.keys[source.key], source)
    return replace(rows, keys={name: found[f"key {name}"] for name in source.carried_keys} | rows.keys)


def check_linked(source: Source, events: Events, rows: Rows, rows_name: str, log: Log) -> None:
    """Refuse a table whose keys do not match the rows', or whose events end long before them."""
    keys = rows.keys[source.key]
    matched = count_matches(source, events, keys, rows_name)
    if not matched and keys.drop_nulls().n_unique() >= _ROWS_TO_MATCH:
        theirs = pl.concat(events.each_part(lambda frame, _: frame["key"].head(1)))[0]
        raise DataError(
            f"{mention('--key', quoted(source.key))}: no key of {rows_name} is in {events.name}. They match as text, "
            f"and the two have keys such as {quoted(keys.drop_nulls()[0])} and {quoted(theirs)}."
        )
    log.note(f"{events.name} has the {quoted(source.key)} of {matched:,} of the {counted(len(keys), 'row')}.")
    check_is_current(source, events, rows.time)


def tolerated_lag(source: Source) -> float:
    """Return for how many days a log may have no event, at its start or its end, without having been cut short."""
    return max(_LEAST_LAG, _LULLS * source.longest_lull)


def check_is_current(source: Source, events: Events, time: Array) -> None:
    if source.time is None or not len(time):
        return
    lag = time / DAY - events.days[-1] - 1
    if np.mean(lag > tolerated_lag(source)) > _MOST_LATE_SHARE:
        raise DataError(
            f"{events.name}: it ends on {date_text(events.days[-1])}, but rows are to be decided up to "
            f"{date_text(time.max() / DAY)}, so their keys would all look idle. Export it again, or check "
            f"{mention('--as-of')}."
        )


def made_columns(
    history: History, events: Sequence[Events], rows: Rows, outcomes: MissingOutcome | None = None
) -> list[pl.Series]:
    """Make the columns of every source. The outcomes come too, last, if it is given how to treat missing ones."""
    columns, delay = [], span_in_days(history.delay, "--delay")
    for source, its_events in zip(history.sources, events, strict=True):
        wanted = [column for column in source.columns if outcomes or not column.is_outcome]
        columns += make_columns(source, wanted, its_events, rows, delay, blank_is_zero=outcomes != "drop")
    late = {column.name for column in history.made_columns if column.is_outcome}
    return sorted(columns, key=lambda column: column.name in late)


def needed_measures(source: Source, missing_outcome: MissingOutcome | None) -> set[int]:
    """Return the indices of the measures that no event may lack."""
    outcomes = (column.measure for column in source.columns if column.is_outcome and missing_outcome == "error")
    return {measure for measure in outcomes if measure is not None}


# A table's own rows.


@dataclass(frozen=True, eq=False)
class TableRows:
    """What the made columns need of a table's own rows, and where those rows are."""

    rows: Rows  # Their time is NaN where they have none.
    lines: dict[int, tuple[int, Array]]  # These two are as in `AddedColumns`.
    faults: dict[tuple[int, int], str]

    def extend(self, data: Data, columns: list[pl.Series]) -> Data:
        return replace(data, added=AddedColumns(pl.DataFrame(columns), self.lines, self.faults))


class KeptFaults:
    """Takes the bad rows of a pass, so that the main one can report them in their turn."""

    def __init__(self) -> None:
        self.reasons: dict[tuple[int, int], str] = {}

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None:
        self.reasons |= {(origin.index, row.line): row.reason for row in bad_rows}

    def check_some_passed(self, passed_rows: int) -> None:
        pass


def read_rows(
    data: Data,
    keys: Iterable[str],
    time: Feature | None,
    numbers: Mapping[str, Feature],
    log: Log,
    settled: Sequence[FileConventions] = (),
) -> TableRows:
    """Read those of the keys that a table has, its time if it has that, and some of its numbers."""
    with data.open_table(log) as table:
        key_columns = {key: table.find(key, "--key") for key in keys if table.get(key)}
        time_column = table.get(time.name) if time else None
        own = {name: (feature.as_subclass(), table.find(name, "the model")) for name, feature in numbers.items()}
        needs = ColumnNeeds.of(texts=filter(None, [*key_columns.values(), time_column]))

        def read(cells: Cells) -> pl.DataFrame:
            times = read_times(cells, time_column, time) if time and time_column else np.full(cells.rows, np.nan)
            columns = {"file": np.full(cells.rows, cells.origin.index), "line": cells.lines, "time": times}
            columns |= {f"own {name}": feature.read(cells, column) for name, (feature, column) in own.items()}
            return pl.DataFrame(columns | {f"key {key}": read_keys(cells, name) for key, name in key_columns.items()})

        faults = KeptFaults()
        needs = needs.union(*(feature.needs(column) for feature, column in own.values()))
        frames = list(Scan(table, needs, faults, settled).blocks(read))
    names = ["file", "line", "time", *(f"own {name}" for name in own)]
    whole = (
        pl.concat(frames)
        if frames
        else pl.DataFrame(schema=dict.fromkeys(names, pl.Float64) | {f"key {key}": pl.String for key in key_columns})
    )
    files, starts = np.unique(whole["file"].to_numpy(), return_index=True)
    by_file = zip(files.tolist(), starts.tolist(), np.split(whole["line"].to_numpy(), starts[1:]), strict=False)
    rows = Rows(
        {key: whole[f"key {key}"] for key in key_columns},
        whole["time"].to_numpy(),
        {name: whole[f"own {name}"].to_numpy() for name in own},
    )
    return TableRows(rows, {file: (start, lines) for file, start, lines in by_file}, faults.reasons)


def numbers_for_ratios(history: History) -> dict[str, Feature]:
    """List the rows' own columns that are set against their keys' usual values."""
    features = (
        source.measures[column.measure or 0].column
        for source in history.sources
        for column in source.columns
        if column.statistic == "ratio"
    )
    return {feature.name: feature for feature in features if feature}


def check_no_clash(history: History, table: Table | None) -> None:
    """Refuse made columns with one name, or with that of one of the table's own."""
    taken = {name.casefold() for name in (table.names if table else (history.keys[0], CUTOFF))}
    for column in history.made_columns:
        if column.name.casefold() in taken:
            raise UsageError(
                f"A made column would be called {quoted(column.name)}, as another column is. Rename that, or the file."
            )
        taken.add(column.name.casefold())
