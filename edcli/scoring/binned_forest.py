"""Trees laid out for the compiled loops, which see each feature as one byte a row: its bin, or a category's slot."""

import numpy as np

from edcli.numerics.arrays import Array
from edcli.scoring import forest_kernels as kernels
from edcli.scoring.trees import Trees

_BINS = kernels.MISSING_BIN + 1
# Beside the bins between them, gaps need one, and the shift one more.
_MOST_THRESHOLDS = _BINS - 2


class BinnedForest:
    """A lane is a row of the table of bins. Each feature that some tree splits on has one."""

    def __init__(self, trees: Trees) -> None:
        splits = trees.splits
        self._features, lane = np.unique(splits.feature, return_inverse=True)
        self._categories = {category.feature: category for category in trees.categories}
        is_on_category = np.isin(splits.feature, list(self._categories))
        last_left_bin, self._edges = np.zeros(len(lane), int), {}
        self.fits_in_bytes = all(category.width <= _BINS for category in trees.categories)
        for feature in set(self._features.tolist()).difference(self._categories):
            on_feature = splits.feature == feature
            edges, last_left_bin[on_feature] = np.unique(_as_float32(splits.threshold[on_feature]), return_inverse=True)
            self._edges[feature] = np.append(edges, np.full(max(_BINS - len(edges), 0), np.inf, np.float32))
            self.fits_in_bytes &= len(edges) <= _MOST_THRESHOLDS

        table = np.empty((len(lane), kernels.SPLIT_COLUMNS), np.int32)
        table[:, kernels.LANE], table[:, kernels.FIRST], table[:, kernels.MIDDLE] = lane, splits.first, splits.middle
        # Gaps have the highest bin. Adding 1 turns that into the lowest, and so sends them left.
        table[:, kernels.SHIFT] = splits.missing_left
        table[:, kernels.LAST_LEFT_BIN] = last_left_bin + splits.missing_left
        table[:, kernels.SLOT_SET] = np.where(is_on_category, splits.threshold, -1)
        self._parent_first = np.lexsort((-splits.end, splits.first, trees.tree_of_split))
        slot_goes_right = np.ones((len(trees.left_slots), _BINS), np.uint8)
        for goes_right, left_slots in zip(slot_goes_right, trees.left_slots, strict=True):
            goes_right[left_slots[left_slots < _BINS]] = 0
        tree_ends = np.cumsum(trees.leaf_counts - 1, dtype=np.int64)
        self._layout = table[self._parent_first], tree_ends, slot_goes_right  # As the loops take the trees.

    def sums(self, matrix: Array, leaf_values: Array) -> Array:
        """Shape (rows,), from values of shape (trees, MAX_LEAVES)."""
        total = np.zeros(matrix.shape[1])
        kernels.add_leaf_values(self._bins(matrix), *self._layout, leaf_values, total)
        return total

    def moves_by_feature(self, matrix: Array, moves: Array) -> Array:
        """Shape (features, rows), from each split's move to the left and to the right, of shape (splits, 2)."""
        by_lane = np.zeros((len(self._features), matrix.shape[1]))
        kernels.add_moves(self._bins(matrix), *self._layout, moves[self._parent_first], by_lane)
        if len(by_lane) == len(matrix):
            return by_lane
        by_feature = np.zeros(matrix.shape)
        by_feature[self._features] = by_lane
        return by_feature

    def _bins(self, matrix: Array) -> Array:
        bins = np.empty((len(self._features), matrix.shape[1]), np.uint8)
        for lane, feature in zip(bins, self._features.tolist(), strict=True):
            if feature in self._categories:
                lane[:] = self._categories[feature].slots(matrix)
            else:
                kernels.find_bins(np.ascontiguousarray(matrix[feature]), self._edges[feature], lane)
        return bins


def _as_float32(thresholds: Array) -> Array:
    """Rounded down, so that each float32 stays on its side."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
