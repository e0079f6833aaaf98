"""The spellings of a missing value, beyond those that hold in every column (`spelling.MISSING_WORDS`)."""

import re
from collections.abc import Collection

import polars as pl

from edcli.io.numbers import read_number
from edcli.spelling import level_key

# Among numbers or dates: a spreadsheet's errors, such as #DIV/0!, and MySQL's date of zeros. In lower case.
NO_QUANTITY = r"^(none|#\w[\w/]*[!?]|0000-00-00([ t]00:00:00(\.0+)?)?|00[./]00[./]0000)$"
# Databases write this for a date that never comes.
ENDLESS_DATE = r"^-?infinity$"


def is_no_quantity(text: str) -> bool:
    """Tell whether a cell in a column of numbers or dates is missing."""
    return not level_key(text) or bool(re.match(NO_QUANTITY, text.strip().lower()))


def is_no_date(text: str) -> bool:
    return is_no_quantity(text) or bool(re.match(ENDLESS_DATE, text.strip().lower()))


def number_codes(spellings: Collection[str]) -> list[float]:
    """Pick the numbers among some spellings of a missing value."""
    return [number.by_mark["."] for number in map(read_number, spellings) if "." in number.by_mark]


def without_missing(cells: pl.Series, spellings: Collection[str]) -> pl.Series:
    """Blank the cells, which are texts or numbers, that have one of some spellings. -99 also matches -99.0."""
    if not spellings:
        return cells
    codes = number_codes(spellings)
    if cells.dtype != pl.String:
        return cells.set(cells.is_in(codes).fill_null(False), None) if codes else cells
    texts = cells.str.strip_chars()
    is_missing = texts.str.to_lowercase().is_in([spelling.strip().lower() for spelling in spellings])
    if codes:
        is_missing |= texts.str.replace(r",(0{1,2})$", ".$1").cast(pl.Float64, strict=False).is_in(codes)
    return cells.set(is_missing.fill_null(False), None)
