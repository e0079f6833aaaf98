"""The model's decisions, right and wrong, with what was at stake on them."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edcli.arrays import Array, effective_count
from edcli.costs.spec import NO_ACTION, ActionNames
from edcli.data.outcomes import Outcomes
from edcli.evaluation.intervals import BUCKETS, Evidence, Interval, Resampling, StakeMeter, buckets_of
from edcli.models.scores import Choice, action_taken

# Whether the model acted and whether that was right, in the order shown.
_KINDS = ((True, True), (True, False), (False, False), (False, True))


@dataclass(frozen=True)
class ConfusionCell:
    """The model's decisions of one kind: their rows, and their weighted stakes."""

    acted: bool
    right: bool
    rows: int
    stakes: float


class ConfusionMeter:
    """An action is right if it gains, and no other gains more. A wrong one's stake is what it falls short by."""

    def __init__(self) -> None:
        # Both are indexed by [acted, right].
        self._rows, self._stakes = np.zeros((2, 2), int), np.zeros((2, 2))

    def add(self, acted: Array, outcomes: Outcomes) -> None:
        """`acted` has shape (actions, rows)."""
        gain, best_gain = outcomes.gain, outcomes.gain.max(axis=0)
        is_right_action, is_right_to_pass = (gain > 0) & (gain == best_gain), best_gain <= 0
        is_acted = acted.any(axis=0)
        is_right = np.where(is_acted, (is_right_action & (acted > 0)).any(axis=0), is_right_to_pass)
        self._rows += np.bincount(2 * is_acted + is_right, None, 4).reshape(2, 2)
        stakes_of_acting = np.where(is_right_action, gain, np.maximum(best_gain, 0) - gain) * outcomes.weight * acted
        stakes_of_passing = np.abs(best_gain) * outcomes.weight * (1 - acted.sum(axis=0))
        self._stakes[1] += np.bincount(is_right_action.ravel(), stakes_of_acting.ravel(), 2)
        self._stakes[0] += np.bincount(is_right_to_pass, stakes_of_passing, 2)

    def result(self) -> list[ConfusionCell]:
        cells = ((acted, right, (int(acted), int(right))) for acted, right in _KINDS)
        return [ConfusionCell(acted, right, int(self._rows[at]), float(self._stakes[at])) for acted, right, at in cells]


# What one policy does with each action, over a stream of rows.


@dataclass(frozen=True, eq=False)
class Earnings:
    """Of the actions that the policy takes."""

    takes: Array  # (actions,): their mask.
    profit_by_bucket: Array
    rows: tuple[int, ...]  # For each action.
    weight: float
    events: float
    spend: float

    @property
    def profit(self) -> float:
        return float(self.profit_by_bucket.sum())


class Account:
    """An open policy says only which rows to act on. Each action is then an alternative, and the best is taken."""

    def __init__(self, actions: int, is_open: bool, counts_shares: bool) -> None:
        self.is_open, self._counts_shares = is_open or actions == 1, counts_shares
        self._profit_by_bucket, self._rows = np.zeros((actions, BUCKETS)), np.zeros(actions)
        self._weight, self._events, self._spend = np.zeros((3, actions))

    def add(self, acted: Array, outcomes: Outcomes, bucket: Array) -> None:
        """`acted` has shape (actions, rows)."""
        for action, shares in enumerate(acted):
            weight = outcomes.weight * shares
            self._profit_by_bucket[action] += np.bincount(bucket, outcomes.gain[action] * weight, BUCKETS)
            self._weight[action] += weight.sum()
            self._events[action] += weight @ outcomes.event[action]
            self._spend[action] += 0 if outcomes.spend is None else (weight * outcomes.spend[action]).sum()
        if self._counts_shares:
            self._rows += acted.sum(axis=1)
        elif self.is_open:
            self._rows += [np.count_nonzero(shares) for shares in acted]
        else:  # A row whose copies get different actions counts once.
            taken = action_taken(acted)
            self._rows += np.bincount(taken[taken != NO_ACTION], minlength=len(acted))

    def best_actions(self, would_go_over: Array | None) -> Array:
        """The mask of the actions that the policy takes. An open one keeps within the limits if it can."""
        actions, profits = np.arange(len(self._rows)), self._profit_by_bucket.sum(axis=1)
        if would_go_over is not None and not would_go_over.all():
            profits[would_go_over] = -np.inf
        return actions == profits.argmax() if self.is_open else actions >= 0

    def earnings(self, takes: Array) -> Earnings:
        return Earnings(
            takes=takes,
            profit_by_bucket=self._profit_by_bucket[takes].sum(axis=0),
            rows=tuple(int(rows + 1e-6) for rows in self._rows * takes),
            weight=float(self._weight @ takes),
            events=float(self._events @ takes),
            spend=float(self._spend @ takes),
        )


# The regret table: what each policy earns, with paired intervals.


STANDARD_POLICIES = ("model", "all", "none", "hindsight")
# Under limits: acting on as many rows as they allow, drawn at random. Its figures are the mean over such draws.
RANDOM = "random"


@dataclass(frozen=True)
class PolicySet:
    """The policies of a table."""

    names: ActionNames = field(default_factory=ActionNames)
    others: tuple[str, ...] = ()  # After the standard ones.
    open_others: frozenset[str] = frozenset()  # Those that name no action, and get the one that earns them most.
    is_incremental: bool = False

    @property
    def policies(self) -> tuple[str, ...]:
        """In an experiment, no one knows what every action would have done to a row."""
        return tuple(
            name for name in (*STANDARD_POLICIES, *self.others) if name != "hindsight" or not self.is_incremental
        )

    def is_open(self, policy: str) -> bool:
        return policy in ("all", RANDOM, *self.open_others)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """In an experiment, what needs a row's outcome under every action is None."""

    name: str
    rows_by_action: tuple[int, ...]
    only_action: int | None  # That of a policy which can take just one.
    weighted_acted: float
    response_rate: float | None  # The weighted share of events among the rows acted on.
    spend: float | None  # What the actions really cost, where acting has a price.
    is_within_limits: bool
    profit: float
    profit_interval: Interval
    lead: float  # The model's profit less this policy's.
    lead_interval: Interval
    cost: float | None
    risk: float | None
    savings: float | None
    regret: float
    regret_interval: Interval

    @property
    def acted(self) -> int:
        return sum(self.rows_by_action)


@dataclass(frozen=True, kw_only=True)
class RegretTable:
    rows: int
    weight: float
    policies: dict[str, Policy]  # The standard ones first.
    best: str  # The real policy that regret is measured against.
    is_limited: bool
    is_weighted: bool
    confusion: list[ConfusionCell] | None
    evidence: Evidence
    policy_set: PolicySet

    def __getitem__(self, name: str) -> Policy:
        return self.policies[name]

    def label(self, name: str) -> str:
        """A policy's name as people read it."""
        names, action = self.policy_set.names, self[name].only_action or 0
        if name in ("all", "none"):
            return names.for_all(action if name == "all" else NO_ACTION)
        if name == RANDOM:
            return f"{names.actions[action]} at random" if len(names.actions) > 1 else "at random"
        return name

    @property
    def baselines(self) -> list[Policy]:
        """The real policies other than the model."""
        return [
            policy
            for policy in self.policies.values()
            if policy.name != "model" and is_real(policy.name, self.over_limits)
        ]

    @property
    def over_limits(self) -> frozenset[str]:
        return frozenset(name for name, policy in self.policies.items() if not policy.is_within_limits)

    @property
    def closest_baseline(self) -> Policy:
        """That over which the model's lead may be least."""
        return min(self.baselines, key=lambda baseline: baseline.lead_interval[0])


def is_real(policy: str, over_limits: Collection[str]) -> bool:
    """Whether it could be run. A rule that the user names is taken to be, even over the limits."""
    return policy != "hindsight" and not (policy == "all" and policy in over_limits)


WHY_NO_SAVINGS = "the cheaper constant policy's cost is not above 0"


def savings(profit: float, best_constant_profit: float, idle_cost: float) -> float | None:
    """The share of the cheaper constant policy's cost that a policy saves. None if that cost is not above 0."""
    constant_cost = idle_cost - best_constant_profit
    # Rounding must not turn a cost of exactly 0 into a tiny divisor.
    return (profit - best_constant_profit) / constant_cost if constant_cost > 1e-12 * abs(idle_cost) else None


# Adding up what each policy earns over a stream of rows.


# For a policy, the mask of the actions with which it would go over the limits. Those that it does not take are no
# matter.
OverLimits = Mapping[str, Array]


class Ledger:
    def __init__(self, seed: int, policy_set: PolicySet | None = None) -> None:
        self._seed, self._lineup = seed, policy_set or PolicySet()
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
        if not self._lineup.is_incremental:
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
        return replace(self._stakes.result(self._rows_by_bucket, groups), is_incremental=self._lineup.is_incremental)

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
        knows_all = not self._lineup.is_incremental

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
            policy_set=self._lineup,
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
        return max(evidence.gaining.informative_stake * takes_a_gain, evidence.losing.informative_stake * avoids_a_loss)
