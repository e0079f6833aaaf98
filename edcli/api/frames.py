"""A caller's frames, of Polars or pandas: their columns on the way in, and a frame of the same kind on the way out.

Polars' own conversion from pandas needs PyArrow, and refuses columns of mixed objects.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from numbers import Integral, Real
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from edcli.arrays import Array
from edcli.errors import DataError, UsageError
from edcli.io.numbers import read_number
from edcli.spelling import level_key
from edcli.text import quoted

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
    """Keep fractions as numbers, and turn all else into the text that a file would have, to be read as that."""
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
    """Spell 1.234 as 1234e-3, which keeps its value among texts with a decimal comma."""
    if not math.isfinite(number):
        return str(number)
    if number == int(number):  # It may be a category's code.
        return str(int(number))
    is_negative, digits, exponent = Decimal(repr(float(number))).as_tuple()
    return f"{'-' * is_negative}{''.join(map(str, digits))}e{exponent}"


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever has such a frame has loaded it.
    return isinstance(value, pl.DataFrame) or (pandas is not None and isinstance(value, pandas.DataFrame))


def columns_of(frame: Any) -> list[pl.Series]:
    """List a frame's columns as Polars series. The index of a pandas frame is no column."""
    if isinstance(frame, pl.DataFrame):
        return frame.get_columns()
    return [from_pandas(_name_of(label), column) for label, column in frame.items()]


def columns_of_row(row: Mapping[str, Any], needed: Sequence[str]) -> list[pl.Series]:
    """Turn a dict into columns of one cell each. A key that is not needed may hold anything."""
    nested = [name for name, cell in row.items() if isinstance(cell, list | tuple | dict | np.ndarray | pl.Series)]
    for name in nested:
        if name in needed or len(nested) == len(row):
            raise UsageError(
                f"A dict is one row, but {quoted(str(name))} has several values. Give many rows as a frame of Polars "
                "or pandas."
            )
    return [
        pl.Series(str(name), [cell]) if type(cell) is timedelta else _from_objects(str(name), [cell])
        for name, cell in row.items()
    ]


def _name_of(label: object) -> str:
    """Spell the label of a pandas column. One with several levels, as after a pivot, joins them."""
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def numbered_categories(frame: Any, columns: Sequence[pl.Series]) -> tuple[str, ...]:
    """Name the columns whose type says that they are categories, though their cells would be read as numbers."""
    if isinstance(frame, pl.DataFrame):
        are_categories = [dtype in (pl.Categorical, pl.Enum) for dtype in frame.dtypes]
    else:
        are_categories = [dtype.name == "category" for dtype in frame.dtypes] if is_frame(frame) else []
    declared = itertools.compress(columns, are_categories)
    return tuple(column.name for column in declared if column.name.strip() and _holds_only_numbers(column))


def _holds_only_numbers(column: pl.Series) -> bool:
    levels = column.drop_nulls().unique().cast(pl.String)
    return not levels.is_empty() and not levels.cast(pl.Float64, strict=False).has_nulls()


def of_the_callers_kind(frame: Any, ours: pl.DataFrame) -> Any:
    """Turn a frame of ours into one of the same library as the caller's."""
    if isinstance(frame, pl.DataFrame):
        return ours
    import pandas as pd

    return pd.DataFrame({column.name: column.to_numpy(writable=True) for column in ours})


def like_the_callers(frame: Any, positions: pl.Series, kept_indices: list[int], added: pl.DataFrame) -> Any:
    """Build a frame of the caller's kind from some of its rows and columns, with the new columns beside them."""
    if isinstance(frame, pl.DataFrame):
        return pl.DataFrame([*(frame.to_series(kept).gather(positions) for kept in kept_indices), *added])
    import pandas as pd

    kept = frame.iloc[positions.to_numpy(), kept_indices].set_axis(
        [_name_of(label) if isinstance(label, tuple) else label for label in frame.columns[kept_indices]], axis=1
    )
    index = frame.index if positions.equals(pl.int_range(len(frame), eager=True)) else kept.index
    return pd.concat([kept.reset_index(drop=True), of_the_callers_kind(frame, added)], axis=1).set_axis(index.copy())
