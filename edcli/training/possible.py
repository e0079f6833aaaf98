"""Learning what the gain can be, beyond the known prices."""

from dataclasses import replace

import numpy as np

from edcli.costs.matrix import gain_if_negative, gain_if_positive
from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import as_copies, weighted_mean
from edcli.scoring.possible import AmountRange, PossibleGains

# The event's chance on one-sided rows leans toward that on all rows, by so many rows' worth.
_PRIOR_ROWS = 10


def unpriced_gain(examples: Examples) -> Array:
    """The part of each row's gain that the known prices leave out."""
    priced = np.where(examples.event, gain_if_positive(examples.prices), gain_if_negative(examples.prices))
    return np.asarray(examples.gain - priced)


def learn_possible_gains(examples: Examples) -> PossibleGains:
    unpriced, event, counts = unpriced_gain(examples), examples.event, examples.weight > 0
    rounding = 1e-12 * np.abs(examples.gain).max(initial=0)
    if_positive, if_negative = (
        _amount_range(unpriced[rows], examples.weight[rows], rounding) for rows in (counts & event, counts & ~event)
    )
    copies = as_copies(examples.weight)
    overall_chance = (copies @ event + 1) / (copies.sum() + 2)
    possible = PossibleGains(if_positive, if_negative, float(overall_chance))
    one_sided_copies = copies * possible.limits(examples.prices).are_one_sided
    chance = (one_sided_copies @ event + _PRIOR_ROWS * overall_chance) / (one_sided_copies.sum() + _PRIOR_ROWS)
    return replace(possible, one_sided_chance=float(chance))


def _amount_range(amounts: Array, weight: Array, rounding: float) -> AmountRange:
    if not len(amounts):
        return AmountRange(0.0, 0.0, 0.0)
    low, high = float(amounts.min()), float(amounts.max())
    mean = min(max(weighted_mean(amounts, weight), low), high)
    return AmountRange(low, mean, high) if high - low > rounding else AmountRange(mean, mean, mean)
