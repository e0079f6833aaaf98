"""Narrowing a table with more features than rows to those that are worth a tree's search."""

import numpy as np

from edcli.numerics.arrays import Array

_FEATURES_AT_ONCE = 256


def most_promising(points: Array, categories: list[int], gradient: Array, hessian: Array, count: int) -> Array:
    """The places of the `count` features whose splits gain the most on average.

    `points` has shape (rows, features), with slots at the places in `categories`. The average gives luck the same
    chance in every feature, where the best split would favour those with many values.
    """
    gradient, hessian = gradient.astype(np.float64), hessian.astype(np.float64)
    gradient -= hessian * gradient.sum() / hessian.sum()  # A split gains nothing by what a constant would mend.
    chunks = np.array_split(points.T, max(1, points.shape[1] // _FEATURES_AT_ONCE))
    gains = np.concatenate([_mean_gain_of_thresholds(chunk, gradient, hessian) for chunk in chunks])
    for place in categories:
        gains[place] = _mean_gain_of_slots(points[:, place].astype(np.intp), gradient, hessian)
    # Rounded, the order is the same in any currency.
    shares = np.round(gains / (gains.max() or 1), 4)
    return np.sort(np.argsort(-shares, kind="stable")[:count])


def _mean_gain_of_thresholds(matrix: Array, gradient: Array, hessian: Array) -> Array:
    values = np.nan_to_num(matrix, nan=np.inf)  # Gaps count as one more value.
    order = values.argsort(axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    left_gradient, left_hessian = gradient[order].cumsum(axis=1)[:, :-1], hessian[order].cumsum(axis=1)[:, :-1]
    balance = left_hessian * (1 - left_hessian / hessian.sum())
    is_threshold = (ordered[:, 1:] > ordered[:, :-1]) & (balance > 1e-9 * hessian.sum())
    gains = np.divide(np.square(left_gradient), balance, out=np.zeros(balance.shape), where=is_threshold)
    return np.asarray(gains.sum(axis=1) / is_threshold.sum(axis=1).clip(min=1))


def _mean_gain_of_slots(slots: Array, gradient: Array, hessian: Array) -> float:
    slot_gradient, slot_hessian = np.bincount(slots, gradient), np.bincount(slots, hessian)
    is_used = slot_hessian > 0
    gain = (np.square(slot_gradient[is_used]) / slot_hessian[is_used]).sum()
    return float(gain / max(is_used.sum() - 1, 1))
