"""The regret table: what each policy earns, with paired bootstrap intervals, from a stream of rows."""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array

STANDARD = ("model", "all", "none", "hindsight")
# Rows fall at random into buckets, and the bootstrap draws buckets. Its cost is then the same for any file.
_BUCKETS, _DRAWS = 1_024, 2_000
Interval = tuple[float, float]


@dataclass(frozen=True)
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
class Confusion:
    """The model's decisions of one kind: their rows, and their weighted stakes."""

    acted: bool
    right: bool
    rows: int
    stakes: float


@dataclass(frozen=True)
class RegretTable:
    rows: int
    weight: float
    policies: list[Policy]
    best: str  # The real policy that regret is measured against.
    constant: str  # The better of `all` and `none`.
    lead_interval: Interval  # Of the model's profit over that one.
    confusion: list[Confusion]

    def __getitem__(self, name: str) -> Policy:
        return next(policy for policy in self.policies if policy.name == name)


class Ledger:
    def __init__(self, seed: int, others: tuple[str, ...] = ()) -> None:
        self._names, self._seed, self.rows = STANDARD + others, seed, 0
        self._sums = np.zeros((len(self._names) + 2, _BUCKETS))  # Each policy's profit, then weight and rows.
        self._acted = np.zeros(len(self._names), int)
        self._confusion = np.zeros((2, 4))
        self._idle_cost = 0.0

    def add(
        self, gain: Array, weight: Array, idle_cost: Array, decisions: list[Array], group: Array | None = None
    ) -> None:
        """`decisions` are the model's, then the other policies'. Rows of one group are drawn together."""
        count = len(gain)
        bucket = _buckets(np.arange(self.rows, self.rows + count) if group is None else group, self._seed)
        acts = [decisions[0], np.ones(count, bool), np.zeros(count, bool), gain > 0, *decisions[1:]]
        earned = gain * weight
        for sums, values in zip(self._sums, [*(earned * act for act in acts), weight, None], strict=True):
            sums += np.bincount(bucket, values, _BUCKETS)
        kind = 2 * decisions[0] + (decisions[0] == (gain > 0))
        self._confusion += [np.bincount(kind, values, 4) for values in (None, np.abs(earned))]
        self._acted += [np.count_nonzero(act) for act in acts]
        self._idle_cost += float(idle_cost @ weight)
        self.rows += count

    @property
    def weight(self) -> float:
        return float(self._sums[-2].sum())

    def table(self) -> RegretTable:
        *profits, weight, _ = self._sums.sum(axis=1).tolist()
        drawn = self._resampled()
        drawn_profits = drawn[:-2] * (self.rows / drawn[-1])
        drawn_weight = np.maximum(drawn[-2] * (self.rows / drawn[-1]), 1e-300)
        best = max(
            (place for place in (1, 2, 0, *range(4, len(profits)))), key=lambda place: (profits[place], place == 0)
        )
        constant = max((2, 1), key=profits.__getitem__)
        baseline = self._idle_cost - profits[constant]
        # Rounding must not turn a baseline of exactly 0 into a tiny divisor.
        has_savings = baseline > 1e-12 * abs(self._idle_cost)
        policies = [
            Policy(
                name,
                int(self._acted[place]),
                profit,
                _interval(drawn_profits[place]),
                self._idle_cost - profit,
                (profits[3] - profit) / (weight or 1),
                (profit - profits[constant]) / baseline if has_savings else None,
                (profits[best] - profit) / (weight or 1),
                _interval((drawn_profits[best] - drawn_profits[place]) / drawn_weight),
            )
            for place, (name, profit) in enumerate(zip(self._names, profits, strict=True))
        ]
        confusion = [
            Confusion(kind > 1, kind % 2 == 1, int(self._confusion[0, kind]), self._confusion[1, kind])
            for kind in (3, 2, 0, 1)
        ]
        lead = _interval(drawn_profits[0] - drawn_profits[constant])
        return RegretTable(self.rows, weight, policies, self._names[best], self._names[constant], lead, confusion)

    def _resampled(self) -> Array:
        sums = self._sums[:, self._sums[-1] > 0]
        count = sums.shape[1]
        drawn = np.random.default_rng(self._seed).integers(count, size=(_DRAWS, count), dtype=np.int32)
        times = np.array([np.bincount(draw, minlength=count) for draw in drawn], np.float64)
        # One product for each row, so that policies with the same decisions differ by exactly 0.
        return np.array([times @ row for row in sums])


def _buckets(units: Array, seed: int) -> Array:
    """A seeded hash (SplitMix64), so that neither the rows' order nor the block size biases a bucket."""
    mixed = (units.astype(np.uint64) + np.uint64(seed * 2**32 % 2**64 + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(((mixed >> np.uint64(40)) % np.uint64(_BUCKETS)).astype(np.intp))


def _interval(draws: Array) -> Interval:
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return low + 0.0, high + 0.0
