"""The step from tables to a table for a fitted model, which repeats its `History` on new tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edcli.data.delay import span_in_days
from edcli.errors import DataError, UsageError
from edcli.features.bands import date_text
from edcli.features.kinds import new_feature
from edcli.history.events import DAY, Events, Workers, in_milliseconds, read_events
from edcli.history.plan import CUTOFF, History, Source
from edcli.history.summaries import Rows, make_columns
from edcli.history.tables import (
    check_is_current,
    check_linked,
    check_no_clash,
    made_columns,
    needed_measures,
    numbers_for_ratios,
    read_rows,
    rows_at,
    stated_day,
    stem_of,
    table_of_log,
    today,
    tolerated_lag,
    with_carried_keys,
    with_today,
)
from edcli.io.files import Data
from edcli.io.table import Table
from edcli.log import Log
from edcli.options import MissingOutcome
from edcli.text import joined, mention, quoted

# A log has too little past if the rows see under this share of what those of training did.
_LEAST_SHARE_SEEN = 0.75


@dataclass(frozen=True, kw_only=True)
class ScoringTables:
    """The tables of a run that scores or judges a model. They have to be rereadable."""

    data: Data
    related: Sequence[Data]
    as_of: str | None
    workers: Workers
    missing_outcome: MissingOutcome | None = None  # Only for a run that judges.
    is_list: bool = False  # The data has to be a list that `predict` wrote, since a later log has its outcomes.


def table_for_model(history: History, tables: ScoringTables, log: Log) -> Data:
    """Make the table that a model reads. One that has the made columns already stays as it is."""
    data = tables.data
    with data.open_table(log) as table:
        lacking = [each.name for each in history.made_columns if not (each.is_outcome or table.get(each.name))]
    if not (tables.related or lacking):
        return data
    if tables.is_list:
        start = f"{mention('--outcomes')} goes with a list that predict wrote"
        if not lacking:
            raise UsageError(f"{start}. That has its columns already, so leave out {mention('--related')}.")
        raise UsageError(
            f"{start}, and {table.name} lacks its column {quoted(lacking[0])}. If you cut it down, write it again "
            f"without {mention('--keep')}, from the same log and seed. A log has its own outcomes."
        )
    if history.horizon is None:
        check_no_clash(history, table)
    linked, until = history.sources[bool(history.horizon) :], stated_day(tables.as_of, data)
    events = [
        read_events(each, source, log, tables.workers, until)
        for source, each in zip(linked, _match(linked, tables.related, log), strict=True)
    ]
    if history.horizon is None:
        own = read_rows(data, history.keys, history.time, numbers_for_ratios(history), log)
        uses_time = any(column.statistic != "looked_up" for column in history.made_columns)
        # Rows whose outcomes are known were decided in the past, and must not see what came after.
        has_today = until is not None or (not tables.missing_outcome and any(source.time for source in linked))
        if uses_time and not has_today and np.isnan(own.rows.time).any():
            lack = f"some rows have no {quoted(history.time.name)}" if history.time else "the rows have no time"
            remedy = "Add it" if history.time else f"Name it in {mention('--time')}"
            raise DataError(
                f"{table.name}: {lack}, so it is not known which events came before them. {remedy}, or give their date "
                f"in {mention('--as-of')}."
            )
        rows = _linked_rows(linked, events, with_today(own.rows, tables.as_of, data, events), table, log)
        return own.extend(data, made_columns(history, events, rows))

    source = history.sources[0]
    of_log = read_events(
        data, source, log, tables.workers, until, needed=needed_measures(source, tables.missing_outcome)
    )
    as_of = today(tables.as_of, data, [of_log])
    check_is_current(source, of_log, in_milliseconds(np.array([as_of])))
    cutoffs = _cutoffs_since_training(history, as_of, of_log.name) if tables.missing_outcome else [as_of]
    rows = _linked_rows(linked, events, rows_at(source, of_log, cutoffs), table, log)
    _check_has_past(source, of_log, cutoffs[0])
    if not tables.missing_outcome:
        log.note(f"Deciding on each {quoted(source.key)} as of {date_text(as_of)}, for the next {history.horizon}.")
    return table_of_log(
        history, data, of_log, rows, made_columns(history, [of_log, *events], rows, tables.missing_outcome)
    )


def _linked_rows(sources: Sequence[Source], events: Sequence[Events], rows: Rows, table: Table, log: Log) -> Rows:
    for source, its_events in zip(sources, events, strict=True):
        if source.key not in rows.keys:
            table.find(source.key, "--key")
        check_linked(source, its_events, rows, table.name, log)
        _check_has_past(source, its_events, rows.time.max() / DAY if len(rows.time) else np.inf)
        rows = with_carried_keys(source, its_events, rows)
    return rows


def _check_has_past(source: Source, events: Events, day: float) -> None:
    """Refuse a log that starts after the rows of a day, or so late that they see much less of it than in training."""
    if source.time is None or events.days[0] <= source.first_day + tolerated_lag(source):
        return
    start = f"{events.name}: it starts on {date_text(events.days[0])}"
    if (days_seen := day - events.days[0]) < -tolerated_lag(source):
        raise DataError(f"{start}, after the rows of {date_text(day)}. Export their past too.")
    if days_seen < _LEAST_SHARE_SEEN * source.days_seen:
        raise DataError(
            f"{start}, so the rows see {max(days_seen, 0):,.0f} days of it, against {source.days_seen:,.0f} in "
            "training. Export the earlier events too, of every key, or fit on a log as short as this."
        )


def _match(sources: Sequence[Source], related: Sequence[Data], log: Log) -> list[Data]:
    """Find each source's table by its columns or, where several have those, by its name."""
    tables = []
    for data in related:
        with data.needing(name for source in sources for name in source.needed_columns).open_table(log) as table:
            tables.append(table)
    matched: dict[str, int] = {}
    for source in sorted(sources, key=lambda source: -len(source.needed_columns)):
        lacking = [[name for name in source.needed_columns if table.get(name) is None] for table in tables]
        free = [index for index in range(len(tables)) if index not in matched.values()]
        able = [index for index in free if not lacking[index]]
        named = [index for index in able if stem_of(related[index]) == source.stem]
        is_alike = sum(set(other.needed_columns) == set(source.needed_columns) for other in sources) > 1
        if source.stem in matched:
            continue
        if named or (able and not (is_alike and len(able) > 1)):
            matched[source.stem] = (named or able)[0]
        elif able:
            raise UsageError(
                f"{mention('--related')}: several files could be {quoted(source.stem)}. Give each the name that it had."
            )
        else:
            nearest = min(free, key=lambda index: len(lacking[index]), default=None)
            hint = "" if nearest is None else f" {tables[nearest].name} lacks {quoted(lacking[nearest][0])}."
            raise UsageError(
                f"The model needs the related table {quoted(source.stem)}, with the columns "
                f"{joined(list(map(quoted, source.needed_columns)))}. Give it in {mention('--related')}.{hint}"
            )
    for index in set(range(len(tables))).difference(matched.values()):
        raise UsageError(f"{mention('--related', tables[index].name)}: the model has no use for that table.")
    return [related[matched[source.stem]] for source in sources]


def _cutoffs_since_training(history: History, as_of: float, log_name: str) -> list[float]:
    horizon, delay = span_in_days(history.horizon, "--horizon"), span_in_days(history.delay, "--delay")
    whole_horizons = int((as_of - delay - history.known_until) / horizon + 1e-9)
    if whole_horizons < 1:
        raise DataError(
            f"{log_name}: the model was trained up to {date_text(history.known_until)}, so judging it takes events up "
            f"to {date_text(history.known_until + horizon + delay)}, and these end on {date_text(as_of - 1)}. For a "
            f"backtest, fit with an earlier {mention('--as-of')}."
        )
    return [history.known_until + number * horizon for number in range(whole_horizons)]


def with_outcomes_from_log(history: History, tables: ScoringTables, later_log: Data, log: Log) -> Data:
    """Add to a list that `predict` wrote the outcomes that a log shows, in the horizon after each row's cut-off."""
    source, wanted = history.sources[0], [column for column in history.sources[0].columns if column.is_outcome]
    events = read_events(
        later_log,
        source,
        log,
        tables.workers,
        stated_day(tables.as_of, later_log),
        needed=needed_measures(source, tables.missing_outcome),
    )
    own = read_rows(tables.data, [source.key], new_feature(CUTOFF, "date"), {}, log)
    if source.key not in own.rows.keys or np.isnan(own.rows.time).any():
        raise DataError(
            f"{tables.data.name}: each row needs its {quoted(source.key)} and its {quoted(CUTOFF)}, as predict wrote "
            "them."
        )
    check_linked(source, events, own.rows, tables.data.name, log)
    if events.days[0] - (cutoff := own.rows.time.min(initial=np.inf) / DAY) > tolerated_lag(source):
        raise DataError(
            f"{events.name}: it starts on {date_text(events.days[0])}, but the outcomes count from "
            f"{date_text(cutoff)}. Export it from then on."
        )
    as_of = today(tables.as_of, later_log, [events])
    check_is_current(source, events, in_milliseconds(np.array([as_of])))
    known_on = own.rows.time.max(initial=0) / DAY + span_in_days(history.horizon, "") + span_in_days(history.delay, "")
    if as_of < known_on:
        raise DataError(
            f"{events.name}: it ends on {date_text(as_of - 1)}, but the outcomes are only known on "
            f"{date_text(known_on)}. If nothing happened in between, give {mention('--as-of')}."
        )
    return own.extend(
        tables.data, make_columns(source, wanted, events, own.rows, blank_is_zero=tables.missing_outcome != "drop")
    )
