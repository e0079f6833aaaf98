"""Solving a task once, though several actions pose it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from edcli.training.learners.learner import Task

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
    kind = target.loss.name, task.is_faint, task.is_amount, task.store.features
    return kind, *(f"{probe @ values:.11g}" for values in arrays)
