"""Functional gradient descent on any of the losses, with LightGBM growing the trees."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from types import ModuleType
from typing import Any, NamedTuple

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
_LEAST_SEARCHED_FEATURES = 250
_LONGEST_ROW_FOR_ROW_WISE = 250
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
# Where the signal is faint, the best threshold is mostly the luckiest. Small trees with random thresholds do better.
_FAINT_PARAMETERS = {"num_leaves": 6, "learning_rate": 0.15, "extra_trees": True, "feature_fraction_bynode": 1.0}
# The basic method loses twice as much to the constraints. LightGBM falls back on it if each split draws its features.
_MONOTONE_PARAMETERS = {
    "monotone_constraints_method": "advanced",
    "feature_fraction_bynode": 1,
    "feature_fraction": 0.6,
}
_FAINT_LEAF_ROWS = 200
# A leaf is shrunk as if so many more rows had shown nothing.
_FAINT_DAMPING_ROWS = 1_000
# Few features change an effect. To be used at all, one has to gain so many times what luck would.
_ENTRY_FEE = 8

_this_thread = threading.local()


def _import_lightgbm() -> ModuleType:
    try:
        import lightgbm
    except (OSError, ImportError) as error:
        raise DataError(
            f"LightGBM cannot load ({str(error).splitlines()[0]}). Install its OpenMP library: "
            "`apt install libgomp1` or `dnf install libgomp` on Linux, `brew install libomp` on macOS."
        ) from None
    return lightgbm


@dataclass(frozen=True)
class BoostLearner(Learner):
    seed: int
    monotone: Monotone

    name = "boost"
    words = "boosted trees"
    function_type = Forest
    patience = 4
    stops_early = True
    uses_lightgbm = True
    holds_its_rows = True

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
        # More rows than a fold had bear more trees.
        growth = min(2.0, rows / max(tuning.training_rows, 1)) ** 0.5
        rounds = round(_ROUNDS_PER_STEP * (tuning.step + 1) * growth)
        boosting = _Boosting(task, self.seed, self.monotone)
        count = min(max(_BAG_ROWS // rows, _LEAST_BOOSTERS), _MOST_BOOSTERS)
        boosters = [boosting.new_booster(number) for number in range(count)]
        parallel.each(lambda booster: boosting.grow(booster, rounds), boosters)
        return FittedFunction(boosting.forest(boosters, rounds))


class _Boosting:
    """A task as LightGBM takes it. Under a custom objective it ignores weights and starts from 0, so we do both."""

    def __init__(self, task: Task, seed: int, monotone: Monotone) -> None:
        self._lightgbm, self._target, self._seed = _import_lightgbm(), task.target, seed
        self._weight = (task.target.weight / task.target.weight.mean()).astype(np.float32)
        self._gradient_weight = -self._weight * task.target.sign
        sample, copies = encoding_sample(task.store, task.sampling_weight)
        self._categories = learn_slots(task.store.features, sample, copies, _MOST_LEVELS)
        leaf_rows = min(20, max(2, len(task.store) // 10))
        self._parameters = _PARAMETERS | {"min_data_in_leaf": leaf_rows, "data_random_seed": seed}
        self._directions = task.directions(monotone)
        if self._directions.any():
            self._parameters |= _MONOTONE_PARAMETERS | {"monotone_constraints": self._directions.tolist()}
        # Going row by row is faster, unless the rows are long or each tree has its own features.
        goes_by_rows = len(sample) <= _LONGEST_ROW_FOR_ROW_WISE and not self._directions.any()
        self._parameters["force_row_wise" if goes_by_rows else "force_col_wise"] = True
        self.base = self._best_constant()
        if task.is_weak:
            self._parameters |= self._faint_parameters(len(task.store), len(sample))
        parts = list(task.store.map(self.points))
        searched = self._narrow(parts)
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

    def _narrow(self, parts: list[Array]) -> Array:
        """The places of the features to search. With more features than rows, the others become constant."""
        rows, every_place = len(self._weight), np.arange(parts[0].shape[1])
        count = max(rows, _LEAST_SEARCHED_FEATURES)
        if len(every_place) <= count:
            return every_place
        categories = [category.feature for category in self._categories]
        gradient, hessian = self._gradient_and_hessian(np.zeros(rows), None)
        searched = most_promising(np.concatenate(parts), categories, gradient, hessian, count)
        for points in parts:
            points[:, np.setdiff1d(every_place, searched)] = 0
        return searched

    def _best_constant(self) -> float:
        """By a few Newton steps."""
        target, base = self._target, 0.0
        if target.loss.s == 1:  # The best constant of the hinge or the sigmoid leaves most rows with no slope.
            return base
        for _ in range(8):
            descent, curvature = target.loss.derivatives(target.margins(np.full(len(target.sign), base)))
            base -= float(self._gradient_weight @ descent / max(self._weight @ curvature, 1e-9))
        return base

    def _faint_parameters(self, rows: int, features: int) -> dict[str, Any]:
        gradient, hessian = self._gradient_and_hessian(np.zeros(rows), None)
        # What a split on noise gains, on average.
        gain_by_luck = float(np.square(gradient, dtype=np.float64).mean() / hessian.mean(dtype=np.float64))
        return _FAINT_PARAMETERS | {
            "min_data_in_leaf": min(_FAINT_LEAF_ROWS, max(2, rows // 20)),
            "lambda_l2": _rounded(min(_FAINT_DAMPING_ROWS, rows / 16) * float(hessian.mean(dtype=np.float64))),
            "cegb_penalty_feature_coupled": [_rounded(_ENTRY_FEE * gain_by_luck)] * features,
        }

    def points(self, matrix: Array) -> Array:
        """Shape (rows, features), with slots in place of codes."""
        points = matrix.T.copy()
        for category in self._categories:
            points[:, category.feature] = category.slots(matrix)
        return points

    def new_booster(self, number: int) -> Any:
        seed = (self._seed * _MOST_BOOSTERS + number) % 2**31
        return self._lightgbm.Booster(self._parameters | {"seed": seed}, self._dataset)

    def _gradient_and_hessian(self, scores: Array, _: object) -> tuple[Array, Array]:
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
        """LightGBM chats on standard output from any thread that has not itself been given `verbose`."""
        if not hasattr(_this_thread, "is_silent"):
            self._lightgbm.Dataset(np.zeros((1, 1)), params={"verbose": -1, "num_threads": 1}).construct()
            _this_thread.is_silent = True

    def forest(self, boosters: list[Any], rounds: int) -> Forest:
        """The mean of the boosters' first rounds."""
        texts = [booster.model_to_string(num_iteration=rounds) for booster in boosters] if rounds else []
        forest = mean_of_boosters(self.base, texts, self._categories, self._medians)
        return made_monotone(forest, self._directions) if self._directions.any() else forest


def _rounded(number: float) -> float:
    """So that it is the same in any currency."""
    return float(f"{number:.3g}")


# LightGBM's text for its trees, turned into our own.
#
# `Booster.dump_model` would spare us the parsing, but takes over three times as long. That adds 7% to the default
# fit of a small file, and more where many trees are grown.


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


def mean_of_boosters(base: float, texts: list[str], categories: tuple[CategorySlots, ...], medians: Array) -> Forest:
    """`medians` has each feature's, of shape (features,)."""
    collector = _TreeCollector(medians)
    for text in texts:
        for section in text.partition("end of trees")[0].split("\nTree=")[1:]:
            lines = (line.partition("=") for line in section.splitlines())
            collector.add_tree({key: values.split() for key, _, values in lines})
    splits = collector.splits
    return Forest(
        base=base,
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


# Making each tree exactly monotone.
#
# LightGBM's better methods compare only leaves whose ranges touch. They overlook that two leaves can also share the
# rows with a gap, so a few of their trees turn.


# The values of a feature that reach a leaf, as bits: a category's slots, or a gap and then the bands of a number.
_Reach = dict[int, int]
_GAP, _EVERYTHING = 1, -1


def made_monotone(trees: Forest, directions: Array) -> Forest:
    """`directions` has 1, -1 or 0 for each feature."""
    values = trees.leaf_values.copy()
    for leaves, splits in trees.spans():
        if directions[trees.splits.feature[splits]].any():
            pairs = list(_ordered_leaves(trees, splits, directions))
            values[leaves] = _in_order(values[leaves].tolist(), pairs)
    return trees.replace(leaf_values=values)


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


# Narrowing a table with more features than rows to those that are worth a tree's search.


_FEATURES_AT_ONCE = 256


def most_promising(points: Array, categories: list[int], gradient: Array, hessian: Array, count: int) -> Array:
    """The places of the `count` features whose splits gain the most on average.

    `points` has shape (rows, features), with slots at the places in `categories`. The average gives luck the same
    chance in every feature, where the best split would favour those with many values.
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
    values = np.nan_to_num(matrix, nan=np.inf)  # Gaps count as one more value.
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
