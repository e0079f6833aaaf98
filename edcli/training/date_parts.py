"""Choosing by cross-validation which of the dates' months, weekdays and hours become features."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edcli.arrays import Array, weighted_mean
from edcli.data.examples import Examples
from edcli.errors import DataError
from edcli.features.kinds import category_codes, whole_columns
from edcli.models.base import Configuration, Settings
from edcli.models.registry import allowed_learners
from edcli.training.candidates import CrossValidator
from edcli.training.folds import FoldRules, Folds, make_folds
from edcli.training.read import TrainingSet
from edcli.training.samples import draw_sample

_SAMPLE_ROWS = 40_000
_LEAST_ON_A_SIDE = 30
_FOLDS = 4
_PENALTY = 1e-3
# A level's effect is shrunk as if so many more rows had shown none.
_PRIOR_ROWS = 20
# A useless part raises the held-out error, so it seldom gains even this much by chance.
_STANDARD_ERRORS = 1.5


def with_useful_date_parts(training: TrainingSet, settings: Settings, rules: FoldRules) -> TrainingSet:
    """Add those parts of dates, such as the month, that prove useful, if every open learner can take them."""
    # A month or a weekday would make the effect of a monotone date turn.
    names = {feature.name for feature in training.store.features} - settings.monotone.flags.keys()
    parts = [
        index for index, each in enumerate(training.all_features.features) if each.date_part and each.name in names
    ]
    if not parts or not all(learner.takes_derived_features for learner in allowed_learners(settings)):
        return training
    columns = training.feature_indices
    indices = columns + parts
    candidates = replace(training.examples_as_recorded[0], store=training.all_features.select(indices))
    return training.with_features(columns + [indices[part] for part in useful_date_parts(candidates, settings, rules)])


def useful_date_parts(examples: Examples, settings: Settings, rules: FoldRules) -> list[int]:
    """Return the feature indices of the parts that lower the held-out error left by a linear model of the columns."""
    if not settings.cv or examples.rows_on_rarer_side() < _LEAST_ON_A_SIDE:
        return []
    drawn = draw_sample([examples], _SAMPLE_ROWS)
    sample, columns = drawn.actions[0], len(whole_columns(examples.features))
    try:
        folds = make_folds(sample.gain, _FOLDS, settings.seed, rules.take(drawn.rows))
    except DataError:  # Training says so, if it is true of all the rows.
        return []
    matrix = sample.store.matrix()
    codes = {index: category_codes(matrix[index]) for index in range(columns, len(matrix))}

    def effects_on(targets: list[Array], index: int) -> Iterator[Array | None]:
        return (_significant_effect(codes[index], values, sample.weight, folds) for values in targets)

    outcomes = [sample.event.astype(float), sample.gain]
    # Most parts show nothing even alone, and then no model need be fitted.
    promising = [index for index in codes if any(effect is not None for effect in effects_on(outcomes, index))]
    if not promising:
        return []
    residuals = linear_residuals(replace(sample, store=sample.store.select(list(range(columns)))), settings.seed, folds)
    useful = []
    for index in promising:
        effects = list(effects_on(residuals, index))
        if any(effect is not None for effect in effects):
            useful.append(index)
            residuals = [
                left if effect is None else left - effect for left, effect in zip(residuals, effects, strict=True)
            ]
    return useful


def linear_residuals(examples: Examples, seed: int, folds: Folds) -> list[Array]:
    """Return the out-of-fold residuals of the event and of the gain, under a linear two-stage model."""
    validator = CrossValidator(Settings(penalty=_PENALTY, seed=seed), [examples], folds)
    [candidate] = validator.candidates(Configuration("two-stage", "linear"))
    probability, expected_gain = np.zeros((2, len(examples)))
    for fold, member in enumerate(candidate.fold_members):
        # Going forward, the earliest rows are never held out, so the first model to train on them stands in.
        rows = np.flatnonzero((folds.of_row == fold) | ((fold == 0) & ~folds.is_held_out))
        scores = member.scores(examples.take(rows).as_batch())
        probability[rows], expected_gain[rows] = scores.probability, scores.expected_gain
    return [examples.event - probability, examples.gain - expected_gain]


def _significant_effect(codes: Array, values: Array, weight: Array, folds: Folds) -> Array | None:
    """Return the out-of-fold target encoding of each row's level, if it clearly lowers the squared error."""
    weight = weight / weight.mean()
    effect, error = np.zeros((2, len(values)))
    for fold in range(folds.count):
        training, held_out = folds.training(fold), folds.held_out(fold)
        if not weight[training].any():
            continue
        centred = values - weighted_mean(values[training], weight[training])
        totals = np.bincount(codes[training], (weight * centred)[training], codes.max() + 1)
        rows = np.bincount(codes[training], weight[training], codes.max() + 1)
        effect[held_out], error[held_out] = (totals / (rows + _PRIOR_ROWS))[codes[held_out]], centred[held_out]
    improvement = weight * (error**2 - (error - effect) ** 2)
    return effect if improvement.sum() > _STANDARD_ERRORS * np.sqrt(improvement @ improvement) else None
