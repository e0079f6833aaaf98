"""The weighted statistics of arrays.py."""

import numpy as np
import pytest
from scipy.optimize import isotonic_regression

from edcli.arrays import pool_adjacent_violators, weighted_quantiles


@pytest.mark.parametrize("seed", range(10))
def test_pooling_against_scipy(seed):
    rng = np.random.default_rng(seed)
    values, weight = np.arange(40) * seed / 20 + rng.normal(size=40), rng.lognormal(size=40)
    starts, means = pool_adjacent_violators(values, weight)
    assert means.repeat(np.diff(starts, append=40)) == pytest.approx(isotonic_regression(values, weights=weight).x)


def test_quantiles_treat_equal_weights_as_copies():
    for weight in (0.1, 1.0, 4.9):
        found = weighted_quantiles(np.arange(1.0, 71), np.full(70, weight), np.arange(1, 10) / 10)
        assert found.tolist() == [7, 14, 21, 28, 35, 42, 49, 56, 63]
