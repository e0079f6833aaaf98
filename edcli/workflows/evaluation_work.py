"""What `evaluate` does to each block before its rows are added up."""

from dataclasses import replace

import numpy as np

from edcli.assess.copies import log_variety
from edcli.assess.drift import DriftMeter
from edcli.findings import Finding, First
from edcli.workflows.evaluated_rows import DecidedRows
from edcli.workflows.evaluation_reader import EvaluationReader


class EvaluationWork:
    onlooker = None

    def __init__(self, reader: EvaluationReader, keeps_features: bool) -> None:
        """`keeps_features` is for a run that learns from the rows. No other needs them once they are watched."""
        self._reader, self._keeps_features, model = reader, keeps_features, reader.models["model"]
        self._columns = len(model.columns)
        self.drift, self.variety = DriftMeter(model.features, model.histograms), First[float]()
        self.read, self.score, self.needs = reader.read, reader.score, reader.needs
        self.findings: list[Finding] = [*reader.findings, self.drift, self.variety]

    def watch(self, rows: DecidedRows) -> DecidedRows:
        if not self.variety.value:
            self.variety.offer(log_variety(rows.matrix[: self._columns]))
        self.drift.add(rows.matrix, rows.fitted_score)
        if self._keeps_features:
            return rows
        return replace(rows, matrix=np.empty((0, len(rows.recorded)), np.float32), fitted_score=np.empty(0))

    def renumbered(self, rows: DecidedRows) -> DecidedRows:
        segments, limits, judged = self._reader.segments, self._reader.limits, rows.judged
        if segments and judged.segment:
            judged = replace(judged, segment=segments.renumbered(judged.segment))
        limit_cells = limits.renumbered(rows.limit_cells) if limits and rows.limit_cells else None
        return replace(rows, judged=judged, limit_cells=limit_cells)
