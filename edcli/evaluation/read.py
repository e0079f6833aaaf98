"""Reading all that `evaluate` needs of each row, and deciding the row under each policy."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edcli.arrays import Array, constant_rows
from edcli.batches import Accumulator, Batch, First, accumulators_of
from edcli.costs.bind import (
    read_named_costs,
    typed_new_costs,
)
from edcli.costs.expression import parse
from edcli.costs.overrides import Variation, scenarios_of, without_varied_words
from edcli.costs.prices import LevelWatch
from edcli.costs.rules import Rule
from edcli.costs.spec import Costs, Prices
from edcli.data.censoring import log_columns
from edcli.data.columns import GroupHasher, TimeReader, repeated_id_among_first_rows
from edcli.data.duplicates import fingerprints, log_variety
from edcli.data.outcomes import Observations, Recorded
from edcli.data.read import OutcomeReader
from edcli.errors import UsageError
from edcli.evaluation.assessment import PolicyInForce
from edcli.evaluation.curves import Forecasts
from edcli.evaluation.profit import LOGGED, RANDOM, PolicySet, distinct_names
from edcli.evaluation.segments import ExpressionSegments, PeriodReader, SegmentKeys, segment_reader
from edcli.evaluation.terms import as_the_table_shows, censoring_flags, is_other_treatment, with_evaluation_options
from edcli.evaluation.truth import TrueValues, TruthReader
from edcli.history.plan import CUTOFF
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.files import Data
from edcli.io.join import LateOutcomes, names_with_outcomes
from edcli.io.sources import Origin
from edcli.io.table import Table
from edcli.log import Log
from edcli.models.file import ModelFile
from edcli.models.model import FittedModel
from edcli.models.scores import Choice, change_in_gain, of_action
from edcli.options import EvaluateOptions
from edcli.policy.baselines import BaselineModel
from edcli.policy.limits import CandidateRows, LimitCells, LimitReader, Limits
from edcli.policy.scoring import RepricedRows, ScoredRows, ScoringInputs, TableScorer
from edcli.spelling import LEVEL_RULES
from edcli.text import mention, quoted

_RISK_WITHOUT_GROUP = "If its rows come in groups, the intervals are too narrow."
_RISK_WITHOUT_TIME = "If an action's share changed over time, the effects may be wrong."


@dataclass(frozen=True, kw_only=True)
class EvaluationPlan:
    """The options of `evaluate`, with the models opened and the limits and variations parsed."""

    options: EvaluateOptions
    model: ModelFile
    against: list[ModelFile]
    limits: Limits
    variations: list[Variation]
    like: Data | None


@dataclass(frozen=True, eq=False, kw_only=True)
class _RecordedRows(Batch):
    """What the table records of some rows, apart from what the policies decide on."""

    recorded: Recorded
    truth: TrueValues | None
    segment: SegmentKeys | None
    period: Array | None
    group: Array | None
    time: Array | None
    limit_cells: LimitCells | None
    has_outcome: Array | None  # Only if rows with no outcome are kept, for the limits.
    origin: Origin
    lines: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class DecidedRows(_RecordedRows):
    """The same rows, with each policy's decisions. What a run will not need is left empty."""

    choice: Choice  # The model's.
    decisions: dict[str, Array]  # As `Ledger.add` takes them.
    forecasts: Forecasts | None
    fingerprints: dict[str, Array]  # For each model, as their features differ.
    candidates: dict[str, CandidateRows]  # For each model, if there are limits.
    matrix: Array  # This and the rest are those of the model that is judged.
    fitted_score: Array
    prices: tuple[Prices, ...]  # For each action, at the costs in force.
    scenarios: list[tuple[CandidateRows, tuple[Prices, ...]]]


# With the rows come the inputs of each model, and the value of each rule.
_ReadRows = tuple[_RecordedRows, dict[str, ScoringInputs], dict[str, Array]]


class EvaluationReader:
    """Reads and decides each block for `evaluate`. Policies go by name, and the first model's costs hold for all."""

    callback = None

    def __init__(self, plan: EvaluationPlan, data: Data, table: Table, late: LateOutcomes | None) -> None:
        """`table` is the open table of `data`, which has to be rereadable."""
        options, model, limits = plan.options, plan.model.model, plan.limits
        new_costs = read_named_costs(typed_new_costs(options), table)
        self.scenarios = scenarios_of(model.action_set, new_costs, plan.variations, table)
        today, has_budget = without_varied_words(new_costs, plan.variations, table), limits.budget is not None
        flags = censoring_flags(options, model, table)
        has_log_columns = log_columns(table, flags) is not None
        needs_prices = bool(has_log_columns or options.treatment or options.observed)
        scenario_costs = [each.new_costs for each in self.scenarios]
        self._scorer = TableScorer(model, table, today, has_budget, scenario_costs, needs_prices=needs_prices)
        stated = with_evaluation_options(self._scorer.action_set, options, names_with_outcomes(table, late))
        censoring, self.action_set = as_the_table_shows(data, table, late, stated, flags)
        self.log, treatment = censoring.log, self.action_set.treatment
        if (treatment or self.log) and options.min_savings is not None:
            raise UsageError(
                f"{mention('--min-savings')}: {'an experiment' if treatment else 'this log'} does not show every "
                f"row's whole cost, so it has no savings. Use {mention('--min-lead')}."
            )
        self.policy = PolicyInForce(self._scorer.action_set if self._scorer.is_overridden else None, limits)

        rules = [Rule.as_typed(text, self.action_set, table, model.columns) for text in options.baseline]
        baselines = [file.model for file in plan.against]
        names = distinct_names([file.name for file in plan.against] + [rule.name for rule in rules])
        self.models = {"model": model} | dict(zip(names, baselines, strict=False))
        self._baselines = {
            name: BaselineModel(name, baseline, self.action_set, today, has_budget, table)
            for name, baseline in zip(names, baselines, strict=False)
        }
        self._rules = dict(zip(names[len(baselines) :], rules, strict=True))
        others: dict[str, BaselineModel | Rule] = {**self._baselines, **self._rules}
        self.may_be_one_sided = options.observed is None and not has_log_columns
        self._shows_plan = bool(self.log and self.log.shows_plan)
        self.policy_set = replace(
            PolicySet.of(self.action_set, is_log=self.log is not None),
            others=(*[RANDOM] * bool(limits), *others, *[LOGGED] * self._shows_plan),
            selecting_others=frozenset(name for name, policy in others.items() if policy.only_selects),
            rules=frozenset(self._rules),
            peeking=self._peeking_policies(table),
        )
        self._scorers = {"model": self._scorer} | {name: baseline.scorer for name, baseline in self._baselines.items()}

        self._outcomes = OutcomeReader(
            self.action_set,
            table,
            LEVEL_RULES[model.level_rule],
            late,
            censoring=censoring,
            matches_arms=is_other_treatment(treatment, model.treatment),
        )
        self.truth = TruthReader(self.action_set, table) if options.truth else None
        self.segments = segment_reader(options.by, model, table) if options.by else None
        risk = _RISK_WITHOUT_TIME if treatment and not self.log else None
        time = (
            table.find(options.time, "--time")
            if options.time
            else _fitted_column("--time", CUTOFF if model.horizon else model.settings.time, table, risk)
        )
        self.groups = _group_reader(model, table)
        self.periods = PeriodReader(time, model, table) if time else None
        # Only an experiment's forecasts need the time of every row.
        self._times = TimeReader(time, treatment.time_is_a_number) if time and treatment and not self.log else None
        self.limits = LimitReader(limits, table) if limits else None
        # As in `predict`, they take their share of the limits. The weights of --like stand for all rows already.
        drops_rows = self.action_set.first.missing_outcome == "drop" or censoring.maturity is not None
        self.keeps_dropped_rows = bool(limits) and drops_rows and not plan.like

        expressions = [("--baseline", rule.text) for rule in rules]
        expressions += [("--by", self.segments.text)] if isinstance(self.segments, ExpressionSegments) else []
        self._levels = LevelWatch(expressions, table, watches_numbers=True)
        optional = self.truth, self.segments, self.periods, self.groups, self._times, self.limits
        self.needs = self._outcomes.needs.union(
            *(scorer.needs for scorer in self._scorers.values()),
            *(rule.formula.needs for rule in self._rules.values()),
            *(reader.needs for reader in optional if reader),
        )
        readers = self._outcomes, *self._scorers.values(), *rules, self.segments, self.periods, self.limits
        self.drift, self.variety = model.drift_meter(), First[float]()
        self.accumulators: list[Accumulator] = [self._levels, *accumulators_of(readers), self.drift, self.variety]
        self._learns_from_rows = bool(plan.like or treatment)
        self._check_columns(plan, table)

    def _check_columns(self, plan: EvaluationPlan, table: Table) -> None:
        """Refuse options whose columns would make the figures misleading."""
        model, limits, costs = plan.model.model, plan.limits, self.action_set.first
        if self.limits and (name := _outcome_read(self.limits.needs, costs, table)):
            raise UsageError(f"{limits.in_words()} reads {quoted(name)}, which is only known afterwards.")
        if self.segments and not self.policy_set.knows_all_outcomes:
            _check_segments_come_first(self.segments.needs, costs, table)
        if plan.like and limits.per is not None:
            _check_weights_follow_parts(limits.per, model, plan.like.name, table)

    def _peeking_policies(self, table: Table) -> frozenset[str]:
        """Find the baselines that read an outcome, and warn that they are only shown."""
        needs = {name: baseline.scorer.needs for name, baseline in self._baselines.items()}
        needs |= {name: rule.formula.needs for name, rule in self._rules.items()}
        read = {name: column for name in needs if (column := _outcome_read(needs[name], self.action_set.first, table))}
        for name, column in read.items():
            table.log.warn(
                f"{quoted(name)} reads {quoted(column)}, which is only known afterwards, so no one could run that "
                "policy. Like hindsight, it counts in no verdict, regret or gate."
            )
        return frozenset(read)

    def read(self, cells: Cells) -> _ReadRows:
        recorded = self._outcomes.read(cells)
        has_outcome = ~cells.keep_left_out() if self.keeps_dropped_rows else None
        self._levels.look(cells)
        inputs = {name: scorer.read(cells) for name, scorer in self._scorers.items()}
        rule_values = {name: rule.read(cells) for name, rule in self._rules.items()}
        rows = _RecordedRows(
            recorded=replace(recorded, weight=np.ascontiguousarray(recorded.weight)),  # Sums over a view are slow.
            truth=self.truth.read(cells) if self.truth else None,
            segment=self.segments.read(cells) if self.segments else None,
            period=self.periods.quantities.read(cells) if self.periods else None,
            group=self.groups.read(cells) if self.groups else None,
            time=self._times.read(cells) if self._times else None,
            limit_cells=self.limits.read(cells) if self.limits else None,
            has_outcome=has_outcome,
            origin=cells.origin,
            lines=cells.lines,
        )
        return rows, inputs, rule_values

    def score(self, read: _ReadRows) -> DecidedRows:
        """Decide some rows under every policy, ignoring the limits. It may run on any thread."""
        rows, inputs, rule_values = read
        scored = {name: scorer.score(inputs[name]) for name, scorer in self._scorers.items()}
        in_force = scored["model"].in_force
        candidates = {"model": in_force.candidates}
        candidates |= {
            name: each.candidates(scored[name].in_force.candidates, in_force.candidates)
            for name, each in self._baselines.items()
        }
        decisions = {"model": in_force.choice.decisions}
        decisions |= {name: baseline.decisions(candidates[name]) for name, baseline in self._baselines.items()}
        decisions |= {name: rule.decisions(rule_values[name]) for name, rule in self._rules.items()}
        if self._shows_plan and (logged := rows.recorded.logged):
            decisions[LOGGED] = logged.is_planned & (logged.action == np.arange(len(self.action_set))[:, None])
        signature = _signature_at_fitted_costs(rows.recorded, inputs["model"], scored["model"])
        by_model = {
            name: fingerprints(scored[name].matrix[: len(model.columns)], signature)
            for name, model in self.models.items()
        }
        return DecidedRows(
            **vars(rows),
            choice=in_force.choice,
            decisions=decisions,
            forecasts=_forecasts(self.models["model"], in_force, rows.recorded, signature),
            fingerprints=by_model,
            candidates=candidates if self.limits else {},
            matrix=scored["model"].matrix,
            fitted_score=scored["model"].fitted_score,
            prices=in_force.prices if self.scenarios or not self.policy_set.knows_all_outcomes else (),
            scenarios=[(each.candidates, each.prices) for each in scored["model"].scenarios],
        )

    def watch(self, rows: DecidedRows) -> DecidedRows:
        """Measure the drift of some rows, and drop the arrays that nothing else needs."""
        if not self.variety.value:
            self.variety.offer(log_variety(rows.matrix[: len(self.models["model"].columns)]))
        self.drift.add(rows.matrix, rows.fitted_score)
        used_up = constant_rows(0.0, len(rows.lines))
        return replace(rows, matrix=rows.matrix if self._learns_from_rows else used_up, fitted_score=used_up)

    def renumbered(self, rows: DecidedRows) -> DecidedRows:
        """Turn the level numbers of the copy that was last merged into ours."""
        segment = self.segments.renumbered(rows.segment) if self.segments and rows.segment else None
        limit_cells = self.limits.renumbered(rows.limit_cells) if self.limits and rows.limit_cells else None
        return replace(rows, segment=segment, limit_cells=limit_cells)

    @property
    def dropped_rows(self) -> int:
        """How many rows were left out for having no outcome."""
        return self._outcomes.missing_rows.value if self.action_set.first.missing_outcome == "drop" else 0

    def report(self, log: Log) -> None:
        """Log what was noticed in reading, or stop where that shows a mistake."""
        self._outcomes.report(log)
        for scorer in self._scorers.values():
            scorer.report(log)
        self._levels.report(log)
        for rule in self._rules.values():
            rule.check_is_no_score()


def _fitted_column(flag: str, name: str | None, table: Table, risk: str | None) -> str | None:
    """Find the column that the fit named with `flag`. If the table lacks it, warn of any `risk` that brings."""
    if name is None:
        return None
    if (column := table.get(name)) is not None and column not in table.lacking:
        return table.find(name, flag)
    if risk:
        table.log.warn(
            f"The model was validated as with {mention(flag, quoted(name))}, but {table.name} lacks that column. {risk}"
        )
    return None


def _group_reader(model: FittedModel, table: Table) -> GroupHasher | None:
    """Read the groups that the fit had, or else those of an ID that it left out and that repeats here."""
    if column := _fitted_column("--group", model.settings.group or model.repeated_id, table, _RISK_WITHOUT_GROUP):
        return GroupHasher(column)
    used = {
        table.get(name) for name in (*(each.name for each in model.columns), *model.action_set.first.known_afterwards)
    }
    if (column := repeated_id_among_first_rows(table, (name for name in table.names if name not in used))) is None:
        return None
    table.log.note(
        f"Column {quoted(column)} is an ID that repeats. The rows of each value count as one in the intervals."
    )
    return GroupHasher(column)


def _signature_at_fitted_costs(recorded: Recorded, inputs: ScoringInputs, scored: ScoredRows) -> Array:
    """Return the rows' signatures at the costs of the fit, which is how a model remembers its training rows."""
    first = scored.in_force.actions[0]
    if first.repricing is None or isinstance(recorded, Observations):
        return recorded.signature
    fitted_prices, event = inputs.prices[0].fitted, recorded.event[0]
    return np.asarray(recorded.signature + change_in_gain(first.prices, fitted_prices, event, event))


def _forecasts(model: FittedModel, in_force: RepricedRows, recorded: Recorded, fitted_gain: Array) -> Forecasts | None:
    """Pair the probability that `predict` shows with the event that it is the probability of."""
    if not model.shows_probability or isinstance(recorded, Observations):
        return None
    best = in_force.choice.best
    if all(action.training.event == action.costs.event_words for action in model.actions):
        return Forecasts(in_force.probability_of(best), of_action(recorded.event, best))
    # Every training value was above 0, or none was. Several actions' event then rests on a mean that is not stored.
    return Forecasts(in_force.probability_of(best), fitted_gain > 0) if len(model.actions) == 1 else None


def _check_segments_come_first(needs: ColumnNeeds, costs: Costs, table: Table) -> None:
    if name := _known_afterwards(needs, costs, table):
        raise UsageError(
            f"{mention('--by', quoted(name))}: it is only known after acting, so its segments would not compare like "
            "with like. Use a column that is known when deciding."
        )


def _check_weights_follow_parts(per: str, model: FittedModel, other_name: str, table: Table) -> None:
    """Refuse a --per column that the weights of --like cannot follow. They use only features, and no date."""
    if not any(table.get(feature.name) == table.get(per) for feature in model.columns if not feature.moves_with_time):
        raise UsageError(
            f"{mention('--per', quoted(per))}: {mention('--like')} cannot tell how many of its values {other_name} "
            "has, and so how many limits. Leave one of the two out."
        )


def _outcome_read(needs: ColumnNeeds, costs: Costs, table: Table) -> str | None:
    """Name an outcome that a policy reads, if any. The columns of --cost and --weight may be known beforehand."""
    may_be_known = {name for text in (costs.error_cost, costs.weight) if text for name in parse(text).columns}
    late = tuple(name for name in costs.known_afterwards if name in costs.outcome_columns or name not in may_be_known)
    return _known_afterwards(needs, costs.replace(known_afterwards=late), table)


def _known_afterwards(needs: ColumnNeeds, costs: Costs, table: Table) -> str | None:
    """Return the first needed column that is only known after acting, if there is one."""
    return next((name for name in costs.known_afterwards if table.get(name) in needs.numbers | needs.texts), None)
