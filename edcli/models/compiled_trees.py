"""Scoring many rows with compiled loops, which see each feature as one byte a row: its bin, or a category's slot.

For a tile of rows, a byte for each row holds the first leaf under the node that it has reached. A tree's splits come
parent first, so the rows at a split are those whose byte is its first leaf. No loop over rows has a branch, and the
compiler takes dozens of rows in one instruction. Importing this module loads Numba.
"""

import numpy as np

from edcli.arrays import Array
from edcli.jit import inlined, kernel, reads, writes
from edcli.models.trees import Trees

_TILE_ROWS = 1_024
_MISSING_BIN = 255
_BINS = _MISSING_BIN + 1
# Beside the bins between the thresholds, missing values need one, and the shift one more.
_MOST_THRESHOLDS = _BINS - 2
# The columns of the table of splits.
_SPLIT_COLUMNS = 6
_LANE, _FIRST, _MIDDLE, _LAST_LEFT_BIN, _SHIFT, _SLOT_SET = range(_SPLIT_COLUMNS)
# The types of the bins, and of `BinnedForest._layout`.
_TREE_ARGUMENTS = reads(np.uint8, 2), reads(np.int32, 2), reads(np.int64), reads(np.uint8, 2)


class BinnedForest:
    """Trees laid out for the loops. Each feature that some tree splits on has a lane: a row of the table of bins."""

    def __init__(self, trees: Trees) -> None:
        splits = trees.splits
        self._features, lane = np.unique(splits.feature, return_inverse=True)
        self._categories = trees.category_by_feature
        is_on_category = np.isin(splits.feature, list(self._categories))
        last_left_bin, self._edges = np.zeros(len(lane), int), {}
        self.fits_in_bytes = all(category.width <= _BINS for category in trees.categories)
        for feature in set(self._features.tolist()).difference(self._categories):
            on_feature = splits.feature == feature
            edges, last_left_bin[on_feature] = np.unique(_as_float32(splits.threshold[on_feature]), return_inverse=True)
            self._edges[feature] = np.append(edges, np.full(max(_BINS - len(edges), 0), np.inf, np.float32))
            self.fits_in_bytes &= len(edges) <= _MOST_THRESHOLDS

        table = np.empty((len(lane), _SPLIT_COLUMNS), np.int32)
        table[:, _LANE], table[:, _FIRST], table[:, _MIDDLE] = lane, splits.first, splits.middle
        # Missing values have the highest bin. Adding 1 turns that into the lowest, and so sends them left.
        table[:, _SHIFT] = splits.missing_left
        table[:, _LAST_LEFT_BIN] = last_left_bin + splits.missing_left
        table[:, _SLOT_SET] = np.where(is_on_category, splits.threshold, -1)
        self._parent_first = np.lexsort((-splits.end, splits.first, trees.tree_of_split))
        slot_goes_right = np.ones((len(trees.left_slots), _BINS), np.uint8)
        for goes_right, left_slots in zip(slot_goes_right, trees.left_slots, strict=True):
            goes_right[left_slots[left_slots < _BINS]] = 0
        tree_ends = np.cumsum(trees.leaf_counts - 1, dtype=np.int64)
        self._layout = table[self._parent_first], tree_ends, slot_goes_right  # As the loops take the trees.

    def sums(self, matrix: Array, leaf_values: Array) -> Array:
        """Add up the leaves that each row reaches. `leaf_values` has shape (trees, MAX_LEAVES)."""
        total = np.zeros(matrix.shape[1])
        _add_leaf_values(self._bins(matrix), *self._layout, leaf_values, total)
        return total

    def moves_by_feature(self, matrix: Array, moves: Array) -> Array:
        """Add up each row's moves in shape (features, rows). `moves` has each split's two, in shape (splits, 2)."""
        by_lane = np.zeros((len(self._features), matrix.shape[1]))
        _add_moves(self._bins(matrix), *self._layout, moves[self._parent_first], by_lane)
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
                _find_bins(np.ascontiguousarray(matrix[feature]), self._edges[feature], lane)
        return bins


def _as_float32(thresholds: Array) -> Array:
    """Round thresholds down to float32, so that each float32 value stays on its side."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@kernel(reads(np.float32), reads(np.float32), writes(np.uint8))
def _find_bins(values: Array, edges: Array, bins: Array) -> None:
    """Count the edges below each value. There are 256 edges, sorted, and the last two are infinite."""
    below = np.zeros(len(values), np.uint32)
    step = np.uint32(128)
    while step:
        for row in range(len(values)):
            is_above = values[row] > edges[np.uint32(below[row] + step - 1)]
            below[row] += step if is_above else np.uint32(0)
        step = np.uint32(step >> 1)
    for row in range(len(values)):
        bins[row] = _MISSING_BIN if np.isnan(values[row]) else below[row]


@inlined
def _find_sides(bins: Array, split: Array, slot_goes_right: Array, goes_right: Array) -> None:
    """Mark the rows that a split would send right, whether or not they reach it."""
    if split[_SLOT_SET] < 0:
        shift, last_left_bin = np.uint8(split[_SHIFT]), np.uint8(split[_LAST_LEFT_BIN])
        for row in range(len(bins)):
            goes_right[row] = np.uint8(bins[row] + shift) > last_left_bin
    else:
        by_slot = slot_goes_right[split[_SLOT_SET]]
        for row in range(len(bins)):
            goes_right[row] = by_slot[bins[row]]


@inlined
def _descend(split: Array, goes_right: Array, leaf: Array) -> None:
    """Move the rows that are at a split, and go right, on to its right side."""
    first, middle = np.uint8(split[_FIRST]), np.uint8(split[_MIDDLE])
    for row in range(len(leaf)):
        leaf[row] = middle if (leaf[row] == first) & (goes_right[row] != 0) else leaf[row]


@kernel(*_TREE_ARGUMENTS, reads(np.float64, 2), writes(np.float64))
def _add_leaf_values(
    bins: Array, splits: Array, tree_ends: Array, slot_goes_right: Array, leaf_values: Array, total: Array
) -> None:
    """Add the value of each row's leaf in every tree to its total."""
    for start in range(0, len(total), _TILE_ROWS):
        end = min(start + _TILE_ROWS, len(total))
        leaf, goes_right = np.empty(end - start, np.uint8), np.empty(end - start, np.uint8)
        sums, first_split = total[start:end], 0
        for tree in range(len(tree_ends)):
            leaf[:] = 0
            for index in range(first_split, tree_ends[tree]):
                split = splits[index]
                _find_sides(bins[split[_LANE], start:end], split, slot_goes_right, goes_right)
                _descend(split, goes_right, leaf)
            first_split, values = tree_ends[tree], leaf_values[tree]
            for row in range(len(leaf)):
                sums[row] += values[leaf[row]]


@kernel(*_TREE_ARGUMENTS, reads(np.float64, 2), writes(np.float64, 2))
def _add_moves(
    bins: Array, splits: Array, tree_ends: Array, slot_goes_right: Array, moves: Array, by_lane: Array
) -> None:
    """Add the moves on each row's paths to their features' lanes. A split has one move for each side."""
    for start in range(0, by_lane.shape[1], _TILE_ROWS):
        end = min(start + _TILE_ROWS, by_lane.shape[1])
        leaf, goes_right = np.empty(end - start, np.uint8), np.empty(end - start, np.uint8)
        first_split = 0
        for tree in range(len(tree_ends)):
            leaf[:] = 0
            for index in range(first_split, tree_ends[tree]):
                split = splits[index]
                _find_sides(bins[split[_LANE], start:end], split, slot_goes_right, goes_right)
                sums, first = by_lane[split[_LANE], start:end], np.uint8(split[_FIRST])
                if_left, if_right = moves[index, 0], moves[index, 1]
                for row in range(len(leaf)):
                    move = if_right if goes_right[row] else if_left
                    sums[row] += move if leaf[row] == first else 0.0
                _descend(split, goes_right, leaf)
            first_split = tree_ends[tree]
