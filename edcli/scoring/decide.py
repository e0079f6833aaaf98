"""The one rule by which scores become decisions. Every command, and every choice in training, goes through it."""

from edcli.numerics.arrays import Array


def decide(score: Array) -> Array:
    """The mask of the rows that are worth acting on. `edcli.scoring.rationing` holds them to any limits."""
    return score > 0
