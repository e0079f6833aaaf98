"""The formats that `-o` writes."""

import gzip
import os
import zipfile
from datetime import datetime
from pathlib import Path

import fastexcel
import polars as pl
import pytest

from edcli.io import files, sources, write
from tests.support import QUICK, linear_frame, saved, says

col = pl.col
NOTES = ["=1+1", "007", "http://example.org", "<r><t>x</t></r>", "1234567890123456789", "12.50", "2026-01-31", None]
ROWS = linear_frame(8, 1).with_columns(note=pl.Series(NOTES))


@pytest.fixture
def model(cli):
    cli("fit", saved(linear_frame(), "training.csv"), "--gamma", "0.1", *QUICK, "-o", "m.json")
    saved(ROWS)
    return "m.json"


def sheet_of(path):
    return fastexcel.read_excel(path).load_sheet(0).to_polars()


@pytest.mark.parametrize(
    "flags", [[], ["--top", "2", "--selected"], ["--reasons", "1", "--keep", "x1"], ["--top", "0", "--selected"]]
)
def test_each_format_holds_what_the_text_does(cli, model, flags):
    text = cli("predict", model, "data.csv", *flags)
    for name in ("out.csv.gz", "out.PARQUET", "out.xlsx"):
        cli("predict", model, "data.csv", *flags, "-o", name)
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == text.out
    for frame in (pl.read_parquet("out.PARQUET"), sheet_of("out.xlsx")):
        assert frame.columns == text.frame.columns
        numbers = frame.select(pl.exclude("note", "reason_1", "value"))
        assert numbers.to_numpy().ravel().tolist() == pytest.approx(
            text.frame.select(numbers.columns).to_numpy().ravel().tolist()
        )


def test_parquet_keeps_types_and_gives_the_models_numbers_theirs(cli, model):
    cli("predict", model, "data.csv", "-o", "out.parquet")
    written = pl.read_parquet("out.parquet")
    assert written.select("x0", "note").equals(ROWS.select("x0", "note")) and written["decision"].dtype == pl.Int64
    typed = ROWS.with_columns(col("x1").cast(pl.Float32), tags=pl.lit([1, 2]), day=pl.date(2026, 1, 5))
    typed.write_parquet("data.parquet")
    cli("predict", model, "data.parquet", "-o", "out.parquet")
    kept = pl.read_parquet("out.parquet").select(typed.columns)
    assert kept.equals(typed) and kept.schema == typed.schema


def test_text_stays_text_in_a_workbook(cli, model):
    cli("predict", model, "data.csv", "--keep", "note", "--prefix", "=", "-o", "out.xlsx")
    assert sheet_of("out.xlsx")["note"].to_list() == NOTES
    with zipfile.ZipFile("out.xlsx") as archive:
        sheet = archive.read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet and b"hyperlink" not in sheet


def test_a_workbook_gets_types_only_for_text_that_had_none(cli, model):
    rows = ROWS[:2].with_columns(paid=pl.lit("12.50"), day=pl.lit("2026-01-31"), zip=pl.Series(["02134", "90210"]))
    cli("predict", model, saved(rows), "--keep", "paid,day,zip", "-o", "out.xlsx")
    assert sheet_of("out.xlsx").row(1)[:3] == (12.5, datetime(2026, 1, 31), "90210")
    rows.write_parquet("data.parquet")
    cli("predict", model, "data.parquet", "--keep", "paid,day", "-o", "out.xlsx")
    assert sheet_of("out.xlsx").row(1)[:2] == ("12.50", "2026-01-31")


def test_a_name_that_promises_another_format_gets_a_note(cli, model):
    assert says(cli("predict", model, "data.csv", "-o", "out.csv.zst", "--strict").err, "out.csv.zst ... CSV")
    assert Path("out.csv.zst").read_text() == cli("predict", model, "data.csv").out


def test_what_a_sheet_cannot_hold_is_refused(cli, model, monkeypatch):
    saved("old", "out.xlsx")
    long = saved(ROWS.with_columns(note=pl.lit("a" * 40_000)), "long.csv")
    assert says(cli("predict", model, long, "-o", "out.xlsx", code=3).error, "characters ... 'note'")
    monkeypatch.setattr(write, "SHEET_ROWS", 8)
    assert says(cli("predict", model, "data.csv", "-o", "out.xlsx", code=3).error, "out.xlsx ... 7 rows")
    assert Path("out.xlsx").read_text() == "old"
    cli("predict", model, "data.csv", "--selected", "-o", "out.xlsx")


@pytest.mark.parametrize("name", ["out.csv.gz", "out.parquet", "out.xlsx"])
def test_simulate_writes_each_format(cli, name):
    cli("simulate", "donors", "--rows", "900", "-o", name)
    cli("simulate", "donors", "--rows", "900", "-o", "out.csv")
    found, expected = (
        cli("fit", data, "--gamma", "0.3", *QUICK, "--json").json["objective"] for data in (name, "out.csv")
    )
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("name", ["out.csv.gz", "out.parquet", "out.xlsx"])
def test_a_full_disk_gets_one_line(cli, model, name):
    os.symlink("/dev/full", name)
    assert "No space left" in cli("predict", model, "data.csv", "-o", name, code=3).error


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_its_owner(cli, model):
    os.chown(saved("old", "out.csv"), 1234, 5678)
    cli("predict", model, "data.csv", "-o", "out.csv")
    assert (os.stat("out.csv").st_uid, os.stat("out.csv").st_gid) == (1234, 5678)


def test_one_output_has_one_decimal_mark(cli, model, monkeypatch):
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    monkeypatch.setattr(sources, "CHUNK_BYTES", 1_000)
    late = saved("x0;x1;x2;paid\n" + "1;2;3;4\n" * 3_000 + "1;2;3;4,5\n" + "1;2;3;4\n" * 500 + "1,5;2;3;4\n")
    scored = cli("predict", model, late, "--keep", "x0,paid").out
    assert "," not in scored and "\n1;4.5;" in scored and "\n1.5;4;" in scored
    german = (
        saved("x0;x1;x2;version\n1,5;2;3;a.1\n", "a.csv"),
        saved('x0,x1,x2,version\n"1,234.5",2,3,1.2.3\n', "b.csv"),
    )
    assert cli("predict", model, *german).out.splitlines()[2].startswith("1.234,5;2;3;1.2.3;1;")


def test_thousands_follow_the_outputs_decimal_mark(cli, model):
    first = saved("x0;x1;x2;fee;name\n1.5;2;3;7.25;Fr. 5\n", "a.csv")
    second = saved("x0;x1;x2;fee;name\n1,5;2;3;12.000;192.168.100.200\n", "b.csv")
    lines = cli("predict", model, first, second).out.splitlines()
    assert lines[1].startswith("1.5;2;3;7.25;Fr. 5;") and lines[2].startswith("1.5;2;3;12,000;192.168.100.200;")


def test_a_column_of_versions_does_not_set_the_outputs_mark(cli, model):
    row = cli("predict", model, saved("x0;x1;x2;version;fee\n1,5;2;3;1.10;7,25\n")).out.splitlines()[1]
    assert row.startswith("1,5;2;3;1.10;7,25;") and row.count(".") == 1


FORMULAS = [
    "=1+1",
    " =A1",
    "@SUM(1,1)",
    "+cmd|' /C calc'!A0",
    "-2+3",
    '=HYPERLINK("x")&"y"',
    "-A1",
    "+A1-B1",
    "+SUM(A:A)",
]
LOOK_ALIKES = ["-5", "-1e+5", "+44 20 7946 0000", "+1 (800) 555-0100", "@ann", "-", '="0071"', "- fine, thanks!", "a=b"]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz"])
def test_text_output_keeps_formulas_as_text_and_nothing_else_changes(cli, name):
    cli("fit", saved(linear_frame()), *QUICK)
    cells = FORMULAS + LOOK_ALIKES
    rows = linear_frame(len(cells)).with_columns(pl.Series("=note()", cells))
    assert says(cli("predict", "data.model.json", saved(rows), "-o", name).err, "'=note()' ... formulas")
    assert pl.read_csv(name)["'=note()"].to_list() == [f"'{cell}" for cell in FORMULAS] + LOOK_ALIKES
    assert "formulas" not in cli("predict", "data.model.json", "data.csv", "-o", "out.parquet").err
    assert pl.read_parquet("out.parquet")["=note()"].to_list() == cells
    cli("predict", "data.model.json", saved("x0,x1,x2\n1,2,3\n=1+1,2,3\n"), "--rejects", "rejects.csv")
    assert pl.read_csv("rejects.csv")["record"].to_list() == ["'=1+1,2,3"]


def test_a_name_in_gz_is_compressed_or_refused(cli, model):
    cli("predict", model, saved(ROWS.write_csv() + "1,2\n"), "--rejects", "bad.csv.gz")
    assert pl.read_csv(gzip.decompress(Path("bad.csv.gz").read_bytes()))["record"].to_list() == ["1,2"]
    for flag in ("-o", "--report"):
        refused = cli("fit", "data.csv", "--value", "value", *QUICK, flag, "out.gz", code=2)
        assert says(refused.error, f"{flag} out.gz ... never compressed")
