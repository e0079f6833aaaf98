"""`fit --score`: a bought score, turned into money."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import edcli
from edcli.arrays import logistic
from tests.support import saved, says

LENDING = ["--label", "bad", "--fp-cost", "margin", "--fn-cost", "0.75 * line"]


def applicants(rows, seed):
    rng = np.random.default_rng(seed)
    risk, line = rng.normal(size=rows), rng.lognormal(8, 0.9, rows).round()
    chance, margin = logistic(risk - 1.8), (line * rng.uniform(0.05, 0.3, rows)).round(2)
    scores = {"points": (650 - 50 * risk).round(), "chance": chance, "grade": np.where(risk > 0, "B", "A")}
    return pl.DataFrame(scores | {"line": line, "margin": margin, "bad": rng.random(rows) < chance})


@pytest.mark.parametrize("score", ["points", "chance"])
def test_a_score_earns_as_much_as_under_platt_scaling(cli, score):
    rows, later = applicants(500, 0), applicants(5_000, 1)
    result = cli("fit", saved(rows), *LENDING, "--score", score, "-o", "m.json", "--json")
    assert [feature["name"] for feature in result.json["features"]] == [score]

    def gain_at(probability):
        return (probability * 0.75 * later["line"] - (1 - probability) * later["margin"]).to_numpy()

    platt = LogisticRegression(C=np.inf).fit(rows.select("points") - 650, rows["bad"])
    by_platt = gain_at(pl.Series(platt.predict_proba(later.select("points") - 650)[:, 1])) > 0
    decided = edcli.load("m.json").decide(later)
    assert decided["decision"].to_numpy() @ gain_at(later["chance"]) > 0.97 * by_platt @ gain_at(later["chance"])
    in_order = decided["probability"].gather(later[score].arg_sort())
    assert in_order.is_sorted(descending=score == "points")


@pytest.mark.parametrize("learner", ["linear", "boost"])
def test_the_gain_never_turns_though_the_amounts_run_against_the_score(learner):
    rng = np.random.default_rng(0)
    score = rng.normal(size=1_500)
    gift = (rng.random(1_500) < logistic(score - 1)) * np.exp(2 - 1.5 * score)
    model = edcli.fit(pl.DataFrame({"score": score, "gift": gift}), score="score", gamma=2, learner=learner)
    assert model.predict(pl.DataFrame({"score": np.linspace(-3, 3, 200)}))["expected_gain"].diff().min() >= -1e-12


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--score", "grade"], "holds categories"),
        (["--score", "bad"], "--score 'bad': it is an outcome"),
        (["--score", "points", "--features", "line"], "takes no --features"),
        (["--score", "points", "--method", "surrogate"], "takes no --method surrogate"),
    ],
)
def test_what_is_no_score_is_refused(cli, flags, complaint):
    assert says(cli("fit", saved(applicants(300, 0)), *LENDING, *flags, code=2).error, complaint)


def test_a_code_for_no_score_has_to_be_named(cli):
    rows = applicants(500, 0).with_columns(points=pl.when(pl.int_range(500) < 30).then(9999).otherwise("points"))
    flags = "fit", saved(rows), *LENDING, "--score", "points", "--learner", "linear"
    assert says(cli(*flags, code=2).error, "--missing 9999")
    assert says(cli(*flags, "--missing", 9999).err, "A higher 'points' means a lower chance")


@pytest.mark.parametrize("code", [0, 999])
def test_a_code_may_lie_nearer_than_the_scores_span(cli, code):
    rows = applicants(1_000, 0).with_columns(points=(2 * pl.col("points") - 700).clip(300, 850))
    flags, has_score = [*LENDING, "--score", "points", "--learner", "linear"], pl.int_range(1_000) >= 30
    coded = rows.with_columns(pl.when(has_score).then("points").otherwise(code))
    error = cli("fit", saved(coded), *flags, code=2).error
    assert says(error, f"have {code}, ... blank") and ("--missing" in error) == bool(code)
    cli("fit", saved(rows.with_columns(pl.when(has_score).then("points"))), *flags)
