"""The step from tables to a table in `fit`, which also learns the `History` that repeats it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from edcli.costs.bind import read_named_costs, typed_costs
from edcli.costs.expression import column_text, words_of
from edcli.costs.prices import column_or_expression
from edcli.data.decisions import written_by_predict
from edcli.data.delay import span_in_days
from edcli.errors import DataError, UsageError
from edcli.features.bands import date_text
from edcli.features.kinds import Feature
from edcli.history.choose import (
    LateColumns,
    SurveyedTable,
    choose_measures,
    event_time_of,
    fitted_to,
    keys_repeat,
    label_expression,
    lookup_columns,
    plain_prefix,
    summary_columns,
    survey_table,
    value_measures,
    windows_for_events,
    windows_for_horizon,
)
from edcli.history.events import DAY, Events, Workers, in_milliseconds, read_events
from edcli.history.later import later_columns
from edcli.history.plan import CUTOFF, MADE_LABELS, History, Source
from edcli.history.summaries import Rows
from edcli.history.tables import (
    NEVER,
    check_is_current,
    check_linked,
    check_no_clash,
    made_columns,
    needed_measures,
    read_rows,
    rows_at,
    stated_day,
    stem_of,
    table_of_log,
    today,
    with_carried_keys,
    with_today,
)
from edcli.io.files import Data
from edcli.io.sources import FileRecord
from edcli.log import Log
from edcli.options import FitOptions
from edcli.spelling import folded, loose_name
from edcli.text import counted, joined, mention, quoted

_MOST_CUTOFFS, _MOST_ROWS = 6, 2_000_000
# The first cut-off needs this share of a horizon behind it. Half a year then makes two quarters.
_LEAST_HISTORY = 0.9

Linked = list[tuple[Source, Events]]


class TrainingTable(NamedTuple):
    """The one table to train on, with the options as they apply to it."""

    data: Data
    options: FitOptions
    history: History
    related_files: list[FileRecord]


def training_table(
    options: FitOptions, data: Data, related: Sequence[Data], words: Sequence[str], workers: Workers, log: Log
) -> TrainingTable:
    """Make the table from rereadable data. `words` may name made columns beyond the usual ones."""
    own = survey_table(data, [*options.key, *filter(None, [options.time])], workers, log)
    keys = tuple(dict.fromkeys(own.table.get(key) or key for key in options.key))
    own.table.find(keys[0], "--key")
    tables = [survey_table(each, keys, workers, log) for each in related]
    for key in keys:
        if not any(each.table.get(key) for each in (own, *tables)):
            own.table.find(key, "--key")
    if options.event_time and not any(each.table.get(options.event_time) for each in tables):
        tables[0].table.find(options.event_time, "--event-time")
    if options.time:
        own = own.before(stated_day(options.as_of, data), own.time(options.time, "--time"))
    make = _table_of_log if options.horizon else _table_with_related
    made, options, history = make(options, own, keys, tables, words, log)
    looked_up = history.replace(sources=tuple(each for each in history.sources if each.time is None))
    vouched_for = looked_up.made_from(_listed(options.known))
    known = _not_in(options.known, tables, kept=None if options.horizon else own)
    options = options.replace(known=(*known, *sorted(vouched_for)))
    names = [column.name for column in history.made_columns if not column.is_outcome]
    log.note(
        f"Made {counted(len(names), 'column')}, such as {joined(names[:3])}. "
        f"{mention('`edcli explain`', in_python='`model.explain`')} defines them."
    )
    return TrainingTable(
        made, options, history, [record for each in tables for record in each.data.records(each.table.row_counts)]
    )


def _table_of_log(
    options: FitOptions,
    own: SurveyedTable,
    keys: tuple[str, ...],
    tables: list[SurveyedTable],
    words: Sequence[str],
    log: Log,
) -> tuple[Data, FitOptions, History]:
    assert options.horizon and options.time
    table, time = own.table, own.time(options.time, "--time")
    values = {
        key.action: column_or_expression(text, "--value", table)
        for key, text in read_named_costs({"--value": options.value}, table).items()
    }
    of_value = value_measures(list(dict.fromkeys(values.values())))
    barred = [*keys, time.name, *filter(None, map(table.get, _listed(options.ignore)))]
    in_value = [name for measure in of_value for name in measure.columns]
    measures = choose_measures(own, barred, is_lookup=False, first=in_value, outcomes=LateColumns({}, False))
    if options.delay is not None:  # What the value is made of is then not known at once.
        of_value = [each.replace(is_delayed=True) for each in of_value]
        measures = [each.replace(is_delayed=each.columns[0] in in_value) for each in measures]
    taken = {folded(measure.name) for measure in measures}
    of_value = [each.replace(name=f"{each.name}_expression") if each.name in taken else each for each in of_value]
    source = Source(stem=stem_of(own.data), prefix="", key=keys[0], time=time, measures=(*measures, *of_value))
    outcome_of = {
        each.expression: source.column("next", source.measures.index(each), options.horizon) for each in of_value
    }
    labels = [
        source.column(label, None, options.horizon) for label in MADE_LABELS if label == folded(options.label or "")
    ]
    source = source.replace(columns=(*outcome_of.values(), *labels))

    events = read_events(
        own.data,
        source,
        log,
        own.workers,
        stated_day(options.as_of, own.data),
        own.settled,
        needed_measures(source, options.missing_outcome),
    )
    source, as_of = fitted_to(source, events), today(options.as_of, own.data, [events])
    check_is_current(source, events, in_milliseconds(np.array([as_of])))
    summaries = summary_columns(source, events, windows_for_horizon(options.horizon, events), options.horizon, ())
    source = source.with_columns([*summaries, *source.columns])
    cutoffs = _cutoffs(options, source, events, as_of, log)
    rows = rows_at(source, events, cutoffs)
    source = _with_span_seen(source, events, rows)
    linked, rows = _read_related(options, keys, tables, rows, LateColumns({}, False), log)
    linked = [(source, events), *_with_columns(options, linked, rows, own.table.name, [(source, events)], log)]
    history = _history(options, keys, None, as_of, linked, words)
    check_no_clash(history, None)

    columns = made_columns(history, [each for _, each in linked], rows, options.missing_outcome)
    for column in source.columns[len(source.columns) - len(outcome_of) - len(labels) :]:
        log.note(f"The outcome, {column.name}, is {source.definition(column, None)}.")
    typed = [
        outcome_of[text].name if action is None else f"{column_text(action)}:{outcome_of[text].name}"
        for action, text in values.items()
    ]
    options = options.replace(
        value=tuple(typed),
        time=CUTOFF if len(cutoffs) > 1 else None,
        delay=None,
        as_of=None,
        ignore=_not_in(options.ignore, [own, *tables]),
    )
    return table_of_log(history, own.data, events, rows, columns), options, history


def _cutoffs(options: FitOptions, source: Source, events: Events, as_of: float, log: Log) -> list[float]:
    """Choose the cut-offs, in days and in order. Each one's outcomes are known by the next."""
    horizon = span_in_days(options.horizon, "--horizon")
    step, start = horizon + span_in_days(options.delay, "--delay"), float(events.days[0])
    count = min(int((as_of - start - _LEAST_HISTORY * horizon) / step), _MOST_CUTOFFS)
    if step % 1 and not source.has_times_of_day:
        raise UsageError(f"{events.name} has only dates, so {mention('--horizon')} and any delay must be whole days.")
    if count < 1:
        raise DataError(
            f"{events.name}: it covers {counted(max(round(as_of - start), 0), 'day')} up to {date_text(as_of)}, but "
            f"{mention('--horizon', options.horizon)} takes two horizons: one to learn from, and one for the outcome. "
            "Use a longer log, or a shorter horizon."
        )
    count = min(count, max(_MOST_ROWS // len(rows_at(source, events, [as_of - step]).time), 2))
    cutoffs = [as_of - number * step for number in range(count, 0, -1)]
    if count > 1:
        log.note(
            f"Each {quoted(source.key)} is a row at {count} cut-offs, from {date_text(cutoffs[0])} to "
            f"{date_text(cutoffs[-1])}."
        )
    else:
        log.warn(
            f"The log has room for one cut-off, {date_text(cutoffs[0])}, so validation holds out keys and not a later "
            "period. The figures do not allow for change over time."
        )
    return cutoffs


def _table_with_related(
    options: FitOptions,
    own: SurveyedTable,
    keys: tuple[str, ...],
    tables: list[SurveyedTable],
    words: Sequence[str],
    log: Log,
) -> tuple[Data, FitOptions, History]:
    time, outcomes = own.time(options.time, "--time") if options.time else None, _outcomes(options, own)
    numbers = {
        name: own.feature(name)
        for name, guess in own.guesses.items()
        if guess.kind == "number"
        and not guess.why_unfit
        and name
        not in (*keys, *outcomes.expressions, *outcomes.of_decisions, *map(own.table.get, _listed(options.ignore)))
        if any(each.table.get(name) for each in tables) and name not in own.table.lacking
    }
    table_rows = read_rows(own.data, keys, time, numbers, log, own.settled)
    linked, rows = _read_related(options, keys, tables, table_rows.rows, outcomes, log)
    events = [each for _, each in linked]
    as_of = today(options.as_of, own.data, events)
    if time is None and options.as_of is None and any(source.time for source, _ in linked):
        raise UsageError(
            f"With no {mention('--time')}, every row would see all the events before {date_text(as_of)}, even those "
            f"after its outcome. Give {mention('--time')} or, if all were decided on one day, {mention('--as-of')}."
        )
    # Rows from today on are not trained on, so they have no say.
    is_to_come = rows.time >= in_milliseconds(as_of if options.as_of else NEVER)
    rows = with_today(rows, options.as_of, own.data, events)
    trained = rows if is_to_come.all() else rows.take(np.flatnonzero(~is_to_come))
    linked = _with_columns(options, linked, trained, own.table.name, [], log)
    history = _history(options, keys, time, as_of, linked, words)
    check_no_clash(history, own.table)
    ignore = _not_in(options.ignore, tables, kept=own)
    options = options.replace(ignore=ignore, as_of=options.as_of if time else None)
    return table_rows.extend(own.data, made_columns(history, events, rows)), options, history


def _history(
    options: FitOptions,
    keys: tuple[str, ...],
    time: Feature | None,
    as_of: float,
    linked: Linked,
    words: Sequence[str],
) -> History:
    sources = tuple(source for source, _ in linked)
    history = History(
        keys=keys, time=time, horizon=options.horizon, delay=options.delay, known_until=as_of, sources=sources
    )
    return history.with_named_columns(words)


def _outcomes(options: FitOptions, own: SurveyedTable) -> LateColumns:
    """Find the rows' columns that are only known afterwards, as `bind_costs` will."""
    table = own.table

    def names_in(*texts: str | None) -> list[str]:
        return [table.get(word) or word for text in texts if text for word in (text, *words_of(text))]

    costs = read_named_costs(typed_costs(options), table)
    names = names_in(*(text for key, text in costs.items() if key.flag == "--value"), options.cost, options.weight)
    priced = names_in(*costs.values())
    names += [name for name in map(table.get, _listed(options.ignore)) if name and name in priced]
    expressions = {name: column_text(name) for name in names}
    if options.label:
        expressions[table.get(options.label) or options.label] = label_expression(options.label, options.positive)
    elif not options.value:
        expressions[table.last_column] = column_text(table.last_column)
    of_treatment = map(table.get, names_in(options.treatment, options.propensity))
    written = (name for columns in written_by_predict(table, has_rows=False).values() for name in columns.values())
    return LateColumns(expressions, options.delay is not None, (*filter(None, of_treatment), *written))


def _listed(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in (text, *text.split(","))]


def _not_in(
    texts: Sequence[str], tables: Sequence[SurveyedTable], kept: SurveyedTable | None = None
) -> tuple[str, ...]:
    """Drop from a flag the columns that have been dealt with in their own tables already."""
    known = [each.table for each in (*tables, *filter(None, [kept]))]
    names = (name for text in texts for name in ([text] if any(each.get(text) for each in known) else text.split(",")))
    return tuple(
        name for name in names if (kept and kept.table.get(name)) or not any(each.table.get(name) for each in tables)
    )


# The related tables.


def _read_related(
    options: FitOptions, keys: tuple[str, ...], tables: list[SurveyedTable], rows: Rows, outcomes: LateColumns, log: Log
) -> tuple[Linked, Rows]:
    """Read a source for each related table and each key that the rows have, or get from a table that is looked up."""
    linked: Linked = []
    waiting, stems = list(tables), [stem_of(each.data) for each in tables]
    if repeated := next((stem for stem in stems if stems.count(stem) > 1), None):
        raise UsageError(
            f"{mention('--related')}: two tables are called {quoted(repeated)}. Rename one, or give their folder."
        )
    while waiting:
        surveyed = next((each for each in waiting if any(map(each.table.get, rows.keys))), None)
        if surveyed is None:
            raise DataError(
                f"{waiting[0].table.name}: it has no key that links it to the rows, such as {quoted(keys[0])}."
            )
        waiting.remove(surveyed)
        for source in _sources_of(options, keys, surveyed, rows, outcomes):
            events = read_events(
                surveyed.data, source, log, surveyed.workers, stated_day(options.as_of, surveyed.data), surveyed.settled
            )
            source = fitted_to(source, events)
            linked.append((source, events))
            rows = with_carried_keys(source, events, rows)
    return linked, rows


def _with_columns(options: FitOptions, linked: Linked, rows: Rows, rows_name: str, own_log: Linked, log: Log) -> Linked:
    """Check each related source against the rows, and choose the columns to make of it."""
    logs, chosen = [each for each in (*own_log, *linked) if each[0].time], []
    for source, events in linked:
        check_linked(source, events, rows, rows_name, log)
        if source.time:
            source = _with_span_seen(source, events, rows)
            columns = summary_columns(source, events, windows_for_events(source, events), None, rows.own_values)
        else:
            source = _without_later_columns(options, source, events, rows, logs, log)
            columns = lookup_columns(source, options)
        chosen.append((source.with_columns(columns), events))
    return chosen


def _with_span_seen(source: Source, events: Events, rows: Rows) -> Source:
    first_day = float(events.days[0])
    return source.replace(first_day=first_day, days_seen=float(np.quantile(rows.time, 0.9)) / DAY - first_day)


def _sources_of(
    options: FitOptions, keys: tuple[str, ...], surveyed: SurveyedTable, rows: Rows, outcomes: LateColumns
) -> list[Source]:
    table, stem = surveyed.table, stem_of(surveyed.data)
    shared = [key for key in keys if key in rows.keys and table.get(key)]
    time = event_time_of(surveyed, shared, [options.event_time, options.time])
    if time:
        surveyed = surveyed.before(stated_day(options.as_of, surveyed.data), time)
        time = surveyed.time(time.name, "--event-time")
    barred = filter(None, map(table.get, [*keys, *_listed(options.ignore), *([time.name] if time else [])]))
    first = list(filter(None, map(table.get, rows.own_values)))
    measures = choose_measures(surveyed, list(barred), time is None, first, outcomes)
    source = Source(stem=stem, prefix=plain_prefix(stem), key=shared[0], time=time, measures=tuple(measures))
    if time is None:
        key = next((key for key in shared if not keys_repeat(surveyed, key)), shared[0])
        return [
            source.replace(
                key=key, carried_keys=tuple(each for each in keys if each not in rows.keys and table.get(each))
            )
        ]
    if len(shared) == 1:
        return [source]
    return [source.replace(key=key, prefix=plain_prefix(f"{stem} {key}")) for key in shared]


def _without_later_columns(
    options: FitOptions, source: Source, events: Events, rows: Rows, logs: Linked, log: Log
) -> Source:
    """Leave out each looked-up column that was plainly written after the rows' time, unless a flag deals with it."""
    known, ignored = (set(map(loose_name, _listed(texts))) for texts in (options.known, options.ignore))
    kept = dict(enumerate(source.measures))
    for index, sign in later_columns(source, events, rows, logs).items():
        name = kept[index].words
        made = {loose_name(each.name) for each in lookup_columns(source, options) if each.measure == index}
        if known.isdisjoint({loose_name(name), *made}) and not made <= ignored:
            del kept[index]
            log.warn(
                f"{events.name}: column {quoted(name)} {sign}, so it is left out. If it is known when deciding, say "
                f"so with {mention('--known', quoted(name))}. If not, {mention('--ignore', quoted(name))} ends this "
                "warning."
            )
    return source.replace(measures=tuple(kept.values()))
