"""Finding a date that is the time of the decision, where no --time was given.

The rows of a period share its luck. Random folds would let a model learn that, and then claim to have foreseen it.
"""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edcli.arrays import Array, pool_adjacent_violators, subsample
from edcli.data.examples import Examples
from edcli.errors import DataError, UsageError
from edcli.features.kinds import Feature, category_codes
from edcli.log import Log
from edcli.models.base import Settings
from edcli.text import mention, quoted
from edcli.training.date_parts import with_useful_date_parts
from edcli.training.folds import make_folds
from edcli.training.read import TrainingSet

# A date with such a word in its name describes its row, whatever the shape of its effect.
_DESCRIBING_NAME = re.compile(
    r"(?i:birth)|(^|[\W_]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:born|dob|last|first|prev|since|join|sign.?up|regist|enrol|hire|founded|built|expir)"
)
_MOST_MISSING_SHARE = 0.05
_SAMPLE_ROWS = 20_000
_PERIOD_COUNTS = (8, 32, 128)
_LEAST_ROWS_IN_PERIOD = 10
_LONGEST_MEAN_STEP = 25  # In days.
_MOST_SLOPES = 20
_BACKFITTING_PASSES = 4
# The periods have luck of their own if they differ by so many standard errors, and by this share of the variance.
_STANDARD_ERRORS, _LEAST_EXPLAINED_SHARE = 3.5, 0.002
_STANDARD_ERRORS_OF_SLOPE = 6  # More, since many are tested.


def with_decision_time(training: TrainingSet, group: Array | None, settings: Settings, log: Log) -> TrainingSet | None:
    """Validate forward by a date whose periods have luck of their own, or return None if there is no such date."""
    if training.time is not None or training.action_set.treatment or not settings.cv:
        return None
    for index, feature in enumerate(training.store.features):
        if not feature.moves_with_time or _DESCRIBING_NAME.search(feature.name):
            continue
        days = training.store.select([index]).matrix()[0].astype(np.float64)
        if np.isnan(days).mean() > _MOST_MISSING_SHARE or not _has_lucky_periods(
            training.examples_as_recorded[0], group, feature, days
        ):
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
    return None


def _check_can_go_forward(training: TrainingSet, settings: Settings, name: str) -> None:
    try:
        make_folds(training.examples_as_recorded[0].gain, settings.cv, settings.seed, training.fold_rules)
    except DataError:
        raise UsageError(
            f"Column {quoted(name)} is the time of the decision, but these rows allow no validation forward by it. "
            f"Leave it out with {mention('--ignore', quoted(name))}."
        ) from None


def _has_lucky_periods(examples: Examples, group: Array | None, date: Feature, days: Array) -> bool:
    """Tell whether the outcome, or what a number does to it, goes up and down with a date beyond trend and season."""
    rows = subsample(_SAMPLE_ROWS, np.flatnonzero(~np.isnan(days) & (examples.weight > 0)))
    if group is not None:  # A group's rows on one day are alike anyway, so one stands for them.
        rows = np.sort(rows[np.unique([group[rows], days[rows]], axis=1, return_index=True)[1]])
    sample, days = examples.take(rows), days[rows]
    span = float(np.ptp(days)) if len(days) else 0.0
    # Months that are written as their first days have no weekdays.
    parts = date.parts() if len(np.unique(days)) * _LONGEST_MEAN_STEP > span else date.parts()[:1]
    seasons = [category_codes(part.codes_of(days)) for part in parts if part.repeats_within(span)]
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
