import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from edcli.features import read
from edcli.features.encoder import learn_encoder
from edcli.features.kinds import NumberFeature
from edcli.io import files, sources
from edcli.models.file import open_model
from tests.support import QUICK, kinds, linear_frame, process, saved, says, scores, store_of

col = pl.col
RNG = np.random.default_rng(0)
FRAME = linear_frame().with_columns(
    running=pl.int_range(300) + 7,
    member_id=pl.Series(RNG.integers(10**6, size=300)),
    email=pl.format("m{}@example.org", pl.int_range(300)),
    remark=pl.format("rang on day {} and left word", pl.int_range(300) % 200),
    same=pl.lit("x"),
    nothing=pl.lit(None),
    income=pl.Series(RNG.integers(10**4, 10**6, 300)),
    postcode=pl.Series(RNG.choice(["01234", "90210", "00501"], 300)),
    shop=pl.Series(RNG.integers(4, size=300)),
    true_gain=col("x0"),
)


def fit(cli, frame, *flags):
    return cli("fit", saved(frame), "--value", "value", *QUICK, *flags, "--json").json


def test_columns_that_cannot_help_are_left_out_with_the_reason(cli):
    result = fit(cli, FRAME, "--categorical", "shop")
    reasons = {column["name"]: column["reason"] for column in result["ignored"]}
    assert all("ID" in reasons[name] for name in ("running", "member_id", "email"))
    assert (reasons["same"], reasons["nothing"]) == ("constant", "empty")
    assert reasons["remark"] == "free text that did not pay in validation"
    assert kinds(result) == dict.fromkeys(["x0", "x1", "x2", "income"], "number") | dict.fromkeys(
        ["postcode", "shop"], "category"
    )


def test_features_restricts_or_brings_back(cli):
    assert set(kinds(fit(cli, FRAME, "--features", "running"))) == {*kinds(fit(cli, FRAME)), "running"}
    assert set(kinds(fit(cli, FRAME, "--features", "running", "--features", "X0"))) == {"x0", "running"}
    assert set(kinds(fit(cli, FRAME, "--features", "same"))) == {*kinds(fit(cli, FRAME)), "same"}


def test_a_column_that_starts_empty_is_still_read(cli, monkeypatch):
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    frame = linear_frame(60_000).with_columns(late=pl.when(pl.int_range(60_000) > 50_000).then("x1"))
    assert kinds(fit(cli, frame))["late"] == "number"


def test_many_other_cells_among_numbers_are_not_a_quiet_category(cli):
    words = pl.Series(RNG.choice(["high", "tall", "big", "huge", "vast"], 300))
    frame = linear_frame().with_columns(x1=pl.when(col("x1") > 0.6).then(words).otherwise(col("x1").cast(str)))
    assert "--categorical" in cli("fit", saved(frame), *QUICK, code=3).error
    units = pl.Series(RNG.choice(["kg", "lb"], 300))
    mixed = linear_frame().with_columns(x1=pl.format("{} {}", col("x1").round(2), units))
    assert says(cli("fit", saved(mixed), *QUICK, code=2).error, "'x1' ... kg, lb")


@pytest.mark.parametrize(
    "leak",
    [
        pl.when(col("value") > 0).then(pl.lit("Y")).otherwise(pl.lit("N")),
        (col("value") > 0).cast(int),
        -3 * col("value"),
        pl.when(col("value") > 0).then("x1"),
    ],
)
def test_a_feature_that_gives_the_outcome_away(cli, leak):
    frame = linear_frame().with_columns(col("value").clip(0), donated=leak)
    (warning,) = fit(cli, frame, "--gamma", "0.8")["warnings"]
    assert "--ignore 'donated'" in warning
    assert not fit(cli, frame, "--gamma", "0.8", "--ignore", "donated")["warnings"]
    cli("fit", "data.csv", "--value", "value", "--gamma", "0.8", *QUICK, "--strict", "-o", "never.json", code=4)


def test_rare_and_unseen_categories_share_a_level(cli):
    towns = pl.Series(["rare"] * 2 + ["north", "south"] * 149)
    fit(cli, linear_frame().with_columns(town=towns))
    new = pl.DataFrame({"x0": 0.0, "x1": 0.0, "x2": 0.0, "town": ["rare", "never seen", "north", " ＮORTH. "]})
    rare, unseen, north, shouted = scores("data.model.json", new)
    assert rare == unseen != north == shouted
    assert says(cli("predict", "data.model.json", saved(new)).err, "2 cells ... rare or unseen ... 'town'")


def test_a_yes_or_no_column_may_be_respelled(cli):
    frame = linear_frame().with_columns(flag=col("x1") > 0)
    fit(cli, frame)
    respelled = frame.with_columns(col("flag").replace_strict({True: "Y", False: "N"}))
    assert (scores("data.model.json", respelled) == scores("data.model.json", frame)).all()


def test_a_category_with_many_levels_is_learned(cli):
    effect = RNG.normal(size=600)
    level = RNG.integers(600, size=15_000)
    frame = pl.DataFrame({"town": [f"p{code}" for code in level], "value": effect[level] + RNG.normal(size=15_000)})
    assert fit(cli, frame)["duality_gap"] <= 1e-6
    assert np.corrcoef(scores("data.model.json", frame), effect[level])[0, 1] > 0.85
    assert len(open_model("data.model.json").model.features[0].levels) == 600


@pytest.mark.parametrize("transform", ["rank", "standard", "none"])
def test_transforms(transform):
    values = RNG.lognormal(0, 1.5, 2_001).astype(np.float32)
    values[:100] = np.nan
    encoder = learn_encoder(store_of((NumberFeature("x"),), values[None]), np.ones(2_001), transform)
    first, *ranked, is_missing = encoder.encode_numbers(values[None])
    filled = np.nan_to_num(values, nan=np.nanmedian(values))
    expected = {"none": filled, "standard": stats.zscore(filled), "rank": stats.zscore(filled).clip(-5, 5)}
    assert first == pytest.approx(expected[transform], abs=1e-4) and (is_missing == np.isnan(values)).all()
    assert len(ranked) == (transform == "rank")
    for rank in ranked:
        assert rank == pytest.approx(stats.zscore(stats.rankdata(filled)), abs=0.11)


def column_of(values, shares=None, rows=600):
    return linear_frame(rows).with_columns(odd=pl.Series(np.random.default_rng(1).choice(values, rows, p=shares)))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"{year}-{year % 100 + 1:02}" for year in range(2001, 2012)], "category"),
        ([f"{year}/{year % 100 + 1:02}" for year in range(2001, 2014)], "category"),
        ([f"{area}xx" for area in range(100, 160)], "category"),
        ([*map(str, range(10_000, 10_090)), "100**", "902**", "331**", "606**", "945**", "021**"], "category"),
        (["0"] * 12 + ["1"] * 12 + ["2", "3-5"], "category"),
        (["<18", "≥18"], "category"),
        ([f"Mar-{day:02}" for day in range(1, 32)], "category"),
        ([f"{month}-{year}" for month in ("Jan", "Dec") for year in ("98", "07", "15")], "date"),
        ([f"2024-{month:02}" for month in range(1, 13)], "date"),
        (["2024-01-31", "2025-06-01", "infinity"], "date"),
        (["2024-01-31", "2025-06-01", "0000-00-00"], "date"),
        (["20240131", "20250601", "20251224"], "date"),
        ([f"{count} days" for count in range(2, 40)], "number"),
        ([f"A{count}" for count in range(2, 40)], "category"),
        ([f"RM-{count}" for count in range(100, 140)], "category"),
        (["ALL10", "ALL20", "TOP50"], "category"),
        ([f"GEN-{count}" for count in range(32, 60)], "category"),
        (["29 Mrz 1980", "1 Okt 1991"], "date"),
        (["0", "1", "2", "3+"], "number"),
    ],
)
def test_what_a_column_is_taken_for(cli, values, kind):
    result = fit(cli, column_of(values))
    assert kinds(result)["odd"] == kind and not result["warnings"]


def test_an_open_ended_count_is_the_nearest_that_it_allows(cli):
    frame = column_of(["<1", "1", "2", "4", ">4", "7+"])
    assert "open-ended" in cli("fit", saved(frame), "--value", "value", *QUICK).err
    exact = frame.with_columns(col("odd").replace({"<1": "0", ">4": "5", "7+": "7"}))
    assert (scores("data.model.json", frame) == scores("data.model.json", exact)).all()
    assert says(
        cli("fit", "data.csv", "--value", "value", "--gamma", "odd / 9", code=3).error, "'odd' ... '>4' ... exact"
    )


def test_a_common_word_among_numbers_is_a_missing_value(cli):
    blank = linear_frame().with_columns(x1=pl.when(col("x1") > 0.6).then(col("x1").cast(str)))
    worded = blank.fill_null("Unknown")
    fit(cli, blank)
    expected = scores("data.model.json", blank)
    assert kinds(fit(cli, worded))["x1"] == "number"
    assert (scores("data.model.json", worded) == expected).all()


def test_a_count_is_no_id_whatever_its_name_but_a_long_number_is(cli):
    frame = linear_frame().with_columns(
        pl.Series("No of transactions", RNG.integers(10, 900, 300)),
        pl.Series("price index", RNG.integers(100, 999, 300)),
        loan=pl.Series(RNG.integers(10**7, 9 * 10**7, 300)),
        CLIENTNUM=pl.Series(RNG.integers(708 * 10**6, 829 * 10**6, 300)),
    )
    assert set(kinds(fit(cli, frame))) == {"x0", "x1", "x2", "loan", "No of transactions", "price index"}


@pytest.mark.parametrize("has_blanks", [False, True])
def test_na_is_a_level_where_blanks_are_the_missing_values(cli, has_blanks):
    frame = column_of(["NA", "EU", "APAC", *[""] * has_blanks]).with_columns(
        value=col("value") + 5 * (col("odd") == "NA")
    )
    fit(cli, frame)
    as_na, as_blank = scores("data.model.json", frame[[0, 0]].with_columns(odd=pl.Series(["NA", ""])))
    assert as_na > as_blank if has_blanks else as_na == as_blank


def test_a_column_that_varies_only_in_its_last_digits(cli):
    near, far = (linear_frame().with_columns(col("x0") + shift) for shift in (0, 4e9))
    fit(cli, near)
    expected = scores("data.model.json", near)
    fit(cli, far)
    assert scores("data.model.json", far) == pytest.approx(expected, abs=1e-3)
    assert "above 400000000" in cli("predict", "data.model.json", saved(far.with_columns(col("x0") + 3))).err


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (None, col("x1"), "number"),
        (
            (pl.int_range(30_000) % 50 + 90_200).cast(str),
            pl.format("0{}", pl.int_range(30_000) % 9 + 1_230),
            "category",
        ),
        (pl.int_range(30_000), pl.int_range(30_000) % 7, "number"),
        (pl.lit("05/06/2024"), pl.lit("25/06/2024"), "date"),
        (pl.lit("1,250"), pl.lit("1,5"), "number"),
    ],
)
def test_the_last_rows_count_as_much_as_the_first(cli, monkeypatch, early, late, expected):
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    monkeypatch.setattr(sources, "CHUNK_BYTES", 20_000)
    frame = linear_frame(30_000).select(
        odd=pl.when(pl.int_range(30_000) < 25_000).then(early).otherwise(late), value="value"
    )
    objectives = []
    for rows in (frame, frame.reverse()):
        result = fit(cli, rows.write_csv(separator=";"))
        assert kinds(result) == {"odd": expected}
        objectives.append(result["objective"])
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-5)


def test_the_commonest_levels_are_kept_in_their_commonest_spelling(cli, monkeypatch):
    monkeypatch.setattr(read, "MOST_LEVELS", 3)
    towns = [f"t{index // 2}" for index in range(200)] + ["YORK"] + ["york"] * 29 + ["Bath"] * 30 + ["Ayr"] * 40
    for order in (towns, towns[::-1]):
        fit(cli, linear_frame().with_columns(town=pl.Series(order)))
        assert open_model("data.model.json").model.features[0].levels == ("Ayr", "Bath", "york")
    monkeypatch.setattr(read, "MOST_SPELLINGS", 50)
    assert says(cli("fit", "data.csv", "--value", "value", code=3).error, "'town' ... 50 ... --ignore")


def test_a_pipe_is_read_twice_where_its_first_rows_mislead(tmp_path):
    frame = linear_frame(40_000).with_columns(day=pl.format("{}/01/2026", pl.int_range(40_000) // 3_000 + 1))
    result = process(
        "fit", "-", "--value", "value", *QUICK, "--json", "-o", tmp_path / "m.json", input=frame.write_csv().encode()
    )
    assert kinds(json.loads(result.stdout))["day"] == "date"


def test_a_month_with_a_number_that_could_be_a_day_is_remarked_on(cli):
    birthdays = linear_frame().with_columns(born=pl.Series(["Jan-08", "Mar-15", "Dec-30"] * 100))
    assert says(fit(cli, birthdays)["warnings"][0], "'born' ... days")


def test_one_band_among_counts_is_a_slip(cli):
    counts = linear_frame().with_columns(cars=pl.Series(["3-5", *"012" * 99, "1", "2"]))
    assert says(cli("fit", saved(counts), "--value", "value", *QUICK, code=3).error, "'cars' ... '3-5'")


def test_features_that_names_only_an_id_says_what_it_does(cli):
    data = saved(linear_frame().with_columns(row_id=pl.int_range(300)))
    result = cli("fit", data, "--value", "value", "--features", "row_id", *QUICK, "--json")
    assert set(kinds(result.json)) == {"x0", "x1", "x2", "row_id"} and says(result.err, "--features ... ID")
    cli("fit", data, "--value", "value", "--features", "row_id,x0", *QUICK, "--strict")
