"""Each row's gain and weight, read from its cells under the stated costs."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from edcli.data.cells import Cells, distinct
from edcli.data.costs import Costs
from edcli.data.formula import Formula
from edcli.data.spelling import YES_NO, level
from edcli.data.table import Table
from edcli.errors import DataError
from edcli.log import Log, quoted
from edcli.numerics.arrays import Array

# tp, fp, fn and tn where they are known when deciding, and 0 where they are not.
Prices = tuple[Array, ...]


@dataclass(frozen=True)
class Outcomes:
    gain: Array
    weight: Array
    idle_cost: Array  # What the row costs if it is not acted on.
    event: Array  # The label is positive, or the value is above 0.
    present: Array  # False for the rows that --missing-outcome drops.


class PriceReader:
    """The costs that are known when deciding."""

    def __init__(self, costs: Costs, table: Table) -> None:
        self._costs = costs
        self._cells = [Formula(text if costs.is_known(text) else "0", flag, table) for flag, text in costs.cells()]
        self.numbers = {name for formula in self._cells for name in formula.numbers}
        self.texts = {name for formula in self._cells for name in formula.texts}

    def read(self, cells: Cells, where: Array | bool = True, advice: str = "") -> Prices:
        prices = tuple(_finite(formula, cells, where, advice) for formula in self._cells)
        if self._costs.form == "label":
            outside = ((prices[0] <= 0) | (prices[0] >= 1)) & where
            cells.fault(
                outside, lambda row: f"--gamma is {prices[0][row]:g}, but with --label it must lie between 0 and 1"
            )
        return prices


def _finite(formula: Formula, cells: Cells, where: Array | bool, advice: str = "") -> Array:
    values = formula.values(cells)
    if not formula.expression.columns:
        return values
    bad = ~(np.abs(values) < 1e100)

    def reason(row: int) -> str:
        blank = [name for name in sorted(formula.numbers) if np.isnan(cells.numbers(name)[row])]
        cause = f": column {quoted(blank[0])} has no value{advice}" if blank else ""
        return f"{formula.flag} {quoted(formula.expression.text)} is not a finite number{cause}"

    cells.fault(bad & where, reason)
    return np.where(bad, 0.0, values)


class OutcomeReader:
    def __init__(self, costs: Costs, table: Table) -> None:
        self._costs = costs
        self._column = table.find(costs.outcome, "--value" if costs.form == "value" else "--label")
        self._cells = [Formula(text, flag, table) for flag, text in costs.cells()]
        self._weight = Formula(costs.weight or "1", "--weight", table)
        self.numbers = {name for formula in (*self._cells, self._weight) for name in formula.numbers}
        self.texts = {name for formula in (*self._cells, self._weight) for name in formula.texts}
        (self.numbers if costs.form == "value" else self.texts).add(self._column)
        # Labels that need no --positive may be spelled another way in each file.
        self._is_named = costs.positive is not None and not any(
            level(costs.positive) == yes and level(costs.negative or no) == no for yes, no in YES_NO
        )
        self.positive, self.negative = (costs.positive, costs.negative) if self._is_named else (None, None)
        self._missing = 0

    def read(self, cells: Cells) -> Outcomes:
        costs = self._costs
        value = cells.numbers(self._column) if costs.form == "value" else self._labels(cells)
        missing = np.isnan(value) & ~cells.faulty()
        self._missing += int(missing.sum())
        if costs.missing_outcome == "error":
            advice = (
                "Use --missing-outcome zero if that means 0 or no, or --missing-outcome drop to leave such rows out"
            )
            cells.fault(missing, lambda _: f"column {quoted(self._column)} has no value. {advice}")
        present = ~missing if costs.missing_outcome == "drop" else np.ones(cells.rows, bool)
        value = np.nan_to_num(value)
        event = value > 0
        sides = (event, ~event) * 2
        tp, fp, fn, tn = (_finite(cell, cells, side & present) for cell, side in zip(self._cells, sides, strict=True))
        idle = np.where(event, fn, tn) + (value if costs.form == "value" else 0)
        gain = idle - np.where(event, tp, fp)
        if costs.form == "cost":
            cells.fault((fn < 0) & present, lambda row: f"--cost is {fn[row]:g}, and it cannot be negative")
        if costs.form == "label":
            idle = np.maximum(gain, 0)
        weight = _finite(self._weight, cells, present)
        cells.fault((weight < 0) & present, lambda row: f"--weight is {weight[row]:g}, and it cannot be negative")
        return Outcomes(gain, weight, idle, event, present)

    def report(self, log: Log) -> None:
        if self._missing and self._costs.missing_outcome != "error":
            fate = "are left out" if self._costs.missing_outcome == "drop" else "count as 0"
            log.note(f"Rows with no {quoted(self._column)} {fate}: {self._missing:,}.")

    def _labels(self, cells: Cells) -> Array:
        texts, position = distinct(cells.columns[self._column])
        if self.positive is None or self.negative is None:
            self._learn(cells)
        meaning = {level(text): value for text, value in ((self.negative, 0.0), (self.positive, 1.0)) if text}
        keys = [level(text) for text in texts]

        def reason(row: int) -> str:
            start = f"the label column {quoted(self._column)} holds {cells.text(self._column, row)}"
            if self.positive and self.negative:
                return f"{start}, which is neither {quoted(self.positive)} nor {quoted(self.negative)}"
            return f"{start} beside {quoted(self.positive or self.negative or '')}"

        cells.fault(np.array([bool(key) and key not in meaning for key in keys], bool)[position], reason)
        return np.asarray(np.array([meaning.get(key, np.nan) for key in keys])[position])

    def _learn(self, cells: Cells) -> None:
        """The two labels are the commonest values, so that a stray one is the one reported."""
        counts: Counter[str] = Counter()
        spelling = {}
        for column in (cells.columns[self._column], cells.reader.sample[self._column]):
            for text, count in sorted(column.drop_nulls().alias("text").value_counts().iter_rows()):
                if key := level(text):
                    counts[key] += count
                    spelling[key] = text.strip()
        ranked = [key for key, _ in counts.most_common()]
        named = self._costs.positive
        # `--positive 1` must also work on labels 1 and 2.
        if named and (self._is_named or (self._costs.negative is None and level(named) in ranked)):
            self.positive = named
            self.negative = next((spelling[key] for key in ranked if key != level(named)), None)
            return
        if not ranked:
            return
        first = level(self.positive or self.negative or ranked[0])
        pairs = [pair for pair in YES_NO if first in pair]
        whole = [pair for key in ranked for pair in pairs if key != first and key in pair]
        if not whole and (not pairs or len(ranked) > 1):
            seen = ", ".join(quoted(spelling[key]) for key in ranked[:4]) + (" and more" if len(ranked) > 4 else "")
            advice = "Name the positive one with --positive." if len(ranked) < 5 else "For amounts, use --value."
            raise DataError(f"{cells.reader.name}: the label column {quoted(self._column)} holds {seen}. {advice}")
        yes, no = (whole or pairs)[0]
        self.positive, self.negative = spelling.get(yes, self.positive), spelling.get(no, self.negative)
