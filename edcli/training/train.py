"""Training: compare the candidates, pick or average, and refit."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edcli.costs.matrix import take_prices
from edcli.dataset.examples import Examples
from edcli.log import Log
from edcli.numerics.arrays import at_most
from edcli.scoring.scorers import Scorer, Surrogate
from edcli.training.calibration import calibrated
from edcli.training.candidates import Candidate, FarExamples, FittedRecipe, Material, Validator, fit_recipe
from edcli.training.comparison import GAIN_MAP_ROWS, Comparison, compare
from edcli.training.folds import FoldRules, Folds, make_folds, make_folds_anyhow
from edcli.training.mixing import combine
from edcli.training.registry import LEARNERS, LearnerKind
from edcli.training.samples import draw_sample, held_size
from edcli.training.settings import Recipe, Settings
from edcli.training.shared_work import SharedWork
from edcli.training.short_list import short_list, unvalidated_choice
from edcli.training.sides import ActionExamples, rows_on_rarer_side, suited, weightiest_gain

_EARLY_STOPPING_FOLDS = 4


@dataclass(frozen=True, eq=False)
class TrainedAction:
    scorer: Scorer
    parts: list[FittedRecipe]
    shares: list[float]  # For each part.


@dataclass(frozen=True, eq=False)
class Trained:
    actions: list[TrainedAction]
    comparison: Comparison | None  # None if nothing was validated.


_Validation = tuple[Candidate, Folds]


def train(
    actions: ActionExamples,
    settings: Settings,
    rules: FoldRules,
    shared: SharedWork,
    log: Log,
    far: Sequence[FarExamples],
) -> Trained:
    """With `far` examples for each action, `actions` are a sample of those."""
    recipes = short_list(settings, actions, log)
    folds = _folds(actions, settings, rules, log)
    comparison = compare(recipes, actions, settings, folds, log, shared) if folds else None
    validations: list[Sequence[_Validation | None]]  # For each recipe, for each action.
    if comparison:
        winners = list(itertools.compress(comparison.contenders, comparison.shares))
        chosen, shares = [winner.recipe for winner in winners], [share for share in comparison.shares if share]
        validations = [[(candidate, comparison.folds) for candidate in winner.candidates] for winner in winners]
    else:
        chosen = unvalidated_choice(recipes, settings, log)
        shares = [1 / len(chosen)] * len(chosen)
        validations = [_stop_early(recipe, settings, actions, rules, shared) for recipe in chosen]

    materials = {
        name: _materials(LEARNERS[name], actions, far, log) for name in dict.fromkeys(each.learner for each in chosen)
    }
    trained = []
    for action, examples in enumerate(actions):
        parts = [
            _refit(recipe, settings, examples, materials[recipe.learner][action], by_action[action], shared, log)
            for recipe, by_action in zip(chosen, validations, strict=True)
        ]
        trained.append(TrainedAction(combine([part.member for part in parts], shares), parts, shares))
    return Trained(trained, comparison)


def _folds(actions: ActionExamples, settings: Settings, rules: FoldRules, log: Log) -> Folds | None:
    if not settings.cv:
        return None
    rarer_side = rows_on_rarer_side(actions)
    if rarer_side < 2:
        log.warn("Only one row is on the rarer side, so nothing can be validated.")
        return None
    folds = make_folds(weightiest_gain(actions), min(settings.cv, rarer_side), settings.seed, rules)
    if folds.count < settings.cv:
        log.note(f"The data allows only {folds.count} of the {settings.cv} folds.")
    return folds


def _stop_early(
    recipe: Recipe, settings: Settings, actions: ActionExamples, rules: FoldRules, shared: SharedWork
) -> Sequence[_Validation | None]:
    """Some learners need held-out rows even when no table is wanted."""
    if not LEARNERS[recipe.learner].stops_early:
        return [None] * len(actions)
    folds = make_folds_anyhow(weightiest_gain(actions), _EARLY_STOPPING_FOLDS, settings.seed, rules)
    sample = draw_sample(actions, held_size(len(actions[0].features)))
    validator = Validator(settings, sample.actions, folds.take(sample.rows), shared)
    return [(candidate, folds) for candidate in validator.candidates(recipe)]


def _materials(kind: LearnerKind, actions: ActionExamples, far: Sequence[FarExamples], log: Log) -> list[Material]:
    """For each action."""
    if far and kind.reaches_far_rows:
        log.note("The linear functions are solved on all the rows, on the workers.")
        return list(map(Material, actions, far))
    if kind.holds_its_rows and (size := held_size(len(actions[0].features))) < len(actions[0]):
        actions = draw_sample(actions, size).actions
        log.note(f"The {kind.words} learn from a sample of {len(actions[0]):,} rows, which favours large stakes.")
    return list(map(Material, actions))


def _refit(
    recipe: Recipe,
    settings: Settings,
    examples: Examples,
    material: Material,
    validation: _Validation | None,
    shared: SharedWork,
    log: Log,
) -> FittedRecipe:
    recipe = validation[0].recipe if validation else suited(recipe, examples)
    log.progress(f"Fitting {recipe.name} on {'all the' if material.far else f'{len(material.examples):,}'} rows")
    fitted = fit_recipe(recipe, settings, examples, material, validation[0].tunings if validation else None, shared)
    if isinstance(fitted.member, Surrogate):
        return replace(fitted, member=_in_money(fitted.member, examples, validation))
    return fitted


def _in_money(scorer: Surrogate, examples: Examples, validation: _Validation | None) -> Surrogate:
    """Calibrated on out-of-fold scores, or on training scores where there are none."""
    if validation is None:
        sample = examples.sample(GAIN_MAP_ROWS)
        score = sample.map_batches(lambda batch, _: scorer.function.score(batch.matrix))
        return calibrated(scorer, score, sample.gain, sample.weight, sample.prices)
    candidate, folds = validation
    rows = np.flatnonzero(folds.is_held_out)
    rows = at_most(GAIN_MAP_ROWS, rows)
    if len(candidate.scores) == len(examples):
        score = candidate.scores[rows]
    else:  # It was validated on a sample.
        score = folds.take(rows).out_of_fold_scores(candidate.fold_members, examples.take(rows))
    return calibrated(scorer, score, examples.gain[rows], examples.weight[rows], take_prices(examples.prices, rows))
