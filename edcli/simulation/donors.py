"""A mailing to past donors, whose gifts are rare and skewed."""

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.numerics.arrays import Array, logistic
from edcli.simulation.draw import Columns, Draw, Level, draw_category, id_column, whole_number_column, with_gaps

_REGIONS: dict[str | None, Level] = {
    "north": Level(24, 0.1),
    "south": Level(30, -0.2),
    "east": Level(22, 0),
    "west": Level(23, 0.2),
    "overseas": Level(0.15, -1),
}
_CHANNELS = {
    "mail": Level(45, 0.6),
    "web": Level(27, -0.9),
    "event": Level(13, 0),
    "phone": Level(11, -0.5),
    None: Level(4, -0.3),
}
_HOMEOWNERS = {"yes": Level(55, 0.25), "no": Level(35, -0.2), None: Level(10, 0)}
# Most donors repeat their last gift, and a few give many times as much.
_GIFT_MULTIPLES = np.array([0.5, 1, 1.5, 2, 3, 5, 10])
_MULTIPLE_SHARES = np.array([0.17, 0.54, 0.13, 0.1, 0.035, 0.02, 0.005])


def draw_donors(random: Generator, ids: Array, gamma: float) -> Draw:
    rows = len(ids)
    age = with_gaps(random, random.normal(58, 15, rows).clip(19, 95).round(), 0.12)
    income = with_gaps(random, random.lognormal(10.9, 0.5, rows).round(-2), 0.2)
    loyalty = random.normal(size=rows)
    gifts = 1 + random.poisson(np.exp(0.6 + 0.6 * loyalty))
    days_since_gift = np.exp(random.normal(6.2 - 0.35 * loyalty, 0.6)).clip(30, 2_500).astype(int)
    wealth = np.log(np.nan_to_num(income, nan=54_000) / 54_000)
    last_gift = np.maximum(5, 2.5 * (random.lognormal(2.3 + 0.35 * wealth, 0.55) / 2.5).round())
    region, region_effect = draw_category(random, rows, _REGIONS)
    channel, channel_effect = draw_category(random, rows, _CHANNELS)
    homeowner, homeowner_effect = draw_category(random, rows, _HOMEOWNERS)
    chance = logistic(
        -4.35
        + 0.95 * np.log(gifts / 2)
        - 1.15 * np.log(days_since_gift / 500)
        + 0.022 * (np.nan_to_num(age, nan=52) - 58)
        - 0.3 * np.log(last_gift / 10)
        + region_effect
        + channel_effect
        + homeowner_effect
    )
    gift = last_gift * random.choice(_GIFT_MULTIPLES, rows, p=_MULTIPLE_SHARES)
    gives = random.random(rows) < chance
    features: Columns = {
        "donor_id": id_column(ids),
        "age": whole_number_column(age),
        "region": region,
        "homeowner": homeowner,
        "income": whole_number_column(income),
        "channel": channel,
        "gifts": gifts,
        "last_gift": last_gift,
        "last_gift_date": pl.Series(np.datetime64("2026-01-01") - days_since_gift),
    }
    stake_if_giving = np.abs(last_gift[:, None] * _GIFT_MULTIPLES - gamma) @ _MULTIPLE_SHARES
    return Draw(
        features,
        true_gain=chance * last_gift * (_GIFT_MULTIPLES @ _MULTIPLE_SHARES) - gamma,
        true_stake=chance * stake_if_giving + (1 - chance) * abs(gamma),
        outcome=pl.Series("amount", gift * gives),
    )
