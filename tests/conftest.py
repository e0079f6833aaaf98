import math
import os

import pytest

from edcli import jit, parallel
from edcli.cli.main import run
from edcli.models import boost
from tests.clusters import LocalCluster
from tests.support import LOAN_COSTS, Result, simulated


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs edcli in this process, in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, code=0):
        capfd.readouterr()
        found = run(list(map(str, arguments)))
        result = Result(found, *capfd.readouterr())
        assert code is None or found == code, result.err
        return result

    return call


@pytest.fixture(autouse=True)
def small_machine(request, monkeypatch):
    """On files this small, threads and late trees only take time. A test marked `in_full` gets both."""
    if not request.node.get_closest_marker("in_full"):
        monkeypatch.setattr(parallel, "available", lambda: 1)
        monkeypatch.setattr(boost, "_MOST_ROUNDS", 60)


@pytest.fixture(autouse=True)
def use_compiled(monkeypatch):
    """Switches the compiled loops on or off. They start off, whatever ran before, unless COMPILED=1."""

    def switch(is_on):
        monkeypatch.setattr(jit, "LOADING_SECONDS", 0 if is_on else math.inf)

    switch(os.environ.get("COMPILED"))
    return switch


@pytest.fixture
def few_trees(small_machine, monkeypatch):
    """An experiment's forecasts always boost, which takes most of a small fit's time."""
    monkeypatch.setattr(boost, "_MOST_ROUNDS", 10)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("session")


@pytest.fixture(scope="session")
def donors(folder):
    simulated("donors", 2_000).write_csv(folder / "donors.csv")
    return folder / "donors.csv"


@pytest.fixture(scope="session")
def loans(folder):
    simulated("loans", 1_200).write_csv(folder / "loans.csv")
    return folder / "loans.csv"


def _fitted(path, *arguments):
    assert run(["fit", *map(str, arguments), "-o", str(path), "--quiet"]) == 0
    return path


@pytest.fixture(scope="session")
def donor_model(folder, donors):
    return _fitted(folder / "donors.json", donors, "--gamma", "0.32", "--loss", "logistic")


@pytest.fixture(scope="session")
def plug_in_model(folder, donors):
    return _fitted(folder / "plug-in.json", donors, "--gamma", "0.32", "--method", "two-stage", "--learner", "linear")


@pytest.fixture(scope="session")
def loan_model(folder, loans):
    costs = [*LOAN_COSTS, "--tp-cost", "20"]
    return _fitted(folder / "loans.json", loans, *costs, "--method", "two-stage", "--learner", "linear")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With two workers."""
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as started:
        started.add_workers(1)
        started.add_workers(1, threads=2)
        yield started


@pytest.fixture
def own_cluster(tmp_path_factory):
    """With no workers yet, for a test that harms it."""
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started
