"""Frames as CSV bytes."""

import csv
import io
import re
from dataclasses import dataclass

import polars as pl

# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[-+][$€£]?[0-9.,][0-9., ]*([eE][-+]?[0-9]+)?\s*[%$€£]?\s*$"


def never_formula(cell: str) -> str:
    """The cell, so that a spreadsheet takes it as text."""
    return "'" + cell if re.search(_FORMULA, cell) and not re.search(_SIGNED_NUMBER, cell) else cell


@dataclass(frozen=True)
class CsvWriter:
    separator: str = ","
    decimal: str = "."
    spreadsheet: bool = False

    def header(self, names: list[str]) -> bytes:
        line = io.StringIO()
        # The library quotes just the characters of its line end, and a name may hold either.
        writer = csv.writer(line, delimiter=self.separator, lineterminator="\r\n")
        writer.writerow(map(never_formula, names) if self.spreadsheet else names)
        byte_order_mark = "\ufeff" if self.spreadsheet else ""
        return (byte_order_mark + line.getvalue().removesuffix("\r\n") + "\n").encode()

    def rows(self, frame: pl.DataFrame) -> bytes:
        if self.spreadsheet:
            text = pl.col(pl.String)
            is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
            frame = frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
        data = io.BytesIO()
        frame.write_csv(data, include_header=False, separator=self.separator, decimal_comma=self.decimal == ",")
        return data.getvalue()
