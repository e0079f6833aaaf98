"""Each tree as one CASE."""

from collections.abc import Iterator

import numpy as np

from edcli.export.inputs import Inputs, boundary_above
from edcli.export.sql import Sql, any_of, case, number, whole
from edcli.scoring.trees import Trees


def tree_terms(trees: Trees, inputs: Inputs) -> Iterator[Sql]:
    for leaves, splits in trees.spans():
        writer = _TreeWriter(trees, inputs, leaves.start, splits)
        yield writer.subtree(0, leaves.stop - leaves.start).cast("DOUBLE")


class _TreeWriter:
    def __init__(self, trees: Trees, inputs: Inputs, first_leaf: int, splits: range) -> None:
        self._trees, self._inputs, self._first_leaf = trees, inputs, first_leaf
        self._split_over = {(trees.splits.first[split], trees.splits.end[split]): split for split in splits}

    def subtree(self, first: int, end: int) -> Sql:
        """Over some leaves. Only the smaller side of a split is nested, since parsers limit the depth."""
        branches = []
        while end - first > 1:
            split = self._split_over[first, end]
            middle = int(self._trees.splits.middle[split])
            if middle - first <= end - middle:
                branches.append((self._goes(split, left=True), self.subtree(first, middle)))
                first = middle
            else:
                branches.append((self._goes(split, left=False), self.subtree(middle, end)))
                end = middle
        return case(branches, number(self._trees.leaf_values[self._first_leaf + first]))

    def _goes(self, split: int, left: bool) -> Sql:
        splits, place = self._trees.splits, int(self._trees.splits.feature[split])
        value, threshold = self._inputs.feature(place), float(splits.threshold[split])
        category = next((each for each in self._trees.categories if each.feature == place), None)
        if category is None:
            condition = value < boundary_above(threshold) if left else value > boundary_above(threshold)
            return condition | value.is_null() if splits.missing_left[split] == left else condition
        is_left = np.isin(np.arange(category.width), self._trees.left_slots[int(threshold)])
        # Slot 0 is for all the other codes, so the side without it can be listed.
        codes = category.common_codes[is_left[1:] != is_left[0]]
        # DuckDB turns an IN of five or more into a join, and takes minutes to plan a thousand of those.
        is_listed = any_of([value.equals(whole(code)) for code in codes] or [value.is_in(())])
        return ~is_listed if is_left[0] == left else is_listed
