"""Adding up what each policy earns over a stream of rows."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from edcli.assess.accounts import Account, Earnings
from edcli.assess.bootstrap import BUCKETS, Interval, Resampling, buckets_of, effective_count
from edcli.assess.confusion import ConfusionMeter
from edcli.assess.evidence import Evidence, StakeMeter
from edcli.assess.policies import RANDOM, Lineup, Policy, RegretTable, is_real, savings
from edcli.dataset.outcomes import Outcomes
from edcli.numerics.arrays import Array
from edcli.scoring.decide import Choice

# For a policy, the mask of the actions with which it would go over the limits. Those that it does not take are no
# matter.
OverLimits = Mapping[str, Array]


class Ledger:
    def __init__(self, seed: int, lineup: Lineup | None = None) -> None:
        self._seed, self._lineup = seed, lineup or Lineup()
        self.rows = 0
        self._rows_by_bucket, self._weight_by_bucket = np.zeros(BUCKETS), np.zeros(BUCKETS)
        actions, policies = len(self._lineup.names.actions), self._lineup.policies
        self._accounts = {
            name: Account(actions, self._lineup.is_open(name), counts_shares=name == RANDOM) for name in policies
        }
        self._is_weighted = self._has_spend = self._has_groups = False
        # For each pair of policies, the actions that the first gives to some row, and the second does not.
        real_policies = [name for name in policies if name != "hindsight"]
        self._acts_alone = {pair: np.zeros(actions, bool) for pair in itertools.permutations(real_policies, 2)}
        self._idle_cost = 0.0
        self._stakes, self._confusion = StakeMeter(), ConfusionMeter()
        # One group shows no spread between groups, so while there is only one, its rows are drawn one by one.
        self._within_group: Ledger | None = None

    @property
    def weight(self) -> float:
        return float(self._weight_by_bucket.sum())

    def add(self, outcomes: Outcomes, decisions: Mapping[str, Array], group: Array | None = None) -> Array:
        """Gives each row's bucket. `decisions` has a mask of shape (actions, rows) for "model" and each other policy.

        Where a limit parts a row's copies, the mask is of shares from 0 to 1.
        """
        rows, shape = len(outcomes), outcomes.gain.shape
        bucket = buckets_of(np.arange(self.rows, self.rows + rows) if group is None else group, self._seed)
        acted = {**decisions, "all": np.ones(shape, bool), "none": np.zeros(shape, bool)}
        if not self._lineup.is_caused:
            acted["hindsight"] = Choice(outcomes.gain, outcomes.gain).decisions
            self._confusion.add(decisions["model"], outcomes)
        for name, account in self._accounts.items():
            account.add(acted[name], outcomes, bucket)
        counts = outcomes.weight > 0
        for (first, second), actions in self._acts_alone.items():
            if not actions.all():
                actions |= ((acted[first] > acted[second]) & counts).any(axis=1)
        self._is_weighted |= bool((outcomes.weight != 1).any())
        self._has_spend |= outcomes.spend is not None
        self._has_groups |= group is not None
        self._rows_by_bucket += np.bincount(bucket, None, BUCKETS)
        self._weight_by_bucket += np.bincount(bucket, outcomes.weight, BUCKETS)
        self._idle_cost += float(outcomes.idle_cost @ outcomes.weight)
        self._stakes.add(outcomes.gain * outcomes.weight, bucket)
        self.rows += rows
        if self._has_groups and np.count_nonzero(self._rows_by_bucket) == 1:
            self._within_group = self._within_group or Ledger(self._seed, self._lineup)
            return self._within_group.add(outcomes, decisions)
        self._within_group = None
        return bucket

    def evidence(self) -> Evidence:
        groups = effective_count(self._rows_by_bucket) if self._has_groups else None
        return replace(self._stakes.result(self._rows_by_bucket, groups), is_caused=self._lineup.is_caused)

    def table(self, over_limits: OverLimits | None = None) -> RegretTable:
        """`over_limits` is None where there are no limits."""
        of_rules = {name: actions for name, actions in (over_limits or {}).items() if name != "all"}
        takes = {name: account.best_actions(of_rules.get(name)) for name, account in self._accounts.items()}
        if over_limits is None:
            return self._table(takes, None, None)
        over = [name for name, actions in over_limits.items() if (actions & takes[name]).any()]
        if "all" not in over:  # Then the two are one.
            del takes[RANDOM]
        return self._table(takes, over, None)

    def part_of(self, whole: RegretTable) -> RegretTable:
        """For some of a file's rows. Each policy takes the actions that it does in the whole, so the parts add up."""
        actions = np.arange(len(self._lineup.names.actions))
        takes = {
            name: actions >= 0 if policy.only_action is None else actions == policy.only_action
            for name, policy in whole.policies.items()
        }
        return self._table(takes, whole.over_limits if whole.is_limited else None, whole.evidence)

    def _table(self, takes: dict[str, Array], over: Collection[str] | None, whole: Evidence | None) -> RegretTable:
        """`whole` is the evidence of the whole file, which tells how large an unseen row could be."""
        if self._within_group:
            table = self._within_group._table(takes, over, None)
            return replace(table, evidence=replace(table.evidence, groups=1))
        evidence, weight = self.evidence(), self.weight or 1
        earned = {name: self._accounts[name].earnings(actions) for name, actions in takes.items()}
        profits = {name: earnings.profit for name, earnings in earned.items()}
        # In a tie, the first of these is the best.
        best = max((name for name in profits if is_real(name, over or ())), key=profits.__getitem__)
        best_constant_profit = max(profits["none"], profits["all"])
        knows_all = not self._lineup.is_caused

        resampling = Resampling(self._rows_by_bucket, self._seed)
        weight_errors, *profit_errors = resampling.errors(
            np.array([self._weight_by_bucket, *(earnings.profit_by_bucket for earnings in earned.values())])
        )
        errors = dict(zip(profits, profit_errors, strict=True))

        def lead_interval(first: str, second: str, is_per_weight: bool = False) -> Interval:
            lead, lead_errors = profits[first] - profits[second], errors[first] - errors[second]
            if np.array_equal(earned[first].profit_by_bucket, earned[second].profit_by_bucket):
                lead_errors = np.zeros_like(lead_errors)  # Rounding may differ between the two.
            pairs = (first, second), (second, first)
            rise, fall = (self._unseen_lead(*pair, earned, whole or evidence) for pair in pairs)
            if not is_per_weight:
                return resampling.interval(lead, lead_errors, rise, fall)
            return resampling.ratio_interval(lead, lead_errors, weight, weight_errors, rise, fall)

        def policy(name: str) -> Policy:
            own, profit = earned[name], profits[name]
            return Policy(
                name=name,
                rows_by_action=own.rows,
                only_action=int(own.takes.argmax()) if self._accounts[name].is_open else None,
                weighted_acted=own.weight,
                response_rate=own.events / own.weight if own.weight and knows_all else None,
                spend=own.spend if self._has_spend else None,
                is_within_limits=name not in (over or ()),
                profit=profit,
                lead=profits["model"] - profit,
                lead_interval=lead_interval("model", name),
                profit_interval=lead_interval(name, "none"),
                cost=self._idle_cost - profit if knows_all else None,
                risk=(profits["hindsight"] - profit) / weight if knows_all else None,
                savings=savings(profit, best_constant_profit, self._idle_cost) if knows_all else None,
                regret=(profits[best] - profit) / weight,
                regret_interval=lead_interval(best, name, is_per_weight=True),
            )

        return RegretTable(
            rows=self.rows,
            weight=self.weight,
            policies={name: policy(name) for name in profits},
            best=best,
            is_weighted=self._is_weighted,
            is_limited=over is not None,
            confusion=self._confusion.result() if knows_all else None,
            evidence=evidence,
            lineup=self._lineup,
        )

    def _unseen_lead(self, first: str, second: str, earned: dict[str, Earnings], evidence: Evidence) -> float:
        """The most that one more row could add to the first policy's lead over the second."""

        def acts_alone(*pair: str, hindsight_as: str) -> bool:
            policy, other = (hindsight_as if name == "hindsight" else name for name in pair)
            if policy in (other, "none"):
                return False
            # An action that the other policy never takes is one that this takes alone.
            alone = np.where(earned[other].takes, self._acts_alone[policy, other], self._acts_alone[policy, "none"])
            return bool((alone & earned[policy].takes).any())

        takes_a_gain = acts_alone(first, second, hindsight_as="all")
        avoids_a_loss = acts_alone(second, first, hindsight_as="none")
        return max(evidence.gaining.telling_stake * takes_a_gain, evidence.losing.telling_stake * avoids_a_loss)
