"""Whom to act on when only so many actions, or so much money, are allowed."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from edcli.errors import UsageError
from edcli.numerics.arrays import Array


@dataclass(frozen=True)
class Limits:
    top: str | None = None
    budget: float | None = None

    def __post_init__(self) -> None:
        if self.top is not None:
            match = re.fullmatch(r"[0-9]{1,18}|([0-9]{0,3}\.?[0-9]{1,18})%", self.top)
            if not match or float(match[1] or 0) > 100:
                raise UsageError(
                    f"--top {self.top}: give a number of rows, such as 500, or a share up to 100%, such as 10%."
                )
        if self.budget is not None and not 0 <= self.budget < math.inf:
            raise UsageError("--budget must be a finite number, 0 or more.")

    def __bool__(self) -> bool:
        return self.top is not None or self.budget is not None

    def choose(self, score: Array, gain: Array, spend: Array) -> Array:
        """Best rows first. Ties go to the higher score, then to the earlier row."""
        wanted = np.flatnonzero(score > 0)
        merit = gain[wanted]
        if self.budget is not None:
            with np.errstate(over="ignore"):
                merit = np.where(spend[wanted] > 0, merit / np.maximum(spend[wanted], 1e-300), np.inf)
        order = wanted[np.lexsort((-score[wanted], -merit))]
        if self.budget is not None:
            order = order[_affordable(np.maximum(spend[order], 0), self.budget)]
        if self.top is not None:
            order = order[: int(Fraction(self.top[:-1]) * len(score) / 100 if self.top.endswith("%") else self.top)]
        chosen = np.zeros(len(score), bool)
        chosen[order] = True
        return chosen


def _affordable(spend: Array, budget: float) -> Array:
    """Take rows in order, passing over those that no longer fit."""
    taken = np.zeros(len(spend), bool)
    # Ten mailings at 0.32 must fit in 3.20, though their binary sum is a hair more.
    left = np.longdouble(budget) * (1 + 1e-13)
    waiting = np.arange(len(spend))
    while len(waiting := waiting[spend[waiting] <= left]):
        spent = np.cumsum(spend[waiting], dtype=np.longdouble)
        count = int(spent.searchsorted(left, "right"))
        taken[waiting[:count]] = True
        left, waiting = left - spent[count - 1], waiting[count:]
    return taken
