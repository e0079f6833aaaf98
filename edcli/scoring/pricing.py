"""What acting spends, and deciding at a new price."""

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import Prices, gain_if_negative, gain_if_positive
from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.numerics.arrays import Array
from edcli.scoring.scores import Scores


def at_new_gamma(scores: Scores, old: Prices, new: Prices) -> Scores:
    """Gamma is paid whatever happens, so it shifts the expected gain, which becomes the score."""
    return Scores.in_money(scores.expected_gain + (old.tp - new.tp), scores.probability)


def check_has_spend(costs: Costs) -> None:
    cells = costs.as_matrix()
    if costs.form == "cost" or parse(cells.tp).constant == parse(cells.fp).constant == 0:
        raise UsageError("--budget: this model's costs put no price on acting, so there is no spend. Use --top.")
    if not (costs.is_known(cells.tp) and costs.is_known(cells.fp)):
        raise UsageError(
            "--budget: this model's cost of acting is only known afterwards, so there is no spend. Use --top."
        )


def expected_spend(scores: Scores, prices: Prices, costs: Costs) -> Array:
    """The expected cost of acting on each row."""
    cells = costs.as_matrix()
    if cells.tp == cells.fp:
        return prices.tp
    chance = scores.probability
    if chance is None:
        if not all(map(costs.is_known, cells)):
            raise UsageError(
                "--budget: this model cannot tell what acting will cost. Fit with --method two-stage, or use --top."
            )
        chance = _implied_chance(scores.expected_gain, prices)
    return np.asarray(prices.fp + chance * (prices.tp - prices.fp))


def _implied_chance(expected_gain: Array, prices: Prices) -> Array:
    """The chance at which the known costs would give this expected gain."""
    if_negative = gain_if_negative(prices)
    difference = gain_if_positive(prices) - if_negative
    return np.asarray(((expected_gain - if_negative) / np.where(difference == 0, np.inf, difference)).clip(0, 1))
