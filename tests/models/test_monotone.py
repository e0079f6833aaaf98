"""--increasing and --decreasing, by sweeping each column through every value at which a model could turn."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from edcli.features.kinds import CategoryFeature, NumberFeature
from edcli.models.base import Monotone, Task, Tuning
from edcli.models.boost import BoostLearner, make_monotone
from edcli.solver.losses import Target
from tests.support import LOAN_COSTS, replacing, saved, says, simulated, some_of, store_of
from tests.thresholds import thresholds_of

MONOTONE = ["--increasing", "Wave", "--decreasing", "rising", "--increasing", "day"]
LABEL = ["--label", "bad", "--fp-cost", "1", "--fn-cost", "size", "--ignore", "value,arm"]
VALUE = ["--value", "value", "--ignore", "bad,arm"]
ACTIONS = [*VALUE, "--gamma", "small:0.1", "--value", "large:2 * value", "--gamma", "large:1"]
EXPERIMENT = ["--value", "value", "--treatment", "arm", "--ignore", "bad"]
CASES = {
    "automatic": LABEL,
    "unvalidated": [*LABEL, "--cv", "0"],
    "scorecard": [*LABEL, "--learner", "scorecard"],
    "hinge": [*LABEL, "--loss", "hinge"],
    "sigmoid": [*LABEL, "--loss", "sigmoid", "--transform", "standard", "--lambda", "0.001"],
    "boosted surrogate": [*LABEL, "--loss", "logistic", "--learner", "boost"],
    "regression": [*LABEL, "--method", "regression"],
    "value": VALUE,
    "actions": ACTIONS,
    "experiment": EXPERIMENT,
}


def world(rows, seed):
    """Each constrained column goes the wrong way somewhere."""
    rng = np.random.default_rng(seed)
    wave, rising, day = rng.normal(size=rows), rng.lognormal(size=rows).round(1), rng.integers(0, 800, rows)
    kind, arm, is_missing = rng.integers(0, 4, rows), rng.integers(0, 2, rows), rng.random(rows) < 0.1
    signal = (
        wave + np.sin(4 * wave) * (kind - 1) + np.abs(np.log(rising + 0.1)) + 2 * (day % 7 == 0) - 2 * is_missing - 1
    )
    return pl.DataFrame(
        {
            "wave": pl.Series(np.where(is_missing, np.nan, wave), nan_to_null=True),
            "rising": rising,
            "day": [date(2023, 1, 1) + timedelta(each) for each in day.tolist()],
            "kind": np.array(list("abcd"))[kind],
            "size": rng.integers(1, 4, rows),
            "arm": arm,
            "bad": (rng.logistic(size=rows) < 2 * signal).astype(int),
            "value": signal * (1 + arm) + rng.normal(size=rows),
        }
    )


def sweep_of(name):
    """Increasing values: a fine grid, the extremes, and the float32s around each threshold and knot."""
    if name == "day":
        return [date(1900, 1, 1), *(date(2022, 12, 1) + timedelta(each) for each in range(0, 900, 3)), date(2200, 1, 1)]
    points = np.float32([value for column, value in thresholds_of("m.json") if column["name"] == name])
    around = [np.nextafter(points, np.float32(side)) for side in (-np.inf, np.inf)]
    return np.unique(np.concatenate([points, *around, np.linspace(-6, 30, 400), [-1e30, 1e30]]))


def steps(cli, rows, name, values):
    """Shape (rows, values - 1)."""
    rows.drop(name).join(pl.DataFrame({name: values}), how="cross", maintain_order="left_right").write_parquet(
        "sweep.parquet"
    )
    decided = cli("predict", "m.json", "sweep.parquet", "--keep", name, "--max-drift", "100").frame
    constrained = decided["probability" if "probability" in decided.columns else "decision_score"]
    return np.diff(constrained.to_numpy().reshape(len(rows), -1))


@pytest.mark.parametrize(("seed", "case"), some_of(enumerate(CASES), one_in=2))
def test_no_step_goes_the_wrong_way(cli, seed, case):
    fitted = cli(
        "fit", saved(world(1_200, seed)), *replacing(["--cv", "2"], *CASES[case]), *MONOTONE, "-o", "m.json", "--json"
    ).json
    rows = world(12, seed + 100)
    moves = {
        name: sign * steps(cli, rows, name, sweep_of(name)) for name, sign in (("wave", 1), ("rising", -1), ("day", 1))
    }
    assert all((each >= 0).all() for each in moves.values()) and moves["wave"].any()
    assert case != "hinge" or fitted["duality_gap"] <= 1e-6
    assert "kernel" not in [candidate["learner"] for candidate in fitted["candidates"]]


@pytest.mark.parametrize("seed", range(3))
def test_any_trees_are_made_monotone(seed):
    """On a full grid, with missing values in every column. These trees are grown free, and so turn often."""
    rng = np.random.default_rng(seed)
    axes = [[0, 1, 2, 3, 4, np.nan]] * 3 + [[2, 3, 4, 5, 6, np.nan]]
    grid = np.array(np.meshgrid(*axes, indexing="ij"), np.float32).reshape(4, -1)
    features = (*(NumberFeature(name) for name in "abc"), CategoryFeature("d", levels=tuple("vwxyz")))
    target = Target.least_squares(rng.normal(size=grid.shape[1]), np.ones(grid.shape[1]))
    learner = BoostLearner(seed, Monotone())
    free = learner.fit(
        Task(store_of(features, grid), target, target.weight), Tuning(learner, 1, grid.shape[1])
    ).function
    directions = np.array([1, -1, 0, 0])
    trees = make_monotone(free, directions)
    scores = trees.score(grid).reshape(6, 6, 6, 6)
    rises, falls = np.diff(scores[:5], axis=0), np.diff(scores[:, :5], axis=1)
    assert rises.min() >= 0 < rises.max() and falls.max() <= 0 > falls.min()
    assert (make_monotone(trees, directions).leaf_values == trees.leaf_values).all()


def test_without_the_flags_those_sweeps_do_turn(cli):
    cli("fit", saved(world(1_200, 0)), *LABEL, "--cv", "2", "-o", "m.json")
    rows = world(12, 100)
    assert (steps(cli, rows, "wave", sweep_of("wave")) < 0).any() and (
        steps(cli, rows, "day", sweep_of("day")) < 0
    ).any()


def test_a_column_of_the_costs_constrains_the_probability(cli, loans):
    cli("fit", loans, *LOAN_COSTS, "--increasing", "credit_line", "--cv", "2", "-o", "m.json")
    assert (steps(cli, simulated("loans", 10), "credit_line", np.arange(0.0, 40_000, 100)) >= 0).all()
    explained = cli("explain", "m.json")
    assert says(explained.out, "probability never falls ... credit_line")


@pytest.mark.parametrize("flags", [["--increasing", "debt"], []])
def test_a_column_that_is_constrained_or_has_orderly_points_is_never_called_mixed(cli, flags):
    rng = np.random.default_rng(0)
    debt = rng.random(3_000)
    line = 100 + 900 * (np.sin(25 * debt) > 0)  # The stakes rise and fall with it.
    rows = pl.DataFrame({"debt": debt, "line": line, "bad": rng.random(3_000) < 0.1 + 0.5 * (debt > 0.5)})
    costs = ["--label", "bad", "--fn-cost", "line", "--fp-cost", "0.3 * line", "--learner", "scorecard", "--cv", "0"]
    cli("fit", saved(rows), *costs, *flags, "-o", "m.json")
    directions = {each["name"]: each["direction"] for each in cli("explain", "m.json", "--json").json["features"]}
    assert directions["debt"] == "the probability rises with it"


def test_the_other_learners_still_compete(cli, few_trees):
    flags = [*LABEL, "--method", "auto", "--loss", "logistic", "--increasing", "wave", "--cv", "2", "--json"]
    assert {each["learner"] for each in cli("fit", saved(world(400, 0)), *flags).json["candidates"]} == {
        "linear",
        "boost",
    }


def test_an_amount_stays_free(cli):
    """Those who gave more give less often, and more when they do."""
    rng = np.random.default_rng(0)
    last = rng.uniform(1, 10, 2_000)
    frame = pl.DataFrame({"last": last, "gift": (rng.random(2_000) < 0.6 - last / 50) * last**2})
    fitted = cli("fit", saved(frame), "--gamma", "10", "--decreasing", "last", "--learner", "linear", "-o", "m.json")
    decided = cli("predict", "m.json", saved(pl.DataFrame({"last": [2, 9]}))).frame
    assert decided["decision"].to_list() == [0, 1] and decided["probability"][0] > decided["probability"][1]
    assert says(fitted.err, "amounts ... freely")


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ([*LABEL, "--increasing", "kind"], 2, "categories"),
        ([*LABEL, "--increasing", "value"], 2, "--increasing 'value' ... --ignore"),
        ([*LABEL, "--increasing", "wav"], 3, "'wav' ... 'wave'"),
        ([*LABEL, "--increasing", "wave", "--decreasing", "WAVE"], 2, "both"),
        ([*LABEL, "--increasing", "wave", "--learner", "kernel"], 2, "kernel"),
        ([*LABEL, "--increasing", "wave", "--kernel", "rbf"], 2, "kernel"),
        ([*LABEL, "--decreasing", "size", "--loss", "hinge"], 2, "--decreasing ... 'size' ... cost"),
        ([*ACTIONS, "--increasing", "wave", "--loss", "hinge"], 2, "--increasing ... --method two-stage ... --loss"),
        ([*EXPERIMENT, "--increasing", "wave", "--method", "two-stage"], 2, "--increasing ... --method regression"),
    ],
)
def test_what_cannot_hold_is_refused(cli, few_trees, flags, code, words):
    assert says(cli("fit", saved(world(200, 0)), *flags, code=code).error, words)
