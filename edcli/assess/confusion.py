"""The model's decisions, right and wrong, with what was at stake on them."""

from dataclasses import dataclass

import numpy as np

from edcli.dataset.outcomes import Outcomes
from edcli.numerics.arrays import Array

# Whether the model acted and whether that was right, in the order shown.
_KINDS = ((True, True), (True, False), (False, False), (False, True))


@dataclass(frozen=True)
class ConfusionCell:
    """The model's decisions of one kind: their rows, and their weighted stakes."""

    acted: bool
    right: bool
    rows: int
    stakes: float


class ConfusionMeter:
    """An action is right if it gains, and no other gains more. A wrong one's stake is what it falls short by."""

    def __init__(self) -> None:
        # Both are indexed by [acted, right].
        self._rows, self._stakes = np.zeros((2, 2), int), np.zeros((2, 2))

    def add(self, acted: Array, outcomes: Outcomes) -> None:
        """`acted` has shape (actions, rows)."""
        gain, best_gain = outcomes.gain, outcomes.gain.max(axis=0)
        is_right_action, is_right_to_pass = (gain > 0) & (gain == best_gain), best_gain <= 0
        is_acted = acted.any(axis=0)
        is_right = np.where(is_acted, (is_right_action & (acted > 0)).any(axis=0), is_right_to_pass)
        self._rows += np.bincount(2 * is_acted + is_right, None, 4).reshape(2, 2)
        stakes_of_acting = np.where(is_right_action, gain, np.maximum(best_gain, 0) - gain) * outcomes.weight * acted
        stakes_of_passing = np.abs(best_gain) * outcomes.weight * (1 - acted.sum(axis=0))
        self._stakes[1] += np.bincount(is_right_action.ravel(), stakes_of_acting.ravel(), 2)
        self._stakes[0] += np.bincount(is_right_to_pass, stakes_of_passing, 2)

    def result(self) -> list[ConfusionCell]:
        cells = ((acted, right, (int(acted), int(right))) for acted, right in _KINDS)
        return [ConfusionCell(acted, right, int(self._rows[at]), float(self._stakes[at])) for acted, right, at in cells]
