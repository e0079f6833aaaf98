"""A table's typed columns, as a model's features and as the operands of its costs."""

import math
from collections import defaultdict
from functools import cache

import numpy as np

from edcli.costs.parser import parse
from edcli.dataset.bands import roundest_number
from edcli.dataset.calendar import SECONDS_IN_A_DAY, WEEKDAY_OF_1970
from edcli.dataset.features import FIRST_LEVEL, LARGEST_NUMBER, MISSING, UNSEEN, DatePart, Feature
from edcli.export.levels import LevelKeys, level_keys
from edcli.export.query import Query
from edcli.export.sql import Sql, call, case, text, where, whole
from edcli.model.model import FittedModel
from edcli.spelling import level_key

# Past the year 9999. Databases write infinity for a date that never comes, which counts as a gap.
_LATEST_SECOND = 1e12


class Inputs:
    """Each is read when it is first asked for, and only once."""

    def __init__(self, query: Query, model: FittedModel) -> None:
        self._query, self._features = query, model.features
        self._levels: defaultdict[str, list[str]] = defaultdict(list)
        for feature in model.columns:
            self._levels[feature.name] += feature.levels
            self._levels[feature.name] += filter(str.isascii, feature.codes_by_key(level_key))
        for cell in (cell for action in model.actions for cell in action.costs.known_cells()):
            for name, level in parse(cell).compared_levels:
                self._levels[name].append(level)
        self.number, self.keys, self.feature = cache(self._number), cache(self._keys), cache(self._feature)
        self._seconds_of = cache(self._seconds)

    def _number(self, name: str) -> Sql:
        value = self._read(name, self._query.engine.as_number(self._query.input(name)))
        self._query.faults.append(call("ABS", value) > LARGEST_NUMBER)
        return self._query.named(where(call("ABS", value) <= LARGEST_NUMBER, value))

    def _seconds(self, name: str) -> Sql:
        seconds = self._read(name, self._query.engine.as_seconds(self._query.input(name)))
        return self._query.named(where(call("ABS", seconds) < _LATEST_SECOND, seconds))

    def _read(self, name: str, reading: Sql) -> Sql:
        query, value = self._query, self._query.named(reading)
        if is_unreadable := query.engine.is_unreadable(query.input(name), value):
            query.faults.append(is_unreadable)
        return value

    def _keys(self, name: str) -> LevelKeys:
        return level_keys(self._query, self._query.input(name), self._levels[name])

    def _feature(self, place: int) -> Sql:
        """As in the matrix, with NULL for a gap. But a category's gap is MISSING."""
        query, feature = self._query, self._features[place]
        if feature.date_part:
            count = _part_of_date(query, self._seconds_of(feature.name), feature.date_part)
            return query.named(call("COALESCE", _remainder(count, len(feature.levels)) + FIRST_LEVEL, MISSING))
        if feature.kind == "category":
            return query.named(_code(self.keys(feature.name).key, feature))
        if feature.kind == "date":
            return query.named(query.single(self._seconds_of(feature.name) / SECONDS_IN_A_DAY))
        value = self.number(feature.name)
        return query.named(query.single(value - feature.offset if feature.offset else value, meets_thresholds=True))


def _code(key: Sql, feature: Feature) -> Sql:
    codes = feature.codes_by_key(level_key).items()
    return case(
        ((text(each), whole(MISSING if math.isnan(code) else int(code))) for each, code in codes), whole(UNSEEN), key
    )


def _part_of_date(query: Query, exact_seconds: Sql, part: DatePart) -> Sql:
    """A count whose remainder is the part. It is arithmetic, since the engines' own calendars follow a time zone."""
    seconds = call("FLOOR", exact_seconds + 0.5)
    if part == "hour":
        return query.named(_quotient(seconds, 3_600))
    days = query.named(_quotient(seconds, SECONDS_IN_A_DAY))
    if part == "weekday":
        return query.named(days + WEEKDAY_OF_1970)
    # Hinnant's civil calendar: eras of 400 years, whose years begin in March.
    in_era = query.named(_remainder(days + 719_468, 146_097))
    leap_days = _quotient(in_era, 1_460) - _quotient(in_era, 36_524) + _quotient(in_era, 146_096)
    year = query.named(_quotient(in_era - leap_days, 365))
    in_year = in_era - (year * 365 + _quotient(year, 4) - _quotient(year, 100))
    return query.named(_quotient(in_year * 5 + 2, 153) + 2)


def _quotient(value: Sql, divisor: int) -> Sql:
    return call("FLOOR", value / divisor).cast("DOUBLE")


def _remainder(value: Sql, divisor: int) -> Sql:
    return value - _quotient(value, divisor) * divisor


@cache
def boundary_above(threshold: float) -> float:
    """A short number that parts the float32s up to a threshold from those above, however an engine reads its end."""
    below = np.float32(threshold)
    if float(below) > threshold:
        below = np.nextafter(below, np.float32(-np.inf))
    gap = float(np.nextafter(below, np.float32(np.inf))) - float(below)
    return roundest_number(float(below) + gap / 4, float(below) + 3 * gap / 4)
