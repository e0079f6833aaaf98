"""Abstract scenarios: a boundary of some shape, with noise that meets one of the paper's conditions."""

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.numerics.arrays import Array
from edcli.simulation.draw import Columns, Draw


def draw_ring(random: Generator, ids: Array, gamma: float) -> Draw:
    points = random.uniform(-2, 2, (2, len(ids))).round(4)
    gain = 2 * np.exp(-((np.hypot(*points) - 1.2) ** 2) / 0.25) - 0.9
    return _with_noise(points, gain, _stake_under_normal_noise(gain), random.normal(size=len(ids)), gamma)


def draw_gaussian(random: Generator, ids: Array, gamma: float) -> Draw:
    points, gain = _plane(random, len(ids))
    return _with_noise(points, gain, _stake_under_normal_noise(gain), random.normal(size=len(ids)), gamma)


def draw_heavy_tails(random: Generator, ids: Array, gamma: float) -> Draw:
    points, gain = _plane(random, len(ids))
    stake = 2 / np.pi * (np.sqrt(3) + gain * np.arctan(gain / np.sqrt(3)))  # Student's t with 3 degrees of freedom.
    return _with_noise(points, gain, stake, random.standard_t(3, len(ids)), gamma)


def draw_margin(random: Generator, ids: Array, gamma: float) -> Draw:
    points, height = _plane(random, len(ids))
    gain = np.where(height > 0, 0.5, -0.5) + 0.5 * np.tanh(height)
    return _with_noise(points, gain, 1 + gain**2 / 4, random.uniform(-2, 2, len(ids)), gamma)


def _plane(random: Generator, rows: int) -> tuple[Array, Array]:
    """Points of shape (4, rows), and the height of a plane above each. The last coordinate plays no part."""
    points = random.normal(size=(4, rows)).round(4)
    return points, 0.8 * points[0] - 0.5 * points[1] + 0.3 * points[2] - 0.2


def _stake_under_normal_noise(gain: Array) -> Array:
    """E|gain + N| for a standard normal N."""
    from scipy.special import erf

    return np.asarray(np.sqrt(2 / np.pi) * np.exp(-(gain**2) / 2) + gain * erf(gain / np.sqrt(2)))


def _with_noise(points: Array, true_gain: Array, true_stake: Array, noise: Array, gamma: float) -> Draw:
    features: Columns = {f"x{number}": values for number, values in enumerate(points, 1)}
    return Draw(features, true_gain, true_stake, pl.Series("value", (gamma + true_gain + noise).round(6)))
