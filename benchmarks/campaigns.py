"""Simulated campaigns, in which the decisions hide outcomes: whether the intervals hold, and what refits earn."""

import warnings
from functools import partial

import numpy as np
import polars as pl

import edcli
from benchmarks.measure import on_every_core
from edcli.datasets import simulated_frames

CAMPAIGNS, CAMPAIGN_ROWS = 200, 10_000
YEARS, FIRST_ROWS, MONTHLY_ROWS, TEST_ROWS = 4, 3_000, 5_000, 200_000
GAMMA = 0.32
COSTS = {
    "donors": {"value": "amount", "gamma": GAMMA},
    "loans": {"label": "default", "fp_cost": "lost_margin", "fn_cost": "0.75 * credit_line"},
}
col = pl.col
IS_ACTED = col("decision") == 1
GAINS = {
    "donors": col("amount") - GAMMA,
    "loans": pl.when(col("default") == 1).then(0.75 * col("credit_line")).otherwise(-col("lost_margin")),
}
# Only those who are asked can give, and only a loan that is granted can go bad.
OUTCOMES_SEEN = {
    "donors": (col("amount") * IS_ACTED).alias("amount"),
    "loans": pl.when(~IS_ACTED).then(col("default")).alias("default"),
}
# Each has its scenario, its test, the outcome that is seen, each row's true gain, and the policy that is checked.
_GIVES_ANYWAY = col("donor_id").hash(1) % 3 == 0
DESIGNS = {
    "mailing, the model": ("donors", {"holdout": "10%"}, OUTCOMES_SEEN["donors"], GAINS["donors"], "model"),
    "mailing, act on all": ("donors", {"explore": "10%"}, OUTCOMES_SEEN["donors"], GAINS["donors"], "all"),
    "mailing, where a third give anyway": (
        "donors",
        {"holdout": "20%"},
        (col("amount") * (IS_ACTED | _GIVES_ANYWAY)).alias("amount"),
        col("amount") * ~_GIVES_ANYWAY - GAMMA,
        "model",
    ),
    "lending, the model": ("loans", {"holdout": "10%"}, OUTCOMES_SEEN["loans"], GAINS["loans"], "model"),
}


def _rows(scenario, rows, seed, truth=False):
    return pl.concat(simulated_frames(scenario, rows, seed, GAMMA, truth))


def _fitted(scenario, rows):
    warnings.simplefilter("ignore", edcli.EdcliWarning)
    return edcli.fit(rows, **COSTS[scenario], threads=1)


def _campaigns(name, seeds):
    """For each campaign: whether the interval holds what the policy truly earned, and the estimate's error."""
    scenario, test, outcome_seen, true_gain, policy = DESIGNS[name]
    model, results = _fitted(scenario, _rows(scenario, CAMPAIGN_ROWS, 10**6)), []
    for seed in seeds:
        rows = _rows(scenario, CAMPAIGN_ROWS, seed)
        log = rows.hstack(model.decide(rows, **test, seed=seed, threads=1))
        truth = log.filter((col("planned") == 1) | (policy == "all")).select(true_gain.sum()).item()
        policies = model.evaluate(log.with_columns(outcome_seen), threads=1).to_dict()["policies"]
        found = next(each for each in policies if each["name"] == policy)
        low, high = found["profit_interval"]
        results.append((low <= truth <= high, found["profit"] - truth, truth, (high - low) / 2))
    return results


def campaign_coverage(_):
    for name in DESIGNS:
        halves = [range(first, CAMPAIGNS, 2) for first in range(2)]
        covered, error, truth, half_width = np.concatenate(list(on_every_core(partial(_campaigns, name), halves))).T
        yield (
            f"{name}: the interval holds the truth in {covered.mean():.1%} of {CAMPAIGNS} campaigns. The truth is "
            f"{truth.mean():,.0f}, the mean error {error.mean():,.0f} ± {error.std() / np.sqrt(CAMPAIGNS):,.0f}, and "
            f"half an interval {half_width.mean():,.0f}"
        )


def _year(scenario, test, year):
    """Return the true profits of the first model, of the last refit on the logs, and of a fit on every outcome."""
    first, *months = (_rows(scenario, MONTHLY_ROWS if n else FIRST_ROWS, 100 * year + n) for n in range(13))
    model = first_model = _fitted(scenario, first)
    logs = []
    for rows in months:
        logs.append(rows.hstack(model.decide(rows, **test, threads=1)).with_columns(OUTCOMES_SEEN[scenario]))
        model = _fitted(scenario, pl.concat(logs, how="diagonal"))
    later = _rows(scenario, TEST_ROWS, 10**6, truth=True)
    models = first_model, model, _fitted(scenario, pl.concat(months))
    return [each.predict(later)["decision"].dot(later["true_gain"]) for each in models]


def refits(_):
    for scenario, test in (("donors", {"explore": "5%"}), ("loans", {"holdout": "5%"})):
        for options in (test, {}):
            first, last, ideal = np.array(list(on_every_core(partial(_year, scenario, options), range(YEARS)))).T
            yield (
                f"{scenario}, {options or 'no test'}: the last of 12 monthly refits earns {np.mean(last / ideal):.1%} "
                f"of a fit on all the outcomes ({np.min(last / ideal):.1%} at worst, in {YEARS} years), and the first "
                f"model {np.mean(first / ideal):.1%}"
            )
