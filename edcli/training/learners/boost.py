"""Functional gradient descent on any of the losses, with LightGBM growing the trees."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from edcli import threads
from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import weighted_median
from edcli.scoring.forest import Forest
from edcli.training.encoders import encoding_sample, learn_slots
from edcli.training.learners.learner import FittedFunction, Learner, PathStep, Task, Tuning
from edcli.training.learners.lightgbm_text import mean_of_boosters
from edcli.training.learners.monotone_trees import made_monotone
from edcli.training.learners.screening import most_promising
from edcli.training.settings import Monotone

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
    patience = 4

    def __post_init__(self) -> None:
        _import_lightgbm()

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
        assert tuning, "The registry says that this learner stops early."
        rows = len(task.store)
        # More rows than a fold had bear more trees.
        growth = min(2.0, rows / max(tuning.training_rows, 1)) ** 0.5
        rounds = round(_ROUNDS_PER_STEP * (tuning.step + 1) * growth)
        boosting = _Boosting(task, self.seed, self.monotone)
        count = min(max(_BAG_ROWS // rows, _LEAST_BOOSTERS), _MOST_BOOSTERS)
        boosters = [boosting.new_booster(number) for number in range(count)]
        threads.each(lambda booster: boosting.grow(booster, rounds), boosters)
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
        if task.is_faint:
            self._parameters |= self._faint_parameters(len(task.store), len(sample))
        parts = list(task.store.map(self.points))
        searched = self._narrow(parts)
        self._medians = np.zeros(len(sample))
        self._medians[searched] = [weighted_median(sample[place], copies) for place in searched]
        self._dataset = self._lightgbm.Dataset(
            parts,
            np.zeros(len(task.store), np.float32),
            feature_name=[f"f{place}" for place in range(len(sample))],
            categorical_feature=[category.feature for category in self._categories],
            params=self._parameters,
        ).construct()
        self._can_split = any(self._dataset.feature_num_bin(place) > 1 for place in searched.tolist())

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
        trees = mean_of_boosters(texts, self._categories, self._medians)
        return Forest(self.base, made_monotone(trees, self._directions) if self._directions.any() else trees)


def _rounded(number: float) -> float:
    """So that it is the same in any currency."""
    return float(f"{number:.3g}")
