"""From a trained scorer to a whole model, with the summaries that `explain` and drift need."""

import numpy as np

from edcli.assess.histograms import summarise_training
from edcli.assess.seen_rows import SeenRows
from edcli.dataset.examples import Examples
from edcli.ingest.training_set import TrainingSet
from edcli.model.model import FittedModel, Ingredient, TrainingFacts
from edcli.numerics.arrays import Array, fixed_sample, is_constant
from edcli.numerics.weighted import weighted_mean
from edcli.scoring.influence import influences
from edcli.scoring.reasons import Explainer
from edcli.spelling import LEVEL_RULE
from edcli.training.settings import Settings
from edcli.training.train import Trained

_SUMMARY_ROWS = 20_000
_EXPLAINED_ROWS = 1_000


def assemble_model(
    training: TrainingSet, trained: Trained, settings: Settings, seen_rows: SeenRows
) -> tuple[FittedModel, Array]:
    """The model, and its scores on a sample of the training rows."""
    examples = training.examples
    rows = fixed_sample(len(examples), _SUMMARY_ROWS)
    sample = examples.take(rows)
    score = sample.map_batches(lambda batch, _: trained.scorer.scores(batch).score)
    out_of_fold_score = None
    if comparison := trained.comparison:
        out_of_fold_score = np.where(comparison.folds.take(rows).is_held_out, comparison.scores.score[rows], np.nan)
    model = FittedModel(
        costs=training.costs,
        settings=settings,
        level_rule=LEVEL_RULE,
        features=examples.features,
        ignored=tuple(training.ignored),
        habits=training.habits,
        training=_facts(training, trained, sample.sample(_EXPLAINED_ROWS), seen_rows),
        histograms=summarise_training(sample.features, sample.store.matrix(), sample.weight, score, out_of_fold_score),
        scorer=trained.scorer,
    )
    return model, score


def _facts(training: TrainingSet, trained: Trained, explained: Examples, seen_rows: SeenRows) -> TrainingFacts:
    examples = training.examples
    usual_prices = examples.prices.map(
        lambda price: float(price[0]) if is_constant(price) else weighted_mean(price, examples.weight)
    )
    batch = explained.as_batch()
    base_score, by_column = Explainer(trained.scorer, examples.features, training.costs, usual_prices).by_column(batch)
    explained_weight = explained.weight if explained.weight.any() else np.ones(len(explained))
    stages = [stage for part in trained.parts for stage in part.stages]
    solution = stages[0].solution if len(stages) == 1 else None  # Several have no one objective.
    return TrainingFacts(
        rows=len(examples),
        mean_stake=weighted_mean(np.abs(examples.gain), examples.weight),
        event=training.event_words,
        ingredients=tuple(
            Ingredient(part.recipe, share, part.stages[0].penalty if part.stages else None)
            for part, share in zip(trained.parts, trained.shares, strict=True)
        ),
        objective=solution.objective if solution else None,
        duality_gap=solution.gap if solution else None,
        usual_prices=usual_prices,
        base_score=base_score,
        influences=influences(examples.features, batch.matrix, by_column, explained_weight),
        directions_hold=True,
        fixed_prices=training.fixed_prices,
        seen_rows=seen_rows,
    )
