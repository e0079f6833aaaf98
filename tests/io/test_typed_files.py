"""Parquet and workbooks: a cell that has a type keeps it."""

import base64
import io
import uuid
import zipfile
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from tests.support import QUICK, kinds, linear_frame, process, saved, says, scores, zipped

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


def test_a_time_zone_that_is_an_offset(cli):
    rows = linear_frame().with_columns(at=(pl.int_range(300) ** 2 * 10**9).cast(pl.Datetime("us", "UTC")))
    cli("fit", parquet(rows), *FIT)
    # Polars cannot write such a zone, so it takes the place of a name of the same length in the stored schema.
    rows.with_columns(pl.col("at").dt.convert_time_zone("Israel")).write_parquet("o")
    schema = pl.read_parquet_metadata("o")["ARROW:schema"].encode()
    with_offset = base64.b64encode(base64.b64decode(schema).replace(b"Israel", b"+05:30"))
    assert with_offset != schema
    saved(Path("o").read_bytes().replace(schema, with_offset), "o")
    assert (
        process("predict", "data.model.json", "o").stdout.decode()
        == cli("predict", "data.model.json", "data.parquet").out
    )


def workbook(fill, rows=(("x0", "x1", "note"), (1, 2, "a"), (3, 4, "b"), (5, 6, "c"))):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet("Gifts")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        fill(sheet)
    return saved(file.getvalue(), "data.xlsx")


def test_the_first_visible_sheet_of_cells_is_read(cli, model):
    with xlsxwriter.Workbook("data.xlsx") as book:
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Now!$A$2:$A$2"})
        book.add_chartsheet("Chart").set_chart(chart)
        for name, number in (("Old", 1), ("Now", 2), ("Next", 3)):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["x0", number])
            sheet.write_column(0, 1, ["x1", number])
        book.get_worksheet_by_name("Old").hide()
    for flags, number in (([], 2), (["--sheet", "next"], 3), (["--sheet", "Old"], 1)):
        assert cli("predict", model, "data.xlsx", *flags).frame["x0"].to_list() == [number]
    assert "'Chart', 'Old', 'Now', 'Next'" in cli("predict", model, "data.xlsx", "--sheet", "Last", code=3).error
    assert "no cells" in cli("predict", model, "data.xlsx", "--sheet", "Chart", code=3).error


def edited(old, new):
    with zipfile.ZipFile("data.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    return saved(zipped({name: part.replace(old, new) for name, part in parts.items()}), "data.xlsx")


def test_cells_with_no_value_are_named(cli, model):
    workbook(lambda sheet: sheet.write_formula("B3", "=A1:A9", None, "#REF!"))
    spilled = cli("predict", model, edited(b"#REF!", b"#SPILL!"))
    assert says(spilled.err, "#SPILL! ... B3") and spilled.frame["x1"].to_list() == [2, None, 6]
    workbook(lambda sheet: [sheet.write_formula(row, 1, f"=A{row + 1}*2") for row in (1, 2, 3)])
    for result in (cli("predict", model, "data.xlsx"), cli("predict", model, edited(b"</f><v>0</v>", b"</f><v/>"))):
        assert says(result.err, "3 formulas ... B2")
        assert result.frame["x1"].null_count() == 3
    workbook(lambda sheet: [sheet.write_formula(row, 1, f"=A{row + 1}-1", None, 2 * row - 2) for row in (1, 2, 3)])
    assert cli("predict", model, "data.xlsx", "--quiet").frame["x1"].to_list() == [0, 2, 4]


def test_merged_cells_count_on_each_row(cli, model):
    merged = cli("predict", model, workbook(lambda sheet: sheet.merge_range("C2:C3", "both")))
    assert merged.frame["note"].to_list() == ["both", "both", "c"] and "C2" in merged.err
    assert says(
        cli("predict", model, workbook(lambda sheet: sheet.merge_range("B3:B4", 7))).err, "Warning ... merged ... B3"
    )


def test_a_sheets_text_cells_have_their_own_decimal_mark(cli, model):
    rows = [("x0", "x1"), (2.375, "0,5"), ("2,375", 0.5)]
    first, second = cli("predict", model, workbook(lambda _: None, rows)).out.splitlines()[1:]
    assert first == second and first.startswith("2.375,0.5,")
    assert says(cli("predict", model, workbook(lambda _: None, [rows[0], (1, 1), rows[2]])).err, "A3 ... 2375")


def test_a_message_counts_a_sheets_rows(cli, model):
    rows = [("x0", "x1", "note"), (1, 2, "one\ntwo\nthree"), (3, "many", "b")]
    assert says(cli("predict", model, workbook(lambda _: None, rows), code=3).error, "data.xlsx, row 3 ... 'x1'")


def test_a_list_in_a_sheet_gives_no_other_column_a_decimal_comma(cli, model):
    rows = [("x0", "x1", "sizes"), (2.375, "1.5", "1,2"), (1.25, "2.5", "3,4")]
    scored = cli("predict", model, workbook(lambda _: None, rows), "--strict").frame
    assert scored.select("x0", "x1", "sizes").rows() == [(2.375, 1.5, "1,2"), (1.25, 2.5, "3,4")]


def test_pandas_periods_get_a_warning(cli, model):
    stored = '{"index_columns": [], "columns": [{"field_name": "month", "numpy_type": "period[M]"}]}'
    data = parquet(linear_frame(5).with_columns(month=648), metadata={"pandas": stored})
    assert says(cli("predict", model, data).err, "'month' ... periods")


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
