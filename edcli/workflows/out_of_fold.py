"""What a new model, and each recipe that was tried, earns on the rows that its folds held out."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edcli.assess.ledger import Ledger
from edcli.assess.policies import Lineup, Policy
from edcli.dataset.outcomes import Outcomes
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.training.comparison import Comparison
from edcli.training.settings import Recipe
from edcli.workflows.assessment import Assessment, Assessor
from edcli.workflows.experiment_checks import Design
from edcli.workflows.likeness import Likeness

_ASSESSED_ROWS_AT_ONCE = 200_000


@dataclass(frozen=True)
class LeaderboardEntry:
    recipe: Recipe
    penalty: float | None
    share: float
    policy: Policy


@dataclass(frozen=True, kw_only=True)
class OutOfFold:
    folds: int
    is_forward: bool
    assessment: Assessment
    leaderboard: list[LeaderboardEntry]  # The most profitable first.


@dataclass(frozen=True, eq=False)
class FoldJudge:
    model: FittedModel
    lineup: Lineup
    comparison: Comparison
    outcomes: Outcomes
    likeness: Likeness

    def result(self, design: Design | None, only_action: int | None, log: Log) -> OutOfFold:
        comparison = self.comparison
        if (sample_rows := len(comparison.sample_rows)) < len(self.outcomes):
            log.note(f"Validation trained on a sample of {sample_rows:,} rows; the model was refitted on all.")
        assessor = Assessor(self.model, self.lineup)
        held_out = np.flatnonzero(comparison.folds.is_held_out)
        for rows in np.array_split(held_out, math.ceil(len(held_out) / _ASSESSED_ROWS_AT_ONCE)):
            choice = comparison.choice.take(rows)
            assessor.add(choice, self.outcomes.take(rows), {"model": choice.decisions}, self.likeness.group_of(rows))
        assessment = assessor.result(design, only_action)
        if caveat := assessment.table.evidence.caveat():
            log.warn(caveat)
        policies = self._of_contenders() if len(comparison.contenders) > 1 else [assessment.table["model"]]
        entries = [
            LeaderboardEntry(contender.recipe, contender.penalty, share, policy)
            for contender, share, policy in zip(comparison.contenders, comparison.shares, policies, strict=True)
        ]
        return OutOfFold(
            folds=comparison.folds.count,
            is_forward=comparison.folds.is_forward,
            assessment=assessment,
            leaderboard=sorted(entries, key=lambda entry: -entry.policy.profit),
        )

    def _of_contenders(self) -> list[Policy]:
        """What each earns on the sample that it was validated on."""
        comparison = self.comparison
        is_held_out = comparison.folds.take(comparison.sample_rows).is_held_out
        rows = comparison.sample_rows[is_held_out]
        outcomes = replace(self.outcomes.take(rows), weight=comparison.sample_weight[is_held_out])
        decisions = {each.recipe.name: each.choice.take(is_held_out).decisions for each in comparison.contenders}
        ledger = Ledger(self.model.settings.seed, replace(self.lineup, others=tuple(decisions)))
        of_model = {"model": comparison.choice.take(rows).decisions}
        ledger.add(outcomes, decisions | of_model, self.likeness.group_of(rows))
        table = ledger.table()
        return [table[name] for name in decisions]
