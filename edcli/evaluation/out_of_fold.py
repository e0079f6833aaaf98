"""The results of cross-validation: what a new model, and each configuration tried, earns on the held-out rows."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edcli.arrays import Array, by_action, subsample, take_rows
from edcli.batches import take
from edcli.causal.checks import StudyDesign
from edcli.costs.spec import gain_if_negative, gain_if_positive
from edcli.data.examples import Examples, ModelInput
from edcli.data.outcomes import Outcomes
from edcli.errors import UsageError
from edcli.evaluation.assessment import Assessment, Assessor
from edcli.evaluation.curves import Forecasts, RankingMeter
from edcli.evaluation.profit import Ledger, Policy, PolicySet, RegretTable, distinct_names
from edcli.evaluation.segments import CountedRows, Validation, by_period, count_segments
from edcli.log import Log
from edcli.models.base import Configuration
from edcli.models.model import FittedAction, FittedModel
from edcli.models.outcome_bands import OutcomeBands
from edcli.models.scorers import Scorer
from edcli.models.scores import Choice, Scores, of_action, probability_behind
from edcli.models.spend import ProbabilityBounds
from edcli.text import mention, quoted
from edcli.training.folds import Folds
from edcli.training.groups import Duplicates
from edcli.training.read import TrainingSet
from edcli.training.selection import Comparison

_ASSESSED_ROWS_AT_ONCE = 200_000
_BANDED_ROWS = 50_000


@dataclass(frozen=True)
class LeaderboardEntry:
    """What one configuration earned out of fold."""

    configuration: Configuration
    penalty: float | None
    share: float  # Its weight in the final model.
    policy: Policy


@dataclass(frozen=True, kw_only=True)
class OutOfFold:
    """What a new model earned out of fold."""

    folds: int
    is_forward: bool
    judged_times: int  # How many different times the held-out rows have.
    is_of_sample: bool  # Then its rows are weighted to stand for all.
    assessment: Assessment
    leaderboard: list[LeaderboardEntry]  # The most profitable first.
    automatic_choice: Policy | None  # What the model that fit would have chosen earns, beside a rule.


@dataclass(frozen=True, eq=False)
class OutOfFoldAssessor:
    """Assesses the out-of-fold decisions that were made while the configurations were compared."""

    model: FittedModel
    policy_set: PolicySet
    comparison: Comparison
    outcomes: Outcomes
    gain_as_read: Array  # It differs from the outcomes' only in a log, where those are estimates.
    rule_decisions: dict[str, Array]  # As `Ledger.add` takes them.
    recency_weight: Array | None
    duplicates: Duplicates

    def result(self, design: StudyDesign | None, only_action: int | None, training: TrainingSet, log: Log) -> OutOfFold:
        """Assess the model and rank the configurations. The rows may be a sample of the table's."""
        comparison = self.comparison
        if (sample_rows := len(comparison.sample_rows)) < len(self.outcomes):
            log.note(f"Validation trained on a sample of {sample_rows:,} rows, and scored {len(self.outcomes):,}.")
        assessor = Assessor(self.model, self.policy_set)
        for rows in self._held_out_batches():
            choice = comparison.choice.take(rows)
            assessor.add(choice, self.outcomes.take(rows), self._decisions(rows), self.duplicates.group_of(rows))
        assessment = assessor.result(design, only_action)
        if caveat := assessment.table.evidence.caveat():
            log.warn(caveat)
        policies = self._contender_policies() if len(comparison.contenders) > 1 else [assessment.table["model"]]
        entries = [
            LeaderboardEntry(contender.configuration, contender.penalty, share, policy)
            for contender, share, policy in zip(comparison.contenders, comparison.shares, policies, strict=True)
        ]
        return OutOfFold(
            folds=comparison.folds.count,
            is_forward=comparison.folds.is_forward,
            is_of_sample=len(self.outcomes) < training.row_count,
            judged_times=1 if training.time is None else len(np.unique(training.time[comparison.folds.is_held_out])),
            assessment=assessment,
            leaderboard=sorted(entries, key=lambda entry: -entry.policy.profit),
            automatic_choice=self._policy_of(comparison.automatic_choice) if comparison.automatic_choice else None,
        )

    def _policy_of(self, other: Choice) -> Policy:
        """Work out what another choice earns on the held-out rows, and the model's lead over it."""
        ledger = Ledger(
            self.model.settings.seed,
            replace(self.policy_set, others=("other",), selecting_others=frozenset(), rules=frozenset()),
        )
        for rows in self._held_out_batches():
            decisions = {"model": self.comparison.choice.take(rows).decisions, "other": other.take(rows).decisions}
            ledger.add(self.outcomes.take(rows), decisions, self.duplicates.group_of(rows))
        return ledger.table()["other"]

    def validation(self, examples: list[Examples], training: TrainingSet, whole: RegretTable) -> Validation:
        """Work out how well the out-of-fold probabilities rank, and the figures for each period."""
        forecasts, ranking, time = self._forecasts(examples), RankingMeter(), training.time
        if forecasts:
            for rows in self._held_out_batches():
                ranking.add(forecasts.take(rows), take_rows(self.outcomes.weight, rows))
        if training.time_column is None or time is None:
            return Validation(ranking.result())

        def counted(rows: Array) -> tuple[CountedRows, Array]:
            decisions, group = self._decisions(rows), self.duplicates.group_of(rows)
            return CountedRows(self.outcomes.take(rows), decisions, take(forecasts, rows), group), time[rows]

        periods = by_period(
            time[self.comparison.folds.is_held_out], training.time_column.moves_with_time, training.has_cutoffs
        )
        batches = map(counted, self._held_out_batches())
        return Validation(ranking.result(), count_segments(batches, periods, whole, self.model.settings.seed))

    def _decisions(self, rows: Array) -> dict[str, Array]:
        return {"model": self.comparison.choice.take(rows).decisions, **take(self.rule_decisions, rows)}

    def _held_out_batches(self) -> list[Array]:
        held_out = np.flatnonzero(self.comparison.folds.is_held_out)
        return np.array_split(held_out, math.ceil(len(held_out) / _ASSESSED_ROWS_AT_ONCE))

    def _forecasts(self, examples: list[Examples]) -> Forecasts | None:
        """Pair each row's out-of-fold probability with its event."""
        if not self.model.shows_probability:
            return None
        probabilities = partial(_probabilities, self.comparison.folds)
        best = self.comparison.choice.best
        probability = by_action(list(map(probabilities, self.model.actions, self.comparison.fold_scorers, examples)))
        event = of_action(by_action([each.event for each in examples]), best)
        return Forecasts(of_action(probability, best), event).as_seen(self.outcomes)

    def _contender_policies(self) -> list[Policy]:
        """Work out what each configuration earns on the sample that it was validated on."""
        comparison = self.comparison
        is_held_out = comparison.folds.take(comparison.sample_rows).is_held_out
        rows = comparison.sample_rows[is_held_out]
        weight = comparison.sample_weight[is_held_out] / (
            1 if self.recency_weight is None else self.recency_weight[rows]
        )
        outcomes = replace(self.outcomes.take(rows), weight=weight, is_unknown=None)
        if outcomes.logged and not outcomes.causal:  # The sample's weights allow for the unseen rows already.
            outcomes = replace(outcomes, gain=self.gain_as_read[:, rows])
        decisions = {each.configuration.name: each.choice.take(is_held_out).decisions for each in comparison.contenders}
        ledger = Ledger(
            self.model.settings.seed, replace(self.policy_set, others=tuple(decisions), selecting_others=frozenset())
        )
        of_model = {"model": comparison.choice.take(rows).decisions}
        ledger.add(outcomes, decisions | of_model, self.duplicates.group_of(rows))
        table = ledger.table()
        return [table[name] for name in decisions]


def with_rules(policy_set: PolicySet, training: TrainingSet) -> tuple[PolicySet, dict[str, Array]]:
    """Add the rules of --baseline to the policies, and return their decisions too."""
    names = distinct_names([rule.name for rule, _ in training.rules])
    decisions, selecting = {}, set()
    for name, (rule, values) in zip(names, training.rules, strict=True):
        late = {*training.action_set.first.known_afterwards, *training.flags.of_log}
        if read := sorted(late & (rule.formula.needs.numbers | rule.formula.needs.texts)):
            raise UsageError(
                f"{mention('--baseline', quoted(rule.name))} reads {quoted(read[0])}, which is only known afterwards."
            )
        rule = rule.for_actions(training.action_set.names)
        decisions[name] = rule.decisions(values)
        selecting |= {name} if rule.only_selects else set()
    return replace(
        policy_set, others=tuple(names), selecting_others=frozenset(selecting), rules=frozenset(names)
    ), decisions


def probability_bounds(
    action: FittedAction, index: int, examples: Examples, comparison: Comparison
) -> ProbabilityBounds | None:
    """Find how far the out-of-fold probabilities of the action with this `index` can be trusted, if it has any."""
    rows = subsample(_ASSESSED_ROWS_AT_ONCE, np.flatnonzero(comparison.folds.is_held_out))
    if action.costs.label_fixes_gain:
        prices = take(examples.prices, rows)
        probability = probability_behind(Scores.in_money(comparison.choice.expected_gain[index, rows]), prices)
        probability[gain_if_positive(prices) == gain_if_negative(prices)] = np.nan
    elif action.has_probability:
        probability = _probabilities(
            comparison.folds.take(rows), action, comparison.fold_scorers[index], examples.take(rows)
        )
    else:
        return None
    is_known = ~np.isnan(probability) & (examples.weight[rows] > 0)
    rows = rows[is_known]
    return (
        ProbabilityBounds.learned(probability[is_known], examples.event[rows], examples.weight[rows])
        if len(rows)
        else None
    )


def outcome_bands(action: FittedAction, index: int, examples: Examples, comparison: Comparison | None) -> OutcomeBands:
    """Band the outcomes by the expected gain of the action with this `index`: out of fold, if there were folds."""
    has_weight = examples.weight > 0
    if comparison and (has_weight & comparison.folds.is_held_out).any():
        rows = subsample(_BANDED_ROWS, np.flatnonzero(has_weight & comparison.folds.is_held_out))
        expected_gain = comparison.choice.expected_gain[index, rows]
    else:
        rows = subsample(_BANDED_ROWS, np.flatnonzero(has_weight))
        expected_gain = examples.take(rows).map_batches(lambda batch, _: action.scores(batch).expected_gain)
    event, money = examples.event[rows], examples.gain[rows] - expected_gain
    if examples.effects:  # An experiment's gains are far noisier than its outcomes.
        money = examples.effects.amount[rows] - np.where(event, examples.prices.fn[rows], examples.prices.tn[rows])
    return OutcomeBands.learned(expected_gain, money, event, examples.weight[rows])


def _probabilities(folds: Folds, action: FittedAction, scorers: list[Scorer], examples: Examples) -> Array:
    """Predict each row's probability out of fold. It is NaN in a fold that chose a method with no probability."""

    def in_fold(fold: int, batch: ModelInput) -> Array:
        probability = action.replace(scorer=scorers[fold]).scores(batch).probability
        return np.full(len(batch), np.nan) if probability is None else probability

    return folds.out_of_fold(in_fold, examples)
