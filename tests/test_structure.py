"""Lists that have to agree, and the size of the packages. pyproject.toml has the rules on imports."""

import re
from collections import Counter
from typing import get_args

import pytest

from edcli import options
from edcli.datasets import SCENARIOS
from edcli.models.base import Settings
from edcli.models.registry import LEARNERS, allowed_methods
from edcli.solver.losses import LOSSES
from tests.support import ROOT


@pytest.mark.parametrize(
    ("working", "accepted"),
    [(LOSSES, options.LossName), (LEARNERS, options.LearnerName), (allowed_methods(Settings()), options.MethodName)],
)
def test_whatever_can_be_fitted_can_be_asked_for(working, accepted):
    assert set(working) == set(get_args(accepted)) - {"auto"}


def test_every_scenario_can_be_asked_for():
    assert set(SCENARIOS) == set(get_args(options.ScenarioName))


def test_no_package_has_more_than_a_fifth_of_the_code():
    lines = Counter()
    for path in (ROOT / "edcli").rglob("*.py"):
        lines[path.relative_to(ROOT / "edcli").parts[0]] += len(path.read_text("utf-8").splitlines())
    assert {name: count for name, count in lines.items() if count > lines.total() / 5} == {}


def test_no_test_module_is_imported():
    """What several share goes in a helper, such as support.py."""
    paths = [*(ROOT / "tests").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    pattern = re.compile(r"^\s*(from|import) .*\btest_", re.MULTILINE)
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == []
