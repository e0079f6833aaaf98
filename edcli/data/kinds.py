"""What a column holds, judged from the first rows of the training file."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from edcli.data.dates import read_date
from edcli.data.numbers import read_number
from edcli.data.spelling import level

Kind = Literal["number", "category", "date"]
SAMPLE_ROWS = 20_000
_LOOKED_AT = 2_000
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|unnamed|row|rownum|no|nr)($|[\W_]))|[a-z]I[dD]$|(?i:[\W_]number$)"
)
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s][^\d]{0,11}")


@dataclass(frozen=True)
class Guess:
    kind: Kind | None  # None while the column has no value.
    unfit: str | None = None  # Why it is left out, unless the user asks for it.
    warning: str | None = None


def guess(cells: pl.Series) -> Guess:
    cells = cells.drop_nulls()
    plain = cells.cast(pl.Float64, strict=False)
    odd = cells.filter(plain.is_null()).alias("text").value_counts().sort("text")
    others = [(text.strip(), count) for text, count in odd.iter_rows() if level(text) not in ("", "none")]
    values = plain.drop_nulls().drop_nans()
    total = len(values) + sum(count for _, count in others)
    if not total:
        return Guess(None)
    # Long columns of text are judged on an even spread of their values.
    looked = others[:: max(1, len(others) // _LOOKED_AT)]
    scale = (total - len(values)) / max(1, sum(count for _, count in looked))
    written = [(text, count) for text, count in looked if read_number(text).values]
    numbers = len(values) + scale * sum(count for _, count in written)
    different = values.n_unique() + len(others)
    if _nearly_all(numbers, total, values.n_unique() + len(written)):
        return _of_numbers(cells, values, different, total)
    dated = [count for text, count in looked if read_date(text)]
    if _nearly_all(scale * sum(dated), total, len(dated)):
        return Guess("date")
    return _of_text(cells.name, looked, len({level(text) for text, _ in others}) + values.n_unique(), total)


def _nearly_all(count: float, total: int, different: int) -> bool:
    """Past this point the other cells are taken for mistakes, and reported, rather than for categories."""
    return count >= 0.9 * total or (2 * count > total and (different > 20 or total - count <= 2))


def _of_numbers(cells: pl.Series, values: pl.Series, different: int, total: int) -> Guess:
    if not len(values) or not values.is_finite().all() or (values != values.floor()).any():
        return Guess("number")
    lengths = cells.str.strip_chars().str.len_bytes().to_numpy()
    is_code = lengths.max() >= 4 and cells.str.contains(r"^\s*0\d{3}").any()
    kind: Kind = "category" if is_code else "number"
    numbers = values.to_numpy()
    # So many different whole numbers in so small a range is no accident: measurements would collide.
    dense = different == total and total * total > 30 * (np.ptp(numbers) + 1)
    running = total >= 5 and bool((np.diff(numbers) == 1).all()) and len(values) == total
    named = bool(_ID_NAME.search(cells.name)) and 2 * different > total
    long = (
        total >= 20
        and different == total
        and (is_code or (lengths.min() == lengths.max() >= 9 and numbers.min() > 2e9))
    )
    if _DATE_NAME.search(cells.name) and 10_000 < numbers.min() < numbers.max() < 80_000:
        return Guess(kind, None, "looks like a spreadsheet's serial dates, and is read as numbers. Format it as dates")
    return Guess(kind, "an ID" if dense or running or named or long else None)


def _of_text(name: str, texts: list[tuple[str, int]], different: int, total: int) -> Guess:
    words = np.mean([len(text.split()) for text, _ in texts])
    warning = None
    if different > 20 and sum(bool(_WITH_UNIT.fullmatch(text)) for text, _ in texts) > 0.9 * len(texts):
        units = {re.sub(r"^[-+\d., ]+", "", text) for text, _ in texts}
        if len(units) <= 3:
            warning = f"has a unit beside its numbers ({texts[0][0]}), so it is not read as numbers. Remove the unit"
    if total >= 10 and words >= 4 and 2 * different > total:
        return Guess("category", "free text")
    if (total >= 10 and different > 0.9 * total) or (_ID_NAME.search(name) and 2 * different > total):
        return Guess("category", "an ID or free text, as nearly every value differs", warning)
    return Guess("category", None, warning)
