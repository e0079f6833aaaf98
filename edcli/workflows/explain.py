"""What each of a model's columns does."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from edcli.dataset.features import Feature
from edcli.log import Log
from edcli.model.file import ModelSource, open_model
from edcli.model.model import FittedModel
from edcli.scoring.influence import MIXED, Influence
from edcli.workflows.column_effects import EffectPoint, column_effects


@dataclass(frozen=True)
class ExplainRequest:
    model: ModelSource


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


def explain(request: ExplainRequest, log: Log) -> Explanation:
    model = open_model(request.model)
    if not model.typical_action.training.directions_hold:
        log.note(
            "This model is from edcli 0.1.0, so a direction is only an overall trend, and may turn within a column's "
            "range. Fit it again for directions that hold."
        )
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
    held = model.settings.monotone.direction_of(influence.name) or _trend_on_card(model, influence.name)
    if not held or influence.direction != MIXED:
        return influence.direction
    return f"the {'probability' if model.has_one_chance else 'score'} {'rises' if held > 0 else 'falls'} with it"


def _trend_on_card(model: FittedModel, name: str) -> int:
    """Of the probability, which falls as the points rise."""
    columns = model.card.columns if model.card else ()
    return next((-column.trend for column in columns if model.features[column.bins.feature].name == name), 0)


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
