"""Each column's effect, in its own units."""

from typing import Any

from edcli.assess.segmentation import MISSING_LABEL
from edcli.dataset.bands import number_text
from edcli.dataset.features import Feature
from edcli.model.model import FittedModel
from edcli.report.assessment import percent_text
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.words import figure
from edcli.workflows.column_effects import EffectPoint
from edcli.workflows.explain import Explanation


def column_effect_sections(explanation: Explanation) -> list[Section]:
    """An introduction, and a table for each column that moves the scores, the most important first."""
    model = explanation.model
    shown = {
        feature: explanation.effects[feature]
        for role in explanation.roles
        for feature in _with_parts(role.feature, model)
        if role.direction != "none" and explanation.effects[feature]
    }
    if not shown:
        return []
    heights = [_height(point) for points in shown.values() for point in points]
    gain_scale = max(abs(gain) for points in shown.values() for each in points for gain in each.expected_gains)
    legend = (
        "One column moves, while the others keep their typical values, marked *: the median, or the commonest level. "
        "Numbers run from the lowest 1% of the training rows to the highest. On other rows an effect may be larger or "
        "smaller. "
    ) + ("Bars compare the probabilities in one table." if model.has_one_chance else "A bar shows the expected gain.")
    sections = [Section("Each column's effect on a typical row", [Paragraph(legend, "aside")])]
    for feature, points in shown.items():
        # Bars that start at 0 stay honest on a scale of their own.
        lowest, highest = (0.0, max(map(_height, points))) if model.has_one_chance else (min(heights), max(heights))
        bars = [(_height(point) - lowest) / ((highest - lowest) or 1) for point in points]
        grid = Grid(_headings(model), [_cells(point, gain_scale) for point in points], bars=bars)
        sections.append(Section(_title(feature, model), [grid]))
    return sections


def _with_parts(column: Feature, model: FittedModel) -> list[Feature]:
    return [column, *(part for part in model.features[len(model.columns) :] if part.name == column.name)]


def _height(point: EffectPoint) -> float:
    return max(point.expected_gains) if point.probability is None else point.probability


def _title(feature: Feature, model: FittedModel) -> str:
    if feature.date_part:
        return f"{feature.name}: its {feature.date_part}"
    flag = model.settings.monotone.flags.get(feature.name)
    return f"{feature.name} ({flag})" if flag else feature.name


def _headings(model: FittedModel) -> list[Heading]:
    gains = [f"gain: {name}" for name in model.menu.names.actions] if len(model.actions) > 1 else ["expected gain"]
    return [
        Heading("value", "name"),
        *([Heading("probability")] if model.has_one_chance else []),
        *(Heading(text, may_start_table=place > 0) for place, text in enumerate(gains)),
    ]


def _cells(point: EffectPoint, gain_scale: float) -> list[str]:
    value = number_text(point.value) if isinstance(point.value, float) else point.value
    return [
        (MISSING_LABEL if value is None else value) + ("*" if point.is_typical else ""),
        *([] if point.probability is None else [percent_text(point.probability)]),
        *(figure(gain, gain_scale) for gain in point.expected_gains),
    ]


def column_effect_json(column: Feature, explanation: Explanation) -> dict[str, Any]:
    model = explanation.model

    def points_json(feature: Feature) -> list[dict[str, Any]]:
        return [_point_json(point, model) for point in explanation.effects[feature]]

    of_parts = {part.date_part: points_json(part) for part in _with_parts(column, model)[1:]}
    return {"effect": points_json(column), **({"part_effects": of_parts} if of_parts else {})}


def _point_json(point: EffectPoint, model: FittedModel) -> dict[str, Any]:
    gains = dict(zip(model.menu.names.actions, point.expected_gains, strict=True))
    return {
        "value": point.value,
        "typical": point.is_typical,
        "probability": point.probability,
        "expected_gain": max(point.expected_gains),
        **({"gains": gains} if len(gains) > 1 else {}),
    }
