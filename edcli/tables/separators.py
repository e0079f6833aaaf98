"""What separates the cells of a text file."""

from typing import NamedTuple

from edcli.tables.first_lines import Row, commonest, filled_rows

USUAL_SEPARATORS = ",;\t|"
_LEAST_CUT_SHARE = 0.7
# Two words in a cell are too common to show that spaces separate.
_LEAST_SPACED_COLUMNS = 3
_ROWS_IN_A_RUN = 4


class Cutting(NamedTuple):
    separator: str
    is_aligned: bool
    rows: list[Row]

    @property
    def cut_rows(self) -> list[Row]:
        return [row for row in self.rows if len(row.cells) > 1]

    @property
    def width(self) -> int:
        return commonest([len(row.cells) for row in self.cut_rows] or [1])

    @property
    def even_rows(self) -> int:
        """How many are cut into the usual number of cells."""
        width = self.width
        return sum(len(row.cells) == width for row in self.cut_rows)

    @property
    def is_plainly_a_table(self) -> bool:
        """Decimal commas cut most rows alike too, but neither the first nor a row of names."""
        if 2 * self.even_rows <= len(self.rows):
            return False
        width = self.width
        return len(self.rows[0].cells) > 1 or any(len(row.cells) == width and not row.numbers for row in self.rows)


def likeliest_cutting(lines: list[str], start: int, stated: str | None, habitual: str | None) -> Cutting:
    """The one that cuts most rows alike."""
    cuttings = [_cut(lines, start, mark) for mark in stated or USUAL_SEPARATORS + (habitual or "")]
    best = _best_of(cuttings)
    if stated or habitual == " " or best.is_plainly_a_table:
        return best
    spaced = _cut(lines, start, " ")
    is_a_table = spaced.width >= _LEAST_SPACED_COLUMNS and spaced.even_rows >= _LEAST_CUT_SHARE * len(spaced.rows)
    return _best_of([best, spaced]) if is_a_table and len(spaced.rows) > 1 else best


def _cut(lines: list[str], start: int, separator: str) -> Cutting:
    single = Cutting(separator, False, filled_rows(lines, start, separator))
    if separator != " ":
        return single
    # Two spaces may hold an empty cell, or line the cells up.
    aligned = Cutting(separator, True, filled_rows(lines, start, separator, is_aligned=True))
    return aligned if aligned.even_rows > single.even_rows else single


def _best_of(cuttings: list[Cutting]) -> Cutting:
    most = max(len(cutting.cut_rows) for cutting in cuttings)
    if not most:
        return cuttings[0]
    return max((cutting for cutting in cuttings if len(cutting.cut_rows) >= _LEAST_CUT_SHARE * most), key=_merit)


def _merit(cutting: Cutting) -> tuple[int, float, int]:
    """Best is a table that starts early, with few other separators in its first row, and wide.

    Decimal commas cut rows alike too, and a sentence above them, but not the header in between.
    """
    rows, width = cutting.rows, cutting.width
    full = [place for place, row in enumerate(rows) if len(row.cells) >= max(width - 1, 2)]
    starts_a_run = (place for place in full if all(len(row.cells) > 1 for row in rows[place : place + _ROWS_IN_A_RUN]))
    first = rows[next(starts_a_run, full[0])]
    others = USUAL_SEPARATORS.replace(cutting.separator, "")
    other_marks = sum(other in cell for cell in first.cells for other in others)
    return -first.line, -other_marks / width, width
