"""The regret table: what each policy earns, with paired intervals."""

from collections.abc import Collection
from dataclasses import dataclass

from edcli.assess.bootstrap import Interval
from edcli.assess.evidence import Evidence

STANDARD_POLICIES = ("model", "all", "none", "hindsight")
# Under limits: acting on as many rows as they allow, drawn at random. Its figures are the mean over such draws.
RANDOM = "random"


@dataclass(frozen=True, kw_only=True)
class Policy:
    name: str
    acted: int
    weighted_acted: float
    response_rate: float | None  # The weighted share of events among the rows acted on.
    spend: float | None  # What the actions really cost, where acting has a price.
    is_within_limits: bool
    profit: float
    profit_interval: Interval
    lead: float  # The model's profit less this policy's.
    lead_interval: Interval
    cost: float
    risk: float
    savings: float | None
    regret: float
    regret_interval: Interval


@dataclass(frozen=True)
class ConfusionCell:
    """The model's decisions of one kind: their rows, and their weighted stakes."""

    acted: bool
    right: bool
    rows: int
    stakes: float


@dataclass(frozen=True, kw_only=True)
class RegretTable:
    rows: int
    weight: float
    policies: dict[str, Policy]  # The standard ones first.
    best: str  # The real policy that regret is measured against.
    is_limited: bool
    is_weighted: bool
    confusion: list[ConfusionCell]
    evidence: Evidence

    def __getitem__(self, name: str) -> Policy:
        return self.policies[name]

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
