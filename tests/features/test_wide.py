"""Tables with more columns than rows."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from edcli import arrays
from edcli.features.encoder import learn_encoder
from edcli.features.kinds import NumberFeature
from edcli.models.boost import screen_features
from tests.support import saved, scores, store_of


def assorted_columns(rng, count, rows):
    """Constant, with few values or with many, and with no missing values, some, or nothing else."""
    matrix = rng.lognormal(size=(count, rows)) * rng.choice([0, 1, 1000], (count, 1))
    is_missing = rng.random((count, rows)) < rng.choice([0, 0, 0.3, 1], (count, 1))
    return np.where(is_missing, np.nan, matrix.round()).astype(np.float32)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("most_in_group", [1, 7, 256])
def test_columns_that_are_encoded_together_keep_their_own_statistics(monkeypatch, seed, most_in_group):
    monkeypatch.setattr(arrays, "_MOST_IN_GROUP", most_in_group)
    rng = np.random.default_rng(seed)
    matrix, copies = assorted_columns(rng, 40, 90), rng.integers(1, 2 + seed, 90)
    features = tuple(NumberFeature(f"x{index}") for index in range(40))
    encoded = learn_encoder(store_of(features, matrix), copies.astype(float), "rank").encode_numbers(matrix)
    for values, standardised, ranks in zip(matrix, encoded[:40], encoded[40:80], strict=True):
        repeated = values.repeat(copies).astype(float)
        present = repeated[~np.isnan(repeated)]
        filled = np.nan_to_num(repeated, nan=np.quantile(present, 0.5, method="inverted_cdf") if len(present) else 0)
        if not np.ptp(filled):
            assert not standardised.any() and not ranks.any()
            continue
        assert standardised.repeat(copies) == pytest.approx(stats.zscore(filled).clip(-5, 5), abs=1e-4)
        knots, exact_ranks = np.unique(filled), np.unique(stats.zscore(stats.rankdata(filled)))
        if len(knots) > 33:
            is_knot = np.isin(knots, np.quantile(filled, np.linspace(0, 1, 33), method="inverted_cdf"))
            knots, exact_ranks = knots[is_knot], exact_ranks[is_knot]
        assert ranks.repeat(copies) == pytest.approx(np.interp(filled, knots, exact_ranks).clip(-5, 5), abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_screening_against_trying_every_split(seed):
    rng = np.random.default_rng(seed)
    matrix, gradient, hessian = assorted_columns(rng, 30, 50), rng.normal(size=50), rng.uniform(0.1, 1, 50)
    matrix[3] = rng.integers(4, size=50)

    def gain(*sides):
        apart = sum(gradient[side].sum() ** 2 / hessian[side].sum() for side in sides)
        return apart - gradient.sum() ** 2 / hessian.sum()

    def mean_gain(values):
        thresholds = np.unique(np.nan_to_num(values, nan=np.inf))[:-1]
        return np.mean([gain(values <= edge, ~(values <= edge)) for edge in thresholds] or [0])

    gains = np.array([mean_gain(values) for values in matrix])
    gains[3] = gain(*(matrix[3] == slot for slot in range(4))) / 3
    for count in (1, 3, 8):
        assert set(screen_features(matrix.T, [3], gradient, hessian, count)) == set(np.argsort(-gains)[:count])


def test_trees_find_the_few_columns_that_matter(cli):
    """A number that helps only in its middle, and a category, at the far end of a table of noise."""

    def world(rows, seed):
        rng = np.random.default_rng(seed)
        frame = pl.DataFrame({f"x{index}": rng.normal(size=rows).round(2) for index in range(400)})
        region = rng.choice(["north", "south", "east"], rows)
        value = np.where((frame["x399"].abs() < 0.8).to_numpy() & (region != "east"), 3.0, -2.0)
        return frame.with_columns(region=region, value=value + rng.normal(size=rows).round(2)), value

    cli("fit", saved(world(200, 0)[0]), "--gamma", "0", "--learner", "boost", "--method", "regression")
    new_rows, true_gain = world(500, 1)
    assert ((scores("data.model.json", new_rows) > 0) == (true_gain > 0)).mean() > 0.9
