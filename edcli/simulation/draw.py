"""What every scenario gives, and the columns that several of them draw."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.numerics.arrays import Array

Columns = dict[str, Array | pl.Series]


@dataclass(frozen=True, eq=False)
class Draw:
    """Outcomes depend only on the cells as written, so the true gains and stakes are exact."""

    features: Columns
    true_gain: Array
    true_stake: Array
    outcome: pl.Series
    true_gain_by_action: dict[str, Array] = field(default_factory=dict)  # The two above are then the best one's.


class Level(NamedTuple):
    share: float  # In any unit.
    effect: float  # On the log-odds.


def draw_category(random: Generator, rows: int, levels: dict[str | None, Level]) -> tuple[pl.Series, Array]:
    """Each row's level, and its effect."""
    shares, effects = np.array(list(levels.values())).T
    drawn = random.choice(len(levels), rows, p=shares / shares.sum())
    return pl.Series(list(levels), dtype=pl.String).gather(drawn), effects[drawn]


def with_gaps(random: Generator, values: Array, share: float) -> Array:
    return np.where(random.random(len(values)) < share, np.nan, values)


def whole_number_column(values: Array) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Int64)


def id_column(ids: Array, prefix: str = "") -> pl.Series:
    return prefix + pl.Series(ids).cast(pl.String).str.zfill(8)
