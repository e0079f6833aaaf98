"""Adding up what each policy earns over a stream of rows."""

from collections.abc import Mapping, Sequence

import numpy as np

from edcli.assess.bootstrap import BUCKETS, Resampling, buckets_of, percentile_interval
from edcli.assess.policies import STANDARD_POLICIES, ConfusionCell, Policy, RegretTable
from edcli.dataset.outcomes import Outcomes
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide

# Whether the model acted and whether that was right, in the order shown.
_CONFUSION_KINDS = ((True, True), (True, False), (False, False), (False, True))


class Ledger:
    def __init__(self, seed: int, other_policies: Sequence[str] = ()) -> None:
        names = (*STANDARD_POLICIES, *other_policies)
        self._seed = seed
        self.rows = 0
        self._rows_by_bucket, self._weight_by_bucket = np.zeros(BUCKETS), np.zeros(BUCKETS)
        self._profit_by_bucket = {name: np.zeros(BUCKETS) for name in names}
        self._acted = dict.fromkeys(names, 0)
        self._idle_cost = 0.0
        # Both are indexed by [acted, right].
        self._confusion_rows, self._confusion_stakes = np.zeros((2, 2), int), np.zeros((2, 2))

    @property
    def weight(self) -> float:
        return float(self._weight_by_bucket.sum())

    def add(self, outcomes: Outcomes, decisions: Mapping[str, Array], group: Array | None = None) -> None:
        """`decisions` has a mask for "model" and for each other policy. Rows of one group are drawn together."""
        rows = len(outcomes)
        bucket = buckets_of(np.arange(self.rows, self.rows + rows) if group is None else group, self._seed)
        hindsight = decide(outcomes.gain)
        unlearned = {"all": np.ones(rows, bool), "none": np.zeros(rows, bool), "hindsight": hindsight}
        weighted_gain = outcomes.gain * outcomes.weight
        for name, acted in {**decisions, **unlearned}.items():
            self._profit_by_bucket[name] += np.bincount(bucket, weighted_gain * acted, BUCKETS)
            self._acted[name] += int(np.count_nonzero(acted))
        self._rows_by_bucket += np.bincount(bucket, None, BUCKETS)
        self._weight_by_bucket += np.bincount(bucket, outcomes.weight, BUCKETS)
        self._idle_cost += float(outcomes.idle_cost @ outcomes.weight)
        self._add_confusion(decisions["model"], hindsight, np.abs(weighted_gain))
        self.rows += rows

    def _add_confusion(self, acted: Array, hindsight: Array, stakes: Array) -> None:
        cell = 2 * acted + (acted == hindsight)
        self._confusion_rows += np.bincount(cell, None, 4).reshape(2, 2)
        self._confusion_stakes += np.bincount(cell, stakes, 4).reshape(2, 2)

    def table(self) -> RegretTable:
        profits = {name: float(by_bucket.sum()) for name, by_bucket in self._profit_by_bucket.items()}
        # In a tie, the first of these is the best.
        best = max((name for name in profits if name != "hindsight"), key=profits.__getitem__)
        best_constant = max(("none", "all"), key=profits.__getitem__)
        constant_cost = self._idle_cost - profits[best_constant]
        # Rounding must not turn a cost of exactly 0 into a tiny divisor.
        has_savings = constant_cost > 1e-12 * abs(self._idle_cost)
        weight = self.weight or 1

        resampling = Resampling(self._rows_by_bucket, self._seed)
        drawn_profits = {name: resampling.totals(by_bucket) for name, by_bucket in self._profit_by_bucket.items()}
        drawn_weight = np.maximum(resampling.totals(self._weight_by_bucket), 1e-300)
        policies = {
            name: Policy(
                name=name,
                acted=self._acted[name],
                profit=profit,
                profit_interval=percentile_interval(drawn_profits[name]),
                cost=self._idle_cost - profit,
                risk=(profits["hindsight"] - profit) / weight,
                savings=(profit - profits[best_constant]) / constant_cost if has_savings else None,
                regret=(profits[best] - profit) / weight,
                regret_interval=percentile_interval((drawn_profits[best] - drawn_profits[name]) / drawn_weight),
            )
            for name, profit in profits.items()
        }
        return RegretTable(
            rows=self.rows,
            weight=self.weight,
            policies=policies,
            best=best,
            best_constant=best_constant,
            lead_interval=percentile_interval(drawn_profits["model"] - drawn_profits[best_constant]),
            confusion=[self._confusion_cell(acted, right) for acted, right in _CONFUSION_KINDS],
        )

    def _confusion_cell(self, acted: bool, right: bool) -> ConfusionCell:
        cell = int(acted), int(right)
        return ConfusionCell(acted, right, int(self._confusion_rows[cell]), float(self._confusion_stakes[cell]))
