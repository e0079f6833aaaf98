"""Holding some coefficients to one side of 0, by an active set. Vectors have shape (width + 1,)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from edcli import parallel
from edcli.arrays import Array, row_spans
from edcli.batches import SpillFile
from edcli.solver.losses import Derivatives, Hinge, Loss, Target, join_targets

# A step that leaves less of a coefficient than this was meant to end at 0.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Signs:
    required: Array  # 1 where a coefficient may not be negative, -1 where it may not be positive, and 0 elsewhere.

    @staticmethod
    def of_first(required: Array, width: int) -> Signs:
        """The other columns are free, as is the intercept."""
        return Signs(np.pad(required, (0, width + 1 - len(required))))

    @property
    def width(self) -> int:
        return len(self.required) - 1

    def projected(self, vector: Array) -> Array:
        """The nearest vector that has the signs."""
        return np.where(self.required * vector < 0, 0.0, vector)

    def direction(self, coefficients: Array, gradient: Array, newton: Callable[[Array, Array], Array]) -> Array:
        """One that can be followed some way. `newton` takes a gradient, and the mask of the coefficients to hold."""
        is_at_zero = coefficients == 0
        is_held = is_at_zero & (self.required * gradient > 0)
        while True:
            direction = newton(np.where(is_held, 0.0, gradient), is_held)
            would_cross = is_at_zero & (self.required * direction < 0)
            if not would_cross.any():
                return direction
            is_held = is_held | would_cross

    def longest_step(self, coefficients: Array, direction: Array) -> float:
        is_nearing_zero = self.required * direction < 0
        return float((-coefficients[is_nearing_zero] / direction[is_nearing_zero]).min(initial=np.inf))

    def moved(self, coefficients: Array, change: Array) -> Array:
        after = coefficients + change
        has_reached_zero = (self.required != 0) & (self.required * after <= _ROUNDING * np.abs(coefficients))
        return np.where(has_reached_zero, 0.0, after)


# The design matrix, as blocks of rows. The solver sees only sums over them.
#
# A vector of coefficients has shape (width + 1,): the dense columns, the sparse ones, and last the intercept.
# Products use np.dot, since `@` holds the GIL when its result is small.


T = TypeVar("T")
MEMORY_BYTES = 900_000_000
# Below this, the columns' own products cost nothing.
_LEAST_WIDE = 200
# In the rows' products, a column so much larger than the others would drown them.
_MOST_UNEVEN = 100


@dataclass(frozen=True, eq=False)
class DesignBlock:
    stored: Array | Callable[[], Array]  # The dense columns, (rows, dense width), or how to read them from disk.
    rows: int
    sparse: Any = None  # SciPy CSR, (rows, sparse width), for categories with many levels.

    @staticmethod
    def of(dense: Array, sparse: Any = None) -> DesignBlock:
        return DesignBlock(dense, len(dense), sparse)

    def _stored(self) -> Array:
        return self.stored() if callable(self.stored) else self.stored

    def dense(self, rows: Array | None = None) -> Array:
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
        """Σ weight·x, where each row x ends in a 1 for the intercept. Shape (width + 1,)."""
        sparse = [] if self.sparse is None else self.sparse.T @ weights
        return np.concatenate([np.dot(weights, self.dense()), sparse, [weights.sum()]])

    def products_with(self, other: DesignBlock) -> Array:
        """Shape (rows, the other's rows)."""
        own = self.dense()
        products: Array = np.dot(own, (own if other is self else other.dense()).T)
        return products if self.sparse is None else products + (self.sparse @ other.sparse.T).toarray()

    def gram(self, weights: Array, stride: int = 1) -> Array:
        """Σ weight·x·xᵀ over the dense columns and the intercept, from one in `stride` of the rows with a weight."""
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


@dataclass(frozen=True)
class Design:
    blocks: list[DesignBlock]
    width: int

    @cached_property
    def row_products(self) -> Array | None:
        """Each row times each, where they are fewer than the dense columns. Shape (rows, rows)."""
        sparse_width = 0 if self.blocks[0].sparse is None else self.blocks[0].sparse.shape[1]
        if sum(block.rows for block in self.blocks) >= self.width - sparse_width or self.width < _LEAST_WIDE:
            return None
        sizes = np.max([np.abs(block.dense()).max(axis=0) for block in self.blocks], axis=0)
        if sizes.max() > _MOST_UNEVEN * max(np.median(sizes), 1):
            return None
        return np.block([[first.products_with(second) for second in self.blocks] for first in self.blocks])

    @staticmethod
    def build(parts: Iterable[T], expand: Callable[[T], DesignBlock], rows: int) -> Design:
        """Expand each part to a block. They stay in memory if all `rows` fit, and go to disk if not.

        `expand` gives float32, so the solver sees the same numbers either way.
        """

        def prepare(part: T) -> tuple[Array, Any]:
            block = expand(part)
            dense = block._stored()
            fits_in_memory = 8 * rows * dense.shape[1] <= MEMORY_BYTES
            return dense.astype(np.float64) if fits_in_memory else dense, block.sparse

        spill_file, blocks, width = None, [], 0
        for dense, sparse in parallel.ahead(prepare, parts):
            width = dense.shape[1] + (0 if sparse is None else sparse.shape[1])
            if dense.dtype == np.float64:
                blocks.append(DesignBlock.of(dense, sparse))
            else:
                spill_file = spill_file or SpillFile()
                blocks.append(DesignBlock(spill_file.put(dense), len(dense), sparse))
        return Design(blocks, width)


def join_blocks(blocks: list[DesignBlock]) -> DesignBlock:
    sparse = None
    if blocks[0].sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([block.sparse for block in blocks], format="csr")
    return DesignBlock.of(np.concatenate([block.dense() for block in blocks]), sparse)


# One block of rows while it is being solved.


class _Trial(NamedTuple):
    loss: Loss
    step: float
    derivatives: Derivatives


class _DescentSum(NamedTuple):
    descent: Array
    total: Array


class Piece:
    """A block with its target, and its margins at the solver's present point. Arrays have shape (rows,)."""

    margin: Array
    change: Array  # What a step of 1 along the present direction adds to each margin.
    curvatures: Array  # Each row's, times its weight, where conjugate gradients need them.

    def __init__(self, block: DesignBlock, target: Target) -> None:
        self.block, self.target = block, target
        self.corner_shift: Array | None = None  # Moves each row's rounded hinge corner.
        # The line search's last trial is the next step's start, and exp is dear, so the last results are kept.
        self._last_trial: _Trial | None = None
        self._last_sum: _DescentSum | None = None

    def start_at(self, coefficients: Array) -> None:
        self.margin = self.target.margins(self.block.scores(coefficients))
        self._last_trial = None

    def aim(self, direction: Array) -> None:
        self.change = self.target.sign * self.block.scores(direction)
        self._last_trial = None

    def move(self, step: float) -> None:
        self.margin += step * self.change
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
        return self.margin + step * self.change if step else self.margin

    def descent_sum(self, descent: Array) -> Array:
        """Σ descent·weight·sign·x, which is minus the gradient of these rows' loss. Shape (width + 1,)."""
        return self.block.weighted_sum(descent * self.target.weight * self.target.sign)

    def updated_descent_sum(self, descent: Array) -> Array:
        """The same from the last one. Under the hinge few descents change in a step, and only those rows are read."""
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


# All of a problem's pieces. The solver only hands them work and adds up the results, so they may lie elsewhere.

R = TypeVar("R")
# Below this many cells, handing work to threads costs more than it saves.
THREADED_CELLS = 1_500_000
_SUBSET_BLOCK_CELLS = 1 << 19
_GRAM_CELLS_AT_ONCE = 20_000_000


class Pieces(Protocol):
    """Work may be sent to other machines. So it may change only its piece, and must not refer to the problem."""

    sizes: list[int]  # The rows of each.
    width: int
    is_sparse: bool
    are_local: bool

    def each(self, work: Callable[[Piece], R]) -> list[R]: ...

    def each_with(self, work: Callable[[Piece, T], R], values: Sequence[T]) -> list[R]:
        """Each piece gets one of the values."""

    def change(self, work: Callable[[Piece], None]) -> None: ...

    def total(self, work: Callable[[Piece], Array | float]) -> Array:
        """The sum of `work` over the pieces, in a fixed order."""

    def subset(self, rows: Sequence[Array], weight_scale: float) -> LocalPieces:
        """Some positions in each piece, copied into few blocks."""


class LocalPieces:
    are_local = True

    def __init__(self, pieces: list[Piece], width: int) -> None:
        self.pieces, self.width, self.sizes = pieces, width, [piece.block.rows for piece in pieces]
        self.is_sparse = any(piece.block.sparse is not None for piece in pieces)
        self._is_small = sum(self.sizes) * width < THREADED_CELLS

    @staticmethod
    def of(design: Design, target: Target, total_weight: float) -> LocalPieces:
        """The weights become shares of the total."""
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
            block = join_blocks([piece.block.take(positions) for piece, positions in some])
            target = join_targets([piece.target.take(positions) for piece, positions in some], weight_scale)
            return Piece(block, target)

        return LocalPieces(parallel.each(merge, range(0, len(chosen), pieces_per_block)), self.width)


# A weighted, penalised loss over blocks of rows, and the solver's present point in it.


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
