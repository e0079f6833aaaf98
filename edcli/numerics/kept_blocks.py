"""A stream of blocks that are kept in memory, to be joined."""

from collections import defaultdict
from dataclasses import fields
from typing import Any, Generic, TypeVar

import numpy as np

from edcli.numerics.arrays import drain_rows

T = TypeVar("T")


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
