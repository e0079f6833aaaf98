"""What `evaluate` is asked."""

from dataclasses import dataclass, field

from edcli.assess.gates import Gates
from edcli.choices import MissingOutcome
from edcli.errors import UsageError
from edcli.ingest.late_outcomes import OutcomesSource
from edcli.ingest.varied_costs import Variation
from edcli.model.file import ModelFile, ModelSource
from edcli.tables.data_files import Data
from edcli.theory.assumptions import Assumptions
from edcli.workflows.table_scorer import DecisionFlags


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest:
    model: ModelSource
    data: Data
    outcomes: OutcomesSource | None = None
    missing_outcome: MissingOutcome | None = None
    propensity: str | None = None  # In place of the model's.
    deciding: DecisionFlags = field(default_factory=DecisionFlags)
    against: tuple[ModelFile, ...] = ()
    baselines: tuple[str, ...] = ()  # Each is EXPR or NAME:EXPR.
    variations: tuple[Variation, ...] = ()
    like: Data | None = None
    by: str | None = None
    truth: bool = False
    assumptions: Assumptions = field(default_factory=Assumptions)
    gates: Gates = field(default_factory=Gates)
    records_files: bool = False  # For a report. It takes another pass over their bytes.
    threads: int | None = None
    cluster: str | None = None  # The address of a Dask scheduler.

    def __post_init__(self) -> None:
        limits = self.deciding.limits
        if limits.per is not None and not limits:
            raise UsageError("--per needs --top or --budget. For a table of each value, use --by.")
        if (assumed := self.assumptions.by_flag()) and not self.truth:
            raise UsageError(f"{next(iter(assumed))} needs --truth, which gives the surrogate regret to bound.")
