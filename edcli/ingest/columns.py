"""Which columns of a training file become features."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from edcli.costs.forms import Costs
from edcli.dataset.features import FeatureKind, IgnoredColumn
from edcli.errors import UsageError
from edcli.ingest.kinds import KIND_SAMPLE_ROWS, Guess, guess_kind
from edcli.log import Log
from edcli.spelling import loose_name
from edcli.tables.table import Table
from edcli.words import quoted

TRUTH_COLUMNS = ("true_gain", "true_stake")


@dataclass(frozen=True, kw_only=True)
class ColumnFlags:
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None

    def found_in(self, table: Table) -> ColumnFlags:
        """With the table's own spelling of each name."""
        return ColumnFlags(
            group=self.group and table.find(self.group, "--group"),
            time=self.time and table.find(self.time, "--time"),
            features=table.find_all(self.features, "--features"),
            ignore=table.find_all(self.ignore, "--ignore"),
            categorical=table.find_all(self.categorical, "--categorical"),
        )


@dataclass(frozen=True)
class ChosenColumn:
    name: str
    kind: FeatureKind | None  # None if its first rows are empty.
    is_asked_for: bool


def choose_columns(
    table: Table, costs: Costs, flags: ColumnFlags, log: Log
) -> tuple[list[ChosenColumn], list[IgnoredColumn]]:
    barred = _barred(table, costs, flags)
    sample = table.sample(KIND_SAMPLE_ROWS, [name for name in table.names if name not in barred])
    guesses = {cells.name: guess_kind(cells) for cells in sample}
    needed = {*flags.features, *costs.known_columns(), *barred}
    unwanted = _unwanted(sample, guesses, flags, log)
    left_out = barred | {name: reason for name, reason in unwanted.items() if name not in needed}

    chosen = []
    for name, guess in guesses.items():
        is_categorical = name in flags.categorical
        guess_matters = not is_categorical and left_out.get(name) in (None, guess.why_unfit)
        if guess.warning and guess_matters:
            log.warn(f"Column {quoted(name)} {guess.warning}.")
        if name not in left_out:
            chosen.append(ChosenColumn(name, "category" if is_categorical else guess.kind, name in flags.features))
    # In order of name, so that the order of a file's columns changes nothing.
    chosen.sort(key=lambda column: loose_name(column.name))
    return chosen, [IgnoredColumn(name, reason) for name, reason in left_out.items()]


def _barred(table: Table, costs: Costs, flags: ColumnFlags) -> dict[str, str]:
    """The columns that can never be features, each with the reason."""
    truth_names = set(map(loose_name, TRUTH_COLUMNS))
    barred = dict.fromkeys(costs.known_afterwards, "an outcome, not known when deciding")
    barred |= {name: "the simulation's truth" for name in table.names if loose_name(name) in truth_names}
    barred |= dict.fromkeys(flags.ignore, "named in --ignore")
    for name in flags.features:
        if name in barred:
            raise UsageError(f"--features {quoted(name)}: it is {barred[name]}, so it cannot be a feature.")
    return barred


def _unwanted(sample: pl.DataFrame, guesses: dict[str, Guess], flags: ColumnFlags, log: Log) -> dict[str, str]:
    """The columns that are left out unless --features or a cost names them, each with the reason."""
    unfit = {
        name: guess.why_unfit for name, guess in guesses.items() if guess.why_unfit and name not in flags.categorical
    }
    unfit |= {name: f"named in {flag}" for name, flag in ((flags.group, "--group"), (flags.time, "--time")) if name}
    if not flags.features:
        return unfit
    if all(name in unfit or sample[name].n_unique() == 1 for name in flags.features):
        log.warn(
            "--features names only columns that would be left out, such as an ID, so they join the usual features "
            "and do not replace them. To choose the features, name each one."
        )
        return unfit
    return dict.fromkeys(guesses, "not named in --features")
