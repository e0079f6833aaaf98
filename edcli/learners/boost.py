"""Functional gradient descent on any of the losses, with LightGBM growing the trees."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from edcli import threads
from edcli.data.encoding import learn_levels, learning_sample, median
from edcli.errors import DataError
from edcli.learners.folds import make_folds
from edcli.learners.forest import Forest
from edcli.learners.learner import Choice, Fitted, Learner, Step, Task, validate
from edcli.learners.trees import read_trees
from edcli.numerics.arrays import Array

STEP_ROUNDS, MAX_ROUNDS = 10, 1_000
_BAG, _BAG_ROWS = 4, 200_000
_SETTINGS = {
    "num_leaves": 12,
    "learning_rate": 0.05,
    "feature_fraction_bynode": 0.5,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 10.0,
    "max_bin": 255,
    # One thread for each booster, and boosters side by side: faster, and the same on any machine.
    "num_threads": 1,
    "force_col_wise": True,
    "deterministic": True,
    "objective": "none",
    "metric": "none",
    "feature_pre_filter": False,
    "verbose": -1,
}
# Where a loss is flat or straight it has no curvature to size a step by, so this stands in.
_LEAST_CURVATURE = {"hinge": 1.0, "squared-hinge": 2.0, "modified-huber": 2.0, "sigmoid": 0.1}


@cache
def lightgbm() -> ModuleType:
    # LightGBM loads scikit-learn for wrappers that we do not use, which takes seconds. It does without if refused.
    is_hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        import lightgbm
    except (OSError, ImportError) as error:
        raise DataError(
            f"LightGBM cannot load ({str(error).splitlines()[0]}). Install its OpenMP library: "
            "`apt install libgomp1` or `dnf install libgomp` on Linux, `brew install libomp` on macOS."
        ) from None
    finally:
        if is_hidden:
            del sys.modules["sklearn"]
    return lightgbm


@dataclass(frozen=True)
class BoostLearner(Learner):
    seed: int
    patience = 4

    def path(self, task: Task, held_out: Array) -> Iterator[Step]:
        ground = _Ground(task, self.seed)
        booster, points = ground.booster(0), ground.points(held_out)
        scores = np.full(len(points), ground.base)
        for _ in range(MAX_ROUNDS // STEP_ROUNDS):
            grown = booster.current_iteration()
            ground.grow(booster, STEP_ROUNDS)
            if len(points) and booster.current_iteration() > grown:
                scores = scores + booster.predict(points, start_iteration=grown, raw_score=True, num_threads=1)
            yield scores, partial(ground.forest, [booster], booster.current_iteration())

    def fit(self, task: Task, choice: Choice | None) -> Fitted:
        if choice is None:  # Stopping early needs held-out rows even when no table is wanted.
            folds = make_folds(task.target.sign * task.target.weight, _BAG, self.seed)
            choice, _ = validate(self, task, folds, lambda: None)
        # More rows than a fold had bear more trees.
        rounds = round(STEP_ROUNDS * (choice.step + 1) * min(2.0, len(task.rows) / max(choice.rows, 1)) ** 0.5)
        ground = _Ground(task, self.seed)
        boosters = [ground.booster(member) for member in range(min(max(_BAG_ROWS // len(task.rows), 2), _BAG))]
        threads.each(lambda booster: ground.grow(booster, rounds), boosters)
        return Fitted(ground.forest(boosters, rounds))


class _Ground:
    """A task as LightGBM takes it."""

    def __init__(self, task: Task, seed: int) -> None:
        self._target, self._seed = task.target, seed
        self._weight = (task.target.weight / task.target.weight.mean()).astype(np.float32)
        self._push = -self._weight * task.target.sign
        sample, copies = learning_sample(task.rows, task.copies)
        self._categories = learn_levels(task.rows, sample, copies, 250)
        self._medians = np.array([median(values, copies) for values in sample])
        self._settings = _SETTINGS | {"min_data_in_leaf": min(20, max(2, len(task.rows) // 10))}
        self.base = self._best_constant()
        self._data = (
            lightgbm()
            .Dataset(
                list(task.rows.map(self.points)),
                np.zeros(len(task.rows), np.float32),
                feature_name=[f"f{place}" for place in range(len(sample))],
                categorical_feature=[levels.feature for levels in self._categories],
                params=self._settings | {"data_random_seed": seed},
            )
            .construct()
        )

    def _best_constant(self) -> float:
        """The hinge and the sigmoid start from 0: their best constant leaves most rows with no slope."""
        loss, sign = self._target.loss, self._target.sign
        base = 0.0
        for _ in range(0 if loss.s == 1 else 8):
            pull, curvature = loss.derivatives(self._target.margins(np.full(len(sign), base)))
            base += float((self._weight * sign) @ pull / max(self._weight @ curvature, 1e-9))
        return base

    def points(self, matrix: Array) -> Array:
        points = matrix.T.copy()
        for levels in self._categories:
            points[:, levels.feature] = levels.slots(matrix)
        return points

    def booster(self, member: int) -> Any:
        seeds = {"data_random_seed": self._seed, "seed": (self._seed * _BAG + member) % 2**31}
        return lightgbm().Booster(self._settings | seeds, self._data)

    def grow(self, booster: Any, rounds: int) -> None:
        target = self._target
        least = _LEAST_CURVATURE.get(target.loss.name, 1e-9)

        def slopes(scores: Array, _: object) -> tuple[Array, Array]:
            # LightGBM takes float32, in which exp is ten times faster. The clip keeps it finite.
            margins = target.margins(scores + self.base).astype(np.float32).clip(-60, 60)
            pull, curvature = target.loss.derivatives(margins)
            return pull * self._push, np.maximum(curvature, least, dtype=np.float32) * self._weight

        # With no column that can be split, LightGBM fails rather than grow a stump.
        if any(self._data.feature_num_bin(place) > 1 for place in range(len(self._medians))):
            for _ in range(rounds):
                booster.update(fobj=slopes)

    def forest(self, boosters: list[Any], rounds: int) -> Forest:
        texts = [booster.model_to_string(num_iteration=rounds) for booster in boosters if rounds]
        return read_trees(texts, self.base, self._categories, self._medians)
