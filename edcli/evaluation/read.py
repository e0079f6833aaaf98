"""Reading all that `evaluate` needs of each row, and deciding the row under each policy."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edcli.arrays import Array
from edcli.batches import Accumulator, Batch, First, accumulators_of
from edcli.costs.bind import bind_propensity, check_propensity_comes_first, read_named_costs, typed_new_costs
from edcli.costs.overrides import Variation, costs_of_today, scenarios_of
from edcli.costs.prices import LevelWatch
from edcli.costs.spec import ActionSet, Costs, Prices
from edcli.data.columns import GroupHasher, TimeReader
from edcli.data.duplicates import fingerprints, log_variety
from edcli.data.outcomes import Observations, Recorded
from edcli.data.read import OutcomeReader
from edcli.errors import Log, UsageError
from edcli.evaluation.assessment import PolicyInForce
from edcli.evaluation.curves import Forecasts
from edcli.evaluation.profit import RANDOM, STANDARD_POLICIES, PolicySet
from edcli.evaluation.segments import ExpressionSegments, PeriodReader, SegmentKeys, segment_reader
from edcli.evaluation.truth import TrueValues, TruthReader
from edcli.features.drift import DriftMeter
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.files import Data
from edcli.io.join import LateOutcomes, names_with_outcomes
from edcli.io.sources import Origin
from edcli.io.table import ColumnNames, Table
from edcli.models.file import ModelFile
from edcli.models.model import FittedModel
from edcli.models.scores import Choice, change_in_gain, of_action
from edcli.options import EvaluateOptions
from edcli.policy.baselines import BaselineModel, Rule
from edcli.policy.limits import CandidateRows, LimitCells, LimitReader, Limits
from edcli.policy.scoring import RepricedRows, ScoredRows, ScoringInputs, TableScorer
from edcli.text import LEVEL_RULES, mention, quoted


@dataclass(frozen=True, kw_only=True)
class EvaluationPlan:
    """The options of `evaluate`, with those that need it parsed or opened."""

    options: EvaluateOptions
    model: ModelFile
    against: list[ModelFile]
    limits: Limits
    variations: list[Variation]
    like: Data | None


# A block of the rows of `evaluate`: as read, as decided, and as added up.


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluatedRows(Batch):
    """What the table says of some rows, beside what the policies decide on."""

    recorded: Recorded
    truth: TrueValues | None
    segment: SegmentKeys | None
    period: Array | None
    group: Array | None
    time: Array | None
    limit_cells: LimitCells | None
    origin: Origin
    lines: Array


# With the rows come the inputs of each model, and the value of each rule.
_ReadRows = tuple[EvaluatedRows, dict[str, ScoringInputs], dict[str, Array]]


@dataclass(frozen=True, eq=False, kw_only=True)
class DecidedRows(EvaluatedRows):
    """The same rows, with each policy's decisions. What a run will not need is left empty."""

    choice: Choice  # The model's.
    decisions: dict[str, Array]  # As `Ledger.add` takes them.
    forecasts: Forecasts | None
    fingerprints: dict[str, Array]  # For each model, since each has its own features.
    candidates: dict[str, CandidateRows]  # For each model, if there are limits.
    matrix: Array  # This and the rest are those of the model that is judged.
    fitted_score: Array
    prices: tuple[Prices, ...]  # For each action, at the costs in force.
    scenarios: list[tuple[CandidateRows, tuple[Prices, ...]]]


# The --group and --time columns of a model's fit, as far as an evaluated table has them.


def group_hasher(model: FittedModel, table: Table) -> GroupHasher | None:
    risk = "If its rows come in groups, the intervals are too narrow."
    column = _column_of("--group", model.settings.group, table, risk)
    return GroupHasher(column) if column else None


def time_reader(model: FittedModel, table: Table) -> TimeReader | None:
    """Only an experiment's forecasts need the time of every row."""
    if model.treatment is None:
        return None
    risk = "If an action's share changed over time, the effects may be wrong."
    column = _column_of("--time", model.settings.time, table, risk)
    return TimeReader(column, model.treatment.time_is_a_number) if column else None


def period_reader(model: FittedModel, table: Table) -> PeriodReader | None:
    column = _column_of("--time", model.settings.time, table, risk=None)
    return PeriodReader(column, model, table) if column else None


def _column_of(flag: str, name: str | None, table: Table, risk: str | None) -> str | None:
    """With a `risk`, a missing column is warned of."""
    if name is None:
        return None
    if (column := table.get(name)) is not None and column not in table.lacking:
        return column
    if risk:
        table.log.warn(
            f"The model was fitted with {mention(flag, quoted(name))}, but {table.name} has no such column. {risk}"
        )
    return None


# Reading all that `evaluate` needs of each row, and deciding it under each policy.


class EvaluationReader:
    """What `evaluate` does to each block. Policies go by their names, and the first model's costs hold for all."""

    callback = None

    def __init__(
        self,
        plan: EvaluationPlan,
        table: Table,
        late: LateOutcomes | None,
    ) -> None:
        options, model, limits = plan.options, plan.model.model, plan.limits
        new_costs = read_named_costs(typed_new_costs(options), table)
        self.scenarios = scenarios_of(model.action_set, new_costs, plan.variations, table)
        today, has_budget = costs_of_today(new_costs, plan.variations, table), limits.budget is not None
        self._scorer = TableScorer(model, table, today, has_budget, [each.new_costs for each in self.scenarios])
        self.action_set = _as_judged(self._scorer.action_set, options, names_with_outcomes(table, late))
        self.policy = PolicyInForce(self._scorer.action_set if self._scorer.is_overridden else None, limits)

        rules = [Rule.as_typed(text, self.action_set, table) for text in options.baseline]
        baselines = [file.model for file in plan.against]
        names = _distinct_names([file.name for file in plan.against] + [rule.name for rule in rules])
        self.models = {"model": model} | dict(zip(names, baselines, strict=False))
        self._baselines = {
            name: BaselineModel(name, baseline, self.action_set, today, has_budget, table)
            for name, baseline in zip(names, baselines, strict=False)
        }
        self._rules = dict(zip(names[len(baselines) :], rules, strict=True))
        others: dict[str, BaselineModel | Rule] = {**self._baselines, **self._rules}
        self.policy_set = PolicySet(
            self.action_set.names,
            others=(RANDOM, *others) if limits else tuple(others),
            open_others=frozenset(name for name, policy in others.items() if policy.is_open),
            is_incremental=model.treatment is not None,
        )
        self._scorers = {"model": self._scorer} | {name: baseline.scorer for name, baseline in self._baselines.items()}

        self._outcomes = OutcomeReader(self.action_set, table, LEVEL_RULES[model.level_rule], late)
        self.truth = TruthReader(self.action_set, table) if options.truth else None
        self.segments = segment_reader(options.by, model, table) if options.by else None
        self.groups, self._times = group_hasher(model, table), time_reader(model, table)
        self.periods = period_reader(model, table)
        self.limits = LimitReader(limits, table) if limits else None
        expressions = [("--baseline", rule.text) for rule in rules]
        expressions += [("--by", self.segments.text)] if isinstance(self.segments, ExpressionSegments) else []
        self._levels = LevelWatch(expressions, table, watches_numbers=True)
        optional = self.truth, self.segments, self.periods, self.groups, self._times, self.limits
        self.needs = self._outcomes.needs.union(
            *(scorer.needs for scorer in self._scorers.values()),
            *(rule.formula.needs for rule in self._rules.values()),
            *(reader.needs for reader in optional if reader),
        )
        with_accumulators = self._outcomes, *self._scorers.values(), self.segments, self.periods, self.limits
        self.drift, self.variety = DriftMeter(model.features, model.histograms), First[float]()
        self.accumulators: list[Accumulator] = [
            self._levels,
            *accumulators_of(with_accumulators),
            self.drift,
            self.variety,
        ]
        self._learns_from_rows = bool(plan.like or model.treatment)
        costs = self.action_set.first
        for name, baseline in self._baselines.items():
            _warn_if_it_peeks(f"{mention('--against', name)}", baseline.scorer.needs, costs, table)
        for name, rule in self._rules.items():
            _warn_if_it_peeks(mention("--baseline", quoted(name)), rule.formula.needs, costs, table)
        if self.limits:
            _warn_if_it_peeks(limits.in_words(), self.limits.needs, costs, table)
        if self.segments and model.treatment:
            _check_segments_come_first(self.segments.needs, costs, table)
        if plan.like and limits.per is not None:
            _warn_if_parts_may_differ(limits.per, model, plan.like.name, table)

    def read(self, cells: Cells) -> _ReadRows:
        recorded = self._outcomes.read(cells)
        self._levels.look(cells)
        inputs = {name: scorer.read(cells) for name, scorer in self._scorers.items()}
        rule_values = {name: rule.formula.values(cells) for name, rule in self._rules.items()}
        rows = EvaluatedRows(
            recorded=replace(recorded, weight=np.ascontiguousarray(recorded.weight)),  # Sums over a view are slow.
            truth=self.truth.read(cells) if self.truth else None,
            segment=self.segments.read(cells) if self.segments else None,
            period=self.periods.quantities.read(cells) if self.periods else None,
            group=self.groups.read(cells) if self.groups else None,
            time=self._times.read(cells) if self._times else None,
            limit_cells=self.limits.read(cells) if self.limits else None,
            origin=cells.origin,
            lines=cells.lines,
        )
        return rows, inputs, rule_values

    def score(self, read: _ReadRows) -> DecidedRows:
        rows, inputs, rule_values = read
        scored = {name: scorer.score(inputs[name]) for name, scorer in self._scorers.items()}
        valued = scored["model"].valued
        candidates = {"model": valued.candidates}
        candidates |= {
            name: each.candidates(scored[name].valued.candidates, valued.candidates)
            for name, each in self._baselines.items()
        }
        decisions = {"model": valued.choice.decisions}
        decisions |= {name: baseline.decisions(candidates[name]) for name, baseline in self._baselines.items()}
        decisions |= {name: rule.decisions(rule_values[name]) for name, rule in self._rules.items()}
        signature = _signature_at_fitted_costs(rows.recorded, inputs["model"], scored["model"])
        by_model = {
            name: fingerprints(scored[name].matrix[: len(model.columns)], signature)
            for name, model in self.models.items()
        }
        return DecidedRows(
            **vars(rows),
            choice=valued.choice,
            decisions=decisions,
            forecasts=_forecasts(self.models["model"], valued, rows.recorded, signature),
            fingerprints=by_model,
            candidates=candidates if self.limits else {},
            matrix=scored["model"].matrix,
            fitted_score=scored["model"].fitted_score,
            prices=valued.prices if self.scenarios or self.action_set.treatment else (),
            scenarios=[(each.candidates, each.prices) for each in scored["model"].scenarios],
        )

    def watch(self, rows: DecidedRows) -> DecidedRows:
        if not self.variety.value:
            self.variety.offer(log_variety(rows.matrix[: len(self.models["model"].columns)]))
        self.drift.add(rows.matrix, rows.fitted_score)
        matrix = rows.matrix if self._learns_from_rows else np.empty(0)
        return replace(rows, matrix=matrix, fitted_score=np.empty(0))

    def renumbered(self, rows: DecidedRows) -> DecidedRows:
        segment = self.segments.renumbered(rows.segment) if self.segments and rows.segment else None
        limit_cells = self.limits.renumbered(rows.limit_cells) if self.limits and rows.limit_cells else None
        return replace(rows, segment=segment, limit_cells=limit_cells)

    def report(self, log: Log) -> None:
        for reporter in (self._outcomes, self._scorer, self._levels):
            reporter.report(log)
        is_share_alone = self.policy.limits.budget is None and (self.policy.limits.top or "").endswith("%")
        if self.limits and not is_share_alone and (dropped := self._outcomes.dropped_rows):
            log.warn(
                "The limits are shared among the rows with an outcome, where predict would share them with the "
                f"{dropped:,} dropped rows too. Scale the limits down to match, or give {mention('--top')} as a share."
            )


def _as_judged(action_set: ActionSet, options: EvaluateOptions, names: ColumnNames) -> ActionSet:
    if options.propensity is not None:
        if action_set.treatment is None:
            raise UsageError(f"{mention('--propensity')}: this model was fitted without {mention('--treatment')}.")
        action_set = replace(
            action_set, treatment=action_set.treatment.replace(propensity=bind_propensity(options.propensity, names))
        )
        check_propensity_comes_first(action_set)
    if action_set.treatment and options.min_savings is not None:
        raise UsageError(
            f"{mention('--min-savings')}: an experiment shows no row's whole cost, so it has no savings. Use "
            f"{mention('--min-lead')}."
        )
    return action_set.with_missing_outcome(options.missing_outcome)


def _signature_at_fitted_costs(recorded: Recorded, inputs: ScoringInputs, scored: ScoredRows) -> Array:
    """A model knows its training rows by that."""
    first = scored.valued.actions[0]
    if first.repricing is None or isinstance(recorded, Observations):
        return recorded.signature
    fitted_prices, event = inputs.prices[0].fitted, recorded.event[0]
    return np.asarray(recorded.signature + change_in_gain(first.prices, fitted_prices, event, event))


def _forecasts(model: FittedModel, valued: RepricedRows, recorded: Recorded, fitted_gain: Array) -> Forecasts | None:
    """The probability that `predict` shows, with the event that it is the chance of."""
    if not model.shows_probability or isinstance(recorded, Observations):
        return None
    best = valued.choice.best
    if all(action.training.event == action.costs.event_words for action in model.actions):
        return Forecasts(valued.probability_of(best), of_action(recorded.event, best))
    # Every training value was above 0, or none was. Several actions' event then rests on a mean that is not stored.
    return Forecasts(valued.probability_of(best), fitted_gain > 0) if len(model.actions) == 1 else None


def _distinct_names(wanted: list[str]) -> list[str]:
    """A name that is taken gets the policy's number, where the model is the first."""
    names: list[str] = []
    for number, name in enumerate(wanted, 2):
        while name in (*STANDARD_POLICIES, RANDOM, *names):
            name = f"{name} ({number})"
        names.append(name)
    return names


def _check_segments_come_first(needs: ColumnNeeds, costs: Costs, table: Table) -> None:
    if name := _known_afterwards(needs, costs, table):
        raise UsageError(
            f"{mention('--by', quoted(name))}: it is only known after acting, so its segments would not compare like "
            "with like. Use a column that is known when deciding."
        )


def _warn_if_parts_may_differ(per: str, model: FittedModel, other_name: str, table: Table) -> None:
    """The weights follow only the model's own columns, and no date that has moved on."""
    if not any(table.get(feature.name) == table.get(per) for feature in model.columns if not feature.moves_with_time):
        table.log.warn(
            f"{mention('--per', quoted(per))}: the limits hold for its values in {table.name}. If {other_name} has "
            "more or fewer of them, it would get more or fewer actions than are shown."
        )


def _warn_if_it_peeks(policy: str, needs: ColumnNeeds, costs: Costs, table: Table) -> None:
    if name := _known_afterwards(needs, costs, table):
        table.log.warn(
            f"{policy} reads {quoted(name)}, which is only known afterwards, so no one could run that policy."
        )


def _known_afterwards(needs: ColumnNeeds, costs: Costs, table: Table) -> str | None:
    """The first such column among those needed."""
    return next((name for name in costs.known_afterwards if table.get(name) in needs.numbers | needs.texts), None)
