"""A fitted model: the costs, the features, the scorer, and what is known of its training."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.assess.histograms import TrainingHistograms
from edcli.assess.seen_rows import SeenRows
from edcli.costs.fixed import FixedPrices
from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix
from edcli.dataset.batch import Batch
from edcli.dataset.features import Feature, IgnoredColumn, whole_columns
from edcli.dataset.habits import FileHabits
from edcli.errors import DataError
from edcli.numerics.losses import LOSSES, Loss
from edcli.scoring.influence import Influence
from edcli.scoring.pricing import between_outcomes
from edcli.scoring.scorers import Regression, Scorer, TwoStage, has_two_stages, looks_at_prices, members_of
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
    directions_hold: bool  # Over each feature's whole range. Format 1 has only overall trends.
    fixed_prices: FixedPrices
    seen_rows: SeenRows | None  # Format 1 has none.


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel:
    costs: Costs
    settings: Settings
    level_rule: int  # A key of LEVEL_RULES.
    features: tuple[Feature, ...]
    ignored: tuple[IgnoredColumn, ...]
    habits: FileHabits
    training: TrainingFacts
    histograms: TrainingHistograms
    scorer: Scorer

    def scores(self, batch: Batch) -> Scores:
        scores = self.scorer.scores(batch)
        if self._regresses_on_known_outcomes:
            scores = between_outcomes(scores, batch.prices)
        if not (np.isfinite(scores.score).all() and np.isfinite(scores.expected_gain).all()):
            raise DataError("A score is not finite, so the model is damaged. Restore it from a copy, or fit it again.")
        return scores

    @cached_property
    def columns(self) -> tuple[Feature, ...]:
        """The features without the parts of dates."""
        return whole_columns(self.features)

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
    def uses_prices(self) -> bool:
        return looks_at_prices(self.scorer) or self._regresses_on_known_outcomes

    @property
    def follows_prices(self) -> bool:
        """Whether it answers exactly to a price that it never saw in training."""
        exact_kinds = (TwoStage,) if self.costs.gamma is None else (TwoStage, Regression)
        return all(isinstance(member, exact_kinds) for member in members_of(self.scorer))

    @property
    def price_columns_not_features(self) -> list[str]:
        features = {feature.name for feature in self.features}
        return [name for name in self.costs.known_columns() if name not in features]

    @cached_property
    def _regresses_on_known_outcomes(self) -> bool:
        has_regression = any(isinstance(member, Regression) for member in members_of(self.scorer))
        has_prices = looks_at_prices(self.scorer) or not self.price_columns_not_features
        return has_regression and has_prices and self.costs.label_fixes_gain

    @property
    def is_linear_hinge(self) -> bool:
        return self.recipe == Recipe("surrogate", "linear", "hinge")


def _common(names: Iterable[str]) -> str:
    distinct = set(names)
    return distinct.pop() if len(distinct) == 1 else "average"
