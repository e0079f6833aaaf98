"""Guarding columns that have no names, where only their places tell them apart."""

from edcli.dataset.habits import FileHabits
from edcli.errors import DataError
from edcli.tables.separators import USUAL_SEPARATORS
from edcli.tables.table import Table


def habits_of(table: Table) -> FileHabits:
    outline = table.outline
    return FileHabits(
        separator=None if outline.separator in USUAL_SEPARATORS else outline.separator,
        unnamed_columns=None if outline.has_header else len(outline.header),
    )


def check_places(table: Table, habits: FileHabits, outcome: str) -> None:
    """A scoring file may lack the outcome, but unless that came last, every later column would shift."""
    trained, found = habits.unnamed_columns, len(table.outline.header)
    if table.outline.has_header or trained in (None, found) or outcome == f"column_{found + 1}" == f"column_{trained}":
        return
    counts = (
        f"{table.outline.origin.name}: it has {found:,} columns with no header, and the training file had {trained:,}."
    )
    if found < (trained or 0):
        raise DataError(f"{counts} Columns are matched by place, so keep each one, if only as empty cells.")
    table.log.warn(f"{counts} They are matched by place, so the others must come last.")
