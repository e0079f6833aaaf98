"""Isotonic regression on a few values. SciPy's would take longer to import than a small fit takes to run."""

from typing import NamedTuple

import numpy as np

from edcli.numerics.arrays import Array


class _Pool(NamedTuple):
    start: int
    mean: float
    weight: float


def rising_pools(values: Array, weight: Array) -> tuple[Array, Array]:
    """Pool neighbours until the weighted means rise. Gives where each pool starts, and its mean."""
    pools: list[_Pool] = []
    for start, (value, own_weight) in enumerate(zip(values.tolist(), weight.tolist(), strict=True)):
        pool = _Pool(start, value, own_weight)
        while pools and pools[-1].mean >= pool.mean:
            before = pools.pop()
            joint_weight = before.weight + pool.weight
            joint_mean = (before.mean * before.weight + pool.mean * pool.weight) / joint_weight
            pool = _Pool(before.start, joint_mean, joint_weight)
        pools.append(pool)
    return np.array([pool.start for pool in pools]), np.array([pool.mean for pool in pools])
