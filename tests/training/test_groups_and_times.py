from datetime import date

import numpy as np
import polars as pl
import pytest

from tests.support import linear_frame, saved, says

col = pl.col
TREES = ["--value", "value", "--learner", "boost", "--method", "regression", "--cv", "3", "--json"]
LINEAR = ["--value", "value", "--loss", "logistic", "--lambda", "0.01", "--cv", "3", "--json"]


def features(result):
    return {feature["name"] for feature in result.json["features"]}


def width(result):
    return np.ptp(result.policy("all")["profit_interval"])


def customers(name="customer_id", seed=0):
    """Each of 150 has eight rows, and a value that nothing foretells."""
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(150), 8)
    a, b, value = rng.normal(size=(3, 150))[:, who]
    return pl.DataFrame({name: who, "a": a, "b": b, "visit": rng.random(1_200), "value": value})


@pytest.mark.parametrize(
    ("name", "flags"), [("customer_id", []), ("Email", []), ("kunde", []), ("loanID", ["--ignore", "loanID"])]
)
def test_a_repeated_id_is_a_group(cli, name, flags):
    data = saved(customers(name).with_columns(pl.format("c{}", name).alias(name)))
    result, grouped = cli("fit", data, *TREES, *flags), cli("fit", data, *TREES, "--group", name, "-o", "grouped.json")
    assert says(result.err, f"'{name}' is an ID that repeats") and name not in features(result)
    assert result.policy()["profit_interval"][0] < 0 and width(result) == pytest.approx(width(grouped), rel=0.2)


def test_under_time_an_id_counts_in_the_intervals_but_not_in_the_folds(cli):
    rows = customers().with_columns(step=pl.int_range(1_200) % 8)
    result, plain = (cli("fit", saved(each), *TREES, "--time", "step") for each in (rows, rows.drop("customer_id")))
    assert result.policy("all")["acted"] == plain.policy("all")["acted"] and width(result) > 2 * width(plain)


def test_evaluate_counts_an_id_once_though_training_had_no_repeats(cli):
    cli("fit", saved(customers().unique("customer_id")), *LINEAR)
    rows = customers(seed=1)
    with_id, without = (
        cli("evaluate", "data.model.json", saved(each), "--json") for each in (rows, rows.drop("customer_id"))
    )
    assert width(with_id) == pytest.approx(8**0.5 * width(without), rel=0.25)


def test_blank_ids_and_kinds_of_row_are_no_groups(cli):
    row = pl.int_range(4_000)
    rows = linear_frame(4_000).with_columns(store_id=pl.format("s{}", row % 60))
    plain = cli("fit", saved(rows), *LINEAR)
    assert "store_id" in features(plain) and "repeats" not in plain.err
    guests = cli(
        "fit",
        saved(rows.with_columns(customer=pl.when(row < 400).then(row // 2).when(row < 2_000).then(0))),
        *LINEAR,
        "--strict",
    )
    assert "'customer' is an ID" in guests.err and width(guests) == pytest.approx(width(plain), rel=0.15)


def test_a_last_column_that_is_an_id_is_no_value(cli):
    for ids in ({"donor_id": pl.int_range(300) // 2}, {"n": pl.int_range(300) + 1}):
        error = cli("fit", saved(linear_frame().with_columns(**ids)), "--gamma", "3", code=2).error
        assert says(error, f"'{next(iter(ids))}' ... ID ... --value")


def dated(effect, name="date", rows=3_000):
    rng = np.random.default_rng(0)
    day, x, luck = rng.integers(700, size=rows), rng.normal(size=rows), rng.normal(size=700)
    dates = (pl.Series(day) + (date(2023, 1, 2) - date(1970, 1, 1)).days).cast(pl.Date)
    return pl.DataFrame({name: dates, "x": x, "value": effect(day, x, luck) + rng.normal(size=rows)})


@pytest.mark.parametrize(
    "effect",
    [
        lambda day, x, luck: luck[day // 7],
        lambda day, x, luck: luck[day // 20],
        lambda day, x, luck: 3 * ((day > 200) & (day < 260)) - 0.5,
        lambda day, x, luck: 2 * x * np.sign(luck[day // 30]),
    ],
    ids=["weeks", "months", "burst", "slopes"],
)
def test_a_date_with_lucky_periods_is_the_time(cli, effect):
    result = cli("fit", saved(dated(effect)), *TREES)
    assert says(result.err, "'date' ... forward") and "date" not in features(result)
    assert result.policy() == cli("fit", "data.csv", *TREES, "--time", "date").policy()


@pytest.mark.parametrize(
    ("name", "effect"),
    [
        ("date", lambda day, x, luck: x),
        ("date", lambda day, x, luck: x + np.tanh((day - 500) / 80)),
        ("date", lambda day, x, luck: x + 2 * (day > 620)),
        ("date", lambda day, x, luck: x + ((day - 350) / 250) ** 2 - 1),
        ("date", lambda day, x, luck: x + np.sin(day / 58.13) + (day % 7 > 4)),
        ("birth_date", lambda day, x, luck: x + luck[day // 100]),
    ],
    ids=["none", "trend", "step", "age", "seasons", "cohorts"],
)
def test_a_date_that_describes_the_row_stays_a_feature(cli, name, effect):
    result = cli("fit", saved(dated(effect, name)), *LINEAR)
    assert name in features(result) and result.policy("all")["acted"] == 3_000


def test_the_time_keeps_its_useful_parts_and_may_have_blanks(cli):
    rows = dated(lambda day, x, luck: luck[day // 7] + 2 * (day % 7 > 4))
    result = cli("fit", saved(rows.with_columns(date=pl.when(pl.int_range(3_000) > 20).then("date"))), *LINEAR)
    [parts] = [feature["parts"] for feature in result.json["features"] if feature["name"] == "date"]
    assert "weekday" in parts and result.policy("all")["acted"] < 2_500


def test_a_count_that_is_named_after_a_contact_is_no_id(cli):
    rows = linear_frame(900).with_columns(days_since_email=pl.int_range(900) % 90, guest=pl.int_range(900) % 30)
    assert features(cli("fit", saved(rows), *LINEAR)) >= {"days_since_email", "guest"}


def test_copies_are_no_luck_and_months_can_be(cli):
    rows = dated(lambda day, x, luck: x + day / 400 - 2.5, rows=1_500)
    assert "date" in features(cli("fit", saved(pl.concat([rows, *[rows.filter(col("value") > 0)] * 8])), *LINEAR))
    months = dated(lambda day, x, luck: luck[day // 30], "blast_month").with_columns(
        col("blast_month").dt.to_string("%Y-%m")
    )
    assert "forward" in cli("fit", saved(months), *LINEAR).err
