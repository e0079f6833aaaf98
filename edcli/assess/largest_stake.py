"""Noticing that one row outweighs all the others."""

from collections.abc import Callable
from typing import Self

from edcli.dataset.outcomes import Recorded
from edcli.numerics.arrays import Array
from edcli.words import figure

# In a smaller file it goes without saying.
_LEAST_ROWS = 20


class LargestStake:
    def __init__(self) -> None:
        self._rows, self._stake, self._all_stakes, self._place = 0, 0.0, 0.0, ""

    def add(self, recorded: Recorded, lines: Array, place_of: Callable[[int], str]) -> None:
        """`place_of` names a line and its file."""
        stakes = recorded.stake * recorded.weight
        self._rows += len(stakes)
        self._all_stakes += float(stakes.sum())
        if stakes.max(initial=0) > self._stake:
            self._stake, self._place = float(stakes.max()), place_of(int(lines[stakes.argmax()]))

    def merge(self, later: Self) -> None:
        self._rows += later._rows
        self._all_stakes += later._all_stakes
        if later._stake > self._stake:
            self._stake, self._place = later._stake, later._place

    def warning(self) -> str | None:
        if self._rows < _LEAST_ROWS or self._stake <= self._all_stakes / 2:
            return None
        return (
            f"{self._place}: this one row holds {self._stake / self._all_stakes:.1%} of all the stakes "
            f"({figure(self._stake)}), so the figures rest on it. Check that it is no mistake."
        )
