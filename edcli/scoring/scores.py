"""What a scorer says of some rows."""

from __future__ import annotations

from dataclasses import dataclass

from edcli.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Scores:
    """The arrays have shape (rows,)."""

    score: Array
    expected_gain: Array  # In money. Its sign never contradicts the score's.
    probability: Array | None = None
    idle_probability: Array | None = None  # The event's chance without the action, where that changes it.

    @staticmethod
    def in_money(
        expected_gain: Array, probability: Array | None = None, idle_probability: Array | None = None
    ) -> Scores:
        """Where the score is the expected gain itself."""
        return Scores(expected_gain, expected_gain, probability, idle_probability)
