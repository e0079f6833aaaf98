"""Training: compare the candidates, pick or average, and refit on every row."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from edcli.dataset.examples import Examples
from edcli.log import Log
from edcli.numerics.arrays import Array, fixed_sample
from edcli.scoring.gain_map import GainMap
from edcli.scoring.scorers import Scorer, Surrogate
from edcli.training.calibration import learn_gain_map
from edcli.training.candidates import FittedRecipe, fit_recipe
from edcli.training.comparison import GAIN_MAP_ROWS, Comparison, compare
from edcli.training.folds import Folds, make_folds
from edcli.training.learners.learner import Tuning
from edcli.training.mixing import combine
from edcli.training.settings import Recipe, Settings
from edcli.training.short_list import short_list, unvalidated_choice


@dataclass(frozen=True, eq=False)
class Trained:
    scorer: Scorer
    parts: list[FittedRecipe]
    shares: list[float]  # For each part.
    comparison: Comparison | None  # None if nothing was validated.


def train(examples: Examples, settings: Settings, group: Array | None, time: Array | None, log: Log) -> Trained:
    """`group` and `time` have shape (rows,), and steer the folds."""

    def refit(recipe: Recipe, tunings: dict[str, Tuning]) -> FittedRecipe:
        log.progress(f"Fitting {recipe.name} on {len(examples):,} rows")
        return fit_recipe(recipe, settings, examples, tunings)

    recipes = short_list(settings, examples, log)
    folds = _folds(examples, settings, group, time, log)
    comparison = compare(recipes, examples, settings, folds, log) if folds else None
    if comparison:
        winners = itertools.compress(comparison.candidates, comparison.shares)
        parts = [refit(winner.recipe, winner.tunings) for winner in winners]
        shares = [share for share in comparison.shares if share]
    else:
        parts = [refit(recipe, {}) for recipe in unvalidated_choice(recipes, settings, log)]
        shares = [1 / len(parts)] * len(parts)
    scorer = combine([part.member for part in parts], shares)
    if isinstance(scorer, Surrogate):
        scorer = replace(scorer, gain_map=_gain_map(scorer, examples, comparison))
    return Trained(scorer, parts, shares, comparison)


def _folds(examples: Examples, settings: Settings, group: Array | None, time: Array | None, log: Log) -> Folds | None:
    if not settings.cv:
        return None
    rarer_side = examples.rows_on_rarer_side()
    if rarer_side < 2:
        log.warn("Only one row is on the rarer side, so nothing can be validated.")
        return None
    folds = make_folds(examples.gain, min(settings.cv, rarer_side), settings.seed, group, time)
    if folds.count < settings.cv:
        log.note(f"The data allows only {folds.count} of the {settings.cv} folds.")
    return folds


def _gain_map(scorer: Surrogate, examples: Examples, comparison: Comparison | None) -> GainMap:
    """From out-of-fold scores, or from training scores where there are none."""
    if comparison is None:
        sample = examples.sample(GAIN_MAP_ROWS)
        score = sample.map_batches(lambda batch, _: scorer.function.score(batch.matrix))
        return learn_gain_map(score, sample.gain, sample.weight)
    rows = np.flatnonzero(comparison.folds.is_held_out)
    rows = rows[fixed_sample(len(rows), GAIN_MAP_ROWS)]
    score = comparison.scores.score[rows]
    if len(comparison.candidates) > 1:  # Some folds may have chosen otherwise, so use the winner's own scores.
        winner = comparison.candidates[np.argmax(comparison.shares)]
        score = comparison.folds.take(rows).out_of_fold_scores(winner.fold_members, examples.take(rows))
    return learn_gain_map(score, examples.gain[rows], examples.weight[rows])
