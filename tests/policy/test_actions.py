"""Named actions whose outcome is shared. `test_action_audit.py` has the laws about money."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import edcli
from tests.model_files import resealed
from tests.support import LOAN_COSTS, QUICK, saved, says, simulated

col = pl.col
CHANNELS = ["--value", "amount", "--gamma", "letter:0.5", "--gamma", "email:0.02", "--value", "email:0.3 * amount"]
REFERRAL = [
    *["--label", "default", "--fn-cost", "0.75 * credit_line", "--otherwise", "approve"],
    *["--fp-cost", "refuse:lost_margin", "--fp-cost", "refer:250", "--tp-cost", "refer:250 + 0.25 * credit_line"],
]
TWO_STAGE = ["--method", "two-stage", "--learner", "linear", "--cv", "2"]


def test_one_named_action_only_gives_the_words(cli, loans):
    named = [word.replace("lost_margin", "refuse:lost_margin") for word in LOAN_COSTS]
    plain_fit = cli("fit", loans, *LOAN_COSTS, *TWO_STAGE, "-o", "plain.json")
    named_fit = cli("fit", loans, *named, *TWO_STAGE, "--otherwise", "approve", "-o", "named.json")
    assert "act on all" in plain_fit.out and "act on" not in named_fit.out
    assert "refuse all" in named_fit.out and "approve all" in named_fit.out and "'refuse' costs" in named_fit.err
    plain, scored = (cli("predict", model, loans, "--keep", "loan_id").frame for model in ("plain.json", "named.json"))
    assert plain.columns == ["loan_id", "decision", "decision_score", "expected_gain", "probability"]
    assert scored.equals(plain.with_columns(action=col("decision").replace_strict({1: "refuse", 0: "approve"})))
    assert "actions" not in cli("evaluate", "plain.json", loans, "--json").policy()


@pytest.mark.parametrize("how", [["--cv", "2"], TWO_STAGE, ["--learner", "boost", "--cv", "2"]], ids=str)
def test_known_costs_are_used_exactly_with_one_probability(cli, loans, how):
    cli("fit", loans, *REFERRAL, *how)
    scored, probability, line = cli("predict", "loans.model.json", loans).frame, col("probability"), col("credit_line")
    by_hand = scored.select(
        gain_refuse=probability * 0.75 * line - (1 - probability) * col("lost_margin"),
        gain_refer=probability * 0.5 * line - 250,
    )
    assert scored.select(by_hand.columns).to_numpy() == pytest.approx(by_hand.to_numpy())
    best = np.c_[np.zeros(len(scored)), by_hand.to_numpy()].argmax(axis=1)
    assert scored["action"].to_list() == [("approve", "refuse", "refer")[each] for each in best]
    assert scored["action"].n_unique() == 3 and scored["decision"].to_list() == (best > 0).tolist()
    assert scored["expected_gain"].to_numpy() == pytest.approx(by_hand.to_numpy().max(axis=1))


@pytest.mark.parametrize("how", [[], ["--method", "regression", "--learner", "boost"]], ids=str)
def test_values_in_proportion_share_one_amount_which_is_stored_once(cli, few_trees, donors, how):
    cli("fit", donors, *CHANNELS, *how, "--cv", "2")
    scored = cli("predict", "donors.model.json", donors).frame
    assert scored["gain_email"].to_numpy() + 0.02 == pytest.approx(0.3 * (scored["gain_letter"].to_numpy() + 0.5))
    letter, email = (
        json.dumps(each["scorer"]) for each in json.loads(Path("donors.model.json").read_text())["actions"]
    )
    assert '"shared"' in email and '"categories"' in letter and '"categories"' not in email


LOSSES = ["hinge", "squared-hinge", "squared", "logistic", "exponential", "modified-huber", "sigmoid"]
CONFIGURATIONS = [["--loss", loss] for loss in LOSSES] + [["--method", "surrogate", "--learner", "linear"]]
CONFIGURATIONS += [
    [*method, "--learner", learner]
    for method in (["--loss", "logistic"], ["--method", "regression"], ["--method", "two-stage"])
    for learner in ("kernel", "boost")
]


def three_segments(rows, seed):
    """Nothing pays at the low end of x, the cheap action in the middle, and the dear one at the top."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, rows).round(3)
    return pl.DataFrame({"x": x, "noise": rng.normal(size=rows), "value": 10 * x * rng.gamma(20, 0.05, rows)})


@pytest.mark.parametrize("how", CONFIGURATIONS, ids=" ".join)
def test_every_configuration_finds_where_each_action_pays(cli, how):
    costs = ["--gamma", "dear:4.5", "--gamma", "cheap:1.5", "--value", "cheap:0.5 * value", "--value", "value"]
    cli("fit", saved(three_segments(500, 0)), *costs, *how, "--cv", "2")
    scored = cli("predict", "data.model.json", saved(three_segments(500, 1), "new.csv")).frame
    true_gains = {"dear": 10 * col("x") - 4.5, "cheap": 5 * col("x") - 1.5, "none": pl.lit(0)}
    earned = pl.sum_horizontal(gain * (col("action") == name) for name, gain in true_gains.items())
    assert scored.select(earned.sum() / pl.max_horizontal(true_gains.values()).sum()).item() > 0.96
    assert ((scored["decision_score"] > 0) == (scored["action"] != "none")).all()


def test_an_action_that_never_loses_is_learned_without_the_surrogate(cli):
    costs = ["--gamma", "dear:3", "--gamma", "free:0", "--value", "free:0.5 * value", "--value", "value"]
    result = cli("fit", saved(three_segments(500, 0)), *costs, "--loss", "hinge", "--json")
    assert says(result.err, "'free' ... one side") and result.json["loss"] == "hinge"
    assert [action["method"] for action in result.json["actions"]] == ["surrogate", "two-stage"]
    scored = cli("predict", "data.model.json", "data.csv").frame
    assert (scored["action"].to_numpy() == np.where(scored["x"] > 0.6, "dear", "free")).mean() > 0.93


def test_overriding_one_cost_leaves_the_others_alone(cli, shared_fit, donors):
    shared_fit(donors, *CHANNELS, *TWO_STAGE, name="donors.model.json")

    def moves(*flags):
        before, after = (cli("predict", "donors.model.json", donors, *each).frame for each in ([], flags))
        return [(after[name] - before[name]).round(9).unique().item() for name in ("gain_letter", "gain_email")]

    assert moves("--gamma", "LETTER:0.9") == [-0.4, 0]
    assert moves("--gamma", "0.1") == [0.4, -0.08]
    assert moves("--gamma", "0.1", "--gamma", "email:0.03") == [0.4, -0.01]
    assert says(cli("predict", "donors.model.json", donors, "--gamma", "leter:1", code=2).error, "'leter' ... 'letter'")


def test_reasons_are_those_of_the_action_shown(cli, loans):
    cli("fit", loans, *REFERRAL, *TWO_STAGE)
    bases = {each["name"]: each["base_score"] for each in cli("explain", "loans.model.json", "--json").json["actions"]}
    for limit in ([], ["--budget", "150000"]):
        scored = cli("predict", "loans.model.json", loans, "--reasons", "20", *limit).frame.filter(decision=1)
        base = scored.select(col("decision_score") - pl.sum_horizontal(col(r"^reason_\d+_effect$"))).to_series()
        assert base.to_numpy() == pytest.approx(scored["action"].replace_strict(bases).to_numpy(), abs=1e-3)
        assert scored["action"].n_unique() == 2


def test_rules_and_other_models_take_their_own_action_or_the_best(cli, shared_fit, donors, donor_model):
    shared_fit(donors, *CHANNELS, *TWO_STAGE, name="donors.model.json")
    cli("fit", donors, "--gamma", "email:0.02", "--value", "0.3 * amount", *TWO_STAGE, "-o", "email.json")
    rows = simulated("donors", 3_000, seed=5)
    others = ["--baseline", "email:gifts > 2", "--baseline", "today:gifts > 2", "--against", "email.json"]
    result = cli("evaluate", "donors.model.json", saved(rows), *others, "--against", donor_model, "--json")
    gains = {"letter": col("amount") - 0.5, "email": 0.3 * col("amount") - 0.02}

    def profits(acts):
        return rows.select(**{name: (gain * acts).sum() for name, gain in gains.items()}).row(0, named=True)

    def acts_of(model):
        return cli("predict", model, "data.csv").frame["decision"]

    assert result.policy("email")["profit"] == pytest.approx(profits(col("gifts") > 2)["email"])
    assert result.policy("email.json")["profit"] == pytest.approx(profits(acts_of("email.json"))["email"])
    for name, acts in (("today", col("gifts") > 2), ("all", 1), (str(donor_model), acts_of(donor_model))):
        by_action = profits(acts)
        assert result.policy(name)["profit"] == pytest.approx(max(by_action.values()))
        assert result.policy(name)["actions"][min(by_action, key=by_action.get)] == 0
    assert says(
        cli("evaluate", "email.json", "data.csv", "--against", "donors.model.json", code=2).error,
        "--against ... 'letter'",
    )


def test_drift_reports_and_bounds_work(cli, donors):
    cli(
        "fit",
        donors,
        *[word.replace("email", "<b>email") for word in CHANNELS],
        "--loss",
        "logistic",
        "--report",
        "r.html",
    )
    assert "&lt;b&gt;email" in Path("r.html").read_text() and "<b>email" not in Path("r.html").read_text()
    drifted = saved(pl.read_csv(donors).with_columns(col("gifts") + 6))
    assert "'gifts'" in cli("predict", "donors.model.json", drifted, "--max-drift", "0.25", code=4).error
    result = cli("bound", "--model", "donors.model.json", "--data", donors)
    assert "two-way decisions" in result.out
    assert f"{(pl.read_csv(donors)['amount'] - 0.5).abs().mean():.4g}"[:-1] in result.out


def test_a_column_with_a_colon_is_no_name_and_a_plain_cost_comes_once(cli, donors):
    rows = pl.read_csv(donors).rename({"amount": "gift: 2026"})
    result = cli("fit", saved(rows), "--value", "gift: 2026", "--gamma", "0.32", *QUICK, "--json")
    assert says(cli("fit", donors, "--gamma", "9", "--gamma", "0.32", code=2).error, "--gamma ... twice")
    assert says(cli("fit", donors, "--gamma", "a:1e308", "--gamma", "b:1", code=2).error, "--gamma 1e308 ... limit")
    (action,) = json.loads(Path("data.model.json").read_text())["actions"]
    assert (action["costs"]["outcome"], action["costs"]["gamma"]) == ("`gift: 2026`", "0.32")
    assert "actions" not in result.json


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--gamma a:1 --gamma A:2", 2, "twice for 'A'"),
        ("--gamma none:1", 2, "'none' ... not acting"),
        ("--gamma NA:1", 2, "missing value"),
        ("--gamma a:1 --value b:amount", 2, "no value for 'a'"),
        ("--gamma a:", 2, "'a:' ... nothing"),
        ("--label homeowner --fn-cost a:1 --fp-cost 1", 2, "--fn-cost 'a:1' ... not acting"),
        ("--label homeowner --gamma a:0.2 --gamma b:0.3", 2, "--gamma ... several actions ... cost matrix"),
        ("--gamma a:9999 --gamma b:99999", 3, "'act on none' ... nothing to decide"),
        ("--propensity 0.5", 2, "needs --treatment"),
    ],
)
def test_costs_that_make_no_sense_are_refused(cli, donors, flags, code, words):
    assert says(cli("fit", donors, *flags.split(), code=code).error, words)


def test_a_mistyped_name_is_refused(cli, shared_fit, donors):
    result = cli("fit", donors, *[word.replace("email:0.3", "emial:0.3") for word in CHANNELS], *QUICK, code=2)
    assert says(result.error, "--gamma ... 'emial' ... 'email'")
    shared_fit(donors, *CHANNELS, *QUICK, name="donors.model.json")
    assert says(
        cli("evaluate", "donors.model.json", donors, "--baseline", "leter:age > 9", code=2).error,
        "'leter' ... 'letter'",
    )
    assert says(
        cli("evaluate", "donors.model.json", donors, "--baseline", "None:age > 9", code=2).error,
        "--baseline 'None' ... not acting",
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda model: model["actions"][1].update(name="Letter"), "names"),
        (lambda model: model.update(otherwise=None), "names"),
        (lambda model: model["actions"][1]["costs"].update(weight="gifts"), "disagree"),
        (lambda model: model["actions"].reverse(), "shared function"),
        (lambda model: model["actions"].clear(), "length"),
    ],
)
def test_actions_that_disagree_are_refused_on_load(cli, shared_fit, donors, change, words):
    shared_fit(donors, *CHANNELS, *TWO_STAGE, name="donors.model.json")
    model = json.loads(Path("donors.model.json").read_text())
    change(model)
    with pytest.raises(edcli.EdcliError, match=f"damaged.*{words}"):
        edcli.load(resealed(model))


@pytest.mark.parametrize("limit", [["--top", "5"], ["--budget", "5", "--sort"]], ids=str)
def test_a_limit_on_no_rows_is_no_fault(cli, shared_fit, donors, donor_model, limit):
    shared_fit(donors, *CHANNELS, *QUICK, name="donors.model.json")
    for model in (donor_model, "donors.model.json"):
        assert cli("predict", model, saved(pl.read_csv(donors).clear()), *limit).frame.is_empty()


def test_a_rule_gets_an_action_that_fits_the_budget(cli, shared_fit, donors):
    shared_fit(donors, *CHANNELS, *QUICK, name="donors.model.json")
    free, limited = (
        cli("evaluate", "donors.model.json", donors, "--baseline", "today:gifts > 5", *limit, "--json").policy("today")
        for limit in ([], ["--budget", "20"])
    )
    assert free["actions"]["letter"] == limited["actions"]["email"] > 0 and limited["within_limits"]
