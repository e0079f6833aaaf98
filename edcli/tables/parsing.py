"""From checked records to columns. Polars parses them, and in a large job a compiled loop takes the usual numbers."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from edcli.numerics import compiling
from edcli.numerics.arrays import Array
from edcli.tables.blocks import Spelling

_SAVED_ON_A_NUMBER = 25e-9
_TRIAL_ROWS = 64
_MOST_CURRENCY_BYTES = 6
# The compiled loop still has to pass over the other cells.
_LEAST_SHARE_OF_NUMBERS = 1 / 3


class CellLayout(NamedTuple):
    separator: str
    width: int
    wanted: Sequence[int]  # The places of the columns to read, in order.
    numbers: Collection[int]  # Those to read as Float64. If one of their cells is no number, they may come as text.
    spellings: Mapping[int, Spelling]  # Of those that may come as Float64 or as text.


def parse_rows(rows: Sequence[bytes | memoryview], layout: CellLayout) -> list[pl.Series]:
    # Our own header line also stops Polars from taking the first bytes for a BOM or for zlib.
    names = [f"c{place}" for place in range(layout.width)]
    data = b"".join([layout.separator.join(names).encode(), b"\n", *rows])

    def read(numbers: Collection[int]) -> list[pl.Series]:
        schema = {name: pl.Float64 if place in numbers else pl.String for place, name in enumerate(names)}
        return pl.read_csv(data, separator=layout.separator, schema=schema, columns=list(layout.wanted)).get_columns()

    try:
        return read(layout.numbers)
    except pl.exceptions.ComputeError:
        return read(numbers=())


def parse_rows_compiled(data: bytes, row_starts: Array, layout: CellLayout) -> list[pl.Series] | None:
    """The same cells, or None where that would not pay."""

    def are_enough(numbers: Collection[int]) -> bool:
        return len(numbers) > _LEAST_SHARE_OF_NUMBERS * layout.width

    if layout.separator in "+-.":  # It could be taken for part of a number.
        return None
    # Taken for a currency, the separator would lead the loop past the end of the cell.
    spelled = [place for place, spelling in layout.spellings.items() if layout.separator not in spelling.currency]
    hoped_for = sorted([*layout.numbers, *spelled])
    if not (are_enough(hoped_for) and compiling.pays(_SAVED_ON_A_NUMBER * len(hoped_for) * len(row_starts))):
        return None
    tried = list(_split(data, row_starts[:_TRIAL_ROWS], layout, hoped_for).numbers)
    if not are_enough(tried):
        return None
    split = _split(data, row_starts, layout, tried)
    if len(split.numbers) < len(tried):
        split = _split(data, row_starts, layout, list(split.numbers))
    columns = {
        place: pl.Series(values, nan_to_null=has_blanks) for place, (values, has_blanks) in split.numbers.items()
    }
    if others := [place for place in layout.wanted if place not in columns]:
        numbers = {own_place for own_place, place in enumerate(others) if place in layout.numbers}
        of_copies = CellLayout(layout.separator, len(others) + 1, range(len(others)), numbers, {})
        columns |= zip(others, parse_rows([split.copies], of_copies), strict=True)
    return [columns[place] for place in layout.wanted]


class _Split(NamedTuple):
    numbers: dict[int, tuple[Array, bool]]  # The columns that proved plain: their values, and whether some are blank.
    copies: memoryview  # The cells of the wanted columns that were not tried as numbers.


def _split(data: bytes, row_starts: Array, layout: CellLayout, tried: list[int]) -> _Split:
    from edcli.tables import cell_kernels as kernels

    fates = np.full(layout.width, kernels.SKIPPED, np.int64)
    fates[list(layout.wanted)], fates[tried] = kernels.COPIED, np.arange(len(tried))
    numbers, findings = np.empty((len(tried), len(row_starts))), np.zeros(len(tried), np.uint8)
    copies, text = np.empty(len(data) + len(row_starts), np.uint8), np.frombuffer(data, np.uint8)
    spellings = np.zeros((len(tried), 2 + _MOST_CURRENCY_BYTES), np.uint8)
    for slot, place in enumerate(tried):
        if spelling := layout.spellings.get(place):
            written = ((".," if spelling.decimal_mark == "." else ",.") + spelling.currency).encode()
            spellings[slot, : len(written)] = list(written)
    separator = np.uint8(ord(layout.separator))
    length = kernels.split_rows(text, row_starts, separator, fates, spellings, numbers, findings, copies)
    plain = {
        place: (values, bool(found))
        for place, values, found in zip(tried, numbers, findings.tolist(), strict=True)
        if not found & kernels.HAS_OTHERS
    }
    return _Split(plain, copies.data[:length])
