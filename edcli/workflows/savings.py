"""The savings of decisions that any classifier made, as `evaluate` counts them."""

from edcli.assess.policies import WHY_NO_SAVINGS, savings
from edcli.costs.flags import CostFlags
from edcli.dataset.outcomes import Outcomes
from edcli.errors import DataError
from edcli.ingest.binding import bind_costs
from edcli.ingest.named_costs import read_named_costs
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import LEVEL_RULE, LEVEL_RULES
from edcli.tables.data_files import Data
from edcli.tables.scan import Scan


def savings_of(is_acted: Array, data: Data, costs: CostFlags, log: Log) -> float:
    """For one action, with a decision for every row of the data."""
    profit = profit_of_all = idle_cost = 0.0
    with data.open_table(log) as table:
        menu = bind_costs(costs, read_named_costs(costs.typed, table), table, (), None, log)
        reader, start = OutcomeReader(menu, table, LEVEL_RULES[LEVEL_RULE]), 0
        for outcomes in Scan(table, reader.needs).blocks(reader.read):
            assert isinstance(outcomes, Outcomes)
            weighted_gain = outcomes.weight * outcomes.gain[0]
            profit += float(weighted_gain[is_acted[start : start + len(outcomes)]].sum())
            profit_of_all += float(weighted_gain.sum())
            idle_cost += float((outcomes.weight * outcomes.idle_cost).sum())
            start += len(outcomes)
    saved = savings(profit, max(profit_of_all, 0.0), idle_cost)
    if saved is None:
        raise DataError(f"There are no savings to measure, as {WHY_NO_SAVINGS}.")
    return saved
