"""Validating one recipe, and fitting it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array
from edcli.scoring.functions import Function
from edcli.scoring.scorers import Member
from edcli.training.folds import FoldExamples, Folds
from edcli.training.learners.far_task import FarTask
from edcli.training.learners.learner import FittedFunction, Task, Tuning
from edcli.training.learners.validation import FoldTasks, validate
from edcli.training.methods import plan_for
from edcli.training.registry import LEARNERS
from edcli.training.settings import Recipe, Settings
from edcli.training.shared_work import SharedWork
from edcli.training.sides import ActionExamples, suited

# From how a stage poses its task to that task on all the rows.
FarExamples = Callable[[Callable[[Examples], Task]], FarTask]


@dataclass(frozen=True, eq=False)
class Candidate:
    """For one action."""

    recipe: Recipe
    tunings: dict[str, Tuning]  # For each stage that some fold learned.
    fold_members: list[Member]  # For each fold, trained without it.
    scores: Array  # (rows,), out of fold.

    @property
    def penalty(self) -> float | None:
        """That of its first stage."""
        return next((tuning.learner.penalty_at(tuning) for tuning in self.tunings.values()), None)


@dataclass(frozen=True)
class FittedRecipe:
    recipe: Recipe
    member: Member
    stages: list[FittedFunction]
    rows: int | None  # How many it learned from. None for all those on a cluster.


@dataclass(frozen=True, eq=False)
class Material:
    """What one action's final functions are learned from."""

    examples: Examples  # Or a sample of them.
    far: FarExamples | None = None  # All of them, where they lie on a cluster.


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
        self._is_fine = is_fine or actions[0].effects is not None
        self._settings, self._actions, self._folds, self._shared = settings, actions, folds, shared or SharedWork()
        self._splits = folds.split(actions)

    def candidates(self, recipe: Recipe, on_step: Callable[[], None] = lambda: None) -> list[Candidate]:
        """One for each action."""
        return [
            self._candidate(suited(recipe, examples), examples, splits, on_step)
            for examples, splits in zip(self._actions, self._splits, strict=True)
        ]

    def _candidate(
        self, recipe: Recipe, examples: Examples, splits: list[FoldExamples], on_step: Callable[[], None]
    ) -> Candidate:
        learner = LEARNERS[recipe.learner].create(self._settings)
        plans = [plan_for(recipe, split.training) for split in splits]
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
        return Candidate(recipe, tunings, members, self._folds.out_of_fold_scores(members, examples))


def fit_recipe(
    recipe: Recipe,
    settings: Settings,
    examples: Examples,
    material: Material,
    tunings: dict[str, Tuning] | None,
    shared: SharedWork,
) -> FittedRecipe:
    """With no tunings, each stage gets its learner's defaults. With some, an amount that no fold learned is a mean.

    Means and ranges are those of the `examples`.
    """
    plan, stages = plan_for(recipe, examples), {}
    for name, stage in plan.stages.items():
        tuning = None if tunings is None else tunings.get(name)
        if tuning or tunings is None:
            learner = tuning.learner if tuning else LEARNERS[recipe.learner].create(settings)
            task = stage.pose(material.examples)
            fit = partial(learner.fit, task, tuning)
            if material.far:
                fit = partial(learner.fit_far, task, material.far(stage.pose), tuning)
            stages[name] = shared.once((learner, tuning), [task], fit)
    member = plan.build({name: fitted.function for name, fitted in stages.items()})
    return FittedRecipe(recipe, member, list(stages.values()), None if material.far else len(material.examples))
