"""Choosing among candidates from their out-of-fold scores."""

import numpy as np

from edcli.learners.settings import Recipe
from edcli.numerics.arrays import Array, mean
from edcli.numerics.losses import LOSSES

_LEAST_SHARE = 0.1


def mix(recipes: list[Recipe], scores: Array, gain: Array, weight: Array) -> Array:
    """Each candidate's share of the model.

    Candidates that estimate the gain are averaged, and those with one loss are compared on it. The first such
    family wins unless another earns clearly more, since small differences in profit are mostly noise.
    """
    best: Array = np.eye(len(recipes))[0]
    if len(recipes) == 1 or not (weight @ np.abs(gain)):
        return best
    for order, loss in enumerate(dict.fromkeys(recipe.loss for recipe in recipes)):
        family = np.array([recipe.loss == loss for recipe in recipes])
        shares = np.zeros(len(recipes))
        if loss is None:
            shares[family] = _stacked(scores[family], gain, weight)
        else:
            risks = LOSSES[loss].value(scores[family] * np.sign(gain)) @ (weight * np.abs(gain))
            shares[np.flatnonzero(family)[risks.argmin()]] = 1
        lead = weight * gain * ((shares @ scores > 0).astype(int) - (best @ scores > 0))
        if not order or lead.sum() > 2.5 * np.sqrt(lead @ lead):
            best = shares
    return best


def _stacked(expected: Array, gain: Array, weight: Array) -> Array:
    """The shares with the least squared error. It counts less on rows whose decision is not in doubt."""
    from scipy.optimize import nnls

    size = np.abs(expected.mean(axis=0))
    usual = mean(size, weight) or mean(np.abs(gain), weight)
    errors = (expected - gain) * np.sqrt(weight) / (usual + size)
    errors /= np.sqrt(np.square(errors).sum() / len(errors)) or 1
    while True:
        # Any solution with this extra equation, once scaled to sum to 1, is the best mixture.
        shares = nnls(np.vstack([errors.T, errors.any(axis=1)]), np.append(np.zeros(len(gain)), 1))[0]
        if not shares.any():
            return np.eye(1, len(errors)).ravel()
        shares /= shares.sum()
        small = (shares > 0) & (shares < _LEAST_SHARE)
        if not small.any():
            break
        errors[np.flatnonzero(small)[shares[small].argmin()]] = 0
    shares = shares.round(2)
    shares[shares.argmax()] += 1 - shares.sum()
    return np.asarray(shares.round(2))
