"""Applications for credit, under a cost matrix. Acting is refusing."""

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.numerics.arrays import Array, logistic
from edcli.simulation.draw import Columns, Draw, Level, draw_category, id_column, whole_number_column, with_gaps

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
    income = with_gaps(random, income, 0.08)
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
