"""The finest bins that a scorecard may join, and the best way to join those of one column."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli.dataset.bands import roundest_number, spans_to_cut
from edcli.dataset.calendar import roundest_day
from edcli.dataset.features import FIRST_LEVEL, Feature, category_codes
from edcli.numerics.arrays import Array
from edcli.numerics.isotonic import rising_pools
from edcli.numerics.weighted import tally, weighted_median
from edcli.scoring.card import Bins, LevelBins, NumberBins

_MOST_BINS = 8  # For each column, beside that for gaps.
# A cut is tried between each two of these quantiles. Risk often lies in the tails, so they are closer there.
_TAIL_SHARES = np.array([0.002, 0.007, 0.015])
_SHARES = np.concatenate([_TAIL_SHARES, np.linspace(0.03, 0.97, 40), 1 - _TAIL_SHARES[::-1]])
_MOST_LEVELS = 100


@dataclass(frozen=True, eq=False)
class FineBins:
    bins: Bins
    usual_bin: int  # That of the median, or of the rare levels. Gaps count as in it, unless they get their own points.
    direction: int

    def joined(self, group: Array) -> Bins:
        """`group` has the new bin of each fine one."""
        bins = self.bins
        if isinstance(bins, NumberBins):
            return NumberBins(bins.feature, bins.cuts[np.diff(group) != 0], bins.offset)
        members = [np.flatnonzero(group == number) for number in range(group.max() + 1)]
        codes = tuple(np.sort(np.concatenate([bins.codes[each] for each in fine])) for fine in members)
        return LevelBins(bins.feature, codes, int(group[bins.bin_of_others]))


def fine_bins(
    place: int, feature: Feature, values: Array, copies: Array, least_rows: float, direction: int
) -> FineBins:
    if feature.kind == "category":
        mass = np.bincount(category_codes(values), copies, feature.code_count)
        mass[:FIRST_LEVEL] = 0
        commonest = np.argsort(-mass, kind="stable")[:_MOST_LEVELS]
        common = np.sort(commonest[mass[commonest] >= least_rows])
        return FineBins(LevelBins(place, (np.empty(0, np.int64), *common[:, None]), bin_of_others=0), 0, 0)
    is_present = ~np.isnan(values)
    distinct, mass = tally(values[is_present], copies[is_present])
    roundest = roundest_day if feature.kind == "date" else roundest_number
    cuts = np.array(
        [
            roundest(feature.own_units(distinct[low]), feature.own_units(distinct[high]))
            for low, high in spans_to_cut(distinct, mass, _SHARES)
        ]
    )
    _, differing = np.unique(NumberBins(place, cuts, feature.offset).matrix_cuts, return_index=True)
    bins = NumberBins(place, cuts[differing], feature.offset)
    return FineBins(bins, int(bins.matrix_cuts.searchsorted(weighted_median(values, copies), "right")), direction)


class BinSums(NamedTuple):
    """For some bins in order. Under Newton's model of the loss, a bin's best value is its pull over its curvature."""

    pull: Array
    curvature: Array
    rows: Array


class Joining(NamedTuple):
    group: Array  # The new bin of each.
    gain: float  # In twice the loss, after the fees.


def best_joining(sums: BinSums, direction: int, fee: float, damping: float, least_rows: float) -> Joining:
    """Into runs of neighbours, by dynamic programming. Each cut has to gain its `fee`."""
    edges = _monotone_edges(sums, direction) if direction else np.arange(len(sums.rows) + 1)
    so_far = (np.append(0, each.cumsum())[edges] for each in sums)
    # Each is indexed by [start, end] of a run.
    pull, curvature, rows = (each - each[:, None] for each in so_far)
    is_allowed = rows >= least_rows
    is_allowed[0, -1] = True
    run_gain = np.where(is_allowed, pull**2 / (np.abs(curvature) + damping), -np.inf)
    gain_up_to, last_starts, totals = run_gain[0], [], [run_gain[0, -1]]
    for _ in range(_MOST_BINS - 1):
        with_one_more = gain_up_to[:, None] + run_gain - fee
        gain_up_to = with_one_more.max(axis=0)
        last_starts.append(with_one_more.argmax(axis=0))
        totals.append(gain_up_to[-1])
    is_start, end = np.zeros(len(sums.rows), int), len(edges) - 1
    for starts in reversed(last_starts[: int(np.argmax(totals))]):
        end = starts[end]
        is_start[edges[end]] = 1
    return Joining(is_start.cumsum(), float(max(totals) - totals[0]))


def _monotone_edges(sums: BinSums, direction: int) -> Array:
    """Between the pools of an isotonic regression. Any runs of those pools are in order too."""
    curvature = np.maximum(sums.curvature, 1e-12)
    starts, _ = rising_pools(direction * sums.pull / curvature, curvature)
    return np.append(starts, len(curvature))
