"""What the known prices imply: the spend on acting, the chance behind a gain, and the gain at a new price."""

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import Prices, gain_if_negative, gain_if_positive
from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.scoring.scorers import Regression, Scorer, members_of
from edcli.scoring.scores import Scores


def at_new_gamma(scores: Scores, old: Prices, new: Prices, is_in_money: bool) -> Scores:
    """Gamma is paid whatever happens, so it shifts the expected gain. That replaces a score that is not in money."""
    saved = old.tp - new.tp
    expected_gain = scores.expected_gain + saved
    return Scores(scores.score + saved if is_in_money else expected_gain, expected_gain, scores.probability)


def between_outcomes(scores: Scores, prices: Prices) -> Scores:
    """For a label whose costs are all known: the expected gain and the probability are then one fact."""
    if_positive, if_negative = gain_if_positive(prices), gain_if_negative(prices)
    possible = scores.expected_gain.clip(np.minimum(if_positive, if_negative), np.maximum(if_positive, if_negative))
    # Only a model of format 1 goes past the limits, and it keeps its decisions.
    expected_gain = np.where(decide(possible) == decide(scores.score), possible, scores.expected_gain)
    chance = scores.probability
    if chance is not None:
        chance = np.where(if_positive == if_negative, chance, _implied_chance(expected_gain, prices))
    return Scores(scores.score, expected_gain, chance)


def check_has_spend(costs: Costs) -> None:
    cells = costs.as_matrix()
    if costs.form == "cost" or parse(cells.tp).constant == parse(cells.fp).constant == 0:
        raise UsageError("--budget: this model's costs put no price on acting, so there is no spend. Use --top.")
    if not (costs.is_known(cells.tp) and costs.is_known(cells.fp)):
        raise UsageError(
            "--budget: this model's cost of acting is only known afterwards, so there is no spend. Use --top."
        )


def has_rough_spend(scorer: Scorer, costs: Costs) -> bool:
    """Least squares overshoots on the surest rows, which a budget then takes to be free."""
    cells = costs.as_matrix()
    return cells.tp != cells.fp and all(isinstance(member, Regression) for member in members_of(scorer))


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
