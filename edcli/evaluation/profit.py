"""The regret table: what each policy earns on the same rows, with paired intervals.

A `Ledger` takes the rows batch by batch, with every policy's decisions, and gives the `RegretTable`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np

from edcli.arrays import Array, effective_sample_size
from edcli.costs.spec import NO_ACTION, ActionNames, ActionSet
from edcli.data.outcomes import Outcomes
from edcli.evaluation.intervals import BUCKETS, Evidence, Interval, Resampling, StakeMeter, buckets_of
from edcli.models.scores import Choice, action_taken

STANDARD_POLICIES = ("model", "all", "none", "hindsight")
# Under limits: acting on as many rows as they allow, drawn at random. Its figures are the mean over such draws.
RANDOM = "random"
# In a decision log: acting on the rows that were planned. It is shown where it differs from the model, as no baseline.
LOGGED = "logged"
WHY_NO_SAVINGS = "the cheaper constant policy's cost is not above 0"
# Whether the model acted and whether that was right, in the order shown.
_CONFUSION_ORDER = ((True, True), (True, False), (False, False), (False, True))


@dataclass(frozen=True)
class PolicySet:
    """The policies that a table compares, and the actions that they can take."""

    names: ActionNames = field(default_factory=ActionNames)
    others: tuple[str, ...] = ()  # After the standard ones.
    selecting_others: frozenset[str] = frozenset()  # See `only_selects`.
    rules: frozenset[str] = frozenset()  # Those of the others that, like RANDOM, keep a random share under limits.
    peeking: frozenset[str] = frozenset()  # Those of the others that read an outcome.
    is_incremental: bool = False  # In an experiment, where profit is uplift.
    is_one_sided: bool = False  # In a log where only one side showed outcomes.
    spend_is_known: bool = True  # Whether it is known when deciding, and so whether or not the outcome shows.

    @staticmethod
    def of(action_set: ActionSet, is_log: bool) -> PolicySet:
        """Make the standard set for some actions, on rows that may be a decision log's."""
        is_incremental = action_set.treatment is not None
        spend_is_known = not action_set.spend_depends_on_event and all(each.knows_spend for each in action_set.costs)
        return PolicySet(
            action_set.names,
            is_incremental=is_incremental,
            is_one_sided=is_log and not is_incremental,
            spend_is_known=spend_is_known,
        )

    @property
    def knows_all_outcomes(self) -> bool:
        """Whether every row shows what each decision would have earned."""
        return not (self.is_incremental or self.is_one_sided)

    @property
    def policies(self) -> tuple[str, ...]:
        """All the policies' names. Hindsight needs every outcome."""
        names = (*STANDARD_POLICIES, *self.others)
        return tuple(name for name in names if name != "hindsight" or self.knows_all_outcomes)

    def is_real(self, policy: str, over_limits: Collection[str]) -> bool:
        """Tell whether a policy counts as one that could be run in the model's place."""
        return policy not in ("hindsight", LOGGED, *self.peeking, *over_limits)

    def only_selects(self, policy: str) -> bool:
        """Tell whether a policy says only which rows to act on. It then gets the action that earns it most."""
        return policy in ("all", RANDOM, *self.selecting_others)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """One policy's line of the table. Its fields are keys of the JSON, but for the two about actions.

    A figure that needs every row's outcome is None in an experiment or a log. One that needs a row whose gain
    nothing can estimate is NaN.
    """

    name: str
    rows_by_action: tuple[int, ...]
    only_action: int | None  # Set for a policy that can take just one action.
    weighted_acted: float
    response_rate: float | None  # The weighted share of events among the rows acted on.
    spend: float | None  # What the actions really cost, where acting has a price.
    within_limits: bool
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


@dataclass(frozen=True)
class ConfusionCell:
    """The model's decisions of one kind, with their weighted stakes. The fields are keys of the JSON."""

    acted: bool
    right: bool
    rows: int
    stakes: float


@dataclass(frozen=True)
class KnownPart:
    """What a model earns, apart from the rows that it acts on and whose gain is unknown. The fields are JSON keys."""

    unknown_rows: int
    profit: float
    profit_interval: Interval


@dataclass(frozen=True, kw_only=True)
class RegretTable:
    """What each policy earns on some rows."""

    rows: int
    weight: float
    policies: dict[str, Policy]  # The standard ones first.
    best: str  # The real policy that regret is measured against.
    is_limited: bool
    is_weighted: bool
    confusion: list[ConfusionCell] | None
    known_part: KnownPart | None  # Only if the model's whole profit is unknown.
    evidence: Evidence
    policy_set: PolicySet

    def __getitem__(self, name: str) -> Policy:
        return self.policies[name]

    def label(self, name: str) -> str:
        """Return a policy's name as it is shown."""
        names, action = self.policy_set.names, self[name].only_action or 0
        if name in ("all", "none"):
            return names.for_all(action if name == "all" else NO_ACTION)
        if name == RANDOM:
            return f"{names.actions[action]} at random" if len(names.actions) > 1 else "at random"
        # A model's last folder often tells it from the others, as in live/model.json.
        short = {each: str(PurePath(*PurePath(each).parts[-2:])) for each in self.policies if each.endswith(".json")}
        return short[name] if name in short and len(set(short.values())) == len(short) else name

    @property
    def baselines(self) -> list[Policy]:
        """The real policies other than the model, even those over which its lead is unknown."""
        return [
            each
            for name, each in self.policies.items()
            if name != "model" and self.policy_set.is_real(name, self.over_limits)
        ]

    @property
    def known_baselines(self) -> list[Policy]:
        return [each for each in self.baselines if not math.isnan(each.lead)]

    @property
    def unknown_baselines(self) -> list[Policy]:
        return [each for each in self.baselines if math.isnan(each.lead)]

    @property
    def over_limits(self) -> frozenset[str]:
        """The names of the policies that go over the limits."""
        return frozenset(name for name, policy in self.policies.items() if not policy.within_limits)

    @property
    def unjudged_baselines(self) -> list[Policy]:
        """The baselines over which the lead has to be known, and is not. A log seldom shows that of acting on all."""
        return [each for each in self.unknown_baselines if each.name not in ("all", RANDOM)]

    @property
    def closest_baseline(self) -> Policy:
        """The baseline over which the model's known lead has the lowest lower bound."""
        return min(self.known_baselines, key=lambda baseline: baseline.lead_interval[0])


def distinct_names(wanted: list[str]) -> list[str]:
    """Make the baselines' names distinct. One that is taken gets its policy's number, counting the model as 1."""
    names: list[str] = []
    for number, name in enumerate(wanted, 2):
        while name in (*STANDARD_POLICIES, RANDOM, LOGGED, *names):
            name = f"{name} ({number})"
        names.append(name)
    return names


def savings(profit: float, best_constant_profit: float, idle_cost: float) -> float | None:
    """Return the share of the cheaper constant policy's cost that a policy saves, or None unless that is above 0."""
    constant_cost = idle_cost - best_constant_profit
    # Rounding must not turn a cost of exactly 0 into a tiny divisor.
    return (profit - best_constant_profit) / constant_cost if constant_cost > 1e-12 * abs(idle_cost) else None


class Ledger:
    """Adds up what each policy earns, by the buckets of the bootstrap."""

    def __init__(self, seed: int, policy_set: PolicySet | None = None) -> None:
        self._seed, self._policy_set = seed, policy_set or PolicySet()
        self._rows = 0
        self._rows_by_bucket, self._weight_by_bucket = np.zeros(BUCKETS), np.zeros(BUCKETS)
        actions, policies = len(self._policy_set.names.actions), self._policy_set.policies
        self._accounts = {
            name: _Account(
                actions, self._policy_set.only_selects(name), counts_shares=name in (RANDOM, *self._policy_set.rules)
            )
            for name in policies
        }
        self._is_weighted = self._has_spend = self._has_groups = False
        # For each pair of policies, the actions that the first gives to some row, and the second does not.
        real_policies = [name for name in policies if name != "hindsight"]
        self._acts_alone = {pair: np.zeros(actions, bool) for pair in itertools.permutations(real_policies, 2)}
        # The same, on the rows whose gain is unknown.
        self._acts_unknown = {pair: np.zeros(actions, bool) for pair in self._acts_alone}
        self._idle_cost, self._unknown_rows = 0.0, 0
        self._stakes, self._confusion = StakeMeter(), _ConfusionMeter()
        # A single group shows no spread between groups, so until there is a second, its rows are resampled singly.
        self._within_group: Ledger | None = None

    def add(self, outcomes: Outcomes, decisions: Mapping[str, Array], group: Array | None = None) -> Array:
        """Add some rows, and return each row's bucket.

        `decisions` has a mask of shape (actions, rows) for "model" and each other policy. Where a limit splits a row's
        copies, it holds shares from 0 to 1 instead.
        """
        rows, shape = len(outcomes), outcomes.gain.shape
        bucket = buckets_of(np.arange(self._rows, self._rows + rows) if group is None else group, self._seed)
        acted = {**decisions, "all": np.ones(shape, bool), "none": np.zeros(shape, bool)}
        if self._policy_set.knows_all_outcomes:
            acted["hindsight"] = Choice(outcomes.gain, outcomes.gain).decisions
            self._confusion.add(decisions["model"], outcomes)
        for name, account in self._accounts.items():
            account.add(acted[name], outcomes, bucket)
        counts = outcomes.weight > 0
        for (first, second), actions in self._acts_alone.items():
            if not actions.all():
                actions |= ((acted[first] > acted[second]) & counts).any(axis=1)
        if outcomes.is_unknown is not None:
            is_unknown = outcomes.is_unknown & counts
            self._unknown_rows += int(np.count_nonzero((acted["model"] * is_unknown).any(axis=0)))
            for (first, second), actions in self._acts_unknown.items():
                actions |= ((acted[first] > acted[second]) & is_unknown).any(axis=1)
        self._is_weighted |= bool((outcomes.weight != 1).any())
        self._has_spend |= outcomes.spend is not None
        self._has_groups |= group is not None
        self._rows_by_bucket += np.bincount(bucket, None, BUCKETS)
        self._weight_by_bucket += np.bincount(bucket, outcomes.weight, BUCKETS)
        self._idle_cost += float(outcomes.idle_cost @ outcomes.weight)
        self._stakes.add(outcomes.gain * outcomes.weight, bucket)
        self._rows += rows
        if self._has_groups and np.count_nonzero(self._rows_by_bucket) == 1:
            self._within_group = self._within_group or Ledger(self._seed, self._policy_set)
            return self._within_group.add(outcomes, decisions)
        self._within_group = None
        return bucket

    def table(self, over_limits: Array | None = None) -> RegretTable:
        """Make the table of all the rows added.

        Under limits, `over_limits` is the mask of the actions that cannot be taken on all rows.
        """
        takes = {name: account.best_actions() for name, account in self._accounts.items()}
        if LOGGED in takes and not (self._acts_alone[LOGGED, "model"] | self._acts_alone["model", LOGGED]).any():
            del takes[LOGGED]
        if over_limits is None:
            return self._table(takes, None, None)
        if (over_limits & takes["all"]).any():
            return self._table(takes, ["all"], None)
        del takes[RANDOM]  # Acting at random is acting on all.
        return self._table(takes, [], None)

    def part_of(self, whole: RegretTable) -> RegretTable:
        """Make the table of one segment. Each policy takes the same actions as in the whole, so the parts add up."""
        actions = np.arange(len(self._policy_set.names.actions))
        takes = {
            name: actions >= 0 if policy.only_action is None else actions == policy.only_action
            for name, policy in whole.policies.items()
        }
        return self._table(takes, whole.over_limits if whole.is_limited else None, whole.evidence)

    def _table(self, takes: dict[str, Array], over: Collection[str] | None, whole: Evidence | None) -> RegretTable:
        """Work out the figures, given each policy's mask of actions and the names of those that are `over` the limits.

        `whole` is the evidence of the whole file, which says how large an unseen row could be.
        """
        if self._within_group:
            table = self._within_group._table(takes, over, None)
            return replace(table, evidence=replace(table.evidence, groups=1))
        groups = effective_sample_size(self._rows_by_bucket) if self._has_groups else None
        evidence = self._stakes.result(self._rows_by_bucket, groups, self._policy_set.is_incremental)
        weight = float(self._weight_by_bucket.sum())
        earned = {name: self._accounts[name].earnings(actions) for name, actions in takes.items()}
        profits = {name: earnings.profit for name, earnings in earned.items()}

        def is_known(first: str, second: str) -> bool:
            """Tell whether two policies differ only on rows whose gain is known."""
            pairs = () if "hindsight" in (first, second) else ((first, second), (second, first))
            return not any(_acts_alone(self._acts_unknown, *pair, earned) for pair in pairs)

        # In a tie, the first of these is the best.
        real = (name for name in profits if self._policy_set.is_real(name, over or ()) and is_known(name, "none"))
        best = max(real, key=profits.__getitem__)
        best_constant_profit = max(profits["none"], profits.get(RANDOM, profits["all"]))
        knows_all_outcomes = self._policy_set.knows_all_outcomes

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
            return resampling.ratio_interval(lead, lead_errors, weight or 1, weight_errors, rise, fall)

        def lead(first: str, second: str, is_per_weight: bool = False) -> tuple[float, Interval]:
            if not is_known(first, second) or (is_per_weight and not is_known("model", "none")):
                return math.nan, (math.nan, math.nan)
            divisor = (weight or 1) if is_per_weight else 1
            return (profits[first] - profits[second]) / divisor, lead_interval(first, second, is_per_weight)

        def policy(name: str) -> Policy:
            earnings, (profit, profit_interval) = earned[name], lead(name, "none")
            (model_lead, model_lead_interval), (regret, regret_interval) = lead("model", name), lead(best, name, True)
            has_response = earnings.weight and is_known(name, "none") and not self._policy_set.is_incremental
            spend = earnings.spend if self._policy_set.spend_is_known or is_known(name, "none") else math.nan
            return Policy(
                name=name,
                rows_by_action=earnings.rows,
                only_action=int(earnings.takes.argmax()) if self._accounts[name].only_selects else None,
                weighted_acted=earnings.weight,
                response_rate=earnings.events / earnings.weight if has_response else None,
                spend=spend if self._has_spend else None,
                within_limits=name not in (over or ()),
                profit=profit,
                profit_interval=profit_interval,
                lead=model_lead,
                lead_interval=model_lead_interval,
                cost=self._idle_cost - profit if knows_all_outcomes else None,
                risk=(profits["hindsight"] - profit) / (weight or 1) if knows_all_outcomes else None,
                savings=savings(profit, best_constant_profit, self._idle_cost) if knows_all_outcomes else None,
                regret=regret,
                regret_interval=regret_interval,
            )

        known_part = None
        if not is_known("model", "none"):
            known_part = KnownPart(self._unknown_rows, profits["model"], lead_interval("model", "none"))
        return RegretTable(
            rows=self._rows,
            weight=weight,
            policies={name: policy(name) for name in profits},
            best=best,
            is_weighted=self._is_weighted,
            is_limited=over is not None,
            confusion=self._confusion.result() if knows_all_outcomes else None,
            known_part=known_part,
            evidence=evidence,
            policy_set=self._policy_set,
        )

    def _unseen_lead(self, first: str, second: str, earned: dict[str, _Earnings], evidence: Evidence) -> float:
        """Return the most that one more row could add to the first policy's lead over the second."""

        def acts_alone(*pair: str, hindsight_as: str) -> bool:
            policy, other = (hindsight_as if name == "hindsight" else name for name in pair)
            return _acts_alone(self._acts_alone, policy, other, earned)

        takes_a_gain = acts_alone(first, second, hindsight_as="all")
        avoids_a_loss = acts_alone(second, first, hindsight_as="none")
        return max(evidence.gaining.size_biased_stake * takes_a_gain, evidence.losing.size_biased_stake * avoids_a_loss)


def _acts_alone(by_pair: dict[tuple[str, str], Array], policy: str, other: str, earned: dict[str, _Earnings]) -> bool:
    """Tell whether a policy gives some row an action that the other does not. `by_pair` has the masks of those."""
    if policy in (other, "none"):
        return False
    # An action that the other policy never takes is one that this takes alone.
    alone = np.where(earned[other].takes, by_pair[policy, other], by_pair[policy, "none"])
    return bool((alone & earned[policy].takes).any())


@dataclass(frozen=True, eq=False)
class _Earnings:
    """A policy's totals over the actions that it takes."""

    takes: Array  # (actions,): the mask of those actions.
    profit_by_bucket: Array
    rows: tuple[int, ...]  # For each action.
    weight: float
    events: float
    spend: float

    @property
    def profit(self) -> float:
        return float(self.profit_by_bucket.sum())


class _Account:
    """One policy's totals for each action. For a policy that only selects, the actions are alternatives."""

    def __init__(self, actions: int, only_selects: bool, counts_shares: bool) -> None:
        self.only_selects, self._counts_shares = only_selects or actions == 1, counts_shares
        self._profit_by_bucket, self._rows = np.zeros((actions, BUCKETS)), np.zeros(actions)
        self._weight, self._events, self._spend = np.zeros((3, actions))

    def add(self, acted: Array, outcomes: Outcomes, bucket: Array) -> None:
        """Add some rows. `acted` has shape (actions, rows)."""
        for action, shares in enumerate(acted):
            weight = outcomes.weight * shares
            self._profit_by_bucket[action] += np.bincount(bucket, outcomes.gain[action] * weight, BUCKETS)
            self._weight[action] += weight.sum()
            self._events[action] += weight @ outcomes.event[action]
            self._spend[action] += 0 if outcomes.spend is None else (weight * outcomes.spend[action]).sum()
        if self._counts_shares:
            self._rows += acted.sum(axis=1)
        elif self.only_selects:
            self._rows += [np.count_nonzero(shares) for shares in acted]
        else:  # A row whose copies get different actions counts once.
            taken = action_taken(acted)
            self._rows += np.bincount(taken[taken != NO_ACTION], minlength=len(acted))

    def best_actions(self) -> Array:
        """Return the mask of the actions that the policy takes."""
        actions = np.arange(len(self._rows))
        return actions == self._profit_by_bucket.sum(axis=1).argmax() if self.only_selects else actions >= 0

    def earnings(self, takes: Array) -> _Earnings:
        return _Earnings(
            takes=takes,
            profit_by_bucket=self._profit_by_bucket[takes].sum(axis=0),
            rows=tuple(int(rows + 1e-6) for rows in self._rows * takes),
            weight=float(self._weight @ takes),
            events=float(self._events @ takes),
            spend=float(self._spend @ takes),
        )


class _ConfusionMeter:
    """Adds up the model's right and wrong decisions.

    An action is right if it gains, and no other gains more. A wrong one's stake is what it falls short by.
    """

    def __init__(self) -> None:
        # Both are indexed by [acted, right].
        self._rows, self._stakes = np.zeros((2, 2), int), np.zeros((2, 2))

    def add(self, acted: Array, outcomes: Outcomes) -> None:
        """Add some rows. `acted` has shape (actions, rows)."""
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
        cells = ((acted, right, (int(acted), int(right))) for acted, right in _CONFUSION_ORDER)
        return [ConfusionCell(acted, right, int(self._rows[at]), float(self._stakes[at])) for acted, right, at in cells]
