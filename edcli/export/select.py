"""The one SELECT, with the columns that `predict` adds."""

from edcli.choices import SqlDialect
from edcli.export.engines import ENGINES
from edcli.export.functions import FunctionWriter
from edcli.export.inputs import Inputs
from edcli.export.prices import PriceWriter
from edcli.export.query import Query
from edcli.export.scorers import ScorerWriter, SqlScores
from edcli.export.sql import Sql, any_of, case, greatest, null, text, where, whole
from edcli.model.model import FittedModel


class DecidingQuery:
    def __init__(self, model: FittedModel, dialect: SqlDialect) -> None:
        self._query = query = Query(ENGINES[dialect])
        inputs = Inputs(query, model)
        functions, prices = FunctionWriter(query, inputs), PriceWriter(query, inputs)
        scores = [ScorerWriter(query, functions, prices.prices(action)).of_action(action) for action in model.actions]
        self.columns = self._added_columns(model, scores, functions)

    def sql(self, table: list[str], prefix: str) -> str:
        """A row that `predict` would refuse gets NULL in every new column."""
        query, columns = self._query, self.columns
        if query.faults:
            is_faulty = query.named(any_of(query.faults))
            columns = {name: where(is_faulty, null(), value) for name, value in columns.items()}
        return query.select(table, {prefix + name: value for name, value in columns.items()})

    def _added_columns(self, model: FittedModel, scores: list[SqlScores], functions: FunctionWriter) -> dict[str, Sql]:
        names, gains = model.menu.names, [each.expected_gain for each in scores]
        highest_gain = self._query.named(greatest(*gains))

        def of_best(values: list[Sql]) -> Sql:
            """Ties go to the first."""
            earlier = [(gain >= highest_gain, value) for gain, value in zip(gains[:-1], values, strict=False)]
            return self._query.named(case(earlier, values[-1]))

        score = of_best([each.score for each in scores])
        columns = {
            "decision": where(score > 0, whole(1), whole(0)),
            "decision_score": score,
            "expected_gain": highest_gain,
        }
        if model.shows_probability:
            columns["probability"] = of_best([each.probability for each in scores if each.probability])
        if model.card:
            columns["points"] = functions.points(model.card)
        if names.are_given:
            columns["action"] = where(score > 0, of_best(list(map(text, names.actions))), text(names.otherwise))
        if len(scores) > 1:
            columns |= {f"gain_{name}": gain for name, gain in zip(names.actions, gains, strict=True)}
        return columns
