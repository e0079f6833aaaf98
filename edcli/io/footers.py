"""Telling the totals in a table, and the notes under it, from its rows of data."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, product
from typing import NamedTuple

from edcli.arrays import Array
from edcli.io.missing import is_no_quantity
from edcli.io.numbers import read_number

# So many last rows are looked at, and so many first rows show what is ordinary.
LAST_ROWS, FIRST_ROWS = 10, 50
# With no label, so many columns of sums are no accident.
_LEAST_UNLABELLED_SUMS = 3
_LEAST_SUMMED_ROWS = 5

_TOTAL_WORDS = r"(grand ?|sub[ -]?)?totals?|sum|summe|gesamt|totaal|totale"
_TOTAL = re.compile(_TOTAL_WORDS)
# Every label of a subtotal has one of these.
TOTAL_STEMS = b"tota", b"sum", b"gesamt", b"ergebnis"
_SUBTOTAL = re.compile(
    rf"((?P<before>.*?)[ :-]+)??({_TOTAL_WORDS}|zwischensumme|ergebnis)(( for| of)?[ :-]+(?P<after>.*))?"
)
# A label that has not been a total so many times is a name.
_LEAST_ORDINARY_ROWS = 10
# After so many names in one block, the search is not worth its time.
_MOST_ORDINARY_ROWS = 200
_LEAST_TELLING_SUM = 30
_ROUNDING, _ROUNDING_SHARE = 0.015, 1e-4
# With no label, only a total has more than so many rows together.
_GREAT_MANY_ROWS = 1_000
# Once rows that merely lack their first cell have had so many cells, a file is taken to have no unlabelled totals.
_MOST_ORDINARY_CELLS = 2_000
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


def labels_of_totals(levels: Iterable[str]) -> frozenset[str]:
    """Pick the levels that could be taken for the label of a total or a summary, each as a row's `label`."""
    labels = (level.strip(" :").casefold() for level in levels)
    words = re.compile(rf"{_TOTAL_WORDS}|ergebnis|{_SUMMARY.pattern}")
    return frozenset(filter(words.search, labels))


def count_footer_rows(
    last_rows: Sequence[TextRow], first_rows: Sequence[TextRow], rows: int, levels: Collection[str] = ()
) -> int:
    """Count the last rows that are a footer, in a table that has `rows` rows in all.

    A footer starts with a total, or with a sparse row after a blank line. Its other rows are summaries or notes.
    `levels` are labels that are known to be data.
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
        # Total Energies and Colgate Total are names, so a gap in such a row is not enough.
        may_be_name = not is_total and _SUBTOTAL.fullmatch(row.label) and not _has_a_sum(row, ordinary_rows)
        lacks_cells = is_sparse or (row.filled < least_filled and not may_be_name)
        if row.label in levels and not stands_apart:
            break
        if is_total or (is_summary and (lacks_cells or stands_apart)) or (is_sparse and stands_apart):
            count = from_end
        elif not (is_summary or is_sparse):
            break
    return count


def subtotals_among(
    suspects: Iterable[int], row_at: Callable[[int], TextRow], rows: int, levels: Collection[str] = ()
) -> tuple[int, ...]:
    """Pick the rows of totals among some rows of a block, which has `rows` in all.

    A firm may be called Total too. With one of `levels` for its label, a row is told only by its sums.
    """
    row_at = cache(row_at)
    found, at_edges, times_ordinary = dict[int, str](), dict[int, str](), Counter[str]()
    for index in suspects:
        row = row_at(index)
        label = _SUBTOTAL.fullmatch(row.label)
        if times_ordinary.total() > _MOST_ORDINARY_ROWS + len(found):
            break
        if not label or times_ordinary[row.label] >= _LEAST_ORDINARY_ROWS:
            continue
        before, after = range(index - 1, -1, -1)[:FIRST_ROWS], range(index + 1, rows)[:FIRST_ROWS]
        group = label["before"] or label["after"]
        names_a_group = bool(group) and any(row_at(other).label == group for other in (*before[:5], *after[:5]))
        neighbours = map(row_at, (*before[:1], *after[:1]))
        is_sparse = row.label not in levels and all(row.filled < other.filled for other in neighbours)
        is_likely = names_a_group or not group
        if (is_sparse and is_likely) or any(_adds_up(row, map(row_at, run), is_likely) for run in (before, after)):
            found[index] = row.label
        elif is_likely and min(len(before), len(after)) < FIRST_ROWS:  # Its group may begin in another block.
            at_edges[index] = "" if names_a_group else row.label
        else:
            times_ordinary[row.label] += 1
    times_found, times_at_edges = Counter(found.values()), Counter(at_edges.values())
    totals = {label for label, times in times_found.items() if times > times_ordinary[label] + times_at_edges[label]}
    totals |= {""} if len(found) > 1 and totals else set()
    return tuple(sorted(index for index, label in (found | at_edges).items() if label in totals))


def _adds_up(total: TextRow, rows: Iterable[TextRow], is_likely: bool) -> bool:
    """Tell whether a row has the sums of the first few of some rows, or more than those of a great many."""
    sizes = enumerate(map(_size_of, total.cells))
    left = {index: size for index, size in sizes if size > 0}
    # Small counts add up by chance, and the row's other numbers may be averages.
    telling = {index for index, size in left.items() if size >= _LEAST_TELLING_SUM or size % 1}
    least_sums = max(1 if is_likely else 2, (len(left) + 1) // 2)
    count = 0
    for count, row in enumerate(rows if telling else (), 1):
        left = {index: size - _size_of(row.cell(index)) for index, size in left.items()}
        sums = {index for index, size in left.items() if abs(size) < _ROUNDING}
        if count > 1 and len(sums) >= least_sums and sums & telling:
            return True
        if sum(size > -_ROUNDING for size in left.values()) < least_sums:
            return False
    return is_likely and count == FIRST_ROWS and min(left.values()) > 0


class UnlabelledTotals:
    """The search of one file, block by block, for totals that have a blank first cell and no label.

    Among many rows with such a gap, some are sums by chance. So sums count only once the file has shown more: they
    outnumber the other such rows, or their groups follow on from the top, or one outweighs a great many rows.
    """

    def __init__(self) -> None:
        self._are_shown, self._ordinary_rows = False, 0

    def among(self, suspects: Array, row_at: Callable[[int], TextRow], rows: int) -> tuple[int, ...]:
        """Pick the totals among the rows that lack their first cell, in a block that has `rows` in all."""
        row_at, ends, covered = cache(row_at), dict[int, int](), 0
        for index in map(int, suspects if 2 * len(suspects) <= rows else ()):
            row = row_at(index)
            if not self._are_shown and self._ordinary_rows * len(row.cells) > _MOST_ORDINARY_CELLS:
                break
            reach = FIRST_ROWS if self._are_shown else _GREAT_MANY_ROWS
            # A grand total comes right after the last subtotal, but so does a subtotal after a sum by chance.
            skips: list[Collection[int]] = [ends, ()] if index - 1 in ends else [()]
            searches = product(skips, _runs_from(index, rows)) if _has_only_numbers(row) else ()
            found = (_ends_of_group(row, run, row_at, skipped, reach) for skipped, run in searches)
            for end in chain.from_iterable(found):
                is_great, is_whole_group = abs(end - index) > reach, end in (-1, rows) or end in suspects
                if is_great or is_whole_group or not self._ordinary_rows:
                    ends[index] = end
                    covered = max(index, end) if min(index, end) in (-1, covered) else covered
                    self._are_shown |= is_great or covered > FIRST_ROWS
                    break
            else:
                self._ordinary_rows += 1
        summed = sum(abs(end - index) - 1 for index, end in ends.items())
        self._are_shown |= len(ends) > self._ordinary_rows and summed >= _LEAST_SUMMED_ROWS
        if not self._are_shown:
            return ()
        if any(abs(end - index) <= FIRST_ROWS for index, end in ends.items()):  # Only short sums come by chance.
            for index in _terms_among(ends, suspects, row_at, rows):
                del ends[index]
        # The first and the last group may end at a total whose own group lies in another block.
        outermost = sorted(ends.values())[:: max(len(ends) - 1, 1)]
        beyond = (end for end in outermost if end in suspects and _has_only_numbers(row_at(end)))
        return tuple({*ends, *beyond})


def _runs_from(index: int, rows: int) -> tuple[range, range]:
    return range(index - 1, -1, -1), range(index + 1, rows)


def _terms_among(sums: Collection[int], suspects: Array, row_at: Callable[[int], TextRow], rows: int) -> set[int]:
    """Pick the rows of sums that are data, since the total of a whole group counts them as it does its other rows."""
    bounds, groups = {-1, rows, *suspects.tolist()}, dict[int, range]()
    for index in sums:
        found = (_ends_of_group(row_at(index), run, row_at, (), _GREAT_MANY_ROWS) for run in _runs_from(index, rows))
        ends = (end for end in chain.from_iterable(found) if end in bounds and abs(end - index) <= _GREAT_MANY_ROWS)
        if whole := [range(min(index, end) + 1, max(index, end)) for end in ends]:
            groups[index] = min(whole, key=len)
    terms = set[int]()
    for group in groups.values():
        inner = {index for index in group if index in sums}
        # A careless grand total counts its subtotals too, but their groups then fill most of its own.
        if 2 * sum(len(groups.get(index, ())) for index in inner) < len(group):
            terms |= inner
    # The outer sum may be the one that came by chance.
    return {index for index in terms if len(groups.get(index, ())) < _LEAST_SUMMED_ROWS}


def _has_only_numbers(row: TextRow) -> bool:
    return all(_readings(cell) or is_no_quantity(cell) for cell in row.cells)


def _ends_of_group(
    total: TextRow, run: range, row_at: Callable[[int], TextRow], other_totals: Collection[int], reach: int
) -> list[int]:
    """Find the row just past those at the start of a run that a row sums up, or past `reach` rows that it outweighs.

    Where rows of zeros follow, there are several.
    """
    readings = list(filter(None, map(_readings, total.cells)))
    for mark in (mark for mark in ".," if all(mark in by_mark for by_mark in readings)):
        sizes = {index: size for index, cell in enumerate(total.cells) if (size := _readings(cell).get(mark, 0)) > 0}
        left, terms, least_sums = dict(sizes), Counter[int](), (len(sizes) + 1) // 2
        rounding = {index: min(_ROUNDING, _ROUNDING_SHARE * size) for index, size in sizes.items()}
        telling = {index for index, size in sizes.items() if size >= _LEAST_TELLING_SUM or size % 1}
        rows = (other for other in (run if telling else ()) if other not in other_totals)
        ends = list[int]()
        for count, other in enumerate(rows, 1):
            for index in left:
                term = _readings(row_at(other).cell(index)).get(mark, 0)
                left[index] -= term
                terms[index] += bool(term)
            sums = {index for index, size in left.items() if abs(size) < rounding[index]}
            if len(sums) >= least_sums and any(terms[index] > 1 for index in sums & telling):
                ends = [*(ends if len(sums) == least_sums else ()), other + run.step]
                least_sums = len(sums)
            if sum(size > -rounding[index] for index, size in left.items()) < least_sums:
                break
            if count == reach:
                # A column of zeros is easy to outweigh, and a code such as 9999 is the same in each column.
                larger = [sizes[index] for index, size in left.items() if size > 0 and 10 * terms[index] >= reach]
                if len(larger) >= least_sums and len(set(larger)) > 1:
                    ends = ends or [other + run.step]
                break
        if ends:
            return ends
    return []


def _has_a_sum(total: TextRow, rows: Sequence[TextRow]) -> bool:
    """Tell whether a row has a number that is of the size of its column's sum in some rows."""
    columns = ([_size_of(row.cell(index)) for row in rows] for index in range(len(total.cells)))
    return any(
        _size_of(cell) > max(*sizes, sum(sizes) / 2) and sum(sizes) > 0
        for cell, sizes in zip(total.cells, columns, strict=True)
    )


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
    return min(_readings(cell).values(), default=0.0)


@lru_cache(maxsize=1 << 12)
def _readings(cell: str) -> dict[str, float]:
    return read_number(cell).by_mark


def commonest(counts: Iterable[int]) -> int:
    """Return the commonest of some counts. In a tie, the larger wins."""
    times = Counter(counts)
    return max(times, key=lambda count: (times[count], count))
