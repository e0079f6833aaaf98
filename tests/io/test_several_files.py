"""Several files, or a folder, as one table; and files with no header."""

import os
from pathlib import Path

import polars as pl
import pytest

from tests.support import QUICK, kinds, linear_frame, saved, says

col = pl.col
ROWS = linear_frame(90).rename({"x0": "Last Gift"})
FIT = ["--value", "value", *QUICK]


@pytest.fixture
def model(cli):
    cli("fit", saved(linear_frame(seed=1).rename({"x0": "Last Gift"}), "training.csv"), *FIT, "-o", "m.json")
    return "m.json"


def placed(content, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return saved(content, path)


def test_every_command_reads_them_as_one(cli, model):
    saved(ROWS)
    saved(ROWS[:30], "a.csv")
    saved(
        ROWS[30:60].select("value", "x2", "x1", last_gift="Last Gift").write_csv(separator=";", decimal_comma=True),
        "b.csv",
    )
    ROWS[60:].write_parquet("c.parquet")
    parts = ["a.csv", "b.csv", "c.parquet"]
    assert cli("predict", model, *parts, "--top", "9").out == cli("predict", model, "data.csv", "--top", "9").out
    joined, whole = (cli("evaluate", model, *data, "--json").policy() for data in (parts, ["data.csv"]))
    assert [joined["profit"], *joined["profit_interval"]] == pytest.approx([whole["profit"], *whole["profit_interval"]])
    bound = ["bound", "--model", model, "--json"]
    assert cli(*bound, *(f"--data={part}" for part in parts)).out == cli(*bound, "--data", "data.csv").out
    assert cli("fit", *parts, *FIT, "--json").json["model"] == "model.json"


def test_a_folder_gives_its_files_in_order_and_its_names_as_columns(cli, model):
    placed(ROWS[30:60], "in/region=New%20York/day=2/part.csv")
    placed(ROWS[:30], "in/region=New%20York/day=1/part.csv")
    placed(ROWS[60:], "in/region=__HIVE_DEFAULT_PARTITION__/day=1/part.csv")
    for skipped in ("in/_SUCCESS", "in/.part.crc", "in/_temporary/part.csv", "in/~$open.xlsx"):
        placed("not a table", skipped)
    placed("", "in/empty.csv")
    os.symlink("..", "in/region=New%20York/loop")
    scored = cli("predict", model, "in").frame
    assert scored.select(ROWS.columns).equals(ROWS)
    assert scored.select("region", "day")[::30].rows() == [("New York", 1), ("New York", 2), (None, 1)]
    fitted = cli("fit", "in/", *QUICK, "--json")
    assert says(fitted.err, "last ... 'value'") and fitted.json["model"] == "in.model.json"
    assert kinds(fitted.json)["region"] == "category"


def test_a_partition_may_start_with_an_underscore(cli, model):
    placed(ROWS, "in/_day=1/part.csv")
    assert cli("predict", model, "in").frame["_day"].to_list() == [1] * 90
    assert "read as data" in cli("predict", model, "in", "-o", "in/_day=1/out.csv", code=2).error


@pytest.mark.parametrize(
    ("kind", "log"),
    [("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/hoodie.properties"), ("Iceberg", "metadata/v2.metadata.json")],
)
def test_a_table_with_versions_is_refused_from_above_and_below(cli, model, kind, log):
    placed("{}", f"lake/gifts/{log}")
    ROWS.write_parquet("lake/gifts/data/day=1/part.parquet", mkdir=True)
    for path in ("lake", "lake/gifts", "lake/gifts/data/day=1", "lake/gifts/data/day=1/part.parquet"):
        assert says(cli("predict", model, path, code=3).error, f"lake/gifts ... {kind} table ... Export")
    cli("predict", model, placed(ROWS, "lake/export/all.csv"))


def test_a_column_that_some_files_lack(cli, model):
    parts = saved(ROWS[:50], "a.csv"), saved(ROWS[50:].with_columns(extra=col("x1") * 2), "b.csv")
    assert cli("predict", model, *parts).frame["extra"].null_count() == 50
    fitted = cli("fit", *parts, *FIT, "--json").json
    assert "extra" in kinds(fitted) and not fitted["warnings"]
    assert says(cli("fit", *parts, *FIT).err, "a.csv ... no column 'extra' ... missing")
    lacking = saved(ROWS.drop("x1"), "c.csv")
    refused = cli("predict", model, "a.csv", lacking, code=3)
    assert says(refused.error, "c.csv ... no column 'x1'") and not refused.out


def test_errors_and_rejects_name_the_file(cli, model):
    parts = saved(ROWS[:5], "a.csv"), saved(ROWS[5:8].write_csv() + "1,x,2,3\n", "b.csv")
    assert "b.csv, line 5" in cli("predict", model, *parts, code=3).error
    cli("predict", model, *parts, "--rejects", "r.csv")
    assert pl.read_csv("r.csv").select("line", "file").rows() == [(5, "b.csv")]
    outlier = saved(ROWS.with_columns(value=pl.when(pl.int_range(90) == 3).then(1e6).otherwise("value")), "c.csv")
    assert says(cli("evaluate", model, "a.csv", outlier).err, "c.csv, line 5 ... stakes")


def test_inputs_that_would_count_twice(cli, model):
    placed(ROWS, "in/a.csv")
    assert says(cli("predict", model, "in", "in/a.csv", code=2).error, "in/a.csv ... twice")
    assert says(cli("predict", model, "in", "-o", "in/scored.csv", code=2).error, "in/scored.csv ... read as data")
    cli("predict", model, "in", "-o", "in/_scored.csv")
    Path("nothing").mkdir()
    assert "no data" in cli("predict", model, "nothing", code=3).error


def test_each_file_has_its_own_order_of_day_and_month(cli):
    rows = ROWS.with_columns(day=pl.date(2025, pl.int_range(90) % 12 + 1, pl.int_range(90) // 5 + 1))
    expected = cli("fit", saved(rows), *FIT, "--json").json["objective"]

    def spelled(part, style, name):
        return saved(part.with_columns(col("day").dt.strftime(style)), name)

    early = spelled(rows[:60], "%d/%m/%Y", "early.csv")  # Both orders would do for these.
    day_first, month_first = spelled(rows[60:75], "%d/%m/%Y", "b.csv"), spelled(rows[75:], "%m/%d/%Y", "c.csv")
    fitted = cli("fit", early, day_first, saved(rows[75:]), *FIT, "--json")
    assert fitted.json["objective"] == pytest.approx(expected) and says(
        fitted.err, "early.csv ... 'day' ... read day first"
    )
    assert "early.csv, line 3" in cli("fit", early, day_first, month_first, *FIT, code=3).error


def test_a_model_remembers_no_header_and_an_unusual_separator(cli):
    def bare(frame, name):
        return saved(frame.write_csv(include_header=False, separator="~"), name)

    named = cli("fit", saved(ROWS), *FIT, "--json").json
    unnamed = cli("fit", bare(ROWS, "bare.txt"), "--no-header", "--separator", "~", *QUICK, "--json").json
    assert unnamed["objective"] == pytest.approx(named["objective"]) and list(kinds(unnamed)) == [
        "column_1",
        "column_2",
        "column_3",
    ]
    first, *rest = cli("predict", "bare.model.json", bare(ROWS.drop("value"), "new.txt"), "--strict").out.splitlines()
    assert first.startswith("column_1~column_2~column_3~decision") and len(rest) == 90
    headed = saved(ROWS.rename(dict(zip(ROWS.columns, ["column_1", "column_2", "column_3", "z"], strict=True))))
    assert cli("predict", "bare.model.json", headed).frame.height == 90


def test_unnamed_columns_cannot_shift_unnoticed(cli):
    rows = ROWS.select("value", "Last Gift", "x1", "x2", note=pl.int_range(90))
    cli("fit", saved(rows.write_csv(include_header=False)), "--no-header", "--value", "column_1", *QUICK)
    shifted = saved(rows.drop("value").write_csv(include_header=False))
    assert says(cli("predict", "data.model.json", shifted, code=3).error, "4 columns ... 5")
