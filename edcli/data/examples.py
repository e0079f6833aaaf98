"""Training rows: features, gains and weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli import threads
from edcli.data.outcomes import Prices
from edcli.data.rows import Rows
from edcli.numerics.arrays import Array


@dataclass(frozen=True)
class Batch:
    """All that a scorer may see of some rows."""

    matrix: Array
    prices: Prices

    def take(self, rows: Array) -> Batch:
        """`rows` is a mask."""
        return Batch(self.matrix.compress(rows, axis=1), tuple(picked(price, rows) for price in self.prices))


@dataclass(frozen=True)
class Examples:
    rows: Rows
    gain: Array
    weight: Array
    event: Array
    prices: Prices

    def __len__(self) -> int:
        return len(self.gain)

    def take(self, rows: Array) -> Examples:
        if len(rows) == len(self):
            return self
        prices = tuple(picked(price, rows) for price in self.prices)
        return Examples(self.rows.take(rows), self.gain[rows], picked(self.weight, rows), self.event[rows], prices)

    def scores(self, score: Callable[[Batch, slice], Array]) -> Array:
        """Apply a function to each part of the rows, and join its results."""

        def work(job: tuple[Callable[[], Array], slice]) -> Array:
            part, span = job
            return score(Batch(part(), tuple(price[span] for price in self.prices)), span)

        result, spans = np.empty(len(self)), self.rows.slices()
        for span, values in zip(spans, threads.ahead(work, zip(self.rows.parts, spans, strict=True)), strict=True):
            result[span] = values
        return result

    def on_rarer_side(self) -> int:
        return min(int(np.count_nonzero(side & (self.weight > 0))) for side in (self.gain > 0, self.gain < 0))

    def whole(self) -> Batch:
        return Batch(self.rows.matrix(), self.prices)

    def sample(self, size: int) -> Examples:
        return self.take(spread_out(len(self), size))


def spread_out(rows: int, size: int) -> Array:
    """The increasing positions of a fixed random sample."""
    if rows <= size:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False, shuffle=False))


def picked(values: Array, rows: Array) -> Array:
    """A constant stays a view that takes no memory."""
    if values.strides == (0,) and len(values):
        return np.broadcast_to(values[0], int(rows.sum()) if rows.dtype == bool else len(rows))
    return np.asarray(values[rows])


def joined(parts: list[Array]) -> Array:
    filled = [part for part in parts if len(part)]
    if not filled:
        return np.empty(0)
    if all(part.strides == (0,) and part[0] == filled[0][0] for part in filled):
        return np.broadcast_to(filled[0][0], sum(map(len, filled)))
    return np.concatenate(filled)
