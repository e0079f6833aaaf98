"""What a result shows, before it is laid out for a terminal or a page."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from edcli.evaluation.curves import ProfitCurve


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Literal["plain", "aside", "good", "bad"] = "plain"


@dataclass(frozen=True)
class Heading:
    """A grid's column holds names, words that may wrap, or figures, which are never cut."""

    text: str
    kind: Literal["name", "words", "figure"] = "figure"
    may_start_table: bool = False  # A narrow terminal may put the columns from here on in a second table.


@dataclass(frozen=True)
class Grid:
    headings: list[Heading]
    rows: list[list[str]]
    marked_row: int | None = None  # It stands out.
    bars: list[float] | None = None  # A length from 0 to 1 for each row, drawn after its cells.


@dataclass(frozen=True)
class Section:
    title: str
    content: Sequence[Paragraph | Grid | ProfitCurve]


# A result's document as JSON.


def json_text(document: dict[str, Any], warnings: list[str]) -> str:
    return json.dumps(_null_for_infinite(document | {"warnings": warnings}), indent=2)


def _null_for_infinite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _null_for_infinite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_null_for_infinite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
