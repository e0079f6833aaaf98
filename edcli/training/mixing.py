"""Choosing among candidates from their out-of-fold scores."""

from collections.abc import Sequence

import numpy as np

from edcli.choices import LossName
from edcli.numerics.arrays import Array
from edcli.numerics.losses import LOSSES
from edcli.numerics.weighted import weighted_mean
from edcli.scoring.decide import decide
from edcli.scoring.scorers import Average, Member, Scorer, Surrogate
from edcli.training.settings import Recipe

_LEAST_SHARE = 0.1
_CLEAR_LEAD = 2.5  # In standard errors.


def mix(recipes: list[Recipe], scores: Array, gain: Array, weight: Array) -> Array:
    """Each candidate's share of the model. `scores` has shape (candidates, rows), and the result (candidates,).

    Candidates that estimate the gain are averaged, and those with one loss are compared on it. The first such
    family wins unless another earns clearly more, since small differences in profit are mostly noise.
    """
    if len(recipes) == 1 or not weight @ np.abs(gain):
        return _all_on(0, len(recipes))
    losses = dict.fromkeys(recipe.loss for recipe in recipes)
    best, *challengers = (_family_shares(loss, recipes, scores, gain, weight) for loss in losses)
    for challenger in challengers:
        changed_decisions = decide(challenger @ scores).astype(int) - decide(best @ scores)
        lead = weight * gain * changed_decisions
        if lead.sum() > _CLEAR_LEAD * np.sqrt(lead @ lead):
            best = challenger
    return best


def combine(members: Sequence[Member], shares: Sequence[float]) -> Scorer:
    """The scorer that some shares stand for."""
    used = [(member, share) for member, share in zip(members, shares, strict=True) if share]
    if len(used) == 1:
        return used[0][0]
    # `mix` never averages a surrogate.
    in_money = tuple(member for member, _ in used if not isinstance(member, Surrogate))
    return Average(in_money, tuple(share for _, share in used))


def _family_shares(loss: LossName | None, recipes: list[Recipe], scores: Array, gain: Array, weight: Array) -> Array:
    family = np.flatnonzero([recipe.loss == loss for recipe in recipes])
    if loss is not None:
        surrogate_risks = LOSSES[loss].value(scores[family] * np.sign(gain)) @ (weight * np.abs(gain))
        return _all_on(family[surrogate_risks.argmin()], len(recipes))
    shares = np.zeros(len(recipes))
    shares[family] = _least_squares_shares(scores[family], gain, weight)
    return shares


def _least_squares_shares(expected_gains: Array, gain: Array, weight: Array) -> Array:
    """The shares with the least squared error, in whole percent. Rows whose decision is not in doubt count less."""
    from scipy.optimize import nnls

    clearness = np.abs(expected_gains.mean(axis=0))
    usual_clearness = weighted_mean(clearness, weight) or weighted_mean(np.abs(gain), weight)
    errors = (expected_gains - gain) * np.sqrt(weight) / (usual_clearness + clearness)
    errors /= np.sqrt(np.square(errors).sum() / len(errors)) or 1
    while True:
        # The equations are "no error" for each row, and "the shares add up to 1". Scaled to meet the last exactly,
        # their least-squares solution is the best mixture.
        is_running = errors.any(axis=1)
        shares, _ = nnls(np.vstack([errors.T, is_running]), np.append(np.zeros(len(gain)), 1))
        if not shares.any():
            return _all_on(0, len(errors))
        shares /= shares.sum()
        too_small = np.flatnonzero((shares > 0) & (shares < _LEAST_SHARE))
        if not len(too_small):
            return _in_whole_percent(shares)
        errors[too_small[shares[too_small].argmin()]] = 0  # The smallest drops out of the running.


def _in_whole_percent(shares: Array) -> Array:
    rounded = shares.round(2)
    rounded[rounded.argmax()] += 1 - rounded.sum()
    return np.asarray(rounded.round(2))


def _all_on(winner: int, candidates: int) -> Array:
    shares = np.zeros(candidates)
    shares[winner] = 1
    return shares
