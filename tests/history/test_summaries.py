"""The made columns, against a slow and obvious version of them."""

import math
from datetime import UTC, datetime, timedelta, timezone
from statistics import fmean

import numpy as np
import polars as pl
import pytest

import edcli
from edcli.history import events
from tests.support import saved

START, DAY = datetime(2025, 1, 1, tzinfo=UTC), timedelta(days=1)
FIT = {"key": "card", "time": "at", "label": "fraud", "fn_cost": 9, "fp_cost": 1, "delay": "3d", "cv": 0}
FIT |= {"loss": "logistic", "lambda_": 0.1}


def random_log(seed, rows=400):
    """Unsorted, with ties, time zones, dates with no time, refunds, blank amounts and blank keys."""
    rng, log = np.random.default_rng(seed), []
    for _ in range(rows):
        time, has_clock = START + int(rng.integers(80 * 4)) * DAY / 4, rng.random() < 0.8
        zone = timezone(timedelta(hours=int(rng.choice([0, -5, 9]))))
        time = time if has_clock else time.replace(hour=0)
        log.append(
            {
                "card": None if rng.random() < 0.05 else f"c{rng.integers(12)}",
                "time": time,
                "has_clock": has_clock,
                "at": time.astimezone(zone).isoformat() if has_clock else str(time.date()),
                "amount": None if rng.random() < 0.1 else round(rng.normal(20, 30), 2),
                "kind": str(rng.choice(["web", "shop"], p=[0.7, 0.3])),
                "fraud": int(rng.random() < 0.3),
            }
        )
    return log


def as_frame(log):
    return pl.DataFrame(log, infer_schema_length=None).drop("time", "has_clock")


def is_known(event, moment):
    return event["time"] < moment if event["has_clock"] else event["time"] + DAY <= moment


def obvious_columns(log, row):
    def known(lag=0, window=None):
        end = row["time"] - lag * DAY
        of_card = (event for event in log if event["card"] == row["card"] and is_known(event, end))
        return [event for event in of_card if not (window and is_known(event, end - window * DAY))]

    def values(rows, name="amount"):
        return [event[name] for event in rows if event[name] is not None]

    def mean(numbers):
        return fmean(numbers) if numbers else None

    past, amounts = known(), values(known())
    usual = mean(amounts)
    return {
        "count": len(past),
        "count_7d": len(known(window=7)),
        "count_1h": len(known(window=1 / 24)),
        "amount_sum": math.fsum(amounts),
        "amount_sum_30d": math.fsum(values(known(window=30))),
        "amount_mean": usual,
        "amount_max": max(amounts, default=None),
        "amount_min": min(amounts, default=None),
        "amount_ratio": row["amount"] / usual if usual and row["amount"] is not None else None,
        "kind_web_share": mean([event["kind"] == "web" for event in past]),
        "fraud_sum": sum(values(known(lag=3), "fraud")),
        "fraud_mean_7d": mean(values(known(lag=3, window=7), "fraud")),
        "days_since_first": max(((row["time"] - event["time"]) / DAY for event in past), default=None),
        "days_since_last": min(((row["time"] - event["time"]) / DAY for event in past), default=None),
    }


def made(model, rows, log):
    names = list(model.explain().to_dict()["made_columns"])
    return model.decide(rows, related={"log": log}, keep=names, max_drift=1e9).select(names)


@pytest.mark.filterwarnings("ignore::edcli.EdcliWarning")
@pytest.mark.parametrize("seed", range(4))
def test_a_row_sees_its_past_and_nothing_else(seed, monkeypatch):
    log = random_log(seed)
    frame = as_frame(log)
    model = edcli.fit(frame, related={"log": frame}, **FIT)
    found = made(model, frame, frame)
    for row, columns in zip(log, found.iter_rows(named=True), strict=True):
        expected = obvious_columns(log, row)
        expected = expected if row["card"] else dict.fromkeys(expected)
        assert {name: columns[f"log_{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)

    is_early = pl.Series([row["time"] < START + 40 * DAY for row in log])
    early = frame.filter(is_early)
    assert made(model, early, early.sample(fraction=1, shuffle=True, seed=0)).equals(found.filter(is_early))
    monkeypatch.setattr(events, "MEMORY_BYTES", 1_000)
    monkeypatch.setattr(events, "_PARTS", 5)
    assert made(model, frame, frame).equals(found)


def test_a_log_worked_by_hand(cli, order_model):
    log = "customer,date,channel,amount\nal,2024-01-01,web,4\n"
    log += "ann,2025-01-01,web,10\nann,2025-03-30,shop,30\nann,2025-03-30,web,-10\n"
    log += "bob,2025-03-31,web,5\ncy,2025-04-01,web,7\n"
    rows = cli("predict", order_model, saved(log), "--as-of", "2025-04-01").frame
    names = "days_since_last", "days_since_first", "days_between", "count", "count_30d", "amount_sum", "amount_last"
    assert rows.select("customer", *names).rows() == [
        ("al", 456, 456, None, 1, 0, 4, 4),
        ("ann", 2, 90, 88, 3, 2, 30, 10),
        ("bob", 1, 1, None, 1, 1, 5, 5),
    ]
