"""From a surrogate's score to money."""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide

# That of a row which is acted on.
LEAST_GAIN = 1e-300


@dataclass(frozen=True, eq=False)
class GainMap:
    """An increasing broken line through the origin. The arrays are its corners."""

    scores: Array
    gains: Array

    def __call__(self, score: Array) -> Array:
        return with_sign_of(score, np.interp(score, self.scores, self.gains))


def with_sign_of(score: Array, gain: Array) -> Array:
    """Rounding must not let a gain's sign contradict the decision."""
    return np.where(decide(score), np.maximum(gain, LEAST_GAIN), np.minimum(gain, 0))


UNCALIBRATED = GainMap(np.array([-1.0, 1.0]), np.array([-1.0, 1.0]))
