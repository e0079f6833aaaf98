"""Reading all that `evaluate` needs of each row, and deciding it under each policy."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edcli.assess.policies import RANDOM, STANDARD_POLICIES
from edcli.costs.flag_text import split_name
from edcli.costs.forms import Costs
from edcli.dataset.fingerprints import fingerprints
from edcli.dataset.outcomes import Outcomes
from edcli.errors import EdcliError
from edcli.ingest.absent_levels import LevelWatch
from edcli.ingest.fold_columns import GroupHasher
from edcli.ingest.formula import Formula, spelled_out
from edcli.ingest.late_outcomes import LateOutcomes
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.ingest.varied_costs import costs_of_today, scenarios_of
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.scoring.pricing import change_in_gain
from edcli.scoring.rationing import Claims
from edcli.spelling import LEVEL_RULES
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.origin import Origin
from edcli.tables.table import Table
from edcli.words import quoted
from edcli.workflows.assessment import PolicyInForce
from edcli.workflows.evaluate_request import EvaluateRequest
from edcli.workflows.limit_reader import LimitCells, LimitReader
from edcli.workflows.segments import SegmentReader
from edcli.workflows.table_scorer import DecisionFlags, ScoredRows, ScoringInputs, TableScorer
from edcli.workflows.tally import JudgedRows
from edcli.workflows.truth_reader import TrueValues, TruthReader


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluatedRows:
    outcomes: Outcomes
    inputs: dict[str, ScoringInputs]  # For each model.
    rule_values: dict[str, Array]  # For each baseline.
    truth: TrueValues | None
    segment: Array | None
    group: Array | None
    limit_cells: LimitCells | None
    origin: Origin
    lines: Array

    def take(self, mask: Array) -> EvaluatedRows:
        return EvaluatedRows(
            outcomes=self.outcomes.take(mask),
            inputs={name: inputs.take(mask) for name, inputs in self.inputs.items()},
            rule_values={name: values[mask] for name, values in self.rule_values.items()},
            truth=self.truth and self.truth.take(mask),
            segment=None if self.segment is None else self.segment[mask],
            group=None if self.group is None else self.group[mask],
            limit_cells=self.limit_cells and self.limit_cells.take(mask),
            origin=self.origin,
            lines=self.lines[mask],
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class DecidedRows:
    judged: JudgedRows  # Before any limit.
    scored: ScoredRows  # By the model that is judged.
    claims: dict[str, Claims]  # For each model.
    fingerprints: dict[str, Array]  # For each model, since each has its own features.
    limit_cells: LimitCells | None
    origin: Origin
    lines: Array


class EvaluationReader:
    """Policies go by their names in the table. The first model's costs hold for all."""

    def __init__(
        self,
        request: EvaluateRequest,
        model: FittedModel,
        rivals: list[FittedModel],
        table: Table,
        late: LateOutcomes | None,
    ) -> None:
        named_rules = [_named_rule(text, table) for text in request.baselines]
        names = _distinct_names([*request.against, *(name for name, _ in named_rules)])
        rival_names, rule_names = names[: len(rivals)], names[len(rivals) :]
        self.other_policies = [RANDOM, *names] if request.deciding.limits else names
        self.models = {"model": model} | dict(zip(rival_names, rivals, strict=True))

        limits, new_costs = request.deciding.limits, request.deciding.new_costs
        self.scenarios = scenarios_of(model.costs, new_costs, request.variations, table)
        today = DecisionFlags(limits, costs_of_today(new_costs, request.variations, table))
        scorer = TableScorer(model, table, today, [scenario.new_costs for scenario in self.scenarios])
        self.policy = PolicyInForce(scorer.new_costs, limits)
        costs = scorer.costs.with_missing_outcome(request.missing_outcome)
        self._scorers = {"model": scorer} | {
            name: _rival_scorer(name, self.models[name], costs, today, table) for name in rival_names
        }
        # One budget buys the same for all, so these are charged what the first model expects to spend on each row.
        self._otherwise_priced = [name for name in rival_names if not self._scorers[name].costs.spends_as(costs)]
        self._outcomes = OutcomeReader(costs, table, LEVEL_RULES[model.level_rule], late)
        rule_texts = [text for _, text in named_rules]
        self._rules = {
            name: Formula(text, "--baseline", table) for name, text in zip(rule_names, rule_texts, strict=True)
        }
        self._levels = LevelWatch((("--baseline", text) for text in rule_texts), table, watches_numbers=True)
        self.truth = TruthReader(table) if request.truth else None
        self.segments = SegmentReader(table.find(request.by, "--by")) if request.by else None
        self.groups = _group_hasher(model, table)
        self.limits = LimitReader(limits, table) if limits else None
        self.needs = self._outcomes.needs.union(
            *(scorer.needs for scorer in self._scorers.values()),
            *(rule.needs for rule in self._rules.values()),
            *(reader.needs for reader in (self.truth, self.segments, self.groups, self.limits) if reader),
        )
        for name, rule in self._rules.items():
            _warn_if_it_peeks(f"--baseline {quoted(name)}", rule.needs, costs, table)
        if self.limits:
            _warn_if_it_peeks(limits.in_words(), self.limits.needs, costs, table)
        if request.like and limits.per is not None:
            _warn_if_parts_may_differ(limits.per, model, request.like.name, table)

    def read(self, cells: Cells) -> EvaluatedRows:
        outcomes = self._outcomes.read(cells)
        self._levels.look(cells)
        return EvaluatedRows(
            outcomes=replace(outcomes, weight=np.ascontiguousarray(outcomes.weight)),  # Sums over a view are slow.
            inputs={name: scorer.read(cells) for name, scorer in self._scorers.items()},
            rule_values={name: rule.values(cells) for name, rule in self._rules.items()},
            truth=self.truth.read(cells) if self.truth else None,
            segment=self.segments.read(cells) if self.segments else None,
            group=self.groups.read(cells) if self.groups else None,
            limit_cells=self.limits.read(cells) if self.limits else None,
            origin=cells.origin,
            lines=cells.lines,
        )

    def score(self, rows: EvaluatedRows) -> DecidedRows:
        scored = {name: scorer.score(rows.inputs[name]) for name, scorer in self._scorers.items()}
        claims = {name: each.valued.claims for name, each in scored.items()}
        claims |= {name: replace(claims[name], spend=claims["model"].spend) for name in self._otherwise_priced}
        # A rule's value serves as its score, so one that meets a gap does not act.
        scores = {name: each.score for name, each in claims.items()} | rows.rule_values
        fitted_gain = self._gain_at_fitted_costs(rows, scored["model"])
        by_model = {
            name: fingerprints(scored[name].matrix[: len(model.columns)], fitted_gain)
            for name, model in self.models.items()
        }
        judged = JudgedRows(
            outcomes=rows.outcomes,
            scores=scored["model"].valued.scores,
            decisions={name: decide(score) for name, score in scores.items()},
            truth=rows.truth,
            segment=rows.segment,
            group=rows.group,
            fingerprint=by_model["model"],
        )
        return DecidedRows(
            judged=judged,
            scored=scored["model"],
            claims=claims,
            fingerprints=by_model,
            limit_cells=rows.limit_cells,
            origin=rows.origin,
            lines=rows.lines,
        )

    @staticmethod
    def _gain_at_fitted_costs(rows: EvaluatedRows, scored: ScoredRows) -> Array:
        """A model knows its training rows by that."""
        if scored.valued.repricing is None:
            return rows.outcomes.gain
        fitted_prices = rows.inputs["model"].batch.prices
        return np.asarray(rows.outcomes.gain + change_in_gain(scored.valued.prices, fitted_prices, rows.outcomes.event))

    def report(self, log: Log) -> None:
        for reporter in (self._outcomes, self._scorers["model"], self._levels):
            reporter.report(log)
        is_share_alone = self.policy.limits.budget is None and (self.policy.limits.top or "").endswith("%")
        if self.limits and not is_share_alone and (dropped := self._outcomes.dropped_rows):
            log.warn(
                f"The limits are shared among the rows with an outcome, where predict would share them with the "
                f"{dropped:,} dropped rows too. Scale the limits down to match, or give --top as a share."
            )


def _named_rule(text: str, table: Table) -> tuple[str, str]:
    """A rule with no name goes by its text."""
    name, rule = (None, text) if table.get(text) else split_name(text, "--baseline")
    return name or text, spelled_out(rule, "--baseline", table)


def _distinct_names(wanted: list[str]) -> list[str]:
    """A name that is taken gets the policy's number, where the model is the first."""
    names: list[str] = []
    for number, name in enumerate(wanted, 2):
        while name in (*STANDARD_POLICIES, RANDOM, *names):
            name = f"{name} ({number})"
        names.append(name)
    return names


def _rival_scorer(name: str, rival: FittedModel, costs: Costs, flags: DecisionFlags, table: Table) -> TableScorer:
    """It decides as `predict` would under the same flags."""
    try:
        scorer = TableScorer(rival, table, flags)
    except EdcliError as error:
        raise type(error)(f"--against {name}: {error}") from None
    if not scorer.costs.same_as(costs):
        table.log.note(f"{name} was fitted under other costs. Its decisions are judged under the first model's.")
    _warn_if_it_peeks(f"--against {name}", scorer.needs, costs, table)
    return scorer


def _group_hasher(model: FittedModel, table: Table) -> GroupHasher | None:
    if (name := model.settings.group) is None:
        return None
    if (column := table.get(name)) is None or column in table.lacking:
        table.log.warn(
            f"The model was fitted with --group {quoted(name)}, but {table.name} has no such column. "
            "If its rows come in groups, the intervals are too narrow."
        )
        return None
    return GroupHasher(column)


def _warn_if_parts_may_differ(per: str, model: FittedModel, other_name: str, table: Table) -> None:
    """The weights follow only the model's own columns, and no date that has moved on."""
    if not any(table.get(feature.name) == table.get(per) for feature in model.columns if feature.kind != "date"):
        table.log.warn(
            f"--per {quoted(per)}: the limits hold for its values in {table.name}. If {other_name} has more or fewer "
            "of them, it would get more or fewer actions than are shown."
        )


def _warn_if_it_peeks(policy: str, needs: ColumnNeeds, costs: Costs, table: Table) -> None:
    for name in costs.known_afterwards:
        if table.get(name) in needs.numbers | needs.texts:
            table.log.warn(
                f"{policy} reads {quoted(name)}, which is only known afterwards, so no one could run that policy."
            )
            return
