"""Training: compare the candidates, pick or average, and refit on every row."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from edcli.costs.matrix import take_prices
from edcli.dataset.examples import Examples
from edcli.errors import DataError
from edcli.log import Log
from edcli.numerics.arrays import fixed_sample
from edcli.scoring.scorers import Scorer, Surrogate
from edcli.training.calibration import calibrated
from edcli.training.candidates import Candidate, FittedRecipe, Validator, fit_recipe
from edcli.training.comparison import GAIN_MAP_ROWS, Comparison, compare
from edcli.training.folds import FoldRules, Folds, make_folds
from edcli.training.mixing import combine
from edcli.training.registry import LEARNERS
from edcli.training.settings import Recipe, Settings
from edcli.training.short_list import short_list, unvalidated_choice

_EARLY_STOPPING_FOLDS = 4


@dataclass(frozen=True, eq=False)
class Trained:
    scorer: Scorer
    parts: list[FittedRecipe]
    shares: list[float]  # For each part.
    comparison: Comparison | None  # None if nothing was validated.


def train(examples: Examples, settings: Settings, rules: FoldRules, log: Log) -> Trained:
    recipes = short_list(settings, examples, log)
    folds = _folds(examples, settings, rules, log)
    comparison = compare(recipes, examples, settings, folds, log) if folds else None
    if comparison:
        winners = itertools.compress(comparison.candidates, comparison.shares)
        parts = [_refit(winner.recipe, settings, examples, (winner, comparison.folds), log) for winner in winners]
        shares = [share for share in comparison.shares if share]
    else:
        chosen = unvalidated_choice(recipes, settings, log)
        parts = [
            _refit(recipe, settings, examples, _stop_early(recipe, settings, examples, rules), log) for recipe in chosen
        ]
        shares = [1 / len(parts)] * len(parts)
    return Trained(combine([part.member for part in parts], shares), parts, shares, comparison)


def _folds(examples: Examples, settings: Settings, rules: FoldRules, log: Log) -> Folds | None:
    if not settings.cv:
        return None
    rarer_side = examples.rows_on_rarer_side()
    if rarer_side < 2:
        log.warn("Only one row is on the rarer side, so nothing can be validated.")
        return None
    folds = make_folds(examples.gain, min(settings.cv, rarer_side), settings.seed, rules)
    if folds.count < settings.cv:
        log.note(f"The data allows only {folds.count} of the {settings.cv} folds.")
    return folds


_Validation = tuple[Candidate, Folds]


def _stop_early(recipe: Recipe, settings: Settings, examples: Examples, rules: FoldRules) -> _Validation | None:
    """Some learners need held-out rows even when no table is wanted."""
    if not LEARNERS[recipe.learner].stops_early:
        return None
    count = min(_EARLY_STOPPING_FOLDS, len(examples))
    try:
        folds = make_folds(examples.gain, count, settings.seed, rules)
    except DataError:  # There is one group or one time, which is no fault where nothing is validated.
        folds = make_folds(examples.gain, count, settings.seed, FoldRules())
    return Validator(settings, examples, folds).candidate(recipe), folds


def _refit(
    recipe: Recipe, settings: Settings, examples: Examples, validation: _Validation | None, log: Log
) -> FittedRecipe:
    log.progress(f"Fitting {recipe.name} on {len(examples):,} rows")
    fitted = fit_recipe(recipe, settings, examples, validation[0].tunings if validation else None)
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
    rows = rows[fixed_sample(len(rows), GAIN_MAP_ROWS)]
    if len(candidate.scores) == len(examples):
        score = candidate.scores[rows]
    else:  # It was validated on a sample.
        score = folds.take(rows).out_of_fold_scores(candidate.fold_members, examples.take(rows))
    return calibrated(scorer, score, examples.gain[rows], examples.weight[rows], take_prices(examples.prices, rows))
