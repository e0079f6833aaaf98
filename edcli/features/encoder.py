"""Encoding features for a linear or kernel model, and learning that encoding from the training rows.

Numbers have their missing values filled, and are standardised and ranked. Categories become one-hot slots. The model
stores its `Encoder`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec import field

from edcli import jit, parallel, sql
from edcli.arrays import JUST_UNDER, Array, column_groups, frequency_weights, subsample
from edcli.features.bands import boundary_above
from edcli.features.kinds import MISSING, UNSEEN, Feature, category_codes, least_level_rows
from edcli.features.store import FeatureStore
from edcli.options import Transform
from edcli.solver.design import DesignBlock
from edcli.sql import Query, Sql
from edcli.stored import Count, Counts, Floats, FloatTable, Positive, Share, Stored, are_indices, is_sorted, require
from edcli.text import quoted

_KNOTS = 33  # The quantiles of a number between which its rank is interpolated.
# Ranking counts a number's knots in one byte.
_MOST_KNOTS = 256
_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 20_000_000
# Under the rank transform, a rare extreme must not carry the score away.
_RANK_CLIP = 5.0
_NO_CLIP = 1e30
# Its distance from 1 outweighs the three roundings to float32 in an interpolation.
_SLOPE_SHARE = 1 - 2**-22
_LARGEST_CELL = float(np.finfo(np.float32).max)
_LEAST_SCALE = float(np.finfo(np.float32).tiny)

# Categories stay dense up to this many slots in all.
_DENSE_SLOTS = 250
_TRANSPOSED_ROWS = 512
_SECONDS_SAVED_PER_RANK = 4e-9  # By the compiled loop.


class CategorySlots(Stored, frozen=True, eq=False):
    """A category's one-hot encoding. Common codes have slots 1, 2, ..., and rare and unseen ones share slot 0."""

    feature: Count  # Its index in the matrix.
    code_count: Count
    common_codes: Counts

    @property
    def width(self) -> int:
        return len(self.common_codes) + 1

    @cached_property
    def slot_by_code(self) -> Array:
        slots = np.zeros(self.code_count, np.intp)
        slots[self.common_codes] = np.arange(1, self.width)
        return slots

    def slot_of(self, code: int) -> int:
        return int(self.slot_by_code[code])

    def slots(self, matrix: Array) -> Array:
        """Look up each row's slot."""
        return np.asarray(self.slot_by_code.take(category_codes(matrix[self.feature])))


class Encoder(Stored, frozen=True, eq=False):
    """A learned encoding. Its columns are the numbers, their ranks, missing-value indicators, and categories' slots."""

    transform: Transform
    numbers: Counts  # (numbers,): the indices in the matrix of the features that are numbers or dates.
    fill: Floats  # (numbers,): what stands in for a missing value.
    centre: Floats  # (numbers,)
    scale: Floats  # (numbers,)
    clip: Positive  # A standardised number stays within ± this.
    knots: FloatTable  # (numbers, knots): quantiles of each number. It has no rows unless the transform is "rank".
    ranks: FloatTable  # (numbers, knots): the standardised rank at each knot.
    slope_share: Share  # Just under 1, so that rounding never lifts a rank above that of the next knot.
    with_missing: Counts = field(name="with_gaps")  # The indices in `numbers` of those that had missing values.
    categories: tuple[CategorySlots, ...]
    typical: Floats  # (encoded columns,): each column's mean, from which contributions are measured.

    @cached_property
    def source_features(self) -> Array:
        """The index of the feature behind each encoded column."""
        ranked = self.numbers[: len(self.knots)]
        slots = [np.full(category.width, category.feature) for category in self.categories]
        return np.concatenate([self.numbers, ranked, self.numbers[self.with_missing], *slots])

    def listed_codes(self) -> dict[int, Array]:
        """List, for each category, the codes that have slots of their own."""
        return {category.feature: category.common_codes for category in self.categories}

    def shifted(self, coefficients: Array, shifts: Iterable[tuple[tuple[int, int], float]]) -> Array:
        """Copy the encoded columns' coefficients, and add to some. A shift is a (feature, code) and its amount."""
        columns = {self._column_of(*level): shift for level, shift in shifts}
        shifted = coefficients.copy()
        shifted[list(columns)] += list(columns.values())
        return shifted

    def _column_of(self, feature: int, code: int) -> int:
        """Find the encoded column of a category's code."""
        category = next(category for category in self.categories if category.feature == feature)
        return int(np.flatnonzero(self.source_features == feature)[category.slot_of(code)])

    def category_terms(self, coefficients: Array, matrix: Array) -> Iterator[tuple[int, Array]]:
        """Yield each category's index, and the coefficient of each row's slot, given one for each encoded column."""
        start = len(coefficients) - sum(category.width for category in self.categories)
        for category in self.categories:
            yield category.feature, coefficients[start : start + category.width].take(category.slots(matrix))
            start += category.width

    @cached_property
    def _columns_by_code(self) -> list[tuple[int, list[int]]]:
        """Each category's index, with the encoded column of each of its codes."""
        starts = len(self.source_features) - np.cumsum([each.width for each in reversed(self.categories)])[::-1]
        return [
            (each.feature, (start + each.slot_by_code).tolist())
            for each, start in zip(self.categories, starts, strict=True)
        ]

    def level_columns(self, row: Array) -> list[int]:
        """List the encoded column of each category, for a matrix of one row."""
        codes = np.fmax(row[:, 0], MISSING).tolist()
        return [columns[int(codes[feature])] for feature, columns in self._columns_by_code]

    def signs(self, directions: Array) -> Array:
        """Turn each feature's monotone direction into signs for the first coefficients: the numbers' and the ranks'."""
        return np.asarray(directions[self.source_features[: len(self.numbers) + len(self.knots)]])

    def encode_numbers(self, matrix: Array) -> Array:
        """Encode the columns that come before the categories' slots, as float32 of shape (those columns, rows)."""
        count, ranked = len(self.numbers), len(self.knots)
        encoded = np.empty((count + ranked + len(self.with_missing), matrix.shape[1]), np.float32)
        values, ranks, indicators = encoded[:count], encoded[count : count + ranked], encoded[count + ranked :]
        fill, centre, scale = self._as_columns
        # With any mode but "raise", `take` writes straight into `out`.
        matrix.take(self.numbers, axis=0, out=values, mode="wrap")
        is_missing = np.isnan(values)
        indicators[:] = is_missing[self.with_missing]
        if is_missing.any():
            np.copyto(values, fill, where=is_missing)
        if ranked:
            self._rank(values, out=ranks)
        if self.transform != "none":
            with np.errstate(over="ignore"):
                values -= centre
                values /= scale
            values.clip(-self.clip, self.clip, out=values)
        return encoded

    @cached_property
    def _as_columns(self) -> Array:
        return np.array([self.fill, self.centre, self.scale], np.float32)[:, :, None]

    @cached_property
    def _rank_segments(self) -> tuple[Array, Array, Array]:
        """The knots, the ranks there, and the slope after each knot, all float32."""
        knots = self.knots.astype(np.float32)
        run = np.diff(knots.astype(np.float64), append=np.inf)
        slopes = self.slope_share * np.diff(self.ranks, append=0) / np.where(run > 1e-35, run, np.inf)
        return knots, self.ranks.astype(np.float32), slopes.astype(np.float32)

    def _rank(self, values: Array, out: Array) -> None:
        """Interpolate each number's rank between its knots, and write it to `out`."""
        interpolate = _interpolate
        if jit.pays(_SECONDS_SAVED_PER_RANK * values.size):
            from edcli.features.encoder_kernels import interpolate
        interpolate(values, *self._rank_segments, out)

    def dense_points(self, matrix: Array) -> Array:
        """Encode every column, as float64 of shape (rows, encoded columns)."""
        return self.design_block(matrix, dense_slots=len(self.source_features)).dense()

    def design_block(self, matrix: Array, dense_slots: int = _DENSE_SLOTS) -> DesignBlock:
        """Encode rows for the solver, in float32. The categories that would make them too wide are sparse."""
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

    def numbers_sql(self, query: Query) -> list[Sql]:
        """Write what `encode_numbers` does as SQL, with every rounding to float32."""
        values = list(map(query.feature, self.numbers.tolist()))
        filled = [
            query.named(sql.call("COALESCE", value, query.float32_constant(fill)))
            for value, fill in zip(values, self.fill, strict=True)
        ]
        ranks = list(map(partial(_rank_sql, query), filled, *self._rank_segments))
        indicators = [
            sql.where(values[index].is_null(), sql.number(1), sql.number(0).cast("DOUBLE"))
            for index in self.with_missing
        ]
        if self.transform == "none":
            return filled + ranks + indicators
        limit = float(np.float32(self.clip))
        standardised = [
            query.as_float32(
                sql.clipped(
                    query.as_float32(value - query.float32_constant(centre)) / query.float32_constant(scale),
                    -limit,
                    limit,
                )
            )
            for value, centre, scale in zip(filled, self.centre, self.scale, strict=True)
        ]
        return standardised + ranks + indicators

    def check(self, features: Sequence[Feature]) -> None:
        """Refuse a loaded encoder that disagrees with itself or with the features."""
        check_slots(self.categories, features)
        indices = [index for index, feature in enumerate(features) if feature.is_ordered]
        require(
            self.numbers.tolist() == indices
            and len(self.fill) == len(self.centre) == len(self.scale) == len(indices)
            and are_indices(self.with_missing, len(indices)),
            "the encoded numbers do not match the features",
        )
        knots = self.knots
        require(
            knots.shape == self.ranks.shape
            and len(knots) == (len(indices) if self.transform == "rank" else 0)
            and (not len(knots) or (2 <= knots.shape[1] <= _MOST_KNOTS and is_sorted(knots))),
            "the ranks do not match the numbers",
        )
        # Encoding works in float32.
        numbers = (self.fill, self.centre, self.scale, knots, self.ranks, self.clip)
        require(
            all(np.all(np.abs(values) <= _LARGEST_CELL) for values in numbers) and (self.scale >= _LEAST_SCALE).all(),
            "a scale or another number of the encoding is out of range",
        )
        require(len(self.typical) == len(self.source_features), "the typical row does not match the encoding")


def check_slots(categories: tuple[CategorySlots, ...], features: Sequence[Feature]) -> None:
    """Refuse loaded slots that do not match the categories among the features."""
    indices = [index for index, feature in enumerate(features) if not feature.is_ordered]
    require(sorted(category.feature for category in categories) == indices, "the categories do not match the features")
    for category in categories:
        feature, codes = features[category.feature], category.common_codes
        require(
            category.code_count == feature.code_count
            and are_indices(codes, feature.code_count)
            and (codes[1:] > codes[:-1]).all(),
            f"the levels of {quoted(feature.name)} do not match their encoding",
        )


def _interpolate(values: Array, knots: Array, knot_ranks: Array, slopes: Array, ranks: Array) -> None:
    """Write the values' ranks to `ranks`. Each array has a row for each number."""
    for group in column_groups(*values.shape):
        group_knots, group_ranks = knots[group], ranks[group]
        values[group].clip(group_knots[:, :1], group_knots[:, -1:], out=group_ranks)
        # Comparing with every knot has no branches, and is several times faster than a binary search.
        is_past_knot = group_ranks > group_knots.T[1:-1, :, None]
        first_segments = np.arange(0, group_knots.size, knots.shape[1])[:, None]
        segment = first_segments + np.add.reduce(is_past_knot.view(np.uint8), axis=0, dtype=np.uint8)
        group_ranks -= group_knots.take(segment, mode="wrap")
        group_ranks *= slopes[group].take(segment, mode="wrap")
        group_ranks += knot_ranks[group].take(segment, mode="wrap")


def _rank_sql(query: Query, value: Sql, knots: Array, ranks: Array, slopes: Array) -> Sql:
    """Write what `_interpolate` does to one number as SQL."""
    single = query.as_float32
    within = query.named(sql.clipped(value, query.float32_constant(knots[0]), query.float32_constant(knots[-1])))
    # The last knot may be repeated, and no value lies past it.
    last = min(int(np.count_nonzero(knots[1:] < knots[-1])), len(knots) - 2)
    up_to_ends = [(within < boundary_above(float(knots[index + 1])), sql.integer(index)) for index in range(last)]
    segment = query.named(sql.case(up_to_ends, sql.integer(last)))

    def of_segment(values: Array) -> Sql:
        earlier = [(sql.integer(index), query.float32_constant(values[index])) for index in range(last)]
        return query.named(sql.case(earlier, query.float32_constant(values[last]).cast("DOUBLE"), of=segment))

    return single(single(single(within - of_segment(knots)) * of_segment(slopes)) + of_segment(ranks))


def _one_hot(columns: list[Array], width: int) -> Any:
    """Build a sparse matrix of shape (rows, width). Each array of `columns` says where each row has a 1."""
    from scipy.sparse import csr_array

    rows = len(columns[0])
    indices = np.stack(columns, axis=1).ravel().astype(np.int32)
    row_starts = np.arange(rows + 1, dtype=np.int32) * len(columns)
    return csr_array((np.ones(len(indices)), indices, row_starts), (rows, width))


# Learning an encoding.


def learn_encoder(store: FeatureStore, weight: Array, transform: Transform, most_levels: int | None = None) -> Encoder:
    """Learn an encoder from weighted training rows, or reuse the one that the store has for the same arguments."""
    key = hashlib.sha256(np.ascontiguousarray(weight).data).digest(), transform, most_levels
    if key not in store.known_encoders:
        store.known_encoders[key] = _new_encoder(store, weight, transform, most_levels)
    encoder: Encoder = store.known_encoders[key]
    return encoder


def _new_encoder(store: FeatureStore, weight: Array, transform: Transform, most_levels: int | None) -> Encoder:
    matrix, copies = encoding_sample(store, weight)
    numbers = np.flatnonzero([feature.is_ordered for feature in store.features])
    fill, centre, scale, share_missing = np.zeros((4, len(numbers)))
    knots, ranks = np.zeros((2, len(numbers) if transform == "rank" else 0, _KNOTS))

    def describe(group: slice) -> None:
        values = matrix[numbers[group]]
        is_missing = np.isnan(values)
        if is_missing.any():
            share_missing[group] = is_missing @ copies / copies.sum()
            fill[group] = _medians(_Tallies.of(np.where(is_missing, np.inf, values), copies), share_missing[group])
            np.copyto(values, fill[group, None], where=is_missing)
        tallies = _Tallies.of(values, copies)
        if not is_missing.any():  # One sort serves for both.
            fill[group] = _medians(tallies, share_missing[group])
        centre[group], scale[group] = _centres_and_scales(tallies)
        if transform == "rank":
            knots[group], ranks[group] = _knots_and_ranks(tallies)

    parallel.each(describe, column_groups(len(numbers), len(copies)))
    categories = learn_slots(store.features, matrix, copies, most_levels)
    with_missing = np.flatnonzero(share_missing)
    typical_numbers = centre if transform == "none" else np.zeros(len(numbers))
    total = copies.sum()
    slot_shares = [np.bincount(category.slots(matrix), copies, category.width) / total for category in categories]
    return Encoder(
        transform=transform,
        numbers=numbers,
        fill=fill,
        centre=centre,
        scale=scale,
        clip=_RANK_CLIP if transform == "rank" else _NO_CLIP,
        knots=knots,
        ranks=ranks.astype(np.float32).astype(np.float64),
        slope_share=_SLOPE_SHARE,
        with_missing=with_missing,
        categories=categories,
        typical=np.concatenate([typical_numbers, np.zeros(len(knots)), share_missing[with_missing], *slot_shares]),
    )


def encoding_size(store: FeatureStore) -> int:
    """Return the most rows from which an encoding is learned."""
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(store.features))


def encoding_sample(store: FeatureStore, weight: Array) -> tuple[Array, Array]:
    """Sample the rows that have a weight. Return their matrix, and their weights scaled to count as copies."""
    rows = subsample(encoding_size(store), np.flatnonzero(weight))
    return store.take(rows).matrix(), frequency_weights(weight[rows])


def learn_slots(
    features: tuple[Feature, ...], matrix: Array, copies: Array, most_levels: int | None
) -> tuple[CategorySlots, ...]:
    """Give each category's common levels their slots. Narrow categories come first, so that those can stay dense."""
    enough = least_level_rows(copies.sum())
    categories = []
    for index, feature in enumerate(features):
        if not feature.is_ordered:
            mass = np.bincount(category_codes(matrix[index]), copies, feature.code_count)
            filled, mass[UNSEEN] = mass[UNSEEN:].sum(), 0
            commonest = np.argsort(-mass, kind="stable")[:most_levels]
            common = commonest[mass[commonest] >= enough]
            if filled - mass[common[common != MISSING]].sum() >= enough:  # Missing values are not like rare levels.
                common = np.union1d(common, [MISSING])
            categories.append(CategorySlots(index, feature.code_count, np.sort(common)))
    return tuple(sorted(categories, key=lambda category: category.width))


@dataclass(frozen=True, eq=False)
class _Tallies:
    """The distinct values of many columns, sorted within each column, and the weight on each value.

    The columns lie end to end, so a few calls of NumPy give the weighted statistics of them all.
    """

    distinct: Array
    mass: Array
    sizes: Array  # (columns,): how many distinct values each column has.
    total: float  # The weight of any one column.

    @classmethod
    def of(cls, matrix: Array, weight: Array) -> _Tallies:
        """Tally a matrix of shape (columns, rows), which must have no NaN."""
        order = None if weight.min() == weight.max() else matrix.argsort(axis=1)
        ordered = np.sort(matrix, axis=1) if order is None else np.take_along_axis(matrix, order, axis=1)
        is_new = np.ones(matrix.shape, bool)
        np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_new[:, 1:])
        firsts = np.flatnonzero(is_new)
        if order is None:
            mass = np.diff(firsts, append=matrix.size) * weight[0]
        else:
            mass = np.add.reduceat(weight[order].ravel(), firsts)
        distinct = ordered.ravel()[firsts].astype(np.float64)
        return cls(distinct, mass, np.count_nonzero(is_new, axis=1), float(weight.sum()))

    @cached_property
    def starts(self) -> Array:
        """The index in `distinct` at which each column starts."""
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def _running(self) -> Array:
        return self.mass.cumsum()

    @cached_property
    def _before(self) -> Array:
        """For each column, the weight of the columns before it."""
        return np.append(0.0, self._running[self.starts[1:] - 1])

    def mean(self, values: Array) -> Array:
        """Take each column's weighted mean of `values`, which has a number for each distinct value."""
        return np.asarray(np.add.reduceat(values * self.mass, self.starts) / self.total)

    def deviation(self, values: Array) -> Array:
        return np.sqrt(self.mean(np.square(values - self.mean(values).repeat(self.sizes))))

    def mid_ranks(self) -> Array:
        """Rank each distinct value by the share of its column's weight that is below it, plus half of its own."""
        return np.asarray((self._running - self._before.repeat(self.sizes) - self.mass / 2) / self.total)

    def positions(self, shares: Array) -> Array:
        """Find where each column first reaches some shares of its weight, as indices in `distinct`.

        The result has shape (columns, shares).
        """
        found = self._running.searchsorted(self._before[:, None] + shares * self.total * JUST_UNDER)
        return np.asarray(found.clip(self.starts[:, None], (self.starts + self.sizes - 1)[:, None]))


def _medians(tallies: _Tallies, share_missing: Array) -> Array:
    """Find the median of each column's present values, or 0 if it has none. Missing values are tallied as infinite."""
    medians = tallies.distinct[tallies.positions((1 - share_missing[:, None]) / 2)[:, 0]]
    return np.where(np.isinf(medians), 0.0, medians)


def _centres_and_scales(tallies: _Tallies) -> tuple[Array, Array]:
    deviation = tallies.deviation(tallies.distinct)
    is_constant = (tallies.sizes == 1) | (deviation < 1e-35)  # float32 could not divide by less.
    centre = np.where(is_constant, tallies.distinct[tallies.starts], tallies.mean(tallies.distinct))
    return centre, np.where(is_constant, 1.0, deviation)


def _knots_and_ranks(tallies: _Tallies) -> tuple[Array, Array]:
    """Find each column's quantiles and their standardised ranks. The last is repeated to make _KNOTS of them."""
    sizes = tallies.sizes[:, None]
    every_value = tallies.starts[:, None] + np.minimum(np.arange(_KNOTS), sizes - 1)
    indices = np.where(sizes <= _KNOTS, every_value, tallies.positions(np.linspace(0, 1, _KNOTS)))
    is_repeat = np.diff(indices, axis=1, prepend=-1) == 0
    indices = np.sort(np.where(is_repeat, indices[:, -1:], indices), axis=1)
    mid_ranks = tallies.mid_ranks()
    deviation = np.where(sizes > 1, tallies.deviation(mid_ranks)[:, None], np.inf)
    return tallies.distinct[indices], ((mid_ranks[indices] - 0.5) / deviation).clip(-_RANK_CLIP, _RANK_CLIP)
