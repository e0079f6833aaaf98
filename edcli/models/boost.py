"""The boosting learner: functional gradient descent on any of the losses, with LightGBM growing the trees.

The trees are read back from LightGBM's text into a `Forest`, and made exactly monotone where that is asked for.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from types import ModuleType
from typing import Any

import numpy as np

from edcli import parallel
from edcli.arrays import Array, weighted_median
from edcli.errors import DataError
from edcli.features.encoder import CategorySlots, encoding_sample, learn_slots
from edcli.models.base import MANY_ROWS, FittedFunction, Learner, Monotone, PathStep, Settings, Task, Tuning
from edcli.models.forest import Forest
from edcli.models.trees import Splits, Trees

_ROUNDS_PER_STEP = 10
_MOST_ROUNDS = 1_000
_MOST_LEVELS = 250
_MOST_FEATURES_FOR_ROW_WISE = 250
# A table with more features than this, and than rows, is screened for the most promising.
_LEAST_SEARCHED_FEATURES = 250
_FEATURES_AT_ONCE = 256
# The model is the mean of some boosters, as many as make about this many rows in all.
_BAG_ROWS = 200_000
_LEAST_BOOSTERS, _MOST_BOOSTERS = 2, 4

_PARAMETERS = {
    "num_leaves": 12,
    "learning_rate": 0.05,
    "feature_fraction_bynode": 0.5,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 10.0,
    "max_bin": 255,
    # One thread for each booster, and boosters side by side: faster, and the same on any machine.
    "num_threads": 1,
    "deterministic": True,
    "objective": "none",
    "metric": "none",
    "feature_pre_filter": False,
    "verbose": -1,
}
# The basic method loses twice as much to the constraints. LightGBM falls back on it if each split draws its features.
_MONOTONE_PARAMETERS = {
    "monotone_constraints_method": "advanced",
    "feature_fraction_bynode": 1,
    "feature_fraction": 0.6,
}
# Where the signal is weak, the best threshold mostly fits noise. Small trees with random thresholds do better.
_WEAK_SIGNAL_PARAMETERS = {"num_leaves": 6, "learning_rate": 0.15, "extra_trees": True, "feature_fraction_bynode": 1.0}
_WEAK_SIGNAL_LEAF_ROWS = 200
# A leaf is shrunk as if so many more rows had shown nothing.
_WEAK_SIGNAL_SHRINKAGE_ROWS = 1_000
# Few features change an uplift. To be used at all, one has to gain so many times the noise level.
_NEW_FEATURE_PENALTY = 8

# The bits of a split's `decision_type` in LightGBM's text.
_IS_CATEGORICAL = 1
_MISSING_GOES_LEFT = 2
_HAS_SEEN_MISSING = 8
# One tree's lines, such as `threshold=0.5 1.5`, by their keys.
_TreeText = dict[str, list[str]]

# For each feature, the values that reach a leaf, as bits: a category's slots, or missing and then a number's bands.
_Region = dict[int, int]
_MISSING_BIT, _EVERYTHING = 1, -1

_this_thread = threading.local()


@dataclass(frozen=True)
class BoostLearner(Learner):
    """A learner whose path adds ever more trees, and whose final fit averages a few boosters."""

    seed: int
    monotone: Monotone

    name = "boost"
    words = "boosted trees"
    function_type = Forest
    patience = 4
    stops_early = True
    uses_lightgbm = True
    needs_rows_in_memory = True

    @classmethod
    def create(cls, settings: Settings, is_alone: bool) -> Learner:
        _import_lightgbm()
        return cls(settings.seed, settings.monotone)

    @classmethod
    def is_worth_trying(cls, method: str, rows: int, likely_method: str) -> bool:
        return rows <= MANY_ROWS if method == "surrogate" else method in ("two-stage", likely_method)

    def path(self, task: Task, held_out: Array) -> Iterator[PathStep]:
        boosting = _Boosting(task, self.seed, self.monotone)
        booster, points = boosting.new_booster(0), boosting.points(held_out)
        scores = np.full(len(points), boosting.base)
        for _ in range(_MOST_ROUNDS // _ROUNDS_PER_STEP):
            rounds_before = booster.current_iteration()
            boosting.grow(booster, _ROUNDS_PER_STEP)
            rounds = booster.current_iteration()
            if len(points) and rounds > rounds_before:
                scores = scores + booster.predict(points, start_iteration=rounds_before, raw_score=True, num_threads=1)
            yield PathStep(scores, partial(boosting.forest, [booster], rounds))

    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        assert tuning, "This learner stops early, so it is always validated."
        rows = len(task.store)
        # With more rows than a fold had, more trees can be grown before they overfit.
        growth = min(2.0, rows / max(tuning.training_rows, 1)) ** 0.5
        rounds = round(_ROUNDS_PER_STEP * (tuning.step + 1) * growth)
        boosting = _Boosting(task, self.seed, self.monotone)
        count = min(max(_BAG_ROWS // rows, _LEAST_BOOSTERS), _MOST_BOOSTERS)
        boosters = [boosting.new_booster(number) for number in range(count)]
        parallel.each(lambda booster: boosting.grow(booster, rounds), boosters)
        return FittedFunction(boosting.forest(boosters, rounds))


class _Boosting:
    """A task as LightGBM takes it. A custom objective gets no weights and starts from 0, so this class adds both."""

    def __init__(self, task: Task, seed: int, monotone: Monotone) -> None:
        self._lightgbm, self._target, self._seed = _import_lightgbm(), task.target, seed
        self._weight = (task.target.weight / task.target.weight.mean()).astype(np.float32)
        self._gradient_weight = -self._weight * task.target.sign
        sample, copies = encoding_sample(task.store, task.sampling_weight)
        self._categories = learn_slots(task.store.features, sample, copies, _MOST_LEVELS)
        self._directions = task.directions(monotone)
        self.base = self._best_constant()
        self._parameters = self._choose_parameters(len(task.store), len(sample))
        if task.is_weak:
            self._parameters |= self._weak_signal_parameters(len(task.store), len(sample))

        parts = list(task.store.map(self.points))
        searched = self._screen_features(parts)
        self._medians = np.zeros(len(sample))
        self._medians[searched] = [weighted_median(sample[index], copies) for index in searched]
        self._dataset = self._lightgbm.Dataset(
            parts,
            np.zeros(len(task.store), np.float32),
            feature_name=[f"f{index}" for index in range(len(sample))],
            categorical_feature=[category.feature for category in self._categories],
            params=self._parameters,
        ).construct()
        self._can_split = any(self._dataset.feature_num_bin(index) > 1 for index in searched.tolist())

    def _screen_features(self, parts: list[Array]) -> Array:
        """Return the indices of the features to search. In a wide table, the others are set to 0 in `parts`."""
        rows, all_features = len(self._weight), np.arange(parts[0].shape[1])
        count = max(rows, _LEAST_SEARCHED_FEATURES)
        if len(all_features) <= count:
            return all_features
        categories = [category.feature for category in self._categories]
        gradient, hessian = self._gradient_and_hessian(np.zeros(rows))
        searched = screen_features(np.concatenate(parts), categories, gradient, hessian, count)
        for points in parts:
            points[:, np.setdiff1d(all_features, searched)] = 0
        return searched

    def _best_constant(self) -> float:
        """Find the constant with the least loss, by a few Newton steps."""
        target, base = self._target, 0.0
        if target.loss.s == 1:  # The best constant of the hinge or the sigmoid leaves most rows with no gradient.
            return base
        for _ in range(8):
            descent, curvature = target.loss.derivatives(target.margins(np.full(len(target.sign), base)))
            base -= float(self._gradient_weight @ descent / max(self._weight @ curvature, 1e-9))
        return base

    def _choose_parameters(self, rows: int, features: int) -> dict[str, Any]:
        parameters = _PARAMETERS | {"min_data_in_leaf": min(20, max(2, rows // 10)), "data_random_seed": self._seed}
        if self._directions.any():
            parameters |= _MONOTONE_PARAMETERS | {"monotone_constraints": self._directions.tolist()}
        # Going row by row is faster, unless the rows are long or each tree has its own features.
        goes_by_rows = features <= _MOST_FEATURES_FOR_ROW_WISE and not self._directions.any()
        return parameters | {"force_row_wise" if goes_by_rows else "force_col_wise": True}

    def _weak_signal_parameters(self, rows: int, features: int) -> dict[str, Any]:
        gradient, hessian = self._gradient_and_hessian(np.zeros(rows))
        mean_hessian = hessian.mean(dtype=np.float64)
        # This is what a split on noise gains, on average.
        noise_level = float(np.square(gradient, dtype=np.float64).mean() / mean_hessian)
        return _WEAK_SIGNAL_PARAMETERS | {
            "min_data_in_leaf": min(_WEAK_SIGNAL_LEAF_ROWS, max(2, rows // 20)),
            "lambda_l2": _three_digits(min(_WEAK_SIGNAL_SHRINKAGE_ROWS, rows / 16) * float(mean_hessian)),
            "cegb_penalty_feature_coupled": [_three_digits(_NEW_FEATURE_PENALTY * noise_level)] * features,
        }

    def points(self, matrix: Array) -> Array:
        """Lay a matrix out for LightGBM: in shape (rows, features), with slots instead of codes."""
        points = matrix.T.copy()
        for category in self._categories:
            points[:, category.feature] = category.slots(matrix)
        return points

    def new_booster(self, number: int) -> Any:
        seed = (self._seed * _MOST_BOOSTERS + number) % 2**31
        return self._lightgbm.Booster(self._parameters | {"seed": seed}, self._dataset)

    def _gradient_and_hessian(self, scores: Array, _dataset: object = None) -> tuple[Array, Array]:
        """Differentiate each row's loss at `base` plus its score. This is LightGBM's custom objective."""
        target = self._target
        # LightGBM takes float32, in which exp is ten times faster. The clip keeps it finite.
        margins = target.margins(scores + self.base).astype(np.float32).clip(-60, 60)
        descent, curvature = target.loss.derivatives(margins)
        curvature = np.maximum(curvature, target.loss.least_curvature, dtype=np.float32)
        return descent * self._gradient_weight, curvature * self._weight

    def grow(self, booster: Any, rounds: int) -> None:
        self._silence_this_thread()
        if self._can_split:  # With no column that can be split, LightGBM fails rather than grow a stump.
            for _ in range(rounds):
                booster.update(fobj=self._gradient_and_hessian)

    def _silence_this_thread(self) -> None:
        """Keep LightGBM off standard output, where it writes from any thread that has not been given `verbose`."""
        if not hasattr(_this_thread, "is_silent"):
            self._lightgbm.Dataset(np.zeros((1, 1)), params={"verbose": -1, "num_threads": 1}).construct()
            _this_thread.is_silent = True

    def forest(self, boosters: list[Any], rounds: int) -> Forest:
        """Return the mean of the boosters' first rounds."""
        texts = [booster.model_to_string(num_iteration=rounds) for booster in boosters] if rounds else []
        forest = _parse_boosters(self.base, texts, self._categories, self._medians)
        return make_monotone(forest, self._directions) if self._directions.any() else forest


def _import_lightgbm() -> ModuleType:
    try:
        import lightgbm
    except (OSError, ImportError) as error:
        raise DataError(
            f"LightGBM cannot load ({str(error).splitlines()[0]}). Install its OpenMP library: "
            "`apt install libgomp1` or `dnf install libgomp` on Linux, `brew install libomp` on macOS."
        ) from None
    return lightgbm


def _three_digits(number: float) -> float:
    """Round a parameter, so that it is the same in any currency."""
    return float(f"{number:.3g}")


# Reading LightGBM's trees.


def _parse_boosters(base: float, texts: list[str], categories: tuple[CategorySlots, ...], medians: Array) -> Forest:
    """Turn LightGBM's text for some boosters into their mean. `medians` has the median of each feature.

    `Booster.dump_model` would spare the parsing, but takes over three times as long. That adds 7% to the default fit
    of a small file, and more where many trees are grown.
    """
    leaf_values: list[float] = []
    leaf_rows: list[int] = []
    splits: list[tuple[int, int, int, int, float, bool]] = []  # Each has the fields of `Splits`.
    left_slots: list[Array] = []

    def add_subtree(tree: _TreeText, node: int, first: int) -> int:
        """Add a node and all below it, with its leaves numbered from `first`, and return where they end."""
        if node < 0:
            leaf = ~node
            leaf_values.append(float(tree["leaf_value"][leaf]))
            leaf_rows.append(max(1, int(tree["leaf_count"][leaf])))
            return first + 1
        middle = add_subtree(tree, int(tree["left_child"][node]), first)
        end = add_subtree(tree, int(tree["right_child"][node]), middle)
        feature, decision_type = int(tree["split_feature"][node]), int(tree["decision_type"][node])
        threshold = float(tree["threshold"][node])
        if decision_type & _IS_CATEGORICAL:
            left_slots.append(_slots_in_set(tree, int(threshold)))
            threshold = len(left_slots) - 1
        if decision_type & _HAS_SEEN_MISSING:
            missing_left = bool(decision_type & _MISSING_GOES_LEFT)
        else:  # A missing value that training never saw goes with the median. LightGBM would take it for 0.
            missing_left = medians[feature] <= threshold
        splits.append((feature, first, middle, end, threshold, missing_left))
        return end

    # A tree with no split is left out, since under a custom objective it is always 0.
    trees = (tree for text in texts for tree in _trees_in(text) if tree["split_feature"])
    leaf_counts = [add_subtree(tree, node=0, first=0) for tree in trees]
    *indices, thresholds, missing_left = np.array(splits, np.float64).reshape(-1, 6).T
    feature, first, middle, end = np.array(indices, np.int64)
    return Forest(
        base=base,
        categories=categories,
        leaf_counts=np.array(leaf_counts, np.int64),
        leaf_values=np.array(leaf_values) / max(len(texts), 1),
        leaf_rows=np.array(leaf_rows, np.int64),
        splits=Splits(feature, first, middle, end, thresholds.clip(-1e38, 1e38), missing_left.astype(bool)),
        left_slots=tuple(left_slots),
    )


def _trees_in(text: str) -> Iterator[_TreeText]:
    for section in text.partition("end of trees")[0].split("\nTree=")[1:]:
        lines = (line.partition("=") for line in section.splitlines())
        yield {key: values.split() for key, _, values in lines}


def _slots_in_set(tree: _TreeText, number: int) -> Array:
    """List the slots of one of a tree's sets. LightGBM writes a set as 32-bit words, with a bit for each slot."""
    start, end = map(int, tree["cat_boundaries"][number : number + 2])
    words = np.array(tree["cat_threshold"][start:end], "<u4")
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))


# Making each tree exactly monotone.


def make_monotone(trees: Forest, directions: Array) -> Forest:
    """Adjust leaves until each tree is exactly monotone. `directions` has 1, -1 or 0 for each feature.

    LightGBM's better methods compare only leaves whose ranges touch. They overlook that two leaves can also share the
    rows with a missing value, so a few of their trees break the constraint.
    """
    values = trees.leaf_values.copy()
    for leaves, splits in trees.spans():
        if directions[trees.splits.feature[splits]].any():
            pairs = list(_ordered_leaves(trees, splits, directions))
            values[leaves] = _put_in_order(values[leaves].tolist(), pairs)
    return trees.replace(leaf_values=values)


def _ordered_leaves(trees: Trees, splits: range, directions: Array) -> Iterator[tuple[int, int]]:
    """Yield the pairs of leaves between which one monotone feature can move a row, with the lower leaf first."""
    regions, nodes = _leaf_regions(trees, splits), trees.splits
    for split in splits:
        if direction := directions[feature := int(nodes.feature[split])]:
            sides = range(nodes.first[split], nodes.middle[split]), range(nodes.middle[split], nodes.end[split])
            for left, right in product(*sides):
                if _differ_only_in(feature, regions[left], regions[right]):
                    yield (left, right) if direction > 0 else (right, left)


def _differ_only_in(feature: int, left: _Region, right: _Region) -> bool:
    """Tell whether changing only the number in `feature` can move a row from one region to the other."""
    have_numbers = left[feature] & ~_MISSING_BIT and right[feature] & ~_MISSING_BIT
    return bool(have_numbers) and all(left[other] & right[other] for other in (left.keys() & right.keys()) - {feature})


def _leaf_regions(trees: Trees, splits: range) -> list[_Region]:
    """Find the values that reach each leaf of one tree."""
    nodes = trees.splits
    thresholds = sorted(nodes.threshold[splits].tolist())
    regions: list[_Region] = [{} for _ in range(len(splits) + 1)]
    for split in splits:
        feature, threshold = int(nodes.feature[split]), float(nodes.threshold[split])
        if feature in trees.category_by_feature:
            goes_left = sum(1 << slot for slot in trees.left_slots[int(threshold)].tolist())
        else:
            left_bands = sum(1 << bit for bit in range(1, thresholds.index(threshold) + 2))
            goes_left = left_bands | (_MISSING_BIT if nodes.missing_left[split] else 0)
        for leaf in range(nodes.first[split], nodes.end[split]):
            side = goes_left if leaf < nodes.middle[split] else ~goes_left
            regions[leaf][feature] = regions[leaf].get(feature, _EVERYTHING) & side
    return regions


def _put_in_order(values: list[float], pairs: list[tuple[int, int]]) -> list[float]:
    """Go halfway between the values raised into order and the values lowered into it. Those in order stay."""
    raised, lowered = values.copy(), values.copy()
    while any(raised[low] > raised[high] or lowered[low] > lowered[high] for low, high in pairs):
        for low, high in pairs:
            raised[high], lowered[low] = max(raised[high], raised[low]), min(lowered[low], lowered[high])
    return [(upper + lower) / 2 for upper, lower in zip(raised, lowered, strict=True)]


# Screening a table that has more features than rows.


def screen_features(points: Array, categories: list[int], gradient: Array, hessian: Array, count: int) -> Array:
    """Return the indices of the `count` features whose splits gain the most on average.

    `points` has shape (rows, features), with slots in the columns that `categories` lists. The average has the same
    noise level in every feature, where the best split would favour those with many values.
    """
    gradient, hessian = gradient.astype(np.float64), hessian.astype(np.float64)
    gradient -= hessian * gradient.sum() / hessian.sum()  # A split gains nothing by what a constant would mend.
    chunks = np.array_split(points.T, max(1, points.shape[1] // _FEATURES_AT_ONCE))
    gains = np.concatenate([_mean_gain_of_thresholds(chunk, gradient, hessian) for chunk in chunks])
    for index in categories:
        gains[index] = _mean_gain_of_slots(points[:, index].astype(np.intp), gradient, hessian)
    # Rounded, the order is the same in any currency.
    shares = np.round(gains / (gains.max() or 1), 4)
    return np.sort(np.argsort(-shares, kind="stable")[:count])


def _mean_gain_of_thresholds(matrix: Array, gradient: Array, hessian: Array) -> Array:
    values = np.nan_to_num(matrix, nan=np.inf)  # Missing values count as one more value.
    order = values.argsort(axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    left_gradient, left_hessian = gradient[order].cumsum(axis=1)[:, :-1], hessian[order].cumsum(axis=1)[:, :-1]
    balance = left_hessian * (1 - left_hessian / hessian.sum())
    is_threshold = (ordered[:, 1:] > ordered[:, :-1]) & (balance > 1e-9 * hessian.sum())
    gains = np.divide(np.square(left_gradient), balance, out=np.zeros(balance.shape), where=is_threshold)
    return np.asarray(gains.sum(axis=1) / is_threshold.sum(axis=1).clip(min=1))


def _mean_gain_of_slots(slots: Array, gradient: Array, hessian: Array) -> float:
    slot_gradient, slot_hessian = np.bincount(slots, gradient), np.bincount(slots, hessian)
    is_used = slot_hessian > 0
    gain = (np.square(slot_gradient[is_used]) / slot_hessian[is_used]).sum()
    return float(gain / max(is_used.sum() - 1, 1))
