"""The costs, said back in plain words."""

from dataclasses import replace

from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix
from edcli.costs.menu import Menu, Treatment
from edcli.costs.names import DEFAULT_ACTION, DEFAULT_OTHERWISE
from edcli.costs.parser import parse
from edcli.words import joined, quoted


def costs_in_words(menu: Menu) -> str:
    if menu.first.form != "value":
        words = _matrix_words(menu)
    elif menu.treatment:
        words = _caused_value_words(menu, menu.treatment)
    else:
        words = _value_words(menu)
    if menu.treatment is None:
        return words
    return (
        f"{words} Only what an action causes counts, against the rows where {menu.treatment.column} is "
        f"{quoted(menu.treatment.control) if menu.treatment.control else 'blank'}."
    )


def _value_words(menu: Menu) -> str:
    sentences = [
        f"{_acting(costs, 'Acting on a row')} costs {costs.gamma} and earns {_value(costs.outcome)}."
        for costs in menu.costs
    ]
    return " ".join([*sentences, f"{_not_acting(menu, 'Not acting')} earns nothing."])


def _caused_value_words(menu: Menu, treatment: Treatment) -> str:
    def own_value(costs: Costs) -> str:
        return "" if costs.outcome == treatment.control_value else f" (and earns {costs.outcome})"

    prices = joined([f"{quoted(costs.action)} costs {costs.gamma}{own_value(costs)}" for costs in menu.costs])
    return f"A row earns {_value(treatment.control_value)}. {prices}."


def _matrix_words(menu: Menu) -> str:
    first, cells = menu.first, [(_acting(costs, "acting"), _cells_as_meant(costs)) for costs in menu.costs]
    idle, idle_cells = _not_acting(menu, "not acting"), cells[0][1]
    if_positive = [f"{action} costs {each.tp}" for action, each in cells] + [f"{idle} costs {idle_cells.fn}"]
    if_negative = [f"{action} costs {each.fp}" for action, each in cells] + [f"{idle} costs {idle_cells.tn}"]
    positive = quoted(first.positive) if first.positive else "positive"
    return f"Where {first.outcome_words} is {positive}, {joined(if_positive)}. Elsewhere, {joined(if_negative)}."


def _cells_as_meant(costs: Costs) -> CostMatrix[str]:
    """Users think of the form "label" as the costs of the two errors."""
    if costs.form != "label":
        return costs.as_matrix()
    gamma = costs.constant_gamma
    return replace(costs.as_matrix(), tp="0", fn=f"1 - ({costs.gamma})" if gamma is None else f"{1 - gamma:.12g}")


def _value(text: str) -> str:
    root = parse(text).root
    return f"its {root.value}" if root.kind == "column" else text


def _acting(costs: Costs, unnamed: str) -> str:
    return unnamed if costs.action == DEFAULT_ACTION else quoted(costs.action)


def _not_acting(menu: Menu, unnamed: str) -> str:
    return unnamed if menu.names.otherwise == DEFAULT_OTHERWISE else quoted(menu.names.otherwise)
