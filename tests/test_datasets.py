"""The simulated scenarios hold the truth that they state."""

import numpy as np
import polars as pl
import pytest

from tests.support import simulated

col = pl.col


@pytest.mark.parametrize("scenario", ["donors", "loans", "ring", "gaussian", "heavy-tails", "margin"])
def test_simulated_truth_is_the_conditional_mean(scenario):
    frame = simulated(scenario, 200_000, truth=True, gamma=0.7)
    assert frame.columns[-3:-1] == ["true_gain", "true_stake"]
    outcome = frame[:, -1].to_numpy()
    gain = (
        np.where(outcome, 0.75 * frame["credit_line"], -frame["lost_margin"]) if scenario == "loans" else outcome - 0.7
    )
    for rows in np.array_split(frame["true_gain"].arg_sort().to_numpy(), 5):
        for miss in (
            (gain - frame["true_gain"].to_numpy())[rows],
            (np.abs(gain) - frame["true_stake"].to_numpy())[rows],
        ):
            assert abs(miss.mean()) < 4 * miss.std() / np.sqrt(len(rows))


def test_the_simulated_gains_are_what_the_contacts_cause():
    rows = simulated("campaign", 400_000, truth=True).with_columns(is_regular=col("gifts") > 3)
    for part in rows.partition_by("is_regular"):
        means = dict(part.group_by("contact").agg(col("amount").mean()).iter_rows())
        for contact, cost in (("email", 0.05), ("letter", 0.32)):
            assert means[contact] - means["none"] - cost == pytest.approx(part[f"true_gain_{contact}"].mean(), abs=0.1)
