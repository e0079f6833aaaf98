"""Learning from the training rows how to encode their features."""

import numpy as np

from edcli import threads
from edcli.choices import Transform
from edcli.dataset.encoding import CategorySlots, Encoder
from edcli.dataset.features import UNSEEN, Feature, category_codes
from edcli.dataset.store import FeatureStore
from edcli.numerics.arrays import Array, fixed_sample
from edcli.numerics.weighted import (
    as_copies,
    quantile_positions,
    tally,
    weighted_deviation,
    weighted_mean,
    weighted_median,
)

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


def encoding_sample(store: FeatureStore, weight: Array) -> tuple[Array, Array]:
    """The matrix of some rows that have a weight, and their weights as copies."""
    rows = np.flatnonzero(weight)
    rows = rows[fixed_sample(len(rows), min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(store.features)))]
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
    matrix, copies = encoding_sample(store, weight)
    numbers = np.flatnonzero([feature.kind != "category" for feature in store.features])
    fill, centre, scale, share_missing = np.zeros((4, len(numbers)))
    knots, ranks = np.zeros((2, len(numbers) if transform == "rank" else 0, _KNOTS))

    def describe(place: int) -> None:
        values = matrix[numbers[place]]
        is_missing = np.isnan(values)
        if is_missing.any():
            share_missing[place] = weighted_mean(is_missing, copies)
            fill[place] = weighted_median(values, copies)
            distinct, mass = tally(np.where(is_missing, np.float32(fill[place]), values), copies)
        else:  # One sort serves for both.
            distinct, mass = tally(values, copies)
            fill[place] = distinct[quantile_positions(mass, np.array(0.5))]
        distinct = distinct.astype(np.float64)
        centre[place], scale[place] = _centre_and_scale(distinct, mass)
        if transform == "rank":
            knots[place], ranks[place] = _knots_and_ranks(distinct, mass)

    threads.each(describe, range(len(numbers)))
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


def _centre_and_scale(distinct: Array, mass: Array) -> tuple[float, float]:
    deviation = weighted_deviation(distinct, mass)
    if len(distinct) == 1 or deviation < 1e-35:  # float32 could not divide by less.
        return distinct[0], 1.0
    return weighted_mean(distinct, mass), deviation


def _knots_and_ranks(distinct: Array, mass: Array) -> tuple[Array, Array]:
    """Quantiles of a tally, and the standardised rank of each. The last is repeated to fill the shape (_KNOTS,)."""
    if len(distinct) <= _KNOTS:
        places = np.arange(len(distinct))
    else:
        places = np.unique(quantile_positions(mass, np.linspace(0, 1, _KNOTS)))
    mid_ranks = (np.cumsum(mass) - mass / 2) / mass.sum()
    deviation = weighted_deviation(mid_ranks, mass) if len(distinct) > 1 else 1.0
    ranks = ((mid_ranks[places] - 0.5) / deviation).clip(-_RANK_CLIP, _RANK_CLIP)
    padding = (0, _KNOTS - len(places))
    return np.pad(distinct[places], padding, "edge"), np.pad(ranks, padding, "edge")
