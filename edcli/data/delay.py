"""Outcomes that take time to be known: --delay and --as-of."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from edcli.arrays import Array
from edcli.errors import UsageError
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.dates import read_date
from edcli.options import DateOrder
from edcli.text import mention, quoted

_DAYS_IN = {"h": 1 / 24, "d": 1.0, "w": 7.0, "mo": 365.25 / 12}
_SPAN = re.compile(rf"([0-9]{{1,5}}(?:\.[0-9]+)?) ?({'|'.join(_DAYS_IN)})", re.IGNORECASE)


def span_in_days(text: str | None, flag: str) -> float:
    """Read a span such as `30d`. None is 0."""
    if text is None:
        return 0.0
    if not (span := _SPAN.fullmatch(text.strip())):
        raise UsageError(f"{mention(flag, quoted(text))}: give a number with h, d, w or mo, such as 30d.")
    days = float(span[1]) * _DAYS_IN[span[2].lower()]
    return float(round(days)) if span[2].lower() == "mo" else days


def as_of_in_days(text: str | None, order: DateOrder | None) -> float | None:
    """Read --as-of, as days since 1970."""
    if text is None:
        return None
    days = {day for each, day in read_date(text).items() if order in (None, each)}
    if len(days) != 1:
        raise UsageError(f"{mention('--as-of', quoted(text))}: give a date with the year first, such as 2025-04-01.")
    return days.pop()


@dataclass(frozen=True)
class Maturity:
    """Which rows are old enough for their outcomes to be known."""

    time_column: str
    delay: float  # In days.
    as_of: float  # In days since 1970.
    date_order: DateOrder | None  # For a file whose dates allow both.

    @property
    def needs(self) -> ColumnNeeds:
        return ColumnNeeds.of(texts=[self.time_column])

    def too_young(self, cells: Cells) -> Array:
        """Return the mask of the rows whose outcome may still change. A row with no time is faulty."""
        advice = f". {mention('--delay')} and {mention('--as-of')} need dates"
        times = cells.dates(self.time_column, self.date_order, advice)
        cells.fault(
            np.isnan(times), lambda _: f"the {mention('--time')} column {quoted(self.time_column)} has no value"
        )
        return np.asarray(times + self.delay >= self.as_of)
