"""The cost matrix, with its cells by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from edcli.numerics.arrays import Array, constant_rows, take_rows

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Arithmetic(Protocol):
    """One formula can then serve numbers, arrays, contributions and SQL."""

    def __add__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __rsub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...


Money = TypeVar("Money", bound=Arithmetic)


@dataclass(frozen=True)
class CostMatrix(Generic[T]):
    """Something for each outcome and decision: an expression, a price for each row, a flag's name."""

    tp: T  # Acting on a positive row.
    fp: T  # Acting on a negative row.
    fn: T  # Not acting on a positive row.
    tn: T  # Not acting on a negative row.

    @staticmethod
    def filled(value: U) -> CostMatrix[U]:
        return CostMatrix(value, value, value, value)

    def __iter__(self) -> Iterator[T]:
        return iter((self.tp, self.fp, self.fn, self.tn))

    def map(self, change: Callable[[T], U]) -> CostMatrix[U]:
        return CostMatrix(*map(change, self))

    def map_with(self, other: CostMatrix[Any], combine: Callable[[T, Any], U]) -> CostMatrix[U]:
        """Combine each cell with the same cell of another matrix."""
        return CostMatrix(*map(combine, self, other))


# What each cell costs on each row, of shape (rows,). It is 0 where the cost is not known when deciding.
Prices = CostMatrix[Array]

LARGEST_COST = 1e100
CellName = Literal["tp", "fp", "fn", "tn"]
CELL_NAMES: CostMatrix[CellName] = CostMatrix("tp", "fp", "fn", "tn")
MATRIX_FLAGS = CostMatrix(tp="--tp-cost", fp="--fp-cost", fn="--fn-cost", tn="--tn-cost")


def gain_if_positive(prices: CostMatrix[Money]) -> Money:
    gain: Money = prices.fn - prices.tp
    return gain


def gain_if_negative(prices: CostMatrix[Money]) -> Money:
    gain: Money = prices.tn - prices.fp
    return gain


def no_prices(rows: int) -> Prices:
    return CostMatrix.filled(constant_rows(0.0, rows))


def constant_prices(prices: CostMatrix[float], rows: int) -> Prices:
    return prices.map(lambda price: constant_rows(price, rows))


def take_prices(prices: Prices, rows: Array) -> Prices:
    return prices.map(lambda price: take_rows(price, rows))
