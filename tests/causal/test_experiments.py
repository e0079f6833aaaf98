"""Learning and judging what an action causes."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from edcli.causal.estimate import NuisanceModels
from edcli.cli.main import run
from edcli.costs.spec import NO_ACTION
from edcli.data.outcomes import Observations, Outcomes
from edcli.evaluation.assessment import verdict_on
from edcli.evaluation.profit import Ledger
from edcli.features.kinds import NumberFeature
from edcli.log import Log
from edcli.training.candidates import SharedWork
from edcli.training.folds import FoldRules, make_folds
from tests.support import CAMPAIGN, replacing, saved, says, simulated, some_of, store_of

col = pl.col
TRIAL = ["--value", "spend", "--treatment", "offer", "--gamma", "1", "--ignore", "propensity"]
LINEAR = ["--learner", "linear", "--cv", "2"]


def trial(rows=1_200, seed=0, bias=0.0, effect=lambda x: 1 + 3 * x):
    """With a bias, the offer goes mostly to those who spend most anyway. Its gain is the effect less 1."""
    rng = np.random.default_rng(seed)
    wealth, x = rng.normal(size=(2, rows)).round(3)
    propensity = 0.1 + 0.8 / (1 + np.exp(-bias * wealth))
    is_offered = rng.random(rows) < propensity
    return pl.DataFrame(
        {
            "wealth": wealth,
            "x": x,
            "region": rng.choice(["north", "south", "east"], rows),
            "offer": np.where(is_offered, "yes", "no"),
            "propensity": np.where(is_offered, propensity, 1 - propensity),
            "true_gain": effect(x) - 1,
            "spend": (40 + 8 * wealth + is_offered * effect(x) + 2 * rng.normal(size=rows)).round(2),
        }
    )


@pytest.fixture(scope="module")
def small_trial(folder):
    return saved(trial(400), folder / "trial.csv")


@pytest.fixture(scope="module")
def campaign_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("campaign")
    data = saved(simulated("campaign", 9_000), folder / "test.csv")
    assert run(["fit", str(data), *CAMPAIGN, "-o", str(folder / "m.json"), "--quiet", "--strict"]) == 0
    return folder / "m.json"


def test_it_earns_far_more_than_a_model_of_who_gives(cli, campaign_model):
    mailed = simulated("campaign", 9_000).filter(contact="letter").drop("contact")
    cli("fit", saved(mailed), "--gamma", "letter:0.32", *LINEAR, "-o", "givers.json")
    fresh = simulated("campaign", 9_000, seed=1, truth=True)
    result = cli("evaluate", campaign_model, saved(fresh), "--truth", "--against", "givers.json", "--json")
    scored = cli("predict", campaign_model, "data.csv").frame
    gains = {"email": col("true_gain_email"), "letter": col("true_gain_letter")}
    earned = scored.select(
        pl.sum_horizontal(gain * (col("action") == name) for name, gain in gains.items()).sum()
    ).item()
    possible = scored.select(pl.max_horizontal(0, *gains.values()).sum()).item()
    assert earned > 0.85 * possible and result.json["warnings"] == []
    assert result.json["truth"]["profit"] == pytest.approx(earned)
    assert result.json["truth"]["regret"] == pytest.approx((possible - earned) / 9_000)
    low, high = result.policy()["profit_interval"]
    assert low < earned < high and result.policy("givers.json")["lead_interval"][0] > 0


def test_what_cannot_be_known_is_null(cli, campaign_model):
    data = saved(simulated("campaign", 1_500, seed=2))
    result = cli("evaluate", campaign_model, data, "--json", "--report", "r.html")
    assert [policy["name"] for policy in result.json["policies"]] == ["model", "all", "none"]
    assert {policy[key] for policy in result.json["policies"] for key in ("risk", "cost", "savings")} == {None}
    assert result.json["confusion"] is None and result.json["design"] == "randomised"
    assert "Caused profit" in Path("r.html").read_text() and "average effect" in Path("r.html").read_text()
    new_rows = saved(pl.read_csv(data).drop("contact", "amount"), "new.csv")
    added = cli("predict", campaign_model, new_rows, "--keep", "age").frame.columns[1:]
    assert added == ["decision", "decision_score", "expected_gain", "action", "gain_email", "gain_letter"]
    assert "--min-lead" in cli("evaluate", campaign_model, data, "--min-savings", "0", code=2).error
    assert "after acting" in cli("evaluate", campaign_model, data, "--by", "contact", code=2).error


def test_in_a_randomised_test_an_effect_is_the_difference_of_means_but_surer(cli, few_trees):
    rows = trial(2_000).with_columns(wealth=pl.lit(0), x=col("x").shuffle(seed=1))
    [blind] = cli("fit", saved(rows), *TRIAL, *LINEAR, "--json").json["effects"]
    offered, others = (rows.filter(offer=level)["spend"] for level in ("yes", "no"))
    error = np.sqrt(offered.var() / len(offered) + others.var() / len(others))
    assert blind["effect"] == pytest.approx(offered.mean() - others.mean(), abs=0.15 * error)
    assert np.ptp(blind["effect_interval"]) == pytest.approx(2 * 1.96 * error, rel=0.15)
    assert blind["gain"] == pytest.approx(blind["effect"] - 1) and blind["rows"] == len(offered)
    [informed] = cli("fit", saved(trial(2_000)), *TRIAL, *LINEAR, "--json").json["effects"]
    assert np.ptp(informed["effect_interval"]) < 0.5 * np.ptp(blind["effect_interval"])


@pytest.mark.parametrize("command", ["fit", "evaluate"])
def test_a_biased_offer_is_said_to_be_so_and_allowed_for(cli, few_trees, command):
    rows = trial(3_000, seed=1, bias=2)
    assert rows.filter(offer="yes")["spend"].mean() - rows.filter(offer="no")["spend"].mean() > 7
    if command == "fit":
        result = cli("fit", saved(rows), *TRIAL, *LINEAR, "--json")
    else:  # The model saw a fair test, so nothing that it learned of the assignment would serve.
        assert cli("fit", saved(trial()), *TRIAL, *LINEAR, "--json").json["warnings"] == []
        result = cli("evaluate", "data.model.json", saved(rows), "--json")
    [warning], [effect] = result.json["warnings"], result.json["effects"]
    assert says(warning, "randomised ... unrecorded")
    assert effect["effect"] == pytest.approx(1, abs=0.35) and result.json["design"] == "observational"


def test_a_stated_propensity_undoes_a_bias_that_no_feature_shows(cli, few_trees):
    rows, hidden = trial(20_000, bias=2), ["--ignore", "wealth", "--lambda", "0.01", *LINEAR, "--json"]
    assert cli("fit", saved(rows), *TRIAL, *hidden).json["effects"][0]["effect"] > 7
    result = cli("fit", "data.csv", *TRIAL[:-2], "--propensity", "propensity", *hidden)
    low, high = result.json["effects"][0]["effect_interval"]
    assert low < 1 < high < 2 and {"name": "propensity", "reason": "in --propensity"} in result.json["ignored"]


def test_a_propensity_that_does_not_fit_the_file_is_refused(cli, few_trees):
    command = ["fit", saved(trial()), *TRIAL, *LINEAR, "--propensity"]
    assert says(cli(*command, "0.8", code=3).error, "--propensity ... data.csv ... 'no'")
    cli(*command, "50%")
    assert "does not fit" in cli("evaluate", "data.model.json", "data.csv", "--propensity", "0.2", code=3).error


def test_a_forecast_does_not_see_its_own_row(few_trees):
    """With one number of trees. One row has next to no say in the penalty, or in the blend."""
    rows = trial(600)
    store = store_of((NumberFeature("wealth"),), rows["wealth"].to_numpy()[None].astype(np.float32))
    folds, spend = make_folds(np.ones(600), 5, 0, FoldRules()), rows["spend"].to_numpy()

    def forecast(amount):
        seen = Observations(np.arange(600) % 2 - 1, amount, np.zeros(600), np.ones(600), None, is_value=True)
        return NuisanceModels(store, folds, 0, SharedWork(), Log()).outcome(seen).if_positive

    moves = forecast(spend + 5 * (folds.of_row == 0)) - forecast(spend)
    assert np.abs(moves[folds.of_row == 0]).max() < 0.1 and moves[folds.of_row != 0].mean() > 1


@pytest.mark.parametrize(("effect", "best"), [(3, "yes"), (0, "no")])
def test_with_one_effect_for_all_it_says_that_one_action_is_as_good(cli, few_trees, effect, best):
    result = cli("fit", saved(trial(effect=lambda x: effect + 0 * x)), *TRIAL, "--json")
    assert "one action" in result.json["verdict"]
    assert (cli("predict", "data.model.json", "data.csv").frame["action"] == best).mean() > 0.99


@pytest.mark.parametrize(
    "how",
    some_of(
        [
            "--loss hinge",
            "--loss exponential --learner boost",
            "--method two-stage --learner kernel",
            "--method regression --learner boost --cv 0",
            "--group region",
            "--time wealth --features x,wealth",
            "--weight 1+(region=='east')",
        ],
        one_in=2,
    ),
)
def test_every_way_of_fitting_finds_who_responds(cli, how):
    cli("fit", saved(trial(600)), *replacing([*TRIAL, "--cv", "2"], *how.split()))
    scored = cli("predict", "data.model.json", saved(trial(600, seed=1))).frame
    assert scored.select((col("true_gain") * col("decision")).sum() / col("true_gain").clip(0).sum()).item() > 0.93


def test_an_effect_on_the_amount_and_a_cost_known_afterwards_are_learned(cli):
    """The coupon raises a buyer's basket by 10 where x is above 0, and always gives away a tenth of it."""
    rng, rows = np.random.default_rng(0), trial(4_000)
    basket = 40 + 10 * (col("offer") == "yes") * (col("x") > 0) + pl.Series(rng.normal(size=4_000))
    data = saved(rows.with_columns(spend=basket * pl.Series(rng.random(4_000) < 0.7)).drop("wealth"))
    [effect] = cli("fit", data, *replacing(TRIAL, "--gamma", "0.1 * spend"), "--cv", "3", "--json").json["effects"]
    assert effect["effect"] - effect["gain"] == pytest.approx(0.1 * 0.7 * 45, abs=0.15)
    by_side = cli("predict", "data.model.json", data).frame.group_by(col("x") > 0).agg(col("expected_gain").mean())
    assert dict(by_side.iter_rows()) == pytest.approx({True: 0.7 * 5, False: 0.7 * -4}, abs=1.3)


@pytest.mark.parametrize(
    ("treated", "control", "flags", "names"),
    [
        ("1", "0", [], {"1", "0"}),
        ("Coupon", "Control", ["--gamma", "COUPON:1"], {"Coupon", "Control"}),
        ("B", "A", ["--control", "a"], {"B", "A"}),
        ("coupon", "NA", ["--control", "NA"], {"coupon", "NA"}),
        ("a: b", "0", ["--gamma", "`a: b`:1"], {"a: b", "0"}),
        ("coupon", "", ["--control", ""], {"coupon", "none"}),
    ],
)
def test_the_levels_may_be_spelled_in_any_way(cli, shared_fit, small_trial, few_trees, treated, control, flags, names):
    shared_fit(small_trial, *TRIAL, *LINEAR, name="plain.json")
    respelled = trial(400).with_columns(col("offer").replace({"yes": treated, "no": control}))
    cli("fit", saved(respelled), *TRIAL, *LINEAR, *flags)
    plain, scored = (cli("predict", model, "data.csv").frame for model in ("plain.json", "data.model.json"))
    assert scored["expected_gain"].equals(plain["expected_gain"]) and set(scored["action"].cast(str)) == names


def test_evaluate_takes_other_words_for_yes_and_no_and_late_outcomes(cli, shared_fit, small_trial, few_trees):
    shared_fit(small_trial, *TRIAL, *LINEAR, name="data.model.json")
    fresh = trial(400, seed=1).with_row_index("id")
    expected = cli("evaluate", "data.model.json", saved(fresh), "--json").json["policies"]
    late = ["--outcomes", saved(fresh.select("id", "spend").reverse(), "late.csv"), "--on", "id"]
    respelled = saved(fresh.with_columns(col("offer") == "yes").drop("spend"))
    assert cli("evaluate", "data.model.json", respelled, *late, "--json").json["policies"] == expected
    unknown = saved(fresh.with_columns(col("offer").replace("yes", "yess")))
    assert says(cli("evaluate", "data.model.json", unknown, code=3).error, "line 2 ... 'offer' ... 'yess' ... 'yes'")
    assert "no row got 'yes'" in cli("evaluate", "data.model.json", saved(fresh.filter(offer="no")), code=3).error


@pytest.mark.parametrize(
    ("is_left_out", "words"),
    [
        (col("region") == "north", "overlap ... 'region' is 'north' ... 'yes'"),
        (col("x") > 1, "overlap ... 'x' is above"),
    ],
)
def test_a_kind_of_row_that_never_got_the_action_is_named(cli, few_trees, is_left_out, words):
    rows = trial().with_columns(offer=pl.when(is_left_out).then(pl.lit("no")).otherwise("offer"))
    assert any(says(each, words) for each in cli("fit", saved(rows), *TRIAL, *LINEAR, "--json").json["warnings"])


def test_the_edge_of_a_large_number_is_named_in_full(cli, few_trees):
    rows = trial().with_columns(x=900_000_000 + (10 * col("x")).round())
    rows = rows.with_columns(offer=pl.when(col("x") > 900_000_010).then(pl.lit("no")).otherwise("offer"))
    warnings = cli("fit", saved(rows), *TRIAL, *LINEAR, "--json").json["warnings"]
    assert any("'x' is above 900000010," in each for each in warnings)


row = pl.int_range(pl.len())


def offer_where(condition, level):
    return {"offer": pl.when(condition).then(pl.lit(level)).otherwise("offer")}


@pytest.mark.parametrize(
    ("change", "flags", "code", "words"),
    [
        (offer_where(col("offer") == "no", "call"), "", 3, "no control ... 'call' ... 'yes'"),
        ({}, "--control noo", 3, "no control ... 'noo' ... 'no' ... 'yes'"),
        (offer_where(True, "yes"), "", 3, "'offer' ... 'yes' ... every row"),
        (offer_where(row < 50, "control"), "", 3, "'control' ... 'no' ... --control"),
        (offer_where(row == 7, None), "", 3, "line 9 ... --treatment ... 'offer' ... no value"),
        ({"offer": pl.when(row != 7).then(col("offer").replace("no", "NA"))}, "--control NA", 3, "line 9"),
        ({}, "--gamma a:b:1", 2, "backticks"),
        (offer_where(row == 7, "yse"), "", 3, "1 row ... 'yse'"),
        ({"offer": row % 30}, "", 3, "'offer' ... 20 levels"),
        ({}, "--gamma yess:2", 3, "'offer' ... 'yess' ... cost ... 'yes'"),
        ({}, "--propensity 1.5", 2, "--propensity ... 0 and 1"),
        ({"propensity": col("propensity") * 100}, "--propensity propensity", 3, "line 2 ... --propensity ... 50"),
        ({"propensity": col("propensity") * (row != 3)}, "--propensity propensity", 3, "line 5 ... --propensity ... 0"),
        ({"voucher": (col("offer") == "yes") * 5}, "", 3, "--ignore 'voucher'"),
        ({"offer": (col("x") > 0).cast(int)}, "", 3, "cannot be known ... 'x'"),
        ({"spend": pl.lit(3)}, "", 3, "same outcome"),
        ({}, "--treatment spend", 2, "--treatment 'spend' ... outcome"),
        ({}, "--features offer", 2, "--features 'offer' ... treatment"),
    ],
)
def test_what_cannot_be_learned_is_refused(cli, few_trees, change, flags, code, words):
    flags = replacing(TRIAL, *flags.split()) if "--treatment" in flags else [*TRIAL, *flags.split()]
    assert says(cli("fit", saved(trial(400).with_columns(**change)), *flags, code=code).error, words)


@pytest.mark.parametrize("flags", [[], ["--gamma", "0.2"], ["--cost", "spend"]], ids=str)
def test_costs_of_errors_are_refused(cli, flags):
    assert says(cli("fit", "x.csv", "--label", "y", "--treatment", "t", *flags, code=2).error, "errors ... --treatment")


def test_too_few_events_are_warned_of(cli, few_trees):
    result = cli("fit", saved(trial(400).with_columns(spend=col("spend") * (row % 40 == 0))), *TRIAL, "--json")
    assert any(says(warning, "'yes' ... too few") for warning in result.json["warnings"])


def test_a_roll_out_by_stages_is_not_credited_with_the_trend(cli, few_trees):
    rows = trial(2_000, bias=2).with_columns(week=(col("wealth") * 2).round() + 202_600).drop("wealth")
    fitted = cli("fit", saved(rows), *TRIAL, *LINEAR, "--time", "week", "--json")
    judged = cli("evaluate", "data.model.json", saved(rows.with_columns(col("x") + 0.001)), "--json")
    for result in (fitted, judged):
        assert result.json["design"] == "observational" and result.json["effects"][0]["effect"] < 2
    assert says(cli("evaluate", "data.model.json", saved(rows.drop("week"))).err, "--time 'week' ... data.csv")


def test_groups_that_got_an_action_more_often_are_allowed_for(cli, few_trees):
    """Good stores make more offers, and an offer does nothing."""
    rng = np.random.default_rng(0)
    flags = ["--value", "spend", "--treatment", "offer", "--gamma", "1", *LINEAR, "--group", "store", "--json"]

    def stores(count):
        store = rng.integers(count, size=3_000)
        level = rng.normal(size=count)[store]
        offer, spend = rng.logistic(size=3_000) < 1.2 * level, 5 + 2 * level + rng.normal(size=3_000)
        return pl.DataFrame({"x": rng.normal(size=3_000), "store": store, "offer": offer, "spend": spend})

    rows = stores(30)
    raw_difference = rows.filter("offer")["spend"].mean() - rows.filter(~col("offer"))["spend"].mean()
    result = cli("fit", saved(rows), *flags).json
    low, high = result["effects"][0]["effect_interval"]
    assert raw_difference > 1 and low < 0.05 and -0.05 < high < 0.4 and result["design"] == "observational"
    assert says(cli("fit", saved(stores(700)), *flags, code=3).error, "groups ... --propensity")
    result = cli("fit", saved(rows.with_columns(offer=(col("store") + (pl.int_range(3_000) < 10)) % 2)), *flags)
    assert "Whole groups" in result.err and result.json["design"] == "randomised"


def stores(count, treated, seed):
    """Whole stores get the offer, which adds 5. They differ only in a feature that plays no part."""
    rng, rows = np.random.default_rng(seed), trial(1_200, seed)
    store = rng.integers(count, size=1_200)
    is_offered = rng.permutation(count)[store] < treated
    spend = 40 + 5 * is_offered + rng.normal(size=1_200)
    return rows.with_columns(store=store, floor=rng.normal(size=count)[store], offer=is_offered, spend=spend)


@pytest.mark.parametrize(
    ("count", "treated", "flags"), [(6, 3, []), (40, 20, []), (20, 5, []), (20, 10, ["--propensity", "0.5"])]
)
def test_where_whole_groups_were_drawn_the_effect_is_right_and_the_overlap_good(cli, few_trees, count, treated, flags):
    rows = stores(count, treated, seed=count) if count > 20 else stores(count, treated, seed=count).drop("floor")
    result = cli("fit", saved(rows), *TRIAL, *LINEAR, "--group", "store", *flags, "--json")
    assert result.json["effects"][0]["effect"] == pytest.approx(5, abs=0.2) and result.json["design"] == "randomised"
    assert "overlap" not in result.err and "--propensity" not in result.err


def test_one_group_shows_no_effect_and_nor_does_before_and_after(cli, few_trees):
    assert "one group" in cli("fit", saved(stores(6, 1, 0)), *TRIAL, "--group", "store", code=3).error
    rows = trial().with_columns(week=pl.int_range(1_200) // 100).with_columns(offer=col("week") >= 6)
    assert says(cli("fit", saved(rows), *TRIAL, "--time", "week", code=3).error, "'week' ... trend")


def test_groups_that_differ_only_by_a_feature_are_allowed_for(cli, few_trees):
    rng, store = np.random.default_rng(0), np.arange(1_200) % 40
    rows = trial().with_columns(store=store, big=store % 2, offer=rng.random(1_200) < 0.2 + 0.6 * (store % 2))
    result = cli("fit", saved(rows), *TRIAL, *LINEAR, "--group", "store", "--json")
    assert result.json["design"] == "observational" and "randomised" in result.warnings[0]
    assert "groups" not in " ".join(result.warnings)


def test_a_stated_propensity_that_varies_is_taken_on_trust_unless_it_reads_the_outcome(cli, few_trees):
    rng = np.random.default_rng(0)
    propensity = rng.choice([0.2, 0.8], 1_200)
    is_offered = rng.random(1_200) < propensity
    data = saved(trial().with_columns(offer=is_offered, propensity=np.where(is_offered, propensity, 1 - propensity)))
    assert cli("fit", data, *TRIAL, *LINEAR, "--propensity", "propensity", "--json").json["design"] == "stated"
    for command in (["fit", data, *TRIAL], ["evaluate", "data.model.json", data]):
        assert says(cli(*command, "--propensity", "Spend / 200", code=2).error, "--propensity ... 'spend' ... outcome")


def test_an_action_that_always_loses_is_still_validated(cli, few_trees):
    result = cli("fit", saved(trial()), *replacing(TRIAL, "--gamma", "500"), *LINEAR, "--json")
    assert result.json["effects"][0]["gain"] == pytest.approx(-499, abs=0.5) and "rarer side" not in result.err


def test_a_blank_control_may_come_back_as_none(cli, few_trees):
    def with_control(text):
        return saved(trial(400).with_columns(col("offer").replace({"yes": "coupon", "no": text})))

    cli("fit", with_control(""), *TRIAL, *LINEAR, "--control", "")
    blank, named = (cli("evaluate", "data.model.json", with_control(text), "--json").policy() for text in ("", "none"))
    assert blank == named


def test_a_control_whose_cost_is_learned_has_a_price(cli, few_trees):
    costs = ["--fn-cost", "spend", "--tn-cost", "spend", "--tp-cost", "spend + 5", "--fp-cost", "spend + 25"]
    data = saved(trial(400).with_columns(bad=col("x") > 0))
    assert (
        "--tn-cost"
        not in cli("fit", data, "--label", "bad", *costs, "--treatment", "offer", "--ignore", "spend", *LINEAR).err
    )


def test_copies_of_a_row_change_no_effect_in_evaluate(cli, shared_fit, small_trial, few_trees):
    shared_fit(small_trial, *TRIAL, *LINEAR, name="data.model.json")
    rows = trial(500, seed=1)
    once, thrice = (cli("evaluate", "data.model.json", saved(pl.concat([rows] * n)), "--json").json for n in (1, 3))
    assert thrice["design"] == "randomised"
    assert thrice["effects"][0]["effect"] == pytest.approx(once["effects"][0]["effect"], abs=0.1)


def test_a_heavily_weighted_arm_is_no_lack_of_overlap(cli, few_trees):
    rows = trial().with_columns(weight=1 + 59 * (col("offer") == "yes"))
    result = cli("fit", saved(rows), *TRIAL, *LINEAR, "--weight", "weight", "--json")
    assert result.json["effects"][0]["effect"] == pytest.approx(1, abs=0.4) and "overlap" not in result.err


def test_a_file_in_which_no_one_responds_is_refused(cli, few_trees):
    rows, costs = trial(400).with_columns(bought=col("spend") > 45).drop("spend"), ["--fn-cost=-100", "--tp-cost=-80"]
    cli("fit", saved(rows), "--label", "bought", "--treatment", "offer", *costs, *LINEAR)
    assert "same outcome" in cli("evaluate", "data.model.json", saved(rows.with_columns(bought=False)), code=3).error


def test_the_control_needs_a_value_too(cli):
    result = cli("fit", saved(trial(400)), "--treatment", "offer", "--value", "yes:0.9 * spend", code=2)
    assert says(result.error, "--value ... no value ... control")


def test_a_kind_of_row_that_two_columns_define_is_warned_of_for_good(cli, few_trees):
    rows = trial(2_000).filter((col("offer") == "no") | (col("region") != "north") | (col("x") < 0))
    [_, warning] = sorted(cli("fit", saved(rows), *TRIAL, *LINEAR, "--json").json["warnings"], reverse=True)
    assert warning.startswith("Poor overlap") and warning in cli("predict", "data.model.json", "data.csv").err
    assert warning in cli("explain", "data.model.json", "--json").json["caveats"]


def test_a_matrix_that_hides_the_control_or_the_spend(cli, few_trees):
    data = saved(trial(400).with_columns(bought=col("spend") > 45).drop("spend"))
    flags = ["--label", "bought", "--treatment", "offer", "--tp-cost=-6.7", "--fp-cost", "0.3", *LINEAR]
    assert says(cli("fit", data, *flags, code=2).error, "--fn-cost ... --tn-cost")
    cli("fit", data, *flags, "--fn-cost", "0")
    assert "--tn-cost" not in cli("fit", data, *flags, "--fn-cost=-7").err
    assert cli("predict", "data.model.json", data, "--budget", "5").frame["decision"].sum() == 5 // 0.3


def test_neither_the_threads_nor_the_currency_change_a_decision(cli, few_trees):
    rows, flags = simulated("campaign", 1_500), ["--treatment", "contact", "--cv", "2"]
    for threads in (1, 2):
        cli("fit", saved(rows), *flags, "--gamma", "0.25", "--threads", threads, "-o", f"{threads}.json")
    assert Path("1.json").read_bytes() == Path("2.json").read_bytes()
    cli("fit", saved(rows.with_columns(col("amount") * 100), "cents.csv"), *flags, "--gamma", "25")
    in_euros, in_cents = (cli("predict", model, "data.csv").frame for model in ("1.json", "cents.model.json"))
    assert in_cents["gain_letter"].to_numpy() == pytest.approx(100 * in_euros["gain_letter"].to_numpy(), abs=0.1)


def test_the_verdict_on_a_constant_model_agrees_with_the_table():
    gain = np.array([[1.0, -1, 2, -2]])
    for acted, are_apart in (([0, 0, 0, 0], False), ([0, 1, 0, 0], True)):
        ledger = Ledger(0)
        ledger.add(Outcomes(gain, np.ones(4), np.zeros(4), gain > 0, None), {"model": np.array([acted], bool)})
        text = verdict_on(ledger.table(), NO_ACTION, is_linear_hinge=False, is_automatic=True).text
        assert "same decision" in text and says(text, "saved model ... table ... validation") == are_apart
