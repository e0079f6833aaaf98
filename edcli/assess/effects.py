"""What each action of an experiment does to the average row."""

from dataclasses import dataclass

import numpy as np

from edcli.assess.bootstrap import BUCKETS, Interval, Resampling
from edcli.assess.evidence import StakeMeter
from edcli.costs.names import NO_ACTION
from edcli.dataset.outcomes import CausalDetails, Outcomes
from edcli.numerics.arrays import Array


@dataclass(frozen=True)
class MeanPerRow:
    mean: float
    interval: Interval


@dataclass(frozen=True)
class AverageEffect:
    rows: int  # Those that got the action.
    effect: MeanPerRow  # On the value, or on the event's chance.
    gain: MeanPerRow  # After the costs.


class EffectMeter:
    def __init__(self, actions: int, seed: int) -> None:
        self._seed, self._rows_given = seed, np.zeros(actions, int)
        self._rows_by_bucket, self._weight_by_bucket = np.zeros(BUCKETS), np.zeros(BUCKETS)
        self._effects, self._gains = ([_Total() for _ in range(actions)] for _ in range(2))

    def add(self, outcomes: Outcomes, causal: CausalDetails, bucket: Array) -> None:
        self._rows_given += np.bincount(causal.given[causal.given != NO_ACTION], minlength=len(self._rows_given))
        self._rows_by_bucket += np.bincount(bucket, None, BUCKETS)
        self._weight_by_bucket += np.bincount(bucket, outcomes.weight, BUCKETS)
        for total, values in zip([*self._effects, *self._gains], [*causal.effect, *outcomes.gain], strict=True):
            total.add(values * outcomes.weight, bucket)

    def result(self) -> list[AverageEffect]:
        resampling, weight = Resampling(self._rows_by_bucket, self._seed), float(self._weight_by_bucket.sum())

        def per_row(total: _Total) -> MeanPerRow:
            whole, evidence = float(total.by_bucket.sum()), total.stakes.result(self._rows_by_bucket, None)
            errors, weight_errors = resampling.errors(np.array([total.by_bucket, self._weight_by_bucket]))
            unseen = evidence.gaining.telling_stake, evidence.losing.telling_stake
            return MeanPerRow(whole / weight, resampling.ratio_interval(whole, errors, weight, weight_errors, *unseen))

        return [
            AverageEffect(rows, per_row(effect), per_row(gain))
            for rows, effect, gain in zip(self._rows_given.tolist(), self._effects, self._gains, strict=True)
        ]


class _Total:
    def __init__(self) -> None:
        self.by_bucket, self.stakes = np.zeros(BUCKETS), StakeMeter()

    def add(self, weighted: Array, bucket: Array) -> None:
        self.by_bucket += np.bincount(bucket, weighted, BUCKETS)
        self.stakes.add(weighted[None], bucket)
