"""Keeping the decided rows of `evaluate` until all have been read, and then adding them up.

Limits, the weights of --like, an experiment's gains, the bands of --by and copied rows all depend on every row. So the
rows wait in a store, and each figure is a pass over it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edcli.arrays import Array, join_rows, row_spans, split_rows, take_rows
from edcli.batches import BatchStore
from edcli.causal.checks import StudyDesign
from edcli.causal.estimate import Experiment, estimate_gains, with_unseen_estimated
from edcli.costs.spec import Prices
from edcli.data.columns import groups_of_id
from edcli.data.duplicates import FingerprintSample, find_copying
from edcli.data.outcomes import SIDE_WORDS, LargestStake, LoggedRows, Observations, Outcomes, Recorded
from edcli.errors import DataError
from edcli.evaluation.assessment import Assessment, Assessor
from edcli.evaluation.curves import Ranking, RankingMeter
from edcli.evaluation.profit import RANDOM, RegretTable
from edcli.evaluation.read import DecidedRows, EvaluationReader
from edcli.evaluation.reweight import Population, Resemblance
from edcli.evaluation.segments import (
    CountedRows,
    Segment,
    Segmentation,
    SegmentKeys,
    by_period,
    count_segments,
    in_rare_draws,
)
from edcli.evaluation.truth import TruthMeter
from edcli.features.kinds import new_feature
from edcli.features.store import FeatureStore, StoreBuilder
from edcli.log import Log
from edcli.models.model import FittedModel, Period
from edcli.models.scores import change_in_gain
from edcli.options import Observed
from edcli.policy.limits import Allocation, LimitReader
from edcli.text import counted, mention, quoted
from edcli.training.candidates import SharedWork
from edcli.training.folds import FoldRules

# Past this, the rows wait on disk.
_MEMORY_BYTES = 32_000_000
# A side with no event is hidden if so many were expected, and one with no row if so many rows had no outcome.
_MANY = 12
# So is one with under this share of its expected events, while the other side is within this share of its own.
_FAR = 0.3
_MOST_STRAY_EVENTS = 0.02  # As a share of all, on the side that is said to be unobserved.


@dataclass(frozen=True)
class ScenarioFigures:
    """What the model earns at one set of the costs that --vary asks for. The fields are keys of the JSON."""

    values: dict[str, float]
    weighted_acted: float
    profit: float  # Deciding again at these costs.
    kept_profit: float  # With today's decisions.


@dataclass(frozen=True)
class Segments:
    """The figures of --by, for each level or each band. A column with a few dozen numbers has both."""

    by: str
    levels: list[Segment]
    bands: list[Segment]

    @property
    def finest(self) -> list[Segment]:
        return self.levels or self.bands

    @property
    def coarsest(self) -> list[Segment]:
        return self.bands or self.levels


class EvaluatedTable:
    """All the decided rows of a run. Call `add` for each batch, then `settle`, and then ask for any figures."""

    def __init__(self, reader: EvaluationReader, population: Population | None, name: str, log: Log) -> None:
        self._reader, self._model, self._population = reader, reader.models["model"], population
        self._name, self._log = name, log
        self._store = BatchStore[DecidedRows](_MEMORY_BYTES)
        self._all_rows = BatchStore[DecidedRows](_MEMORY_BYTES) if reader.keeps_dropped_rows else self._store
        self._sizes: list[int] = []
        self._has_weight, self._largest_stake = False, LargestStake()
        self._fingerprints = {name: FingerprintSample() for name in reader.models}
        self._features = StoreBuilder(len(self._model.features)) if reader.action_set.treatment else None
        # `settle` sets those of these that apply. Their arrays cover all the rows.
        self._has_copies = False
        self._id_groups: Array | None = None
        self._estimated: Outcomes | None = None
        self._design: StudyDesign | None = None
        self._weight: Array | None = None
        self.resemblance: Resemblance | None = None
        self._allocation: Allocation | None = None
        self._limited_decisions: dict[str, Array] = {}
        self._over_limits: Array | None = None
        self._has_outcome: Array | None = None
        self._logged: LoggedRows | None = None  # Only where the model's decisions stand in for a log's.

    def add(self, rows: DecidedRows) -> None:
        used_up = np.empty(0)
        if self._reader.limits and rows.limit_cells:
            self._reader.limits.add(rows.limit_cells)
        if rows.has_outcome is not None:
            self._all_rows.add(replace(rows, matrix=used_up, limit_cells=None))
            rows = rows.take(rows.has_outcome)
        self._sizes.append(len(rows.recorded))
        self._has_weight |= bool(rows.recorded.weight.any())
        self._largest_stake.add(rows.recorded, rows.lines, rows.origin.at)
        for name, sample in self._fingerprints.items():
            sample.add(rows.fingerprints[name])
        if self._features:
            self._features.add(rows.matrix)
        if self._population:
            self._population.add(rows.matrix)
        # Without groups, the fingerprints may have to stand in for them.
        fingerprints = {} if self._reader.groups else {"model": rows.fingerprints["model"]}
        self._store.add(replace(rows, matrix=used_up, lines=used_up, limit_cells=None, fingerprints=fingerprints))

    def settle(self) -> None:
        """Work out all that depends on every row."""
        if not self._has_weight:
            why = ", as every weight is 0" if sum(self._sizes) else ""
            raise DataError(f"{self._name}: there are no rows to evaluate{why}.")
        reader = self._reader
        self._has_copies = not reader.groups and bool(
            find_copying(self._fingerprints["model"], reader.variety.value or 0.0)
        )
        if reader.groups and not self._model.settings.group:
            hashes = self._store.joined(lambda rows: rows.group)
            assert hashes is not None
            self._id_groups = groups_of_id(hashes)
        if self._features:
            self._estimate_gains(self._features.finish(self._model.features))
        if self._population:
            self._weight, self.resemblance = self._population.reweight(self._weights(), self._log)
        if reader.limits:
            self._apply_limits(reader.limits)
        if reader.log is None and reader.policy_set.knows_all_outcomes and reader.may_be_one_sided:
            self._check_both_sides_show()
        elif reader.log and reader.log.columns is None:
            self._take_decisions_from_model(reader.log.observed)
        if self._has_copies:
            self._log.note(
                "Some rows are copies of others. The totals count them all, and the intervals count them once."
            )

    def _check_both_sides_show(self) -> None:
        """Stop if the outcomes seem to have been hidden by the model's own decisions."""
        bands = [action.training.outcome_bands for action in self._model.actions]
        if None in bands:
            return
        rows, events, expected = np.zeros((3, 2))  # Each has the skipped side, and then the acted one.
        stored = self._store.each(lambda rows: rows.choice)
        for counted_rows, choice in zip(self._counted_rows(), stored, strict=True):
            side = counted_rows.decisions["model"].any(axis=0).astype(np.intp)
            rates = [each.event_rate_at(gain) for each, gain in zip(bands, choice.expected_gain, strict=True) if each]
            rows += np.bincount(side, None, 2)
            events += np.bincount(side, counted_rows.outcomes.event.any(axis=0), 2)
            expected += np.bincount(side, np.max(rates, axis=0), 2)
        for seen, name in enumerate(("skipped", "acted")):
            hidden = 1 - seen
            ratio = events[seen] / (expected[seen] or 1)
            lacks_events = not events[hidden] and expected[hidden] * min(ratio, 1) >= _MANY
            # A holdout leaves some events on the hidden side, and a model that has gone wrong is wrong on both.
            lacks_events |= abs(ratio - 1) < _FAR and events[hidden] + _MANY < _FAR * expected[hidden]
            lacks_rows = not rows[hidden] and self._reader.dropped_rows >= _MANY and _takes_both(self._model)
            if lacks_events or lacks_rows:
                raise DataError(
                    f"{self._name}: the events all but end with the rows that the model has {SIDE_WORDS[name]}, as if "
                    "its decisions had hidden the other outcomes. If they did, evaluate the file that predict wrote, "
                    f"or give {mention('--observed', name)}. If not, give {mention('--observed', 'both')}."
                )

    def _take_decisions_from_model(self, observed: Observed) -> None:
        """Take the model's decisions for those that were carried out, unless blank outcomes have shown them."""
        as_read, event = self._store.joined(lambda rows: (rows.recorded.logged, rows.recorded.event))
        assert as_read
        if not as_read.is_seen.all():
            return
        acted = self._decisions("model")
        self._logged = LoggedRows.of_sides(observed, np.asarray(acted.any(axis=0)), as_read.action)
        has_event = event.any(axis=0)
        if (stray := int(np.sum(has_event & ~self._logged.is_seen))) > _MOST_STRAY_EVENTS * has_event.sum():
            raise DataError(
                f"{mention('--observed', observed)}: {counted(stray, 'row')} of {self._name} show an event though the "
                f"model has not {SIDE_WORDS[observed]} them, so its decisions are not those that were carried out. "
                f"Name the column that has those in {mention('--treatment')}."
            )

    def _estimate_gains(self, features: FeatureStore) -> None:
        """Learn an experiment's forecasts from these rows alone."""
        seen, prices, time, group = self._store.joined(lambda rows: (rows.recorded, rows.prices, rows.time, rows.group))
        assert isinstance(seen, Observations)
        group = group if self._id_groups is None else self._id_groups
        experiment = Experiment(
            name=self._name,
            action_set=self._reader.action_set,
            store=features,
            seen=seen,
            prices=prices,
            time=time,
            group=group,
        )
        rules = FoldRules()
        if group is not None:
            rules = FoldRules(np.unique(group, return_inverse=True)[1])
        elif self._has_copies:
            rules = FoldRules(self._store.joined(lambda rows: rows.fingerprints["model"]), groups_are_copies=True)
        settings = self._model.settings.replace(time=self._reader.periods and self._reader.periods.column)
        gains, self._design, _ = estimate_gains(experiment, settings, rules, SharedWork(), self._log)
        self._estimated = gains.outcomes

    def _apply_limits(self, limits: LimitReader) -> None:
        """Hold every policy to the limits. One that cannot rank its rows keeps a random share of them."""
        reader, weight = self._reader, self._weights()
        spend = join_rows(
            np.broadcast_to(0.0, each.gain.shape) if each.spend is None else each.spend for each in self._outcomes()
        )
        if reader.keeps_dropped_rows:  # What such a row would cost can only be expected.
            self._has_outcome, weight, expected = self._all_rows.joined(
                lambda rows: (rows.has_outcome, rows.recorded.weight, rows.candidates["model"].spend)
            )
            known_spend, spend = spend, np.zeros((len(spend), len(weight))) if expected is None else np.array(expected)
            spend[:, self._has_outcome] = known_spend
        self._allocation = allocation = limits.allocation(self._log, weight)

        def random_share(acted: Array) -> Array:
            return np.asarray(
                acted * np.array(list(map(allocation.affordable_share, acted, spend)))[:, allocation.part]
            )

        rules = self._all_rows.joined(lambda rows: {name: rows.decisions[name] for name in reader.policy_set.rules})
        shares = {name: self._within_limits(name, allocation) for name in reader.models}
        shares |= {name: random_share(acted) for name, acted in (rules | {RANDOM: np.ones(spend.shape, bool)}).items()}
        self._over_limits = shares[RANDOM].min(axis=1) < 1
        self._limited_decisions = {name: self._with_outcome(each) for name, each in shares.items()}

    def _with_outcome(self, values: Array) -> Array:
        """Drop the rows that only took their share of the limits."""
        return values if self._has_outcome is None else take_rows(values, self._has_outcome)

    def _within_limits(self, model: str, allocation: Allocation) -> Array:
        """Decide all rows within the limits. A policy that only selects gets them in full for each action."""
        candidates = self._all_rows.joined(lambda rows: rows.candidates[model])
        if not self._reader.policy_set.only_selects(model):
            return allocation.acted_shares(candidates)
        return np.vstack(
            [allocation.acted_shares(candidates.of_one(action)) for action in range(len(candidates.score))]
        )

    def _weights(self) -> Array:
        return self._store.joined(lambda rows: rows.recorded.weight) if self._weight is None else self._weight

    def _decisions(self, policy: str) -> Array:
        if policy in self._limited_decisions:
            return self._limited_decisions[policy]
        return self._store.joined(lambda rows: rows.decisions[policy])

    def _outcomes(self) -> Iterator[Outcomes]:
        """Go through each batch's gains, with their final weights."""
        spans = row_spans(self._sizes)
        batches: Iterator[Recorded] = self._store.each(lambda rows: rows.recorded)
        if estimated := self._estimated:
            batches = (estimated.take(np.arange(span.start, span.stop)) for span in spans)
        is_one_sided = self._reader.policy_set.is_one_sided
        predicted = self._store.each(lambda rows: (rows.choice.expected_gain, rows.prices) if is_one_sided else None)
        for span, outcomes, prediction in zip(spans, batches, predicted, strict=True):
            assert isinstance(outcomes, Outcomes)
            if prediction:
                logged = self._logged.take(span) if self._logged else outcomes.logged
                outcomes = with_unseen_estimated(replace(outcomes, logged=logged), *prediction)
            yield outcomes if self._weight is None else replace(outcomes, weight=self._weight[span])

    def _counted_rows(self) -> Iterator[CountedRows]:
        """Go through the batches with their final outcomes and decisions. Copies of a row count as one group."""
        stored = self._store.each(
            lambda rows: (
                rows.decisions,
                rows.forecasts,
                rows.fingerprints["model"] if self._has_copies else rows.group,
            )
        )
        batches = zip(row_spans(self._sizes), self._outcomes(), stored, strict=True)
        for span, outcomes, (decisions, forecasts, group) in batches:
            limited = {name: shares[:, span] for name, shares in self._limited_decisions.items()}
            yield CountedRows(
                outcomes,
                decisions | limited,
                forecasts and forecasts.as_seen(outcomes),
                group if self._id_groups is None else self._id_groups[span],
            )

    def assess(self, truth: TruthMeter | None) -> tuple[Assessment, Ranking | None]:
        """Add up what each policy earns, and how well the probabilities rank. A `truth` is filled on the way."""
        reader = self._reader
        assessor, ranking = Assessor(self._model, reader.policy_set, reader.policy), RankingMeter()
        stored = self._store.each(lambda rows: (rows.choice, rows.truth))
        for rows, (choice, true_values) in zip(self._counted_rows(), stored, strict=True):
            assessor.add(choice, rows.outcomes, rows.decisions, rows.group)
            if rows.forecasts:
                ranking.add(rows.forecasts, rows.outcomes.weight)
            if truth and reader.truth and true_values:
                reader.truth.compare(true_values, rows.outcomes)
                truth.add(true_values.gain, true_values.stake, rows.outcomes.weight, choice, rows.decisions["model"])
        if reader.truth:
            reader.truth.check()
        return assessor.result(self._design, over_limits=self._over_limits), ranking.result()

    def scenarios(self) -> list[ScenarioFigures]:
        """Work out what the model earns at each of the costs that --vary asks for."""
        if not self._reader.scenarios:
            return []
        weight, acted_today = self._weights(), self._decisions("model")
        is_unknown = (
            join_rows(each.is_unknown for each in self._outcomes() if each.is_unknown is not None)
            if self._reader.log
            else False
        )

        def figures(index: int, values: dict[str, float]) -> ScenarioFigures:
            candidates = self._all_rows.joined(lambda rows: rows.scenarios[index][0])
            acted = self._allocation.acted_shares(candidates) if self._allocation else candidates.choice.decisions
            acted = self._with_outcome(acted)
            prices = self._store.each(lambda rows: (rows.prices, rows.scenarios[index][1]))
            weighted_gain = weight * join_rows(map(_gains_at, prices, self._outcomes()))
            profit, kept_profit = (
                math.nan if (shares * is_unknown * weight).any() else float((shares * weighted_gain).sum())
                for shares in (acted, acted_today)
            )
            return ScenarioFigures(values, float(acted.sum(axis=0) @ weight), profit, kept_profit)

        return [figures(index, scenario.values) for index, scenario in enumerate(self._reader.scenarios)]

    def segments(self, whole: RegretTable) -> Segments | None:
        """Add up the figures for each segment of --by, if that was given."""
        if (reader := self._reader.segments) is None:
            return None

        def keys(rows: DecidedRows) -> SegmentKeys:
            assert rows.segment
            return rows.segment

        levels = reader.levels()
        bands = reader.bands(self._store.joined(lambda rows: keys(rows).quantity)) if reader.has_bands else None
        return Segments(
            reader.text,
            self._count_by(lambda rows: keys(rows).level, levels, whole) if levels else [],
            self._count_by(lambda rows: keys(rows).quantity, bands, whole) if bands else [],
        )

    def periods(self, whole: RegretTable) -> tuple[Period | None, list[Segment]]:
        """Return the span of the --time column, and the figures for each period of it."""
        if (reader := self._reader.periods) is None:
            return None, []

        def time_of(rows: DecidedRows) -> Array:
            assert rows.period is not None
            return rows.period

        times, are_dates = self._store.joined(time_of), reader.quantities.kind == "date"
        known = times[~np.isnan(times)]
        if lacking := len(times) - len(known):
            self._log.note(
                f"On {counted(lacking, 'row')}, {quoted(reader.column)} gives no period: it is blank or unclear."
            )
        if not len(known):
            return None, []
        span = Period.of(new_feature(reader.column, "date" if are_dates else "number"), known)
        return span, self._count_by(time_of, by_period(times, are_dates, are_cutoffs=bool(self._model.horizon)), whole)

    def _count_by(
        self, key_of: Callable[[DecidedRows], Array], segmentation: Segmentation, whole: RegretTable
    ) -> list[Segment]:
        counted_rows, log = self._counted_rows(), self._reader.log
        if log and log.columns and log.columns.propensity:
            logged, keys = self._store.joined(lambda rows: (rows.recorded.logged, key_of(rows)))
            assert logged
            is_rare = in_rare_draws(logged, segmentation.of(keys))
            counted_rows = map(CountedRows.with_unknown, counted_rows, split_rows(is_rare, self._sizes))
        batches = zip(counted_rows, self._store.each(key_of), strict=True)
        return count_segments(batches, segmentation, whole, self._model.settings.seed)

    def warnings(self) -> list[str]:
        """List what may make the figures misleading: rows that a model was trained on, or one huge stake."""
        of_training = map(self._training_rows_warning, self._reader.models)
        return list(filter(None, [*of_training, self._largest_stake.warning()]))

    def trained_share(self, model: str) -> float:
        """Estimate the share of the rows that a model was trained on."""
        seen = self._reader.models[model].seen_rows
        return seen.share_of(self._fingerprints[model]) if seen else 0.0

    def _training_rows_warning(self, name: str) -> str | None:
        if not (share := self.trained_share(name)):
            return None
        which = "These are" if share > 0.95 else f"About {share:.0%} of these are"
        return (
            f"{which} rows that {'the model' if name == 'model' else name} was trained on, so its figures flatter it. "
            "Evaluate on rows that it has not seen."
        )


def _gains_at(prices: tuple[Sequence[Prices], Sequence[Prices]], outcomes: Outcomes) -> Array:
    """Work out each action's realised gains where its prices move from the first to the second."""
    by_action = zip(*prices, outcomes.event, strict=True)
    return np.asarray(outcomes.gain + [change_in_gain(*each, outcomes.idle_event) for each in by_action])


def _takes_both(model: FittedModel) -> bool:
    """Tell whether the model acted on many rows in training and skipped many, as bands on each side of 0 show."""
    edges = np.concatenate([bands.edges for action in model.actions if (bands := action.training.outcome_bands)])
    return bool(edges.min() < 0 < edges.max())
