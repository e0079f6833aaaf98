"""Telling rows that were copied, as in oversampling, from rows that are alike by chance."""

import math

import numpy as np

from edcli.dataset.fingerprints import FingerprintSample, feature_part, is_gaining

# With no more kinds of row than this, twins are in the nature of the data.
_FEW_KINDS = 30
_LEAST_COPIED_ROWS = 3
_LEAST_AGREEING_SHARE = 0.8
# On a side that holds more of the rows, twins agree by chance too often to tell.
_LARGEST_SIDE = 0.6
_BY_CHANCE = 1e-3


def has_copies(sample: FingerprintSample) -> bool:
    """Twins are rows with the same features. By chance their gains often differ, and as copies they never do."""
    distinct, repeats = np.unique(sample.in_order(), return_counts=True)
    _, kind, gains_of_kind = np.unique(feature_part(distinct), return_inverse=True, return_counts=True)
    if len(gains_of_kind) <= _FEW_KINDS:
        return False
    twins_disagree = gains_of_kind[kind] > 1
    twins_agree = (repeats > 1) & ~twins_disagree
    for on_side in (is_gaining(distinct), ~is_gaining(distinct)):
        agreeing, disagreeing = int((twins_agree & on_side).sum()), int((twins_disagree & on_side).sum())
        if _is_beyond_chance(agreeing, agreeing + disagreeing, float(on_side.mean())):
            return True
    return False


def _is_beyond_chance(agreeing: int, with_twins: int, side_share: float) -> bool:
    if agreeing < max(_LEAST_COPIED_ROWS, _LEAST_AGREEING_SHARE * with_twins) or side_share > _LARGEST_SIDE:
        return False
    log_choices = math.lgamma(with_twins + 1) - math.lgamma(agreeing + 1) - math.lgamma(with_twins - agreeing + 1)
    return log_choices + agreeing * math.log(side_share) < math.log(_BY_CHANCE)
