"""Figures that would mislead come with a warning, and sound data gets none."""

import re

import numpy as np
import polars as pl
import pytest

from edcli.costs.spec import NO_ACTION
from edcli.evaluation.assessment import verdict_on
from tests.support import LOAN_COSTS, QUICK, SAMPLES, linear_frame, regret_table, saved, says

col = pl.col


def warnings_of(result):
    return " ".join(result.json["warnings"])


def width(policy):
    return np.ptp(policy["profit_interval"])


def test_the_samples_get_no_warning(cli):
    cli("fit", SAMPLES / "loans.csv", *LOAN_COSTS, "--loss", "logistic", "--strict")
    fitted = cli("fit", SAMPLES / "donors.csv", "--gamma", "0.32", "--loss", "hinge", "--strict")
    judged = cli("evaluate", "donors.model.json", SAMPLES / "donors_held_out.csv", "--strict")
    assert "copies" not in fitted.err + judged.err


def test_oversampled_noise_saves_nothing(cli):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(1_500, 4)).round(3)).with_columns(y=rng.random(1_500) < 0.08)
    oversampled = pl.concat([rows, *[rows.filter("y")] * 10]).sample(fraction=1, shuffle=True, seed=0)
    result = cli("fit", saved(oversampled), "--label", "y", "--learner", "boost", "--method", "two-stage", "--json")
    assert result.policy()["savings"] < 0.05
    assert says(result.err, f"{10 * rows['y'].sum():,} ... {len(oversampled):,} ... copies")


def test_copies_do_not_narrow_an_interval(cli):
    cli("fit", saved(linear_frame()), *QUICK)
    fresh = linear_frame(2_000, 1)
    once, nine_times = (
        cli("evaluate", "data.model.json", saved(pl.concat([fresh] * times)), "--json").policy() for times in (1, 9)
    )
    assert nine_times["profit"] == pytest.approx(9 * once["profit"])
    assert width(nine_times) == pytest.approx(9 * width(once), rel=0.15)


def test_copies_that_tie_the_groups_together(cli):
    rows = linear_frame(300).with_columns(customer_id=pl.int_range(300))
    flags = ["--value", "value", "--loss", "logistic"]
    assert not cli("fit", saved(pl.concat([rows] * 3)), *flags).warnings
    scattered = pl.concat([rows] * 3).with_columns(firm=pl.int_range(900) % 31)
    assert says(cli("fit", saved(scattered), *flags, "--group", "firm", code=3).error, "Copies ... 'firm'")


def test_one_group_gets_the_interval_of_its_rows(cli):
    rows = linear_frame(6_000).with_columns(firm=pl.int_range(6_000) % 25)
    cli(
        "fit",
        saved(linear_frame(300, 1).with_columns(firm=pl.int_range(300) % 25)),
        "--value",
        "value",
        "--group",
        "firm",
        *QUICK,
    )
    segment = cli("evaluate", "data.model.json", saved(rows), "--by", "firm", "--json").json["segments"][0]
    by_hand = 2 * 1.96 * rows.filter(col("firm") == 0)["value"].std() * np.sqrt(240)
    assert width(segment["policies"][1]) == pytest.approx(by_hand, rel=0.2) and "one group" in segment["caveat"]


def test_evaluate_draws_the_models_groups_whole(cli):
    rng = np.random.default_rng(0)
    firm = np.repeat(np.arange(100), 40)
    rows = linear_frame(4_000).with_columns(col("value") + rng.normal(0, 4, 100)[firm], firm=firm)
    cli("fit", saved(linear_frame(400, 1).with_columns(firm=firm[::10])), "--value", "value", "--group", "firm", *QUICK)
    by_firm = rows.group_by("firm").agg(col("value").sum())["value"]
    judged = cli("evaluate", "data.model.json", saved(rows), "--json")
    assert width(judged.policy("all")) == pytest.approx(2 * 1.96 * by_firm.std() * 10, rel=0.2)
    assert says(cli("evaluate", "data.model.json", saved(rows.drop("firm"))).err, "--group 'firm' ... data.csv")
    assert says(cli("evaluate", "data.model.json", saved(rows.filter(col("firm") < 8))).err, "8 groups ... rough")


def test_a_rare_event_that_was_not_seen_is_allowed_for():
    """The model acts on 300 rows where a gift of 400 has a probability of 0.003, so that it truly earns 60 there."""
    called_worse = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        differs = np.arange(6_000) < 300
        gain = 400.0 * (rng.random(6_000) < np.where(differs, 0.003, 0.001)) - 1
        called_worse += regret_table(gain, np.ones(6_000), differs)["none"].lead_interval[1] < 0
    assert called_worse <= 5


def test_one_row_with_most_of_the_stakes_is_named(cli):
    rows = linear_frame(400)
    slipped = saved(rows.with_columns(pl.when(pl.int_range(400) == 98).then(1e5).otherwise("value").alias("value")))
    assert says(cli("fit", slipped, *QUICK).err, "data.csv, line 100 ... stakes")
    assert says(cli("evaluate", "data.model.json", slipped).err, "data.csv, line 100 ... stakes")


def test_evaluate_knows_the_training_rows(cli):
    trained, fresh = linear_frame(3_000), linear_frame(3_000, 1)
    cli("fit", saved(trained), *QUICK, "-o", "m.json")
    cli("fit", saved(linear_frame(300, 2)), *QUICK, "-o", "other.json")
    assert says(cli("evaluate", "m.json", saved(trained.reverse())).err, "These are ... the model ... trained on")
    assert says(cli("evaluate", "other.json", "data.csv", "--against", "m.json").err, "m.json ... trained on")
    assert re.search(r"About [45]\d% of these", cli("evaluate", "m.json", saved(pl.concat([fresh, trained]))).err)
    cli("evaluate", "m.json", saved(fresh), "--strict")


def test_fresh_rows_of_a_few_kinds_are_not_taken_for_training_rows(cli):
    def coarse(seed):
        return saved(linear_frame(2_000, seed).select(col("x0", "x1").round(), y=col("value") > 0))

    cli("fit", coarse(0), "--label", "y", *QUICK)
    cli("evaluate", "data.model.json", coarse(1), "--strict")
    assert "trained on" in cli("evaluate", "data.model.json", coarse(0)).err


def test_a_policy_that_reads_the_outcome(cli):
    cli("fit", saved(linear_frame().with_columns(w=2)), "--value", "value", "--weight", "w", *QUICK, "-o", "m.json")
    cli("fit", "data.csv", "--value", "x0", *QUICK, "-o", "peeking.json")
    fresh = saved(linear_frame(600, 1).with_columns(w=2))
    peeking = cli("evaluate", "m.json", fresh, "--baseline", "VALUE > 1", "--min-lead", "0", "--json")
    assert (
        "'VALUE > 1' reads 'value'" in peeking.err
        and peeking.policy()["regret"] == 0 > peeking.policy("VALUE > 1")["lead"]
    )
    assert "'value'" in cli("evaluate", "m.json", fresh, "--top", "1", "--per", "value", code=2).error
    assert "'peeking.json' reads 'value'" in cli("evaluate", "m.json", fresh, "--against", "peeking.json").err
    cli("evaluate", "m.json", fresh, "--baseline", "x1 > 1 and w > 0", "--strict")


def test_the_verdict_claims_no_lead_for_a_constant_model():
    gain = np.tile([1.0, -1.0], 200)
    folds_vary = regret_table(gain, np.ones(400), gain > 0)
    assert verdict_on(folds_vary, None, False, True).is_good
    saved_is_constant = verdict_on(folds_vary, NO_ACTION, False, True)
    assert not saved_is_constant.is_good and "more than" not in saved_is_constant.text
