"""How many actions, and how much money, are allowed."""

import math
import re
from dataclasses import dataclass

import numpy as np

from edcli.errors import UsageError
from edcli.numerics.arrays import Array

_ROWS_OR_SHARE = re.compile(r"[0-9]{1,18}|(?P<percent>[0-9]{0,3}\.?[0-9]{1,18})%")
_MEANT_AS_NUMBER = re.compile(r"[-+$€£\s\d.,_%]*(\d[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Limits:
    """As typed. With `per`, each limit may be a column's name."""

    top: str | None = None  # Such as `500` or `10%`.
    budget: str | None = None
    per: str | None = None

    def __post_init__(self) -> None:
        if self.top is not None and not self.top_column:
            match = _ROWS_OR_SHARE.fullmatch(self.top)
            if not match or float(match["percent"] or 0) > 100:
                raise UsageError(
                    f"--top {self.top}: give a number of rows, such as 500, or a share up to 100%, such as 10%. "
                    "With --per, it may be a column."
                )
        if self.budget is not None and not self.budget_column and not 0 <= self.sum_of_money < math.inf:
            raise UsageError(
                "--budget must be a finite number, 0 or more, such as 2500.50. With --per, it may be a column."
            )

    def __bool__(self) -> bool:
        return self.top is not None or self.budget is not None

    @property
    def top_column(self) -> str | None:
        return self._as_column(self.top)

    @property
    def budget_column(self) -> str | None:
        return self._as_column(self.budget)

    def _as_column(self, text: str | None) -> str | None:
        return text if self.per is not None and text and not _MEANT_AS_NUMBER.fullmatch(text) else None

    @property
    def sum_of_money(self) -> float:
        """The budget, or NaN if it is no number."""
        try:
            return float(self.budget or "")
        except ValueError:
            return math.nan

    def most_copies(self, copies: Array, are_whole: bool) -> Array:
        """For each part of a table, from how many rows it has. Not for a column."""
        if self.top is None or not self.top.endswith("%"):
            return np.full(len(copies), float(self.top or math.inf))
        share = float(self.top.removesuffix("%")) / 100
        # Without the slack, 29% of 100 rows would round down to 28.
        return np.asarray(np.floor(share * copies * (1 + 1e-14)) if are_whole else share * copies)

    def in_words(self) -> str:
        given = {"--top": self.top, "--budget": self.budget, "--per": self.per}
        return " ".join(f"{flag} {text}" for flag, text in given.items() if text is not None)
