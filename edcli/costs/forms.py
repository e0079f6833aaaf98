"""The four ways of stating costs. Each is a cost matrix underneath, and so one gain for each row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from edcli.choices import MissingOutcome
from edcli.costs.matrix import MATRIX_FLAGS, CostMatrix
from edcli.costs.names import DEFAULT_ACTION
from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.spelling import YES_NO, level_key
from edcli.words import quoted

CostForm = Literal["value", "cost", "label", "matrix"]


@dataclass(frozen=True)
class Costs:
    """One action's costs, against not acting. The texts are expressions, in the training table's own column names."""

    form: CostForm
    outcome: str  # The value, or the column of the label.
    gamma: str | None  # In the forms "value" and "label".
    error_cost: str | None  # In the form "cost".
    matrix: CostMatrix[str] | None  # In the form "matrix".
    positive: str | None
    negative: str | None
    weight: str | None
    missing_outcome: MissingOutcome
    known_afterwards: tuple[str, ...]  # The columns that are not known when deciding.
    action: str = DEFAULT_ACTION
    is_caused: bool = False  # Then acting may change the outcome, and only that change counts.

    @property
    def outcome_columns(self) -> list[str]:
        return parse(self.outcome).columns

    @property
    def outcome_words(self) -> str:
        """A single column goes by its own name, with no backticks."""
        root = parse(self.outcome).root
        return root.value if root.kind == "column" else self.outcome

    @property
    def event_words(self) -> str:
        state = "above 0" if self.form == "value" else quoted(self.positive or "positive")
        return f"{self.outcome_words} is {state}"

    def as_matrix(self) -> CostMatrix[str]:
        """The expression behind each cell. In the form "value", not acting also costs the row's value."""
        if self.matrix is not None:
            return self.matrix
        if self.error_cost is not None:
            return CostMatrix(tp="0", fp=self.error_cost, fn=self.error_cost, tn="0")
        gamma = self.gamma or "0"
        return CostMatrix(tp=gamma, fp=gamma, fn="1" if self.form == "label" else "0", tn="0")

    def cell_flags(self) -> CostMatrix[str]:
        """The flag that a message about each cell names."""
        if self.form == "matrix":
            return MATRIX_FLAGS
        return CostMatrix.filled("--cost" if self.form == "cost" else "--gamma")

    def restatable(self) -> dict[str, str]:
        """The expressions that a fitted model might take anew, by flag."""
        if self.matrix is not None:
            return dict(zip(MATRIX_FLAGS, self.matrix, strict=True))
        return {} if self.gamma is None else {"--gamma": self.gamma}

    def expressions(self) -> list[tuple[str, str]]:
        """Each with its flag."""
        cells = zip(self.cell_flags(), self.as_matrix(), strict=True)
        return [("--value", self.outcome), *cells, ("--weight", self.weight or "1")]

    @property
    def prices_acting(self) -> bool:
        """Whether there is such a thing as a spend."""
        cells = self.as_matrix()
        return self.form != "cost" and not parse(cells.tp).constant == parse(cells.fp).constant == 0

    @property
    def knows_spend(self) -> bool:
        """Whether the prices of acting are known when deciding."""
        cells = self.as_matrix()
        return self.is_known(cells.tp) and self.is_known(cells.fp)

    @property
    def spend_depends_on_event(self) -> bool:
        cells = self.as_matrix()
        return cells.tp != cells.fp

    @property
    def constant_gamma(self) -> float | None:
        """Gamma, if it is the same for every row, and 0 in a form that has none."""
        return parse(self.gamma or "0").constant

    def is_known(self, text: str) -> bool:
        """Whether an expression can be worked out when deciding."""
        return set(parse(text).columns).isdisjoint(self.known_afterwards)

    @property
    def label_fixes_gain(self) -> bool:
        """Whether each row has just two outcomes, both known when deciding."""
        return self.form != "value" and not self.is_caused and all(map(self.is_known, self.as_matrix()))

    def known_cells(self) -> CostMatrix[str]:
        """With 0 for each that is not known when deciding."""
        return self.as_matrix().map(lambda text: text if self.is_known(text) else "0")

    def unknown_cells(self) -> CostMatrix[str]:
        return self.as_matrix().map(lambda text: "0" if self.is_known(text) else text)

    def price_columns(self) -> CostMatrix[list[str]]:
        """For each cell, the columns behind it if all are known when deciding."""
        return self.known_cells().map(lambda text: parse(text).columns)

    def known_columns(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.price_columns() for name in names))

    def columns_beside_unknown(self) -> list[str]:
        """Those that are known when deciding, in a cell that is not: `rate` in `rate * loss`."""
        names = (name for text in self.unknown_cells() for name in parse(text).columns)
        return [name for name in dict.fromkeys(names) if name not in self.known_afterwards]

    def columns_known_in_any_cell(self) -> list[str]:
        return self.known_columns() + self.columns_beside_unknown()

    def text_columns(self) -> set[str]:
        """Those that a cost compares with quoted text."""
        return {name for text in self.as_matrix() for name in parse(text).text_columns}

    def has_weights_in(self, find_column: Callable[[str], str | None]) -> bool:
        columns = parse(self.weight or "1").columns
        return bool(columns) and all(map(find_column, columns))

    def same_as(self, other: Costs) -> bool:
        return self._meaning() == other._meaning()

    def spends_as(self, other: Costs) -> bool:
        """Whether acting has the same prices."""
        ours, theirs = (costs.as_matrix().map(lambda text: parse(text).meaning) for costs in (self, other))
        return (ours.tp, ours.fp) == (theirs.tp, theirs.fp)

    def _meaning(self) -> tuple[object, ...]:
        positive = level_key(self.positive or "1")
        is_yes = any(positive == yes for yes, _ in YES_NO)
        cells = (parse(text).meaning for text in self.as_matrix())
        return self.form, self.is_caused, parse(self.outcome).meaning, "1" if is_yes else positive, *cells

    def check_constants(self) -> None:
        """Refuse what is wrong on every row. Costs that use columns are checked as the rows are read."""
        gamma = self.constant_gamma
        if self.form == "label" and gamma is not None and not 0 < gamma < 1:
            raise UsageError(
                f"--gamma {self.gamma}: with --label it must lie between 0 and 1. "
                "For costs in money, use --fp-cost and --fn-cost."
            )
        for flag, text in (("--cost", self.error_cost), ("--weight", self.weight)):
            constant = parse(text).constant if text else None
            if constant is not None and constant <= 0:
                raise UsageError(f"{flag} {constant:g}: it cannot be negative or zero.")
