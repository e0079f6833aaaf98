"""What every scenario gives, and the columns that several of them draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.arrays import Array, logistic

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


def with_missing(random: Generator, values: Array, share: float) -> Array:
    return np.where(random.random(len(values)) < share, np.nan, values)


def whole_number_column(values: Array) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Int64)


def id_column(ids: Array, prefix: str = "") -> pl.Series:
    return prefix + pl.Series(ids).cast(pl.String).str.zfill(8)


# A mailing to past donors, whose gifts are rare and skewed.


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
    age = with_missing(random, random.normal(58, 15, rows).clip(19, 95).round(), 0.12)
    income = with_missing(random, random.lognormal(10.9, 0.5, rows).round(-2), 0.2)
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


# Applications for credit, under a cost matrix. Acting is refusing.


LOAN_COST_FLAGS = "--label default --fp-cost lost_margin --fn-cost '0.75 * credit_line'"
_EMPLOYMENTS = {
    "employed": Level(66, 0),
    "self-employed": Level(15, 0.4),
    "retired": Level(11, -0.3),
    "none": Level(4, 1),
    None: Level(4, 0.3),
}
_PURPOSES: dict[str | None, Level] = {
    "car": Level(27, -0.3),
    "home repair": Level(22, -0.1),
    "debts": Level(36, 0.4),
    "study": Level(14, 0),
    "boat": Level(0.2, 0.5),
}


def draw_loans(random: Generator, ids: Array, gamma: float) -> Draw:
    rows = len(ids)
    strain = random.normal(size=rows)
    age = random.normal(43, 12, rows).clip(19, 80).round()
    income = random.lognormal(10.6 - 0.1 * strain, 0.5).round(-2)
    credit_line = (income * random.uniform(0.05, 0.3, rows)).round(-2).clip(500, 30_000)
    income = with_missing(random, income, 0.08)
    utilisation = logistic(-0.6 + 0.9 * strain + random.normal(0, 0.8, rows)).round(2)
    late_payments = random.poisson(np.exp(-1.3 + 0.8 * strain))
    employment, employment_effect = draw_category(random, rows, _EMPLOYMENTS)
    purpose, purpose_effect = draw_category(random, rows, _PURPOSES)
    lost_margin = (credit_line * (0.07 + 0.05 * utilisation)).round(2)
    chance = logistic(
        -3.6
        + 2.2 * utilisation
        + 1.2 * (utilisation > 0.8)
        + 0.9 * np.sqrt(late_payments)
        - 0.02 * (age - 43)
        - 0.5 * np.log(np.nan_to_num(income, nan=30_000) / 40_000)
        + employment_effect
        + purpose_effect
    )
    features: Columns = {
        "loan_id": id_column(ids, "L"),
        "age": whole_number_column(age),
        "income": whole_number_column(income),
        "employment": employment,
        "purpose": purpose,
        "utilisation": utilisation,
        "late_payments": late_payments,
        "credit_line": whole_number_column(credit_line),
        "lost_margin": lost_margin,
    }
    loss_avoided, margin_lost = chance * 0.75 * credit_line, (1 - chance) * lost_margin
    return Draw(
        features,
        true_gain=loss_avoided - margin_lost,
        true_stake=loss_avoided + margin_lost,
        outcome=pl.Series("default", (random.random(rows) < chance).astype(int)),
    )


# Card payments over four weeks, a few of them fraud. Acting is checking one, at one price whatever it finds.


_CHECK_COST = 8
PAYMENT_COST_FLAGS = f"--label fraud --tp-cost {_CHECK_COST} --fp-cost {_CHECK_COST} --fn-cost amount"
_DAYS = 28
_PAYMENT_CHANNELS: dict[str | None, Level] = {"shop": Level(52, -0.9), "web": Level(38, 0.5), "phone": Level(10, 0.9)}
_PLACES: dict[str | None, Level] = {"home": Level(88, 0), "abroad": Level(12, 1.3)}


def draw_payments(random: Generator, ids: Array, gamma: float) -> Draw:
    rows = len(ids)
    amount = random.lognormal(4.2, 0.9, rows).round(2)
    account_days = random.lognormal(6.3, 1.1, rows).clip(1, 9_000).round()
    earlier_today = random.poisson(random.gamma(0.8, 1.2, rows))
    channel, channel_effect = draw_category(random, rows, _PAYMENT_CHANNELS)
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


# A randomised test of an e-mail and a letter. Regular donors give anyway, and a letter puts some of them off.


_EMAIL_COST = 0.05
CAMPAIGN_COST_FLAGS = f"--value amount --treatment contact --gamma email:{_EMAIL_COST} --gamma letter:{{gamma}}"

_CONTACTS = ("none", "email", "letter")
_CAMPAIGN_CHANNELS: dict[str | None, Level] = {"mail": Level(50, 0.2), "web": Level(35, -0.2), "event": Level(15, 0)}
_CAMPAIGN_GIFT_MULTIPLES = np.array([0.5, 1, 1.5, 2])
_CAMPAIGN_MULTIPLE_SHARES = np.array([0.2, 0.55, 0.15, 0.1])


def draw_campaign(random: Generator, ids: Array, gamma: float) -> Draw:
    """`gamma` is the letter's cost."""
    rows = len(ids)
    age = random.normal(55, 16, rows).clip(19, 95).round()
    gifts = 1 + random.poisson(np.exp(0.7 + 0.8 * random.normal(size=rows)))
    months_since_gift = random.integers(1, 37, rows)
    last_gift = np.maximum(5, 2.5 * (random.lognormal(2.1, 0.4, rows) / 2.5).round())
    channel, channel_effect = draw_category(random, rows, _CAMPAIGN_CHANNELS)

    loyalty, is_online = np.log(gifts / 3), (channel == "web").to_numpy()
    left_alone = -1.9 + 1.1 * loyalty - 0.02 * (months_since_gift - 18) + channel_effect
    by_email = np.where(is_online, 0.8, -0.2) - 0.012 * (age - 55)
    by_letter = 0.5 - 0.9 * loyalty + 0.02 * (age - 55) - 0.7 * is_online
    chances = logistic(left_alone + np.array([np.zeros(rows), by_email, by_letter]))

    contact = random.integers(len(_CONTACTS), size=rows)
    gives = random.random(rows) < chances[contact, np.arange(rows)]
    gift = last_gift * random.choice(_CAMPAIGN_GIFT_MULTIPLES, rows, p=_CAMPAIGN_MULTIPLE_SHARES)

    lifts, costs = chances[1:] - chances[0], np.array([[_EMAIL_COST], [gamma]])
    gains = lifts * last_gift * (_CAMPAIGN_GIFT_MULTIPLES @ _CAMPAIGN_MULTIPLE_SHARES) - costs
    better = gains.argmax(axis=0)
    lift, cost = lifts[better, np.arange(rows)], costs[better]
    # One draw decides whether a donor gives under every action, so an action changes that for a share of |lift|.
    stake_if_changed = (
        np.abs((np.sign(lift) * last_gift)[:, None] * _CAMPAIGN_GIFT_MULTIPLES - cost) @ _CAMPAIGN_MULTIPLE_SHARES
    )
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


# Abstract scenarios: a boundary of some shape, with noise that meets one of the paper's conditions.


def draw_ring(random: Generator, ids: Array, gamma: float) -> Draw:
    points = random.uniform(-2, 2, (2, len(ids))).round(4)
    gain = 2 * np.exp(-((np.hypot(*points) - 1.2) ** 2) / 0.25) - 0.9
    return _with_noise(points, gain, _stake_under_normal_noise(gain), random.normal(size=len(ids)), gamma)


def draw_gaussian(random: Generator, ids: Array, gamma: float) -> Draw:
    points, gain = _plane(random, len(ids))
    return _with_noise(points, gain, _stake_under_normal_noise(gain), random.normal(size=len(ids)), gamma)


def draw_heavy_tails(random: Generator, ids: Array, gamma: float) -> Draw:
    points, gain = _plane(random, len(ids))
    stake = 2 / np.pi * (np.sqrt(3) + gain * np.arctan(gain / np.sqrt(3)))  # Student's t with 3 degrees of freedom.
    return _with_noise(points, gain, stake, random.standard_t(3, len(ids)), gamma)


def draw_margin(random: Generator, ids: Array, gamma: float) -> Draw:
    points, height = _plane(random, len(ids))
    gain = np.where(height > 0, 0.5, -0.5) + 0.5 * np.tanh(height)
    return _with_noise(points, gain, 1 + gain**2 / 4, random.uniform(-2, 2, len(ids)), gamma)


def _plane(random: Generator, rows: int) -> tuple[Array, Array]:
    """Points of shape (4, rows), and the height of a plane above each. The last coordinate plays no part."""
    points = random.normal(size=(4, rows)).round(4)
    return points, 0.8 * points[0] - 0.5 * points[1] + 0.3 * points[2] - 0.2


def _stake_under_normal_noise(gain: Array) -> Array:
    """E|gain + N| for a standard normal N."""
    from scipy.special import erf

    return np.asarray(np.sqrt(2 / np.pi) * np.exp(-(gain**2) / 2) + gain * erf(gain / np.sqrt(2)))


def _with_noise(points: Array, true_gain: Array, true_stake: Array, noise: Array, gamma: float) -> Draw:
    features: Columns = {f"x{number}": values for number, values in enumerate(points, 1)}
    return Draw(features, true_gain, true_stake, pl.Series("value", (gamma + true_gain + noise).round(6)))


# The scenarios by name, and drawing any number of rows from one.


DEFAULT_GAMMA = 0.32
_BLOCK_ROWS = 50_000
_ID_COUNT = 10**8
_ID_STRIDE = 7_919  # It is coprime with _ID_COUNT, and so visits each ID once.
_VALUE_FLAGS = "--value value --gamma {gamma}"


@dataclass(frozen=True)
class Scenario:
    draw: Callable[[Generator, Array, float], Draw]  # From the rows' IDs and gamma.
    cost_flags: str  # Those under which the truth columns hold.

    @property
    def has_gamma(self) -> bool:
        return "{gamma}" in self.cost_flags


SCENARIOS = {
    "donors": Scenario(draw_donors, "--value amount --gamma {gamma}"),
    "loans": Scenario(draw_loans, LOAN_COST_FLAGS),
    "payments": Scenario(draw_payments, PAYMENT_COST_FLAGS),
    "campaign": Scenario(draw_campaign, CAMPAIGN_COST_FLAGS),
    "ring": Scenario(draw_ring, _VALUE_FLAGS),
    "gaussian": Scenario(draw_gaussian, _VALUE_FLAGS),
    "heavy-tails": Scenario(draw_heavy_tails, _VALUE_FLAGS),
    "margin": Scenario(draw_margin, _VALUE_FLAGS),
}


def simulated_frames(name: str, rows: int, seed: int, gamma: float, truth: bool) -> Iterator[pl.DataFrame]:
    first_number = seed % _ID_COUNT * 1_000_003
    for start in range(0, rows, _BLOCK_ROWS):
        numbers = first_number + np.arange(start, min(start + _BLOCK_ROWS, rows))
        draw = SCENARIOS[name].draw(np.random.default_rng([seed, start]), numbers * _ID_STRIDE % _ID_COUNT, gamma)
        truth_columns = {f"true_gain_{action}": gain for action, gain in draw.true_gain_by_action.items()}
        truth_columns |= {"true_gain": draw.true_gain, "true_stake": draw.true_stake}
        yield pl.DataFrame(draw.features | (truth_columns if truth else {})).with_columns(draw.outcome)
