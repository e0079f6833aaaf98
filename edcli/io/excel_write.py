"""Writing rows as a workbook."""

import datetime
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from edcli.errors import no_temporary_room
from edcli.io.atomic import scratch_folder

# A spreadsheet keeps 15 digits, and no leading zero.
_NUMBER = r"(?!-0$)-?(?:0|[1-9][0-9]{0,14})(?:[%s](?P<decimals>[0-9]+)(?P<exponent>e-[0-9]{1,3})?)?"
_DATE = re.compile(r"(?:19[1-9]|[2-9][0-9][0-9])[0-9]-[0-9]{2}-[0-9]{2}")
_MOST_SHOWN_DECIMALS = 9
_COLUMN_WIDTH = 14


def write_sheet(
    file: Any, header: Sequence[str], frames: Iterable[pl.DataFrame], are_codes: Sequence[bool], decimal_mark: str
) -> None:
    """Write rows as a workbook. Text is never taken for a formula or a link, and a cell shows as it was written.

    Plain numbers and dates get their types, except in the columns that `are_codes` marks.
    """
    with scratch_folder() as folder:
        try:
            book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
            sheet = _SheetWriter(book, header, decimal_mark)
            for frame in frames:
                for cells in frame.iter_rows():
                    sheet.add_row(cells, are_codes)
            book.close()
        except FileCreateError as error:
            raise no_temporary_room(error.args[0]) from None
        except OSError as error:
            raise no_temporary_room(error) from None


class _FullFloat(float):
    """A number that XlsxWriter stores in full. It would round a plain float to 16 digits, and some need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).removesuffix(".0")

    def loses_digits_of(self, text: str) -> bool:
        return repr(self) != text and Decimal(repr(self)) != Decimal(text)


class _SheetWriter:
    def __init__(self, book: Any, header: Sequence[str], decimal_mark: str) -> None:
        self._sheet, self._row = book.add_worksheet(), 0
        self._number = re.compile(_NUMBER % decimal_mark)
        self._shown_as = cache(lambda pattern: book.add_format({"num_format": pattern}))
        self._sheet.set_column(0, len(header) - 1, _COLUMN_WIDTH)
        self._sheet.freeze_panes(1, 0)
        self.add_row(header, [True] * len(header))

    def add_row(self, cells: Sequence[Any], are_codes: Sequence[bool]) -> None:
        for column, (cell, is_code) in enumerate(zip(cells, are_codes, strict=True)):
            if isinstance(cell, str):
                if is_code or not self._write_with_type(column, cell):
                    self._write_text(column, cell)
            elif cell is not None:
                self._sheet.write_number(self._row, column, cell)
        self._row += 1

    def _write_with_type(self, column: int, text: str) -> bool:
        """Write a text as a number or a date if it is plainly one, and return whether it was."""
        if number := self._number.fullmatch(text):
            plain = text.replace(",", ".")
            if (value := _FullFloat(plain)).loses_digits_of(plain):
                return False
            decimals = len(number["decimals"] or "")
            is_shown_in_full = decimals <= _MOST_SHOWN_DECIMALS and not number["exponent"]
            style = self._shown_as(f"0.{'0' * decimals}".rstrip(".")) if is_shown_in_full else None
            self._sheet.write_number(self._row, column, value, style)
            return True
        if _DATE.fullmatch(text):
            with suppress(ValueError):
                date = datetime.date.fromisoformat(text)
                self._sheet.write_datetime(self._row, column, date, self._shown_as("yyyy-mm-dd"))
                return True
        return False

    def _write_text(self, column: int, text: str) -> None:
        if text.startswith("<r>"):  # XlsxWriter would take this for its own markup, but escapes it in pieces.
            self._sheet.write_rich_string(self._row, column, text[0], text[1], text[2:])
        elif text:
            self._sheet.write_string(self._row, column, text)
