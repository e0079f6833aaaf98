"""Adding up the decided rows of `evaluate`: the whole table, and its segments."""

from __future__ import annotations

from dataclasses import dataclass

from edcli.assess.policies import Lineup
from edcli.dataset.outcomes import Outcomes
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import Choice
from edcli.workflows.assessment import Assessor, PolicyInForce
from edcli.workflows.segments import SegmentLedgers
from edcli.workflows.truth_reader import TrueValues


@dataclass(frozen=True, eq=False, kw_only=True)
class JudgedRows:
    choice: Choice  # The model's.
    decisions: dict[str, Array]  # As `Ledger.add` takes them.
    truth: TrueValues | None
    segment: Array | None
    group: Array | None
    fingerprint: Array


class Tally:
    """Under one way of grouping the rows."""

    def __init__(self, model: FittedModel, lineup: Lineup, policy: PolicyInForce) -> None:
        self.assessor = Assessor(model, lineup, policy)
        self.segments = SegmentLedgers(model.settings.seed, lineup)

    def add(self, rows: JudgedRows, outcomes: Outcomes, group: Array | None) -> None:
        self.assessor.add(rows.choice, outcomes, rows.decisions, group)
        if rows.segment is not None:
            self.segments.add(rows.segment, outcomes, rows.decisions, group)
