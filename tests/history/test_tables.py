"""From a raw log, or from related tables, to decisions."""

import json
from datetime import date, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import edcli
from edcli.models.file import model_bytes
from tests.frozen import FROZEN
from tests.support import ORDERS, QUICK, kinds, process, replacing, saved, says, simulated

col = pl.col
LINEAR = ["--learner", "linear", "--method", "two-stage", "--lambda", "0.001"]
LOG = simulated("orders", 4_000)
TRAINED_UNTIL, HORIZON = date(2025, 7, 1), timedelta(days=91)


def gains_after(cutoff):
    """Each customer who is known at a cut-off, with the days since their last order, and what a letter would gain."""
    ahead = col("date").is_between(cutoff, cutoff + HORIZON, closed="left")
    by_customer = LOG.group_by("customer").agg(
        idle_days=(cutoff - col("date").filter(col("date") < cutoff).max()).dt.total_days(),
        gain=0.1 * col("amount").filter(ahead).sum() - 0.68,
    )
    return by_customer.drop_nulls("idle_days")


def test_a_fit_is_a_backtest_at_each_cutoff(cli):
    result = cli("fit", saved(LOG), *ORDERS, *LINEAR, "--baseline", "recent:days_since_last < 100", "--json")
    cutoffs = [date.fromisoformat(period["name"]) for period in result.json["periods"]]
    assert cutoffs == [LOG["date"].max() + timedelta(1) - number * HORIZON for number in range(5, 0, -1)]
    for cutoff, period in zip(cutoffs, result.json["periods"], strict=True):
        rows, profits = gains_after(cutoff), {each["name"]: each["profit"] for each in period["policies"]}
        assert period["rows"] == len(rows) and profits["all"] == pytest.approx(rows["gain"].sum())
        assert profits["recent"] == pytest.approx(rows.filter(col("idle_days") < 100)["gain"].sum())
    assert result.policy("all")["lead"] > 0 and "customer" not in kinds(result.json) and not result.warnings


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("is_related", [False, True])
def test_nothing_from_today_on_changes_a_model(cli, form, is_related):
    row, is_later = pl.int_range(pl.len()), col("date") >= TRAINED_UNTIL
    log = LOG.with_columns(
        channel=pl.when(is_later).then(pl.lit("app")).otherwise("channel"),
        size=pl.when(is_later).then(pl.format("size {}", row % 3)).otherwise((row % 40).cast(str)),
        points=pl.when(is_later).then(row % 9),
        amount=pl.when(~is_later | (row % 50 > 0)).then("amount"),
    )
    labelled = LOG.select("customer", "date", big=col("amount") > 20)
    flags = ["rows.csv", *ORDERS[:4], "--label", "big", "--related"] if is_related else ORDERS

    def fitted(is_kept):
        getattr(log.filter(is_kept), f"write_{form}")(f"log.{form}")
        saved(labelled.filter(is_kept), "rows.csv")
        cli("fit", *flags, f"log.{form}", *QUICK, "--as-of", TRAINED_UNTIL, "-o", "m.json")
        model = edcli.load("m.json")._file.model
        return model_bytes(model.replace(provenance=model.provenance.replace(files=())))

    assert fitted(True) == fitted(~is_later)


def test_evaluate_judges_the_whole_horizons_since_training(cli, order_model):
    result, earned = cli("evaluate", order_model, saved(LOG), "--by", "count_45d > 0", "--json"), 0
    for cutoff in (TRAINED_UNTIL, TRAINED_UNTIL + HORIZON):
        picked = cli("predict", order_model, "data.csv", "--as-of", cutoff, "--selected", "--strict").frame
        earned += picked.join(gains_after(cutoff), on="customer")["gain"].sum()
    assert result.policy()["profit"] == pytest.approx(earned) and len(result.json["periods"]) == 2
    assert says(
        cli("evaluate", order_model, "data.csv", "--as-of", "2025-09-01", code=3).error, "events up to 2025-09-30"
    )


def test_a_list_with_a_holdout_is_judged_by_the_later_log(cli, order_model, few_trees):
    cli("predict", order_model, saved(LOG), "--as-of", TRAINED_UNTIL, "-o", "plain.csv")
    mailed = pl.read_csv("plain.csv").filter(decision=1).join(gains_after(TRAINED_UNTIL), on="customer")
    result = cli("evaluate", order_model, "plain.csv", "--outcomes", "data.csv", "--json")
    assert result.policy()["profit"] == pytest.approx(mailed["gain"].sum())
    cli("predict", order_model, "data.csv", "--as-of", TRAINED_UNTIL, "--holdout", "50%", "-o", "sent.csv")
    result = cli("evaluate", order_model, "sent.csv", "--outcomes", "data.csv", "--json")
    # The letters change nothing here, so they earn none of the orders.
    assert result.json["design"] == "logged" and result.policy()["profit_interval"][1] < mailed["gain"].sum() / 2
    piped = process("evaluate", order_model, "--outcomes", "data.csv", "--json", input=Path("plain.csv").read_bytes())
    assert json.loads(piped.stdout)["policies"][0]["profit"] == pytest.approx(mailed["gain"].sum())
    slim = "--as-of", TRAINED_UNTIL, "--holdout", "50%", "--keep", "customer,as_of", "-o", "slim.csv"
    assert says(cli("predict", order_model, "data.csv", *slim).err, "To judge the test ... without --keep")
    refusal = cli("evaluate", order_model, "slim.csv", "--outcomes", "data.csv", code=2).error
    assert says(refusal, "slim.csv lacks its column ... without --keep")
    too_short = saved(LOG.filter(col("date") < date(2025, 8, 1)), "short.csv")
    assert says(
        cli("evaluate", order_model, "sent.csv", "--outcomes", too_short, code=3).error, "only known on 2025-09-30"
    )


def test_made_labels_and_made_columns_in_costs(cli):
    costs = "--label", "lapsed", "--fp-cost", 1, "--fn-cost", "0.01 * amount_sum_200d"
    result = cli("fit", saved(LOG), *ORDERS[:6], *costs, *LINEAR, "--json", "-o", "m.json")
    last = gains_after(LOG["date"].max() + timedelta(1) - HORIZON)
    assert result.json["periods"][-1]["outcome_rate"] == pytest.approx((last["gain"] == -0.68).mean())
    assert "200d" in cli("explain", "m.json", "--json").json["made_columns"]["amount_sum_200d"]
    recent = cli("predict", "m.json", "data.csv", "--keep", "count_5d").frame["count_5d"]
    assert recent.sum() == (LOG["date"] > LOG["date"].max() - timedelta(5)).sum()


def test_two_models_of_one_log_share_a_table(cli, order_model):
    cli("fit", saved(LOG), *ORDERS, *QUICK, "--as-of", TRAINED_UNTIL, "--features", "count_45d", "-o", "other.json")
    alone, beside = (
        cli("evaluate", "other.json", "data.csv", "--json"),
        cli("evaluate", order_model, "data.csv", "--against", "other.json", "--json"),
    )
    assert beside.policy("other.json")["profit"] == pytest.approx(alone.policy()["profit"])


def test_any_form_of_the_log_gives_the_same_list(cli, order_model):
    expected = cli("predict", order_model, saved(LOG)).frame
    LOG.reverse().write_parquet("log.parquet")
    typed = (
        LOG.with_columns(col("date").dt.to_string("%d.%m.%Y"))
        .rename(str.upper)
        .write_csv(separator=";", decimal_comma=True)
    )
    for files in (["log.parquet"], [saved(typed, "typed.csv")], [saved(LOG[:900], "a.csv"), saved(LOG[900:], "b.csv")]):
        assert cli("predict", order_model, *files).frame.equals(expected)
    model = edcli.load(order_model)
    assert model.decide(LOG)["expected_gain"].equals(expected["expected_gain"])
    assert (
        model.decide(pd.DataFrame(LOG.to_dict(as_series=False)), keep="customer", selected=True)["customer"].tolist()
        == expected.filter(decision=1)["customer"].to_list()
    )


def test_the_query_decides_alike_on_the_made_columns(cli, order_model):
    decided = cli("predict", order_model, saved(LOG)).frame
    saved(decided[:, : decided.columns.index("decision")], "made.csv")
    assert cli("predict", order_model, "made.csv").frame.equals(decided)
    query = cli("export", order_model, "--sql", "duckdb").out
    with duckdb.connect() as database:
        database.execute("CREATE TABLE data AS FROM 'made.csv'")
        found = database.execute(f"SELECT sum(decision) FROM ({query.rstrip().rstrip(';')})").fetchone()
    assert found == (decided["decision"].sum(),)


@pytest.mark.parametrize(
    ("rows", "flags", "complaint"),
    [
        (LOG.filter(col("date") < date(2024, 5, 1)), ORDERS, "takes two horizons"),
        (LOG, [*ORDERS, "--as-of", "2026-06-01"], "it ends on 2025-12-31"),
        (LOG, replacing(ORDERS, "--horizon", "12h"), "must be whole days"),
        (LOG, ORDERS[2:], "--horizon needs --key"),
        (LOG, [*ORDERS[:6], "--label", "channel"], "--label active"),
        (LOG, [*ORDERS, "--treatment", "channel"], "--treatment has no use"),
        (LOG.with_columns(date=pl.int_range(4_000)), ORDERS, "numbers, and not dates"),
        (LOG.with_columns(pl.when(pl.int_range(4_000) != 7).then("date")), ORDERS, "line 9: column 'date' has no date"),
        (
            LOG.with_columns(pl.when(pl.int_range(4_000) != 7).then("amount")),
            ORDERS,
            "line 9: ... --missing-outcome zero",
        ),
    ],
)
def test_a_log_that_will_not_do(cli, rows, flags, complaint):
    assert says(cli("fit", saved(rows), *flags, *QUICK, code=None).error, complaint)


# Related tables.

RELATED = ["--related", "payments.csv", "--related", "accounts.csv"]
LENDING = ["--key", "account", "--time", "date", "--label", "bad", "--fp-cost", 1, "--fn-cost", 2, *LINEAR]


@pytest.fixture
def bank(cli):
    """A loan goes bad where the account's earlier payments were small. Later ones give the outcome away."""
    rng, accounts = np.random.default_rng(0), np.arange(300)
    size, day = rng.normal(size=300), rng.integers(100, 200, 300)
    bad = size + 0.5 * rng.normal(size=300) < 0
    owner, paid_on = rng.integers(300, size=6_000), rng.integers(300, size=6_000)
    paid = np.where(paid_on < day[owner], 50 + 10 * size[owner] + rng.normal(size=6_000), 100 * ~bad[owner]).round(2)
    first = np.datetime64("2025-01-01")
    payments = pl.DataFrame({"account": owner, "booked": first + paid_on, "paid": paid})
    totals = payments.group_by("account").agg(lifetime=col("paid").sum(), last_seen=col("booked").max())
    details = pl.DataFrame({"account": accounts, "opened": first - rng.integers(900, size=300), "branch": accounts % 3})
    saved(payments, "payments.csv")
    saved(details.join(totals, on="account"), "accounts.csv")
    return saved(pl.DataFrame({"account": accounts, "date": first + day, "bad": bad}), "loans.csv")


def test_related_tables_are_summed_up_or_looked_up(cli, bank):
    result = cli("fit", bank, *RELATED, *LENDING, "--json", "-o", "m.json")
    assert {"payments_paid_mean", "accounts_opened", "accounts_days_since_opened"} <= kinds(result.json).keys()
    assert says("\n".join(result.warnings), "'lifetime' is the sum of paid") and says(
        result.err, "'last_seen' is after the row's time"
    )
    assert 0.4 < result.policy()["savings"] < 0.9
    assert len(cli("explain", "m.json", "--json").json["provenance"]["files"]) == 3

    renamed = (
        "--related",
        saved(pl.read_csv("accounts.csv"), "x.csv"),
        "--related",
        saved(pl.read_csv("payments.csv"), "y.csv"),
    )
    decided = cli("predict", "m.json", bank, *renamed, "--reasons", 1).frame
    assert decided.equals(cli("predict", "m.json", bank, *RELATED, "--reasons", 1).frame)
    assert decided["reason_1"].mode()[0].startswith("payments_")
    earned = decided.filter(decision=1).select(pl.when("bad").then(2).otherwise(-1).sum()).item()
    assert cli("evaluate", "m.json", bank, *RELATED, "--json").policy()["profit"] == earned
    undated = saved(pl.read_csv(bank).drop("date"), "new.csv")
    counts = cli("predict", "m.json", undated, *RELATED, "--keep", "payments_count", "--max-drift", 99).frame
    assert counts["payments_count"].sum() == 6_000


def test_a_key_that_is_looked_up_links_a_further_table(cli, bank):
    branches = saved("branch,rate\n0,0.5\n1,0.7\n2,0.1\n", "branches.csv")
    cli("fit", bank, "--related", branches, *RELATED, *LENDING, "--key", "branch", "-o", "m.json")
    rates = cli("predict", "m.json", bank, *RELATED, "--related", branches).frame["branches_rate"]
    assert rates.head(4).to_list() == [0.5, 0.7, 0.1, 0.5]


def test_an_outcome_is_no_feature_without_a_delay(cli):
    rows = LOG.with_columns(fraud=pl.int_range(4_000).hash() % 9 == 0)
    flags = (
        saved(rows),
        "--related",
        "data.csv",
        "--key",
        "customer",
        "--time",
        "date",
        "--label",
        "fraud",
        *QUICK,
        "--json",
    )
    without, delayed = (kinds(cli("fit", *flags, *more).json) for more in ([], ["--delay", "7d"]))
    assert not any("fraud" in name for name in without) and "data_fraud_sum" in delayed


def test_related_tables_that_will_not_do(cli, bank):
    cli("fit", bank, *RELATED, *LENDING, "-o", "m.json")
    payments = pl.read_csv("payments.csv")

    def error_with(changed):
        return cli("predict", "m.json", bank, *RELATED[2:], "--related", saved(changed, "other.csv"), code=None).error

    assert says(cli("predict", "m.json", bank, *RELATED[2:], code=2).error, "needs the related table 'payments'")
    assert says(error_with(payments.drop("paid")), "other.csv lacks 'paid'")
    assert says(error_with(payments.with_columns(col("account") + 1_000)), "no key of loans.csv is in other.csv")
    assert says(
        error_with(payments.with_columns(col("account").cast(str).str.zfill(3))), "but for letter case or zeros"
    )
    assert says(error_with(payments.filter(col("booked") < "2025-03-01")), "it ends on 2025-02-28")
    saved(
        pl.read_csv(bank).with_columns(date=pl.when(col("account") == 5).then(pl.lit("soon")).otherwise("date")), bank
    )
    assert says(cli("predict", "m.json", bank, *RELATED, code=3).error, "line 7: ... 'soon'")
    assert len(cli("predict", "m.json", bank, *RELATED, "--rejects", "bad.csv").frame) == 299


@pytest.mark.parametrize("path", sorted(FROZEN.glob("format-*/logs/*.json")), ids=lambda path: path.stem)
def test_a_frozen_model_makes_the_same_columns_and_decisions(cli, path):
    log, expected = path.with_name("orders.csv"), pl.read_csv(path.with_suffix(".expected.csv"))
    found = cli("predict", path, log, *(["--related", log] if path.stem == "related" else [])).frame
    assert_frame_equal(found.tail(len(expected)), expected, check_dtypes=False)


def test_rows_that_are_judged_never_see_what_came_after(cli, bank):
    cli("fit", bank, *RELATED, *LENDING, "-o", "m.json")
    cli(
        "fit",
        saved(pl.read_csv(bank).with_columns(x=col("account") % 7), "more.csv"),
        *LENDING[4:],
        "--features",
        "x",
        "-o",
        "plain.json",
    )
    honest = cli("evaluate", "m.json", bank, *RELATED, "--json").policy()["profit"]
    assert (
        cli("evaluate", "plain.json", "more.csv", *RELATED, "--against", "m.json", "--json").policy("m.json")["profit"]
        == honest
    )
    renamed = saved(pl.read_csv(bank).rename({"date": "when"}))
    assert cli("evaluate", "m.json", renamed, *RELATED, "--time", "when", "--json").policy()["profit"] == honest
    assert says(cli("evaluate", "m.json", renamed, *RELATED, code=3).error, "some rows have no 'date'")


@pytest.mark.parametrize(
    ("flags", "late"),
    [(["--label", "arm", "--cost", "amount"], "amount"), (["--value", "amount", "--treatment", "arm"], "arm")],
)
def test_nothing_is_made_of_a_column_that_is_only_known_afterwards(cli, few_trees, flags, late):
    rows = saved(LOG[:1_500].with_columns(arm=pl.int_range(1_500).hash() % 2))
    flags = "fit", rows, "--related", rows, *ORDERS[:4], *flags, *LINEAR
    assert not any(late in name for name in kinds(cli(*flags, "--json").json))
    assert says(cli(*flags, "--baseline", f"{late} > 0", code=2).error, "only known afterwards")


def test_a_key_does_not_hide_an_id_that_repeats(cli):
    rows, channels = saved(LOG.drop("order_id", "date")), saved("channel,fee\nweb,1\nshop,2\n", "channels.csv")
    assert says(
        cli("fit", rows, "--related", channels, "--key", "channel", "--gamma", 15, *QUICK).err,
        "'customer' is an ID that repeats",
    )


def test_under_a_delay_the_values_of_a_log_lag(cli):
    cli("fit", saved(LOG), *ORDERS, "--delay", "30d", *QUICK, "-o", "m.json")
    known = LOG.filter(col("date") < LOG["date"].max() + timedelta(1 - 30))
    decided = cli("predict", "m.json", "data.csv").frame
    assert decided["amount_sum"].sum() == pytest.approx(known["amount"].sum()) and decided["count"].sum() == len(LOG)


def test_stray_dates_huge_amounts_and_codes_change_nothing_else(cli):
    def fitted(rows):
        return cli("fit", saved(rows), *ORDERS, *LINEAR, "--json")

    strays = LOG[:2].with_columns(
        amount=1e14, customer=pl.lit("odd"), date=pl.Series([date(2101, 1, 1), date(2102, 1, 1)])
    )
    invoice = pl.format(
        "{}{}",
        pl.when(pl.int_range(pl.len()) % 30 == 0).then(pl.lit("C")).otherwise(pl.lit("")),
        500_000 + pl.int_range(pl.len()) // 3,
    )
    dirty = fitted(pl.concat([LOG, strays]).with_columns(invoice=invoice))
    assert says(dirty.warnings[0], "2102-01-01") and dirty.policy("all")["profit"] == pytest.approx(
        fitted(LOG).policy("all")["profit"], rel=1e-4
    )


def test_a_log_that_starts_late(cli, order_model):
    late = saved(LOG.filter(col("date") >= date(2025, 8, 15)), "late.csv")
    assert says(cli("predict", order_model, late, code=3).error, "it starts on 2025-08-15")
    cli("predict", order_model, saved(LOG), "--as-of", TRAINED_UNTIL, "-o", "list.csv")
    assert says(
        cli("evaluate", order_model, "list.csv", "--outcomes", late, code=3).error, "outcomes count from 2025-07-01"
    )


def test_rows_with_no_time_do_not_see_a_whole_log_unasked(cli, bank):
    undated = "fit", bank, *RELATED, *LENDING[:2], *LENDING[4:], "--ignore", "date"
    assert says(cli(*undated, code=2).error, "With no --time")
    assert cli(*undated, "--as-of", pl.read_csv(bank)["date"].max(), "--json").json["rows"] == len(pl.read_csv(bank))


def test_columns_whose_plain_names_collide_are_all_kept(cli):
    row = pl.int_range(pl.len())
    grade = pl.Series(["A+", "A-", "A+", "A-", "B"] * 800)
    log = LOG.select("customer", "date", **{"Value €": "amount", "Value $": row % 7}, days_since=row % 5, grade=grade)
    flags = *ORDERS[:6], "--value", "max(`Value €`, 9)", "--gamma", 9, *QUICK, "-o", "m.json"
    for columns in (log.columns, log.columns[::-1]):
        cli("fit", saved(log.select(columns)), *flags)
        made = cli("predict", "m.json", "data.csv").frame
        assert made["Value_sum"].sum() == log["Value $"].sum()
        assert made["Value_2_sum"].sum() == pytest.approx(log["Value €"].sum())
        assert made["value_expression_sum"].sum() == pytest.approx(log["Value €"].clip(9).sum())
        assert {"grade_a_share", "grade_a_2_share"} <= set(made.columns)
    cli("fit", saved(log.select("customer", "date", "days_since")), *ORDERS[:6], "--label", "active", *flags[10:])
    made = cli("predict", "m.json", "data.csv").frame
    assert made["days_since_last"].max() > 300 and made["days_since_last_2"].max() == 4


def test_rows_from_today_on_do_not_make_an_honest_date_look_late(cli, bank):
    opened = pl.read_csv(bank, try_parse_dates=True).select("account", opened=col("date") - timedelta(5))
    result = cli("fit", bank, "--related", saved(opened), *LENDING, "--as-of", "2025-06-15", "--json")
    assert "data_opened" in kinds(result.json) and "left out" not in "".join(result.warnings)


def test_a_status_that_was_written_later_is_left_out(cli):
    rng, idle = np.random.default_rng(0), (LOG["date"].max() - col("date").max()).dt.total_days()
    people = LOG.group_by("customer", maintain_order=True).agg(
        status=pl.when(idle > 180).then(pl.lit("churned")).otherwise(pl.lit("active")),
        is_gone=(idle > 120).cast(int),
        spent=col("amount").sum(),
        first_channel=col("channel").sort_by("date").first(),
        cohort=col("date").min().dt.to_string("year %Y"),
    )
    people = people.with_columns(
        is_gone=col("is_gone") ^ pl.Series(rng.random(len(people)) < 0.03).cast(int),  # Some are recorded wrongly.
        spent=pl.when(col("spent") > col("spent").quantile(0.9)).then(pl.lit("top")).otherwise(pl.lit("usual")),
        region=rng.choice(list("NESW"), len(people)),
        town=pl.format("town {}", pl.Series(rng.integers(300, size=len(people)))),
    )
    flags = "fit", saved(LOG), *ORDERS, *QUICK, "--related", saved(people, "people.csv"), "--json"

    def used(result):
        return {name.removeprefix("people_") for name in kinds(result.json) if name.startswith("people_")}

    result, honest = cli(*flags), {"first_channel", "cohort", "region", "town"}
    assert used(result) == honest and len(result.warnings) == 3
    assert says(result.err, "'is_gone' tells who has later events in data ... --known 'is_gone'")
    result = cli(*flags, "--known", "status,people_spent", "--ignore", "people_is_gone")
    assert used(result) == honest | {"status", "spent"} and not result.warnings


def test_the_first_cutoff_that_is_judged_needs_its_past_too(cli):
    cli("fit", saved(LOG), *ORDERS, *QUICK, "--as-of", "2024-10-01", "-o", "m.json")
    since = saved(LOG.filter(col("date") >= date(2024, 9, 1)))
    assert says(cli("evaluate", "m.json", since, code=3).error, "the rows see 30 days of it")


def test_an_order_dated_weeks_ahead_does_not_move_today(cli, order_model):
    result = cli("predict", order_model, saved(pl.concat([LOG, LOG[:1].with_columns(date=date(2026, 2, 20))])))
    assert says(result.err, "as on 2026-02-20") and str(result.frame["as_of"][0]) == "2026-01-01"


def test_a_model_of_one_day_is_not_judged_on_a_whole_log_unasked(cli, bank):
    flags = *RELATED[:2], *LENDING[:2], *LENDING[4:], "--ignore", "date", "--as-of", "2025-04-11"
    cli("fit", bank, *flags, "-o", "m.json")
    judging = "evaluate", "m.json", saved(pl.read_csv(bank).with_columns(date=date(2025, 4, 11))), *RELATED[:2]
    assert says(cli(*judging, code=3).error, "the rows have no time")
    by_row, stated = (cli(*judging, *more, "--json") for more in (["--time", "date"], flags[-2:]))
    assert by_row.policy()["profit"] == stated.policy()["profit"]


def test_plain_look_ups_need_no_time_to_be_scored(cli, bank):
    cli("fit", bank, *RELATED[2:], *LENDING, "--ignore", "opened,last_seen", "-o", "m.json")
    dated, undated = (
        cli("predict", "m.json", rows, *RELATED[2:]) for rows in (bank, saved(pl.read_csv(bank).drop("date")))
    )
    assert dated.frame["expected_gain"].equals(undated.frame["expected_gain"])


def test_under_a_delay_the_levels_in_a_value_lag_too(cli):
    log = LOG.with_columns(state=pl.when(pl.int_range(4_000) % 4 > 0).then(pl.lit("kept")).otherwise(pl.lit("back")))
    flags = replacing(ORDERS, "--value", "0.1 * amount * (state == 'kept')")
    cli("fit", saved(log), *flags, "--delay", "30d", *QUICK, "-o", "m.json")
    pending = log.with_columns(state=pl.when(col("date") > date(2025, 12, 5)).then(pl.lit("kept")).otherwise("state"))
    assert cli("predict", "m.json", "data.csv").frame.equals(cli("predict", "m.json", saved(pending)).frame)
