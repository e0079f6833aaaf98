"""Features, and the matrix that holds them.

Everywhere, `matrix` is float32 of shape (features, rows). A date is days since 1970, a category is a code, and NaN
is a missing value.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edcli.arrays import Array
from edcli.features.bands import SECONDS_IN_A_DAY, WEEKDAY_OF_1970, as_written, date_text, number_text
from edcli.options import DateOrder
from edcli.text import LevelRule, yes_no_respellings

FeatureKind = Literal["number", "category", "date"]
DatePart = Literal["month", "weekday", "hour"]

# A category's codes. Its levels take those from FIRST_LEVEL on, in their order.
MISSING = 0
UNSEEN = 1
FIRST_LEVEL = 2


@dataclass(frozen=True)
class Feature:
    name: str
    kind: FeatureKind
    levels: tuple[str, ...] = ()
    date_order: DateOrder | None = None  # Only where the training file's dates needed one.
    offset: float = 0.0  # It is taken off a number whose values differ only in digits that float32 would lose.
    date_part: DatePart | None = None  # Such a feature is a category with the name of its date. They come last.

    @property
    def code_count(self) -> int:
        return FIRST_LEVEL + len(self.levels)

    def level_of(self, code: int) -> str:
        return self.levels[code - FIRST_LEVEL]

    def codes_by_key(self, level_rule: LevelRule) -> dict[str, float]:
        codes: dict[str, float] = {level_rule(text): code for code, text in enumerate(self.levels, FIRST_LEVEL)}
        return codes | {word: codes[key] for word, key in yes_no_respellings(codes).items()} | {"": np.nan}

    def own_units(self, value: float) -> float:
        """From a number or a date in the matrix."""
        return as_written(value) + self.offset

    def text_of(self, value: float) -> str:
        """For a number or a date in its own units."""
        return date_text(value) if self.kind == "date" else number_text(value)


@dataclass(frozen=True)
class IgnoredColumn:
    """A column of the training table that is no feature."""

    name: str
    reason: str


def whole_columns(features: tuple[Feature, ...]) -> tuple[Feature, ...]:
    """The first features, one for each column that is used."""
    return tuple(feature for feature in features if feature.date_part is None)


def date_parts_of(name: str, features: tuple[Feature, ...]) -> list[DatePart]:
    return [feature.date_part for feature in features if feature.date_part and feature.name == name]


def category_codes(values: Array) -> Array:
    """A category's row of the matrix as whole numbers, with MISSING for NaN."""
    return np.asarray(np.fmax(values, MISSING).astype(np.intp))


# A date's month, weekday and hour, as categories.


# Saved models are checked against these, so they must not change.
PART_LEVELS: dict[DatePart, tuple[str, ...]] = {
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "hour": tuple(f"{hour:02}:00" for hour in range(24)),
}
# Until a part has come round again, it cannot be told from the trend.
LEAST_DAYS: dict[DatePart, float] = {"month": 540, "weekday": 13, "hour": 1.5}


def part_codes(days: Array, part: DatePart) -> Array:
    """From days since 1970 in full precision. A gap stays one."""
    is_missing = np.isnan(days)
    seconds = np.rint(np.where(is_missing, 0, days) * SECONDS_IN_A_DAY).astype(np.int64)
    if part == "month":
        count = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    else:
        count = seconds // 3_600 if part == "hour" else seconds // SECONDS_IN_A_DAY + WEEKDAY_OF_1970
    return np.where(is_missing, np.nan, FIRST_LEVEL + count % len(PART_LEVELS[part]))
