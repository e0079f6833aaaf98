"""The training rows' feature matrix, in parts that move to disk when memory would not hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from edcli import threads
from edcli.data.features import Feature
from edcli.numerics.arrays import Array
from edcli.numerics.shelf import Shelf

MEMORY_BYTES = 256_000_000
R = TypeVar("R")


def part_rows(features: int) -> int:
    return min(max((1 << 19) // max(features, 1), 2_048), 32_768)


@dataclass(frozen=True)
class Rows:
    features: tuple[Feature, ...]
    parts: list[Callable[[], Array]]
    sizes: list[int]

    def __len__(self) -> int:
        return sum(self.sizes)

    @staticmethod
    def of(features: tuple[Feature, ...], matrix: Array) -> Rows:
        step = part_rows(len(features))
        parts = [matrix[:, start : start + step] for start in range(0, matrix.shape[1], step)]
        return Rows(features, [part.view for part in parts], [part.shape[1] for part in parts])

    def map(self, work: Callable[[Array], R]) -> Iterator[R]:
        return threads.ahead(lambda part: work(part()), self.parts)

    def matrix(self) -> Array:
        return np.concatenate([np.empty((len(self.features), 0), np.float32), *(part() for part in self.parts)], axis=1)

    def slices(self) -> list[slice]:
        ends = np.cumsum(self.sizes)
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]

    def take(self, rows: Array) -> Rows:
        """The rows at some increasing positions."""
        if len(rows) == len(self):
            return self
        builder = RowsBuilder(len(self.features))
        for part, span in zip(self.parts, self.slices(), strict=True):
            first, last = rows.searchsorted([span.start, span.stop])
            if last > first:
                builder.add(part().take(rows[first:last] - span.start, axis=1))
        return builder.finish(self.features)

    def select(self, places: list[int], features: tuple[Feature, ...]) -> Rows:
        if places == list(range(len(self.features))):
            return replace(self, features=features)
        return Rows(features, [lambda part=part: part()[places] for part in self.parts], self.sizes)  # type: ignore[misc]


class RowsBuilder:
    """Cuts parts at fixed sizes, so that no result depends on how the file was spelled."""

    def __init__(self, features: int) -> None:
        self._shape = (features, part_rows(features))
        self._open, self._filled = np.empty(self._shape, np.float32), 0
        self._parts: list[Callable[[], Array]] = []
        self._sizes: list[int] = []
        self._shelf: Shelf | None = None

    def add(self, matrix: Array) -> None:
        while matrix.shape[1]:
            count = min(matrix.shape[1], self._shape[1] - self._filled)
            self._open[:, self._filled : self._filled + count] = matrix[:, :count]
            self._filled += count
            matrix = matrix[:, count:]
            if self._filled == self._shape[1]:
                self._close()

    def _close(self) -> None:
        part = np.ascontiguousarray(self._open[:, : self._filled])
        if (len(self._parts) + 1) * self._open.nbytes > MEMORY_BYTES:
            self._shelf = self._shelf or Shelf()
            self._parts.append(self._shelf.put(part))
        else:
            self._parts.append(part.view)
            self._open = np.empty(self._shape, np.float32)
        self._sizes.append(self._filled)
        self._filled = 0

    def finish(self, features: tuple[Feature, ...]) -> Rows:
        if self._filled:
            self._close()
        return Rows(features, self._parts, self._sizes)
