"""Fetching a bounded sample of the training rows that lie on the workers."""

from dataclasses import replace
from functools import partial

import numpy as np

from edcli.cluster.shards import Shard, Shards
from edcli.costs.menu import MOST_ACTIONS
from edcli.dataset.features import Feature
from edcli.dataset.observations import Observations
from edcli.dataset.outcomes import Recorded
from edcli.ingest.held_rows import HeldRows, KeptRows, RowBlock
from edcli.numerics.arrays import Array, is_constant
from edcli.numerics.drawing import Drawable, DrawTotals, chances, priorities

# The key of a shard's `HeldRows`.
ROWS = "rows"
_STRATA = 2 * (MOST_ACTIONS + 1)
# The threshold on the priorities is one of these. From one to the next, a sample grows by about 2%.
_THRESHOLDS = np.exp2(np.arange(-64, 32, 1 / 32))


def all_rows(shards: Shards, features: tuple[Feature, ...]) -> HeldRows:
    def every_row(shard: Shard) -> RowBlock:
        rows: HeldRows = shard.state[ROWS]
        return rows.block(np.arange(len(rows.store)))

    return _joined(shards.ask(every_row), features)


def sample_of(shards: Shards, features: tuple[Feature, ...], size: int) -> HeldRows:
    """At most `size` rows, with weights that stand for all."""
    with shards.forgetting():
        by_shard = shards.ask(lambda shard: _drawable(shard.state[ROWS].recorded).totals(_STRATA))
        totals = DrawTotals(sum(each.stake for each in by_shard), np.sum([each.weight for each in by_shard], axis=0))
        rows_above = np.sum(shards.ask(partial(_rows_above_thresholds, totals)), axis=0)
        threshold = float(_THRESHOLDS[min(np.count_nonzero(rows_above > size), len(_THRESHOLDS) - 1)])
        blocks, by_block = zip(*shards.ask(partial(_drawn, totals, threshold)), strict=True)
    held = _joined(list(blocks), features)
    stands_for = _drawable(held.recorded).stands_for(np.concatenate(by_block), totals)
    return replace(held, recorded=replace(held.recorded, weight=held.recorded.weight * stands_for))


def _drawable(recorded: Recorded) -> Drawable:
    """The strata are the best actions in hindsight or, in an experiment, each arm with and without the event."""
    if isinstance(recorded, Observations):
        return Drawable(recorded.weight, recorded.stake, 2 * recorded.arm + recorded.event)
    best = np.where(recorded.gain.max(axis=0) > 0, recorded.gain.argmax(axis=0) + 1, 0)
    return Drawable(recorded.weight, recorded.stake, best)


def _shares_and_priorities(totals: DrawTotals, shard: Shard) -> tuple[Array, Array]:
    """The rows at the ends of each range are always drawn, so that the sample has the table's ranges."""
    rows: HeldRows = shard.state[ROWS]
    shares = _drawable(rows.recorded).wanted_shares(totals)
    ranged = [rows.recorded.signature, rows.time, *(price for prices in rows.prices for price in prices)]
    for values in ranged:
        if values is not None and not is_constant(values):
            ends = np.array([values.argmin(), values.argmax()])
            shares[ends[shares[ends] > 0]] = np.inf
    return shares, priorities(shares, seed=[0, shard.place])


def _rows_above_thresholds(totals: DrawTotals, shard: Shard) -> Array:
    priority = np.sort(_shares_and_priorities(totals, shard)[1])
    return np.asarray(len(priority) - priority.searchsorted(_THRESHOLDS, "right"))


def _drawn(totals: DrawTotals, threshold: float, shard: Shard) -> tuple[RowBlock, Array]:
    """With each row's chance."""
    shares, priority = _shares_and_priorities(totals, shard)
    rows = np.flatnonzero(priority > threshold)
    return shard.state[ROWS].block(rows), chances(shares[rows], threshold)


def _joined(blocks: list[RowBlock], features: tuple[Feature, ...]) -> HeldRows:
    kept = KeptRows(len(features), len(blocks[0].prices))
    for block in blocks:
        kept.add(block)
    held = kept.drain(kept.matrices.finish(features))
    return held if held.group is None else replace(held, group=np.unique(held.group, return_inverse=True)[1])
