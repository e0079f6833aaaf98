"""The verdict, the gates, named rules and what-ifs."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.doc_scripts import scripts
from tests.support import QUICK, ROOT, SAMPLES, saved, says, simulated

col = pl.col
HELD_OUT = SAMPLES / "donors_held_out.csv"
POOR = ["--gamma", "0.32", "--features", "gifts", "--loss", "logistic"]


@pytest.fixture
def poor_model(shared_fit):
    """It beats mailing everyone, and is far behind a model with every column."""
    return shared_fit(SAMPLES / "donors.csv", *POOR, name="poor.json")


@pytest.fixture(scope="module")
def fresh(folder):
    return str(saved(simulated("donors", 30_000, 9), folder / "fresh.csv"))


def test_a_worse_model_gets_no_good_verdict(cli, blank_plots, poor_model, plug_in_model, fresh):
    assert says(cli("evaluate", poor_model, fresh, "--min-lead", "0").out.splitlines()[0], "more than ... all")
    result = cli("evaluate", poor_model, fresh, "--against", plug_in_model, "--report", "r.html")
    assert (
        says(result.out.splitlines()[0], "worse ... plug-in.json") and 'class="good"' not in Path("r.html").read_text()
    )
    failed = cli("evaluate", poor_model, fresh, "--against", plug_in_model, "--min-lead", "0", code=4)
    assert "plug-in.json" in failed.error
    cli("evaluate", plug_in_model, fresh, "--against", poor_model, "--min-lead", "0", "--report", "r.html")
    assert '<h1 class="good">' in Path("r.html").read_text()


def test_the_gate_is_the_low_end_of_the_closest_lead(cli, blank_plots, plug_in_model, fresh):
    command = ["evaluate", plug_in_model, fresh, "--baseline", "gifts > 2", "--report", "r.html"]
    policies = cli(*command, "--json").json["policies"]
    lowest = min(policy["lead_interval"][0] for policy in policies if policy["name"] not in ("model", "hindsight"))
    cli(*command, "--min-lead", lowest - 0.01)
    cli(*command, "--min-lead", lowest + 0.01, code=4)
    assert 'class="good"' not in Path("r.html").read_text()
    cli("evaluate", plug_in_model, fresh, "--against", plug_in_model, "--min-lead", "0", code=4)
    assert "--min-savings" in cli(*command, "--min-lead", "5%", code=2).error


def test_savings_may_be_a_percentage(cli, plug_in_model):
    savings = cli("evaluate", plug_in_model, HELD_OUT, "--json").policy()["savings"]
    cli("evaluate", plug_in_model, HELD_OUT, "--min-savings", f"{100 * savings - 0.1}%")
    cli("evaluate", plug_in_model, HELD_OUT, "--min-savings", f"{100 * savings + 0.1}%", code=4)


@pytest.mark.parametrize("is_better", [True, False])
def test_the_documented_recipe_promotes_only_a_better_model(cli, poor_model, plug_in_model, fresh, is_better):
    (recipe,) = (script for _, script, _ in scripts(ROOT / "docs" / "pipelines.md") if "--min-lead" in script)
    live, candidate = (Path(path).read_bytes() for path in (poor_model, plug_in_model)[:: 1 if is_better else -1])
    saved(live, "live.json"), saved(candidate, "candidate.json")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = recipe.replace("sample_data/donors_held_out.csv", fresh)
    subprocess.run(["bash", "-eu", "-c", script], env=os.environ | {"PATH": path}, check=True)
    assert Path("live.json").read_bytes() == (candidate if is_better else live)


def test_acting_on_all_is_no_baseline_where_the_limit_forbids_it(cli, plug_in_model, fresh):
    result = cli("evaluate", plug_in_model, fresh, "--top", "300", "--min-lead", "0", "--by", "region", "--json")
    assert result.policy("all")["lead"] < 0 and not result.policy("all")["within_limits"]
    assert says(result.json["verdict"], "more than ... random") and result.policy()["regret"] == 0
    assert sum(segment["policies"][0]["acted"] for segment in result.json["segments"]) == 300
    assert cli("evaluate", plug_in_model, fresh, "--top", "100%", "--json").policy("all")["within_limits"]


def test_a_model_no_better_than_random_fails_under_a_limit(cli):
    def rows(seed):
        return simulated("donors", 8_000, seed).select(pl.col("age").shuffle(seed), "region", col("amount") * 3)

    cli("fit", saved(rows(1).drop("region")), "--gamma", "0.32", *QUICK)
    command = ["evaluate", "data.model.json", saved(rows(2)), "--min-lead", "0", "--json"]
    result = cli(*command, "--top", "1500", "--budget", "160", "--per", "region", code=4)
    assert result.policy("none")["lead_interval"][0] > 0
    by_region = rows(2).group_by("region").agg(acted=pl.len().clip(0, 500), gain=(col("amount") - 0.32).mean())
    assert result.policy("random")["acted"] == by_region["acted"].sum()
    assert result.policy("random")["profit"] == pytest.approx((by_region["acted"] * by_region["gain"]).sum())
    assert "random" not in [policy["name"] for policy in cli(*command, "--top", "100%", code=4).json["policies"]]


def test_one_budget_buys_the_same_for_a_model_fitted_at_another_price(cli, plug_in_model, donors, fresh):
    cli("fit", donors, "--gamma", "0.1", *QUICK, "-o", "cheap.json")
    result = cli("evaluate", plug_in_model, fresh, "--against", "cheap.json", "--budget", "320", "--strict", "--json")
    assert result.policy("cheap.json")["acted"] == result.policy()["acted"] == 1_000


def test_policies_that_decide_alike_tie_exactly(cli, donors):
    cli("fit", donors, "--gamma", "0.32", "--weight", "gifts / 7", *QUICK, "-o", "m.json")
    result = cli("evaluate", "m.json", HELD_OUT, "--against", "m.json", "--json")
    assert result.policy("m.json")["lead_interval"] == [0, 0]
    assert says(cli("predict", "m.json", HELD_OUT, "--top", "5").err, "limits ... weight")


def test_backtests_that_cannot_match_the_run_are_refused(cli, plug_in_model):
    rows = simulated("donors", 1_000, 3, truth=True).with_columns(week=pl.int_range(1_000) % 4)
    command = ["evaluate", plug_in_model, saved(rows.with_columns(amount=pl.when(col("week") > 0).then("amount")))]
    command += ["--missing-outcome", "drop"]
    like = ["--like", SAMPLES / "donors_new.csv", "--top", "5%", "--per"]
    assert says(cli(*command, *like, "week", code=2).error, "--per 'week' ... donors_new.csv")
    assert "--per" not in cli(*command, *like, "region").err
    assert says(cli(*command, "--truth", "--gamma", "2", code=3).error, "true_gain ... gamma")


def test_rules_have_names(cli, donor_model):
    rows = simulated("donors", 500, 4).with_columns((col("gifts") > 3).cast(int).alias("list:a"), at=pl.lit("9:30"))
    rules = {
        "today's rule: gifts > 2": ("today's rule", col("gifts") > 2),
        "list:a": ("list:a", col("gifts") > 3),
        "`list:a` == 0": ("`list:a` == 0", col("gifts") <= 3),
        "at == '9:30'": ("at == '9:30'", col("gifts") > 0),
        "all:region in ('North', 'east')": ("all (6)", col("region").is_in(["north", "east"])),
    }
    result = cli("evaluate", donor_model, saved(rows), *(f"--baseline={rule}" for rule in rules), "--json")
    for name, acts in rules.values():
        assert result.policy(name)["acted"] == len(rows.filter(acts))
    assert says(
        cli("evaluate", donor_model, "data.csv", "--baseline", "a:", code=2).error, "--baseline 'a:' ... nothing"
    )


def test_a_level_that_never_occurs_is_named(cli, donor_model, donors):
    slip = "'nrth' ... 'region' ... 'north'"
    assert says(cli("evaluate", donor_model, HELD_OUT, "--baseline", "region in ('south', 'nrth')", code=2).error, slip)
    assert says(cli("evaluate", donor_model, HELD_OUT, "--baseline", "region == 'moon'").warnings[0], "'moon'")
    assert says(cli("evaluate", donor_model, HELD_OUT, "--baseline", "channel == 'email'").warnings[0], "'mail'")
    assert says(
        cli("evaluate", donor_model, HELD_OUT, "--baseline", "gifts in (2, 999)").err, "--baseline ... 999 ... 'gifts'"
    )
    assert says(
        cli("evaluate", donor_model, HELD_OUT, "--baseline", "region = east", code=3).error, "'east' ... quotes"
    )
    assert says(cli("fit", donors, "--gamma", "0.3 + (region == 'nrth')", *QUICK, code=2).error, slip)
    southern = saved(simulated("donors", 200).filter(col("region") == "south"))
    assert says(cli("predict", donor_model, southern, "--gamma", "0.3 + (region == 'nrth')", code=2).error, slip)
    assert "'north'" not in cli("predict", donor_model, southern, "--gamma", "0.3 + (region == 'north')").err


def test_spend_is_null_where_acting_has_no_price(cli, loans):
    fitted = cli("fit", loans, "--label", "default", "--cost", "credit_line", "--loss", "logistic", "--json")
    assert [policy["spend"] for policy in fitted.json["policies"]] == [None] * 4
    assert fitted.policy("all")["response_rate"] == pytest.approx(pl.read_csv(loans)["default"].mean())


def test_gamma_varies_by_its_own_name_or_by_a_new_word(cli, plug_in_model):
    command = ["evaluate", plug_in_model, HELD_OUT, "--json"]
    by_flag = cli(*command, "--vary", "gamma:0.2,0.5", "--report", "r.html")
    by_word = cli(*command, "--gamma", "print + 0.1", "--vary", "print:0.1,0.4")
    assert by_flag.json["policies"] == by_word.json["policies"] == cli(*command).json["policies"]
    profits = [cli(*command, "--gamma", gamma).policy()["profit"] for gamma in (0.2, 0.5)]
    for result in (by_flag, by_word):
        assert [scenario["profit"] for scenario in result.json["scenarios"]] == pytest.approx(profits)
    free = cli(*command, "--vary", "gamma:0,1", "--budget", "50").json["scenarios"]
    assert [scenario["weighted_acted"] for scenario in free] == [6_000, 50]
    both = ["--gamma", "print + 0.1", "--vary", "print:1,2", "--vary", "gamma:1,2"]
    assert says(cli(*command, *both, code=2).error, "--vary 'gamma' ... 'print'")
    assert "Profit as gamma varies" in Path("r.html").read_text()
    for text, words in (
        ("postage:1,2", "'postage' ... no cost"),
        ("amount:1,2", "--vary 'amount' ... known"),
        ("1,2", "'1,2' ... name"),
        ("gamma:0,68,0,88", "'gamma:0,68,0,88' ... decimals"),
        ("gamma:1,000,2,500", "'gamma:1,000,2,500' ... thousands"),
        ("gamma:+30%", "'+30%' ... change"),
        ("budget:5,6", "'budget' ... only costs"),
        ("gamma:1,x", "'x' ... finite"),
        ("gamma:" + ",".join(map(str, range(101))), "101 ... limit ... 100"),
    ):
        assert says(cli(*command, "--vary", text, code=2).error, words)


def test_training_rows_are_known_at_new_costs(cli, plug_in_model, donors):
    assert says(cli("evaluate", plug_in_model, donors, "--gamma", "0.5").err, "These are ... the model ... trained on")


def test_a_cost_that_a_model_cannot_take_anew(cli, loans):
    costs = ["--label", "default", "--fp-cost", "lost_margin", "--fn-cost", "credit_line", "--ignore", "credit_line"]
    cli("fit", loans, *costs, *QUICK, "-o", "m.json")
    assert says(cli("predict", "m.json", loans, "--fn-cost", "5", code=2).error, "--fn-cost ... learned")
    assert "--method two-stage" in cli("predict", "m.json", loans, "--fp-cost", "5", code=2).error


def test_the_theorems_stand_beside_the_true_regret(cli):
    cli("fit", saved(simulated("margin", 400)), "--gamma", "0.32", *QUICK, "-o", "m.json")
    data, assumed = saved(simulated("margin", 2_000, 1, truth=True)), ["--range", "-2.68", "3.32", "--margin", "0.5"]
    truth = cli("evaluate", "m.json", data, "--truth", *assumed, "--json").json["truth"]
    by_hand = cli("bound", "--loss", "logistic", "--surrogate-regret", truth["surrogate_regret"], *assumed, "--json")
    expected = {bound["name"]: bound["regret_bound"] for bound in by_hand.json["bounds"]}
    found = {bound["name"]: bound["regret_bound"] for bound in truth["bounds"] if bound["assumption"]}
    assert found == pytest.approx(expected) and "low-noise-subgaussian" in found
    assert truth["regret"] <= min(found.values())
    assert "Theorem 4; holds" in cli("evaluate", "m.json", data, "--truth", *assumed).out
    assert "needs --truth" in cli("evaluate", "m.json", data, *assumed, code=2).error

    limited = cli("evaluate", "m.json", data, "--truth", "--top", "50", "--json").json["truth"]
    scored = cli("predict", "m.json", data, "--top", "50").frame
    regret = scored.select((col("true_gain").clip(0) - col("true_gain") * col("decision")).mean()).item()
    assert limited["regret"] == pytest.approx(regret) and limited["bounds"] == []


@pytest.mark.parametrize(
    "limits", ["--top 150", "--top 10%", "--budget 20 --per channel", "--top 90 --vary gamma:0.32"]
)
def test_rows_with_no_outcome_take_their_share_of_the_limits(cli, plug_in_model, limits):
    rows = simulated("donors", 1_500, 3).with_columns(amount=pl.when(col("gifts") % 3 > 0).then("amount"))
    scored = cli("predict", plug_in_model, saved(rows), *limits.partition(" --vary")[0].split()).frame
    gains = scored.filter(decision=1)["amount"].drop_nulls() - 0.32
    judged = cli("evaluate", plug_in_model, "data.csv", "--missing-outcome", "drop", *limits.split(), "--json")
    assert (judged.policy()["acted"], judged.policy()["profit"]) == pytest.approx((len(gains), gains.sum()))
    assert judged.json["rows"] == rows["amount"].count() and len(gains) < scored["decision"].sum()
    for scenario in judged.json.get("scenarios") or []:
        assert scenario["profit"] == pytest.approx(gains.sum())


@pytest.mark.parametrize("limit", [["--top", "200"], ["--budget", "64"]])
def test_a_rule_and_the_savings_are_held_to_the_limit(cli, plug_in_model, limit):
    rows = simulated("donors", 3_000, 3)
    rules = ["--baseline", "many:gifts > 2", "--baseline", "few:age > 88"]
    judged = cli("evaluate", plug_in_model, saved(rows), *limit, *rules, "--json")
    many, few = (rows.filter(picked)["amount"] - 0.32 for picked in (col("gifts") > 2, col("age") > 88))
    assert len(few) < 200 < len(many) and judged.policy("few")["profit"] == pytest.approx(few.sum())
    assert (judged.policy("many")["acted"], judged.policy("many")["profit"]) == pytest.approx((200, 200 * many.mean()))
    at_random = max(200 * (rows["amount"].mean() - 0.32), 0)
    saved_share = (judged.policy()["profit"] - at_random) / (rows["amount"].sum() - at_random)
    assert judged.policy()["savings"] == pytest.approx(saved_share)


def test_a_number_is_no_rule_unless_its_sign_decides(cli, donor_model):
    command = ["evaluate", donor_model, HELD_OUT, "--json", "--baseline"]
    assert says(cli(*command, "last_gift", code=2).error, "--baseline 'last_gift' ... number")
    assert cli(*command, "a:gifts - 2").policy("a") == cli(*command, "a:gifts > 2").policy("a")


@pytest.mark.parametrize("gate", [["--min-lead", "-1000000"], ["--min-savings", "-9"]])
def test_training_rows_pass_no_gate(cli, donor_model, donors, gate):
    assert says(cli("evaluate", donor_model, donors, *gate, code=4).error, f"{gate[0]} ... trained on")
    cli("evaluate", donor_model, HELD_OUT, *gate)
