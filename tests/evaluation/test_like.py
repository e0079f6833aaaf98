"""--like, on rows whose density with respect to one another is known."""

import numpy as np
import polars as pl
import pytest

from edcli.evaluation import reweight
from edcli.evaluation.reweight import estimate_density
from edcli.features.kinds import NumberFeature
from edcli.log import Log
from tests.support import QUICK, SAMPLES, saved, says, simulated, store_of

col = pl.col
ROWS = 6_000


@pytest.mark.parametrize(
    ("mean", "deviation", "most_l1", "most_l2"), [(0, 1, 0.05, 0.07), (0.6, 1, 0.08, 0.2), (0, 0.6, 0.13, 0.17)]
)
def test_the_error_against_a_known_density(mean, deviation, most_l1, most_l2):
    """A constant would have an L1 error of about 0.47 in the last two."""
    source, target = np.random.default_rng(0).normal(size=(2, 3, ROWS))
    target[0] = mean + deviation * target[0]
    both = store_of(tuple(NumberFeature(name) for name in "xyz"), np.hstack([source, target]).astype(np.float32))
    true_density = np.exp(source[0] ** 2 / 2 - ((source[0] - mean) / deviation) ** 2 / 2) / deviation
    error = estimate_density(both, np.ones(ROWS), 0, Log())[0] - true_density
    assert np.abs(error).mean() < most_l1 and np.sqrt(np.mean(error**2)) < most_l2


def test_totals_are_those_of_the_other_population(cli, monkeypatch):
    monkeypatch.setattr(reweight, "_SAMPLE_ROWS", 3_000)
    cli("fit", saved(simulated("gaussian", 500)), "--gamma", "0.32", *QUICK)
    drawn = simulated("gaussian", 20_000, 2, truth=True)
    other = drawn.filter(pl.Series(np.random.default_rng(0).logistic(size=len(drawn))) < 1.5 * col("x1"))
    like = ["--like", saved(other.drop("value"), "other.csv"), "--json"]
    data = saved(simulated("gaussian", ROWS, 1))
    for limit in ([], ["--top", "2000"]):
        scored = cli("predict", "data.model.json", "other.csv", *limit).frame
        true_profit = scored.select((col("true_gain") * col("decision")).sum()).item()
        result = cli("evaluate", "data.model.json", data, *like, *limit)
        assert result.policy()["profit"] == pytest.approx(true_profit, rel=0.08)
    assert result.policy("all")["weighted_acted"] == pytest.approx(len(other)) and result.json["warnings"] == []
    # In truth the density is twice a logistic curve, and its mean square is 1.29.
    assert result.json["like"]["effective_rows"] == pytest.approx(ROWS / 1.29, rel=0.08)
    as_they_are = cli("evaluate", "data.model.json", data, "--json").policy("all")["profit"]
    assert as_they_are < 0 < result.policy("all")["profit"]


def test_rows_unlike_any_seen_get_a_warning(cli, donor_model):
    rows, new = simulated("donors", 3_000, 5), SAMPLES / "donors_new.csv"
    assert "--like" not in cli("evaluate", donor_model, saved(rows), "--like", new).err
    result = cli("evaluate", donor_model, saved(rows.filter(col("region") != "west")), "--like", new, "--json")
    assert says(result.err, "--like ... unlike")
    assert result.json["like"]["unlike_share"] == pytest.approx((pl.read_csv(new)["region"] == "west").mean(), abs=0.03)


def test_later_dates_are_no_other_population(cli, donor_model):
    later = simulated("donors", 1_000, 6).with_columns(col("last_gift_date").dt.offset_by("9y"))
    result = cli(
        "evaluate", donor_model, saved(simulated("donors", 2_000, 5)), "--like", saved(later, "l.csv"), "--json"
    )
    assert says(result.err, "--like ... 'last_gift_date'") and result.json["like"]["effective_rows"] > 1_900
    assert says(
        cli("evaluate", donor_model, "data.csv", "--like", saved(later[:9], "l.csv"), code=3).error,
        "--like ... 50 rows",
    )
