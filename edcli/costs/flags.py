"""The cost flags as typed, before they are tied to a table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edcli.choices import MissingOutcome
from edcli.costs.forms import CostForm
from edcli.costs.matrix import MATRIX_FLAGS, CostMatrix
from edcli.errors import UsageError

# From flags such as --gamma to their texts, each of which is EXPR or NAME:EXPR.
TypedCosts = Mapping[str, Sequence[str]]
# These price not acting, so they are the same for every action.
IDLE_FLAGS = (MATRIX_FLAGS.fn, MATRIX_FLAGS.tn)
NEW_COST_FLAGS = ("--gamma", *MATRIX_FLAGS)


@dataclass(frozen=True)
class CostFlags:
    value: tuple[str, ...] = ()
    label: str | None = None
    gamma: tuple[str, ...] = ()
    cost: str | None = None
    matrix: CostMatrix[tuple[str, ...]] = field(default_factory=lambda: CostMatrix.filled(()))
    positive: str | None = None
    weight: str | None = None
    missing_outcome: MissingOutcome = "error"
    otherwise: str | None = None
    treatment: str | None = None
    propensity: str | None = None

    def __post_init__(self) -> None:
        matrix_flags = _given(dict(zip(MATRIX_FLAGS, self.matrix, strict=True)))
        # Each of these sets a form, so at most one may be there.
        rivals = _given({"--gamma": self.gamma, "--cost": self.cost}) + matrix_flags[:1]
        need_label = _given({"--cost": self.cost}) + matrix_flags + _given({"--positive": self.positive})
        against_value = _given({"--label": self.label}) + need_label
        if self.value and against_value:
            rivals = ["--value", against_value[0]]
        if len(rivals) > 1:
            raise UsageError(f"{rivals[0]} and {rivals[1]} belong to two different ways of stating costs. Use one.")
        if need_label and self.label is None:
            raise UsageError(f"{need_label[0]} needs --label, the column that says which rows are positive.")
        self._check_treatment()

    def _check_treatment(self) -> None:
        if self.treatment is None and self.propensity is not None:
            raise UsageError("--propensity needs --treatment, the column that says what was done to each row.")
        if self.treatment is None and self.otherwise is not None and not self.otherwise.strip():
            raise UsageError("--otherwise needs a name, such as approve.")
        if self.treatment is not None and self.form in ("cost", "label"):
            what = "--cost" if self.form == "cost" else "--label without a cost matrix"
            raise UsageError(
                f"{what} prices errors, which have no meaning with --treatment, since acting changes the outcome. "
                "Say what the outcome is worth, as in --value '10 * bought' --gamma 0.15, or use the cost matrix."
            )

    @property
    def form(self) -> CostForm:
        if self.label is None:
            return "value"
        if self.cost is not None:
            return "cost"
        return "matrix" if any(self.matrix) else "label"

    @property
    def typed(self) -> TypedCosts:
        """In the order in which actions are listed, since the order among flags is not known."""
        of_acting = {"--gamma": self.gamma, "--fp-cost": self.matrix.fp, "--tp-cost": self.matrix.tp}
        return of_acting | {"--value": self.value, "--fn-cost": self.matrix.fn, "--tn-cost": self.matrix.tn}


def _given(texts: Mapping[str, str | tuple[str, ...] | None]) -> list[str]:
    return [flag for flag, text in texts.items() if text not in (None, ())]
