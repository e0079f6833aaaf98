"""The exported SQL against `predict`, on the same typed rows."""

import gzip
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

from edcli import sql
from edcli.errors import UsageError
from edcli.spelling import LEVEL_RULES
from tests.awkward import CONFIGURATIONS, COSTS, ODD_ACTION, ODD_NAME, awkward_rows, respelled
from tests.databases import in_duckdb, in_sqlite, postgres_programs, postgres_server
from tests.frozen import FORMAT_1, rows_for
from tests.support import LOAN_COSTS, QUICK, saved, says, simulated, some_of
from tests.thresholds import on_thresholds

CARD = ["--learner", "scorecard", "--cv", "0"]


@pytest.fixture(scope="session")
def in_postgres():
    if not postgres_programs():
        pytest.skip("needs a PostgreSQL server")
    with postgres_server() as runner:
        yield runner


@pytest.fixture(params=["duckdb and sqlite", "postgres"])
def engines(request):
    if request.param == "postgres":
        return {"postgres": request.getfixturevalue("in_postgres")}
    return {"duckdb": in_duckdb, "sqlite": in_sqlite}


@pytest.fixture
def fitted(cli, folder, request):
    """Both sets of engines take the same model."""

    def fit(frame, *flags):
        path = folder / f"export-{abs(hash((request.function.__name__, flags)))}.json"
        if not path.exists():
            frame.write_parquet("training.parquet")
            cli("fit", "training.parquet", *flags, "-o", path)
        return path

    return fit


def predicted(cli, model, frame, *flags):
    frame.write_parquet("new.parquet")
    cli("predict", model, "new.parquet", "-o", "decided.parquet", *flags)
    return pl.read_parquet("decided.parquet")


def assert_same(found, expected, added_from):
    assert found.columns == expected.columns
    found = found.sort("row")
    for name in expected.columns[added_from:]:
        if expected[name].dtype == pl.Float64:
            assert found[name].cast(pl.Float64).to_numpy() == pytest.approx(
                expected[name].to_numpy(), abs=1e-9, rel=1e-9
            )
        else:
            assert found[name].to_list() == expected[name].to_list()


def check(cli, engines, model, frame):
    frame = frame.with_row_index("row").cast({"row": pl.Int64})
    expected = predicted(cli, model, frame)
    for dialect, run in engines.items():
        query = cli("export", model, "--sql", dialect).out
        assert query.startswith("SELECT")
        assert_same(run(query, frame), expected, frame.width)
    return expected


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_every_kind_of_model_decides_as_predict_does(cli, engines, fitted, few_trees, configuration):
    costs, flags = CONFIGURATIONS[configuration]
    model = fitted(awkward_rows(900), *COSTS[costs], *flags)
    expected = check(cli, engines, model, on_thresholds(model, respelled(awkward_rows(150, seed=1)), most=25))
    assert 0 < expected["decision"].mean() < 1


@pytest.mark.parametrize(
    "name",
    some_of(["donors-linear-hinge", "donors-linear-regression", "loans-average", "loans-boost-logistic"], one_in=2),
)
def test_a_model_of_format_1(cli, engines, name):
    model = FORMAT_1 / f"{name}.json"
    check(cli, engines, model, pl.read_csv(rows_for(model), try_parse_dates=True))


def test_months_weekdays_and_hours(cli, engines, fitted):
    rng = np.random.default_rng(0)
    times = pl.Series(
        "at", [datetime(2023, 1, 1) + timedelta(minutes=each) for each in rng.integers(0, 1_200_000, 2_500).tolist()]
    )
    value = (
        (times.dt.month() % 3 - 1) + (times.dt.weekday() > 5) - (times.dt.hour() < 8) + rng.normal(0, 0.3, len(times))
    )
    model = fitted(
        pl.DataFrame([times, value.alias("value")]), "--learner", "linear", "--method", "regression", "--cv", "2"
    )
    assert cli("explain", model, "--json").json["features"][0]["parts"] == ["month", "weekday", "hour"]
    ends = [
        datetime(year, month, 1) - timedelta(seconds=back)
        for year in (1900, 1969, 2000, 2024, 2100)
        for month in range(1, 13)
        for back in (0, 0.75, 1)
    ]
    new = pl.DataFrame({"at": [*ends, *times[:50], None]})
    for typed in (new, new.cast(pl.Date), new.with_columns(pl.col("at").dt.replace_time_zone("UTC"))):
        check(cli, engines, model, typed)


EXPRESSIONS = [
    "a / b",
    "min(a / b, 3) + max(log(abs(a)), -2)",
    "a ** b + sqrt(a + 2) - exp(b)",
    "2 ** -a * (1 / 3) - -b",
    "(a < b) + 2 * (a == b) + 4 * (not a) + 8 * (-1 < b <= 1)",
    "(a or b) + 2 * (a and b)",
    "min(a * log(abs(a)), 3) + (1 / b - 1 / b < 1)",
    "a in (1, 2, b)",
    "(tag == 'NA') + 2 * (tag == '') + 4 * (tag in ('x', 'É', '7')) + 8 * (tag != \"it's\")",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_costs_and_the_rows_that_predict_refuses(cli, engines, fitted, expression):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(1, 4, 200) for name in "ab"} | {"tag": rng.choice(["x", "y"], 200)}
    training = pl.DataFrame(columns | {"bad": rng.integers(0, 2, 200)})
    model = fitted(training, "--label", "bad", "--fn-cost", "500", "--fp-cost", f"1 + ({expression})", *CARD)
    numbers, tags = [-3, -1, 0, 1, 2, None], ["x", " X ", "na", "N/A", "", None, "é", "007.0", "IT'S"]
    grid = [(a, b, tag) for a in numbers for b in numbers for tag in tags]
    frame = pl.DataFrame(grid, schema=["a", "b", "tag"], orient="row").with_row_index("row").cast({"row": pl.Int64})
    expected = predicted(cli, model, frame, "--rejects", "rejects.csv")
    assert len(expected) > 50
    for dialect, run in engines.items():
        found = run(cli("export", model, "--sql", dialect).out, frame)
        is_decided = found["row"].is_in(expected["row"].implode())
        assert len(found) == len(frame) and all(
            each.is_null().all() for each in found.filter(~is_decided)[:, frame.width :]
        )
        assert_same(found.filter(is_decided), expected, frame.width)


def test_the_names_of_the_table_and_of_the_new_columns(cli, engines, loan_model):
    frame = (
        simulated("loans", 20).with_columns(decision=pl.lit("old"), v1=1, row=pl.int_range(20)).cast({"v1": pl.Int64})
    )
    expected, table = predicted(cli, loan_model, frame, "--prefix", 'my "'), """q1.a"; DROP TABLE 'x' --"""
    for dialect, run in engines.items():
        found = run(
            cli("export", loan_model, "--sql", dialect, "--table", f"`{table}`", "--prefix", 'my "').out, frame, table
        )
        assert_same(found, expected, frame.width)
        assert found.sort("row")[:, : frame.width].rows() == frame.rows()
    assert 'FROM "risk"."loans" AS' in cli("export", loan_model, "--sql", "postgres", "--table", "risk.loans").out


def test_trees_over_many_levels_add_no_joins_to_the_plan_in_duckdb(cli, fitted, few_trees):
    rng = np.random.default_rng(0)
    branch = rng.integers(0, 20, 3_000)
    rows = pl.DataFrame({"branch": [f"b{each}" for each in branch], "bad": rng.random(3_000) < 0.1 + branch % 2 / 2})
    model = fitted(rows, "--label", "bad", "--fn-cost", "2", "--fp-cost", "1", "--learner", "boost", "--cv", "0")
    with duckdb.connect() as database:
        database.execute("CREATE TABLE data (branch TEXT); INSERT INTO data VALUES ('b1'), ('b2')")
        [(_, plan)] = database.execute(
            "EXPLAIN (FORMAT JSON) " + cli("export", model, "--sql", "duckdb").out
        ).fetchall()
    assert plan.count("HASH_JOIN") <= 1  # For the words that mean a missing value.


def test_values_around_the_threshold_that_trees_put_just_above_0(cli, engines, fitted, few_trees):
    rng = np.random.default_rng(0)
    count = rng.integers(-1, 2, 600)
    rows = pl.DataFrame({"count": count, "bad": rng.random(600) < 0.15 + 0.6 * (count == 0)})
    model = fitted(rows, "--label", "bad", "--fn-cost", "2", "--fp-cost", "1", "--learner", "boost", "--cv", "0")
    around = on_thresholds(model, rows.head(5))
    assert around["count"].is_between(1e-36, 1e-34).any()
    check(cli, engines, model, around)


# The cells of each category, and the type that a database may give it.
TYPED = {
    "member": (["Yes", None], "boolean"),
    "lapsed": (["n", "n", None], "boolean"),
    "agreed": (["t", "f", None], "boolean"),
    "slot": (["9:00", "14:30", None], "time"),
    "wave": (["2024/1/5", "2024/11/25"], "date"),
    "batch": (["2024-03-01T08:15:00", "2024-03-02"], "timestamp"),
    "rate": (["0.50", "7", "1e2", "-2.25"], "decimal(9, 3)"),
    "city": (["ISPARTA", "Iğdır", "izmir", "Çan", "Can"], "text"),
}


def rows_of(cells_by_name):
    """Each level adds its own amount to the value."""
    rng = np.random.default_rng(0)
    picks = {name: rng.integers(0, len(cells), 300) for name, cells in cells_by_name.items()}
    columns = {name: [cells[pick] for pick in picks[name]] for name, cells in cells_by_name.items()}
    value = sum(picks.values()) + rng.normal(size=300)
    return pl.DataFrame(columns | {"value": value - value.mean(), "row": range(300)})


def test_categories_that_the_database_has_typed_or_collates(cli, engines, fitted):
    rows = rows_of({name: cells for name, (cells, _) in TYPED.items()})
    costs = ["--value", "value", "--gamma", "0.1 + (agreed == 't') - (slot == '9:00')", "--ignore", "row"]
    model = fitted(rows, *costs, "--categorical", ",".join(TYPED), *QUICK)
    rows[0, "rate"], rows[1, "city"], rows[2, "city"] = "3.5", "İzmir", "ızmir"
    expected, types = predicted(cli, model, rows), {name: kind for name, (_, kind) in TYPED.items()}
    truths = rows.with_columns(pl.col("member", "lapsed", "agreed").str.contains("Yes|t"))
    assert_same(predicted(cli, model, truths), expected, rows.width)
    cases = [
        ("duckdb", rows, types | {"city": "text COLLATE nocase.noaccent"}),
        ("duckdb", rows, {"city": "text COLLATE tr", "rate": "double"}),
        ("sqlite", truths, types | {"city": "text COLLATE nocase"}),
        ("postgres", rows, types | {"city": 'text COLLATE "tr-x-icu"'}),
        ("postgres", rows, {"city": "text COLLATE pg_temp.loose", "member": "pg_temp.flag", "slot": "interval"}),
    ]
    for dialect, frame, stated in (case for case in cases if case[0] in engines):
        found = engines[dialect](cli("export", model, "--sql", dialect).out, frame, types=stated)
        assert_same(found, expected, rows.width)


def test_stated_missing_values_and_the_level_na(cli, engines, fitted):
    rows = rows_of({"region": ["NA", "EU", None, "n.v.", "-99"], "size": [1.0, 2.0, 5.0, -99.0, None]}).with_columns(
        day=pl.when(pl.col("row") % 3 > 0).then(pl.date(2025, 1, 1 + pl.col("row") % 28)).otherwise(pl.date(1900, 1, 1))
    )
    stated = ["--missing", "-99", "--missing", "N.V.", "--missing", "1900-01-01"]
    model = fitted(rows, "--value", "value", "--ignore", "row", *stated, *QUICK)
    expected = predicted(cli, model, rows)
    for dialect, run in engines.items():
        assert_same(run(cli("export", model, "--sql", dialect).out, rows), expected, rows.width)


def test_a_typed_cell_that_may_be_either_of_two_levels_gets_no_decision(cli, engines, fitted):
    rows = rows_of({"reply": ["yes", "true", "no"], "day": ["01/02/2024", "02/01/2024", "03/03/2024"]})
    model = fitted(rows, "--value", "value", "--ignore", "row", "--categorical", "day", *QUICK)
    typed = rows.with_columns(pl.col("reply") != "no", pl.col("day").str.to_date("%d/%m/%Y"))
    is_clear = (rows["reply"] == "no") & (rows["day"] == "03/03/2024")
    for dialect in engines.keys() - {"sqlite"}:
        found = engines[dialect](cli("export", model, "--sql", dialect).out, typed).sort("row")
        assert (found["decision"].is_not_null() == is_clear).all()
        assert_same(found.filter(is_clear), predicted(cli, model, rows).filter(is_clear), rows.width)


def test_a_duration_is_read_from_an_interval_and_never_from_a_bare_number(cli, engines, fitted):
    spans = {"48 hours": 2, "20 days": 20, "2 months": 60, "1 year 1 month": 390}
    written = rows_of({"tenure": [*spans, None], "wait": [*spans]})
    rows = written.with_columns(
        pl.duration(days=pl.col(name).replace_strict(spans)).alias(name) for name in ("tenure", "wait")
    )
    model = fitted(rows, "--value", "value", "--gamma", "wait / 500", "--features", "tenure", *QUICK)
    for dialect in engines.keys() - {"sqlite"}:
        query = f"SELECT row, decision_score FROM ({cli('export', model, '--sql', dialect).out}) AS decided"
        found = engines[dialect](query, written, types={"tenure": "interval", "wait": "interval"})
        assert_same(found, predicted(cli, model, rows).select(found.columns), 1)
        if dialect == "duckdb":  # It sees Parquet's durations as integers.
            assert in_duckdb(query, rows)["decision_score"].is_null().all()
    assert says(cli("export", model, "--sql", "sqlite", code=2).error, "durations ... days")


def test_a_query_is_refused_just_when_it_is_too_wide_to_run(engines):
    def query_of(engine, width):
        query = sql.Query(engine, [], {}, ())
        terms = [query.named(query.input("x") + index) for index in range(width)]
        return query.select(["data"], {"total": query.total(terms)})

    for dialect in engines.keys() - {"duckdb"}:
        engine, width = sql.ENGINES[dialect], {"sqlite": 2_000, "postgres": 1_663}[dialect]
        query, rows = query_of(engine, width), pl.DataFrame({"x": [0.0]})
        assert engines[dialect](query, rows)["total"][0] == sum(range(width))
        with pytest.raises(Exception, match=r"too many columns|at most 1664"):
            engines[dialect](query.replace(" AS v2,", " AS v2, 0 AS extra,"), rows)
        with pytest.raises(UsageError, match="too wide"):
            query_of(engine, width + 1)


def test_a_name_in_gz_gets_gzip_and_can_be_written_again(cli, loan_model):
    for dialect in ("sqlite", "duckdb"):
        cli("export", loan_model, "--sql", dialect, "-o", "q.sql.gz")
    assert gzip.decompress(Path("q.sql.gz").read_bytes()).decode() == cli("export", loan_model, "--sql", "duckdb").out


def test_a_missing_column_fails_in_the_engine(cli, engines, loan_model):
    for dialect, run in engines.items():
        with pytest.raises(Exception, match="age"):
            run(cli("export", loan_model, "--sql", dialect).out, simulated("loans", 5).drop("age"))


def test_sqlite_with_a_file_imported_as_text(cli, loan_model):
    """Its shell stores a blank as empty text. An amount with a sign in it is no number there, and gets no decision."""
    frame = simulated("loans", 60).with_columns(row=pl.int_range(60))
    assert frame["income"].null_count()
    as_text = frame.with_columns(pl.exclude("row").cast(pl.String).fill_null(""))
    as_text[0, "income"] = "$1,200"
    found = in_sqlite(cli("export", loan_model, "--sql", "sqlite").out, as_text)
    assert found["decision"][0] is None
    assert_same(found[1:], predicted(cli, loan_model, frame)[1:], frame.width)


def test_spark_gets_no_variable_and_no_backslash(cli, fitted, few_trees):
    """Spark itself is too slow for a test. The benchmark `sql` runs it."""
    costs, flags = CONFIGURATIONS["several actions"]
    query = cli("export", fitted(awkward_rows(900), *COSTS[costs], *flags), "--sql", "spark").out
    assert "${" not in query and "`" + ODD_NAME.replace("`", "``") + "`" in query and ODD_ACTION in query
    assert (
        "variable" in cli("export", FORMAT_1 / "loans-average.json", "--sql", "spark", "--table", "${x}", code=3).error
    )


def test_what_is_refused(cli, loans):
    assert (
        "kernel" in cli("export", FORMAT_1 / "ring-kernel-hinge.json", "--sql", "duckdb", "-o", "q.sql", code=2).error
    )
    assert not Path("q.sql").exists()
    cli("fit", saved(pl.read_csv(loans).rename({"age": "Points"})), *LOAN_COSTS, *CARD, "-o", "m.json")
    assert "--prefix" in cli("export", "m.json", "--sql", "duckdb", code=2).error
    for flags, words in (
        ([], "Missing ... --sql"),
        (["--sql", "oracle"], "--sql ... 'oracle'"),
        (["--sql", "duckdb", "--table", "a..b"], "--table 'a..b'"),
        (["--sql", "duckdb", "--table", ""], "--table ''"),
    ):
        assert says(cli("export", "m.json", "--prefix", "x", *flags, code=2).error, words)


def test_every_rule_for_levels_has_its_sql():
    assert set(LEVEL_RULES) == {1}, "edcli/sql/query.py knows only rule 1."
