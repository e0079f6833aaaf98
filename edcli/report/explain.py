"""The result of `explain`, as sections and as JSON: a model's costs, its method, and what each column does."""

from collections.abc import Callable, Iterator
from typing import Any

from edcli.costs.spec import costs_in_words
from edcli.evaluation.explanation import EffectPoint, Explanation, FeatureRole
from edcli.evaluation.segments import MISSING_LABEL
from edcli.features.bands import number_text
from edcli.features.kinds import Feature
from edcli.models.model import FittedModel, TrainingFacts
from edcli.models.registry import LEARNERS
from edcli.report.document import Grid, Heading, Paragraph, Section, fields_json
from edcli.report.model import (
    agreed_json,
    date_parts_words,
    feature_json,
    left_out_section,
    method_json,
    method_sentences,
    monotone_sentences,
    provenance_json,
    training_lines,
)
from edcli.report.policies import percent_text
from edcli.report.rules import rule_sections, rules_json
from edcli.report.scorecard import card_json, card_sections
from edcli.text import figure, joined, mention, quoted

_TRANSFORM_WORDS = {
    "rank": "Linear and kernel models see each number twice: standardised, and as its rank.",
    "standard": "Linear and kernel models see each number standardised.",
    "none": "Linear and kernel models see each number as it is.",
}
_IMPORTANCE_LEGEND = (
    "Importance is a column's share of the mean absolute contribution. A direction says which values favour acting, "
    "and shows no cause."
)


def explanation_sections(explanation: Explanation) -> list[Section]:
    model, names = explanation.model, explanation.model.action_set.names
    titles = [f"Features: {action} against {names.otherwise}" for action in names.actions]
    grids = [_role_grid(roles, model) for roles in explanation.roles_by_action]
    legend, caveats = Paragraph(_IMPORTANCE_LEGEND, "aside"), model.treatment.caveats if model.treatment else ()
    return [
        *rule_sections(model),
        Section("Costs", list(map(Paragraph, _cost_sentences(model)))),
        *([Section("Warnings from training", list(map(Paragraph, caveats)))] if caveats else []),
        Section("Method", list(map(Paragraph, _method_sentences(model)))),
        *(Section(title, [grid]) for title, grid in zip(titles[:-1], grids, strict=False)),
        Section(titles[-1] if names.are_given else "Features", [grids[-1], legend]),
        *(() if model.trees else card_sections(model) or column_effect_sections(explanation)),
        *_made_column_sections(model),
        left_out_section(model),
        Section("Record", list(map(Paragraph, training_lines(model.provenance)))),
    ]


def _made_column_sections(model: FittedModel) -> list[Section]:
    if model.history is None:
        return []
    rows = list(map(list, model.history.definitions().items()))
    return [Section("Made columns", [Grid([Heading("column", "name"), Heading("holds", "words")], rows)])]


def _cost_sentences(model: FittedModel) -> Iterator[str]:
    action_set = model.action_set
    yield costs_in_words(action_set)
    if known := action_set.known_columns():
        yield f"Known when deciding: {', '.join(known)}."
    if action_set.first.weight:
        yield f"Rows are weighted by {action_set.first.weight}."
    if action_set.treatment and action_set.treatment.propensity:
        yield f"The chance of the action that a row got is {action_set.treatment.propensity}."
    if not action_set.treatment:  # In an experiment, the stakes are mostly noise.
        yield f"The mean stake in training was {_for_each_action(model, lambda facts: figure(facts.mean_stake))}."


def _method_sentences(model: FittedModel) -> Iterator[str]:
    facts = model.typical_action.training
    yield from method_sentences(model)
    yield from monotone_sentences(model)
    if any(LEARNERS[member.configuration.learner].is_linear_in_encoding for member in facts.members):
        yield _TRANSFORM_WORDS[model.settings.transform]
    if model.shows_probability:
        event = facts.event if model.has_one_probability else model.action_set.event_words
        yield f"The probability column is the chance that {event}."
    base_score = _for_each_action(model, lambda facts: f"{facts.base_score:.6g}")
    yield f"A row's score is {base_score} plus the contributions of its columns."


def _for_each_action(model: FittedModel, text_of: Callable[[TrainingFacts], str]) -> str:
    """Give a fact of training in words, naming each action if there are several."""
    if len(model.actions) == 1:
        return text_of(model.actions[0].training)
    return joined([f"{text_of(action.training)} for {quoted(action.costs.action)}" for action in model.actions])


def _role_grid(roles: list[FeatureRole], model: FittedModel) -> Grid:
    headings = [
        Heading("column", "name"),
        Heading("read as", "name"),
        Heading("importance"),
        Heading("direction", "words", may_start_table=True),
    ]
    rows = [
        [
            role.feature.name,
            role.feature.description + date_parts_words(role.feature, model),
            f"{role.share:.1%}",
            role.direction,
        ]
        for role in roles
    ]
    return Grid(headings, rows)


def column_effect_sections(explanation: Explanation) -> list[Section]:
    """Show an introduction, and then a grid for each column that moves the scores, the most important first."""
    model = explanation.model
    shown = {
        feature: explanation.effects[feature]
        for role in explanation.roles
        for feature in _with_parts(role.feature, model)
        if role.direction != "none" and explanation.effects[feature]
    }
    if not shown:
        return []
    bar_values = [_bar_value(point) for points in shown.values() for point in points]
    gain_scale = max(abs(gain) for points in shown.values() for each in points for gain in each.expected_gains)
    legend = (
        "One column moves, while the others keep their typical values, marked *: the median, or the commonest level. "
        "Numbers run from the lowest 1% of the training rows to the highest. On other rows an effect may be larger or "
        "smaller. "
    )
    is_probability = model.has_one_probability
    legend += "Bars compare the probabilities in one table." if is_probability else "A bar shows the expected gain."
    sections = [Section("Each column's effect on a typical row", [Paragraph(legend, "aside")])]
    for feature, points in shown.items():
        # Bars that start at 0 do not mislead if each grid has its own scale.
        lowest, highest = (0.0, max(map(_bar_value, points))) if is_probability else (min(bar_values), max(bar_values))
        bars = [(_bar_value(point) - lowest) / ((highest - lowest) or 1) for point in points]
        grid = Grid(_effect_headings(model), [_effect_cells(point, gain_scale) for point in points], bars=bars)
        sections.append(Section(_effect_title(feature, model), [grid]))
    return sections


def _with_parts(column: Feature, model: FittedModel) -> list[Feature]:
    """List a column, and then any date parts that are made from it."""
    return [column, *(part for part in model.features[len(model.columns) :] if part.name == column.name)]


def _bar_value(point: EffectPoint) -> float:
    return max(point.expected_gains) if point.probability is None else point.probability


def _effect_title(feature: Feature, model: FittedModel) -> str:
    if feature.date_part:
        return f"{feature.name}: its {feature.date_part}"
    flag = model.settings.monotone.flags.get(feature.name)
    return f"{feature.name} ({mention(flag)})" if flag else feature.name


def _effect_headings(model: FittedModel) -> list[Heading]:
    actions = model.action_set.names.actions
    gains = [f"gain: {name}" for name in actions] if len(actions) > 1 else ["expected gain"]
    return [
        Heading("value", "name"),
        *([Heading("probability")] if model.has_one_probability else []),
        *(Heading(text, may_start_table=index > 0) for index, text in enumerate(gains)),
    ]


def _effect_cells(point: EffectPoint, gain_scale: float) -> list[str]:
    value = number_text(point.value) if isinstance(point.value, float) else point.value
    return [
        (MISSING_LABEL if value is None else value) + ("*" if point.is_typical else ""),
        *([] if point.probability is None else [percent_text(point.probability)]),
        *(figure(gain, gain_scale) for gain in point.expected_gains),
    ]


# The same as JSON.


def explanation_json(explanation: Explanation) -> dict[str, Any]:
    model, costs = explanation.model, explanation.model.action_set.first
    by_action = [
        {
            "mean_stake": action.training.mean_stake,
            "base_score": action.training.base_score,
            "features": [_role_json(role, model) for role in roles],
        }
        for action, roles in zip(model.actions, explanation.roles_by_action, strict=True)
    ]
    document = {
        "costs": {"form": costs.form, "outcome": costs.outcome_words, "words": costs_in_words(model.action_set)},
        **method_json(model),
        **agreed_json(by_action, by_action[0], ("mean_stake", "base_score")),
        "features": [
            _role_json(role, model) | _column_effect_json(role.feature, explanation) for role in explanation.roles
        ],
        **card_json(model),
        **rules_json(model),
        "provenance": provenance_json(model.provenance),
    }
    if model.history:
        document["made_columns"] = model.history.definitions()
    if model.treatment:
        document["caveats"] = model.treatment.caveats
    for action, more in zip(document.get("actions", ()), by_action, strict=False):
        action |= more
    return document


def _role_json(role: FeatureRole, model: FittedModel) -> dict[str, Any]:
    return feature_json(role.feature, model) | fields_json(role, without=["feature"])


def _column_effect_json(column: Feature, explanation: Explanation) -> dict[str, Any]:
    model = explanation.model

    def points_json(feature: Feature) -> list[dict[str, Any]]:
        return [_point_json(point, model) for point in explanation.effects[feature]]

    of_parts = {part.date_part: points_json(part) for part in _with_parts(column, model)[1:]}
    return {"effect": points_json(column), **({"part_effects": of_parts} if of_parts else {})}


def _point_json(point: EffectPoint, model: FittedModel) -> dict[str, Any]:
    gains = dict(zip(model.action_set.names.actions, point.expected_gains, strict=True))
    return {
        "value": point.value,
        "typical": point.is_typical,
        "probability": point.probability,
        "expected_gain": max(point.expected_gains),
        **({"gains": gains} if len(gains) > 1 else {}),
    }
