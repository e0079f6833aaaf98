"""Expected gains, spends and overridden costs, against a simulation's truth or a case worked by hand."""

import json

import duckdb
import numpy as np
import polars as pl
import pytest

import edcli
from edcli.costs.spec import CostMatrix
from edcli.models.scorers import AmountRange, GainLimits, GainMap, KnownStakes, PossibleGains, Surrogate
from tests.frozen import FORMAT_1
from tests.model_files import resealed
from tests.support import QUICK, saved, says, scores
from tests.worlds import COST_CASES, col, world

FEATURES = ["--features", "x,y,kind,size"]
LINEAR = ["--learner", "linear", "--cv", "0"]


def rows_of(costs, rows=1_500, seed=0):
    return world(COST_CASES[costs], rows, seed)


def test_the_expected_stake_worked_by_hand():
    # At a probability of 0.2 of winning 90 and 0.8 of losing 10, the gain is 10 and the stake 26.
    limits = GainLimits(np.array([-10.0]), np.array([90.0]))
    assert KnownStakes().expected(np.array([10 / 26]), CostMatrix.filled(np.zeros(1)), limits) == pytest.approx([26])


@pytest.mark.parametrize("costs", ["lending", "checking", "gift, own postage"])
def test_a_surrogates_expected_gains_follow_each_rows_costs(cli, costs):
    case = COST_CASES[costs]
    cli("fit", saved(rows_of(costs, 8_000)), *case.flags, *FEATURES, "--loss", "logistic", "--cv", "3")
    scored = cli("predict", "data.model.json", saved(rows_of(costs, 30_000, 1))).frame
    by_size = scored.group_by(col("size").rank() // 10_001, "decision").agg(
        col("gain", "expected_gain").mean(), stake=col("gain").abs().mean(), rows=pl.len()
    )
    for cell in by_size.filter(col("rows") > 1_000).iter_rows(named=True):
        assert cell["expected_gain"] == pytest.approx(cell["gain"], abs=0.25 * cell["stake"])


@pytest.mark.parametrize("method", [["--loss", "logistic"], ["--method", "regression"]])
def test_prices_that_settle_a_row_overrule_the_model(cli, method):
    cli("fit", saved(rows_of("checking")), *COST_CASES["checking"].flags, *FEATURES, *method, *LINEAR)
    scored = cli("predict", "data.model.json", saved(rows_of("checking", 50).with_columns(x=9.0, size=699))).frame
    assert scored["decision"].sum() == 0 and scored["expected_gain"].is_between(-498, -1).all()


@pytest.mark.parametrize(
    ("method", "is_followed"),
    [(["--loss", "hinge"], False), (["--method", "regression"], True), (["--method", "two-stage"], True)],
)
def test_a_price_that_never_varied_is_followed_or_stops_the_run(cli, method, is_followed):
    rows = rows_of("gift").with_columns(postage=8)
    cli("fit", saved(rows), "--value", "gift", "--gamma", "postage", *FEATURES, *method, *LINEAR)
    before = cli("predict", "data.model.json", "data.csv", "--strict").frame
    dearer = cli(
        "predict",
        "data.model.json",
        saved(rows.with_columns(postage=pl.int_range(1_500) // 3 + 8)),
        code=0 if is_followed else 4,
    )
    assert (says(dearer.err, "line 5 ... 'postage' ... 9 ... 8")) != is_followed
    if is_followed:
        fall = before["expected_gain"] - dearer.frame["expected_gain"]
        assert fall.to_numpy() == pytest.approx(np.arange(1_500) // 3)


def test_a_text_that_sets_a_price_is_watched_too(cli):
    rows = rows_of("gift").with_columns(zone=pl.lit("home"))
    cli("fit", saved(rows), "--value", "gift", "--gamma", "8 + 5 * (zone == 'abroad')", *FEATURES, *QUICK)
    cli("predict", "data.model.json", saved(rows.with_columns(zone=pl.lit("HOME "))), "--strict")
    abroad = cli("predict", "data.model.json", saved(rows.with_columns(zone=pl.lit("abroad"))), code=4)
    assert says(abroad.err, "'zone' ... 'abroad' ... 'home'")


def test_a_surrogate_still_scores_rows_that_lack_a_price(cli):
    rows = rows_of("gift, own postage").with_columns(fee=1)
    cli("fit", saved(rows), "--value", "gift", "--gamma", "postage + fee", *FEATURES, *QUICK)
    whole = cli("predict", "data.model.json", "data.csv").frame
    assert cli("predict", "data.model.json", saved(rows.drop("fee"))).frame.equals(whole.drop("fee"))
    incomplete = saved(rows.with_columns(postage=pl.when(pl.int_range(1_500) > 2).then("postage")))
    assert says(cli("predict", "data.model.json", incomplete).err, "3 rows ... blank")
    assert "line 2" in cli("predict", "data.model.json", incomplete, "--budget", "100", code=3).error


@pytest.mark.parametrize("learner", ["linear", "boost"])
def test_a_new_gamma_takes_the_old_one_out_of_a_regression_exactly(cli, learner):
    # A price that no feature explains, and that trees could only learn roughly.
    rows = rows_of("gift").with_columns(postage=col("margin") / 40)
    flags = ["--value", "gift", "--method", "regression", "--learner", learner, "--cv", "0"]
    flags += ["--features", "x,y,size,postage", "--group", "branch"]  # Groups fix the folds, whatever the gains.
    cli("fit", saved(rows), *flags, "--gamma", "postage", "-o", "old.json")
    cli("fit", "data.csv", *flags, "--gamma", "postage / 2", "-o", "new.json")
    overridden = cli("predict", "old.json", "data.csv", "--gamma", "postage / 2").frame["expected_gain"].to_numpy()
    refitted = cli("predict", "new.json", "data.csv").frame["expected_gain"].to_numpy()
    assert overridden == pytest.approx(refitted, abs=1e-4)


@pytest.mark.parametrize("gamma", ["3", "postage / 2", "1 + margin / 100"])
@pytest.mark.parametrize("method", ["regression", "two-stage", "surrogate"])
def test_reasons_add_up_under_a_new_gamma(cli, shared_fit, folder, method, gamma):
    case = COST_CASES["gift, own postage"]
    training = saved(world(case, 600, 0), folder / "new-gamma.csv")
    shared_fit(training, *case.flags, *FEATURES, "--method", method, *LINEAR, name="data.model.json")
    scored = cli("predict", "data.model.json", training, "--gamma", gamma, "--reasons", "9").frame
    base = scored.select(col("decision_score") - pl.sum_horizontal(col("^reason_._effect$"))).to_series().to_numpy()
    assert np.ptp(base) < 1e-4
    if method != "surrogate":  # Its base is a score, and under a new gamma it is in money.
        assert base[0] == pytest.approx(cli("explain", "data.model.json", "--json").json["base_score"], abs=1e-4)


def test_an_old_surrogate_says_that_its_money_is_off(cli):
    old = cli("predict", FORMAT_1 / "loans-boost-logistic.json", FORMAT_1 / "loans.csv")
    assert says(old.err, "Warning ... 0.1.0 ... again")
    assert "0.1.0" not in cli("predict", FORMAT_1 / "donors-linear-hinge.json", FORMAT_1 / "donors.csv").err


def test_an_old_average_gives_a_probability_that_fits_its_gain(cli):
    path = FORMAT_1 / "loans-average.json"
    assert json.loads(path.read_text())["costs"]["matrix"] == ["0", "lost_margin", "0.75 * credit_line", "0"]
    scored = cli("predict", path, FORMAT_1 / "loans.csv").frame
    implied = col("probability") * 0.75 * col("credit_line") - (1 - col("probability")) * col("lost_margin")
    assert scored.select(implied).to_series().to_numpy() == pytest.approx(scored["expected_gain"].to_numpy())


def test_one_row_with_a_blank_price_scores_as_it_does_among_others(cli):
    cli("fit", saved(rows_of("lending")), *COST_CASES["lending"].flags, *FEATURES, *QUICK)
    rows = rows_of("lending", 40).with_columns(margin=pl.when(pl.int_range(40) > 0).then("margin"))
    alone, among = (
        cli("predict", "data.model.json", saved(each)).frame["expected_gain"][0] for each in (rows[:1], rows)
    )
    assert alone == among


def test_a_fixed_rate_on_a_loss_that_is_learned_is_watched(cli):
    rows = rows_of("lending").with_columns(rate=0.6)
    costs = ["--label", "event", "--fp-cost", "margin", "--fn-cost", "rate * loss", "--ignore", "loss"]
    cli("fit", saved(rows), *costs, *FEATURES, "--method", "two-stage", *LINEAR)
    assert says(
        cli("predict", "data.model.json", saved(rows.with_columns(rate=0.05)), code=4).error, "'rate' ... 0.05 ... 0.6"
    )
    assert says(cli("predict", "data.model.json", saved(rows.drop("rate")), "--strict").err, "no column 'rate' ... 0.6")


@pytest.mark.parametrize(("method", "is_followed"), [("surrogate", False), ("regression", False), ("two-stage", True)])
def test_one_cost_that_moves_against_the_other(cli, method, is_followed):
    cli("fit", saved(rows_of("lending", 4_000)), *COST_CASES["lending"].flags, *FEATURES, "--method", method, *LINEAR)
    fresh = rows_of("lending", 4_000, 1)

    def stops(rows):
        result = cli("predict", "data.model.json", saved(rows), code=None)
        return result.code == 4 and says(result.error, "'margin' ... unlike")

    largest = fresh.sort("size").tail(1_000)
    assert not any(map(stops, [fresh, largest, fresh[:3], fresh.with_columns(col("margin", "size") * 1.5)]))
    for factor in (0.4, 2.5):
        assert stops(fresh.with_columns(col("margin") * factor)) != is_followed


def test_a_narrow_cost_that_doubles_stops_the_run_and_a_choice_of_rows_does_not(cli):
    rows = rows_of("lending", 3_000).with_columns(fee=100 + pl.int_range(3_000) % 20)
    cli("fit", saved(rows), "--label", "event", "--fp-cost", "fee", "--fn-cost", "size", *FEATURES, *QUICK)
    for part in (rows.sort("size").head(20), rows.sort("size").tail(20), rows.filter(fee=119)):
        cli("predict", "data.model.json", saved(part))
    dearer = rows.with_columns(col("fee") * 1.5)
    assert "'fee'" in cli("predict", "data.model.json", saved(dearer), code=4).error
    with pytest.warns(edcli.EdcliWarning, match="unlike those of training"):
        assert scores("data.model.json", dearer[:1]) == scores("data.model.json", dearer)[0]


def test_the_automatic_choice_can_follow_a_cost_that_never_varied(cli):
    rows = rows_of("lending").with_columns(share=0.6)
    cli(
        "fit",
        saved(rows),
        "--label",
        "event",
        "--fp-cost",
        "margin",
        "--fn-cost",
        "share * size",
        *FEATURES,
        "--learner",
        "linear",
    )
    scored = cli("predict", "data.model.json", saved(rows.with_columns(share=0.2))).frame
    by_hand = scored.select(col("probability") * 0.2 * col("size") - (1 - col("probability")) * col("margin"))
    assert scored["expected_gain"].to_numpy() == pytest.approx(by_hand.to_series().to_numpy())


def test_a_changed_cost_gives_null_in_sql_and_does_not_stop_a_baseline(cli):
    rows, costs = rows_of("gift").with_columns(postage=8), ["--value", "gift", "--gamma", "postage", *FEATURES]
    cli("fit", saved(rows), *costs, *QUICK, "-o", "old.json")
    dearer = saved(rows.with_columns(postage=8 + pl.int_range(1_500) % 2))
    query = cli("export", "old.json", "--sql", "duckdb", "--table", f"`{dearer}`").out
    assert duckdb.sql(query).select("decision").fetchnumpy()["decision"].mask.tolist() == [False, True] * 750
    cli("fit", dearer, *costs, *QUICK, "-o", "new.json")
    cli("evaluate", "old.json", dearer, code=4)
    assert says(cli("evaluate", "new.json", dearer, "--against", "old.json").err, "'postage' ... judged as it decides")


def test_an_old_model_ranks_rows_as_it_did(cli):
    """Gains that the costs rule out are corrected, but the order is still that of the scores."""
    document = json.loads((FORMAT_1 / "donors-linear-regression.json").read_text())
    costs = {"form": "matrix", "gamma": None, "matrix": ["0", "1", "age / 1000", "0"], "positive": "1", "negative": "0"}
    document["costs"] |= costs
    model = resealed(document)
    data = saved(pl.read_csv(FORMAT_1 / "donors.csv").drop_nulls("age"))
    free, top = (cli("predict", model, data, *limit).frame for limit in ([], ["--top", "3"]))
    by_score, by_gain = (free[name].rank(descending=True) <= 3 for name in ("decision_score", "expected_gain"))
    assert (top["decision"] == by_score.cast(int)).all() and (by_score != by_gain).any()


def test_a_tiny_score_does_not_depend_on_a_settled_row_beside_it():
    nothing = AmountRange(0, 0, 0)
    scorer = Surrogate(
        None, GainMap(np.array([-1.0, 1.0]), np.array([-1.0, 1.0])), None, PossibleGains(nothing, nothing, 0.5)
    )

    def first_score(false_positive_costs):
        zeros = np.zeros(2)
        prices = CostMatrix(tp=zeros, fp=np.array(false_positive_costs), fn=zeros + 5, tn=zeros)
        return scorer.valued(np.array([1e-12, -0.5]), prices).score[0]

    assert first_score([1.0, 1.0]) == first_score([1.0, -1.0]) > 0
