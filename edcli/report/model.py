"""A model in words, for `fit`, `explain` and the page."""

from collections import defaultdict
from typing import Any

from edcli.data.features import Feature
from edcli.log import counted, figure
from edcli.model.codec import encode
from edcli.model.model import Ingredient, Model
from edcli.report.document import Grid, Paragraph, Section

_LEARNERS = {"linear": "a linear model", "kernel": "a kernel machine", "boost": "boosted trees"}
_TRANSFORMS = {
    "rank": "Linear and kernel models see each number twice: standardised, and as its rank.",
    "standard": "Linear and kernel models see each number standardised.",
    "none": "Linear and kernel models see each number as it is.",
}


def _ingredient_words(ingredient: Ingredient) -> str:
    recipe = ingredient.recipe
    methods = {"regression": "least squares on the gain", "two-stage": "the two-stage method"}
    penalty = "" if ingredient.penalty is None else f" at lambda {ingredient.penalty:g}"
    method = methods.get(recipe.method, f"the {recipe.loss} loss")
    return f"{_LEARNERS.get(recipe.learner, recipe.learner)} with {method}{penalty}"


def method_words(model: Model) -> str:
    facts = model.training
    if len(facts.ingredients) > 1:
        words = "an average of " + " and ".join(
            f"{_ingredient_words(own)} ({own.share:.0%})" for own in facts.ingredients
        )
    else:
        words = _ingredient_words(facts.ingredients[0])
    solved = "" if facts.objective is None else f" Objective {facts.objective:.6g}"
    if solved:
        solved += (
            " (not convex, so no certificate)."
            if facts.duality_gap is None
            else f", relative duality gap {facts.duality_gap:.1g}."
        )
    return f"{words[0].upper()}{words[1:]}, fitted on {counted(facts.rows, 'row')}.{solved}"


def left_out(model: Model) -> Section:
    by_reason = defaultdict(list)
    for column in model.ignored:
        by_reason[column.reason].append(column.name)
    return Section(
        "Columns left out", [Paragraph(f"{', '.join(names)}: {reason}.") for reason, names in by_reason.items()]
    )


def _reading(feature: Feature) -> str:
    order = {"dmy": ", day first", "mdy": ", month first", None: ""}[feature.date_order]
    return f"category ({len(feature.levels):,})" if feature.kind == "category" else feature.kind + order


def shares(model: Model) -> list[float]:
    total = sum(own.importance for own in model.training.influence)
    return [own.importance / (total or 1) for own in model.training.influence]


def explanation(model: Model) -> list[Section]:
    costs, facts = model.costs, model.training
    known = ", ".join(dict.fromkeys(name for names in costs.known_columns() for name in names))
    cost_words = [
        costs.in_words(),
        *([f"Known when deciding: {known}."] if known else []),
        *([f"Rows are weighted by {costs.weight}."] if costs.weight else []),
        f"The mean stake in training was {figure(facts.mean_stake)}.",
    ]
    method = [method_words(model)]
    if model.recipe.learner != "boost":
        method.append(_TRANSFORMS[model.settings.transform])
    if model.has_probability:
        method.append(f"The probability column is the chance that {facts.event}.")
    method.append(f"A row's score is {facts.base_score:.6g} plus the contributions of its columns.")
    features = {feature.name: feature for feature in model.features}
    rows = [
        [own.name, _reading(features[own.name]), f"{share:.1%}", own.direction]
        for own, share in zip(facts.influence, shares(model), strict=True)
    ]
    legend = Paragraph(
        "Importance is a column's share of the mean absolute contribution. A direction says which values favour "
        "acting, and shows no cause.",
        "aside",
    )
    return [
        Section("Costs", list(map(Paragraph, cost_words))),
        Section("Method", list(map(Paragraph, method))),
        Section(
            "Features", [Grid(["column", "read as", "importance", "direction"], "nnfw", rows, splits=(3,)), legend]
        ),
        left_out(model),
    ]


def method_json(model: Model) -> dict[str, Any]:
    recipe, facts = model.recipe, model.training
    return {
        "rows": facts.rows,
        "method": recipe.method,
        "learner": recipe.learner,
        "loss": recipe.loss,
        "lambda": model.penalty,
        "objective": facts.objective,
        "duality_gap": facts.duality_gap,
        "members": [encode(own.recipe) | {"lambda": own.penalty, "share": own.share} for own in facts.ingredients],
        "ignored": [encode(column) for column in model.ignored],
    }


def explanation_json(model: Model) -> dict[str, Any]:
    kinds = {feature.name: feature.kind for feature in model.features}
    features = [
        {
            "name": own.name,
            "kind": kinds[own.name],
            "importance": own.importance,
            "share": share,
            "direction": own.direction,
        }
        for own, share in zip(model.training.influence, shares(model), strict=True)
    ]
    costs = {"form": model.costs.form, "outcome": model.costs.outcome, "words": model.costs.in_words()}
    facts = {"mean_stake": model.training.mean_stake, "base_score": model.training.base_score}
    return {"costs": costs} | method_json(model) | facts | {"features": features}
