"""How features reach a linear or kernel model. `edcli.training.encoders` learns it, and the model stores it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edcli.choices import Transform
from edcli.dataset.features import category_codes
from edcli.numerics import compiling
from edcli.numerics.arrays import Array, column_groups
from edcli.numerics.design import DesignBlock

# Categories stay dense up to this many slots in all.
_DENSE_SLOTS = 250
_TRANSPOSED_ROWS = 512
_SAVED_ON_A_RANK = 4e-9


@dataclass(frozen=True, eq=False)
class CategorySlots:
    """A category's common codes have slots 1, 2, ... Rare and unseen ones share slot 0."""

    feature: int  # Its place in the matrix.
    code_count: int
    common_codes: Array

    @property
    def width(self) -> int:
        return len(self.common_codes) + 1

    @cached_property
    def _slot_by_code(self) -> Array:
        slots = np.zeros(self.code_count, np.intp)
        slots[self.common_codes] = np.arange(1, self.width)
        return slots

    def slots(self, matrix: Array) -> Array:
        """Each row's slot."""
        return np.asarray(self._slot_by_code.take(category_codes(matrix[self.feature])))


@dataclass(frozen=True, eq=False)
class Encoder:
    """Encoded columns come in this order: numbers, their ranks, indicators of gaps, then each category's slots."""

    transform: Transform
    numbers: Array  # (numbers,): the places in the matrix of the features that are numbers or dates.
    fill: Array  # (numbers,): what stands in for a missing value.
    centre: Array  # (numbers,)
    scale: Array  # (numbers,)
    clip: float  # A standardised number stays within ± this.
    knots: Array  # (numbers, knots): quantiles of each number. It has no rows unless the transform is "rank".
    ranks: Array  # (numbers, knots): the standardised rank at each knot.
    slope_share: float  # Just under 1, so that rounding never lifts a rank above that of the next knot.
    with_gaps: Array  # The places in `numbers` of those that had missing values.
    categories: tuple[CategorySlots, ...]
    typical: Array  # (encoded columns,): each one's mean, from which contributions are measured.

    @cached_property
    def source_features(self) -> Array:
        """The place of the feature behind each encoded column."""
        ranked = self.numbers[: len(self.knots)]
        slots = [np.full(category.width, category.feature) for category in self.categories]
        return np.concatenate([self.numbers, ranked, self.numbers[self.with_gaps], *slots])

    def signs(self, directions: Array) -> Array:
        """Those that the first coefficients need, for a direction of each feature. A number and its rank both rise."""
        return np.asarray(directions[self.source_features[: len(self.numbers) + len(self.knots)]])

    def encode_numbers(self, matrix: Array) -> Array:
        """The columns before the categories' slots: float32 of shape (those columns, rows)."""
        count, ranked = len(self.numbers), len(self.knots)
        encoded = np.empty((count + ranked + len(self.with_gaps), matrix.shape[1]), np.float32)
        values, ranks, gaps = np.split(encoded, [count, count + ranked])
        # With any mode but "raise", `take` writes straight into `out`.
        matrix.take(self.numbers, axis=0, out=values, mode="wrap")
        is_missing = np.isnan(values)
        gaps[:] = is_missing[self.with_gaps]
        if is_missing.any():
            np.copyto(values, _as_column(self.fill), where=is_missing)
        if ranked:
            self._rank(values, out=ranks)
        if self.transform != "none":
            with np.errstate(over="ignore"):
                values -= _as_column(self.centre)
                values /= _as_column(self.scale)
            values.clip(-self.clip, self.clip, out=values)
        return encoded

    @cached_property
    def rank_segments(self) -> tuple[Array, Array, Array]:
        """The knots, the ranks there, and the slope after each knot, all float32."""
        knots = self.knots.astype(np.float32)
        run = np.diff(knots.astype(np.float64), append=np.inf)
        slopes = self.slope_share * np.diff(self.ranks, append=0) / np.where(run > 1e-35, run, np.inf)
        return knots, self.ranks.astype(np.float32), slopes.astype(np.float32)

    def _rank(self, values: Array, out: Array) -> None:
        """Interpolate between the knots, in place."""
        interpolate = _interpolate
        if compiling.pays(_SAVED_ON_A_RANK * values.size):
            from edcli.dataset.encoding_kernels import interpolate
        interpolate(values, *self.rank_segments, out)

    def dense_points(self, matrix: Array) -> Array:
        """Every encoded column: float64 of shape (rows, encoded columns)."""
        return self.design_block(matrix, dense_slots=len(self.source_features)).dense()

    def design_block(self, matrix: Array, dense_slots: int = _DENSE_SLOTS) -> DesignBlock:
        """The encoded rows in float32. The categories that would make them too wide are sparse."""
        numbers, rows = self.encode_numbers(matrix), matrix.shape[1]
        starts = np.cumsum([0] + [category.width for category in self.categories])
        columns = [start + category.slots(matrix) for start, category in zip(starts, self.categories, strict=False)]
        dense_categories = int(np.searchsorted(starts, dense_slots, "right")) - 1
        first_sparse = starts[dense_categories]

        dense = np.zeros((rows, len(numbers) + first_sparse), np.float32)
        for first in range(0, rows, _TRANSPOSED_ROWS):  # A transpose is far faster in pieces that fit the cache.
            span = slice(first, first + _TRANSPOSED_ROWS)
            dense[span, : len(numbers)] = numbers[:, span].T
        for column in columns[:dense_categories]:
            dense[np.arange(rows), len(numbers) + column] = 1
        sparse_columns = [column - first_sparse for column in columns[dense_categories:]]
        return DesignBlock.of(dense, _one_hot(sparse_columns, starts[-1] - first_sparse) if sparse_columns else None)


def _interpolate(values: Array, knots: Array, knot_ranks: Array, slopes: Array, ranks: Array) -> None:
    """Each array has a row for each number."""
    for group in column_groups(*values.shape):
        own_knots, own_ranks = knots[group], ranks[group]
        values[group].clip(own_knots[:, :1], own_knots[:, -1:], out=own_ranks)
        # Comparing with every knot has no branches, and is several times faster than a binary search.
        is_past_knot = own_ranks > own_knots.T[1:-1, :, None]
        first_segments = np.arange(0, own_knots.size, knots.shape[1])[:, None]
        segment = first_segments + np.add.reduce(is_past_knot.view(np.uint8), axis=0, dtype=np.uint8)
        own_ranks -= own_knots.take(segment, mode="wrap")
        own_ranks *= slopes[group].take(segment, mode="wrap")
        own_ranks += knot_ranks[group].take(segment, mode="wrap")


def _as_column(values: Array) -> Array:
    return values.astype(np.float32)[:, None]


def _one_hot(columns: list[Array], width: int) -> Any:
    """A sparse matrix of shape (rows, width). Each array of `columns` says where each row has a 1."""
    from scipy.sparse import csr_array

    rows = len(columns[0])
    indices = np.stack(columns, axis=1).ravel().astype(np.int32)
    row_starts = np.arange(rows + 1, dtype=np.int32) * len(columns)
    return csr_array((np.ones(len(indices)), indices, row_starts), (rows, width))
