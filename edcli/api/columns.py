"""A caller's columns as Polars series. Polars' own conversion needs PyArrow, and refuses columns of mixed objects."""

from __future__ import annotations

from decimal import Decimal
from numbers import Integral, Real
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from edcli.errors import DataError
from edcli.numerics.arrays import Array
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
    are_numbers = all(issubclass(kind, Real | Decimal) for kind in kinds)
    if are_numbers and not all(issubclass(kind, Integral) for kind in kinds):
        return from_numpy(name, np.array(cells, float))
    if kinds == {bytes}:
        return pl.Series(name, cells, pl.Binary)
    texts = cells if kinds == {str} else [None if cell is None else str(cell) for cell in cells]
    try:
        return pl.Series(name, texts, pl.String)
    except UnicodeError:
        raise DataError(f"Column {quoted(name)} holds text that is not valid Unicode.") from None
