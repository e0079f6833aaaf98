"""The array type, and arrays with a value for each row. There a constant is a view that takes no memory."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def logistic(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(np.minimum(-log_odds, 700))))


def constant_rows(value: Any, rows: int) -> Array:
    return np.broadcast_to(value, rows)


def is_constant(values: Array) -> bool:
    """Whether it is such a view. An ordinary array of equal values is not."""
    return values.strides == (0,) and len(values) > 0


def take_rows(values: Array, rows: Array) -> Array:
    """`rows` is a mask, or positions."""
    if is_constant(values):
        return constant_rows(values[0], int(rows.sum()) if rows.dtype == bool else len(rows))
    return np.asarray(values[rows])


def join_rows(parts: Iterable[Array]) -> Array:
    filled = [part for part in parts if len(part)]
    if not filled:
        return np.empty(0)
    first = filled[0][0]
    if all(is_constant(part) and part[0] == first for part in filled):
        return constant_rows(first, sum(map(len, filled)))
    return np.concatenate(filled)


def drain_rows(parts: list[Array]) -> Array:
    """Join the parts and empty the list, which frees their memory."""
    whole = join_rows(parts)
    parts.clear()
    return whole


def split_rows(values: Array, sizes: Sequence[int]) -> list[Array]:
    return np.split(values, np.cumsum(sizes)[:-1])


def row_spans(sizes: Sequence[int]) -> list[slice]:
    """Where parts of these sizes lie once they are joined."""
    return [slice(end - size, end) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


def fixed_sample(rows: int, size: int) -> Array:
    """The increasing positions of a random sample, the same on every run."""
    if rows <= size:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False, shuffle=False))
