"""`evaluate` and `predict` under the same limits and new costs. The money is counted here, from `predict`'s rows."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from scipy.optimize import LinearConstraint, milp

from edcli.cli.main import run
from edcli.models.file import open_model
from tests.support import saved, some_of
from tests.worlds import COST_CASES, col, world

ROWS = 600
FEATURES = ["--features", "x,y,kind,size", "--cv", "3", "--learner", "linear", "--quiet"]
METHODS = {"two-stage": ["--method", "two-stage"], "logistic": ["--loss", "logistic"], "automatic": []}


@dataclass(frozen=True)
class Pricing:
    """A model's costs, perhaps overridden, with the matrix that they make."""

    costs: str
    flags: list[str]
    tp: pl.Expr
    fp: pl.Expr
    fn: pl.Expr
    tn: float = 0

    @property
    def spend(self):
        return pl.when(col("event") == 1).then(self.tp).otherwise(self.fp)

    @property
    def gain(self):
        return pl.when(col("event") == 1).then(self.fn).otherwise(self.tn) - self.spend


lit = pl.lit
PRICINGS = {
    "gift": Pricing("gift", [], lit(8), lit(8), col("gift")),
    "gift, dearer": Pricing("gift", ["--gamma", "postage / 2"], col("postage") / 2, col("postage") / 2, col("gift")),
    "label, dearer": Pricing("label", ["--gamma", "40%"], lit(0.4), lit(0.4), lit(1)),
    "lending": Pricing("lending", [], lit(0), col("margin"), 0.6 * col("size")),
    "lending, larger loss": Pricing("lending", ["--fn-cost", "90% * size"], lit(0), col("margin"), 0.9 * col("size")),
    "checking, all new": Pricing(
        "checking",
        ["--tp-cost", "15 * postage", "--fp-cost", "margin", "--fn-cost", "size + 100", "--tn-cost", "5"],
        15 * col("postage"),
        col("margin"),
        col("size") + 100,
        5,
    ),
}
# A budget is in units of the mean spend, so that it binds under any costs.
TOPS, BUDGETS = [None, "25", "6%", "seats"], [None, 14, "allowance"]
LIMITS = [
    (top, budget, per)
    for top, budget, per in itertools.product(TOPS, BUDGETS, [None, "kind"])
    if (per and (top or budget)) or (not per and top != "seats" and budget != "allowance")
]


@pytest.fixture(scope="module")
def model_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")

    def model(costs, method, is_weighted=False):
        path = folder / f"{costs}-{method}-{is_weighted}.json"
        if not path.exists():
            data = saved(world(COST_CASES[costs], 1_500, 0), folder / "training.csv")
            flags = [*COST_CASES[costs].flags, *METHODS[method], *FEATURES, *(["--weight", "weight"] * is_weighted)]
            assert run(["fit", str(data), *flags, "-o", str(path)]) == 0
        return path

    return model


def rows_and_flags(pricing, limits, seed):
    top, budget, per = limits
    rows = world(COST_CASES[pricing.costs], ROWS, seed)
    unit = rows.select(pricing.spend.mean()).item()
    rows = rows.with_columns(
        id=pl.format("0{}", pl.int_range(ROWS)),
        seats=col("kind").replace_strict({"a": 20, "b": 9, "c": 0}),
        allowance=col("kind").replace_strict({"a": 5.5, "b": 17.0, "c": 3.0}) * unit,
        weight=(col("weight") + 0.5).floor(),
    )
    given = {"--top": top, "--budget": budget * unit if isinstance(budget, int) else budget, "--per": per}
    return rows, [word for flag, value in given.items() if value for word in (flag, value)]


def counted(scored, value):
    return scored.select((value * col("decision")).sum()).item()


@pytest.mark.parametrize(("name", "limits"), some_of(itertools.product(PRICINGS, LIMITS), one_in=4), ids=str)
def test_evaluate_counts_what_predict_decides(cli, model_for, name, limits):
    pricing, rng = PRICINGS[name], random.Random(f"{name}{limits}")
    method, is_weighted, are_outcomes_late = rng.choice(list(METHODS)), rng.random() < 0.4, rng.random() < 0.4
    if method == "regression" and limits[1] and not pricing.tp.meta.eq(pricing.fp):
        method = "two-stage"  # A regression cannot tell such a spend.
    model, other = model_for(pricing.costs, method, is_weighted), model_for(pricing.costs, "two-stage")
    rows, limit_flags = rows_and_flags(pricing, limits, rng.randrange(1, 10**6))
    flags, late = [*pricing.flags, *limit_flags], []
    if are_outcomes_late:
        late = ["--outcomes", saved(rows.select("id", "gift", "event").reverse(), "late.csv"), "--on", "id"]
    data = saved(rows.drop("gift", "event") if are_outcomes_late else rows)
    judged = cli("evaluate", model, data, *flags, *late, "--against", other, "--json")

    copies = saved(rows[np.repeat(np.arange(ROWS), rows["weight"].cast(int))] if is_weighted else rows, "copies.csv")
    for path, policy in ((model, judged.policy()), (other, judged.policy(str(other)))):
        scored = cli("predict", path, copies, *flags, *["--sort"] * rng.randrange(2)).frame
        assert policy["profit"] == pytest.approx(counted(scored, pricing.gain), abs=1e-6)
        assert policy["spend"] == pytest.approx(counted(scored, pricing.spend), abs=1e-6)
        assert policy["weighted_acted"] == pytest.approx(counted(scored, 1))
        assert (policy["response_rate"] or 0) * policy["weighted_acted"] == pytest.approx(counted(scored, col("event")))
        assert policy["lead"] == pytest.approx(judged.policy()["profit"] - policy["profit"])
        if "probability" in scored:
            bounds = open_model(str(path)).model.actions[0].training.probability_bounds
            check_expected_gains_and_limits(
                scored, pricing, dict(zip(limit_flags[::2], limit_flags[1::2], strict=True)), bounds
            )


def check_expected_gains_and_limits(scored, pricing, limits, bounds):
    """For the rows of a model that has a probability."""
    probability = col("probability")
    scored = scored.with_columns(spend=probability * pricing.tp + (1 - probability) * pricing.fp)
    if pricing.costs != "gift":
        implied = scored.select(probability * pricing.fn + (1 - probability) * pricing.tn - col("spend")).to_series()
        assert scored["expected_gain"].to_numpy() == pytest.approx(implied.to_numpy())
    if bounds:  # The budget counts the spend at the costlier end of the probability's bounds.
        ends = (pl.Series(np.interp(scored["probability"], bounds.predicted, end)) for end in (bounds.low, bounds.high))
        scored = scored.with_columns(
            spend=pl.max_horizontal(pricing.fp + (pricing.tp - pricing.fp) * pl.lit(end) for end in ends)
        )
    for part in scored.partition_by("kind") if "--per" in limits else [scored]:
        top, budget = limits.get("--top", np.inf), limits.get("--budget", np.inf)
        most = {"seats": part["seats"][0], "6%": 6 * len(part) // 100}.get(top, top)
        allowed = [float(most), part["allowance"][0] if budget == "allowance" else budget]
        gain, acted = part["expected_gain"].to_numpy(), part["decision"].to_numpy()
        uses = np.array([np.ones(len(part)), part["spend"]])
        assert (uses @ acted <= np.array(allowed) * (1 + 1e-9)).all()
        # The optimum with rows that may be split is at least the true one.
        optimum = -milp(-gain, constraints=LinearConstraint(uses, ub=allowed), bounds=(0, 1)).fun
        assert gain @ acted >= optimum - (max(gain.max(), 0) if "--budget" in limits else 0) - 1e-6


@pytest.mark.parametrize("limits", random.Random(0).sample(LIMITS, 5) + LIMITS[:1], ids=str)
@pytest.mark.parametrize("method", ["two-stage", "logistic"])
def test_each_scenario_is_what_predict_decides_at_that_cost(cli, model_for, method, limits):
    model = model_for("lending", method)
    rows, flags = rows_and_flags(PRICINGS["lending"], limits, 7)
    varied = ["--fn-cost", "share * size", "--vary", "share:50%,0.9", "--vary", "margin:200,400"]
    result = cli("evaluate", model, saved(rows), *flags, *varied, "--json")
    today, scenarios = cli("predict", model, "data.csv", *flags).frame, result.json["scenarios"]
    assert result.policy()["profit"] == pytest.approx(counted(today, col("gain")))
    for scenario, (share, margin) in zip(scenarios, itertools.product([0.5, 0.9], [200, 400]), strict=True):
        again = cli("predict", model, "data.csv", *flags, "--fn-cost", f"{share} * size", "--fp-cost", margin).frame
        gain = Pricing("", [], lit(0), lit(margin), share * col("size")).gain
        assert scenario["values"] == {"share": share, "margin": margin}
        assert (scenario["profit"], scenario["kept_profit"]) == pytest.approx(
            (counted(again, gain), counted(today, gain))
        )
    profits = [scenario["profit"] for scenario in scenarios]
    summary = result.json["over_scenarios"]
    assert (summary["mean"]["profit"], summary["worst"]["profit"]) == pytest.approx((np.mean(profits), min(profits)))


@pytest.mark.parametrize("name", [name for name, pricing in PRICINGS.items() if pricing.flags])
@pytest.mark.parametrize("method", METHODS)
def test_reasons_add_up_at_new_costs(cli, model_for, name, method):
    pricing = PRICINGS[name]
    data = saved(world(COST_CASES[pricing.costs], 200, 3))
    scored = cli("predict", model_for(pricing.costs, method), data, *pricing.flags, "--reasons", "9").frame
    base = scored.select(col("decision_score") - pl.sum_horizontal(col("^reason_._effect$"))).to_series().to_numpy()
    assert np.ptp(base) < 1e-5 * scored["decision_score"].abs().max()
