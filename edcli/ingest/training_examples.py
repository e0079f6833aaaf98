"""From what a training file records to the examples that are learned from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.costs.matrix import CostMatrix, Prices, constant_prices
from edcli.costs.menu import Menu
from edcli.dataset.examples import Examples
from edcli.dataset.observations import Observations
from edcli.dataset.outcomes import Outcomes, Recorded
from edcli.dataset.store import FeatureStore
from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import is_mixed, weighted_mean
from edcli.words import counted


@dataclass(frozen=True, eq=False)
class Event:
    """What a two-stage model estimates the chance of. It has to happen on some rows but not all."""

    happens_on: Callable[[Outcomes], Array]
    words: str


def check_something_to_decide(recorded: Recorded, row_count: int, menu: Menu, table_name: str) -> None:
    counts = recorded.weight > 0
    if not counts.any():
        raise DataError(f"{table_name}: every weight is 0, so there is nothing to learn from.")
    if isinstance(recorded, Observations):
        return
    flags = "--gamma and --value" if menu.first.form == "value" else "the label, --positive and the costs"
    rows = counted(row_count, "row")
    gains = np.vstack([np.zeros(np.count_nonzero(counts)), recorded.gain[:, counts]])
    always_best = np.flatnonzero((gains == gains.max(axis=0)).all(axis=1))
    if len(always_best) and len(menu) == 1:
        raise DataError(
            f"{table_name}: the gains are all on one side: acting {'loses' if always_best[0] else 'gains'} on none of "
            f"the {rows}, so there is nothing to decide. Check {flags}."
        )
    if len(always_best):
        raise DataError(
            f"{table_name}: '{menu.names.for_all(always_best[0] - 1)}' is best on every one of the {rows}, so there is "
            f"nothing to decide. Check {flags}."
        )


def events_of(outcomes: Outcomes, menu: Menu) -> list[Event]:
    """For each action."""
    return [_event_of(outcomes, menu, action) for action in range(len(menu))]


def _event_of(outcomes: Outcomes, menu: Menu, action: int) -> Event:
    costs = menu.costs[action]
    if costs.form != "value" or is_mixed(outcomes.event[action], outcomes.weight):
        return Event(lambda rows: rows.event[action], costs.event_words)
    if len(menu) == 1:
        return Event(lambda rows: rows.gain[0] > 0, f"{costs.outcome_words} is above {costs.gamma}")
    mean = weighted_mean(outcomes.idle_cost, outcomes.weight)  # One event serves all the actions.
    return Event(lambda rows: rows.idle_cost > mean, "the highest value is above its mean in training")


def examples_of(store: FeatureStore, outcomes: Outcomes, action: int, event: Event, prices: list[Prices]) -> Examples:
    return Examples(store, outcomes.gain[action], outcomes.weight, event.happens_on(outcomes), prices[action])


def examples_of_outcome(store: FeatureStore, seen: Observations) -> Examples:
    """An experiment's outcome, whatever was done. Acting on a row gains as much as that is above its mean."""
    outcome = seen.outcome
    mean = weighted_mean(outcome, seen.weight)
    event = seen.event if is_mixed(seen.event, seen.weight) else outcome > mean
    prices = constant_prices(CostMatrix(tp=mean, fp=mean, fn=0.0, tn=0.0), len(seen))
    return Examples(store, outcome - mean, seen.weight, event, prices)
