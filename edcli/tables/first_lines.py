"""The first lines of a text file, cut into cells in one of the ways that it might be."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from edcli.tables.records import MAX_RECORD_BYTES

_NUMBER_OR_DATE = re.compile(r"[^\w]{0,3}\d[\d\s.,:/'eET+\-]*[^\w]{0,3}")


@dataclass(frozen=True)
class Row:
    cells: list[str]
    line: int  # On which it ends.
    is_spaced: bool  # Most of its separators have a space after them, as the commas of a sentence do.

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @cached_property
    def numbers(self) -> int:
        """How many cells look like numbers or dates."""
        return sum(map(is_number_or_date, self.filled))

    @cached_property
    def extent(self) -> int:
        """The cells up to the last filled one."""
        return next(place for place in range(len(self.cells), 0, -1) if self.cells[place - 1].strip())


def filled_rows(lines: list[str], start: int, separator: str, is_aligned: bool = False) -> list[Row]:
    """Where cells are aligned, any run of spaces is one separator."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_RECORD_BYTES))  # The whole process shares it.
    texts = [line.strip(" \r\n") + "\n" for line in lines[start:]] if is_aligned else lines[start:]
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=is_aligned or separator != " ")
    rows = []
    for cells in reader:
        if "".join(cells).strip():
            text = texts[reader.line_num - 1]
            is_spaced = separator != " " and 2 * text.count(f"{separator} ") >= len(cells)
            rows.append(Row(cells, start + reader.line_num, is_spaced))
    return rows


def is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell.strip()))


def commonest(counts: Iterable[int]) -> int:
    """In a tie, the larger."""
    times = Counter(counts)
    return max(times, key=lambda count: (times[count], count))
