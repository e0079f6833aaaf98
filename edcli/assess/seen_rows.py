"""Knowing the training rows again, from a few of their fingerprints."""

import math
from dataclasses import dataclass

import numpy as np

from edcli.assess.copies import Copying
from edcli.dataset.fingerprints import FingerprintSample
from edcli.numerics.arrays import Array

_KEPT = 512
_LEAST_MATCHES = 3
# The share of rows that match must pass the share by chance by this much, and by so many standard errors.
_LEAST_EXCESS = 0.1
_STANDARD_ERRORS = 3


@dataclass(frozen=True, eq=False)
class SeenRows:
    fingerprints: Array  # Every distinct one below `limit`, in order.
    limit: int
    total: int  # As in FingerprintSample.
    chance_share: float  # That of fresh rows which would match a training row.

    def share_of(self, sample: FingerprintSample) -> float:
        """Roughly the share of some rows that the model was trained on, or 0 if chance could explain the matches."""
        if sample.total == self.total:
            return 1.0
        distinct = np.unique(sample.in_order())
        tried = distinct[distinct < self.limit]
        matches = int(np.isin(tried, self.fingerprints).sum())
        by_chance = self.chance_share * len(tried)
        standard_error = math.sqrt(by_chance * (1 - self.chance_share))
        least_excess = max(_LEAST_MATCHES, _LEAST_EXCESS * len(tried), _STANDARD_ERRORS * standard_error)
        return matches / len(tried) if matches - by_chance >= least_excess else 0.0


def remember_rows(sample: FingerprintSample, copying: Copying) -> SeenRows:
    distinct, repeats = np.unique(sample.in_order(), return_counts=True)
    # A fresh row matches as often as a training row matches one of the others that are not its copies.
    originals = copying.originals_among(distinct, repeats)
    chance_share = float(originals[originals > 1].sum() / originals.sum()) if len(originals) else 1.0
    limit = int(distinct[_KEPT]) if len(distinct) > _KEPT else sample.limit
    return SeenRows(distinct[:_KEPT], limit, sample.total, chance_share)
