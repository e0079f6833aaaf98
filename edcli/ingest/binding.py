"""Tying the costs that a user states to a table's columns."""

from collections.abc import Collection
from dataclasses import replace

from edcli.costs.flags import CostFlags
from edcli.costs.forms import Costs
from edcli.costs.matrix import MATRIX_FLAGS
from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.ingest.formula import spelled_out
from edcli.log import Log
from edcli.tables.table import Table
from edcli.words import quoted

_DEFAULT_GAMMAS = {"value": "0", "label": "0.5"}


def bind_costs(flags: CostFlags, table: Table, ignored: Collection[str], log: Log) -> Costs:
    """For training. A priced column that is `ignored` counts as known only afterwards."""

    def spelled(text: str | None, flag: str) -> str | None:
        return None if text is None else spelled_out(text, flag, table)

    outcome = _outcome_column(flags, table, log)
    gamma = spelled(flags.gamma, "--gamma") or _DEFAULT_GAMMAS.get(flags.form)
    matrix = flags.matrix.map_with(MATRIX_FLAGS, lambda text, flag: spelled(text, flag) or "0")
    error_cost, weight = spelled(flags.cost, "--cost"), spelled(flags.weight, "--weight")
    ignored_prices = [name for name in _columns_in(gamma, *matrix) if name in ignored]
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
        known_afterwards=tuple(dict.fromkeys([outcome, *_columns_in(error_cost, weight), *ignored_prices])),
    )
    costs.check_constants()
    return costs


def with_new_gamma(costs: Costs, text: str, table: Table) -> Costs:
    """For deciding at another price than the model was fitted at."""
    if costs.gamma is None:
        raise UsageError("--gamma: this model's costs have no gamma. Fit it again with the new costs.")
    if not costs.is_known(costs.gamma):
        raise UsageError("--gamma: this model learned its gamma, which was not known when deciding. Fit it again.")
    gamma = spelled_out(text, "--gamma", table)
    if not costs.is_known(gamma):
        raise UsageError(f"--gamma {quoted(text)}: it uses a column that is only known afterwards.")
    new_costs = replace(costs, gamma=gamma)
    new_costs.check_constants()
    return new_costs


def _outcome_column(flags: CostFlags, table: Table, log: Log) -> str:
    if flags.label is not None:
        return table.find(flags.label, "--label")
    if flags.value is not None:
        return table.find(flags.value, "--value")
    last = table.find(table.last_column, "the value")
    log.note(f"The value is the last column, {quoted(last)}. To choose another, use --value or --label.")
    return last


def _columns_in(*texts: str | None) -> list[str]:
    return [name for text in texts if text for name in parse(text).columns]
