"""Working out each row's prices from the cost expressions, and refusing prices that a model cannot follow."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Self

import numpy as np

from edcli.arrays import Array
from edcli.batches import Accumulator, First, Total
from edcli.costs.expression import column_text, parse
from edcli.costs.spec import (
    CELL_NAMES,
    LARGEST_COST,
    CellValue,
    CostMatrix,
    Costs,
    FixedPrices,
    Prices,
    gain_if_negative,
    gain_if_positive,
)
from edcli.errors import DataError, GateError, UsageError
from edcli.features.kinds import Feature, FeatureKind
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells, any_of
from edcli.io.dates import read_date
from edcli.io.table import ColumnNames, Table
from edcli.log import Log
from edcli.spelling import (
    WORTH_SUGGESTING,
    LevelRule,
    keys_that_match,
    level_key,
    literal_key,
    loose_name,
    nearest_spelling,
)
from edcli.stored import Floats, FloatTable, Stored, require
from edcli.text import counted, joined, mention, quoted

_PLAIN_NUMBER = re.compile(r"\s*[-+]?[\d.]+\s*")
# Text with none of these that does not parse is taken for a mistyped name.
_ARITHMETIC = re.compile(r"[*+^<>=`]")
_DIGITS = re.compile(r"\d+")
_SHORTEST_SLIP = 5
_REMEMBERED_LEVELS = 1_000  # Of a column, from which to suggest a spelling.

# The costs have changed if this share of the rows, and so many, lie outside a range by this much in logarithms.
_CHANGED_SHARE, _LEAST_CHANGED_ROWS, _LEAST_MOVE = 0.3, 5, 0.1
_TAIL_SHARE = 0.005  # At each end, this share of the training rows is left out of the range across the trend.
_FLOOR_SHARE = 0.01  # Of the mean stake.
_ADVICE = "The model has not learned what that changes, so it cannot decide. Fit it again with today's costs"
_TWO_STAGE_ADVICE = f", or with {mention('--method', 'two-stage')}, which follows them"


def bind_expression(text: str, flag: str, table: ColumnNames) -> str:
    """Rewrite what the user typed with the table's own column names. A column's whole name means that column."""
    is_number = _PLAIN_NUMBER.fullmatch(text)
    # Loosely, `a-b` would name the column `ab`. So text that could be arithmetic is first tried as such.
    could_be_arithmetic = "-" in text or "." in text
    if not is_number and (column := table.get(text, loosely=not could_be_arithmetic)) is not None:
        return column_text(column)
    try:
        expression = parse(text, flag)
    except UsageError:
        if (column := table.get(text)) is None:
            raise
        return column_text(column)
    if not is_number and not all(map(table.get, expression.columns)) and (column := table.get(text)):
        return column_text(column)
    if expression.constant is not None and not abs(expression.constant) < LARGEST_COST:
        raise UsageError(
            f"{mention(flag, text)}: that is not a finite number, or is past the limit of {LARGEST_COST:g}."
        )
    try:
        return expression.renamed(lambda name: table.find(name, flag))
    except DataError as error:
        if not expression.has_equality:
            raise
        raise DataError(f"{error.message} In a comparison, text needs quotes, as in region == 'north'.") from None


def column_or_expression(text: str, flag: str, names: ColumnNames) -> str:
    """Do as `bind_expression`, but take a text with no column in it, such as `2025`, for a column's name."""
    try:
        is_expression = bool(parse(text, flag).columns)
    except UsageError:
        is_expression = bool(_ARITHMETIC.search(text))
    return bind_expression(text, flag, names) if is_expression else column_text(names.find(text, flag))


class Formula:
    """An expression that is tied to a table's columns."""

    def __init__(
        self,
        text: str,
        flag: str,
        table: ColumnNames,
        level_rule: LevelRule = level_key,
        stand_ins: Mapping[str, CellValue] | None = None,
        features: Iterable[Feature] = (),
    ) -> None:
        """Look up the expression's columns. `stand_ins` are the values of columns that the table need not have.

        A column that is one of the `features` is read as that reads it, with its unit or its order of day and month.
        """
        self._features = {(table.get(each.name), each.kind): each.replace(offset=0.0) for each in features}
        self._expression, self._flag, self._level_rule = parse(text, flag), flag, level_rule
        self._stand_ins = {name: value for name, value in (stand_ins or {}).items() if table.get(name) is None}
        names = [name for name in self._expression.columns if name not in self._stand_ins]
        self._columns = {name: table.find(name, flag) for name in names}
        self.needs = _needs_of(self._columns, self._expression.text_columns)

    def values(self, cells: Cells, blank: float | None = None) -> Array:
        """Work out values of shape (rows,). A missing number gives NaN, unless `blank` takes its place."""

        def numbers(name: str) -> Array:
            if name in self._stand_ins:
                return np.array(self._stand_ins[name], np.float64)
            values = read(name, "number")
            return values if blank is None else np.where(np.isnan(values), blank, values)

        def dates(name: str) -> Array:
            if name in self._stand_ins:
                return np.array(min(read_date(str(self._stand_ins[name])).values(), default=np.nan))
            return read(name, "date")

        def read(name: str, kind: FeatureKind) -> Array:
            column = self._columns[name]
            if feature := self._features.get((column, kind)):
                return feature.read(cells, column)
            return cells.numbers(column) if kind == "number" else cells.dates(column)

        @cache  # A list after `in` asks for its column once for each item.
        def texts(name: str, level_rule: LevelRule) -> Array:
            if name in self._stand_ins:
                return np.array(level_rule(str(self._stand_ins[name])))
            return _level_keys(cells, self._columns[name], level_rule)

        return np.broadcast_to(self._expression.evaluate(numbers, texts, self._level_rule, dates), cells.rows)

    def finite_values(self, cells: Cells, needed: Array | bool = True, advice: str = "") -> Array:
        """Work out values, with 0 for any that is not usable money. Such a value is a fault where it is `needed`."""
        values = self.values(cells)
        if not self._columns:
            return values
        is_bad = ~is_usable_money(values)

        def reason(row: int) -> str:
            blank = [name for name in sorted(self.needs.numbers) if np.isnan(cells.numbers(name)[row])]
            cause = f": column {quoted(blank[0])} has no value{advice}" if blank else ""
            return f"{mention(self._flag, quoted(self._expression.text))} is not a finite number{cause}"

        cells.fault(is_bad & needed, reason, spares_left_out=True)
        return np.where(is_bad, 0.0, values)


def cell_formulas(
    cells: CostMatrix[str],
    costs: Costs,
    table: ColumnNames,
    level_rule: LevelRule,
    stand_ins: Mapping[str, CellValue] | None = None,
) -> CostMatrix[Formula]:
    """Tie each of `cells`, which are some or all of those of `costs`, to a table."""
    return cells.map_with(costs.cell_flags(), lambda text, flag: Formula(text, flag, table, level_rule, stand_ins))


def is_usable_money(values: Array) -> Array:
    """Return the mask of the values that are neither missing nor too large to work with."""
    return np.asarray(np.abs(values) < LARGEST_COST)


def _needs_of(columns: Mapping[str, str], text_names: Collection[str]) -> ColumnNeeds:
    """Ask for some columns as numbers, except for the `text_names`. `columns` maps each name to the table's."""
    texts = {column for name, column in columns.items() if name in text_names}
    return ColumnNeeds.of(numbers=set(columns.values()) - texts, texts=texts)


def _level_keys(cells: Cells, column: str, level_rule: LevelRule) -> Array:
    distinct = cells.texts(column)
    trained = dict(cells.dialect.yes_no_columns).get(loose_name(column), ())
    respelled = {word: key for key in trained for word in keys_that_match(key, is_yes_or_no=True)}
    return distinct.by_row((respelled.get(key, key) for key in map(level_rule, distinct.texts)), object)


class PriceReader:
    """Reads the costs that are known when deciding. A row whose prices cannot be worked out is faulty."""

    def __init__(
        self, costs: Costs, table: Table, level_rule: LevelRule, stand_ins: Mapping[str, CellValue] | None = None
    ) -> None:
        self._form = costs.form
        self._formulas = cell_formulas(costs.known_cells(), costs, table, level_rule, stand_ins)
        self.needs = ColumnNeeds().union(*(formula.needs for formula in self._formulas))
        self.accumulators: list[Accumulator] = []

    def read(self, cells: Cells, advice: str = "") -> Prices:
        """Read each row's prices. `advice` ends the message about a blank cell."""
        prices = self._formulas.map(lambda formula: formula.finite_values(cells, advice=advice))
        if self._form == "label":
            gamma = prices.tp
            cells.fault(
                (gamma <= 0) | (gamma >= 1),
                lambda row: (
                    f"{mention('--gamma')} is {gamma[row]:g}, but with {mention('--label')} it must lie between 0 and 1"
                ),
                spares_left_out=True,
            )
        return prices

    def report(self, log: Log) -> None:
        """Say nothing, since every row either had its prices or was faulted."""


class LenientPriceReader(PriceReader):
    """A reader for a model that can decide without prices. A missing price is replaced by its mean in training."""

    def __init__(
        self,
        costs: Costs,
        table: Table,
        level_rule: LevelRule,
        stand_ins: Mapping[str, CellValue],
        usual_prices: CostMatrix[float],
    ) -> None:
        super().__init__(costs, table, level_rule, stand_ins)
        self._usual_prices = usual_prices
        self._rows_without = Total(0)
        self.accumulators = [self._rows_without]

    def read(self, cells: Cells, advice: str = "") -> Prices:
        prices = self._formulas.map(lambda formula: formula.values(cells))
        pairs = zip(prices, self._formulas, strict=True)
        are_unusable = [~is_usable_money(price) for price, formula in pairs if formula.needs != ColumnNeeds()]
        if not (rows_without := int(any_of(are_unusable, cells.rows).sum())):
            return prices
        self._rows_without.value += rows_without
        return prices.map_with(self._usual_prices, lambda price, usual: np.where(is_usable_money(price), price, usual))

    def report(self, log: Log) -> None:
        if self._rows_without.value:
            log.note(
                f"On {counted(self._rows_without.value, 'row')} a cost is blank or not finite. "
                "Its mean in training takes its place."
            )


class PriceColumnReader:
    """Reads some of the columns behind the costs, as far as the table has them, as numbers or as levels' keys."""

    def __init__(self, names: Iterable[str], text_columns: set[str], table: Table) -> None:
        self._columns = {name: column for name in names if (column := table.get(name))}
        self._as_text = text_columns
        self.needs = _needs_of(self._columns, text_columns)

    def read(self, cells: Cells) -> dict[str, Array]:
        return {
            name: _level_keys(cells, column, literal_key) if name in self._as_text else cells.numbers(column)
            for name, column in self._columns.items()
        }


# Noticing costs that have changed since training, or that were mistyped.


class FixedPriceFinder:
    """An accumulator that finds the known costs, and the columns behind them, that never vary in training."""

    def __init__(self) -> None:
        self._seen: defaultdict[str, set[CellValue]] = defaultdict(set)  # Two values show that a column varies.

    def add(self, columns: dict[str, Array]) -> None:
        for name, values in columns.items():
            if len(self._seen[name]) < 2:
                distinct = set((values if values.dtype == object else values[~np.isnan(values)]).tolist())
                self._seen[name].update(itertools.islice(distinct, 2))

    def merge(self, later: Self) -> None:
        for name, seen in later._seen.items():
            if len(self._seen[name]) < 2:
                self._seen[name] |= seen

    def result(self, costs: Costs, prices: Prices) -> FixedPrices:
        """Return what never varied among one action's costs, given its prices on the training rows."""
        priced = costs.columns_known_in_any_cell()
        columns = {name: next(iter(seen)) for name, seen in self._seen.items() if len(seen) == 1 and name in priced}
        cells = tuple(name for name, price in zip(CELL_NAMES, prices, strict=True) if not np.ptp(price))
        return FixedPrices(cells, columns)


class FixedPriceWatch:
    """Stops the run when a cost that was the same on every training row has changed, and the model cannot follow it."""

    def __init__(
        self,
        costs: Costs,
        table: Table,
        fixed: FixedPrices,
        usual_prices: CostMatrix[float],
        follows_prices: bool,
        stops: bool,
    ) -> None:
        """Unless it `stops`, it only notes the change. That suits a baseline, which is judged as it stands."""
        self._stops = stops
        # No method follows a column that is only part of a cost that it had to learn.
        self._beside_unknown = costs.columns_beside_unknown()
        self._columns = {
            name: value for name, value in fixed.columns.items() if name in self._beside_unknown or not follows_prices
        }
        self._reader = PriceColumnReader(self._columns, costs.text_columns(), table)
        self.needs = self._reader.needs
        self._absent = [name for name in self._columns if table.get(name) is None]
        self._is_watched = CELL_NAMES.map(lambda name: name in fixed.cells and not follows_prices)
        self._cell_names, self._usual_prices = _cell_names(costs), usual_prices
        self._first_change = First[str]()
        self.accumulators: list[Accumulator] = [self._first_change]

    def look(self, cells: Cells, prices: Prices) -> None:
        columns = self._reader.read(cells)
        if not self._first_change.value:
            self._first_change.offer(next(self._changes(cells, columns, prices), None))
        if self._stops and (change := self._first_change.value):
            raise GateError(f"{change} {_ADVICE}{'' if self._beside_unknown else _TWO_STAGE_ADVICE}.")

    def _changes(self, cells: Cells, columns: dict[str, Array], prices: Prices) -> Iterator[str]:
        """Describe the first changed row of each watched column and cell."""
        watched = [(f"column {quoted(name)}", self._columns[name], values) for name, values in columns.items()]
        cell_facts = zip(self._is_watched, self._cell_names, self._usual_prices, prices, strict=True)
        watched += [(name, usual, price) for is_watched, name, usual, price in cell_facts if is_watched]
        for name, before, values in watched:
            differs = values != before if isinstance(before, str) else np.abs(values - before) > 1e-6 * abs(before)
            if len(rows := np.flatnonzero(differs & ~cells.faulty_so_far())):
                yield (
                    f"{cells.origin.at(cells.lines[rows[0]])}: {name} is {_shown(values[rows[0]])}, "
                    f"but it was {_shown(before)} on every training row."
                )

    def report(self, log: Log) -> None:
        for name in self._absent:
            log.note(
                f"There is no column {quoted(name)}. It is taken to be {_shown(self._columns[name])}, as in training."
            )
        if change := self._first_change.value:
            log.note(f"{change} A model to compare with cannot follow that, and is judged as it decides.")


class StakeRanges(Stored, frozen=True, eq=False):
    """Where the training rows' two known stakes lay, in logarithms: each by itself, and across their common trend.

    Larger accounts move along that trend, and another mix of rows stays within the ranges. A new price does neither.
    """

    floors: Floats  # (2,): added to the stakes without the event and with it, which may be 0.
    directions: FloatTable  # (3, 2)
    low: Floats  # (3,)
    high: Floats  # (3,)

    @staticmethod
    def of(prices: Prices) -> StakeRanges:
        stakes = _known_stakes(prices)
        floors = np.maximum(_FLOOR_SHARE * stakes.mean(axis=1), 1e-300)
        logs = np.log(stakes + floors[:, None])
        across = np.linalg.eigh(np.cov(logs, bias=True))[1][:, 0]
        directions = np.array([[1, 0], [0, 1], across / across[np.abs(across).argmax()]]).round(6)
        positions = directions @ logs
        low, high = positions.min(axis=1), positions.max(axis=1)
        low[-1], high[-1] = np.quantile(positions[-1], [_TAIL_SHARE, 1 - _TAIL_SHARE], method="nearest")
        return StakeRanges(floors, directions, low, high)

    def exclude(self, prices: Prices) -> Array:
        """Return the mask of the rows that lie well outside some range."""
        positions = self.directions @ np.log(_known_stakes(prices) + self.floors[:, None])
        return np.asarray(
            ((positions < self.low[:, None] - _LEAST_MOVE) | (positions > self.high[:, None] + _LEAST_MOVE)).any(axis=0)
        )

    def check(self) -> None:
        shapes = self.floors.shape, self.directions.shape, self.low.shape, self.high.shape
        require(shapes == ((2,), (3, 2), (3,), (3,)) and (self.floors > 0).all(), "the stakes' ranges do not match")


def _known_stakes(prices: Prices) -> Array:
    return np.abs([gain_if_negative(prices), gain_if_positive(prices)])


class StakeWatch:
    """Stops the run when costs that varied in training have left the ranges in which the model has learned them."""

    def __init__(self, costs: Costs, ranges: StakeRanges, is_rule: bool, stops: bool) -> None:
        self._costs, self._ranges, self._is_rule, self._stops = costs, ranges, is_rule, stops
        self._rows, self._changed_rows = Total(0), Total(0)
        self.accumulators: list[Accumulator] = [self._rows, self._changed_rows]

    def look(self, prices: Prices) -> None:
        is_changed = self._ranges.exclude(prices)
        if self._costs.label_fixes_gain and not self._is_rule:  # Other models follow prices that settle the decision.
            is_changed &= gain_if_positive(prices) * gain_if_negative(prices) < 0
        self._rows.value += len(is_changed)
        self._changed_rows.value += int(is_changed.sum())

    def report(self, log: Log) -> None:
        changed, rows = self._changed_rows.value, self._rows.value
        columns = joined(list(map(quoted, self._costs.known_columns())))
        unlike = f"costs from {columns} are unlike those of training, in size or in proportion"
        if self._stops and changed >= max(_LEAST_CHANGED_ROWS, _CHANGED_SHARE * rows):
            raise GateError(f"On {changed / rows:.0%} of the rows, the {unlike}. {_ADVICE}{_TWO_STAGE_ADVICE}.")
        if 0 < changed == rows:  # A row or two may just be unusual.
            log.warn(f"The {unlike}. If the prices or their units have changed, fit again.")


def _cell_names(costs: Costs) -> CostMatrix[str]:
    return costs.cell_flags().map_with(costs.as_matrix(), lambda flag, text: mention(flag, quoted(text)))


def _shown(value: CellValue) -> str:
    return quoted(value) if isinstance(value, str) else f"{value:.7g}"


class LevelWatch:
    """Notices a level, or a number, that an expression names and no row has. A plain typing slip stops the run."""

    def __init__(
        self,
        expressions: Iterable[tuple[str, str]],
        names: ColumnNames,
        known: Iterable[Feature] = (),
        watches_numbers: bool = False,
    ) -> None:
        """Watch pairs of a flag and its text. A level of a `known` feature is no slip, even if no row here has it."""
        self._unseen: dict[tuple[str, str], tuple[str, str]] = {}  # From a column and a key to a flag and a level.
        self._unseen_numbers: dict[tuple[str, float], str] = {}  # From a column and a number to a flag.
        for flag, text in expressions:
            for name, number in parse(text).compared_numbers if watches_numbers else ():
                self._unseen_numbers.setdefault((names.find(name, flag), float(number)), flag)
            for name, level in parse(text).compared_levels:
                if level.strip():
                    self._unseen.setdefault((names.find(name, flag), literal_key(level)), (flag, level))
        self._named = set(self._unseen)
        self._levels: dict[str, dict[str, str]] = {column: {} for column, _ in self._unseen}
        for feature in known:
            if (column := names.get(feature.name)) in self._levels and column:
                self._see(column, feature.levels)

    def look(self, cells: Cells) -> None:
        self._unseen_numbers = {
            (column, number): flag
            for (column, number), flag in self._unseen_numbers.items()
            if number not in cells.numbers(column)
        }
        for column in {column for column, _ in self._unseen}:
            self._see(column, cells.texts(column).texts)

    def _see(self, column: str, texts: Iterable[str]) -> None:
        spellings = {literal_key(text): text.strip() for text in texts}
        for key in spellings:
            self._unseen.pop((column, key), None)
        if len(self._levels[column]) < _REMEMBERED_LEVELS:
            self._levels[column] |= spellings

    def merge(self, later: Self) -> None:
        self._unseen = {key: named for key, named in self._unseen.items() if key in later._unseen}
        self._unseen_numbers = {key: flag for key, flag in self._unseen_numbers.items() if key in later._unseen_numbers}
        for column, spellings in later._levels.items():
            self._see(column, spellings.values())

    def report(self, log: Log) -> None:
        for (column, number), flag in self._unseen_numbers.items():
            log.warn(f"{mention(flag)} names {number:.15g}, but no row has that in column {quoted(column)}.")
        for (column, _), (flag, level) in self._unseen.items():
            if not (levels := self._levels[column]):  # There were no rows.
                continue
            unnamed = [text for key, text in levels.items() if (column, key) not in self._named]
            nearest = nearest_spelling(level, unnamed, WORTH_SUGGESTING)
            hint = f" Did you mean {quoted(nearest)}?" if nearest else ""
            message = f"{mention(flag)} names {quoted(level)}, but no row has that in column {quoted(column)}.{hint}"
            if nearest_spelling(level, (text for text in unnamed if _could_be_meant(text, level))):
                raise UsageError(message)
            log.warn(message)


def _could_be_meant(level: str, typed: str) -> bool:
    """Tell whether a text could be a slip for a level. BB and BBB, male and female, or plan2 and plan3 are not."""
    have_one_start = level[:1].casefold() == typed[:1].casefold()
    return have_one_start and len(level) >= _SHORTEST_SLIP and _DIGITS.findall(level) == _DIGITS.findall(typed)
