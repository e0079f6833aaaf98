"""Judging a model on rows whose outcomes are known, block by block."""

from dataclasses import dataclass, replace

import numpy as np

from edcli import threads
from edcli.assess.drift import DriftMeter, drift_warning
from edcli.assess.policies import STANDARD, Ledger, RegretTable
from edcli.choices import MissingOutcome
from edcli.data.cells import Cells, distinct
from edcli.data.columns import TRUTH
from edcli.data.costs import Costs
from edcli.data.examples import Batch
from edcli.data.formula import Formula, spelled_out
from edcli.data.outcomes import OutcomeReader
from edcli.data.spelling import level
from edcli.data.table import Table
from edcli.errors import DataError, GateError
from edcli.learners.scorers import Scores
from edcli.log import Log, quoted
from edcli.model.model import BatchReader, Model
from edcli.numerics.arrays import Array
from edcli.theory.truth import Truth, TruthMeter
from edcli.workflows.assessment import Assessment, Assessor
from edcli.workflows.inputs import Input

MAX_SEGMENTS = 200


@dataclass(frozen=True)
class Request:
    against: tuple[tuple[str, Model], ...] = ()
    baselines: tuple[str, ...] = ()
    truth: bool = False
    by: str | None = None
    missing_outcome: MissingOutcome | None = None


@dataclass(frozen=True)
class Evaluation:
    model: Model
    data: str
    assessment: Assessment
    truth: Truth | None
    by: str | None
    segments: dict[str, RegretTable]


@dataclass(frozen=True)
class _Read:
    batches: list[Batch]
    gain: Array
    weight: Array
    idle_cost: Array
    rules: list[Array]
    truth: list[Array]
    segment: Array | None


def evaluate(model: Model, data: Input, request: Request, log: Log) -> Evaluation:
    models = [model, *(other for _, other in request.against)]
    for name, other in request.against:
        if not other.costs.same_as(model.costs):
            log.note(f"{name} was fitted under other costs. Its decisions are judged under the first model's.")
    names = _policy_names([name for name, _ in request.against] + list(request.baselines))
    assessor, drift = Assessor(model, names), DriftMeter(model.features, model.histograms)
    truth, agreement = TruthMeter(model.loss), np.zeros(2)
    segments: list[Ledger] = []

    def score(read: _Read) -> tuple[_Read, list[Scores]]:
        return read, [each.scores(batch) for each, batch in zip(models, read.batches, strict=True)]

    with data.open(log) as (table, rejects):
        reader = _Reader(models, with_missing(model.costs, request.missing_outcome), table, request)
        blocks = map(reader.read, table.read(reader.numbers, reader.texts, rejects))
        for read, (scores, *rivals) in threads.ahead(score, blocks):
            others = [rival.score > 0 for rival in rivals] + read.rules
            assessor.add(scores, read.gain, read.weight, read.idle_cost, others)
            drift.add(read.batches[0].matrix, scores.score)
            if read.truth:
                truth.add(read.truth[0], read.truth[1], read.weight, scores.score, scores.gain)
                miss = read.weight * (read.gain - read.truth[0])
                agreement += miss.sum(), miss @ miss
            segments += [Ledger(model.settings.seed, names) for _ in range(len(segments), len(reader.segments))]
            for code in [] if read.segment is None else np.unique(read.segment):
                own = read.segment == code
                acts = [act[own] for act in (scores.score > 0, *others)]
                segments[code].add(read.gain[own], read.weight[own], read.idle_cost[own], acts)
    if not assessor.ledger.weight:
        raise DataError(
            f"{table.name}: there are no rows to evaluate{', as every weight is 0' if assessor.ledger.rows else ''}."
        )
    reader.report(log)
    if warning := drift_warning(drift.result()):
        log.warn(warning)
    if agreement[0] ** 2 > 25 * agreement[1]:
        log.warn(
            "true_gain does not match the gains under the model's costs. Simulate with the gamma that the model has."
        )
    labels = [label for _, label in reader.segments.values()]
    tables = {
        label: ledger.table()
        for label, ledger in sorted(zip(labels, segments, strict=True), key=lambda pair: _natural(pair[0]))
        if ledger.rows
    }
    return Evaluation(
        model, table.name, assessor.result(), truth.result() if request.truth else None, reader.by, tables
    )


def with_missing(costs: Costs, missing_outcome: MissingOutcome | None) -> Costs:
    return replace(costs, missing_outcome=missing_outcome or costs.missing_outcome)


def check_savings(evaluation: Evaluation, least: float | None) -> None:
    savings = evaluation.assessment.table["model"].savings
    if least is not None and savings is None:
        raise GateError(
            "--min-savings: there are no savings to measure, as the cheaper constant policy's cost is not above 0."
        )
    if least is not None and savings is not None and savings < least:
        raise GateError(f"--min-savings {least:g}: the model's savings are only {savings:.4f}.")


def _natural(label: str) -> tuple[int, str]:
    return (len(label) if label.isdigit() else 999), label.casefold()


def _policy_names(wanted: list[str]) -> tuple[str, ...]:
    names = list(STANDARD)
    for name in wanted:
        names.append(name if name not in names else f"{name} ({len(names) - len(STANDARD) + 2})")
    return tuple(names[len(STANDARD) :])


class _Reader:
    def __init__(self, models: list[Model], costs: Costs, table: Table, request: Request) -> None:
        self._outcomes = OutcomeReader(costs, table)
        self._models = [BatchReader(model, table) for model in models]
        self._rules = [
            Formula(spelled_out(text, "--baseline", table), "--baseline", table) for text in request.baselines
        ]
        self._truth = [table.find(name, "--truth") for name in TRUTH if request.truth]
        self.by = request.by and table.find(request.by, "--by")
        self.segments: dict[str, tuple[int, str]] = {}
        readers: list[OutcomeReader | BatchReader | Formula] = [self._outcomes, *self._models, *self._rules]
        self.numbers = {name for reader in readers for name in reader.numbers} | set(self._truth)
        self.texts = {name for reader in readers for name in reader.texts} | ({self.by} if self.by else set())

    def report(self, log: Log) -> None:
        self._outcomes.report(log)
        self._models[0].features.report(log)

    def read(self, cells: Cells) -> _Read:
        outcomes = self._outcomes.read(cells)
        batches = [model.read(cells, outcomes.present) for model in self._models]
        rules = [rule.values(cells) > 0 for rule in self._rules]  # A rule that meets a gap does not act.
        truth = [cells.numbers(name) for name in self._truth]
        if truth:
            cells.fault(
                ~(np.abs(truth[0]) <= truth[1] * (1 + 1e-6) + 1e-6),
                lambda _: "true_stake must be at least the size of true_gain",
            )
        sound = cells.sound()
        rows = outcomes.present if sound is None else outcomes.present & sound
        if not rows.all():
            batches = [batch.take(rows) for batch in batches]
        gain, weight, idle_cost = (values[rows] for values in (outcomes.gain, outcomes.weight, outcomes.idle_cost))
        segment = self._segment(cells, self.by)[rows] if self.by else None
        return _Read(
            batches, gain, weight, idle_cost, [rule[rows] for rule in rules], [own[rows] for own in truth], segment
        )

    def _segment(self, cells: Cells, name: str) -> Array:
        texts, position = distinct(cells.columns[name])
        known = self.segments
        found = [
            known.setdefault(level(text), (len(known), text.strip() if level(text) else "(missing)"))[0]
            for text in texts
        ]
        if len(known) > MAX_SEGMENTS:
            raise DataError(
                f"--by {quoted(name)}: it has more than the limit of {MAX_SEGMENTS} values. Choose a coarser column."
            )
        return np.asarray(np.array(found, int)[position])
