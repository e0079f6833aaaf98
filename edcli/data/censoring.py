"""Working out which outcomes a table can show, before `fit` or `evaluate` reads it.

An outcome may be hidden by the row's own decision, or be still to come. Only all the rows together tell, so a table
with decisions, or with a delay, gets a quick pass of its own. Bad rows are left for the main pass to report.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from edcli.arrays import Array
from edcli.batches import Batch, concatenate
from edcli.costs.bind import bind_propensity
from edcli.costs.spec import NO_ACTION, ActionSet, Treatment
from edcli.data.decisions import LEAST_DRAWN, DecisionLog, DecisionReader, LogColumns, RareDraws, written_by_predict
from edcli.data.delay import Maturity, as_of_in_days, span_in_days
from edcli.data.outcomes import SIDE_WORDS, LoggedRows
from edcli.data.read import Censoring, OutcomeReader
from edcli.errors import DataError, UsageError
from edcli.io.blocks import BadRow, ColumnNeeds
from edcli.io.cells import Cells, FileConventions
from edcli.io.files import Data
from edcli.io.join import LateOutcomes
from edcli.io.scan import Scan, gather_evidence, settle_conventions
from edcli.io.sources import Origin
from edcli.io.table import Table
from edcli.log import Log
from edcli.options import DateOrder, Observed
from edcli.spelling import level_key
from edcli.text import counted, joined, mention, quoted

T = TypeVar("T")

# A side with no event is unobserved if so many were expected: by the log's probabilities, or else at the other's rate.
_MANY_BY_PROBABILITY, _MANY_BY_RATE = 5, 10
_STANDARD_ERRORS = 5
_LISTED_LEVELS = 8
# A side is in doubt if it has under this share of its expected events, of which there were at least so many.
_DOUBTFUL_SHARE, _MANY_TO_DOUBT = 0.1, 30


@dataclass(frozen=True, kw_only=True)
class CensoringFlags:
    """What the options, or else a model, say of a table's decisions and times."""

    observed: Observed | None
    treatment: str | None
    control: str | None
    propensity: str | None
    time: str | None
    delay: str | None
    as_of: str | None
    date_order: DateOrder | None
    vouched_for: Collection[str]  # Columns with another use, so that a lone `decision` among them is no log's.


def log_columns(table: Table, flags: CensoringFlags) -> LogColumns | None:
    """Find the columns that make the table a decision log. An ordinary experiment has none."""
    written = LogColumns.among(written_by_predict(table, [*flags.vouched_for, flags.treatment or ""]))
    columns = written
    if flags.treatment is not None:
        treatment = table.find(flags.treatment, "--treatment")
        is_one_sided = flags.observed in ("acted", "skipped")
        if not (written and treatment in (written.decision, written.action) and (written.propensity or is_one_sided)):
            columns = LogColumns(decision=treatment, is_treatment=True, control=flags.control) if is_one_sided else None
    if columns and flags.propensity is not None:
        return replace(columns, propensity=bind_propensity(flags.propensity, table))
    return columns


def find_censoring(
    data: Data, table: Table, late: LateOutcomes | None, action_set: ActionSet, flags: CensoringFlags
) -> tuple[Censoring, ActionSet]:
    """Find what hides a table's outcomes. The actions come back as an experiment's, if the log turns out to be one.

    `data` has to be rereadable, and `table` is its open table, from which nothing is read.
    """
    maturity, columns = _maturity(data, table, flags), log_columns(table, flags)
    if columns is None or columns.decision in action_set.outcome_columns:
        if flags.propensity is not None and flags.treatment is None:
            raise UsageError(
                f"{mention('--propensity')} needs {mention('--treatment')}, the column that says what was done to "
                "each row."
            )
        if flags.observed not in ("acted", "skipped"):
            return Censoring(None, maturity), action_set
        _check_is_not_incremental(action_set, flags.observed)
        return Censoring(DecisionLog(observed=flags.observed, columns=None), maturity), action_set

    rows, action_names = _survey(data, table, late, _as_recorded(action_set), columns, maturity)
    is_whole_plan, rows = rows.logged.has_decision.all(), rows.take(rows.logged.has_decision)
    logged = rows.logged
    if not len(rows.has_event):
        return Censoring(None, maturity), action_set
    if columns.is_treatment and logged.is_acted.all():
        raise DataError(
            f"{table.name}: the {mention('--treatment')} column {quoted(columns.decision)} has no control rows, only "
            f"{joined(list(map(quoted, action_names[:_LISTED_LEVELS])))}. Name the level of not acting with "
            f"{mention('--control')}."
        )
    _check_is_whole(logged, table.name)
    observed = flags.observed or _observed_side(rows, is_incremental=action_set.treatment is not None)
    if observed == "both" and not (flags.observed or action_set.treatment):
        _check_for_stray_events(rows, table.name)
    shows_plan = bool(is_whole_plan and (logged.action[logged.is_planned] != NO_ACTION).all())
    logged = replace(logged, observed=observed)
    drops_none = action_set.first.missing_outcome == "error" and data.rejects is None  # The main pass stops instead.
    is_kept = rows.has_outcome | ~logged.is_seen | drops_none
    log = DecisionLog(
        observed=observed,
        columns=columns,
        rare_draws=RareDraws.among(logged.take(is_kept)),
        odds_factors=_odds_factors(logged, is_kept),
        shows_plan=shows_plan,
    )
    if observed != "both":
        _check_is_not_incremental(action_set, observed)
        _note_side(rows, observed, flags.observed is not None, table.log)
        return Censoring(log, maturity), action_set

    has_holdout = (logged.is_random & (logged.is_planned | (columns.planned is None))).any()
    if not (has_holdout or action_set.treatment or flags.treatment is not None):
        return Censoring(None, maturity), action_set
    if action_set.first.form not in ("value", "matrix"):
        table.log.note("These costs price errors, so the outcome is taken to be the same whatever was done.")
        return Censoring(None, maturity), action_set
    probability = log.adjusted(logged.acting_probability, logged.is_acted, logged.is_planned)
    if not replace(logged, acting_probability=probability).is_random.any():
        raise DataError(
            f"{table.name}: what the action caused cannot be known, since {_drawn_words(logged.take(is_kept))}. It "
            f"takes at least {LEAST_DRAWN} rows on each side of a random draw, as {mention('--holdout')} makes."
        )
    table.log.note("Rows had outcomes whether or not they were acted on, so the random draws show what acting causes.")
    _check_logged_actions(action_set, action_names, table.name)
    column, control = (columns.action, action_set.names.otherwise) if columns.action else (columns.decision, "0")
    return Censoring(log, maturity), as_experiment(action_set, column, control)


def as_experiment(action_set: ActionSet, column: str, control: str | None) -> ActionSet:
    """Count only what some actions cause, against the rows whose treatment `column` holds the `control`."""
    if treatment := action_set.treatment:
        return replace(action_set, treatment=treatment.replace(column=column, control=control, propensity=None))
    if action_set.first.form not in ("value", "matrix"):
        raise UsageError(
            f"{mention('--treatment')}: these costs price errors, which have no meaning where acting changes the "
            f"outcome. Fit with {mention('--value')}, or with the cost matrix."
        )
    if len(action_set.outcomes) > 1:
        raise UsageError(
            f"The actions have different values, but an experiment measures each one's effect on the same outcome. "
            f"Give one {mention('--value')} for all."
        )
    costs = tuple(each.replace(is_incremental=True) for each in action_set.costs)
    return ActionSet(costs, action_set.otherwise, Treatment(column, control, action_set.first.outcome, None))


def _as_recorded(action_set: ActionSet) -> ActionSet:
    """Make actions by which every row's outcome can be read, whatever was done, and even if it is missing."""
    plain = ActionSet(tuple(costs.replace(is_incremental=False) for costs in action_set.costs), action_set.otherwise)
    return plain if plain.first.missing_outcome == "zero" else plain.with_missing_outcome("drop")


def _check_is_not_incremental(action_set: ActionSet, observed: Observed) -> None:
    if action_set.treatment:
        raise UsageError(
            f"What an action causes needs outcomes on both sides, and only the {observed} rows have any. If a blank "
            f"means 0 or no, give {mention('--observed', 'both')} and {mention('--missing-outcome', 'zero')}."
        )


def _check_logged_actions(action_set: ActionSet, names: list[str], table_name: str) -> None:
    """Check that the costs have each action of an experiment's log. One action may go by any name."""
    unknown = [name for name in names if action_set.names.index_of(name) is None]
    if len(action_set) > 1 and not names:
        raise DataError(f"{table_name}: it does not say which action each row got. Keep the column 'action'.")
    if unknown and (len(action_set) > 1 or len(names) > 1):
        raise DataError(
            f"{table_name}: its rows got {joined(list(map(quoted, names)))}, and the costs have no action "
            f"{quoted(unknown[0])}. Each needs costs under its own name."
        )


# The pass over the table.


class _UnheededRejects:
    def add(self, bad_rows: list[BadRow], origin: Origin) -> None:
        pass

    def check_some_passed(self, passed_rows: int) -> None:
        pass


def _read_all(data: Data, needs: ColumnNeeds, read: Callable[[Cells], T]) -> list[T]:
    """Read the table's good rows in silence. If its first rows leave its conventions in doubt, settle those first."""

    def attempt(settled: list[FileConventions]) -> list[T]:
        with data.open_table(Log()) as table:
            return list(Scan(table, needs, _UnheededRejects(), settled).blocks(read))

    try:
        return attempt([])
    except DataError:
        with data.open_table(Log()) as table:
            by_file = [gather_evidence(file, needs.texts, lambda block, frame: None) for file in table.files()]
        return attempt(settle_conventions(by_file, Log()))


def _maturity(data: Data, table: Table, flags: CensoringFlags) -> Maturity | None:
    if flags.delay is None and flags.as_of is None:
        return None
    delay, as_of = span_in_days(flags.delay, "--delay"), as_of_in_days(flags.as_of, data.dialect.date_order)
    if flags.time is None:
        flag = "--as-of" if flags.delay is None else "--delay"
        raise UsageError(f"{mention(flag)} needs {mention('--time')}, the date on which each row was decided.")
    column = table.find(flags.time, "--time")
    if as_of is None:
        times = _read_all(data, ColumnNeeds.of(texts=[column]), lambda cells: cells.dates(column, flags.date_order))
        last = max((np.fmax.reduce(each, initial=-np.inf) for each in times), default=-np.inf)
        as_of = math.floor(last) + 1 if np.isfinite(last) else 0
    return Maturity(column, delay, as_of, flags.date_order)


@dataclass(frozen=True, eq=False)
class _SurveyedRows(Batch):
    """What a log shows of its rows. The arrays have shape (rows,)."""

    logged: LoggedRows
    has_outcome: Array
    has_event: Array
    probability: Array  # Of the event, as it was expected. It is NaN where the log has none.


def _survey(
    data: Data,
    table: Table,
    late: LateOutcomes | None,
    action_set: ActionSet,
    columns: LogColumns,
    maturity: Maturity | None,
) -> tuple[_SurveyedRows, list[str]]:
    """Read the rows that are old enough, and list the actions that they got."""
    outcomes = OutcomeReader(action_set, table, level_key, late)
    decisions = DecisionReader(DecisionLog(observed="both", columns=columns), action_set.names, table)
    action_names: dict[str, str] = {}

    def read(cells: Cells) -> _SurveyedRows:
        has_event, has_outcome = np.atleast_2d(outcomes.read(cells).event).any(axis=0), ~cells.keep_left_out()
        earlier_faults, logged, probability = len(cells.faults), decisions.read(cells), np.full(cells.rows, np.nan)
        for fault in cells.faults[earlier_faults:] if data.rejects is None else ():  # The main pass may not read these.
            row = int(fault.mask.argmax())
            raise DataError(f"{cells.origin.at(int(cells.lines[row]))}: {fault.reason(row)}.")
        if columns.probability:
            probability = cells.trial_copy().numbers(columns.probability)
        if maturity:
            cells.leave_out(maturity.too_young(cells))
        for name in decisions.action_names(cells, logged.is_acted & logged.has_decision & ~cells.is_left_out):
            action_names.setdefault(level_key(name), name)
        return _SurveyedRows(logged, has_outcome, has_event & has_outcome, probability)

    optional = ColumnNeeds.of(texts=filter(None, [columns.probability, maturity.time_column if maturity else None]))
    batches = _read_all(data, outcomes.needs.union(decisions.needs, optional), read)
    if not batches:
        raise DataError(f"{table.name}: it has no rows.")
    return concatenate(batches), [name for key, name in action_names.items() if key]


# What the rows show.


def _check_is_whole(logged: LoggedRows, table_name: str) -> None:
    """Refuse a log whose random rows are not acted on as often as their propensities say."""
    for is_planned in (True, False):
        rows = logged.is_random & (logged.is_planned == is_planned)
        probability, acted = logged.acting_probability[rows], int(logged.is_acted[rows].sum())
        if abs(acted - probability.sum()) > _STANDARD_ERRORS * math.sqrt(probability @ (1 - probability)) + 1:
            raise DataError(
                f"{table_name}: by the propensities, about {probability.sum():,.0f} of {len(probability):,} rows "
                f"should have been acted on, but {acted:,} were. The log has to keep every row, as predict writes it "
                f"without {mention('--selected')}. If that is some other propensity, rename its column."
            )


def _observed_side(rows: _SurveyedRows, is_incremental: bool) -> Observed:
    """Find the one side that shows outcomes, if the other has none, or has no event where many were expected."""
    acted = rows.logged.is_acted
    sides: dict[Observed, Array] = {"acted": acted, "skipped": ~acted}
    for name, side in sides.items():
        other = ~side
        if not (other.any() and rows.has_outcome[side].any()) or rows.has_event[other].any():
            continue
        if not rows.has_outcome[other].any():
            return name
        known, events = side & rows.has_outcome, rows.has_event[side].sum()
        if np.isnan(rows.probability).any():
            many_were_expected = other.sum() * events / known.sum() >= _MANY_BY_RATE
        else:  # If the observed side fell short of what was expected, the other may have too.
            shortfall = min(events / (rows.probability[known].sum() or 1), 1)
            many_were_expected = rows.probability[other].sum() * shortfall >= _MANY_BY_PROBABILITY
        # Where the action is meant to cause the event, a side without any is a result.
        if many_were_expected and not is_incremental:
            return name
    return "both"


def _check_for_stray_events(rows: _SurveyedRows, table_name: str) -> None:
    """Stop if a side has only a few stray events, as where some refused loans were granted by hand."""
    logged, is_acted = rows.logged, rows.logged.is_acted
    # Few give without being asked, and a holdout measures that rightly.
    sides = {"skipped": is_acted} | ({} if (logged.is_random & logged.is_planned).any() else {"acted": ~is_acted})
    for observed, doubted in sides.items():
        events, expected = rows.has_event[doubted].sum(), rows.probability[doubted].sum()
        other_share = rows.has_event[~doubted].sum() / (rows.probability[~doubted].sum() or 1)
        if (expected := expected * min(other_share, 1)) >= _MANY_TO_DOUBT and events < _DOUBTFUL_SHARE * expected:
            raise DataError(
                f"{table_name}: the rows that were not {SIDE_WORDS[observed]} have {counted(int(events), 'event')}, "
                f"where about {expected:,.0f} were expected. If their decisions hid their outcomes, give "
                f"{mention('--observed', observed)}. If not, give {mention('--observed', 'both')}."
            )


def _odds_factors(logged: LoggedRows, is_kept: Array) -> tuple[float, float]:
    """Work out the `odds_factors` of a `DecisionLog`, given the mask of the rows that are not dropped."""

    def factor(is_planned: bool) -> float:
        drawn = logged.is_random & (logged.is_planned == is_planned)
        acted, skipped = (is_kept[drawn & side] for side in (logged.is_acted, ~logged.is_acted))
        return float(acted.mean() / skipped.mean()) if acted.any() and skipped.any() else 1.0

    return factor(False), factor(True)


def _drawn_words(logged: LoggedRows) -> str:
    drawn = int(np.sum(logged.is_random & (logged.is_acted != logged.is_planned)))
    return f"only {counted(drawn, 'row')} went against the plan at random" if drawn else "nothing was randomised"


def _note_side(rows: _SurveyedRows, observed: Observed, is_stated: bool, log: Log) -> None:
    is_hidden = rows.logged.is_acted != (observed == "acted")
    if not is_stated:
        log.note(
            f"Only the rows that were {SIDE_WORDS[observed]} show outcomes, so the other {is_hidden.sum():,} are taken "
            f"to be unobserved. If they were observed, say so with {mention('--observed', 'both')}."
        )
    elif stray := int(rows.has_event[is_hidden].sum()):
        log.note(f"{mention('--observed', observed)}: the events of {counted(stray, 'other row')} are not counted.")
