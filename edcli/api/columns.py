"""A caller's columns as Polars series. Polars' own conversion needs PyArrow, and refuses columns of mixed objects."""

from __future__ import annotations

import math
from decimal import Decimal
from numbers import Integral, Real
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.spelling import level_key
from edcli.tables.number_text import read_number
from edcli.words import quoted

if TYPE_CHECKING:
    import pandas as pd


def from_numpy(name: str, values: Array) -> pl.Series:
    match values.dtype.kind:
        case "b" | "i" | "u":
            return pl.Series(name, values)
        case "f":
            return pl.Series(name, values if values.dtype == np.float32 else values.astype(float), nan_to_null=True)
        case "M" | "m":
            return pl.Series(name, values.astype(f"{values.dtype.kind}8[us]"))
        case _:
            return _from_objects(name, values.tolist())


def from_pandas(name: str, column: pd.Series) -> pl.Series:
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(name, column.to_numpy())
    if isinstance(dtype, pd.ArrowDtype):  # pandas cannot read all of these, and PyArrow is there.
        return pl.Series(name, column.array.__arrow_array__())
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pl.Series(column.cat.codes.to_numpy()).replace(-1, None)
        return from_pandas(name, pd.Series(dtype.categories)).gather(codes)
    if isinstance(dtype, pd.PeriodDtype):
        return from_pandas(name, column.dt.to_timestamp())
    if isinstance(dtype, pd.SparseDtype):
        return from_pandas(name, column.sparse.to_dense())
    if dtype.kind in "biuf":  # Nullable.
        values = column.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return from_numpy(name, values).set(pl.Series(column.isna().to_numpy()), None)
    if dtype.kind == "m" or (dtype.kind == "O" and pd.api.types.infer_dtype(column) == "timedelta"):
        return from_numpy(name, pd.to_timedelta(column.astype(object)).to_numpy())
    return _from_objects(name, column.to_numpy(object, copy=True, na_value=None).tolist())


def _from_objects(name: str, cells: list[Any]) -> pl.Series:
    """Fractions stay numbers. All else becomes the text that a file would have, and is read as that."""
    kinds = set(map(type, cells)) - {NoneType}
    fractions = {kind for kind in kinds if issubclass(kind, Real | Decimal) and not issubclass(kind, Integral)}
    if kinds == {bytes}:
        return pl.Series(name, cells, pl.Binary)
    if fractions and kinds == fractions:
        return from_numpy(name, np.array(cells, float))
    texts = cells if kinds == {str} else [None if cell is None else str(cell) for cell in cells]
    if fractions and _are_mostly_numbers(texts):
        texts = [
            _without_mark(cell) if type(cell) in fractions else text for cell, text in zip(cells, texts, strict=True)
        ]
    try:
        return pl.Series(name, texts, pl.String)
    except UnicodeError:
        raise DataError(f"Column {quoted(name)} holds text that is not valid Unicode.") from None


def _are_mostly_numbers(texts: list[str | None]) -> bool:
    filled = [text for text in set(texts) if text and level_key(text)]
    return 2 * sum(bool(read_number(text).by_mark) for text in filled) > len(filled)


def _without_mark(number: Any) -> str:
    """1.234 as 1234e-3, which keeps its value among texts with a decimal comma."""
    if not math.isfinite(number):
        return str(number)
    is_negative, digits, exponent = Decimal(repr(float(number))).as_tuple()
    return f"{'-' * is_negative}{''.join(map(str, digits))}e{exponent}"
