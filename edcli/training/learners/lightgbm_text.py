"""LightGBM's text for its trees, turned into our own.

`Booster.dump_model` would spare us the parsing, but takes over three times as long. That adds 7% to the default
fit of a small file, and more where many trees are grown.
"""

from typing import NamedTuple

import numpy as np

from edcli.dataset.encoding import CategorySlots
from edcli.numerics.arrays import Array
from edcli.scoring.trees import Splits, Trees

# The bits of a split's `decision_type`.
_IS_CATEGORICAL = 1
_MISSING_GOES_LEFT = 2
_HAS_SEEN_MISSING = 8

# One tree's lines, such as `threshold=0.5 1.5`, by their keys.
_TreeText = dict[str, list[str]]


class _Split(NamedTuple):
    feature: int
    first: int
    middle: int
    end: int
    threshold: float
    missing_left: bool


def mean_of_boosters(texts: list[str], categories: tuple[CategorySlots, ...], medians: Array) -> Trees:
    """`medians` has each feature's, of shape (features,)."""
    collector = _TreeCollector(medians)
    for text in texts:
        for section in text.partition("end of trees")[0].split("\nTree=")[1:]:
            lines = (line.partition("=") for line in section.splitlines())
            collector.add_tree({key: values.split() for key, _, values in lines})
    splits = collector.splits
    return Trees(
        leaf_counts=np.array(collector.leaf_counts, np.int64),
        leaf_values=np.array(collector.leaf_values) / max(len(texts), 1),
        leaf_rows=np.array(collector.leaf_rows, np.int64),
        splits=Splits(
            feature=np.array([split.feature for split in splits], np.int64),
            first=np.array([split.first for split in splits], np.int64),
            middle=np.array([split.middle for split in splits], np.int64),
            end=np.array([split.end for split in splits], np.int64),
            threshold=np.array([split.threshold for split in splits], np.float64).clip(-1e38, 1e38),
            missing_left=np.array([split.missing_left for split in splits], bool),
        ),
        categories=categories,
        left_slots=tuple(collector.left_slots),
    )


class _TreeCollector:
    def __init__(self, medians: Array) -> None:
        self._medians = medians
        self.leaf_counts: list[int] = []
        self.leaf_values: list[float] = []
        self.leaf_rows: list[int] = []
        self.splits: list[_Split] = []
        self.left_slots: list[Array] = []

    def add_tree(self, tree: _TreeText) -> None:
        if tree["split_feature"]:  # A stump from a custom objective is always 0.
            self.leaf_counts.append(self._add_subtree(tree, node=0, first=0))

    def _add_subtree(self, tree: _TreeText, node: int, first: int) -> int:
        """Its leaves are numbered from `first`. The result is where they end."""
        if node < 0:
            leaf = ~node
            self.leaf_values.append(float(tree["leaf_value"][leaf]))
            self.leaf_rows.append(max(1, int(tree["leaf_count"][leaf])))
            return first + 1
        middle = self._add_subtree(tree, int(tree["left_child"][node]), first)
        end = self._add_subtree(tree, int(tree["right_child"][node]), middle)
        feature, decision_type = int(tree["split_feature"][node]), int(tree["decision_type"][node])
        threshold = float(tree["threshold"][node])
        if decision_type & _IS_CATEGORICAL:
            self.left_slots.append(_slots_in_set(tree, int(threshold)))
            threshold = len(self.left_slots) - 1
        if decision_type & _HAS_SEEN_MISSING:
            missing_left = bool(decision_type & _MISSING_GOES_LEFT)
        else:  # A gap that training never saw goes with the median. LightGBM would take it for 0.
            missing_left = self._medians[feature] <= threshold
        self.splits.append(_Split(feature, first, middle, end, threshold, missing_left))
        return end


def _slots_in_set(tree: _TreeText, number: int) -> Array:
    """LightGBM writes each set as a run of 32-bit words, with a bit for each slot."""
    start, end = map(int, tree["cat_boundaries"][number : number + 2])
    words = np.array(tree["cat_threshold"][start:end], "<u4")
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
