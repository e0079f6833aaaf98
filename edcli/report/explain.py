"""The result of `explain`."""

from collections.abc import Iterator
from typing import Any

from edcli.choices import DATE_ORDER_WORDS
from edcli.dataset.features import Feature
from edcli.model.model import FittedModel
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.report.model import date_parts_words, feature_json, left_out_section, method_json, method_words
from edcli.training.registry import LEARNERS
from edcli.words import figure
from edcli.workflows.explain import Explanation

_TRANSFORM_WORDS = {
    "rank": "Linear and kernel models see each number twice: standardised, and as its rank.",
    "standard": "Linear and kernel models see each number standardised.",
    "none": "Linear and kernel models see each number as it is.",
}
_LEGEND = (
    "Importance is a column's share of the mean absolute contribution. A direction says which values favour acting, "
    "and shows no cause."
)


def explanation_sections(explanation: Explanation) -> list[Section]:
    model = explanation.model
    headings = [
        Heading("column", "name"),
        Heading("read as", "name"),
        Heading("importance"),
        Heading("direction", "words", may_start_table=True),
    ]
    rows = [
        [
            role.feature.name,
            _read_as(role.feature) + date_parts_words(role.feature, model),
            f"{role.share:.1%}",
            role.direction,
        ]
        for role in explanation.roles
    ]
    return [
        Section("Costs", list(map(Paragraph, _cost_sentences(model)))),
        Section("Method", list(map(Paragraph, _method_sentences(model)))),
        Section("Features", [Grid(headings, rows), Paragraph(_LEGEND, "aside")]),
        left_out_section(model),
    ]


def explanation_json(explanation: Explanation) -> dict[str, Any]:
    model = explanation.model
    return {
        "costs": {"form": model.costs.form, "outcome": model.costs.outcome_words, "words": model.costs.in_words()},
        **method_json(model),
        "mean_stake": model.training.mean_stake,
        "base_score": model.training.base_score,
        "features": [
            {
                **feature_json(role.feature, model),
                "importance": role.importance,
                "share": role.share,
                "direction": role.direction,
            }
            for role in explanation.roles
        ],
    }


def _cost_sentences(model: FittedModel) -> Iterator[str]:
    costs = model.costs
    yield costs.in_words()
    if known := costs.known_columns():
        yield f"Known when deciding: {', '.join(known)}."
    if costs.weight:
        yield f"Rows are weighted by {costs.weight}."
    yield f"The mean stake in training was {figure(model.training.mean_stake)}."


def _method_sentences(model: FittedModel) -> Iterator[str]:
    facts = model.training
    yield method_words(model)
    if any(LEARNERS[ingredient.recipe.learner].is_linear_in_encoding for ingredient in facts.ingredients):
        yield _TRANSFORM_WORDS[model.settings.transform]
    if model.has_probability:
        yield f"The probability column is the chance that {facts.event}."
    yield f"A row's score is {facts.base_score:.6g} plus the contributions of its columns."


def _read_as(feature: Feature) -> str:
    if feature.kind == "category":
        return f"category ({len(feature.levels):,})"
    return f"date, {DATE_ORDER_WORDS[feature.date_order]}" if feature.date_order else feature.kind
