"""The parts of training that choose: mixing candidates, tuning a learner, and the map from scores to gains."""

from functools import partial

import numpy as np
import pytest
from scipy import optimize
from sklearn.isotonic import IsotonicRegression

from edcli.features.kinds import NumberFeature
from edcli.models.base import Configuration, Constant, FittedFunction, Learner, PathStep, Settings, Task
from edcli.models.linear import Linear, LinearLearner
from edcli.solver.losses import LOSSES, Target
from edcli.training.candidates import FoldTasks, tune
from edcli.training.methods import learn_gain_map
from edcli.training.selection import stack
from tests.support import store_of

TWO_STAGE, REGRESSION, BOOSTED = (
    Configuration("two-stage", "linear"),
    Configuration("regression", "linear"),
    Configuration("two-stage", "boost"),
)
LOGISTIC, BOOSTED_LOGISTIC = (
    Configuration("surrogate", "linear", "logistic"),
    Configuration("surrogate", "boost", "logistic"),
)


def noisy_gains(seed, rows=4_000):
    rng = np.random.default_rng(seed)
    true_gain = rng.normal(size=rows)
    return rng, true_gain, true_gain + rng.normal(size=rows), rng.integers(1, 4, rows).astype(float)


def test_errors_that_cancel_are_averaged_away():
    _, _, gain, weight = noisy_gains(0)
    error = np.sin(np.arange(len(gain)))
    # A quarter of 3e and three quarters of −e leave nothing.
    assert stack([TWO_STAGE, BOOSTED], np.array([gain + 3 * error, gain - error]), gain, weight).tolist() == [
        0.25,
        0.75,
    ]


def test_a_small_share_is_dropped():
    _, _, gain, weight = noisy_gains(0)
    error = np.sin(np.arange(len(gain)))
    assert stack([TWO_STAGE, BOOSTED], np.array([gain + 19 * error, gain - error]), gain, weight).tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(4))
def test_the_shares_against_a_general_optimiser(seed):
    rng, true_gain, gain, weight = noisy_gains(seed)
    estimates = true_gain + rng.normal(size=(3, len(gain))) * [[0.8], [1.0], [1.2]]
    clearness = np.abs(estimates.mean(axis=0))
    row_weight = weight / (np.average(clearness, weights=weight) + clearness) ** 2
    best = optimize.minimize(
        lambda shares: np.average((shares @ estimates - gain) ** 2, weights=row_weight),
        np.full(3, 1 / 3),
        constraints=optimize.LinearConstraint(np.ones(3), 1, 1),
        tol=1e-12,
    )
    shares = stack([TWO_STAGE, REGRESSION, BOOSTED], estimates, gain, weight)
    assert shares == pytest.approx(best.x, abs=0.011) and shares.sum() == pytest.approx(1)
    assert (stack([TWO_STAGE, REGRESSION, BOOSTED], 100 * estimates, 100 * gain, 7 * weight) == shares).all()


@pytest.mark.parametrize(("mended", "winner"), [(6, [1, 0]), (7, [0, 1])])
def test_a_surrogate_wins_only_by_two_and_a_half_standard_errors(mended, winner):
    """With stakes of 1, mending n decisions leads by n, with a standard error of √n."""
    gain = np.resize([1.0, -1.0], 100)
    flawed = np.where(np.arange(100) < mended, -gain, gain)
    assert stack([TWO_STAGE, LOGISTIC], np.array([flawed, gain]), gain, np.ones(100)).tolist() == winner


def test_surrogates_of_one_loss_are_compared_on_it():
    gain = np.resize([1.0, -1.0], 100)
    # Both decide every row rightly, and the second is surer.
    assert stack([LOGISTIC, BOOSTED_LOGISTIC], np.array([gain, 2 * gain]), gain, np.ones(100)).tolist() == [0, 1]


class Ladder(Learner):
    """Its path is the constants 0, 1, 2, ..."""

    def __init__(self):
        self.steps_taken = 0

    def path(self, task, held_out):
        for step in range(50):
            self.steps_taken = max(self.steps_taken, step + 1)
            yield PathStep(np.full(held_out.shape[1], float(step)), partial(Constant, float(step)))

    def fit(self, task, tuning):
        return FittedFunction(Constant(float(tuning.step)))


def fold_tasks(target, fold_of_row):
    def task(rows):
        store = store_of((NumberFeature("x"),), np.flatnonzero(rows).astype(np.float32)[None])
        return Task(store, target.take(rows), np.ones(rows.sum()))

    return [FoldTasks(task(fold_of_row != fold), task(fold_of_row == fold)) for fold in np.unique(fold_of_row)]


def tuned(values_by_fold):
    values, ladder = np.repeat(np.array(values_by_fold, float), 2), Ladder()
    target = Target.least_squares(values, np.ones(len(values)))
    tuning, functions = tune(ladder, fold_tasks(target, np.arange(len(values)) // 2))
    return tuning, [function.value for function in functions], ladder.steps_taken


def test_each_fold_gets_the_step_that_the_others_choose():
    """Under least squares, the best constant for some folds is their mean."""
    tuning, fold_steps, steps_taken = tuned([2, 4, 6])
    assert (tuning.step, tuning.training_rows) == (4, 4)
    assert fold_steps == [5, 4, 3]
    assert steps_taken == 7  # Up to the best, and two more that do no better.


def test_a_folds_own_outcomes_have_no_say_in_its_step():
    assert {tuned([first, 3, 5])[1][0] for first in (1, 4, 9, 30)} == {4}


def test_a_tie_goes_to_the_simpler_step():
    assert tuned([2.5, 2.5])[0].step == 2


def test_a_fold_with_one_side_to_train_on_gets_a_constant():
    is_positive = np.array([True, True, False, False, False, False])
    target = Target.classification(LOSSES["logistic"], is_positive, np.ones(6))
    _, functions = tune(LinearLearner(Settings()), fold_tasks(target, np.arange(6) // 2))
    assert functions[0] == Constant(-3.0) and all(isinstance(function, Linear) for function in functions[1:])


def test_a_gain_map_worked_by_hand():
    # The gains at scores 1 and 2 are out of order. With weights 1 and 3 they pool to a gain of 3 at a score of 1.75.
    score, gain = np.array([-2.0, -1, 1, 2, 3]), np.array([-8.0, -2, 6, 2, 10])
    gain_map = learn_gain_map(score, gain, np.array([1.0, 1, 1, 3, 1]))
    assert gain_map.scores == pytest.approx([-2, -1, 0, 1.75, 3])
    assert gain_map(np.array([-9, -1.5, 0, 0.875, 1.75, 9])) == pytest.approx([-8, -5, 0, 1.5, 3, 10], abs=1e-3)


def test_the_gain_map_against_isotonic_regression():
    rng = np.random.default_rng(0)
    score = rng.normal(size=100_000)
    gain, weight = 3 * np.tanh(score) + rng.normal(size=100_000), rng.uniform(0.5, 2, 100_000)
    grid = np.linspace(-2, 2, 41)
    peer = IsotonicRegression().fit(score, gain, sample_weight=weight).predict(grid)
    mapped = learn_gain_map(score, gain, weight)(grid)
    assert mapped == pytest.approx(peer, abs=0.2) and mapped == pytest.approx(3 * np.tanh(grid), abs=0.08)


def test_any_gain_map_rises_and_keeps_the_scores_sign():
    rng, grid = np.random.default_rng(1), np.append(np.linspace(-5, 5, 100), [0, 1e-200, -1e-200])
    grid.sort()
    for _ in range(200):
        rows = rng.integers(1, 60)
        score = (rng.normal(size=rows) + rng.choice([-3, 0, 3])).round(rng.integers(3))
        gain, copies = rng.standard_t(2, rows) + rng.normal() * score, rng.integers(1, 4, rows)
        mapped = learn_gain_map(score, gain, copies.astype(float))(grid)
        assert (np.diff(mapped) >= 0).all() and ((mapped > 0) == (grid > 0)).all()
        copied = learn_gain_map(np.repeat(score, copies), np.repeat(gain, copies), np.ones(copies.sum()))
        assert copied(grid) == pytest.approx(mapped, abs=1e-9)
