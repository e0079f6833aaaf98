"""What fastexcel misreads in a sheet, described alike for every format of workbook."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

# A cell's row and column, from 0.
Address = tuple[int, int]

# Calamine takes memory for every cell from A1 to the last, however empty. An .xls, or columns A to Z, stay below.
MOST_SPANNED_CELLS = 30_000_000
_LEAST_FILLED_SHARE = 0.1

# The formats of times that a workbook need not define, by their numbers. Only their units matter here.
BUILT_IN_FORMATS = dict.fromkeys([18, 19, 20, 21], "h:mm") | dict.fromkeys([45, 46, 47], "[h]:mm")
DURATION_FORMAT = re.compile(r".*\[[hms]+\].*|[^ydh]*s[^ydh]*")
CLOCK_FORMAT = re.compile(r"[^yd\[]*h[^yd\[]*")
_TEXT_IN_A_FORMAT = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]')


@dataclass
class SheetFaults:
    """The cells of a sheet that fastexcel misreads or refuses."""

    errors: list[tuple[Address, str]] = field(default_factory=list)
    has_refused_errors: bool = False
    uncalculated_formulas: list[Address] = field(default_factory=list)
    merged: list[tuple[Address, int]] = field(default_factory=list)  # The first cell and the last row of each.
    duration_columns: set[int] = field(default_factory=set)  # Those with a cell in a format such as [h]:mm or mm:ss.
    clock_columns: set[int] = field(default_factory=set)  # Those with a cell in a format such as h:mm.
    unread_times: dict[int, dict[int, float]] = field(default_factory=dict)  # Seconds, by column and then row.
    far_corner: Address | None = None  # The last row and column, if the sheet is too large for the few cells in it.


def never_calculated(results: Mapping[Address, bytes | None], stand_ins: Collection[bytes]) -> list[Address]:
    """Pick the formulas that were never calculated, given what each has stored.

    A program that cannot calculate stores no value, or a stand-in throughout a column, such as 0 or an empty text.
    """
    calculated = {column for (_, column), value in results.items() if value is not None and value not in stand_ins}
    return sorted(address for address, value in results.items() if value is None or address[1] not in calculated)


def are_all_stand_ins(results: Mapping[Address, bytes | None], stand_ins: Collection[bytes]) -> bool:
    return all(value is None or value in stand_ins for value in results.values())


def is_too_large(spanned_cells: int, xml: bytes, sign_of_a_value: bytes) -> bool:
    return spanned_cells > MOST_SPANNED_CELLS and xml.count(sign_of_a_value) < _LEAST_FILLED_SHARE * spanned_cells


def bare_format(code: str) -> str:
    """Return a number format in lower case, and without its literal text."""
    return _TEXT_IN_A_FORMAT.sub("", code.lower())
