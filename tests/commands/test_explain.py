"""Each column's effect, and the reasons that support a decision."""

import numpy as np
import polars as pl
import pytest

from tests.support import LOAN_COSTS, QUICK, linear_frame, saved, simulated

col = pl.col
FRESH = simulated("loans", 400, seed=1)
REFER = ["--fp-cost", "refer:150", "--tp-cost", "refer:150 + 0.2 * credit_line", "--fp-cost", "refuse:lost_margin"]


@pytest.mark.parametrize(
    ("scenario", "flags"),
    [
        ("loans", [*LOAN_COSTS, "--learner", "boost", "--method", "two-stage"]),
        ("loans", ["--label", "default", "--fn-cost", "0.75 * credit_line", *REFER, "--learner", "linear"]),
        ("donors", ["--gamma", "0.2 + 0.2 * (channel == 'web')", "--loss", "logistic"]),
    ],
)
def test_an_effect_is_what_predict_says_of_that_row(cli, scenario, flags):
    training = simulated(scenario, 1_500)
    cli("fit", saved(training), *flags, "--cv", "2", "-o", "m.json")
    effects = {each["name"]: each["effect"] for each in cli("explain", "m.json", "--json").json["features"]}
    typical = {name: next(point["value"] for point in points if point["typical"]) for name, points in effects.items()}
    moved = [(typical | {name: point["value"]}, point) for name, points in effects.items() for point in points]
    decided = cli("predict", "m.json", saved(pl.DataFrame([row for row, _ in moved]))).frame
    for row, (_, point) in zip(decided.iter_rows(named=True), moved, strict=True):
        assert (row["expected_gain"], row.get("probability")) == pytest.approx(
            (point["expected_gain"], point["probability"])
        )
    for name, value in typical.items():
        if training[name].dtype.is_numeric():
            assert training[name].quantile(0.45) <= value <= training[name].quantile(0.55)
        assert 2 <= len(effects[name]) <= 13
    assert "typical row" in cli("explain", "m.json").out


def test_whole_numbers_are_shown_as_they_occur(cli):
    rng = np.random.default_rng(0)
    quantity = np.where(rng.random(900) < 0.6, 1, rng.integers(50, 900, 900))
    frame = pl.DataFrame({"term": rng.choice([12, 36, 60], 900), "quantity": quantity, "bad": rng.integers(0, 2, 900)})
    cli("fit", saved(frame), "--label", "bad", *QUICK, "-o", "m.json")
    effects = {each["name"]: each["effect"] for each in cli("explain", "m.json", "--json").json["features"]}
    assert [point["value"] for point in effects["term"]] == [12, 36, 60]
    assert [point["value"] for point in effects["quantity"] if point["typical"]] == [1]


def reasons_of(frame, count):
    return [
        [(row[f"reason_{rank}"], row[f"reason_{rank}_effect"]) for rank in range(1, count + 1) if row[f"reason_{rank}"]]
        for row in frame.iter_rows(named=True)
    ]


@pytest.mark.parametrize(
    "flags", [[], ["--top", "20"], ["--top", "20", "--sort"], ["--budget", "3000"], ["--tp-cost", "fee"]]
)
def test_supporting_reasons_are_those_that_push_toward_the_decision(cli, loans, flags):
    costs = [
        "--label",
        "default",
        "--fp-cost",
        "600",
        "--fn-cost",
        "5000",
        "--method",
        "two-stage",
        "--learner",
        "linear",
    ]
    cli("fit", loans, *costs, "--cv", "0", "-o", "m.json")
    data = saved(FRESH.with_columns(fee=col("credit_line") / 3))
    every = cli("predict", "m.json", data, "--reasons", "9", *flags).frame
    found = cli("predict", "m.json", data, "--reasons", "3", "--supporting", *flags).frame
    count = sum(name.endswith("_effect") for name in every.columns)
    expected = [
        [(name, effect) for name, effect in reasons if name != "fee" and effect and (effect > 0) == decision][:3]
        for reasons, decision in zip(reasons_of(every, count), every["decision"], strict=True)
    ]
    assert reasons_of(found, 3) == expected and found[:, :15].equals(every[:, :15])
    leading = [[name for name, _ in reasons[:3]] for reasons in reasons_of(every, count)]
    assert leading != [[name for name, _ in reasons] for reasons in expected]


def test_a_price_that_is_not_on_the_card_is_no_supporting_reason(cli, loans):
    flags = ["--label", "default", "--fn-cost", "0.75 * credit_line", *REFER, "--learner", "scorecard", "--cv", "0"]
    cli("fit", loans, *flags, "-o", "m.json")
    on_card = {line["feature"] for line in cli("explain", "m.json", "--json").json["scorecard"]["bins"]}
    found = cli("predict", "m.json", saved(FRESH), "--reasons", "8", "--supporting", "--budget", "9000").frame
    reasons = reasons_of(found, 8)
    assert {name for row in reasons for name, _ in row} == on_card and "lost_margin" not in on_card
    assert all(
        (effect > 0) == decision for row, decision in zip(reasons, found["decision"], strict=True) for _, effect in row
    )
    assert "--reasons" in cli("predict", "m.json", "data.csv", "--supporting", code=2).error


def test_a_column_with_its_best_points_is_no_reason_to_refuse_whatever_its_price(cli):
    rng = np.random.default_rng(0)
    line, x = rng.integers(10, 100, 3_000), rng.normal(size=3_000)
    frame = pl.DataFrame({"line": line, "x": x, "bad": rng.logistic(size=3_000) < x - 1 - 0.7 * (line >= 40)})
    cli(
        "fit",
        saved(frame),
        "--label",
        "bad",
        "--fn-cost",
        "line",
        "--fp-cost",
        "10",
        "--learner",
        "scorecard",
        "--cv",
        "0",
    )
    bins = [
        each
        for each in cli("explain", "data.model.json", "--json").json["scorecard"]["bins"]
        if each["feature"] == "line"
    ]
    best_from = max(bins, key=lambda each: each["points"])["from"]
    flags = [
        "predict",
        "data.model.json",
        saved(frame.filter(col("line") >= best_from)),
        "--selected",
        "--reasons",
        "2",
    ]
    assert "line" in cli(*flags).frame["reason_1"]
    assert {name for row in reasons_of(cli(*flags, "--supporting").frame, 2) for name, _ in row} == {"x"}


@pytest.mark.parametrize(
    ("effect", "direction"),
    [
        (col("x0"), "higher favours acting"),
        (-col("x0").clip(0), "lower favours acting"),
        ((col("x0") + 0.7).abs() - 1, "mixed"),
        (pl.when(col("x0") > 1.5).then(-1).otherwise("x0"), "mixed"),
    ],
)
def test_a_direction_holds_over_the_whole_range(cli, effect, direction):
    rows = linear_frame(3_000).select("x0", value=effect + 0.1 * col("x1") + 0.2)
    cli("fit", saved(rows), "--learner", "boost", "--method", "regression", "--cv", "0")
    assert cli("explain", "data.model.json", "--json").json["features"][0]["direction"] == direction


@pytest.mark.parametrize(
    "flags",
    [["--loss", "hinge"], ["--learner", "boost", "--loss", "logistic"], ["--kernel", "rbf", "--loss", "squared"]],
)
def test_explain_finds_what_the_simulation_put_in(cli, flags):
    cli("fit", saved(simulated("gaussian", 2_000)), "--gamma", "0.32", *flags, "--cv", "0")
    features = cli("explain", "data.model.json", "--json").json["features"]
    assert [feature["name"] for feature in features] == ["x1", "x2", "x3", "x4"]
    assert [feature["direction"].split()[0] for feature in features[:3]] == ["higher", "lower", "higher"]
    assert "costs 0.32" in cli("explain", "data.model.json").out
