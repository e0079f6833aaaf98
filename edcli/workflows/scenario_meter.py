"""What the model earns at each of the costs that --vary asks for."""

from dataclasses import dataclass

from edcli.dataset.outcomes import Outcomes
from edcli.ingest.varied_costs import CostScenario
from edcli.numerics.arrays import Array, join_rows
from edcli.numerics.shelf import Shelf
from edcli.numerics.shelved_blocks import ShelvedBlocks
from edcli.scoring.decide import decide
from edcli.scoring.pricing import change_in_gain
from edcli.scoring.rationing import Claims, Rationing
from edcli.workflows.valuer import ValuedRows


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
        self._claims, self._gains = ShelvedBlocks[Claims](shelf), ShelvedBlocks[Array](shelf)

    def add(self, valued: ValuedRows, today: ValuedRows, outcomes: Outcomes) -> None:
        self._claims.add(valued.claims)
        self._gains.add(outcomes.gain + change_in_gain(today.prices, valued.prices, outcomes.event))

    def result(self, weight: Array, rationing: Rationing | None, acted_today: Array) -> ScenarioFigures:
        claims = Claims.joined(self._claims)
        acted = rationing.acted_shares(claims) if rationing else decide(claims.score)
        weighted_gain = weight * join_rows(self._gains)
        profit, kept_profit = float(acted @ weighted_gain), float(acted_today @ weighted_gain)
        return ScenarioFigures(self._values, float(acted @ weight), profit, kept_profit)
