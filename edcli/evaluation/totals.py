"""The outcomes of the rows that wait. In an experiment, no row's gains are known until all have been read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from edcli.arrays import Array, constant_rows, join_rows, row_spans
from edcli.batches import KeptBlocks, Shelf, ShelvedBlocks
from edcli.causal.checks import Design
from edcli.costs.overrides import CostScenario
from edcli.costs.spec import Menu, Prices
from edcli.data.outcomes import Observations, Outcomes, Recorded
from edcli.errors import Log
from edcli.evaluation.assessment import Assessor
from edcli.evaluation.curves import RankingMeter
from edcli.evaluation.profit import RANDOM, OverLimits, RegretTable
from edcli.evaluation.read import DecidedRows, EvaluateRequest, EvaluationReader, JudgedRows
from edcli.evaluation.reweight import Population, Resemblance
from edcli.evaluation.segments import Breakdown, CountedRows, Segment, by_period
from edcli.evaluation.truth import TruthMeter
from edcli.features.kinds import Feature
from edcli.features.store import StoreBuilder
from edcli.models.model import FittedModel, Period
from edcli.models.scores import change_in_gain
from edcli.policy.limits import Claims, Rationing
from edcli.policy.scoring import ValuedRows
from edcli.text import counted, quoted


@dataclass(frozen=True, eq=False)
class PricedOutcomes:
    outcomes: Outcomes
    prices: tuple[Prices, ...]  # For each action, at the costs in force.


@dataclass(frozen=True, eq=False)
class RowKinds:
    """What an experiment's forecasts need beside the features. The arrays have shape (rows,)."""

    fingerprint: Array
    group: Array | None
    time: Array | None


class WaitingOutcomes:
    def __init__(self, model: FittedModel, menu: Menu, shelf: Shelf, has_scenarios: bool) -> None:
        self._model, self._menu, self._needs_prices = model, menu, has_scenarios or menu.treatment is not None
        self._outcomes, self._prices = ShelvedBlocks[Outcomes](shelf), ShelvedBlocks[tuple[Prices, ...]](shelf)
        self._seen, self._features = KeptBlocks[Observations](), StoreBuilder(len(model.features))
        self._kinds = KeptBlocks[RowKinds]()
        self._sizes: list[int] = []

    def add(self, recorded: Recorded, prices: tuple[Prices, ...], matrix: Array, kinds: RowKinds) -> None:
        if self._needs_prices:
            self._prices.add(prices)
        if isinstance(recorded, Outcomes):
            self._outcomes.add(recorded)
            return
        self._seen.add(recorded)
        self._features.add(matrix)
        self._kinds.add(kinds)
        self._sizes.append(len(recorded))

    def __iter__(self) -> Iterator[Outcomes]:
        return iter(self._outcomes)

    def with_prices(self) -> Iterator[PricedOutcomes]:
        return map(PricedOutcomes, self._outcomes, self._prices)

    def settle(self, table_name: str, has_copies: bool, log: Log) -> Design | None:
        """Call it before going through the outcomes. An experiment's forecasts are learned from these rows alone."""
        if not self._seen:
            return None
        # These load SciPy, which only an experiment should wait for.
        from edcli.causal.estimate import Experiment, estimate_gains
        from edcli.training.candidates import SharedWork
        from edcli.training.folds import FoldRules

        kept_prices = [KeptBlocks[Prices]() for _ in self._menu.costs]
        for block in self._prices:
            for kept, prices in zip(kept_prices, block, strict=True):
                kept.add(prices)
        kinds = self._kinds.drain()
        experiment = Experiment(
            name=table_name,
            menu=self._menu,
            store=self._features.finish(self._model.features),
            seen=self._seen.drain(),
            prices=[kept.drain() for kept in kept_prices],
            time=kinds.time,
            group=kinds.group,
        )
        rules = FoldRules()
        if kinds.group is not None:
            rules = FoldRules(np.unique(kinds.group, return_inverse=True)[1])
        elif has_copies:
            rules = FoldRules(kinds.fingerprint, groups_are_copies=True)
        gains, design, _ = estimate_gains(experiment, self._model.settings, rules, SharedWork(), log)
        for span in row_spans(self._sizes):
            self._outcomes.add(gains.outcomes.take(np.arange(span.start, span.stop)))
        return design


# What the model earns at each of the costs that --vary asks for.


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


# The rows of `evaluate` that wait on disk, since limits, new weights and forecasts have to see them all.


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


# Adding up the decided rows of `evaluate`: the whole table, its segments and its periods.


@dataclass(frozen=True)
class Segments:
    """A column with a few dozen numbers has both."""

    by: str
    levels: list[Segment]
    bands: list[Segment]

    @property
    def finest(self) -> list[Segment]:
        return self.levels or self.bands

    @property
    def coarsest(self) -> list[Segment]:
        return self.bands or self.levels


class Tally:
    def __init__(self, request: EvaluateRequest, reader: EvaluationReader, log: Log) -> None:
        self._reader, model = reader, reader.models["model"]
        # Whether twin rows are copies is only known at the end, so without groups both ways are added up.
        self._by_group = Assessor(model, reader.lineup, reader.policy)
        self._by_copy = None if reader.groups else Assessor(model, reader.lineup, reader.policy)
        self.has_copies = False
        self.ranking = RankingMeter()
        self._by_level, self._by_band, self._by_period = (Breakdown(model.settings.seed) for _ in range(3))
        # The theorems are about the sign of a surrogate's own score.
        has_stakes = reader.truth and reader.truth.stake_column
        loss = model.loss if has_stakes and not (reader.policy.new_costs or reader.policy.limits) else None
        self.truth = TruthMeter(loss, request.assumptions)
        if request.truth and reader.policy.new_costs:
            log.warn("--truth: the true regret is right only if the file was simulated at the new costs.")
        if request.assumptions.by_flag() and not loss:
            log.note(
                "The assumptions are not used: the bounds need a fit with --loss, of one action with no treatment, at "
                "its own costs and unlimited."
            )

    def add(self, rows: JudgedRows, outcomes: Outcomes) -> None:
        self._by_group.add(rows.choice, outcomes, rows.decisions, rows.group)
        if self._by_copy:
            self._by_copy.add(rows.choice, outcomes, rows.decisions, rows.fingerprint)
        if rows.forecasts:
            self.ranking.add(rows.forecasts, outcomes.weight)
        keys = [(self._by_level, rows.segment.level), (self._by_band, rows.segment.quantity)] if rows.segment else []
        for breakdown, key in keys + ([] if rows.period is None else [(self._by_period, rows.period)]):
            breakdown.add(CountedRows(outcomes, rows.decisions, rows.forecasts, key, rows.group, rows.fingerprint))
        if self._reader.truth and rows.truth:
            self._reader.truth.compare(rows.truth, outcomes)
            self.truth.add(rows.truth.gain, rows.truth.stake, outcomes.weight, rows.choice, rows.decisions["model"])

    @property
    def assessor(self) -> Assessor:
        return self._by_copy if self._by_copy and self.has_copies else self._by_group

    def segments(self, whole: RegretTable) -> Segments | None:
        if (reader := self._reader.segments) is None:
            return None
        levels, bands = reader.levels(), reader.bands(self._by_band.keys())
        return Segments(
            reader.text,
            self._by_level.segments(levels, whole, self.has_copies) if levels else [],
            self._by_band.segments(bands, whole, self.has_copies) if bands else [],
        )

    def periods(self, whole: RegretTable, log: Log) -> tuple[Period | None, list[Segment]]:
        """The span of the times, and the figures for each part of it."""
        if (reader := self._reader.periods) is None:
            return None, []
        times, are_dates = self._by_period.keys(), reader.quantities.kind == "date"
        known = times[~np.isnan(times)]
        if lacking := len(times) - len(known):
            log.note(f"On {counted(lacking, 'row')}, {quoted(reader.column)} gives no period: it is blank or unclear.")
        if not len(known):
            return None, []
        periods = self._by_period.segments(by_period(times, are_dates), whole, self.has_copies)
        return Period.of(Feature(reader.column, "date" if are_dates else "number"), known), periods
