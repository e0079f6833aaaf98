"""The solver beside LIBLINEAR, ReHLine and scikit-learn, from the same matrix, with one objective for all."""

import warnings
from functools import partial

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.data import GAMMA, costs, data_sets, dense, one_hot
from benchmarks.measure import timed
from edcli import parallel
from edcli.solver.losses import LOSSES, Target
from edcli.solver.newton import solve
from tests.support import design_of

FORMULAS = {"hinge": lambda margin: np.maximum(0, 1 - margin), "logistic": lambda margin: np.logaddexp(0, -margin)}


def _problems(folder):
    for data in data_sets(folder):
        if data.name not in ("bank", "churn"):
            features, event, weight, prices = data.read()
            acting, idle = costs(event, prices)
            yield data.name, one_hot(features), weight * (idle - acting)
    frame = pl.read_csv(dense(1_000_000))
    yield "1,000,000 x 50", one_hot(frame.drop("id", "value")), frame["value"].to_numpy() - GAMMA


def _race(loss, peers, penalty, points, gain):
    sign, stake = np.where(gain > 0, 1.0, -1.0), np.abs(gain) / np.abs(gain).sum()

    def objective(found):
        return penalty / 2 * found[:-1] @ found[:-1] + stake @ FORMULAS[loss](sign * (points @ found[:-1] + found[-1]))

    with parallel.using(None):
        seconds, solution = timed(lambda: solve(design_of(points), Target(LOSSES[loss], sign, stake), penalty))
    with warnings.catch_warnings(), threadpool_limits(parallel.available()):
        warnings.simplefilter("ignore")
        results = {name: timed(peer(points, sign, stake, penalty)) for name, peer in peers.items()}
    times = ", ".join(f"{name} {spent:.3f} s ({objective(found):.7f})" for name, (spent, found) in results.items())
    ratio = min(spent for spent, _ in results.values()) / seconds
    return f"{ratio:.1f} times faster: edcli {seconds:.3f} s ({objective(solution.coefficients):.7f}), {times}"


def _estimator(estimator, points, sign, stake):
    return lambda: np.append(estimator.fit(points, sign, sample_weight=stake).coef_, estimator.intercept_)


def _liblinear(points, sign, stake, penalty):
    from sklearn.svm import LinearSVC

    return _estimator(LinearSVC(loss="hinge", C=1 / penalty, random_state=0), points, sign, stake)


def _rehline(points, sign, stake, penalty):
    from rehline import ReHLine

    with_ones, model = (
        np.c_[points, np.ones(len(points))],
        ReHLine(U=-(stake * sign)[None] / penalty, V=stake[None] / penalty),
    )

    def work():
        model.fit(with_ones)
        return model.coef_

    return work


def _logistic_regression(solver, points, sign, stake, penalty):
    from sklearn.linear_model import LogisticRegression

    return _estimator(LogisticRegression(C=1 / penalty, solver=solver), points, sign, stake)


def hinge(folder):
    for name, points, gain in _problems(folder):
        for penalty in (1e-4, 1e-2):
            yield f"{name}, lambda {penalty:g}: " + _race(
                "hinge", {"LinearSVC": _liblinear, "ReHLine": _rehline}, penalty, points, gain
            )


def logistic(folder):
    peers = {
        solver: partial(_logistic_regression, solver)
        for solver in ("lbfgs", "newton-cholesky", "newton-cg", "liblinear")
    }
    for name, points, gain in _problems(folder):
        yield f"{name}, lambda 0.0001: " + _race("logistic", peers, 1e-4, points, gain)
