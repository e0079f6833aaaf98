"""The rows of `evaluate` that wait on disk, since limits, new weights and scenarios have to see them all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edcli.ingest.varied_costs import CostScenario
from edcli.log import Log
from edcli.numerics.arrays import Array, join_rows
from edcli.numerics.shelf import Shelf
from edcli.numerics.shelved_blocks import ShelvedBlocks
from edcli.scoring.decide import decide
from edcli.scoring.pricing import change_in_gain
from edcli.scoring.rationing import Claims, Rationing
from edcli.workflows.evaluation_reader import DecidedRows
from edcli.workflows.limit_reader import LimitReader
from edcli.workflows.population import Population, Resemblance
from edcli.workflows.tally import JudgedRows


@dataclass(frozen=True)
class ScenarioFigures:
    values: dict[str, float]
    weighted_acted: float
    profit: float  # Deciding again at these costs.
    kept_profit: float  # With today's decisions.


@dataclass(frozen=True, eq=False)
class Settlement:
    blocks: Iterator[JudgedRows]  # With their last weights and decisions.
    over_limits: frozenset[str]  # Of the policies that the limits do not bind.
    scenarios: list[ScenarioFigures]
    resemblance: Resemblance | None


class WaitingRows:
    def __init__(
        self, limits: LimitReader | None, scenarios: list[CostScenario], population: Population | None
    ) -> None:
        self._limits, self._scenarios, self._population = limits, scenarios, population
        shelf = Shelf()
        self._blocks = ShelvedBlocks[JudgedRows](shelf)
        self._claims: defaultdict[str, ShelvedBlocks[Claims]] = defaultdict(lambda: ShelvedBlocks(shelf))
        self._scenario_claims = [ShelvedBlocks[Claims](shelf) for _ in scenarios]
        self._scenario_gains = [ShelvedBlocks[Array](shelf) for _ in scenarios]

    def add(self, rows: DecidedRows) -> None:
        self._blocks.add(rows.judged)
        if self._population:
            self._population.add(rows.scored.matrix)
        if self._limits and rows.limit_cells:
            self._limits.add(rows.limit_cells)
            for name, claims in rows.claims.items():
                self._claims[name].add(claims)
        outcomes, todays_prices = rows.judged.outcomes, rows.scored.valued.prices
        for place, valued in enumerate(rows.scored.scenarios):
            self._scenario_claims[place].add(valued.claims)
            self._scenario_gains[place].add(
                outcomes.gain + change_in_gain(todays_prices, valued.prices, outcomes.event)
            )

    def settle(self, log: Log) -> Settlement:
        weight, resemblance = join_rows(block.outcomes.weight for block in self._blocks), None
        if self._population:
            weight, resemblance = self._population.reweight(weight, log)
        rationing = self._limits.rationing(log, weight) if self._limits else None
        limited = {name: _acted(claims, rationing) for name, claims in self._claims.items()}
        today = limited["model"] if limited else self._whole_decisions("model")
        scenarios = []
        for scenario, claims, gains in zip(self._scenarios, self._scenario_claims, self._scenario_gains, strict=True):
            acted_weight, gain = _acted(claims, rationing) * weight, join_rows(gains)
            profit, kept_profit = float(acted_weight @ gain), float((today * weight) @ gain)
            scenarios.append(ScenarioFigures(scenario.values, float(acted_weight.sum()), profit, kept_profit))
        over_limits = self._over_limits(rationing) if rationing else frozenset()
        return Settlement(self._blocks_with(weight, limited), over_limits, scenarios, resemblance)

    def _whole_decisions(self, policy: str) -> Array:
        return join_rows(block.decisions[policy] for block in self._blocks)

    def _over_limits(self, rationing: Rationing) -> frozenset[str]:
        spend = None
        if rationing.budget is not None:
            spend = join_rows(block.outcomes.spend for block in self._blocks if block.outcomes.spend is not None)
        rules = next(iter(self._blocks)).decisions.keys() - self._claims.keys()
        acted = {name: self._whole_decisions(name) for name in rules} | {"all": np.ones(len(rationing.part), bool)}
        return frozenset(name for name, mask in acted.items() if rationing.is_exceeded_by(mask, spend))

    def _blocks_with(self, weight: Array, limited: dict[str, Array]) -> Iterator[JudgedRows]:
        start = 0
        for block in self._blocks:
            span, start = slice(start, start + len(block.outcomes)), start + len(block.outcomes)
            decisions = block.decisions | {name: shares[span] for name, shares in limited.items()}
            yield replace(block, outcomes=replace(block.outcomes, weight=weight[span]), decisions=decisions)


def _acted(blocks: ShelvedBlocks[Claims], rationing: Rationing | None) -> Array:
    claims = Claims.joined(list(blocks))
    return rationing.acted_shares(claims) if rationing else decide(claims.score)
