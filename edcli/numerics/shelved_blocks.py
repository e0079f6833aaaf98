"""A stream of blocks that wait on disk, to be gone through again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, Generic, TypeVar, cast

import numpy as np

from edcli.numerics.arrays import is_constant, join_rows
from edcli.numerics.shelf import Shelf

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
