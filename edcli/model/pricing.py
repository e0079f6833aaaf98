"""What acting spends, and deciding at a new price."""

import numpy as np

from edcli.data.costs import Costs
from edcli.data.expression import parse
from edcli.data.outcomes import Prices
from edcli.errors import UsageError
from edcli.learners.scorers import Scores
from edcli.numerics.arrays import Array


def repriced(scores: Scores, old: Prices, new: Prices) -> Scores:
    """Gamma is paid whatever happens, so it shifts the expected gain, which becomes the score."""
    gain = scores.gain + (old[0] - new[0])
    return Scores(gain, gain, scores.probability)


def check_spend(costs: Costs) -> None:
    (_, tp), (_, fp), *_ = costs.cells()
    if costs.form == "cost" or parse(tp).constant == parse(fp).constant == 0:
        raise UsageError("--budget: this model's costs put no price on acting, so there is no spend. Use --top.")
    if not (costs.is_known(tp) and costs.is_known(fp)):
        raise UsageError(
            "--budget: this model's cost of acting is only known afterwards, so there is no spend. Use --top."
        )


def spend(scores: Scores, prices: Prices, costs: Costs) -> Array:
    """The expected cost of acting on each row."""
    tp, fp, fn, tn = prices
    if costs.form != "matrix" or costs.matrix[0] == costs.matrix[1]:
        return tp
    chance = scores.probability
    if chance is None:
        if not all(map(costs.is_known, costs.matrix)):
            raise UsageError(
                "--budget: this model cannot tell what acting will cost. Fit with --method two-stage, or use --top."
            )
        # The chance at which the known costs would give this expected gain.
        reach = (fn - tp) - (tn - fp)
        chance = ((scores.gain - (tn - fp)) / np.where(reach == 0, np.inf, reach)).clip(0, 1)
    return np.asarray(fp + chance * (tp - fp))
