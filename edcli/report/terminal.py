"""Sections as terminal text."""

import io
import shutil
from itertools import pairwise

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edcli.assess.curves import Curves
from edcli.log import figure, printable
from edcli.report.document import Grid, Paragraph, Section

_STYLES = {"plain": "", "aside": "dim", "good": "bold green", "bad": "bold yellow"}
_GAP, _WORDS_WIDTH, _LEAST_NAME = 2, 22, 16
_CURVE_HEIGHT, _CURVE_WIDTH = 5, 50


def render(sections: list[Section], is_terminal: bool, encoding: str) -> bytes:
    width = shutil.get_terminal_size().columns if is_terminal else 100
    text = io.StringIO()
    console = Console(file=text, force_terminal=is_terminal, width=width, height=25, highlight=False)
    for place, section in enumerate(sections):
        if place:
            console.print()
        if section.title:
            console.print(Text(printable(section.title), "bold"), soft_wrap=not is_terminal)
        for block in section.blocks:
            if isinstance(block, Paragraph):
                console.print(Text(printable(block.text), _STYLES[block.tone]), soft_wrap=not is_terminal)
            elif isinstance(block, Grid):
                _print_grid(console, block, width if is_terminal else 80, is_terminal)
            else:
                console.print(Text(_curve(block, encoding.lower().startswith("utf"))), soft_wrap=True)
    lines = (line.rstrip() + "\n" for line in text.getvalue().splitlines())
    return "".join(lines).encode(encoding, "backslashreplace")


def _print_grid(console: Console, grid: Grid, width: int, is_terminal: bool) -> None:
    """A table too wide for the screen is split in two. If it still is, it runs over rather than lose a digit."""
    rows = [list(map(printable, row)) for row in (grid.headers, *grid.rows)]
    caps = {"f": 10**6, "w": _WORDS_WIDTH, "n": 10**6}
    needs = [min(max(cell_len(row[place]) for row in rows), caps[kind]) for place, kind in enumerate(grid.kinds)]
    cuts, runs = [1], list(pairwise([1, *grid.splits, len(needs)]))
    if is_terminal and grid.kinds[0] == "n":  # A long name folds, to leave the figures their room.
        widest = max(sum(needs[start:end]) + _GAP * (end - start) for start, end in runs)
        needs[0] = min(needs[0], max(_LEAST_NAME, width - widest))
    for start, end in runs:
        if start > 1 and needs[0] + sum(needs[cuts[-1] : end]) + _GAP * (end - cuts[-1]) > width:
            cuts.append(start)
    for start, end in pairwise([*cuts, len(needs)]):
        places = [0, *range(start, end)]
        table = Table(box=None, pad_edge=False, padding=(0, _GAP // 2), header_style="underline")
        for place in places:
            kind = grid.kinds[place]
            fixed = None if kind == "w" else needs[place]
            table.add_column(
                Text(rows[0][place]), justify="right" if kind == "f" else "left", width=fixed, overflow="fold"
            )
        for number, row in enumerate(rows[1:]):
            table.add_row(*(Text(row[place]) for place in places), style="bold" if number == grid.marked else None)
        if start > 1:
            console.print()
        usual, console.width = console.width, max(width, sum(needs[place] + _GAP for place in places) - _GAP)
        console.print(table)
        console.width = usual


def _curve(curves: Curves, has_blocks: bool) -> str:
    shares, profits = np.array([(point.share, point.profit) for point in curves.points]).T
    low, high = profits.min(), profits.max()
    heights = (np.interp(np.linspace(0, 1, _CURVE_WIDTH), shares, profits) - low) / ((high - low) or 1) * _CURVE_HEIGHT
    steps = " ▁▂▃▄▅▆▇█" if has_blocks else " ...:::##"
    labels = [figure(high, high - low), *[""] * (_CURVE_HEIGHT - 2), figure(low, high - low)]
    margin = max(map(len, labels))
    lines = [
        f"{label:>{margin}} |" + "".join(steps[int(step)] for step in ((heights - row) * 8).round().clip(0, 8))
        for label, row in zip(labels, reversed(range(_CURVE_HEIGHT)), strict=True)
    ]
    axis = ("-" * round(curves.chosen.share * (_CURVE_WIDTH - 1)) + "^").ljust(_CURVE_WIDTH, "-")
    legend = f"^ the model acts on {curves.chosen.share:.0%}".center(_CURVE_WIDTH - 6)
    return "\n".join([*lines, f"{'':{margin}} +{axis}", f"{'':{margin}}  0%{legend}100%"])
