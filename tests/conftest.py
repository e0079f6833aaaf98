import compileall
import math
import os
import shutil
from functools import cache

import pytest
import threadpoolctl
import typer

from edcli import jit, parallel
from edcli.cli import main
from edcli.models import boost
from tests import libraries
from tests.support import LOAN_COSTS, ORDERS, ROOT, Result, simulated


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile edcli anew."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(ROOT / "edcli", quiet=2)


@pytest.fixture(scope="session", autouse=True)
def parsers_built_once():
    """Typer takes as long to build a command's parser as a small command takes to run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(main, "application", cache(main.application))
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        yield


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs edcli in this process, in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, code=0):
        capfd.readouterr()
        found = main.run(list(map(str, arguments)))
        result = Result(found, *capfd.readouterr())
        assert code is None or found == code, result.err
        return result

    return call


@pytest.fixture(autouse=True)
def small_machine(request, monkeypatch):
    """On small files, threads, late trees and searches for BLAS only take time. An `in_full` test gets all."""
    if not request.node.get_closest_marker("in_full"):
        monkeypatch.setattr(parallel, "available", lambda: 1)
        monkeypatch.setattr(boost, "_MOST_ROUNDS", 60)
        monkeypatch.setattr(threadpoolctl, "threadpool_limits", libraries.threadpool_limits)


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


@pytest.fixture
def blank_plots(monkeypatch):
    """Drawing takes most of a report's time. With this, a page's plots are set up but not drawn."""
    monkeypatch.setattr("edcli.report.html._data_url", lambda _: "data:,")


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
    assert main.run(["fit", *map(str, arguments), "-o", str(path), "--quiet"]) == 0
    return path


@pytest.fixture(scope="session")
def shared_models():
    return {}


@pytest.fixture
def shared_fit(cli, folder, shared_models):
    """Copies a model to `name`, and fits it only if no test has yet. The data's path has to outlast the test."""

    def fit(data, *flags, name):
        assert data.is_absolute()
        if (key := (data, flags, boost._MOST_ROUNDS)) not in shared_models:
            shared_models[key] = _fitted(folder / f"shared-{len(shared_models)}.json", data, *flags)
        return shutil.copy(shared_models[key], name)

    return fit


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


@pytest.fixture(scope="session")
def order_model(folder):
    simulated("orders", 4_000).write_csv(folder / "orders.csv")
    flags = "--method", "two-stage", "--learner", "linear", "--lambda", "0.001", "--as-of", "2025-07-01"
    return _fitted(folder / "orders.json", folder / "orders.csv", *ORDERS, *flags)
