"""Reading a table's columns into the feature matrix: for a fitted model, or in training, which learns levels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from edcli.arrays import Array
from edcli.batches import Accumulator, First, ParserState, Total
from edcli.errors import DataError
from edcli.features.kinds import (
    FIRST_LEVEL,
    MISSING,
    UNSEEN,
    DatePartFeature,
    Feature,
    FeatureKind,
    TextFeature,
    category_codes,
    date_parts,
    least_level_rows,
    new_feature,
    whole_columns,
)
from edcli.features.store import FeatureStore, StoreBuilder
from edcli.features.words import MOST_CHARACTERS, is_blank
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells, DistinctTexts
from edcli.io.dates import read_date
from edcli.io.numbers import outlast_a_day, read_duration
from edcli.io.table import Table
from edcli.log import Log
from edcli.options import DateOrder
from edcli.spelling import LevelRule, commonest_spelling, folded, level_key
from edcli.text import counted, mention, quoted

MOST_LEVELS = 100_000
# Each spelling is counted until the end, when the commonest levels are known.
MOST_SPELLINGS = 2_000_000
# Training holds a column's different texts in memory: up to so many bytes, or more under --text.
_TEXT_BYTES, _ASKED_TEXT_BYTES, _BYTES_BESIDE_A_TEXT = 300_000_000, 2_400_000_000, 150
# A level of few rows is not rare if it has this share of all the weight, as in a table of totals.
_COMMON_SHARE = 0.01
_NA = "na"
_PLAIN_YES_NO = (("1", "0"), ("yes", "no"), ("y", "n"), ("true", "false"))
_LISTED_COLUMNS = 5
# A column counts as numbers, or as dates, if this share of its filled cells can be read so.
_LEAST_READABLE_SHARE = 0.9


class FeatureReader:
    """Reads a fitted model's features from a table, and counts the cells whose level was rare or unseen in training."""

    def __init__(
        self,
        features: tuple[Feature, ...],
        table: Table,
        level_rule: LevelRule,
        cuts: Mapping[int, list[float]] | None = None,
    ) -> None:
        """Find the features' columns. Rounding to float32 will carry no value up to one of its feature's `cuts`."""
        self._level_rule, self._parts, self._cuts = level_rule, date_parts(features), cuts or {}
        self._columns = [(feature, table.find(feature.name, "the model")) for feature in whole_columns(features)]
        self.needs = ColumnNeeds().union(*(feature.needs(column) for feature, column in self._columns))
        self.categories = {column for feature, column in self._columns if not feature.is_ordered}
        self._unseen_cells, self._unseen_example = Total(Counter[str]()), First[str]()
        self.accumulators: list[Accumulator] = [self._unseen_cells, self._unseen_example]

    def read(self, cells: Cells) -> Array:
        """Read the matrix, of shape (features, rows)."""
        matrix = np.empty((len(self._columns) + len(self._parts), cells.rows), np.float32)
        for index, (feature, column) in enumerate(self._columns):
            matrix[index] = values = feature.read(cells, column, self._level_rule)
            _fill_parts(matrix, self._parts, feature.name, values)
            keep_below(self._cuts.get(index, ()), values, matrix[index])
            if not feature.is_ordered and len(unseen := np.flatnonzero(values == UNSEEN)):
                self._unseen_cells.value[column] += len(unseen)
                self._unseen_example.offer(f"{cells.quoted_cell(column, unseen[0])} in {quoted(column)}")
        return matrix

    def texts(self, cells: Cells) -> dict[str, Array]:
        """Read the cells of each column of free text, whose words the reasons name."""
        columns = ((feature.name, cells.columns[column]) for feature, column in self._columns if feature.vocabulary)
        return {name: column.fill_null("").to_numpy() for name, column in columns}

    def report(self, log: Log) -> None:
        if unseen := self._unseen_cells.value:
            commonest = unseen.most_common(_LISTED_COLUMNS)
            where = ", ".join(f"{count:,} in {quoted(column)}" for column, count in commonest)
            log.note(
                f"{counted(unseen.total(), 'cell')} held categories that were rare or unseen in training ({where}), "
                f"such as {self._unseen_example.value}."
            )


def keep_below(cuts: Iterable[float], values: Array, rounded: Array) -> None:
    """Mend, in place, each float32 that was rounded up to a cut from a value below it."""
    for cut in cuts:
        rounded[(values < cut) & (rounded >= np.float32(cut))] = np.nextafter(np.float32(cut), np.float32(-np.inf))


@dataclass(frozen=True)
class ChosenColumn:
    """A column of the training table that is read as a feature."""

    feature: Feature  # It has no levels and no date order yet.
    is_empty: bool
    is_asked_for: bool  # By --features or --text.


class FoundFeatures(NamedTuple):
    """What a pass over all the training rows has shown of the features."""

    features: tuple[Feature, ...]  # One for each row of the matrix that was read.
    kept: list[int]  # The indices of the columns, and then of the parts of their dates that might be of use.
    codes_by_key: dict[int, dict[str, int]]  # By the index of each category, and of each column of free text.
    useless: dict[str, str]  # The columns that are empty or constant, each with the reason.


class FeatureBuilder:
    """Reads the chosen columns of a training table, and learns their levels and ranges on the way."""

    def __init__(self, columns: Sequence[ChosenColumn]) -> None:
        self._columns = columns
        self._features = features = [column.feature for column in columns]
        filled = [column.feature for column in columns if not column.is_empty]
        self.needs = ColumnNeeds().union(*(feature.needs(feature.name) for feature in filled))
        self._levels = {index: _LevelCounter() for index, feature in enumerate(features) if not feature.is_ordered}
        self._texts = {
            index: _TextCollector(each.is_asked_for)
            for index, each in enumerate(columns)
            if each.feature.kind == "text"
        }
        self._coders: dict[int, _LevelCounter | _TextCollector] = {**self._levels, **self._texts}
        self._parts = [part for feature in features for part in feature.parts()]
        self.width = len(columns) + len(self._parts)
        self._lowest, self._highest = np.full(self.width, np.inf), np.full(self.width, -np.inf)
        self._has_missing = np.zeros(self.width, bool)

    def read(self, cells: Cells) -> Array:
        """Read the matrix, of shape (columns and parts of dates, rows). Categories have provisional codes."""
        matrix = np.empty((self.width, cells.rows), np.float32)
        for index, feature in enumerate(self._features):
            if self._columns[index].is_empty:
                matrix[index] = np.nan
            elif index in self._coders:
                matrix[index] = self._coders[index].provisional_codes(cells.texts(feature.name))
            else:
                advice = (
                    f". If that stands for a missing value, say so with {mention('--missing')}. If it is no "
                    f"{feature.kind} column, use {mention('--categorical')} or {mention('--ignore')}"
                )
                matrix[index] = values = feature.read(cells, feature.name, advice=advice)
                _fill_parts(matrix, self._parts, feature.name, values)
        return matrix

    def watch(self, matrix: Array, weight: Array) -> None:
        """Take note of rows that have passed every check."""
        for index, levels in self._levels.items():
            levels.count(matrix[index], weight)
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(matrix, axis=1))
        self._highest = np.fmax(self._highest, np.fmax.reduce(matrix, axis=1))
        self._has_missing |= np.isnan(matrix).any(axis=1)

    def merge(self, later: Self) -> None:
        for index, levels in self._levels.items():
            levels.merge(later._levels[index])
        for index, texts in self._texts.items():
            texts.merge(later._texts[index])
        self._lowest, self._highest = np.fmin(self._lowest, later._lowest), np.fmax(self._highest, later._highest)
        self._has_missing |= later._has_missing

    def store_of(self, matrices: StoreBuilder, found: FoundFeatures) -> FeatureStore:
        """Turn the matrices that this builder read into a store of the kept features, with their final codes."""
        final_codes = {index: self._coders[index].final_codes(codes) for index, codes in found.codes_by_key.items()}
        return matrices.finish(found.features).recoded(final_codes).select(found.kept)

    def finish(self, date_orders: Mapping[str, DateOrder]) -> FoundFeatures:
        """Complete the features, and choose which to keep. A useless column is kept only if it was asked for."""
        features, kept, codes_by_key, useless = [], [], {}, {}
        for index, column in enumerate(self._columns):
            name = column.feature.name
            levels: tuple[str, ...] = ()
            if counter := self._levels.get(index):
                levels, codes_by_key[index] = counter.finish()
                if counter.has_overflowed:
                    raise DataError(
                        f"Column {quoted(name)} has more different values than the limit of {MOST_SPELLINGS:,}. Leave "
                        f"it out with {mention('--ignore', quoted(name))}, or make it coarser."
                    )
            if texts := self._texts.get(index):
                levels, codes_by_key[index] = texts.finish(name)
            feature = column.feature.replace(levels=levels).with_date_order(date_orders.get(name))
            features.append(feature.with_range(self._lowest[index], self._highest[index]))
            has_one_value = self._lowest[index] == self._highest[index]
            if counter:
                has_one_value = len(levels) + counter.has_rare_levels == 1
                self._has_missing[index] |= counter.has_missing_word
            if texts and texts.has_overflowed:
                useless[name] = f"free text, and too much of it to try without {mention('--text')}"
            elif self._lowest[index] > self._highest[index] or (counter and not (levels or counter.has_rare_levels)):
                useless[name] = "empty"
            elif has_one_value and not self._has_missing[index]:
                useless[name] = "made of rare values only" if counter and counter.has_rare_levels else "constant"
            if column.is_asked_for or name not in useless:
                kept.append(index)
        spread = self._highest - self._lowest
        names = [feature.name for feature in features]
        for index, part in enumerate(self._parts, len(features)):
            if part.repeats_within(spread[names.index(part.name)]) and spread[index] > 0:
                kept.append(index)
        return FoundFeatures((*features, *self._parts), kept, codes_by_key, useless)


def _fill_parts(matrix: Array, parts: Sequence[DatePartFeature], name: str, values: Array) -> None:
    """Fill the last rows of the matrix with the parts that are made from one column's exact values."""
    for row, part in zip(matrix[len(matrix) - len(parts) :], parts, strict=True):
        if part.name == name:
            row[:] = part.codes_of(values)


class _LevelCounter:
    """Learns a category's levels as the rows go by, in such a way that the order of the rows changes none of them."""

    def __init__(self) -> None:
        self._codes: dict[str, float] = {}
        self._spellings: list[str] = []
        # For each provisional code, its rows that have a weight, and their weight.
        self._rows, self._weight = np.zeros(FIRST_LEVEL, np.int64), np.zeros(FIRST_LEVEL)
        self.has_rare_levels = self.has_missing_word = False  # `finish` sets these.

    @property
    def has_overflowed(self) -> bool:
        """Whether some rows came with a new spelling after the first MOST_SPELLINGS."""
        return bool(self._rows[UNSEEN])

    def provisional_codes(self, distinct: DistinctTexts) -> Array:
        """Give each row the code of its spelling, which serves until `finish`."""
        return distinct.by_row(map(self._code, distinct.texts))

    def count(self, codes: Array, weight: Array) -> None:
        """Count rows by their provisional codes."""
        self._add_rows(category_codes(codes), (weight > 0).astype(np.int64), weight)

    def merge(self, later: Self) -> None:
        codes = np.array([*range(FIRST_LEVEL), *map(self._code, later._spellings)], int)
        self._add_rows(codes[: len(later._rows)], later._rows, later._weight)

    def _add_rows(self, codes: Array, rows: Array, weight: Array) -> None:
        new_codes = FIRST_LEVEL + len(self._spellings) - len(self._rows)
        self._rows, self._weight = np.pad(self._rows, (0, new_codes)), np.pad(self._weight, (0, new_codes))
        np.add.at(self._rows, codes, rows)
        np.add.at(self._weight, codes, weight)

    def finish(self) -> tuple[tuple[str, ...], dict[str, int]]:
        """Return the common levels, sorted by key and each in its commonest spelling, and the final code of each key.

        A rare level may be a person's name or address, so its text goes no further.
        """
        keys = list(map(_key_of, self._spellings))
        synonyms = _yes_no_synonyms(set(keys) - {_NA})
        keys = [synonyms.get(key, key) for key in keys]
        spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
        weights: defaultdict[str, float] = defaultdict(float)
        counts = self._rows[FIRST_LEVEL:].tolist(), self._weight[FIRST_LEVEL:].tolist()
        for key, text, rows, weight in zip(keys, self._spellings, *counts, strict=False):
            if rows:
                weights[key] += weight
                spellings[key][key if synonyms else text.strip()] += rows
        enough = least_level_rows(self._rows.sum())
        heavy = max(least_level_rows(self._weight.sum()), _COMMON_SHARE * self._weight.sum())
        # Beside blanks, NA is a name, such as that of North America or Namibia. Alone, it is a missing value.
        self.has_missing_word = _NA in spellings and min(spellings[_NA].total(), self._rows[MISSING]) < enough
        if self.has_missing_word:
            del spellings[_NA]
        common = (key for key, rows in spellings.items() if rows.total() >= enough or weights[key] >= heavy)
        commonest = sorted(common, key=lambda key: (-spellings[key].total(), key))[:MOST_LEVELS]
        self.has_rare_levels = len(commonest) < len(spellings)
        codes = {key: code for code, key in enumerate(sorted(commonest), FIRST_LEVEL)}
        levels = tuple(commonest_spelling(spellings[key]) for key in codes)
        return levels, {_NA: MISSING} | codes | {key: codes[word] for key, word in synonyms.items() if word in codes}

    def final_codes(self, codes_by_key: Mapping[str, int]) -> Array:
        """Map provisional codes to final ones, given the keys' codes from `finish` after any merging."""
        of_spellings = (codes_by_key.get(_key_of(text), UNSEEN) for text in self._spellings)
        final_codes = np.array([MISSING, UNSEEN, *of_spellings], np.float32)
        final_codes[final_codes == MISSING] = np.nan
        return final_codes

    def _code(self, text: str) -> float:
        if (code := self._codes.get(text)) is not None:
            return code
        if not _key_of(text):
            return self._codes.setdefault(text, np.nan)
        if len(self._spellings) == MOST_SPELLINGS:
            return UNSEEN
        self._spellings.append(text)
        return self._codes.setdefault(text, FIRST_LEVEL + len(self._spellings) - 1)


class _TextCollector:
    """Gives each different text of a column a code, as `_LevelCounter` does, and keeps them all."""

    def __init__(self, is_asked_for: bool) -> None:
        self._is_asked_for, self._room = is_asked_for, _ASKED_TEXT_BYTES if is_asked_for else _TEXT_BYTES
        self._codes: dict[str, int] = {}

    @property
    def has_overflowed(self) -> bool:
        return self._room < 0

    def provisional_codes(self, distinct: DistinctTexts) -> Array:
        return distinct.by_row(map(self._code, distinct.texts))

    def _code(self, text: str) -> float:
        if self._room < 0 or is_blank(text):
            return np.nan
        if (text := text[:MOST_CHARACTERS]) not in self._codes:
            self._codes[text] = FIRST_LEVEL + len(self._codes)
            self._room -= len(text) + _BYTES_BESIDE_A_TEXT
        return self._codes[text]

    def merge(self, later: Self) -> None:
        for text in later._codes:
            self._code(text)
        self._room = -1 if later.has_overflowed else self._room

    def finish(self, name: str) -> tuple[tuple[str, ...], dict[str, int]]:
        """Return the texts in order, so that no code tells where its row stood, and the final code of each."""
        if self.has_overflowed and self._is_asked_for:
            raise DataError(
                f"Column {quoted(name)} has more text than the limit of {_ASKED_TEXT_BYTES / 1e9:g} GB in memory. Fit "
                "on a sample of the rows."
            )
        texts = () if self.has_overflowed else tuple(sorted(self._codes))
        return texts, {text: code for code, text in enumerate(texts, FIRST_LEVEL)}

    def final_codes(self, codes_by_text: Mapping[str, int]) -> Array:
        return np.array([np.nan, np.nan, *(codes_by_text.get(text, np.nan) for text in self._codes)], np.float32)


def _key_of(text: str) -> str:
    return level_key(text) or (_NA if folded(text) == _NA else "")


def _yes_no_synonyms(keys: set[str]) -> dict[str, str]:
    """Map each key to yes or no, where one file says true and false, say, and another 1 and 0."""
    pairs = [pair for pair in _PLAIN_YES_NO if keys.issuperset(pair)]
    if len(pairs) < 2 or len(keys) > 2 * len(pairs):
        return {}
    return {key: word for pair in pairs for key, word in zip(pair, ("yes", "no"), strict=True)}


class QuantityReader:
    """Reads a column as numbers or as dates, where it may be neither.

    Its kind is that of the model's feature or, with none, that of the first cells that are not blank.
    """

    def __init__(self, column: str, feature: Feature | None) -> None:
        self._column, self._feature = column, None if isinstance(feature, TextFeature) else feature
        self._kind = ParserState[FeatureKind | None](self._feature.kind if self._feature else None)
        self.unreadable_rows = Total(0)
        self.accumulators: list[Accumulator] = [self._kind, self.unreadable_rows]

    @property
    def kind(self) -> FeatureKind | None:
        return self._kind.value

    def read(self, cells: Cells) -> Array:
        """Read values of shape (rows,), with NaN for a cell that is blank or cannot be read."""
        self._kind.value = self.kind or self._kind_of(cells)
        if self.kind is None or self.kind == "category":
            return np.full(cells.rows, np.nan)
        values, is_unreadable = self._try(cells, self.kind)
        self.unreadable_rows.value += int((is_unreadable & ~cells.faulty_so_far()).sum())
        return values

    def read_strictly(self, cells: Cells) -> Array:
        """Read a column that is known to hold numbers or dates. A cell that cannot be read is a fault."""
        return self._read_as(cells, self.kind)

    def _kind_of(self, cells: Cells) -> FeatureKind | None:
        texts = cells.texts(self._column).texts
        durations = list(filter(None, map(read_duration, texts)))
        if 2 * len(durations) >= len(texts) > 0 and not outlast_a_day(durations):
            return "category"
        # Serial dates cannot be told from amounts.
        kinds: tuple[FeatureKind, ...] = ("date", "number") if any(map(read_date, texts)) else ("number",)
        for kind in kinds:
            values, is_unreadable = self._try(cells, kind)
            readable, unreadable = np.count_nonzero(~np.isnan(values)), is_unreadable.sum()
            if not readable + unreadable:
                return None
            if readable >= _LEAST_READABLE_SHARE * (readable + unreadable):
                return kind
        return "category"

    def _try(self, cells: Cells, kind: FeatureKind) -> tuple[Array, Array]:
        """Return the values and the mask of the unreadable cells, without faulting any row."""
        trial = cells.trial_copy()
        try:
            return self._read_as(trial, kind), trial.faulty_so_far()
        except DataError:  # Its decimal mark, or its order of day and month, is in doubt.
            return np.full(cells.rows, np.nan), np.ones(cells.rows, bool)

    def _read_as(self, cells: Cells, kind: FeatureKind | None) -> Array:
        feature = (
            self._feature if self._feature and self._feature.is_ordered else new_feature(self._column, kind or "number")
        )
        return feature.replace(offset=0.0).read(cells, self._column)
