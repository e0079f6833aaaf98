"""The columns that `predict` adds to each row."""

import numpy as np
import polars as pl

from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.scoring.reasons import Explainer
from edcli.scoring.scores import Scores
from edcli.workflows.table_scorer import ScoringInputs

DECISION_COLUMNS = ("decision", "decision_score", "expected_gain")


def decision_column(acted: Array) -> pl.Series:
    return pl.Series(acted.astype(np.int64))


def decision_columns(scores: Scores) -> list[pl.Series]:
    """For DECISION_COLUMNS, before any limit."""
    return [decision_column(decide(scores.score)), _number_column(scores.score), _number_column(scores.expected_gain)]


class AddedColumns:
    def __init__(self, model: FittedModel, reasons: int, new_gamma: str | None) -> None:
        self._explainer = Explainer(model.scorer, model.features, model.costs, model.training.usual_prices, new_gamma)
        self._reasons = min(reasons, len(self._explainer.names))
        self.types: dict[str, type[pl.DataType]] = dict.fromkeys(DECISION_COLUMNS, pl.Float64)
        self.types["decision"] = pl.Int64
        if model.has_probability:
            self.types["probability"] = pl.Float64
        for rank in range(1, self._reasons + 1):
            self.types |= {f"reason_{rank}": pl.String, f"reason_{rank}_effect": pl.Float64}

    def of(self, inputs: ScoringInputs, scores: Scores) -> list[pl.Series]:
        """In the order of `types`."""
        columns = decision_columns(scores)
        if scores.probability is not None:
            columns.append(pl.Series(scores.probability))
        if self._reasons:
            column_names = pl.Series(self._explainer.names)
            largest = self._explainer.largest(inputs.batch, self._reasons, inputs.new_prices)
            for places, effects in zip(*largest, strict=True):
                columns += [column_names.gather(places), _number_column(effects)]
        return columns


def _number_column(values: Array) -> pl.Series:
    return pl.Series(values + 0.0)  # Adding 0 turns -0.0 into 0.0.
