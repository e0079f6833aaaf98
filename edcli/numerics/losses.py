"""The seven margin losses. One object serves the solver, the booster and the bounds."""

from abc import ABC, abstractmethod

import numpy as np

from edcli.numerics.arrays import Array, logistic


class Loss(ABC):
    """φ(m), where the margin m is the score times the sign of the gain."""

    name: str
    formula: str
    s: float = 2
    c = 0.5
    convex = True
    strictly_convex = False
    lipschitz: float | None = None
    nemitski_order: float | None = 2

    @abstractmethod
    def value(self, m: Array) -> Array: ...

    @abstractmethod
    def derivatives(self, m: Array) -> tuple[Array, Array]:
        """The pull −φ'(m) and the curvature φ''(m)."""

    def dual(self, pull: Array) -> Array:
        """The least φ(m) + pull·m over all m. The default is that of the squared losses."""
        return np.asarray(pull - pull * pull / 4)

    def psi(self, theta: Array) -> Array:
        """H(η) at θ = |2η − 1|: what the wrong sign costs in loss."""
        return theta * theta

    def best_risk(self, theta: Array) -> Array:
        """C*(η), the least conditional risk."""
        return self.value(np.zeros(1)) - self.psi(theta)


class Hinge(Loss):
    name, formula = "hinge", "max(0, 1 - m)"
    s, lipschitz, nemitski_order = 1, 1, 1

    def __init__(self, width: float = 1.0) -> None:
        self.width = width

    def value(self, m: Array) -> Array:
        return np.asarray(np.maximum(1 - m, 0))

    def derivatives(self, m: Array) -> tuple[Array, Array]:
        """Those of the hinge with its corner rounded over `width`."""
        ramp = (1 + self.width / 2 - m) * (1 / self.width)
        pull = ramp.clip(0, 1)
        return pull, (pull == ramp) * (1 / self.width)

    def dual(self, pull: Array) -> Array:
        return pull

    def psi(self, theta: Array) -> Array:
        return theta


class SquaredHinge(Loss):
    name, formula = "squared-hinge", "max(0, 1 - m)^2"

    def value(self, m: Array) -> Array:
        return np.asarray(np.square(np.maximum(1 - m, 0)))

    def derivatives(self, m: Array) -> tuple[Array, Array]:
        return 2 * np.maximum(1 - m, 0), 2.0 * (m < 1)


class Squared(Loss):
    name, formula = "squared", "(1 - m)^2"
    strictly_convex = True

    def value(self, m: Array) -> Array:
        return np.asarray(np.square(1 - m))

    def derivatives(self, m: Array) -> tuple[Array, Array]:
        return 2 * (1 - m), np.full(m.shape, 2.0)


class ModifiedHuber(Loss):
    name, formula = "modified-huber", "squared hinge, -4m below -1"
    lipschitz, nemitski_order = 4, 1

    def value(self, m: Array) -> Array:
        return np.where(m < -1, -4 * m, np.square((1 - m).clip(0, 2)))

    def derivatives(self, m: Array) -> tuple[Array, Array]:
        return 2 * (1 - m).clip(0, 2), 2.0 * (np.abs(m) < 1)


class Logistic(Loss):
    name, formula = "logistic", "ln(1 + exp(-m))"
    c, strictly_convex, lipschitz, nemitski_order = 0.5**0.5, True, 1, 1

    def value(self, m: Array) -> Array:
        return np.asarray(np.log(1 + np.exp(-np.abs(m))) - np.minimum(m, 0))

    def derivatives(self, m: Array) -> tuple[Array, Array]:
        pull = logistic(-m)
        return pull, pull * (1 - pull)

    def dual(self, pull: Array) -> Array:
        return -np.asarray(_x_log_x(pull) + _x_log_x(1 - pull))

    def psi(self, theta: Array) -> Array:
        # The two logarithms cancel near 0, where the series is exact to rounding.
        series = theta**2 / 2 + theta**4 / 12
        return np.asarray(np.where(theta < 1e-3, series, (_x_log_x(1 + theta) + _x_log_x(1 - theta)) / 2))


class Exponential(Loss):
    name, formula = "exponential", "exp(-m)"
    c, strictly_convex, nemitski_order = 0.5**0.5, True, None

    def value(self, m: Array) -> Array:
        # The cap keeps sums finite at a wild trial step.
        return np.asarray(np.exp(np.minimum(-m, 300)))

    def derivatives(self, m: Array) -> tuple[Array, Array]:
        pull = self.value(m)
        return pull, pull

    def dual(self, pull: Array) -> Array:
        return np.asarray(pull - _x_log_x(pull))

    def psi(self, theta: Array) -> Array:
        return np.asarray(theta**2 / (1 + np.sqrt(1 - theta**2)))


class Sigmoid(Loss):
    name, formula = "sigmoid", "1 / (1 + exp(m))"
    s, c, convex, lipschitz, nemitski_order = 1, 1.0, False, 0.25, 0

    def value(self, m: Array) -> Array:
        return logistic(-m)

    def derivatives(self, m: Array) -> tuple[Array, Array]:
        """The curvature is negative for m < 0; its positive part, damped, keeps each step downhill."""
        value = self.value(m)
        pull = value * (1 - value)
        return pull, pull * np.maximum(1 - 2 * value, 0.05)

    def psi(self, theta: Array) -> Array:
        return theta / 2


def _x_log_x(x: Array) -> Array:
    return np.asarray(x * np.log(np.maximum(x, 1e-300)))


LOSSES: dict[str, Loss] = {
    loss.name: loss
    for loss in (Hinge(), SquaredHinge(), Squared(), Logistic(), Exponential(), ModifiedHuber(), Sigmoid())
}
