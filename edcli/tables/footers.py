"""Telling the lines of totals under a table from its rows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# So many last rows are looked at, and so many first rows show what is ordinary.
LAST_ROWS, FIRST_ROWS = 10, 50

_TOTAL_WORDS = r"(grand ?|sub[ -]?)?totals?|sum|summe|gesamt|totaal|totale"
_TOTAL = re.compile(_TOTAL_WORDS)
_SUMMARY = re.compile(rf"({_TOTAL_WORDS}|average|avg|mean|median|count|min|max|minimum|maximum)\b|.* totals?$")


class LookedAtRow(NamedTuple):
    cells: list[str]
    follows_blank_line: bool

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def label(self) -> str:
        return next((cell.strip(" :").casefold() for cell in self.cells if cell.strip()), "")


def count_footer_rows(last_rows: Sequence[LookedAtRow], ordinary_rows: Sequence[LookedAtRow]) -> int:
    """A footer starts with a total, or with a sparse row after a blank line. The rest are summaries or notes."""
    if len(ordinary_rows) < 2:
        return 0
    ordinary_labels = {row.label for row in ordinary_rows}
    ordinary_words = {label.partition(" ")[0] for label in ordinary_labels}
    least_filled = min(row.filled for row in ordinary_rows)
    blank_lines_are_odd = not any(row.follows_blank_line for row in ordinary_rows[1:])
    count = 0
    for from_end, row in enumerate(reversed(last_rows), 1):
        is_total = bool(_TOTAL.fullmatch(row.label)) and row.label not in ordinary_labels
        is_summary = bool(_SUMMARY.match(row.label)) and row.label.partition(" ")[0] not in ordinary_words
        is_sparse = 2 * row.filled <= least_filled
        stands_apart = row.follows_blank_line and blank_lines_are_odd
        # A firm may be called Total Energies, but its row is as full as any.
        if is_total or (is_summary and (row.filled < least_filled or stands_apart)) or (is_sparse and stands_apart):
            count = from_end
        elif not (is_summary or is_sparse):
            break
    return count
