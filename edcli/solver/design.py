"""The problem as the solver sees it: a design matrix in blocks of rows, and a penalised loss that is summed over them.

A vector of coefficients has shape (width + 1,): the dense columns, the sparse ones, and last the intercept.
Products use np.dot, since `@` holds the GIL when its result is small.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from edcli import parallel
from edcli.arrays import Array, row_spans
from edcli.batches import SpillFile, concatenate
from edcli.solver.losses import Derivatives, Hinge, Loss, Target

T = TypeVar("T")
R = TypeVar("R")

# A larger design matrix is kept in a spill file.
MEMORY_BYTES = 900_000_000
# With fewer columns than this, their Gram matrix costs nothing, so the row space is not used.
_LEAST_WIDE = 200
# In the rows' inner products, a column so many times larger than the others would drown them.
_MOST_UNEVEN = 100
# Below this many cells, handing work to threads costs more than it saves.
_THREADED_CELLS = 1_500_000
_SUBSET_BLOCK_CELLS = 1 << 19
_GRAM_CELLS_AT_ONCE = 20_000_000
# A step that leaves less than this share of a coefficient was meant to end at 0.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Design:
    """The design matrix, without the intercept's column."""

    blocks: list[DesignBlock]
    width: int

    @staticmethod
    def build(parts: Iterable[T], expand: Callable[[T], DesignBlock], rows: int) -> Design:
        """Expand each part to a block. The blocks stay in memory if all `rows` fit, and go to disk if not.

        `expand` gives float32, so the solver sees the same numbers either way.
        """

        def prepare(part: T) -> tuple[Array, Any]:
            block = expand(part)
            dense = block._stored()
            fits_in_memory = 8 * rows * dense.shape[1] <= MEMORY_BYTES
            return dense.astype(np.float64) if fits_in_memory else dense, block.sparse

        spill_file, blocks, width = SpillFile(), [], 0
        for dense, sparse in parallel.ahead(prepare, parts):
            width = dense.shape[1] + (0 if sparse is None else sparse.shape[1])
            stored = dense if dense.dtype == np.float64 else spill_file.put(dense)
            blocks.append(DesignBlock(stored, len(dense), sparse))
        return Design(blocks, width)

    @cached_property
    def row_products(self) -> Array | None:
        """The rows' inner products, of shape (rows, rows), if the problem is better solved in the row space."""
        sparse_width = 0 if self.blocks[0].sparse is None else self.blocks[0].sparse.shape[1]
        if sum(block.rows for block in self.blocks) >= self.width - sparse_width or self.width < _LEAST_WIDE:
            return None
        scales = np.max([np.abs(block.dense()).max(axis=0) for block in self.blocks], axis=0)
        if scales.max() > _MOST_UNEVEN * max(np.median(scales), 1):
            return None
        return np.block([[first.products_with(second) for second in self.blocks] for first in self.blocks])


@dataclass(frozen=True, eq=False)
class DesignBlock:
    """Some rows of the design matrix."""

    stored: Array | Callable[[], Array]  # The dense columns, (rows, dense width), or how to read them from disk.
    rows: int
    sparse: Any = None  # SciPy CSR, (rows, sparse width), for categories with many levels.

    @staticmethod
    def of(dense: Array, sparse: Any = None) -> DesignBlock:
        return DesignBlock(dense, len(dense), sparse)

    def _stored(self) -> Array:
        return self.stored() if callable(self.stored) else self.stored

    def dense(self, rows: Array | None = None) -> Array:
        """Return the dense columns as float64, for all rows or for those at some indices."""
        matrix = self._stored()
        return np.asarray(matrix if rows is None else matrix.take(rows, axis=0), np.float64)

    def take(self, rows: Array) -> DesignBlock:
        return DesignBlock.of(self.dense(rows), None if self.sparse is None else self.sparse[rows])

    def scores(self, coefficients: Array) -> Array:
        dense = self.dense()
        dense_width = dense.shape[1]
        scores: Array = np.dot(dense, coefficients[:dense_width])
        if self.sparse is not None:
            scores += self.sparse @ coefficients[dense_width:-1]
        scores += coefficients[-1]
        return scores

    def weighted_sum(self, weights: Array) -> Array:
        """Return Σ weight·x, of shape (width + 1,), where each row x ends in a 1 for the intercept."""
        sparse = [] if self.sparse is None else self.sparse.T @ weights
        return np.concatenate([np.dot(weights, self.dense()), sparse, [weights.sum()]])

    def products_with(self, other: DesignBlock) -> Array:
        """Return the inner product of each row with each of the other block's, in shape (rows, other rows)."""
        dense = self.dense()
        products: Array = np.dot(dense, (dense if other is self else other.dense()).T)
        return products if self.sparse is None else products + (self.sparse @ other.sparse.T).toarray()

    def gram(self, weights: Array, stride: int = 1) -> Array:
        """Return Σ weight·x·xᵀ over the dense columns and the intercept, from one in `stride` of the weighted rows."""
        rows = np.flatnonzero(weights != 0)[::stride]  # Far faster on a mask than on floats.
        root = np.sqrt(stride * weights[rows])
        if len(rows) == self.rows:
            scaled = self.dense() * root[:, None]
        else:
            scaled = self.dense(rows)
            scaled *= root[:, None]
        size = scaled.shape[1] + 1
        gram = np.empty((size, size))
        gram[:-1, :-1] = np.dot(scaled.T, scaled)
        gram[-1, :-1] = gram[:-1, -1] = np.dot(root, scaled)
        gram[-1, -1] = root @ root
        return gram


def _join_blocks(blocks: list[DesignBlock]) -> DesignBlock:
    sparse = None
    if blocks[0].sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([block.sparse for block in blocks], format="csr")
    return DesignBlock.of(np.concatenate([block.dense() for block in blocks]), sparse)


# The objective, and the current iterate.


@dataclass(frozen=True, eq=False)
class Measurement:
    """The objective and its gradient at one iterate."""

    objective: float
    gradient: Array
    corner_gap: float  # The part of the duality gap that is due to rounding the hinge's corner.


class Problem:
    """The objective λ/2·‖w‖² + Σ weight·loss, with the solver's current coefficients.

    An affine term stands in for any rows that were left out. With the penalty, it is the objective's quadratic part.
    Given `row_products`, as `Design` has them, the problem is solved in the row space.
    """

    def __init__(
        self, pieces: Pieces, signs: Signs, penalty: float, has_intercept: bool, row_products: Array | None = None
    ) -> None:
        self.pieces, self.signs, self.penalty, self.has_intercept = pieces, signs, penalty, has_intercept
        self.rows, self.width, self.row_products = sum(pieces.sizes), pieces.width, row_products
        self.ridge = np.append(np.full(self.width, penalty), 0.0)  # Each coefficient's penalty. The intercept has none.
        self.affine_gradient, self.affine_constant = np.zeros(self.width + 1), 0.0
        self.coefficients = np.zeros(self.width + 1)

    def subset(self, rows: list[Array], weight_scale: float = 1.0) -> Problem:
        """Make the same problem on the rows at some indices in each piece, copied into this process."""
        return Problem(self.pieces.subset(rows, weight_scale), self.signs, self.penalty, self.has_intercept)

    def start_at(self, coefficients: Array) -> None:
        self.coefficients = coefficients.copy()
        self.pieces.change(lambda piece: piece.start_at(coefficients))

    def move(self, direction: Array, step: float) -> None:
        """Take a step along `direction`, at which the pieces must have been aimed."""
        self.coefficients = self.signs.moved(self.coefficients, step * direction)
        self.pieces.change(lambda piece: piece.move(step))

    def measure(self, loss: Loss) -> Measurement:
        """Work out the objective and its gradient at the current coefficients."""

        def sums(piece: Piece) -> Array:
            descent = piece.derivatives(loss).descent
            piece_loss, corner_gap = piece.total_loss(loss), 0.0
            if isinstance(loss, Hinge):
                corner_gap = piece_loss - float((piece.target.weight * descent) @ (1 - piece.margin))
            return np.append(piece.updated_descent_sum(descent), [piece_loss, corner_gap])

        totals = self.pieces.total(sums)
        descent_sum, (total_loss, corner_gap) = totals[:-2], totals[-2:]
        gradient = self.quadratic_gradient() - descent_sum
        gradient[-1] *= self.has_intercept
        return Measurement(total_loss + self.quadratic_value(self.coefficients), gradient, corner_gap)

    def quadratic_value(self, coefficients: Array) -> float:
        return float((self.ridge * coefficients / 2 + self.affine_gradient) @ coefficients) + self.affine_constant

    def quadratic_gradient(self) -> Array:
        return np.asarray(self.ridge * self.coefficients + self.affine_gradient)


@dataclass(frozen=True, eq=False)
class Signs:
    """Constraints that hold some coefficients to one side of 0, kept by an active set."""

    required: Array  # 1 where a coefficient may not be negative, -1 where it may not be positive, and 0 elsewhere.

    def projected(self, vector: Array) -> Array:
        """Return the nearest vector that has the required signs."""
        return np.where(self.required * vector < 0, 0.0, vector)

    def feasible_direction(self, coefficients: Array, gradient: Array, solve: Callable[[Array, Array], Array]) -> Array:
        """Find a Newton direction that can be followed some way. `solve` takes a gradient and the active set's mask."""
        is_at_zero = coefficients == 0
        is_active = is_at_zero & (self.required * gradient > 0)
        while True:
            direction = solve(np.where(is_active, 0.0, gradient), is_active)
            would_cross = is_at_zero & (self.required * direction < 0)
            if not would_cross.any():
                return direction
            is_active = is_active | would_cross

    def longest_step(self, coefficients: Array, direction: Array) -> float:
        """Return the step at which a constrained coefficient first reaches 0, or infinity if none does."""
        is_nearing_zero = self.required * direction < 0
        return float((-coefficients[is_nearing_zero] / direction[is_nearing_zero]).min(initial=np.inf))

    def moved(self, coefficients: Array, change: Array) -> Array:
        """Add a change to the coefficients, and make exactly 0 any constrained ones that it takes to 0."""
        after = coefficients + change
        has_reached_zero = (self.required != 0) & (self.required * after <= _ROUNDING * np.abs(coefficients))
        return np.where(has_reached_zero, 0.0, after)


# The rows while they are being solved. The solver only hands them work and adds up the results.


class _Trial(NamedTuple):
    loss: Loss
    step: float
    derivatives: Derivatives


class _DescentSum(NamedTuple):
    descent: Array
    total: Array


class Piece:
    """A block with its target, and its margins at the current iterate. Arrays have shape (rows,).

    Where a method takes a `step`, it looks that far along the search direction, without moving.
    """

    margin: Array
    margin_change: Array  # What a step of 1 along the search direction adds to each margin.
    curvatures: Array  # Each row's, times its weight, where conjugate gradients need them.

    def __init__(self, block: DesignBlock, target: Target) -> None:
        self.block, self.target = block, target
        self.corner_shift: Array | None = None  # Moves each row's rounded hinge corner.
        # The line search's last trial is the next step's start, and exp is slow, so the last results are cached.
        self._last_trial: _Trial | None = None
        self._last_sum: _DescentSum | None = None

    def start_at(self, coefficients: Array) -> None:
        self.margin = self.target.margins(self.block.scores(coefficients))
        self._last_trial = None

    def aim(self, direction: Array) -> None:
        """Set the search direction."""
        self.margin_change = self.target.sign * self.block.scores(direction)
        self._last_trial = None

    def move(self, step: float) -> None:
        self.margin += step * self.margin_change
        trial = self._last_trial
        self._last_trial = trial._replace(step=0.0) if trial and trial.step == step else None

    def shift_corner(self, shifts: Array) -> None:
        self.corner_shift, self._last_trial = shifts, None

    def total_loss(self, loss: Loss, step: float = 0.0) -> float:
        return float(self.target.weight @ loss.value(self._margin_after(step)))

    def derivatives(self, loss: Loss, step: float = 0.0) -> Derivatives:
        trial = self._last_trial
        if trial is None or trial.loss != loss or trial.step != step:
            margin = self._margin_after(step)
            if self.corner_shift is not None:
                margin = margin - self.corner_shift
            trial = self._last_trial = _Trial(loss, step, loss.derivatives(margin))
        return trial.derivatives

    def _margin_after(self, step: float) -> Array:
        return self.margin + step * self.margin_change if step else self.margin

    def descent_sum(self, descent: Array) -> Array:
        """Return Σ descent·weight·sign·x, of shape (width + 1,), which is minus the gradient of these rows' loss."""
        return self.block.weighted_sum(descent * self.target.weight * self.target.sign)

    def updated_descent_sum(self, descent: Array) -> Array:
        """Update the last `descent_sum`. Under the hinge few descents change in a step, so only those rows are read."""
        last = self._last_sum
        changed = np.flatnonzero(descent != last.descent) if last else np.empty(0, int)
        if last and 4 * len(changed) < len(descent):
            difference = descent[changed] - last.descent[changed]
            weights = difference * self.target.weight[changed] * self.target.sign[changed]
            total = last.total + self.block.take(changed).weighted_sum(weights)
        else:
            total = self.descent_sum(descent)
        self._last_sum = _DescentSum(descent, total)
        return np.asarray(total)


class Pieces(Protocol):
    """All of a problem's pieces, in this process or on a cluster.

    Work may be sent to other machines, so it may change only its piece, and must not refer to the problem.
    """

    sizes: list[int]  # The number of rows in each piece.
    width: int
    is_sparse: bool
    are_local: bool

    def each(self, work: Callable[[Piece], R]) -> list[R]:
        """Return the result of `work` on each piece."""

    def each_with(self, work: Callable[[Piece, T], R], values: Sequence[T]) -> list[R]:
        """Return the result of `work` on each piece, paired with one of the values."""

    def change(self, work: Callable[[Piece], None]) -> None:
        """Apply `work` to each piece, where no result is wanted."""

    def total(self, work: Callable[[Piece], Array | float]) -> Array:
        """Add up the results of `work` on the pieces, in a fixed order."""

    def subset(self, rows: Sequence[Array], weight_scale: float) -> LocalPieces:
        """Copy the rows at some indices in each piece into a few local pieces, and scale their weights."""


class LocalPieces:
    """`Pieces` in this process, where large ones share the threads."""

    are_local = True

    def __init__(self, pieces: list[Piece], width: int) -> None:
        self.pieces, self.width, self.sizes = pieces, width, [piece.block.rows for piece in pieces]
        self.is_sparse = any(piece.block.sparse is not None for piece in pieces)
        self._is_small = sum(self.sizes) * width < _THREADED_CELLS

    @staticmethod
    def of(design: Design, target: Target, total_weight: float) -> LocalPieces:
        """Pair each block with its part of the target, whose weights become shares of `total_weight`."""
        target = replace(target, weight=target.weight / total_weight)
        spans = row_spans([block.rows for block in design.blocks])
        pieces = [Piece(block, target.take(span)) for block, span in zip(design.blocks, spans, strict=True)]
        return LocalPieces(pieces, design.width)

    def _map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return list(map(work, items)) if self._is_small else parallel.each(work, items)

    def each(self, work: Callable[[Piece], R]) -> list[R]:
        return self._map(work, self.pieces)

    def each_with(self, work: Callable[[Piece, T], R], values: Sequence[T]) -> list[R]:
        return self._map(lambda pair: work(*pair), list(zip(self.pieces, values, strict=True)))

    def change(self, work: Callable[[Piece], None]) -> None:
        self.each(work)

    def total(self, work: Callable[[Piece], Array | float]) -> Array:
        # Wide Gram matrices are large, so they are added up a few at a time.
        if len(self.pieces) > max(2, _GRAM_CELLS_AT_ONCE // max(self.width, 1) ** 2):
            return np.asarray(sum(parallel.ahead(work, self.pieces)))
        return np.asarray(sum(self.each(work)))

    def subset(self, rows: Sequence[Array], weight_scale: float) -> LocalPieces:
        chosen = list(zip(self.pieces, rows, strict=True))
        cells = self.width * sum(map(len, rows))
        pieces_per_block = max(1, len(chosen) * _SUBSET_BLOCK_CELLS // (1 + cells))

        def merge(first: int) -> Piece:
            some = chosen[first : first + pieces_per_block]
            block = _join_blocks([piece.block.take(indices) for piece, indices in some])
            target = concatenate([piece.target.take(indices) for piece, indices in some])
            return Piece(block, replace(target, weight=target.weight * weight_scale))

        return LocalPieces(parallel.each(merge, range(0, len(chosen), pieces_per_block)), self.width)
