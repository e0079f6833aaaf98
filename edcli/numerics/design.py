"""The design matrix, as blocks of rows. The solver sees only sums over them.

Products use np.dot, since `@` holds the GIL when its result is small.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from edcli import threads
from edcli.numerics.arrays import Array
from edcli.numerics.shelf import Shelf

T = TypeVar("T")
MEMORY_BYTES = 900_000_000
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class Block:
    """Dense columns, then sparse ones (SciPy CSR) for categories with many levels."""

    stored: Array | Callable[[], Array]
    rows: int
    sparse: Any = None

    def dense(self, rows: Array | None = None) -> Array:
        matrix = self.stored() if callable(self.stored) else self.stored
        return np.asarray(matrix if rows is None else matrix.take(rows, axis=0), np.float64)

    def take(self, rows: Array) -> Block:
        return Block(self.dense(rows), len(rows), None if self.sparse is None else self.sparse[rows])

    def times(self, coefficients: Array) -> Array:
        """The scores. The last coefficient is the intercept."""
        dense = self.dense()
        scores: Array = np.dot(dense, coefficients[: dense.shape[1]])
        if self.sparse is not None:
            scores += self.sparse @ coefficients[dense.shape[1] : -1]
        scores += coefficients[-1]
        return scores

    def summed(self, weights: Array) -> Array:
        """The weighted sum of the rows, each with a 1 added for the intercept."""
        sparse = [] if self.sparse is None else self.sparse.T @ weights
        return np.concatenate([np.dot(weights, self.dense()), sparse, [weights.sum()]])

    def gram(self, weights: Array, every: int = 1) -> Array:
        """Σ weight·x·xᵀ over the dense columns and the intercept, from every so many rows with a weight."""
        rows = np.flatnonzero(weights)[::every]
        root = np.sqrt(every * weights[rows])
        if len(rows) == self.rows:
            scaled = self.dense() * root[:, None]
        else:
            scaled = self.dense(rows)
            scaled *= root[:, None]
        gram = np.empty((scaled.shape[1] + 1,) * 2)
        gram[:-1, :-1] = np.dot(scaled.T, scaled)
        gram[-1, :-1] = gram[:-1, -1] = np.dot(root, scaled)
        gram[-1, -1] = root @ root
        return gram


@dataclass(frozen=True)
class Design:
    blocks: list[Block]
    width: int

    @staticmethod
    def of(matrix: Array) -> Design:
        step = max(1024, _BLOCK_CELLS // matrix.shape[1])
        parts = np.array_split(matrix, -(-len(matrix) // step))
        return Design([Block(part, len(part)) for part in parts], matrix.shape[1])

    @staticmethod
    def build(parts: Iterable[T], expand: Callable[[T], tuple[Array, Any]], rows: int) -> Design:
        """Expand parts to (dense, sparse), and keep them in memory if all of them fit, and on disk if not.

        The dense parts are float32, so the solver sees the same numbers either way.
        """
        shelf = None

        def prepare(part: T) -> Block:
            dense, sparse = expand(part)
            fits = 8 * rows * dense.shape[1] <= MEMORY_BYTES
            return Block(dense.astype(np.float64) if fits else dense, len(dense), sparse)

        blocks, width = [], 0
        for block in threads.ahead(prepare, parts):
            dense = cast(Array, block.stored)
            width = dense.shape[1] + (0 if block.sparse is None else block.sparse.shape[1])
            if dense.dtype == np.float32:
                shelf = shelf or Shelf()
                block = replace(block, stored=shelf.put(dense))
            blocks.append(block)
        return Design(blocks, width)


def joined(blocks: list[Block]) -> Block:
    sparse = None
    if blocks[0].sparse is not None:
        from scipy.sparse import vstack

        sparse = vstack([block.sparse for block in blocks], format="csr")
    dense = np.concatenate([block.dense() for block in blocks])
    return Block(dense, len(dense), sparse)
