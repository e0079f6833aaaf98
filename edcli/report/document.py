"""What a result shows, before it is laid out for a terminal or a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from edcli.assess.curves import ProfitCurve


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
