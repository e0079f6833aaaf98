"""Adding up the decided rows of `evaluate`: the whole table, its segments and its periods."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.assess.policies import RegretTable
from edcli.assess.ranking import RankingMeter
from edcli.assess.segmentation import by_quantity
from edcli.dataset.outcomes import Outcomes
from edcli.dataset.provenance import Period
from edcli.log import Log
from edcli.theory.truth import TruthMeter
from edcli.words import counted, quoted
from edcli.workflows.assessment import Assessor
from edcli.workflows.breakdown import Breakdown, CountedRows, Segment
from edcli.workflows.evaluate_request import EvaluateRequest
from edcli.workflows.evaluated_rows import JudgedRows
from edcli.workflows.evaluation_reader import EvaluationReader


@dataclass(frozen=True)
class Segments:
    """A column with a few dozen numbers has both."""

    by: str
    levels: list[Segment]
    bands: list[Segment]

    @property
    def finest(self) -> list[Segment]:
        return self.levels or self.bands

    @property
    def coarsest(self) -> list[Segment]:
        return self.bands or self.levels


class Tally:
    def __init__(self, request: EvaluateRequest, reader: EvaluationReader, log: Log) -> None:
        self._reader, model = reader, reader.models["model"]
        # Whether twin rows are copies is only known at the end, so without groups both ways are added up.
        self._by_group = Assessor(model, reader.lineup, reader.policy)
        self._by_copy = None if reader.groups else Assessor(model, reader.lineup, reader.policy)
        self.has_copies = False
        self.ranking, self._breakdown = RankingMeter(), Breakdown(model.settings.seed)
        # The theorems are about the sign of a surrogate's own score.
        has_stakes = reader.truth and reader.truth.stake_column
        loss = model.loss if has_stakes and not (reader.policy.new_costs or reader.policy.limits) else None
        self.truth = TruthMeter(loss, request.assumptions)
        if request.truth and reader.policy.new_costs:
            log.warn("--truth: the true regret is right only if the file was simulated at the new costs.")
        if request.assumptions.by_flag() and not loss:
            log.note(
                "The assumptions are not used: the bounds need a fit with --loss, of one action with no treatment, at "
                "its own costs and unlimited."
            )

    def add(self, rows: JudgedRows, outcomes: Outcomes) -> None:
        self._by_group.add(rows.choice, outcomes, rows.decisions, rows.group)
        if self._by_copy:
            self._by_copy.add(rows.choice, outcomes, rows.decisions, rows.fingerprint)
        if rows.forecasts:
            self.ranking.add(rows.forecasts, outcomes.weight)
        if rows.segment or rows.period is not None:
            keys = {"group": rows.group, "copy": rows.fingerprint, "period": rows.period}
            keys |= {"level": rows.segment.level, "quantity": rows.segment.quantity} if rows.segment else {}
            present = {name: values for name, values in keys.items() if values is not None}
            self._breakdown.add(CountedRows(outcomes, rows.decisions, rows.forecasts, present))
        if self._reader.truth and rows.truth:
            self._reader.truth.compare(rows.truth, outcomes)
            self.truth.add(rows.truth.gain, rows.truth.stake, outcomes.weight, rows.choice, rows.decisions["model"])

    @property
    def assessor(self) -> Assessor:
        return self._by_copy if self._by_copy and self.has_copies else self._by_group

    @property
    def _group_key(self) -> str:
        return "copy" if self.has_copies else "group"

    def segments(self, whole: RegretTable) -> Segments | None:
        if (reader := self._reader.segments) is None:
            return None
        levels, bands = reader.levels(), reader.bands(self._breakdown.keys("quantity"))
        return Segments(
            reader.text,
            self._breakdown.segments(levels, "level", self._group_key, whole) if levels else [],
            self._breakdown.segments(bands, "quantity", self._group_key, whole) if bands else [],
        )

    def periods(self, whole: RegretTable, log: Log) -> tuple[Period | None, list[Segment]]:
        """The span of the times, and the figures for each part of it."""
        if (reader := self._reader.periods) is None:
            return None, []
        times, are_dates = self._breakdown.keys("period"), reader.quantities.kind == "date"
        known = times[~np.isnan(times)]
        if lacking := len(times) - len(known):
            log.note(f"On {counted(lacking, 'row')}, {quoted(reader.column)} gives no period: it is blank or unclear.")
        if not len(known):
            return None, []
        periods = self._breakdown.segments(by_quantity(times, are_dates), "period", self._group_key, whole)
        return Period.of(reader.column, known, not are_dates), periods
