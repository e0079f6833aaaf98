"""What the checks of a model are made of. One that fails raises ValueError with the cause."""

import math
from dataclasses import replace

import numpy as np

from edcli.arrays import Array
from edcli.costs.expression import parse
from edcli.costs.spec import Costs, Menu
from edcli.features.drift import Histogram
from edcli.features.encoder import CategorySlots, Encoder
from edcli.features.kinds import FIRST_LEVEL, PART_LEVELS, Feature, whole_columns
from edcli.io.dialect import can_separate
from edcli.models.base import Constant, Function
from edcli.models.binning import NumberBins
from edcli.models.forest import Forest
from edcli.models.kernel import KernelExpansion
from edcli.models.linear import Linear
from edcli.models.model import FittedAction, FittedModel
from edcli.models.scorecard import ODDS_SCALE, Card, CardColumn
from edcli.models.scorers import (
    Amount,
    Average,
    CausedGain,
    KnownStakes,
    Member,
    PossibleGains,
    Regression,
    Surrogate,
    TwoStage,
    members_of,
)
from edcli.models.trees import MAX_LEAVES, Trees
from edcli.text import LEVEL_RULES, level_key, quoted


def require(is_true: object, otherwise: str) -> None:
    if not is_true:
        raise ValueError(otherwise)


def is_sorted(values: Array) -> bool:
    return bool((values[..., 1:] >= values[..., :-1]).all())


def are_places(values: Array, count: int) -> bool:
    """Whether all are whole numbers from 0 to count − 1."""
    return bool(((values >= 0) & (values < count) & (values == np.floor(values))).all())


# Whether a fitted function is whole, and agrees with the model's features.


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


# Whether a model's parts agree with each other, so that a bad file is refused on load and not in mid-run.
#
# Each check raises ValueError with the cause.


def check_consistency(model: FittedModel) -> None:
    require(model.level_rule in LEVEL_RULES, "its rule for matching levels is unknown")
    _check_menu(model.menu)
    _check_features(model.features)
    ordered = {feature.name for feature in model.columns if feature.kind != "category"}
    require(ordered.issuperset(model.settings.monotone.flags), "a monotone column is no number or date")
    require(can_separate(model.habits.separator or ","), "its separator is no mark")
    for feature, histogram in zip(model.columns, model.histograms.features, strict=True):
        _check_histogram(histogram, feature.code_count)
    _check_histogram(model.histograms.score, code_count=0)
    for action in model.actions:
        _check_training(action, model.columns)
        _check_card(action, model.card)
        for member in members_of(action.scorer):
            require(not isinstance(member, TwoStage if model.treatment else CausedGain), "a scorer is out of place")
            _check_member(member, model.features)


def _check_menu(menu: Menu) -> None:
    names, first = menu.names, menu.first
    keys = {level_key(name) for name in (*names.actions, names.otherwise)}
    require(
        len(keys) == len(menu) + 1 and (names.are_given or len(menu) == 1), "the actions' names do not tell them apart"
    )
    for costs in menu.costs:
        _check_costs(costs)
        acting_cells = costs.matrix and first.matrix and replace(costs.matrix, tp=first.matrix.tp, fp=first.matrix.fp)
        outcome = first.outcome if costs.form == "value" else costs.outcome
        as_first = replace(costs, action=first.action, outcome=outcome, gamma=first.gamma, matrix=acting_cells)
        require(as_first == first, "the actions disagree on what they share")
    if treatment := menu.treatment:
        require(names.are_given and first.form in ("value", "matrix"), "the costs do not suit a treatment")
        require(parse(treatment.control_value).columns, "the control's outcome is no column")
        require(first.form == "value" or treatment.control_value == first.outcome, "the control has another label")
        constant = parse(treatment.propensity).constant if treatment.propensity else None
        require(constant is None or 0 < constant < 1, "the propensity is out of range")


def _check_costs(costs: Costs) -> None:
    is_given = (costs.gamma is not None, costs.error_cost is not None, costs.matrix is not None)
    is_needed = (costs.form in ("value", "label"), costs.form == "cost", costs.form == "matrix")
    require(is_given == is_needed, "the costs do not match their form")
    for _, text in costs.expressions():
        constant = parse(text).constant
        require(constant is None or math.isfinite(constant), "a cost is not finite")
    costs.check_constants()
    is_one_column = costs.outcome_columns == [costs.outcome_words]
    require(is_one_column or (costs.form == "value" and bool(costs.outcome_columns)), "the outcome is no column")
    require(costs.positive is None or costs.positive != costs.negative, "the two labels are the same")


def _check_features(features: _Features) -> None:
    require(features, "there are no features")
    require(len({(each.name, each.date_part) for each in features}) == len(features), "two features have one name")
    columns = whole_columns(features)
    dates = {feature.name for feature in columns if feature.kind == "date"}
    for part in features[len(columns) :]:
        has_levels = part.date_part is not None and part.levels == PART_LEVELS[part.date_part]
        require(has_levels and part.name in dates, f"a part of {quoted(part.name)} does not match its date")
    for feature in features:
        require(feature.kind == "category" or not feature.levels, f"{quoted(feature.name)} cannot have levels")
        require(len(set(feature.levels)) == len(feature.levels), f"{quoted(feature.name)} has a level twice")


def _check_training(action: FittedAction, columns: _Features) -> None:
    facts, scorer, costs = action.training, action.scorer, action.costs
    methods = {Surrogate: "surrogate", Regression: "regression", TwoStage: "two-stage", CausedGain: "two-stage"}
    require(
        [ingredient.recipe.method for ingredient in facts.ingredients]
        == [methods[type(member)] for member in members_of(scorer)],
        "the scorer does not match its recipes",
    )
    for recipe in (ingredient.recipe for ingredient in facts.ingredients):
        require((recipe.loss is not None) == (recipe.method == "surrogate"), "a loss does not match its method")
    shares = scorer.shares if isinstance(scorer, Average) else (1.0,)
    require(
        shares == tuple(ingredient.share for ingredient in facts.ingredients) and math.isclose(sum(shares), 1),
        "the members' shares do not add up",
    )
    require(
        sorted(influence.name for influence in facts.influences) == sorted(feature.name for feature in columns),
        "the importances do not match the features",
    )
    as_text, priced = costs.text_columns(), costs.columns_known_in_any_cell()
    for name, value in facts.fixed_prices.columns.items():
        require(
            name in priced and isinstance(value, str) == (name in as_text),
            "a fixed cost does not match the costs",
        )


def _check_card(action: FittedAction, card: Card | None) -> None:
    require((card is not None) == (action.recipe.learner == "scorecard"), "a card does not match its learner")
    if card:
        require(isinstance(action.scorer, TwoStage) and action.scorer.log_odds is card, "the actions' cards differ")
        require(card.scale == ODDS_SCALE, "the card's points are on another scale")


def _check_histogram(histogram: Histogram, code_count: int) -> None:
    counts = histogram.counts
    require(
        counts.shape[1:] == (histogram.bin_count,) and counts.sum(axis=1).all() and is_sorted(histogram.edges),
        "a histogram's counts do not match its edges",
    )
    require(not histogram.is_category or are_places(histogram.edges, code_count), "a histogram has an unknown level")


def _check_member(member: Member, features: _Features) -> None:
    match member:
        case Surrogate(function, gain_map, stakes, possible):
            check_function(function, features)
            _check_possible_gains(possible)
            require(possible or not stakes, "the stakes have no range of gains")
            require(
                not isinstance(stakes, KnownStakes)
                or (possible and possible.has_two_outcomes and (np.abs(gain_map.gains) <= 1).all()),
                "the known stakes do not match the gains",
            )
            require(
                len(gain_map.scores) == len(gain_map.gains) >= 2
                and is_sorted(gain_map.scores)
                and is_sorted(gain_map.gains),
                "the map from scores to gains is not an increasing line",
            )
        case Regression(gain, possible):
            _check_possible_gains(possible)
            _check_amount(gain, features)
        case TwoStage(log_odds, if_positive, if_negative):
            check_function(log_odds, features)
            _check_amount(if_positive, features)
            _check_amount(if_negative, features)
        case CausedGain(log_odds):
            check_function(log_odds, features)
            for amount in member.amounts:
                _check_amount(amount, features)


def _check_possible_gains(possible: PossibleGains | None) -> None:
    for amount in (possible.if_positive, possible.if_negative) if possible else ():
        require(amount.low <= amount.mean <= amount.high, "a range of gains is out of order")


def _check_amount(amount: Amount, features: _Features) -> None:
    check_function(amount.function, features)
    require(amount.low <= amount.high, "an amount's range is empty")
    require(amount.scale > 0 or isinstance(amount.function, Constant), "an amount has a scale of 0")
