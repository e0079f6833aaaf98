"""Frames as CSV bytes."""

import csv
import io
from dataclasses import dataclass

import polars as pl

from edcli.data.output import FORMULA, SIGNED_NUMBER, as_text


@dataclass(frozen=True)
class Writer:
    separator: str = ","
    decimal: str = "."
    spreadsheet: bool = False

    def header(self, names: list[str]) -> bytes:
        text = io.StringIO()
        cells = map(as_text, names) if self.spreadsheet else names
        csv.writer(text, delimiter=self.separator, lineterminator="\r\n").writerow(cells)
        return ("\ufeff" * self.spreadsheet + text.getvalue()[:-2] + "\n").encode()

    def rows(self, frame: pl.DataFrame) -> bytes:
        if self.spreadsheet:
            text = pl.col(pl.String)
            formula = text.str.contains(FORMULA) & ~text.str.contains(SIGNED_NUMBER)
            frame = frame.with_columns(pl.when(formula).then("'" + text).otherwise(text).name.keep())
        data = io.BytesIO()
        frame.write_csv(data, include_header=False, separator=self.separator, decimal_comma=self.decimal == ",")
        return data.getvalue()
