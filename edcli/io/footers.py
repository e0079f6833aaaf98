"""Telling the totals and notes under a table from its rows of data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from edcli.io.numbers import read_number

# So many last rows are looked at, and so many first rows show what is ordinary.
LAST_ROWS, FIRST_ROWS = 10, 50
# With no label, so many columns of sums are no accident.
_LEAST_UNLABELLED_SUMS = 3
_LEAST_SUMMED_ROWS = 5

_TOTAL_WORDS = r"(grand ?|sub[ -]?)?totals?|sum|summe|gesamt|totaal|totale"
_TOTAL = re.compile(_TOTAL_WORDS)
_SUBTOTAL = re.compile(rf"{_TOTAL_WORDS}|.* (sub)?total")
# Max and Min are names too.
_SUMMARY = re.compile(
    rf"({_TOTAL_WORDS}|average|avg|mean|median|minimum|maximum)\b|(count|min|max)($| of )|.* totals?$"
)


class TextRow(NamedTuple):
    """A row's cells as text, for judging whether it is data."""

    cells: list[str]
    follows_blank_line: bool

    def cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def label(self) -> str:
        """The first filled cell, in lower case."""
        return next((cell.strip(" :").casefold() for cell in self.cells if cell.strip()), "")


def count_footer_rows(last_rows: Sequence[TextRow], first_rows: Sequence[TextRow], rows: int) -> int:
    """Count the last rows that are a footer, in a table that has `rows` rows in all.

    A footer starts with a total, or with a sparse row after a blank line. Its other rows are summaries or notes.
    """
    # In a short table, the first rows reach into the footer.
    ordinary_rows = first_rows[: max(rows - LAST_ROWS, (rows + 1) // 2)]
    is_end_of_sorted_file = len(last_rows) == LAST_ROWS and len({row.label for row in last_rows}) == 1
    if len(ordinary_rows) < 2 or is_end_of_sorted_file:
        return 0
    ordinary_labels = {row.label for row in ordinary_rows}
    ordinary_words = {label.partition(" ")[0] for label in ordinary_labels}
    least_filled = min(row.filled for row in ordinary_rows)
    blank_lines_are_odd = not any(row.follows_blank_line for row in ordinary_rows[1:])
    count = int(_is_margin(last_rows[-1], ordinary_rows, last_rows[:-1]))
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


def first_total_among(rows: Sequence[TextRow]) -> int | None:
    """Return the index of the first total that stands above the data or within it, if there is one."""
    usual_filled = commonest([row.filled for row in rows] or [0])
    is_total = [bool(_SUBTOTAL.fullmatch(row.label)) and row.filled < usual_filled for row in rows]
    return is_total.index(True) if any(is_total) else None


def _is_margin(last: TextRow, first_rows: Sequence[TextRow], rows_before: Sequence[TextRow]) -> bool:
    """Return whether the last row is a pivot table's `All`, or holds sums with no label."""
    others = [*first_rows, *rows_before]
    if last.label == "all":
        return all(row.label != "all" for row in others)
    if len(first_rows) < _LEAST_SUMMED_ROWS or any(map(str.isalpha, "".join(last.cells))):
        return False
    sums = 0
    for index, cell in enumerate(last.cells):
        first, before = ([_size_of(row.cell(index)) for row in rows] for rows in (first_rows, rows_before))
        if cell.strip() and any(first) and min(first) >= 0:
            if _size_of(cell) < max(sum(first), sum(before)) * (1 - 1e-6):
                return False
            sums += 1
    lacks_first_cell = not last.cell(0) and all(row.cell(0) for row in others)
    return sums >= (1 if lacks_first_cell else _LEAST_UNLABELLED_SUMS)


def _size_of(cell: str) -> float:
    """Return a cell's value, which is 0 if it is no number, and the smaller reading of one such as 1,234."""
    return min(read_number(cell).by_mark.values(), default=0.0)


def commonest(counts: Iterable[int]) -> int:
    """Return the commonest of some counts. In a tie, the larger wins."""
    times = Counter(counts)
    return max(times, key=lambda count: (times[count], count))
