"""Reading all that `evaluate` needs of each row, and deciding it under each policy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edcli.choices import MissingOutcome
from edcli.costs.forms import Costs
from edcli.dataset.fingerprints import fingerprints
from edcli.dataset.outcomes import Outcomes
from edcli.ingest.fold_columns import GroupHasher
from edcli.ingest.formula import Formula, spelled_out
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.spelling import LEVEL_RULES
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.origin import Origin
from edcli.tables.table import Table
from edcli.words import quoted
from edcli.workflows.segments import SegmentReader
from edcli.workflows.table_scorer import ScoredRows, ScoringInputs, TableScorer
from edcli.workflows.truth_reader import TrueValues, TruthReader


@dataclass(frozen=True, eq=False)
class EvaluatedRows:
    outcomes: Outcomes
    inputs: list[ScoringInputs]  # For each model.
    rule_values: list[Array]  # For each baseline.
    truth: TrueValues | None
    segment: Array | None
    group: Array | None
    origin: Origin
    lines: Array

    def take(self, mask: Array) -> EvaluatedRows:
        return EvaluatedRows(
            self.outcomes.take(mask),
            [inputs.take(mask) for inputs in self.inputs],
            [values[mask] for values in self.rule_values],
            self.truth and self.truth.take(mask),
            None if self.segment is None else self.segment[mask],
            None if self.group is None else self.group[mask],
            self.origin,
            self.lines[mask],
        )


class DecidedRows(NamedTuple):
    rows: EvaluatedRows
    scored: ScoredRows  # By the model that is judged.
    other_decisions: list[Array]  # The rivals', then the baselines'.
    fingerprints: list[Array]  # For each model, since each has its own features.


class EvaluationReader:
    def __init__(
        self,
        *,
        model: FittedModel,
        rivals: list[tuple[str, FittedModel]],
        baselines: tuple[str, ...],
        reads_truth: bool,
        by: str | None,
        missing_outcome: MissingOutcome | None,
        table: Table,
    ) -> None:
        """The model's costs hold for its named rivals too."""
        costs = model.costs.with_missing_outcome(missing_outcome)
        self._outcomes = OutcomeReader(costs, table, LEVEL_RULES[model.level_rule])
        self._models = [model, *(rival for _, rival in rivals)]
        self._scorers = [TableScorer(each, table) for each in self._models]
        self._rules = [Formula(spelled_out(text, "--baseline", table), "--baseline", table) for text in baselines]
        self.truth = TruthReader(table) if reads_truth else None
        self.segments = SegmentReader(table.find(by, "--by")) if by else None
        self.groups = _group_hasher(model, table)
        self.needs = self._outcomes.needs.union(
            *(scorer.needs for scorer in self._scorers),
            *(rule.needs for rule in self._rules),
            *(reader.needs for reader in (self.truth, self.segments, self.groups) if reader),
        )
        for (name, _), scorer in zip(rivals, self._scorers[1:], strict=True):
            _warn_if_it_peeks(f"--against {name}", scorer.needs, costs, table)
        for text, rule in zip(baselines, self._rules, strict=True):
            _warn_if_it_peeks(f"--baseline {quoted(text)}", rule.needs, costs, table)

    def read(self, cells: Cells) -> EvaluatedRows:
        outcomes = self._outcomes.read(cells)
        return EvaluatedRows(
            replace(outcomes, weight=np.ascontiguousarray(outcomes.weight)),  # Sums over a constant view are slow.
            [scorer.read(cells) for scorer in self._scorers],
            [rule.values(cells) for rule in self._rules],
            self.truth.read(cells) if self.truth else None,
            self.segments.read(cells) if self.segments else None,
            self.groups.read(cells) if self.groups else None,
            cells.origin,
            cells.lines,
        )

    def score(self, rows: EvaluatedRows) -> DecidedRows:
        scored, *rivals = map(TableScorer.score, self._scorers, rows.inputs)
        # A rule's value serves as its score, so one that meets a gap does not act.
        other_scores = [rival.scores.score for rival in rivals] + rows.rule_values
        by_model = [
            fingerprints(inputs.batch.matrix[: len(model.columns)], rows.outcomes.gain)
            for model, inputs in zip(self._models, rows.inputs, strict=True)
        ]
        return DecidedRows(rows, scored, list(map(decide, other_scores)), by_model)

    def report(self, log: Log) -> None:
        self._outcomes.report(log)
        self._scorers[0].report(log)
        if self.truth:
            self.truth.report(log)


def _group_hasher(model: FittedModel, table: Table) -> GroupHasher | None:
    if (name := model.settings.group) is None:
        return None
    if (column := table.get(name)) is None or column in table.lacking:
        table.log.warn(
            f"The model was fitted with --group {quoted(name)}, but {table.name} has no such column. "
            "If its rows come in groups, the intervals are too narrow."
        )
        return None
    return GroupHasher(column)


def _warn_if_it_peeks(policy: str, needs: ColumnNeeds, costs: Costs, table: Table) -> None:
    for name in costs.known_afterwards:
        if table.get(name) in needs.numbers | needs.texts:
            table.log.warn(
                f"{policy} reads {quoted(name)}, which is only known afterwards, so no one could run that policy."
            )
            return
