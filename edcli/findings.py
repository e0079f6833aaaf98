"""What a reader keeps from block to block, in a form that lets parts of a table be read apart and then merged."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar, runtime_checkable

T = TypeVar("T")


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
