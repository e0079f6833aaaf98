"""Cross-validating a configuration: tuning each of its stages along the learner's path, and scoring out of fold."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edcli import parallel
from edcli.arrays import Array
from edcli.data.examples import ActionExamples, Examples, take_for_actions
from edcli.models.base import Configuration, Function, Learner, MeanLearner, Settings, Task, Tuning
from edcli.models.registry import create_learner
from edcli.models.scorers import Member
from edcli.models.unknown_levels import with_average_levels
from edcli.training.folds import Folds
from edcli.training.methods import plan_for

T = TypeVar("T")

# Shares of the held-out loss: a path may not end until it has moved by the first, and goes on while it falls by the
# second.
_LEAST_MOVE, _LEAST_FALL = 1e-3, 1e-4


@dataclass(frozen=True, eq=False)
class Candidate:
    """A configuration that has been cross-validated for one action."""

    configuration: Configuration
    tunings: dict[str, Tuning]  # For each stage that some fold learned.
    fold_members: list[Member]  # For each fold, trained without it.
    scores: Array  # (rows,), out of fold.

    @property
    def penalty(self) -> float | None:
        """The penalty of its first stage."""
        return next((tuning.learner.penalty_at(tuning) for tuning in self.tunings.values()), None)


class CrossValidator:
    """Cross-validates configurations on the same folds, for each action.

    `is_fine` is as in `tune`, and always holds for an experiment's effects.
    """

    def __init__(
        self,
        settings: Settings,
        actions: ActionExamples,
        folds: Folds,
        shared: SharedWork | None = None,
        is_fine: bool = False,
    ) -> None:
        parallel.load_scipy()
        self._is_fine = is_fine or actions[0].effects is not None
        self._settings, self._actions, self._folds, self._shared = settings, actions, folds, shared or SharedWork()
        # For each fold, the examples of each action.
        self._training = [take_for_actions(actions, folds.training(fold)) for fold in range(folds.count)]
        self._held_out = [take_for_actions(actions, folds.held_out(fold)) for fold in range(folds.count)]

    def candidates(self, configuration: Configuration, on_step: Callable[[], None] = lambda: None) -> list[Candidate]:
        """Cross-validate a configuration, and return a candidate for each action."""
        return [self._candidate(configuration, action, on_step) for action in range(len(self._actions))]

    def _candidate(self, configuration: Configuration, action: int, on_step: Callable[[], None]) -> Candidate:
        examples = self._actions[action]
        training, held_out = ([fold[action] for fold in folds] for folds in (self._training, self._held_out))
        configuration = applicable_configuration(configuration, examples)
        learner = create_learner(configuration.learner, self._settings)
        plans = [plan_for(configuration, fold_examples) for fold_examples in training]
        functions: list[dict[str, Function]] = [{} for _ in plans]
        tunings = {}
        for name in dict.fromkeys(name for plan in plans for name in plan.stages):
            stages = {fold: plan.stages[name] for fold, plan in enumerate(plans) if name in plan.stages}
            tasks = [
                FoldTasks(stage.task(training[fold]), stage.validation_task(held_out[fold]))
                for fold, stage in stages.items()
            ]
            solve = partial(tune, learner, tasks, on_step, self._is_fine)
            tunings[name], solved = self._shared.once(learner, [fold.training for fold in tasks], solve)
            for fold, function in zip(stages, solved, strict=True):
                functions[fold][name] = function
        members = [plan.build(fold_functions) for plan, fold_functions in zip(plans, functions, strict=True)]
        return Candidate(configuration, tunings, members, self._folds.out_of_fold_scores(members, examples))


def applicable_configuration(configuration: Configuration, examples: Examples) -> Configuration:
    """Put the two-stage method in place of a surrogate, which needs two sides, for an action with only one."""
    if configuration.loss and not examples.rows_on_rarer_side():
        return Configuration("two-stage", configuration.learner)
    return configuration


class SharedWork:
    """A cache that solves a task once, though several actions have it.

    Actions with one outcome need the same probability. Once standardised, amounts in proportion are the same too.
    """

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def once(self, solver: Hashable, tasks: Sequence[Task], solve: Callable[[], T]) -> T:
        """Call `solve`, unless this solver has already been given such tasks."""
        key = solver, *map(_task_key, tasks)
        if key not in self._results:
            self._results[key] = solve()
        result: T = self._results[key]
        return result


def _task_key(task: Task) -> Hashable:
    """Hash a task by a random projection, which ignores rounding. Others collide about once in 10⁹."""
    target = task.target
    projection = np.random.default_rng(0).random(len(target.sign))
    arrays = [target.sign, target.weight, *([] if target.offset is None else [target.offset])]
    kind = target.loss.name, task.is_weak, task.is_amount, task.store.features
    return kind, *(f"{projection @ values:.11g}" for values in arrays)


# Choosing a step on a learner's regularisation path by its held-out loss.


class FoldTasks(NamedTuple):
    """One stage's task on the rows that a fold trains on, and on those that it holds out."""

    training: Task
    held_out: Task


class _FoldStep(NamedTuple):
    held_out_loss: float
    make_function: Callable[[], Function]


def tune(
    learner: Learner, folds: Sequence[FoldTasks], on_step: Callable[[], None] = lambda: None, is_fine: bool = False
) -> tuple[Tuning, list[Function]]:
    """Return the step with the least held-out loss, and a function for each fold.

    A fold's function is the one that the other folds' losses choose, so its held-out scores stay honest.
    With `is_fine`, a change as small as one row's loss counts, since all that there is to learn may be little more.
    """
    training_rows = int(np.mean([len(fold.training.store) for fold in folds]))
    task = folds[0].training
    is_fine = is_fine and task.target.loss.s != 1  # The hinge starts flat, but for the solver's noise.
    resolution = 1 / max(training_rows, 1) if is_fine else np.inf
    may_be_constant = task.is_weak and not task.target.is_classification and not learner.is_fixed
    tunings: list[Tuning] = []
    steps: list[list[_FoldStep]] = []
    for variant in [*([MeanLearner()] if may_be_constant else []), *learner.variants()]:
        for number, fold_steps in enumerate(_follow_paths(variant, folds, on_step, resolution)):
            tunings.append(Tuning(variant, number, training_rows))
            steps.append(fold_steps)
    losses = np.array([[step.held_out_loss for step in fold_steps] for fold_steps in steps])  # (steps, folds)
    in_other_folds = losses.sum(axis=1, keepdims=True) - losses

    def function_of(fold: int) -> Function:
        function = steps[_first_best(in_other_folds[:, fold])][fold].make_function()
        return with_average_levels(function, folds[fold].training, folds[fold].held_out.store)

    return tunings[_first_best(losses.sum(axis=1))], list(map(function_of, range(len(folds))))


def _follow_paths(
    learner: Learner, folds: Sequence[FoldTasks], on_step: Callable[[], None], resolution: float
) -> Iterator[list[_FoldStep]]:
    """Follow the folds' paths side by side, until one ends or their total loss stops falling."""
    paths = [_fold_path(learner, *fold) for fold in folds]
    total_losses: list[float] = []
    while not _has_stopped_falling(total_losses, learner.patience, resolution):
        on_step()
        fold_steps = [step for step in parallel.each(lambda path: next(path, None), paths) if step]
        if len(fold_steps) < len(paths):
            return
        total_losses.append(sum(step.held_out_loss for step in fold_steps))
        yield fold_steps


def _fold_path(learner: Learner, training: Task, held_out: Task) -> Iterator[_FoldStep]:
    if (constant := training.trivial_function()) is not None:
        # Such a fold has no say in the choice, and must not end the others' paths.
        yield from itertools.repeat(_FoldStep(0.0, lambda: constant))
    for scores, make_function in learner.path(training, held_out.store.matrix()):
        yield _FoldStep(held_out.target.total_loss(scores), make_function)


def _first_best(losses: Array) -> int:
    """Return the index of the least loss. Between losses that rounding could reorder, the simpler model wins."""
    return int(np.argmax(losses <= losses.min() * (1 + 2e-5)))


def _has_stopped_falling(losses: list[float], patience: int, resolution: float) -> bool:
    """Tell whether to stop early. A relative change of `resolution` counts, even if it is below the usual least."""
    if len(losses) <= patience:
        return False
    if not max(losses):
        return True
    # The hinge stays constant over many steps before it starts to learn, so a flat start is no reason to stop.
    has_moved = max(losses) > min(losses) * (1 + min(resolution, _LEAST_MOVE))
    best_before, best_lately = min(losses[:-patience]), min(losses[-patience:])
    return has_moved and best_lately >= best_before * (1 - min(resolution, _LEAST_FALL))
