"""Validating one recipe, and fitting it."""

from collections.abc import Callable
from dataclasses import dataclass

from edcli.dataset.examples import Examples
from edcli.numerics.arrays import Array
from edcli.scoring.scorers import Member
from edcli.training.folds import Folds
from edcli.training.learners.learner import FittedFunction, Tuning
from edcli.training.learners.validation import validate
from edcli.training.methods import plan_for
from edcli.training.registry import LEARNERS
from edcli.training.settings import Recipe, Settings


@dataclass(frozen=True, eq=False)
class Candidate:
    recipe: Recipe
    tunings: dict[str, Tuning]  # For each stage of its method.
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


def validate_recipe(
    recipe: Recipe, settings: Settings, examples: Examples, folds: Folds, on_step: Callable[[], None]
) -> Candidate:
    plan, learner = plan_for(recipe, examples), LEARNERS[recipe.learner].create(settings)
    tunings, fold_functions = {}, {}
    for name, stage in plan.stages.items():
        stage_folds = folds if stage.rows is None else folds.take(stage.rows)
        tunings[name], fold_functions[name] = validate(learner, stage.task, stage_folds, on_step)
    members = [
        plan.build({name: functions[fold] for name, functions in fold_functions.items()}) for fold in range(folds.count)
    ]
    return Candidate(recipe, tunings, members, folds.out_of_fold_scores(members, examples))


def fit_recipe(recipe: Recipe, settings: Settings, examples: Examples, tunings: dict[str, Tuning]) -> FittedRecipe:
    """A stage with no tuning gets its learner's defaults."""
    plan, stages = plan_for(recipe, examples), {}
    for name, stage in plan.stages.items():
        tuning = tunings.get(name)
        learner = tuning.learner if tuning else LEARNERS[recipe.learner].create(settings)
        stages[name] = learner.fit(stage.task, tuning)
    member = plan.build({name: fitted.function for name, fitted in stages.items()})
    return FittedRecipe(recipe, member, list(stages.values()))
