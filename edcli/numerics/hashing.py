"""A hash of whole numbers that is the same on every machine and in every release."""

import numpy as np

from edcli.numerics.arrays import Array


def scrambled(numbers: Array) -> Array:
    """SplitMix64, from uint64 to uint64."""
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))
