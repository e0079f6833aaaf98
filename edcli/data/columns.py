"""Which columns of a training file become features, and learning their levels as the rows go by."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np

from edcli.choices import DateOrder
from edcli.data.cells import Cells, Reader, distinct
from edcli.data.costs import Costs
from edcli.data.features import FIRST_LEVEL, UNSEEN, Feature
from edcli.data.kinds import SAMPLE_ROWS, Kind, guess
from edcli.data.spelling import level, loose
from edcli.data.table import Table
from edcli.errors import UsageError
from edcli.log import Log, quoted
from edcli.numerics.arrays import Array

MAX_LEVELS = 100_000
TRUTH = ("true_gain", "true_stake")


@dataclass(frozen=True)
class Wishes:
    """The column flags as typed."""

    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None

    def found_in(self, table: Table) -> "Wishes":
        group, time = (
            name and table.find(name, flag) for name, flag in ((self.group, "--group"), (self.time, "--time"))
        )
        return Wishes(
            tuple(named(self.features, "--features", table)),
            tuple(named(self.ignore, "--ignore", table)),
            tuple(named(self.categorical, "--categorical", table)),
            group,
            time,
        )


def named(texts: tuple[str, ...], flag: str, table: Table) -> list[str]:
    """The columns that a repeatable flag names. `a,b` is two, unless a column has that name."""
    names = [name for text in texts for name in ([text] if table.get(text) else text.split(","))]
    return list(dict.fromkeys(table.find(name, flag) for name in names))


@dataclass(frozen=True)
class Ignored:
    name: str
    reason: str


@dataclass
class Column:
    name: str
    kind: Kind | None
    asked_for: bool = False
    levels: list[str] = field(default_factory=list)
    _book: dict[str, float] = field(default_factory=lambda: {"": np.nan})

    def read(self, cells: Cells) -> Array:
        self.kind = self.kind or guess(cells.columns[self.name]).kind
        advice = f". If it is no {self.kind} column, use --categorical or --ignore"
        if self.kind == "number":
            return cells.numbers(self.name, advice)
        if self.kind == "date":
            return cells.dates(self.name, advice=advice)
        if self.kind is None:
            return np.full(cells.rows, np.nan)
        texts, position = distinct(cells.columns[self.name])
        return np.asarray(np.array([self._code(text) for text in texts])[position])

    def _code(self, text: str) -> float:
        key = level(text)
        if key not in self._book and len(self.levels) < MAX_LEVELS:
            self._book[key] = FIRST_LEVEL + len(self.levels)
            self.levels.append(text.strip())
        return self._book.get(key, UNSEEN)

    def feature(self, reader: Reader) -> Feature:
        order = cast(DateOrder | None, reader.orders.get(self.name))
        return Feature(self.name, self.kind or "number", tuple(self.levels), order)


def choose(table: Table, costs: Costs, wishes: Wishes, log: Log) -> tuple[list[Column], list[Ignored]]:
    barred = dict.fromkeys(costs.afterwards, "an outcome, not known when deciding")
    barred |= {name: "the simulation's truth" for name in table.names if loose(name) in map(loose, TRUTH)}
    barred |= dict.fromkeys(wishes.ignore, "named in --ignore")
    for name in wishes.features:
        if name in barred:
            raise UsageError(f"--features {quoted(name)}: it is {barred[name]}, so it cannot be a feature.")
    priced = {name for names in costs.known_columns() for name in names}
    open_names = [name for name in table.names if name not in barred]
    sample = table.sample(SAMPLE_ROWS, open_names)
    guesses = {cells.name: guess(cells) for cells in sample}
    unfit = {name: found.unfit for name, found in guesses.items() if found.unfit and name not in wishes.categorical}
    unfit |= {name: f"named in {flag}" for name, flag in ((wishes.group, "--group"), (wishes.time, "--time")) if name}
    if wishes.features and all(name in unfit or sample[name].n_unique() == 1 for name in wishes.features):
        log.note("--features names only columns that would be left out, so they join the usual features.")
    elif wishes.features:
        unfit = dict.fromkeys(open_names, "not named in --features")
    left_out = barred | {
        name: reason for name, reason in unfit.items() if name not in {*wishes.features, *priced, *barred}
    }
    columns = []
    for name, found in guesses.items():
        if found.warning and name not in wishes.categorical and (name not in left_out or found.unfit == left_out[name]):
            log.warn(f"Column {quoted(name)} {found.warning}.")
        if name not in left_out:
            kind = "category" if name in wishes.categorical else found.kind
            columns.append(Column(name, kind, name in wishes.features))
    # In order of name, so that the order of a file's columns changes nothing.
    columns.sort(key=lambda column: loose(column.name))
    return columns, [Ignored(name, reason) for name, reason in left_out.items()]
