"""The one rule by which scores become decisions. Every command, and every choice in training, goes through it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.costs.names import NO_ACTION
from edcli.numerics.arrays import Array, by_action, constant_rows, take_rows
from edcli.scoring.scores import Scores


def decide(score: Array) -> Array:
    """The mask of the rows that are worth acting on. `edcli.scoring.rationing` holds them to any limits."""
    return score > 0


def of_action(values: Array, action: Array) -> Array:
    """Each row's value for its own action: from shape (actions, rows) to (rows,)."""
    return np.asarray(values[0] if len(values) == 1 else np.take_along_axis(values, action[None], axis=0)[0])


def action_taken(shares: Array) -> Array:
    """From the share of each row that each action takes to the action with the most, or NO_ACTION."""
    if len(shares) == 1:
        return np.where(shares[0] > 0, 0, NO_ACTION)
    return np.where(shares.any(axis=0), shares.argmax(axis=0), NO_ACTION)


@dataclass(frozen=True, eq=False)
class Choice:
    """Each action against not acting. The arrays have shape (actions, rows)."""

    score: Array
    expected_gain: Array

    @staticmethod
    def among(scores: Sequence[Scores]) -> Choice:
        return Choice(by_action([each.score for each in scores]), by_action([each.expected_gain for each in scores]))

    @cached_property
    def best(self) -> Array:
        """Shape (rows,). A gain has its score's sign, so this is worth taking if any is. Ties go to the first."""
        actions, rows = self.score.shape
        return constant_rows(0, rows) if actions == 1 else np.asarray(self.expected_gain.argmax(axis=0))

    @property
    def of_best(self) -> Scores:
        return Scores(of_action(self.score, self.best), of_action(self.expected_gain, self.best))

    @property
    def decisions(self) -> Array:
        """The mask of the actions that are taken, at most one for each row."""
        if len(self.score) == 1:
            return decide(self.score)
        return np.asarray(decide(self.score) & (np.arange(len(self.score))[:, None] == self.best))

    def take(self, rows: Array) -> Choice:
        return Choice(take_rows(self.score, rows), take_rows(self.expected_gain, rows))
