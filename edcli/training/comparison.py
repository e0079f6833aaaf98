"""Comparing the candidates on shared folds, and scoring every row out of fold."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edcli.costs.matrix import take_prices
from edcli.dataset.examples import Examples
from edcli.log import Log
from edcli.numerics.arrays import Array, fixed_sample
from edcli.scoring.scorers import Scorer, Surrogate
from edcli.scoring.scores import Scores
from edcli.training.calibration import calibrated
from edcli.training.candidates import Candidate, Validator
from edcli.training.folds import Folds
from edcli.training.mixing import combine, mix
from edcli.training.registry import open_learners
from edcli.training.settings import Recipe, Settings

# The candidates train on a sample of at most so many rows and cells, but never fewer rows than the least.
SAMPLE_ROWS = 120_000
SAMPLE_CELLS = 4_000_000
LEAST_SAMPLE_ROWS = 20_000
GAIN_MAP_ROWS = 300_000


@dataclass(frozen=True, eq=False)
class Comparison:
    folds: Folds
    scores: Scores  # For every row, out of fold.
    sample_rows: Array  # The positions of the rows that the candidates trained on.
    sample_weight: Array  # Their weights, scaled to stand for all rows.
    candidates: list[Candidate]
    shares: list[float]  # Each candidate's share of the final model.


@dataclass(frozen=True, eq=False)
class Sample:
    rows: Array
    examples: Examples
    weight_scale: float  # Times this, its weights stand for all rows.


def compare(recipes: list[Recipe], examples: Examples, settings: Settings, folds: Folds, log: Log) -> Comparison:
    sample = draw_sample(examples, _sample_size(examples, settings))
    sample_folds = folds.take(sample.rows)
    validator, candidates = Validator(settings, sample.examples, sample_folds), []
    for done, recipe in enumerate(recipes):
        show_progress = partial(log.progress, f"Validating {recipe.name}", done, len(recipes))
        candidates.append(validator.candidate(recipe, show_progress))
    candidate_scores = np.array([candidate.scores for candidate in candidates])

    def shares_by(rows: Array) -> list[float]:
        shares = mix(recipes, candidate_scores[:, rows], sample.examples.gain[rows], sample.examples.weight[rows])
        return [float(share) for share in shares]

    # Each fold is scored by what the other folds would choose, so that the choice does not flatter the table.
    fold_scorers = [
        combine(
            [candidate.fold_members[fold] for candidate in candidates],
            shares_by(sample_folds.is_held_out & (sample_folds.of_row != fold)),
        )
        for fold in range(folds.count)
    ]
    log.progress("Scoring out of fold")
    is_scored_already = len(candidates) == 1 and sample.examples is examples
    score = candidates[0].scores if is_scored_already else folds.out_of_fold_scores(fold_scorers, examples)
    return Comparison(
        folds=folds,
        scores=Scores(score, _expected_gains(score, fold_scorers, folds, examples)),
        sample_rows=sample.rows,
        sample_weight=sample.examples.weight * sample.weight_scale,
        candidates=candidates,
        shares=shares_by(sample_folds.is_held_out),
    )


def _sample_size(examples: Examples, settings: Settings) -> int:
    if all(kind.is_slow for kind in open_learners(settings)):
        return LEAST_SAMPLE_ROWS
    return max(min(SAMPLE_ROWS, SAMPLE_CELLS // len(examples.features)), LEAST_SAMPLE_ROWS)


def draw_sample(examples: Examples, size: int) -> Sample:
    """Up to half of it goes to the rarer side, and its weights undo that."""
    if len(examples) <= size:
        return Sample(np.arange(len(examples)), examples, 1.0)
    is_gaining = examples.is_gaining
    rare, common = sorted((np.flatnonzero(is_gaining), np.flatnonzero(~is_gaining)), key=len)
    drawn_rare = rare[fixed_sample(len(rare), size // 2)]
    drawn_common = common[fixed_sample(len(common), size - len(drawn_rare))]
    rows = np.sort(np.concatenate([drawn_rare, drawn_common]))
    stands_for = np.where(np.isin(rows, drawn_rare), len(rare) / len(drawn_rare), len(common) / len(drawn_common))
    drawn = examples.take(rows)
    reweighted = replace(drawn, weight=drawn.weight * stands_for / stands_for.min())
    return Sample(rows, reweighted, float(stands_for.min()))


def _expected_gains(score: Array, fold_scorers: list[Scorer], folds: Folds, examples: Examples) -> Array:
    """The scores in money. Where a surrogate scored a fold, its map is learned from the other such folds."""
    surrogates = {fold: scorer for fold, scorer in enumerate(fold_scorers) if isinstance(scorer, Surrogate)}
    if not surrogates:
        return score
    evidence = np.flatnonzero(np.isin(folds.of_row, list(surrogates)))
    evidence = evidence[fixed_sample(len(evidence), GAIN_MAP_ROWS)]
    expected_gain = score.copy()
    for fold, scorer in surrogates.items():
        others = evidence[folds.of_row[evidence] != fold]
        rows, held_out = others if len(others) else evidence, folds.held_out(fold)
        prices, held_out_prices = take_prices(examples.prices, rows), take_prices(examples.prices, held_out)
        in_money = calibrated(scorer, score[rows], examples.gain[rows], examples.weight[rows], prices)
        expected_gain[held_out] = in_money.valued(score[held_out], held_out_prices).expected_gain
    return expected_gain
