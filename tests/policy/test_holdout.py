"""--holdout and --explore: the draw, its propensities, and the limits."""

import re

import numpy as np
import polars as pl
import pytest

import edcli
from edcli.log import Log
from edcli.policy.holdout import Trial, draw
from edcli.policy.limits import Allocation, CandidateRows
from tests.support import saved, says, simulated

col = pl.col


def random_problem(seed):
    """Some rows in a few parts, with one action or two, and any mix of limits and prices."""
    rng = np.random.default_rng(seed)
    rows, parts, actions = 60, int(rng.integers(1, 4)), int(rng.integers(1, 3))
    gain = rng.normal(0.3, 1, (actions, rows))
    spend = np.full((actions, rows), 0.68) if seed % 2 else rng.lognormal(0, 1, (actions, rows))
    allocation = Allocation(
        part=rng.permutation(np.arange(rows) % parts),
        copies=np.ones(rows),
        are_whole=True,
        most_copies=rng.integers(0, 15, parts).astype(float) if seed % 3 else np.full(parts, np.inf),
        budget=rng.uniform(0, 30, parts) if seed % 3 != 1 else None,
    )
    return allocation, CandidateRows(gain, gain, spend), rng.choice([0, 0.1, 0.5]), rng.choice([0, 0.05, 0.5])


@pytest.mark.parametrize("problem", range(18))
def test_every_draw_keeps_to_the_limits_and_rows_are_drawn_as_often_as_stated(problem):
    allocation, candidates, holdout, explore = random_problem(problem)
    rows = np.arange(len(allocation.part))
    draws = [draw(Trial(holdout, explore, seed), allocation, candidates, rows, Log()) for seed in range(100)]
    for each in draws:
        assert (np.bincount(allocation.part, each.is_acted) <= allocation.most_copies).all()
        spent = np.bincount(allocation.part, each.is_acted * candidates.spend[each.action, rows])
        assert allocation.budget is None or (spent <= allocation.budget + 1e-9).all()
        assert np.array_equal(each.acting_probability, draws[0].acting_probability)
        for side in (each.is_planned, ~each.is_planned):
            surplus = np.bincount(allocation.part, (each.is_acted - each.acting_probability) * side)
            assert np.abs(surplus).max() <= 1
    stated, found = draws[0].acting_probability, np.mean([each.is_acted for each in draws], axis=0)
    assert (np.abs(found - stated) <= 4.5 * np.sqrt(stated * (1 - stated) / 100) + 0.02 * (stated > 0)).all()


def test_the_columns_of_a_test(cli, plug_in_model, donors):
    plain = cli("predict", plug_in_model, donors).frame
    sent = cli("predict", plug_in_model, donors, "--holdout", "10%", "--explore", "0.02").frame
    assert sent.columns == [*plain.columns, "planned", "propensity"]
    assert sent["planned"].equals(plain["decision"]) and sent["expected_gain"].equals(plain["expected_gain"])
    cells = sent.group_by("planned", "decision", "propensity").len()
    assert len(cells) == 4
    found = {(planned, decision): rest for planned, decision, *rest in cells.iter_rows()}
    assert {key: each[0] for key, each in found.items()} == {(1, 1): 0.9, (1, 0): 0.1, (0, 1): 0.02, (0, 0): 0.98}
    assert abs(found[1, 0][1] - 0.1 * plain["decision"].sum()) <= 1
    assert abs(found[0, 1][1] - 0.02 * (1 - plain["decision"]).sum()) <= 1


def test_the_draw_follows_the_seed_and_nothing_else(cli, plug_in_model, donors):
    def decisions(*flags):
        return cli("predict", plug_in_model, donors, "--holdout", "30%", *flags).frame

    sent = decisions()
    assert not sent["decision"].equals(decisions("--seed", 1)["decision"])
    assert sent["decision"].equals(decisions("--threads", 2, "--keep", "age")["decision"])
    assert sent.filter(decision=1).equals(decisions("--selected"))
    assert sent["decision"].equals(edcli.load(plug_in_model).decide(pl.read_csv(donors), holdout=0.3)["decision"])
    in_order = decisions("--sort")
    assert in_order.drop("rank").sort("donor_id").equals(sent.sort("donor_id")) and in_order["decision"].is_sorted(
        descending=True
    )


def test_rows_that_are_decided_one_at_a_time_do_not_share_a_draw(plug_in_model, donors):
    model, rows = edcli.load(plug_in_model), pl.read_csv(donors)
    decisions = [model.decide(rows[row], holdout="50%", explore="50%")["decision"].item() for row in range(30)]
    assert 5 < sum(decisions) < 25


def test_a_limit_is_filled_after_the_draw(cli, plug_in_model, donors):
    test = "predict", plug_in_model, donors, "--holdout", "20%", "--explore", "1%"
    assert 199 <= cli(*test, "--top", 200).frame["decision"].sum() <= 200
    assert 199 <= cli(*test, "--budget", 64).frame["decision"].sum() <= 200
    crowded = cli(*test, "--top", 10)
    assert says(crowded.err, "--explore may take at most 50%") and crowded.frame["planned"].sum() == 6


def test_several_actions_log_the_one_that_was_withheld(cli, donors):
    costs = "--value", "amount", "--value", "email:0.3 * amount", "--gamma", "letter:0.68", "--gamma", "email:0.1"
    cli("fit", donors, *costs, "--method", "two-stage", "--learner", "linear", "--cv", 0, "-o", "m.json")
    plain = cli("predict", "m.json", donors).frame
    sent = cli("predict", "m.json", donors, "--holdout", "20%", "--explore", "20%").frame
    assert (
        sent.select(pl.when(col("planned") == 1).then("best_action").otherwise(pl.lit("none")))
        .to_series()
        .equals(plain["action"])
    )
    assert (sent["action"] == sent["best_action"]).equals(sent["decision"] == 1)


def test_it_says_what_the_test_costs_and_how_closely_it_measures(cli, plug_in_model):
    rows = simulated("donors", 6_000, seed=5)
    result = cli("predict", plug_in_model, saved(rows), "--holdout", "20%")
    cost, error = (
        float(re.search(rf"{words} ([\d,.]*\d)", result.err)[1].replace(",", ""))
        for words in ("should cost", "within about")
    )
    planned = result.frame.filter(planned=1)
    assert cost == pytest.approx(0.2 * planned["expected_gain"].sum(), rel=1e-4)
    assert error == pytest.approx(1.96 * np.sqrt(planned["amount"].var() * len(planned) / (0.2 * 0.8)), rel=0.4)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--holdout", "10"], "--holdout 10: give a share"),
        (["--explore", "-1%"], "--explore -1%: give a share"),
        (["--holdout", "60%", "--explore", "50%"], "more than 100%"),
    ],
)
def test_impossible_shares_are_refused(cli, plug_in_model, donors, flags, complaint):
    assert says(cli("predict", plug_in_model, donors, *flags, code=2).error, complaint)
