"""What a file's first rows show of how it is written, and so how its blocks are parsed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from edcli.tables.blocks import ColumnNeeds, Spelling
from edcli.tables.conventions import Conventions, Settled
from edcli.tables.number_column import spelling_of
from edcli.tables.table_file import FileRows

# So many first rows of each file are the evidence for decimal marks, date orders and labels.
EVIDENCE_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class StartedFile:
    rows: FileRows
    conventions: Conventions
    parsed: ColumnNeeds  # Its `numbers` are those that Polars may parse itself.


def start_file(
    file: FileRows, needs: ColumnNeeds, settled: Settled | None, currencies: Mapping[str, str] | None
) -> StartedFile:
    """`currencies` are those that the table's first file showed, or None for that file."""
    conventions = _first_conventions(file, needs, settled)
    plain, spellings = needs.numbers - needs.texts, {}
    if file.origin.is_text:
        plain = _plain_numbers(plain, conventions)
        spellings = _spellings(needs.numbers - needs.texts - plain, conventions)
    if currencies is None:
        currencies = {name: spelling.currency for name, spelling in spellings.items() if spelling.currency}
    # The table has one currency. A file with another is read as text, where that is reported.
    in_currency = tuple((name, each) for name, each in spellings.items() if each.currency in ("", currencies.get(name)))
    parsed = ColumnNeeds(plain, needs.texts | (needs.numbers - plain), in_currency)
    return StartedFile(file, replace(conventions, currencies=currencies), parsed)


def _first_conventions(file: FileRows, needs: ColumnNeeds, settled: Settled | None) -> Conventions:
    # In text, any column may show the decimal mark.
    first_rows = file.sample(EVIDENCE_ROWS, None if file.origin.is_text else needs.numbers | needs.texts)
    if settled is None:
        # In so few rows, a column of versions such as 2.1 might speak before any number has.
        marks = replace(file.known_marks, speakers=needs.numbers) if file.has_paused else file.known_marks
        settled = Settled(marks.after_seeing(file.written_part(first_rows)), {})
    marks, date_orders = settled
    return Conventions(
        first_rows=first_rows, decimal_marks=marks, stated_date_order=file.dialect.date_order, date_orders=date_orders
    )


def _plain_numbers(names: frozenset[str], conventions: Conventions) -> frozenset[str]:
    """The columns whose numbers Polars may parse itself. If it then fails, the block is read again as text."""
    texts = conventions.first_rows
    numbers = texts.select(pl.all().cast(pl.Float64, strict=False))
    return frozenset(
        name
        for name in names
        if numbers[name].null_count() == texts[name].null_count() and conventions.decimal_marks.of(name) == "."
    )


def _spellings(names: frozenset[str], conventions: Conventions) -> dict[str, Spelling]:
    """Of the columns whose decimal mark is settled, by the user or by their own cells."""
    marks = conventions.decimal_marks
    settled = {name: mark for name in sorted(names) if (mark := marks.by_column.get(name) or marks.stated)}
    found = {name: spelling_of(conventions.first_rows[name], mark) for name, mark in settled.items()}
    return {name: spelling for name, spelling in found.items() if spelling}
