"""From each old format to the next, on plain JSON values.

A migration uses nothing from the rest of edcli. Where it writes a number, that is what the old release took for
granted, and must not follow today's default.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def migrate(body: Json, version: int) -> Json:
    """A model of any format, in the newest. A part that is missing or of the wrong type raises a built-in error."""
    while version in MIGRATIONS:
        body = MIGRATIONS[version](body)
        version += 1
    return body


def _renamed(part: Json, **new_names: str) -> Json:
    return {new_names.get(key, key): value for key, value in part.items()}


def _from_format_1(body: Json) -> Json:
    costs, training = body["costs"], body["training"]
    *feature_histograms, score_histogram = (
        {"edges": histogram["edges"], "counts": histogram["counts"]} for histogram in body["histograms"]
    )
    ingredients = [
        ingredient["recipe"] | {"share": ingredient["share"], "penalty": ingredient["penalty"]}
        for ingredient in training["ingredients"]
    ]
    code_counts = [2 + len(feature["levels"]) for feature in body["features"]]
    action = {
        "name": "act",
        "costs": _renamed(costs, afterwards="known_afterwards")
        | {"outcome": "`" + costs["outcome"].replace("`", "``") + "`"}
        | {key: costs[key] and _expression_of_format_1(costs[key]) for key in ("gamma", "cost", "weight")}
        | {
            "matrix": _cells_of_format_1(list(map(_expression_of_format_1, costs["matrix"])))
            if costs["matrix"]
            else None
        },
        "training": _renamed(training, influence="influences")
        | {"ingredients": ingredients, "usual_prices": _cells_of_format_1(training["usual_prices"])}
        | {"directions_hold": False, "sample_rows": None, "fixed_prices": {"cells": [], "columns": {}}},
        "scorer": _scorer_of_format_1(body["scorer"], code_counts),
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


def _expression_of_format_1(text: str) -> str:
    """Any word for a missing value matched every missing cell, as only '' does now."""
    missing_words = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", ".")

    def respelled(quote: re.Match[str]) -> str:
        word = unicodedata.normalize("NFKC", quote[0][1:-1]).casefold().strip()
        return "''" if quote[0][0] != "`" and word in missing_words else quote[0]

    return re.sub(r"""`(?:[^`]|``)+`|'[^']*'|"[^"]*\"""", respelled, text)


def _cells_of_format_1(cells: list[Any]) -> Json:
    return dict(zip(("tp", "fp", "fn", "tn"), cells, strict=True))


def _scorer_of_format_1(scorer: Json, code_counts: list[int]) -> Json:
    def with_function(part: Json, key: str = "function") -> Json:
        return part | {key: _function_of_format_1(part[key], code_counts)}

    match scorer["type"]:
        case "surrogate":
            return with_function(scorer) | {"stakes": None, "possible": None}
        case "regression":
            return scorer | {"gain": with_function(scorer["gain"]), "possible": None}
        case "twostage":
            amounts = {key: with_function(scorer[key]) for key in ("if_positive", "if_negative")}
            return with_function(scorer, "log_odds") | amounts | {"type": "two-stage"}
        case "average":
            return scorer | {"members": [_scorer_of_format_1(member, code_counts) for member in scorer["members"]]}
    return scorer


def _function_of_format_1(function: Json, code_counts: list[int]) -> Json:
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


# For each old format, the way to the next one.
MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: _from_format_1}
