"""A result's document as JSON."""

import json
import math
from typing import Any


def json_text(document: dict[str, Any], warnings: list[str]) -> str:
    return json.dumps(_null_for_infinite(document | {"warnings": warnings}), indent=2)


def _null_for_infinite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _null_for_infinite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_null_for_infinite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
