"""A date's month, weekday and hour, as categories."""

import numpy as np

from edcli.dataset.calendar import SECONDS_IN_A_DAY, WEEKDAY_OF_1970
from edcli.dataset.features import FIRST_LEVEL, DatePart
from edcli.numerics.arrays import Array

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
