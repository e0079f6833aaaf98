"""Reading all that `evaluate` needs of each row, and deciding it under each policy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edcli.assess.policies import RANDOM, STANDARD_POLICIES, Lineup
from edcli.assess.ranking import Forecasts
from edcli.costs.forms import Costs
from edcli.costs.menu import Menu
from edcli.dataset.fingerprints import fingerprints
from edcli.dataset.observations import Observations
from edcli.dataset.outcomes import Recorded
from edcli.errors import UsageError
from edcli.findings import Finding, findings_of
from edcli.ingest.absent_levels import LevelWatch
from edcli.ingest.binding import bind_propensity, check_propensity_comes_first
from edcli.ingest.late_outcomes import LateOutcomes, names_with_outcomes
from edcli.ingest.named_costs import read_named_costs
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.ingest.varied_costs import costs_of_today, scenarios_of
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import of_action
from edcli.scoring.pricing import change_in_gain
from edcli.spelling import LEVEL_RULES
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import ColumnNames, Table
from edcli.words import quoted
from edcli.workflows.assessment import PolicyInForce
from edcli.workflows.evaluate_request import EvaluateRequest
from edcli.workflows.evaluated_rows import DecidedRows, EvaluatedRows, JudgedRows
from edcli.workflows.fit_columns import group_hasher, period_reader, time_reader
from edcli.workflows.limit_reader import LimitReader
from edcli.workflows.rivals import RivalModel, Rule
from edcli.workflows.segments import ExpressionSegments, segment_reader
from edcli.workflows.table_scorer import ScoredRows, TableScorer
from edcli.workflows.truth_reader import TruthReader
from edcli.workflows.valuer import ValuedRows


class EvaluationReader:
    """Policies go by their names in the table. The first model's costs hold for all."""

    def __init__(
        self,
        request: EvaluateRequest,
        model: FittedModel,
        table: Table,
        late: LateOutcomes | None,
    ) -> None:
        limits, new_costs = request.deciding.limits, read_named_costs(request.deciding.new_costs, table)
        self.scenarios = scenarios_of(model.menu, new_costs, request.variations, table)
        today, has_budget = costs_of_today(new_costs, request.variations, table), limits.budget is not None
        self._scorer = TableScorer(model, table, today, has_budget, [each.new_costs for each in self.scenarios])
        self.menu = _as_judged(self._scorer.menu, request, names_with_outcomes(table, late))
        self.policy = PolicyInForce(self._scorer.menu if self._scorer.is_restated else None, limits)

        rules = [Rule.as_typed(text, self.menu, table) for text in request.baselines]
        rivals = [file.model for file in request.against]
        names = _distinct_names([file.name for file in request.against] + [rule.name for rule in rules])
        self.models = {"model": model} | dict(zip(names, rivals, strict=False))
        self._rivals = {
            name: RivalModel(name, rival, self.menu, today, has_budget, table)
            for name, rival in zip(names, rivals, strict=False)
        }
        self._rules = dict(zip(names[len(rivals) :], rules, strict=True))
        others: dict[str, RivalModel | Rule] = {**self._rivals, **self._rules}
        self.lineup = Lineup(
            self.menu.names,
            others=(RANDOM, *others) if limits else tuple(others),
            open_others=frozenset(name for name, policy in others.items() if policy.is_open),
            is_caused=model.treatment is not None,
        )
        self._scorers = {"model": self._scorer} | {name: rival.scorer for name, rival in self._rivals.items()}

        self._outcomes = OutcomeReader(self.menu, table, LEVEL_RULES[model.level_rule], late)
        self.truth = TruthReader(self.menu, table) if request.truth else None
        self.segments = segment_reader(request.by, model, table) if request.by else None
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
        with_findings = self._outcomes, *self._scorers.values(), self.segments, self.periods, self.limits
        self.findings: list[Finding] = [self._levels, *findings_of(with_findings)]
        costs = self.menu.first
        for name, rival in self._rivals.items():
            _warn_if_it_peeks(f"--against {name}", rival.scorer.needs, costs, table)
        for name, rule in self._rules.items():
            _warn_if_it_peeks(f"--baseline {quoted(name)}", rule.formula.needs, costs, table)
        if self.limits:
            _warn_if_it_peeks(limits.in_words(), self.limits.needs, costs, table)
        if self.segments and model.treatment:
            _check_segments_come_first(self.segments.needs, costs, table)
        if request.like and limits.per is not None:
            _warn_if_parts_may_differ(limits.per, model, request.like.name, table)

    def read(self, cells: Cells) -> EvaluatedRows:
        recorded = self._outcomes.read(cells)
        self._levels.look(cells)
        return EvaluatedRows(
            recorded=replace(recorded, weight=np.ascontiguousarray(recorded.weight)),  # Sums over a view are slow.
            inputs={name: scorer.read(cells) for name, scorer in self._scorers.items()},
            rule_values={name: rule.formula.values(cells) for name, rule in self._rules.items()},
            truth=self.truth.read(cells) if self.truth else None,
            segment=self.segments.read(cells) if self.segments else None,
            period=self.periods.quantities.read(cells) if self.periods else None,
            group=self.groups.read(cells) if self.groups else None,
            time=self._times.read(cells) if self._times else None,
            limit_cells=self.limits.read(cells) if self.limits else None,
            origin=cells.origin,
            lines=cells.lines,
        )

    def score(self, rows: EvaluatedRows) -> DecidedRows:
        scored = {name: scorer.score(rows.inputs[name]) for name, scorer in self._scorers.items()}
        valued = scored["model"].valued
        claims = {"model": valued.claims}
        claims |= {name: each.claims(scored[name].valued.claims, valued.claims) for name, each in self._rivals.items()}
        decisions = {"model": valued.choice.decisions}
        decisions |= {name: rival.decisions(claims[name]) for name, rival in self._rivals.items()}
        decisions |= {name: rule.decisions(rows.rule_values[name]) for name, rule in self._rules.items()}
        signature = _signature_at_fitted_costs(rows, scored["model"])
        by_model = {
            name: fingerprints(scored[name].matrix[: len(model.columns)], signature)
            for name, model in self.models.items()
        }
        judged = JudgedRows(
            choice=valued.choice,
            decisions=decisions,
            forecasts=_forecasts(self.models["model"], valued, rows.recorded, signature),
            truth=rows.truth,
            segment=rows.segment,
            period=rows.period,
            group=rows.group,
            fingerprint=by_model["model"],
        )
        return DecidedRows(
            recorded=rows.recorded,
            judged=judged,
            matrix=scored["model"].matrix,
            fitted_score=scored["model"].fitted_score,
            prices=valued.prices,
            scenarios=scored["model"].scenarios,
            claims=claims if self.limits else {},
            fingerprints=by_model,
            time=rows.time,
            limit_cells=rows.limit_cells,
            origin=rows.origin,
            lines=rows.lines,
        )

    def report(self, log: Log) -> None:
        for reporter in (self._outcomes, self._scorer, self._levels):
            reporter.report(log)
        is_share_alone = self.policy.limits.budget is None and (self.policy.limits.top or "").endswith("%")
        if self.limits and not is_share_alone and (dropped := self._outcomes.dropped_rows):
            log.warn(
                f"The limits are shared among the rows with an outcome, where predict would share them with the "
                f"{dropped:,} dropped rows too. Scale the limits down to match, or give --top as a share."
            )


def _as_judged(menu: Menu, request: EvaluateRequest, names: ColumnNames) -> Menu:
    if request.propensity is not None:
        if menu.treatment is None:
            raise UsageError("--propensity: this model was fitted without --treatment.")
        menu = replace(menu, treatment=replace(menu.treatment, propensity=bind_propensity(request.propensity, names)))
        check_propensity_comes_first(menu)
    if menu.treatment and request.gates.min_savings is not None:
        raise UsageError(
            "--min-savings: an experiment shows no row's whole cost, so it has no savings. Use --min-lead."
        )
    return menu.with_missing_outcome(request.missing_outcome)


def _signature_at_fitted_costs(rows: EvaluatedRows, scored: ScoredRows) -> Array:
    """A model knows its training rows by that."""
    recorded, first = rows.recorded, scored.valued.actions[0]
    if first.repricing is None or isinstance(recorded, Observations):
        return recorded.signature
    fitted_prices, event = rows.inputs["model"].prices[0].fitted, recorded.event[0]
    return np.asarray(recorded.signature + change_in_gain(first.prices, fitted_prices, event, event))


def _forecasts(model: FittedModel, valued: ValuedRows, recorded: Recorded, fitted_gain: Array) -> Forecasts | None:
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
            f"--by {quoted(name)}: it is only known after acting, so its segments would not compare like with like. "
            "Use a column that is known when deciding."
        )


def _warn_if_parts_may_differ(per: str, model: FittedModel, other_name: str, table: Table) -> None:
    """The weights follow only the model's own columns, and no date that has moved on."""
    if not any(table.get(feature.name) == table.get(per) for feature in model.columns if feature.kind != "date"):
        table.log.warn(
            f"--per {quoted(per)}: the limits hold for its values in {table.name}. If {other_name} has more or fewer "
            "of them, it would get more or fewer actions than are shown."
        )


def _warn_if_it_peeks(policy: str, needs: ColumnNeeds, costs: Costs, table: Table) -> None:
    if name := _known_afterwards(needs, costs, table):
        table.log.warn(
            f"{policy} reads {quoted(name)}, which is only known afterwards, so no one could run that policy."
        )


def _known_afterwards(needs: ColumnNeeds, costs: Costs, table: Table) -> str | None:
    """The first such column among those needed."""
    return next((name for name in costs.known_afterwards if table.get(name) in needs.numbers | needs.texts), None)
