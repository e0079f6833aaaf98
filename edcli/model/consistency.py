"""Whether a model's parts agree with each other, so that a bad file is refused on load and not in mid-run.

Each check raises ValueError with the cause.
"""

import math
from dataclasses import replace

import numpy as np

from edcli.assess.histograms import Histogram
from edcli.costs.forms import Costs
from edcli.costs.menu import Menu
from edcli.costs.parser import parse
from edcli.dataset.date_parts import PART_LEVELS
from edcli.dataset.encoding import CategorySlots, Encoder
from edcli.dataset.features import Feature, whole_columns
from edcli.model.model import FittedAction, FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.amounts import Amount
from edcli.scoring.caused import CausedGain
from edcli.scoring.forest import Forest
from edcli.scoring.functions import Constant, Function, Linear
from edcli.scoring.kernels import KernelExpansion
from edcli.scoring.possible import PossibleGains
from edcli.scoring.scorers import Average, Member, Regression, Surrogate, TwoStage, members_of
from edcli.scoring.stakes import KnownStakes
from edcli.scoring.trees import MAX_LEAVES, Trees
from edcli.spelling import LEVEL_RULES, level_key
from edcli.tables.dialect import can_separate
from edcli.words import quoted

_LARGEST_CELL = float(np.finfo(np.float32).max)
_LEAST_SCALE = float(np.finfo(np.float32).tiny)
# Far past any that training gives, and small enough that no sum of products overflows.
_LARGEST_COEFFICIENT = 1e100
# Ranking counts a number's knots in one byte.
_MOST_KNOTS = 256

_Features = tuple[Feature, ...]


def check_consistency(model: FittedModel) -> None:
    _require(model.level_rule in LEVEL_RULES, "its rule for matching levels is unknown")
    _check_menu(model.menu)
    _check_features(model.features)
    _require(can_separate(model.habits.separator or ","), "its separator is no mark")
    for feature, histogram in zip(model.columns, model.histograms.features, strict=True):
        _check_histogram(histogram, feature.code_count)
    _check_histogram(model.histograms.score, code_count=0)
    for action in model.actions:
        _check_training(action, model.columns)
        for member in members_of(action.scorer):
            _require(not isinstance(member, TwoStage if model.treatment else CausedGain), "a scorer is out of place")
            _check_member(member, model.features)


def _require(is_true: object, otherwise: str) -> None:
    if not is_true:
        raise ValueError(otherwise)


def _is_sorted(values: Array) -> bool:
    return bool((values[..., 1:] >= values[..., :-1]).all())


def _are_places(values: Array, count: int) -> bool:
    """Whether all are whole numbers from 0 to count − 1."""
    return bool(((values >= 0) & (values < count) & (values == np.floor(values))).all())


def _check_menu(menu: Menu) -> None:
    names, first = menu.names, menu.first
    keys = {level_key(name) for name in (*names.actions, names.otherwise)}
    _require(
        len(keys) == len(menu) + 1 and (names.are_given or len(menu) == 1), "the actions' names do not tell them apart"
    )
    for costs in menu.costs:
        _check_costs(costs)
        acting_cells = costs.matrix and first.matrix and replace(costs.matrix, tp=first.matrix.tp, fp=first.matrix.fp)
        outcome = first.outcome if costs.form == "value" else costs.outcome
        as_first = replace(costs, action=first.action, outcome=outcome, gamma=first.gamma, matrix=acting_cells)
        _require(as_first == first, "the actions disagree on what they share")
    if treatment := menu.treatment:
        _require(names.are_given and first.form in ("value", "matrix"), "the costs do not suit a treatment")
        _require(parse(treatment.control_value).columns, "the control's outcome is no column")
        _require(first.form == "value" or treatment.control_value == first.outcome, "the control has another label")
        constant = parse(treatment.propensity).constant if treatment.propensity else None
        _require(constant is None or 0 < constant < 1, "the propensity is out of range")


def _check_costs(costs: Costs) -> None:
    is_given = (costs.gamma is not None, costs.error_cost is not None, costs.matrix is not None)
    is_needed = (costs.form in ("value", "label"), costs.form == "cost", costs.form == "matrix")
    _require(is_given == is_needed, "the costs do not match their form")
    for _, text in costs.expressions():
        constant = parse(text).constant
        _require(constant is None or math.isfinite(constant), "a cost is not finite")
    costs.check_constants()
    is_one_column = costs.outcome_columns == [costs.outcome_words]
    _require(is_one_column or (costs.form == "value" and bool(costs.outcome_columns)), "the outcome is no column")
    _require(costs.positive is None or costs.positive != costs.negative, "the two labels are the same")


def _check_features(features: _Features) -> None:
    _require(features, "there are no features")
    _require(len({(each.name, each.date_part) for each in features}) == len(features), "two features have one name")
    columns = whole_columns(features)
    dates = {feature.name for feature in columns if feature.kind == "date"}
    for part in features[len(columns) :]:
        has_levels = part.date_part is not None and part.levels == PART_LEVELS[part.date_part]
        _require(has_levels and part.name in dates, f"a part of {quoted(part.name)} does not match its date")
    for feature in features:
        _require(feature.kind == "category" or not feature.levels, f"{quoted(feature.name)} cannot have levels")
        _require(len(set(feature.levels)) == len(feature.levels), f"{quoted(feature.name)} has a level twice")


def _check_training(action: FittedAction, columns: _Features) -> None:
    facts, scorer, costs = action.training, action.scorer, action.costs
    methods = {Surrogate: "surrogate", Regression: "regression", TwoStage: "two-stage", CausedGain: "two-stage"}
    _require(
        [ingredient.recipe.method for ingredient in facts.ingredients]
        == [methods[type(member)] for member in members_of(scorer)],
        "the scorer does not match its recipes",
    )
    for recipe in (ingredient.recipe for ingredient in facts.ingredients):
        _require((recipe.loss is not None) == (recipe.method == "surrogate"), "a loss does not match its method")
    shares = scorer.shares if isinstance(scorer, Average) else (1.0,)
    _require(
        shares == tuple(ingredient.share for ingredient in facts.ingredients) and math.isclose(sum(shares), 1),
        "the members' shares do not add up",
    )
    _require(
        sorted(influence.name for influence in facts.influences) == sorted(feature.name for feature in columns),
        "the importances do not match the features",
    )
    as_text, priced = costs.text_columns(), costs.columns_known_in_any_cell()
    for name, value in facts.fixed_prices.columns.items():
        _require(
            name in priced and isinstance(value, str) == (name in as_text),
            "a fixed cost does not match the costs",
        )


def _check_histogram(histogram: Histogram, code_count: int) -> None:
    counts = histogram.counts
    _require(
        counts.shape[1:] == (histogram.bin_count,) and counts.sum(axis=1).all() and _is_sorted(histogram.edges),
        "a histogram's counts do not match its edges",
    )
    _require(not histogram.is_category or _are_places(histogram.edges, code_count), "a histogram has an unknown level")


def _check_member(member: Member, features: _Features) -> None:
    match member:
        case Surrogate(function, gain_map, stakes, possible):
            _check_function(function, features)
            _check_possible_gains(possible)
            _require(possible or not stakes, "the stakes have no range of gains")
            _require(
                not isinstance(stakes, KnownStakes)
                or (possible and possible.has_two_outcomes and (np.abs(gain_map.gains) <= 1).all()),
                "the known stakes do not match the gains",
            )
            _require(
                len(gain_map.scores) == len(gain_map.gains) >= 2
                and _is_sorted(gain_map.scores)
                and _is_sorted(gain_map.gains),
                "the map from scores to gains is not an increasing line",
            )
        case Regression(gain, possible):
            _check_possible_gains(possible)
            _check_amount(gain, features)
        case TwoStage(log_odds, if_positive, if_negative):
            _check_function(log_odds, features)
            _check_amount(if_positive, features)
            _check_amount(if_negative, features)
        case CausedGain(log_odds):
            _check_function(log_odds, features)
            for amount in member.amounts:
                _check_amount(amount, features)


def _check_possible_gains(possible: PossibleGains | None) -> None:
    for amount in (possible.if_positive, possible.if_negative) if possible else ():
        _require(amount.low <= amount.mean <= amount.high, "a range of gains is out of order")


def _check_amount(amount: Amount, features: _Features) -> None:
    _check_function(amount.function, features)
    _require(amount.low <= amount.high, "an amount's range is empty")
    _require(amount.scale > 0 or isinstance(amount.function, Constant), "an amount has a scale of 0")


def _check_function(function: Function, features: _Features) -> None:
    match function:
        case Linear(encoder, coefficients):
            _check_encoder(encoder, features)
            _require(len(coefficients) == len(encoder.typical), "the coefficients do not match the encoding")
            _check_size(coefficients)
        case KernelExpansion(encoder, kernel, landmarks, coefficients):
            _check_encoder(encoder, features)
            _check_size(coefficients, landmarks)
            _require((kernel.degree is not None) == (kernel.name == "polynomial"), "a kernel has the wrong degree")
            _require(
                landmarks.shape == (len(coefficients), len(encoder.typical)), "the landmarks do not match the encoding"
            )
        case Forest(_, trees):
            _check_slots(trees.categories, features)
            _check_size(trees.leaf_values)
            _check_tree_shapes(trees)
            _check_split_rules(trees, features)


def _check_size(*arrays: Array) -> None:
    _require(all((np.abs(array) <= _LARGEST_COEFFICIENT).all() for array in arrays), "a coefficient is out of range")


def _check_slots(categories: tuple[CategorySlots, ...], features: _Features) -> None:
    places = [place for place, feature in enumerate(features) if feature.kind == "category"]
    _require(sorted(category.feature for category in categories) == places, "the categories do not match the features")
    for category in categories:
        feature, codes = features[category.feature], category.common_codes
        _require(
            category.code_count == feature.code_count
            and _are_places(codes, feature.code_count)
            and (codes[1:] > codes[:-1]).all(),
            f"the levels of {quoted(feature.name)} do not match their encoding",
        )


def _check_encoder(encoder: Encoder, features: _Features) -> None:
    _check_slots(encoder.categories, features)
    places = [place for place, feature in enumerate(features) if feature.kind != "category"]
    _require(
        encoder.numbers.tolist() == places
        and len(encoder.fill) == len(encoder.centre) == len(encoder.scale) == len(places)
        and _are_places(encoder.with_gaps, len(places)),
        "the encoded numbers do not match the features",
    )
    knots = encoder.knots
    _require(
        knots.shape == encoder.ranks.shape
        and len(knots) == (len(places) if encoder.transform == "rank" else 0)
        and (not len(knots) or (2 <= knots.shape[1] <= _MOST_KNOTS and _is_sorted(knots))),
        "the ranks do not match the numbers",
    )
    # Encoding works in float32.
    numbers = (encoder.fill, encoder.centre, encoder.scale, knots, encoder.ranks, encoder.clip)
    _require(
        all(np.all(np.abs(values) <= _LARGEST_CELL) for values in numbers) and (encoder.scale >= _LEAST_SCALE).all(),
        "a number of the encoding is out of range",
    )
    _require(len(encoder.typical) == len(encoder.source_features), "the typical row does not match the encoding")


def _check_tree_shapes(trees: Trees) -> None:
    counts, splits = trees.leaf_counts, trees.splits
    _require(
        ((counts >= 1) & (counts <= MAX_LEAVES)).all()
        and len(trees.leaf_values) == len(trees.leaf_rows) == counts.sum()
        and (trees.leaf_rows > 0).all(),
        "the trees' leaves do not add up",
    )
    arrays = (splits.feature, splits.first, splits.middle, splits.end, splits.threshold, splits.missing_left)
    _require(all(len(array) == counts.sum() - len(trees) for array in arrays), "the trees' splits do not add up")
    is_in_order = (splits.first < splits.middle) & (splits.middle < splits.end)
    _require((is_in_order & (splits.end <= counts[trees.tree_of_split])).all(), "a split lies outside its tree")
    _require(_are_nested(trees), "the splits do not form trees")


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
    _require(_are_places(splits.feature, len(features)), "a split is on an unknown feature")
    highest_slots = np.array([slots.max(initial=0) for slots in trees.left_slots])
    for category in trees.categories:
        slot_sets = splits.threshold[splits.feature == category.feature]
        _require(
            _are_places(slot_sets, len(highest_slots))
            and (highest_slots[slot_sets.astype(int)] < category.width).all(),
            f"a split has an unknown level of {quoted(features[category.feature].name)}",
        )
