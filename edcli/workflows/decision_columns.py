"""The columns that `predict` adds to each row."""

import numpy as np
import polars as pl

from edcli.costs.forms import Costs
from edcli.dataset.batch import Batch
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.scoring.reasons import Explainer
from edcli.scoring.scores import Scores
from edcli.workflows.valuer import ValuedRows

DECISION_COLUMNS = ("decision", "decision_score", "expected_gain")


def decision_columns(scores: Scores) -> list[pl.Series]:
    """For DECISION_COLUMNS, before any limit."""
    decision = pl.Series(decide(scores.score).astype(np.int64))
    return [decision, _number_column(scores.score), _number_column(scores.expected_gain)]


class AddedColumns:
    def __init__(self, model: FittedModel, reasons: int, new_costs: Costs | None) -> None:
        self._explainer = Explainer(model.scorer, model.features, model.costs, model.training.usual_prices, new_costs)
        self._reasons = min(reasons, len(self._explainer.names))
        self.types: dict[str, type[pl.DataType]] = dict.fromkeys(DECISION_COLUMNS, pl.Float64)
        self.types["decision"] = pl.Int64
        if model.has_probability:
            self.types["probability"] = pl.Float64
        for rank in range(1, self._reasons + 1):
            self.types |= {f"reason_{rank}": pl.String, f"reason_{rank}_effect": pl.Float64}

    def of(self, batch: Batch, valued: ValuedRows) -> list[pl.Series]:
        """In the order of `types`."""
        scores = valued.scores
        columns = decision_columns(scores)
        if scores.probability is not None:
            columns.append(pl.Series(scores.probability))
        if self._reasons:
            column_names = pl.Series(self._explainer.names)
            largest = self._explainer.largest(batch, self._reasons, valued.repricing)
            for places, effects in zip(*largest, strict=True):
                columns += [column_names.gather(places), _number_column(effects)]
        return columns


def _number_column(values: Array) -> pl.Series:
    return pl.Series(values + 0.0)  # Adding 0 turns -0.0 into 0.0.
