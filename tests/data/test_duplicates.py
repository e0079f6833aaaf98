"""Telling rows that were copied from rows that are alike by chance."""

import numpy as np
import polars as pl
import pytest

from edcli.data.duplicates import FingerprintSample, find_copying, fingerprints, log_variety
from tests.support import QUICK, linear_frame, saved, says


def copying_in(matrix, event):
    sample = FingerprintSample()
    sample.add(fingerprints(matrix.astype(np.float32), np.where(event, 1.0, -1.0)))
    return find_copying(sample, log_variety(matrix))


@pytest.mark.parametrize("event_rate", [0.01, 0.2, 0.5])
@pytest.mark.parametrize(("columns", "levels"), [(2, 3), (3, 6), (6, 4), (4, 25)])
def test_rows_that_are_alike_by_chance_are_no_copies(columns, levels, event_rate):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        shares = rng.dirichlet(np.full(levels, [100, 1][seed % 2]))
        matrix = rng.choice(levels, size=(columns, 5_000), p=shares)
        assert not copying_in(matrix, rng.random(5_000) < 2 * event_rate * matrix[0] / (levels - 1))
        if levels**columns < 5_000:  # The features settle the label, or nearly.
            by_cell = (rng.random([levels] * columns) < event_rate)[tuple(matrix)]
            assert not copying_in(matrix, by_cell ^ (rng.random(5_000) < 0.002 * (seed % 3)))


@pytest.mark.parametrize("levels", [5, 8, 1_000])
@pytest.mark.parametrize("way", ["eleven times", "drawn to balance", "the whole file twice"])
def test_copies_are_found_among_rows_that_are_alike(levels, way):
    rng = np.random.default_rng(0)
    matrix, event = rng.integers(levels, size=(4, 1_500)), rng.random(1_500) < 0.08
    added = {
        "eleven times": np.tile(np.flatnonzero(event), 10),
        "drawn to balance": rng.choice(np.flatnonzero(event), 1_260),
        "the whole file twice": np.arange(1_500),
    }[way]
    rows = np.append(np.arange(1_500), added)
    copying = copying_in(matrix[:, rows], event[rows])
    original = copying.original_of(fingerprints(matrix[:, rows].astype(np.float32), np.where(event[rows], 1.0, -1.0)))
    assert copying.gaining > 1 and len(set(original)) == pytest.approx(1_500, rel=0.02)


def test_copies_that_link_all_the_groups_leave_nothing_to_validate_on(cli):
    rows = pl.concat([linear_frame(400)] * 3)
    scattered = saved(rows.insert_column(0, pl.Series("shop", np.random.default_rng(0).integers(40, size=1200))))
    assert says(
        cli("fit", scattered, "--group", "shop", "--learner", "linear", code=3).error, "Copies ... 'shop' ... --cv 0"
    )
    cli("fit", scattered, "--group", "shop", *QUICK)
    within_shops = saved(rows.with_columns(shop=pl.int_range(1200) % 40))
    cli("fit", within_shops, "--group", "shop", "--learner", "linear")
