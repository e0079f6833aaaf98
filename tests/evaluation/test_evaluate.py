import numpy as np
import polars as pl
import pytest

from tests.support import LOAN_COSTS, QUICK, SAMPLES, regret_table, saved, says, simulated

HELD_OUT = SAMPLES / "donors_held_out.csv"
# A model trained on this acts exactly when x is above 0.
TRAINING = "x,w,y,z\n" + "1,1,1,4\n2,1,1,4\n-1,1,0,0\n-2,1,0,0\n" * 3


def figures(result, name):
    policy = result.policy(name)
    return [policy[key] for key in ("acted", "profit", "cost", "risk", "savings", "regret")]


def test_a_value_case_worked_by_hand(cli):
    cli("fit", saved(TRAINING), "--value", "z", "--gamma", "2", "--weight", "w", "--ignore", "y", *QUICK)
    # Gains 8, -2, 3, -2, -1 with weights 1, 2, 1, 3, 1. The model acts on the first two rows.
    data = saved("x,w,u,z\n1,1,9,10\n2,2,0,0\n-1,1,4,5\n-2,3,0,0\n-1,1,1,1\n")
    result = cli("evaluate", "data.model.json", data, "--baseline", "x < 0 and u > 2", "--json")
    assert [policy["name"] for policy in result.json["policies"]] == [
        "model",
        "all",
        "none",
        "hindsight",
        "x < 0 and u > 2",
    ]
    assert figures(result, "model") == pytest.approx([2, 4, 12, 7 / 8, 0.25, 0])
    assert figures(result, "all") == pytest.approx([5, 0, 16, 11 / 8, 0, 4 / 8])
    assert figures(result, "none") == pytest.approx([0, 0, 16, 11 / 8, 0, 4 / 8])
    assert figures(result, "hindsight") == pytest.approx([2, 11, 5, 0, 11 / 16, -7 / 8])
    assert figures(result, "x < 0 and u > 2") == pytest.approx([1, 3, 13, 1, 3 / 16, 1 / 8])
    assert [(cell["rows"], cell["stakes"]) for cell in result.json["confusion"]] == [(1, 8), (1, 4), (1, 3), (2, 7)]
    score = cli("predict", "data.model.json", data).frame["decision_score"].to_numpy()
    risk = np.array([8, 4, 3, 6, 1]) @ np.logaddexp(0, -score * [1, -1, 1, -1, -1]) / 8
    assert result.json["surrogate_risk"] == pytest.approx(risk)


@pytest.mark.parametrize(
    ("flags", "model", "everyone"),
    [
        (
            ["--tp-cost", "1", "--fp-cost", "5", "--fn-cost", "6", "--tn-cost", "0.5"],
            [2, 0.5, 13, 1.9, 1 - 13 / 13.5, 0],
            [-3.5, 17],
        ),
        (["--gamma", "0.4"], [2, 0.2, 1.0, 0.2, 1 - 1 / 1.2, 0], [0, 1.2]),
        (["--cost", "3"], [2, 0, 6, 1.2, 0, 0], [-3, 9]),
    ],
)
def test_label_cases_worked_by_hand(cli, flags, model, everyone):
    cli("fit", saved(TRAINING), "--label", "y", *flags, "--features", "x", *QUICK)
    result = cli("evaluate", "data.model.json", saved("x,y\n1,1\n2,0\n-1,1\n-2,0\n-1,0\n"), "--json")
    assert figures(result, "model") == pytest.approx(model)
    assert figures(result, "all")[1:3] == pytest.approx(everyone)


def test_savings_are_null_without_a_positive_baseline(cli):
    cli("fit", saved(TRAINING), "--value", "z", "--gamma", "2", "--features", "x", *QUICK)
    assert cli("evaluate", "data.model.json", saved("x,z\n1,3\n-1,-9\n"), "--json").policy()["savings"] is None
    assert "no savings" in cli("evaluate", "data.model.json", "data.csv", "--min-savings", "0", code=4).error
    assert "no rows" in cli("evaluate", "data.model.json", saved("x,z\n"), code=3).error


def test_intervals():
    rng = np.random.default_rng(0)
    gain, ones = np.sort(rng.normal(0.5, 2, 20_000)), np.ones(20_000)
    acts = rng.random(20_000) < 0.999
    plain = regret_table(gain, ones, acts)
    width = np.ptp(plain["all"].profit_interval)
    assert width == pytest.approx(2 * 1.96 * 2 * np.sqrt(20_000), rel=0.1)  # Even though the file is sorted.
    assert np.ptp(plain["all"].lead_interval) < width / 10  # Paired.
    assert regret_table(gain, ones, acts, blocks=7)["all"].profit_interval == pytest.approx(
        plain["all"].profit_interval
    )
    assert np.ptp(regret_table(gain, 9 * ones, acts)["all"].profit_interval) == pytest.approx(
        9 * width
    )  # No new evidence.
    copies = np.repeat(np.arange(20_000), 4)
    grouped = regret_table(gain[copies], ones[copies], acts[copies], group=copies)
    assert np.ptp(grouped["all"].profit_interval) == pytest.approx(4 * width, rel=0.02)  # Not 2 × width.


def test_other_models_are_judged_under_the_first_ones_costs(cli, donors, donor_model):
    cli("fit", donors, "--gamma", "1", *QUICK, "-o", "dear.json")
    result = cli("evaluate", donor_model, HELD_OUT, "--against", "dear.json", "--against", donor_model, "--json")
    scored = cli("predict", "dear.json", HELD_OUT).frame
    assert result.policy("dear.json")["profit"] == pytest.approx(((scored["amount"] - 0.32) * scored["decision"]).sum())
    assert result.err.count("other costs") == 1
    assert result.policy(str(donor_model))["regret_interval"] == result.policy()["regret_interval"]


def test_segments_and_deciles_add_up(cli, donor_model):
    result = cli("evaluate", donor_model, HELD_OUT, "--by", "Channel", "--json")
    segments, deciles = result.json["segments"], result.json["deciles"]
    assert [each["name"] for each in segments] == ["(missing)", "event", "mail", "phone", "web"]
    assert sum(each["policies"][0]["profit"] for each in segments) == pytest.approx(result.policy()["profit"])
    scored = cli("predict", donor_model, HELD_OUT).frame.sort("decision_score", descending=True)
    assert [each["rows"] for each in deciles] == [600] * 10
    assert deciles[2]["profit"] == pytest.approx((scored["amount"][:1_800] - 0.32).sum())
    named = saved(pl.read_csv(HELD_OUT).with_columns(name=pl.format("n{}", pl.int_range(pl.len()))))
    assert "limit of 200" in cli("evaluate", donor_model, named, "--by", "name", code=3).error


def test_min_savings_is_a_gate(cli, donor_model):
    savings = cli("evaluate", donor_model, HELD_OUT, "--json").policy()["savings"]
    cli("evaluate", donor_model, HELD_OUT, "--min-savings", savings - 0.001)
    failed = cli("evaluate", donor_model, HELD_OUT, "--min-savings", savings + 0.001, "--json", code=4)
    assert failed.policy()["savings"] == savings and "--min-savings" in failed.error
    cli("evaluate", donor_model, HELD_OUT, "--min-savings", "nan", code=2)


def test_the_verdict_is_plain_about_a_poor_model(cli, donor_model):
    frame = simulated("donors", 6_000, 5)
    shuffled = frame.with_columns(pl.col("amount").shuffle(0))
    first = cli("evaluate", donor_model, saved(shuffled)).out.splitlines()[0]
    assert first.startswith("The model is worse than acting on all") and "try" in first


def test_evaluate_with_the_truth(cli, loans, donor_model):
    cli("fit", loans, *LOAN_COSTS, "--loss", "exponential")
    cli("simulate", "loans", "--rows", "3000", "--seed", "4", "--truth", "-o", "truth.csv")
    truth = cli("evaluate", "loans.model.json", "truth.csv", "--truth", "--json").json["truth"]
    scored = cli("predict", "loans.model.json", "truth.csv").frame
    gain = scored["true_gain"]
    assert truth["regret"] == pytest.approx((gain.clip(0) - gain * scored["decision"]).mean())
    assert truth["gain_error_l1"] == pytest.approx((gain - scored["expected_gain"]).abs().mean())
    assert (
        truth["regret"] <= truth["bound"] and "holds" in cli("evaluate", "loans.model.json", "truth.csv", "--truth").out
    )
    assert "true_gain" in cli("evaluate", "loans.model.json", loans, "--truth", code=3).error
    other_gamma = saved(cli("simulate", "donors", "--gamma", "2", "--truth").out)
    assert says(cli("evaluate", donor_model, other_gamma, "--truth", code=3).error, "true_gain ... gamma")
