"""The shape of a user's own loss, judged from its values on grids of scores."""

from collections.abc import Callable, Sequence

import numpy as np

from edcli.numerics.arrays import Array
from edcli.theory.profile import Shape

# The loss for one sign of the gain, as a function of the score, element by element.
PartialLoss = Callable[[Array], Array]

FARTHEST_SCORE = 500.0
OVERFLOW = 1e300  # What a partial loss gives where its value is too large to hold.

_COARSE_GRID = np.linspace(-30, 30, 6_001)
_FINE_GRID_POINTS = 120_001
_BOTH_ENDS = np.array([-1, 1]) * FARTHEST_SCORE


def shape_of(partial_losses: Sequence[PartialLoss]) -> Shape:
    """The whole loss has a property only as far as each of its parts does."""
    shapes = [_shape_of_part(loss) for loss in partial_losses]
    return Shape(
        convex=all(shape.convex for shape in shapes),
        strictly_convex=all(shape.strictly_convex for shape in shapes),
        lipschitz=_largest_if_all([shape.lipschitz for shape in shapes]),
        nemitski_order=_largest_if_all([shape.nemitski_order for shape in shapes]),
    )


def _largest_if_all(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return max(present) if len(present) == len(values) else None


def _shape_of_part(loss: PartialLoss) -> Shape:
    values = loss(_COARSE_GRID)
    bend = np.diff(values, 2)
    rounding = 1e-13 * (1 + values[1:-1])
    convex = bool((bend >= -rounding).all())
    # Far from 0, the bend of a strictly convex loss may be lost in rounding.
    is_central = np.abs(_COARSE_GRID[1:-1]) < 8
    strictly_convex = convex and bool((bend > rounding)[is_central].all())
    order = _nemitski_order(loss)
    lipschitz = _lipschitz_constant(loss) if order is not None and order <= 1 else None
    return Shape(convex, strictly_convex, lipschitz, order)


def _nemitski_order(loss: PartialLoss) -> float | None:
    """The power of the score by which the loss grows. None if it outgrows every power."""
    near, middle, far = (float(loss(_BOTH_ENDS / part).max()) for part in (4, 2, 1))
    if far >= OVERFLOW:
        return None
    if far <= 1.01 * middle:
        return 0.0
    power, nearer_power = np.log2(far / middle), np.log2(middle / max(near, 1e-300))
    return round(float(power), 1) if power < 1.2 * nearer_power + 0.05 else None


def _lipschitz_constant(loss: PartialLoss) -> float | None:
    slope_at_ends = np.abs(loss(_BOTH_ENDS) - loss(0.99 * _BOTH_ENDS)).max() / (0.01 * FARTHEST_SCORE)

    def steepest(grid: Array) -> float:
        return float(max(np.abs(np.diff(loss(grid))).max() / (grid[1] - grid[0]), slope_at_ends))

    coarse, fine = steepest(_COARSE_GRID), steepest(np.linspace(-30, 30, _FINE_GRID_POINTS))
    # A jump looks ever steeper on a finer grid.
    return float(f"{fine:.6g}") if fine < 1.5 * coarse + 1e-12 else None
