"""Choosing a point on a learner's path by its held-out loss."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edcli import threads
from edcli.numerics.arrays import Array
from edcli.scoring.functions import Function
from edcli.training.learners.learner import Learner, MeanLearner, Task, Tuning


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
    may_be_constant = task.is_faint and not task.target.has_sides and not learner.is_fixed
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
        in_each_fold = [step for step in threads.each(lambda path: next(path, None), paths) if step]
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
