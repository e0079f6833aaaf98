"""What the rows so far have shown of how a table is written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from edcli.choices import DateOrder
from edcli.tables.decimal_marks import DecimalMarks


@dataclass(frozen=True, eq=False, kw_only=True)
class Conventions:
    """Each block starts from those of the block before it, and may hand on more."""

    first_rows: pl.DataFrame  # As text.
    decimal_marks: DecimalMarks
    stated_date_order: DateOrder | None
    date_orders: Mapping[str, DateOrder] = field(default_factory=dict)  # For the columns that needed one.
    currencies: Mapping[str, str] = field(default_factory=dict)
    doubted: frozenset[str] = frozenset()  # The date columns whose order has been warned about.

    def with_currency(self, name: str, currency: str) -> "Conventions":
        return replace(self, currencies={**self.currencies, name: currency})


class Settled(NamedTuple):
    """What all the rows of a file show."""

    decimal_marks: DecimalMarks
    date_orders: Mapping[str, DateOrder]


class Carried(NamedTuple):
    """What a part of a table that is read by itself has to be told of the rows before it."""

    currencies: Mapping[str, str]
    doubted: frozenset[str]
    in_file: Settled | None  # None at the start of a file.
