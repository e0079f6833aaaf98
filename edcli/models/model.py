"""Where a model's rows came from, so that a fit can be checked and repeated."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.arrays import Array
from edcli.costs.expression import parse
from edcli.costs.spec import CostMatrix, Costs, FixedPrices, Menu, Treatment
from edcli.data.duplicates import SeenRows
from edcli.data.examples import Batch
from edcli.errors import DataError
from edcli.features.drift import TrainingHistograms
from edcli.features.kinds import Feature, IgnoredColumn, whole_columns
from edcli.io.dialect import FileHabits
from edcli.io.sources import FileRecord
from edcli.models.base import Recipe, Settings
from edcli.models.reasons import Influence
from edcli.models.scorecard import Card
from edcli.models.scorers import (
    Regression,
    Scorer,
    Surrogate,
    TwoStage,
    TwoStageMember,
    has_two_stages,
    looks_at_prices,
    members_blind_to_prices,
    members_of,
)
from edcli.models.scores import Scores, between_outcomes
from edcli.solver.losses import LOSSES, Loss
from edcli.text import quoted


@dataclass(frozen=True)
class Period:
    """The span of the --time column."""

    column: Feature  # As it was read, though it need be none of the model's.
    first: str
    last: str

    @staticmethod
    def of(column: Feature, times: Array) -> "Period":
        return Period(column, column.text_of(float(times.min())), column.text_of(float(times.max())))


@dataclass(frozen=True)
class Provenance:
    files: tuple[FileRecord, ...]
    period: Period | None
    command: tuple[str, ...]  # Without the flags that change no model, such as -o.
    version: str


# A fitted model: the features, and for each action its costs, its scorer and what is known of its training.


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


# What a model of format 1 gets wrong, where that cannot be put right without changing its decisions.


def outdated_money(action: FittedAction, restates_gamma: bool) -> str | None:
    if not (action.costs.known_columns() and members_blind_to_prices(action.scorer)):
        return None
    if isinstance(action.scorer, Surrogate):
        fault = "does not look at each row's own costs, so its expected gains, --top and --budget can be far off"
    elif unlearned := action.price_columns_not_features:
        fault = f"takes {quoted(unlearned[0])} to be what it was in training, whatever the file says"
    elif restates_gamma and parse(action.costs.gamma or "0").columns:
        fault = "learned its old gamma only roughly, so it cannot take that out for a new one"
    else:
        return None
    return f"This model is from edcli 0.1.0, and {fault}. Fit it again."
