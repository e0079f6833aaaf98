"""Adding up the decided rows of `evaluate`: the whole table, and its segments."""

from __future__ import annotations

from dataclasses import dataclass

from edcli.dataset.outcomes import Outcomes
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.scores import Scores
from edcli.workflows.assessment import Assessor, PolicyInForce
from edcli.workflows.segments import SegmentLedgers
from edcli.workflows.truth_reader import TrueValues


@dataclass(frozen=True, eq=False, kw_only=True)
class JudgedRows:
    outcomes: Outcomes
    scores: Scores  # The model's.
    decisions: dict[str, Array]  # As `Ledger.add` takes them.
    truth: TrueValues | None
    segment: Array | None
    group: Array | None
    fingerprint: Array


class Tally:
    """Under one way of grouping the rows."""

    def __init__(self, model: FittedModel, policy: PolicyInForce, other_policies: list[str]) -> None:
        self.assessor = Assessor(model, other_policies, policy)
        self.segments = SegmentLedgers(model.settings.seed, other_policies)

    def add(self, rows: JudgedRows, group: Array | None) -> None:
        self.assessor.add(rows.scores, rows.outcomes, rows.decisions, group)
        if rows.segment is not None:
            self.segments.add(rows.segment, rows.outcomes, rows.decisions, group)
