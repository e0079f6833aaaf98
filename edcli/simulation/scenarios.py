"""The scenarios by name, and drawing any number of rows from one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from edcli.numerics.arrays import Array
from edcli.simulation.campaign import CAMPAIGN_COST_FLAGS, draw_campaign
from edcli.simulation.donors import draw_donors
from edcli.simulation.draw import Draw
from edcli.simulation.loans import LOAN_COST_FLAGS, draw_loans
from edcli.simulation.payments import PAYMENT_COST_FLAGS, draw_payments
from edcli.simulation.shapes import draw_gaussian, draw_heavy_tails, draw_margin, draw_ring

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
