from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.support import QUICK, saved, says

col, ROWS = pl.col, 2_000
LOANS = ["--label", "bad", "--fp-cost", "100", "--fn-cost", "600", "--loss", "logistic", "--lambda", "0.001", "--json"]
is_bad, draw = col("bad") == 1, pl.lit(pl.Series(np.random.default_rng(5).random(ROWS)))


def loans(rows=ROWS, strength=1):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    bad = (rng.logistic(size=rows) < strength * (x - 1)).astype(int)
    return pl.DataFrame({"x": x, "owed": rng.lognormal(6, 1, rows).round(), "bad": bad})


def features(result):
    return {feature["name"] for feature in result.json["features"]}


@pytest.mark.parametrize(
    "leak",
    [
        col("bad") * (1 + 8 * draw).floor(),
        pl.when(is_bad).then(pl.date(2025, 1, 1) + pl.duration(days=(300 * draw).cast(int))),
        pl.when(is_bad).then(pl.lit("written off")).when(draw > 0.5).then(pl.lit("paid")).otherwise(pl.lit("open")),
        (is_bad ^ (draw < 0.03)).cast(int),
        (is_bad | (draw < 0.15)).cast(int),
        (is_bad & (draw < 0.7)).cast(int),
    ],
    ids=["count", "date", "status", "noisy", "marks others too", "marks most"],
)
def test_a_leak_is_left_out_unless_it_is_known(cli, leak):
    honest = cli("fit", saved(loans()), *LOANS)
    result = cli("fit", saved(loans().with_columns(later=leak)), *LOANS)
    assert result.policy() == honest.policy() and says(result.warnings[0], "'later' ... left out ... --known 'later'")
    cli("predict", "data.model.json", saved(loans(), "new.csv"))
    vouched = cli("fit", "data.csv", *LOANS, "--known", "later", "--strict")
    claimed = float(result.warnings[0].split("profit of about ")[1].split()[0].replace(",", ""))
    assert "later" in features(vouched) and claimed == pytest.approx(vouched.policy()["profit"], rel=0.03)


def test_a_leak_with_nothing_beside_it_stops_the_fit(cli):
    result = cli("fit", saved(loans().select("bad", later="bad")), *LOANS, code=2)
    assert says(result.error, "'later' ... --known") and not Path("data.model.json").exists()


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ({"later": col("owed") + col("bad")}, ["--cv", "0"]),
        ({"later": col("owed") * pl.when(is_bad).then(0.5 + draw / 2.1).otherwise(1)}, ["--cv", "0"]),
        (
            {"owed": is_bad | (draw < 0.4), "later": is_bad | (draw > 0.6)},
            ["--learner", "boost"],
        ),
    ],
    ids=["sum", "order", "both"],
)
def test_columns_that_leak_together_stop_the_fit(cli, columns, flags):
    command = ["fit", saved(loans().with_columns(**columns)), *LOANS[:6], "--method", "two-stage", *flags, "--json"]
    error = cli(*command, code=2).error
    assert "'owed'" in error and "'later'" in error and "'x'" not in error and not Path("data.model.json").exists()
    assert "later" in features(cli(*command, "--known", "owed,later"))


def test_the_unknown_one_of_two_is_left_out(cli):
    rows = loans().with_columns(gift=(20 * draw * col("bad")).round(2)).drop("bad")
    command = [
        "fit",
        saved(rows.with_columns(total=col("owed") + col("gift"))),
        "--value",
        "gift",
        "--gamma",
        "2",
        *QUICK,
    ]
    assert features(cli(*command, "--known", "owed", "--json")) == {"x", "owed"}


def test_strong_features_and_tiny_tables_are_no_leaks(cli):
    assert "x" in features(cli("fit", saved(loans(strength=7)), *LOANS, "--strict"))
    assert "x" in features(cli("fit", saved(loans(14).with_columns(bad=col("x") > 0)), *LOANS))


def test_a_column_of_a_cost_counts_as_known(cli):
    rows = loans().with_columns(postage=0.5 + 9 * (draw > 0.5), far=draw > 0.5, gift=4 + col("x").tanh())
    assert "far" in features(
        cli("fit", saved(rows), "--value", "gift", "--gamma", "postage", "--loss", "hinge", "--json", "--strict")
    )
    result = cli(
        "fit",
        saved(loans().with_columns(loss=col("bad") * col("owed"), calls="bad")),
        *LOANS[:4],
        "--fn-cost",
        "loss",
        *LOANS[6:],
    )
    assert features(result) == {"x", "owed", "loss"} and says(
        result.warnings[0], "'loss' ... in a cost ... --ignore 'loss'"
    )


def test_an_easy_task_that_many_columns_share_is_no_leak(cli):
    rng = np.random.default_rng(0)
    bad = rng.integers(2, size=1_000)
    cli(
        "fit",
        saved(pl.DataFrame(rng.normal(size=(1_000, 20)) + 1.5 * bad[:, None]).with_columns(bad=bad)),
        *LOANS,
        "--strict",
    )
