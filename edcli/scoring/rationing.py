"""Holding decisions to limits, once every row is known."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array, join_rows, take_rows
from edcli.scoring.allotment import Candidates, as_far_as_fit, within_budget
from edcli.scoring.decide import decide


@dataclass(frozen=True, eq=False)
class Claims:
    """What a model says of each row, as far as a limit needs it. The arrays have shape (rows,)."""

    score: Array
    expected_gain: Array
    spend: Array | None  # The expected cost of acting, where that can be told.

    @staticmethod
    def joined(blocks: list[Claims]) -> Claims:
        spends = [block.spend for block in blocks if block.spend is not None]
        return Claims(
            join_rows(block.score for block in blocks),
            join_rows(block.expected_gain for block in blocks),
            join_rows(spends) if len(spends) == len(blocks) else None,
        )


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
        rows = wanted[np.lexsort((-claims.score[wanted], -claims.expected_gain[wanted], self.part[wanted]))]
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
                gain, score = claims.expected_gain[rows[span]], claims.score[rows[span]]
                candidates = Candidates(gain, spend[span], score, copies[span], self.are_whole)
                taken[span] = within_budget(candidates, self.most_copies[each], self.budget[each])
        shares = np.zeros(len(claims.score))
        shares[rows] = taken / copies
        return shares

    def is_exceeded_by(self, acted: Array, spend: Array | None) -> bool:
        def passes(limit: Array, amounts: Array) -> bool:
            return bool((np.bincount(self.part, amounts, len(limit)) > limit * (1 + 1e-9)).any())

        copies = acted * self.copies
        is_overspent = self.budget is not None and spend is not None and passes(self.budget, copies * spend)
        return is_overspent or passes(self.most_copies, copies)


def queue_order(claims: Claims, acted: Array, part: Array) -> tuple[Array, Array]:
    """Each row's place when the parts come in turn with their best rows first, and its rank within its part."""
    in_order = np.lexsort((-claims.score, -claims.expected_gain, ~acted, part))
    place = np.empty(len(in_order), np.int64)
    place[in_order] = np.arange(len(in_order))
    sizes = np.bincount(part)
    return place, place - (sizes.cumsum() - sizes)[part] + 1
