"""The input's columns that `predict` passes on."""

from collections.abc import Collection, Sequence

import polars as pl

from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.row_writers import OutputColumn
from edcli.tables.table import Table

# A number with a fraction or with thousands, by its decimal mark. Dates and addresses with dots do not match.
_WITH_MARKS = {
    mark: (
        rf"^[^\w.,]{{0,3}}((\d*|\d{{1,3}}([{group} ]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        rf"|[1-9]\d{{0,2}}([{group}]\d{{3}}){{1,2}})[^\w.,]{{0,3}}$"
    )
    for mark, group in ((".", ","), (",", "."))
}


class PassedColumns:
    """Cells stay as they are, except that one output has one decimal mark, and that Parquet has types."""

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        numbers: Collection[str],
        categories: Collection[str],
        keeps_types: bool,
    ) -> None:
        """`numbers` and `categories` are the columns that the model reads as such."""
        self._numbers, self._categories = numbers, categories
        self._kept_types = {name: dtype for name, dtype in table.types.items() if keeps_types and dtype != pl.String}
        self._made_numbers = set(numbers).difference(self._kept_types) if keeps_types else set()
        stated_texts = {name for name, dtype in table.types.items() if dtype == pl.String}.difference(numbers)
        codes = stated_texts.union(categories)
        self.columns = [
            OutputColumn(name, table.as_written[name], self._type_of(name), holds_codes=name in codes) for name in names
        ]
        self.needs = ColumnNeeds.of(texts=(column.name for column in self.columns if column.dtype == pl.String))

    def _type_of(self, name: str) -> pl.DataType | type[pl.DataType]:
        return self._kept_types.get(name, pl.Float64 if name in self._made_numbers else pl.String)

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]:
        marks = cells.conventions.decimal_marks
        if marks.usual is None and marks.separator != "," and cells.block.may_have_commas():
            cells.look_for_decimal_marks()
        return [self._read_column(cells, column, decimal_mark) for column in self.columns]

    def _read_column(self, cells: Cells, column: OutputColumn, decimal_mark: str) -> pl.Series:
        name, typed = column.name, cells.block.typed(column.name)
        if name in self._kept_types:
            return pl.repeat(None, cells.rows, dtype=column.dtype, eager=True) if typed is None else typed
        if name in self._made_numbers:
            return pl.Series(cells.numbers(name, may_be_open_ended=True), nan_to_null=True)
        texts = cells.columns[name]
        if typed is not None and typed.dtype.is_numeric():
            return texts if decimal_mark == "." else _with_other_mark(texts)
        respelled = self._respelled(cells, name, decimal_mark)
        if respelled is not texts and not respelled.equals(texts):
            cells.origin.log.note(
                f"Some numbers are written with '{decimal_mark}', so that the output has one decimal mark."
            )
        return respelled

    def _respelled(self, cells: Cells, name: str, decimal_mark: str) -> pl.Series:
        marks, texts = cells.conventions.decimal_marks, cells.columns[name]
        mark = marks.of(name)
        if mark is None or mark == decimal_mark or name in self._categories:
            return texts
        if name in self._numbers:
            return _with_other_mark(texts)
        # Where a column differs from its own file, or has commas between commas, it may hold versions or lists.
        if mark != marks.usual or (mark == marks.separator and not cells.origin.is_sheet):
            return texts
        return _with_other_mark(texts).zip_with(texts.str.contains(_WITH_MARKS[mark]).fill_null(False), texts)


def _with_other_mark(texts: pl.Series) -> pl.Series:
    """Only before a digit, so that `Fr. 5` stays as it is."""
    marks, other_marks = ([mark + digit for mark in pair for digit in "0123456789"] for pair in (".,", ",."))
    return texts.str.replace_many(marks, other_marks)
