"""A decision log: a table that says what was done to each row, as the output of `predict` does.

The two sides of a log are the rows that were acted on and those that were skipped. Often only one can show an outcome.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.arrays import Array
from edcli.costs.expression import column_text, parse
from edcli.costs.prices import Formula
from edcli.costs.spec import CONTROL_KEYS, NO_ACTION, PROPENSITY_MEANING, ActionNames
from edcli.data.outcomes import LoggedRows
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.table import Table
from edcli.options import Observed
from edcli.spelling import YES_NO, folded, level_key, literal_key
from edcli.text import mention, quoted

_USUAL_NAMES = ("decision", "decision_score", "expected_gain", "planned", "propensity")
# A user's own column may have one of these names, so they count only after `decision`.
_OTHER_NAMES = re.compile(r"probability|points|action|best_action|rank|gain_.+|reason_\d+(_effect)?")
_YES_KEYS, _NO_KEYS = (frozenset(keys) for keys in zip(*YES_NO, strict=True))
_FIRST_ROWS = 2_000
# Fewer random rows than this cannot stand for the rest.
LEAST_DRAWN = 10


def written_by_predict(
    table: Table, vouched_for: Collection[str] = (), has_rows: bool = True
) -> dict[str, dict[str, str]]:
    """Find the columns that `predict` added: for each --prefix, from their usual names to the table's spellings.

    Where too few are left to be sure, `decision` has to hold yes and no, and the columns `vouched_for` do not count.
    A table that no longer `has_rows` to look at is judged by its names alone.
    """
    names, found = {folded(name): name for name in table.names}, {}
    for index, name in enumerate(names):
        if not name.endswith("decision"):
            continue
        prefix = name.removesuffix("decision")
        columns = {
            usual: names[other]
            for position, other in enumerate(names)
            if other.startswith(prefix)
            if (usual := other.removeprefix(prefix)) in _USUAL_NAMES
            or (position > index and _OTHER_NAMES.fullmatch(usual))
        }
        if columns.keys() & {"decision_score", "expected_gain"} or columns.keys() >= {"planned", "propensity"}:
            found[prefix] = columns
        elif not prefix:
            unclaimed = set(columns.values()).difference(map(table.get, vouched_for))
            if names[name] in unclaimed and (not has_rows or _holds_yes_and_no(table, names[name])):
                found[prefix] = {usual: columns[usual] for usual in _USUAL_NAMES if columns.get(usual) in unclaimed}
    return found


def _holds_yes_and_no(table: Table, name: str) -> bool:
    if name in table.types and table.types[name].is_nested():
        return False
    texts = table.first.sample(_FIRST_ROWS, [name]).get_column(name, default=None)
    keys = set() if texts is None else set(map(level_key, texts.drop_nulls().unique())) - {""}
    return bool(keys) and keys <= _YES_KEYS | _NO_KEYS


@dataclass(frozen=True, kw_only=True)
class LogColumns:
    """The columns that say what was done to each row, and why."""

    decision: str
    is_treatment: bool = False  # If so, it holds the actions' names. If not, it holds yes and no.
    control: str | None = None  # A treatment's level of not acting, if it has none of the usual names.
    propensity: str | None = None  # An expression.
    planned: str | None = None
    action: str | None = None
    best_action: str | None = None
    probability: str | None = None

    @staticmethod
    def among(written: dict[str, dict[str, str]]) -> LogColumns | None:
        """Pick those that were carried out, from `written_by_predict`: the randomised, the unprefixed, or the only."""
        randomised = [columns for columns in written.values() if "propensity" in columns]
        unprefixed = [written[""]] if "" in written else []
        columns = next((each[0] for each in (randomised, unprefixed, [*written.values()]) if len(each) == 1), None)
        if columns is None:
            return None
        return LogColumns(
            decision=columns["decision"],
            propensity=column_text(columns["propensity"]) if "propensity" in columns else None,
            planned=columns.get("planned"),
            action=columns.get("action"),
            best_action=columns.get("best_action"),
            probability=columns.get("probability"),
        )

    @property
    def drawn(self) -> list[str]:
        """The columns that give away a row's draw. A propensity that is worked out from the decision does not."""
        of_propensity = parse(self.propensity or "1").columns
        return [*filter(None, [self.decision, self.action]), *([] if self.decision in of_propensity else of_propensity)]


@dataclass(frozen=True)
class RareDraws:
    """Up to these probabilities of being skipped, and of being acted on, too few were drawn to stand for the rest."""

    skipping: float = 0.0
    acting: float = 0.0

    @staticmethod
    def among(logged: LoggedRows) -> RareDraws:
        is_random = logged.is_random

        def highest_rare(probability: Array, was_drawn: Array) -> float:
            probabilities, index = np.unique(probability[is_random], return_inverse=True)
            drawn_so_far = np.bincount(index, was_drawn[is_random], len(probabilities)).cumsum()
            # Rows with about the same probability make one draw, so a cut lies only where the next is twice as high.
            ends_a_draw = np.append(probabilities[1:], 1) >= 2 * probabilities
            return float(probabilities[ends_a_draw & (drawn_so_far < LEAST_DRAWN)].max(initial=0))

        return RareDraws(
            0.0 if logged.observed == "acted" else highest_rare(1 - logged.acting_probability, ~logged.is_acted),
            0.0 if logged.observed == "skipped" else highest_rare(logged.acting_probability, logged.is_acted),
        )

    def cover(self, acting_probability: Array) -> Array:
        """Return the mask of the rows that were in such a draw, or in none."""
        return np.asarray((1 - acting_probability <= self.skipping) | (acting_probability <= self.acting))


@dataclass(frozen=True, kw_only=True)
class DecisionLog:
    """How to read a log's outcomes. If both sides are observed, it is read as an experiment."""

    observed: Observed
    columns: LogColumns | None  # If None, the observed side is the rows that have an outcome.
    rare_draws: RareDraws = RareDraws()
    # For the unplanned rows and the planned: how dropping those with no outcome multiplies the odds of acting.
    odds_factors: tuple[float, float] = (1.0, 1.0)
    shows_plan: bool = False  # Whether it says of every row which of the actions was planned, if any.

    def adjusted(self, acting_probability: Array, is_acted: Array, is_planned: Array) -> Array:
        """Return the probabilities of acting among the rows that are kept. A draw that was too rare counts as none."""
        is_too_rare = self.rare_draws.cover(acting_probability)
        if self.odds_factors != (1, 1):
            kept = acting_probability * np.take(self.odds_factors, is_planned)
            acting_probability = kept / (kept + (1 - acting_probability))
        return np.where(is_too_rare, is_acted, acting_probability)


class DecisionReader:
    """Reads what was done to each row of a log, and how likely that was."""

    def __init__(self, log: DecisionLog, names: ActionNames, table: Table) -> None:
        assert log.columns
        self._log, self._columns, self._names = log, log.columns, names
        columns, self._is_in_every_file = log.columns, log.columns.decision not in table.lacking
        self._propensity = Formula(columns.propensity, "--propensity", _AnyFile(table)) if columns.propensity else None
        self._action_column = columns.action or (columns.decision if columns.is_treatment else None)
        texts = filter(None, [columns.decision, columns.planned, columns.action, columns.best_action])
        self.needs = ColumnNeeds.of(texts=texts).union(self._propensity.needs if self._propensity else ColumnNeeds())

    def read(self, cells: Cells) -> LoggedRows:
        """Read the rows. One with no decision, as from an earlier file that has none, is surely observed."""
        columns, observed = self._columns, self._log.observed
        decision = self._treatments(cells) if columns.is_treatment else _yes_or_no(cells, columns.decision)
        has_decision = ~np.isnan(decision)
        is_acted = np.where(has_decision, decision == 1, observed != "skipped")
        propensity = np.where(has_decision, self._read_propensity(cells), 1)
        acting_probability = np.where(is_acted, propensity, 1 - propensity)
        is_planned = acting_probability >= 0.5
        if columns.planned:
            planned = _yes_or_no(cells, columns.planned)
            is_planned = np.where(np.isnan(planned), is_planned, planned == 1)
        acting_probability = self._log.adjusted(acting_probability, is_acted, is_planned)
        return LoggedRows(
            observed, has_decision, is_acted, is_planned, acting_probability, self._actions(cells, is_acted)
        )

    def _treatments(self, cells: Cells) -> Array:
        distinct = cells.texts(self._columns.decision)
        decision = distinct.by_row(self._is_action(text) for text in distinct.texts)
        cells.fault(
            np.isnan(decision) & self._is_in_every_file,
            lambda _: (
                f"the {mention('--treatment')} column {quoted(self._columns.decision)} has no value. If a blank means "
                f"that nothing was done, give {mention('--control', quoted(''))}"
            ),
        )
        return decision

    def _is_action(self, text: str) -> float:
        if (control := self._columns.control) is not None:
            if literal_key(text) == literal_key(control):
                return 0.0
            return 1.0 if level_key(text) else np.nan if control else 0.0
        if literal_key(text) in CONTROL_KEYS or level_key(text) in (*CONTROL_KEYS, level_key(self._names.otherwise)):
            return 0.0
        return 1.0 if level_key(text) else np.nan

    def _read_propensity(self, cells: Cells) -> Array:
        """Read the probability of the decision that each row got. A blank means that nothing was left to chance."""
        if not self._propensity:
            return np.ones(cells.rows)
        propensity = np.nan_to_num(self._propensity.values(cells), nan=1.0)
        return checked_propensity(cells, propensity, "the propensity")

    def _actions(self, cells: Cells, is_acted: Array) -> Array:
        """Read the action that each row got or would have got, or NO_ACTION where the log does not name one of ours."""
        if len(self._names.actions) == 1:
            return np.zeros(cells.rows, np.int16)

        def indices(column: str | None) -> Array:
            if column is None:
                return np.full(cells.rows, NO_ACTION, np.int16)
            distinct = cells.texts(column)
            return distinct.by_row((self._indices.get(level_key(text), NO_ACTION) for text in distinct.texts), np.int16)

        return np.where(is_acted, indices(self._action_column), indices(self._columns.best_action))

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {level_key(name): index for index, name in enumerate(self._names.actions)}

    def action_names(self, cells: Cells, rows: Array) -> list[str]:
        """List the names of the actions that the rows of a mask got, if the log has any."""
        if self._action_column is None:
            return []
        distinct = cells.texts(self._action_column)
        return [distinct.texts[index].strip() for index in np.unique(distinct.index_of_row[rows]).tolist()]


@dataclass(frozen=True)
class _AnyFile:
    """A table's column names, of which some of its files may lack any."""

    table: Table

    def get(self, name: str, loosely: bool = True) -> str | None:
        return self.table.get(name, loosely)

    def find(self, name: str, wanted_by: str, in_every_file: bool = True) -> str:
        return self.table.find(name, wanted_by, in_every_file=False)


def checked_propensity(cells: Cells, propensity: Array, subject: str) -> Array:
    """Fault the rows whose propensity is impossible, and give them 1 in its place."""
    is_impossible = (propensity < 1e-12) | (propensity > 1)
    cells.fault(
        is_impossible,
        lambda row: f"{subject} is {propensity[row]:g}, but must lie above 0 and up to 1. {PROPENSITY_MEANING}",
        spares_left_out=True,
    )
    return np.where(is_impossible, 1.0, propensity)


def _yes_or_no(cells: Cells, column: str) -> Array:
    """Read 1 for yes, 0 for no, and NaN for a missing or faulty cell."""
    distinct = cells.texts(column)
    keys = list(map(level_key, distinct.texts))
    cells.fault(
        distinct.by_row((bool(key) and key not in _YES_KEYS | _NO_KEYS for key in keys), bool),
        lambda row: (
            f"column {quoted(column)} holds {cells.quoted_cell(column, row)}, and not 1 or 0. If it names what was "
            f"done, give it as {mention('--treatment')}"
        ),
    )
    return distinct.by_row(1.0 if key in _YES_KEYS else 0.0 if key in _NO_KEYS else np.nan for key in keys)
