from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

import edcli
from tests.support import QUICK, saved, some_of

pytestmark = pytest.mark.filterwarnings("ignore:The data has drifted")
col = pl.col
LOANS = ["--label", "bad", "--fp-cost", "1", "--fn-cost", "5", "--cv", "2", "-o", "m.json"]
LEARNERS = ["linear", "boost", "kernel", "scorecard"]


def loans(risks, shares, rows=2_400):
    rng = np.random.default_rng(0)
    level = rng.choice(len(risks), rows, p=np.divide(shares, sum(shares)))
    bad = (rng.random(rows) < np.take(risks, level)).astype(int)
    return pl.DataFrame({"channel": [f"c{each}" for each in level], "x": rng.integers(3, size=rows), "bad": bad})


def risks_of(*levels):
    rows = pl.DataFrame({"channel": levels}, {"channel": pl.String}).join(pl.DataFrame({"x": range(3)}), how="cross")
    return edcli.load("m.json").decide(rows)["probability"].to_numpy().reshape(-1, 3).mean(axis=1)


@pytest.mark.parametrize("learner", some_of(LEARNERS, one_in=2))
@pytest.mark.parametrize(
    ("risks", "shares"),
    [
        ([0.3, 0.01], [95, 5]),
        ([0.6, 0.02], [50, 50]),
        ([0.5, 0.3, 0.02, 0.02, *[0] * 20], [50, 30, 8, 8, *[0.15] * 20]),
    ],
    ids=["one small", "halves", "some rare"],
)
def test_an_unseen_or_blank_level_scores_as_the_average_one(cli, learner, risks, shares):
    rows = loans(risks, shares)
    cli("fit", saved(rows), *LOANS, "--learner", learner, "--method", "two-stage")
    assert risks_of("new", None) == pytest.approx([rows["bad"].mean()] * 2, abs=0.03)
    new = saved("channel,x\nnew,0\n,1\nc0,2\n", "new.csv")
    scored = cli("predict", "m.json", new, "--reasons", "9").frame
    base = cli("explain", "m.json", "--json").json["base_score"]
    assert base + scored.select("^reason_._effect$").to_numpy().sum(axis=1) == pytest.approx(scored["decision_score"])
    if learner != "kernel":
        in_sql = duckdb.sql(cli("export", "m.json", "--sql", "duckdb", "--table", f"`{new}`").out).fetchnumpy()
        assert in_sql["probability"] == pytest.approx(scored["probability"].to_numpy())


@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared"])
def test_a_surrogate_treats_an_unseen_level_as_most_rows(cli, loss):
    cli("fit", saved(loans([0.3, 0.01], [95, 5])), *LOANS, "--loss", loss)
    assert cli("predict", "m.json", saved("channel,x\nnew,1\n,1\nc1,1\n")).frame["decision"].to_list() == [1, 1, 0]


@pytest.mark.parametrize("learner", LEARNERS)
def test_where_rare_levels_are_usual_they_stand_for_a_new_one_but_not_for_a_blank(cli, learner):
    rows = loans([0.1, *[0.7] * 500], [1_500, *[1] * 500])
    cli("fit", saved(rows), *LOANS, "--learner", learner, "--method", "two-stage")
    assert risks_of("new", None) == pytest.approx([0.7, rows["bad"].mean()], abs=0.07)


def test_blanks_that_training_had_keep_their_own_risk(cli):
    rows = loans([0.1, 0.8], [95, 5]).with_columns(col("channel").replace("c1", None))
    cli("fit", saved(rows), *LOANS, "--learner", "linear", "--method", "two-stage")
    assert risks_of("new", None) == pytest.approx([rows["bad"].mean(), 0.8], abs=0.08)


def test_a_rare_level_is_named_nowhere(cli, blank_plots):
    names = pl.format("person{}@example.org", pl.int_range(2_400) // 3)
    rows = loans([0.3, 0.1], [1, 1]).with_columns(
        channel=pl.when(pl.int_range(2_400) < 900).then(names).otherwise("channel")
    )
    fitted = cli("fit", saved(rows), *LOANS, "--weight", "20 - 19 * bad", "--learner", "linear", "--report", "r.html")
    query, explained = cli("export", "m.json", "--sql", "sqlite").out, cli("explain", "m.json", "--json").out
    texts = [Path("m.json").read_text(), query, Path("r.html").read_text(), explained, fitted.out + fitted.err]
    assert not any("example.org" in text for text in texts) and all("c1" in text for text in texts[:2])


def test_a_row_that_stands_for_many_is_not_rare(cli):
    rows = saved(
        "channel,bad,n\n"
        + "".join(f"c{level},{bad},{50 + 40 * (level == bad)}\n" for level in range(4) for bad in (0, 1))
    )
    cli("fit", rows, "--label", "bad", "--weight", "n", *QUICK)
    assert cli("predict", "data.model.json", saved("channel\nc0\nc1\n")).frame["decision"].to_list() == [0, 1]
