"""Independent answers to hold edcli's own against. It shares no code with edcli."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

# Each loss as a function of the margin.
LOSS_FORMULAS = {
    "hinge": lambda m: np.maximum(0, 1 - m),
    "squared-hinge": lambda m: np.maximum(0, 1 - m) ** 2,
    "squared": lambda m: (1 - m) ** 2,
    "logistic": lambda m: np.logaddexp(0, -m),
    "exponential": lambda m: np.exp(-m),
    "modified-huber": lambda m: np.where(m < -1, -4 * m, np.maximum(0, 1 - m) ** 2),
    "sigmoid": lambda m: 1 / (1 + np.exp(m)),
}


def linear_optimum(gain, spend, budget, most=np.inf, copies=None):
    """The most that can be gained within the limits if rows may be split. Arrays have shape (actions, rows)."""
    actions, rows = gain.shape
    one_each = sparse.hstack([sparse.eye(rows)] * actions)
    uses = sparse.vstack([one_each, spend.reshape(1, -1), np.ones((1, gain.size))])
    allowed = [*(np.ones(rows) if copies is None else copies), min(budget, 1e15), min(most, 1e15)]
    return -linprog(-gain.ravel(), A_ub=uses, b_ub=allowed).fun
