"""Making each tree exactly monotone.

LightGBM's better methods compare only leaves whose ranges touch. They overlook that two leaves can also share the rows
with a gap, so a few of their trees turn.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from edcli.numerics.arrays import Array
from edcli.scoring.trees import Trees

# The values of a feature that reach a leaf, as bits: a category's slots, or a gap and then the bands of a number.
_Reach = dict[int, int]
_GAP, _EVERYTHING = 1, -1


def made_monotone(trees: Trees, directions: Array) -> Trees:
    """`directions` has 1, -1 or 0 for each feature."""
    values = trees.leaf_values.copy()
    for leaves, splits in trees.spans():
        if directions[trees.splits.feature[splits]].any():
            pairs = list(_ordered_leaves(trees, splits, directions))
            values[leaves] = _in_order(values[leaves].tolist(), pairs)
    return replace(trees, leaf_values=values)


def _ordered_leaves(trees: Trees, splits: range, directions: Array) -> Iterator[tuple[int, int]]:
    """Pairs of which the first may not be above the second, as a row can pass between them by one monotone feature."""
    reaches, parts = _reaches(trees, splits), trees.splits
    for split in splits:
        if direction := directions[feature := int(parts.feature[split])]:
            sides = range(parts.first[split], parts.middle[split]), range(parts.middle[split], parts.end[split])
            for left, right in product(*sides):
                if _differ_only_in(feature, reaches[left], reaches[right]):
                    yield (left, right) if direction > 0 else (right, left)


def _differ_only_in(feature: int, left: _Reach, right: _Reach) -> bool:
    have_numbers = left[feature] & ~_GAP and right[feature] & ~_GAP
    return bool(have_numbers) and all(left[other] & right[other] for other in (left.keys() & right.keys()) - {feature})


def _reaches(trees: Trees, splits: range) -> list[_Reach]:
    parts, categories = trees.splits, {category.feature for category in trees.categories}
    thresholds = sorted(parts.threshold[splits].tolist())
    reaches: list[_Reach] = [{} for _ in range(len(splits) + 1)]
    for split in splits:
        feature, threshold = int(parts.feature[split]), float(parts.threshold[split])
        if feature in categories:
            goes_left = sum(1 << slot for slot in trees.left_slots[int(threshold)].tolist())
        else:
            goes_left = _first_bands(1 + thresholds.index(threshold)) | (_GAP if parts.missing_left[split] else 0)
        for leaf in range(parts.first[split], parts.end[split]):
            side = goes_left if leaf < parts.middle[split] else ~goes_left
            reaches[leaf][feature] = reaches[leaf].get(feature, _EVERYTHING) & side
    return reaches


def _first_bands(count: int) -> int:
    return sum(1 << bit for bit in range(1, count + 1))


def _in_order(values: list[float], pairs: list[tuple[int, int]]) -> list[float]:
    """Halfway between the values raised into order and the values lowered into it. Those in order stay."""
    raised, lowered = values.copy(), values.copy()
    while any(raised[low] > raised[high] or lowered[low] > lowered[high] for low, high in pairs):
        for low, high in pairs:
            raised[high], lowered[low] = max(raised[high], raised[low]), min(lowered[low], lowered[high])
    return [(upper + lower) / 2 for upper, lower in zip(raised, lowered, strict=True)]
