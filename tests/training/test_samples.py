"""The samples that validation and boosting learn from."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from edcli.costs.spec import Prices
from edcli.data.examples import Examples
from edcli.features.kinds import NumberFeature
from edcli.models import boost
from edcli.training import samples
from edcli.training.read import TrainingSet
from edcli.training.samples import draw_sample
from tests.support import LOAN_COSTS, saved, says, scores, simulated, store_of

ROWS = 4_000


def examples_of(gain, weight=None):
    """The one feature is the row's position."""
    store = store_of((NumberFeature("position"),), np.arange(len(gain), dtype=np.float32)[None])
    weight = np.ones(len(gain)) if weight is None else weight
    return Examples(store, gain, weight, gain > 0, Prices(*np.zeros((4, len(gain)))))


def rare_gifts(rng):
    return (rng.random(ROWS) < 0.2) * rng.lognormal(0, 1.5, ROWS) - 0.1


@pytest.mark.parametrize("has_weights", [False, True])
def test_totals_are_unbiased_and_closer_than_those_of_a_plain_sample(monkeypatch, has_weights):
    rng, errors, plain_errors = np.random.default_rng(1), [], []
    gain = rare_gifts(rng)
    weight = rng.choice([0, 1, 5.0], ROWS) if has_weights else np.ones(ROWS)
    for seed in range(100, 400):
        monkeypatch.setattr(samples, "_SEED", seed)
        sample = draw_sample([examples_of(gain, weight)], 400)
        drawn, plain = sample.actions[0], rng.choice(ROWS, 400, replace=False)
        is_large = gain > 2
        truth = np.array([weight @ gain, weight @ is_large])
        errors.append(sample.weight_scale * drawn.weight @ np.array([drawn.gain, is_large[sample.rows]]).T / truth - 1)
        plain_errors.append(ROWS / 400 * weight[plain] @ gain[plain] / truth[0] - 1)
    spread = np.std(errors, axis=0)
    assert (np.abs(np.mean(errors, axis=0)) < 3 * spread / np.sqrt(len(errors))).all()
    assert spread[0] < np.std(plain_errors) / 4


def test_it_has_the_largest_stakes_of_every_action_and_each_side_keeps_its_weight():
    rng = np.random.default_rng(2)
    gains, weight = [rare_gifts(rng), rare_gifts(rng)], rng.uniform(1, 2, ROWS)
    sides = gains[0] > 0
    sample = draw_sample([examples_of(gain, weight) for gain in gains], 800, sides)
    assert len(sample.rows) == 800 and (np.diff(sample.rows) > 0).all()
    for gain, drawn in zip(gains, sample.actions, strict=True):
        assert set(np.argsort(gain)[-20:]) <= set(sample.rows)
        assert np.array_equal(drawn.gain, gain[sample.rows]) and np.array_equal(drawn.store.matrix()[0], sample.rows)
        by_side = np.bincount(sides[sample.rows], drawn.weight * sample.weight_scale)
        assert by_side == pytest.approx(np.bincount(sides, weight))


def test_it_is_the_same_in_any_currency():
    gain = rare_gifts(np.random.default_rng(3))
    first, second = (draw_sample([examples_of(gain * rate)], 500) for rate in (1, 137.3))
    assert np.array_equal(first.rows, second.rows)
    assert first.actions[0].weight == pytest.approx(second.actions[0].weight)


def test_rows_without_weight_are_never_drawn_and_no_stake_is_no_obstacle():
    weight = (np.arange(ROWS) % 10 == 0).astype(float)
    sample = draw_sample([examples_of(np.zeros(ROWS), weight)], 1_000)
    assert np.array_equal(sample.rows, np.flatnonzero(weight))
    assert sample.actions[0].weight * sample.weight_scale == pytest.approx(1)


@pytest.mark.parametrize(
    "flags",
    [["--method", "two-stage", "--cv", "2"], ["--loss", "logistic", "--cv", "2"], ["--loss", "logistic", "--cv", "0"]],
)
def test_boosting_never_holds_more_than_its_sample(cli, monkeypatch, flags):
    for name in ("VALIDATION_ROWS", "IN_MEMORY_ROWS", "LEAST_ROWS"):
        monkeypatch.setattr(samples, name, 2_500)
    held, begin = [], boost._Boosting.__init__

    def begin_and_count(boosting, task, *others):
        held.append(len(task.store))
        begin(boosting, task, *others)

    monkeypatch.setattr(boost._Boosting, "__init__", begin_and_count)
    loans = simulated("loans", 12_000)
    result = cli("fit", saved(loans), *LOAN_COSTS, "--learner", "boost", *flags, "--json")
    assert max(held) == 2_500 and result.json["rows"] == 12_000 and says(result.err, "trees ... sample of 2,500")
    assert says(cli("explain", "data.model.json").out, "12,000 rows ... sample of 2,500")
    fresh = simulated("loans", 20_000, seed=1)
    decided = cli("predict", "data.model.json", saved(fresh, "fresh.csv")).frame
    gain = pl.when(pl.col("default") == 1).then(0.75 * pl.col("credit_line")).otherwise(-pl.col("lost_margin"))
    profit, on_all = decided.select(profit=(gain * pl.col("decision")).sum(), on_all=gain.sum()).row(0)
    assert profit > max(on_all, 0)
    if "probability" in decided.columns:  # Without the weights, the tilt would more than double it.
        assert decided["probability"].mean() == pytest.approx(fresh["default"].mean(), rel=0.1)


def test_one_row_that_stands_for_many_leaves_enough_to_summarise_by():
    stands_for, value = np.append(np.full(100_000, 3.0), 30_000), np.append(np.zeros(100_000), 1)
    training = SimpleNamespace(distributed=SimpleNamespace(stands_for=stands_for, original_weight=np.ones(len(value))))
    rows, weight = TrainingSet.uniform_sample(training, 20_000)
    assert len(rows) > 1_500 and np.average(value[rows], weights=weight) == pytest.approx(1 / 11, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sample_rows", [3_000, 1_000_000])
def test_the_order_of_the_rows_changes_a_fit_only_by_chance(cli, monkeypatch, seed, sample_rows):
    """The columns come from NumPy's first seeds, as in many simulated or shuffled tables."""
    for name in ("VALIDATION_ROWS", "IN_MEMORY_ROWS", "LEAST_ROWS", "_LEAST_INFORMATIVE_ROWS"):
        monkeypatch.setattr(samples, name, sample_rows)
    rng, rows = np.random.default_rng(seed), 16_000
    x, is_big = rng.random(rows), np.arange(rows) >= 13_000
    gift = 5 * (rng.random(rows) < np.where(is_big, 0.6, 0.05))
    frame = pl.DataFrame(
        {"shop": np.where(is_big, "big", (np.arange(rows) // (2 if seed else 12)).astype(str)), "x": x, "gift": gift}
    )
    best = (gift - 1)[is_big].sum()
    flags = ["--value", "gift", "--gamma", "1", "--categorical", "shop", "--loss", "logistic", "--cv", "3", "--json"]
    learner = ["--learner", "boost"] if seed == 0 and sample_rows < rows else ["--lambda", "0.01"]
    for order in (frame, frame.reverse(), frame.sort("gift"), frame.sample(fraction=1, shuffle=True, seed=seed)):
        assert cli("fit", saved(order), *flags, *learner).policy()["profit"] == pytest.approx(best, rel=0.02)
        assert (scores("data.model.json", frame) > 0) @ (gift - 1) == pytest.approx(best, rel=0.05)
