"""The scenarios of `edcli simulate`: synthetic data whose true gains and stakes are known.

An outcome depends only on the cells as they are written, so the truth columns are exact. A seed's rows depend on the
order of the random draws, so that must not change. `SCENARIOS`, at the end, lists the scenarios by name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.arrays import Array, logistic

DEFAULT_GAMMA = 0.32
_BLOCK_ROWS = 50_000
_ID_COUNT = 10**8
_ID_STRIDE = 7_919  # It is coprime with _ID_COUNT, and so visits each ID once.
_CHECK_COST = 8  # In the payments scenario.
_EMAIL_COST = 0.05  # In the campaign scenario.
_ORDER_DAYS, _ORDERS_PER_CUSTOMER = 731, 5  # In the orders scenario.

_Columns = dict[str, Array | pl.Series]
# Each level of a category, with its frequency in any unit and its effect on the log-odds. None is a missing value.
_Levels = dict[str | None, tuple[float, float]]


@dataclass(frozen=True)
class Scenario:
    """How to draw one kind of data, and the costs that go with it."""

    draw: Callable[[Generator, Array, float], _Draw]  # From the rows' IDs and gamma.
    cost_flags: str  # The flags under which the truth columns hold.
    has_truth: bool = True  # The events of a log have no gain of their own.

    @property
    def has_gamma(self) -> bool:
        return "{gamma}" in self.cost_flags


@dataclass(frozen=True, eq=False)
class _Draw:
    """The columns of some rows."""

    features: _Columns
    true_gain: Array
    true_stake: Array
    outcome: pl.Series
    true_gain_by_action: dict[str, Array] = field(default_factory=dict)  # The two above are then the best one's.


def simulated_frames(name: str, rows: int, seed: int, gamma: float, truth: bool) -> Iterator[pl.DataFrame]:
    """Draw any number of rows from a scenario, a block at a time. With `truth`, add the true gains and stakes."""
    first_number = seed % _ID_COUNT * 1_000_003
    for start in range(0, rows, _BLOCK_ROWS):
        numbers = first_number + np.arange(start, min(start + _BLOCK_ROWS, rows))
        draw = SCENARIOS[name].draw(np.random.default_rng([seed, start]), numbers * _ID_STRIDE % _ID_COUNT, gamma)
        truth_columns = {f"true_gain_{action}": gain for action, gain in draw.true_gain_by_action.items()}
        truth_columns |= {"true_gain": draw.true_gain, "true_stake": draw.true_stake}
        yield pl.DataFrame(draw.features | (truth_columns if truth else {})).with_columns(draw.outcome)


def _draw_donors(random: Generator, ids: Array, gamma: float) -> _Draw:
    """Draw a mailing to past donors, whose gifts are rare and skewed."""
    regions: _Levels = {
        "north": (24, 0.1),
        "south": (30, -0.2),
        "east": (22, 0),
        "west": (23, 0.2),
        "overseas": (0.15, -1),
    }
    channels: _Levels = {"mail": (45, 0.6), "web": (27, -0.9), "event": (13, 0), "phone": (11, -0.5), None: (4, -0.3)}
    homeowners: _Levels = {"yes": (55, 0.25), "no": (35, -0.2), None: (10, 0)}
    # Most donors repeat their last gift, and a few give many times as much.
    multiples = np.array([0.5, 1, 1.5, 2, 3, 5, 10])
    multiple_shares = np.array([0.17, 0.54, 0.13, 0.1, 0.035, 0.02, 0.005])

    rows = len(ids)
    age = _with_missing(random, random.normal(58, 15, rows).clip(19, 95).round(), 0.12)
    income = _with_missing(random, random.lognormal(10.9, 0.5, rows).round(-2), 0.2)
    loyalty = random.normal(size=rows)
    gifts = 1 + random.poisson(np.exp(0.6 + 0.6 * loyalty))
    days_since_gift = np.exp(random.normal(6.2 - 0.35 * loyalty, 0.6)).clip(30, 2_500).astype(int)
    wealth = np.log(np.nan_to_num(income, nan=54_000) / 54_000)
    last_gift = np.maximum(5, 2.5 * (random.lognormal(2.3 + 0.35 * wealth, 0.55) / 2.5).round())
    region, region_effect = _draw_category(random, rows, regions)
    channel, channel_effect = _draw_category(random, rows, channels)
    homeowner, homeowner_effect = _draw_category(random, rows, homeowners)
    probability = logistic(
        -4.35
        + 0.95 * np.log(gifts / 2)
        - 1.15 * np.log(days_since_gift / 500)
        + 0.022 * (np.nan_to_num(age, nan=52) - 58)
        - 0.3 * np.log(last_gift / 10)
        + region_effect
        + channel_effect
        + homeowner_effect
    )
    gift = last_gift * random.choice(multiples, rows, p=multiple_shares)
    gives = random.random(rows) < probability
    features: _Columns = {
        "donor_id": _id_column(ids),
        "age": _whole_number_column(age),
        "region": region,
        "homeowner": homeowner,
        "income": _whole_number_column(income),
        "channel": channel,
        "gifts": gifts,
        "last_gift": last_gift,
        "last_gift_date": pl.Series(np.datetime64("2026-01-01") - days_since_gift),
    }
    stake_if_giving = np.abs(last_gift[:, None] * multiples - gamma) @ multiple_shares
    return _Draw(
        features,
        true_gain=probability * last_gift * (multiples @ multiple_shares) - gamma,
        true_stake=probability * stake_if_giving + (1 - probability) * abs(gamma),
        outcome=pl.Series("amount", gift * gives),
    )


def _draw_orders(random: Generator, ids: Array, gamma: float) -> _Draw:
    """Draw two years of a shop's orders. Customers join over time, buy at their own pace, and drop out unannounced."""
    rows = len(ids)
    customers = max(rows // _ORDERS_PER_CUSTOMER, 1)
    joined = random.uniform(-300, _ORDER_DAYS - 1, customers)
    first, last = joined.clip(min=0), (joined + random.exponential(500, customers)).clip(1, _ORDER_DAYS)
    pace, usual_amount = random.gamma(0.8, size=customers), random.lognormal(2.6, 0.7, customers)
    expected_orders = pace * (last - first).clip(min=1e-3)
    customer = random.choice(customers, rows, p=expected_orders / expected_orders.sum())
    day = np.floor(first[customer] + random.random(rows) * (last - first).clip(min=0)[customer]).astype(int)
    order = np.argsort(day, kind="stable")
    customer, day = customer[order], day[order]
    is_online = random.random(rows) < random.beta(1, 1, customers)[customer]
    features: _Columns = {
        "order_id": _id_column(ids),
        "customer": _id_column(ids[customer], "C"),
        "date": pl.Series(np.datetime64("2024-01-01") + day),
        "channel": np.where(is_online, "web", "shop"),
    }
    amount = (usual_amount[customer] * random.lognormal(0, 0.4, rows)).round(2)
    return _Draw(features, np.zeros(rows), np.zeros(rows), pl.Series("amount", amount))


def _draw_loans(random: Generator, ids: Array, gamma: float) -> _Draw:
    """Draw applications for credit, under a cost matrix. Acting is refusing."""
    employments: _Levels = {
        "employed": (66, 0),
        "self-employed": (15, 0.4),
        "retired": (11, -0.3),
        "none": (4, 1),
        None: (4, 0.3),
    }
    purposes: _Levels = {
        "car": (27, -0.3),
        "home repair": (22, -0.1),
        "debts": (36, 0.4),
        "study": (14, 0),
        "boat": (0.2, 0.5),
    }

    rows = len(ids)
    strain = random.normal(size=rows)
    age = random.normal(43, 12, rows).clip(19, 80).round()
    income = random.lognormal(10.6 - 0.1 * strain, 0.5).round(-2)
    credit_line = (income * random.uniform(0.05, 0.3, rows)).round(-2).clip(500, 30_000)
    income = _with_missing(random, income, 0.08)
    utilisation = logistic(-0.6 + 0.9 * strain + random.normal(0, 0.8, rows)).round(2)
    late_payments = random.poisson(np.exp(-1.3 + 0.8 * strain))
    employment, employment_effect = _draw_category(random, rows, employments)
    purpose, purpose_effect = _draw_category(random, rows, purposes)
    lost_margin = (credit_line * (0.07 + 0.05 * utilisation)).round(2)
    probability = logistic(
        -3.6
        + 2.2 * utilisation
        + 1.2 * (utilisation > 0.8)
        + 0.9 * np.sqrt(late_payments)
        - 0.02 * (age - 43)
        - 0.5 * np.log(np.nan_to_num(income, nan=30_000) / 40_000)
        + employment_effect
        + purpose_effect
    )
    features: _Columns = {
        "loan_id": _id_column(ids, "L"),
        "age": _whole_number_column(age),
        "income": _whole_number_column(income),
        "employment": employment,
        "purpose": purpose,
        "utilisation": utilisation,
        "late_payments": late_payments,
        "credit_line": _whole_number_column(credit_line),
        "lost_margin": lost_margin,
    }
    loss_avoided, margin_lost = probability * 0.75 * credit_line, (1 - probability) * lost_margin
    return _Draw(
        features,
        true_gain=loss_avoided - margin_lost,
        true_stake=loss_avoided + margin_lost,
        outcome=pl.Series("default", (random.random(rows) < probability).astype(int)),
    )


def _draw_payments(random: Generator, ids: Array, gamma: float) -> _Draw:
    """Draw four weeks of payments, a few of them fraud. Acting is checking one, at one price whatever it finds."""
    channels: _Levels = {"shop": (52, -0.9), "web": (38, 0.5), "phone": (10, 0.9)}
    places: _Levels = {"home": (88, 0), "abroad": (12, 1.3)}

    rows = len(ids)
    amount = random.lognormal(4.2, 0.9, rows).round(2)
    account_days = random.lognormal(6.3, 1.1, rows).clip(1, 9_000).round()
    earlier_today = random.poisson(random.gamma(0.8, 1.2, rows))
    channel, channel_effect = _draw_category(random, rows, channels)
    place, place_effect = _draw_category(random, rows, places)
    probability = logistic(
        -4.6
        + 0.5 * np.log(amount / 70)
        - 0.7 * np.log(account_days / 500)
        + 0.45 * earlier_today
        + channel_effect
        + place_effect
    )
    features: _Columns = {
        "payment_id": _id_column(ids, "P"),
        "day": pl.Series(np.datetime64("2026-02-01") + random.integers(28, size=rows)),
        "channel": channel,
        "place": place,
        "account_days": _whole_number_column(account_days),
        "earlier_today": earlier_today,
        "amount": amount,
    }
    return _Draw(
        features,
        true_gain=probability * amount - _CHECK_COST,
        true_stake=probability * np.abs(amount - _CHECK_COST) + (1 - probability) * _CHECK_COST,
        outcome=pl.Series("fraud", (random.random(rows) < probability).astype(int)),
    )


def _draw_campaign(random: Generator, ids: Array, gamma: float) -> _Draw:
    """Draw a randomised test of an e-mail and a letter, where `gamma` is the letter's cost.

    Regular donors give anyway, and a letter puts some of them off.
    """
    contacts = ("none", "email", "letter")
    channels: _Levels = {"mail": (50, 0.2), "web": (35, -0.2), "event": (15, 0)}
    multiples, multiple_shares = np.array([0.5, 1, 1.5, 2]), np.array([0.2, 0.55, 0.15, 0.1])

    rows = len(ids)
    age = random.normal(55, 16, rows).clip(19, 95).round()
    gifts = 1 + random.poisson(np.exp(0.7 + 0.8 * random.normal(size=rows)))
    months_since_gift = random.integers(1, 37, rows)
    last_gift = np.maximum(5, 2.5 * (random.lognormal(2.1, 0.4, rows) / 2.5).round())
    channel, channel_effect = _draw_category(random, rows, channels)

    loyalty, is_online = np.log(gifts / 3), (channel == "web").to_numpy()
    left_alone = -1.9 + 1.1 * loyalty - 0.02 * (months_since_gift - 18) + channel_effect
    by_email = np.where(is_online, 0.8, -0.2) - 0.012 * (age - 55)
    by_letter = 0.5 - 0.9 * loyalty + 0.02 * (age - 55) - 0.7 * is_online
    probabilities = logistic(left_alone + np.array([np.zeros(rows), by_email, by_letter]))

    contact = random.integers(len(contacts), size=rows)
    gives = random.random(rows) < probabilities[contact, np.arange(rows)]
    gift = last_gift * random.choice(multiples, rows, p=multiple_shares)

    uplifts, costs = probabilities[1:] - probabilities[0], np.array([[_EMAIL_COST], [gamma]])
    gains = uplifts * last_gift * (multiples @ multiple_shares) - costs
    better = gains.argmax(axis=0)
    uplift, cost = uplifts[better, np.arange(rows)], costs[better]
    # One draw decides whether a donor gives under every action, so an action changes that for a share of |uplift|.
    stake_if_changed = np.abs((np.sign(uplift) * last_gift)[:, None] * multiples - cost) @ multiple_shares
    features: _Columns = {
        "donor_id": _id_column(ids),
        "age": _whole_number_column(age),
        "channel": channel,
        "gifts": gifts,
        "last_gift": last_gift,
        "months_since_gift": months_since_gift,
        "contact": pl.Series(contacts).gather(contact),
    }
    return _Draw(
        features,
        true_gain=gains.max(axis=0),
        true_stake=np.abs(uplift) * stake_if_changed + (1 - np.abs(uplift)) * np.abs(cost[:, 0]),
        outcome=pl.Series("amount", gift * gives),
        true_gain_by_action=dict(zip(contacts[1:], gains, strict=True)),
    )


# Abstract scenarios: a boundary of some shape, with noise that meets one of the paper's conditions.


def _draw_ring(random: Generator, ids: Array, gamma: float) -> _Draw:
    points = random.uniform(-2, 2, (2, len(ids))).round(4)
    gain = 2 * np.exp(-((np.hypot(*points) - 1.2) ** 2) / 0.25) - 0.9
    return _with_noise(points, gain, _stake_under_normal_noise(gain), random.normal(size=len(ids)), gamma)


def _draw_gaussian(random: Generator, ids: Array, gamma: float) -> _Draw:
    points, gain = _plane(random, len(ids))
    return _with_noise(points, gain, _stake_under_normal_noise(gain), random.normal(size=len(ids)), gamma)


def _draw_heavy_tails(random: Generator, ids: Array, gamma: float) -> _Draw:
    points, gain = _plane(random, len(ids))
    stake = 2 / np.pi * (np.sqrt(3) + gain * np.arctan(gain / np.sqrt(3)))  # Student's t with 3 degrees of freedom.
    return _with_noise(points, gain, stake, random.standard_t(3, len(ids)), gamma)


def _draw_margin(random: Generator, ids: Array, gamma: float) -> _Draw:
    points, height = _plane(random, len(ids))
    gain = np.where(height > 0, 0.5, -0.5) + 0.5 * np.tanh(height)
    return _with_noise(points, gain, 1 + gain**2 / 4, random.uniform(-2, 2, len(ids)), gamma)


def _plane(random: Generator, rows: int) -> tuple[Array, Array]:
    """Draw points of shape (4, rows), with the height of a plane above each. The last coordinate plays no part."""
    points = random.normal(size=(4, rows)).round(4)
    return points, 0.8 * points[0] - 0.5 * points[1] + 0.3 * points[2] - 0.2


def _stake_under_normal_noise(gain: Array) -> Array:
    """Return E|gain + N| for a standard normal N."""
    from scipy.special import erf

    return np.asarray(np.sqrt(2 / np.pi) * np.exp(-(gain**2) / 2) + gain * erf(gain / np.sqrt(2)))


def _with_noise(points: Array, true_gain: Array, true_stake: Array, noise: Array, gamma: float) -> _Draw:
    features: _Columns = {f"x{number}": values for number, values in enumerate(points, 1)}
    return _Draw(features, true_gain, true_stake, pl.Series("value", (gamma + true_gain + noise).round(6)))


# The columns that several scenarios draw.


def _draw_category(random: Generator, rows: int, levels: _Levels) -> tuple[pl.Series, Array]:
    """Draw each row's level, and return it with its effect."""
    shares, effects = np.array(list(levels.values())).T
    drawn = random.choice(len(levels), rows, p=shares / shares.sum())
    return pl.Series(list(levels), dtype=pl.String).gather(drawn), effects[drawn]


def _with_missing(random: Generator, values: Array, share: float) -> Array:
    return np.where(random.random(len(values)) < share, np.nan, values)


def _whole_number_column(values: Array) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Int64)


def _id_column(ids: Array, prefix: str = "") -> pl.Series:
    return prefix + pl.Series(ids).cast(pl.String).str.zfill(8)


_VALUE_FLAGS = "--value value --gamma {gamma}"
SCENARIOS = {
    "donors": Scenario(_draw_donors, "--value amount --gamma {gamma}"),
    "loans": Scenario(_draw_loans, "--label default --fp-cost lost_margin --fn-cost '0.75 * credit_line'"),
    "payments": Scenario(
        _draw_payments, f"--label fraud --tp-cost {_CHECK_COST} --fp-cost {_CHECK_COST} --fn-cost amount"
    ),
    "campaign": Scenario(
        _draw_campaign, f"--value amount --treatment contact --gamma email:{_EMAIL_COST} --gamma letter:{{gamma}}"
    ),
    "orders": Scenario(
        _draw_orders, "--key customer --time date --horizon 91d --value '0.1 * amount' --gamma {gamma}", has_truth=False
    ),
    "ring": Scenario(_draw_ring, _VALUE_FLAGS),
    "gaussian": Scenario(_draw_gaussian, _VALUE_FLAGS),
    "heavy-tails": Scenario(_draw_heavy_tails, _VALUE_FLAGS),
    "margin": Scenario(_draw_margin, _VALUE_FLAGS),
}
