"""Columns that were worked out beforehand for a table's rows, and that are then read as if its files had them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from edcli.arrays import Array
from edcli.io.blocks import BadRow, Block, ColumnNeeds, FrameBlock
from edcli.io.table import Member, TableFile


@dataclass(frozen=True, eq=False)
class AddedColumns:
    """The new columns of a table. Its rows are known by their file's index and their line."""

    frame: pl.DataFrame
    lines: Mapping[
        int, tuple[int, Array]
    ]  # For each file: its first row in the frame, and the lines of its rows there.
    faults: Mapping[tuple[int, int], str]  # Why any other row has no place in the frame.

    def extend(self, members: Sequence[Member]) -> list[Member]:
        """Give each of the table's files the new columns, after its own."""
        return [self._extended(index, member) for index, member in enumerate(members)]

    def _extended(self, index: int, member: Member) -> Member:
        own, names = member.outline, self.frame.columns
        outline = replace(
            own,
            header=[*own.header, *names],
            types={**own.types, **self.frame.schema},
            index_columns=[*own.index_columns, *names],
        )

        def blocks(file: TableFile, names: list[str]) -> Iterator[Block]:
            for block in file.make_blocks(names[: len(own.header)]):
                yield _ExtendedBlock(block, *self.rows_of(index, block.lines), names[len(own.header) :])

        @contextmanager
        def open_file() -> Iterator[TableFile]:
            with member.open() as file:
                is_unchanged = file.outline.header == own.header  # If not, the table says so.
                yield replace(
                    file,
                    outline=outline if is_unchanged else file.outline,
                    make_blocks=partial(blocks, file),
                    ranges=None,
                )

        return Member(outline, member.partition, open_file)

    def rows_of(self, file: int, lines: Array) -> tuple[pl.DataFrame, dict[int, str]]:
        """Return the new columns on some lines of a file, and the faults by the index of each line that has one."""
        first_row, known = self.lines.get(file, (0, lines[:0]))
        found = known.searchsorted(lines)
        is_known = known.searchsorted(lines, "right") > found
        faults = {
            row: self.faults.get((file, int(lines[row])), "it cannot be read")
            for row in (~is_known).nonzero()[0].tolist()
        }
        return self.frame.select(pl.all().gather(pl.Series(first_row + found).set(pl.Series(~is_known), None))), faults


class _ExtendedBlock(Block):
    def __init__(self, own: Block, added: pl.DataFrame, faults: dict[int, str], names: list[str]) -> None:
        self._own, self._added, self._names = own, FrameBlock(added, names, 0), frozenset(names)
        self.lines, self.broken, self.precedes_pause = own.lines, own.broken, own.precedes_pause
        self.footer_rows, self.subtotals, self.earlier_faults = own.footer_rows, own.subtotals, faults

    def frame(self, needs: ColumnNeeds) -> pl.DataFrame:
        own_needs = replace(needs, numbers=needs.numbers - self._names, texts=needs.texts - self._names)
        return pl.DataFrame([*self._own.frame(own_needs), *self._added.frame(needs)])

    def typed(self, name: str) -> pl.Series | None:
        return (self._added if name in self._names else self._own).typed(name)

    def record(self, row: int) -> str:
        return self._own.record(row)

    def texts_of(self, row: int) -> dict[str, str]:
        return self._own.texts_of(row)

    def may_have_commas(self) -> bool:
        return self._own.may_have_commas()

    def refuse_second_header(self, bad_row: BadRow) -> None:
        self._own.refuse_second_header(bad_row)

    def overflowing(self, frame: pl.DataFrame) -> Array:
        return self._own.overflowing(frame)
