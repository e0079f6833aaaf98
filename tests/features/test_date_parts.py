"""A date's month, weekday and hour are used where they earn their place."""

import datetime

import numpy as np
import polars as pl
import pytest

from edcli.features.kinds import FIRST_LEVEL, PART_LEVELS, DatePartFeature
from tests.support import linear_frame, replacing, saved, scores

col = pl.col
FIT = ["--value", "value", "--loss", "logistic", "--lambda", "0.001", "--cv", "3", "--json"]
EFFECTS = {
    "month": col("at").dt.month().is_in([11, 12]),
    "weekday": col("at").dt.weekday() >= 6,
    "hour": col("at").dt.hour() < 6,
}


def timed_rows(effect, seed=0, rows=3_000, days=1_100):
    seconds = np.random.default_rng(seed).integers(days * 86_400, size=rows) + 1_600_000_000
    frame = linear_frame(rows, seed).with_columns(at=pl.from_epoch(pl.Series(seconds)))
    return frame.with_columns(col("value") + 2 * effect - 0.5)


def parts_in(result):
    return [part for feature in result.json["features"] if feature["name"] == "at" for part in feature["parts"]]


def test_the_parts_against_the_calendar():
    rng = np.random.default_rng(0)
    seconds = np.append(rng.integers(-2 * 10**9, 4 * 10**9, 500), 3_600 * rng.integers(10**6, size=500))
    for part, style in (("month", "%b"), ("weekday", "%a"), ("hour", "%H:00")):
        codes = (
            DatePartFeature("at", levels=PART_LEVELS[part], date_part=part).codes_of(seconds / 86_400).astype(int)
            - FIRST_LEVEL
        )
        times = [datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=int(each)) for each in seconds]
        assert [PART_LEVELS[part][code] for code in codes] == [time.strftime(style) for time in times]


@pytest.mark.parametrize("part", EFFECTS)
def test_a_part_that_matters_is_used_and_earns(cli, part):
    assert parts_in(cli("fit", saved(timed_rows(EFFECTS[part])), *FIT, "-o", "with.json")) == [part]
    assert parts_in(cli("fit", "data.csv", *replacing(FIT, "--cv", "0"), "-o", "without.json")) == []
    fresh = timed_rows(EFFECTS[part], seed=1)
    with_part, without = (
        fresh["value"].to_numpy() @ (scores(name, fresh) > 0) for name in ("with.json", "without.json")
    )
    assert with_part > 1.05 * without


def test_a_part_that_does_not_is_left_out(cli):
    for seed in range(5):
        assert parts_in(cli("fit", saved(timed_rows(pl.lit(0), seed)), *FIT)) == []
    # Another column tells all that the weekday would; and within one year, a month is only a trend.
    told = timed_rows(EFFECTS["weekday"]).with_columns(is_weekend=EFFECTS["weekday"])
    assert parts_in(cli("fit", saved(told), *FIT)) == []
    assert parts_in(cli("fit", saved(timed_rows(EFFECTS["month"], days=300)), *FIT)) == []


@pytest.mark.parametrize("learner", ["linear", "boost"])
def test_a_part_speaks_as_its_column(cli, learner):
    how = ["--learner", learner, "--method", "regression", "--cv", "2"]
    cli("fit", saved(timed_rows(EFFECTS["month"])), "--value", "value", *how)
    explained = cli("explain", "data.model.json", "--json")
    assert {each["name"]: each["direction"] for each in explained.json["features"]}["at"] == "varies by month"
    assert "trained on" in cli("evaluate", "data.model.json", "data.csv").err
    june = saved(timed_rows(pl.lit(0), 1).filter(col("at").dt.month() == 6))
    result = cli("predict", "data.model.json", june, "--reasons", "9", "--max-drift", "0.2")
    effects = result.frame.select(pl.sum_horizontal(col("^reason_._effect$"))).to_series().to_numpy()
    assert explained.json["base_score"] + effects == pytest.approx(result.frame["decision_score"].to_numpy(), abs=1e-4)
    assert "reason_5" not in result.frame
