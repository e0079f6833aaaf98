"""The known costs that were the same on every training row, so that no model could learn what they do."""

from collections.abc import Mapping
from dataclasses import dataclass

from edcli.costs.matrix import CostMatrix

# A column's number, or its text where an expression compares it with text.
CellValue = float | str


@dataclass(frozen=True)
class FixedPrices:
    cells: CostMatrix[bool]
    columns: Mapping[str, CellValue]
