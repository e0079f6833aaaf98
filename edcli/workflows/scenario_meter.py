"""What the model earns at each of the costs that --vary asks for."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edcli.costs.matrix import Prices
from edcli.ingest.varied_costs import CostScenario
from edcli.numerics.arrays import Array, join_rows
from edcli.numerics.shelf import Shelf
from edcli.numerics.shelved_blocks import ShelvedBlocks
from edcli.scoring.pricing import change_in_gain
from edcli.scoring.rationing import Claims, Rationing
from edcli.workflows.valuer import ValuedRows
from edcli.workflows.waiting_outcomes import PricedOutcomes


@dataclass(frozen=True)
class ScenarioFigures:
    values: dict[str, float]
    weighted_acted: float
    profit: float  # Deciding again at these costs.
    kept_profit: float  # With today's decisions.


class ScenarioMeter:
    """Its rows wait on disk, so that only one scenario's are in memory at a time."""

    def __init__(self, scenario: CostScenario, shelf: Shelf) -> None:
        self._values = scenario.values
        self._claims, self._prices = ShelvedBlocks[Claims](shelf), ShelvedBlocks[tuple[Prices, ...]](shelf)

    def add(self, valued: ValuedRows) -> None:
        self._claims.add(valued.claims)
        self._prices.add(valued.prices)

    def result(
        self, today: Iterable[PricedOutcomes], weight: Array, rationing: Rationing | None, acted_today: Array
    ) -> ScenarioFigures:
        claims = Claims.joined(self._claims)
        acted = rationing.acted_shares(claims) if rationing else claims.choice.decisions
        weighted_gain = weight * join_rows(map(_gains_at, self._prices, today))
        profit, kept_profit = float((acted * weighted_gain).sum()), float((acted_today * weighted_gain).sum())
        return ScenarioFigures(self._values, float(acted.sum(axis=0) @ weight), profit, kept_profit)


def _gains_at(prices: tuple[Prices, ...], today: PricedOutcomes) -> Array:
    outcomes = today.outcomes
    by_action = zip(today.prices, prices, outcomes.event, strict=True)
    return np.asarray(outcomes.gain + [change_in_gain(*each, outcomes.idle_event) for each in by_action])
