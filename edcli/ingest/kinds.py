"""What a column holds, judged from the first rows of the training file."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from edcli.dataset.features import FeatureKind
from edcli.spelling import level_key
from edcli.tables.date_text import read_date
from edcli.tables.number_text import read_number

KIND_SAMPLE_ROWS = 20_000
_LOOKED_AT_TEXTS = 2_000
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|unnamed|row|rownum|no|nr)($|[\W_]))|[a-z]I[dD]$|(?i:[\W_]number$)"
)
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_NUMBER_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s][^\d]{0,11}")


@dataclass(frozen=True)
class Guess:
    kind: FeatureKind | None  # None while the column has no value.
    why_unfit: str | None = None  # Why it is left out, unless the user asks for it.
    warning: str | None = None


def guess_kind(cells: pl.Series) -> Guess:
    """From a column of text."""
    cells = cells.drop_nulls()
    as_floats = cells.cast(pl.Float64, strict=False)
    plain = as_floats.drop_nulls().drop_nans()
    # The different texts among the other cells, with their counts.
    counted_texts = cells.filter(as_floats.is_null()).alias("text").value_counts().sort("text").iter_rows()
    others = [(text.strip(), count) for text, count in counted_texts if level_key(text) not in ("", "none")]
    filled = len(plain) + _cells_in(others)
    if not filled:
        return Guess(None)

    # Long columns of text are judged on an even spread of their values.
    looked_at = others[:: max(1, len(others) // _LOOKED_AT_TEXTS)]
    to_all_others = _cells_in(others) / max(1, _cells_in(looked_at))
    numbers = [(text, count) for text, count in looked_at if read_number(text).by_mark]
    if _are_nearly_all(len(plain) + to_all_others * _cells_in(numbers), filled, plain.n_unique() + len(numbers)):
        return _guess_of_numbers(cells, plain, plain.n_unique() + len(others), filled)
    dates = [(text, count) for text, count in looked_at if read_date(text)]
    if _are_nearly_all(to_all_others * _cells_in(dates), filled, len(dates)):
        return Guess("date")
    levels = plain.n_unique() + len({level_key(text) for text, _ in others})
    return _guess_of_text(cells.name, [text for text, _ in looked_at], levels, filled)


def _cells_in(counted_texts: list[tuple[str, int]]) -> int:
    return sum(count for _, count in counted_texts)


def _are_nearly_all(cells: float, filled: int, different: int) -> bool:
    """Past this point the other cells are taken for mistakes, and reported, rather than for categories."""
    are_most = 2 * cells > filled
    return cells >= 0.9 * filled or (are_most and (different > 20 or filled - cells <= 2))


def _guess_of_numbers(cells: pl.Series, plain: pl.Series, different: int, filled: int) -> Guess:
    are_whole = len(plain) and plain.is_finite().all() and (plain == plain.floor()).all()
    if not are_whole:
        return Guess("number")
    numbers, lengths = plain.to_numpy(), cells.str.strip_chars().str.len_bytes().to_numpy()
    is_zero_padded = lengths.max() >= 4 and cells.str.contains(r"^\s*0\d{3}").any()
    kind: FeatureKind = "category" if is_zero_padded else "number"
    if _DATE_NAME.search(cells.name) and 10_000 < numbers.min() < numbers.max() < 80_000:
        warning = "looks like a spreadsheet's serial dates, and is read as numbers. Format it as dates"
        return Guess(kind, warning=warning)

    all_differ = different == filled
    # So many different whole numbers in so small a range is no accident: measurements would collide.
    is_packed = all_differ and filled * filled > 30 * (np.ptp(numbers) + 1)
    counts_up = len(numbers) == filled >= 5 and (np.diff(numbers) == 1).all()
    # Smaller ones of one length may be times in seconds.
    are_long = lengths.min() == lengths.max() >= 9 and numbers.min() > 2e9
    are_keys = all_differ and filled >= 20 and (is_zero_padded or are_long)
    is_id = is_packed or counts_up or are_keys or _is_named_as_id(cells.name, different, filled)
    return Guess(kind, "an ID" if is_id else None)


def _guess_of_text(name: str, texts: list[str], different: int, filled: int) -> Guess:
    mean_words = np.mean([len(text.split()) for text in texts])
    if filled >= 10 and mean_words >= 4 and 2 * different > filled:
        return Guess("category", "free text")
    warning = None
    if different > 20 and _have_units(texts):
        warning = f"has a unit beside its numbers ({texts[0]}), so it is not read as numbers. Remove the unit"
    if (filled >= 10 and different > 0.9 * filled) or _is_named_as_id(name, different, filled):
        return Guess("category", "an ID or free text, as nearly every value differs", warning)
    return Guess("category", warning=warning)


def _is_named_as_id(name: str, different: int, filled: int) -> bool:
    return bool(_ID_NAME.search(name)) and 2 * different > filled


def _have_units(texts: list[str]) -> bool:
    with_unit = sum(bool(_NUMBER_WITH_UNIT.fullmatch(text)) for text in texts)
    units = {re.sub(r"^[-+\d., ]+", "", text) for text in texts}
    return with_unit > 0.9 * len(texts) and len(units) <= 3
