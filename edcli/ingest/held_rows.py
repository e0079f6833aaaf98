"""The training rows that this process holds: all of them, or a sample of those on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from edcli.costs.matrix import Prices, take_prices
from edcli.dataset.examples import Examples
from edcli.dataset.fingerprints import FingerprintSample
from edcli.dataset.outcomes import Recorded
from edcli.dataset.store import FeatureStore, StoreBuilder
from edcli.numerics.arrays import Array, drain_rows
from edcli.numerics.kept_blocks import KeptBlocks
from edcli.training.learners.far_task import FarTask
from edcli.training.learners.learner import Task


@dataclass(frozen=True, eq=False)
class RowBlock:
    """The arrays have the rows on their last axis."""

    matrix: Array
    recorded: Recorded
    prices: list[Prices]  # For each action.
    group: Array | None
    time: Array | None


@dataclass(frozen=True, eq=False)
class HeldRows:
    store: FeatureStore
    recorded: Recorded
    prices: list[Prices]
    group: Array | None
    time: Array | None
    far: FarRows | None = None  # Where these are a sample, weighted to stand for those.

    def block(self, rows: Array) -> RowBlock:
        """Those at some increasing positions."""
        group, time = (None if each is None else each[rows] for each in (self.group, self.time))
        prices = [take_prices(each, rows) for each in self.prices]
        return RowBlock(self.store.take(rows).matrix(), self.recorded.take(rows), prices, group, time)


class FarRows(Protocol):
    """The functions run on the workers, on each part of the rows."""

    @property
    def count(self) -> int: ...

    @property
    def stands_for(self) -> Array:
        """For each row of the sample, how many of these."""

    @property
    def own_weight(self) -> Array:
        """For each row of the sample, its weight before it was multiplied by that."""

    def fingerprints(self, of_part: Callable[[HeldRows], Array]) -> FingerprintSample: ...

    def task(self, examples_of: Callable[[HeldRows], Examples], pose: Callable[[Examples], Task]) -> FarTask: ...


class KeptRows:
    def __init__(self, features: int, actions: int, share_of_memory: float = 1.0) -> None:
        self.matrices = StoreBuilder(features, share_of_memory)
        self._recorded = KeptBlocks[Recorded]()
        self._prices = [KeptBlocks[Prices]() for _ in range(actions)]
        self._group: list[Array] = []
        self._time: list[Array] = []

    def add(self, rows: RowBlock) -> None:
        self.matrices.add(rows.matrix)
        self._recorded.add(rows.recorded)
        for kept, prices in zip(self._prices, rows.prices, strict=True):
            kept.add(prices)
        if rows.group is not None:
            self._group.append(rows.group)
        if rows.time is not None:
            self._time.append(rows.time)

    def drain(self, store: FeatureStore) -> HeldRows:
        """`store` is what has been made of the matrices. There must be some rows."""
        group, time = (drain_rows(parts) if parts else None for parts in (self._group, self._time))
        return HeldRows(store, self._recorded.drain(), [each.drain() for each in self._prices], group, time)
