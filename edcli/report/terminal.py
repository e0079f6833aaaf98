"""Laying out a result's sections as text, for a terminal or a pipe."""

import io
import itertools
import shutil

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from edcli.evaluation.curves import ProfitCurve
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.text import figure, printable

_STYLES = {"plain": "", "aside": "dim", "good": "bold green", "bad": "bold yellow"}
_SPACING = 2
_WORDS_WIDTH = 22
_BAR_WIDTH = 16
_LEAST_NAME_WIDTH = 16
_PIPED_WIDTH, _PIPED_LEGEND_WIDTH = 100, 80

_CHART_HEIGHT = 5
_CHART_WIDTH = 50
# From an empty cell to a full one, in eighths.
_BLOCKS = " ▁▂▃▄▅▆▇█"
_ASCII_BLOCKS = " ...:::##"


def render(sections: list[Section], is_terminal: bool, encoding: str) -> bytes:
    """Lay out the sections. A terminal gets colour and its own width, and a pipe gets plain text of a fixed width."""
    width = shutil.get_terminal_size().columns if is_terminal else _PIPED_WIDTH
    text, has_blocks = io.StringIO(), encoding.lower().startswith("utf")
    console = Console(
        file=text, force_terminal=is_terminal, width=width, height=25, highlight=False, force_jupyter=False
    )
    for index, section in enumerate(sections):
        if index:
            console.print()
        if section.title:
            console.print(Text(printable(section.title), "bold"), soft_wrap=not is_terminal)
        for number, item in enumerate(section.content):
            if number and isinstance(section.content[number - 1], Grid) and isinstance(item, Grid):
                console.print()
            if isinstance(item, Paragraph):
                # In a pipe, all but a legend stays on one line, where grep can find it.
                is_piped_legend = item.tone == "aside" and not is_terminal
                console.print(
                    Text(printable(item.text), _STYLES[item.tone]),
                    soft_wrap=not (is_terminal or is_piped_legend),
                    width=_PIPED_LEGEND_WIDTH if is_piped_legend else None,
                )
            elif isinstance(item, Grid):
                grid = _with_bars(item, "█" if has_blocks else "#")
                _print_grid(console, grid, width, folds_names=is_terminal)
            else:
                console.print(Text(text_chart(item, has_blocks)), soft_wrap=True)
    lines = (line.rstrip() + "\n" for line in text.getvalue().splitlines())
    return "".join(lines).encode(encoding, "backslashreplace")


def text_chart(curve: ProfitCurve, has_blocks: bool) -> str:
    """Draw the profit curve in characters: in Unicode's blocks if `has_blocks`, and otherwise in ASCII."""
    low, high = curve.profits.min(), curve.profits.max()
    profit_by_column = np.interp(np.linspace(0, 1, _CHART_WIDTH), curve.shares, curve.profits)
    heights = (profit_by_column - low) / ((high - low) or 1) * _CHART_HEIGHT
    labels = {_CHART_HEIGHT - 1: figure(high, high - low), 0: figure(low, high - low)}
    margin = max(map(len, labels.values()))
    blocks = _BLOCKS if has_blocks else _ASCII_BLOCKS
    lines = []
    for row in reversed(range(_CHART_HEIGHT)):
        eighths = ((heights - row) * 8).round().clip(0, 8).astype(int)
        lines.append(f"{labels.get(row, ''):>{margin}} |" + "".join(blocks[count] for count in eighths))
    axis = ("-" * round(curve.chosen_share * (_CHART_WIDTH - 1)) + "^").ljust(_CHART_WIDTH, "-")
    legend = f"the model (^) acts on {curve.chosen_share:.0%}".center(_CHART_WIDTH - len("0%100%"))
    return "\n".join([*lines, f"{'':{margin}} +{axis}", f"{'':{margin}}  0%{legend}100%"])


def _with_bars(grid: Grid, mark: str) -> Grid:
    """Turn a grid's bars into one more column of text."""
    if grid.bars is None:
        return grid
    rows = [[*row, mark * round(length * _BAR_WIDTH)] for row, length in zip(grid.rows, grid.bars, strict=True)]
    return Grid([*grid.headings, Heading("", "name")], rows, grid.marked_row)


def _print_grid(console: Console, grid: Grid, width: int, folds_names: bool) -> None:
    """Print a grid, split into parts if it is too wide. A part that still is runs over rather than lose a digit."""
    rows = [list(map(printable, row)) for row in grid.rows]
    widths = [_column_width(heading, [row[index] for row in rows]) for index, heading in enumerate(grid.headings)]
    runs = _unbreakable_runs(grid.headings)

    def room_for(indices: list[int]) -> int:
        return sum(_SPACING + widths[index] for index in indices)

    if folds_names and grid.headings[0].kind == "name":  # A long name folds, to leave the figures their room.
        widths[0] = min(widths[0], max(_LEAST_NAME_WIDTH, width - max(map(room_for, runs))))
    parts = [runs[0]]
    for run in runs[1:]:
        if widths[0] + room_for(parts[-1] + run) <= width:
            parts[-1] = parts[-1] + run
        else:
            parts.append(run)

    usual_width = console.width
    for number, part in enumerate(parts):
        if number:
            console.print()
        console.width = max(width, widths[0] + room_for(part))
        console.print(_rich_table(grid, rows, widths, [0, *part]))
    console.width = usual_width


def _column_width(heading: Heading, cells: list[str]) -> int:
    widest = max(map(cell_len, [printable(heading.text), *cells]))
    return min(widest, _WORDS_WIDTH) if heading.kind == "words" else widest


def _unbreakable_runs(headings: list[Heading]) -> list[list[int]]:
    """Group the indices of the columns that must stay together. The first column is left out: it starts every part."""
    runs: list[list[int]] = [[]]
    for index, heading in enumerate(headings[1:], 1):
        if heading.may_start_table:
            runs.append([])
        runs[-1].append(index)
    return runs


def _rich_table(grid: Grid, rows: list[list[str]], widths: list[int], indices: list[int]) -> RichTable:
    """Build the table of some columns.

    Empty columns space them out, since releases of Rich differ on whether a width includes the padding.
    """
    columns = _with_figures_together(grid.headings, indices)

    def cell(texts: list[str], column: list[int], style: str = "") -> Text:
        if grid.headings[column[0]].kind != "figure":
            return Text(texts[column[0]], style)
        aligned = (" " * (widths[index] - cell_len(texts[index])) + texts[index] for index in column)
        return Text(" " * _SPACING).join(Text(text, style) for text in aligned)

    table, headings = RichTable(box=None, padding=0, header_style=""), [printable(each.text) for each in grid.headings]
    for column in columns:
        if column[0]:
            table.add_column(width=_SPACING)
        width = sum(_SPACING + widths[index] for index in column) - _SPACING
        is_flexible = grid.headings[column[0]].kind == "words"
        table.add_column(cell(headings, column, "underline"), width=None if is_flexible else width, overflow="fold")
    for number, row in enumerate(rows):
        spacers_and_cells = [text for column in columns for text in (Text(), cell(row, column))]
        table.add_row(*spacers_and_cells[1:], style="bold" if number == grid.marked_row else None)
    return table


def _with_figures_together(headings: list[Heading], indices: list[int]) -> list[list[int]]:
    """Group neighbouring columns of figures into one. Rich is slow over each cell, and figures never fold."""
    columns = [[indices[0]]]
    for before, index in itertools.pairwise(indices):
        if headings[before].kind == headings[index].kind == "figure":
            columns[-1].append(index)
        else:
            columns.append([index])
    return columns
