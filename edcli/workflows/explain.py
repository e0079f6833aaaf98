"""What each of a model's columns does."""

from dataclasses import dataclass

from edcli.dataset.features import Feature
from edcli.log import Log
from edcli.model.file import ModelSource, open_model
from edcli.model.model import FittedModel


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
    roles: list[FeatureRole]  # The most important first.


def explain(request: ExplainRequest, log: Log) -> Explanation:
    model = open_model(request.model)
    if not model.training.directions_hold:
        log.note(
            "This model is from edcli 0.1.0, so a direction is only an overall trend, and may turn within a column's "
            "range. Fit it again for directions that hold."
        )
    features = {feature.name: feature for feature in model.columns}
    total = sum(influence.importance for influence in model.training.influences) or 1
    roles = [
        FeatureRole(features[influence.name], influence.importance, influence.importance / total, influence.direction)
        for influence in model.training.influences
    ]
    return Explanation(model, roles)
