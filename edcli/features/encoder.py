"""The weighted statistics of `weighted`, for many short columns at once."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec import field

from edcli import jit, parallel, sql
from edcli.arrays import JUST_UNDER, Array, as_copies, at_most, column_groups
from edcli.features.bands import boundary_above
from edcli.features.kinds import UNSEEN, Feature, category_codes
from edcli.features.store import FeatureStore
from edcli.options import Transform
from edcli.solver.design import DesignBlock
from edcli.sql import Query, Sql
from edcli.stored import Count, Counts, Floats, FloatTable, Positive, Share, Stored, are_indices, is_sorted, require
from edcli.text import quoted


@dataclass(frozen=True, eq=False)
class Tallies:
    """Each column's distinct values in order, and the weight on each, with one column after the other."""

    distinct: Array
    mass: Array
    sizes: Array  # (columns,): how many values each has.
    total: float  # The weight of any one column.

    @classmethod
    def of(cls, matrix: Array, weight: Array) -> Tallies:
        """`matrix` has shape (columns, rows), and no NaN."""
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
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def _running(self) -> Array:
        return self.mass.cumsum()

    @cached_property
    def _before(self) -> Array:
        """For each column, the weight of those before it."""
        return np.append(0.0, self._running[self.starts[1:] - 1])

    def mean(self, values: Array) -> Array:
        """For each column, of a number that goes with each distinct value."""
        return np.asarray(np.add.reduceat(values * self.mass, self.starts) / self.total)

    def deviation(self, values: Array) -> Array:
        return np.sqrt(self.mean(np.square(values - self.mean(values).repeat(self.sizes))))

    def mid_ranks(self) -> Array:
        """For each distinct value, the share of its column's weight below it, and half of its own."""
        return np.asarray((self._running - self._before.repeat(self.sizes) - self.mass / 2) / self.total)

    def positions(self, shares: Array) -> Array:
        """Where each column first reaches some shares of its weight, as places in `distinct`: (columns, shares)."""
        found = self._running.searchsorted(self._before[:, None] + shares * self.total * JUST_UNDER)
        return np.asarray(found.clip(self.starts[:, None], (self.starts + self.sizes - 1)[:, None]))


# How features reach a linear or kernel model. `edcli.training.encoders` learns it, and the model stores it.


# Categories stay dense up to this many slots in all.
_DENSE_SLOTS = 250
_TRANSPOSED_ROWS = 512

_LARGEST_CELL = float(np.finfo(np.float32).max)

_LEAST_SCALE = float(np.finfo(np.float32).tiny)

# Ranking counts a number's knots in one byte.
_MOST_KNOTS = 256
_SAVED_ON_A_RANK = 4e-9


class CategorySlots(Stored, frozen=True, eq=False):
    """A category's common codes have slots 1, 2, ... Rare and unseen ones share slot 0."""

    feature: Count  # Its place in the matrix.
    code_count: Count
    common_codes: Counts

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


def check_slots(categories: tuple[CategorySlots, ...], features: Sequence[Feature]) -> None:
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


class Encoder(Stored, frozen=True, eq=False):
    """Encoded columns come in this order: numbers, their ranks, indicators of gaps, then each category's slots."""

    transform: Transform
    numbers: Counts  # (numbers,): the places in the matrix of the features that are numbers or dates.
    fill: Floats  # (numbers,): what stands in for a missing value.
    centre: Floats  # (numbers,)
    scale: Floats  # (numbers,)
    clip: Positive  # A standardised number stays within ± this.
    knots: FloatTable  # (numbers, knots): quantiles of each number. It has no rows unless the transform is "rank".
    ranks: FloatTable  # (numbers, knots): the standardised rank at each knot.
    slope_share: Share  # Just under 1, so that rounding never lifts a rank above that of the next knot.
    with_missing: Counts = field(name="with_gaps")  # The places in `numbers` of those that had missing values.
    categories: tuple[CategorySlots, ...]
    typical: Floats  # (encoded columns,): each one's mean, from which contributions are measured.

    @cached_property
    def source_features(self) -> Array:
        """The place of the feature behind each encoded column."""
        ranked = self.numbers[: len(self.knots)]
        slots = [np.full(category.width, category.feature) for category in self.categories]
        return np.concatenate([self.numbers, ranked, self.numbers[self.with_missing], *slots])

    def signs(self, directions: Array) -> Array:
        """Those that the first coefficients need, for a direction of each feature. A number and its rank both rise."""
        return np.asarray(directions[self.source_features[: len(self.numbers) + len(self.knots)]])

    def encode_numbers(self, matrix: Array) -> Array:
        """The columns before the categories' slots: float32 of shape (those columns, rows)."""
        count, ranked = len(self.numbers), len(self.knots)
        encoded = np.empty((count + ranked + len(self.with_missing), matrix.shape[1]), np.float32)
        values, ranks, gaps = np.split(encoded, [count, count + ranked])
        # With any mode but "raise", `take` writes straight into `out`.
        matrix.take(self.numbers, axis=0, out=values, mode="wrap")
        is_missing = np.isnan(values)
        gaps[:] = is_missing[self.with_missing]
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
        if jit.pays(_SAVED_ON_A_RANK * values.size):
            from edcli.features.encoder_kernels import interpolate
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

    def numbers_sql(self, query: Query) -> list[Sql]:
        """Write what `encode_numbers` does as SQL, with every rounding to float32."""
        values = list(map(query.feature, self.numbers.tolist()))
        filled = [
            query.named(sql.call("COALESCE", value, query.exact(fill)))
            for value, fill in zip(values, self.fill, strict=True)
        ]
        ranks = list(map(partial(_rank_sql, query), filled, *self.rank_segments))
        gaps = [
            sql.where(values[index].is_null(), sql.number(1), sql.number(0).cast("DOUBLE"))
            for index in self.with_missing
        ]
        if self.transform == "none":
            return filled + ranks + gaps
        limit = float(np.float32(self.clip))
        standardised = [
            query.single(sql.clipped(query.single(value - query.exact(centre)) / query.exact(scale), -limit, limit))
            for value, centre, scale in zip(filled, self.centre, self.scale, strict=True)
        ]
        return standardised + ranks + gaps

    def check(self, features: Sequence[Feature]) -> None:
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


def _rank_sql(query: Query, value: Sql, knots: Array, ranks: Array, slopes: Array) -> Sql:
    single = query.single
    within = query.named(sql.clipped(value, query.exact(knots[0]), query.exact(knots[-1])))
    # The last knot may be repeated, and no value lies past it.
    last = min(int(np.count_nonzero(knots[1:] < knots[-1])), len(knots) - 2)
    up_to_ends = [(within < boundary_above(float(knots[index + 1])), sql.whole(index)) for index in range(last)]
    segment = query.named(sql.case(up_to_ends, sql.whole(last)))

    def of_segment(values: Array) -> Sql:
        earlier = [(sql.whole(index), query.exact(values[index])) for index in range(last)]
        return query.named(sql.case(earlier, query.exact(values[last]).cast("DOUBLE"), of=segment))

    return single(single(single(within - of_segment(knots)) * of_segment(slopes)) + of_segment(ranks))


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


# Learning from the training rows how to encode their features.


_KNOTS = 33
_SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 20_000_000
# A level needs this many rows for a slot of its own, or fewer in a small file.
_COMMON_ROWS = 10
# Under the rank transform, a rare extreme must not carry the score away.
_RANK_CLIP = 5.0
_NO_CLIP = 1e30
# It outweighs the three roundings to float32 in an interpolation.
_SLOPE_SHARE = 1 - 2**-22


def encoding_size(store: FeatureStore) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(store.features))


def encoding_sample(store: FeatureStore, weight: Array) -> tuple[Array, Array]:
    """The matrix of some rows that have a weight, and their weights as copies."""
    rows = np.flatnonzero(weight)
    rows = at_most(encoding_size(store), rows)
    return store.take(rows).matrix(), as_copies(weight[rows])


def learn_slots(
    features: tuple[Feature, ...], matrix: Array, copies: Array, most_levels: int | None
) -> tuple[CategorySlots, ...]:
    """Narrow categories come first, which lets the design matrix keep those dense."""
    enough = min(_COMMON_ROWS, max(2.0, copies.sum() / 50))
    categories = []
    for index, feature in enumerate(features):
        if not feature.is_ordered:
            mass = np.bincount(category_codes(matrix[index]), copies, feature.code_count)
            mass[UNSEEN] = 0
            commonest = np.argsort(-mass, kind="stable")[:most_levels]
            common = commonest[mass[commonest] >= enough * (1 - 1e-9)]
            categories.append(CategorySlots(index, feature.code_count, np.sort(common)))
    return tuple(sorted(categories, key=lambda category: category.width))


def learn_encoder(store: FeatureStore, weight: Array, transform: Transform, most_levels: int | None = None) -> Encoder:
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
            fill[group] = _medians(Tallies.of(np.where(is_missing, np.inf, values), copies), share_missing[group])
            np.copyto(values, fill[group, None], where=is_missing)
        tallies = Tallies.of(values, copies)
        if not is_missing.any():  # One sort serves for both.
            fill[group] = _medians(tallies, share_missing[group])
        centre[group], scale[group] = _centres_and_scales(tallies)
        if transform == "rank":
            knots[group], ranks[group] = _knots_and_ranks(tallies)

    parallel.each(describe, column_groups(len(numbers), len(copies)))
    categories = learn_slots(store.features, matrix, copies, most_levels)
    with_missing = np.flatnonzero(share_missing)
    typical_numbers = centre if transform == "none" else np.zeros(len(numbers))
    slot_shares = [np.bincount(each.slots(matrix), copies, each.width) / copies.sum() for each in categories]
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


def _medians(tallies: Tallies, share_missing: Array) -> Array:
    """Of the values that are present, and 0 if there are none. The gaps are tallied as infinite."""
    medians = tallies.distinct[tallies.positions((1 - share_missing[:, None]) / 2)[:, 0]]
    return np.where(np.isinf(medians), 0.0, medians)


def _centres_and_scales(tallies: Tallies) -> tuple[Array, Array]:
    deviation = tallies.deviation(tallies.distinct)
    is_constant = (tallies.sizes == 1) | (deviation < 1e-35)  # float32 could not divide by less.
    centre = np.where(is_constant, tallies.distinct[tallies.starts], tallies.mean(tallies.distinct))
    return centre, np.where(is_constant, 1.0, deviation)


def _knots_and_ranks(tallies: Tallies) -> tuple[Array, Array]:
    """Each column's quantiles, and the standardised rank of each. The last is repeated to make _KNOTS of them."""
    sizes = tallies.sizes[:, None]
    every_value = tallies.starts[:, None] + np.minimum(np.arange(_KNOTS), sizes - 1)
    indices = np.where(sizes <= _KNOTS, every_value, tallies.positions(np.linspace(0, 1, _KNOTS)))
    is_repeat = np.diff(indices, axis=1, prepend=-1) == 0
    indices = np.sort(np.where(is_repeat, indices[:, -1:], indices), axis=1)
    mid_ranks = tallies.mid_ranks()
    deviation = np.where(sizes > 1, tallies.deviation(mid_ranks)[:, None], np.inf)
    return tallies.distinct[indices], ((mid_ranks[indices] - 0.5) / deviation).clip(-_RANK_CLIP, _RANK_CLIP)
