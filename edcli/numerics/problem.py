"""A weighted, penalised loss over blocks of rows: its sums, its line search and its duality gap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from edcli import threads
from edcli.numerics.arrays import Array
from edcli.numerics.design import Block, Design, joined
from edcli.numerics.losses import Hinge, Loss

R = TypeVar("R")
# Below this many cells, handing work to threads costs more than it saves.
_THREADED_CELLS = 1_500_000


@dataclass(frozen=True)
class Target:
    """What to learn: minimise the weighted mean of loss(sign·score + offset)."""

    loss: Loss
    sign: Array
    weight: Array
    offset: Array | None = None

    def take(self, rows: Array | slice) -> Target:
        return Target(self.loss, self.sign[rows], self.weight[rows], None if self.offset is None else self.offset[rows])

    def margins(self, scores: Array) -> Array:
        margins: Array = self.sign * scores
        return margins if self.offset is None else margins + self.offset

    def total(self, scores: Array) -> float:
        return float(self.weight @ self.loss.value(self.margins(scores)))


@dataclass
class Piece:
    """A block with its targets and cached margins. `shift` moves each row's rounded hinge corner."""

    block: Block
    target: Target
    margin: Array = field(init=False)
    change: Array = field(init=False)
    shift: Array | float = 0.0

    # The line search's last trial is the next step's start, and exp is dear, so the last results are kept.
    _last: tuple[Loss, float, tuple[Array, Array]] | None = None
    _summed: tuple[Array, Array] | None = None

    def place(self, margin: Array) -> None:
        self.margin, self._last = margin, None

    def aim(self, direction: Array) -> None:
        self.change, self._last = self.target.sign * self.block.times(direction), None

    def move(self, step: float) -> None:
        self.margin += step * self.change
        self._last = (self._last[0], 0.0, self._last[2]) if self._last and self._last[1] == step else None

    def derivatives(self, loss: Loss, step: float = 0.0) -> tuple[Array, Array]:
        if self._last is None or self._last[:2] != (loss, step):
            margin = self.margin + step * self.change if step else self.margin
            shifted = margin - self.shift if isinstance(self.shift, np.ndarray) else margin
            self._last = loss, step, loss.derivatives(shifted)
        return self._last[2]

    def pulled(self, pull: Array) -> Array:
        """Σ weight·sign·pull·x. Under the hinge few pulls change in a step, and only those rows are read."""
        changed = np.flatnonzero(pull != self._summed[0]) if self._summed else None
        if self._summed and changed is not None and 4 * len(changed) < len(pull):
            force = (pull[changed] - self._summed[0][changed]) * self.target.weight[changed] * self.target.sign[changed]
            total = self._summed[1] + self.block.take(changed).summed(force)
        else:
            total = self.block.summed(pull * self.target.weight * self.target.sign)
        self._summed = pull, total
        return np.asarray(total)


@dataclass(frozen=True)
class Measure:
    objective: float
    gradient: Array
    slack: float  # The part of the duality gap that is due to rounding the hinge's corner.


class Problem:
    """λ/2·‖w‖² + Σ weight·loss + tilt·w. The tilt stands for rows that were set aside."""

    def __init__(self, pieces: list[Piece], width: int, penalty: float, intercept: bool) -> None:
        self.pieces, self.width, self.penalty, self.intercept = pieces, width, penalty, intercept
        self.rows = sum(piece.block.rows for piece in pieces)
        self.ridge = np.append(np.full(width, penalty), 0.0)
        self.tilt = np.zeros(width + 1)
        self.constant = 0.0
        self.coefficients = np.zeros(width + 1)

    @staticmethod
    def of(design: Design, target: Target, penalty: float, intercept: bool) -> Problem:
        target = replace(target, weight=target.weight / target.weight.sum())
        ends = np.cumsum([block.rows for block in design.blocks])
        pieces = [Piece(b, target.take(slice(end - b.rows, end))) for b, end in zip(design.blocks, ends, strict=True)]
        return Problem(pieces, design.width, penalty, intercept)

    def each(self, work: Callable[[Piece], R]) -> list[R]:
        if self.rows * self.width < _THREADED_CELLS:
            return [work(piece) for piece in self.pieces]
        return threads.each(work, self.pieces)

    def total(self, work: Callable[[Piece], Array]) -> Array:
        # Wide Gram matrices are large, so add them up a few at a time.
        size = max(2, 20_000_000 // self.width**2)
        if len(self.pieces) <= size:
            return np.asarray(sum(self.each(work)))
        return np.asarray(sum(threads.ahead(work, self.pieces)))

    def subset(self, rows: list[Array], scale: float = 1.0) -> Problem:
        """The problem on some rows of each piece, copied into few blocks."""
        chosen = dict(zip(map(id, self.pieces), rows, strict=True))
        group = max(1, len(rows) * (1 << 19) // (1 + self.width * sum(map(len, rows))))

        def merge(start: int) -> Piece:
            some = [(piece, chosen[id(piece)]) for piece in self.pieces[start : start + group]]
            targets = [piece.target.take(picked) for piece, picked in some]
            offsets = [target.offset for target in targets if target.offset is not None]
            target = Target(
                targets[0].loss,
                np.concatenate([target.sign for target in targets]),
                np.concatenate([target.weight for target in targets]) * scale,
                np.concatenate(offsets) if offsets else None,
            )
            return Piece(joined([piece.block.take(picked) for piece, picked in some]), target)

        return Problem(threads.each(merge, range(0, len(rows), group)), self.width, self.penalty, self.intercept)

    def start(self, coefficients: Array) -> None:
        self.coefficients = coefficients.copy()

        def work(piece: Piece) -> None:
            piece.place(piece.target.margins(piece.block.times(coefficients)))

        self.each(work)

    def measure(self, loss: Loss) -> Measure:
        def work(piece: Piece) -> Array:
            pull, _ = piece.derivatives(loss)
            value = piece.target.weight @ loss.value(piece.margin)
            slack = value - (piece.target.weight * pull) @ (1 - piece.margin) if isinstance(loss, Hinge) else 0.0
            return np.append(piece.pulled(pull), [value, slack])

        sums = self.total(work)
        gradient = self.ridge * self.coefficients + self.tilt - sums[:-2]
        gradient[-1] *= self.intercept
        return Measure(sums[-2] + self._outside(self.coefficients), gradient, sums[-1])

    def _outside(self, coefficients: Array) -> float:
        return float((self.ridge * coefficients / 2 + self.tilt) @ coefficients) + self.constant

    def advance(self, loss: Loss, direction: Array, at: Measure) -> bool:
        """Move to the least point along a direction. False if nothing can be gained."""

        def slopes(piece: Piece, step: float) -> Array:
            pull, curvature = piece.derivatives(loss, step)
            moved = piece.target.weight * piece.change
            return np.array([-(moved @ pull), (moved * piece.change) @ curvature])

        def aim(piece: Piece) -> Array:
            piece.aim(direction)
            return slopes(piece, 1.0)

        decrement = -(at.gradient @ direction)
        linear, square = (self.ridge * self.coefficients + self.tilt) @ direction, self.ridge @ direction**2
        step, low, high = 1.0, 0.0, np.inf
        first, second = self.total(aim)
        for _ in range(60):
            slope = first + linear + step * square
            if abs(slope) < 0.1 * decrement:
                break
            low, high = (low, step) if slope > 0 else (step, high)
            newton = step - slope / max(second + square, 1e-300)
            if high == np.inf:
                step = min(newton, 4 * step)
            elif low < newton < low + 0.9 * (high - low):
                step = newton
            else:
                step = (low + high) / 2 if low else high / 4
            first, second = self.total(lambda piece: slopes(piece, step))  # noqa: B023
        else:
            step = low
        while not loss.convex and step > 1e-12 and self._objective(loss, direction, step) > at.objective:
            step /= 2
        self.coefficients += step * direction
        for piece in self.pieces:
            piece.move(step)
        return step > 1e-12

    def _objective(self, loss: Loss, direction: Array, step: float) -> float:
        inside = self.total(lambda piece: piece.target.weight @ loss.value(piece.margin + step * piece.change))
        return float(inside) + self._outside(self.coefficients + step * direction)

    def dual(self, loss: Loss) -> float:
        """A lower bound on the optimum, from the rows' pulls as a dual point.

        A free intercept needs the two signs to balance, so the heavier side is scaled down first.
        """
        up, down = 1.0, 1.0
        if self.intercept:

            def sides(piece: Piece) -> Array:
                force = piece.derivatives(loss)[0] * piece.target.weight * piece.target.sign
                return np.array([np.maximum(force, 0).sum(), -np.minimum(force, 0).sum()])

            positive, negative = self.total(sides)
            up, down = (min(positive, negative) / max(side, 1e-300) for side in (positive, negative))

        def work(piece: Piece) -> Array:
            pull, _ = piece.derivatives(loss)
            pull = pull * np.where(pull * piece.target.sign > 0, up, down)
            value = loss.dual(pull) if piece.target.offset is None else loss.dual(pull) - pull * piece.target.offset
            # Summed afresh: a certificate must not rest on running totals.
            summed = piece.block.summed(pull * piece.target.weight * piece.target.sign)
            return np.append(summed[:-1], piece.target.weight @ value)

        sums = self.total(work)
        return float(sums[-1] - sums[:-1] @ sums[:-1] / (2 * self.penalty))
