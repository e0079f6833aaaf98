"""Which decimal mark a column uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from edcli.tables.number_text import read_number

HAS_MARK = r"[.,]\d"
# Such as 1,234, which could be either.
ALLOWS_EITHER_MARK = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_HAS_ONE_POINT = r"^\W*\d*\.\d+\W*([eE].\d+)?$"


@dataclass(frozen=True)
class DecimalMarks:
    """The user speaks first, then a column's own cells, then the rest of the file."""

    stated: str | None
    separator: str
    by_column: Mapping[str, str] = field(default_factory=dict)
    seen: frozenset[str] = frozenset()
    speakers: frozenset[str] | None = None  # The columns that may speak for the others, if not all.

    @property
    def in_file(self) -> str | None:
        """Where two columns differ, neither speaks for the others."""
        return next(iter(self.seen)) if len(self.seen) == 1 else None

    @property
    def usual(self) -> str | None:
        return self.stated or self.in_file

    def of(self, name: str) -> str | None:
        return self.by_column.get(name) or self.usual

    def prevailing(self, numbers: Collection[str]) -> str | None:
        """Where columns differ, those that are read as numbers decide, since the others may hold versions or lists."""
        marks = [mark for name, mark in self.by_column.items() if name in numbers] or self.by_column.values()
        return self.usual or next((mark for mark, _ in Counter(marks).most_common()), None)

    def after_seeing(self, frame: pl.DataFrame) -> DecimalMarks:
        if self.stated:
            return self
        texts = [cells for cells in frame if cells.dtype == pl.String]
        # Between commas a decimal comma needs quotes. With no such cell, any point settles the matter cheaply.
        has_no_commas = self.separator == "," and not self.by_column and not _has_comma_number(texts)
        if has_no_commas and any(cells.str.contains(_HAS_ONE_POINT).any() for cells in texts):
            return replace(self, seen=self.seen | {"."})
        by_column = dict(self.by_column)
        for cells in texts:
            if cells.name not in by_column and (mark := mark_shown_by(cells)):
                by_column[cells.name] = mark
        spoken = (mark for name, mark in by_column.items() if self.speakers is None or name in self.speakers)
        return replace(self, by_column=by_column, seen=self.seen.union(spoken))


def _has_comma_number(texts: list[pl.Series]) -> bool:
    """Among the first cells with a comma in any column."""
    if not texts or not pl.concat(texts).str.contains(",", literal=True).any():  # One quick look at all columns.
        return False
    with_comma = (cells.filter(cells.str.contains(",", literal=True)).head(20) for cells in texts)
    return any(read_number(text).by_mark for cells in with_comma for text in cells)


def mark_shown_by(cells: pl.Series) -> str | None:
    """The commonest mark, if most of the telling cells allow only one."""
    telling = cells.filter(cells.str.contains(HAS_MARK) & ~cells.str.contains(ALLOWS_EITHER_MARK)).head(40)
    # Four groups may be an IP address.
    readings = [read_number(text).by_mark for text in telling if text.count(".") < 3 or "," in text]
    votes = Counter(mark for by_mark in readings if len(by_mark) == 1 for mark in by_mark)
    return votes.most_common(1)[0][0] if 2 * votes.total() > len(readings) else None
