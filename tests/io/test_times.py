"""Times of day, durations, and versions that look like dates."""

import polars as pl
import pytest

from edcli.features.infer import ColumnFacts, guess_kind
from tests.support import QUICK, kinds, linear_frame, saved, says, scores

FIT = ["--value", "value", *QUICK, "-o", "m.json"]
ROWS = linear_frame(120, features=1)


def kind_of(texts, name="column"):
    facts = ColumnFacts(name)
    facts.add(pl.Series(texts * 3))
    facts.catch_up()
    return guess_kind(facts).kind


@pytest.mark.parametrize("trained", [0, 1])
def test_a_time_of_day_is_one_level_in_any_spelling(cli, trained):
    frames = [
        ROWS.with_columns(slot=pl.when(pl.col("value") > 0).then(pl.lit(early)).otherwise(pl.lit(late)))
        for early, late in (("9:00", "13:30"), ("09:00:00", "13:30:00"), ("9:00 AM", "1:30:00 PM"))
    ]
    cli("fit", saved(frames[trained]), *FIT, "--gamma", "0.1 + (slot == '9:00')")
    frames[1].with_columns(pl.col("slot").str.to_time()).write_parquet("data.parquet")
    files = ["data.parquet", *(saved(frame, f"{index}.csv") for index, frame in enumerate(frames))]
    assert len({tuple(cli("predict", "m.json", file).frame["expected_gain"]) for file in files}) == 1


def test_a_written_duration_is_a_number_of_days(cli):
    minutes = [37 * row for row in range(ROWS.height)]
    days = ROWS.with_columns(wait=pl.Series([minute / 1_440 for minute in minutes]))
    written = ROWS.with_columns(wait=pl.Series([f"{minute // 60}:{minute % 60:02}:00" for minute in minutes]))
    assert kinds(cli("fit", saved(written), *FIT, "--json").json)["wait"] == "number"
    assert scores("m.json", written.head(9)).tolist() == scores("m.json", days.head(9)).tolist()
    stray = saved(days.write_csv() + "1:30:00,0,0.5\n")
    assert says(cli("predict", "m.json", stray, code=3).error, "'1:30:00' ... not a number")
    assert kind_of(["09:00:00", "13:30:00", "24:00:00"]) == "category"


@pytest.mark.parametrize(
    ("style", "firsts", "seconds", "kind"),
    [
        ("{}.{}.{}", range(1, 5), range(1, 9), "category"),
        ("{}.{}.{}", [1], range(1, 4), "category"),
        ("{}.{}.{}", range(20, 28), range(13), "category"),
        ("{}.{}.{}", range(1, 29), range(1, 3), "date"),
        ("{}.{}.{}", [1], range(1, 13), "date"),
        ("{}.{}.{}", [1, 15], range(1, 13), "date"),
        ("{:02}.{:02}.{}", range(1, 5), range(1, 9), "date"),
        ("{}.{}.20{}", range(1, 5), range(1, 9), "date"),
    ],
)
def test_versions_are_no_dates(style, firsts, seconds, kind):
    texts = [style.format(first, second, last) for first in firsts for second in seconds for last in (10, 11)]
    assert kind_of(texts) == kind and kind_of(texts, "start_date") == "date"
