"""A weighted, penalised loss over blocks of rows, and the solver's present point in it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.losses import Hinge, Loss
from edcli.numerics.piece import Piece
from edcli.numerics.piece_sets import Pieces
from edcli.numerics.signs import Signs


@dataclass(frozen=True, eq=False)
class Measure:
    objective: float
    gradient: Array  # (width + 1,)
    corner_gap: float  # The part of the duality gap that is due to rounding the hinge's corner.


class Problem:
    """λ/2·‖w‖² + Σ weight·loss, plus a linear term that stands for any rows that were set aside."""

    def __init__(
        self, pieces: Pieces, signs: Signs, penalty: float, has_intercept: bool, row_products: Array | None = None
    ) -> None:
        """With `row_products`, as `Design` has them, it is solved in the rows' space."""
        self.pieces, self.signs, self.penalty, self.has_intercept = pieces, signs, penalty, has_intercept
        self.width = width = signs.width
        self.rows, self.row_products = sum(pieces.sizes), row_products
        self.ridge = np.append(np.full(width, penalty), 0.0)  # Each coefficient's penalty. The intercept has none.
        self.aside_gradient = np.zeros(width + 1)
        self.aside_constant = 0.0
        self.coefficients = np.zeros(width + 1)

    def subset(self, rows: list[Array], weight_scale: float = 1.0) -> Problem:
        """The problem on some positions in each piece, held here."""
        return Problem(self.pieces.subset(rows, weight_scale), self.signs, self.penalty, self.has_intercept)

    def start_at(self, coefficients: Array) -> None:
        self.coefficients = coefficients.copy()
        self.pieces.change(lambda piece: piece.start_at(coefficients))

    def move(self, direction: Array, step: float) -> None:
        """The pieces must have been aimed along `direction`."""
        self.coefficients = self.signs.moved(self.coefficients, step * direction)
        self.pieces.change(lambda piece: piece.move(step))

    def measure(self, loss: Loss) -> Measure:
        def sums(piece: Piece) -> Array:
            descent = piece.derivatives(loss).descent
            piece_loss, corner_gap = piece.total_loss(loss), 0.0
            if isinstance(loss, Hinge):
                corner_gap = piece_loss - float((piece.target.weight * descent) @ (1 - piece.margin))
            return np.append(piece.updated_descent_sum(descent), [piece_loss, corner_gap])

        totals = self.pieces.total(sums)
        descent_sum, (total_loss, corner_gap) = totals[:-2], totals[-2:]
        gradient = self.gradient_outside_rows() - descent_sum
        gradient[-1] *= self.has_intercept
        return Measure(total_loss + self.value_outside_rows(self.coefficients), gradient, corner_gap)

    def value_outside_rows(self, coefficients: Array) -> float:
        """The penalty, and the term for the rows set aside."""
        return float((self.ridge * coefficients / 2 + self.aside_gradient) @ coefficients) + self.aside_constant

    def gradient_outside_rows(self) -> Array:
        return np.asarray(self.ridge * self.coefficients + self.aside_gradient)
