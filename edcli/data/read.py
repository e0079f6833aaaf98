"""Reading each row's outcome and weight, and what the stated costs make of them.

`OutcomeReader` is the entry point. It draws on a reader of values or of labels, and in an experiment on one of arms.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from edcli.arrays import Array, by_action
from edcli.batches import Accumulator, ParserState, Total, accumulators_of
from edcli.costs.expression import parse
from edcli.costs.prices import Formula, LevelWatch, cell_formulas, is_usable_money
from edcli.costs.spec import (
    NO_ACTION,
    ActionSet,
    CostMatrix,
    Costs,
    outlays,
)
from edcli.data.arms import ArmFinder, ArmMatcher, ArmReader, cost_indices, rows_of_each_outcome
from edcli.data.decisions import DecisionLog, DecisionReader, checked_propensity
from edcli.data.delay import Maturity
from edcli.data.outcomes import LoggedRows, Observations, Outcomes, Recorded
from edcli.errors import DataError
from edcli.features.bands import date_text
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells, any_of
from edcli.io.join import LateOutcomes, OutcomeJoin, names_with_outcomes
from edcli.io.table import ColumnNames, Table
from edcli.log import Log
from edcli.spelling import (
    YES_NO,
    LevelRule,
    commonest_spelling,
    keys_that_match,
    level_key,
    suggest_column,
)
from edcli.text import counted, mention, quoted

_LISTED_LABELS, _COUNTED_LABELS, _MOST_LABELS = 4, 20, 1_000
_MISSING_ADVICE = (
    f"Use {mention('--missing-outcome', 'zero')} if that means 0 or no, or {mention('--missing-outcome', 'drop')} to "
    f"leave such rows out. If their own decision hid the outcome, use {mention('--observed')}"
)


class Censoring(NamedTuple):
    """What hides some of a table's outcomes: the rows' own decisions, or their youth."""

    log: DecisionLog | None = None
    maturity: Maturity | None = None


class OutcomeReader:
    """Reads what a table records of its rows. Let it read a block before other readers, since it may join columns."""

    def __init__(
        self,
        action_set: ActionSet,
        table: Table,
        level_rule: LevelRule,
        late: LateOutcomes | None = None,
        is_training: bool = False,
        censoring: Censoring | None = None,
        matches_arms: bool = False,
    ) -> None:
        """With `matches_arms`, the treatment column is not the one that the model was fitted on."""
        first, treatment, names = action_set.first, action_set.treatment, names_with_outcomes(table, late)
        self._action_set, self._missing_outcome = action_set, first.missing_outcome
        outcome_flag = "--value" if first.form == "value" else "--label"
        self._outcome_columns = [names.find(name, outcome_flag) for name in action_set.outcome_columns]
        self._labels = None if first.form == "value" else _label_reader(first, self._outcome_columns[0], is_training)
        self._readers = {text: self._labels or _ValueReader(text, names, level_rule) for text in action_set.outcomes}
        self._log, self._maturity = censoring or Censoring()
        self._decisions = None
        if self._log and self._log.columns:
            self._decisions = DecisionReader(self._log, action_set.names, table)
        elif self._log and self._missing_outcome != "zero":  # The missing outcomes then show which rows are unobserved.
            self._missing_outcome = "drop"
        self._arms = None
        if treatment and not self._log:
            column = names.find(treatment.column, "--treatment")
            kind = ArmFinder if is_training else ArmMatcher if matches_arms else ArmReader
            self._arms = kind(action_set, treatment, column)
        # An experiment's observations leave out the costs that are known when deciding, as those are for any action.
        self._cost_formulas = [
            cell_formulas(costs.unknown_cells() if treatment else costs.as_matrix(), costs, names, level_rule)
            for costs in action_set.costs
        ]
        propensity = treatment.propensity if treatment else None
        self._propensity = Formula(propensity, "--propensity", names, level_rule) if propensity else None
        self._weight = Formula(first.weight or "1", "--weight", names, level_rule)
        readers = *self._readers.values(), self._arms, *chain(*self._cost_formulas), self._propensity
        needs = self._weight.needs.union(*(each.needs for each in (*readers, self._decisions, self._maturity) if each))
        self._levels = LevelWatch(action_set.expressions() if is_training else (), names)
        self._join = OutcomeJoin(late, table, needs, self._outcome_columns) if late else None
        self.needs = self._join.needs if self._join else needs
        self.missing_rows, self._young_rows, self._old_rows = Total(0), Total(0), Total(0)
        self.accumulators: list[Accumulator] = [self.missing_rows, self._young_rows, self._old_rows, self._levels]
        self.accumulators += accumulators_of([self._arms, self._labels, self._join])

    def with_labels(self, action_set: ActionSet) -> ActionSet:
        """Give some actions the two labels as this table spells them."""
        return action_set.with_labels(self._labels.positive, self._labels.negative) if self._labels else action_set

    @property
    def arm_finder(self) -> ArmFinder:
        """The reader of the treatment column. There is one only in training, on an experiment."""
        assert isinstance(self._arms, ArmFinder)
        return self._arms

    def read(self, cells: Cells) -> Recorded:
        is_unmatched = self._join.add_columns(cells) if self._join else np.zeros(cells.rows, bool)
        is_young = self._maturity.too_young(cells) if self._maturity else np.zeros(cells.rows, bool)
        logged = self._decisions.read(cells) if self._decisions else None
        read = self._read_observations if self._action_set.treatment else self._read_gains
        recorded = read(cells, is_unmatched, ~is_young, logged)
        if self._maturity:
            cells.leave_out(is_young)
            self._young_rows.value += int(is_young.sum())
            self._old_rows.value += int((~is_young).sum())
        return recorded

    def _read_gains(self, cells: Cells, is_unmatched: Array, is_old: Array, logged: LoggedRows | None) -> Outcomes:
        """Read what each action would have earned, where the outcome does not depend on the action."""
        is_seen = is_old & logged.is_seen if logged else is_old
        outcomes = self._read_outcomes(cells, is_unmatched, dict.fromkeys(self._readers, is_seen))
        if self._log and not logged:
            is_seen = is_seen & ~cells.keep_left_out()
            is_acted = is_seen == (self._log.observed == "acted")
            logged = LoggedRows.of_sides(self._log.observed, is_acted, np.full(cells.rows, NO_ACTION, np.int16))
        if logged:
            outcomes = {text: outcome * is_seen for text, outcome in outcomes.items()}
        weight = self._read_weight(cells)
        actions = [
            _read_action(cells, costs, formulas, outcomes[costs.outcome], is_seen)
            for costs, formulas in zip(self._action_set.costs, self._cost_formulas, strict=True)
        ]
        event, idle_costs, acting_cost, outlay = (by_action(arrays) for arrays in zip(*actions, strict=True))
        gain = idle_costs - acting_cost
        # Not acting forgoes the highest value. The form "label" counts only the errors.
        idle_cost = np.maximum(gain[0], 0) if self._action_set.first.form == "label" else idle_costs.max(axis=0)
        spend = outlay if self._action_set.has_acting_price else None
        return Outcomes(gain, weight, idle_cost, event, spend, logged=logged)

    def _read_observations(
        self, cells: Cells, is_unmatched: Array, is_old: Array, logged: LoggedRows | None
    ) -> Observations:
        """Read what each row of an experiment earned under the one action that it got."""
        if logged:
            cells.fault(~logged.has_decision, lambda _: "the row has no decision, and so no place in the test")
            given = np.where(logged.is_acted, logged.action, NO_ACTION)
            propensity: Array | None = np.where(
                logged.is_acted, logged.acting_probability, 1 - logged.acting_probability
            )
        else:
            assert self._arms
            given, propensity = self._arms.read(cells), self._read_propensity(cells)
        priced_as = cost_indices(given, self._action_set)
        rows_by_outcome = {
            text: rows & is_old for text, rows in rows_of_each_outcome(priced_as, self._action_set).items()
        }
        outcomes, weight = self._read_outcomes(cells, is_unmatched, rows_by_outcome), self._read_weight(cells)
        outcome, paid = np.zeros((2, cells.rows))
        for text, rows in rows_by_outcome.items():
            outcome[rows] = outcomes[text][rows]
        event, first = outcome > 0, self._cost_formulas[0]
        arm_costs = [(first.fn, first.tn), *((formulas.tp, formulas.fp) for formulas in self._cost_formulas)]
        for action, (if_positive, if_negative) in enumerate(arm_costs, NO_ACTION):
            for formula, applies in ((if_positive, event), (if_negative, ~event)):
                is_paid = applies & is_old & (priced_as == action)
                paid += formula.finite_values(cells, is_paid) * is_paid
        return Observations(given, outcome, paid, weight, propensity, is_value=not self._labels, logged=logged)

    def _read_weight(self, cells: Cells) -> Array:
        weight = self._weight.finite_values(cells)
        _fault_negative(cells, weight, "--weight")
        return weight

    def _read_propensity(self, cells: Cells) -> Array | None:
        if not self._propensity:
            return None
        return checked_propensity(cells, self._propensity.finite_values(cells), mention("--propensity"))

    def _read_outcomes(self, cells: Cells, is_unmatched: Array, needed_rows: dict[str, Array]) -> dict[str, Array]:
        """Read each expression's value, or the label as 1 or 0. A row with no late match counts as having blanks.

        A missing outcome is 0 outside the mask of the rows that need it.
        """
        outcomes, lacks_any = {}, np.zeros(cells.rows, bool)
        for text, reader in self._readers.items():
            outcome = reader.read(cells)
            is_unknown = np.isnan(outcome) | is_unmatched
            if is_unknown.any():
                is_missing = is_unknown & needed_rows[text] & ~cells.faulty_so_far()
                outcome = np.where(is_unknown, self._handle_missing(cells, reader, is_missing, is_unmatched), outcome)
                lacks_any |= is_missing
            outcomes[text] = outcome
        self.missing_rows.value += int(lacks_any.sum())
        self._levels.look(cells)
        return outcomes

    def _handle_missing(
        self,
        cells: Cells,
        reader: _ValueReader | _YesNoReader | _NamedLabelReader,
        is_missing: Array,
        is_unmatched: Array,
    ) -> Array | float:
        """Treat the rows with no outcome as --missing-outcome says, and return the outcomes to put in their place."""

        def why_missing(row: int) -> str:
            if self._join and is_unmatched[row]:
                return self._join.why_unmatched(cells, row)
            column = reader.blank_column(cells, row) if isinstance(reader, _ValueReader) else self._outcome_columns[0]
            return f"column {cells.quoted_name(column)} has no value"

        if self._missing_outcome == "error":
            cells.fault(is_missing, lambda row: f"{why_missing(row)}. {_MISSING_ADVICE}")
        elif self._missing_outcome == "drop":
            cells.leave_out(is_missing)
        elif isinstance(reader, _ValueReader):
            return np.where(is_missing, reader.with_blanks_as_zero(cells, is_missing), 0.0)
        return 0.0

    def report(self, log: Log) -> None:
        if self._join:
            self._join.report(log, unmatched_are_zero=self._missing_outcome == "zero")
        self._levels.report(log)
        if isinstance(self._labels, _NamedLabelReader):
            self._labels.report(log)
        if self._maturity and self._young_rows.value:
            why = f"their outcomes were not yet known on {date_text(self._maturity.as_of)}"
            if not self._old_rows.value:
                raise DataError(f"No row is left: {why}. Check {mention('--delay')} and {mention('--as-of')}.")
            log.note(f"The last {counted(self._young_rows.value, 'row')} by time are left out: {why}.")
        if self.missing_rows.value and self._missing_outcome != "error" and (self._decisions or not self._log):
            handling = "are left out" if self._missing_outcome == "drop" else "count as 0"
            columns = " or ".join(map(quoted, self._outcome_columns))
            log.note(f"Rows with no {columns} {handling}: {self.missing_rows.value:,}.")


def _read_action(
    cells: Cells, costs: Costs, formulas: CostMatrix[Formula], outcome: Array, is_seen: Array
) -> tuple[Array, ...]:
    """Read one action's event, its cost of not acting, its cost of acting, and what acting pays out."""
    event = outcome > 0
    # A cell of the matrix may be blank on the rows to which it does not apply.
    applies = CostMatrix(tp=event, fp=~event, fn=event, tn=~event)
    paid = formulas.map_with(applies, lambda formula, needed: formula.finite_values(cells, needed & is_seen))
    if costs.form == "cost":
        _fault_negative(cells, paid.fn, "--cost")
    idle_cost = np.where(event, paid.fn, paid.tn) + (outcome if costs.form == "value" else 0)
    outlay = acting_cost = np.where(event, paid.tp, paid.fp) if costs.spend_depends_on_event else paid.tp
    if (acting_cost < 0).any():
        outlay = np.where(event, *outlays(paid.tp, paid.fp))
    return event, idle_cost, acting_cost, outlay


def _fault_negative(cells: Cells, values: Array, flag: str) -> None:
    cells.fault(
        values < 0, lambda row: f"{mention(flag)} is {values[row]:g}, and it cannot be negative", spares_left_out=True
    )


class _ValueReader:
    """Reads one expression of --value, which is what acting on a row brings in."""

    def __init__(self, text: str, names: ColumnNames, level_rule: LevelRule) -> None:
        self._text, self._formula = text, Formula(text, "--value", names, level_rule)
        self.needs = self._formula.needs
        # A column that is compared with a missing text is meant to have missing values.
        may_be_blank = {names.get(name) for name, level in parse(text).compared_levels if not level_key(level)}
        self._filled_texts = self.needs.texts - may_be_blank

    def read(self, cells: Cells) -> Array:
        """Read values of shape (rows,), with NaN for any that is missing or faulty."""
        value = self._formula.values(cells)
        is_bad = ~is_usable_money(value)
        if not (is_bad.any() or self._filled_texts):
            return value
        self._fault(cells, is_bad & ~any_of((self._blanks(cells, name) for name in self.needs.numbers), cells.rows))
        lacks_text = any_of((self._blanks(cells, name) for name in self._filled_texts), cells.rows)
        return np.where(is_bad | lacks_text, np.nan, value)

    def with_blanks_as_zero(self, cells: Cells, rows: Array) -> Array:
        """Read the rows of a mask with 0 for each blank, so that `gift + pledge` keeps a gift that has no pledge."""
        value = self._formula.values(cells, blank=0.0)
        is_bad = ~is_usable_money(value)
        self._fault(cells, is_bad & rows)
        return np.where(is_bad, 0.0, value)

    def blank_column(self, cells: Cells, row: int) -> str:
        """Name a column that is blank on a row whose value is missing."""
        return min(name for name in self.needs.numbers | self._filled_texts if self._blanks(cells, name)[row])

    def _blanks(self, cells: Cells, name: str) -> Array:
        if name in self.needs.numbers:
            return np.asarray(np.isnan(cells.numbers(name)))
        distinct = cells.texts(name)
        return distinct.by_row((not level_key(text) for text in distinct.texts), bool)

    def _fault(self, cells: Cells, mask: Array) -> None:
        cells.fault(
            mask, lambda _: f"{mention('--value', quoted(self._text))} is not a finite number", spares_left_out=True
        )


def _label_reader(costs: Costs, column: str, is_training: bool) -> _YesNoReader | _NamedLabelReader:
    """Choose how to read the labels. A model's yes and no may be spelled another way in each file."""
    are_yes_and_no = (level_key(costs.positive or ""), level_key(costs.negative or "")) in YES_NO
    if costs.positive is None or (are_yes_and_no and not costs.more_positive):
        return _YesNoReader(column)
    return _NamedLabelReader(costs, column, is_training)


class _NamedLabelReader:
    """Reads a label column in which the labels of --positive are positive, and all others negative."""

    def __init__(self, costs: Costs, column: str, is_training: bool) -> None:
        self._column, self._is_training, self.positive = column, is_training, costs.positive
        self._positives = {level_key(text): text for text in (costs.positive or "", *costs.more_positive)}
        self._respelled = {
            word: key for key in self._positives for word in keys_that_match(key, is_yes_or_no=key in ("1", "yes"))
        } | {key: key for key in self._positives}
        self._trained_negative = costs.negative
        self.needs = ColumnNeeds.of(texts=[column])
        self._rows = Total(Counter[str]())  # By spelling.
        self.accumulators: list[Accumulator] = [self._rows]

    def read(self, cells: Cells) -> Array:
        """Read 1 for a positive row, 0 for a negative one, and NaN for a missing label, in shape (rows,)."""
        distinct = cells.texts(self._column)
        self._rows.value.update(dict(zip(distinct.texts, np.bincount(distinct.index_of_row).tolist(), strict=False)))
        if len(self._rows.value) > _MOST_LABELS:
            raise DataError(
                f"{cells.origin.name}: the label column {cells.quoted_name(self._column)} has over {_MOST_LABELS:,} "
                f"labels. For amounts, use {mention('--value')}."
            )
        return distinct.by_row(key in self._respelled if key else np.nan for key in map(level_key, distinct.texts))

    @property
    def _labels(self) -> dict[str, tuple[str, int]]:
        """Each label's commonest spelling and its rows, by its key, with the commonest label first."""
        spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for text, rows in self._rows.value.items():
            spellings[self._respelled.get(key := level_key(text), key)][text.strip()] += rows
        keys = sorted(spellings.keys() - {""}, key=lambda key: (-spellings[key].total(), key))
        return {key: (commonest_spelling(spellings[key]), spellings[key].total()) for key in keys}

    @property
    def negative(self) -> str | None:
        others = [text for key, (text, _) in self._labels.items() if key not in self._positives]
        return others[0] if len(others) == 1 else None

    def report(self, log: Log) -> None:
        """Count each label's rows if there are more than two, and refuse a positive label that seems misspelt."""
        labels = self._labels
        absent = [text for key, text in self._positives.items() if key not in labels]
        is_as_trained = labels.keys() <= {level_key(self._trained_negative or "")}
        if labels and absent and (self._is_training or (len(absent) == len(self._positives) and not is_as_trained)):
            hint = suggest_column(absent[0], (text for text, _ in labels.values()), "labels")
            raise DataError(
                f"{mention('--positive', quoted(absent[0]))}: no row of {quoted(self._column)} has that label. {hint}"
            )
        if len(labels.keys() | self._positives.keys()) > 2:
            sides = (
                [
                    f"{quoted(text)} {rows:,}"
                    for key, (text, rows) in labels.items()
                    if (key in self._positives) == is_positive
                ]
                for is_positive in (True, False)
            )
            positive, negative = (
                ", ".join(side[:_COUNTED_LABELS] + ["and more"] * (len(side) > _COUNTED_LABELS)) for side in sides
            )
            log.note(f"Positive rows: {positive}. Negative rows: {negative or 'none'}.")


class _YesNoReader:
    """Reads a label column of yes and no, and finds out how it spells them."""

    def __init__(self, column: str) -> None:
        self._column = column
        self.needs = ColumnNeeds.of(texts=[column])
        self._labels = ParserState[tuple[str | None, str | None]]((None, None))
        self.accumulators: list[Accumulator] = [self._labels]

    @property
    def positive(self) -> str | None:
        return self._labels.value[0]

    @property
    def negative(self) -> str | None:
        return self._labels.value[1]

    def read(self, cells: Cells) -> Array:
        """Read 1 for a positive row, 0 for a negative one, and NaN for a missing or faulty label, in shape (rows,)."""
        if self.positive is None or self.negative is None:
            self._learn_labels(cells)
        meanings = {level_key(text): value for text, value in ((self.negative, 0.0), (self.positive, 1.0)) if text}
        distinct = cells.texts(self._column)
        keys = [level_key(text) for text in distinct.texts]

        def reason(row: int) -> str:
            start = f"the label column {cells.quoted_name(self._column)} holds {cells.quoted_cell(self._column, row)}"
            if self.positive and self.negative:
                return (
                    f"{start}, which is neither {quoted(self.positive)} nor {quoted(self.negative)}. For more labels, "
                    f"fit with {mention('--positive')}"
                )
            return f"{start} beside {quoted(self.positive or self.negative or '')}"

        cells.fault(distinct.by_row((bool(key) and key not in meanings for key in keys), bool), reason)
        return distinct.by_row(meanings.get(key, np.nan) for key in keys)

    def _learn_labels(self, cells: Cells) -> None:
        """Take the commonest values for the two labels, so that a stray value is the one that is reported."""
        spellings = _commonest_first(cells.columns[self._column], cells.first_texts(self._column))
        if spellings:
            yes, no = self._yes_and_no(spellings, cells)
            self._labels.value = spellings.get(yes, self.positive), spellings.get(no, self.negative)

    def _yes_and_no(self, spellings: dict[str, str], cells: Cells) -> tuple[str, str]:
        """Find the pair of YES_NO that the column uses."""
        anchor = level_key(self.positive or self.negative or next(iter(spellings)))
        possible = [pair for pair in YES_NO if anchor in pair]
        complete = [pair for key in spellings for pair in possible if key != anchor and key in pair]
        if complete:
            return complete[0]
        if possible and len(spellings) == 1:
            return possible[0]
        seen = ", ".join(map(quoted, list(spellings.values())[:_LISTED_LABELS]))
        if len(spellings) > _LISTED_LABELS:
            advice = f"{seen} and more. For amounts, use {mention('--value')}."
        else:
            advice = f"{seen}. Name each positive one with {mention('--positive')}."
        raise DataError(f"{cells.origin.name}: the label column {cells.quoted_name(self._column)} holds {advice}")


def _commonest_first(*columns: pl.Series) -> dict[str, str]:
    """Map each level's key to a spelling of it, with the commonest level first."""
    counts: Counter[str] = Counter()
    spellings = {}
    for column in columns:
        for text, count in sorted(column.drop_nulls().alias("text").value_counts().iter_rows()):
            if key := level_key(text):
                counts[key] += count
                spellings[key] = text.strip()
    return {key: spellings[key] for key, _ in counts.most_common()}
