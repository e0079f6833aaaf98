"""scikit-learn's X, y and arrays of costs, as one table and the keywords that say what its columns are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import issparse
from sklearn.utils import check_array

from edcli.api.calls import CallLog, errors_in_keywords
from edcli.api.columns import from_numpy
from edcli.api.frames import columns_of, is_frame
from edcli.api.keywords import wrong_value
from edcli.errors import DataError, EdcliError, UsageError
from edcli.numerics.arrays import Array
from edcli.spelling import YES_NO, level_key, loose_name
from edcli.tables.data_files import FrameData

_RENAMED = {"weight": "sample_weight", "label": "y"}


class InvalidInput(EdcliError, ValueError):
    """scikit-learn expects a ValueError."""


@contextmanager
def scikit_learn_call() -> Iterator[CallLog]:
    try:
        with errors_in_keywords(_RENAMED):
            yield CallLog(renamed=_RENAMED)
    except EdcliError as error:
        invalid = InvalidInput(*error.args)
        invalid.exit_code = error.exit_code
        raise invalid from None


@contextmanager
def checked_by_scikit_learn() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise DataError(" ".join(str(error).split())) from None


def as_table(rows: Any) -> Any:
    """A frame stays as it is. All else becomes a dense array of two dimensions, which may hold text and gaps."""
    if is_frame(rows):
        return rows
    if isinstance(rows, list | tuple):  # NumPy would turn the numbers among texts into texts.
        with checked_by_scikit_learn():
            rows = np.array(rows, object)
    with checked_by_scikit_learn():
        return check_array(rows.toarray() if issparse(rows) else rows, dtype=None, ensure_all_finite=False)


def named_columns(table: Any, names: list[str] | None) -> list[pl.Series]:
    """Without names they are x0, x1 and so on, as scikit-learn calls them."""
    columns = columns_of(table) if is_frame(table) else [from_numpy("", values) for values in table.T]
    return list(map(pl.Series.alias, columns, names or [f"x{place}" for place in range(len(columns))]))


def positive_place(classes: Array, positive: object) -> int | None:
    """Which of two labels is the positive one, if that is stated or plain to see."""
    labels = classes.tolist()
    if positive is None:
        keys = [level_key(str(label)) for label in labels]
        return next((keys.index(yes) for yes, no in YES_NO if {yes, no} == set(keys)), None)
    if positive not in labels:
        raise wrong_value("positive", positive, f"one of the labels, {labels[0]!r} or {labels[-1]!r}")
    return int(labels.index(positive))


def costs_are_symmetric(costs: Mapping[str, object]) -> bool:
    """Then it makes no difference which label is the positive one."""
    return costs["fp_cost"] == costs["fn_cost"] and costs["tp_cost"] == costs["tn_cost"]


def unstated_positive(classes: Array) -> str:
    other, last = classes.tolist()
    return f"The costs take {last!r} for the positive label, since it sorts after {other!r}. Name it with `positive`."


@dataclass(frozen=True)
class LabelledRows:
    data: FrameData
    options: dict[str, object]  # As `edcli.fit` takes them.
    late_columns: list[str]  # Those of the costs that came as arrays, which no later X will have.


def labelled_rows(
    columns: list[pl.Series], labels: pl.Series, positive: str, stated: Mapping[str, object], arrays: Mapping[str, Any]
) -> LabelledRows:
    """An array takes the place of the cost that is stated under its keyword."""
    taken = {loose_name(column.name) for column in columns}
    added, options = [labels.alias(_unused(labels.name, taken))], dict(stated)
    options |= {"label": added[0].name, "positive": positive}
    late_columns = []
    for keyword, values in arrays.items():
        if values is None:
            continue
        added.append(_numbers_by_row(keyword, values, len(labels)).alias(name := _unused(keyword, taken)))
        options["weight" if keyword == "sample_weight" else keyword] = name
        late_columns += [] if keyword == "sample_weight" else [name]
    return LabelledRows(FrameData([*columns, *added], "X"), options, late_columns)


def check_stated_costs(stated: Mapping[str, object]) -> None:
    for keyword, cost in stated.items():
        if not (np.isscalar(cost) or cost is None):
            raise UsageError(
                f"`{keyword}` takes a number or an expression here. A cost for each row has to be split with the "
                f"rows, so give it beside X and y, as in fit(X, y, {keyword}=...)."
            )


def _unused(name: str, taken: set[str]) -> str:
    unused, number = name, 1
    while loose_name(unused) in taken:
        number += 1
        unused = f"{name}_{number}"
    taken.add(loose_name(unused))
    return unused


def _numbers_by_row(keyword: str, values: Any, rows: int) -> pl.Series:
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError):
        raise wrong_value(keyword, values, "a number for each row") from None
    if numbers.shape not in ((rows,), ()):
        raise UsageError(
            f"`{keyword}` takes a number for each of the {rows:,} rows, but has the shape {numbers.shape}."
        )
    return from_numpy(keyword, np.full(rows, numbers))
