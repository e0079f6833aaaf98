"""`evaluate --truth`: a model's true regrets, on simulated rows whose conditional gains and stakes are known.

The lemmas and theorems are those of the paper, as in `theory.py`.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array
from edcli.batches import Batch
from edcli.costs.spec import ActionSet
from edcli.data.columns import TRUTH_COLUMNS
from edcli.data.outcomes import Outcomes
from edcli.errors import DataError
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.table import Table
from edcli.models.scores import Choice
from edcli.solver.losses import Loss
from edcli.theory import Assumptions, bounds_for, lower_hull, profile_of, refusing_extreme_constants, spread_bound

# The total gain may differ from the total true gain by this many standard errors.
_MOST_STANDARD_ERRORS = 5


@dataclass(frozen=True, eq=False)
class TrueValues(Batch):
    """The true gains and stakes of some rows."""

    gain: Array  # (actions, rows)
    stake: Array | None  # (rows,). Only the bounds use it, and they are for a single action.


class TruthReader:
    """Reads the true values: `true_gain_NAME` for each action, or else `true_gain` for a single action."""

    def __init__(self, action_set: ActionSet, table: Table) -> None:
        gain, stake = TRUTH_COLUMNS
        named_columns = [f"{gain}_{action}" for action in action_set.names.actions]
        is_plain = len(action_set) == 1 and table.get(named_columns[0]) is None
        self._gain_columns = [table.find(name, "--truth") for name in ([gain] if is_plain else named_columns)]
        self.stake_column = table.find(stake, "--truth") if is_plain and not action_set.treatment else None
        self.needs = ColumnNeeds.of(numbers=filter(None, [*self._gain_columns, self.stake_column]))
        self._residual, self._squared_residual = np.zeros((2, len(action_set)))

    def read(self, cells: Cells) -> TrueValues:
        gain = np.array([cells.numbers(column) for column in self._gain_columns])
        if self.stake_column is None:
            cells.fault(np.isnan(gain).any(axis=0), lambda _: "a true gain has no value")
            return TrueValues(gain, None)
        stake = cells.numbers(self.stake_column)
        is_possible = np.abs(gain[0]) <= stake * (1 + 1e-6) + 1e-6
        cells.fault(~is_possible, lambda _: "true_stake must be at least the size of true_gain")
        return TrueValues(gain, stake)

    def compare(self, truth: TrueValues, outcomes: Outcomes) -> None:
        """Add up how far the realised gains lie from the true ones, for `report`."""
        residual = outcomes.weight * (outcomes.gain - truth.gain)
        if outcomes.is_unknown is not None:
            residual *= ~outcomes.is_unknown
        self._residual += residual.sum(axis=1)
        self._squared_residual += np.square(residual).sum(axis=1)

    def check(self) -> None:
        """Stop if the realised gains lie further from the true ones than noise would explain."""
        if (self._residual**2 > _MOST_STANDARD_ERRORS**2 * self._squared_residual).any():
            raise DataError(
                "true_gain does not match the gains under the model's costs. "
                "Simulate with the gamma that the model has."
            )


class TrueBound(NamedTuple):
    """A bound on the true regret."""

    regret: float  # At the true surrogate regret.
    source: str
    assumption: str | None  # What the user assumed for it.


@dataclass(frozen=True)
class Truth:
    """A model's true figures, per row unless stated. The fields are keys of the JSON."""

    regret: float
    profit: float  # The decisions' expected profit, in total.
    surrogate_regret: float | None
    bounds: dict[str, TrueBound]  # `exact` first. Empty without a loss.
    gain_error_l1: float
    gain_error_l2: float


class TruthMeter:
    """Adds up the `Truth`. Without a loss, it has no surrogate regret and no bounds."""

    def __init__(self, loss: Loss | None, assumed: Assumptions | None = None) -> None:
        self._loss, self._assumed = loss, assumed or Assumptions()
        self._weight = 0.0
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._hull_regrets, self._hull_rhos = np.zeros(1), np.zeros(1)  # The corners of Theorem 1's ψ.
        self._spread = 0.0

    def add(self, true_gain: Array, true_stake: Array | None, weight: Array, choice: Choice, acted: Array) -> None:
        """Add some rows. `true_gain` and `acted` have shape (actions, rows). A loss needs one action, and a stake."""
        best_gain, earned = true_gain.max(axis=0, initial=0), (acted * true_gain).sum(axis=0)
        error = choice.expected_gain - true_gain
        per_row = {
            "regret": best_gain - earned,  # Lemma 1.
            "profit": earned,
            "absolute error": np.abs(error).sum(axis=0),
            "squared error": np.square(error).sum(axis=0),
        }
        if self._loss and true_stake is not None:
            per_row |= self._add_surrogate(self._loss, true_gain[0], true_stake, choice.score[0])
        self._weight += float(weight.sum())
        for name, values in per_row.items():
            self._totals[name] += float(weight @ values)

    def _add_surrogate(self, loss: Loss, true_gain: Array, true_stake: Array, score: Array) -> dict[str, Array]:
        """Add some rows to the hull and the spread, and return each row's stake and surrogate regret."""
        size = np.abs(true_gain)
        stake = np.maximum(true_stake, size)
        theta = size / np.maximum(stake, 1e-300)
        stake_for, stake_against = (stake + true_gain) / 2, (stake - true_gain) / 2
        risk = stake_for * loss.value(score) + stake_against * loss.value(-score)
        # The hull of all rows is the hull of the hull so far and these.
        self._hull_regrets, self._hull_rhos = lower_hull(
            np.append(self._hull_regrets, size), np.append(self._hull_rhos, stake * loss.psi(theta))
        )
        self._spread = max(self._spread, float((stake - size).max(initial=0)))
        return {"stake": stake, "surrogate regret": np.maximum(risk - stake * loss.best_risk(theta), 0)}  # Lemma 3.

    def result(self) -> Truth:
        means = {name: total / self._weight for name, total in self._totals.items()}
        rho = means.get("surrogate regret")
        bounds = {} if self._loss is None or rho is None else self._bounds(self._loss, rho, means["stake"])
        errors = means["absolute error"], means["squared error"] ** 0.5
        return Truth(means["regret"], self._totals["profit"], rho, bounds, *errors)

    def _bounds(self, loss: Loss, rho: float, mean_stake: float) -> dict[str, TrueBound]:
        """Work out each bound at the surrogate regret `rho`. An assumed one replaces a measured one of its name."""
        profile = profile_of(loss)
        measured = bounds_for(profile, Assumptions(mean_stake=mean_stake or None))
        if loss.s == 2:
            measured.append(spread_bound(loss.c, self._spread, assumption=""))
        bounds = {"exact": TrueBound(float(np.interp(rho, self._hull_rhos, self._hull_regrets)), "Theorem 1", None)}
        bounds |= {bound.name: TrueBound(bound.at(rho), bound.source, None) for bound in measured}
        with refusing_extreme_constants():
            assumed = [bound for bound in bounds_for(profile, self._assumed) if bound.assumption != "none"]
            # Where two flags give bounds of one name, the tighter comes last, and stays.
            for bound in sorted(assumed, key=lambda bound: -bound.at(rho)):
                bounds[bound.name] = TrueBound(bound.at(rho), bound.source, bound.assumption)
        return bounds
