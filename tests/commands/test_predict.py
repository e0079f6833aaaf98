import numpy as np
import polars as pl
import pytest

from edcli.io import files
from tests.support import LOAN_COSTS, QUICK, SAMPLES, expected_spend, saved, says, simulated

col = pl.col
NEW = SAMPLES / "donors_new.csv"
HEADER = "donor_id,age,region,homeowner,income,channel,gifts,last_gift,last_gift_date"
ROW = '00185937,060,north ,yes,"$52,000",mail,3,$10.00,3 Mar 2025'


def test_cells_pass_through_unchanged(cli, donor_model):
    header, row = cli("predict", donor_model, saved(f"{HEADER}\n{ROW}\n")).out.splitlines()
    assert header == HEADER + ",decision,decision_score,expected_gain" and row.startswith(ROW + ",1,")


def test_the_output_keeps_the_separator_and_decimal_mark(cli, donor_model):
    frame = pl.read_csv(NEW, schema_overrides={"donor_id": pl.String})
    german = cli("predict", donor_model, saved(frame.write_csv(separator=";", decimal_comma=True))).out
    assert german == cli("predict", donor_model, NEW).out.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "flags", [[], ["--top", "5"], ["--sort", "--per", "region", "--top", "gifts"], ["--budget", "5", "--reasons", "2"]]
)
def test_a_header_alone_gives_a_header(cli, donor_model, flags):
    (line,) = cli("predict", donor_model, saved(HEADER), *flags).out.splitlines()
    assert line.startswith(HEADER + ",decision,")


def test_keep_selected_and_prefix(cli, donor_model):
    whole = cli("predict", donor_model, NEW, "-o", "scored.csv", "--quiet")
    assert whole.out == whole.err == ""
    assert "--prefix" in cli("predict", donor_model, "scored.csv", code=3).error
    some = cli(
        "predict", donor_model, "scored.csv", "--keep", "decision", "--keep", "AGE", "--prefix", "new_", "--selected"
    ).frame
    assert some.columns == ["decision", "age", "new_decision", "new_decision_score", "new_expected_gain"]
    assert len(some) == some["decision"].sum() == pl.read_csv("scored.csv")["decision"].sum()


def test_a_missing_feature_column(cli, donor_model):
    error = cli("predict", donor_model, saved(f"{HEADER}\n{ROW}\n".replace("income", "incomes")), code=3).error
    assert says(error, "no column 'income' ... 'incomes'")


def test_spreadsheet_output_keeps_text_as_text(cli, donor_model):
    notes = ["=1+1", "+cmd", "@x", "-2+3", " =x", "-12.5", "plain"]
    data = saved(f"{HEADER},=note\n" + "".join(f"{ROW},{note}\n" for note in notes))
    lines = cli("predict", donor_model, data, "--spreadsheet", "--keep", "=note").out.splitlines()
    assert [line.split(",")[0] for line in lines] == [
        "\ufeff'=note",
        *("'" + note for note in notes[:5]),
        "-12.5",
        "plain",
    ]


def test_top_and_budget_keep_the_inputs_order_across_blocks(cli, donor_model, monkeypatch):
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    data = saved(simulated("donors", 20_000, 1))
    free = cli("predict", donor_model, data).frame
    best = free.with_columns(decision=(col("decision_score").rank("ordinal", descending=True) <= 1_000).cast(int))
    for flags in (["--top", "1000"], ["--top", "5%"], ["--budget", "320"], ["--budget", "900", "--top", "1000"]):
        assert cli("predict", donor_model, data, *flags).frame.equals(best)
    assert cli("predict", donor_model, data, "--top", "100%", "--selected").frame.equals(
        free.filter(col("decision") == 1)
    )


def test_a_budget_under_a_cost_matrix_counts_the_expected_cost_of_acting_with_a_margin(cli, loan_model, loans):
    scored = cli("predict", loan_model, loans, "--budget", "20000", "--selected").frame
    expected = scored.select(20 * col("probability") + col("lost_margin") * (1 - col("probability"))).sum().item()
    assert 15_000 < expected <= 20_000
    cli("fit", loans, *LOAN_COSTS, *QUICK)
    assert 19_900 <= expected_spend(cli("predict", "loans.model.json", loans, "--budget", "20000")) <= 20_000


def test_options_that_the_costs_cannot_serve(cli, loans):
    cli("fit", loans, "--label", "default", "--cost", "credit_line", *QUICK)
    for flags, words in (
        (["--budget", "5"], "no spend"),
        (["--gamma", "1"], "no gamma"),
        (["--top", "1.5"], "--top"),
        (["--top", "101%"], "--top"),
        (["--budget", "nan"], "--budget"),
        (["--max-drift", "-1"], "--max-drift"),
    ):
        assert words in cli("predict", "loans.model.json", loans, *flags, code=2).error


def test_a_new_gamma(cli, plug_in_model, donor_model):
    for model in (plug_in_model, donor_model):
        old, new = cli("predict", model, NEW), cli("predict", model, NEW, "--gamma", "1")
        assert new.frame["expected_gain"].to_numpy() == pytest.approx(old.frame["expected_gain"].to_numpy() - 0.68)
        assert ((new.frame["expected_gain"] > 0) == (new.frame["decision"] == 1)).all()
        assert ("refit" in new.err) == (model == donor_model) and "drift" not in new.err
        assert cli("predict", model, NEW, "--gamma", "0.32").out == old.out


def test_a_new_gamma_equals_a_refit_for_two_stages(cli, donors, plug_in_model):
    cli(
        "fit",
        donors,
        "--gamma",
        "0.1 * last_gift",
        "--method",
        "two-stage",
        "--learner",
        "linear",
        "--lambda",
        "0.01",
        "-o",
        "a.json",
    )
    cli(
        "fit",
        donors,
        "--gamma",
        "0.5",
        "--method",
        "two-stage",
        "--learner",
        "linear",
        "--lambda",
        "0.01",
        "-o",
        "b.json",
    )
    moved, refitted = cli("predict", "a.json", NEW, "--gamma", "0.5").frame, cli("predict", "b.json", NEW).frame
    assert moved["decision_score"].to_numpy() == pytest.approx(refitted["decision_score"].to_numpy())


@pytest.mark.parametrize("learner", ["linear", "kernel", "boost", "auto"])
@pytest.mark.parametrize("method", ["surrogate", "regression", "two-stage"])
def test_reasons_add_up_to_the_score(cli, few_trees, learner, method):
    frame = simulated("loans", 400).with_columns(
        lost=col("credit_line") * col("utilisation"), fee=5 + pl.int_range(400) % 5
    )
    costs = [
        "--label",
        "default",
        "--fp-cost",
        "lost_margin + fee",
        "--fn-cost",
        "lost",
        "--tp-cost",
        "0.01 * credit_line",
    ]
    cli("fit", saved(frame), *costs, "--ignore", "lost", "--learner", learner, "--method", method, "--cv", "0")
    scored = cli("predict", "data.model.json", saved(frame.head(50).with_columns(fee=9)), "--reasons", "99").frame
    effects, base = (
        scored.select("^reason_.*_effect$").to_numpy(),
        cli("explain", "data.model.json", "--json").json["base_score"],
    )
    assert base + effects.sum(axis=1) == pytest.approx(scored["decision_score"].to_numpy(), abs=1e-6)
    assert (np.diff(np.abs(effects)) <= 0).all() and set(scored["reason_1"]) <= set(frame.columns)
