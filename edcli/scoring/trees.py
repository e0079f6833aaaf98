"""Trees in our own form, so that a saved model depends on no version of LightGBM.

A tree's leaves are numbered from left to right, so a split is three leaf numbers: it sends a row left, to the
leaves [first, middle), or right, to [middle, end).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.dataset.encoding import CategorySlots
from edcli.numerics.arrays import Array, row_spans

MAX_LEAVES = 16


@dataclass(frozen=True, eq=False)
class Splits:
    """Tree after tree, each split after those below it. The arrays have shape (splits,)."""

    feature: Array
    first: Array
    middle: Array
    end: Array
    threshold: Array  # A number goes left up to here. For a category, it is a place in `Trees.left_slots`.
    missing_left: Array  # Whether a missing number goes left.


@dataclass(frozen=True, eq=False)
class Trees:
    leaf_counts: Array  # (trees,)
    leaf_values: Array  # (leaves,), tree after tree.
    leaf_rows: Array  # (leaves,): the training rows in each.
    splits: Splits
    categories: tuple[CategorySlots, ...]
    left_slots: tuple[Array, ...]  # For each split on a category, the slots that go left.

    def __len__(self) -> int:
        return len(self.leaf_counts)

    def spans(self) -> list[tuple[slice, range]]:
        """Where each tree's leaves and splits lie."""
        counts = self.leaf_counts.tolist()
        splits = (range(span.start, span.stop) for span in row_spans([count - 1 for count in counts]))
        return list(zip(row_spans(counts), splits, strict=True))

    @cached_property
    def tree_of_split(self) -> Array:
        return np.repeat(np.arange(len(self)), self.leaf_counts - 1)

    def by_tree(self, leaf_numbers: Array) -> Array:
        """From shape (leaves,) to (trees, MAX_LEAVES), filled up with 0."""
        table = np.zeros((len(self), MAX_LEAVES))
        table[np.arange(MAX_LEAVES) < self.leaf_counts[:, None]] = leaf_numbers
        return table
