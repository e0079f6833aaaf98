"""Models of format 1: the migration of their files, and the ways in which they still score as release 0.1.0 did.

The migration works on plain JSON values, and uses nothing from the rest of edcli. Where it writes a number, that is
what the old release took for granted, and must not follow today's default.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from edcli.costs.expression import parse
from edcli.costs.spec import CostMatrix, Costs
from edcli.data.examples import ModelInput
from edcli.features.kinds import Feature
from edcli.models.registry import AnyFunction
from edcli.models.scorers import Amount, Average, GainMap, Scorer, TwoStage
from edcli.models.scores import Contributions, Scores, SqlPrices, SqlScores
from edcli.sql import Query
from edcli.text import mention, quoted

Json = dict[str, Any]


def from_format_1(body: Json) -> Json:
    """Migrate the body of a model file from format 1 to format 2."""
    costs, training = body["costs"], body["training"]
    *feature_histograms, score_histogram = (
        {"edges": histogram["edges"], "counts": histogram["counts"]} for histogram in body["histograms"]
    )
    members = [
        member["recipe"] | {"share": member["share"], "penalty": member["penalty"]}
        for member in training["ingredients"]
    ]
    code_counts = [2 + len(feature["levels"]) for feature in body["features"]]
    action = {
        "name": "act",
        "costs": _renamed(costs, afterwards="known_afterwards")
        | {"outcome": "`" + costs["outcome"].replace("`", "``") + "`"}
        | {key: costs[key] and _migrate_expression(costs[key]) for key in ("gamma", "cost", "weight")}
        | {"matrix": _named_cells(map(_migrate_expression, costs["matrix"])) if costs["matrix"] else None},
        "training": _renamed(training, influence="influences")
        | {"ingredients": members, "usual_prices": _named_cells(training["usual_prices"])}
        | {"directions_hold": False, "sample_rows": None, "fixed_prices": {"cells": [], "columns": {}}},
        "scorer": _migrate_scorer(body["scorer"], code_counts),
    }
    return {key: part for key, part in body.items() if key not in ("costs", "training", "scorer")} | {
        "otherwise": None,
        "treatment": None,
        "settings": body["settings"] | {"increasing": [], "decreasing": []},
        "level_rule": 1,
        "features": [feature | {"offset": 0.0, "date_part": None} for feature in body["features"]],
        "habits": {"separator": None, "unnamed_columns": None},
        "provenance": None,
        "seen_rows": None,
        "histograms": {"features": feature_histograms, "score": score_histogram, "dates": {}},
        "actions": [action],
    }


def _migrate_expression(text: str) -> str:
    """Respell each word for a missing value as ''. In format 1, any of them matches every missing cell."""
    missing_words = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", ".")

    def respelled(quote: re.Match[str]) -> str:
        word = unicodedata.normalize("NFKC", quote[0][1:-1]).casefold().strip()
        return "''" if quote[0][0] != "`" and word in missing_words else quote[0]

    return re.sub(r"""`(?:[^`]|``)+`|'[^']*'|"[^"]*\"""", respelled, text)


def _migrate_scorer(scorer: Json, code_counts: list[int]) -> Json:
    """Migrate a scorer. `code_counts` holds each feature's number of codes, which format 1 does not record."""

    def with_function(part: Json, key: str = "function") -> Json:
        return part | {key: _migrate_function(part[key], code_counts)}

    match scorer["type"]:
        case "surrogate":
            return with_function(scorer) | {"type": "surrogate-1"}
        case "regression":
            return scorer | {"gain": with_function(scorer["gain"]), "type": "regression-1"}
        case "twostage":
            amounts = {key: with_function(scorer[key]) for key in ("if_positive", "if_negative")}
            return with_function(scorer, "log_odds") | amounts | {"type": "two-stage"}
        case "average":
            members = [_migrate_scorer(member, code_counts) for member in scorer["members"]]
            return scorer | {"members": members, "type": "average-1"}
    return scorer


def _migrate_function(function: Json, code_counts: list[int]) -> Json:
    def with_slots(part: Json) -> Json:
        categories = [
            _renamed(category, common="common_codes") | {"code_count": code_counts[category["feature"]]}
            for category in part["categories"]
        ]
        return part | {"categories": categories}

    if function["type"] in ("linear", "kernel"):
        encoder = _renamed(with_slots(function["encoder"]), gaps="with_gaps")
        clip = 5.0 if encoder["transform"] == "rank" else 1e30
        function = function | {"encoder": encoder | {"clip": clip, "slope_share": 1.0}}
    if function["type"] == "kernel":
        return function | {"degree": 3 if function["kernel"] == "polynomial" else None}
    if function["type"] == "forest":
        forest = _renamed(with_slots(function), leaves="leaf_counts", value="leaf_values", cover="leaf_rows")
        splits = {key: forest.pop(key) for key in ("feature", "first", "middle", "end", "threshold", "missing_left")}
        return forest | {"splits": splits}
    return function


def _named_cells(cells: Iterable[Any]) -> Json:
    return dict(zip(("tp", "fp", "fn", "tn"), cells, strict=True))


def _renamed(part: Json, **new_names: str) -> Json:
    return {new_names.get(key, key): value for key, value in part.items()}


# The scorers that only format 1 has.


class _Format1Surrogate(Scorer, frozen=True, tag="surrogate-1"):
    """A surrogate that maps its score straight to money, and looks at no price."""

    function: AnyFunction
    gain_map: GainMap

    method = "surrogate"
    uses_prices = False

    def scores(self, batch: ModelInput) -> Scores:
        score = self.function.score(batch.matrix)
        return Scores(score, self.gain_map(score))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        return self.function.contributions(batch.matrix)

    def gain_contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        return self.function.contributions(batch.matrix).through(self.gain_map)

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        score = query.value_of(self.function)
        return SqlScores(score, self.gain_map.sql(query, score))

    def check(self, features: Sequence[Feature]) -> None:
        super().check(features)
        self.gain_map.check()

    def price_warning(self, costs: Costs, unlearned_columns: list[str], has_new_costs: bool) -> str | None:
        return _outdated(
            f"does not look at each row's own costs, so its expected gains, {mention('--top')} and "
            f"{mention('--budget')} can be far off"
        )


class _Format1Regression(Scorer, frozen=True, tag="regression-1"):
    """A regression on the whole gain, which sees a price only through the features."""

    gain: Amount

    method = "regression"
    uses_prices = False

    def scores(self, batch: ModelInput) -> Scores:
        return Scores.in_money(self.gain.score(batch))

    def contributions(self, batch: ModelInput, usual_prices: CostMatrix[float]) -> Contributions:
        return self.gain.contributions(batch)

    def sql(self, query: Query, prices: SqlPrices) -> SqlScores:
        return SqlScores.in_money(query, self.gain.sql(query))

    def price_warning(self, costs: Costs, unlearned_columns: list[str], has_new_costs: bool) -> str | None:
        if unlearned_columns:
            return _outdated(
                f"takes {quoted(unlearned_columns[0])} to be what it was in training, whatever the file says"
            )
        if has_new_costs and parse(costs.gamma or "0").columns:
            return _outdated("learned its old gamma only roughly, so it cannot take that out for a new one")
        return None


class _Format1Average(Average, frozen=True, tag="average-1"):
    """An average whose regressions are those of format 1."""

    members: tuple[_Format1Regression | TwoStage, ...]  # type: ignore[assignment]

    @property
    def uses_prices(self) -> bool:
        return any(member.uses_prices for member in self.members)

    def price_warning(self, costs: Costs, unlearned_columns: list[str], has_new_costs: bool) -> str | None:
        warnings = (member.price_warning(costs, unlearned_columns, has_new_costs) for member in self.members)
        return next(filter(None, warnings), None)


Format1Scorer = _Format1Surrogate | _Format1Regression | _Format1Average


def _outdated(fault: str) -> str:
    """Word what such a model gets wrong, where that cannot be put right without changing its decisions."""
    return f"This model is from edcli 0.1.0, and {fault}. Fit it again."
