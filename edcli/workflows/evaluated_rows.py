"""A block of the rows of `evaluate`: as read, as decided, and as added up."""

from __future__ import annotations

from dataclasses import dataclass

from edcli.assess.ranking import Forecasts
from edcli.costs.matrix import Prices
from edcli.dataset.outcomes import Recorded
from edcli.numerics.arrays import Array
from edcli.scoring.decide import Choice
from edcli.scoring.rationing import Claims
from edcli.tables.origin import Origin
from edcli.workflows.limit_reader import LimitCells
from edcli.workflows.segments import SegmentKeys
from edcli.workflows.table_scorer import ScoringInputs
from edcli.workflows.truth_reader import TrueValues
from edcli.workflows.valuer import ValuedRows


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluatedRows:
    recorded: Recorded
    inputs: dict[str, ScoringInputs]  # For each model.
    rule_values: dict[str, Array]  # For each baseline.
    truth: TrueValues | None
    segment: SegmentKeys | None
    period: Array | None
    group: Array | None
    time: Array | None
    limit_cells: LimitCells | None
    origin: Origin
    lines: Array

    def take(self, mask: Array) -> EvaluatedRows:
        return EvaluatedRows(
            recorded=self.recorded.take(mask),
            inputs={name: inputs.take(mask) for name, inputs in self.inputs.items()},
            rule_values={name: values[mask] for name, values in self.rule_values.items()},
            truth=self.truth and self.truth.take(mask),
            segment=self.segment and self.segment.take(mask),
            period=None if self.period is None else self.period[mask],
            group=None if self.group is None else self.group[mask],
            time=None if self.time is None else self.time[mask],
            limit_cells=self.limit_cells and self.limit_cells.take(mask),
            origin=self.origin,
            lines=self.lines[mask],
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class JudgedRows:
    choice: Choice  # The model's.
    decisions: dict[str, Array]  # As `Ledger.add` takes them.
    forecasts: Forecasts | None
    truth: TrueValues | None
    segment: SegmentKeys | None
    period: Array | None
    group: Array | None
    fingerprint: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class DecidedRows:
    recorded: Recorded
    judged: JudgedRows  # Before any limit.
    matrix: Array  # This and the next three are those of the model that is judged.
    fitted_score: Array
    prices: tuple[Prices, ...]
    scenarios: list[ValuedRows]
    claims: dict[str, Claims]  # For each model, if there are limits.
    fingerprints: dict[str, Array]  # For each model, since each has its own features.
    time: Array | None
    limit_cells: LimitCells | None
    origin: Origin
    lines: Array
