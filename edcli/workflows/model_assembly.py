"""From a trained scorer to a whole model, with the summaries that `explain` and drift need."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edcli.assess.histograms import summarise_training
from edcli.assess.seen_rows import SeenRows
from edcli.dataset.examples import Examples, take_for_each
from edcli.dataset.provenance import Provenance
from edcli.ingest.training_set import TrainingSet
from edcli.model.model import FittedAction, FittedModel, Ingredient, TrainingFacts
from edcli.numerics.arrays import is_constant
from edcli.numerics.weighted import weighted_mean
from edcli.scoring.card import Card
from edcli.scoring.decide import Choice
from edcli.scoring.influence import influences
from edcli.scoring.reasons import Explainer
from edcli.scoring.scores import Scores
from edcli.spelling import LEVEL_RULE
from edcli.training.settings import Settings
from edcli.training.train import Trained, TrainedAction

_SUMMARY_ROWS = 20_000
_EXPLAINED_ROWS = 1_000


def assemble_model(
    training: TrainingSet,
    examples: list[Examples],
    trained: Trained,
    settings: Settings,
    seen_rows: SeenRows,
    provenance: Provenance,
) -> tuple[FittedModel, Choice]:
    """The model, and its choice on a sample of the training rows."""
    rows, weight = training.plain_sample(_SUMMARY_ROWS)
    samples = [replace(each, weight=weight) for each in take_for_each(examples, rows)]
    actions = tuple(
        FittedAction(
            costs,
            each.scorer,
            _facts(training, number, examples[number], each, samples[number].sample(_EXPLAINED_ROWS)),
        )
        for number, (costs, each) in enumerate(zip(training.menu.costs, trained.actions, strict=True))
    )
    choice, out_of_fold_score = choice_on(actions, samples), None
    if comparison := trained.comparison:
        is_held_out = comparison.folds.take(rows).is_held_out
        out_of_fold_score = np.where(is_held_out, comparison.choice.take(rows).of_best.score, np.nan)
    features, matrix = training.store.features, samples[0].store.matrix()
    model = FittedModel(
        actions=actions,
        otherwise=training.menu.otherwise,
        treatment=training.menu.treatment,
        settings=settings,
        level_rule=LEVEL_RULE,
        features=features,
        ignored=tuple(training.ignored),
        habits=training.habits,
        histograms=summarise_training(features, matrix, samples[0].weight, choice.of_best.score, out_of_fold_score),
        seen_rows=seen_rows,
        provenance=provenance,
    )
    return model, choice


def choice_on(actions: Sequence[FittedAction], examples: Sequence[Examples]) -> Choice:
    def scores_of(action: FittedAction, own: Examples) -> Scores:
        score = own.map_batches(lambda batch, _: action.scores(batch).score)
        if len(actions) == 1 or not action.loss:  # Then it is in money, or need not be.
            return Scores.in_money(score)
        return Scores(score, own.map_batches(lambda batch, _: action.scores(batch).expected_gain))

    return Choice.among(list(map(scores_of, actions, examples)))


def _facts(
    training: TrainingSet, action: int, examples: Examples, trained: TrainedAction, explained: Examples
) -> TrainingFacts:
    costs = training.menu.costs[action]
    usual_prices = examples.prices.map(
        lambda price: float(price[0]) if is_constant(price) else weighted_mean(price, examples.weight)
    )
    batch = explained.as_batch()
    base_score, by_column = Explainer(trained.scorer, examples.features, costs, usual_prices).by_column(batch)
    explained_weight = explained.weight if explained.weight.any() else np.ones(len(explained))
    stages = [stage for part in trained.parts for stage in part.stages]
    # Several stages have no one objective, and a card's points are rounded off their optimum.
    solution = stages[0].solution if len(stages) == 1 and not isinstance(stages[0].function, Card) else None
    learned_from = [part.rows or training.row_count for part in trained.parts]
    return TrainingFacts(
        rows=training.row_count,
        sample_rows=min(learned_from) if min(learned_from) < training.row_count else None,
        mean_stake=weighted_mean(np.abs(examples.gain), examples.weight),
        event=training.event_words()[action],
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
        fixed_prices=training.fixed_prices[action],
    )
