"""The regret table: what each policy earns, with paired intervals."""

from dataclasses import dataclass

from edcli.assess.bootstrap import Interval
from edcli.assess.evidence import Evidence

STANDARD_POLICIES = ("model", "all", "none", "hindsight")


@dataclass(frozen=True, kw_only=True)
class Policy:
    name: str
    acted: int
    profit: float
    profit_interval: Interval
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
    best_constant: str  # The better of `all` and `none`.
    lead_interval: Interval  # Of the model's profit over that one.
    confusion: list[ConfusionCell]
    evidence: Evidence

    def __getitem__(self, name: str) -> Policy:
        return self.policies[name]
