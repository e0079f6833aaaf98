"""One block of rows while it is being solved."""

from typing import NamedTuple

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.design import DesignBlock
from edcli.numerics.losses import Derivatives, Loss
from edcli.numerics.target import Target


class _Trial(NamedTuple):
    loss: Loss
    step: float
    derivatives: Derivatives


class _DescentSum(NamedTuple):
    descent: Array
    total: Array


class Piece:
    """A block with its target, and its margins at the solver's present point. Arrays have shape (rows,)."""

    margin: Array
    change: Array  # What a step of 1 along the present direction adds to each margin.
    curvatures: Array  # Each row's, times its weight, where conjugate gradients need them.

    def __init__(self, block: DesignBlock, target: Target) -> None:
        self.block, self.target = block, target
        self.corner_shift: Array | None = None  # Moves each row's rounded hinge corner.
        # The line search's last trial is the next step's start, and exp is dear, so the last results are kept.
        self._last_trial: _Trial | None = None
        self._last_sum: _DescentSum | None = None

    def start_at(self, coefficients: Array) -> None:
        self.margin = self.target.margins(self.block.scores(coefficients))
        self._last_trial = None

    def aim(self, direction: Array) -> None:
        self.change = self.target.sign * self.block.scores(direction)
        self._last_trial = None

    def move(self, step: float) -> None:
        self.margin += step * self.change
        trial = self._last_trial
        self._last_trial = trial._replace(step=0.0) if trial and trial.step == step else None

    def shift_corner(self, shifts: Array) -> None:
        self.corner_shift, self._last_trial = shifts, None

    def total_loss(self, loss: Loss, step: float = 0.0) -> float:
        return float(self.target.weight @ loss.value(self._margin_after(step)))

    def derivatives(self, loss: Loss, step: float = 0.0) -> Derivatives:
        trial = self._last_trial
        if trial is None or trial.loss != loss or trial.step != step:
            margin = self._margin_after(step)
            if self.corner_shift is not None:
                margin = margin - self.corner_shift
            trial = self._last_trial = _Trial(loss, step, loss.derivatives(margin))
        return trial.derivatives

    def _margin_after(self, step: float) -> Array:
        return self.margin + step * self.change if step else self.margin

    def descent_sum(self, descent: Array) -> Array:
        """Σ descent·weight·sign·x, which is minus the gradient of these rows' loss. Shape (width + 1,)."""
        return self.block.weighted_sum(descent * self.target.weight * self.target.sign)

    def updated_descent_sum(self, descent: Array) -> Array:
        """The same from the last one. Under the hinge few descents change in a step, and only those rows are read."""
        last = self._last_sum
        changed = np.flatnonzero(descent != last.descent) if last else np.empty(0, int)
        if last and 4 * len(changed) < len(descent):
            difference = descent[changed] - last.descent[changed]
            weights = difference * self.target.weight[changed] * self.target.sign[changed]
            total = last.total + self.block.take(changed).weighted_sum(weights)
        else:
            total = self.descent_sum(descent)
        self._last_sum = _DescentSum(descent, total)
        return np.asarray(total)
