"""The migration of model files from format 2, on plain JSON values. Such a model scores as release 0.2.0 did."""

from typing import Any

from edcli.models.format1 import Json


def from_format_2(body: Json) -> Json:
    """Migrate the body of a model file from format 2 to format 3."""
    unknown = {"stake_ranges": None, "probability_bounds": None, "outcome_bands": None}
    actions = [
        action | {"training": action["training"] | unknown, "scorer": _with_level_shifts(action["scorer"])}
        for action in body["actions"]
    ]
    features = [
        feature | {"unit": None, "missing_words": [], "first_year": 1950, "vocabulary": None}
        for feature in body["features"]
    ]
    return body | {
        "settings": body["settings"] | {"delay": None, "score": None, "depth": None},
        "history": None,
        "repeated_id": None,
        "durations": [],
        "features": features,
        "habits": body["habits"] | {"missing": []},
        "actions": actions,
    }


def _with_level_shifts(part: Any) -> Any:
    """Give every kernel within a scorer its shifts, which are all 0."""
    if isinstance(part, dict) and part.get("type") == "kernel":
        return part | {"level_shifts": [0.0] * len(part["encoder"]["typical"])}
    if isinstance(part, dict):
        return {key: _with_level_shifts(value) for key, value in part.items()}
    has_parts = isinstance(part, list) and part and isinstance(part[0], dict)
    return list(map(_with_level_shifts, part)) if has_parts else part
