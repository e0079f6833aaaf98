"""Small NumPy functions that all layers share: for taking and joining rows, and for weighted statistics.

An array has its rows on its last axis. A value that is the same on every row is a view that takes no memory.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# A cell beyond this is refused, which leaves float32 some room.
LARGEST_NUMBER = 1e30
SECONDS_IN_A_DAY = 86_400  # Dates and durations are held as days.
# Where a share falls exactly on a step, `np.quantile(weights=...)` lets rounding pick the side, so that weights and
# copies disagree. Times this, a share always picks the lower one.
JUST_UNDER = 1 - 1e-10
_GROUP_CELLS, _MOST_IN_GROUP = 1 << 15, 256


def logistic(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(np.minimum(-log_odds, 700))))


def own_generator(seed: int | Sequence[int]) -> np.random.Generator:
    """Make a generator whose numbers are not those that NumPy gives anyone else for this seed.

    A table may itself have been made, shuffled or thinned with a small seed. Drawing its rows by the very same numbers
    would pick them by their values.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(b"edcli")))


def splitmix64(numbers: Array) -> Array:
    """Hash uint64 to uint64 by SplitMix64, which is the same on every machine and in every release."""
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


# Arrays with the rows on their last axis.


def constant_rows(value: Any, rows: int) -> Array:
    """Repeat a value on every row, as a read-only view."""
    return np.broadcast_to(value, rows)


def is_constant(values: Array) -> bool:
    """Tell whether an array is a view that repeats one row. An ordinary array of equal values is not."""
    return values.strides[-1:] == (0,) and values.shape[-1] > 0


def _repeated(first_row: Array, rows: int) -> Array:
    return np.broadcast_to(first_row.copy(), (*first_row.shape[:-1], rows))


def take_rows(values: Array, rows: Array | slice) -> Array:
    """Pick some rows, by a mask, by their indices or by a slice."""
    if isinstance(rows, slice):
        return values[..., rows]
    if is_constant(values):
        return _repeated(values[..., :1], int(rows.sum()) if rows.dtype == bool else len(rows))
    if values.ndim == 1:
        return np.asarray(values[rows])
    return values.compress(rows, axis=-1) if rows.dtype == bool else values.take(rows, axis=-1)


def by_action(arrays: Sequence[Array]) -> Array:
    """Stack an array of shape (rows,) for each action into one of shape (actions, rows)."""
    if all(map(is_constant, arrays)):
        return _repeated(np.array([values[:1] for values in arrays]), len(arrays[0]))
    return arrays[0][None] if len(arrays) == 1 else np.array(arrays)


def join_rows(parts: Iterable[Array]) -> Array:
    """Concatenate along the rows. Parts that all repeat one value stay a view."""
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
    """Split an array of shape (rows,) into parts of these sizes."""
    return np.split(values, np.cumsum(sizes)[:-1])


def row_spans(sizes: Sequence[int]) -> list[slice]:
    """Return the slice that each part of these sizes takes up once they are joined."""
    return [slice(end - size, end) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


def fixed_sample(rows: int, size: int) -> Array:
    """Return the sorted indices of a random sample of at most `size` rows, which is the same on every run."""
    if rows <= size:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False, shuffle=False))


def subsample(size: int, rows: Array) -> Array:
    """Keep a `fixed_sample` of some row indices."""
    return np.asarray(rows[fixed_sample(len(rows), size)])


def column_groups(columns: int, rows: int) -> list[slice]:
    """Group the columns: long ones singly, to fit the cache, and short ones together, to spare calls of NumPy."""
    size = min(max(_GROUP_CELLS // max(rows, 1), 1), _MOST_IN_GROUP)
    return [slice(start, start + size) for start in range(0, columns, size)]


# Weighted statistics, in which a weight of k gives what k copies give. Values and weights have shape (rows,).


def weighted_mean(values: Array, weight: Array) -> float:
    return float(values @ weight / weight.sum())


def weighted_std(values: Array, weight: Array) -> float:
    """Return the weighted standard deviation."""
    squares = np.square(values - weighted_mean(values, weight))
    return float(np.sqrt(weighted_mean(squares, weight)))


def is_mixed(mask: Array, weight: Array) -> bool:
    """Tell whether a mask is true on some of the rows that have weight, but not on all."""
    counted = mask[weight > 0]
    return bool(counted.any() and not counted.all())


def tally(values: Array, weight: Array) -> tuple[Array, Array]:
    """Return the distinct values in order, and the total weight on each."""
    if len(weight) and weight.min() == weight.max():
        distinct, counts = np.unique(values, return_counts=True)
        return distinct, counts * weight[0]
    distinct, inverse = np.unique(values, return_inverse=True)
    return distinct, np.bincount(inverse, weight, len(distinct))


def quantile_indices(mass: Array, shares: Array) -> Array:
    """Return the index at which the running total of `mass` first reaches each share of the whole."""
    running = np.cumsum(mass)
    wanted = shares * running[-1] * JUST_UNDER
    return np.asarray(running.searchsorted(wanted).clip(max=len(mass) - 1))


def weighted_quantiles(values: Array, weight: Array, shares: Array) -> Array:
    distinct, mass = tally(values, weight)
    return np.asarray(distinct[quantile_indices(mass, shares)])


def weighted_median(values: Array, weight: Array) -> float:
    """Return the median of the values that are not NaN, or 0 if there are none."""
    present = ~np.isnan(values)
    if not present.any():
        return 0.0
    return float(weighted_quantiles(values[present], weight[present], np.array(0.5)))


def frequency_weights(weight: Array) -> Array:
    """Scale weights into frequencies: the median row counts as at least one copy, however light a few rows are."""
    positive = weight[weight > 0]
    if not len(positive) or positive.min() >= 1:
        return weight
    return np.asarray(weight / min(np.median(positive), 1.0))


def effective_sample_size(sizes: Array) -> float:
    """Return Kish's effective sample size for some weights, (Σ size)² / Σ size²."""
    shares = sizes / (sizes.sum() or 1)
    return float(1 / (shares @ shares)) if shares.any() else 0.0


class _Pool(NamedTuple):
    start: int
    mean: float
    weight: float


def pool_adjacent_violators(values: Array, weight: Array) -> tuple[Array, Array]:
    """Fit an isotonic regression by pooling adjacent violators. Return each pool's first index, and its mean.

    It suits a few values. SciPy's would take longer to import than a small fit takes to run.
    """
    pools: list[_Pool] = []
    for start, (value, value_weight) in enumerate(zip(values.tolist(), weight.tolist(), strict=True)):
        pool = _Pool(start, value, value_weight)
        while pools and pools[-1].mean >= pool.mean:
            before = pools.pop()
            joint_weight = before.weight + pool.weight
            joint_mean = (before.mean * before.weight + pool.mean * pool.weight) / joint_weight
            pool = _Pool(before.start, joint_mean, joint_weight)
        pools.append(pool)
    return np.array([pool.start for pool in pools]), np.array([pool.mean for pool in pools])
