import numpy as np
import polars as pl
import pytest
from scipy import stats

from edcli.dataset.features import Feature
from edcli.model.file import read_model
from edcli.tables import formats
from edcli.training.encoders import learn_encoder
from tests.support import QUICK, linear_frame, saved, scores, store_of

col = pl.col
RANDOM = np.random.default_rng(0)
FRAME = linear_frame().with_columns(
    running=pl.int_range(300) + 7,
    member_id=pl.Series(RANDOM.integers(10**6, size=300)),
    email=pl.format("m{}@example.org", pl.int_range(300)),
    remark=pl.format("rang on day {} and left word", pl.int_range(300) % 200),
    same=pl.lit("x"),
    nothing=pl.lit(None),
    income=pl.Series(RANDOM.integers(10**4, 10**6, 300)),
    postcode=pl.Series(RANDOM.choice(["01234", "90210", "00501"], 300)),
    shop=pl.Series(RANDOM.integers(4, size=300)),
    true_gain=col("x0"),
)


def fit(cli, frame, *flags):
    return cli("fit", saved(frame), "--value", "value", *QUICK, *flags, "--json").json


def kinds(result):
    return {feature["name"]: feature["kind"] for feature in result["features"]}


def test_columns_that_cannot_help_are_left_out_with_the_reason(cli):
    result = fit(cli, FRAME, "--categorical", "shop")
    reasons = {column["name"]: column["reason"] for column in result["ignored"]}
    assert all("ID" in reasons[name] for name in ("running", "member_id", "email"))
    assert (reasons["remark"], reasons["same"], reasons["nothing"]) == ("free text", "constant", "empty")
    assert kinds(result) == dict.fromkeys(["x0", "x1", "x2", "income"], "number") | dict.fromkeys(
        ["postcode", "shop"], "category"
    )


def test_features_restricts_or_brings_back(cli):
    assert set(kinds(fit(cli, FRAME, "--features", "running"))) == {*kinds(fit(cli, FRAME)), "running"}
    assert set(kinds(fit(cli, FRAME, "--features", "running", "--features", "X0"))) == {"x0", "running"}
    assert set(kinds(fit(cli, FRAME, "--features", "same"))) == {*kinds(fit(cli, FRAME)), "same"}


def test_a_column_that_starts_empty_is_still_read(cli, monkeypatch):
    monkeypatch.setattr(formats, "block_bytes", lambda _: 1)
    frame = linear_frame(60_000).with_columns(late=pl.when(pl.int_range(60_000) > 50_000).then("x1"))
    assert kinds(fit(cli, frame))["late"] == "number"


def test_many_other_cells_among_numbers_are_not_a_quiet_category(cli):
    frame = linear_frame().with_columns(x1=pl.when(col("x1") > 0.6).then(pl.lit("high")).otherwise(col("x1").cast(str)))
    assert "--categorical" in cli("fit", saved(frame), *QUICK, code=3).error
    with_unit = linear_frame().with_columns(x1=pl.format("{} kg", col("x1").round(1)))
    assert "unit" in fit(cli, with_unit)["warnings"][0]
    serial = linear_frame().with_columns(gift_date=(45_000 + 100 * col("x1")).cast(int))
    assert "serial dates" in fit(cli, serial)["warnings"][0]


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
    assert "1 cell held categories unseen" in cli("predict", "data.model.json", saved(new)).err


def test_a_yes_or_no_column_may_be_respelled(cli):
    frame = linear_frame().with_columns(flag=col("x1") > 0)
    fit(cli, frame)
    respelled = frame.with_columns(col("flag").replace_strict({True: "Y", False: "N"}))
    assert (scores("data.model.json", respelled) == scores("data.model.json", frame)).all()


def test_a_category_with_many_levels_is_learned(cli):
    effect = RANDOM.normal(size=600)
    level = RANDOM.integers(600, size=15_000)
    frame = pl.DataFrame({"place": [f"p{code}" for code in level], "value": effect[level] + RANDOM.normal(size=15_000)})
    assert fit(cli, frame)["duality_gap"] <= 1e-6
    assert np.corrcoef(scores("data.model.json", frame), effect[level])[0, 1] > 0.85
    assert len(read_model("data.model.json").features[0].levels) == 600


@pytest.mark.parametrize("transform", ["rank", "standard", "none"])
def test_transforms(transform):
    values = RANDOM.lognormal(0, 1.5, 2_001).astype(np.float32)
    values[:100] = np.nan
    encoder = learn_encoder(store_of((Feature("x", "number"),), values[None]), np.ones(2_001), transform)
    first, *ranked, gaps = encoder.encode_numbers(values[None])
    filled = np.nan_to_num(values, nan=np.nanmedian(values))
    expected = {"none": filled, "standard": stats.zscore(filled), "rank": stats.zscore(filled).clip(-5, 5)}
    assert first == pytest.approx(expected[transform], abs=1e-4) and (gaps == np.isnan(values)).all()
    assert len(ranked) == (transform == "rank")
    for rank in ranked:
        assert rank == pytest.approx(stats.zscore(stats.rankdata(filled)), abs=0.11)
