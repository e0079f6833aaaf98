"""Holding decisions to limits, once every row is known."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array, drain_rows, take_rows
from edcli.scoring.allotment import Candidates, as_far_as_fit, within_budget
from edcli.scoring.decide import decide


@dataclass(frozen=True, eq=False)
class Claims:
    """What a model says of each row, as far as a limit needs it. The arrays have shape (rows,)."""

    score: Array
    ranking_gain: Array  # The expected gain, but for a model of format 1, which ranks as it did.
    spend: Array | None  # The expected cost of acting, where that can be told.

    @staticmethod
    def joined(blocks: Iterable[Claims]) -> Claims:
        scores: list[Array] = []
        gains: list[Array] = []
        spends: list[Array] = []
        for block in blocks:
            scores.append(block.score)
            gains.append(block.ranking_gain)
            spends += [] if block.spend is None else [block.spend]
        has_spend = len(spends) == len(scores)
        return Claims(drain_rows(scores), drain_rows(gains), drain_rows(spends) if has_spend else None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rationing:
    """The limits on one table. A part is the rows with one value of --per, or else the whole table."""

    part: Array  # (rows,), numbered from 0.
    copies: Array  # (rows,): how many rows each stands for.
    are_whole: bool  # Then no copy is split.
    most_copies: Array  # (parts,)
    budget: Array | None  # (parts,)

    def acted_shares(self, claims: Claims) -> Array:
        """The share of each row's copies that is acted on. Ties go to the higher score, then to the earlier row."""
        wanted = np.flatnonzero(decide(claims.score) & (self.copies > 0))
        rows = wanted[np.lexsort((-claims.score[wanted], -claims.ranking_gain[wanted], self.part[wanted]))]
        part, copies = self.part[rows], take_rows(self.copies, rows)
        starts = part.searchsorted(np.arange(len(self.most_copies) + 1))
        before = np.concatenate([[0], np.cumsum(copies, dtype=np.longdouble)])
        room = self.most_copies[part] - (before[:-1] - before[starts[part]]).astype(np.float64)
        taken = as_far_as_fit(copies, room)
        if self.budget is not None:
            assert claims.spend is not None
            spend = np.maximum(claims.spend[rows], 0)
            for each in np.flatnonzero(np.bincount(part, taken * spend, len(self.budget)) > self.budget):
                span = slice(starts[each], starts[each + 1])
                gain, score = claims.ranking_gain[rows[span]], claims.score[rows[span]]
                candidates = Candidates(gain, spend[span], score, copies[span], self.are_whole)
                taken[span] = within_budget(candidates, self.most_copies[each], self.budget[each])
        shares = np.zeros(len(claims.score))
        shares[rows] = taken / copies
        return shares

    def affordable_share(self, acted: Array, spend: Array) -> Array:
        """For each part, how much of some actions the limits allow, up to 1."""
        share, copies = np.ones(len(self.most_copies)), acted * self.copies
        for limit, amounts in ((self.most_copies, copies), (self.budget, copies * spend)):
            if limit is not None:
                used = np.bincount(self.part, amounts, len(share))
                is_over = used > limit * (1 + 1e-9)
                share[is_over] = np.minimum(share[is_over], limit[is_over] / used[is_over])
        return share


def queue_order(claims: Claims, acted: Array, part: Array) -> tuple[Array, Array]:
    """Each row's place when the parts come in turn with their best rows first, and its rank within its part."""
    in_order = np.lexsort((-claims.score, -claims.ranking_gain, ~acted, part))
    place = np.empty(len(in_order), np.int64)
    place[in_order] = np.arange(len(in_order))
    sizes = np.bincount(part)
    return place, place - (sizes.cumsum() - sizes)[part] + 1
