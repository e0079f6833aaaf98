"""The columns that `predict` adds to each row."""

import numpy as np
import polars as pl

from edcli.costs.menu import Menu
from edcli.costs.names import NO_ACTION, ActionNames
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide, of_action
from edcli.scoring.reasons import Explainer, largest
from edcli.scoring.scores import Scores
from edcli.workflows.table_scorer import ScoringInputs
from edcli.workflows.valuer import ValuedRows

DECISION_COLUMNS = ("decision", "decision_score", "expected_gain")


def _decision_columns(scores: Scores) -> list[pl.Series]:
    """For DECISION_COLUMNS, before any limit."""
    decision = pl.Series(decide(scores.score).astype(np.int64))
    return [decision, _number_column(scores.score), _number_column(scores.expected_gain)]


def action_column(names: ActionNames, action: Array) -> pl.Series:
    return pl.Series([names.otherwise, *names.actions]).gather(action - NO_ACTION)


class AddedColumns:
    def __init__(self, model: FittedModel, menu: Menu, reasons: int, only_supporting: bool) -> None:
        """`menu` has the costs in force."""
        self._names, self._shows_probability = menu.names, model.shows_probability
        self._card, self._only_supporting = model.card, only_supporting
        self._explainers = [
            Explainer(
                each.scorer, model.features, each.costs, each.training.usual_prices, None if now == each.costs else now
            )
            for each, now in zip(model.actions, menu.costs, strict=True)
        ]
        self._reasons = min(reasons, max(len(explainer.names) for explainer in self._explainers))
        self.types: dict[str, type[pl.DataType]] = dict.fromkeys(DECISION_COLUMNS, pl.Float64)
        self.types["decision"] = pl.Int64
        if self._shows_probability:
            self.types["probability"] = pl.Float64
        if self._card:
            self.types["points"] = pl.Int64
        if self._names.are_given:
            self.types["action"] = pl.String
        if len(menu) > 1:
            self.types |= {f"gain_{name}": pl.Float64 for name in self._names.actions}
        for rank in range(1, self._reasons + 1):
            self.types |= {f"reason_{rank}": pl.String, f"reason_{rank}_effect": pl.Float64}

    def of(
        self, inputs: ScoringInputs, valued: ValuedRows, action: Array, is_passed_over: bool = False
    ) -> list[pl.Series]:
        """In the order of `types`. They speak of each row's given action, against not acting.

        A limit may pass a row over whatever its score, and its supporting reasons are then those against acting.
        """
        choice = valued.choice
        score = of_action(choice.score, action)
        columns = _decision_columns(Scores(score, of_action(choice.expected_gain, action)))
        if self._shows_probability:
            columns.append(pl.Series(valued.probability_of(action)))
        if self._card:
            columns.append(pl.Series(self._card.points(inputs.matrix)))
        if self._names.are_given:
            columns.append(action_column(self._names, np.where(decide(score), action, NO_ACTION)))
        if len(valued.actions) > 1:
            columns += map(_number_column, choice.expected_gain)
        if not self._reasons:
            return columns
        toward = np.where(decide(score) & (not is_passed_over), 1, -1) if self._only_supporting else None
        return columns + self._reason_columns(inputs, valued, action, toward)

    def _reason_columns(
        self, inputs: ScoringInputs, valued: ValuedRows, action: Array, toward: Array | None
    ) -> list[pl.Series]:
        """A row with fewer reasons leaves the last ones blank."""
        shape = self._reasons, len(action)
        places, effects = np.zeros(shape, np.intp), np.full(shape, np.nan)
        names: list[str | None] = [None]  # And then each explainer's in turn.
        for number, (explainer, batch) in enumerate(zip(self._explainers, inputs.batches(), strict=True)):
            rows, repricing = action == number, valued.actions[number].repricing
            if rows.any():
                own_rows = batch.take(rows), repricing and repricing.take(rows)
                if toward is None:
                    own_places, own_effects = largest(explainer.by_column(*own_rows)[1], self._reasons)
                else:
                    own_places, own_effects = largest(
                        explainer.without_mere_prices(*own_rows), self._reasons, toward[rows]
                    )
                count = len(own_places)
                places[:count, rows], effects[:count, rows] = len(names) + own_places, own_effects
            names += explainer.names
        places[np.isnan(effects)] = 0
        pairs = zip(map(pl.Series(names, dtype=pl.String).gather, places), map(_number_column, effects), strict=True)
        return [column for pair in pairs for column in pair]


def _number_column(values: Array) -> pl.Series:
    return pl.Series(values + 0.0, nan_to_null=True)  # Adding 0 turns -0.0 into 0.0.
