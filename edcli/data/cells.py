"""One block's cells as numbers, dates or levels. A cell that cannot be read marks its row as faulty."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from edcli.data.blocks import Block, Fault
from edcli.data.dates import read_date
from edcli.data.numbers import DecimalMarks, plain_numbers, read_number
from edcli.data.rejects import Rejects
from edcli.data.spelling import level
from edcli.errors import DataError
from edcli.log import Log, quoted
from edcli.numerics.arrays import Array

LARGEST = 1e30
_ORDER_WORDS = {"dmy": "day first", "mdy": "month first"}


@dataclass
class Reader:
    """What holds from block to block of one table."""

    name: str
    marks: DecimalMarks
    date_order: str | None
    log: Log
    is_text: bool = False
    output_mark: str = "."
    sample: pl.DataFrame = field(default_factory=pl.DataFrame)
    rejects: Rejects | None = None
    orders: dict[str, str] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)

    def is_plain(self, name: str) -> bool:
        """Whether Polars may parse the column itself. If it then fails, the block is read again as text."""
        cells = self.sample[name]
        simple = cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()
        return not self.is_text or (simple and self.marks.of(name) == ".")

    def place(self, line: int) -> str:
        return f"{self.name}, {'line' if self.is_text else 'row'} {line}"


def distinct(cells: pl.Series) -> tuple[list[str], Array]:
    """The different texts in order of appearance, and each row's place among them."""
    cells = cells.fill_null("")
    texts = cells.unique(maintain_order=True)
    return texts.to_list(), cells.cast(pl.Enum(texts)).to_physical().to_numpy()


class Cells:
    def __init__(self, block: Block, frame: pl.DataFrame, reader: Reader) -> None:
        self.block, self.reader, self.rows = block, reader, len(block.lines)
        self.frame = frame
        self.columns = {column.name: column for column in frame}
        self._numbers: dict[str, Array] = {}
        self._faults: list[tuple[Array, Callable[[int], str]]] = []

    def text(self, name: str, row: int) -> str:
        return quoted(str(self.columns[name][int(row)] or ""))

    def fault(self, mask: Array, reason: Callable[[int], str]) -> None:
        if mask.any():
            self._faults.append((np.flatnonzero(mask), reason))

    def faulty(self) -> Array:
        mask = np.zeros(self.rows, bool)
        for rows, _ in self._faults:
            mask[rows] = True
        return mask

    def sound(self) -> Array | None:
        """The mask of rows to go on with, or None for all. Faults stop the run, or go to --rejects."""
        if self.block.total_row:  # It explains its own odd cells, so it speaks first.
            self._faults.insert(0, (np.array([self.rows - 1]), lambda _: "this looks like a row of totals, not data"))
        self.fault(
            self.block.overflowing(self.frame), lambda _: "a cell lies past the last named column, as in a shifted row"
        )
        if not self._faults and not self.block.broken:
            return None
        bad, rejects = self.faulty(), self.reader.rejects
        faults = [self._fault(row) for row in np.flatnonzero(bad)[: None if rejects else 1]] + self.block.broken
        faults.sort(key=lambda fault: fault.line)
        if rejects is None:
            advice = " To set such rows aside, use --rejects FILE." if self.reader.name != "the frame" else ""
            raise DataError(f"{self.reader.place(faults[0].line)}: {faults[0].reason}.{advice}")
        rejects.add(faults)
        self._faults = []  # Their reasons refer back to this block, which would then outlive its turn.
        return ~bad

    def _fault(self, row: int) -> Fault:
        reason = next(why for rows, why in self._faults if row in rows[rows.searchsorted(row) :][:1])
        return Fault(int(self.block.lines[row]), reason(row), self.block.record(row))

    def numbers(self, name: str, advice: str = "") -> Array:
        """NaN stands for a missing or faulty cell."""
        if name not in self._numbers:
            cells = self.columns[name]
            values = cells.to_numpy() if cells.dtype == pl.Float64 else self._written_numbers(cells, advice)
            if self.rows and max(np.fmax.reduce(values), -np.fmin.reduce(values)) > LARGEST:
                huge = np.abs(values) > LARGEST
                self.fault(
                    huge,
                    lambda row: f"column {quoted(name)} holds {self.text(name, row)}, which is infinite or beyond 1e30",
                )
                values = np.where(huge, np.nan, values)
            self._numbers[name] = values
        return self._numbers[name]

    def _written_numbers(self, cells: pl.Series, advice: str) -> Array:
        name, marks = cells.name, self.reader.marks
        if marks.of(name) is None and cells.str.contains(r"[.,]\d").any():
            marks.settle(self.frame)
        mark = marks.of(name)
        plain = plain_numbers(cells, mark)
        values = plain.to_numpy(writable=True)
        odd = (plain.is_null() & cells.is_not_null()).arg_true().to_numpy()
        if not len(odd):
            return values
        texts, position = distinct(cells.gather(odd))
        lines = self.block.lines[odd[np.unique(position, return_index=True)[1]]]
        results = [self._number(name, text, mark, line) for text, line in zip(texts, lines, strict=True)]
        values[odd] = np.array([value for value, _ in results])[position]
        why = np.zeros(self.rows, int)
        why[odd] = np.where(np.array([bool(reason) for _, reason in results])[position], position + 1, 0)
        self.fault(
            why > 0,
            lambda row: f"column {quoted(name)} holds {self.text(name, row)}, {results[why[row] - 1][1]}{advice}",
        )
        return values

    def _number(self, name: str, text: str, mark: str | None, line: int) -> tuple[float, str]:
        """The value of a cell, and what is wrong with it."""
        values, currency = read_number(text)
        if not values:
            if level(text) in ("", "none"):
                return np.nan, ""
            return (
                (np.inf, "") if level(text).lstrip("+-") in ("inf", "infinity") else (np.nan, "which is not a number")
            )
        if currency and currency != (first := self.reader.currencies.setdefault(name, currency)):
            return np.nan, f"but its other cells are in {first}"
        if mark is None and len(set(values.values())) > 1:
            if currency not in ("$", "£") or "," not in text:
                raise DataError(
                    f"{self.reader.place(line)}: {quoted(text)} in column {quoted(name)} could be {values['.']:g} or "
                    f"{values[',']:g}. Name the decimal mark with --decimal . or --decimal ,"
                )
            mark = "."
        if mark is not None and mark not in values:
            return np.nan, f"but the column's decimal mark is '{mark}' (see --decimal)"
        return values[mark or next(iter(values))], ""

    def dates(self, name: str, usual_order: str | None = None, advice: str = "") -> Array:
        texts, position = distinct(self.columns[name])
        readings = [read_date(text) for text in texts]
        unclear = [place for place, reading in enumerate(readings) if len(set(reading.values())) > 1]
        order = self._order(name, readings)
        if order is None and unclear:
            where = self.reader.place(self.block.lines[np.argmax(position == unclear[0])])
            doubt = (
                f"{where}: {quoted(texts[unclear[0]])} in column {quoted(name)} could have the day or the month first."
            )
            if texts[unclear[0]].count(".") >= 2:
                order = "dmy"  # Where dates are written with dots, the day comes first.
            elif order := usual_order:
                self.reader.log.warn(
                    f"{doubt} It is read {_ORDER_WORDS[order]}, as in training; --date-order settles it."
                )
            else:
                raise DataError(f"{doubt} Settle it with --date-order dmy or --date-order mdy.")
            self.reader.orders[name] = order
        values = np.array([reading.get(order or "dmy", np.nan) for reading in readings])
        bad = np.isnan(values) & np.array([bool(level(text)) for text in texts], bool)

        def reason(row: int) -> str:
            cause = "which is not a date"
            if readings[position[row]]:
                cause = f"but the column's dates have the {_ORDER_WORDS[order or 'dmy']} (see --date-order)"
            elif read_number(texts[position[row]]).values:
                cause += ". If it is a spreadsheet's serial number, format the column as dates"
            return f"column {quoted(name)} holds {self.text(name, row)}, {cause}{advice}"

        self.fault(bad[position], reason)
        return np.asarray(values[position])

    def _order(self, name: str, readings: list[dict[str, float]]) -> str | None:
        reader = self.reader
        if name not in reader.orders and any(
            len(set(reading.values())) > 1 or len(reading) == 1 for reading in readings
        ):
            earlier = [read_date(text) for text in distinct(reader.sample[name])[0]]
            votes = Counter(next(iter(reading)) for reading in earlier + readings if len(reading) == 1)
            if order := reader.date_order or (votes.most_common(1)[0][0] if votes else None):
                reader.orders[name] = order
        return reader.orders.get(name)
