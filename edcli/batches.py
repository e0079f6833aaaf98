"""Arrays kept in a temporary file, for data larger than memory."""

from __future__ import annotations

import mmap
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar, cast, runtime_checkable

import numpy as np

from edcli.arrays import Array, drain_rows, is_constant, join_rows
from edcli.errors import no_temporary_room


class Shelf:
    """The file has no name, so even SIGKILL leaves nothing behind."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise no_temporary_room(error) from None
        weakref.finalize(self, self._file.raw.close)
        self._end = 0

    def put(self, array: Array) -> Callable[[], Array]:
        """Store an array, and return the function that reads it back."""
        if not array.size:
            return lambda: array
        offset, size, shape, dtype = self._end, array.nbytes, array.shape, array.dtype
        try:
            self._file.seek(offset)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise no_temporary_room(error) from None
        self._end += size + -size % mmap.ALLOCATIONGRANULARITY

        def read() -> Array:
            # A map for each read goes away with its array, so the pages never add up in our memory.
            pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
            return np.frombuffer(pages, dtype).reshape(shape)

        return read


# A stream of blocks that wait on disk, to be gone through again.


T = TypeVar("T")


class ShelvedBlocks(Generic[T]):
    """A block is an array, or dataclasses, dictionaries and tuples of them. Anything else stays in memory."""

    def __init__(self, shelf: Shelf | None = None) -> None:
        self._shelf = shelf or Shelf()
        self._blocks: list[Callable[[], T]] = []

    def add(self, block: T) -> None:
        self._blocks.append(self._put(block))

    def __iter__(self) -> Iterator[T]:
        return (read_back() for read_back in self._blocks)

    def _put(self, value: Any) -> Callable[[], Any]:
        if isinstance(value, np.ndarray) and not is_constant(value):
            read = self._shelf.put(value)
            return lambda: read().copy()  # Each map holds a file open for as long as its array lives.
        if isinstance(value, dict):
            parts = {key: self._put(part) for key, part in value.items()}
            return lambda: {key: read_part() for key, read_part in parts.items()}
        if isinstance(value, tuple):
            items = [self._put(item) for item in value]
            return lambda: tuple(read_item() for read_item in items)
        if is_dataclass(value):
            read_fields = self._put({field.name: getattr(value, field.name) for field in fields(value)})
            kind: Any = type(value)
            return lambda: kind(**read_fields())
        return _holding(value)


def _holding(value: T) -> Callable[[], T]:
    return lambda: value


def joined_blocks(blocks: Sequence[T]) -> T:
    """Such blocks as one. What is no array is the first block's."""
    first: Any = blocks[0]
    parts: Sequence[Any] = blocks
    whole: Any = first
    if isinstance(first, np.ndarray):
        whole = join_rows(parts)
    elif isinstance(first, dict):
        whole = {key: joined_blocks([part[key] for part in parts]) for key in first}
    elif is_dataclass(first):
        whole = replace(cast(Any, first), **joined_blocks([vars(part) for part in parts]))
    return cast(T, whole)


# A stream of blocks that are kept in memory, to be joined.


class KeptBlocks(Generic[T]):
    """A block is a dataclass. Each field's parts are kept apart, so that they are freed as soon as it is joined."""

    def __init__(self) -> None:
        self._kind: Any = None
        self._parts: defaultdict[str, list[Any]] = defaultdict(list)

    def __bool__(self) -> bool:
        return self._kind is not None

    def add(self, block: T) -> None:
        self._kind = type(block)
        for field in fields(self._kind):
            self._parts[field.name].append(getattr(block, field.name))

    def drain(self) -> T:
        """A field that is no array is the first block's."""
        joined = {
            name: drain_rows(parts) if isinstance(parts[0], np.ndarray) else parts[0]
            for name, parts in self._parts.items()
        }
        whole: T = self._kind(**joined)
        return whole


# What a reader keeps from block to block, in a form that lets parts of a table be read apart and then merged.


class Finding(Protocol):
    def merge(self, later: Self) -> None:
        """Take in what a copy found in the rows that follow those seen so far."""


@dataclass(eq=False)
class Total(Generic[T]):
    """Of anything that can be added: counts, arrays, counters."""

    value: T

    def merge(self, later: Total[Any]) -> None:
        self.value += later.value


@dataclass(eq=False)
class First(Generic[T]):
    value: T | None = None

    def offer(self, value: T | None) -> None:
        self.value = self.value or value

    def merge(self, later: First[T]) -> None:
        self.offer(later.value)


@dataclass(eq=False)
class Premise(Generic[T]):
    """It changes how later rows are read. So a part that was read under another one has to be read again."""

    value: T
    # Otherwise a part that finds out the same by itself need not have been told.
    must_be_told: bool = False

    def merge(self, later: Premise[T]) -> None:
        self.value = later.value


@runtime_checkable
class Foreseeing(Protocol):
    def foresee(self, later: Any) -> None:
        """Before a merge. Set any premise that the copy turns out to have needed."""


class Numbering:
    """From 0, in the order in which the keys first come."""

    def __init__(self) -> None:
        self.by_key: dict[str, int] = {}
        self.of_merged: list[int] = []  # For each number of the copy that was last merged, the one that it has here.

    def number(self, key: str) -> int:
        return self.by_key.setdefault(key, len(self.by_key))

    def merge(self, later: Numbering) -> None:
        self.of_merged = list(map(self.number, later.by_key))


class HasFindings(Protocol):
    findings: list[Finding]


def findings_of(readers: Iterable[HasFindings | None]) -> list[Finding]:
    return [finding for reader in readers if reader for finding in reader.findings]
