"""Which recipes are worth trying, among those that the settings leave open."""

from edcli.choices import LossName, MethodName
from edcli.dataset.store import FeatureStore
from edcli.errors import DataError
from edcli.log import Log
from edcli.training.learners.linear import UNVALIDATED_PENALTY
from edcli.training.methods import learns_both_amounts
from edcli.training.registry import LEARNERS, MANY_ROWS, LearnerKind, Outlook, open_learners
from edcli.training.settings import Recipe, Settings
from edcli.training.sides import ActionExamples, rows_on_rarer_side
from edcli.words import counted

_FEW_ROWS = 100
_FEW_ON_A_SIDE = 10


def short_list(settings: Settings, actions: ActionExamples, log: Log) -> list[Recipe]:
    """The usual favourite first."""
    examples, rarer_side = actions[0], rows_on_rarer_side(actions)
    learners, methods = open_learners(settings), _methods(settings, actions)
    has_choice = len(learners) > 1 or len(methods) > 1
    if has_choice and (len(examples) < _FEW_ROWS or rarer_side < _FEW_ON_A_SIDE):
        simplest = _recipes(settings, methods, learners)[0]
        log.warn(
            f"With {counted(len(examples), 'row')} and {rarer_side:,} on the rarer side, there is too little data to "
            f"compare methods, so fit falls back on the {simplest.name} model. Its figures are rough."
        )
        return [simplest]
    if len(learners) > 1:
        learners = [kind for kind in learners if can_compete(kind, settings, examples.store, log)]
    recipes = _recipes(settings, methods, learners)
    if len(learners) == 1 or len(methods) == 1:
        return recipes
    # Least squares wastes a flexible learner where the gain has two clear cases, and suits it where it has not.
    has_two_cases = examples.effects or not learns_both_amounts(examples.sample(MANY_ROWS))
    outlook = Outlook(len(examples), "two-stage" if has_two_cases else "regression")
    return [recipe for recipe in recipes if LEARNERS[recipe.learner].is_worth_trying(recipe.method, outlook)]


def _methods(settings: Settings, actions: ActionExamples) -> list[MethodName]:
    """Several actions are compared in money, on one chance. An effect is too faint to spare for a surrogate's map."""
    first = actions[0]
    if len(settings.open_methods) == 1 or (len(actions) == 1 and not first.effects):
        return settings.open_methods
    if first.effects and first.event.all():
        return ["regression"]
    if any(examples.prices_depend_on_event for examples in actions):
        return ["two-stage"]
    return ["two-stage", "regression"]


def _recipes(settings: Settings, methods: list[MethodName], learners: list[LearnerKind]) -> list[Recipe]:
    losses: list[LossName | None] = [settings.loss or "logistic"]
    if methods == ["surrogate"] and not settings.loss:
        losses.append("hinge")
    return [
        Recipe(method, kind.name, loss)
        for method in methods
        for loss in (losses if method == "surrogate" else [None])
        for kind in learners
    ]


def can_compete(kind: LearnerKind, settings: Settings, store: FeatureStore, log: Log) -> bool:
    if max(len(store), len(store.features)) > kind.longest_side_to_compete:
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
