"""What the bounds need to know of a loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.numerics.losses import Loss
from edcli.theory.increasing import largest_within


@dataclass(frozen=True)
class Shape:
    """The properties of a loss that the lecture notes define."""

    convex: bool
    strictly_convex: bool
    lipschitz: float | None
    nemitski_order: float | None


@dataclass(frozen=True)
class Profile:
    """Condition (A) is |η − ½|^s ≤ c^s·H(η). A loss that is not calibrated has no s and no c, but a flaw."""

    loss: str
    formula: str
    s: float | None
    c: float | None
    shape: Shape
    psi_inverse: Callable[[float], float]
    flaw: str | None = None

    @property
    def calibrated(self) -> bool:
        return self.s is not None


def profile_of(loss: Loss) -> Profile:
    def psi_inverse(level: float) -> float:
        return largest_within(lambda theta: float(loss.psi(np.array(theta))), level, most=1.0)

    shape = Shape(loss.convex, loss.strictly_convex, loss.lipschitz, loss.nemitski_order)
    return Profile(loss.name, loss.formula, loss.s, loss.c, shape, psi_inverse)
