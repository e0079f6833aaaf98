"""Batches of rows: taking some of their rows, joining them, and keeping them in memory or in a spill file.

A batch is any nest of `Batch` objects, structs, dicts, lists and tuples, whose arrays all have the rows on their last
axis. Whatever else it holds is the same for every row.

The accumulators at the end are what a reader keeps from one batch to the next.
"""

from __future__ import annotations

import math
import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import IO, Any, Generic, NamedTuple, Protocol, Self, TypeVar, cast, runtime_checkable

import numpy as np
from msgspec import Struct, structs

from edcli.arrays import Array, drain_rows, is_constant, take_rows
from edcli.errors import no_temporary_room

T = TypeVar("T")
R = TypeVar("R")


class Batch:
    """The base of every dataclass that holds something for each of some rows."""

    def take(self, rows: Array | slice) -> Self:
        """Pick some rows, by a mask, by their indices or by a slice."""
        return take(self, rows)


def take(batch: T, rows: Array | slice) -> T:
    """Pick some rows of a batch, by a mask, by their indices or by a slice. Polars columns in it take only a mask."""

    def take_leaf(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return take_rows(leaf, rows)
        return leaf.filter(rows) if hasattr(leaf, "filter") else leaf

    return _map_leaves(batch, take_leaf)


def concatenate(batches: list[T]) -> T:
    """Join batches of one shape, and empty the list. Each array's parts are freed as soon as they are joined."""
    columns = [list(parts) for parts in zip(*map(_arrays_in, batches), strict=True)]
    outline = _map_leaves(batches[0], lambda leaf: np.empty(0) if isinstance(leaf, np.ndarray) else leaf)
    batches.clear()
    joined = map(drain_rows, columns)
    return _map_leaves(outline, lambda leaf: next(joined) if isinstance(leaf, np.ndarray) else leaf)


def _arrays_in(batch: object) -> list[Array]:
    leaves: list[object] = []
    _map_leaves(batch, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]


def _map_leaves(batch: T, change: Callable[[Any], Any]) -> T:
    """Rebuild a batch, with `change` applied to everything in it that is no container."""
    value: Any = batch
    rebuilt: Any
    if isinstance(value, Batch):
        names = [field.name for field in fields(cast(Any, value))]
        rebuilt = type(value)(**{name: _map_leaves(getattr(value, name), change) for name in names})
    elif isinstance(value, Struct):
        rebuilt = type(value)(*(_map_leaves(part, change) for part in structs.astuple(value)))
    elif isinstance(value, dict):
        rebuilt = {key: _map_leaves(part, change) for key, part in value.items()}
    elif type(value) in (list, tuple):
        rebuilt = type(value)(_map_leaves(part, change) for part in value)
    else:
        rebuilt = change(value)
    return cast(T, rebuilt)


class SpillFile:
    """A temporary file for arrays that memory would not hold. It has no name, so even SIGKILL leaves nothing behind."""

    def __init__(self) -> None:
        self._end = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.raw.close)
        return file

    def put(self, array: Array) -> Callable[[], Array]:
        """Store an array, and return the function that reads it back."""
        if not array.size:
            return array.view
        try:
            self._file.seek(self._end)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise no_temporary_room(error) from None
        spilled = _SpilledArray(self, self._end, array.shape, array.dtype)
        self._end += array.nbytes + -array.nbytes % mmap.ALLOCATIONGRANULARITY
        return spilled


@dataclass(frozen=True, slots=True)
class _SpilledArray:
    spill_file: SpillFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __call__(self) -> Array:
        # A map for each read goes away with its array, so the pages never add up in our memory.
        size = math.prod(self.shape) * self.dtype.itemsize
        pages = mmap.mmap(self.spill_file._file.fileno(), size, access=mmap.ACCESS_READ, offset=self.offset)
        return np.frombuffer(pages, self.dtype).reshape(self.shape)


class _SpilledLeaf(NamedTuple):
    read: Callable[[], Array]
    copy: Callable[[Any], Any]


class BatchStore(Generic[T]):
    """Keeps batches, or bytes, to be read again: the first `memory_bytes` in memory, and the rest in a spill file."""

    def __init__(self, memory_bytes: float = 0, spill_file: SpillFile | None = None) -> None:
        self._free_bytes, self._spill_file = memory_bytes, spill_file or SpillFile()
        self._batches: list[T] = []

    def add(self, batch: T) -> None:
        self._batches.append(_map_leaves(batch, self._keep))

    def _keep(self, leaf: Any) -> Any:
        array = np.frombuffer(leaf, np.uint8) if isinstance(leaf, bytes) else leaf
        if not isinstance(array, np.ndarray) or is_constant(array) or not array.size:
            return leaf
        self._free_bytes -= array.nbytes
        if self._free_bytes >= 0:
            return leaf
        # Without a copy, each map of the file would stay open for as long as its array lives.
        return _SpilledLeaf(self._spill_file.put(array), bytes if isinstance(leaf, bytes) else np.array)

    def __iter__(self) -> Iterator[T]:
        return self.each(lambda batch: batch)

    def each(self, part_of: Callable[[T], R]) -> Iterator[R]:
        """Go through one part of each batch. `part_of` may only pick fields, since the rest is not read back."""

        def read_back(leaf: Any) -> Any:
            return leaf.copy(leaf.read()) if isinstance(leaf, _SpilledLeaf) else leaf

        return (_map_leaves(part_of(batch), read_back) for batch in self._batches)

    def joined(self, part_of: Callable[[T], R]) -> R:
        """Join one part of every batch. There has to be at least one batch."""
        return concatenate(list(self.each(part_of)))


class Accumulator(Protocol):
    """What a reader keeps from block to block, in a form that lets pieces of a table be read apart and then merged."""

    def merge(self, later: Self) -> None:
        """Take in what a copy found in the rows that follow those seen so far."""


@dataclass(eq=False)
class Total(Generic[T]):
    """A running total of anything that can be added: counts, arrays, counters."""

    value: T

    def merge(self, later: Total[Any]) -> None:
        self.value += later.value


@dataclass(eq=False)
class First(Generic[T]):
    """The first value offered that is not empty, such as an example for a message."""

    value: T | None = None

    def offer(self, value: T | None) -> None:
        self.value = self.value or value

    def merge(self, later: First[T]) -> None:
        self.offer(later.value)


@dataclass(eq=False)
class ParserState(Generic[T]):
    """A value that changes how later rows are read. On a cluster, a piece read under a wrong one is retried."""

    value: T
    # Whether a piece has to start from the right value. If not, it is enough that it reaches that value by itself.
    must_match_at_start: bool = False

    def merge(self, later: ParserState[T]) -> None:
        self.value = later.value


@runtime_checkable
class PreparesMerge(Protocol):
    """An accumulator that can tell only from a piece's result which parser state that piece needed."""

    def prepare_merge(self, later: Any) -> None:
        """Set any parser state that the copy `later` turns out to have needed, before it is checked and merged."""


class Numbering:
    """Numbers keys from 0, in the order in which they first come."""

    def __init__(self) -> None:
        self.by_key: dict[str, int] = {}
        # For each number of the copy that was last merged, the one that it has here.
        self.merged_numbers: list[int] = []

    def number(self, key: str) -> int:
        return self.by_key.setdefault(key, len(self.by_key))

    def merge(self, later: Numbering) -> None:
        self.merged_numbers = list(map(self.number, later.by_key))


class _HasAccumulators(Protocol):
    @property
    def accumulators(self) -> list[Accumulator]: ...


def accumulators_of(readers: Iterable[_HasAccumulators | None]) -> list[Accumulator]:
    """List the accumulators of some readers, of which any may be None."""
    return [accumulator for reader in readers if reader for accumulator in reader.accumulators]
