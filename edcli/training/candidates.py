"""Validating one recipe, and fitting it."""

from collections.abc import Callable
from dataclasses import dataclass

from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array
from edcli.scoring.functions import Function
from edcli.scoring.scorers import Member
from edcli.training.folds import Folds
from edcli.training.learners.learner import FittedFunction, Tuning
from edcli.training.learners.validation import FoldTasks, validate
from edcli.training.methods import plan_for
from edcli.training.registry import LEARNERS
from edcli.training.settings import Recipe, Settings


@dataclass(frozen=True, eq=False)
class Candidate:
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


class Validator:
    """Tries recipes on the same folds."""

    def __init__(self, settings: Settings, examples: Examples, folds: Folds) -> None:
        self._settings, self._examples, self._folds = settings, examples, folds
        self._splits = folds.split(examples)

    def candidate(self, recipe: Recipe, on_step: Callable[[], None] = lambda: None) -> Candidate:
        learner = LEARNERS[recipe.learner].create(self._settings)
        plans = [plan_for(recipe, split.training) for split in self._splits]
        functions: list[dict[str, Function]] = [{} for _ in plans]
        tunings = {}
        for name in dict.fromkeys(name for plan in plans for name in plan.stages):
            stages = {fold: plan.stages[name] for fold, plan in enumerate(plans) if name in plan.stages}
            tasks = [
                FoldTasks(stage.pose(self._splits[fold].training), stage.judge_on(self._splits[fold].held_out))
                for fold, stage in stages.items()
            ]
            tunings[name], solved = validate(learner, tasks, on_step)
            for fold, function in zip(stages, solved, strict=True):
                functions[fold][name] = function
        members = [plan.build(own_functions) for plan, own_functions in zip(plans, functions, strict=True)]
        return Candidate(recipe, tunings, members, self._folds.out_of_fold_scores(members, self._examples))


def fit_recipe(
    recipe: Recipe, settings: Settings, examples: Examples, tunings: dict[str, Tuning] | None
) -> FittedRecipe:
    """With no tunings, each stage gets its learner's defaults. With some, an amount that no fold learned is a mean."""
    plan, stages = plan_for(recipe, examples), {}
    for name, stage in plan.stages.items():
        if tunings is None:
            stages[name] = LEARNERS[recipe.learner].create(settings).fit(stage.pose(examples), None)
        elif tuning := tunings.get(name):
            stages[name] = tuning.learner.fit(stage.pose(examples), tuning)
    member = plan.build({name: fitted.function for name, fitted in stages.items()})
    return FittedRecipe(recipe, member, list(stages.values()))
