"""What each of a model's columns does: its importance, its direction, and its effect on a typical row.

An effect is traced by moving one column over a few values from its training histogram, while the others stay typical.
"""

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
from edcli.spelling import LEVEL_RULES, LevelRule

_FEATURES_AT_ONCE = 100


@dataclass(frozen=True)
class FeatureRole:
    """How much a column matters, and in which direction. The fields after `feature` are keys of the JSON."""

    feature: Feature
    importance: float
    share: float  # Of all the features' importance.
    direction: str


@dataclass(frozen=True)
class EffectPoint:
    """What the model says of the typical row when one column takes this value."""

    value: float | str | None  # A number, a date, a level, or None for a missing value.
    is_typical: bool
    probability: float | None
    expected_gains: list[float]  # For each action.


@dataclass(frozen=True)
class Explanation:
    """The roles and effects of all a model's columns."""

    model: FittedModel
    roles: list[FeatureRole]  # Over all the actions, the most important first.
    roles_by_action: list[list[FeatureRole]]
    effects: dict[Feature, list[EffectPoint]]


def explain_model(model: FittedModel) -> Explanation:
    by_action = [_roles(model, action.training.influences) for action in model.actions]
    roles = by_action[0] if len(by_action) == 1 else _mean_roles(by_action)
    return Explanation(model, roles, by_action, _column_effects(model))


def _roles(model: FittedModel, influences: tuple[Influence, ...]) -> list[FeatureRole]:
    features = {feature.name: feature for feature in model.columns}
    total = sum(influence.importance for influence in influences) or 1
    return [
        FeatureRole(features[each.name], each.importance, each.importance / total, _direction(model, each))
        for each in influences
    ]


def _direction(model: FittedModel, influence: Influence) -> str:
    """Describe a column's direction. Other columns and costs can hide the trend of a constraint or a scorecard."""
    index = [feature.name for feature in model.columns].index(influence.name)
    trend = model.settings.monotone.direction_of(influence.name) or model.main_function.trend(index)
    if not trend or influence.direction != MIXED:
        return influence.direction
    return f"the {'probability' if model.has_one_probability else 'score'} {'rises' if trend > 0 else 'falls'} with it"


def _mean_roles(by_action: list[list[FeatureRole]]) -> list[FeatureRole]:
    """Average each feature's role over the actions, and put the most important first."""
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


def _column_effects(model: FittedModel) -> dict[Feature, list[EffectPoint]]:
    """Trace each feature's effect. A part of a date is traced separately, and stays fixed while the date moves."""
    shown = [
        column.shown_values(histogram, model.histograms.dates.get(column.name, np.empty(0)))
        for column, histogram in zip(model.columns, model.histograms.features, strict=True)
    ]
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
        probabilities, gains = _probabilities_and_gains(model, rows)
        for index, span in zip(indices, spans, strict=True):
            feature = model.features[index]
            effects[feature] = [
                EffectPoint(_shown(feature, value), value == typical[index], probability, point_gains)
                for value, probability, point_gains in zip(values[index], probabilities[span], gains[span], strict=True)
            ]
    return effects


def _shown(feature: Feature, value: float) -> float | str | None:
    return None if np.isnan(value) else feature.json_of(value)


def _probabilities_and_gains(model: FittedModel, rows: Array) -> tuple[list[float | None], list[list[float]]]:
    """Score some made-up rows. `rows` is like a matrix, but without the features' offsets taken off."""
    matrix = (rows - np.array([[feature.offset] for feature in model.features])).astype(np.float32)
    known_scores: dict[object, Array] = {}
    scores = [action.scores(ModelInput(matrix, _prices(model, action, rows), known_scores)) for action in model.actions]
    probability = scores[0].probability if model.has_one_probability else None
    gains = np.array([each.expected_gain for each in scores]).T.tolist()
    return [None] * len(gains) if probability is None else probability.tolist(), gains


def _prices(model: FittedModel, action: FittedAction, rows: Array) -> Prices:
    """Work out the prices of some made-up rows. A price that their columns do not settle is the usual one."""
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
