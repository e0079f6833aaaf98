"""`fit --score`: a model of one column, such as a bought score, which is calibrated and never turns."""

import numpy as np

from edcli.arrays import fixed_sample, weighted_mean
from edcli.data.examples import Examples
from edcli.errors import UsageError
from edcli.features.bands import number_text
from edcli.log import Log
from edcli.models.base import Settings
from edcli.options import FitOptions
from edcli.text import mention, quoted
from edcli.training.read import TrainingSet

_SAMPLE_ROWS = 200_000
# A code is looked for among more than a few values, and has to be on at least so many rows.
_FEW_VALUES, _LEAST_CODED_ROWS, _LEAST_CODED_SHARE = 10, 5, 0.005
# It lies further from the others than they span, or else by this share of that and so many times their widest gap.
_FAR_SHARE, _FAR_GAPS = 0.2, 3


def check_score_flags(options: FitOptions) -> None:
    """Refuse the options that would choose other columns, or a method that does not see each row's costs."""
    if options.score is None:
        return
    conflicting = {
        mention("--features"): options.features,
        mention("--increasing"): options.increasing,
        mention("--decreasing"): options.decreasing,
        mention("--loss"): options.loss,
        mention("--method", "surrogate"): options.method == "surrogate",
    }
    if flag := next((flag for flag, is_given in conflicting.items() if is_given), None):
        raise UsageError(
            f"{mention('--score')} makes the model of that column alone, and calibrates it, so it takes no {flag}."
        )


def settings_for_score(settings: Settings, score: str, training: TrainingSet) -> Settings:
    """Name the score as the table does, and refuse one that has no order, or a code among its values."""
    if not all(feature.is_ordered for feature in training.store.features):
        raise UsageError(
            f"{mention('--score', quoted(score))}: it holds categories, and not numbers. For grades, use "
            f"{mention('--features', quoted(score))}."
        )
    values = training.store.take(fixed_sample(len(training.store), _SAMPLE_ROWS)).matrix()[0]
    distinct, rows = np.unique(values[~np.isnan(values)], return_counts=True)
    for end, others in ((0, distinct[1:]), (-1, distinct[:-1])) if len(distinct) > _FEW_VALUES else ():
        span, widest_gap = np.ptp(others), np.diff(others).max()
        is_far = np.abs(others - distinct[end]).min() > min(span, max(_FAR_SHARE * span, _FAR_GAPS * widest_gap))
        if is_far and rows[end] >= max(_LEAST_CODED_ROWS, _LEAST_CODED_SHARE * len(values)):
            code = number_text(training.store.features[0].original_units(float(distinct[end])))
            # --missing holds for every column, and so would blank labels of 0 and 1 too.
            flag = (
                "" if code in ("0", "1", "-1") else f", or give {mention('--missing', code)} if no other column has it"
            )
            raise UsageError(
                f"{mention('--score', quoted(score))}: many rows have {code}, far from every other value, as a code "
                f"for no score would be. Leave those cells blank, here and in the files that you score{flag}. "
                "Such rows then get a chance of their own."
            )
    # Until its direction is known, this keeps the parts of a date out.
    return settings.replace(score=score, increasing=(score,))


def with_direction(settings: Settings, examples: Examples, log: Log) -> Settings:
    """Find which way the score runs, by the mean rank of the rows with the event or, failing that, with the gains."""
    assert settings.score
    sample = examples.with_weight().sample(_SAMPLE_ROWS)
    values = sample.store.matrix()[0]
    is_known = ~np.isnan(values)
    outcome = sample.gain if sample.effects else sample.event
    outcome, weight, in_order = outcome[is_known], sample.informative_weight[is_known], np.sort(values[is_known])
    rank = in_order.searchsorted(values[is_known], "left") + in_order.searchsorted(values[is_known], "right")
    rises = not weight.any() or (weight * (outcome - weighted_mean(outcome, weight))) @ rank >= 0
    what = "gain of acting" if sample.effects else "chance of the event"
    log.note(f"A higher {quoted(settings.score)} means a {'higher' if rises else 'lower'} {what}.")
    return settings if rises else settings.replace(increasing=(), decreasing=(settings.score,))
