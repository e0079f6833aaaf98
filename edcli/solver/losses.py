"""The seven margin losses, and the target that a function is fitted to under one.

The same loss object serves the solver, the booster and the bounds.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array, constant_rows, logistic
from edcli.batches import Batch


@dataclass(frozen=True, eq=False)
class Target(Batch):
    """What a fit minimises: the weighted mean of loss(sign·score + offset). The arrays have shape (rows,)."""

    loss: Loss
    sign: Array
    weight: Array
    offset: Array | None = None

    @staticmethod
    def classification(loss: Loss, is_positive: Array, weight: Array) -> Target:
        """Make the target of a binary classification."""
        return Target(loss, np.where(is_positive, np.int8(1), np.int8(-1)), weight)

    @staticmethod
    def least_squares(values: Array, weight: Array) -> Target:
        """Make the target of a regression. With m = score + 1 − value, the loss (1 − m)² is (value − score)²."""
        return Target(LOSSES["squared"], constant_rows(np.int8(1), len(values)), weight, 1 - values)

    @property
    def is_classification(self) -> bool:
        """Whether this is a classification, which learns the signs. Under least squares they are all 1."""
        return self.offset is None

    def margins(self, scores: Array) -> Array:
        margins: Array = self.sign * scores
        return margins if self.offset is None else margins + self.offset

    def total_loss(self, scores: Array) -> float:
        return float(self.weight @ self.loss.value(self.margins(scores)))


class Derivatives(NamedTuple):
    """The first two derivatives of a loss φ at each margin m."""

    descent: Array  # −φ'(m): how fast the loss falls as the margin grows.
    curvature: Array  # φ''(m).


class Loss(ABC):
    """A loss φ(m), where the margin m is the score times the sign of the gain. Every method works element by element.

    The defaults are those of the squared losses. docs/theory.md defines the constants.
    """

    name: str
    formula: str
    s: float = 2  # s and c are the constants of the paper's condition (A).
    c = 0.5
    convex = True
    strictly_convex = False
    lipschitz: float | None = None
    nemitski_order: float | None = 2
    # Where a loss is flat or straight it has no curvature to size a boosting step by, so this stands in.
    least_curvature = 1e-9

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.name)

    @abstractmethod
    def value(self, margin: Array) -> Array: ...

    @abstractmethod
    def derivatives(self, margin: Array) -> Derivatives: ...

    def dual(self, descent: Array) -> Array:
        """Return the least φ(m) + descent·m over all m, which is a row's term in the dual objective."""
        return np.asarray(descent - descent * descent / 4)

    def psi(self, theta: Array) -> Array:
        """Return H(η) at θ = |2η − 1|, which is what the wrong sign costs in loss."""
        return theta * theta

    def best_risk(self, theta: Array) -> Array:
        """Return C*(η), the least conditional risk, at θ = |2η − 1|."""
        return self.value(np.zeros(1)) - self.psi(theta)


class Hinge(Loss):
    """The hinge. Its value is exact, but its derivatives are taken with the corner rounded over `width`."""

    name = "hinge"
    formula = "max(0, 1 - m)"
    s = 1
    lipschitz = 1
    nemitski_order = 1
    least_curvature = 1.0

    def __init__(self, width: float = 1.0) -> None:
        self.width = width

    def value(self, margin: Array) -> Array:
        return np.asarray(np.maximum(1 - margin, 0))

    def derivatives(self, margin: Array) -> Derivatives:
        ramp = (1 + self.width / 2 - margin) * (1 / self.width)
        descent = ramp.clip(0, 1)
        is_in_corner = descent == ramp
        return Derivatives(descent, is_in_corner * (1 / self.width))

    def dual(self, descent: Array) -> Array:
        return descent

    def psi(self, theta: Array) -> Array:
        return theta


class _SquaredHinge(Loss):
    name = "squared-hinge"
    formula = "max(0, 1 - m)^2"
    least_curvature = 2.0

    def value(self, margin: Array) -> Array:
        return np.asarray(np.square(np.maximum(1 - margin, 0)))

    def derivatives(self, margin: Array) -> Derivatives:
        return Derivatives(2 * np.maximum(1 - margin, 0), 2.0 * (margin < 1))


class _Squared(Loss):
    name = "squared"
    formula = "(1 - m)^2"
    strictly_convex = True

    def value(self, margin: Array) -> Array:
        return np.asarray(np.square(1 - margin))

    def derivatives(self, margin: Array) -> Derivatives:
        return Derivatives(2 * (1 - margin), np.full(margin.shape, 2.0))


class _ModifiedHuber(Loss):
    name = "modified-huber"
    formula = "squared hinge, -4m below -1"
    lipschitz = 4
    nemitski_order = 1
    least_curvature = 2.0

    def value(self, margin: Array) -> Array:
        return np.where(margin < -1, -4 * margin, np.square((1 - margin).clip(0, 2)))

    def derivatives(self, margin: Array) -> Derivatives:
        return Derivatives(2 * (1 - margin).clip(0, 2), 2.0 * (np.abs(margin) < 1))


class _Logistic(Loss):
    name = "logistic"
    formula = "ln(1 + exp(-m))"
    c = 0.5**0.5
    strictly_convex = True
    lipschitz = 1
    nemitski_order = 1

    def value(self, margin: Array) -> Array:
        return np.asarray(np.log(1 + np.exp(-np.abs(margin))) - np.minimum(margin, 0))

    def derivatives(self, margin: Array) -> Derivatives:
        descent = logistic(-margin)
        return Derivatives(descent, descent * (1 - descent))

    def dual(self, descent: Array) -> Array:
        return -np.asarray(_x_log_x(descent) + _x_log_x(1 - descent))

    def psi(self, theta: Array) -> Array:
        # The two logarithms cancel near 0, where the series is exact to rounding.
        series = theta**2 / 2 + theta**4 / 12
        closed_form = (_x_log_x(1 + theta) + _x_log_x(1 - theta)) / 2
        return np.asarray(np.where(theta < 1e-3, series, closed_form))


class _Exponential(Loss):
    name = "exponential"
    formula = "exp(-m)"
    c = 0.5**0.5
    strictly_convex = True
    nemitski_order = None

    def value(self, margin: Array) -> Array:
        # The cap keeps sums finite at a wild trial step.
        return np.asarray(np.exp(np.minimum(-margin, 300)))

    def derivatives(self, margin: Array) -> Derivatives:
        value = self.value(margin)
        return Derivatives(value, value)

    def dual(self, descent: Array) -> Array:
        return np.asarray(descent - _x_log_x(descent))

    def psi(self, theta: Array) -> Array:
        return np.asarray(theta**2 / (1 + np.sqrt(1 - theta**2)))


class _Sigmoid(Loss):
    name = "sigmoid"
    formula = "1 / (1 + exp(m))"
    s = 1
    c = 1.0
    convex = False
    lipschitz = 0.25
    nemitski_order = 0
    least_curvature = 0.1

    def value(self, margin: Array) -> Array:
        return logistic(-margin)

    def derivatives(self, margin: Array) -> Derivatives:
        # The true curvature is negative for m < 0. Its positive part, damped, keeps each step downhill.
        value = self.value(margin)
        descent = value * (1 - value)
        return Derivatives(descent, descent * np.maximum(1 - 2 * value, 0.05))

    def psi(self, theta: Array) -> Array:
        return theta / 2


def _x_log_x(x: Array) -> Array:
    return np.asarray(x * np.log(np.maximum(x, 1e-300)))


LOSSES: dict[str, Loss] = {
    loss.name: loss
    for loss in (Hinge(), _SquaredHinge(), _Squared(), _Logistic(), _Exponential(), _ModifiedHuber(), _Sigmoid())
}
