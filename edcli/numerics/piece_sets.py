"""All of a problem's pieces. The solver only hands them work and adds up the results, so they may lie elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np

from edcli import threads
from edcli.numerics.arrays import Array, row_spans
from edcli.numerics.design import Design, join_blocks
from edcli.numerics.piece import Piece
from edcli.numerics.target import Target, join_targets

T = TypeVar("T")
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
        return list(map(work, items)) if self._is_small else threads.each(work, items)

    def each(self, work: Callable[[Piece], R]) -> list[R]:
        return self._map(work, self.pieces)

    def each_with(self, work: Callable[[Piece, T], R], values: Sequence[T]) -> list[R]:
        return self._map(lambda pair: work(*pair), list(zip(self.pieces, values, strict=True)))

    def change(self, work: Callable[[Piece], None]) -> None:
        self.each(work)

    def total(self, work: Callable[[Piece], Array | float]) -> Array:
        # Wide Gram matrices are large, so they are added up a few at a time.
        if len(self.pieces) > max(2, _GRAM_CELLS_AT_ONCE // max(self.width, 1) ** 2):
            return np.asarray(sum(threads.ahead(work, self.pieces)))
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

        return LocalPieces(threads.each(merge, range(0, len(chosen), pieces_per_block)), self.width)
