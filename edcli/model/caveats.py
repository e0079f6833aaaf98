"""What a model of format 1 gets wrong, where that cannot be put right without changing its decisions."""

from edcli.costs.parser import parse
from edcli.model.model import FittedAction
from edcli.scoring.scorers import Surrogate, members_blind_to_prices
from edcli.words import quoted


def outdated_money(action: FittedAction, restates_gamma: bool) -> str | None:
    if not (action.costs.known_columns() and members_blind_to_prices(action.scorer)):
        return None
    if isinstance(action.scorer, Surrogate):
        fault = "does not look at each row's own costs, so its expected gains, --top and --budget can be far off"
    elif unlearned := action.price_columns_not_features:
        fault = f"takes {quoted(unlearned[0])} to be what it was in training, whatever the file says"
    elif restates_gamma and parse(action.costs.gamma or "0").columns:
        fault = "learned its old gamma only roughly, so it cannot take that out for a new one"
    else:
        return None
    return f"This model is from edcli 0.1.0, and {fault}. Fit it again."
