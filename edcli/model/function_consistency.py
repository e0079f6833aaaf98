"""Whether a fitted function is whole, and agrees with the model's features."""

import numpy as np

from edcli.dataset.encoding import CategorySlots, Encoder
from edcli.dataset.features import FIRST_LEVEL, Feature
from edcli.model.checks import are_places, is_sorted, require
from edcli.numerics.arrays import Array
from edcli.scoring.card import Card, CardColumn, NumberBins
from edcli.scoring.forest import Forest
from edcli.scoring.functions import Function, Linear
from edcli.scoring.kernels import KernelExpansion
from edcli.scoring.trees import MAX_LEAVES, Trees
from edcli.words import quoted

_LARGEST_CELL = float(np.finfo(np.float32).max)
_LEAST_SCALE = float(np.finfo(np.float32).tiny)
# Far past any that training gives, and small enough that no sum of products overflows.
_LARGEST_COEFFICIENT = 1e100
# Ranking counts a number's knots in one byte.
_MOST_KNOTS = 256

_Features = tuple[Feature, ...]


def check_function(function: Function, features: _Features) -> None:
    match function:
        case Linear(encoder, coefficients):
            _check_encoder(encoder, features)
            require(len(coefficients) == len(encoder.typical), "the coefficients do not match the encoding")
            _check_size(coefficients)
        case KernelExpansion(encoder, kernel, landmarks, coefficients):
            _check_encoder(encoder, features)
            _check_size(coefficients, landmarks)
            require((kernel.degree is not None) == (kernel.name == "polynomial"), "a kernel has the wrong degree")
            require(
                landmarks.shape == (len(coefficients), len(encoder.typical)), "the landmarks do not match the encoding"
            )
        case Forest(_, trees):
            _check_slots(trees.categories, features)
            _check_size(trees.leaf_values)
            _check_tree_shapes(trees)
            _check_split_rules(trees, features)
        case Card(_, columns):
            places = np.array([column.bins.feature for column in columns])
            require(are_places(places, len(features)) and (np.diff(places) > 0).all(), "a card's column is unknown")
            for column in columns:
                _check_card_column(column, features[column.bins.feature])


def _check_card_column(column: CardColumn, feature: Feature) -> None:
    bins = column.bins
    if isinstance(bins, NumberBins):
        are_in_order = np.isfinite(bins.matrix_cuts).all() and (np.diff(bins.matrix_cuts) > 0).all()
        fits = feature.kind != "category" and bins.offset == feature.offset and bool(are_in_order)
    else:
        codes = np.concatenate([np.empty(0), *bins.codes])
        are_levels = are_places(codes - FIRST_LEVEL, len(feature.levels)) and len(np.unique(codes)) == len(codes)
        fits = feature.kind == "category" and are_levels and bins.bin_of_others < bins.count
    require(
        fits and len(column.points) == len(column.shares) == bins.count + 1,
        f"the bins of {quoted(feature.name)} do not match it",
    )


def _check_size(*arrays: Array) -> None:
    require(all((np.abs(array) <= _LARGEST_COEFFICIENT).all() for array in arrays), "a coefficient is out of range")


def _check_slots(categories: tuple[CategorySlots, ...], features: _Features) -> None:
    places = [place for place, feature in enumerate(features) if feature.kind == "category"]
    require(sorted(category.feature for category in categories) == places, "the categories do not match the features")
    for category in categories:
        feature, codes = features[category.feature], category.common_codes
        require(
            category.code_count == feature.code_count
            and are_places(codes, feature.code_count)
            and (codes[1:] > codes[:-1]).all(),
            f"the levels of {quoted(feature.name)} do not match their encoding",
        )


def _check_encoder(encoder: Encoder, features: _Features) -> None:
    _check_slots(encoder.categories, features)
    places = [place for place, feature in enumerate(features) if feature.kind != "category"]
    require(
        encoder.numbers.tolist() == places
        and len(encoder.fill) == len(encoder.centre) == len(encoder.scale) == len(places)
        and are_places(encoder.with_gaps, len(places)),
        "the encoded numbers do not match the features",
    )
    knots = encoder.knots
    require(
        knots.shape == encoder.ranks.shape
        and len(knots) == (len(places) if encoder.transform == "rank" else 0)
        and (not len(knots) or (2 <= knots.shape[1] <= _MOST_KNOTS and is_sorted(knots))),
        "the ranks do not match the numbers",
    )
    # Encoding works in float32.
    numbers = (encoder.fill, encoder.centre, encoder.scale, knots, encoder.ranks, encoder.clip)
    require(
        all(np.all(np.abs(values) <= _LARGEST_CELL) for values in numbers) and (encoder.scale >= _LEAST_SCALE).all(),
        "a number of the encoding is out of range",
    )
    require(len(encoder.typical) == len(encoder.source_features), "the typical row does not match the encoding")


def _check_tree_shapes(trees: Trees) -> None:
    counts, splits = trees.leaf_counts, trees.splits
    require(
        ((counts >= 1) & (counts <= MAX_LEAVES)).all()
        and len(trees.leaf_values) == len(trees.leaf_rows) == counts.sum()
        and (trees.leaf_rows > 0).all(),
        "the trees' leaves do not add up",
    )
    arrays = (splits.feature, splits.first, splits.middle, splits.end, splits.threshold, splits.missing_left)
    require(all(len(array) == counts.sum() - len(trees) for array in arrays), "the trees' splits do not add up")
    is_in_order = (splits.first < splits.middle) & (splits.middle < splits.end)
    require((is_in_order & (splits.end <= counts[trees.tree_of_split])).all(), "a split lies outside its tree")
    require(_are_nested(trees), "the splits do not form trees")


def _are_nested(trees: Trees) -> bool:
    """In a tree, every split and every leaf is either the root or one side of one split."""

    def spans(tree: Array, first: Array, end: Array) -> Array:
        return np.asarray((tree * (MAX_LEAVES + 1) + first) * (MAX_LEAVES + 1) + end)

    splits, split_tree = trees.splits, trees.tree_of_split
    leaf_tree, leaf = np.nonzero(np.arange(MAX_LEAVES) < trees.leaf_counts[:, None])
    nodes = [spans(split_tree, splits.first, splits.end), spans(leaf_tree, leaf, leaf + 1)]
    roots = spans(np.arange(len(trees)), np.array(0), trees.leaf_counts)
    sides = [spans(split_tree, splits.first, splits.middle), spans(split_tree, splits.middle, splits.end)]
    return np.array_equal(np.sort(np.concatenate(nodes)), np.sort(np.concatenate([roots, *sides])))


def _check_split_rules(trees: Trees, features: _Features) -> None:
    splits = trees.splits
    require(are_places(splits.feature, len(features)), "a split is on an unknown feature")
    highest_slots = np.array([slots.max(initial=0) for slots in trees.left_slots])
    for category in trees.categories:
        slot_sets = splits.threshold[splits.feature == category.feature]
        require(
            are_places(slot_sets, len(highest_slots)) and (highest_slots[slot_sets.astype(int)] < category.width).all(),
            f"a split has an unknown level of {quoted(features[category.feature].name)}",
        )
