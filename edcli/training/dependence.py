"""Training rows that are not independent, and the rules by which the folds and the intervals allow for that.

Rows belong together if they are copies of one row, or share a group or an ID. They also share the luck of their time,
which random folds would let a model learn and then claim to have foreseen.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edcli import parallel
from edcli.arrays import Array, pool_adjacent_violators, split_rows, subsample
from edcli.data.duplicates import FingerprintSample, SeenRows, find_copying, fingerprints, log_variety, remember_rows
from edcli.data.outcomes import Recorded
from edcli.errors import DataError, UsageError
from edcli.features.kinds import Feature, category_codes
from edcli.features.store import FeatureStore
from edcli.log import Log
from edcli.models.base import Settings
from edcli.text import counted, mention, quoted
from edcli.training.date_parts import with_useful_date_parts
from edcli.training.folds import FoldRules, make_folds
from edcli.training.read import TrainingSet

# A date with such a name describes its row, whatever the shape of its effect.
_DESCRIBING_NAME = re.compile(
    r"birth|born|(^|[\W_])dob|last|first|prev|since|join|sign.?up|regist|enrol|hire|founded|built|expir", re.IGNORECASE
)
_MOST_MISSING_SHARE = 0.05
_SAMPLE_ROWS = 20_000
_PERIOD_COUNTS = (8, 32, 128)
_LEAST_ROWS_IN_PERIOD = 10
_MOST_SLOPES = 20
_BACKFITTING_PASSES = 4
# The periods have luck of their own if they differ by so many standard errors, and by this share of the variance.
_STANDARD_ERRORS, _LEAST_EXPLAINED_SHARE = 3.5, 0.002
_STANDARD_ERRORS_OF_SLOPE = 6  # More, since many are tested.


@dataclass(frozen=True, eq=False)
class Duplicates:
    """Which training rows belong together: those of one group, and the copies of one row."""

    fold_rules: FoldRules
    group: Array | None  # The rows of each count as one in the intervals.
    seen_rows: SeenRows

    def group_of(self, rows: Array) -> Array | None:
        return None if self.group is None else self.group[rows]


def find_duplicates(training: TrainingSet, log: Log) -> Duplicates:
    """Look for copied rows, and make the rules that keep them, and any groups, within one fold."""
    examples, sample = training.examples_as_recorded[0], FingerprintSample()
    fingerprint = _fingerprints(examples.store, training.recorded)
    if training.distributed:
        columns, renumber_arms = training.feature_indices, training.renumber_arms
        sample = training.distributed.fingerprints(
            lambda shard: _fingerprints(shard.store.select(columns), renumber_arms(shard.rows.recorded))
        )
    else:
        sample.add(fingerprint)
    copying = find_copying(sample, log_variety(examples.store.parts[0]()))
    seen_rows = remember_rows(sample, copying)
    if not copying:
        return Duplicates(training.fold_rules, training.group, seen_rows)
    original = copying.original_of(fingerprint)
    rows, copies = training.row_count, len(examples) - int(original.max()) - 1
    if training.distributed:  # A sample of rows lacks most of their copies, but a sample of fingerprints has all.
        distinct, repeats = np.unique(sample.sorted(), return_counts=True)
        copies = round(rows * (1 - copying.originals_among(distinct, repeats).sum() / repeats.sum()))
    log.note(
        f"{'About ' if training.distributed else ''}{counted(copies, 'row')} of the {rows:,} are copies of others. "
        "Copies stay in one fold, and count once in the intervals. The totals count them all: if the file is "
        "oversampled, fit on the rows as they were, since the costs already weigh them."
    )
    rules = FoldRules(original, training.time, groups_are_copies=True)
    group = original
    if training.group is not None:
        joined = _joined_by_copies(training.group, original)
        if np.bincount(joined).max() > max(np.bincount(training.group).max(), len(joined) / 2):
            log.warn(
                f"Copies of one row lie in many groups of {quoted(training.group_column or '')}, so the folds keep "
                "the copies whole but not the groups."
            )
        else:
            group = joined
            rules = rules if training.fold_rules.group is None else FoldRules(joined, training.time)
    return Duplicates(rules, group, seen_rows)


def _fingerprints(store: FeatureStore, recorded: Recorded) -> Array:
    signatures = split_rows(recorded.signature, store.sizes)
    return np.concatenate(
        parallel.each(lambda job: fingerprints(job[0](), job[1]), list(zip(store.parts, signatures, strict=True)))
    )


def _joined_by_copies(group: Array, original: Array) -> Array:
    """Number the groups anew, so that those which share a copied row become one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    group_of_original = np.empty(original.max() + 1, group.dtype)
    group_of_original[original] = group
    groups = int(group.max()) + 1
    links = coo_array((np.ones(len(group), bool), (group, group_of_original[original])), (groups, groups))
    return np.asarray(connected_components(links, directed=False)[1][group])


# A date that is the time of the decision.


def with_decision_time(training: TrainingSet, settings: Settings, log: Log) -> TrainingSet:
    """Validate forward by a date whose periods have luck of their own, if there is one and no --time was given."""
    if training.time is not None or training.action_set.treatment or not settings.cv:
        return training
    for index, feature in enumerate(training.store.features):
        if not feature.moves_with_time or _DESCRIBING_NAME.search(feature.name):
            continue
        days = training.store.select([index]).matrix()[0].astype(np.float64)
        if np.isnan(days).mean() > _MOST_MISSING_SHARE or not _has_lucky_periods(training, feature, days):
            continue
        # A row with no date is only trained on.
        dated = replace(training, time=np.nan_to_num(days, nan=np.nanmin(days)), time_column=feature)
        _check_can_go_forward(dated, settings, feature.name)
        log.note(
            f"The outcome moves with {quoted(feature.name)} in ways that no one could foresee, so that is taken for "
            f"the time of the decision, and validation goes forward by it, as with {mention('--time')}."
        )
        has_parts = any(
            each.date_part and each.name == feature.name
            for each in with_useful_date_parts(dated, settings, dated.fold_rules).store.features
        )
        is_needed = feature.name in (*training.flags.features, *training.known_columns, *settings.monotone.flags)
        if has_parts or is_needed or len(training.store.features) == 1:
            return dated
        return dated.without([feature.name], "the time of the decision")
    return training


def _check_can_go_forward(training: TrainingSet, settings: Settings, name: str) -> None:
    try:
        make_folds(training.examples_as_recorded[0].gain, settings.cv, settings.seed, training.fold_rules)
    except DataError:
        raise UsageError(
            f"Column {quoted(name)} is the time of the decision, but these rows allow no validation forward by it. "
            f"Leave it out with {mention('--ignore', quoted(name))}."
        ) from None


def _has_lucky_periods(training: TrainingSet, date: Feature, days: Array) -> bool:
    """Tell whether the outcome, or what a number does to it, goes up and down with a date beyond trend and season."""
    examples = training.examples_as_recorded[0]
    rows = subsample(_SAMPLE_ROWS, np.flatnonzero(~np.isnan(days) & (examples.weight > 0)))
    if training.group is not None:  # A group's rows on one day are alike anyway, so one stands for them.
        rows = np.sort(rows[np.unique([training.group[rows], days[rows]], axis=1, return_index=True)[1]])
    sample, days = examples.take(rows), days[rows]
    span = float(np.ptp(days)) if len(days) else 0.0
    seasons = [category_codes(part.codes_of(days)) for part in date.parts() if part.repeats_within(span)]
    numbers = [index for index, each in enumerate(sample.features) if each.is_ordered and not each.moves_with_time]
    for count in (count for count in _PERIOD_COUNTS if len(days) >= count * _LEAST_ROWS_IN_PERIOD):
        edges = np.quantile(days, np.arange(1, count) / count, method="lower")
        period = np.unique(edges.searchsorted(days), return_inverse=True)[1]
        for outcome in (sample.event.astype(float), _without_tails(sample.gain)):
            if _varies_by_period(outcome, period, seasons, _STANDARD_ERRORS):
                return True
            if count < _PERIOD_COUNTS[-1] and numbers:
                for values in sample.store.select(numbers[:_MOST_SLOPES]).matrix():
                    if _varies_by_period(
                        _agreement(outcome, values, period), period, seasons, _STANDARD_ERRORS_OF_SLOPE
                    ):
                        return True
    return False


def _without_tails(values: Array) -> Array:
    return np.asarray(values.clip(*np.quantile(values, [0.02, 0.98])))


def _agreement(outcome: Array, values: Array, period: Array) -> Array:
    """Give 1 to a row whose number and outcome lie on one side of their means in its period, and -1 to the others."""
    filled = np.nan_to_num(values.astype(np.float64))
    return np.asarray(np.sign(outcome - _means_by(period, outcome)) * np.sign(filled - _means_by(period, filled)))


def _means_by(codes: Array, values: Array) -> Array:
    """Give each row the mean of the rows with its code."""
    return np.asarray((np.bincount(codes, values) / np.bincount(codes).clip(min=1))[codes])


def _varies_by_period(values: Array, period: Array, seasons: list[Array], standard_errors: float) -> bool:
    """Test the periods' means by chi-squared, once the seasons and the best-fitting trend have been taken out."""
    rows = np.bincount(period)

    def misfit(trend_of: Callable[[Array, Array], Array]) -> float:
        left, seasonal = values, np.zeros((len(seasons), len(values)))
        for _ in range(_BACKFITTING_PASSES):
            adjusted = values - seasonal.sum(axis=0)
            left = adjusted - trend_of(np.bincount(period, adjusted) / rows, rows)[period]
            for effect, codes in zip(seasonal, seasons, strict=True):
                effect += (change := _means_by(codes, left))
                left = left - change
        return float(np.square(_means_by(period, left)).sum() / (left.var() + 1e-9 * values.var() or 1))

    least = len(rows) + standard_errors * np.sqrt(2 * len(rows)) + _LEAST_EXPLAINED_SHARE * len(values)
    return all(misfit(trend_of) > least for trend_of in (_rising, lambda means, rows: -_rising(-means, rows), _curved))


def _rising(means: Array, rows: Array) -> Array:
    starts, pooled = pool_adjacent_violators(means, rows)
    return np.repeat(pooled, np.diff(starts, append=len(rows)))


def _curved(means: Array, rows: Array) -> Array:
    """Fit a parabola, as suits a date that stands for an age."""
    powers = np.vander(np.linspace(-1, 1, len(rows)), 3)
    return np.asarray(powers @ np.linalg.lstsq(powers * np.sqrt(rows)[:, None], means * np.sqrt(rows))[0])
