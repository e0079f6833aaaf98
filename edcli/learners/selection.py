"""Training: validate the candidates on shared folds, pick or average, and refit on every row."""

from dataclasses import dataclass, replace

import numpy as np

from edcli.data.examples import Examples, spread_out
from edcli.learners.candidates import Candidate, fit_member, short_list, try_out
from edcli.learners.folds import Folds, make_folds
from edcli.learners.gain_map import learn_gain_map
from edcli.learners.learner import Choice, Fitted
from edcli.learners.linear import UNVALIDATED_PENALTY
from edcli.learners.mixing import mix
from edcli.learners.scorers import Average, Member, Scorer, Scores, Surrogate
from edcli.learners.settings import Recipe, Settings
from edcli.log import Log
from edcli.numerics.arrays import Array

SAMPLE_ROWS, SAMPLE_CELLS, LEAST_SAMPLE = 120_000, 4_000_000, 20_000
_MAP_ROWS = 300_000


@dataclass(frozen=True)
class Validation:
    folds: Folds
    scores: Scores  # Out of fold, for every row.
    sample: Array  # The rows that the candidates trained on.
    weight: Array  # Theirs, scaled to stand for all rows.
    candidates: list[Candidate]
    shares: Array


@dataclass(frozen=True)
class Trained:
    scorer: Scorer
    ingredients: list[tuple[Recipe, float, list[Fitted]]]
    validation: Validation | None


def train(examples: Examples, settings: Settings, group: Array | None, time: Array | None, log: Log) -> Trained:
    recipes = short_list(settings, examples, log)
    folds = _folds(examples, settings, group, time, log)
    validation = _validate(recipes, examples, settings, folds, log) if folds else None
    chosen: list[tuple[Recipe, float, dict[str, Choice]]]
    if validation:
        pairs = zip(validation.candidates, validation.shares.tolist(), strict=True)
        chosen = [(candidate.recipe, share, candidate.choices) for candidate, share in pairs if share]
    else:
        chosen = [(recipe, share, {}) for recipe, share in _unvalidated(recipes, settings, log)]
    members, ingredients = [], []
    for recipe, share, choices in chosen:
        log.progress(f"Fitting {recipe.name} on {len(examples):,} rows")
        member, fitted = fit_member(recipe, settings, examples, choices)
        members.append(member)
        ingredients.append((recipe, share, fitted))
    scorer = _combined(members, np.array([share for _, share, _ in chosen]))
    if isinstance(scorer, Surrogate):
        scorer = _calibrated(scorer, examples, validation)
    return Trained(scorer, ingredients, validation and _in_money(validation, examples))


def _folds(examples: Examples, settings: Settings, group: Array | None, time: Array | None, log: Log) -> Folds | None:
    if not settings.cv:
        return None
    rarer = examples.on_rarer_side()
    if rarer < 2:
        log.warn("Only one row is on the rarer side, so nothing can be validated.")
        return None
    folds = make_folds(examples.gain, min(settings.cv, rarer), settings.seed, group, time)
    if folds.count < settings.cv:
        log.note(f"The data allows only {folds.count} of the {settings.cv} folds.")
    return folds


def _unvalidated(recipes: list[Recipe], settings: Settings, log: Log) -> list[tuple[Recipe, float]]:
    first = recipes[0]
    kept = [
        recipe for recipe in recipes if recipe.method == first.method and recipe.learner != "kernel" and not first.loss
    ]
    kept = kept or [first]
    if len(recipes) > 1:
        log.note(f"With no validation to choose by, fit uses {' and '.join(recipe.name for recipe in kept)}.")
    if settings.penalty is None and any(recipe.learner != "boost" for recipe in kept):
        log.note(f"With no validation, lambda is {UNVALIDATED_PENALTY:g}. --lambda sets it.")
    return [(recipe, 1 / len(kept)) for recipe in kept]


def _validate(recipes: list[Recipe], examples: Examples, settings: Settings, folds: Folds, log: Log) -> Validation:
    size = min(SAMPLE_ROWS, SAMPLE_CELLS // len(examples.rows.features))
    size = LEAST_SAMPLE if settings.learners == ["kernel"] else max(size, LEAST_SAMPLE)
    places, sample, scale = _sample(examples, size)
    own = folds.take(places)
    candidates = []
    for done, recipe in enumerate(recipes):
        words = f"Validating {recipe.name}"
        candidates.append(try_out(recipe, settings, sample, own, lambda: log.progress(words, done, len(recipes))))  # noqa: B023
    scores = np.array([candidate.scores for candidate in candidates])

    def shares(without: int) -> Array:
        rows = (own.number >= 0) & (own.number != without)
        return mix(recipes, scores[:, rows], sample.gain[rows], sample.weight[rows])

    # Each fold is scored by what the other folds would choose, so that the choice does not flatter the table.
    by_fold = [
        _combined([candidate.by_fold[fold] for candidate in candidates], shares(fold)) for fold in range(folds.count)
    ]
    log.progress("Scoring out of fold")
    score = candidates[0].scores if len(recipes) == 1 and sample is examples else folds.scores(by_fold, examples)
    is_money = np.array([not isinstance(scorer, Surrogate) for scorer in by_fold])
    gain = score if is_money.all() else np.where(is_money[folds.number], score, np.nan)
    return Validation(folds, Scores(score, gain), places, sample.weight * scale, candidates, shares(-1))


def _sample(examples: Examples, size: int) -> tuple[Array, Examples, float]:
    """Up to half of a sample goes to the rarer side, with weights that undo the tilt, up to a scale."""
    if len(examples) <= size:
        return np.arange(len(examples)), examples, 1.0
    rare, common = sorted((np.flatnonzero(side) for side in (examples.gain > 0, examples.gain <= 0)), key=len)
    few = rare[spread_out(len(rare), size // 2)]
    many = common[spread_out(len(common), size - len(few))]
    places = np.sort(np.concatenate([few, many]))
    sample = examples.take(places)
    tilt = np.where(np.isin(places, few), len(rare) / len(few), len(common) / len(many))
    return places, replace(sample, weight=sample.weight * tilt / tilt.min()), float(tilt.min())


def _combined(members: list[Member], shares: Array) -> Scorer:
    used = [member for member, share in zip(members, shares, strict=True) if share]
    return (
        used[0]
        if len(used) == 1
        else Average(tuple(own for own in used if not isinstance(own, Surrogate)), shares[shares > 0])
    )


def _calibrated(scorer: Surrogate, examples: Examples, validation: Validation | None) -> Surrogate:
    if validation is None:
        sample = examples.sample(_MAP_ROWS)
        score = sample.scores(lambda batch, _: scorer.function.score(batch.matrix))
        return replace(scorer, gain_map=learn_gain_map(score, sample.gain, sample.weight))
    rows = np.flatnonzero(validation.folds.number >= 0)
    rows = rows[spread_out(len(rows), _MAP_ROWS)]
    score = validation.scores.score[rows]
    if len(validation.candidates) > 1:  # Some folds may have chosen otherwise, so use the winner's own scores.
        winner = validation.candidates[validation.shares.argmax()]
        score = validation.folds.take(rows).scores(winner.by_fold, examples.take(rows))
    return replace(scorer, gain_map=learn_gain_map(score, examples.gain[rows], examples.weight[rows]))


def _in_money(validation: Validation, examples: Examples) -> Validation:
    """Expected gains for the rows that a surrogate scored. Each fold's map is learned from the other folds."""
    score, gain, number = validation.scores.score, validation.scores.gain, validation.folds.number
    waiting = np.isnan(gain) & (number >= 0)
    known = np.flatnonzero(waiting)
    known = known[spread_out(len(known), _MAP_ROWS)]
    for fold in np.unique(number[known]):
        others = known[number[known] != fold]
        others = others if len(others) else known
        rows = np.flatnonzero(number == fold)
        gain[rows] = learn_gain_map(score[others], examples.gain[others], examples.weight[others])(score[rows])
    return validation
