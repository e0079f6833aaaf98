"""From a log to decisions: money and time beside Featuretools, and how time and memory grow with the events."""

import sys
import time
import warnings
from contextlib import contextmanager
from datetime import date, timedelta
from functools import cache
from unittest.mock import patch

import numpy as np
import polars as pl

import edcli
from benchmarks.cluster import ROWS, two_workers
from benchmarks.data import FOLDER, cached
from benchmarks.measure import EDCLI, in_turns, python, run
from edcli.datasets import simulated_frames
from edcli.history import fit, scoring

LETTER, MARGIN, HORIZON = 0.68, 0.1, timedelta(days=91)
LOG_KEYWORDS = {"key": "customer", "time": "date", "value": f"{MARGIN} * amount", "gamma": LETTER}
PRIMITIVES = ["count", "sum", "mean", "max", "min", "std", "time_since_last", "time_since_first", "avg_time_between"]
col = pl.col


def _orders(events):
    return pl.concat(simulated_frames("orders", events, 0, LETTER, False)).select("customer", "date", "amount")


def _with_value(log, rows):
    """Give each row, which has a customer and a time, the margin on the orders of the next horizon."""
    ahead = rows.join(log, on="customer").filter(col("date") >= col("time"), col("date") < col("time") + HORIZON)
    values = ahead.group_by("customer", "time").agg(value=MARGIN * col("amount").sum())
    return rows.join(values, on=["customer", "time"], how="left", maintain_order="left").fill_null(0)


def _featuretools_columns(log, rows):
    """Deep feature synthesis, over the whole past and over the last horizon."""
    import featuretools as ft
    import pandas as pd

    orders = pd.DataFrame(log.with_columns(col("date").cast(pl.Datetime("ns"))).to_dict(as_series=False))
    entities = ft.EntitySet().add_dataframe(orders, "orders", index="order", make_index=True, time_index="date")
    entities.normalize_dataframe("orders", "customers", "customer").add_last_time_indexes()
    cutoffs = pd.DataFrame({"instance_id": rows["customer"].to_list(), "time": pd.to_datetime(rows["time"].to_list())})
    shared = {
        "entityset": entities,
        "target_dataframe_name": "customers",
        "cutoff_time": cutoffs,
        "trans_primitives": [],
    }
    matrices = (
        ft.dfs(**shared, agg_primitives=primitives, training_window=window, include_cutoff_time=False)[0]
        for primitives, window in ((PRIMITIVES, None), (PRIMITIVES[:3], f"{HORIZON.days} days"))
    )
    return np.hstack([matrix.astype("float64").to_numpy() for matrix in matrices])


def _featuretools_decisions(log, training, later):
    from lightgbm import LGBMRegressor

    learner = LGBMRegressor(objective="tweedie", verbose=-1)
    learner.fit(_featuretools_columns(log, training), training["value"].clip(0).to_numpy())
    return learner.predict(_featuretools_columns(log, later)) > LETTER


@contextmanager
def _timing(module, name, seconds):
    """Add the time of each call of a function to a list."""
    function = getattr(module, name)

    def timed(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
        return result

    with patch.object(module, name, timed):
        yield


def _compared(name, later, ours, theirs):
    results = []
    for decide in (ours, theirs):
        start, of_columns = time.perf_counter(), []
        with (
            _timing(fit, "training_table", of_columns),
            _timing(scoring, "table_for_model", of_columns),
            _timing(sys.modules[__name__], "_featuretools_columns", of_columns),
        ):
            profit = np.asarray(decide()) @ (later["value"] - LETTER).to_numpy()
        results.append((profit, sum(of_columns), time.perf_counter() - start))
    (profit, columns, whole), (peer_profit, peer_columns, peer_whole) = results
    return (
        f"{name}: {profit / peer_profit:.3f} times the money of Featuretools with LightGBM ({profit:,.0f}). The "
        f"columns are made {peer_columns / columns:.0f} times as fast ({columns:.2f} s), and the whole job is "
        f"{peer_whole / whole:.1f} times as fast ({whole:.1f} s)"
    )


def _mailing(name, whole_log, today, cutoffs):
    log = whole_log.filter(col("date") < today)

    def rows_at(day):
        return _with_value(whole_log, log.filter(col("date") < day).select(col("customer").unique().sort(), time=day))

    training, later = pl.concat(rows_at(today - number * HORIZON) for number in range(1, cutoffs + 1)), rows_at(today)

    def ours():
        decided = edcli.fit(log, **LOG_KEYWORDS, horizon="91d", as_of=today).decide(log, as_of=today)
        return later.join(decided, on="customer", maintain_order="left")["decision"]

    return _compared(name, later, ours, lambda: _featuretools_decisions(log, training, later))


def _own_times(log, rows):
    """Each row is a visit by a customer, at a moment of its own."""
    seconds = np.random.default_rng(0).integers(86_400, 60 * 86_400, rows) * 1_000_000
    visits = log.filter(col("date") < date(2025, 7, 1)).sample(rows, seed=0)
    visits = visits.select("customer", time=col("date").cast(pl.Datetime) + pl.Series(seconds).cast(pl.Duration))
    visits = _with_value(log, visits).sort("time")
    training, later = visits[: rows * 3 // 4], visits[rows * 3 // 4 :]

    def ours():
        model = edcli.fit(training, related=log, key="customer", time="time", value="value", gamma=LETTER)
        return model.decide(later.drop("value"), related=log)["decision"]

    name = f"{rows:,} rows with times of their own, and {len(log):,} simulated orders"
    return _compared(name, later, ours, lambda: _featuretools_decisions(log, training, later))


def featuretools(data):
    warnings.simplefilter("ignore")
    log = _orders(200_000)
    yield _mailing("200,000 simulated orders", log, date(2025, 10, 1), cutoffs=6)
    if data:
        music = pl.read_csv(data / "logs" / "music.csv.gz", try_parse_dates=True).drop("discs")
        yield _mailing("music", music, date(1998, 4, 1), cutoffs=4)
    yield _own_times(log, 2_000)


# What an engineer would write by hand: 38 aggregates, over the whole past and five windows.
POLARS_SCRIPT = """
import polars as pl
log = pl.read_csv({path!r}, schema_overrides={{"customer": pl.String, "date": pl.Date}})
log = log.with_columns(age=(log["date"].max() - pl.col("date")).dt.total_days())
windows = {{str(days): pl.when(pl.col("age") < days).then("amount") for days in (7, 30, 91, 182, 365, 10**6)}}
names = ["count", "sum", "mean", "max", "min", "std"]
aggregates = [getattr(pl.col(days), name)().alias(f"{{name}} {{days}}") for days in windows for name in names]
log.with_columns(**windows).group_by("customer").agg(*aggregates, last=pl.min("age"), first=pl.max("age"))
"""


@cache
def _log_model():
    FOLDER.mkdir(parents=True, exist_ok=True)
    edcli.fit(_orders(20_000), **LOG_KEYWORDS, horizon="91d", learner="linear", output=FOLDER / "orders.json")
    return FOLDER / "orders.json"


def _predict_log(path):
    return [*EDCLI, "predict", _log_model(), path, "--max-drift", 1e9, "--selected", "-q"]


def _long_log(events, is_crowded=False):
    """Copies of one simulated log, each with customers of its own, who have 20 events on average."""
    size = min(events, 2_000_000)
    log = _orders(size)
    number = col("customer").rank("dense") % (size // 20)
    for copy in range(events // size):
        key = pl.format("C{}", number + copy * size)
        yield log.with_columns(
            customer=pl.when(is_crowded & (pl.int_range(size) % 2 == 0)).then(pl.lit("C")).otherwise(key)
        )


def _log_file(events, is_crowded=False):
    def in_order():
        yield pl.concat(_long_log(events, is_crowded)).sort("date", maintain_order=True)

    return cached(f"log-{events}-{is_crowded}.csv", in_order())


def log_predict(_):
    path = _log_file(10_000_000)
    ours, peer = _predict_log(path), python(POLARS_SCRIPT.format(path=str(path)))
    seconds, peer_seconds = in_turns([ours, peer], 3)
    yield (
        f"{seconds / peer_seconds:.2f} times a Polars script: {seconds:.1f} s and {run(ours)[1]:,.0f} MB, against "
        f"{peer_seconds:.1f} s and {run(peer)[1]:,.0f} MB"
    )


def log_growth(_):
    """Time `predict` on a log in which a single key has a million events, beside an even one."""
    for is_crowded in (False, True):
        seconds, peak = run(_predict_log(_log_file(2_000_000, is_crowded)))
        yield f"2,000,000 events{', half of one key' * is_crowded}: {seconds:.1f} s and {peak:,.0f} MB"


def log_cluster(_):
    for events in (ROWS // 10, ROWS):
        if not (folder := FOLDER / f"log-{events}").exists():
            (unfinished := folder.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
            for number, part in enumerate(_long_log(events)):
                part.write_parquet(unfinished / f"{number:03}.parquet")
            unfinished.rename(folder)
        outputs = FOLDER / "alone.parquet", FOLDER / "spread.parquet"
        alone, peak = run([*_predict_log(folder), "-o", outputs[0]])
        with two_workers() as (flags, workers_peak):
            spread, clients_peak = run([*_predict_log(folder), "-o", outputs[1], *flags])
            yield (
                f"{events:,} events: {spread:.0f} s, with {clients_peak:,.0f} MB on the client and "
                f"{workers_peak():,.0f} MB on a worker. One process: {alone:.0f} s and {peak:,.0f} MB. "
                "The outputs are " + ("the same" if outputs[0].read_bytes() == outputs[1].read_bytes() else "DIFFERENT")
            )
