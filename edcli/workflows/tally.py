"""Adding up the decided rows of `evaluate`: the whole table, its segments and its periods."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.assess.policies import RegretTable
from edcli.assess.ranking import RankingMeter
from edcli.assess.segmentation import by_period
from edcli.dataset.features import Feature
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
        self.ranking = RankingMeter()
        self._by_level, self._by_band, self._by_period = (Breakdown(model.settings.seed) for _ in range(3))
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
        keys = [(self._by_level, rows.segment.level), (self._by_band, rows.segment.quantity)] if rows.segment else []
        for breakdown, key in keys + ([] if rows.period is None else [(self._by_period, rows.period)]):
            breakdown.add(CountedRows(outcomes, rows.decisions, rows.forecasts, key, rows.group, rows.fingerprint))
        if self._reader.truth and rows.truth:
            self._reader.truth.compare(rows.truth, outcomes)
            self.truth.add(rows.truth.gain, rows.truth.stake, outcomes.weight, rows.choice, rows.decisions["model"])

    @property
    def assessor(self) -> Assessor:
        return self._by_copy if self._by_copy and self.has_copies else self._by_group

    def segments(self, whole: RegretTable) -> Segments | None:
        if (reader := self._reader.segments) is None:
            return None
        levels, bands = reader.levels(), reader.bands(self._by_band.keys())
        return Segments(
            reader.text,
            self._by_level.segments(levels, whole, self.has_copies) if levels else [],
            self._by_band.segments(bands, whole, self.has_copies) if bands else [],
        )

    def periods(self, whole: RegretTable, log: Log) -> tuple[Period | None, list[Segment]]:
        """The span of the times, and the figures for each part of it."""
        if (reader := self._reader.periods) is None:
            return None, []
        times, are_dates = self._by_period.keys(), reader.quantities.kind == "date"
        known = times[~np.isnan(times)]
        if lacking := len(times) - len(known):
            log.note(f"On {counted(lacking, 'row')}, {quoted(reader.column)} gives no period: it is blank or unclear.")
        if not len(known):
            return None, []
        periods = self._by_period.segments(by_period(times, are_dates), whole, self.has_copies)
        return Period.of(Feature(reader.column, "date" if are_dates else "number"), known), periods
