"""Training rows: their features, and what acting on each really gained."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli import threads
from edcli.costs.matrix import Prices, take_prices
from edcli.dataset.batch import Batch
from edcli.dataset.features import Feature
from edcli.dataset.store import FeatureStore, StoredPart
from edcli.numerics.arrays import Array, fixed_sample, row_spans, take_rows


@dataclass(frozen=True, eq=False)
class Examples:
    """The arrays have shape (rows,)."""

    store: FeatureStore
    gain: Array
    weight: Array
    event: Array  # What a two-stage model learns the chance of.
    prices: Prices

    def __len__(self) -> int:
        return len(self.gain)

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.store.features

    @property
    def is_gaining(self) -> Array:
        return np.asarray(self.gain > 0)

    def take(self, rows: Array) -> Examples:
        """The rows at some increasing positions."""
        if len(rows) == len(self):
            return self
        return Examples(
            self.store.take(rows),
            self.gain[rows],
            take_rows(self.weight, rows),
            self.event[rows],
            take_prices(self.prices, rows),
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
