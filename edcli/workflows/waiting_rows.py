"""The rows of `evaluate` that wait on disk, since limits, new weights and scenarios have to see them all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from edcli.assess.policies import RANDOM
from edcli.log import Log
from edcli.numerics.arrays import Array, constant_rows, join_rows
from edcli.numerics.shelf import Shelf
from edcli.numerics.shelved_blocks import ShelvedBlocks
from edcli.scoring.rationing import Claims, Rationing
from edcli.workflows.evaluation_reader import DecidedRows, EvaluationReader
from edcli.workflows.population import Population, Resemblance
from edcli.workflows.scenario_meter import ScenarioFigures, ScenarioMeter
from edcli.workflows.tally import JudgedRows


@dataclass(frozen=True, eq=False)
class Settlement:
    blocks: Iterator[JudgedRows]  # With their last weights and decisions.
    over_limits: frozenset[str]
    scenarios: list[ScenarioFigures]
    resemblance: Resemblance | None


class WaitingRows:
    def __init__(self, reader: EvaluationReader, population: Population | None) -> None:
        self._limits, self._population, shelf = reader.limits, population, Shelf()
        self._blocks = ShelvedBlocks[JudgedRows](shelf)
        self._claims = {name: ShelvedBlocks[Claims](shelf) for name in reader.models}
        self._scenarios = [ScenarioMeter(scenario, shelf) for scenario in reader.scenarios]
        self._rules = [name for name in reader.other_policies if name not in (RANDOM, *reader.models)]

    def add(self, rows: DecidedRows) -> None:
        self._blocks.add(rows.judged)
        if self._population:
            self._population.add(rows.scored.matrix)
        if self._limits and rows.limit_cells:
            self._limits.add(rows.limit_cells)
            for name, claims in rows.claims.items():
                self._claims[name].add(claims)
        for scenario, valued in zip(self._scenarios, rows.scored.scenarios, strict=True):
            scenario.add(valued, rows.scored.valued, rows.judged.outcomes)

    def settle(self, log: Log) -> Settlement:
        weight, resemblance = join_rows(block.outcomes.weight for block in self._blocks), None
        if self._population:
            weight, resemblance = self._population.reweight(weight, log)
        rationing = self._limits.rationing(log, weight) if self._limits else None
        limited, over_limits = self._within(rationing) if rationing else ({}, frozenset[str]())
        acted_today = self._acted("model", limited)
        scenarios = [scenario.result(weight, rationing, acted_today) for scenario in self._scenarios]
        return Settlement(self._blocks_with(weight, limited), over_limits, scenarios, resemblance)

    def _within(self, rationing: Rationing) -> tuple[dict[str, Array], frozenset[str]]:
        """The decisions of the policies that the limits bind, and the names of those that go over them."""
        limited = {name: rationing.acted_shares(Claims.joined(claims)) for name, claims in self._claims.items()}
        spend = join_rows(
            constant_rows(0.0, len(block.outcomes)) if block.outcomes.spend is None else block.outcomes.spend
            for block in self._blocks
        )
        limited[RANDOM] = rationing.affordable_share(constant_rows(True, len(spend)), spend)[rationing.part]
        over_limits = {
            name for name in self._rules if rationing.affordable_share(self._acted(name, limited), spend).min() < 1
        }
        return limited, frozenset(over_limits | ({"all"} if limited[RANDOM].min() < 1 else set()))

    def _acted(self, policy: str, limited: dict[str, Array]) -> Array:
        return limited[policy] if policy in limited else join_rows(block.decisions[policy] for block in self._blocks)

    def _blocks_with(self, weight: Array, limited: dict[str, Array]) -> Iterator[JudgedRows]:
        start = 0
        for block in self._blocks:
            span, start = slice(start, start + len(block.outcomes)), start + len(block.outcomes)
            decisions = block.decisions | {name: shares[span] for name, shares in limited.items()}
            yield replace(block, outcomes=replace(block.outcomes, weight=weight[span]), decisions=decisions)
