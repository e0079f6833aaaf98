"""What a model says of a typical row as one column at a time takes other values."""

from dataclasses import dataclass

import numpy as np

from edcli.assess.landmarks import landmarks_of
from edcli.costs.matrix import Prices
from edcli.costs.parser import parse
from edcli.dataset.batch import Batch
from edcli.dataset.date_parts import part_codes
from edcli.dataset.features import FIRST_LEVEL, Feature
from edcli.model.model import FittedAction, FittedModel
from edcli.numerics.arrays import Array, constant_rows, row_spans
from edcli.spelling import LEVEL_RULES, LevelRule

_FEATURES_AT_ONCE = 100


@dataclass(frozen=True)
class EffectPoint:
    value: float | str | None  # A number, a date, a level, or None for a gap.
    is_typical: bool
    probability: float | None
    expected_gains: list[float]  # For each action.


def column_effects(model: FittedModel) -> dict[Feature, list[EffectPoint]]:
    """A part of a date has its own, and stays as it is while the date moves."""
    landmarks = landmarks_of(model.columns, model.histograms)
    values, typical = [each.values for each in landmarks], [each.typical for each in landmarks]
    names = [feature.name for feature in model.columns]
    for part in model.features[len(names) :]:
        assert part.date_part
        values.append(list(range(FIRST_LEVEL, part.code_count)))
        typical.append(float(part_codes(np.array(typical[names.index(part.name)]), part.date_part)))
    effects = {}
    for first in range(0, len(values), _FEATURES_AT_ONCE):
        places = range(first, min(first + _FEATURES_AT_ONCE, len(values)))
        spans = row_spans([len(values[place]) for place in places])
        rows = np.tile(np.array(typical)[:, None], spans[-1].stop)
        for place, span in zip(places, spans, strict=True):
            rows[place, span] = values[place]
        chances, gains = _scored(model, rows)
        for place, span in zip(places, spans, strict=True):
            feature = model.features[place]
            effects[feature] = [
                EffectPoint(_shown(feature, value), value == typical[place], chance, own_gains)
                for value, chance, own_gains in zip(values[place], chances[span], gains[span], strict=True)
            ]
    return effects


def _shown(feature: Feature, value: float) -> float | str | None:
    if np.isnan(value):
        return None
    if feature.kind == "category":
        return feature.level_of(int(value))
    return feature.text_of(value) if feature.kind == "date" else value + 0.0


def _scored(model: FittedModel, rows: Array) -> tuple[list[float | None], list[list[float]]]:
    """Each row's probability and gains. `rows` is like a matrix, but in the columns' own units."""
    matrix = (rows - np.array([[feature.offset] for feature in model.features])).astype(np.float32)
    known_scores: dict[object, Array] = {}
    scores = [action.scores(Batch(matrix, _prices(model, action, rows), known_scores)) for action in model.actions]
    chance = scores[0].probability if model.has_one_chance else None
    gains = np.array([each.expected_gain for each in scores]).T.tolist()
    return [None] * len(gains) if chance is None else chance.tolist(), gains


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
