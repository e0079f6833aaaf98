"""`--learner rules`: the search against brute force, and the printed rule against the model."""

import itertools
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import edcli
from edcli.features.kinds import CategoryFeature, NumberFeature
from edcli.training import tree_search
from tests.databases import in_duckdb, in_sqlite
from tests.support import CAMPAIGN, LOAN_COSTS, ORDERS, saved, says, simulated

col = pl.col
RULES = ["--learner", "rules", "--cv", "2", "-o", "m.json"]
pytestmark = pytest.mark.usefixtures("few_trees")


def earned(fork, matrix, gain):
    if fork is None:
        return max(0, *gain.sum(axis=1))
    is_yes = fork.question.answers(matrix)
    return sum(earned(then, matrix[:, side], gain[:, side]) for then, side in ((fork.yes, is_yes), (fork.no, ~is_yes)))


def most_by_brute_force(tests, gain, depth):
    best = max(0, *gain.sum(axis=1))
    for is_yes in tests if depth else ():
        best = max(
            best, sum(most_by_brute_force(tests[:, side], gain[:, side], depth - 1) for side in (is_yes, ~is_yes))
        )
    return best


@pytest.mark.parametrize(("depth", "actions", "seed"), list(itertools.product([1, 2, 3], [1, 3], [0, 1])))
def test_the_search_finds_the_best_tree(monkeypatch, depth, actions, seed):
    for name in ("_QUESTION_PENALTY", "_LEAST_SHARE", "_LEAST_ROWS"):
        monkeypatch.setattr(tree_search, name, 1e-12)
    rng = np.random.default_rng(seed)
    matrix = np.array([rng.integers(3, size=90), rng.choice([0, 5, np.nan], 90), rng.integers(2, 5, 90)], np.float32)
    gain, weight = rng.normal(size=(actions, 90)), rng.integers(1, 4, 90)
    features = NumberFeature("a"), NumberFeature("b"), CategoryFeature("c", levels=("x", "y", "z"))
    a, b, c = matrix
    tests = np.array([a < 1, a < 2, b < 5, b >= 5, np.isnan(b), c == 2, c == 3, c == 4])
    found = tree_search.best_tree(features, matrix, gain, weight, depth)
    assert earned(found, matrix, gain * weight) == pytest.approx(most_by_brute_force(tests, gain * weight, depth))


def planted(rows=1_500, seed=0):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "Sum owed": pl.Series(rng.integers(0, 3_000, rows)).scatter(np.flatnonzero(rng.random(rows) < 0.15), None),
            "region": rng.choice(["north", "o'hare", 'the "deep" south\'s', "Zürich", ""], rows),
            "joined": [datetime(2022, 1, 1) + timedelta(minutes=int(each)) for each in rng.integers(10**6, size=rows)],
            "member": rng.choice(["yes", "no"], rows),
            "noise": rng.normal(size=rows).round(2),
        }
    )
    return frame, rng.normal(size=rows)


CONDITIONS = {
    "number": (col("Sum owed") >= 2_000).fill_null(False),
    "number or blank": (col("Sum owed") >= 2_000).fill_null(True),
    "blank": col("Sum owed").is_null(),
    "levels": col("region").is_in(["o'hare", 'the "deep" south\'s']),
    "blank level": col("region").is_in(["", "Zürich"]),
    "date and flag": (col("joined") >= datetime(2023, 1, 1)) & (col("member") == "no"),
    "either but not both": (col("noise") >= 0) != (col("member") == "yes"),
}


def awkward_rows():
    """New rows, with some just beside the cuts, and some with levels and blanks that training never had."""
    frame, _ = planted(200, seed=1)
    row = pl.int_range(200)
    return frame.with_columns(
        pl.when(row < 20).then(1_999.99999).otherwise("Sum owed").alias("Sum owed"),
        region=pl.when(row % 9 == 0)
        .then(pl.lit("abroad"))
        .when(row % 9 == 1)
        .then(pl.lit("na."))
        .otherwise(col("region").str.to_uppercase() + " "),
        joined=pl.when(row % 7 == 0).then(datetime(2022, 12, 31, 23, 59, 59)).when(row % 7 > 1).then("joined"),
        member=pl.when(row % 5 > 0).then(col("member").replace({"no": "FALSE"})),
        noise=pl.when(row % 11 > 0).then("noise"),
    )


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_planted_rule_is_found_and_every_form_of_it_decides_alike(cli, monkeypatch, name):
    monkeypatch.setattr("edcli.models.boost._MOST_ROUNDS", 40)
    frame, noise = planted()
    should_act = frame.select(CONDITIONS[name]).to_series()
    training = saved(frame.with_columns(value=2 * should_act.cast(int) - 1 + 0.7 * noise))
    result = cli("fit", training, "--known", "noise", *RULES, "--json").json
    assert (cli("predict", "m.json", training).frame["decision"] == should_act.cast(int)).mean() > 0.98
    assert result["depth"] == (2 if name in ("date and flag", "either but not both") else 1)
    assert sum(branch["rows"] for branch in result["branches"]) == len(frame)

    rows = awkward_rows()
    decided = edcli.load("m.json").predict(rows)
    [rule] = cli("explain", "m.json", "--json").json["rules"]
    powers = rows.with_columns(value=np.random.default_rng(0).normal(size=200))  # No two sets of rows earn the same.
    compared = cli("evaluate", "m.json", saved(powers), "--baseline", f"typed:{rule['when']}", "--json")
    assert compared.policy("typed")["profit"] == compared.policy()["profit"] != 0
    for dialect, run in (("duckdb", in_duckdb), ("sqlite", in_sqlite)):
        query = cli("export", "m.json", "--sql", dialect).out
        assert len(query) < 2_500 and "    WHEN " in query
        assert run(query, rows)["expected_gain"].to_list() == decided["expected_gain"].to_list()


def test_the_printed_gains_are_the_scores_and_the_reasons_add_up(cli, shared_fit, loans):
    shared_fit(loans, *LOAN_COSTS, *RULES[:4], "--depth", "2", name="m.json")
    explained, scored = cli("explain", "m.json", "--json").json, cli("predict", "m.json", loans, "--reasons", "3").frame
    by_gain = {branch["gains"]["act"]: branch["rows"] for branch in explained["branches"]}
    assert dict(scored["expected_gain"].value_counts().iter_rows()) == by_gain
    assert all(f"{gain:g}" in cli("explain", "m.json").out for gain in by_gain)
    assert scored["reason_3"].is_null().all()
    effects = scored.select(pl.sum_horizontal("reason_1_effect", "reason_2_effect")).to_series()
    assert (effects + explained["base_score"]).to_numpy() == pytest.approx(scored["decision_score"].to_numpy())


def test_a_limit_does_not_follow_the_order_of_the_file(cli, shared_fit, loans):
    shared_fit(loans, *LOAN_COSTS, *RULES[:4], "--depth", "2", name="m.json")
    frame = pl.read_csv(loans)
    picked = [
        set(cli("predict", "m.json", saved(rows), "--top", "15", "--selected").frame["loan_id"])
        for rows in (frame.sort("default"), frame.sort("default", descending=True))
    ]
    assert picked[0] == picked[1] and len(picked[0]) == 15
    best = cli("predict", "m.json", loans, "--top", "1", "--selected").frame.select(frame.columns)
    twins = saved(pl.concat([best] * 200).with_row_index())
    picked = cli("predict", "m.json", twins, "--top", "50", "--selected").frame["index"]
    assert 70 < picked.mean() < 130
    Path("spaced.csv").write_text("Loans\n" + Path(twins).read_text().replace("\n", "\n\n"))
    pl.read_csv(twins).write_parquet("twins.parquet")
    for path in ("spaced.csv", "twins.parquet"):
        assert cli("predict", "m.json", path, "--top", "50", "--selected").frame["index"].equals(picked)


def test_a_rule_stops_at_costs_that_it_cannot_follow(cli, shared_fit, loans):
    shared_fit(loans, *LOAN_COSTS, *RULES[:4], "--depth", "2", name="m.json")
    assert "cannot tell how often" in cli("predict", "m.json", loans, "--fn-cost", "credit_line", code=2).error
    for changed in (col("lost_margin") * 5, col("credit_line") * 0):
        rows = saved(pl.read_csv(loans).with_columns(changed))
        assert "unlike those of training" in cli("predict", "m.json", rows, code=4).error


def test_fit_says_what_the_rule_gives_up(cli, donors, blank_plots):
    automatic = cli("fit", donors, "--gamma", "0.32", "--cv", "2", "--json").policy()["profit"]
    result = cli("fit", donors, "--gamma", "0.32", *RULES, "--json", "--report", "r.html")
    assert result.json["automatic_choice"]["profit"] == pytest.approx(automatic)
    assert result.json["automatic_choice"]["lead"] == pytest.approx(result.policy()["profit"] - automatic)
    assert (
        says(Path("r.html").read_text(), "Against the automatic choice") and "otherwise" in Path("r.html").read_text()
    )


def test_noise_earns_nothing_out_of_fold(cli):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(600, 13)).round(2))
    low, high = cli("fit", saved(frame), *RULES, "--depth", "4", "--json").policy()["profit_interval"]
    assert low <= 0 <= high


@pytest.mark.parametrize("kind", ["actions", "experiment", "log"])
def test_each_action_has_a_rule_that_baseline_takes(cli, kind):
    data, flags = {
        "actions": (
            simulated("donors", 1_500),
            ["--value", "amount", "--gamma", "letter:0.68", "--value", "email:0.3 * amount", "--gamma", "email:0.1"],
        ),
        "experiment": (simulated("campaign", 3_000), CAMPAIGN),
        "log": (simulated("orders", 3_000), [*ORDERS, "--as-of", "2025-07-01"]),
    }[kind]
    rules = cli("fit", saved(data), *flags, *RULES, "--depth", "2", "--json").json["rules"]
    baselines = [word for rule in rules for word in ("--baseline", f"{rule['action']}:{rule['when']}")]
    result = cli("evaluate", "m.json", "data.csv", *baselines, "--json")
    for key in ("acted", "profit"):
        assert sum(result.policy(rule["action"])[key] for rule in rules) == pytest.approx(result.policy()[key])
    assert result.policy()["acted"] > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--depth", "2"], "--depth is for --learner rules"),
        (["--learner", "rules", "--depth", "5"], "--depth"),
        (["--learner", "rules", "--loss", "hinge"], "takes no --loss"),
        (["--learner", "rules", "--score", "age"], "--features"),
        (["--learner", "rules", "--increasing", "age"], "a rule cannot be held"),
    ],
)
def test_flags_that_a_rule_cannot_honour(cli, donors, flags, cause):
    assert cause in cli("fit", donors, *flags, code=2).error
