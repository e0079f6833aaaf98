"""The assessment of a model's decisions, which `fit` and `evaluate` share.

It holds the regret table, the curves, an experiment's average effects, and a verdict in a sentence or two. The gates
are what the table must show before a model is promoted.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edcli.arrays import Array
from edcli.causal.checks import StudyDesign
from edcli.costs.expression import number_or_share
from edcli.costs.spec import NO_ACTION, ActionSet
from edcli.data.outcomes import CausalDetails, LoggedRows, Outcomes
from edcli.errors import DataError, UsageError
from edcli.evaluation.curves import CurveMeter, GammaCurve, GammaMeter, ProfitCurve
from edcli.evaluation.intervals import BUCKETS, Interval, Resampling, StakeMeter
from edcli.evaluation.profit import (
    RANDOM,
    STANDARD_POLICIES,
    WHY_NO_SAVINGS,
    KnownPart,
    Ledger,
    Policy,
    PolicySet,
    RegretTable,
)
from edcli.models.model import FittedModel
from edcli.models.registry import allowed_learners
from edcli.models.scores import Choice, Scores, of_action
from edcli.options import Observed
from edcli.policy.limits import Limits
from edcli.solver.losses import Target
from edcli.text import counted, figure, interval_text, joined, mention, quoted


@dataclass(frozen=True)
class PolicyInForce:
    """The costs and limits under which a model is judged."""

    new_costs: ActionSet | None = None  # Only if they differ from those of the fit.
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What a model's decisions earn on some rows, and the verdict on them."""

    action_set: ActionSet
    policy: PolicyInForce
    table: RegretTable
    curve: ProfitCurve
    gamma_curve: GammaCurve | None  # Only for one action, a constant gamma other than 0, and no limits.
    surrogate_risk: float | None  # Summed over the actions.
    design: StudyDesign | None  # This and the effects are an experiment's.
    effects: list[AverageEffect]
    log: LogFigures | None
    verdict: Verdict


class Assessor:
    """Adds up an `Assessment`, batch by batch."""

    def __init__(self, model: FittedModel, policy_set: PolicySet, policy: PolicyInForce | None = None) -> None:
        self._model, self._policy = model, policy or PolicyInForce()
        self._action_set = action_set = self._policy.new_costs or model.action_set
        self._loss = None if self._policy.new_costs else model.loss  # At new costs, the scores are in money.
        self._ledger = Ledger(model.settings.seed, policy_set)
        self._curve = CurveMeter()
        gamma = None if self._policy.limits or len(action_set) > 1 else action_set.first.constant_gamma
        self._gamma_curve = GammaMeter(gamma, is_share=action_set.first.form == "label") if gamma else None
        self._effects = _EffectMeter(len(action_set), model.settings.seed)
        self._surrogate_loss, self._log, self._knows_a_gain = 0.0, _LogMeter(), False
        if policy_set.is_one_sided:  # Its risk needs every row's outcome.
            self._loss = None

    def add(self, choice: Choice, outcomes: Outcomes, decisions: Mapping[str, Array], group: Array | None) -> None:
        """Add some rows. `decisions` are as `Ledger.add` takes them."""
        bucket = self._ledger.add(outcomes, decisions, group)
        # The scores of different actions can only be compared in money.
        best = choice.of_best if len(self._action_set) == 1 else Scores.in_money(choice.of_best.expected_gain)
        gain = of_action(outcomes.gain, choice.best)
        if outcomes.logged and outcomes.is_unknown is not None:
            self._log.add(outcomes, outcomes.logged, choice)
            known = ~of_action(outcomes.is_unknown, choice.best)
            best = Scores(best.score[known], best.expected_gain[known])
            self._curve.add(best, gain[known], outcomes.weight[known], bucket[known])
            self._gamma_curve, self._knows_a_gain = None, self._knows_a_gain or bool(outcomes.weight[known].any())
        else:
            self._knows_a_gain = True
            self._curve.add(best, gain, outcomes.weight, bucket)
        if self._gamma_curve:
            self._gamma_curve.add(best, gain, outcomes.weight)
        if outcomes.causal:
            self._effects.add(outcomes, outcomes.causal, bucket)
        for action, score, gain in zip(self._model.actions, choice.score, outcomes.gain, strict=True):
            if self._loss and action.loss:
                target = Target.classification(self._loss, gain > 0, outcomes.weight * np.abs(gain))
                self._surrogate_loss += target.total_loss(score)

    def result(
        self, design: StudyDesign | None, only_action: int | None = None, over_limits: Array | None = None
    ) -> Assessment:
        """Make the assessment. `only_action` is the saved model's action, if it is known to take just one."""
        model, table = self._model, self._ledger.table(over_limits)
        if not self._knows_a_gain:
            raise DataError("No row that is judged could show an outcome, so nothing can be known of the model.")
        curve = self._curve.result(table.evidence)
        if table.is_limited and not table.known_part:
            share, profit = table["model"].weighted_acted / curve.weight, table["model"].profit
            curve = replace(curve, chosen_share=share, chosen_profit=profit)
        log = self._log.result()
        is_automatic = len(allowed_learners(model.settings)) > 1
        return Assessment(
            action_set=self._action_set,
            policy=self._policy,
            table=table,
            curve=curve,
            gamma_curve=self._gamma_curve.result() if self._gamma_curve else None,
            surrogate_risk=self._surrogate_loss / table.weight if self._loss else None,
            design=design,
            effects=self._effects.result() if design else [],
            log=log,
            verdict=verdict_on(table, only_action, model.is_linear_hinge, is_automatic),
        )


# The average effects in an experiment.


@dataclass(frozen=True)
class AverageEffect:
    """What an experiment's action does to the average row. The fields are keys of the JSON."""

    rows: int  # Those that got the action.
    effect: float  # The uplift in the value, or in the event's probability.
    effect_interval: Interval
    gain: float  # After the costs.
    gain_interval: Interval


class _EffectMeter:
    """Adds up each action's `AverageEffect` in an experiment."""

    def __init__(self, actions: int, seed: int) -> None:
        self._seed, self._rows_given = seed, np.zeros(actions, int)
        self._rows_by_bucket, self._weight_by_bucket = np.zeros(BUCKETS), np.zeros((actions, BUCKETS))
        self._effects, self._gains = ([_Total() for _ in range(actions)] for _ in range(2))

    def add(self, outcomes: Outcomes, causal: CausalDetails, bucket: Array) -> None:
        self._rows_given += np.bincount(causal.given[causal.given != NO_ACTION], minlength=len(self._rows_given))
        self._rows_by_bucket += np.bincount(bucket, None, BUCKETS)
        for action, (effect, gain) in enumerate(zip(causal.effect, outcomes.gain, strict=True)):
            weight = outcomes.weight if outcomes.is_unknown is None else outcomes.weight * ~outcomes.is_unknown[action]
            self._weight_by_bucket[action] += np.bincount(bucket, weight, BUCKETS)
            self._effects[action].add(effect * weight, bucket)
            self._gains[action].add(gain * weight, bucket)

    def result(self) -> list[AverageEffect]:
        resampling = Resampling(self._rows_by_bucket, self._seed)

        def per_row(total: _Total, weight_by_bucket: Array) -> tuple[float, Interval]:
            if not (weight := float(weight_by_bucket.sum())):
                return math.nan, (math.nan, math.nan)
            whole, evidence = float(total.by_bucket.sum()), total.stakes.result(self._rows_by_bucket)
            errors, weight_errors = resampling.errors(np.array([total.by_bucket, weight_by_bucket]))
            unseen = evidence.gaining.size_biased_stake, evidence.losing.size_biased_stake
            return whole / weight, resampling.ratio_interval(whole, errors, weight, weight_errors, *unseen)

        return [
            AverageEffect(int(rows), *per_row(effect, weight), *per_row(gain, weight))
            for rows, effect, gain, weight in zip(
                self._rows_given, self._effects, self._gains, self._weight_by_bucket, strict=True
            )
        ]


class _Total:
    def __init__(self) -> None:
        self.by_bucket, self.stakes = np.zeros(BUCKETS), StakeMeter()

    def add(self, weighted: Array, bucket: Array) -> None:
        self.by_bucket += np.bincount(bucket, weighted, BUCKETS)
        self.stakes.add(weighted[None], bucket)


# What a decision log saw.


@dataclass(frozen=True, kw_only=True)
class LogFigures:
    """What a decision log's rows could show. The fields are keys of the JSON."""

    observed: Observed
    seen_rows: int  # Those whose outcome could show.
    held_out: int
    explored: int
    unknown_rows: int  # Those for which nothing can estimate any action's gain.
    # What acting gains on the rows that were seen, if only one side was.
    expected_gain: float | None
    realised_gain: float | None


class _LogMeter:
    def __init__(self) -> None:
        self._observed: Observed | None = None
        self._counts, self._gains = np.zeros(4, int), np.zeros(2)

    def add(self, outcomes: Outcomes, logged: LoggedRows, choice: Choice) -> None:
        assert outcomes.is_unknown is not None
        self._observed, is_drawn = logged.observed, logged.is_random & (logged.is_acted != logged.is_planned)
        masks = (
            logged.is_seen,
            is_drawn & logged.is_planned,
            is_drawn & logged.is_acted,
            outcomes.is_unknown.all(axis=0),
        )
        self._counts += np.count_nonzero(masks, axis=1)
        action = np.where(logged.action == NO_ACTION, choice.best, logged.action)
        expected, estimated = of_action(choice.expected_gain, action), of_action(outcomes.gain, action)
        # This undoes the weighting of the residual.
        realised = expected + (estimated - expected) * logged.seeing_probability
        self._gains += np.array([expected, realised]) @ (outcomes.weight * logged.is_seen)

    def result(self) -> LogFigures | None:
        if self._observed is None:
            return None
        seen_rows, held_out, explored, unknown_rows = self._counts.tolist()
        expected_gain, realised_gain = (None, None) if self._observed == "both" else self._gains.tolist()
        return LogFigures(
            observed=self._observed,
            seen_rows=seen_rows,
            held_out=held_out,
            explored=explored,
            unknown_rows=unknown_rows,
            expected_gain=expected_gain,
            realised_gain=realised_gain,
        )


# The verdict and the gates.


@dataclass(frozen=True)
class Verdict:
    """A regret table in a sentence or two."""

    text: str
    is_good: bool


def verdict_on(table: RegretTable, only_action: int | None, is_linear_hinge: bool, is_automatic: bool) -> Verdict:
    """Say whether the model beats its baselines.

    Out of fold, the table is that of the folds' models, whose decisions may vary though the saved model always takes
    `only_action`.
    """
    model = table["model"]
    if part := table.known_part:
        return Verdict(_unknown_words(table, part), is_good=False)
    if table.is_limited and not model.acted:
        return Verdict("Within the limits, the model acts on no row.", is_good=False)
    if only_action is None and not table.is_limited and (not model.acted or table.rows in model.rows_by_action):
        only_action = model.rows_by_action.index(table.rows) if model.acted else NO_ACTION
    if only_action is not None:
        text = constant_model_words(only_action, table.policy_set, is_linear_hinge)
        rows_alike = table.rows - model.acted if only_action == NO_ACTION else model.rows_by_action[only_action]
        if rows_alike < table.rows:
            text += " That is the saved model. The table is of those that validation fitted, which differ on some rows."
        return Verdict(text, is_good=False)
    strongest = max(table.known_baselines, key=lambda baseline: baseline.profit)
    closest = table.closest_baseline
    beats_the_known = closest.lead_interval[0] > 0
    if strongest.lead_interval[0] > 0:
        baseline, closest_baseline = _baseline_words(table, strongest.name), _baseline_words(table, closest.name)
        text = f"The model earns {figure(strongest.lead)} more than {baseline} ({_lead_interval_words(strongest)})"
        text += (
            "."
            if beats_the_known
            else f", but is not clearly better than {closest_baseline} ({_lead_interval_words(closest)})."
        )
    else:
        text = _shortfall_words(table, strongest, is_automatic)
    if unknown := [_baseline_words(table, each.name) for each in table.unknown_baselines]:
        text += f" Its lead over {joined(unknown)} cannot be known."
    return Verdict(text, is_good=beats_the_known and not table.unjudged_baselines)


def _unknown_words(table: RegretTable, part: KnownPart) -> str:
    """Say why the model's profit is unknown, and what is known of it."""
    why = "no random test covers" if table.policy_set.is_incremental else "could show no outcome"
    text = f"What the model earns cannot be known: it acts on {counted(part.unknown_rows, 'row')} that {why}."
    if (others := table["model"].acted - part.unknown_rows) > 0:
        interval = interval_text(part.profit_interval, part.profit)
        text += f" On the other {others:,} it earns {figure(part.profit)} (95% interval {interval})."
    for baseline in table.known_baselines:
        text += (
            f" Its lead over {_baseline_words(table, baseline.name)} is {figure(baseline.lead)} "
            f"({_lead_interval_words(baseline)})."
        )
    return text


def constant_model_words(action: int, policy_set: PolicySet, is_linear_hinge: bool) -> str:
    """Say that the model makes one decision for every row, and what to try instead."""
    if policy_set.names.are_given:
        decision = quoted(policy_set.names.for_all(action))
    else:
        decision = "it acts on none" if action == NO_ACTION else "it acts on all"
    start = f"The model makes the same decision for every row: {decision}"
    if is_linear_hinge:
        return (
            f"{start}, as a linear hinge does when one side's stakes dominate; try {mention('--loss', 'logistic')}, "
            f"or no {mention('--loss')}."
        )
    if policy_set.is_incremental:
        return f"{start}. As far as these rows show, one action for everyone is as good."
    return f"{start}; check the costs, or try more rows or more telling columns."


def _baseline_words(table: RegretTable, name: str) -> str:
    if table.policy_set.names.are_given or name not in (*STANDARD_POLICIES, RANDOM):
        return quoted(table.label(name))
    return "acting at random" if name == RANDOM else f"acting on {name}"


def _lead_interval_words(baseline: Policy) -> str:
    low, high = baseline.lead_interval
    scale = baseline.lead or high - low
    return f"95% interval {interval_text(baseline.lead_interval, scale)}"


def _shortfall_words(table: RegretTable, baseline: Policy, is_automatic: bool) -> str:
    """Say that the model does not clearly beat a baseline, and what to try."""
    if baseline.lead_interval[1] < 0:
        standing = "worse than"
    elif baseline.lead <= 0:
        standing = "not clearly worse or better than"
    else:
        standing = "not clearly better than"
    text = f"The model is {standing} {_baseline_words(table, baseline.name)}"
    text += f": its lead is {figure(baseline.lead)} ({_lead_interval_words(baseline)})"
    if baseline.name not in (*STANDARD_POLICIES, RANDOM):
        return f"{text}."
    if table.policy_set.is_incremental and baseline.name != RANDOM:
        return f"{text}. {_one_for_all_words(baseline)}."
    advice = "more rows or more telling columns" if is_automatic else "more rows, or a fit that chooses its own method"
    return f"{text}; try {advice}."


def _one_for_all_words(baseline: Policy) -> str:
    if baseline.lead_interval[1] >= 0:
        return "These rows cannot tell it from one action for everyone, though a larger test may"
    return f"One action for everyone does better{', and that is to do nothing' * (baseline.name == 'none')}"


@dataclass(frozen=True)
class Gates:
    """What --min-savings and --min-lead require of a model."""

    min_savings: float | None = None
    min_lead: float | None = None

    @staticmethod
    def as_typed(min_savings: str | None, min_lead: str | None) -> Gates:
        """Parse the two options."""
        if min_lead is not None and "%" in min_lead:
            raise UsageError(
                f"{mention('--min-lead')} is a sum of money, such as 0 or 500. For a share, use "
                f"{mention('--min-savings')}."
            )
        return Gates(
            None if min_savings is None else number_or_share(min_savings, "--min-savings"),
            None if min_lead is None else number_or_share(min_lead, "--min-lead"),
        )

    def failure(self, table: RegretTable, trained_share: float) -> str | None:
        """Say why the first failing gate fails, or return None. The model was trained on a share of the rows."""
        if trained_share and self != Gates():
            flag = "--min-lead" if self.min_savings is None else "--min-savings"
            return f"{mention(flag)}: rows that the model was trained on can show nothing of what it will earn."
        if self.min_lead is not None and table.unjudged_baselines:
            rival = _baseline_words(table, table.unjudged_baselines[0].name)
            return f"{mention('--min-lead')}: the model's lead over {rival} cannot be known."
        savings = table["model"].savings
        if self.min_savings is not None and savings is None:
            return f"{mention('--min-savings')}: there are no savings to measure, as {WHY_NO_SAVINGS}."
        if self.min_savings is not None and savings is not None and savings < self.min_savings:
            return (
                f"{mention('--min-savings', format(100 * self.min_savings, 'g') + '%')}: the model's savings are only "
                f"{savings:.2%}."
            )
        if self.min_lead is not None and (low := (closest := table.closest_baseline).lead_interval[0]) <= self.min_lead:
            return (
                f"{mention('--min-lead', format(self.min_lead, '.15g'))}: the model's lead over "
                f"{_baseline_words(table, closest.name)} may be as low as {figure(low)}."
            )
        return None
