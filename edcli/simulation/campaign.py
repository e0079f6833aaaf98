"""A randomised test of an e-mail and a letter. Regular donors give anyway, and a letter puts some of them off."""

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.numerics.arrays import Array, logistic
from edcli.simulation.draw import Columns, Draw, Level, draw_category, id_column, whole_number_column

_EMAIL_COST = 0.05
CAMPAIGN_COST_FLAGS = f"--value amount --treatment contact --gamma email:{_EMAIL_COST} --gamma letter:{{gamma}}"

_CONTACTS = ("none", "email", "letter")
_CHANNELS: dict[str | None, Level] = {"mail": Level(50, 0.2), "web": Level(35, -0.2), "event": Level(15, 0)}
_GIFT_MULTIPLES = np.array([0.5, 1, 1.5, 2])
_MULTIPLE_SHARES = np.array([0.2, 0.55, 0.15, 0.1])


def draw_campaign(random: Generator, ids: Array, gamma: float) -> Draw:
    """`gamma` is the letter's cost."""
    rows = len(ids)
    age = random.normal(55, 16, rows).clip(19, 95).round()
    gifts = 1 + random.poisson(np.exp(0.7 + 0.8 * random.normal(size=rows)))
    months_since_gift = random.integers(1, 37, rows)
    last_gift = np.maximum(5, 2.5 * (random.lognormal(2.1, 0.4, rows) / 2.5).round())
    channel, channel_effect = draw_category(random, rows, _CHANNELS)

    loyalty, is_online = np.log(gifts / 3), (channel == "web").to_numpy()
    left_alone = -1.9 + 1.1 * loyalty - 0.02 * (months_since_gift - 18) + channel_effect
    by_email = np.where(is_online, 0.8, -0.2) - 0.012 * (age - 55)
    by_letter = 0.5 - 0.9 * loyalty + 0.02 * (age - 55) - 0.7 * is_online
    chances = logistic(left_alone + np.array([np.zeros(rows), by_email, by_letter]))

    contact = random.integers(len(_CONTACTS), size=rows)
    gives = random.random(rows) < chances[contact, np.arange(rows)]
    gift = last_gift * random.choice(_GIFT_MULTIPLES, rows, p=_MULTIPLE_SHARES)

    lifts, costs = chances[1:] - chances[0], np.array([[_EMAIL_COST], [gamma]])
    gains = lifts * last_gift * (_GIFT_MULTIPLES @ _MULTIPLE_SHARES) - costs
    better = gains.argmax(axis=0)
    lift, cost = lifts[better, np.arange(rows)], costs[better]
    # One draw decides whether a donor gives under every action, so an action changes that for a share of |lift|.
    stake_if_changed = np.abs((np.sign(lift) * last_gift)[:, None] * _GIFT_MULTIPLES - cost) @ _MULTIPLE_SHARES
    features: Columns = {
        "donor_id": id_column(ids),
        "age": whole_number_column(age),
        "channel": channel,
        "gifts": gifts,
        "last_gift": last_gift,
        "months_since_gift": months_since_gift,
        "contact": pl.Series(_CONTACTS).gather(contact),
    }
    return Draw(
        features,
        true_gain=gains.max(axis=0),
        true_stake=np.abs(lift) * stake_if_changed + (1 - np.abs(lift)) * np.abs(cost[:, 0]),
        outcome=pl.Series("amount", gift * gives),
        true_gain_by_action=dict(zip(_CONTACTS[1:], gains, strict=True)),
    )
