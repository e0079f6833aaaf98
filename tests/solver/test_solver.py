"""The solver against independent ones."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC, LinearSVC

from edcli.solver import newton
from edcli.solver.design import Design, DesignBlock
from edcli.solver.losses import LOSSES, Target
from edcli.solver.newton import solve
from tests.references import LOSS_FORMULAS
from tests.support import design_of, linear_frame, saved

CONVEX = [name for name in LOSS_FORMULAS if name != "sigmoid"]


def problem(seed, rows=300, width=5):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rows, width))
    gain = (points @ rng.normal(size=width) + 2 * rng.normal(size=rows) - 0.5) * rng.lognormal(size=rows)
    return points, np.sign(gain), np.abs(gain) / np.abs(gain).sum()


def objective(name, points, sign, stake, penalty, coefficients):
    slopes, intercept = coefficients[:-1], coefficients[-1]
    return penalty / 2 * slopes @ slopes + stake @ LOSS_FORMULAS[name](sign * (points @ slopes + intercept))


def best_with_signs(name, points, sign, stake, penalty, signs):
    """By brute force: the least free optimum that keeps the signs, with each set of the bound columns left out."""
    bound, best = np.flatnonzero(signs), np.inf
    for is_out in itertools.product([False, True], repeat=len(bound)):
        kept = np.setdiff1d(np.arange(points.shape[1]), bound[list(is_out)])
        found = solve(design_of(points[:, kept]), Target(LOSSES[name], sign, stake), penalty, tolerance=1e-8)
        if (found.coefficients[:-1] * signs[kept] >= 0).all():
            best = min(best, objective(name, points[:, kept], sign, stake, penalty, found.coefficients))
    return best


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize("seed", range(4))
def test_signs_hold_at_the_optimum_with_a_certificate(name, seed):
    points, sign, stake = problem(seed, width=6)
    points[:, 1] = 0.95 * points[:, 0] + 0.3 * points[:, 1]  # As a number and its rank are.
    signs = np.append(np.random.default_rng(seed).choice([-1, 1], 4), [0, 0])
    penalty, is_sparse = 10.0 ** -(1 + seed), seed % 2
    if is_sparse:
        points[:, -1] = points[:, -1] > 0
    block = DesignBlock.of(points[:, :-1], sparse.csr_array(points[:, -1:])) if is_sparse else DesignBlock.of(points)
    found = solve(Design([block], 6), Target(LOSSES[name], sign, stake), penalty, signs=signs[:4])
    assert (found.coefficients[:-1] * signs >= 0).all() and found.gap <= 1e-6
    reached = objective(name, points, sign, stake, penalty, found.coefficients)
    assert reached == pytest.approx(best_with_signs(name, points, sign, stake, penalty, signs), rel=2e-6)


@pytest.mark.parametrize("name", ["hinge", "logistic", "sigmoid"])
def test_signs_hold_on_many_rows(name):
    """The solver then starts from a sample, and finishes the hinge on the rows near its corner."""
    points, sign, stake = problem(5, rows=70_000, width=10)
    signs = np.resize([1, 1, -1], 10)
    found = solve(design_of(points), Target(LOSSES[name], sign, stake), 1e-4, signs=signs)
    slopes = found.coefficients[:-1]
    assert found.converged and (slopes * signs >= 0).all() and 0 < np.count_nonzero(slopes) < 10


@pytest.mark.parametrize("penalty", [1e-1, 1e-3])
@pytest.mark.parametrize("seed", range(3))
def test_hinge_matches_svc(seed, penalty):
    points, sign, stake = problem(seed)
    found = solve(design_of(points), Target(LOSSES["hinge"], sign, stake), penalty)
    peer = SVC(kernel="linear", C=1 / penalty, tol=1e-8).fit(points, sign, sample_weight=stake)
    best = objective("hinge", points, sign, stake, penalty, np.append(peer.coef_, peer.intercept_))
    assert found.objective == pytest.approx(objective("hinge", points, sign, stake, penalty, found.coefficients))
    assert found.objective == pytest.approx(best, rel=2e-6)
    assert found.gap <= 1e-6


def test_hinge_without_intercept_matches_liblinear():
    points, sign, stake = problem(3)
    found = solve(design_of(points), Target(LOSSES["hinge"], sign, stake), 0.01, intercept=False)
    peer = LinearSVC(loss="hinge", C=100, fit_intercept=False, tol=1e-9, max_iter=10**6)
    peer.fit(points, sign, sample_weight=stake)
    assert found.coefficients[-1] == 0
    assert found.objective == pytest.approx(
        objective("hinge", points, sign, stake, 0.01, np.append(peer.coef_, 0)), rel=2e-6
    )


@pytest.mark.parametrize("name", CONVEX[1:])
@pytest.mark.parametrize("penalty", [1e-1, 1e-4])
def test_smooth_losses_match_scipy(name, penalty):
    points, sign, stake = problem(4)
    found = solve(design_of(points), Target(LOSSES[name], sign, stake), penalty)
    peer = optimize.minimize(lambda w: objective(name, points, sign, stake, penalty, w), np.zeros(6), tol=1e-10)
    assert found.objective == pytest.approx(peer.fun, rel=1e-6)
    assert found.gap <= 1e-6


def test_logistic_and_least_squares_match_scikit_learn():
    points, sign, stake = problem(5)
    found = solve(design_of(points), Target(LOSSES["logistic"], sign, stake), 0.01, tolerance=1e-12)
    peer = LogisticRegression(C=100, tol=1e-12).fit(points, sign, sample_weight=stake)
    assert found.coefficients == pytest.approx(np.append(peer.coef_, peer.intercept_), abs=1e-5)
    values = sign * stake * 300
    found = solve(design_of(points), Target(LOSSES["squared"], np.ones(300), stake, 1 - values), 0.01)
    ridge = Ridge(alpha=0.005).fit(points, values, sample_weight=stake)
    assert found.coefficients == pytest.approx(np.append(ridge.coef_, ridge.intercept_))
    assert found.gap <= 1e-6


def test_sigmoid_reaches_a_local_minimum_and_claims_no_certificate():
    points, sign, stake = problem(6)
    found = solve(design_of(points), Target(LOSSES["sigmoid"], sign, stake), 1e-3)
    polished = optimize.minimize(lambda w: objective("sigmoid", points, sign, stake, 1e-3, w), found.coefficients)
    assert found.gap is None and found.converged
    assert found.objective == pytest.approx(polished.fun, rel=1e-5)


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize("seed", range(4))
def test_the_gap_is_a_true_certificate_when_stopped_early(name, seed):
    points, sign, stake = problem(seed)
    design, target = design_of(points), Target(LOSSES[name], sign, stake)
    rough, exact = solve(design, target, 0.01, tolerance=0.05), solve(design, target, 0.01, tolerance=1e-9)
    assert rough.objective * (1 - rough.gap) <= exact.objective + 1e-12


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize("case", ["separable", "collinear", "wide", "huge scales", "wide and huge", "lopsided"])
def test_hard_problems_are_certified(name, case):
    points, sign, stake = problem(7, 40, 80) if case == "wide" else problem(7)
    if case == "wide and huge":
        points, sign, stake = problem(7, 40, 210)
        points[:, 0] = 1e4 * points[:, 0] + 3e4
    if case == "separable":
        sign = np.sign(points[:, 0])
    if case == "collinear":
        points = np.c_[points, points[:, 0], np.ones(300)]
    if case == "huge scales":
        points = points * [1e5, 1, 1e-3, 100, 1] + [3e5, 0, 0, 2_000, 0]
    if case == "lopsided":
        stake = stake * np.where(sign > 0, 100, 1)
    assert solve(design_of(points), Target(LOSSES[name], sign, stake), 1e-4).gap <= 1e-6


@pytest.mark.parametrize("name", ["hinge", "logistic", "squared-hinge"])
@pytest.mark.parametrize("intercept", [True, False])
def test_sparse_columns_give_the_dense_answer(name, intercept):
    points, sign, stake = problem(8, 600)
    levels = np.eye(40)[np.random.default_rng(0).integers(40, size=600)]
    target = Target(LOSSES[name], sign, stake)
    blocks = [DesignBlock.of(points[rows], sparse.csr_array(levels[rows])) for rows in (slice(300), slice(300, 600))]
    found = solve(Design(blocks, 45), target, 1e-3, intercept=intercept)
    dense = solve(design_of(np.c_[points, levels]), target, 1e-3, intercept=intercept)
    assert found.gap <= 1e-6 and found.objective == pytest.approx(dense.objective, rel=2e-6)


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize("case", ["plain", "no intercept", "signs", "sparse", "copied rows", "uneven", "large"])
def test_the_rows_space_gives_the_columns_answer(monkeypatch, name, case):
    points, sign, stake = problem(10, 50, 210)
    if case == "copied rows":
        points[25:] = points[:25]
    if case == "uneven":
        points[:, :3] = points[:, :3] * [40, 1e-3, 1] + [30, 0, 200]
    if case == "large":
        points = 100 * points + 300
    points[:, -5:] = points[:, -5:] > 0.5
    options = {"intercept": case != "no intercept", "signs": np.resize([1, -1], 20) if case == "signs" else None}

    def solved():
        blocks = [
            DesignBlock.of(part[:, :-5], sparse.csr_array(part[:, -5:])) if case == "sparse" else DesignBlock.of(part)
            for part in np.split(points, 2)
        ]
        design = Design(blocks, 210)
        return design.row_products is not None, solve(design, Target(LOSSES[name], sign, stake), 0.01, **options)

    used_rows, found = solved()
    monkeypatch.setattr("edcli.solver.design._LEAST_WIDE", 1_000)
    used_rows_again, by_columns = solved()
    assert used_rows and not used_rows_again and found.gap <= 1e-6
    reached = objective(name, points, sign, stake, 0.01, found.coefficients)
    assert reached == pytest.approx(by_columns.objective, rel=2e-6)


@pytest.mark.parametrize("name", ["logistic", "squared"])
@pytest.mark.parametrize(("scale", "copies"), [(1e4, 2), (1e5, 1), (1e7, 1)])
def test_huge_columns_are_solved_where_rounding_defeats_the_rows_space(monkeypatch, name, scale, copies):
    points, sign, stake = problem(12, 80, 240)
    points = scale * (np.tile(points[: 80 // copies], (copies, 1)) + 5)
    found = solve(design_of(points), Target(LOSSES[name], sign, stake), 1e-6)
    monkeypatch.setattr("edcli.solver.design._LEAST_WIDE", 1_000)
    by_columns = solve(design_of(points), Target(LOSSES[name], sign, stake), 1e-6)
    reached = objective(name, points, sign, stake, 1e-6, found.coefficients)
    assert reached == pytest.approx(by_columns.objective, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("penalty", [10, 1e-2, 1e-6])
@pytest.mark.parametrize(("width", "copies"), [(205, 1), (3_000, 1), (3_000, 2)])
def test_the_hinge_on_few_rows_matches_svc(penalty, width, copies):
    """Copies with opposite signs cannot be separated."""
    points, sign, stake = problem(11, 200, width)
    points = np.tile(points[: 200 // copies], (copies, 1))
    found = solve(design_of(points), Target(LOSSES["hinge"], sign, stake), penalty)
    peer = SVC(kernel="linear", C=1 / penalty, tol=1e-7, max_iter=200_000)
    with warnings.catch_warnings(action="ignore"):
        theirs = np.append(peer.fit(points, sign, sample_weight=stake).coef_, peer.intercept_)
    ours, bar = (objective("hinge", points, sign, stake, penalty, each) for each in (found.coefficients, theirs))
    assert found.gap <= 1e-6 and ours <= bar * (1 + 2e-6)


@pytest.mark.parametrize("name", ["hinge", "logistic"])
def test_shortcuts_for_many_rows_reach_the_same_optimum(name):
    points, sign, stake = problem(9, 70_000, 10)
    design, target = design_of(points), Target(LOSSES[name], sign, stake)
    found, plain = solve(design, target, 1e-4), solve(design, target, 1e-4, start=np.zeros(11))
    assert found.gap <= 1e-6 and found.objective == pytest.approx(plain.objective, rel=2e-6)
    assert found.objective == pytest.approx(objective(name, points, sign, stake, 1e-4, found.coefficients))


@pytest.mark.parametrize("intercept", [[], ["--no-intercept"]])
def test_fit_reports_the_contracts_objective(cli, intercept):
    frame = linear_frame()
    flags = ["--gamma", "0.3", "--loss", "squared-hinge", "--lambda", "0.05", "--transform", "none", *intercept]
    result = cli("fit", saved(frame), *flags, "--json").json
    points, gain = frame.to_numpy()[:, :3], frame["value"].to_numpy() - 0.3
    stake, free = np.abs(gain) / np.abs(gain).sum(), np.array([1, 1, 1, not intercept])
    peer = optimize.minimize(
        lambda w: objective("squared-hinge", points, np.sign(gain), stake, 0.05, w * free), np.zeros(4)
    )
    assert result["objective"] == pytest.approx(peer.fun, rel=1e-6)
    assert result["duality_gap"] <= 1e-6 and result["lambda"] == 0.05


def test_a_fit_that_falls_short_says_so(cli, monkeypatch):
    monkeypatch.setattr(newton, "MAX_STEPS", 2)
    result = cli("fit", saved(linear_frame()), "--loss", "hinge", "--lambda", "1e-4", "--cv", "0", "--json").json
    assert result["duality_gap"] > 1e-6 and "duality gap" in result["warnings"][0]
