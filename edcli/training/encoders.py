"""Learning from the training rows how to encode their features."""

import hashlib

import numpy as np

from edcli import threads
from edcli.choices import Transform
from edcli.dataset.encoding import CategorySlots, Encoder
from edcli.dataset.features import UNSEEN, Feature, category_codes
from edcli.dataset.store import FeatureStore
from edcli.numerics.arrays import Array, at_most, column_groups
from edcli.numerics.tallies import Tallies
from edcli.numerics.weighted import as_copies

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
    for place, feature in enumerate(features):
        if feature.kind == "category":
            mass = np.bincount(category_codes(matrix[place]), copies, feature.code_count)
            mass[UNSEEN] = 0
            commonest = np.argsort(-mass, kind="stable")[:most_levels]
            common = commonest[mass[commonest] >= enough * (1 - 1e-9)]
            categories.append(CategorySlots(place, feature.code_count, np.sort(common)))
    return tuple(sorted(categories, key=lambda category: category.width))


def learn_encoder(store: FeatureStore, weight: Array, transform: Transform, most_levels: int | None = None) -> Encoder:
    key = hashlib.sha256(np.ascontiguousarray(weight).data).digest(), transform, most_levels
    if key not in store.known_encoders:
        store.known_encoders[key] = _new_encoder(store, weight, transform, most_levels)
    return store.known_encoders[key]


def _new_encoder(store: FeatureStore, weight: Array, transform: Transform, most_levels: int | None) -> Encoder:
    matrix, copies = encoding_sample(store, weight)
    numbers = np.flatnonzero([feature.kind != "category" for feature in store.features])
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

    threads.each(describe, column_groups(len(numbers), len(copies)))
    categories = learn_slots(store.features, matrix, copies, most_levels)
    with_gaps = np.flatnonzero(share_missing)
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
        with_gaps=with_gaps,
        categories=categories,
        typical=np.concatenate([typical_numbers, np.zeros(len(knots)), share_missing[with_gaps], *slot_shares]),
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
    places = np.where(sizes <= _KNOTS, every_value, tallies.positions(np.linspace(0, 1, _KNOTS)))
    is_repeat = np.diff(places, axis=1, prepend=-1) == 0
    places = np.sort(np.where(is_repeat, places[:, -1:], places), axis=1)
    mid_ranks = tallies.mid_ranks()
    deviation = np.where(sizes > 1, tallies.deviation(mid_ranks)[:, None], np.inf)
    return tallies.distinct[places], ((mid_ranks[places] - 0.5) / deviation).clip(-_RANK_CLIP, _RANK_CLIP)
