"""A table of any format: its columns' names, and its rows in blocks."""

from collections.abc import Callable, Collection, Iterable, Iterator

import polars as pl

from edcli.errors import DataError
from edcli.spelling import folded, loose_name, suggest_column
from edcli.tables.blocks import Block, ColumnNeeds
from edcli.tables.dialect import Dialect
from edcli.tables.origin import Origin
from edcli.words import quoted

MAX_COLUMNS = 10_000
_SAMPLE_CELLS = 10_000_000


class Table:
    def __init__(
        self,
        origin: Origin,
        header: list[str],
        make_blocks: Callable[[list[str]], Iterator[Block]],
        dialect: Dialect,
        separator: str = ",",
    ) -> None:
        """`make_blocks` gets the columns' names."""
        self.origin, self.header, self.dialect, self.separator = origin, header, dialect, separator
        if len(header) > MAX_COLUMNS:
            raise DataError(f"{self.name}: it has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
        self.names = [cell.strip() or f"column_{place}" for place, cell in enumerate(header, 1)]
        self._by_folded_name: dict[str, str] = {}
        for place, column in enumerate(self.names, 1):
            if (first := self._by_folded_name.get(folded(column))) is not None:
                raise DataError(
                    f"{self.name}: the header has a duplicate name: {quoted(column)} is both column "
                    f"{self.names.index(first) + 1} and column {place}. Rename one of them."
                )
            self._by_folded_name[folded(column)] = column
        self._unread = make_blocks(self.names)
        self._sampled: list[Block] = []

    @property
    def name(self) -> str:
        return self.origin.name

    def get(self, name: str, loosely: bool = True) -> str | None:
        """The table's own spelling of a column's name."""
        exact = self._by_folded_name.get(folded(name))
        if exact is not None or not loosely:
            return exact
        near = [column for column in self.names if loose_name(column) == loose_name(name)]
        return near[0] if len(near) == 1 else None

    def find(self, name: str, wanted_by: str) -> str:
        """Like `get`, but a missing column is an error."""
        if (column := self.get(name)) is None:
            hint = suggest_column(name, self.names)
            if len(self.names) == 1:
                hint += " If the file has several columns, use --separator."
            raise DataError(f"{self.name}: there is no column {quoted(name)}, which {wanted_by} needs. {hint}")
        return column

    def find_all(self, texts: Iterable[str], flag: str) -> tuple[str, ...]:
        """The columns that a repeatable flag names. `a,b` is two, unless a column has that name."""
        names = [name for text in texts for name in ([text] if self.get(text) else text.split(","))]
        return tuple(dict.fromkeys(self.find(name, flag) for name in names))

    def sample(self, rows: int, names: Collection[str] | None = None) -> pl.DataFrame:
        """The first rows, as text. They are still there to be read."""
        rows = min(rows, _SAMPLE_CELLS // len(self.names))
        while sum(len(block.lines) + len(block.broken) for block in self._sampled) < rows:
            if (block := next(self._unread, None)) is None:
                break
            self._sampled.append(block)
        chosen = set(self.names if names is None else names)
        wanted = [name for name in self.names if name in chosen]
        frames = [pl.DataFrame(schema=dict.fromkeys(wanted, pl.String))]
        for block in self._sampled:
            if wanted and len(block.lines) and sum(map(len, frames)) < rows:
                frame = block.frame(ColumnNeeds.of(texts=wanted))
                frames.append(pl.DataFrame([frame[name] for name in wanted]))
        return pl.concat(frames).head(rows).rechunk()

    def blocks(self) -> Iterator[Block]:
        """Every row, once."""
        while self._sampled:
            yield self._sampled.pop(0)
        yield from self._unread
