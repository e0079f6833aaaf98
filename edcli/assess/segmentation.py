"""Parting rows into segments: by their levels, into bands of a number, or into periods of the calendar."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from edcli.dataset.bands import band_labels, number_text, roundest_number, spans_to_cut
from edcli.dataset.calendar import MOST_PERIODS, calendar_periods, days_of_digits
from edcli.numerics.arrays import Array

MISSING_LABEL = "(missing)"
# A number with more values than this is cut into bands.
MANY_VALUES = 20
# A cut lies between each two of these quantiles, and so near a decile.
_SHARES = np.arange(0.05, 1, 0.1)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Of a number that each row has. A segment starts at its cut, and gaps get one more."""

    cuts: Array
    labels: list[str]
    order: list[int] | None = None  # That in which they are shown, if not their own.

    def of(self, keys: Array) -> Array:
        return np.where(np.isnan(keys), len(self.labels), self.cuts.searchsorted(keys, "right"))

    @property
    def shown(self) -> list[tuple[int, str]]:
        """Each segment's number and label."""
        order = self.order or range(len(self.labels))
        return [*((number, self.labels[number]) for number in order), (len(self.labels), MISSING_LABEL)]


def by_level(labels: list[str]) -> Segmentation:
    """For keys that are places among the labels."""
    order = sorted(range(len(labels)), key=lambda number: _natural_order(labels[number]))
    return Segmentation(np.arange(1, len(labels)), labels, order)


def _natural_order(label: str) -> tuple[float, str]:
    """Whole numbers by size, and then the rest by alphabet."""
    return len(label) if label.isdigit() else math.inf, label.casefold()


def by_truth() -> Segmentation:
    return Segmentation(np.ones(1), ["false", "true"])


def by_quantity(values: Array, are_dates: bool, most_values: int = MANY_VALUES) -> Segmentation:
    distinct, rows = np.unique(values[~np.isnan(values)], return_counts=True)
    if are_dates:
        starts, labels = calendar_periods(distinct)
        return Segmentation(starts[1:], labels)
    if len(distinct) <= most_values:
        return Segmentation(distinct[1:], list(map(number_text, distinct)))
    if (days := days_of_digits(distinct)) is not None:
        starts, labels = calendar_periods(days)
        return Segmentation(distinct[days.searchsorted(starts[1:])], labels)
    spans = spans_to_cut(distinct, rows, _SHARES)
    cuts = [roundest_number(float(distinct[low]), float(distinct[high])) for low, high in spans]
    return Segmentation(np.array(cuts), band_labels(list(map(number_text, cuts))))


def by_period(times: Array, are_dates: bool) -> Segmentation:
    return by_quantity(times, are_dates, MOST_PERIODS)
