"""Holding some coefficients to one side of 0, by an active set. Vectors have shape (width + 1,)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array

# A step that leaves less of a coefficient than this was meant to end at 0.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Signs:
    required: Array  # 1 where a coefficient may not be negative, -1 where it may not be positive, and 0 elsewhere.

    @staticmethod
    def of_first(required: Array, width: int) -> Signs:
        """The other columns are free, as is the intercept."""
        return Signs(np.pad(required, (0, width + 1 - len(required))))

    @property
    def width(self) -> int:
        return len(self.required) - 1

    def projected(self, vector: Array) -> Array:
        """The nearest vector that has the signs."""
        return np.where(self.required * vector < 0, 0.0, vector)

    def direction(self, coefficients: Array, gradient: Array, newton: Callable[[Array, Array], Array]) -> Array:
        """One that can be followed some way. `newton` takes a gradient, and the mask of the coefficients to hold."""
        is_at_zero = coefficients == 0
        is_held = is_at_zero & (self.required * gradient > 0)
        while True:
            direction = newton(np.where(is_held, 0.0, gradient), is_held)
            would_cross = is_at_zero & (self.required * direction < 0)
            if not would_cross.any():
                return direction
            is_held = is_held | would_cross

    def longest_step(self, coefficients: Array, direction: Array) -> float:
        is_nearing_zero = self.required * direction < 0
        return float((-coefficients[is_nearing_zero] / direction[is_nearing_zero]).min(initial=np.inf))

    def moved(self, coefficients: Array, change: Array) -> Array:
        after = coefficients + change
        has_reached_zero = (self.required != 0) & (self.required * after <= _ROUNDING * np.abs(coefficients))
        return np.where(has_reached_zero, 0.0, after)
