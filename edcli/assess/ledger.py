"""Adding up what each policy earns over a stream of rows."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edcli.assess.bootstrap import BUCKETS, Interval, Resampling, buckets_of, effective_count
from edcli.assess.evidence import Evidence, StakeMeter
from edcli.assess.policies import RANDOM, STANDARD_POLICIES, ConfusionCell, Policy, RegretTable, is_real
from edcli.dataset.outcomes import Outcomes
from edcli.numerics.arrays import Array

# Whether the model acted and whether that was right, in the order shown.
_CONFUSION_KINDS = ((True, True), (True, False), (False, False), (False, True))


class Ledger:
    def __init__(self, seed: int, other_policies: Sequence[str] = ()) -> None:
        self._names = (*STANDARD_POLICIES, *other_policies)
        self._seed = seed
        self.rows = 0
        self._rows_by_bucket, self._weight_by_bucket = np.zeros(BUCKETS), np.zeros(BUCKETS)
        self._profit_by_bucket = {name: np.zeros(BUCKETS) for name in self._names}
        self._acted = dict.fromkeys(self._names, 0.0)
        self._is_weighted = False
        # The weight, the events and the spend of each policy's actions.
        self._acted_sums, self._has_spend = {name: np.zeros(3) for name in self._names}, False
        # The pairs of policies of which the first acts on some row that the second passes over.
        self._acts_alone: set[tuple[str, str]] = set()
        self._idle_cost = 0.0
        self._stakes, self._has_groups = StakeMeter(), False
        # One group shows no spread between groups, so while there is only one, its rows are drawn one by one.
        self._within_group: Ledger | None = None
        # Both are indexed by [acted, right].
        self._confusion_rows, self._confusion_stakes = np.zeros((2, 2), int), np.zeros((2, 2))

    @property
    def weight(self) -> float:
        return float(self._weight_by_bucket.sum())

    def add(self, outcomes: Outcomes, decisions: Mapping[str, Array], group: Array | None = None) -> Array:
        """Gives each row's bucket. `decisions` has a mask for "model" and for each other policy.

        Where a limit parts a row's copies, the mask is of shares from 0 to 1.
        """
        rows, hindsight = len(outcomes), outcomes.is_gaining
        bucket = buckets_of(np.arange(self.rows, self.rows + rows) if group is None else group, self._seed)
        real_policies = {**decisions, "all": np.ones(rows, bool), "none": np.zeros(rows, bool)}
        weighted_gain = outcomes.gain * outcomes.weight
        spend = np.zeros(rows) if outcomes.spend is None else outcomes.spend
        per_action = np.array([outcomes.weight, outcomes.weight * outcomes.event, outcomes.weight * spend])
        self._is_weighted |= bool((outcomes.weight != 1).any())
        self._has_spend |= outcomes.spend is not None
        for name, acted in {**real_policies, "hindsight": hindsight}.items():
            self._profit_by_bucket[name] += np.bincount(bucket, weighted_gain * acted, BUCKETS)
            self._acted[name] += float(acted.sum() if name == RANDOM else np.count_nonzero(acted))
            self._acted_sums[name] += per_action @ acted
        self._note_differences(real_policies, counts=outcomes.weight > 0)
        self._rows_by_bucket += np.bincount(bucket, None, BUCKETS)
        self._weight_by_bucket += np.bincount(bucket, outcomes.weight, BUCKETS)
        self._idle_cost += float(outcomes.idle_cost @ outcomes.weight)
        self._stakes.add(weighted_gain, bucket)
        self._has_groups |= group is not None
        self._add_confusion(decisions["model"], hindsight, np.abs(weighted_gain))
        self.rows += rows
        if self._has_groups and np.count_nonzero(self._rows_by_bucket) == 1:
            self._within_group = self._within_group or Ledger(self._seed, self._names[len(STANDARD_POLICIES) :])
            return self._within_group.add(outcomes, decisions)
        self._within_group = None
        return bucket

    def _note_differences(self, decisions: Mapping[str, Array], counts: Array) -> None:
        for first, second in itertools.permutations(decisions, 2):
            if (first, second) not in self._acts_alone and ((decisions[first] > decisions[second]) & counts).any():
                self._acts_alone.add((first, second))

    def _add_confusion(self, acted: Array, hindsight: Array, stakes: Array) -> None:
        is_acted = acted > 0
        cell = 2 * is_acted + (is_acted == hindsight)
        self._confusion_rows += np.bincount(cell, None, 4).reshape(2, 2)
        self._confusion_stakes[1] += np.bincount(hindsight, stakes * acted, 2)
        self._confusion_stakes[0] += np.bincount(~hindsight, stakes * (1 - acted), 2)

    def evidence(self) -> Evidence:
        groups = effective_count(self._rows_by_bucket) if self._has_groups else None
        return self._stakes.result(self._rows_by_bucket, groups)

    def table(self, whole: Evidence | None = None, over_limits: Collection[str] | None = None) -> RegretTable:
        """For a part of a file, `whole` is the file's evidence, which tells how large an unseen row could be.

        `over_limits` is None where there are no limits.
        """
        if self._within_group:
            table = self._within_group.table(over_limits=over_limits)
            return replace(table, evidence=replace(table.evidence, groups=1))
        evidence = self.evidence()
        profits = {name: float(by_bucket.sum()) for name, by_bucket in self._profit_by_bucket.items()}
        if over_limits is not None and "all" not in over_limits:  # Then the two are one.
            del profits[RANDOM]
        # In a tie, the first of these is the best.
        best = max((name for name in profits if is_real(name, over_limits or ())), key=profits.__getitem__)
        best_constant = max(("none", "all"), key=profits.__getitem__)
        constant_cost = self._idle_cost - profits[best_constant]
        # Rounding must not turn a cost of exactly 0 into a tiny divisor.
        has_savings = constant_cost > 1e-12 * abs(self._idle_cost)
        weight = self.weight or 1
        resampling = Resampling(self._rows_by_bucket, self._seed)
        weight_errors, *profit_errors = resampling.errors(
            np.array([self._weight_by_bucket, *map(self._profit_by_bucket.get, profits)])
        )
        errors = dict(zip(profits, profit_errors, strict=True))

        def lead_interval(first: str, second: str, is_per_weight: bool = False) -> Interval:
            lead, lead_errors = profits[first] - profits[second], errors[first] - errors[second]
            if np.array_equal(self._profit_by_bucket[first], self._profit_by_bucket[second]):
                lead_errors = np.zeros_like(lead_errors)  # Rounding may differ between the two.
            rise, fall = (self._unseen_lead(*pair, whole or evidence) for pair in ((first, second), (second, first)))
            if not is_per_weight:
                return resampling.interval(lead, lead_errors, rise, fall)
            low, high = resampling.interval(lead, lead_errors - lead / weight * weight_errors, rise, fall)
            return low / weight, high / weight

        def policy(name: str) -> Policy:
            profit, (acted_weight, events, spend) = profits[name], self._acted_sums[name].tolist()
            return Policy(
                name=name,
                acted=int(self._acted[name] + 1e-6),
                weighted_acted=acted_weight,
                response_rate=events / acted_weight if acted_weight else None,
                spend=spend if self._has_spend else None,
                is_within_limits=name not in (over_limits or ()),
                profit=profit,
                lead=profits["model"] - profit,
                lead_interval=lead_interval("model", name),
                profit_interval=lead_interval(name, "none"),
                cost=self._idle_cost - profit,
                risk=(profits["hindsight"] - profit) / weight,
                savings=(profit - profits[best_constant]) / constant_cost if has_savings else None,
                regret=(profits[best] - profit) / weight,
                regret_interval=lead_interval(best, name, is_per_weight=True),
            )

        return RegretTable(
            rows=self.rows,
            weight=self.weight,
            policies={name: policy(name) for name in profits},
            best=best,
            is_weighted=self._is_weighted,
            is_limited=over_limits is not None,
            confusion=[self._confusion_cell(acted, right) for acted, right in _CONFUSION_KINDS],
            evidence=evidence,
        )

    def _unseen_lead(self, first: str, second: str, evidence: Evidence) -> float:
        """The most that one more row could add to the first policy's lead over the second."""

        def acts_alone(policy: str, other: str, hindsight_as: str) -> bool:
            return tuple(hindsight_as if name == "hindsight" else name for name in (policy, other)) in self._acts_alone

        takes_a_gain = acts_alone(first, second, hindsight_as="all")
        avoids_a_loss = acts_alone(second, first, hindsight_as="none")
        return max(evidence.gaining.telling_stake * takes_a_gain, evidence.losing.telling_stake * avoids_a_loss)

    def _confusion_cell(self, acted: bool, right: bool) -> ConfusionCell:
        cell = int(acted), int(right)
        return ConfusionCell(acted, right, int(self._confusion_rows[cell]), float(self._confusion_stakes[cell]))
