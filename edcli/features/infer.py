"""Inferring what kind of feature each column of a training table makes.

A `Survey` gathers facts about the columns as the rows go by, and `guess_kind` judges each column on its facts.
"""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from edcli.arrays import Array
from edcli.features.kinds import Feature, FeatureKind, new_feature
from edcli.features.words import word_count
from edcli.io.blocks import Block, ColumnNeeds, as_numbers, is_quantity
from edcli.io.cells import FileConventions
from edcli.io.dates import SERIAL_RANGE, USUAL_FIRST_YEAR, first_year_of, is_english_month, read_date
from edcli.io.languages import is_currency
from edcli.io.missing import ENDLESS_DATE, NO_QUANTITY, without_missing
from edcli.io.numbers import (
    WrittenNumber,
    outlast_a_day,
    read_duration,
    read_number,
    read_open_ended,
    read_with_unit,
    unit_key,
    usual_unit,
)
from edcli.io.scan import gather_evidence, settle_conventions
from edcli.io.table import Table
from edcli.spelling import MISSING_WORDS, level_key
from edcli.text import joined, mention, quoted

FREE_TEXT = "free text"
# Past this many distinct values, a column is no short list of choices.
MANY_VALUES = 20
# With this many distinct values, a column named as an ID is one, however often they repeat.
_VERY_MANY_VALUES = 10_000
# More than a few sentences are free text, unless each has so many rows on average.
_FEW_TEXTS, _LEAST_ROWS_OF_LEVELS = 100, 10
_MOST_SAMPLED_VALUES = 5_000
_MOST_WAITING_TEXTS = 20_000
_MOST_JUDGED_TEXTS = 2_000
_HASH_RANGE = 2**64
_LEAST_MONTHS = 6
_LATE_DAY, _LATE_MONTH = 25, 10  # Dates reach these, and the parts of versions seldom do.
_CODE_DIGITS = 4  # A zero-padded code has at least this many.
_FEW_PLACEHOLDERS, _LEAST_PLACEHOLDERS = 3, 5  # Words such as "unknown" among numbers or dates, and the cells of each.
# Below this share of their size, the differences between numbers are lost in float32.
_LEAST_RELATIVE_SPREAD = 1e-5
# A smaller share of odd cells than these is taken for typing mistakes.
_LEAST_CODE_SHARE, _LEAST_MISFIT_SHARE = 0.02, 0.1

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)($|[\W_]))|[a-z]I[dD]$")
# Counts and measures have such names too, as in `No of orders` and `price index`.
_KEY_NAME = re.compile(
    r"(^|[\W_])(key|index|unnamed|row|rownum)($|[\W_])|(^|[\W_])(no|nr)\.?$|num(ber)?$", re.IGNORECASE
)
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_AS_OF_A_DATE = re.compile(r"(?i:[\W_](to|at|on|by)[\W_])|[a-z](To|At)[A-Z]")  # As in `spend_to_date`.
_MASKED = re.compile(r"(?=.{4})([0-9]+[x*#]+|[x*#]+[- ]?[0-9]+)", re.IGNORECASE)
_BAND = re.compile(r"[0-9]+ ?(-|–|to) ?[0-9]+")
_ENDS_IN_A_WORD = re.compile(r"[-+]?[0-9][0-9.,]* [^\d\s]{1,12}")
_LETTERS_AND_DIGITS = re.compile(r"(?P<letters>[^\W\d_]+)[-/]?[0-9]+")
_TWO_YEARS = re.compile(r"(?P<first>[0-9]{4})[-/](?P<second>[0-9]{2})")
_VERSION = re.compile(r"(?P<first>[1-9]?[0-9])\.(?P<second>[1-9]?[0-9])\.[1-9]?[0-9]")
_MONTH_AND_NUMBER = re.compile(r"[a-z]+-(?P<number>[0-9]{2})", re.IGNORECASE)

# Each text with the number of cells that it stands for.
_Texts = dict[str, float]


class Survey:
    """An accumulator of the facts about some columns of a table."""

    def __init__(self, names: Iterable[str], missing: Collection[str]) -> None:
        self.columns, self._missing = {name: ColumnFacts(name) for name in names}, missing

    def add(self, block: Block, frame: pl.DataFrame) -> None:
        for cells in frame:
            if facts := self.columns.get(cells.name):
                typed = block.typed(cells.name)
                numbers = as_numbers(typed) if typed is not None and is_quantity(typed.dtype) else None
                facts.add(without_missing(cells if numbers is None else numbers, self._missing))

    def fill(self, table: Table) -> list[FileConventions]:
        """Add every row of a table, and return each file's conventions."""
        return settle_conventions([gather_evidence(file, self.columns, self.add) for file in table.files()], table.log)

    def merge(self, other: Self) -> None:
        for name, facts in self.columns.items():
            facts.merge(other.columns[name])

    def needs_of_later_rows(self) -> ColumnNeeds:
        """Ask for numbers where all cells so far were such. That is faster, and hides only zero-padding."""
        numbers = {
            name
            for name, facts in self.columns.items()
            if 0 < facts.plain_cells == facts.filled and not facts.may_be_zero_padded
        }
        return ColumnNeeds.of(numbers=numbers, texts=self.columns.keys() - numbers)


class ColumnFacts:
    """What one column of a training table holds. The facts come out the same in any order of the rows."""

    def __init__(self, name: str) -> None:
        self.name = name
        # The cells that are plain numbers, with either decimal mark.
        self.plain_cells, self.low, self.high, self.are_whole = 0, np.inf, -np.inf, True
        self.numbers = ValueSample()  # Given up once `has_many_fractions` is set.
        self.has_many_fractions = False
        self._has_short_number = self._has_leading_zero = False
        # The other cells. Those with no digit can be neither numbers nor dates.
        self.with_digits, self.words = ValueSample(), ValueSample()
        self._waiting: list[pl.DataFrame] = []  # Texts with their counts. Many blocks are taken in at once.
        self._lock = threading.Lock()

    @property
    def filled(self) -> int:
        """The number of cells that are not missing."""
        return self.plain_cells + self.with_digits.cells + self.words.cells

    @property
    def may_be_zero_padded(self) -> bool:
        """Whether the numbers could be codes with leading zeros, which only their text can show."""
        return self.are_whole and not self._has_short_number

    @property
    def is_zero_padded(self) -> bool:
        return self.may_be_zero_padded and self._has_leading_zero

    def add(self, cells: pl.Series) -> None:
        """Add a block's cells, which are Float64 or text. This is safe to call from any thread."""
        if cells.dtype != pl.String:
            with self._lock:
                self._add_numbers(cells)
                self._has_short_number |= self.low < 10 ** (_CODE_DIGITS - 1)
            return
        # Both ways give the same facts. Counting first is the faster one, unless the cells may be numbers.
        if self.plain_cells or not self._waiting:
            numbers = cells.cast(pl.Float64, strict=False)
            with self._lock:
                self._add_written_numbers(cells, numbers)
            if numbers.null_count() == cells.null_count():
                return
            cells = cells.filter(numbers.is_null())
        counted = cells.drop_nulls().alias("value").value_counts()
        with self._lock:
            self._waiting.append(counted)
            if len(self._waiting) == 1 or sum(map(len, self._waiting)) > _MOST_WAITING_TEXTS:
                self.catch_up()

    def merge(self, other: Self) -> None:
        other.catch_up()
        self.plain_cells += other.plain_cells
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.are_whole &= other.are_whole
        self._has_short_number |= other._has_short_number
        self._has_leading_zero |= other._has_leading_zero
        self.with_digits.merge(other.with_digits)
        self.words.merge(other.words)
        self.has_many_fractions |= other.has_many_fractions
        if not self.has_many_fractions:
            self.numbers.merge(other.numbers)
            self.has_many_fractions = not self.are_whole and self.numbers.distinct > MANY_VALUES

    def __getstate__(self) -> dict[str, Any]:
        self.catch_up()
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def catch_up(self) -> None:
        """Take in the texts that are waiting. Until then, the facts are incomplete."""
        if not any(map(len, self._waiting)):
            return
        counted = pl.concat(self._waiting, rechunk=True).with_columns(pl.col("value").str.strip_chars())
        self._waiting = [counted.clear()]
        texts, counts = counted
        numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if numbers.null_count() < len(numbers):
            self._add_written_numbers(texts, numbers, counts.to_numpy())
            counted = counted.filter(numbers.is_null())
        lower = counted["value"].str.to_lowercase()
        counted = counted.filter(
            ~(lower.is_in(list(MISSING_WORDS)) | lower.str.contains(f"{NO_QUANTITY}|{ENDLESS_DATE}"))
        )
        has_digit = counted["value"].str.contains("[0-9]")
        self.with_digits.add_counted(counted.filter(has_digit))
        self.words.add_counted(counted.filter(~has_digit))

    def _add_written_numbers(self, texts: pl.Series, numbers: pl.Series, counts: Array | None = None) -> None:
        """Add the texts that are numbers, and note their padding. `numbers` is null for the other texts."""
        self._add_numbers(numbers, counts)
        if self.may_be_zero_padded:
            texts = texts.filter(numbers.is_finite())
            self._has_short_number = (texts.str.len_bytes() < _CODE_DIGITS).any()
            self._has_leading_zero |= (texts.filter(texts.str.starts_with("0")).str.contains(r"^0[0-9]{3}")).any()

    def _add_numbers(self, numbers: pl.Series, counts: Array | None = None) -> None:
        values = numbers.to_numpy()
        if not len(values):
            return
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            is_finite = np.isfinite(values)
            self._add_numbers(pl.Series(values[is_finite]), None if counts is None else counts[is_finite])
            return
        self.plain_cells += len(values) if counts is None else int(counts.sum())
        self.low, self.high = min(self.low, float(low)), max(self.high, float(high))
        self.are_whole = self.are_whole and bool((values == np.floor(values)).all())
        if self.has_many_fractions or (not self.are_whole and len(set(values[:100].tolist())) > MANY_VALUES):
            self.has_many_fractions = True
            return
        if counts is None:
            self.numbers.add(numbers)
        else:
            self.numbers.add_counted(pl.DataFrame({"value": numbers, "count": counts}))
        self.has_many_fractions = not self.are_whole and self.numbers.distinct > MANY_VALUES


class ValueSample:
    """A sample of a column's distinct values, with their counts, that is the same in any order of the rows.

    It keeps the values with the lowest hashes, so each is counted in full or not at all.
    """

    def __init__(self) -> None:
        self.cells = 0  # The count of all cells, sampled or not.
        self._stride = 1  # One value in this many is sampled.
        self._parts: list[pl.DataFrame] = []
        self._is_merged = False

    def add(self, values: pl.Series) -> None:
        self.cells += len(values)
        if self._stride > 1:
            values = values.filter(values.hash() < _HASH_RANGE // self._stride)
        self._keep(values.alias("value").value_counts())

    def add_counted(self, counted: pl.DataFrame) -> None:
        """Add values that are counted already, in the columns `value` and `count`."""
        self.cells += int(counted["count"].sum())
        self._keep(self._sampled(counted))

    def merge(self, other: Self) -> None:
        self.cells += other.cells
        if other._stride > self._stride:
            self._stride = other._stride
            self._parts = list(map(self._sampled, self._parts))
        for counted in other._parts:
            self._keep(self._sampled(counted))

    @property
    def is_whole(self) -> bool:
        """Whether every value is in the sample."""
        self.counted()
        return self._stride == 1

    @property
    def distinct(self) -> int:
        """The number of distinct values. It is an estimate, unless the sample is whole."""
        return min(len(self.counted()) * self._stride, self.cells)

    def counted(self) -> pl.DataFrame:
        """Merge and thin the sample, and return each `value` in it with its `count`."""
        if not self._parts:
            return pl.DataFrame(schema={"value": pl.String, "count": pl.UInt32})
        merged = self._parts[0] if self._is_merged else pl.concat(self._parts).group_by("value").sum()
        while len(merged) > _MOST_SAMPLED_VALUES:
            self._stride *= 2
            merged = self._sampled(merged)
        self._parts, self._is_merged = [merged], True
        return merged

    def _keep(self, counted: pl.DataFrame) -> None:
        if len(counted):
            self._parts.append(counted)
            self._is_merged = False
        if sum(map(len, self._parts)) > 4 * _MOST_SAMPLED_VALUES:
            self.counted()

    def _sampled(self, counted: pl.DataFrame) -> pl.DataFrame:
        return counted.filter(counted["value"].hash() < _HASH_RANGE // self._stride) if self._stride > 1 else counted


# Judging a column on its facts.


@dataclass(frozen=True)
class Guess:
    """The kind of feature that a column seems to make, and what to tell the user about it."""

    kind: FeatureKind | None  # None if the column has no value.
    why_unfit: str | None = None  # Why it is left out, unless the user asks for it.
    warning: str | None = None  # This and the note follow the column's name in a sentence.
    note: str | None = None
    error: str | None = None  # So does this, which stops the fit unless the user says how to take the column.
    is_constant: bool = False
    # These are as in `Feature`.
    offset: float = 0.0
    unit: str | None = None
    missing_words: tuple[str, ...] = ()
    first_year: int = USUAL_FIRST_YEAR

    def feature(self, name: str) -> Feature:
        fields = {key: getattr(self, key) for key in ("offset", "unit", "missing_words", "first_year")}
        return new_feature(name, self.kind or "number", **fields)


def guess_kind(facts: ColumnFacts) -> Guess:
    """Judge from a column's facts whether it holds numbers, dates or categories, and whether it is fit to use."""
    if not facts.filled:
        return Guess(None, is_constant=True)
    with_digits, words = _texts_to_judge(facts.with_digits), _texts_to_judge(facts.words)
    distinct_plain = facts.plain_cells if facts.has_many_fractions else facts.numbers.distinct
    distinct = distinct_plain + _distinct_levels(facts.with_digits) + _distinct_levels(facts.words)
    with_digits |= {text: words.pop(text) for text in list(words) if "-" in text and read_number(text).by_mark}
    placeholders = _placeholders(words, facts.filled) if distinct_plain + len(with_digits) > MANY_VALUES else {}
    filled = facts.filled - sum(placeholders.values())
    guess = _as_numbers(facts, with_digits, filled, distinct_plain, distinct) or _as_dates(
        facts.name, with_digits, filled
    )
    if guess and guess.kind != "category" and placeholders:
        missing_words = tuple(sorted({text.lower() for text in placeholders}))
        note = f"has {guess.kind}s and {joined(list(map(quoted, missing_words)))}, which is read as a missing value"
        guess = replace(guess, note=note, missing_words=missing_words)
    return replace(guess or _as_text(facts, [*with_digits, *words], distinct), is_constant=distinct == 1)


def _placeholders(words: _Texts, filled: int) -> _Texts:
    """Pick the words, such as `unknown`, that stand among numbers or dates too often to be typing mistakes."""
    cells = Counter[str]()
    for text, count in words.items():
        cells[text.lower()] += round(count)
    common = {text for text, count in cells.items() if count >= max(_LEAST_CODE_SHARE * filled, _LEAST_PLACEHOLDERS)}
    return {text: count for text, count in words.items() if text.lower() in common and len(common) <= _FEW_PLACEHOLDERS}


def _texts_to_judge(sample: ValueSample) -> _Texts:
    """Pick all of a sample's texts, or an even spread of them if they are many."""
    counted = sample.counted().sort("value")
    if sample.is_whole and len(counted) <= _MOST_JUDGED_TEXTS:
        return dict(counted.iter_rows())
    texts = counted["value"].gather_every(len(counted) // _MOST_JUDGED_TEXTS + 1)
    return dict.fromkeys(texts, sample.cells / len(texts))


def _distinct_levels(sample: ValueSample) -> int:
    return len(set(map(level_key, sample.counted()["value"]))) if sample.is_whole else sample.distinct


def _are_nearly_all(cells: float, filled: float, distinct: int) -> bool:
    """Tell whether so many cells are of one kind that the others are mistakes to report, and not categories."""
    are_most = 2 * cells > filled
    return cells >= 0.9 * filled or (are_most and (distinct > MANY_VALUES or filled - cells <= 2))


def _as_numbers(
    facts: ColumnFacts, with_digits: _Texts, filled: float, distinct_plain: int, distinct: int
) -> Guess | None:
    unit = _unit_of(facts, with_digits)
    read = read_with_unit if unit else read_number
    written = {text: number for text in with_digits if (number := read(text)).by_mark}
    durations = {text: duration for text in with_digits if (duration := read_duration(text))}
    written |= durations if outlast_a_day(durations.values()) else {}
    distinct_numbers = distinct_plain + len(written)
    others = {text: cells for text, cells in with_digits.items() if text not in written}
    # Alone, `<18` and `65+` are the names of bands.
    open_ended = {text: limit for text in others if distinct_numbers > 1 and (limit := read_open_ended(text))}
    number_cells = facts.plain_cells + sum(with_digits[text] for text in (*written, *open_ended))
    if not _are_nearly_all(number_cells, filled, distinct_numbers):
        return None
    if _are_codes_not_numbers(others, facts.filled, distinct) or _are_codes_not_money(written):
        return None
    guess = _guess_of_whole_numbers(facts, distinct) if facts.plain_cells and facts.are_whole else Guess("number")
    if guess.kind != "number":
        return guess
    if open_ended:
        text, number = next(iter(open_ended.items()))
        note = f"has open-ended cells, such as {quoted(text)}, read as {min(number.by_mark.values()):g}"
        guess = replace(guess, note=note)
    values = [value for number in written.values() for value in number.by_mark.values()]
    low, high = min([facts.low, *values]), max([facts.high, *values])
    varies_only_in_last_digits = 0 < high - low < _LEAST_RELATIVE_SPREAD * abs(low)
    return replace(guess, unit=unit, offset=low if varies_only_in_last_digits else 0.0)


def _unit_of(facts: ColumnFacts, with_digits: _Texts) -> str | None:
    """Find the one unit, such as kg, that follows many different numbers. A word before them makes a code."""
    if len(with_digits) <= MANY_VALUES or (facts.plain_cells and (facts.low or facts.high)):
        return None
    unit = usual_unit(with_digits)
    units = {unit_key(number.unit) for text in with_digits if (number := read_with_unit(text)).by_mark} if unit else ()
    is_after = unit and all(not text[:1].isalpha() and not _MASKED.fullmatch(text) for text in with_digits)
    return unit if unit and is_after and len(units) == 1 and not is_currency(unit) else None


def _are_codes_not_money(written: Mapping[str, WrittenNumber]) -> bool:
    """Tell codes such as RM-101 and ALL20, whose letters happen to be a currency, from amounts such as Rp15000."""
    codes = [text for text in written if _LETTERS_AND_DIGITS.fullmatch(text)]
    if not codes or len(codes) < 0.9 * len(written):
        return False
    have_dashes = 2 * sum("-" in text for text in codes) > len(codes)
    return have_dashes or len(codes) <= MANY_VALUES or len({written[text].unit for text in codes}) > 1


def _are_codes_not_numbers(others: Mapping[str, float], filled: int, distinct: int) -> bool:
    """Tell whether the column holds codes, as `902xx` among postcodes or `3-5` would show.

    `others` counts the cells that have digits but are no numbers.
    """
    patterns = [_MASKED, _BAND] if distinct <= MANY_VALUES else [_MASKED]
    code_cells = sum(cells for text, cells in others.items() if any(pattern.fullmatch(text) for pattern in patterns))
    return code_cells >= max(_LEAST_CODE_SHARE * filled, 2)


def _guess_of_whole_numbers(facts: ColumnFacts, distinct: int) -> Guess:
    """Tell amounts from zero-padded codes, from IDs, and from dates such as 20260131 or a serial number."""
    kind: FeatureKind = "category" if facts.is_zero_padded else "number"
    is_named_as_date = _DATE_NAME.search(facts.name) and not _AS_OF_A_DATE.search(facts.name)
    if is_named_as_date and SERIAL_RANGE[0] < facts.low < facts.high < SERIAL_RANGE[1]:
        return Guess("date", note="is read as a spreadsheet's serial dates")
    if facts.low < facts.high and all(read_date(f"{day:.0f}") for day in facts.numbers.counted()["value"]):
        return Guess("date")
    filled, span, counts = facts.plain_cells, facts.high - facts.low + 1, facts.numbers.counted()["count"]
    repeats = (1 - len(counts) / max(int(counts.sum()), 1)) * filled
    nearly_all_differ = repeats <= 0.01 * filled and facts.numbers.distinct > 0.9 * filled and 2 * filled > facts.filled
    # So many distinct whole numbers in so small a range is no accident: measurements would collide.
    is_packed = nearly_all_differ and filled * filled > 30 * span * (1 + repeats)
    counts_up = nearly_all_differ and span == filled >= 5
    # Smaller ones of one length may be amounts, or times in seconds.
    are_long = facts.low > 2e9 and len(f"{facts.low:.0f}") == len(f"{facts.high:.0f}")
    are_keys = nearly_all_differ and filled >= 20 and (facts.is_zero_padded or are_long)
    are_too_long_to_count = facts.low > 2**53
    is_named = _is_named_as_id(facts, distinct, _ID_NAME, *[_KEY_NAME] * nearly_all_differ)
    is_id = is_packed or counts_up or are_keys or are_too_long_to_count or is_named
    return Guess(kind, "an ID" if is_id else None)


def _as_dates(name: str, with_digits: _Texts, filled: float) -> Guess | None:
    dates = [text for text in with_digits if read_date(text)]
    if not _are_nearly_all(sum(with_digits[text] for text in dates), filled, len(dates)):
        return None
    others = list(with_digits.keys() - dates)
    if _are_codes_not_dates(dates, others) or (_are_versions(dates, others) and not _DATE_NAME.search(name)):
        return None
    if not (years := _years_that_could_be_days(dates)):
        return Guess("date", first_year=first_year_of(dates))
    remark = (
        f"is read as months and years, such as {quoted(dates[0])}. If those are days, name it in "
        f"{mention('--categorical')}"
    )
    skips_years = len(years) <= max(years) - min(years)
    return Guess("date", warning=remark) if skips_years else Guess("date", note=remark)


def _are_codes_not_dates(dates: Sequence[str], others: Sequence[str]) -> bool:
    """Tell whether the dates are really codes. Of fiscal years, 2011-12 reads as a month and 2012-13 does not."""
    # GEN-10 and OUT-12 are months in some language, but a column of those has many months.
    words = {match["letters"] for text in dates if (match := _LETTERS_AND_DIGITS.fullmatch(text))}
    if len(words) < _LEAST_MONTHS and not all(map(is_english_month, words)):
        return True
    shapes = set(map(_shape, dates))
    misfits = sum(_shape(text) in shapes for text in others)
    if misfits >= max(2, _LEAST_MISFIT_SHARE * len(dates)) or all(map(_is_fiscal_year, dates)):
        return True
    return set(range(1, 29)) <= _years_that_could_be_days(dates)  # Then Dec-15 is a day, with no year.


def _are_versions(dates: Sequence[str], others: Sequence[str]) -> bool:
    """Tell versions such as 1.2.10 from dates, which have leading zeros, or run through the month or the year."""
    parts = [(int(match["first"]), int(match["second"])) for text in dates if (match := _VERSION.fullmatch(text))]
    if not parts or len(parts) < len(dates):
        return False
    if sum(bool(_VERSION.fullmatch(text)) for text in others) >= max(2, _LEAST_CODE_SHARE * len(dates)):
        return True
    days, months = map(set, zip(*parts, strict=True))
    are_monthly = len(months) >= _LATE_MONTH or (len(days) == 1 and max(months) >= _LATE_MONTH)
    return not (are_monthly or max(days | months) >= _LATE_DAY)


def _years_that_could_be_days(dates: Sequence[str]) -> set[int]:
    """Collect the numbers in dates such as Dec-15, unless one of them can only be a year."""
    numbers = {int(match["number"]) for text in dates if (match := _MONTH_AND_NUMBER.fullmatch(text))}
    return numbers if numbers <= set(range(1, 32)) else set()


def _shape(text: str) -> str:
    """Replace each digit with 9, and each letter with a."""
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", text))


def _is_fiscal_year(text: str) -> bool:
    years = _TWO_YEARS.fullmatch(text)
    return years is not None and (int(years["first"]) + 1) % 100 == int(years["second"])


def _as_text(facts: ColumnFacts, texts: list[str], distinct: int) -> Guess:
    filled = facts.filled
    mean_words = np.mean(list(map(word_count, texts))) if texts else 1
    are_rare = 2 * distinct > filled or distinct > min(
        max(filled / _LEAST_ROWS_OF_LEVELS, _FEW_TEXTS), _VERY_MANY_VALUES
    )
    if filled >= 10 and mean_words >= 4 and are_rare:
        return Guess("category", FREE_TEXT)
    if distinct > MANY_VALUES and (units := _mixed_units(facts, texts)):
        return Guess("category", error=f"has numbers in several units ({units}). Put them all in one")
    if (filled >= 10 and distinct > 0.9 * filled) or _is_named_as_id(facts, distinct, _ID_NAME, _KEY_NAME):
        return Guess("category", "an ID or free text, as nearly every value differs")
    return Guess("category")


def _mixed_units(facts: ColumnFacts, texts: list[str]) -> str | None:
    """List the units, if nearly all the texts are numbers with a space and one of a few words after them."""
    units = [read_with_unit(text).unit for text in texts if _ENDS_IN_A_WORD.fullmatch(text)]
    spellings = {unit_key(unit): unit for unit in units if unit}
    are_several = len(spellings) + bool(facts.plain_cells) > 1 and len(spellings) <= _FEW_PLACEHOLDERS
    return ", ".join(sorted(spellings.values())) if are_several and len(units) > 0.9 * len(texts) else None


def _is_named_as_id(facts: ColumnFacts, distinct: int, *names: re.Pattern[str]) -> bool:
    return any(name.search(facts.name) for name in names) and (
        2 * distinct > facts.filled or distinct > _VERY_MANY_VALUES
    )
