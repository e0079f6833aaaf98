"""Parquet: a cell that has a type keeps it."""

import base64
import json
import uuid
from datetime import timedelta
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest

from tests.support import QUICK, kinds, linear_frame, process, saved, says, scores

col = pl.col
FIT = ["--value", "value", *QUICK]


def parquet(frame, name="data.parquet", **options):
    frame.write_parquet(name, **options)
    return name


@pytest.fixture
def model(cli):
    cli("fit", saved(linear_frame(features=2)), *FIT, "-o", "m.json")
    return "m.json"


@pytest.mark.parametrize("flags", [[], ["--decimal", ","]])
def test_no_decimal_mark_is_guessed_for_a_number(cli, model, flags):
    rows = pl.DataFrame({"x0": [1.0, 2.375], "x1": [1.125, 3.0]})
    typed = parquet(rows.with_columns(col("x0").cast(pl.Decimal(8, 3)), sizes=pl.lit("3,5")))
    scored = pl.read_csv(cli("predict", model, typed, *flags).out.encode(), decimal_comma=bool(flags))
    assert scored["decision_score"].to_numpy() == pytest.approx(scores(model, rows))
    assert scored.select("x0", "x1").equals(rows)


def test_durations_are_days_and_booleans_are_one_and_zero(cli):
    rows = linear_frame().with_columns(waited=pl.int_range(300) % 9 / 2, is_abroad=col("x1") > 1)
    flags = [*FIT, "--gamma", "0.1 * waited + 0.5 * is_abroad", "--json"]
    expected = cli(
        "fit", saved(rows.with_columns(col("is_abroad").cast(int))), *flags, "--categorical", "is_abroad"
    ).json
    typed = parquet(rows.with_columns(waited=pl.duration(hours=24 * col("waited"))))
    for data in (typed, saved(rows)):
        assert cli("fit", data, *flags).json["objective"] == pytest.approx(expected["objective"])


def test_a_stored_index_is_not_the_outcome(cli):
    rows = linear_frame().with_columns(key=pl.int_range(300) * 3)
    named = parquet(rows, metadata={"pandas": '{"index_columns": ["key"]}'})
    unnamed = parquet(rows.rename({"key": "__index_level_0__"}), "other.parquet")
    for data in (named, unnamed):
        assert list(kinds(cli("fit", data, *QUICK, "--json").json)) == ["x0", "x1", "x2"]


def test_odd_types_stop_nothing(cli):
    days = pl.Series([2**31 - 1, 1 - 2**31, *range(19_000, 19_298)], dtype=pl.Int32)
    rows = linear_frame().with_columns(
        tags=pl.lit(["é", "b"]),
        key=pl.Series([uuid.UUID(int=2**127 + index).bytes for index in range(300)]),
        until=days.cast(pl.Date),
        stamp=pl.Series([2**63 - 1, *range(299)]).cast(pl.Datetime("us", "UTC")),
    )
    assert list(kinds(cli("fit", parquet(rows), *FIT, "--ignore", "stamp", "--json").json)) == [
        "x0",
        "x1",
        "x2",
        "until",
    ]
    scored = cli("predict", "data.model.json", "data.parquet").frame
    assert scored.row(0)[4:8] == ('["é", "b"]', str(uuid.UUID(int=2**127)), "infinity", "infinity")
    assert scored["until"][1:3].to_list() == ["-infinity", "2022-01-08"]


def with_zone(name, zone):
    """Polars cannot write an odd zone, so it takes the place of a name that is no shorter in the stored schema."""
    schema = pl.read_parquet_metadata(name)["ARROW:schema"].encode()
    written = len(zone).to_bytes(4, "little") + zone.ljust(6, b"\0")
    changed = base64.b64encode(base64.b64decode(schema).replace(b"\6\0\0\0Israel", written))
    assert changed != schema
    saved(Path(name).read_bytes().replace(schema, changed), name)


def test_a_time_zone_that_is_an_offset(cli):
    rows = linear_frame().with_columns(at=(pl.int_range(300) ** 2 * 10**9).cast(pl.Datetime("us", "UTC")))
    cli("fit", parquet(rows), *FIT)
    with_zone(parquet(rows.with_columns(pl.col("at").dt.convert_time_zone("Israel")), "o"), b"+05:30")
    assert (
        process("predict", "data.model.json", "o").stdout.decode()
        == cli("predict", "data.model.json", "data.parquet").out
    )


def test_an_unknown_zone_is_utc_wherever_it_stands(cli, model):
    at = pl.lit(0).cast(pl.Datetime("us", "Israel"))
    parquet(linear_frame(2).with_columns(visits=pl.concat_list(at), last=pl.struct(at=at), at=at), "o")
    with_zone("o", b"Planet")
    assert process("predict", model, "o").stdout.count(b"1970-01-01 00:00:00") == 6


@pytest.mark.parametrize("zone", [b"Z", b"+05:30", b"Planet"])
def test_an_odd_zone_is_read_in_a_process_without_our_settings(cli, monkeypatch, zone):
    monkeypatch.delenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", raising=False)
    rows = linear_frame(60).with_columns(at=(pl.int_range(60) ** 2 * 10**9).cast(pl.Datetime("us", "UTC")))
    cli("fit", parquet(rows), *FIT)
    at = pl.col("at").dt.convert_time_zone("Israel")
    with_zone(parquet(rows.with_columns(at, last=pl.struct(at)), "odd"), zone)
    found = cli("predict", "data.model.json", "odd")
    assert found.frame["decision_score"].to_list() == scores("data.model.json", rows).tolist()
    assert "panic" not in found.err


def test_pandas_periods_are_the_dates_on_which_they_start(cli, model):
    frequencies = ["Y-DEC", "Y-JUN", "Q-DEC", "Q-JAN", "M", "2M", "W-SUN", "W-SAT", "D", "h", "min", "s", "ms", "ns"]
    periods = {each: [pd.Period(day, each) for day in ("1961-11-30 07:08:09", "2024-02-29")] for each in frequencies}
    counts = {each: [period.ordinal for period in both] for each, both in periods.items()}
    counts |= {"A-JUN": counts["Y-JUN"], "B": [-4, 2], "fortnight": [1, 2]}
    columns = [{"field_name": f"in {index}", "numpy_type": f"period[{each}]"} for index, each in enumerate(counts)]
    rows = linear_frame(2).hstack([pl.Series(f"in {index}", each) for index, each in enumerate(counts.values())])
    data = parquet(rows, metadata={"pandas": json.dumps({"index_columns": [], "columns": columns})})
    cli("predict", model, data, "-o", "out.parquet")
    found = pl.read_parquet("out.parquet").select(col("^in .*$").cast(pl.Datetime("us")))
    expected = [[period.start_time for period in both] for both in periods.values()]
    expected += [expected[1], [pd.Timestamp("1969-12-26"), pd.Timestamp("1970-01-05")]]
    assert [cells.to_list() for cells in found][:-1] == expected
    assert says(cli("fit", data, *FIT, code=3).error, "'in 16' ... 'fortnight'")


def test_an_interval_is_a_number_of_days(cli, model):
    spans = "(1, INTERVAL '1 month 2 days 6 hours'), (2, NULL), (3, INTERVAL '700 hours')"
    duckdb.sql(f"COPY (SELECT {{'x0': x0}} AS more, *, [x0] AS spans FROM (VALUES {spans}) t(x1, x0)) TO 'a.parquet'")
    expected = scores(model, pl.DataFrame({"x0": [32.25, None, 700 / 24], "x1": [1, 2, 3]}))
    assert cli("predict", model, "a.parquet").frame["decision_score"].to_numpy() == pytest.approx(expected)


def test_a_variant_stops_only_a_run_that_needs_it(cli, model):
    try:
        duckdb.sql("COPY (SELECT *, x0::VARIANT AS extra FROM 'data.csv') TO 'a.parquet'")
    except duckdb.Error:
        pytest.skip("This DuckDB cannot write a VARIANT.")
    assert (
        cli("predict", model, "a.parquet", "--keep", "x0").out == cli("predict", model, "data.csv", "--keep", "x0").out
    )
    assert cli("predict", model, "a.parquet").frame["extra"].n_unique() > 100
    assert list(kinds(cli("fit", "a.parquet", *FIT, "--json").json)) == ["x0", "x1"]
    assert says(cli("fit", "a.parquet", *FIT, "--features", "extra", code=3).error, "'extra' ... VARIANT")


def test_a_decimal_of_very_many_digits_keeps_them(cli, model):
    digits = ["-123456789012345678901234.56", "0.00"]
    rows = linear_frame(2).with_columns(pl.Series("paid", digits).cast(pl.Decimal(38, 2)), wait=pl.duration(days=2))
    # Polars cannot write one, so the precision that follows the scale is raised from 38 to 39.
    stored, scale = Path(parquet(rows)).read_bytes(), b"\x15\x04\x15"
    cli("predict", model, saved(stored.replace(scale + b"\x4c", scale + b"\x4e"), "a.parquet"), "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").select("paid", "wait").rows() == [(each, timedelta(2)) for each in digits]


def test_booleans_in_one_file_and_digits_in_another_are_one_pair_of_levels(cli):
    rows = linear_frame().with_columns(is_new=col("x0") + col("value") > 0)
    whole = cli("fit", saved(rows), *FIT, "--json").json["objective"]
    parts = parquet(rows[:150]), saved(rows[150:].with_columns(col("is_new").cast(int)))
    assert cli("fit", *parts, *FIT, "--json").json["objective"] == pytest.approx(whole)


def test_a_saved_pivot_table_ends_in_totals(cli, model):
    rows = linear_frame(30).select(pl.format("shop {}", pl.int_range(30)).alias("shop"), "x0", "x1")
    data = parquet(pl.concat([rows, pl.DataFrame({"shop": "Total", "x0": 9.0, "x1": 7.0})]))
    assert says(cli("predict", model, data, code=3).error, "row 31 ... totals")


@pytest.mark.parametrize(
    ("write", "kind"), [("write_ipc", "Feather"), ("write_ndjson", "JSON"), ("write_json", "JSON")]
)
def test_other_formats_are_named(cli, model, write, kind):
    getattr(linear_frame(5), write)("data")
    assert kind in cli("predict", model, "data", code=3).error
