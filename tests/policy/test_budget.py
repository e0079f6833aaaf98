"""One budget over several actions, against SciPy's linear programme."""

import numpy as np
import pytest

from edcli.policy.limits import Allocation, CandidateRows
from tests.references import linear_optimum


def bought(gain, spend, budget, most=np.inf, copies=None):
    """The copies of each row that get each action."""
    gain, spend = np.asarray(gain, float), np.asarray(spend, float)
    copies = np.ones(gain.shape[1]) if copies is None else copies
    allocation = Allocation(
        part=np.zeros(len(copies), int),
        copies=copies,
        are_whole=bool((copies % 1 == 0).all()),
        most_copies=np.array([most], float),
        budget=np.array([budget], float),
    )
    return copies * allocation.acted_shares(CandidateRows(gain, gain, spend))


def problem(seed):
    rng = np.random.default_rng(seed)
    actions, rows = rng.integers(2, 5), rng.integers(1, 60)
    spend = np.sort(rng.choice([0, 0.02, 0.3, 0.7, 2], actions))[:, None] * np.ones(rows)
    if seed % 3 == 0:
        spend = spend * rng.uniform(0.2, 3, spend.shape)
    gain = rng.normal(0.3, 1, (actions, rows)) * (0.3 + spend)
    if seed % 4 == 0:  # Ties.
        gain = gain.round()
    copies = [np.ones(rows), rng.integers(0, 6, rows).astype(float), rng.uniform(0.1, 3, rows)][seed % 5 % 3]
    most = np.inf if seed % 2 else float(rng.integers(0, rows + 1))
    return gain, spend, rng.uniform(0, 0.6) * spend.max(axis=0) @ copies, most, copies


@pytest.mark.parametrize("seed", range(240))
def test_a_budget_comes_within_one_row_of_the_linear_programme(seed):
    gain, spend, budget, most, copies = problem(seed)
    choice = bought(gain, spend, budget, most, copies)
    assert (choice >= 0).all() and (choice.sum(axis=0) <= copies + 1e-9).all() and not choice[gain <= 0].any()
    assert (choice * spend).sum() <= budget + 1e-9 and choice.sum() <= most + 1e-9
    are_whole = (copies % 1 == 0).all()
    assert not are_whole or choice == pytest.approx(choice.round())
    one_row = max(gain.max(), 0) if are_whole else 0
    assert (choice * gain).sum() >= linear_optimum(gain, spend, budget, most, copies) - one_row - 1e-6


def test_a_tight_budget_buys_cheap_actions_and_a_loose_one_upgrades_them():
    gain, spend = [[1, 1, 1], [4, 3, 2]], [[0.1] * 3, [1] * 3]
    assert bought(gain, spend, 0.3).tolist() == [[1, 1, 1], [0, 0, 0]]
    assert bought(gain, spend, 1.2).tolist() == [[0, 1, 1], [1, 0, 0]]
    assert bought(gain, spend, 3).tolist() == [[0, 0, 0], [1, 1, 1]]


def test_what_is_too_little_for_the_best_action_buys_another():
    assert bought([[0.1, 0.1], [9, 9]], [[0.2, 0.2], [1, 1]], 0.5).tolist() == [[1, 1], [0, 0]]


def test_rows_that_are_all_alike_use_the_whole_budget():
    choice = bought(np.repeat([[1], [3]], 100, axis=1), np.repeat([[0.1], [1]], 100, axis=1), 19)
    assert choice.sum(axis=1).tolist() == [90, 10]
