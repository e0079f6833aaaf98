"""Training rows: their features, and what acting on each really gained."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np

from edcli import threads
from edcli.costs.matrix import Prices, take_prices
from edcli.dataset.batch import Batch
from edcli.dataset.features import Feature
from edcli.dataset.store import FeatureStore, StoredPart
from edcli.numerics.arrays import Array, fixed_sample, row_spans, take_rows


@dataclass(frozen=True, eq=False)
class Effects:
    """An action's doubly robust effect on each row of an experiment, in parts. The arrays have shape (rows,)."""

    chance: Array  # Of the event, whatever was done, from a model that did not see the row.
    amount: Array  # As it was observed.
    on_event: Array
    idle_event: Array  # The event had nothing been done.
    on_positive_amount: Array  # Beyond what the change in the event explains.
    on_negative_amount: Array
    overlap: Array  # How much a row like this tells of the action against not acting.
    precision: Array  # The same over the outcome's variance, with a mean of 1.

    def take(self, rows: Array) -> Effects:
        return Effects(**{part.name: take_rows(getattr(self, part.name), rows) for part in fields(self)})


@dataclass(frozen=True, eq=False)
class Examples:
    """For one action. The arrays have shape (rows,)."""

    store: FeatureStore
    gain: Array
    weight: Array
    event: Array  # What a two-stage model learns the chance of.
    prices: Prices
    effects: Effects | None = None  # In an experiment.

    def __len__(self) -> int:
        return len(self.gain)

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.store.features

    @property
    def is_gaining(self) -> Array:
        return np.asarray(self.gain > 0)

    @property
    def prices_depend_on_event(self) -> bool:
        return not (np.array_equal(self.prices.tp, self.prices.fp) and np.array_equal(self.prices.fn, self.prices.tn))

    @property
    def telling_weight(self) -> Array:
        """For least squares on the gain. In an experiment, a noisy row counts for less."""
        return self.weight * self.effects.precision if self.effects else self.weight

    def take(self, rows: Array) -> Examples:
        """The rows at some increasing positions."""
        return self if len(rows) == len(self) else self.taken_into(self.store.take(rows), rows)

    def taken_into(self, store: FeatureStore, rows: Array) -> Examples:
        """The same, where their features have been taken already."""
        return Examples(
            store,
            self.gain[rows],
            take_rows(self.weight, rows),
            self.event[rows],
            take_prices(self.prices, rows),
            self.effects and self.effects.take(rows),
        )

    def sample(self, size: int) -> Examples:
        return self.take(fixed_sample(len(self), size))

    def as_batch(self) -> Batch:
        return Batch(self.store.matrix(), self.prices)

    def map_batches(self, work: Callable[[Batch, slice], Array]) -> Array:
        """A number for each row. `work` gets the rows a batch at a time, with the batch's span among them."""

        def on_part(job: tuple[StoredPart, slice]) -> Array:
            part, span = job
            return work(Batch(part(), self.prices.map(lambda price: price[span])), span)

        spans = row_spans(self.store.sizes)
        results = threads.ahead(on_part, zip(self.store.parts, spans, strict=True))
        joined = np.empty(len(self))
        for span, values in zip(spans, results, strict=True):
            joined[span] = values
        return joined

    def rows_on_rarer_side(self) -> int:
        counts = self.weight > 0
        return int(min(np.count_nonzero(counts & self.is_gaining), np.count_nonzero(counts & (self.gain < 0))))


def take_for_each(actions: Sequence[Examples], rows: Array) -> list[Examples]:
    """The same rows of each action's examples. They share one store of features."""
    if len(rows) == len(actions[0]):
        return list(actions)
    store = actions[0].store.take(rows)
    return [examples.taken_into(store, rows) for examples in actions]
