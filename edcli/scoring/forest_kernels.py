"""The compiled loops of `BinnedForest`.

For a tile of rows, a byte for each row holds the first leaf under the node that it has reached. A tree's splits come
parent first, so the rows at a split are those whose byte is its first leaf. No loop over rows has a branch, and the
compiler takes dozens of rows in one instruction.
"""

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.jit import inlined, kernel, reads, writes

_TILE_ROWS = 1_024
MISSING_BIN = 255
# The columns of the table of splits.
SPLIT_COLUMNS = 6
LANE, FIRST, MIDDLE, LAST_LEFT_BIN, SHIFT, SLOT_SET = range(SPLIT_COLUMNS)
_TREES = reads(np.uint8, 2), reads(np.int32, 2), reads(np.int64), reads(np.uint8, 2)


@kernel(reads(np.float32), reads(np.float32), writes(np.uint8))
def find_bins(values: Array, edges: Array, bins: Array) -> None:
    """How many edges lie below each value. There are 256 of them, sorted, and the last two are infinite."""
    below = np.zeros(len(values), np.uint32)
    step = np.uint32(128)
    while step:
        for row in range(len(values)):
            is_above = values[row] > edges[np.uint32(below[row] + step - 1)]
            below[row] += step if is_above else np.uint32(0)
        step = np.uint32(step >> 1)
    for row in range(len(values)):
        bins[row] = MISSING_BIN if np.isnan(values[row]) else below[row]


@inlined
def _find_sides(bins: Array, split: Array, slot_goes_right: Array, goes_right: Array) -> None:
    if split[SLOT_SET] < 0:
        shift, last_left_bin = np.uint8(split[SHIFT]), np.uint8(split[LAST_LEFT_BIN])
        for row in range(len(bins)):
            goes_right[row] = np.uint8(bins[row] + shift) > last_left_bin
    else:
        by_slot = slot_goes_right[split[SLOT_SET]]
        for row in range(len(bins)):
            goes_right[row] = by_slot[bins[row]]


@inlined
def _descend(split: Array, goes_right: Array, leaf: Array) -> None:
    first, middle = np.uint8(split[FIRST]), np.uint8(split[MIDDLE])
    for row in range(len(leaf)):
        leaf[row] = middle if (leaf[row] == first) & (goes_right[row] != 0) else leaf[row]


@kernel(*_TREES, reads(np.float64, 2), writes(np.float64))
def add_leaf_values(
    bins: Array, splits: Array, tree_ends: Array, slot_goes_right: Array, leaf_values: Array, total: Array
) -> None:
    for start in range(0, len(total), _TILE_ROWS):
        end = min(start + _TILE_ROWS, len(total))
        leaf, goes_right = np.empty(end - start, np.uint8), np.empty(end - start, np.uint8)
        sums, first_split = total[start:end], 0
        for tree in range(len(tree_ends)):
            leaf[:] = 0
            for place in range(first_split, tree_ends[tree]):
                split = splits[place]
                _find_sides(bins[split[LANE], start:end], split, slot_goes_right, goes_right)
                _descend(split, goes_right, leaf)
            first_split, values = tree_ends[tree], leaf_values[tree]
            for row in range(len(leaf)):
                sums[row] += values[leaf[row]]


@kernel(*_TREES, reads(np.float64, 2), writes(np.float64, 2))
def add_moves(
    bins: Array, splits: Array, tree_ends: Array, slot_goes_right: Array, moves: Array, by_lane: Array
) -> None:
    """`moves` has each split's, for a row that goes left and for one that goes right."""
    for start in range(0, by_lane.shape[1], _TILE_ROWS):
        end = min(start + _TILE_ROWS, by_lane.shape[1])
        leaf, goes_right = np.empty(end - start, np.uint8), np.empty(end - start, np.uint8)
        first_split = 0
        for tree in range(len(tree_ends)):
            leaf[:] = 0
            for place in range(first_split, tree_ends[tree]):
                split = splits[place]
                _find_sides(bins[split[LANE], start:end], split, slot_goes_right, goes_right)
                sums, first = by_lane[split[LANE], start:end], np.uint8(split[FIRST])
                if_left, if_right = moves[place, 0], moves[place, 1]
                for row in range(len(leaf)):
                    move = if_right if goes_right[row] else if_left
                    sums[row] += move if leaf[row] == first else 0.0
                _descend(split, goes_right, leaf)
            first_split = tree_ends[tree]
