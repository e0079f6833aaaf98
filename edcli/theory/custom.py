"""The profile of a user's own loss, worked out numerically on a grid of scores."""

from typing import NamedTuple

import numpy as np

from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.numerics.arrays import Array
from edcli.theory.increasing import lower_hull
from edcli.theory.profile import Profile
from edcli.theory.shape import FARTHEST_SCORE, OVERFLOW, PartialLoss, shape_of
from edcli.words import quoted

# A score of 0 means "don't act", so the scores that act start just above it.
_ACTING_SCORES = np.unique(
    np.concatenate([[1e-300], np.geomspace(1e-7, FARTHEST_SCORE, 500), np.linspace(0.01, 10, 1_000)])
)
_IDLE_SCORES = np.append(-_ACTING_SCORES[:0:-1], 0.0)
_THETAS = np.unique(np.concatenate([np.geomspace(1e-3, 1, 300), np.linspace(0.002, 1, 500)]).round(12))
_ROUNDING = 1e-13
_REFINEMENTS = 16


class _CustomLoss(NamedTuple):
    if_positive: PartialLoss
    if_negative: PartialLoss


def custom_profile(positive: str, negative: str) -> Profile:
    """From the expressions for L₁(t) and L₋₁(t)."""
    loss = _CustomLoss(_partial_loss(positive, "--loss-pos"), _partial_loss(negative, "--loss-neg"))
    formula = f"L1(t) = {positive}; L-1(t) = {negative}"
    signed_thetas = np.outer([1, -1], _THETAS)
    with np.errstate(all="ignore"):
        wrong_sign_costs = np.array([_wrong_sign_cost(loss, thetas) for thetas in signed_thetas])
        shape = shape_of(loss)

    loss_at_zero = max(float(part(np.zeros(1))[0]) for part in loss)
    is_free = ~(wrong_sign_costs > _ROUNDING * loss_at_zero)
    if is_free.any():
        etas = (1 + signed_thetas[is_free]) / 2
        flaw = f"for eta from {etas.min():.3g} to {etas.max():.3g}, a score of the wrong sign costs nothing extra"
        return Profile("custom", formula, None, None, shape, lambda _: 1.0, flaw)

    h = wrong_sign_costs.min(axis=0)
    s = _exponent(h)
    c = float(f"{(_THETAS / 2 / h ** (1 / s)).max():.6g}")
    # H is only known on the grid, so each θ takes its left neighbour's value. That errs on the safe side.
    hull_thetas, hull_levels = lower_hull(_THETAS[1:], h[:-1])

    def psi_inverse(level: float) -> float:
        by_hull = max(float(np.interp(level, hull_levels, hull_thetas)), _THETAS[1])
        by_condition_a = 2 * c * level ** (1 / s)
        return float(min(by_hull, by_condition_a, 1.0))

    return Profile("custom", formula, s, c, shape, psi_inverse)


def _partial_loss(text: str, flag: str) -> PartialLoss:
    expression = parse(text, flag)
    if others := [name for name in expression.columns if name != "t"] + expression.text_columns:
        raise UsageError(f"{flag} {quoted(text)}: write the loss in terms of the score t, not {quoted(others[0])}.")

    def loss(scores: Array) -> Array:
        return np.broadcast_to(expression.evaluate(lambda _: scores), scores.shape)

    scores = np.concatenate([_IDLE_SCORES, _ACTING_SCORES])
    values = loss(scores)
    # Overflow far from 0 is fine: no best score lies there.
    is_bad = (values < -1e-12) | (~np.isfinite(values) & (np.abs(scores) <= 5))
    if is_bad.any():
        nearest_to_one = np.argmin(np.abs(np.abs(scores[is_bad]) - 1))
        example = f"it is {values[is_bad][nearest_to_one]:g} at t = {scores[is_bad][nearest_to_one]:g}"
        raise UsageError(f"{flag} {quoted(text)}: a loss must be finite and at least 0, but {example}.")
    return lambda scores: np.nan_to_num(loss(scores), nan=OVERFLOW, posinf=OVERFLOW)


def _wrong_sign_cost(loss: _CustomLoss, thetas: Array) -> Array:
    """H(η) at η = (1 + θ)/2, for each θ."""
    etas = (1 + thetas[:, None]) / 2
    acting, idle = _least_risk(loss, etas, _ACTING_SCORES), _least_risk(loss, etas, _IDLE_SCORES)
    wrong = np.where(thetas > 0, idle, acting)
    return np.asarray(wrong - np.minimum(acting, idle))


def _least_risk(loss: _CustomLoss, etas: Array, grid: Array) -> Array:
    """The least conditional risk over a range of scores: at the best grid point, then on ever finer grids round it.

    `etas` has shape (count, 1), and the result (count,).
    """
    each_eta = np.arange(len(etas))
    scores = np.broadcast_to(grid, (len(etas), len(grid)))
    least = np.full(len(etas), np.inf)
    for _ in range(_REFINEMENTS):
        risks = etas * loss.if_positive(scores) + (1 - etas) * loss.if_negative(scores)
        best = risks.argmin(axis=1)
        least = np.minimum(least, risks[each_eta, best])
        below = scores[each_eta, np.maximum(best - 1, 0)]
        above = scores[each_eta, np.minimum(best + 1, scores.shape[1] - 1)]
        scores = np.linspace(below, above, 17, axis=1)
    return least


def _exponent(h: Array) -> float:
    """How fast H vanishes at η = ½. A larger s is always valid, so anything but a whole number rounds up."""
    doubled = int(_THETAS.searchsorted(2 * _THETAS[0]))
    power = float(np.log(h[doubled] / h[0]) / np.log(_THETAS[doubled] / _THETAS[0]))
    is_whole = abs(power - round(power)) < 0.02
    return max(1.0, float(round(power) if is_whole else np.ceil(power * 100 - 0.05) / 100))
