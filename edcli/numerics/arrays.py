"""The array type, and arrays whose last axis is the rows. There a constant is a view that takes no memory."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_GROUP_CELLS, _MOST_IN_GROUP = 1 << 15, 256


def logistic(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(np.minimum(-log_odds, 700))))


def constant_rows(value: Any, rows: int) -> Array:
    return np.broadcast_to(value, rows)


def is_constant(values: Array) -> bool:
    """Whether it is such a view. An ordinary array of equal values is not."""
    return values.strides[-1:] == (0,) and values.shape[-1] > 0


def _repeated(first_row: Array, rows: int) -> Array:
    return np.broadcast_to(first_row.copy(), (*first_row.shape[:-1], rows))


def take_rows(values: Array, rows: Array) -> Array:
    """`rows` is a mask, or positions."""
    if is_constant(values):
        return _repeated(values[..., :1], int(rows.sum()) if rows.dtype == bool else len(rows))
    if values.ndim == 1:
        return np.asarray(values[rows])
    return values.compress(rows, axis=-1) if rows.dtype == bool else values.take(rows, axis=-1)


def by_action(arrays: Sequence[Array]) -> Array:
    """From an array of shape (rows,) for each action to one of shape (actions, rows)."""
    if all(map(is_constant, arrays)):
        return _repeated(np.array([values[:1] for values in arrays]), len(arrays[0]))
    return arrays[0][None] if len(arrays) == 1 else np.array(arrays)


def join_rows(parts: Iterable[Array]) -> Array:
    given = list(parts)
    filled = [part for part in given if part.shape[-1]]
    if not filled:
        return given[0] if given else np.empty(0)
    first_row = filled[0][..., :1]
    if all(is_constant(part) and np.array_equal(part[..., :1], first_row) for part in filled):
        return _repeated(first_row, sum(part.shape[-1] for part in filled))
    return np.concatenate(filled, axis=-1)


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


def at_most(size: int, rows: Array) -> Array:
    """A fixed sample of some rows' positions."""
    return np.asarray(rows[fixed_sample(len(rows), size)])


def column_groups(columns: int, rows: int) -> list[slice]:
    """Long columns go one by one, which the cache holds. Short ones go together, which spares calls of NumPy."""
    size = min(max(_GROUP_CELLS // max(rows, 1), 1), _MOST_IN_GROUP)
    return [slice(start, start + size) for start in range(0, columns, size)]
