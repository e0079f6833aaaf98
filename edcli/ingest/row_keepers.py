"""Who goes through a training table, and keeps its rows: this process, or a cluster's workers."""

from typing import Protocol

from edcli.ingest.feature_builder import FoundFeatures
from edcli.ingest.held_rows import HeldRows, KeptRows
from edcli.ingest.survey import Survey
from edcli.ingest.training_rows import TrainingReader
from edcli.tables.conventions import Settled
from edcli.tables.scan import Scan
from edcli.tables.settling import gather_evidence, settle
from edcli.tables.table import Table


class RowKeeper(Protocol):
    reads_in_parts: bool

    def settle(self, table: Table, survey: Survey) -> list[Settled]:
        """A pass that fills the survey, and tells how each file is written."""

    def read_all(self, reader: TrainingReader, table: Table, scan: Scan, survey: Survey | None) -> None:
        """The reader's findings, and any survey, are then those of the whole table."""

    def held_rows(self, reader: TrainingReader, found: FoundFeatures) -> HeldRows:
        """Of the last pass."""


class LocalKeeper:
    reads_in_parts = False
    _kept: KeptRows | None = None

    def settle(self, table: Table, survey: Survey) -> list[Settled]:
        self._kept = None  # Those of a pass that proved wrong.
        return settle([gather_evidence(file, survey.columns, survey.add) for file in table.files()], table.log)

    def read_all(self, reader: TrainingReader, table: Table, scan: Scan, survey: Survey | None) -> None:
        self._kept = reader.keep_all(scan, survey.add if survey else None)

    def held_rows(self, reader: TrainingReader, found: FoundFeatures) -> HeldRows:
        kept, self._kept = self._kept, None
        assert kept
        return kept.drain(reader.features.store_of(kept.matrices, found))
