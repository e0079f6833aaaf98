"""Which decimal mark a column uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from edcli.tables.number_text import read_number

HAS_MARK = r"[.,]\d"
# Such as 1,234, which could be either.
SAYS_NOTHING = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_HAS_ONE_POINT = r"^\W*\d*\.\d+\W*([eE].\d+)?$"


@dataclass(frozen=True)
class DecimalMarks:
    """The user speaks first, then a column's own cells, then the rest of the file."""

    stated: str | None
    separator: str
    by_column: Mapping[str, str] = field(default_factory=dict)
    in_file: str | None = None

    @property
    def usual(self) -> str | None:
        return self.stated or self.in_file

    def of(self, name: str) -> str | None:
        return self.stated or self.by_column.get(name) or self.in_file

    def after_seeing(self, frame: pl.DataFrame) -> DecimalMarks:
        if self.stated:
            return self
        texts = [cells for cells in frame if cells.dtype == pl.String]
        # Between commas a decimal comma needs quotes. With no such cell, any point settles the matter cheaply.
        has_no_commas = self.separator == "," and not self.by_column and not _has_comma_number(texts)
        if has_no_commas and any(cells.str.contains(_HAS_ONE_POINT).any() for cells in texts):
            return replace(self, in_file=".")
        by_column = dict(self.by_column)
        for cells in texts:
            if cells.name not in by_column and (mark := _mark_shown_by(cells)):
                by_column[cells.name] = mark
        marks = set(by_column.values())
        agreed = marks.pop() if len(marks) == 1 else None
        return replace(self, by_column=by_column, in_file=self.in_file or agreed)


def _has_comma_number(texts: list[pl.Series]) -> bool:
    """Among the first cells with a comma in any column."""
    if not texts or not pl.concat(texts).str.contains(",", literal=True).any():  # One quick look at all columns.
        return False
    with_comma = (cells.filter(cells.str.contains(",", literal=True)).head(20) for cells in texts)
    return any(read_number(text).by_mark for cells in with_comma for text in cells)


def _mark_shown_by(cells: pl.Series) -> str | None:
    """The commonest mark, if most of the telling cells allow only one."""
    telling = cells.filter(cells.str.contains(HAS_MARK) & ~cells.str.contains(SAYS_NOTHING)).head(40)
    # Four groups may be an IP address.
    readings = [read_number(text).by_mark for text in telling if text.count(".") < 3 or "," in text]
    votes = Counter(mark for by_mark in readings if len(by_mark) == 1 for mark in by_mark)
    return votes.most_common(1)[0][0] if 2 * votes.total() > len(readings) else None
