import itertools
import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

from edcli.io import files, write
from edcli.policy.limits import Allocation, CandidateRows, Limits
from tests.support import saved, says, simulated

col = pl.col


def acted_copies(gain, spend, most=np.inf, budget=None, copies=None):
    copies = np.ones(len(gain)) if copies is None else copies
    allocation = Allocation(
        part=np.zeros(len(gain), int),
        copies=copies,
        are_whole=bool((copies % 1 == 0).all()),
        most_copies=np.array([most], float),
        budget=None if budget is None else np.array([budget], float),
    )
    return copies * allocation.acted_shares(CandidateRows(gain[None], gain[None], spend[None]))[0]


@cache
def subsets_of(count):
    return np.array(list(itertools.product([0, 1], repeat=count)))


def best_by_brute_force(gain, spend, budget, most):
    subsets = subsets_of(len(gain))
    return (subsets @ gain)[(subsets @ spend <= budget + 1e-9) & (subsets.sum(axis=1) <= most)].max()


def test_one_limit_against_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(200):
        gain, prices = rng.integers(-3, 8, 9).astype(float), rng.uniform(0, 2, 9).round(1)
        top, budget, flat = rng.integers(10), round(0.32 * rng.integers(10), 2), np.full(9, 0.32)
        assert gain @ acted_copies(gain, flat, top) == best_by_brute_force(gain, flat, 99, top)
        assert gain @ acted_copies(gain, flat, budget=budget) == best_by_brute_force(gain, flat, budget, 9)
        chosen = acted_copies(gain, prices, budget=budget)
        assert prices @ chosen <= budget + 1e-9 and (gain[chosen > 0] > 0).all()
        assert gain @ chosen >= best_by_brute_force(gain, prices, budget, 9) - gain.clip(0).max()


def test_ties_go_to_the_earlier_row_and_a_share_is_rounded_down():
    assert acted_copies(np.ones(5), np.ones(5), 2).tolist() == [1, 1, 0, 0, 0]
    rows = np.arange(1, 2_000)
    for percent in (1, 7, 29, 57, 100):
        assert (Limits(f"{percent}%").most_copies(rows.astype(float), are_whole=True) == rows * percent // 100).all()


@pytest.mark.parametrize("seed", range(30))
def test_both_limits_together_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    gain, spend = -np.sort(-rng.integers(1, 12, 9)).astype(float), rng.integers(0, 7, 9).astype(float)
    for most in (2, 5, 9):
        earned = []
        for budget in range(int(spend.sum()) + 2):
            chosen = acted_copies(gain, spend, most, budget)
            assert set(chosen) <= {0, 1} and chosen.sum() <= most and spend @ chosen <= budget
            assert gain @ chosen >= best_by_brute_force(gain, spend, budget, most) - gain.max()
            earned.append(gain @ chosen)
        assert earned == sorted(earned) and earned[-1] == gain[:most].sum()


@pytest.mark.parametrize("seed", range(10))
def test_a_whole_weight_is_copies_and_any_other_reaches_the_optimum(seed):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        gain, spend = rng.integers(-3, 12, 12).astype(float), rng.integers(0, 7, 12).astype(float)
        most, budget = rng.choice([3, 11, 999]), rng.uniform(0, 60)
        whole = rng.integers(0, 5, 12)
        expanded = acted_copies(gain.repeat(whole), spend.repeat(whole), most, budget)
        by_row = np.bincount(np.arange(12).repeat(whole), expanded, 12)
        assert acted_copies(gain, spend, most, budget, whole.astype(float)) == pytest.approx(by_row)

        weight = rng.uniform(0, 4, 12)
        chosen = acted_copies(gain, spend, most, budget, weight)
        optimum = linprog(-gain, [np.ones(12), spend], [most, budget], bounds=[(0, each) for each in weight])
        assert gain @ chosen == pytest.approx(-optimum.fun, abs=1e-6)
        assert chosen.sum() <= most + 1e-6 and spend @ chosen <= budget + 1e-6


@pytest.mark.parametrize("flags", [[], ["--per", "region"], ["--per", "region", "--top", "40", "--selected"]])
def test_a_queue_is_sorted_across_blocks_and_batches(cli, plug_in_model, monkeypatch, flags):
    monkeypatch.setattr(files, "block_bytes", lambda _: 1)
    monkeypatch.setattr(write, "_BATCH_BYTES", 100_000)
    data = saved(simulated("donors", 12_000, 1))
    free = cli("predict", plug_in_model, data).frame.with_row_index()
    part = col("region") if flags else pl.lit(0)
    expected = free.sort(col("index").min().over(part), -col("expected_gain"), "index").drop("index")
    expected = expected.with_columns(rank=pl.int_range(1, pl.len() + 1).over(part))
    if "--top" in flags:
        expected = expected.filter(col("rank") <= 40, col("decision") == 1)
    assert cli("predict", plug_in_model, data, "--sort", *flags).frame.equals(expected)


@pytest.mark.parametrize("name", ["q.parquet", "q.xlsx"])
def test_under_a_budget_the_rows_acted_on_head_the_queue(cli, loan_model, loans, name):
    cli("predict", loan_model, loans, "--budget", "9000", "--sort", "--prefix", "q_", "-o", name)
    queue = pl.read_parquet(name) if name.endswith("parquet") else pl.read_excel(name)
    assert queue["q_rank"].to_list() == list(range(1, 1_201)) and queue["q_decision"].is_sorted(descending=True)
    assert not queue["q_expected_gain"].is_sorted(descending=True)


def test_predict_says_what_it_expects(cli, loan_model, loans):
    for flags in ([], ["--top", "30"]):
        result = cli("predict", loan_model, loans, "--selected", *flags)
        said = re.search(r"spend ([\d,.]*\d).* profit of ([\d,.]*\d)", result.err)
        spend = 20 * col("probability") + col("lost_margin") * (1 - col("probability"))
        counted = result.frame.select(spend.sum(), col("expected_gain").sum()).row(0)
        assert [float(text.replace(",", "")) for text in said.groups()] == pytest.approx(counted, abs=0.5)


def test_limits_that_cannot_serve(cli, donor_model):
    rows = simulated("donors", 300).with_columns(seats=pl.int_range(300) // 299 + 5, odd=0.5)
    data = saved(rows)
    for flags, code, words in (
        ("--per region", 2, "--per needs"),
        ("--top seats", 2, "--top seats ... --per"),
        ("--budget 1,000 --per region", 2, "--budget ... 2500.50"),
        ("--budget 5% --per region", 2, "--budget must be"),
        ("--top 2 --per regio", 3, "'regio' ... 'region'"),
        ("--top seats --per region", 3, "line 301 ... --top ... 'seats' ... 6 ... 5"),
        ("--top odd --per region", 3, "line 2 ... --top ... 'odd' ... '0.5'"),
        ("--budget income --per donor_id", 3, "--budget ... 'income' ... ''"),
        ("--top 2 --per region --per channel", 2, "--per ... one value"),
        ("--gamma +30%", 2, "'+30%' ... change"),
        ("--fn-cost 3", 2, "--fn-cost ... --gamma"),
        ("--gamma AMOUNT", 2, "'AMOUNT' ... afterwards"),
    ):
        for command in ("predict", "evaluate"):
            assert says(cli(command, donor_model, data, *flags.split(), code=code).error, words)
    assert says(
        cli("predict", donor_model, data, "--top", "1", "--per", "donor_id").err, "--per 'donor_id' ... 300 values"
    )
    blank = f"blank on {rows['channel'].null_count()} rows"
    assert blank in cli("predict", donor_model, data, "--top", "1", "--per", "channel").err
    assert "'rank'" in cli("predict", donor_model, saved(rows.with_columns(rank=1)), "--sort", code=3).error
