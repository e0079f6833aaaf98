"""The rows of `evaluate` that wait on disk, since limits, new weights and forecasts have to see them all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from edcli.assess.ledger import OverLimits
from edcli.assess.policies import RANDOM
from edcli.dataset.outcomes import Outcomes
from edcli.log import Log
from edcli.numerics.arrays import Array, constant_rows, join_rows
from edcli.numerics.shelf import Shelf
from edcli.numerics.shelved_blocks import ShelvedBlocks
from edcli.scoring.rationing import Claims, Rationing
from edcli.workflows.evaluated_rows import DecidedRows, JudgedRows
from edcli.workflows.evaluation_reader import EvaluationReader
from edcli.workflows.experiment_checks import Design
from edcli.workflows.population import Population, Resemblance
from edcli.workflows.scenario_meter import ScenarioFigures, ScenarioMeter
from edcli.workflows.waiting_outcomes import RowKinds, WaitingOutcomes


@dataclass(frozen=True, eq=False, kw_only=True)
class Settlement:
    """Empty where no row had to wait."""

    blocks: Iterator[tuple[JudgedRows, Outcomes]] = field(default_factory=lambda: iter(()))
    over_limits: OverLimits | None = None
    scenarios: list[ScenarioFigures] = field(default_factory=list)
    resemblance: Resemblance | None = None
    design: Design | None = None


class WaitingRows:
    def __init__(self, reader: EvaluationReader, population: Population | None) -> None:
        self._limits, self._lineup, self._population, shelf = reader.limits, reader.lineup, population, Shelf()
        self._blocks = ShelvedBlocks[JudgedRows](shelf)
        self._outcomes = WaitingOutcomes(reader.models["model"], reader.menu, shelf, bool(reader.scenarios))
        self._claims = {name: ShelvedBlocks[Claims](shelf) for name in reader.models}
        self._scenarios = [ScenarioMeter(scenario, shelf) for scenario in reader.scenarios]
        self._rules = [name for name in reader.lineup.others if name not in (RANDOM, *reader.models)]

    def add(self, rows: DecidedRows) -> None:
        self._blocks.add(rows.judged)
        kinds = RowKinds(rows.judged.fingerprint, rows.judged.group, rows.time)
        self._outcomes.add(rows.recorded, rows.prices, rows.matrix, kinds)
        if self._population:
            self._population.add(rows.matrix)
        if self._limits and rows.limit_cells:
            self._limits.add(rows.limit_cells)
            for name, claims in rows.claims.items():
                self._claims[name].add(claims)
        for scenario, valued in zip(self._scenarios, rows.scenarios, strict=True):
            scenario.add(valued)

    def settle(self, table_name: str, has_copies: bool, log: Log) -> Settlement:
        design = self._outcomes.settle(table_name, has_copies, log)
        weight, resemblance = join_rows(outcomes.weight for outcomes in self._outcomes), None
        if self._population:
            weight, resemblance = self._population.reweight(weight, log)
        rationing = self._limits.rationing(log, weight) if self._limits else None
        limited, over_limits = self._within(rationing) if rationing else ({}, None)
        acted_today = self._acted("model", limited)
        return Settlement(
            blocks=self._blocks_with(weight, limited),
            over_limits=over_limits,
            scenarios=[
                scenario.result(self._outcomes.with_prices(), weight, rationing, acted_today)
                for scenario in self._scenarios
            ],
            resemblance=resemblance,
            design=design,
        )

    def _within(self, rationing: Rationing) -> tuple[dict[str, Array], OverLimits]:
        """The decisions of the policies that the limits bind, and how the others would go over them."""
        limited = {name: self._limited(name, rationing) for name in self._claims}
        spend = join_rows(
            np.broadcast_to(0.0, each.gain.shape) if each.spend is None else each.spend for each in self._outcomes
        )
        of_all = np.array([rationing.affordable_share(constant_rows(True, len(each)), each) for each in spend])
        limited[RANDOM] = of_all[:, rationing.part]
        affordable = {"all": of_all} | {
            name: np.array(list(map(rationing.affordable_share, self._acted(name, limited), spend)))
            for name in self._rules
        }
        return limited, {name: shares.min(axis=1) < 1 for name, shares in affordable.items()}

    def _limited(self, model: str, rationing: Rationing) -> Array:
        claims = Claims.joined(self._claims[model])
        if not self._lineup.is_open(model):
            return rationing.acted_shares(claims)
        return np.vstack([rationing.acted_shares(claims.of_one(action)) for action in range(len(claims.score))])

    def _acted(self, policy: str, limited: dict[str, Array]) -> Array:
        return limited[policy] if policy in limited else join_rows(block.decisions[policy] for block in self._blocks)

    def _blocks_with(self, weight: Array, limited: dict[str, Array]) -> Iterator[tuple[JudgedRows, Outcomes]]:
        """With their last weights and decisions."""
        start = 0
        for block, outcomes in zip(self._blocks, self._outcomes, strict=True):
            span, start = slice(start, start + len(outcomes)), start + len(outcomes)
            decisions = block.decisions | {name: shares[:, span] for name, shares in limited.items()}
            yield replace(block, decisions=decisions), replace(outcomes, weight=weight[span])
