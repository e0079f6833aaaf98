"""The four ways of stating costs. Each is a cost matrix underneath, and so one gain for each row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from edcli.choices import MissingOutcome
from edcli.data.expression import parse
from edcli.data.formula import spelled_out
from edcli.data.spelling import loose
from edcli.data.table import Table
from edcli.errors import UsageError
from edcli.log import Log, quoted

Form = Literal["value", "cost", "label", "matrix"]
CELLS = ("tp", "fp", "fn", "tn")


@dataclass(frozen=True)
class Stated:
    """The cost flags as typed."""

    value: str | None = None
    label: str | None = None
    gamma: str | None = None
    cost: str | None = None
    matrix: tuple[str | None, ...] = (None,) * 4  # In the order of CELLS.
    positive: str | None = None
    weight: str | None = None
    missing_outcome: MissingOutcome = "error"

    def __post_init__(self) -> None:
        cells = [f"--{cell}-cost" for cell, text in zip(CELLS, self.matrix, strict=True) if text is not None]
        forms = ["--gamma"] * (self.gamma is not None) + ["--cost"] * (self.cost is not None) + cells[:1]
        for_labels = [flag for flag in forms if flag != "--gamma"] + ["--positive"] * (self.positive is not None)
        if self.value is not None and (self.label is not None or for_labels):
            forms = ["--value", "--label" if self.label is not None else for_labels[0]]
        if len(forms) > 1:
            raise UsageError(f"{forms[0]} and {forms[1]} belong to two different ways of stating costs. Use one.")
        if for_labels and self.label is None:
            raise UsageError(f"{for_labels[0]} needs --label, the column that says which rows are positive.")

    @property
    def form(self) -> Form:
        if self.label is None:
            return "value"
        return "cost" if self.cost is not None else "label" if self.matrix == (None,) * 4 else "matrix"


@dataclass(frozen=True)
class Costs:
    form: Form
    outcome: str
    gamma: str | None
    cost: str | None
    matrix: tuple[str, ...]  # In the order of CELLS; empty in the other forms.
    positive: str | None
    negative: str | None
    weight: str | None
    missing_outcome: MissingOutcome
    afterwards: tuple[str, ...]  # Columns that are not known when deciding.

    def __post_init__(self) -> None:
        for _, text in self.cells():
            parse(text)
        parse(self.weight or "1")

    def cells(self) -> list[tuple[str, str]]:
        """The flag and the expression behind tp, fp, fn and tn. With a value, that is added to fn and tn."""
        if self.form == "matrix":
            return [(f"--{cell}-cost", text) for cell, text in zip(CELLS, self.matrix, strict=True)]
        if self.form == "cost":
            return [("--cost", text) for text in ("0", self.cost or "", self.cost or "", "0")]
        gamma = self.gamma or ""
        return [("--gamma", text) for text in (gamma, gamma, "1" if self.form == "label" else "0", "0")]

    def is_known(self, text: str) -> bool:
        return not set(parse(text).columns) & set(self.afterwards)

    def known_columns(self) -> list[list[str]]:
        """For each cell, the columns behind it if all are known when deciding."""
        return [parse(text).columns if self.is_known(text) else [] for _, text in self.cells()]

    def same_as(self, other: Costs) -> bool:
        def meaning(costs: Costs) -> list[object]:
            texts = [text for _, text in costs.cells()]
            return [costs.form, loose(costs.outcome), *(parse(text).constant or loose(text) for text in texts)]

        return meaning(self) == meaning(other)

    def at_gamma(self, text: str, table: Table) -> Costs:
        if self.gamma is None:
            raise UsageError("--gamma: this model's costs have no gamma. Fit it again with the new costs.")
        if not self.is_known(self.gamma):
            raise UsageError("--gamma: this model learned its gamma, which was not known when deciding. Fit it again.")
        costs = replace(self, gamma=spelled_out(text, "--gamma", table))
        if not costs.is_known(costs.gamma or ""):
            raise UsageError(f"--gamma {quoted(text)}: it uses a column that is only known afterwards.")
        _check_constants(costs)
        return costs

    def in_words(self) -> str:
        if self.form == "value":
            return f"Acting on a row costs {self.gamma} and earns its {self.outcome}. Not acting earns nothing."
        positive = f"{self.outcome} is {quoted(self.positive) if self.positive else 'positive'}"
        tp, fp, fn, tn = (text for _, text in self.cells())
        if self.form == "label":
            gamma = parse(fp).constant
            tp, fn = "0", f"1 - ({fp})" if gamma is None else f"{1 - gamma:.12g}"
        return (
            f"Where {positive}, acting costs {tp} and not acting costs {fn}. "
            f"Elsewhere, acting costs {fp} and not acting costs {tn}."
        )


def bind(stated: Stated, table: Table, ignored: list[str], log: Log) -> Costs:
    """Find the stated costs' columns in the training table."""

    def spelled(text: str | None, flag: str) -> str | None:
        return None if text is None else spelled_out(text, flag, table)

    form = stated.form
    if stated.label is not None:
        outcome = table.find(stated.label, "--label")
    elif stated.value is not None:
        outcome = table.find(stated.value, "--value")
    else:
        outcome = table.names[-1]
        log.note(f"The value is the last column, {quoted(outcome)}. To choose another, use --value or --label.")
    gamma = spelled(stated.gamma, "--gamma") or {"value": "0", "label": "0.5"}.get(form)
    matrix = [spelled(text, f"--{cell}-cost") or "0" for cell, text in zip(CELLS, stated.matrix, strict=True)]
    cost, weight = spelled(stated.cost, "--cost"), spelled(stated.weight, "--weight")
    outcomes = [outcome, *parse(cost or "0").columns, *parse(weight or "0").columns]
    priced = [name for text in (gamma or "0", *matrix) for name in parse(text).columns]
    afterwards = tuple(dict.fromkeys(outcomes + [name for name in priced if name in ignored]))
    cells = tuple(matrix) if form == "matrix" else ()
    costs = Costs(form, outcome, gamma, cost, cells, stated.positive, None, weight, stated.missing_outcome, afterwards)
    _check_constants(costs)
    return costs


def _check_constants(costs: Costs) -> None:
    gamma, cost, weight = (parse(text).constant if text else None for text in (costs.gamma, costs.cost, costs.weight))
    if costs.form == "label" and gamma is not None and not 0 < gamma < 1:
        raise UsageError(
            f"--gamma {costs.gamma}: with --label it must lie between 0 and 1. "
            "For costs in money, use --fp-cost and --fn-cost."
        )
    for flag, constant in (("--cost", cost), ("--weight", weight)):
        if constant is not None and constant <= 0:
            raise UsageError(f"{flag} {constant:g}: it cannot be negative or zero.")
