"""What a result shows, before it is laid out for a terminal or a page."""

from dataclasses import dataclass
from typing import Literal

from edcli.assess.curves import Curves


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Literal["plain", "aside", "good", "bad"] = "plain"


@dataclass(frozen=True)
class Grid:
    """`kinds` has a letter for each column: a name, words that may wrap, or a figure that is never cut."""

    headers: list[str]
    kinds: str
    rows: list[list[str]]
    marked: int | None = None  # The row that stands out.
    splits: tuple[int, ...] = ()  # Where a narrow terminal may start a second table.


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Paragraph | Grid | Curves]
