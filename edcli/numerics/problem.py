"""A weighted, penalised loss over blocks of rows, and the solver's present point in it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from edcli import threads
from edcli.numerics.arrays import Array, row_spans
from edcli.numerics.design import Design, join_blocks
from edcli.numerics.losses import Hinge, Loss
from edcli.numerics.piece import Piece
from edcli.numerics.signs import Signs
from edcli.numerics.target import Target, join_targets

R = TypeVar("R")
# Below this many cells, handing work to threads costs more than it saves.
THREADED_CELLS = 1_500_000
_SUBSET_BLOCK_CELLS = 1 << 19
_GRAM_CELLS_AT_ONCE = 20_000_000


@dataclass(frozen=True, eq=False)
class Measure:
    objective: float
    gradient: Array  # (width + 1,)
    corner_gap: float  # The part of the duality gap that is due to rounding the hinge's corner.


class Problem:
    """λ/2·‖w‖² + Σ weight·loss, plus a linear term that stands for any rows that were set aside."""

    def __init__(self, pieces: list[Piece], signs: Signs, penalty: float, has_intercept: bool) -> None:
        self.pieces, self.signs, self.penalty, self.has_intercept = pieces, signs, penalty, has_intercept
        self.width = width = signs.width
        self.rows = sum(self.piece_sizes)
        self.ridge = np.append(np.full(width, penalty), 0.0)  # Each coefficient's penalty. The intercept has none.
        self.aside_gradient = np.zeros(width + 1)
        self.aside_constant = 0.0
        self.coefficients = np.zeros(width + 1)
        self.row_products: Array | None = None  # As `Design` has them.

    @staticmethod
    def of(
        design: Design,
        target: Target,
        penalty: float,
        has_intercept: bool,
        signs: Signs,
        row_products: Array | None = None,
    ) -> Problem:
        """With the design's `row_products`, it is solved in the rows' space."""
        target = replace(target, weight=target.weight / target.weight.sum())
        spans = row_spans([block.rows for block in design.blocks])
        pieces = [Piece(block, target.take(span)) for block, span in zip(design.blocks, spans, strict=True)]
        problem = Problem(pieces, signs, penalty, has_intercept)
        problem.row_products = row_products
        return problem

    @property
    def piece_sizes(self) -> list[int]:
        return [piece.block.rows for piece in self.pieces]

    def each(self, work: Callable[[Piece], R]) -> list[R]:
        if self.rows * self.width < THREADED_CELLS:
            return [work(piece) for piece in self.pieces]
        return threads.each(work, self.pieces)

    def total(self, work: Callable[[Piece], Array | float]) -> Array:
        """The sum of `work` over the pieces, in their order."""
        # Wide Gram matrices are large, so they are added up a few at a time.
        if len(self.pieces) > max(2, _GRAM_CELLS_AT_ONCE // self.width**2):
            return np.asarray(sum(threads.ahead(work, self.pieces)))
        return np.asarray(sum(self.each(work)))

    def subset(self, rows: list[Array], weight_scale: float = 1.0) -> Problem:
        """The problem on some positions in each piece, copied into few blocks."""
        chosen = list(zip(self.pieces, rows, strict=True))
        cells = self.width * sum(map(len, rows))
        pieces_per_block = max(1, len(chosen) * _SUBSET_BLOCK_CELLS // (1 + cells))

        def merge(first: int) -> Piece:
            some = chosen[first : first + pieces_per_block]
            block = join_blocks([piece.block.take(positions) for piece, positions in some])
            target = join_targets([piece.target.take(positions) for piece, positions in some], weight_scale)
            return Piece(block, target)

        pieces = threads.each(merge, range(0, len(chosen), pieces_per_block))
        return Problem(pieces, self.signs, self.penalty, self.has_intercept)

    def start_at(self, coefficients: Array) -> None:
        self.coefficients = coefficients.copy()
        self.each(lambda piece: piece.start_at(coefficients))

    def move(self, direction: Array, step: float) -> None:
        """The pieces must have been aimed along `direction`."""
        self.coefficients = self.signs.moved(self.coefficients, step * direction)
        for piece in self.pieces:
            piece.move(step)

    def measure(self, loss: Loss) -> Measure:
        def sums(piece: Piece) -> Array:
            descent = piece.derivatives(loss).descent
            piece_loss, corner_gap = piece.total_loss(loss), 0.0
            if isinstance(loss, Hinge):
                corner_gap = piece_loss - float((piece.target.weight * descent) @ (1 - piece.margin))
            return np.append(piece.updated_descent_sum(descent), [piece_loss, corner_gap])

        totals = self.total(sums)
        descent_sum, (total_loss, corner_gap) = totals[:-2], totals[-2:]
        gradient = self.gradient_outside_rows() - descent_sum
        gradient[-1] *= self.has_intercept
        return Measure(total_loss + self.value_outside_rows(self.coefficients), gradient, corner_gap)

    def value_outside_rows(self, coefficients: Array) -> float:
        """The penalty, and the term for the rows set aside."""
        return float((self.ridge * coefficients / 2 + self.aside_gradient) @ coefficients) + self.aside_constant

    def gradient_outside_rows(self) -> Array:
        return np.asarray(self.ridge * self.coefficients + self.aside_gradient)
