"""What `predict` does to each block: read it, decide its rows, and pack them with their new columns."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from edcli.assess.drift import DriftMeter
from edcli.findings import Finding, findings_of
from edcli.numerics.arrays import Array
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.frame_shelf import frame_bytes
from edcli.tables.row_writers import Packer, by_place
from edcli.workflows.decision_columns import AddedColumns
from edcli.workflows.destinations import LeadingColumns
from edcli.workflows.limit_reader import LimitCells, LimitReader
from edcli.workflows.row_output import Candidacy, PackedRows, RowFormat, Totals
from edcli.workflows.table_scorer import ScoredRows, ScoringInputs, TableScorer
from edcli.workflows.valuer import ValuedRows


@dataclass(frozen=True, eq=False)
class _InputRows:
    inputs: ScoringInputs
    passed_on: list[pl.Series]
    limit_cells: LimitCells | None
    file: int

    def take(self, mask: Array) -> _InputRows:
        passed_on = [column.filter(mask) for column in self.passed_on]
        return _InputRows(
            self.inputs.take(mask), passed_on, self.limit_cells and self.limit_cells.take(mask), self.file
        )


@dataclass(frozen=True, eq=False)
class DecidedBlock:
    packed: PackedRows
    scored: ScoredRows | None  # Until the drift has been measured.


@dataclass(frozen=True, eq=False, kw_only=True)
class RowDecider:
    scorer: TableScorer
    passed: LeadingColumns
    added: AddedColumns
    limits: LimitReader | None  # With them the rows have to wait.
    drift: DriftMeter | None
    row_format: RowFormat
    decimal_mark: str
    pack: Packer
    needs: ColumnNeeds
    onlooker: None = None

    @property
    def findings(self) -> list[Finding]:
        return findings_of([self.scorer, self.limits]) + ([self.drift] if self.drift else [])

    def read(self, cells: Cells) -> _InputRows:
        inputs, passed_on = self.scorer.read(cells), self.passed.read(cells, self.decimal_mark)
        return _InputRows(inputs, passed_on, self.limits.read(cells) if self.limits else None, cells.origin.place)

    def score(self, rows: _InputRows) -> DecidedBlock:
        scored, totals = self.scorer.score(rows.inputs), Totals(self.row_format.names)
        choice, claims = scored.valued.choice, scored.valued.claims
        totals.add(choice.decisions, choice.expected_gain, claims.spend)
        frame = by_place(rows.passed_on + self._added_columns(rows.inputs, scored.valued))
        if rows.limit_cells:
            data, candidacy = frame_bytes(frame), Candidacy(claims, choice.expected_gain, rows.limit_cells)
        else:
            data, candidacy = self.pack(self.row_format.wanted_rows(frame)), None
        return DecidedBlock(PackedRows(data, rows.file, totals, candidacy), scored)

    def _added_columns(self, inputs: ScoringInputs, valued: ValuedRows) -> list[pl.Series]:
        best = valued.choice.best
        offered = [best]
        if self.row_format.has_each_action:
            offered = [np.full(len(best), action) for action in range(len(valued.actions))]
        columns = [column for action in offered for column in self.added.of(inputs, valued, action)]
        if self.row_format.has_passed_over:
            columns += self.added.of(inputs, valued, best, is_passed_over=True)
        return columns

    def watch(self, rows: DecidedBlock) -> DecidedBlock:
        if self.drift and rows.scored:
            self.drift.add(rows.scored.matrix, rows.scored.fitted_score)
        return DecidedBlock(rows.packed, None)

    def renumbered(self, rows: DecidedBlock) -> DecidedBlock:
        if not (self.limits and (candidacy := rows.packed.candidacy)):
            return rows
        candidacy = replace(candidacy, cells=self.limits.renumbered(candidacy.cells))
        return replace(rows, packed=replace(rows.packed, candidacy=candidacy))
