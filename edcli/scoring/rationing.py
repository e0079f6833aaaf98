"""Holding decisions to limits, once every row is known."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array, drain_rows, take_rows
from edcli.scoring.action_mix import Offers, best_mix
from edcli.scoring.allotment import Candidates, as_far_as_fit, within_budget
from edcli.scoring.decide import Choice, decide, of_action


@dataclass(frozen=True, eq=False)
class Claims:
    """What a model says of each row, as far as a limit needs it. The arrays have shape (actions, rows)."""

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

    def of_one(self, action: int) -> Claims:
        only = slice(action, action + 1)
        return Claims(self.score[only], self.ranking_gain[only], None if self.spend is None else self.spend[only])

    @property
    def choice(self) -> Choice:
        return Choice(self.score, self.ranking_gain)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rationing:
    """The limits on one table. A part is the rows with one value of --per, or else the whole table."""

    part: Array  # (rows,), numbered from 0.
    copies: Array  # (rows,): how many rows each stands for.
    are_whole: bool  # Then no copy is split.
    most_copies: Array  # (parts,)
    budget: Array | None  # (parts,)

    def acted_shares(self, claims: Claims) -> Array:
        """Shape (actions, rows): the share of each row's copies that gets each action.

        Ties go to the higher score, then to the earlier row.
        """
        choice = claims.choice
        score, gain = choice.of_best.score, choice.of_best.expected_gain
        wanted = np.flatnonzero(decide(score) & (self.copies > 0))
        rows = wanted[np.lexsort((-score[wanted], -gain[wanted], self.part[wanted]))]
        part, copies, best = self.part[rows], take_rows(self.copies, rows), take_rows(choice.best, rows)
        starts = part.searchsorted(np.arange(len(self.most_copies) + 1))
        before = np.concatenate([[0], np.cumsum(copies, dtype=np.longdouble)])
        room = self.most_copies[part] - (before[:-1] - before[starts[part]]).astype(np.float64)
        taken = as_far_as_fit(copies, room) * (np.arange(len(claims.score))[:, None] == best)
        if self.budget is not None:
            assert claims.spend is not None
            spend = np.maximum(claims.spend[:, rows], 0)
            spend_by_part = np.bincount(part, (taken * spend).sum(axis=0), len(self.budget))
            for each in np.flatnonzero(spend_by_part > self.budget).tolist():
                span = slice(starts[each], starts[each + 1])
                taken[:, span] = self._bought(each, choice.take(rows[span]), spend[:, span], copies[span])
        shares = np.zeros(claims.score.shape)
        shares[:, rows] = taken / copies
        return shares

    def _bought(self, part: int, choice: Choice, spend: Array, copies: Array) -> Array:
        assert self.budget is not None
        limits = self.most_copies[part], self.budget[part]
        if len(spend) == 1:
            candidates = Candidates(choice.expected_gain[0], spend[0], choice.score[0], copies, self.are_whole)
            return within_budget(candidates, *limits)
        gain = np.where(decide(choice.score), choice.expected_gain, 0)
        return best_mix(Offers(gain, spend, copies, self.are_whole), *limits)

    def affordable_share(self, acted: Array, spend: Array) -> Array:
        """For each part, how much of one action on some rows the limits allow, up to 1."""
        share, copies = np.ones(len(self.most_copies)), acted * self.copies
        for limit, amounts in ((self.most_copies, copies), (self.budget, copies * spend)):
            if limit is not None:
                used = np.bincount(self.part, amounts, len(share))
                is_over = used > limit * (1 + 1e-9)
                share[is_over] = np.minimum(share[is_over], limit[is_over] / used[is_over])
        return share


def queue_order(claims: Claims, action: Array, acted: Array, part: Array) -> tuple[Array, Array]:
    """Each row's place when the parts come in turn with their best rows first, and its rank within its part.

    `action` is the one that each row gets, or else its best.
    """
    score, gain = of_action(claims.score, action), of_action(claims.ranking_gain, action)
    in_order = np.lexsort((-score, -gain, ~acted, part))
    place = np.empty(len(in_order), np.int64)
    place[in_order] = np.arange(len(in_order))
    sizes = np.bincount(part)
    return place, place - (sizes.cumsum() - sizes)[part] + 1
