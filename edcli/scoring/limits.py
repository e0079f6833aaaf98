"""How many actions, and how much money, are allowed."""

import math
import re
from dataclasses import dataclass

from edcli.errors import UsageError

_ROWS_OR_SHARE = re.compile(r"[0-9]{1,18}|(?P<percent>[0-9]{0,3}\.?[0-9]{1,18})%")


@dataclass(frozen=True)
class Limits:
    top: str | None = None  # As typed: `500` or `10%`.
    budget: float | None = None

    def __post_init__(self) -> None:
        if self.top is not None:
            match = _ROWS_OR_SHARE.fullmatch(self.top)
            if not match or float(match["percent"] or 0) > 100:
                raise UsageError(
                    f"--top {self.top}: give a number of rows, such as 500, or a share up to 100%, such as 10%."
                )
        if self.budget is not None and not 0 <= self.budget < math.inf:
            raise UsageError("--budget must be a finite number, 0 or more.")

    def __bool__(self) -> bool:
        return self.top is not None or self.budget is not None

    def most_rows(self, all_rows: int) -> int:
        if self.top is None:
            return all_rows
        if not self.top.endswith("%"):
            return int(self.top)
        from fractions import Fraction  # In floats, 29% of 100 rows would round down to 28.

        return int(Fraction(self.top.removesuffix("%")) * all_rows / 100)
