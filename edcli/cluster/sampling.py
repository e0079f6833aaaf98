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


def sample_of(shards: Shards, features: tuple[Feature, ...], size: int) -> tuple[HeldRows, Array]:
    """At most `size` rows, and how many each stands for."""
    with shards.forgetting():
        by_shard = shards.ask(lambda shard: _drawable(shard.state[ROWS].recorded).totals(_STRATA))
        totals = DrawTotals(sum(each.stake for each in by_shard), np.sum([each.weight for each in by_shard], axis=0))
        rows_above = shards.total(partial(_rows_above_thresholds, totals))
        threshold = float(_THRESHOLDS[min(np.count_nonzero(rows_above > size), len(_THRESHOLDS) - 1)])
        blocks, chances_by_block = zip(*shards.ask(partial(_drawn, totals, threshold)), strict=True)
    held = _joined(list(blocks), features)
    return held, _drawable(held.recorded).stands_for(np.concatenate(chances_by_block), totals)


def _drawable(recorded: Recorded) -> Drawable:
    """The strata are the best actions in hindsight or, in an experiment, each arm with and without the event."""
    if isinstance(recorded, Observations):
        return Drawable(recorded.weight, recorded.stake, 2 * recorded.arm + recorded.event)
    best = np.where(recorded.gain.max(axis=0) > 0, recorded.gain.argmax(axis=0) + 1, 0)
    return Drawable(recorded.weight, recorded.stake, best)


def _shares_and_priorities(totals: DrawTotals, shard: Shard) -> tuple[Array, Array]:
    """The rows at the ends of each range are always drawn, so that the sample has the table's ranges."""
    rows: HeldRows = shard.state[ROWS]
    drawable, signature = _drawable(rows.recorded), rows.recorded.signature
    shares = drawable.wanted_shares(totals)
    known = [rows.time, *(price for prices in rows.prices for price in prices)]
    ends = [
        end for each in known if each is not None and not is_constant(each) for end in (each.argmin(), each.argmax())
    ]
    has_event = np.atleast_2d(rows.recorded.event)[0]
    for side in filter(len, map(np.flatnonzero, (has_event, ~has_event))):
        ends += [side[signature[side].argmin()], side[signature[side].argmax()]]
    shares[[end for end in ends if shares[end]]] = np.inf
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
