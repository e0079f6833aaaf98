"""The cost flags as typed, before they are tied to a table's columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from edcli.choices import MissingOutcome
from edcli.costs.forms import CostForm
from edcli.costs.matrix import MATRIX_FLAGS, CostMatrix
from edcli.errors import UsageError

# Costs that are stated anew for a fitted model: from each flag, such as --gamma, to its text.
NewCosts = Mapping[str, str]


@dataclass(frozen=True)
class CostFlags:
    value: str | None = None
    label: str | None = None
    gamma: str | None = None
    cost: str | None = None
    matrix: CostMatrix[str | None] = field(default_factory=lambda: CostMatrix.filled(None))
    positive: str | None = None
    weight: str | None = None
    missing_outcome: MissingOutcome = "error"

    def __post_init__(self) -> None:
        matrix_flags = _given(dict(zip(MATRIX_FLAGS, self.matrix, strict=True)))
        # Each of these sets a form, so at most one may be there.
        rivals = _given({"--gamma": self.gamma, "--cost": self.cost}) + matrix_flags[:1]
        need_label = _given({"--cost": self.cost}) + matrix_flags + _given({"--positive": self.positive})
        against_value = _given({"--label": self.label}) + need_label
        if self.value is not None and against_value:
            rivals = ["--value", against_value[0]]
        if len(rivals) > 1:
            raise UsageError(f"{rivals[0]} and {rivals[1]} belong to two different ways of stating costs. Use one.")
        if need_label and self.label is None:
            raise UsageError(f"{need_label[0]} needs --label, the column that says which rows are positive.")

    @property
    def form(self) -> CostForm:
        if self.label is None:
            return "value"
        if self.cost is not None:
            return "cost"
        return "matrix" if any(text is not None for text in self.matrix) else "label"


def _given(texts: dict[str, str | None]) -> list[str]:
    return [flag for flag, text in texts.items() if text is not None]
