"""Threads change no result, and a run leaves the rest of its process as it was."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from edcli import parallel
from edcli.policy.scoring import TableScorer
from edcli.solver.design import Piece
from tests.support import linear_frame, saved, simulated

pytestmark = pytest.mark.in_full


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def watch_threads(monkeypatch, owner, method):
    """The set that fills with the threads on which a method is called."""
    seen, original = set(), getattr(owner, method)

    def watched(*arguments, **keywords):
        seen.add(threading.get_ident())
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, method, watched)
    return seen


@pytest.fixture(scope="module")
def large(folder):
    """Many blocks for the reader, and enough cells for the solver to use threads."""
    linear_frame(70_000, features=12).write_csv(folder / "large.csv")
    return folder / "large.csv"


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_large_fit_and_its_results_are_the_same_on_any_number_of_threads(cli, monkeypatch, large, loss):
    solving, scoring = watch_threads(monkeypatch, Piece, "aim"), watch_threads(monkeypatch, TableScorer, "score")
    results = []
    for count in (1, 3):
        shared = ["--threads", count]
        cli("fit", large, "--loss", loss, "--lambda", "1e-3", "--cv", "0", "-o", "m.json", *shared)
        predicted = cli("predict", "m.json", large, "--keep", "x0", *shared).out
        evaluated = cli("evaluate", "m.json", large, "--json", *shared).out
        results.append((Path("m.json").read_bytes(), predicted, evaluated))
        assert (len(solving) > 1, len(scoring) > 1) == (count > 1, count > 1)
    assert results[0] == results[1]


def test_folds_and_boosters_side_by_side_give_the_same_model(cli, monkeypatch):
    import lightgbm

    growing, data = watch_threads(monkeypatch, lightgbm.Booster, "update"), saved(simulated("donors", 700, seed=3))
    models = []
    for count in (1, 3):
        # With one candidate from each learner. BLAS is free to use threads too, if the run lets it.
        with threadpool_limits(count, "blas"):
            fitted = cli("fit", data, "--gamma", "0.32", "--method", "two-stage", "--cv", "3", "--threads", count)
        models.append((Path("data.model.json").read_bytes(), fitted.out))
        assert (len(growing) > 1) == (count > 1)
    assert models[0] == models[1]


def test_lightgbm_prints_nothing_from_a_thread_that_is_new_to_it(cli):
    # Two folds leave two of the four final boosters to fresh threads.
    flags = ["--learner", "boost", "--loss", "squared", "--cv", "2", "--threads", "8", "--json", "--quiet"]
    result = cli("fit", saved(linear_frame(200)), *flags)
    assert result.json["learner"] == "boost" and not result.err


def test_results_come_in_order_and_few_items_are_taken_ahead():
    taken = []

    def items():
        for item in range(20):
            taken.append(item)
            yield item

    def slow_first(item):
        time.sleep(0.002 * (item % 4 == 0))
        return item

    with parallel.using(8):
        for item in parallel.ahead(slow_first, items()):
            assert item == len(taken) - 4 or len(taken) == 20
        assert parallel.each(slow_first, range(20)) == list(range(20))
        assert parallel.each(lambda _: sum(parallel.each(slow_first, range(4))), range(20)) == [6] * 20  # No deadlock.


def test_blas_is_held_until_the_last_of_two_runs_ends():
    first_is_in, first_may_end = threading.Event(), threading.Event()

    def first_run():
        with parallel.using(1):
            first_is_in.set()
            first_may_end.wait(30)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as executor:
        before, first = blas_threads(), executor.submit(first_run)
        first_is_in.wait(30)
        with parallel.using(1):
            first_may_end.set()
            first.result()
            assert blas_threads() == {1}
        assert blas_threads() == before


def test_a_fit_leaves_the_environment_and_lightgbms_estimators_alone(donors, tmp_path):
    script = f"""
import os
from edcli.cli.main import run

def thread_variables():
    return {{name: value for name, value in os.environ.items() if "THREADS" in name}}

before = thread_variables()
flags = "--gamma 0.32 --learner boost --loss logistic --cv 2 --threads 2".split()
assert run(["fit", {str(donors)!r}, *flags]) == 0
assert thread_variables() == before
import lightgbm
lightgbm.LGBMClassifier(n_estimators=2).fit([[0], [1]], [0, 1])
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_containers_cpu_limit(tmp_path):
    free = parallel.available(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert parallel.available(tmp_path) == free
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert parallel.available(tmp_path) == 1
