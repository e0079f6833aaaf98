"""--delay and --as-of: outcomes that are not yet known."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from edcli.data.delay import span_in_days
from edcli.training.folds import FoldRules, make_folds
from tests.support import QUICK, linear_frame, saved, says

TIMED = ["--value", "value", "--time", "day"]


def dated_rows(seed=0):
    """Ten rows a day, from 1 January to 31 March 2025. The last ten days have no outcome yet."""
    days = pl.Series("day", [date(2025, 1, 1) + timedelta(row // 10) for row in range(900)])
    return linear_frame(900, seed).with_columns(days, value=pl.when(days < date(2025, 3, 22)).then("value"))


def test_spans():
    assert [span_in_days(text, "--delay") for text in ("36h", "30d", "2 W", "12mo")] == [1.5, 30, 14, 365]


def test_young_rows_are_left_out_and_the_model_remembers_the_delay(cli):
    assert (
        cli("fit", saved(dated_rows()), *TIMED, "--delay", "2w", *QUICK, "-o", "m.json", "--json").json["rows"] == 760
    )
    later = saved(dated_rows(1).with_columns(pl.col("day").dt.to_string("%d/%m/%Y")))
    assert cli("evaluate", "m.json", later, "--json").json["rows"] == 760
    assert cli("evaluate", "m.json", later, "--as-of", "2025-02-01", "--json").json["rows"] == 170
    assert cli("evaluate", "m.json", later, "--delay", "10d", "--json").json["rows"] == 800
    assert says(cli("evaluate", "m.json", later, "--delay", "1d", code=3).error, "'value' has no value")
    assert says(cli("evaluate", "m.json", later, "--delay", "6mo", code=3).error, "No row is left")
    undated = saved(linear_frame(seed=2))
    assert says(cli("evaluate", "m.json", undated, code=3).error, "Outcomes take 2w")
    assert cli("evaluate", "m.json", undated, "--delay", "0d", "--json").json["rows"] == len(linear_frame(seed=2))


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_trains_on_an_outcome_that_was_not_yet_known(seed):
    rng = np.random.default_rng(seed)
    time, gap = rng.integers(100, size=500).astype(float), float(rng.integers(1, 40))
    folds = make_folds(rng.normal(size=500), 5, seed, FoldRules(time=time, gap=gap))
    for fold in range(folds.count):
        known_in_time = np.flatnonzero(time + gap < time[folds.held_out(fold)].min())
        assert len(known_in_time) and np.array_equal(folds.training(fold), known_in_time)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--delay", "30d"], "--delay needs --time"),
        ([*TIMED, "--delay", "30"], "h, d, w or mo"),
        ([*TIMED, "--as-of", "01/02/2025"], "year first"),
        ([*TIMED, "--delay", "44d"], "too short a time"),
        (["--value", "value", "--time", "x0", "--delay", "1d"], "need dates"),
    ],
)
def test_a_delay_that_cannot_be_applied_is_refused(cli, flags, complaint):
    assert says(cli("fit", saved(dated_rows()), *flags, "--loss", "logistic", code=None).error, complaint)
