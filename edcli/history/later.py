"""Finding the looked-up columns that were written after the rows' time, such as a lifetime total or a status."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from edcli.arrays import Array, own_generator
from edcli.history.events import DAY, Events
from edcli.history.plan import Source
from edcli.history.summaries import Rows, make_columns, rows_of_keys
from edcli.history.tables import NEVER
from edcli.text import counted

# A date was written later if it is after the row's time on this share of the rows.
_LATER_SHARE = 0.01
_SAME_CORRELATION = 0.999
_MOST_KEYS, _LEAST_KEYS = 20_000, 20
# In the order of a later total, its bands change at most this share as often as in that of anything known.
_MOST_CHANGES = 0.1
# A status tells at least this share of what the past leaves open of a key's activity.
_LEAST_TOLD = 0.25
_PAST_BANDS, _NUMBER_BANDS = 5, 10


def later_columns(source: Source, events: Events, rows: Rows, logs: Sequence[tuple[Source, Events]]) -> dict[int, str]:
    """Find a table's measures that were plainly written later, by index, each with the words that say what shows it."""
    found, signs = rows_of_keys(events, rows.keys[source.key], source), {}
    # Each key gives one row, lest a level seem to tell of a key what it only remembers of it.
    shuffled = own_generator(0).permutation(len(rows.time))
    sample = shuffled[rows.keys[source.key].gather(shuffled).is_first_distinct().to_numpy()][:_MOST_KEYS]
    hindsights = [_Hindsight(*each, rows.take(sample)) for each in logs if each[0].key == source.key]
    for index, measure in enumerate(source.measures):
        values = found[f"m{index}"]
        count = int(np.sum(values.to_numpy() > rows.time)) if measure.column and measure.column.moves_with_time else 0
        if count and count > _LATER_SHARE * np.sum(~np.isnan(values.to_numpy())):
            signs[index] = f"is after the row's time on {counted(count, 'row')}"
        elif sign := next((sign for each in hindsights for sign in each.signs(values.gather(sample))), None):
            signs[index] = sign
    return signs


class _Hindsight:
    """What some rows could see of a log, beside what the whole log shows of their keys."""

    def __init__(self, source: Source, events: Events, rows: Rows) -> None:
        numbers = [index for index, each in enumerate(source.measures) if each.level is None]
        columns = [source.column(each) for each in ("days_since_last", "count", "days_since_first")]
        columns += [source.column(each, index) for index in numbers for each in ("sum", "mean", "max", "last")]
        at_end = Rows(rows.keys, np.full(len(rows.time), NEVER * DAY))
        seen, whole = (
            np.array([each.to_numpy() for each in make_columns(source, columns, events, at)], float)
            for at in (rows, at_end)
        )
        self._stem = source.stem
        self._totals = [
            (source.definition(column, None).replace("earlier ", ""), total)
            for column, so_far, total in zip(columns, seen, whole, strict=True)
            if column.statistic != "days_since_first" and not _is_same(so_far, total, least=1 - 1e-9)
        ]
        # Of a key with no past, even an honest column may tell much.
        self._has_past = seen[1] > 0
        seen, whole, day = seen[:, self._has_past], whole[:, self._has_past], rows.time[self._has_past] / DAY
        self._known = [*seen, day, day - seen[0], day - seen[2]]
        # The outcomes are whether a key has a later event, and when its last is. A stray date must not weigh much.
        is_active, idle = (whole[1] > seen[1]).astype(float), whole[0]
        outcomes = [is_active, np.fmax(idle, np.quantile(idle, 0.01))] if len(day) >= _LEAST_KEYS else []
        self._open = [_left_open(each, [*seen[:4], day, day - seen[0]]) for each in outcomes]

    def signs(self, values: pl.Series) -> Iterator[str]:
        """Yield whatever shows that a column, with a value for each of the rows, knows of later events."""
        is_number = values.dtype.is_float()
        for words, total in self._totals if is_number else ():
            if _is_same(values.to_numpy(), total):
                yield f"is {words}, later events included"
        values = (values.fill_nan(None) if is_number else values).filter(self._has_past)
        levels = values.rank("dense").fill_null(0).to_numpy().astype(int)
        changes = min(_changes(levels, each) for each in self._known)
        for words, total in self._totals if changes >= _LEAST_KEYS else ():
            if _changes(levels, total[self._has_past]) <= _MOST_CHANGES * changes:
                yield f"follows {words}, later events included"
        if is_number and values.n_unique() > _NUMBER_BANDS:
            levels = np.ceil(_NUMBER_BANDS * _ranks(values.to_numpy())).astype(int)
        for band, error in self._open:
            left = _less_others(error, band + _PAST_BANDS * levels)
            # A few keys could agree by chance.
            is_spread = np.sum(error**2) ** 2 > _LEAST_KEYS * np.sum(error**4)
            if is_spread and np.sum(left**2) <= (1 - _LEAST_TOLD) * np.sum(error**2):
                yield f"tells who has later events in {self._stem} far better than the earlier ones do"


def _is_same(first: Array, second: Array, least: float = _SAME_CORRELATION) -> bool:
    """Tell whether two columns are the same but for their units, on the rows where both have a value."""
    has_both = ~np.isnan(first + second)
    first, second = first[has_both], second[has_both]
    if len(np.unique(first)) < 3 or not np.ptp(second):
        return False
    return bool(abs(np.corrcoef(first, second)[0, 1]) >= least)


def _changes(levels: Array, order: Array) -> int:
    """Count the rows whose level differs from that of the one before, in the order of some values."""
    return int(np.count_nonzero(np.diff(levels[np.argsort(order, kind="stable")])))


def _ranks(values: Array) -> Array:
    """Return each value's rank as a share, above 0 and up to 1. That of a missing one is 0."""
    return np.asarray(pl.Series(values, nan_to_null=True).rank().fill_null(0).to_numpy() / len(values))


def _left_open(outcome: Array, known: Sequence[Array]) -> tuple[Array, Array]:
    """Forecast an outcome by a quadratic in the ranks of what is known. Return each row's band of it, and its error."""
    ranks = np.array([np.ones(len(outcome)), *map(_ranks, known)])
    terms = (ranks[:, None] * ranks)[np.triu_indices(len(ranks))].T
    centred = outcome - outcome.mean()
    forecast = terms @ np.linalg.lstsq(terms, centred, rcond=1e-9)[0]
    band = np.ceil(_PAST_BANDS * _ranks(forecast)).astype(int) - 1
    return band, _less_others(centred - forecast, band)


def _less_others(values: Array, group: Array) -> Array:
    """Take from each value the mean of the others in its group."""
    others = np.bincount(group)[group] - 1
    return np.asarray(values - (np.bincount(group, values)[group] - values) / np.maximum(others, 1))
