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
from edcli.dataset.features import Feature, whole_columns
from edcli.model.checks import are_places, is_sorted, require
from edcli.model.function_consistency import check_function
from edcli.model.model import FittedAction, FittedModel
from edcli.scoring.amounts import Amount
from edcli.scoring.card import ODDS_SCALE, Card
from edcli.scoring.caused import CausedGain
from edcli.scoring.functions import Constant
from edcli.scoring.possible import PossibleGains
from edcli.scoring.scorers import Average, Member, Regression, Surrogate, TwoStage, members_of
from edcli.scoring.stakes import KnownStakes
from edcli.spelling import LEVEL_RULES, level_key
from edcli.tables.dialect import can_separate
from edcli.words import quoted

_Features = tuple[Feature, ...]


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
