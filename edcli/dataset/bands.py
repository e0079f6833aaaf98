"""Cutting numbers into bands that people can read. A band starts at its cut, and ends below the next."""

import math
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.weighted import quantile_positions


def spans_to_cut(distinct: Array, mass: Array, shares: Array) -> Iterator[tuple[int, int]]:
    """Pairs of places in a tally, with a cut wanted above the first and up to the second. `shares` part the pairs."""
    if len(distinct) <= len(shares):
        return pairwise(range(len(distinct)))
    places, quantiles_there = np.unique(quantile_positions(mass, shares), return_counts=True)
    # A very common value, such as arrears of 0, is often a kind of its own, so it can be cut off on both sides.
    common = places[quantiles_there > 1]
    return pairwise(np.unique(np.concatenate([places, common - 1, common + 1]).clip(0, len(distinct) - 1)).tolist())


def roundest_number(low: float, high: float) -> float:
    """Above `low`, and up to `high`."""
    above, up_to = Decimal(repr(low)), Decimal(repr(high))
    if above < 0 <= up_to:
        return 0.0
    power = Decimal(10) ** (max(abs(above), abs(up_to)).adjusted() + 1)
    while above < up_to:
        for step in (power, power / 2):
            first, last = math.floor(above / step) + 1, math.floor(up_to / step)
            if first <= last:
                return float((first + last) // 2 * step)
        power /= 10
    return high


def number_text(number: float) -> str:
    return f"{number + 0.0:.15g}"


def as_written(value: float) -> float:
    """The shortest number that gives this one in float32."""
    return float(str(np.float32(value)))


def band_labels(cuts: list[str]) -> list[str]:
    if not cuts:
        return ["any value"]
    return [f"< {cuts[0]}", *(f"{low} to < {high}" for low, high in pairwise(cuts)), f">= {cuts[-1]}"]
