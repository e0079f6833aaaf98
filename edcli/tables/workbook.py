"""A workbook's first sheet as CSV text, so that titles, gaps and odd cells are treated as in any other file."""

import io
import re
import zipfile
from contextlib import suppress

import fastexcel
import polars as pl

from edcli.errors import DataError
from edcli.log import Log
from edcli.words import counted, quoted

_DATE_AT_MIDNIGHT = r"^([\d-]{10}) 00:00:00$"
_ERROR_CELL = re.compile(rb'<c r="(\w+)"[^>]* t="e"[^>]*>(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>(#(?!N/A)[^<]*)</v>')


def sheet_as_text(data: bytes, name: str, log: Log) -> bytes:
    try:
        book = fastexcel.read_excel(data)
        texts, numbers = (
            book.load_sheet(0, header_row=None, skip_rows=0, dtypes=kind).to_polars() for kind in ("string", "float")
        )
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError):
        raise DataError(f"{name}: it is damaged, or no workbook. If it is a zip archive, unpack it first.") from None
    if len(book.sheet_names) > 1:
        log.note(f"{name}: read the first of {len(book.sheet_names)} sheets, {quoted(book.sheet_names[0])}.")
    _warn_of_errors(data, name, log)
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        # The library writes numbers with nine decimals, which loses small ones.
        is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        exact = text.zip_with(~is_rounded, number.cast(pl.String))
        columns.append(exact.str.replace(_DATE_AT_MIDNIGHT, "$1"))
    return pl.DataFrame(columns).write_csv(include_header=False).encode() if columns else b""


def _warn_of_errors(data: bytes, name: str, log: Log) -> None:
    """The library reads #DIV/0! as an empty cell, without a word."""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if errors := _ERROR_CELL.findall(archive.read("xl/worksheets/sheet1.xml")):
            cell, error = (part.decode(errors="replace") for part in errors[0])
            log.warn(f"{name}: {counted(len(errors), 'error cell')} read as missing, the first {error} in cell {cell}.")
