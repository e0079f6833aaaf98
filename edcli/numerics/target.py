"""What a function is fitted to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array, constant_rows
from edcli.numerics.losses import LOSSES, Loss


@dataclass(frozen=True, eq=False)
class Target:
    """Minimise the weighted mean of loss(sign·score + offset). The arrays have shape (rows,)."""

    loss: Loss
    sign: Array
    weight: Array
    offset: Array | None = None

    @staticmethod
    def of_sides(loss: Loss, is_positive: Array, weight: Array) -> Target:
        return Target(loss, np.where(is_positive, np.int8(1), np.int8(-1)), weight)

    @staticmethod
    def least_squares(values: Array, weight: Array) -> Target:
        # (1 − m)² with m = score + 1 − value is (value − score)².
        return Target(LOSSES["squared"], constant_rows(np.int8(1), len(values)), weight, 1 - values)

    @property
    def has_sides(self) -> bool:
        """Whether the signs are what is learned. Under least squares they are all 1."""
        return self.offset is None

    def take(self, rows: Array | slice) -> Target:
        offset = None if self.offset is None else self.offset[rows]
        return Target(self.loss, self.sign[rows], self.weight[rows], offset)

    def margins(self, scores: Array) -> Array:
        margins: Array = self.sign * scores
        return margins if self.offset is None else margins + self.offset

    def total_loss(self, scores: Array) -> float:
        return float(self.weight @ self.loss.value(self.margins(scores)))


def join_targets(targets: list[Target], weight_scale: float) -> Target:
    offsets = [target.offset for target in targets if target.offset is not None]
    return Target(
        targets[0].loss,
        np.concatenate([target.sign for target in targets]),
        np.concatenate([target.weight for target in targets]) * weight_scale,
        np.concatenate(offsets) if offsets else None,
    )
