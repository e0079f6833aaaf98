"""From a surrogate's score to money."""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array, Floats, mean, quantiles

_BINS = 40


@dataclass(frozen=True)
class GainMap:
    """An increasing broken line through the origin, so that a gain's sign is its score's."""

    scores: Floats
    gains: Floats

    def __call__(self, score: Array) -> Array:
        gain = np.interp(score, self.scores, self.gains)
        return np.where(score > 0, np.maximum(gain, 1e-300), np.minimum(gain, 0))


UNCALIBRATED = GainMap(np.array([-1.0, 1.0]), np.array([-1.0, 1.0]))


def learn_gain_map(score: Array, gain: Array, weight: Array) -> GainMap:
    """Isotonic regression on bins of equal weight. Binning keeps one large gift from setting the top of the map."""
    from scipy.optimize import isotonic_regression

    score, gain, weight = score[weight > 0], gain[weight > 0], weight[weight > 0]
    if not gain.any():
        return UNCALIBRATED
    # Differences this small are the solver's, as when the hinge gives every row 1.
    rounded = score.round(5)
    edges = np.unique(np.append(quantiles(rounded, weight, np.linspace(0, 1, _BINS + 1)[1:-1]), 0.0))
    bins = edges.searchsorted(rounded)
    mass, middle, earned = (np.bincount(bins, weight * values) for values in (1.0, score, gain))
    least = 1e-6 * mean(np.abs(gain), weight)
    sides = []
    for sign in (-1.0, 1.0):
        own = np.flatnonzero(sign * middle > 0)[:: int(sign)]
        if not len(own):
            sides.append((np.array([sign]), np.array([sign * least])))
            continue
        # A slight tilt makes equal bins pool, where rounding would otherwise decide.
        means = sign * earned[own] / mass[own] - least * 1e-3 * np.arange(len(own))
        fitted = isotonic_regression(means, weights=mass[own])
        starts = fitted.blocks[:-1]
        centres = np.add.reduceat(middle[own], starts) / np.add.reduceat(mass[own], starts)
        sides.append((centres, sign * (np.maximum(fitted.x[starts], 0) + least * np.arange(1, len(starts) + 1))))
    scores, gains = (np.concatenate([low[::-1], [0.0], high]) for low, high in zip(*sides, strict=True))
    return GainMap(scores, gains)
