"""Tying the costs that a user states to a table's columns."""

import re
from collections.abc import Collection

from edcli.costs.expression import column_text
from edcli.costs.flags import CostFlags
from edcli.costs.forms import Costs
from edcli.costs.matrix import MATRIX_FLAGS
from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.ingest.formula import spelled_out
from edcli.ingest.late_outcomes import LateOutcomes, names_with_outcomes
from edcli.log import Log
from edcli.tables.table import ColumnNames, Table
from edcli.words import quoted

# Text with none of these that does not parse is taken for a mistyped name.
_ARITHMETIC = re.compile(r"[*+^<>=`]")
_DEFAULT_GAMMAS = {"value": "0", "label": "0.5"}


def bind_costs(flags: CostFlags, table: Table, ignored: Collection[str], late: LateOutcomes | None, log: Log) -> Costs:
    """For training. A priced column counts as known only afterwards if it is `ignored`, or only in the late file."""
    names = names_with_outcomes(table, late)

    def spelled(text: str | None, flag: str) -> str | None:
        return None if text is None else spelled_out(text, flag, names)

    outcome = _outcome(flags, names, (late or table).last_column, log)
    gamma = spelled(flags.gamma, "--gamma") or _DEFAULT_GAMMAS.get(flags.form)
    matrix = flags.matrix.map_with(MATRIX_FLAGS, lambda text, flag: spelled(text, flag) or "0")
    error_cost, weight = spelled(flags.cost, "--cost"), spelled(flags.weight, "--weight")
    late_prices = [name for name in _columns_in(gamma, *matrix) if name in ignored or name not in table.names]
    costs = Costs(
        form=flags.form,
        outcome=outcome,
        gamma=gamma,
        error_cost=error_cost,
        matrix=matrix if flags.form == "matrix" else None,
        positive=flags.positive,
        negative=None,
        weight=weight,
        missing_outcome=flags.missing_outcome,
        known_afterwards=tuple(dict.fromkeys([*_columns_in(outcome, error_cost, weight), *late_prices])),
    )
    costs.check_constants()
    return costs


def _outcome(flags: CostFlags, names: ColumnNames, last_column: str, log: Log) -> str:
    if flags.label is not None:
        return column_text(names.find(flags.label, "--label"))
    if flags.value is not None:
        return _value(flags.value, names)
    last = names.find(last_column, "the value")
    log.note(f"The value is the last column, {quoted(last)}. To choose another, use --value or --label.")
    return column_text(last)


def _value(text: str, names: ColumnNames) -> str:
    """A column's whole name comes first, even if it reads as a number or as arithmetic, as `2025` does."""
    try:
        is_expression = bool(parse(text, "--value").columns)
    except UsageError:
        is_expression = bool(_ARITHMETIC.search(text))
    return spelled_out(text, "--value", names) if is_expression else column_text(names.find(text, "--value"))


def _columns_in(*texts: str | None) -> list[str]:
    return [name for text in texts if text for name in parse(text).columns]
