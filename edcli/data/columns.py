"""The roles of a training table's columns: which become features, and reading those that steer validation."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edcli.arrays import Array
from edcli.batches import Numbering
from edcli.costs.expression import parse
from edcli.costs.spec import ActionSet
from edcli.errors import UsageError
from edcli.features.infer import FREE_TEXT, MANY_VALUES, ColumnFacts, Guess, Survey, guess_kind
from edcli.features.kinds import FeatureKind, IgnoredColumn, new_feature
from edcli.features.read import ChosenColumn
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.join import LateOutcomes, names_with_outcomes
from edcli.io.table import PANDAS_INDEX, Table, find_all
from edcli.options import FitOptions
from edcli.spelling import LevelRule, folded, level_key, loose_name
from edcli.text import mention, quoted

TRUTH_COLUMNS = ("true_gain", "true_stake")
_PERSON_NAME = re.compile(
    r"(customer|cust|client|account|acct|donor|member|user|patient|household|borrower|applicant|subscriber|person)"
    r"[\W_]*(id|uuid|guid|key|no|nr|num|number|ref|code|name)?"
    r"|(employee|student|player|visitor|buyer|guest|contact|policy|card|loan|contract|order|invoice|case|claim)"
    r"[\W_]*(no|nr|num|number|ref)|e[\W_]?mail([\W_]?address)?",
    re.IGNORECASE,
)
_OTHER_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)($|[\W_]))|[a-z]I[dD]$")
# With fewer values, or with more rows to each, an ID that is not a person's names a kind of row, such as a branch.
_LEAST_PEOPLE, _LEAST_OTHER_IDS, _MOST_ROWS_PER_ID = 20, 50, 50
_LEAST_REPEATED_SHARE = 0.1
# Whatever its name, a column of texts or long numbers is an ID if this share repeat, with at most so many rows to each.
_SHARE_OF_UNNAMED_ID, _MOST_ROWS_PER_UNNAMED_ID, _LEAST_LONG_NUMBER = 0.8, 10, 1e7
# A value with this share of the rows, and so many times as many as the usual one, is no one's ID.
_COMMON_ID_SHARE, _COMMON_ID_FACTOR = 0.03, 20
_FIRST_ROWS = 20_000


@dataclass(frozen=True, kw_only=True)
class ColumnFlags:
    """The columns that a fit's options name."""

    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    key: str | None = None  # The column of --on.
    score: str | None = None
    keys: tuple[str, ...] = ()  # Those of --key.
    is_one_row_a_key: bool = False  # At each cut-off of a log.
    summaries: tuple[str, ...] = ()  # The numbers that were made from earlier events.
    of_log: tuple[str, ...] = ()  # The columns that say what was done to each row, and why.

    @staticmethod
    def found_in(table: Table, late: LateOutcomes | None, options: FitOptions) -> ColumnFlags:
        """Look up the columns that the options name, in the table's own spelling."""
        score = options.score and table.find(options.score, "--score")
        return ColumnFlags(
            score=score,
            group=options.group and table.find(options.group, "--group"),
            time=options.time and table.find(options.time, "--time"),
            key=table.find(late.key, "--on") if late else None,
            features=(score,) if score else find_all(table, options.features, "--features"),
            ignore=find_all(names_with_outcomes(table, late), options.ignore, "--ignore", in_every_file=False),
            categorical=find_all(table, options.categorical, "--categorical"),
            text=find_all(table, options.text, "--text"),
            known=(*find_all(table, options.known, "--known"), *filter(None, [score])),
            increasing=find_all(table, options.increasing, "--increasing"),
            decreasing=find_all(table, options.decreasing, "--decreasing"),
        )


@dataclass(frozen=True)
class ReadingPlan:
    """How a training table's columns are read. Rows that were read under another plan have to be read again."""

    columns: tuple[ChosenColumn, ...]  # In order of name, so that the order of a file's columns changes nothing.
    time_is_a_number: bool
    repeated_id: str | None  # It takes the place of --group.


@dataclass(frozen=True)
class ColumnChoice:
    """A reading plan, and what to tell the user about it."""

    plan: ReadingPlan
    ignored: list[IgnoredColumn]
    notes: list[str]
    warnings: list[str]
    errors: list[str]  # They count only once all the rows have been surveyed.


class ColumnChooser:
    """Chooses which columns of a training table become features, and of what kind."""

    def __init__(self, table: Table, action_set: ActionSet, flags: ColumnFlags, is_value_assumed: bool) -> None:
        self._table, self._flags = table, flags
        self._assumed_value = action_set.outcome_columns[0] if is_value_assumed else None
        self._barred = _barred(table, action_set, flags)
        self._needed = {*flags.features, *flags.text, *([] if flags.score else action_set.known_columns())}
        self._nested = {name for name, dtype in table.types.items() if dtype.is_nested() and name not in self._needed}
        self._never_text = {
            *flags.categorical,
            *action_set.known_columns(),
            flags.score,
            flags.key,
            flags.group,
            flags.time,
        }
        for name in filter(self._never_text.__contains__, flags.text):
            raise UsageError(
                f"{mention('--text', quoted(name))}: another option or a cost already says how to read it."
            )
        self._candidates = [name for name in table.names if name not in self._barred]
        spoken_for = {*self._needed, *action_set.first.known_afterwards, *flags.categorical, *self._nested, flags.time}
        spoken_for.update(action_set.known_columns(), flags.keys, flags.summaries)
        ids = [name for name in table.names if _may_be_id(name, table) and name not in spoken_for]
        has_groups = flags.group or flags.is_one_row_a_key
        self._id_columns = [] if has_groups else ids
        self._may_be_unnamed_ids = [] if has_groups else [name for name in self._candidates if name not in spoken_for]

    def new_survey(self) -> Survey:
        """Start a survey of the columns that `choose` has to know about."""
        may_be_features = [name for name in self._candidates if name not in self._nested]
        others = filter(None, [self._flags.time, self._assumed_value])
        return Survey(dict.fromkeys([*may_be_features, *self._id_columns, *others]), self._table.first.dialect.missing)

    def choose(self, survey: Survey) -> ColumnChoice:
        """Choose the features from a survey of some or all of the rows."""
        flags, notes, warnings, errors = self._flags, [], [], []
        for facts in survey.columns.values():
            facts.catch_up()
        guesses = {
            name: Guess("category", "a list or a record") if name in self._nested else guess_kind(survey.columns[name])
            for name in self._candidates
        }
        for name in guesses.keys() & flags.summaries:
            guesses[name] = Guess(guesses[name].kind and "number", is_constant=guesses[name].is_constant)
        unfit = self._unfit(guesses)
        unnamed_ids = (name for name in self._may_be_unnamed_ids if _repeats_as_id(survey.columns[name], guesses[name]))
        repeated_id = _find_repeated_id(survey.columns[name] for name in self._id_columns) or next(unnamed_ids, None)
        if repeated_id:
            in_folds = "" if flags.time else ", and stay in one fold unless validation goes forward"
            notes.append(
                f"Column {quoted(repeated_id)} is an ID that repeats. The rows of each value count as one in the "
                f"intervals{in_folds}. If it only names a kind of row, say so with {mention('--categorical')}."
            )
            if _PERSON_NAME.fullmatch(repeated_id) and repeated_id in guesses and not flags.time:
                unfit[repeated_id] = "an ID"
        restricts = bool(flags.score) or not all(name in unfit or guesses[name].is_constant for name in flags.features)
        if flags.features and not restricts:
            notes.append(
                f"{mention('--features')} names only columns that would be left out, such as an ID, so they join the "
                "usual features and do not replace them. To choose the features, name each one."
            )
        if not restricts:
            advice = f" To leave the column out, use {mention('--ignore')}."
            self._table.check_usable(guesses.keys() - self._nested, advice)
        not_named = f"not named in {mention('--score' if flags.score else '--features')}"
        texts = {name for name, guess in guesses.items() if guess.why_unfit == FREE_TEXT} - self._never_text | {
            *flags.text
        }
        unwanted = (
            dict.fromkeys(guesses, not_named)
            if restricts
            else {name: unfit[name] for name in unfit if name not in texts}
        )
        left_out = self._barred | {name: reason for name, reason in unwanted.items() if name not in self._needed}
        for name, outline in self._table.lacking.items():
            if name not in left_out:
                notes.append(f"{outline.origin.name} has no column {quoted(name)}, so its values are missing there.")

        chosen = []
        for name, guess in guesses.items():
            stated_kind: FeatureKind | None = (
                "text" if name in texts else "category" if name in flags.categorical else None
            )
            if not stated_kind and left_out.get(name) in (None, guess.why_unfit):
                other_ways = f"or name it in {mention('--categorical')} or {mention('--ignore')}"
                errors += [f"Column {quoted(name)} {guess.error}, {other_ways}."] if guess.error else []
                warnings += [f"Column {quoted(name)} {guess.warning}."] if guess.warning else []
                notes += [f"Column {quoted(name)} {guess.note}."] if guess.note else []
            if name not in left_out:
                feature = new_feature(name, stated_kind) if stated_kind else guess.feature(name)
                is_empty = guess.kind is None and not stated_kind
                chosen.append(ChosenColumn(feature, is_empty, is_asked_for=name in (*flags.features, *flags.text)))
        chosen.sort(key=lambda column: loose_name(column.feature.name))
        time = guess_kind(survey.columns[flags.time]) if flags.time else Guess(None)
        if (value := self._assumed_value) and _is_id(survey.columns[value]):
            errors.append(
                f"The last column, {quoted(value)}, is an ID, and so no value. Name the outcome with "
                f"{mention('--value')} or {mention('--label')}."
            )
        return ColumnChoice(
            ReadingPlan(
                tuple(chosen),
                time.kind == "number",
                repeated_id or (None if flags.group else next(iter(flags.keys), None)),
            ),
            [IgnoredColumn(name, reason) for name, reason in left_out.items()],
            notes,
            warnings,
            errors,
        )

    def _unfit(self, guesses: dict[str, Guess]) -> dict[str, str]:
        """Find the columns that are left out unless --features or a cost names them, each with the reason."""
        flags = self._flags
        unfit = {name: guess.why_unfit for name, guess in guesses.items() if guess.why_unfit}
        unfit |= dict.fromkeys(filter(PANDAS_INDEX.fullmatch, guesses), "the index that pandas stored")
        unfit = {
            name: reason for name, reason in unfit.items() if name not in flags.categorical or name in self._nested
        }
        return unfit | {
            name: f"named in {mention(flag)}"
            for name, flag in ((flags.key, "--on"), (flags.group, "--group"), (flags.time, "--time"))
            if name and name in guesses
        }


def _barred(table: Table, action_set: ActionSet, flags: ColumnFlags) -> dict[str, str]:
    """Find the columns that can never be features, each with the reason."""
    barred = {name: "part of the log of decisions" for name in flags.of_log if name != flags.score}
    barred |= dict.fromkeys(flags.keys, f"named in {mention('--key')}")
    barred |= dict.fromkeys(action_set.first.known_afterwards, "an outcome, not known when deciding")
    if treatment := action_set.treatment:
        of_propensity = parse(treatment.propensity or "1").columns
        barred |= {name: f"in {mention('--propensity')}" for name in of_propensity if name in barred}
        barred[treatment.column] = "the treatment"
    barred |= {name: "the simulation's truth" for name in table.names if _is_truth(name)}
    barred |= dict.fromkeys(flags.ignore, f"named in {mention('--ignore')}")
    wanted = {name: "--known" for name in flags.known if not (_is_truth(name) or name in flags.ignore)}
    wanted |= dict.fromkeys(flags.text, "--text")
    for name, flag in (wanted | dict.fromkeys(flags.features, "--score" if flags.score else "--features")).items():
        if name in barred:
            raise UsageError(f"{mention(flag, quoted(name))}: it is {barred[name]}, so it cannot be a feature.")
    return {name: reason for name, reason in barred.items() if name in table.names}


def _is_id(facts: ColumnFacts) -> bool:
    """Tell whether a column is an ID, by its values or by its name."""
    is_named_so = _least_id_values(facts.name) and facts.are_whole and facts.numbers.distinct > MANY_VALUES
    return bool(is_named_so) or guess_kind(facts).why_unfit == "an ID"


def _is_truth(name: str) -> bool:
    """Tell whether a column holds a simulation's truth. Each action may have a true gain of its own."""
    return loose_name(name) in map(loose_name, TRUTH_COLUMNS) or folded(name).startswith(f"{TRUTH_COLUMNS[0]}_")


def repeated_id_among_first_rows(table: Table, names: Iterable[str]) -> str | None:
    """Find an ID that repeats in a table's first rows, among some of its columns."""
    survey = Survey((name for name in names if _may_be_id(name, table)), table.first.dialect.missing)
    for block in table.first.first_blocks(_FIRST_ROWS) if survey.columns else ():
        survey.add(block, table.first.frame(block, ColumnNeeds.of(texts=survey.columns)))
    return _find_repeated_id(survey.columns.values())


def _may_be_id(name: str, table: Table) -> bool:
    is_nested = name in table.types and table.types[name].is_nested()
    return bool(_least_id_values(name)) and name not in table.lacking and not is_nested


def _find_repeated_id(columns: Iterable[ColumnFacts]) -> str | None:
    """Find a column whose values repeat, among some that are named like IDs. A person's comes first."""
    for facts in sorted(columns, key=lambda facts: _least_id_values(facts.name)):
        facts.catch_up()
        repeats = _rows_by_value(facts)
        if facts.has_many_fractions or len(repeats) + 1 < _least_id_values(facts.name):
            continue
        names_a_kind = repeats.mean() > _MOST_ROWS_PER_ID and not _PERSON_NAME.fullmatch(facts.name)
        if repeats[repeats > 1].sum() >= _LEAST_REPEATED_SHARE * repeats.sum() and not names_a_kind:
            return facts.name
    return None


def _repeats_as_id(facts: ColumnFacts, guess: Guess) -> bool:
    """Tell whether a column has many texts or long numbers, nearly all of which come a few times."""
    is_long_number = (
        guess.kind == "number" and facts.are_whole and facts.plain_cells and facts.low >= _LEAST_LONG_NUMBER
    )
    if not (guess.kind == "category" or is_long_number) or len(repeats := _rows_by_value(facts)) < _LEAST_OTHER_IDS:
        return False
    few_times = repeats[(repeats > 1) & (repeats <= 3 * _MOST_ROWS_PER_UNNAMED_ID)]
    return bool(repeats.mean() <= _MOST_ROWS_PER_UNNAMED_ID and few_times.sum() >= _SHARE_OF_UNNAMED_ID * repeats.sum())


def _rows_by_value(facts: ColumnFacts) -> Array:
    """Count the rows of a sample of a column's values, but for the commonest, which may stand for a missing one."""
    samples = facts.numbers, facts.with_digits, facts.words
    return np.sort(np.concatenate([sample.counted()["count"].to_numpy() for sample in samples]))[:-1]


def is_named_as_id(name: str) -> bool:
    return bool(_least_id_values(name))


def _least_id_values(name: str) -> int:
    """Return how many distinct values make a column of this name an ID, or 0 if it is not named like one."""
    if _PERSON_NAME.fullmatch(name):
        return _LEAST_PEOPLE
    return _LEAST_OTHER_IDS if _OTHER_ID_NAME.search(name) else 0


class GroupReader:
    """Reads a column of groups, such as that of --group, and numbers them as they come."""

    def __init__(self, column: str, level_rule: LevelRule = level_key) -> None:
        self._column, self._level_rule = column, level_rule
        self.needs = ColumnNeeds.of(texts=[column])
        self.numbering = Numbering()

    @property
    def number_of_blank(self) -> int | None:
        return self.numbering.by_key.get("")

    def read(self, cells: Cells) -> Array:
        """Read each row's group, numbered from 0."""
        distinct = cells.texts(self._column)
        return distinct.by_row((self.numbering.number(self._level_rule(text)) for text in distinct.texts), int)


class GroupHasher:
    """Reads a column of groups where no one numbering can be kept: in a stream, or in parts that are read apart."""

    def __init__(self, column: str) -> None:
        self._column = column
        self.needs = ColumnNeeds.of(texts=[column])

    def read(self, cells: Cells) -> Array:
        """Read the hash of each row's group."""
        distinct = cells.texts(self._column)
        return distinct.by_row((zlib.crc32(level_key(text).encode()) for text in distinct.texts), int)


def groups_of_id(hashes: Array) -> Array:
    """Number the groups of an ID from 0. A row with a blank, or a common value such as `guest`, is alone."""
    distinct, group, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    is_common = (sizes > _COMMON_ID_SHARE * len(hashes)) & (sizes > _COMMON_ID_FACTOR * np.median(sizes))
    is_alone = (is_common | (distinct == zlib.crc32(b"")))[group]
    return np.asarray(
        np.unique(np.where(is_alone, len(distinct) + np.arange(len(group)), group), return_inverse=True)[1]
    )


class TimeReader:
    """Reads the --time column, as numbers or as days since 1970. A row with no time is faulty."""

    def __init__(self, column: str, holds_numbers: bool) -> None:
        self._column, self._holds_numbers = column, holds_numbers
        self.needs = ColumnNeeds.of(texts=[column])

    def read(self, cells: Cells) -> Array:
        times = cells.numbers(self._column) if self._holds_numbers else cells.dates(self._column)
        cells.fault(np.isnan(times), lambda _: f"the {mention('--time')} column {quoted(self._column)} has no value")
        return times
