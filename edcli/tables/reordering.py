"""Putting more rows in a new order than memory would hold."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from edcli.numerics.shelf import Shelf
from edcli.tables.frame_shelf import FrameShelf, frame_bytes

# The name of the column that says where each row is to go.
PLACE = "place"
_BATCH_BYTES = 16_000_000
_OUTPUT_ROWS = 20_000


def in_order(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """By PLACE, which is dropped. The rows are dealt into piles on disk, and each pile is small enough to sort."""
    shelf, pile_rows = Shelf(), 0
    piles: defaultdict[int, FrameShelf] = defaultdict(lambda: FrameShelf(shelf))
    for batch in _batches(frames):
        pile_rows = pile_rows or max(int(batch.height * _BATCH_BYTES / batch.estimated_size()), 1)
        for (pile,), rows in batch.group_by(pl.col(PLACE).alias("pile") // pile_rows):
            piles[int(pile)].put(frame_bytes(rows))
    for pile in sorted(piles):
        yield from pl.concat(piles[pile].frames()).sort(PLACE).drop(PLACE).iter_slices(_OUTPUT_ROWS)


def _batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting, size = [], 0.0
    for frame in frames:
        if frame.height:
            waiting.append(frame)
            size += frame.estimated_size()
        if size >= _BATCH_BYTES:
            yield pl.concat(waiting)
            waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting)
