"""How features reach a linear or kernel model. It is learned from training rows, and stored in the model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edcli.choices import Transform
from edcli.data.examples import spread_out
from edcli.data.features import UNSEEN, codes
from edcli.data.rows import Rows
from edcli.numerics.arrays import Array, Floats, Ints, mean, quantile_positions, spread, tally

KNOTS = 33
_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 20_000_000
_COMMON = 10
_DENSE_LEVELS = 250


@dataclass(frozen=True)
class Levels:
    """A category's common codes, which have slots 1, 2, ... Rare and unseen ones share slot 0."""

    feature: int
    common: Ints

    @cached_property
    def _slot_of(self) -> Array:
        table = np.zeros(self.common.max(initial=0) + 2, np.intp)
        table[self.common] = np.arange(1, len(self.common) + 1)
        return table

    @property
    def width(self) -> int:
        return len(self.common) + 1

    def slots(self, matrix: Array) -> Array:
        return np.asarray(self._slot_of.take(codes(matrix[self.feature]), mode="clip"))


def as_copies(weight: Array) -> Array:
    """Positive weights, scaled so that the lightest row counts as at least one copy."""
    return np.asarray(weight / weight.min(initial=1.0))


def learning_sample(rows: Rows, weight: Array) -> tuple[Array, Array]:
    places = np.flatnonzero(weight)
    places = places[spread_out(len(places), min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(rows.features)))]
    return rows.take(places).matrix(), as_copies(weight[places])


def learn_levels(rows: Rows, matrix: Array, weight: Array, most: int | None = None) -> tuple[Levels, ...]:
    """Narrow categories first, which lets the design matrix keep those dense."""
    enough = min(_COMMON, max(2.0, weight.sum() / 50))
    found = []
    for place, feature in enumerate(rows.features):
        if feature.kind == "category":
            mass = np.bincount(codes(matrix[place]), weight, feature.code_count)
            mass[UNSEEN] = 0
            commonest = np.argsort(-mass, kind="stable")[:most]
            found.append(Levels(place, np.sort(commonest[mass[commonest] >= enough * (1 - 1e-9)])))
    return tuple(sorted(found, key=lambda levels: levels.width))


def median(values: Array, weight: Array) -> float:
    present = ~np.isnan(values)
    if not present.any():
        return 0.0
    distinct, mass = tally(values[present], weight[present])
    return float(distinct[quantile_positions(mass, np.array(0.5))])


@dataclass(frozen=True)
class Encoder:
    """Encoded columns come in this order: numbers, their ranks, indicators of gaps, then each category's slots."""

    transform: Transform
    numbers: Ints
    fill: Floats
    centre: Floats
    scale: Floats
    knots: Floats  # Quantiles of each number, with its standardised rank at each in `ranks`.
    ranks: Floats
    gaps: Ints  # The places in `numbers` that had missing values.
    categories: tuple[Levels, ...]
    typical: Floats  # Each encoded column's mean, from which contributions are measured.

    @cached_property
    def owners(self) -> Array:
        """The feature behind each encoded column."""
        slots = [np.full(levels.width, levels.feature) for levels in self.categories]
        ranked = self.numbers if self.transform == "rank" else self.numbers[:0]
        return np.concatenate([self.numbers, ranked, self.numbers[self.gaps], *slots])

    @cached_property
    def _segments(self) -> tuple[Array, Array, Array]:
        knots = self.knots.astype(np.float32)
        run = np.diff(knots.astype(np.float64), append=np.inf)
        slopes = np.diff(self.ranks, append=0) / np.where(run > 1e-35, run, np.inf)
        return knots, self.ranks.astype(np.float32), slopes.astype(np.float32)

    def numeric(self, matrix: Array) -> Array:
        """The encoded numbers, one to a row."""
        count = len(self.numbers)
        encoded = np.empty((count * (1 + (self.transform == "rank")) + len(self.gaps), matrix.shape[1]), np.float32)
        values = encoded[:count]
        matrix.take(self.numbers, axis=0, out=values, mode="wrap")
        missing = np.isnan(values)
        encoded[len(encoded) - len(self.gaps) :] = missing[self.gaps]
        if missing.any():
            np.copyto(values, self.fill.astype(np.float32)[:, None], where=missing)
        if self.transform == "rank":
            self._rank(values, encoded[count : 2 * count])
        if self.transform != "none":
            limit = 5 if self.transform == "rank" else 1e30
            with np.errstate(over="ignore"):
                values -= self.centre.astype(np.float32)[:, None]
                values /= self.scale.astype(np.float32)[:, None]
            values.clip(-limit, limit, out=values)
        return encoded

    def _rank(self, values: Array, out: Array) -> None:
        for value, rank, knots, ranks, slopes in zip(values, out, *self._segments, strict=True):
            value.clip(knots[0], knots[-1], out=rank)
            # Comparing with every knot has no branches, and is several times faster than a binary search.
            segment = np.add.reduce((rank > knots[1:-1, None]).view(np.uint8), 0, np.uint8).astype(np.intp)
            rank -= knots.take(segment, mode="wrap")
            rank *= slopes.take(segment, mode="wrap")
            rank += ranks.take(segment, mode="wrap")

    def design(self, matrix: Array, dense_levels: int = _DENSE_LEVELS) -> tuple[Array, Any]:
        """The encoded rows as a dense matrix, and a sparse one for the categories that would make it too wide."""
        numeric, count = self.numeric(matrix), matrix.shape[1]
        starts = np.cumsum([0] + [levels.width for levels in self.categories])
        narrow = int(np.searchsorted(starts, dense_levels, "right")) - 1
        slots = [start + levels.slots(matrix) for start, levels in zip(starts, self.categories, strict=False)]
        dense = np.zeros((count, len(numeric) + starts[narrow]), np.float32)
        for first in range(0, count, 512):  # A transpose is far faster in pieces that fit the cache.
            dense[first : first + 512, : len(numeric)] = numeric[:, first : first + 512].T
        for slot in slots[:narrow]:
            dense[np.arange(count), len(numeric) + slot] = 1
        if not slots[narrow:]:
            return dense, None
        from scipy.sparse import csr_array

        cells = (np.stack(slots[narrow:], axis=1).ravel() - starts[narrow]).astype(np.int32)
        ends = np.arange(count + 1, dtype=np.int32) * len(slots[narrow:])
        return dense, csr_array((np.ones(len(cells)), cells, ends), (count, starts[-1] - starts[narrow]))


def learn_encoder(rows: Rows, weight: Array, transform: Transform, most_levels: int | None = None) -> Encoder:
    matrix, weight = learning_sample(rows, weight)
    numbers = np.array([place for place, feature in enumerate(rows.features) if feature.kind != "category"], np.int64)
    fill, centre, scale, missing = np.zeros((4, len(numbers)))
    knots, ranks = np.zeros((2, len(numbers) if transform == "rank" else 0, KNOTS))
    for place, feature in enumerate(numbers):
        values = matrix[feature]
        fill[place], missing[place] = median(values, weight), mean(np.isnan(values), weight)
        distinct, mass = tally(np.where(np.isnan(values), np.float32(fill[place]), values), weight)
        distinct = distinct.astype(np.float64)
        centre[place], scale[place] = mean(distinct, mass), spread(distinct, mass)
        if len(distinct) == 1 or scale[place] < 1e-35:
            centre[place], scale[place] = distinct[0], 1.0
        if transform == "rank":
            knots[place], ranks[place] = _ranks(distinct, mass)
    categories = learn_levels(rows, matrix, weight, most_levels)
    gaps = np.flatnonzero(missing)
    shares = [np.bincount(levels.slots(matrix), weight, levels.width) / weight.sum() for levels in categories]
    typical = np.concatenate([centre * (transform == "none"), np.zeros(len(knots)), missing[gaps], *shares])
    return Encoder(transform, numbers, fill, centre, scale, knots, ranks, gaps, categories, typical)


def _ranks(distinct: Array, mass: Array) -> tuple[Array, Array]:
    places = np.unique(quantile_positions(mass, np.linspace(0, 1, KNOTS)))
    if len(distinct) <= KNOTS:
        places = np.arange(len(distinct))
    middle = (np.cumsum(mass) - mass / 2) / mass.sum()
    ranks = (middle[places] - 0.5) / (spread(middle, mass) if len(distinct) > 1 else 1.0)
    # As with the standardised copy, a rare extreme must not carry the score away.
    padding = (0, KNOTS - len(places))
    return np.pad(distinct[places], padding, "edge"), np.pad(ranks.clip(-5, 5), padding, "edge")
