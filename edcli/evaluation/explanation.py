"""A few telling values of each column, and the typical one, from the histograms of the training rows."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from edcli.arrays import Array, constant_rows, row_spans
from edcli.costs.expression import parse
from edcli.costs.spec import Prices
from edcli.data.examples import ModelInput
from edcli.features.kinds import FIRST_LEVEL, Feature, date_parts
from edcli.models.model import FittedAction, FittedModel
from edcli.models.reasons import MIXED, Influence
from edcli.text import LEVEL_RULES, LevelRule

# What a model says of a typical row as one column at a time takes other values.


_FEATURES_AT_ONCE = 100


@dataclass(frozen=True)
class EffectPoint:
    value: float | str | None  # A number, a date, a level, or None for a gap.
    is_typical: bool
    probability: float | None
    expected_gains: list[float]  # For each action.


def column_effects(model: FittedModel) -> dict[Feature, list[EffectPoint]]:
    """A part of a date has its own, and stays as it is while the date moves."""
    histograms = zip(model.columns, model.histograms.features, strict=True)
    shown = [each.shown_values(own, model.histograms.dates.get(each.name, np.empty(0))) for each, own in histograms]
    values, typical = [each.values for each in shown], [each.typical for each in shown]
    names = [feature.name for feature in model.columns]
    for part in date_parts(model.features):
        values.append(list(range(FIRST_LEVEL, part.code_count)))
        typical.append(float(part.codes_of(np.array(typical[names.index(part.name)]))))
    effects = {}
    for first in range(0, len(values), _FEATURES_AT_ONCE):
        indices = range(first, min(first + _FEATURES_AT_ONCE, len(values)))
        spans = row_spans([len(values[index]) for index in indices])
        rows = np.tile(np.array(typical)[:, None], spans[-1].stop)
        for index, span in zip(indices, spans, strict=True):
            rows[index, span] = values[index]
        probabilities, gains = _scored(model, rows)
        for index, span in zip(indices, spans, strict=True):
            feature = model.features[index]
            effects[feature] = [
                EffectPoint(_shown(feature, value), value == typical[index], probability, own_gains)
                for value, probability, own_gains in zip(values[index], probabilities[span], gains[span], strict=True)
            ]
    return effects


def _shown(feature: Feature, value: float) -> float | str | None:
    return None if np.isnan(value) else feature.json_of(value)


def _scored(model: FittedModel, rows: Array) -> tuple[list[float | None], list[list[float]]]:
    """Each row's probability and gains. `rows` is like a matrix, but in the columns' own units."""
    matrix = (rows - np.array([[feature.offset] for feature in model.features])).astype(np.float32)
    known_scores: dict[object, Array] = {}
    scores = [action.scores(ModelInput(matrix, _prices(model, action, rows), known_scores)) for action in model.actions]
    probability = scores[0].probability if model.has_one_probability else None
    gains = np.array([each.expected_gain for each in scores]).T.tolist()
    return [None] * len(gains) if probability is None else probability.tolist(), gains


def _prices(model: FittedModel, action: FittedAction, rows: Array) -> Prices:
    """A price that these rows do not settle is the usual one."""
    columns = {feature.name: (feature, values) for feature, values in zip(model.columns, rows, strict=False)}
    fixed = action.training.fixed_prices.columns

    def numbers(name: str) -> Array:
        if name in columns and columns[name][0].kind == "number":
            return np.asarray(columns[name][1])
        return np.array(list(map(_as_number, texts(name, str.strip).tolist())))

    def texts(name: str, level_rule: LevelRule) -> Array:
        if name not in columns:
            return np.array([level_rule(str(fixed.get(name, "")))], object)
        shown = (_shown(columns[name][0], value) for value in columns[name][1].tolist())
        return np.array([level_rule("" if each is None else str(each)) for each in shown], object)

    def price(text: str, usual: float) -> Array:
        values = parse(text).evaluate(numbers, texts, LEVEL_RULES[model.level_rule])
        return constant_rows(np.where(np.isfinite(values), values, usual), rows.shape[1])

    return action.costs.known_cells().map_with(action.training.usual_prices, price)


def _as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


# What each of a model's columns does.


@dataclass(frozen=True)
class FeatureRole:
    feature: Feature
    importance: float
    share: float  # Of all the features' importance.
    direction: str


@dataclass(frozen=True)
class Explanation:
    model: FittedModel
    roles: list[FeatureRole]  # Over all the actions, the most important first.
    roles_by_action: list[list[FeatureRole]]
    effects: dict[Feature, list[EffectPoint]]


def explain_model(model: FittedModel) -> Explanation:
    by_action = [_roles(model, action.training.influences) for action in model.actions]
    roles = by_action[0] if len(by_action) == 1 else _over_all(by_action)
    return Explanation(model, roles, by_action, column_effects(model))


def _roles(model: FittedModel, influences: tuple[Influence, ...]) -> list[FeatureRole]:
    features = {feature.name: feature for feature in model.columns}
    total = sum(influence.importance for influence in influences) or 1
    return [
        FeatureRole(features[each.name], each.importance, each.importance / total, _direction(model, each))
        for each in influences
    ]


def _direction(model: FittedModel, influence: Influence) -> str:
    """The rows' other columns and their costs can hide the trend that a constraint or a card gives a column."""
    index = [feature.name for feature in model.columns].index(influence.name)
    held = model.settings.monotone.direction_of(influence.name) or model.main_function.trend(index)
    if not held or influence.direction != MIXED:
        return influence.direction
    return f"the {'probability' if model.has_one_probability else 'score'} {'rises' if held > 0 else 'falls'} with it"


def _over_all(by_action: list[list[FeatureRole]]) -> list[FeatureRole]:
    by_feature = defaultdict(list)
    for role in itertools.chain(*by_action):
        by_feature[role.feature].append(role)
    overall = []
    for feature, roles in by_feature.items():
        directions = {role.direction for role in roles}
        importance, share = fmean(role.importance for role in roles), fmean(role.share for role in roles)
        direction = directions.pop() if len(directions) == 1 else "differs by action"
        overall.append(FeatureRole(feature, importance, share, direction))
    return sorted(overall, key=lambda role: -role.share)
