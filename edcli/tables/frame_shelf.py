"""Frames that wait in a temporary file."""

import io
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from edcli.numerics.arrays import Array
from edcli.numerics.shelf import Shelf


def frame_bytes(frame: pl.DataFrame) -> bytes:
    """As `FrameShelf.put` takes it."""
    arrow = io.BytesIO()
    frame.write_ipc_stream(arrow, compression="lz4")
    return arrow.getvalue()


class FrameShelf:
    def __init__(self, shelf: Shelf | None = None) -> None:
        self._shelf = shelf or Shelf()
        self._waiting: list[Callable[[], Array]] = []

    def put(self, packed: bytes) -> None:
        self._waiting.append(self._shelf.put(np.frombuffer(packed, np.uint8)))

    def frames(self) -> Iterator[pl.DataFrame]:
        for read_back in self._waiting:
            yield pl.read_ipc_stream(read_back().tobytes())
