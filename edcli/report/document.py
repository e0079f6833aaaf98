"""The two forms of a result: sections, which a terminal or a page lays out, and a JSON document."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from edcli.evaluation.curves import ProfitCurve
from edcli.text import spell_mentions


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Literal["plain", "aside", "good", "bad"] = "plain"


@dataclass(frozen=True)
class Heading:
    """The head of a grid's column. That holds names, words that may wrap, or figures, which are never cut."""

    text: str
    kind: Literal["name", "words", "figure"] = "figure"
    may_start_table: bool = False  # A narrow terminal may put the columns from here on in a second table.


@dataclass(frozen=True)
class Grid:
    """A table whose cells are already text."""

    headings: list[Heading]
    rows: list[list[str]]
    marked_row: int | None = None  # It stands out.
    bars: list[float] | None = None  # A length from 0 to 1 for each row, drawn after its cells.


@dataclass(frozen=True)
class Section:
    """A part of a result. Its title may be empty."""

    title: str
    content: Sequence[Paragraph | Grid | ProfitCurve]


def json_text(document: dict[str, Any], warnings: list[str]) -> str:
    """Write a result as JSON. A dataclass or struct in the document becomes an object with its fields, in order."""
    plain = msgspec.to_builtins(document | {"warnings": warnings}, enc_hook=lambda numpy_scalar: numpy_scalar.item())
    return json.dumps(_as_shown(plain), indent=2)


def fields_json(record: object, without: Collection[str] = ()) -> dict[str, Any]:
    """Return a dataclass's fields in order, for a JSON object that has more keys than the record, or fewer."""
    return {name: value for name, value in vars(record).items() if name not in without}


def _as_shown(value: Any) -> Any:
    """Spell out the mentions in every string, and turn infinities and NaN into null."""
    if isinstance(value, dict):
        return {key: _as_shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        is_unknown_interval = len(value) == 2 and all(isinstance(end, float) and math.isnan(end) for end in value)
        return None if is_unknown_interval else list(map(_as_shown, value))
    if isinstance(value, str):
        return spell_mentions(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
