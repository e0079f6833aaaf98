"""What kind of feature a column makes, judged on the facts of a survey."""

import re
from dataclasses import dataclass, replace

import numpy as np

from edcli.dataset.features import FeatureKind
from edcli.ingest.lookalikes import are_codes_not_dates, are_codes_not_numbers, have_units, years_that_could_be_days
from edcli.ingest.survey import MANY_VALUES, ColumnFacts
from edcli.ingest.value_sample import ValueSample
from edcli.spelling import level_key
from edcli.tables.date_text import read_date
from edcli.tables.number_text import read_number, read_open_ended
from edcli.words import quoted

_LOOKED_AT_TEXTS = 2_000
# With so many different values, a column named as an ID is one, however often they repeat.
_VERY_MANY_VALUES = 10_000
_FEW_STAND_INS = 3
# Below this share of their size, the differences between numbers are lost in float32.
_LEAST_RELATIVE_SPREAD = 1e-5
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|unnamed|row|rownum|no|nr)($|[\W_]))|[a-z]I[dD]$|(?i:[\W_]number$)"
)
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")

# Each text with the number of cells that it stands for.
_Texts = dict[str, float]


@dataclass(frozen=True)
class Guess:
    kind: FeatureKind | None  # None if the column has no value.
    why_unfit: str | None = None  # Why it is left out, unless the user asks for it.
    warning: str | None = None
    note: str | None = None
    offset: float = 0.0
    is_constant: bool = False


def guess_kind(facts: ColumnFacts) -> Guess:
    if not facts.filled:
        return Guess(None, is_constant=True)
    with_digits, words = _looked_at(facts.with_digits), _looked_at(facts.words)
    different_plain = facts.plain_cells if facts.has_many_fractions else facts.numbers.different
    different = different_plain + _different_levels(facts.with_digits) + _different_levels(facts.words)
    guess = _as_numbers(facts, with_digits, different_plain, different) or _as_dates(facts, with_digits)
    guess = guess or _as_text(facts, with_digits, words, different_plain, different)
    return replace(guess, is_constant=different == 1)


def _looked_at(sample: ValueSample) -> _Texts:
    """Long columns of text are judged on an even spread of their values."""
    counted = sample.counted().sort("value")
    if sample.is_whole and len(counted) <= _LOOKED_AT_TEXTS:
        return dict(counted.iter_rows())
    texts = counted["value"].gather_every(len(counted) // _LOOKED_AT_TEXTS + 1)
    return dict.fromkeys(texts, sample.cells / len(texts))


def _different_levels(sample: ValueSample) -> int:
    return len(set(map(level_key, sample.counted()["value"]))) if sample.is_whole else sample.different


def _are_nearly_all(cells: float, filled: int, different: int) -> bool:
    """Past this point the other cells are taken for mistakes, and reported, rather than for categories."""
    are_most = 2 * cells > filled
    return cells >= 0.9 * filled or (are_most and (different > MANY_VALUES or filled - cells <= 2))


def _as_numbers(facts: ColumnFacts, with_digits: _Texts, different_plain: int, different: int) -> Guess | None:
    written = {text: number for text in with_digits if (number := read_number(text)).by_mark}
    different_numbers = different_plain + len(written)
    others = {text: cells for text, cells in with_digits.items() if text not in written}
    # Alone, `<18` and `65+` are the names of bands.
    open_ended = {text: limit for text in others if different_numbers > 1 and (limit := read_open_ended(text))}
    number_cells = facts.plain_cells + sum(with_digits[text] for text in (*written, *open_ended))
    if not _are_nearly_all(number_cells, facts.filled, different_numbers):
        return None
    if are_codes_not_numbers(others, facts.filled, different):
        return None
    guess = _guess_of_whole_numbers(facts, different) if facts.plain_cells and facts.are_whole else Guess("number")
    if guess.kind != "number":
        return guess
    if open_ended:
        text, number = next(iter(open_ended.items()))
        guess = replace(
            guess, note=f"has open-ended cells, such as {quoted(text)}, read as {min(number.by_mark.values()):g}"
        )
    values = [value for number in written.values() for value in number.by_mark.values()]
    low, high = min([facts.low, *values]), max([facts.high, *values])
    varies_only_in_last_digits = 0 < high - low < _LEAST_RELATIVE_SPREAD * abs(low)
    return replace(guess, offset=low) if varies_only_in_last_digits else guess


def _guess_of_whole_numbers(facts: ColumnFacts, different: int) -> Guess:
    kind: FeatureKind = "category" if facts.is_zero_padded else "number"
    if _DATE_NAME.search(facts.name) and 10_000 < facts.low < facts.high < 80_000:
        return Guess(
            kind, warning="looks like a spreadsheet's serial dates, and is read as numbers. Format it as dates"
        )
    filled, span, counts = facts.plain_cells, facts.high - facts.low + 1, facts.numbers.counted()["count"]
    repeats = (1 - len(counts) / max(int(counts.sum()), 1)) * filled
    nearly_all_differ = (
        repeats <= 0.01 * filled and facts.numbers.different > 0.9 * filled and 2 * filled > facts.filled
    )
    # So many different whole numbers in so small a range is no accident: measurements would collide.
    is_packed = nearly_all_differ and filled * filled > 30 * span * (1 + repeats)
    counts_up = nearly_all_differ and span == filled >= 5
    # Smaller ones of one length may be times in seconds.
    are_long = facts.low > 2e9 and len(f"{facts.low:.0f}") == len(f"{facts.high:.0f}")
    are_keys = nearly_all_differ and filled >= 20 and (facts.is_zero_padded or are_long)
    are_too_long_to_count = facts.low > 2**53
    is_id = is_packed or counts_up or are_keys or are_too_long_to_count or _is_named_as_id(facts, different)
    return Guess(kind, "an ID" if is_id else None)


def _as_dates(facts: ColumnFacts, with_digits: _Texts) -> Guess | None:
    dates = [text for text in with_digits if read_date(text)]
    if not _are_nearly_all(sum(with_digits[text] for text in dates), facts.filled, len(dates)):
        return None
    if are_codes_not_dates(dates, list(with_digits.keys() - dates)):
        return None
    if not (years := years_that_could_be_days(dates)):
        return Guess("date")
    remark = f"is read as months and years, such as {quoted(dates[0])}. If those are days, name it in --categorical"
    skips_years = len(years) <= max(years) - min(years)
    return Guess("date", warning=remark) if skips_years else Guess("date", note=remark)


def _as_text(facts: ColumnFacts, with_digits: _Texts, words: _Texts, different_plain: int, different: int) -> Guess:
    texts, filled = [*with_digits, *words], facts.filled
    mean_words = np.mean([len(text.split()) for text in texts]) if texts else 1
    if filled >= 10 and mean_words >= 4 and (2 * different > filled or different > _VERY_MANY_VALUES):
        return Guess("category", "free text")
    warning = None
    if different > MANY_VALUES and have_units(texts):
        warning = f"has a unit beside its numbers ({texts[0]}), so it is not read as numbers. Remove the unit"
    elif 0 < len(words) <= _FEW_STAND_INS and (what := _values_behind_words(with_digits, different_plain)):
        warning = (
            f"has many {what}, but most cells say {quoted(max(words, key=words.__getitem__))}, so it is read as "
            "categories. Leave those cells blank, or name it in --categorical"
        )
    if (filled >= 10 and different > 0.9 * filled) or _is_named_as_id(facts, different):
        return Guess("category", "an ID or free text, as nearly every value differs", warning)
    return Guess("category", warning=warning)


def _values_behind_words(with_digits: _Texts, different_plain: int) -> str | None:
    """What the cells with digits hold, if they are many and all of one kind."""
    if different_plain + len(with_digits) <= MANY_VALUES:
        return None
    if all(read_number(text).by_mark for text in with_digits):
        return "numbers"
    return "dates" if not different_plain and all(map(read_date, with_digits)) else None


def _is_named_as_id(facts: ColumnFacts, different: int) -> bool:
    return bool(_ID_NAME.search(facts.name)) and (2 * different > facts.filled or different > _VERY_MANY_VALUES)
