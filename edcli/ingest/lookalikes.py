"""Codes that only look like amounts or dates."""

import re
from collections.abc import Mapping, Sequence

from edcli.ingest.survey import MANY_VALUES

_MASKED = re.compile(r"(?=.{4})([0-9]+[x*#]+|[x*#]+[- ]?[0-9]+)", re.IGNORECASE)
_BAND = re.compile(r"[0-9]+ ?(-|–|to) ?[0-9]+")
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s][^\d]{0,11}")
_TWO_YEARS = re.compile(r"(?P<first>[0-9]{4})[-/](?P<second>[0-9]{2})")
_MONTH_AND_NUMBER = re.compile(r"[a-z]+-(?P<number>[0-9]{2})", re.IGNORECASE)
# Fewer odd cells than this are slips.
_LEAST_CODE_SHARE, _LEAST_MISFIT_SHARE = 0.02, 0.1


def are_codes_not_numbers(others: Mapping[str, float], filled: int, different: int) -> bool:
    """`others` are the cells with digits that are no numbers, with their counts: `902xx` among postcodes, or `3-5`."""
    patterns = [_MASKED, _BAND] if different <= MANY_VALUES else [_MASKED]
    code_cells = sum(cells for text, cells in others.items() if any(each.fullmatch(text) for each in patterns))
    return code_cells >= max(_LEAST_CODE_SHARE * filled, 2)


def have_units(texts: Sequence[str]) -> bool:
    with_unit = sum(bool(_NUMBER_WITH_UNIT.fullmatch(text)) and not _MASKED.fullmatch(text) for text in texts)
    units = {re.sub(r"^[-+\d., ]+", "", text) for text in texts}
    return with_unit > 0.9 * len(texts) and len(units) <= 3


def are_codes_not_dates(dates: Sequence[str], others: Sequence[str]) -> bool:
    """Such as fiscal years, of which 2011-12 reads as a month and 2012-13 does not."""
    shapes = set(map(_shape, dates))
    misfits = sum(_shape(text) in shapes for text in others)
    if misfits >= max(2, _LEAST_MISFIT_SHARE * len(dates)) or all(map(_is_fiscal_year, dates)):
        return True
    return set(range(1, 29)) <= years_that_could_be_days(dates)  # Then Dec-15 is a day, with no year.


def years_that_could_be_days(dates: Sequence[str]) -> set[int]:
    """The numbers in dates such as Dec-15, unless one of them can only be a year."""
    numbers = {int(match["number"]) for text in dates if (match := _MONTH_AND_NUMBER.fullmatch(text))}
    return numbers if numbers <= set(range(1, 32)) else set()


def _shape(text: str) -> str:
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", text))


def _is_fiscal_year(text: str) -> bool:
    years = _TWO_YEARS.fullmatch(text)
    return years is not None and (int(years["first"]) + 1) % 100 == int(years["second"])
