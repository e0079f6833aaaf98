"""From a training file to a model and its out-of-fold figures."""

from dataclasses import dataclass, replace

import numpy as np

from edcli.assess.drift import Histogram, rounded, summarise
from edcli.assess.policies import Ledger, Policy
from edcli.assess.verdict import constant_words
from edcli.data.columns import Wishes
from edcli.data.costs import Stated
from edcli.data.examples import Examples, spread_out
from edcli.data.features import Feature
from edcli.data.leaks import leaking
from edcli.data.training import Training, read_training
from edcli.learners.learner import Fitted
from edcli.learners.scorers import Scores
from edcli.learners.selection import Trained, Validation, train
from edcli.learners.settings import Recipe, Settings
from edcli.log import Log, counted, quoted
from edcli.model.model import Facts, Ingredient, Model
from edcli.model.reasons import Explainer
from edcli.numerics.arrays import Array, mean
from edcli.numerics.solver import TOLERANCE
from edcli.workflows.assessment import Assessment, Assessor, is_linear_hinge
from edcli.workflows.inputs import Input

_SUMMARY_ROWS, _EXPLAINED_ROWS, _BLOCK_ROWS = 20_000, 1_000, 200_000


@dataclass(frozen=True)
class Entry:
    recipe: Recipe
    penalty: float | None
    share: float
    policy: Policy


@dataclass(frozen=True)
class FitResult:
    model: Model
    features: list[Feature]  # In the file's order.
    candidates: list[Entry]
    validation: str
    assessment: Assessment | None


def fit(data: Input, stated: Stated, wishes: Wishes, settings: Settings, log: Log) -> FitResult:
    with data.open(log) as (table, rejects):
        training = read_training(table, stated, wishes, rejects, log)
    examples = training.examples
    for name in leaking(examples):
        log.warn(
            f"LEAK? Column {quoted(name)} gives the outcome away by itself. If it is not known when deciding, "
            f"the figures below are too good to be true: use --ignore {quoted(name)}."
        )
    log.gate()
    settings = replace(settings, group=wishes.group, time=wishes.time)
    trained = train(examples, settings, training.group, training.time, log)
    log.progress("Summing up")
    model, scores = _model(training, trained, settings)
    for recipe, _, stages in trained.ingredients:
        _check_solved(recipe, stages, log)
    if (scores > 0).all() or not (scores > 0).any():
        log.warn(constant_words(bool(scores[0] > 0), is_linear_hinge(model)))
    features = sorted(model.features, key=lambda feature: table.names.index(feature.name))
    if (validation := trained.validation) is None:
        return FitResult(model, features, [], "", None)
    if len(validation.sample) < len(examples):
        log.note(f"Validation trained on a sample of {len(validation.sample):,} rows; the model was refitted on all.")
    assessment = _assess(model, training, validation)
    how = "forward in time" if validation.folds.forward else f"{validation.folds.count} folds"
    title = f"Regret table, out of fold ({how}, {counted(assessment.table.rows, 'row')})"
    return FitResult(model, features, _leaderboard(training, validation, assessment, settings.seed), title, assessment)


def _check_solved(recipe: Recipe, stages: list[Fitted], log: Log) -> None:
    for solution in (stage.solution for stage in stages):
        if solution and not solution.converged:
            reached = (
                "no minimum"
                if solution.gap is None
                else f"a relative duality gap of {solution.gap:.1g}, not {TOLERANCE:g}"
            )
            log.warn(f"The {recipe.name} fit only reached {reached}. Try a larger --lambda, or --transform rank.")


def _model(training: Training, trained: Trained, settings: Settings) -> tuple[Model, Array]:
    """The model, and its scores on a sample of the training rows."""
    examples = training.examples
    places = spread_out(len(examples), _SUMMARY_ROWS)
    sample = examples.take(places)
    scores = sample.scores(lambda batch, _: trained.scorer.scores(batch).score)
    views = [rounded(scores)]
    if validation := trained.validation:  # A model that fits closely scores fresh rows more like this.
        views.append(np.where(validation.folds.number[places] >= 0, rounded(validation.scores.score[places]), np.nan))
    usual = np.array([mean(price, examples.weight) if price.strides[0] else price[0] for price in examples.prices])
    explainer = Explainer(trained.scorer, examples.rows.features, training.costs, usual)
    base, influence = explainer.influence(sample.sample(_EXPLAINED_ROWS))
    ingredients = tuple(
        Ingredient(recipe, share, stages[0].penalty if stages else None)
        for recipe, share, stages in trained.ingredients
    )
    stages = [stage for _, _, own in trained.ingredients for stage in own]
    solution = stages[0].solution if len(stages) == 1 else None
    objective, gap = (solution.objective, solution.gap) if solution else (None, None)
    stake = mean(np.abs(examples.gain), examples.weight)
    facts = Facts(len(examples), stake, training.event, ingredients, objective, gap, usual, base, influence)
    histograms = (*_histograms(sample), summarise("number", views, sample.weight))
    features, ignored = examples.rows.features, tuple(training.ignored)
    return Model(training.costs, settings, features, ignored, facts, histograms, trained.scorer), scores


def _histograms(sample: Examples) -> list[Histogram]:
    pairs = zip(sample.rows.features, sample.rows.matrix(), strict=True)
    return [summarise(feature.kind, [values], sample.weight) for feature, values in pairs]


def _assess(model: Model, training: Training, validation: Validation) -> Assessment:
    assessor, examples = Assessor(model), training.examples
    held_out = np.flatnonzero(validation.folds.number >= 0)
    for rows in np.array_split(held_out, -(-len(held_out) // _BLOCK_ROWS)):
        scores = Scores(validation.scores.score[rows], validation.scores.gain[rows])
        group = None if training.group is None else training.group[rows]
        assessor.add(scores, examples.gain[rows], examples.weight[rows], training.idle_cost[rows], [], group)
    return assessor.result()


def _leaderboard(training: Training, validation: Validation, assessment: Assessment, seed: int) -> list[Entry]:
    candidates, policies = validation.candidates, [assessment.table["model"]]
    if len(candidates) > 1:
        held_out = validation.folds.number[validation.sample] >= 0
        rows, ledger = validation.sample[held_out], Ledger(seed, tuple(own.recipe.name for own in candidates))
        acts = [candidate.scores[held_out] > 0 for candidate in candidates]
        group = None if training.group is None else training.group[rows]
        ledger.add(
            training.examples.gain[rows], validation.weight[held_out], training.idle_cost[rows], [acts[0], *acts], group
        )
        policies = ledger.table().policies[-len(candidates) :]
    shares = validation.shares.tolist()
    entries = [
        Entry(own.recipe, own.penalty, share, policy)
        for own, share, policy in zip(candidates, shares, policies, strict=True)
    ]
    return sorted(entries, key=lambda entry: -entry.policy.profit)
