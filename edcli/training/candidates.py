"""Solving a task once, though several actions pose it."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edcli import parallel
from edcli.arrays import Array
from edcli.data.examples import ActionExamples, Examples
from edcli.models.base import Configuration, FittedFunction, Function, Learner, MeanLearner, Settings, Task, Tuning
from edcli.models.registry import create_learner
from edcli.models.scorers import Member
from edcli.training.folds import FoldExamples, Folds
from edcli.training.methods import plan_for
from edcli.training.read import DistributedExamples

T = TypeVar("T")


class SharedWork:
    """Actions with one outcome ask for the same chance. Standardised, amounts in proportion are one too."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def once(self, solver: Hashable, tasks: Sequence[Task], solve: Callable[[], T]) -> T:
        key = solver, *map(_sketch, tasks)
        if key not in self._results:
            self._results[key] = solve()
        result: T = self._results[key]
        return result


def _sketch(task: Task) -> Hashable:
    """Equal for tasks that differ only by rounding, and for no others but by a chance of about one in 10⁹."""
    target = task.target
    probe = np.random.default_rng(0).random(len(target.sign))
    arrays = [target.sign, target.weight, *([] if target.offset is None else [target.offset])]
    kind = target.loss.name, task.is_weak, task.is_amount, task.store.features
    return kind, *(f"{probe @ values:.11g}" for values in arrays)


# Choosing a point on a learner's path by its held-out loss.


class _FoldStep(NamedTuple):
    held_out_loss: float
    make_function: Callable[[], Function]


class FoldTasks(NamedTuple):
    training: Task
    held_out: Task


class _Resolution(NamedTuple):
    """The shares of the held-out loss by which a path has to move before it may end, and to fall to go on."""

    move: float = 1e-3
    fall: float = 1e-4


def validate(
    learner: Learner, folds: Sequence[FoldTasks], on_step: Callable[[], None] = lambda: None, is_fine: bool = False
) -> tuple[Tuning, list[Function]]:
    """The step with the least held-out loss, and a function for each fold.

    A fold's function is the one that the other folds' losses choose, so its held-out scores stay honest.
    With `is_fine`, a change as small as one row's loss counts, since all that there is to learn may be little more.
    """
    training_rows = int(np.mean([len(fold.training.store) for fold in folds]))
    tunings: list[Tuning] = []
    steps: list[list[_FoldStep]] = []
    task, resolution = folds[0].training, _Resolution()
    if is_fine and task.target.loss.s != 1:  # The hinge starts flat, but for the solver's noise.
        one_row = 1 / max(training_rows, 1)
        resolution = _Resolution(min(one_row, resolution.move), min(one_row, resolution.fall))
    may_be_constant = task.is_weak and not task.target.has_sides and not learner.is_fixed
    for variant in [*([MeanLearner()] if may_be_constant else []), *learner.variants()]:
        for number, in_each_fold in enumerate(_walk(variant, folds, on_step, resolution)):
            tunings.append(Tuning(variant, number, training_rows))
            steps.append(in_each_fold)
    losses = np.array([[step.held_out_loss for step in in_each_fold] for in_each_fold in steps])  # (steps, folds)
    in_other_folds = losses.sum(axis=1, keepdims=True) - losses
    functions = [steps[_first_best(in_other_folds[:, fold])][fold].make_function() for fold in range(len(folds))]
    return tunings[_first_best(losses.sum(axis=1))], functions


def _walk(
    learner: Learner, folds: Sequence[FoldTasks], on_step: Callable[[], None], resolution: _Resolution
) -> Iterator[list[_FoldStep]]:
    """The folds' paths side by side, until one ends or their total loss stops falling."""
    paths = [_fold_path(learner, *fold) for fold in folds]
    total_losses: list[float] = []
    while not _has_stopped_falling(total_losses, learner.patience, resolution):
        on_step()
        in_each_fold = [step for step in parallel.each(lambda path: next(path, None), paths) if step]
        if len(in_each_fold) < len(paths):
            return
        total_losses.append(sum(step.held_out_loss for step in in_each_fold))
        yield in_each_fold


def _fold_path(learner: Learner, training: Task, held_out: Task) -> Iterator[_FoldStep]:
    if (constant := training.trivial_answer()) is not None:
        # Such a fold has no say in the choice, and must not end the others' paths.
        yield from itertools.repeat(_FoldStep(0.0, lambda: constant))
    for scores, make_function in learner.path(training, held_out.store.matrix()):
        yield _FoldStep(held_out.target.total_loss(scores), make_function)


def _first_best(losses: Array) -> int:
    """Between losses that rounding could reorder, the simpler model wins."""
    return int(np.argmax(losses <= losses.min() * (1 + 2e-5)))


def _has_stopped_falling(losses: list[float], patience: int, resolution: _Resolution) -> bool:
    if len(losses) <= patience:
        return False
    if not max(losses):
        return True
    # The hinge stays constant over many steps before it starts to learn, so a flat start is no reason to stop.
    has_moved = max(losses) > min(losses) * (1 + resolution.move)
    best_before, best_lately = min(losses[:-patience]), min(losses[-patience:])
    return has_moved and best_lately >= best_before * (1 - resolution.fall)


# Validating one recipe, and fitting it.


@dataclass(frozen=True, eq=False)
class Candidate:
    """For one action."""

    configuration: Configuration
    tunings: dict[str, Tuning]  # For each stage that some fold learned.
    fold_members: list[Member]  # For each fold, trained without it.
    scores: Array  # (rows,), out of fold.

    @property
    def penalty(self) -> float | None:
        """That of its first stage."""
        return next((tuning.learner.penalty_at(tuning) for tuning in self.tunings.values()), None)


@dataclass(frozen=True)
class FittedConfiguration:
    configuration: Configuration
    member: Member
    stages: list[FittedFunction]
    rows: int | None  # How many it learned from. None for all those on a cluster.


@dataclass(frozen=True, eq=False)
class TrainingData:
    """What one action's final functions are learned from."""

    examples: Examples  # Or a sample of them.
    distributed: DistributedExamples | None = None  # All of them, where they lie on a cluster.


class Validator:
    """Tries recipes on the same folds, for each action."""

    def __init__(
        self,
        settings: Settings,
        actions: ActionExamples,
        folds: Folds,
        shared: SharedWork | None = None,
        is_fine: bool = False,
    ) -> None:
        """`is_fine` is as in `validate`. Effects always are."""
        parallel.load_scipy()
        self._is_fine = is_fine or actions[0].effects is not None
        self._settings, self._actions, self._folds, self._shared = settings, actions, folds, shared or SharedWork()
        self._splits = folds.split(actions)

    def candidates(self, configuration: Configuration, on_step: Callable[[], None] = lambda: None) -> list[Candidate]:
        """One for each action."""
        return [
            self._candidate(suited(configuration, examples), examples, splits, on_step)
            for examples, splits in zip(self._actions, self._splits, strict=True)
        ]

    def _candidate(
        self, configuration: Configuration, examples: Examples, splits: list[FoldExamples], on_step: Callable[[], None]
    ) -> Candidate:
        learner = create_learner(configuration.learner, self._settings)
        plans = [plan_for(configuration, split.training) for split in splits]
        functions: list[dict[str, Function]] = [{} for _ in plans]
        tunings = {}
        for name in dict.fromkeys(name for plan in plans for name in plan.stages):
            stages = {fold: plan.stages[name] for fold, plan in enumerate(plans) if name in plan.stages}
            tasks = [
                FoldTasks(stage.pose(splits[fold].training), stage.judge_on(splits[fold].held_out))
                for fold, stage in stages.items()
            ]
            solve = partial(validate, learner, tasks, on_step, self._is_fine)
            tunings[name], solved = self._shared.once(learner, [fold.training for fold in tasks], solve)
            for fold, function in zip(stages, solved, strict=True):
                functions[fold][name] = function
        members = [plan.build(own_functions) for plan, own_functions in zip(plans, functions, strict=True)]
        return Candidate(configuration, tunings, members, self._folds.out_of_fold_scores(members, examples))


def fit_configuration(
    configuration: Configuration,
    settings: Settings,
    examples: Examples,
    training_data: TrainingData,
    tunings: dict[str, Tuning] | None,
    shared: SharedWork,
) -> FittedConfiguration:
    """With no tunings, each stage gets its learner's defaults. With some, an amount that no fold learned is a mean.

    Means and ranges are those of the `examples`.
    """
    parallel.load_scipy()
    plan, stages = plan_for(configuration, examples), {}
    for name, stage in plan.stages.items():
        tuning = None if tunings is None else tunings.get(name)
        if tuning or tunings is None:
            learner = tuning.learner if tuning else create_learner(configuration.learner, settings)
            task = stage.pose(training_data.examples)
            fit = partial(learner.fit, task, tuning)
            if training_data.distributed:
                fit = partial(learner.fit_distributed, task, training_data.distributed(stage.pose), tuning)
            stages[name] = shared.once((learner, tuning), [task], fit)
    member = plan.build({name: fitted.function for name, fitted in stages.items()})
    return FittedConfiguration(
        configuration, member, list(stages.values()), None if training_data.distributed else len(training_data.examples)
    )


def suited(configuration: Configuration, examples: Examples) -> Configuration:
    """A surrogate learns only the side, so an action that never loses, or never gains, needs another method."""
    return (
        Configuration("two-stage", configuration.learner)
        if configuration.loss and not examples.rows_on_rarer_side()
        else configuration
    )
