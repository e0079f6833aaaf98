"""Columns that have a type, as in Parquet. Their numbers never pass through text."""

import json
from collections.abc import Iterable
from contextlib import suppress

import polars as pl

from edcli.errors import DataError
from edcli.words import quoted

_UNITS_IN_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
# In days since 1970: the years 1 and 9999. Databases store an infinite date far beyond them.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_897
_LARGEST_TIMESTAMP = 2**63 - 2
_UUID_BYTES = 16
_UUID_GROUPS = "(.{8})(.{4})(.{4})(.{4})(.{12})"


def with_plain_types(column: pl.Series) -> pl.Series:
    """The same values, in a type that Polars can work with."""
    if type(column.dtype).__name__.endswith("Extension"):  # Older releases have no such class.
        return column.to_physical()
    if isinstance(column.dtype, pl.Datetime) and (column.dtype.time_zone or "").startswith(("+", "-")):
        return column.to_physical().cast(pl.Datetime(column.dtype.time_unit, "UTC"))
    return column


def is_quantity(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Duration


def as_numbers(column: pl.Series) -> pl.Series | None:
    """As Float64, if its type is one of numbers. A duration is in days, and a boolean is 1 or 0."""
    if isinstance(column.dtype, pl.Duration):
        return column.to_physical() / _UNITS_IN_A_DAY[column.dtype.time_unit]
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64)
    return None


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if column.dtype in (pl.Date, pl.Datetime):
        return _dates_as_text(column)
    with suppress(pl.exceptions.PolarsError):
        return column.cast(pl.String)
    if column.dtype == pl.Binary:
        digits = column.bin.encode("hex")
        are_uuids = (column.bin.size() == _UUID_BYTES).all()
        return digits.str.replace(_UUID_GROUPS, "${1}-${2}-${3}-${4}-${5}") if are_uuids else digits
    try:
        texts = [
            None if cell is None else json.dumps(cell, ensure_ascii=False, default=str) for cell in column.to_list()
        ]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError, ValueError, OverflowError):
        raise DataError(
            f"Column {quoted(column.name)} holds {column.dtype}, which cannot be written as text. "
            "Leave it out, with --ignore for fit or --keep for predict."
        ) from None
    return pl.Series(column.name, texts, pl.String)


def _dates_as_text(column: pl.Series) -> pl.Series:
    units = _UNITS_IN_A_DAY[column.dtype.time_unit] if isinstance(column.dtype, pl.Datetime) else 1
    count = column.to_physical().cast(pl.Int64)
    is_before = (count < max(_FIRST_DAY * units, -_LARGEST_TIMESTAMP)).fill_null(False)
    is_after = (count > min(_LAST_DAY * units, _LARGEST_TIMESTAMP)).fill_null(False)
    if not (is_before.any() or is_after.any()):
        return column.cast(pl.String)
    finite = count.set(is_before | is_after, None).cast(column.dtype).cast(pl.String)
    return finite.set(is_before, "-infinity").set(is_after, "infinity")


def plain_types_of(columns: Iterable[pl.Series]) -> dict[str, pl.DataType]:
    return {column.name: with_plain_types(column.clear()).dtype for column in columns}
