"""The design matrix, as blocks of rows. The solver sees only sums over them.

A vector of coefficients has shape (width + 1,): the dense columns, the sparse ones, and last the intercept.
Products use np.dot, since `@` holds the GIL when its result is small.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from edcli import threads
from edcli.numerics.arrays import Array
from edcli.numerics.shelf import Shelf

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

        shelf, blocks, width = None, [], 0
        for dense, sparse in threads.ahead(prepare, parts):
            width = dense.shape[1] + (0 if sparse is None else sparse.shape[1])
            if dense.dtype == np.float64:
                blocks.append(DesignBlock.of(dense, sparse))
            else:
                shelf = shelf or Shelf()
                blocks.append(DesignBlock(shelf.put(dense), len(dense), sparse))
        return Design(blocks, width)


def join_blocks(blocks: list[DesignBlock]) -> DesignBlock:
    sparse = None
    if blocks[0].sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([block.sparse for block in blocks], format="csr")
    return DesignBlock.of(np.concatenate([block.dense() for block in blocks]), sparse)
