"""Simulated data whose conditional gains are known exactly. Outcomes depend only on the cells as written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.numerics.arrays import Array, logistic

DEFAULT_GAMMA = 0.32
_BLOCK_ROWS = 50_000


@dataclass(frozen=True)
class Draw:
    features: dict[str, Array | pl.Series]
    true_gain: Array
    true_stake: Array
    outcome: pl.Series


@dataclass(frozen=True)
class Scenario:
    draw: Callable[[Generator, Array, float], Draw]
    flags: str  # The costs under which the truth columns hold.


def simulate(name: str, rows: int, seed: int, gamma: float, truth: bool) -> Iterator[pl.DataFrame]:
    for start in range(0, rows, _BLOCK_ROWS):
        # A stride coprime with 10^8 visits each ID once.
        ids = (np.arange(start, min(start + _BLOCK_ROWS, rows)) + seed % 10**8 * 1_000_003) * 7_919 % 10**8
        draw = SCENARIOS[name].draw(np.random.default_rng([seed, start]), ids, gamma)
        exact = {"true_gain": draw.true_gain, "true_stake": draw.true_stake} if truth else {}
        yield pl.DataFrame(draw.features | exact).with_columns(draw.outcome)


def _whole(values: Array) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Int64)


def _ids(ids: Array, prefix: str = "") -> pl.Series:
    return prefix + pl.Series(ids).cast(pl.String).str.zfill(8)


def _category(random: Generator, count: int, levels: dict[str | None, tuple[float, float]]) -> tuple[pl.Series, Array]:
    """Each level has a share and an effect on the log-odds."""
    shares, effects = np.array(list(levels.values())).T
    drawn = random.choice(len(levels), count, p=shares / shares.sum())
    return pl.Series(list(levels), dtype=pl.String).gather(drawn), effects[drawn]


def _gaps(random: Generator, values: Array, share: float) -> Array:
    return np.where(random.random(len(values)) < share, np.nan, values)


def _donors(random: Generator, ids: Array, gamma: float) -> Draw:
    count = len(ids)
    age = _gaps(random, random.normal(58, 15, count).clip(19, 95).round(), 0.12)
    income = _gaps(random, random.lognormal(10.9, 0.5, count).round(-2), 0.2)
    loyalty = random.normal(size=count)
    gifts = 1 + random.poisson(np.exp(0.6 + 0.6 * loyalty))
    days = np.exp(random.normal(6.2 - 0.35 * loyalty, 0.6)).clip(30, 2_500).astype(int)
    wealth = np.log(np.nan_to_num(income, nan=54_000) / 54_000)
    last_gift = np.maximum(5, 2.5 * (random.lognormal(2.3 + 0.35 * wealth, 0.55) / 2.5).round())
    region, regional = _category(
        random,
        count,
        {"north": (24, 0.1), "south": (30, -0.2), "east": (22, 0), "west": (23, 0.2), "overseas": (0.15, -1)},
    )
    channel, channelled = _category(
        random, count, {"mail": (45, 0.6), "web": (27, -0.9), "event": (13, 0), "phone": (11, -0.5), None: (4, -0.3)}
    )
    homeowner, owned = _category(random, count, {"yes": (55, 0.25), "no": (35, -0.2), None: (10, 0)})
    chance = logistic(
        -4.35 + 0.95 * np.log(gifts / 2) - 1.15 * np.log(days / 500) + 0.022 * (np.nan_to_num(age, nan=52) - 58)
        - 0.3 * np.log(last_gift / 10) + regional + channelled + owned
    )  # fmt: skip
    # Most donors repeat their last gift, and a few give many times as much.
    multiples, shares = np.array([0.5, 1, 1.5, 2, 3, 5, 10]), np.array([0.17, 0.54, 0.13, 0.1, 0.035, 0.02, 0.005])
    amount = last_gift * random.choice(multiples, count, p=shares) * (random.random(count) < chance)
    features: dict[str, Array | pl.Series] = {
        "donor_id": _ids(ids),
        "age": _whole(age),
        "region": region,
        "homeowner": homeowner,
        "income": _whole(income),
        "channel": channel,
        "gifts": gifts,
        "last_gift": last_gift,
        "last_gift_date": pl.Series(np.datetime64("2026-01-01") - days),
    }
    stake = chance * (np.abs(last_gift[:, None] * multiples - gamma) @ shares) + (1 - chance) * abs(gamma)
    return Draw(features, chance * last_gift * (multiples @ shares) - gamma, stake, pl.Series("amount", amount))


def _loans(random: Generator, ids: Array, gamma: float) -> Draw:
    count = len(ids)
    strain = random.normal(size=count)
    age = random.normal(43, 12, count).clip(19, 80).round()
    income = random.lognormal(10.6 - 0.1 * strain, 0.5).round(-2)
    credit_line = (income * random.uniform(0.05, 0.3, count)).round(-2).clip(500, 30_000)
    income = _gaps(random, income, 0.08)
    utilisation = logistic(-0.6 + 0.9 * strain + random.normal(0, 0.8, count)).round(2)
    late = random.poisson(np.exp(-1.3 + 0.8 * strain))
    job, employed = _category(
        random,
        count,
        {"employed": (66, 0), "self-employed": (15, 0.4), "retired": (11, -0.3), "none": (4, 1), None: (4, 0.3)},
    )
    purpose, purposed = _category(
        random,
        count,
        {"car": (27, -0.3), "home repair": (22, -0.1), "debts": (36, 0.4), "study": (14, 0), "boat": (0.2, 0.5)},
    )
    lost_margin = (credit_line * (0.07 + 0.05 * utilisation)).round(2)
    chance = logistic(
        -3.6 + 2.2 * utilisation + 1.2 * (utilisation > 0.8) + 0.9 * np.sqrt(late) - 0.02 * (age - 43)
        - 0.5 * np.log(np.nan_to_num(income, nan=30_000) / 40_000) + employed + purposed
    )  # fmt: skip
    features: dict[str, Array | pl.Series] = {
        "loan_id": _ids(ids, "L"),
        "age": _whole(age),
        "income": _whole(income),
        "employment": job,
        "purpose": purpose,
        "utilisation": utilisation,
        "late_payments": late,
        "credit_line": _whole(credit_line),
        "lost_margin": lost_margin,
    }
    spared, lost = chance * 0.75 * credit_line, (1 - chance) * lost_margin
    return Draw(
        features, spared - lost, spared + lost, pl.Series("default", (random.random(count) < chance).astype(int))
    )


def _abstract(points: Array, gain: Array, stake: Array, noise: Array, gamma: float) -> Draw:
    features: dict[str, Array | pl.Series] = {f"x{place}": values for place, values in enumerate(points, 1)}
    return Draw(features, gain, stake, pl.Series("value", (gamma + gain + noise).round(6)))


def _normal_stake(gain: Array) -> Array:
    """E|gain + N| for a standard normal N."""
    from scipy.special import erf

    return np.asarray(np.sqrt(2 / np.pi) * np.exp(-(gain**2) / 2) + gain * erf(gain / np.sqrt(2)))


def _plane(random: Generator, count: int) -> tuple[Array, Array]:
    points = random.normal(size=(4, count)).round(4)
    return points, 0.8 * points[0] - 0.5 * points[1] + 0.3 * points[2] - 0.2


def _ring(random: Generator, ids: Array, gamma: float) -> Draw:
    points = random.uniform(-2, 2, (2, len(ids))).round(4)
    gain = 2 * np.exp(-((np.hypot(*points) - 1.2) ** 2) / 0.25) - 0.9
    return _abstract(points, gain, _normal_stake(gain), random.normal(size=len(ids)), gamma)


def _gaussian(random: Generator, ids: Array, gamma: float) -> Draw:
    points, gain = _plane(random, len(ids))
    return _abstract(points, gain, _normal_stake(gain), random.normal(size=len(ids)), gamma)


def _heavy_tails(random: Generator, ids: Array, gamma: float) -> Draw:
    points, gain = _plane(random, len(ids))
    stake = 2 / np.pi * (np.sqrt(3) + gain * np.arctan(gain / np.sqrt(3)))  # Student's t with 3 degrees of freedom.
    return _abstract(points, gain, stake, random.standard_t(3, len(ids)), gamma)


def _margin(random: Generator, ids: Array, gamma: float) -> Draw:
    points, plane = _plane(random, len(ids))
    gain = np.where(plane > 0, 0.5, -0.5) + 0.5 * np.tanh(plane)
    return _abstract(points, gain, 1 + gain**2 / 4, random.uniform(-2, 2, len(ids)), gamma)


_VALUE = "--value value --gamma {gamma}"
SCENARIOS = {
    "donors": Scenario(_donors, "--value amount --gamma {gamma}"),
    "loans": Scenario(_loans, "--label default --fp-cost lost_margin --fn-cost '0.75 * credit_line'"),
    "ring": Scenario(_ring, _VALUE),
    "gaussian": Scenario(_gaussian, _VALUE),
    "heavy-tails": Scenario(_heavy_tails, _VALUE),
    "margin": Scenario(_margin, _VALUE),
}
