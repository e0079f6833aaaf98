from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.svm import SVC

from edcli.features.kinds import CategoryFeature, NumberFeature
from edcli.models import boost
from edcli.models.base import Monotone, Task
from edcli.solver.losses import LOSSES, Target
from edcli.training import samples
from tests.support import LOAN_COSTS, SAMPLES, linear_frame, process, saved, says, scores, simulated, some_of, store_of

col = pl.col


def true_regret(cli, train, test, *flags):
    cli("fit", saved(train), "--gamma", "0.32", *flags, "-o", "m.json")
    return cli("evaluate", "m.json", saved(test), "--truth", "--json").json["truth"]["regret"]


def test_the_headline_command_beats_mailing_everyone(cli):
    result = cli("fit", SAMPLES / "donors.csv", "--gamma", "0.32", "--loss", "hinge")
    assert says(result.err, "last ... 'amount'") and says(result.out, "more than ... all")
    held_out = cli("evaluate", "donors.model.json", SAMPLES / "donors_held_out.csv", "--json")
    assert held_out.policy("all")["regret_interval"][0] > 0


@pytest.mark.parametrize("loss", some_of(LOSSES, one_in=2))
@pytest.mark.parametrize("learner", ["linear", "kernel", "boost"])
def test_every_learner_learns_with_every_loss(cli, learner, loss):
    scenario = "gaussian" if learner == "linear" else "ring"
    test = simulated(scenario, 3_000, 1, truth=True)
    constant = min(test["true_gain"].clip(0).mean(), (-test["true_gain"]).clip(0).mean())
    flags = ["--learner", learner, "--loss", loss, "--cv", "2", *["--kernel-width", "1"] * (learner == "kernel")]
    assert true_regret(cli, simulated(scenario, 1_500), test, *flags, "--transform", "standard") < constant / 3
    scored = cli("predict", "m.json", "data.csv").frame.sort("decision_score")
    assert scored["expected_gain"].is_sorted() and ((scored["expected_gain"] > 0) == (scored["decision"] == 1)).all()


@pytest.mark.parametrize(
    ("kernel", "peer"), [("rbf", {"gamma": 1 / 4.5}), ("polynomial", {"kernel": "poly", "gamma": 1 / 2.25, "coef0": 1})]
)
def test_the_exact_kernel_hinge_matches_svc(cli, kernel, peer):
    frame = simulated("ring", 300)
    flags = ["--kernel", kernel, "--kernel-width", "1.5", "--loss", "hinge", "--lambda", "0.003", "--transform", "none"]
    cli("fit", saved(frame), "--gamma", "0.32", "--learner", "kernel", *flags, "--cv", "0")
    points, gain = frame.to_numpy()[:, :2], frame["value"].to_numpy() - 0.32
    svc = SVC(C=1 / 0.003, tol=1e-8, **peer).fit(points, gain > 0, sample_weight=np.abs(gain) / np.abs(gain).sum())
    fresh = simulated("ring", 200, 1)
    assert scores("data.model.json", fresh) == pytest.approx(svc.decision_function(fresh.to_numpy()[:, :2]), abs=5e-3)


@pytest.mark.parametrize("learner", ["kernel", "boost"])
def test_flexible_learners_find_the_ring(cli, learner):
    test = simulated("ring", 10_000, 1, truth=True)
    flags = ["--loss", "logistic", "--transform", "standard", "--cv", "3"]
    few, many = (true_regret(cli, simulated("ring", rows), test, "--learner", learner, *flags) for rows in (400, 6_000))
    assert many < few and many < true_regret(cli, simulated("ring", 6_000), test, *flags) / 5


@pytest.mark.in_full
def test_our_trees_score_as_lightgbm_does():
    rng = np.random.default_rng(0)
    matrix = np.vstack([rng.normal(size=(2, 4_000)).round(1), rng.integers(2, 60, (1, 4_000))]).astype(np.float32)
    sign = np.sign(matrix[0] * matrix[1] + np.sin(matrix[2]) + rng.normal(size=4_000))
    matrix[1, (sign > 0) & (rng.random(4_000) < 0.3)] = np.nan
    features = (NumberFeature("a"), NumberFeature("b"), CategoryFeature("c", levels=tuple(map(str, range(58)))))
    task = Task(store_of(features, matrix), Target(LOSSES["logistic"], sign, rng.random(4_000)), np.ones(4_000))
    matrix[2, :50] = [1, np.nan] * 25
    for step, (expected, function) in enumerate(boost.BoostLearner(0, Monotone()).path(task, matrix)):
        if step in (0, 55):  # The second has more than one group of trees.
            assert function().score(matrix) == pytest.approx(expected, abs=1e-10)
            assert function().left_slots
        if step == 55:
            break


@pytest.mark.parametrize("learner", ["linear", "boost"])
def test_probabilities_are_right_under_sampling_weights(cli, learner):
    whole = simulated("loans", 20_000)
    kept = whole.filter((col("default") == 1) | (pl.int_range(20_000) % 8 == 0)).with_columns(w=8 - 7 * col("default"))
    cli("fit", saved(kept), *LOAN_COSTS, "--weight", "w", "--method", "two-stage", "--learner", learner, "--cv", "2")
    scored = cli("predict", "data.model.json", saved(whole)).frame
    assert scored["probability"].mean() == pytest.approx(whole["default"].mean(), rel=0.1)
    exact = scored.select(
        col("probability") * 0.75 * col("credit_line") - (1 - col("probability")) * col("lost_margin")
    )
    assert scored["expected_gain"].to_numpy() == pytest.approx(exact.to_series().to_numpy())


def test_a_cost_known_only_afterwards_is_learned(cli):
    frame = simulated("loans", 6_000, truth=True).with_columns(
        lost=pl.when(col("default") == 1).then(0.75 * col("credit_line"))
    )
    flags = [
        "--label",
        "default",
        "--fp-cost",
        "lost_margin",
        "--fn-cost",
        "lost",
        "--method",
        "two-stage",
        "--learner",
        "linear",
    ]
    assert "--ignore" in cli("fit", saved(frame), *flags, code=3).error
    cli("fit", "data.csv", *flags, "--ignore", "lost")
    assert np.corrcoef(scores("data.model.json", frame.drop("lost", "default")), frame["true_gain"])[0, 1] > 0.93


@pytest.mark.parametrize("method", ["regression", "two-stage"])
def test_plug_in_methods_estimate_the_gain(cli, method):
    train, test = (simulated("gaussian", 4_000, seed, truth=True, gamma=50) for seed in (0, 1))
    cli("fit", saved(train), "--gamma", "50", "--method", method, "--learner", "linear")
    assert cli("evaluate", "data.model.json", saved(test), "--truth", "--json").json["truth"]["gain_error_l2"] < 0.15
    assert ("probability" in cli("predict", "data.model.json", "data.csv").frame.columns) == (method == "two-stage")


def test_the_automatic_choice_shows_its_work(cli):
    result = cli("fit", saved(simulated("ring", 2_000)), "--gamma", "0.32", "--json").json
    assert {candidate["method"] for candidate in result["candidates"]} == {"two-stage", "regression", "surrogate"}
    assert sum(candidate["share"] for candidate in result["candidates"]) == pytest.approx(1)
    winner = max(result["candidates"], key=lambda candidate: candidate["share"])
    assert (
        winner["learner"] == "boost" and winner["profit_interval"][0] < winner["profit"] < winner["profit_interval"][1]
    )
    direct = cli("fit", "data.csv", "--gamma", "0.32", *winner["flags"].split(), "--json")
    assert direct.policy()["profit"] == pytest.approx(winner["profit"])


def test_only_what_is_left_open_is_searched(cli, few_trees):
    def tried(*flags):
        return {
            candidate["name"]
            for candidate in cli("fit", saved(linear_frame(200)), *flags, "--cv", "2", "--json").json["candidates"]
        }

    assert tried("--loss", "squared") == {"linear squared"}
    assert tried("--loss", "squared", "--learner", "auto") == {"linear squared", "kernel squared", "boost squared"}
    assert tried("--learner", "linear") == {"linear two-stage", "linear logistic", "linear regression"}
    assert tried("--learner", "linear", "--method", "surrogate") == {"linear logistic", "linear hinge"}


def test_the_table_does_not_flatter_noise(cli):
    savings = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        frame = pl.DataFrame(rng.normal(size=(1_100, 8))).with_columns(y=rng.random(1_100) < 0.5)
        savings.append(cli("fit", saved(frame), "--label", "y", "--seed", seed, "--json").policy()["savings"])
    assert np.mean(savings) < np.std(savings, ddof=1) / np.sqrt(len(savings))


@pytest.mark.parametrize(("rows", "positives"), some_of([(2, 1), (6, 3), (40, 1), (400, 3)], one_in=2))
@pytest.mark.parametrize(
    "flags", [[], ["--learner", "boost"], ["--learner", "kernel", "--loss", "hinge"], ["--cv", "0"]]
)
def test_tiny_data(cli, few_trees, rows, positives, flags):
    frame = linear_frame(rows).with_columns(value=(col("value").rank(descending=True) <= positives) * 10)
    result = cli("fit", saved(frame), "--gamma", "0.5", *flags)
    assert "--loss" in flags or "too little data" in result.err
    assert np.isfinite(scores("data.model.json", frame)).all()


def test_a_constant_model_says_so(cli):
    frame = linear_frame(500).with_columns(value=(pl.int_range(500) % 3 == 0) * 10)
    result = cli("fit", saved(frame), "--gamma", "0.32", "--loss", "hinge")
    assert says(result.out, "same decision ... all") and "--loss logistic" in result.err
    assert (scores("data.model.json", frame) > 0).all()


def test_without_lightgbm_the_automatic_choice_goes_on(cli, tmp_path, monkeypatch):
    Path("lightgbm.py").write_text("raise OSError('libgomp.so.1: cannot open shared object file')")
    automatic = process("fit", saved(linear_frame(1_100)), "--cv", "2", cwd=tmp_path)
    assert automatic.returncode == 0 and b"without boosted trees" in automatic.stderr
    asked_for = process("fit", "data.csv", "--learner", "boost", cwd=tmp_path)
    assert asked_for.returncode == 3 and b"apt install libgomp1" in asked_for.stderr


def test_large_data_is_validated_on_a_sample_and_scored_whole(cli, monkeypatch):
    for name in ("VALIDATION_ROWS", "LEAST_ROWS"):
        monkeypatch.setattr(samples, name, 1_000)
    result = cli("fit", SAMPLES / "donors.csv", "--gamma", "0.32", "--json")
    assert says(result.err, "sample ... 1,000") and result.policy("all")["acted"] == result.json["rows"] == 6_000
    assert result.policy()["savings"] > 0.2
    assert result.json["candidates"][0]["profit"] == pytest.approx(result.policy()["profit"], rel=0.25)


def test_group_stops_a_customer_from_leaking_across_folds(cli, monkeypatch):
    monkeypatch.setattr(boost, "_MOST_ROUNDS", 300)
    rng = np.random.default_rng(0)
    people = pl.DataFrame(
        {"who": [f"p{n}" for n in range(150)], "x": rng.normal(size=150), "value": rng.normal(size=150)}
    )
    visits = pl.concat([people] * 30).with_columns(noise=rng.normal(size=4_500))
    flags = [saved(visits), "--value", "value", "--learner", "boost", "--loss", "logistic", "--ignore", "who"]
    assert cli("fit", *flags, "--cv", "2", "--json").policy()["risk"] < 0.1
    assert cli("fit", *flags, "--cv", "2", "--json", "--group", "who").policy()["risk"] > 0.3


def test_time_leaves_the_first_period_out_of_the_table(cli, donors):
    result = cli(
        "fit", donors, "--gamma", "0.32", "--loss", "logistic", "--time", "last_gift_date", "--cv", "3", "--json"
    )
    assert result.policy("all")["acted"] == pytest.approx(1_500, abs=10)
    assert {"name": "last_gift_date", "reason": "named in --time"} in result.json["ignored"]
