"""The assessment of a model's decisions, which `fit` and `evaluate` share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edcli.assess.curves import CurveMeter, ProfitCurve
from edcli.assess.gamma_curve import GammaCurve, GammaMeter
from edcli.assess.ledger import Ledger
from edcli.assess.policies import RegretTable
from edcli.assess.verdict import Verdict, verdict_on
from edcli.costs.forms import Costs
from edcli.dataset.outcomes import Outcomes
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.numerics.target import Target
from edcli.scoring.limits import Limits
from edcli.scoring.scores import Scores
from edcli.training.registry import open_learners


@dataclass(frozen=True)
class PolicyInForce:
    new_costs: Costs | None = None  # Where the model was fitted at others.
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True, kw_only=True)
class Assessment:
    costs: Costs
    policy: PolicyInForce
    table: RegretTable
    curve: ProfitCurve
    gamma_curve: GammaCurve | None  # Only for a constant gamma other than 0, and no limits.
    surrogate_risk: float | None
    verdict: Verdict


class Assessor:
    def __init__(
        self, model: FittedModel, other_policies: Sequence[str] = (), policy: PolicyInForce | None = None
    ) -> None:
        self._model, self._policy = model, policy or PolicyInForce()
        self._costs = self._policy.new_costs or model.costs
        self._loss = None if self._policy.new_costs else model.loss  # At new costs, the scores are in money.
        self.ledger = Ledger(model.settings.seed, other_policies)
        self._curve = CurveMeter()
        gamma = None if self._policy.limits else self._costs.constant_gamma
        self._gamma_curve = GammaMeter(gamma, is_share=model.costs.form == "label") if gamma else None
        self._surrogate_loss = 0.0

    def add(
        self, scores: Scores, outcomes: Outcomes, decisions: Mapping[str, Array], group: Array | None = None
    ) -> None:
        """`decisions` are as `Ledger.add` takes them."""
        self._curve.add(scores, outcomes, bucket=self.ledger.add(outcomes, decisions, group))
        if self._gamma_curve:
            self._gamma_curve.add(scores, outcomes)
        if loss := self._loss:
            target = Target.of_sides(loss, outcomes.is_gaining, outcomes.weight * np.abs(outcomes.gain))
            self._surrogate_loss += target.total_loss(scores.score)

    def result(self, only_decision: bool | None = None, over_limits: Collection[str] = ()) -> Assessment:
        """`only_decision` is the saved model's, if it is known to have just one."""
        model, is_limited = self._model, bool(self._policy.limits)
        table = self.ledger.table(over_limits=over_limits if is_limited else None)
        curve = self._curve.result(table.evidence)
        if is_limited:
            share, profit = table["model"].weighted_acted / table.weight, table["model"].profit
            curve = replace(curve, chosen=replace(curve.chosen, share=share, profit=profit))
        return Assessment(
            costs=self._costs,
            policy=self._policy,
            table=table,
            curve=curve,
            gamma_curve=self._gamma_curve.result() if self._gamma_curve else None,
            surrogate_risk=self._surrogate_loss / table.weight if self._loss else None,
            verdict=verdict_on(
                table, only_decision, model.is_linear_hinge, is_automatic=len(open_learners(model.settings)) > 1
            ),
        )
