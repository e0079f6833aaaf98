"""The assessment that `fit` and `evaluate` share."""

from dataclasses import dataclass

from edcli.assess.curves import CurveMeter, Curves
from edcli.assess.policies import Ledger, RegretTable
from edcli.assess.verdict import Verdict, verdict
from edcli.data.expression import parse
from edcli.learners.scorers import Scores
from edcli.learners.settings import Recipe
from edcli.model.model import Model
from edcli.numerics.arrays import Array


@dataclass(frozen=True)
class Assessment:
    table: RegretTable
    curves: Curves
    surrogate_risk: float | None
    verdict: Verdict


def is_linear_hinge(model: Model) -> bool:
    return model.recipe == Recipe("surrogate", "linear", "hinge")


class Assessor:
    def __init__(self, model: Model, others: tuple[str, ...] = ()) -> None:
        self._model, self.ledger = model, Ledger(model.settings.seed, others)
        self._curves = CurveMeter(parse(model.costs.gamma or "0").constant, model.costs.form == "label")
        self._loss = 0.0

    def add(
        self,
        scores: Scores,
        gain: Array,
        weight: Array,
        idle_cost: Array,
        others: list[Array],
        group: Array | None = None,
    ) -> None:
        self.ledger.add(gain, weight, idle_cost, [scores.score > 0, *others], group)
        self._curves.add(scores.score, scores.gain, gain, weight)
        if loss := self._model.loss:
            self._loss += float((weight * abs(gain)) @ loss.value(scores.score * (2 * (gain > 0) - 1)))

    def result(self) -> Assessment:
        table, model = self.ledger.table(), self._model
        judged = verdict(table, is_linear_hinge(model), len(model.settings.learners) > 1)
        return Assessment(table, self._curves.result(), self._loss / table.weight if model.loss else None, judged)
