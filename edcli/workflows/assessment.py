"""The assessment of a model's decisions, which `fit` and `evaluate` share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edcli.assess.curves import CurveMeter, ProfitCurve
from edcli.assess.effects import AverageEffect, EffectMeter
from edcli.assess.gamma_curve import GammaCurve, GammaMeter
from edcli.assess.ledger import Ledger, OverLimits
from edcli.assess.policies import Lineup, RegretTable
from edcli.assess.verdict import Verdict, verdict_on
from edcli.costs.menu import Menu
from edcli.dataset.outcomes import Outcomes
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.numerics.target import Target
from edcli.scoring.decide import Choice, of_action
from edcli.scoring.limits import Limits
from edcli.scoring.scores import Scores
from edcli.training.registry import open_learners
from edcli.workflows.experiment_checks import Design


@dataclass(frozen=True)
class PolicyInForce:
    new_costs: Menu | None = None  # Where the model was fitted at others.
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True, kw_only=True)
class Assessment:
    menu: Menu
    policy: PolicyInForce
    table: RegretTable
    curve: ProfitCurve
    gamma_curve: GammaCurve | None  # Only for one action, a constant gamma other than 0, and no limits.
    surrogate_risk: float | None  # Summed over the actions.
    design: Design | None  # This and the effects are an experiment's.
    effects: list[AverageEffect]
    verdict: Verdict


class Assessor:
    def __init__(self, model: FittedModel, lineup: Lineup, policy: PolicyInForce | None = None) -> None:
        self._model, self._policy = model, policy or PolicyInForce()
        self._menu = menu = self._policy.new_costs or model.menu
        self._loss = None if self._policy.new_costs else model.loss  # At new costs, the scores are in money.
        self.ledger = Ledger(model.settings.seed, lineup)
        self._curve = CurveMeter()
        gamma = None if self._policy.limits or len(menu) > 1 else menu.first.constant_gamma
        self._gamma_curve = GammaMeter(gamma, is_share=menu.first.form == "label") if gamma else None
        self._effects = EffectMeter(len(menu), model.settings.seed)
        self._surrogate_loss = 0.0

    def add(self, choice: Choice, outcomes: Outcomes, decisions: Mapping[str, Array], group: Array | None) -> None:
        """`decisions` are as `Ledger.add` takes them."""
        bucket = self.ledger.add(outcomes, decisions, group)
        # The scores of different actions can only be compared in money.
        best = choice.of_best if len(self._menu) == 1 else Scores.in_money(choice.of_best.expected_gain)
        gain = of_action(outcomes.gain, choice.best)
        self._curve.add(best, gain, outcomes.weight, bucket)
        if self._gamma_curve:
            self._gamma_curve.add(best, gain, outcomes.weight)
        if outcomes.causal:
            self._effects.add(outcomes, outcomes.causal, bucket)
        for action, score, gain in zip(self._model.actions, choice.score, outcomes.gain, strict=True):
            if self._loss and action.loss:
                target = Target.of_sides(self._loss, gain > 0, outcomes.weight * np.abs(gain))
                self._surrogate_loss += target.total_loss(score)

    def result(
        self, design: Design | None, only_action: int | None = None, over_limits: OverLimits | None = None
    ) -> Assessment:
        """`only_action` is the saved model's, if it is known to have just one."""
        model, table = self._model, self.ledger.table(over_limits)
        curve = self._curve.result(table.evidence)
        if table.is_limited:
            share, profit = table["model"].weighted_acted / table.weight, table["model"].profit
            curve = replace(curve, chosen=replace(curve.chosen, share=share, profit=profit))
        return Assessment(
            menu=self._menu,
            policy=self._policy,
            table=table,
            curve=curve,
            gamma_curve=self._gamma_curve.result() if self._gamma_curve else None,
            surrogate_risk=self._surrogate_loss / table.weight if self._loss else None,
            design=design,
            effects=self._effects.result() if design else [],
            verdict=verdict_on(
                table, only_action, model.is_linear_hinge, is_automatic=len(open_learners(model.settings)) > 1
            ),
        )
