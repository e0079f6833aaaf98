"""Reading a label column, and finding out which two labels it has."""

from collections import Counter

import numpy as np
import polars as pl

from edcli.costs.forms import Costs
from edcli.errors import DataError
from edcli.findings import Finding, Premise
from edcli.numerics.arrays import Array
from edcli.spelling import YES_NO, level_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.words import quoted

_LISTED_LABELS = 4


class LabelReader:
    def __init__(self, costs: Costs, column: str) -> None:
        self._costs, self._column = costs, column
        self.needs = ColumnNeeds.of(texts=[column])
        # Labels that need no --positive may be spelled another way in each file.
        self._is_named = costs.positive is not None and not _are_yes_and_no(costs.positive, costs.negative)
        self._labels = Premise((costs.positive, costs.negative) if self._is_named else (None, None))
        self.findings: list[Finding] = [self._labels]

    @property
    def positive(self) -> str | None:
        return self._labels.value[0]

    @property
    def negative(self) -> str | None:
        return self._labels.value[1]

    def read(self, cells: Cells) -> Array:
        """Shape (rows,): 1 for a positive row, 0 for a negative one, and NaN for a missing or faulty label."""
        if self.positive is None or self.negative is None:
            self._learn_labels(cells)
        meanings = {level_key(text): value for text, value in ((self.negative, 0.0), (self.positive, 1.0)) if text}
        distinct = cells.texts(self._column)
        keys = [level_key(text) for text in distinct.texts]

        def reason(row: int) -> str:
            start = f"the label column {cells.quoted_name(self._column)} holds {cells.quoted_cell(self._column, row)}"
            if self.positive and self.negative:
                return f"{start}, which is neither {quoted(self.positive)} nor {quoted(self.negative)}"
            return f"{start} beside {quoted(self.positive or self.negative or '')}"

        cells.fault(distinct.by_row((bool(key) and key not in meanings for key in keys), bool), reason)
        return distinct.by_row(meanings.get(key, np.nan) for key in keys)

    def _learn_labels(self, cells: Cells) -> None:
        """The two labels are the commonest values, so that a stray one is the one reported."""
        spellings = _commonest_first(cells.columns[self._column], cells.first_texts(self._column))
        named = self._costs.positive
        # `--positive 1` must also work on labels 1 and 2.
        if named and (self._is_named or (self._costs.negative is None and level_key(named) in spellings)):
            self._labels.value = named, next((text for key, text in spellings.items() if key != level_key(named)), None)
        elif spellings:
            yes, no = self._yes_and_no(spellings, cells)
            self._labels.value = spellings.get(yes, self.positive), spellings.get(no, self.negative)

    def _yes_and_no(self, spellings: dict[str, str], cells: Cells) -> tuple[str, str]:
        """The pair of YES_NO that the column uses."""
        anchor = level_key(self.positive or self.negative or next(iter(spellings)))
        possible = [pair for pair in YES_NO if anchor in pair]
        complete = [pair for key in spellings for pair in possible if key != anchor and key in pair]
        if complete:
            return complete[0]
        if possible and len(spellings) == 1:
            return possible[0]
        seen = ", ".join(map(quoted, list(spellings.values())[:_LISTED_LABELS]))
        if len(spellings) > _LISTED_LABELS:
            advice = f"{seen} and more. For amounts, use --value."
        else:
            advice = f"{seen}. Name the positive one with --positive."
        raise DataError(f"{cells.origin.name}: the label column {cells.quoted_name(self._column)} holds {advice}")


def _are_yes_and_no(positive: str, negative: str | None) -> bool:
    return any(level_key(positive) == yes and level_key(negative or no) == no for yes, no in YES_NO)


def _commonest_first(*columns: pl.Series) -> dict[str, str]:
    """A spelling for each level's key."""
    counts: Counter[str] = Counter()
    spellings = {}
    for column in columns:
        for text, count in sorted(column.drop_nulls().alias("text").value_counts().iter_rows()):
            if key := level_key(text):
                counts[key] += count
                spellings[key] = text.strip()
    return {key: spellings[key] for key, _ in counts.most_common()}
