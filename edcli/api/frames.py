"""A caller's frame, of Polars or of pandas: its columns going in, and a frame of its kind coming out."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import polars as pl

from edcli.api.columns import from_pandas


def is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever has such a frame has loaded it.
    return isinstance(value, pl.DataFrame) or (pandas is not None and isinstance(value, pandas.DataFrame))


def columns_of(frame: Any) -> list[pl.Series]:
    """The index of a pandas frame is no column."""
    if isinstance(frame, pl.DataFrame):
        return frame.get_columns()
    return [from_pandas(_name_of(label), column) for label, column in frame.items()]


def _name_of(label: object) -> str:
    """Columns with several levels, as after a pivot, join them."""
    return "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def numbered_categories(frame: Any, columns: Sequence[pl.Series]) -> tuple[str, ...]:
    """The columns whose type says that they are categories, though their cells would be read as numbers."""
    if isinstance(frame, pl.DataFrame):
        are_categories = [dtype in (pl.Categorical, pl.Enum) for dtype in frame.dtypes]
    else:
        are_categories = [dtype.name == "category" for dtype in frame.dtypes] if is_frame(frame) else []
    declared = itertools.compress(columns, are_categories)
    return tuple(column.name for column in declared if column.name.strip() and _holds_only_numbers(column))


def _holds_only_numbers(column: pl.Series) -> bool:
    levels = column.drop_nulls().unique().cast(pl.String)
    return not levels.is_empty() and not levels.cast(pl.Float64, strict=False).has_nulls()


def like_the_callers(frame: Any, positions: pl.Series, kept_places: list[int], added: pl.DataFrame) -> Any:
    """Some of the frame's rows and columns, with the new columns beside them."""
    if isinstance(frame, pl.DataFrame):
        return pl.DataFrame([*(frame.to_series(place).gather(positions) for place in kept_places), *added])
    import pandas as pd

    kept = frame.iloc[positions.to_numpy(), kept_places].set_axis(
        [_name_of(label) if isinstance(label, tuple) else label for label in frame.columns[kept_places]], axis=1
    )
    index = frame.index if positions.equals(pl.int_range(len(frame), eager=True)) else kept.index
    new = pd.DataFrame({column.name: column.to_numpy(writable=True) for column in added})
    return pd.concat([kept.reset_index(drop=True), new], axis=1).set_axis(index.copy())
