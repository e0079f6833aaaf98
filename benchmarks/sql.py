"""The exported SQL in four engines against `predict`, on whole data sets and on rows that sit on thresholds."""

import subprocess
import tempfile
import time
from contextlib import contextmanager

import polars as pl

from benchmarks.data import FOLDER, data_sets
from benchmarks.measure import EDCLI, run
from tests.awkward import CONFIGURATIONS, COSTS, awkward_rows, respelled
from tests.databases import in_duckdb, in_sqlite, postgres_server
from tests.thresholds import on_thresholds

MODELS = {"default": [], "scorecard": ["--learner", "scorecard"], "linear hinge": ["--loss", "hinge"]}
THRESHOLDS = 300
MISSING_MARKERS = [" .", "?"]  # As the donors set writes them.


@contextmanager
def spark_session():
    """Gives a runner, as `postgres_server` does."""
    from pyspark.sql import SparkSession

    settings = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}
    settings |= {"spark.driver.memory": "6g", "spark.sql.codegen.wholeStage": "false"}  # As docs/sql.md advises.
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")

    def in_spark(query, frame):
        with tempfile.TemporaryDirectory() as folder:
            frame.write_parquet(f"{folder}/in.parquet")
            spark.read.parquet(f"{folder}/in.parquet").createOrReplaceTempView("data")
            spark.sql(query).write.parquet(f"{folder}/out")
            return pl.read_parquet(f"{folder}/out/*.parquet")

    try:
        yield in_spark
    finally:
        spark.stop()


def _largest_error(found, expected):
    """Relative where a value is above 1, since some rows hold numbers near 1e29."""
    return ((found - expected).abs() / expected.abs().clip(1)).fill_null(float("inf")).max()


def _compared(engines, training, flags, rows):
    """For each engine: the rows whose decision, points or action differ, the largest error, and the seconds."""
    model, typed, decided = (FOLDER / name for name in ("scratch.json", "typed.parquet", "decided.parquet"))
    run([*EDCLI, "fit", training, *flags, "-q", "-o", model])
    rows = on_thresholds(model, rows, THRESHOLDS).with_row_index("row").cast({"row": pl.Int64})
    rows.write_parquet(typed)
    run([*EDCLI, "predict", model, typed, "-q", "-o", decided])
    expected = pl.read_parquet(decided)
    added = expected[:, rows.width :]
    for dialect, runner in engines.items():
        query = subprocess.run([*EDCLI, "export", model, "--sql", dialect], check=True, capture_output=True).stdout
        start = time.perf_counter()
        found = runner(query.decode(), rows).sort("row")
        seconds = time.perf_counter() - start
        assert found.columns == expected.columns
        differing = sum(found[each.name].ne_missing(each).sum() for each in added if each.dtype != pl.Float64)
        errors = [_largest_error(found[each.name], each) for each in added if each.dtype == pl.Float64]
        size = f"{len(query) / 1e3:,.0f} kB"
        yield f"{dialect}: {differing} of {len(rows):,} differ, error {max(errors):.0e}, {size}, {seconds:.0f} s"


def sql(folder):
    FOLDER.mkdir(parents=True, exist_ok=True)
    with postgres_server() as in_postgres, spark_session() as in_spark:
        engines = {"duckdb": in_duckdb, "sqlite": in_sqlite, "postgres": in_postgres, "spark": in_spark}
        for data in data_sets(folder):
            if data.name in ("churn", "retail_credit"):
                continue
            rows = pl.read_csv(data.path, infer_schema_length=None, try_parse_dates=True, null_values=MISSING_MARKERS)
            for name, flags in MODELS.items():
                for line in _compared(engines, data.path, [*data.arguments, *flags], rows):
                    yield f"{data.name}, {name}, {line}"
        awkward_rows(900).write_parquet(training := FOLDER / "awkward.parquet")
        for name, (costs, flags) in CONFIGURATIONS.items():
            for line in _compared(engines, training, [*COSTS[costs], *flags], respelled(awkward_rows(150, seed=1))):
                yield f"awkward names and levels, {name}, {line}"
