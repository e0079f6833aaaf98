"""What a model stores of its costs: the cost matrix, each action's `Costs`, and the `ActionSet` that holds them all."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, TypeVar

import numpy as np
from msgspec import field

from edcli.arrays import Array, constant_rows
from edcli.costs.expression import parse
from edcli.errors import UsageError
from edcli.options import MissingOutcome
from edcli.spelling import YES_NO, level_key
from edcli.stored import Stored, require
from edcli.text import joined, mention, quoted

LARGEST_COST = 1e100
MOST_ACTIONS = 20
DEFAULT_ACTION, DEFAULT_OTHERWISE = "act", "none"
# This stands for not acting in an array of actions, which are numbered from 0.
NO_ACTION = -1
# The levels of a treatment that need no --control.
CONTROL_KEYS = frozenset(
    {no for _, no in YES_NO if no != "-1"}
    | {"none", "nothing", "control", "ctrl", "holdout", "untreated", "placebo", "no treatment"}
)
_NOT_VERBS = CONTROL_KEYS | {yes for yes, _ in YES_NO} | {"treated", "treatment", "test"}
PROPENSITY_MEANING = "It is the chance that the row was given the action that it got, or was a control if it was one"

# The four ways of stating costs. Each is a cost matrix underneath, and so gives one gain for each row.
CostForm = Literal["value", "cost", "label", "matrix"]
CellName = Literal["tp", "fp", "fn", "tn"]
# A column's number, or its text where an expression compares it with text.
CellValue = float | str
T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Arithmetic(Protocol):
    """Whatever can be added and multiplied, so that one formula serves numbers, arrays, contributions and SQL."""

    def __add__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __rsub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...


Money = TypeVar("Money", bound=Arithmetic)


class CostMatrix(Stored, Generic[T], frozen=True):
    """A value for each outcome and decision, such as an expression, each row's price, or a flag's name."""

    tp: T  # Acting on a positive row.
    fp: T  # Acting on a negative row.
    fn: T  # Not acting on a positive row.
    tn: T  # Not acting on a negative row.

    @staticmethod
    def filled(value: U) -> CostMatrix[U]:
        return CostMatrix(value, value, value, value)

    def __iter__(self) -> Iterator[T]:
        return iter((self.tp, self.fp, self.fn, self.tn))

    def map(self, change: Callable[[T], U]) -> CostMatrix[U]:
        return CostMatrix(*map(change, self))

    def map_with(self, other: CostMatrix[Any], combine: Callable[[T, Any], U]) -> CostMatrix[U]:
        """Combine each cell with the same cell of another matrix."""
        return CostMatrix(*map(combine, self, other))


# What each cell costs on each row, of shape (rows,). It is 0 where the cost is not known when deciding.
Prices = CostMatrix[Array]
CELL_NAMES: CostMatrix[CellName] = CostMatrix("tp", "fp", "fn", "tn")
MATRIX_FLAGS = CostMatrix(tp="--tp-cost", fp="--fp-cost", fn="--fn-cost", tn="--tn-cost")


def gain_if_positive(prices: CostMatrix[Money]) -> Money:
    """Work out what acting saves, against not acting, on a positive row."""
    gain: Money = prices.fn - prices.tp
    return gain


def gain_if_negative(prices: CostMatrix[Money]) -> Money:
    """Work out what acting saves, against not acting, on a negative row."""
    gain: Money = prices.tn - prices.fp
    return gain


def outlays(tp_cost: Array, fp_cost: Array) -> tuple[Array, Array]:
    """Work out what acting pays out on a positive row, and on a negative one.

    A cost below 0 has an income set against it, as in a letter that costs 1 and sells 20. The other cost then stands
    for what is paid out, since a budget cannot spend the income.
    """
    either = np.maximum(np.maximum(tp_cost, fp_cost), 0)
    return np.where(tp_cost < 0, either, tp_cost), np.where(fp_cost < 0, either, fp_cost)


def no_prices(rows: int) -> Prices:
    """Make prices of 0 for some rows."""
    return CostMatrix.filled(constant_rows(0.0, rows))


def constant_prices(prices: CostMatrix[float], rows: int) -> Prices:
    return prices.map(lambda price: constant_rows(price, rows))


class Costs(Stored, frozen=True, omit_defaults=True):
    """One action's costs, against not acting. The texts are expressions, in the training table's own column names."""

    form: CostForm
    outcome: str  # The value, or the column of the label.
    gamma: str | None  # In the forms "value" and "label".
    error_cost: str | None = field(name="cost")  # In the form "cost".
    matrix: CostMatrix[str] | None  # In the form "matrix".
    positive: str | None
    negative: str | None  # None if there were several.
    weight: str | None
    missing_outcome: MissingOutcome
    known_afterwards: tuple[str, ...]  # The columns that are not known when deciding.
    more_positive: tuple[str, ...] = ()  # Any further labels of --positive.
    # The file has these two elsewhere. They are reset before saving, and so left out as defaults.
    action: str = DEFAULT_ACTION
    is_incremental: bool = False  # If so, acting may change the outcome, and only that uplift counts.

    @property
    def outcome_columns(self) -> list[str]:
        return parse(self.outcome).columns

    @property
    def outcome_words(self) -> str:
        """The outcome as a message names it. A single column has no backticks."""
        root = parse(self.outcome).root
        return root.value if root.kind == "column" else self.outcome

    @property
    def event_words(self) -> str:
        """The event as a clause, such as `amount is above 0`."""
        return f"{self.outcome_words} is {'above 0' if self.form == 'value' else self.positive_words}"

    @property
    def positive_words(self) -> str:
        return " or ".join(map(quoted, (self.positive or "positive", *self.more_positive)))

    def as_matrix(self) -> CostMatrix[str]:
        """Return the expression behind each cell. In the form "value", not acting also costs the row's value."""
        if self.matrix is not None:
            return self.matrix
        if self.error_cost is not None:
            return CostMatrix(tp="0", fp=self.error_cost, fn=self.error_cost, tn="0")
        gamma = self.gamma or "0"
        return CostMatrix(tp=gamma, fp=gamma, fn="1" if self.form == "label" else "0", tn="0")

    def cell_flags(self) -> CostMatrix[str]:
        """Return the flag that a message about each cell names."""
        if self.form == "matrix":
            return MATRIX_FLAGS
        return CostMatrix.filled("--cost" if self.form == "cost" else "--gamma")

    def overridable(self) -> dict[str, str]:
        """Return, by flag, the expressions that might be overridden in a fitted model."""
        if self.matrix is not None:
            return dict(zip(MATRIX_FLAGS, self.matrix, strict=True))
        return {} if self.gamma is None else {"--gamma": self.gamma}

    def expressions(self) -> list[tuple[str, str]]:
        """List every expression, as a pair of its flag and its text."""
        cells = zip(self.cell_flags(), self.as_matrix(), strict=True)
        return [("--value", self.outcome), *cells, ("--weight", self.weight or "1")]

    @property
    def has_acting_price(self) -> bool:
        """Whether acting has a price, so that there is a spend."""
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
        """Tell whether an expression can be worked out when deciding."""
        return set(parse(text).columns).isdisjoint(self.known_afterwards)

    @property
    def label_fixes_gain(self) -> bool:
        """Whether each row has just two outcomes, both known when deciding."""
        return self.form != "value" and not self.is_incremental and all(map(self.is_known, self.as_matrix()))

    def known_cells(self) -> CostMatrix[str]:
        """Return the matrix with 0 in each cell that is not known when deciding."""
        return self.as_matrix().map(lambda text: text if self.is_known(text) else "0")

    def unknown_cells(self) -> CostMatrix[str]:
        """Return the matrix with 0 in each cell that is known when deciding."""
        return self.as_matrix().map(lambda text: "0" if self.is_known(text) else text)

    def price_columns(self) -> CostMatrix[list[str]]:
        """List the columns behind each cell that is known when deciding. The other cells have none."""
        return self.known_cells().map(lambda text: parse(text).columns)

    def known_columns(self) -> list[str]:
        """List the columns behind the cells that are known when deciding."""
        return _distinct(name for names in self.price_columns() for name in names)

    def columns_beside_unknown(self) -> list[str]:
        """List the columns that are known when deciding, in cells that are not: `rate` in `rate * loss`."""
        names = (name for text in self.unknown_cells() for name in parse(text).columns)
        return _distinct(name for name in names if name not in self.known_afterwards)

    def columns_known_in_any_cell(self) -> list[str]:
        return self.known_columns() + self.columns_beside_unknown()

    def text_columns(self) -> set[str]:
        """Collect the columns that a cost compares with quoted text."""
        return {name for text in self.as_matrix() for name in parse(text).text_columns}

    def has_weights_in(self, find_column: Callable[[str], str | None]) -> bool:
        """Tell whether the weight uses columns, and `find_column` finds them all."""
        columns = parse(self.weight or "1").columns
        return bool(columns) and all(map(find_column, columns))

    def same_as(self, other: Costs) -> bool:
        """Tell whether other costs have the same outcome and cells, however they are spelled."""
        return self._meaning() == other._meaning()

    def spends_as(self, other: Costs) -> bool:
        """Tell whether acting has the same prices under other costs."""
        ours, theirs = (costs.as_matrix().map(lambda text: parse(text).meaning) for costs in (self, other))
        return (ours.tp, ours.fp) == (theirs.tp, theirs.fp)

    def _meaning(self) -> tuple[object, ...]:
        positive = level_key(self.positive or "1")
        is_yes = any(positive == yes for yes, _ in YES_NO)
        labels = {"1" if is_yes else positive, *map(level_key, self.more_positive)}
        cells = (parse(text).meaning for text in self.as_matrix())
        return self.form, self.is_incremental, parse(self.outcome).meaning, labels, *cells

    def check_constants(self) -> None:
        """Refuse what is wrong on every row. Costs that use columns are checked as the rows are read."""
        gamma = self.constant_gamma
        if self.form == "label" and gamma is not None and not 0 < gamma < 1:
            raise UsageError(
                f"{mention('--gamma', self.gamma)}: with {mention('--label')} it must lie between 0 and 1. For costs "
                f"in money, use {mention('--fp-cost')} and {mention('--fn-cost')}."
            )
        for flag, text in (("--cost", self.error_cost), ("--weight", self.weight)):
            constant = parse(text).constant if text else None
            if constant is not None and constant <= 0:
                raise UsageError(f"{mention(flag, format(constant, 'g'))}: it cannot be negative or zero.")

    def check(self) -> None:
        """Refuse loaded costs whose parts disagree."""
        is_given = (self.gamma is not None, self.error_cost is not None, self.matrix is not None)
        is_needed = (self.form in ("value", "label"), self.form == "cost", self.form == "matrix")
        require(is_given == is_needed, "the costs do not match their form")
        for _, text in self.expressions():
            constant = parse(text).constant
            require(constant is None or math.isfinite(constant), "a cost is not finite")
        self.check_constants()
        is_one_column = self.outcome_columns == [self.outcome_words]
        require(is_one_column or (self.form == "value" and bool(self.outcome_columns)), "the outcome is no column")
        require(self.positive is None or self.positive != self.negative, "the two labels are the same")


class FixedPrices(Stored, frozen=True):
    """The known costs that were the same on every training row, so that no model could learn what they do."""

    cells: tuple[CellName, ...]
    columns: dict[str, CellValue]  # The columns behind the costs that had only one value.


class Treatment(Stored, frozen=True):
    """The column that says what was done to each row. Its other levels are the actions' names."""

    column: str
    control: str | None  # The level of not acting; "" for a blank. None until a training file has shown it.
    control_value: str  # The outcome's expression on the control rows.
    propensity: str | None
    time_is_a_number: bool = False  # How to read the --time column, which the forecasts allow for.
    caveats: tuple[str, ...] = ()  # What the training file could not show.


@dataclass(frozen=True)
class ActionSet:
    """The actions that a model chooses among, each with its costs."""

    costs: tuple[Costs, ...]  # One for each action.
    otherwise: str | None = None  # The name of not acting. None where nothing has a name.
    treatment: Treatment | None = None

    def __len__(self) -> int:
        return len(self.costs)

    @property
    def first(self) -> Costs:
        """The first action's costs, for what all share: the form, labels, weight and costs of not acting."""
        return self.costs[0]

    @cached_property
    def names(self) -> ActionNames:
        actions = tuple(costs.action for costs in self.costs)
        return ActionNames(actions, self.otherwise or DEFAULT_OTHERWISE, are_given=self.otherwise is not None)

    @property
    def outcomes(self) -> list[str]:
        """The distinct expressions of the outcome: the label, or each value."""
        of_control = [self.treatment.control_value] if self.treatment else []
        return _distinct([*of_control, *(costs.outcome for costs in self.costs)])

    @property
    def outcome_columns(self) -> list[str]:
        return _distinct(name for text in self.outcomes for name in parse(text).columns)

    @property
    def event_words(self) -> str:
        return self.first.event_words if len(self.outcomes) == 1 else "the action's value is above 0"

    def known_columns(self) -> list[str]:
        return _distinct(name for costs in self.costs for name in costs.known_columns())

    def expressions(self) -> list[tuple[str, str]]:
        """List every distinct pair of a flag and its expression."""
        pairs = [pair for costs in self.costs for pair in costs.expressions()]
        if self.treatment:
            pairs += [("--value", self.treatment.control_value), ("--propensity", self.treatment.propensity or "1")]
        return _distinct(pairs)

    @property
    def has_acting_price(self) -> bool:
        """Whether any action has a price, so that there is a spend. An action with no price then spends 0."""
        return any(costs.has_acting_price for costs in self.costs)

    @property
    def spend_depends_on_event(self) -> bool:
        return any(costs.spend_depends_on_event for costs in self.costs)

    def with_costs(self, costs: Iterable[Costs]) -> ActionSet:
        return replace(self, costs=tuple(costs))

    def with_caveats(self, caveats: Iterable[str]) -> ActionSet:
        return replace(self, treatment=self.treatment and self.treatment.replace(caveats=tuple(caveats)))

    def with_missing_outcome(self, missing_outcome: MissingOutcome | None) -> ActionSet:
        """Set how rows with no outcome are treated. None keeps the present setting."""
        policy = missing_outcome or self.first.missing_outcome
        return self.with_costs(costs.replace(missing_outcome=policy) for costs in self.costs)

    def with_labels(self, positive: str | None, negative: str | None) -> ActionSet:
        return self.with_costs(costs.replace(positive=positive, negative=negative) for costs in self.costs)

    def check(self) -> None:
        """Refuse loaded actions that disagree with each other."""
        names, first = self.names, self.first
        keys = {level_key(name) for name in (*names.actions, names.otherwise)}
        require(
            len(keys) == len(self) + 1 and (names.are_given or len(self) == 1),
            "the actions' names do not tell them apart",
        )
        for costs in self.costs:
            costs.check()
            acting_cells = (
                costs.matrix and first.matrix and costs.matrix.replace(tp=first.matrix.tp, fp=first.matrix.fp)
            )
            outcome = first.outcome if costs.form == "value" else costs.outcome
            as_first = costs.replace(action=first.action, outcome=outcome, gamma=first.gamma, matrix=acting_cells)
            require(as_first == first, "the actions disagree on what they share")
        if treatment := self.treatment:
            require(names.are_given and first.form in ("value", "matrix"), "the costs do not suit a treatment")
            require(treatment.control is not None, "the treatment has no control")
            require(parse(treatment.control_value).columns, "the control's outcome is no column")
            require(first.form == "value" or treatment.control_value == first.outcome, "the control has another label")
            constant = parse(treatment.propensity).constant if treatment.propensity else None
            require(constant is None or 0 < constant < 1, "the propensity is out of range")


def _distinct(items: Iterable[U]) -> list[U]:
    return list(dict.fromkeys(items))


@dataclass(frozen=True)
class ActionNames:
    """What the actions, and not acting, are called."""

    actions: tuple[str, ...] = (DEFAULT_ACTION,)
    otherwise: str = DEFAULT_OTHERWISE  # The name of not acting.
    are_given: bool = False  # If not, no output shows them.

    def index_of(self, name: str) -> int | None:
        """Find an action by any spelling of its name. Actions that were given no names cannot be found."""
        keys = list(map(level_key, self.actions))
        return keys.index(level_key(name)) if self.are_given and level_key(name) in keys else None

    def for_all(self, action: int) -> str:
        """Name the policy that takes one action, or NO_ACTION, on every row, such as `refuse all`."""
        if action != NO_ACTION:
            name = self.actions[action]
            return "act on all" if name == DEFAULT_ACTION else f"{name} all" if _is_verb(name) else f"{name} for all"
        if _is_verb(self.otherwise):
            return f"{self.otherwise} all"
        if level_key(self.otherwise) not in CONTROL_KEYS:
            return f"{self.otherwise} for all"
        has_one_verb = len(self.actions) == 1 and self.actions[0] != DEFAULT_ACTION and _is_verb(self.actions[0])
        return f"{self.actions[0]} none" if has_one_verb else "act on none"


def _is_verb(name: str) -> bool:
    """Tell whether an action's name can pass for a verb."""
    return name.isalpha() and len(name) > 1 and level_key(name) not in _NOT_VERBS


# The costs in plain words.


def costs_in_words(action_set: ActionSet) -> str:
    """Say the costs back to the user in plain sentences."""
    if action_set.first.form != "value":
        words = _matrix_words(action_set)
    elif action_set.treatment:
        words = _uplift_words(action_set, action_set.treatment)
    else:
        words = _value_words(action_set)
    if action_set.treatment is None:
        return words
    return (
        f"{words} Only what an action causes counts, against the rows where {action_set.treatment.column} is "
        f"{quoted(action_set.treatment.control) if action_set.treatment.control else 'blank'}."
    )


def _value_words(action_set: ActionSet) -> str:
    sentences = [
        f"{_acting(costs, 'Acting on a row')} costs {costs.gamma} and earns {_value(costs.outcome)}."
        for costs in action_set.costs
    ]
    return " ".join([*sentences, f"{_not_acting(action_set, 'Not acting')} earns nothing."])


def _uplift_words(action_set: ActionSet, treatment: Treatment) -> str:
    def other_value(costs: Costs) -> str:
        return "" if costs.outcome == treatment.control_value else f" (and earns {costs.outcome})"

    prices = joined([f"{quoted(costs.action)} costs {costs.gamma}{other_value(costs)}" for costs in action_set.costs])
    return f"A row earns {_value(treatment.control_value)}. {prices}."


def _matrix_words(action_set: ActionSet) -> str:
    first, cells = action_set.first, [(_acting(costs, "acting"), _cells_as_meant(costs)) for costs in action_set.costs]
    idle, idle_cells = _not_acting(action_set, "not acting"), cells[0][1]
    if_positive = [f"{action} costs {matrix.tp}" for action, matrix in cells] + [f"{idle} costs {idle_cells.fn}"]
    if_negative = [f"{action} costs {matrix.fp}" for action, matrix in cells] + [f"{idle} costs {idle_cells.tn}"]
    positive = first.positive_words if first.positive else "positive"
    return f"Where {first.outcome_words} is {positive}, {joined(if_positive)}. Elsewhere, {joined(if_negative)}."


def _cells_as_meant(costs: Costs) -> CostMatrix[str]:
    """Return the matrix as users think of it. To them, the form "label" is the costs of the two errors."""
    if costs.form != "label":
        return costs.as_matrix()
    gamma = costs.constant_gamma
    return costs.as_matrix().replace(tp="0", fn=f"1 - ({costs.gamma})" if gamma is None else f"{1 - gamma:.12g}")


def _value(text: str) -> str:
    root = parse(text).root
    return f"its {root.value}" if root.kind == "column" else text


def _acting(costs: Costs, unnamed: str) -> str:
    return unnamed if costs.action == DEFAULT_ACTION else quoted(costs.action)


def _not_acting(action_set: ActionSet, unnamed: str) -> str:
    return unnamed if action_set.names.otherwise == DEFAULT_OTHERWISE else quoted(action_set.names.otherwise)
