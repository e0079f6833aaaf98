"""A fitted model: the costs, the features, the scorer, and what is known of its training."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edcli.assess.histograms import TrainingHistograms
from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix
from edcli.dataset.batch import Batch
from edcli.dataset.features import Feature, IgnoredColumn
from edcli.errors import DataError
from edcli.numerics.losses import LOSSES, Loss
from edcli.scoring.influence import Influence
from edcli.scoring.scorers import Scorer, has_two_stages
from edcli.scoring.scores import Scores
from edcli.training.settings import Recipe, Settings


@dataclass(frozen=True)
class Ingredient:
    """How one member of the scorer was made."""

    recipe: Recipe
    share: float
    penalty: float | None


@dataclass(frozen=True, kw_only=True)
class TrainingFacts:
    rows: int
    mean_stake: float
    event: str  # What `probability` is the chance of, in words.
    ingredients: tuple[Ingredient, ...]
    objective: float | None
    duality_gap: float | None
    usual_prices: CostMatrix[float]
    base_score: float
    influences: tuple[Influence, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel:
    costs: Costs
    settings: Settings
    level_rule: int  # A key of LEVEL_RULES.
    features: tuple[Feature, ...]
    ignored: tuple[IgnoredColumn, ...]
    training: TrainingFacts
    histograms: TrainingHistograms
    scorer: Scorer

    def scores(self, batch: Batch) -> Scores:
        scores = self.scorer.scores(batch)
        if not (np.isfinite(scores.score).all() and np.isfinite(scores.expected_gain).all()):
            raise DataError("A score is not finite, so the model is damaged. Restore it from a copy, or fit it again.")
        return scores

    @property
    def recipe(self) -> Recipe:
        """What the ingredients have in common, and "average" where they differ."""
        recipes = [ingredient.recipe for ingredient in self.training.ingredients]
        if len(recipes) == 1:
            return recipes[0]
        return Recipe(_common(recipe.method for recipe in recipes), _common(recipe.learner for recipe in recipes))

    @property
    def penalty(self) -> float | None:
        ingredients = self.training.ingredients
        return ingredients[0].penalty if len(ingredients) == 1 else None

    @property
    def loss(self) -> Loss | None:
        name = self.recipe.loss
        return LOSSES[name] if name else None

    @property
    def has_probability(self) -> bool:
        return has_two_stages(self.scorer)

    @property
    def is_linear_hinge(self) -> bool:
        return self.recipe == Recipe("surrogate", "linear", "hinge")


def _common(names: Iterable[str]) -> str:
    distinct = set(names)
    return distinct.pop() if len(distinct) == 1 else "average"
