"""The regret table: what each policy earns, with paired intervals."""

from collections.abc import Collection
from dataclasses import dataclass, field

from edcli.assess.bootstrap import Interval
from edcli.assess.confusion import ConfusionCell
from edcli.assess.evidence import Evidence
from edcli.costs.names import NO_ACTION, ActionNames

STANDARD_POLICIES = ("model", "all", "none", "hindsight")
# Under limits: acting on as many rows as they allow, drawn at random. Its figures are the mean over such draws.
RANDOM = "random"


@dataclass(frozen=True)
class Lineup:
    """The policies of a table."""

    names: ActionNames = field(default_factory=ActionNames)
    others: tuple[str, ...] = ()  # After the standard ones.
    open_others: frozenset[str] = frozenset()  # Those that name no action, and get the one that earns them most.
    is_caused: bool = False

    @property
    def policies(self) -> tuple[str, ...]:
        """In an experiment, no one knows what every action would have done to a row."""
        return tuple(name for name in (*STANDARD_POLICIES, *self.others) if name != "hindsight" or not self.is_caused)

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
    lineup: Lineup

    def __getitem__(self, name: str) -> Policy:
        return self.policies[name]

    def label(self, name: str) -> str:
        """A policy's name as people read it."""
        names, action = self.lineup.names, self[name].only_action or 0
        if name in ("all", "none"):
            return names.for_all(action if name == "all" else NO_ACTION)
        if name == RANDOM:
            return f"{names.actions[action]} at random" if len(names.actions) > 1 else "at random"
        return name

    @property
    def rivals(self) -> list[Policy]:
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
    def closest_rival(self) -> Policy:
        """That over which the model's lead may be least."""
        return min(self.rivals, key=lambda rival: rival.lead_interval[0])


def is_real(policy: str, over_limits: Collection[str]) -> bool:
    """Whether it could be run. A rule that the user names is taken to be, even over the limits."""
    return policy != "hindsight" and not (policy == "all" and policy in over_limits)


WHY_NO_SAVINGS = "the cheaper constant policy's cost is not above 0"


def savings(profit: float, best_constant_profit: float, idle_cost: float) -> float | None:
    """The share of the cheaper constant policy's cost that a policy saves. None if that cost is not above 0."""
    constant_cost = idle_cost - best_constant_profit
    # Rounding must not turn a cost of exactly 0 into a tiny divisor.
    return (profit - best_constant_profit) / constant_cost if constant_cost > 1e-12 * abs(idle_cost) else None
