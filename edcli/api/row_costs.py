"""The costs of the estimator and the scorer: stated ones and arrays, as one table and the keywords that describe it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from edcli.api.columns import from_numpy
from edcli.api.keywords import wrong_value
from edcli.api.requests import COST_KEYWORDS
from edcli.costs.matrix import CostMatrix
from edcli.errors import DataError, UsageError
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import YES_NO, level_key, loose_name
from edcli.tables.data_files import FrameData

# With no costs, errors are counted.
USUAL_COSTS = CostMatrix[Any](tp=0, fp=1, fn=1, tn=0)


@dataclass(frozen=True)
class PricedRows:
    data: FrameData
    options: dict[str, object]  # As `edcli.fit` takes them.
    late_columns: list[str]  # Those of the costs that came as arrays, which no later X will have.


class RowCosts:
    """An array takes the place of the cost that is stated under its keyword."""

    def __init__(self, stated: CostMatrix[Any], arrays: CostMatrix[Any], sample_weight: Any) -> None:
        check_stated_costs(stated)
        self._stated = stated.map_with(USUAL_COSTS, lambda cost, usual: usual if cost is None else cost)
        given = zip((*COST_KEYWORDS, "sample_weight"), (*arrays, sample_weight), strict=True)
        self._arrays = {keyword: values for keyword, values in given if values is not None}
        self.expressions = {
            keyword: cost
            for keyword, cost in zip(COST_KEYWORDS, self._stated, strict=True)
            if isinstance(cost, str) and keyword not in self._arrays
        }

    def positive_place(self, classes: Array, positive: object, log: Log) -> int:
        """Which of two labels is the positive one."""
        labels = classes.tolist()
        if positive is not None:
            if positive not in labels:
                raise wrong_value("positive", positive, f"one of the labels, {labels[0]!r} or {labels[1]!r}")
            return int(labels.index(positive))
        keys = [level_key(str(label)) for label in labels]
        for yes, no in YES_NO:
            if {yes, no} == set(keys):
                return keys.index(yes)
        if not self._are_symmetric:
            log.warn(
                f"The costs take {labels[1]!r} for the positive label, since it sorts after {labels[0]!r}. "
                "Name it with `positive`."
            )
        return 1

    @property
    def _are_symmetric(self) -> bool:
        """Then it makes no difference which label is the positive one."""
        costs = self._stated
        return self._arrays.keys() <= {"sample_weight"} and costs.fp == costs.fn and costs.tp == costs.tn

    def priced_rows(self, columns: list[pl.Series], labels: pl.Series, positive: str) -> PricedRows:
        # An expression is over X alone, so the added columns take no name that it mentions.
        mentioned = re.findall(r"\w+", " ".join(self.expressions.values()))
        taken = set(map(loose_name, [*mentioned, *(column.name for column in columns)]))
        added = [labels.alias(_unused(labels.name, taken))]
        options = dict(zip(COST_KEYWORDS, self._stated, strict=True)) | {"label": added[0].name, "positive": positive}
        for keyword, values in self._arrays.items():
            added.append(_numbers_by_row(keyword, values, len(labels)).alias(_unused(keyword, taken)))
            options["weight" if keyword == "sample_weight" else keyword] = added[-1].name
        late_columns = [options[keyword] for keyword in COST_KEYWORDS if keyword in self._arrays]
        return PricedRows(FrameData([*columns, *added], "X"), options, late_columns)

    def warn_of_scaled_columns(self, columns: list[pl.Series], log: Log) -> None:
        for keyword, text in self.expressions.items():
            words = set(map(loose_name, [text, *re.findall(r"\w+", text)]))
            for column in columns:
                if loose_name(column.name) in words and _looks_scaled(column):
                    log.warn(
                        f"`{keyword}` reads {column.name!r}, which looks scaled by an earlier step, and so is no "
                        "longer money. Pass that column through unscaled, or give the cost as an array."
                    )


def check_stated_costs(stated: CostMatrix[Any]) -> None:
    for keyword, cost in zip(COST_KEYWORDS, stated, strict=True):
        if not (np.isscalar(cost) or cost is None):
            raise UsageError(
                f"`{keyword}` takes a number or an expression here. A cost for each row has to be split with the "
                f"rows, so give it beside X and y, as in fit(X, y, {keyword}=...)."
            )


def _looks_scaled(column: pl.Series) -> bool:
    """To a mean of 0 and a deviation of 1, or to run from 0 to 1."""
    values = column.drop_nulls().to_numpy()
    if not column.dtype.is_float() or len(np.unique(values)) <= 2:
        return False
    figures = (values.mean(), values.std()), (values.min(), values.max())
    return any(np.allclose(pair, (0, 1), atol=1e-4) for pair in figures)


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
    numbers = np.full(rows, numbers)
    if len(lacking := np.flatnonzero(~np.isfinite(numbers))):
        raise DataError(f"`{keyword}` is {numbers[lacking[0]]} at position {lacking[0]}, and needs a finite number.")
    return from_numpy(keyword, numbers)
