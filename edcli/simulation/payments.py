"""Card payments over four weeks, a few of them fraud. Acting is checking one, at one price whatever it finds."""

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.numerics.arrays import Array, logistic
from edcli.simulation.draw import Columns, Draw, Level, draw_category, id_column, whole_number_column

_CHECK_COST = 8
PAYMENT_COST_FLAGS = f"--label fraud --tp-cost {_CHECK_COST} --fp-cost {_CHECK_COST} --fn-cost amount"
_DAYS = 28
_CHANNELS: dict[str | None, Level] = {"shop": Level(52, -0.9), "web": Level(38, 0.5), "phone": Level(10, 0.9)}
_PLACES: dict[str | None, Level] = {"home": Level(88, 0), "abroad": Level(12, 1.3)}


def draw_payments(random: Generator, ids: Array, gamma: float) -> Draw:
    rows = len(ids)
    amount = random.lognormal(4.2, 0.9, rows).round(2)
    account_days = random.lognormal(6.3, 1.1, rows).clip(1, 9_000).round()
    earlier_today = random.poisson(random.gamma(0.8, 1.2, rows))
    channel, channel_effect = draw_category(random, rows, _CHANNELS)
    place, place_effect = draw_category(random, rows, _PLACES)
    chance = logistic(
        -4.6
        + 0.5 * np.log(amount / 70)
        - 0.7 * np.log(account_days / 500)
        + 0.45 * earlier_today
        + channel_effect
        + place_effect
    )
    features: Columns = {
        "payment_id": id_column(ids, "P"),
        "day": pl.Series(np.datetime64("2026-02-01") + random.integers(_DAYS, size=rows)),
        "channel": channel,
        "place": place,
        "account_days": whole_number_column(account_days),
        "earlier_today": earlier_today,
        "amount": amount,
    }
    return Draw(
        features,
        true_gain=chance * amount - _CHECK_COST,
        true_stake=chance * np.abs(amount - _CHECK_COST) + (1 - chance) * _CHECK_COST,
        outcome=pl.Series("fraud", (random.random(rows) < chance).astype(int)),
    )
