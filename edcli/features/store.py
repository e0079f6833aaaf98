"""The training rows' feature matrix, in parts that move to disk when memory would not hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from edcli import parallel
from edcli.arrays import Array, row_spans
from edcli.batches import SpillFile
from edcli.features.kinds import Feature, category_codes

MEMORY_BYTES = 256_000_000
R = TypeVar("R")

# Gives one part of the matrix: float32 of shape (features, some rows).
StoredPart = Callable[[], Array]


def part_rows(features: int) -> int:
    """Choose the rows in a part, so that it has about half a million cells and stays in the cache."""
    return min(max((1 << 19) // max(features, 1), 2_048), 32_768)


@dataclass(frozen=True)
class FeatureStore:
    """A feature matrix in parts, each of which is in memory or in a spill file."""

    features: tuple[Feature, ...]
    parts: list[StoredPart]
    sizes: list[int]  # The rows in each part.
    # The encoders that have been learned from these rows. Every linear candidate on a fold asks for the same one.
    known_encoders: dict[object, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(self.sizes)

    def map(self, work: Callable[[Array], R]) -> Iterator[R]:
        """Run `work` on the parts in parallel, and yield the results in order."""
        return parallel.ahead(lambda part: work(part()), self.parts)

    def matrix(self) -> Array:
        """Join all the parts in memory."""
        no_rows = np.empty((len(self.features), 0), np.float32)
        return np.concatenate([no_rows, *(part() for part in self.parts)], axis=1)

    def take(self, rows: Array) -> FeatureStore:
        """Pick the rows at some increasing indices."""
        if len(rows) == len(self):
            return self
        builder = StoreBuilder(len(self.features))
        for part, span in zip(self.parts, row_spans(self.sizes), strict=True):
            first, end = rows.searchsorted([span.start, span.stop])
            if end > first:
                builder.add(part().take(rows[first:end] - span.start, axis=1))
        return builder.finish(self.features)

    def select(self, indices: list[int]) -> FeatureStore:
        """Pick the features at some increasing indices."""
        if len(indices) == len(self.features):
            return self
        features = tuple(self.features[index] for index in indices)
        return FeatureStore(features, [partial(_selected, part, indices) for part in self.parts], self.sizes)

    def with_feature(self, feature: Feature, values: Array) -> FeatureStore:
        """Append a feature, whose `values` have shape (rows,)."""
        spans = row_spans(self.sizes)
        parts: list[StoredPart] = [
            partial(_extended, part, values[span]) for part, span in zip(self.parts, spans, strict=True)
        ]
        return FeatureStore((*self.features, feature), parts, self.sizes)

    def replaced(self, index: int, feature: Feature, values: Array) -> FeatureStore:
        """Put another feature, with its `values`, in the place of one."""
        count = len(self.features)
        order = [count if each == index else each for each in range(count)]
        extended = self.with_feature(feature, values)
        features = tuple(extended.features[each] for each in order)
        return FeatureStore(features, [partial(_selected, part, order) for part in extended.parts], self.sizes)

    def recoded(self, new_codes: Mapping[int, Array]) -> FeatureStore:
        """Change the codes of the categories at some indices. Parts in memory change in place, so drop this store."""
        parts: list[StoredPart] = []
        for part in self.parts:
            if new_codes and not part().flags.writeable:
                parts.append(partial(_recoded_copy, part, new_codes))
            else:
                _recode(part(), new_codes)
                parts.append(part)
        return FeatureStore(self.features, parts, self.sizes)


def _recode(matrix: Array, new_codes: Mapping[int, Array]) -> Array:
    for index, codes in new_codes.items():
        matrix[index] = codes.take(category_codes(matrix[index]))
    return matrix


def _recoded_copy(part: StoredPart, new_codes: Mapping[int, Array]) -> Array:
    return _recode(part().copy(), new_codes)


def _extended(part: StoredPart, values: Array) -> Array:
    return np.vstack([part(), values], dtype=np.float32)


def _selected(part: StoredPart, indices: list[int]) -> Array:
    return part()[indices]


class StoreBuilder:
    """Builds a store from blocks. Its parts have a fixed size, so no result depends on where the blocks end."""

    def __init__(self, features: int, share_of_memory: float = 1.0) -> None:
        """Start an empty store. Where one process holds many, each gets a `share_of_memory`."""
        self._share_of_memory = share_of_memory
        self._part_rows = part_rows(features)
        self._buffer = np.empty((features, self._part_rows), np.float32)
        self._filled = 0
        self._parts: list[StoredPart] = []
        self._sizes: list[int] = []
        self._spill_file: SpillFile | None = None

    def add(self, matrix: Array) -> None:
        while matrix.shape[1]:
            count = min(matrix.shape[1], self._part_rows - self._filled)
            self._buffer[:, self._filled : self._filled + count] = matrix[:, :count]
            self._filled += count
            matrix = matrix[:, count:]
            if self._filled == self._part_rows:
                self._close_part()

    def finish(self, features: tuple[Feature, ...]) -> FeatureStore:
        if self._filled:
            self._close_part()
        return FeatureStore(features, self._parts, self._sizes)

    def _close_part(self) -> None:
        part = np.ascontiguousarray(self._buffer[:, : self._filled])
        if (len(self._parts) + 1) * self._buffer.nbytes > MEMORY_BYTES * self._share_of_memory:
            self._spill_file = self._spill_file or SpillFile()
            self._parts.append(self._spill_file.put(part))
        else:
            self._parts.append(part.view)
            self._buffer = np.empty_like(self._buffer)  # The part may be the buffer itself.
        self._sizes.append(self._filled)
        self._filled = 0
