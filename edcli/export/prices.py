"""The known costs, as `edcli.costs.expression` works them out. NULL stands for a missing number."""

import math
import operator
from collections.abc import Callable

from edcli.costs.expression import Expression, Node
from edcli.costs.matrix import LARGEST_COST, CostMatrix
from edcli.costs.parser import parse
from edcli.export.inputs import Inputs
from edcli.export.query import Query
from edcli.export.sql import Sql, any_of, call, case, clipped, greatest, least, null, number, text, where
from edcli.model.model import FittedAction
from edcli.spelling import level_key, literal_key

# Past this, an engine may fail where NumPy gives 0 or infinity.
LARGEST_EXPONENT = 700
_ARITHMETIC: dict[str, Callable[..., Sql]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negate": operator.neg,
    "abs": lambda value: call("ABS", value),
}
_CONDITIONS: dict[str, Callable[..., Sql]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": Sql.equals,
    "!=": Sql.differs_from,
    "not": lambda value: value.equals(0),
    "and": lambda left, right: left.differs_from(0) & right.differs_from(0),
    "or": lambda left, right: left.differs_from(0) | right.differs_from(0),
}


class PriceWriter:
    def __init__(self, query: Query, inputs: Inputs) -> None:
        self._query, self._inputs = query, inputs

    def prices(self, action: FittedAction) -> CostMatrix[Sql]:
        """A price that cannot be worked out is a fault, or is replaced, just as in `predict`."""
        query, cells = self._query, action.costs.known_cells()
        if not action.reads_prices:
            return cells.map(lambda _: query.named(0.0))

        def price(cell: str, usual: float) -> Sql:
            value = query.named(self._value(parse(cell).root))
            if not parse(cell).columns:
                return value
            usable = query.named(where(call("ABS", value) < LARGEST_COST, value))
            if action.needs_prices:
                query.faults.append(usable.is_null())
            return query.named(call("COALESCE", usable, usual))

        prices = cells.map_with(action.training.usual_prices, price)
        if action.needs_prices and action.costs.form == "label":
            query.faults.append((prices.tp <= 0) | (prices.tp >= 1))
        return prices

    def _value(self, node: Node) -> Sql:
        if (constant := Expression("", node).constant) is not None:
            return self._constant(constant)
        if node.kind == "column":
            return self._inputs.number(node.value)
        if any(operand.kind == "text" for operand in node.operands):
            return _as_number(self._text_comparison(node))
        operands = [self._query.named(self._value(operand)) for operand in node.operands]
        if node.value in _ARITHMETIC:
            return _ARITHMETIC[node.value](*operands)
        # Arithmetic on infinity can make NaN, which engines order above every number.
        operands = [
            self._query.named(self._query.engine.without_nan(value)) if operand.kind == "call" else value
            for operand, value in zip(node.operands, operands, strict=True)
        ]
        if node.value in _CONDITIONS:
            return _as_number(_CONDITIONS[node.value](*operands))
        return self._guarded(node.value, operands)

    def _constant(self, value: float) -> Sql:
        if math.isfinite(value):
            return number(value)
        return null().cast("DOUBLE") if math.isnan(value) else self._query.engine.infinity() * math.copysign(1, value)

    def _text_comparison(self, node: Node) -> Sql:
        sides = {operand.kind: operand.value for operand in node.operands}
        level, (folded, key) = sides["text"], self._inputs.keys(sides["text column"])
        if level.strip() and not level_key(level):  # Such as 'NA', which matches only the cells that say so.
            return _CONDITIONS[node.value](where(key.equals(text("")), folded, key), text(literal_key(level)))
        return _CONDITIONS[node.value](key, text(level_key(level)))

    def _guarded(self, operation: str, operands: list[Sql]) -> Sql:
        """Engines fail on these, or differ, where NumPy gives infinity or a missing number."""
        first, last, infinity = operands[0], operands[-1], self._query.engine.infinity()
        match operation:
            case "/":
                at_zero = case([(first > 0, infinity), (first < 0, -infinity)])
                return where(last.equals(0), at_zero, first / call("NULLIF", last, 0))
            case "log":
                return where(first.equals(0), -infinity, call("LN", where(first > 0, first)))
            case "sqrt":
                return call("SQRT", where(first >= 0, first))
            case "exp":
                return where(~first.is_null(), call("EXP", clipped(first, -LARGEST_EXPONENT, LARGEST_EXPONENT)))
            case "**":
                is_real = (
                    (first > 0) | (first.equals(0) & (last > 0)) | ((first < 0) & last.equals(call("FLOOR", last)))
                )
                special = [(last.equals(0) | first.equals(1), number(1)), (first.equals(0) & (last < 0), infinity)]
                return case(special, call("POWER", where(is_real, first), last))
        lacks_any = any_of([operand.is_null() for operand in operands])
        return where(~lacks_any, (least if operation == "min" else greatest)(*operands))


def _as_number(condition: Sql) -> Sql:
    return condition.cast("INT").cast("DOUBLE")
