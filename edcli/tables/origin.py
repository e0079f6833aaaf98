"""Where a table comes from, as its messages name it."""

from dataclasses import dataclass

from edcli.log import Log


@dataclass(frozen=True)
class Origin:
    name: str
    log: Log
    is_text: bool = False
    is_sheet: bool = False  # A sheet is read as text, but has rows and not lines.
    is_file: bool = True  # A caller's frame is not, and its rows count from 0.
    place: int = 0  # Among the table's files.

    def at(self, line: int) -> str:
        if not self.is_file:
            return f"{self.name}, position {line}"
        return f"{self.name}, {'line' if self.is_text and not self.is_sheet else 'row'} {line}"
