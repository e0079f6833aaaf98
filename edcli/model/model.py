"""A fitted model: the features, and for each action its costs, its scorer and what is known of its training."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.assess.histograms import TrainingHistograms
from edcli.assess.seen_rows import SeenRows
from edcli.costs.fixed import FixedPrices
from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix
from edcli.costs.menu import Menu, Treatment
from edcli.dataset.batch import Batch
from edcli.dataset.features import Feature, IgnoredColumn, whole_columns
from edcli.dataset.habits import FileHabits
from edcli.dataset.provenance import Provenance
from edcli.errors import DataError
from edcli.numerics.losses import LOSSES, Loss
from edcli.scoring.card import Card
from edcli.scoring.influence import Influence
from edcli.scoring.pricing import between_outcomes
from edcli.scoring.scorers import (
    Regression,
    Scorer,
    TwoStage,
    TwoStageMember,
    has_two_stages,
    looks_at_prices,
    members_of,
)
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
    """Of one action."""

    rows: int
    sample_rows: int | None  # If some part learned from only so many of them.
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


@dataclass(frozen=True, eq=False)
class FittedAction:
    """One action against not acting."""

    costs: Costs
    scorer: Scorer
    training: TrainingFacts

    def scores(self, batch: Batch) -> Scores:
        scores = self.scorer.scores(batch)
        if self.regresses_on_known_outcomes:
            scores = between_outcomes(scores, batch.prices)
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
    def uses_prices(self) -> bool:
        return looks_at_prices(self.scorer) or self.regresses_on_known_outcomes

    @property
    def needs_prices(self) -> bool:
        """Whether a row without them is refused. If not, the usual ones stand in."""
        return self.has_probability or self.costs.is_caused

    @property
    def reads_prices(self) -> bool:
        return self.needs_prices or self.uses_prices or not self.costs.known_columns()

    @property
    def follows_prices(self) -> bool:
        """Whether it answers exactly to a price that it never saw in training."""
        exact_kinds = TwoStageMember if self.costs.gamma is None else TwoStageMember | Regression
        return all(isinstance(member, exact_kinds) for member in members_of(self.scorer))

    @property
    def price_columns_not_features(self) -> list[str]:
        features = {influence.name for influence in self.training.influences}
        return [name for name in self.costs.known_columns() if name not in features]

    @cached_property
    def regresses_on_known_outcomes(self) -> bool:
        has_regression = any(isinstance(member, Regression) for member in members_of(self.scorer))
        has_prices = looks_at_prices(self.scorer) or not self.price_columns_not_features
        return has_regression and has_prices and self.costs.label_fixes_gain


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel:
    actions: tuple[FittedAction, ...]
    otherwise: str | None  # As in Menu.
    treatment: Treatment | None
    settings: Settings
    level_rule: int  # A key of LEVEL_RULES.
    features: tuple[Feature, ...]
    ignored: tuple[IgnoredColumn, ...]
    habits: FileHabits
    histograms: TrainingHistograms
    seen_rows: SeenRows | None  # Format 1 has none, and no provenance.
    provenance: Provenance | None

    @cached_property
    def menu(self) -> Menu:
        return Menu(tuple(action.costs for action in self.actions), self.otherwise, self.treatment)

    @cached_property
    def columns(self) -> tuple[Feature, ...]:
        """The features without the parts of dates."""
        return whole_columns(self.features)

    @property
    def typical_action(self) -> FittedAction:
        """All actions have its recipe, but for those that a surrogate could not learn."""
        return next((action for action in self.actions if action.loss), self.actions[0])

    @property
    def loss(self) -> Loss | None:
        return self.typical_action.loss

    @property
    def is_linear_hinge(self) -> bool:
        return self.typical_action.recipe == Recipe("surrogate", "linear", "hinge")

    @property
    def has_one_chance(self) -> bool:
        """Whether a row's probability is the same for every action."""
        return self.shows_probability and len({action.training.event for action in self.actions}) == 1

    @property
    def card(self) -> Card | None:
        """A scorecard's, which all its actions share."""
        scorer = self.actions[0].scorer
        return scorer.log_odds if isinstance(scorer, TwoStage) and isinstance(scorer.log_odds, Card) else None

    @property
    def shows_probability(self) -> bool:
        """In an experiment the event has no one chance, since each action changes it."""
        return not self.treatment and all(action.has_probability for action in self.actions)


def _common(names: Iterable[str]) -> str:
    distinct = set(names)
    return distinct.pop() if len(distinct) == 1 else "average"
