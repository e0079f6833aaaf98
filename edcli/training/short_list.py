"""Which recipes are worth trying, among those that the settings leave open."""

from edcli.choices import LossName
from edcli.dataset.examples import Examples
from edcli.errors import DataError
from edcli.log import Log
from edcli.training.learners.linear import UNVALIDATED_PENALTY
from edcli.training.methods import learns_both_amounts
from edcli.training.registry import LEARNERS, MANY_ROWS, LearnerKind, Outlook, open_learners
from edcli.training.settings import Recipe, Settings
from edcli.words import counted

_FEW_ROWS = 100
_FEW_ON_A_SIDE = 10


def short_list(settings: Settings, examples: Examples, log: Log) -> list[Recipe]:
    """The usual favourite first."""
    learners, methods = open_learners(settings), settings.open_methods
    rarer_side = examples.rows_on_rarer_side()
    has_choice = len(learners) > 1 or len(methods) > 1
    if has_choice and (len(examples) < _FEW_ROWS or rarer_side < _FEW_ON_A_SIDE):
        simplest = _recipes(settings, learners)[0]
        log.warn(
            f"With {counted(len(examples), 'row')} and {rarer_side:,} on the rarer side, there is too little data to "
            f"compare methods, so fit falls back on the {simplest.name} model. Its figures are rough."
        )
        return [simplest]
    if len(learners) > 1:
        learners = [kind for kind in learners if _can_compete(kind, settings, len(examples), log)]
    recipes = _recipes(settings, learners)
    if len(learners) == 1 or len(methods) == 1:
        return recipes
    # Least squares wastes a flexible learner where the gain has two clear cases, and suits it where it has not.
    likely_method = "regression" if learns_both_amounts(examples.sample(MANY_ROWS)) else "two-stage"
    outlook = Outlook(len(examples), likely_method)
    return [recipe for recipe in recipes if LEARNERS[recipe.learner].is_worth_trying(recipe.method, outlook)]


def _recipes(settings: Settings, learners: list[LearnerKind]) -> list[Recipe]:
    losses: list[LossName | None] = [settings.loss or "logistic"]
    if settings.open_methods == ["surrogate"] and not settings.loss:
        losses.append("hinge")
    return [
        Recipe(method, kind.name, loss)
        for method in settings.open_methods
        for loss in (losses if method == "surrogate" else [None])
        for kind in learners
    ]


def _can_compete(kind: LearnerKind, settings: Settings, rows: int, log: Log) -> bool:
    if rows > kind.most_rows_to_compete:
        return False
    try:
        kind.create(settings)
    except DataError as error:
        log.warn(f"{error} Going on without {kind.words}.")
        return False
    return True


def unvalidated_choice(recipes: list[Recipe], settings: Settings, log: Log) -> list[Recipe]:
    """What to average with nothing to choose by: the favourite method on each learner. A surrogate stands alone."""
    favourite = recipes[0]
    chosen = [
        recipe
        for recipe in recipes
        if recipe.method == favourite.method and not recipe.loss and not LEARNERS[recipe.learner].needs_validation
    ] or [favourite]
    if len(recipes) > 1:
        log.note(f"With no validation to choose by, fit uses {' and '.join(recipe.name for recipe in chosen)}.")
    if settings.penalty is None and any(LEARNERS[recipe.learner].is_linear_in_encoding for recipe in chosen):
        log.note(f"With no validation, lambda is {UNVALIDATED_PENALTY:g}. --lambda sets it.")
    return chosen
