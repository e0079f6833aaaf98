"""Where a table comes from, as its messages name it."""

from dataclasses import dataclass

from edcli.log import Log


@dataclass(frozen=True)
class Origin:
    name: str
    log: Log
    is_text: bool = False
    is_file: bool = True  # A caller's frame is not.

    def at(self, line: int) -> str:
        return f"{self.name}, {'line' if self.is_text else 'row'} {line}"
