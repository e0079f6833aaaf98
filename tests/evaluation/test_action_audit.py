"""Several actions, and experiments, under every limit. The money is counted here, from `predict`'s rows."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

from edcli.cli.main import run
from tests.references import linear_optimum
from tests.support import saved
from tests.worlds import COST_CASES, col, world

pytestmark = pytest.mark.usefixtures("few_trees")
lit = pl.lit
METHODS = {"automatic": [], "logistic": ["--loss", "logistic"], "regression": ["--method", "regression"]}


@dataclass(frozen=True)
class Offer:
    """For each action, what a row then earns and what that costs, from the columns of its outcome."""

    flags: list[str]
    new_costs: list[str]
    earns: dict[str, pl.Expr]  # With not acting, at the new costs.
    spends: dict[str, pl.Expr]


def if_event(cost, otherwise):
    return pl.when(col("event") == 1).then(cost).otherwise(otherwise)


OFFERS = {
    "gifts": Offer(
        ["--value", "gift", "--value", "mail:0.4 * gift", "--gamma", "call:8", "--gamma", "mail:1"],
        ["--gamma", "call:postage"],
        {"call": col("gift") - col("postage"), "mail": 0.4 * col("gift") - 1, "none": lit(0)},
        {"call": col("postage"), "mail": lit(1)},
    ),
    "losses": Offer(
        [
            *["--label", "event", "--fn-cost", "0.05 * size", "--fp-cost", "call:40", "--tp-cost", "call:60"],
            *["--fp-cost", "mail:5", "--tp-cost", "mail:5 + 0.02 * size"],
        ],
        ["--fn-cost", "0.06 * size", "--tp-cost", "call:50"],
        {
            "call": -if_event(50, 40),
            "mail": -if_event(5 + 0.02 * col("size"), 5),
            "none": -if_event(0.06 * col("size"), 0),
        },
        {"call": if_event(50, 40), "mail": if_event(5 + 0.02 * col("size"), 5)},
    ),
}
LIMITS = [
    [],
    ["--top", "10%"],
    ["--budget", "900"],
    ["--budget", "300", "--per", "kind"],
    ["--top", "120", "--budget", "1200"],
]


def rows_of(count, seed):
    return world(COST_CASES["gift"], count, seed).with_columns(weight=(col("weight") + 0.5).floor())


def experiment_of(offer, count, seed):
    """Each row comes once for each action, with the outcome that it has then.

    With a propensity of a third, the estimates are then all but the plain means, and can be counted by hand.
    """
    rows, uniforms = rows_of(count, seed), np.random.default_rng([seed, 1]).random((3, count))
    change = 1 if offer == "gifts" else -1
    shifts = {"none": 0, "call": change * (1 + rows["y"].to_numpy()), "mail": change * (0.6 - rows["y"].to_numpy())}
    odds = rows["event_probability"].to_numpy() / (1 - rows["event_probability"].to_numpy())
    arms = [
        rows.with_columns(done=lit(name), event=(uniform < 1 / (1 + np.exp(-shift) / odds)).astype(int))
        for (name, shift), uniform in zip(shifts.items(), uniforms, strict=True)
    ]
    return pl.concat(arms).with_columns(gift=col("event") * col("size") / 30)


@pytest.fixture(scope="module")
def model_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("actions")

    def model(offer, method, is_weighted=False, is_incremental=False):
        path = folder / f"{offer}-{method}-{is_weighted}-{is_incremental}.json"
        if not path.exists():
            rows = experiment_of(offer, 1_000, 0) if is_incremental else rows_of(1_500, 0)
            flags = [*OFFERS[offer].flags, *METHODS[method], "--features", "x,y,kind,size", "--learner", "linear"]
            flags += ["--weight", "weight"] * is_weighted + [
                "--treatment",
                "done",
                "--propensity",
                "1/3",
            ] * is_incremental
            assert run(["fit", str(saved(rows, folder / "rows.csv")), *flags, "--cv", "3", "-q", "-o", str(path)]) == 0
        return path

    return model


def of_action(values, action="action"):
    return pl.sum_horizontal(value * (col(action) == name) for name, value in values.items())


@pytest.mark.parametrize("limits", LIMITS, ids=" ".join)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", OFFERS)
def test_evaluate_counts_the_actions_that_predict_gives(cli, model_for, name, method, limits):
    offer, is_weighted = OFFERS[name], random.Random(f"{name}{method}{limits}").random() < 0.4
    model, rows, flags = model_for(name, method, is_weighted), rows_of(500, 1), [*offer.new_costs, *limits]
    if (name, method) == ("losses", "regression") and "--budget" in limits:
        assert "cannot tell" in cli("evaluate", model, saved(rows), *flags, code=2).error
        return
    judged = cli("evaluate", model, saved(rows), *flags, "--by", "kind", "--json")
    copies = rows[np.repeat(np.arange(len(rows)), rows["weight"].cast(int))] if is_weighted else rows
    scored, policy = cli("predict", model, saved(copies, "copies.csv"), *flags).frame, judged.policy()

    def total(value):
        return scored.select((value + 0 * col("x")).sum()).item()

    gains = {action: earned - offer.earns["none"] for action, earned in offer.earns.items()}
    assert policy["profit"] == pytest.approx(total(of_action(gains)))
    assert policy["spend"] == pytest.approx(total(of_action(offer.spends)))
    assert is_weighted or Counter(policy["actions"]) == Counter(scored["action"])
    assert judged.policy("all")["profit"] == pytest.approx(max(total(gains[action]) for action in offer.spends))
    assert judged.policy("hindsight")["profit"] == pytest.approx(total(pl.max_horizontal(gains.values())))
    wrong_stakes = sum(cell["stakes"] for cell in judged.json["confusion"] if not cell["right"])
    assert wrong_stakes == pytest.approx(judged.policy("hindsight")["profit"] - policy["profit"])
    for index, whole in enumerate(judged.json["policies"]):
        assert sum(part["policies"][index]["profit"] for part in judged.json["segments"]) == pytest.approx(
            whole["profit"]
        )
    acted = scored.filter(decision=1)
    assert acted["expected_gain"].equals(
        acted.select(of_action({each: col(f"gain_{each}") for each in offer.spends})).to_series(), check_names=False
    )
    if name == "gifts":
        check_best_mix(scored, dict(zip(limits[::2], limits[1::2], strict=True)))


def check_best_mix(scored, limits):
    for part in scored.partition_by("kind") if "--per" in limits else [scored]:
        top, budget = limits.get("--top", "inf"), float(limits.get("--budget", "inf"))
        most = len(part) // 10 if top == "10%" else float(top)
        gain, spend = (
            part.select("gain_call", "gain_mail").to_numpy().T,
            np.array([part["postage"], np.ones(len(part))]),
        )
        acted = np.array([part["action"] == "call", part["action"] == "mail"])
        assert spend[acted].sum() <= budget and acted.sum() <= most
        one_row = gain.max() if "--budget" in limits else 0
        assert gain[acted].sum() >= linear_optimum(gain, spend, budget, most) - one_row - 1e-6


@pytest.mark.parametrize(
    ("name", "method", "limits"),
    [("gifts", method, limits) for method, limits in zip(itertools.cycle(METHODS), LIMITS)]
    + [("losses", "automatic", limits) for limits in LIMITS[::2]],
    ids=str,
)
def test_in_an_experiment_evaluate_counts_what_the_actions_cause(cli, model_for, name, method, limits):
    offer, model, rows = OFFERS[name], model_for(name, method, is_incremental=True), experiment_of(name, 400, 1)
    flags = [*offer.new_costs, *limits]
    judged = cli("evaluate", model, saved(rows), *flags, "--json")
    scored, policy = cli("predict", model, "data.csv", *flags).frame, judged.policy()
    assert Counter(policy["actions"]) == Counter(scored["action"]) and policy["acted"] > 20

    # From each row's three outcomes to the gain of each action, on each of its three copies.
    earns = offer.earns | ({"none": col("gift")} if name == "gifts" else {})
    earned = scored.select(of_action(earns, "done")).to_series().to_numpy().reshape(3, -1)
    gains = {"call": np.tile(earned[1] - earned[0], 3), "mail": np.tile(earned[2] - earned[0], 3)}
    by_hand = sum(gain @ (scored["action"] == action).to_numpy() for action, gain in gains.items())
    low, high = policy["profit_interval"]
    assert policy["profit"] == pytest.approx(by_hand, abs=0.15 * (high - low))
    for effect in judged.json["effects"]:
        assert effect["gain"] == pytest.approx(
            gains[effect["action"]].mean(), abs=0.1 * np.ptp(effect["gain_interval"])
        )
    if name == "gifts":
        assert policy["spend"] == pytest.approx(scored.select(of_action(offer.spends).sum()).item())
        check_best_mix(scored, dict(zip(limits[::2], limits[1::2], strict=True)))


@pytest.mark.parametrize(("is_incremental", "limits"), [(False, []), (False, LIMITS[2]), (True, LIMITS[4])], ids=str)
@pytest.mark.parametrize(
    ("name", "varied", "override"),
    [("gifts", "call:3,12", ["--gamma", "call:{}"]), ("losses", "fn-cost:90,200", ["--fn-cost", "{}"])],
)
def test_each_scenario_is_an_evaluation_at_that_cost(cli, model_for, name, varied, override, is_incremental, limits):
    model = model_for(name, "automatic", is_incremental=is_incremental)
    data = saved(experiment_of(name, 300, 2) if is_incremental else rows_of(500, 2))
    for scenario in cli("evaluate", model, data, "--vary", varied, *limits, "--json").json["scenarios"]:
        flags = [word.format(*scenario["values"].values()) for word in override]
        again = cli("evaluate", model, data, *flags, *limits, "--json")
        assert scenario["profit"] == pytest.approx(again.policy()["profit"])


@pytest.mark.parametrize(("name", "method"), [*(("gifts", method) for method in METHODS), ("losses", "automatic")])
def test_in_an_experiment_reasons_add_up_at_new_costs(cli, model_for, name, method):
    model, flags = model_for(name, method, is_incremental=True), [*OFFERS[name].new_costs, "--reasons", "9"]
    scored = cli("predict", model, saved(rows_of(200, 3)), *flags).frame
    scored = max(scored.filter(decision=1).partition_by("action"), key=len)
    base = scored.select(col("decision_score") - pl.sum_horizontal(col("^reason_._effect$"))).to_series().to_numpy()
    assert len(base) > 10 and np.ptp(base) < 1e-5 * scored["decision_score"].abs().max()
