"""A fitted model: the costs, the features, the scorer, and what is known of its training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from edcli.assess.drift import DriftMeter, Histogram
from edcli.data.cells import Cells
from edcli.data.columns import Ignored
from edcli.data.costs import Costs
from edcli.data.examples import Batch
from edcli.data.features import Feature, FeatureReader
from edcli.data.outcomes import PriceReader
from edcli.data.table import Table
from edcli.errors import DataError, UsageError
from edcli.learners.scorers import Scorer, Scores, has_two_stages
from edcli.learners.settings import Recipe, Settings
from edcli.model.reasons import Influence
from edcli.numerics.arrays import Array, Floats
from edcli.numerics.losses import LOSSES, Loss

COLUMNS = ("decision", "decision_score", "expected_gain")


@dataclass(frozen=True)
class Ingredient:
    recipe: Recipe
    share: float
    penalty: float | None


@dataclass(frozen=True)
class Facts:
    rows: int
    mean_stake: float
    event: str  # What `probability` is the chance of.
    ingredients: tuple[Ingredient, ...]
    objective: float | None
    duality_gap: float | None
    usual_prices: Floats
    base_score: float
    influence: tuple[Influence, ...]


@dataclass(frozen=True)
class Model:
    costs: Costs
    settings: Settings
    features: tuple[Feature, ...]
    ignored: tuple[Ignored, ...]
    training: Facts
    histograms: tuple[Histogram, ...]  # One for each feature, then one for the scores.
    scorer: Scorer

    def predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`decision`, `decision_score` and `expected_gain` for each row. Columns are matched by name."""
        if not isinstance(frame, pl.DataFrame):
            raise UsageError(f"predict takes a Polars DataFrame, not {type(frame).__name__}.")
        table = Table.of(frame)
        reader = BatchReader(self, table)
        results = [decided(Scores(np.empty(0), np.empty(0)))]
        for cells in table.read(reader.numbers, reader.texts):
            batch = reader.read(cells)
            cells.sound()
            results.append(decided(self.scores(batch)))
        return pl.concat(results, rechunk=True)

    def scores(self, batch: Batch) -> Scores:
        scores = self.scorer.scores(batch)
        if not (np.isfinite(scores.score).all() and np.isfinite(scores.gain).all()):
            raise DataError("A score is not finite, so the model is damaged. Restore it from a copy, or fit it again.")
        return scores

    @property
    def recipe(self) -> Recipe:
        """What the ingredients have in common, and "average" where they differ."""
        recipes = [ingredient.recipe for ingredient in self.training.ingredients]
        method, learner = ({getattr(recipe, part) for recipe in recipes} for part in ("method", "learner"))
        common = [names.pop() if len(names) == 1 else "average" for names in (method, learner)]
        return Recipe(common[0], common[1], recipes[0].loss if len(recipes) == 1 else None)

    @property
    def penalty(self) -> float | None:
        return self.training.ingredients[0].penalty if len(self.training.ingredients) == 1 else None

    @property
    def loss(self) -> Loss | None:
        return LOSSES[self.recipe.loss] if self.recipe.loss else None

    @property
    def has_probability(self) -> bool:
        return has_two_stages(self.scorer)

    def try_out(self) -> None:
        """Score a few made-up rows, so that a file whose parts disagree fails when it is opened."""
        if not (self.features and self.training.ingredients and self.training.usual_prices.shape == (4,)):
            raise ValueError("the model is incomplete")
        matrix = np.tile(np.array([np.nan, 1, 2], np.float32), (len(self.features), 1))
        drift = DriftMeter(self.features, self.histograms)
        drift.add(matrix, self.scores(Batch(matrix, (np.zeros(3),) * 4)).score)


def decided(scores: Scores, decision: Array | None = None) -> pl.DataFrame:
    decision = scores.score > 0 if decision is None else decision
    # Adding 0 turns -0.0 into 0.0.
    return pl.DataFrame(
        dict(zip(COLUMNS, (decision.astype(np.int64), scores.score + 0.0, scores.gain + 0.0), strict=True))
    )


class BatchReader:
    """Reads what a model needs from a table. The known costs are read only if something uses them."""

    def __init__(self, model: Model, table: Table, with_prices: bool = False) -> None:
        self.features = FeatureReader(model.features, table)
        self._prices = PriceReader(model.costs, table) if with_prices or model.has_probability else None
        self.numbers = self.features.numbers | (self._prices.numbers if self._prices else set())
        self.texts = self.features.texts | (self._prices.texts if self._prices else set())

    def read(self, cells: Cells, where: Array | bool = True) -> Batch:
        matrix = self.features.read(cells)
        return Batch(
            matrix, self._prices.read(cells, where) if self._prices else (np.broadcast_to(0.0, cells.rows),) * 4
        )
