"""What a result shows, before it is laid out for a terminal or a page."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from edcli.evaluation.curves import ProfitCurve
from edcli.text import spell_mentions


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
    return json.dumps(_plain_json(document | {"warnings": warnings}), indent=2)


def _plain_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain_json, value))
    if isinstance(value, str):
        return spell_mentions(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
