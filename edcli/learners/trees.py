"""LightGBM's text for its trees, turned into a Forest."""

from collections import defaultdict

import numpy as np

from edcli.data.encoding import Levels
from edcli.learners.forest import Forest
from edcli.numerics.arrays import Array

_CATEGORICAL, _DEFAULT_LEFT, _KNOWS_NAN = 1, 2, 8


def read_trees(texts: list[str], base: float, categories: tuple[Levels, ...], medians: Array) -> Forest:
    """The mean of some boosters."""
    found: dict[str, list[float]] = defaultdict(list)
    left_slots: list[Array] = []
    for text in texts:
        for section in text.partition("end of trees")[0].split("\nTree=")[1:]:
            pairs = (line.partition("=") for line in section.splitlines())
            _add_tree({key: values.split() for key, _, values in pairs}, found, left_slots, medians)
    whole = {key: np.array(found[key], np.int64) for key in ("leaves", "cover", "feature", "first", "middle", "end")}
    return Forest(
        base,
        categories,
        value=np.array(found["value"]) / max(len(texts), 1),
        threshold=np.array(found["threshold"]).clip(-1e38, 1e38),
        missing_left=np.array(found["missing_left"], np.int64),
        left_slots=tuple(left_slots),
        **whole,
    )


def _add_tree(
    tree: dict[str, list[str]], found: dict[str, list[float]], left_slots: list[Array], medians: Array
) -> None:
    if not tree["split_feature"]:  # A stump from a custom objective is always 0.
        return

    def walk(node: int, first: int) -> int:
        """Add the subtree whose leaves start at `first`, and return where they end."""
        if node < 0:
            found["value"].append(float(tree["leaf_value"][~node]))
            found["cover"].append(max(1, int(tree["leaf_count"][~node])))
            return first + 1
        middle = walk(int(tree["left_child"][node]), first)
        end = walk(int(tree["right_child"][node]), middle)
        feature, flags = int(tree["split_feature"][node]), int(tree["decision_type"][node])
        threshold = float(tree["threshold"][node])
        if flags & _CATEGORICAL:
            low, high = map(int, tree["cat_boundaries"][int(threshold) : int(threshold) + 2])
            bits = np.array(tree["cat_threshold"][low:high], "<u4").view(np.uint8)
            threshold = len(left_slots)
            left_slots.append(np.flatnonzero(np.unpackbits(bits, bitorder="little")))
        # A gap that training never saw goes with the median. LightGBM would take it for 0.
        missing_left = bool(flags & _DEFAULT_LEFT) if flags & _KNOWS_NAN else medians[feature] <= threshold
        split = {"feature": feature, "first": first, "middle": middle, "end": end, "threshold": threshold}
        for key, value in (split | {"missing_left": missing_left}).items():
            found[key].append(value)
        return end

    found["leaves"].append(walk(0, 0))
