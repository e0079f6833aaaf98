"""Judging and learning from a log of decisions, on simulated rows whose hidden outcomes are known."""

import numpy as np
import polars as pl
import pytest

import edcli
from edcli.arrays import logistic
from tests.support import kinds, saved, says

col = pl.col
LINEAR = ["--method", "two-stage", "--learner", "linear", "--lambda", "0.001"]
MAIL = ["--value", "gift", "--gamma", "1.5", *LINEAR]
LENDING = ["--label", "bad", "--fp-cost", "margin", "--fn-cost", "500", *LINEAR]
DROP = ["--missing-outcome", "drop"]
IS_ACTED = col("decision") == 1
ASKED_GIVE = (col("gift") * IS_ACTED).alias("gift")
GRANTED_GO_BAD = pl.when(~IS_ACTED).then("bad").alias("bad")
REFUSING_GAINS = pl.when(col("bad") == 1).then(500).otherwise(-col("margin"))
pytestmark = pytest.mark.usefixtures("few_trees")


def people(rows, seed):
    """Each has the gift that asking would bring, and the fate of a loan."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows)).round(3)
    event = rng.random(rows) < logistic(x + 0.5 * z - 2)
    gift, margin = event * rng.uniform(5, 15, rows).round(2), rng.uniform(50, 150, rows).round()
    return pl.DataFrame({"id": np.arange(rows), "x": x, "z": z, "margin": margin, "gift": gift, "bad": event * 1})


@pytest.fixture(scope="module")
def models(folder):
    linear, rows = {"method": "two-stage", "learner": "linear", "features": ["x"]}, people(2_000, 0)
    costs = {"mail": {"value": "gift", "gamma": 1.5}, "lend": {"label": "bad", "fp_cost": "margin", "fn_cost": 500}}
    for name, keywords in costs.items():
        edcli.fit(rows, **keywords, **linear).save(folder / f"{name}.json")
    return folder / "mail.json", folder / "lend.json"


def log_of(model, rows=4_000, **test):
    new = people(rows, 1)
    return new.hstack(edcli.load(model).decide(new, **test))


def holds(policy, truth):
    low, high = policy["profit_interval"]
    return low < truth < high and high - low < 2 * abs(truth)


def test_a_log_worked_by_hand(cli, models):
    """Forty rows are planned, of which half are held out, and ten others never had a chance."""
    decision = [1, 0] * 20 + [0] * 10
    rows = pl.DataFrame({"x": [2.0] * 40 + [-2.0] * 10, "decision": decision, "propensity": [0.5] * 40 + [1] * 10})
    rows = rows.with_columns(gift=pl.when(IS_ACTED).then(pl.Series([10.0, 0, 0, 0, 4, 0, 0, 0] * 5 + [0] * 10)))
    result = cli("evaluate", models[0], saved(rows), "--json")
    assert result.policy()["profit"] == pytest.approx(2 * (5 * 14 - 20 * 1.5))
    assert result.policy("all")["profit"] is result.policy("all")["profit_interval"] is None
    assert result.policy("all")["spend"] == 75 and result.policy("hindsight")["profit"] is None
    expected = edcli.load(models[0]).predict(rows)["expected_gain"][0] * 20
    assert result.json["log"] == {
        "observed": "acted",
        "seen_rows": 20,
        "held_out": 20,
        "explored": 0,
        "unknown_rows": 10,
        "expected_gain": pytest.approx(expected),
        "realised_gain": pytest.approx(40),
        "known_part": None,
    }


@pytest.mark.parametrize("unseen", [0, None])
def test_only_those_who_were_asked_can_give(cli, models, unseen):
    log = log_of(models[0])
    sent = saved(log.with_columns(gift=pl.when(IS_ACTED).then("gift").otherwise(unseen)))
    rules = "--baseline", "fewer:x > 1", "--baseline", "more:x > -1"
    result = cli("evaluate", models[0], sent, *rules, "--json")
    assert result.policy()["profit"] == pytest.approx((log.filter(IS_ACTED)["gift"] - 1.5).sum())
    assert result.policy("fewer")["profit"] == pytest.approx((log.filter(col("x") > 1)["gift"] - 1.5).sum())
    assert [result.policy(name)["lead"] for name in ("all", "more")] == [None, None]
    assert says(result.json["verdict"], "acting on all and 'more' cannot be known")
    cli("evaluate", models[0], sent, "--min-lead", 0)
    assert says(cli("evaluate", models[0], sent, *rules[2:], "--min-lead", 0, code=4).error, "'more' cannot be known")
    assert says(cli("evaluate", models[0], sent, "--min-savings", "1%", code=2).error, "no savings")


def test_refused_loans_have_no_profit_unless_some_were_granted(cli, models):
    log = log_of(models[1])
    result = cli("evaluate", models[1], saved(log.with_columns(GRANTED_GO_BAD)), "--json")
    assert result.policy()["profit"] is result.policy()["spend"] is None
    assert result.policy("all")["lead"] == pytest.approx(-log.filter(~IS_ACTED).select(REFUSING_GAINS.sum()).item())
    cli("evaluate", models[1], "data.csv", "--min-lead", 0, code=4)

    log = log_of(models[1], holdout="25%")
    result = cli("evaluate", models[1], saved(log.with_columns(GRANTED_GO_BAD)), "--json")
    assert holds(result.policy(), log.filter(planned=1).select(REFUSING_GAINS.sum()).item())
    assert result.policy()["spend"] == pytest.approx(log.filter(planned=1, bad=0)["margin"].sum(), rel=0.1)


def test_every_part_of_an_evaluation_copes_with_unknown_rows(cli, models):
    sent = saved(log_of(models[1], 1_500).with_columns(GRANTED_GO_BAD, region=col("id") % 3))
    flags = "--by", "region", "--vary", "margin:50,100", "--top", 300, "--against", models[1]
    assert "nan" not in cli("evaluate", models[1], sent, *flags, "--report", "page.html").out.lower()
    result = cli("evaluate", models[1], sent, *flags, "--json").json
    assert (
        {segment["profit"] for segment in result["segments"]} == {result["over_scenarios"]["worst"]["profit"]} == {None}
    )


def test_exploring_prices_a_rule_that_was_never_run(cli, models):
    log = log_of(models[0], 8_000, explore="20%")
    sent = saved(log.with_columns(ASKED_GIVE))
    result = cli(
        "evaluate", models[0], sent, "--baseline", "rule:x + 0.5 * z > 0.3", "--baseline", "decision", "--json"
    )
    assert holds(result.policy("rule"), (log.filter(col("x") + 0.5 * col("z") > 0.3)["gift"] - 1.5).sum())
    assert says(result.warnings[0], "'decision' reads 'decision'")
    assert result.json["calibration"][-1]["actual"] < 0.1 and result.json["log"]["unknown_rows"] == 0


def test_a_list_that_was_cut_by_a_limit_shows_its_own_profit(cli, models):
    log = log_of(models[0], top=300)
    sent, earned = saved(log.with_columns(ASKED_GIVE)), (log.filter(IS_ACTED)["gift"] - 1.5).sum()
    result = cli("evaluate", models[0], sent, "--json")
    assert result.policy()["profit"] is None and result.policy("logged")["profit"] == pytest.approx(earned)
    assert result.json["log"]["known_part"]["profit"] == pytest.approx(earned)
    result = cli("evaluate", models[0], sent, "--top", 300, "--json")
    assert result.policy()["profit"] == pytest.approx(earned)
    assert "logged" not in [policy["name"] for policy in result.json["policies"]]


def test_a_holdout_counts_only_what_acting_caused(cli, models):
    log = log_of(models[0], holdout="30%")
    result = cli("evaluate", models[0], saved(log), "--json")
    assert result.json["design"] == "logged" and holds(result.policy(), -1.5 * log["planned"].sum())
    assert result.policy("all")["profit"] is None
    plain = cli("evaluate", models[0], saved(log_of(models[0], explore="30%")), "--json")
    assert plain.policy()["profit"] == pytest.approx((log.filter(planned=1)["gift"] - 1.5).sum())


def test_too_few_random_rows_stand_for_nothing(cli, models):
    sent = saved(log_of(models[0], explore="0.2%").with_columns(ASKED_GIVE))
    assert cli("evaluate", models[0], sent, "--json").policy("all")["profit"] is None
    assert says(cli("evaluate", models[0], saved(log_of(models[0], holdout="0.2%")), code=3).error, "at least 10 rows")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda log: log.filter(IS_ACTED), "keep every row"),
        (lambda log: log.with_columns(propensity=0), "line 2: the propensity is 0"),
        (lambda log: log.with_columns(decision=pl.lit("maybe")), "'decision' holds 'maybe'"),
        (lambda log: log.with_columns(gift=pl.when(IS_ACTED & (col("id") > 50)).then("gift")), "'gift' has no value"),
    ],
)
def test_a_broken_log_is_refused(cli, models, spoil, complaint):
    sent = saved(spoil(log_of(models[0], holdout="20%").with_columns(ASKED_GIVE)))
    assert says(cli("evaluate", models[0], sent, code=3).error, complaint)


def test_a_few_stray_events_leave_the_side_in_doubt(cli, models):
    sent = saved(log_of(models[1]).with_columns(bad=col("bad") * (~IS_ACTED | (col("id") < 30))))
    assert says(cli("evaluate", models[1], sent, code=3).error, "--observed skipped")
    assert cli("evaluate", models[1], sent, "--observed", "skipped", "--json").policy()["profit"] is None


def test_a_file_with_no_decisions(cli, models):
    log, columns = log_of(models[0]), ["x", "gift", "mailed"]
    log = log.with_columns(mailed=pl.when(IS_ACTED).then(pl.lit("letter")).otherwise(pl.lit("none")))
    earned = pytest.approx((log.filter(IS_ACTED)["gift"] - 1.5).sum())
    zeros = saved(log.with_columns(ASKED_GIVE).select(columns), "zeros.csv")
    blanks = saved(log.with_columns(gift=pl.when(IS_ACTED).then("gift")).select(columns), "blanks.csv")
    for flags in ([zeros], [blanks], [blanks, "--missing-outcome", "drop"]):
        assert "--observed" in cli("evaluate", models[0], *flags, code=3).error
    for flags in ([zeros], [blanks], [zeros, "--treatment", "mailed"]):
        result = cli("evaluate", models[0], *flags, "--observed", "acted", "--json")
        assert result.policy()["profit"] == earned and result.policy("all")["profit"] is None
    assert cli("evaluate", models[0], zeros, "--observed", "both", "--json").policy("all")["profit"] < 0
    assert says(
        cli("evaluate", models[0], saved(log.select(columns)), "--observed", "acted", code=3).error,
        "not those that were carried out",
    )
    assert says(cli("fit", zeros, *MAIL, "--ignore", "mailed", "--observed", "acted", code=2).error, "--treatment")
    for flags in ([zeros, "--treatment", "mailed"], [blanks, "--ignore", "mailed"]):
        assert (
            cli("fit", *flags, *MAIL, "--observed", "acted", "--json").json["log"]["seen_rows"] == log["decision"].sum()
        )


def test_any_model_can_be_judged_on_an_experiment(cli, models):
    rows = people(3_000, 2).with_columns(arm=pl.when(col("id") % 2 == 0).then(pl.lit("A")).otherwise(pl.lit("B")))
    rows = rows.with_columns(paid=col("gift") + 3 * (col("arm") == "B"), copies=2).drop("gift")
    flags = "evaluate", models[0], saved(rows), "--treatment", "arm", "--value", "paid"
    assert says(cli(*flags, code=3).error, "--control")
    result = cli(*flags, "--control", "A", "--propensity", 0.5, "--weight", "copies", "--json")
    assert holds(result.policy("all"), 2 * 3_000 * 1.5) and result.json["design"] == "randomised"


def test_a_fit_on_a_log_is_a_fit_on_the_seen_rows_with_inverse_probability_weights(cli, models):
    log = log_of(models[0], explore="20%", prefix="m_").drop("bad", "margin")
    seen = log.filter(m_decision=1).select("x", "z", "gift", weight=1 / col("m_propensity"))
    flags = *MAIL, "--transform", "none"
    result = cli("fit", saved(log.with_columns(col("gift") * col("m_decision"))), *flags, "-o", "log.json", "--json")
    cli("fit", saved(seen, "seen.csv"), *flags, "--weight", "weight", "-o", "seen.json")
    assert [feature["name"] for feature in result.json["features"]] == ["x", "z"] and not result.warnings
    first, second = (edcli.load(name).predict(log)["expected_gain"].to_numpy() for name in ("log.json", "seen.json"))
    assert first == pytest.approx(second, abs=1e-3)
    low, high = result.policy("all")["profit_interval"]
    assert low < (log["gift"] - 1.5).sum() < high
    assert not cli("predict", "log.json", saved(people(2_000, 3))).warnings  # Drift is measured against the whole list.


def test_a_log_can_follow_a_file_in_which_every_outcome_was_seen(cli, models):
    log = log_of(models[1]).with_columns(GRANTED_GO_BAD).drop("gift", "id")
    files = saved(people(1_000, 0).drop("gift", "id"), "first.csv"), saved(log)
    result = cli("fit", *files, *LENDING, "--json")
    assert result.json["log"]["seen_rows"] == 1_000 + (1 - log["decision"]).sum()
    assert result.policy()["profit"] is None and says(result.warnings[0], "no chance to show an outcome")


def test_a_leak_is_found_among_the_seen_rows(cli, models):
    log = log_of(models[0]).with_columns(ASKED_GIVE, thanked=(col("gift") > 0) | ~IS_ACTED).drop("bad")
    assert says(cli("fit", saved(log), *MAIL).warnings[0], "'thanked' gives the outcome away")


def test_a_fit_on_a_holdout_learns_what_acting_causes(cli, models):
    def log_with_uplift(model):
        log = log_of(model, holdout="50%", explore="30%").drop("bad", "margin")
        return saved(log.with_columns(col("gift") + 4 * (IS_ACTED & (col("z") > 0))))

    cli(
        "fit", log_with_uplift(models[0]), "--value", "gift", "--gamma", 1.5, "--learner", "linear", "-o", "uplift.json"
    )
    later = people(2_000, 3)
    assert (edcli.load("uplift.json").predict(later)["decision"] == (later["z"] > 0)).mean() > 0.85
    result = cli("evaluate", "uplift.json", log_with_uplift("uplift.json"), "--json")
    planned = pl.read_csv("data.csv").filter(planned=1)
    assert holds(result.policy(), 4 * (planned["z"] > 0).sum() - 1.5 * len(planned))


def test_several_actions_are_each_judged_where_they_were_tried(cli):
    costs = "--value", "gift", "--gamma", "letter:1 + (z < 0)", "--gamma", "call:1 + (z >= 0)", *LINEAR
    cli("fit", saved(people(2_000, 0).drop("bad")), *costs, "-o", "m.json")
    log = log_of("m.json", holdout="30%").drop("bad")
    sent = saved(log.with_columns(col("gift") + 3 * (col("action") == "call")))
    result = cli("evaluate", "m.json", sent, "--json")
    effects = {each["action"]: each["effect_interval"] for each in result.json["effects"]}
    assert effects["letter"][0] < 0 < effects["letter"][1] and effects["call"][0] < 3 < effects["call"][1]
    assert result.policy()["profit"] is not None and result.policy("all")["profit"] is None
    assert says(cli("fit", sent, *MAIL, code=3).error, "no action")
    assert cli("fit", sent, *costs, "--json").json["design"] == "logged"


def test_dropping_rows_with_no_outcome_leaves_the_rest_in_balance(cli, models):
    log = log_of(models[0], 8_000, holdout="50%").with_columns(col("gift") / 3)  # The model expects far too much.
    sent = saved(log.with_columns(gift=pl.when(IS_ACTED & (col("id") % 2 == 0)).then("gift")))
    kept = log.filter(col("planned") == 1, ~IS_ACTED | (col("id") % 2 == 0))
    low, high = cli("evaluate", models[0], sent, *DROP, "--json").policy()["profit_interval"]
    assert low < (kept["gift"] - 1.5).sum() < high


def test_another_month_does_not_make_up_for_one_with_too_few_random_rows(cli, models):
    months = log_of(models[0], explore="0.1%"), log_of(models[0], 500, explore="30%")
    assert (
        cli("evaluate", models[0], saved(pl.concat(months).with_columns(ASKED_GIVE)), "--json").policy("all")["profit"]
        is None
    )


@pytest.mark.parametrize(("unmailed", "flags"), [(None, []), ("nomail", []), ("nomail", ["--control", "no_mail"])])
def test_a_treatment_with_no_known_control_is_refused(cli, unmailed, flags):
    rows = people(300, 0).with_columns(mailed=pl.when(col("x") > 0).then(pl.lit("letter")).otherwise(pl.lit(unmailed)))
    assert (
        "--control"
        in cli("fit", saved(rows), *MAIL, "--treatment", "mailed", "--observed", "acted", *flags, code=3).error
    )


def test_columns_that_only_share_the_names_of_a_log(cli):
    rows = people(600, 0).drop("bad").with_columns(decision=col("id") % 2, propensity=0.5)
    flags = *MAIL, "--cv", 0, "--json"
    assert cli("fit", saved(rows), *flags, "--treatment", "decision", "--propensity", "propensity").json["treatment"]
    rows = rows.with_columns(propensity="z")
    for frame, more in (
        (rows, ["--known", "decision"]),
        (rows.with_columns(decision=pl.format("plan {}", "decision")), []),
    ):
        assert {"decision", "propensity"} <= kinds(cli("fit", saved(frame), *flags, *more).json).keys()


def test_a_log_with_nothing_seen_is_refused(cli, models):
    sent = saved(log_of(models[0], 300).with_columns(decision=0))
    assert says(cli("evaluate", models[0], sent, "--observed", "acted", code=3).error, "nothing can be known")


def test_an_earlier_file_keeps_its_own_outcomes_beside_late_ones(cli, models):
    log, first = log_of(models[0]).drop("bad"), saved(people(1_000, 0).drop("bad"), "first.csv")
    gifts = saved(log.filter(IS_ACTED, col("gift") > 0).select("id", "gift"), "gifts.csv")
    by_hand = cli("fit", first, saved(log.with_columns(ASKED_GIVE)), *MAIL, "--ignore", "id", "--json")
    late = "--outcomes", gifts, "--on", "id", "--missing-outcome", "zero"
    assert cli("fit", first, saved(log.drop("gift")), *late, *MAIL, "--json").json["log"] == by_hand.json["log"]


def test_the_list_is_no_stand_in_for_a_log_with_a_holdout(cli, models):
    rows = log_of(models[1], holdout="10%").select("x", "margin", col("bad") * ~IS_ACTED)
    assert says(cli("evaluate", models[1], saved(rows), code=3).error, "the file that predict wrote")


@pytest.mark.parametrize("observed", ["skipped", "both"])
def test_a_segment_needs_ten_random_rows_of_its_own(cli, models, observed):
    log = log_of(models[1], holdout="20%").with_columns(GRANTED_GO_BAD if observed == "skipped" else "bad")
    place = pl.int_range(pl.len()).over("planned", "decision") / pl.when(IS_ACTED).then(4).otherwise(1)
    region = pl.when(col("planned") == 0).then(0).when(place < 9).then(9).when(place < 19).then(10).otherwise(99)
    sent = saved(log.with_columns(region=region))
    result = cli("evaluate", models[1], sent, "--by", "region", "--json")
    profits = {segment["name"]: segment["profit"] for segment in result.json["segments"]}
    assert profits["0"] == 0 and profits["9"] is None and None not in (profits["10"], result.policy()["profit"])
    assert "nan" not in cli("evaluate", models[1], sent, "--by", "region", "--report", "page.html").out.lower()


@pytest.mark.parametrize(("kept", "flags"), [(0, DROP), (9, DROP), (10, DROP), (9, ["--rejects", "rejects.csv"])])
def test_random_rows_that_are_dropped_stand_for_nothing(cli, models, kept, flags):
    log, is_explored = log_of(models[0], explore="10%"), IS_ACTED & (col("planned") == 0)
    log = log.with_columns(gift=pl.when(IS_ACTED & ~(is_explored & (is_explored.cum_sum() > kept))).then("gift"))
    result = cli("evaluate", models[0], saved(log), *flags, "--json")
    assert (result.policy("all")["profit"] is None) == (kept < 10)
    assert result.policy()["profit"] == pytest.approx((log.filter(planned=1)["gift"] - 1.5).sum())
