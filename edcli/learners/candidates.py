"""The short list of recipes, and validating and fitting each one."""

from collections.abc import Callable
from dataclasses import dataclass

from edcli.choices import LossName
from edcli.data.examples import Examples
from edcli.errors import DataError
from edcli.learners.boost import BoostLearner, lightgbm
from edcli.learners.folds import Folds
from edcli.learners.kernel import EXACT_ROWS, KernelLearner
from edcli.learners.learner import Choice, Fitted, Learner, validate
from edcli.learners.linear import LinearLearner
from edcli.learners.methods import plan
from edcli.learners.scorers import Member
from edcli.learners.settings import Recipe, Settings
from edcli.log import Log, counted
from edcli.numerics.arrays import Array

FEW_ROWS, FEW_ON_A_SIDE = 100, 10
# Past this many rows, a boosted candidate has to be likely to win to be worth its time.
_MANY_ROWS = 30_000


def short_list(settings: Settings, examples: Examples, log: Log) -> list[Recipe]:
    learners, methods = settings.learners, settings.methods
    rarer = examples.on_rarer_side()
    losses: list[LossName | None] = [settings.loss or "logistic"]
    if len(learners) * len(methods) > 1 and (len(examples) < FEW_ROWS or rarer < FEW_ON_A_SIDE):
        simple = Recipe(methods[0], learners[0], losses[0] if methods[0] == "surrogate" else None)
        log.warn(
            f"With {counted(len(examples), 'row')} and {rarer:,} on the rarer side, there is too little data to "
            f"compare methods, so fit falls back on the {simple.name} model. Its figures are rough."
        )
        return [simple]
    if len(learners) > 1:
        learners = _open_learners(learners, len(examples), log)
    if methods == ["surrogate"] and not settings.loss:
        losses.append("hinge")
    recipes = [
        Recipe(method, learner, loss)
        for method in methods
        for loss in (losses if method == "surrogate" else [None])
        for learner in learners
    ]
    if len(learners) == 1 or len(methods) == 1:
        return recipes
    # Least squares wastes a flexible learner where the gain has two clear cases, and suits it where it has not.
    is_smooth = len(plan("two-stage", None, examples.sample(_MANY_ROWS)).stages) == 3
    main = "regression" if is_smooth else "two-stage"
    wanted = {
        "linear": methods,
        "kernel": [main],
        "boost": [main, "two-stage"] + ["surrogate"] * (len(examples) <= _MANY_ROWS),
    }
    return [recipe for recipe in recipes if recipe.method in wanted[recipe.learner]]


def _open_learners(learners: list[str], rows: int, log: Log) -> list[str]:
    usable = [learner for learner in learners if learner != "kernel" or rows <= EXACT_ROWS]
    if "boost" in usable:
        try:
            lightgbm()
        except DataError as error:
            log.warn(f"{error} Going on without boosting.")
            usable.remove("boost")
    return usable


def _learner(recipe: Recipe, settings: Settings) -> Learner:
    shared = (settings.transform, settings.intercept, settings.penalty)
    if recipe.learner == "kernel":
        return KernelLearner(
            *shared, settings.kernel or "rbf", settings.kernel_width, settings.seed, len(settings.learners) == 1
        )
    if recipe.learner == "boost":
        lightgbm()  # Loaded here, before any thread needs it.
        return BoostLearner(settings.seed)
    return LinearLearner(*shared)


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    choices: dict[str, Choice]  # For each stage of its method.
    by_fold: list[Member]
    scores: Array  # Out of fold, and 0 for a row that no fold holds out.

    @property
    def penalty(self) -> float | None:
        return next((choice.learner.penalty_at(choice) for choice in self.choices.values()), None)


def try_out(
    recipe: Recipe, settings: Settings, examples: Examples, folds: Folds, busy: Callable[[], None]
) -> Candidate:
    planned, learner = plan(recipe.method, recipe.loss, examples), _learner(recipe, settings)
    results = {
        name: validate(learner, stage.task, folds if stage.rows is None else folds.take(stage.rows), busy)
        for name, stage in planned.stages.items()
    }
    by_fold = [
        planned.build({name: functions[fold] for name, (_, functions) in results.items()})
        for fold in range(folds.count)
    ]
    return Candidate(
        recipe, {name: choice for name, (choice, _) in results.items()}, by_fold, folds.scores(by_fold, examples)
    )


def fit_member(
    recipe: Recipe, settings: Settings, examples: Examples, choices: dict[str, Choice]
) -> tuple[Member, list[Fitted]]:
    planned, fitted = plan(recipe.method, recipe.loss, examples), {}
    for name, stage in planned.stages.items():
        choice = choices.get(name)
        fitted[name] = (choice.learner if choice else _learner(recipe, settings)).fit(stage.task, choice)
    return planned.build({name: own.function for name, own in fitted.items()}), list(fitted.values())
