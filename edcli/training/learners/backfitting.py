"""Choosing a scorecard's bins jointly: each column in turn is binned again, on what the others leave unexplained."""

import numpy as np

from edcli.dataset.store import FeatureStore
from edcli.numerics.arrays import Array, at_most
from edcli.numerics.weighted import as_copies
from edcli.scoring.card import LevelBins
from edcli.training.learners.fine_bins import BinSums, FineBins, best_joining, fine_bins
from edcli.training.learners.learner import Task

_SAMPLE_ROWS, _SAMPLE_CELLS = 400_000, 40_000_000
# A bin has at least this share of the rows, and at least so many, or a tenth of a small file.
_LEAST_SHARE, _LEAST_ROWS = 0.005, 20
_MOST_PASSES = 6
# Newton's model of the loss holds only so far.
_LONGEST_MOVE = 1.5
# In units of what a cut gains by luck. Levels are put in order more warily than their bins are valued.
_DAMPING, _ORDERING_DAMPING = 2, 8


class BinnedColumn:
    """The arrays have an entry for each fine bin. Those that have one more have it for gaps."""

    def __init__(self, fine: FineBins, matrix: Array, copies: Array, least_gaps: float) -> None:
        self.fine, gap_bin = fine, fine.bins.count
        self.bin_of_row = fine.bins.of(matrix).astype(np.uint8)
        self.may_value_gaps = bool(copies[self.bin_of_row == gap_bin].sum() >= least_gaps)
        if not self.may_value_gaps:
            self.bin_of_row[self.bin_of_row == gap_bin] = fine.usual_bin
        self.rows = self.totals(copies)
        self.values = np.zeros(gap_bin + 1)
        self.group = np.zeros(gap_bin, int)
        self.values_gaps = False

    def totals(self, by_row: Array) -> Array:
        return np.bincount(self.bin_of_row, by_row, self.fine.bins.count + 1)


class Backfitting:
    def __init__(self, task: Task, directions: Array) -> None:
        rows = np.flatnonzero(task.sampling_weight)
        rows = at_most(min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(directions)), rows)
        self._target, self._copies = task.target.take(rows), as_copies(task.sampling_weight[rows])
        least_gaps = min(_LEAST_ROWS, self._copies.sum() / 10)
        self._least_rows = max(least_gaps, _LEAST_SHARE * self._copies.sum())
        self.columns = self._columns_of(task.store.take(rows), directions, least_gaps)
        self.best_constant, self._scores = 0.0, np.zeros(len(rows))
        for _ in range(2 * _MOST_PASSES):
            pull, curvature = self._pulls_and_curvatures()
            self.best_constant += float(np.clip(pull.sum() / curvature.sum(), -_LONGEST_MOVE, _LONGEST_MOVE))
            self._scores[:] = self.best_constant
        # What a cut on noise gains, on average.
        self._luck = max(float(pull @ (pull / self._copies) / curvature.sum()), 1e-9)
        self.damping = _DAMPING * self._luck

    def _columns_of(self, store: FeatureStore, directions: Array, least_gaps: float) -> list[BinnedColumn]:
        matrix, copies = store.matrix(), self._copies
        fine = [
            fine_bins(place, feature, matrix[place], copies, self._least_rows, int(directions[place]))
            for place, feature in enumerate(store.features)
        ]
        return [BinnedColumn(each, matrix, copies, least_gaps) for each in fine]

    def settle(self, fee: float) -> None:
        """Until the bins stay as they are. Each cut has to gain `fee` times what luck would."""
        for _ in range(_MOST_PASSES):
            changes = [self._bin_again(column, fee * self._luck) for column in self.columns]
            if not any(changes):
                return

    def scores(self, matrix: Array) -> Array:
        return np.asarray(sum((each.values[each.fine.bins.of(matrix)] for each in self.columns), self.best_constant))

    def _pulls_and_curvatures(self) -> tuple[Array, Array]:
        descent, curvature = self._target.loss.derivatives(self._target.margins(self._scores))
        return self._copies * self._target.sign * descent, self._copies * np.maximum(curvature, 1e-9)

    def _bin_again(self, column: BinnedColumn, fee: float) -> bool:
        """Whether that changed much."""
        pull, curvature = map(column.totals, self._pulls_and_curvatures())
        pull = pull + curvature * column.values  # As if the column had no values yet.
        centre = pull.sum() / curvature.sum()
        pull -= centre * curvature
        group = self._grouping(column.fine, BinSums(pull[:-1], curvature[:-1], column.rows[:-1]), fee)
        has_cuts, gaps_gain = group.max() > 0, pull[-1] ** 2 / (curvature[-1] + self.damping)
        values_gaps = column.may_value_gaps and bool(has_cuts or gaps_gain > fee)
        with_gaps = np.append(group, group.max() + 1 if values_gaps else group[column.fine.usual_bin])
        values = (np.bincount(with_gaps, pull) / (np.bincount(with_gaps, curvature) + self.damping))[with_gaps]
        move: Array = values + centre - column.values
        share = _LONGEST_MOVE / np.abs(move[column.rows > 0]).max(initial=_LONGEST_MOVE)
        column.values += share * move
        self._scores += (share * move).take(column.bin_of_row)
        has_changed = share < 1 or values_gaps != column.values_gaps or not np.array_equal(group, column.group)
        column.group, column.values_gaps = group, values_gaps
        return bool(has_changed)

    def _grouping(self, fine: FineBins, sums: BinSums, fee: float) -> Array:
        if not isinstance(fine.bins, LevelBins):
            return best_joining(sums, fine.direction, fee, self.damping, self._least_rows).group
        order = np.argsort(sums.pull / (sums.curvature + _ORDERING_DAMPING * self._luck), kind="stable")
        joining = best_joining(BinSums(*(each[order] for each in sums)), 0, fee, self.damping, self._least_rows)
        # Put in order, levels that differ only by luck would seem to gain about this much.
        gain_by_ordering = self._luck * max(int(np.count_nonzero(sums.rows)) - 2, 0)
        return np.asarray(joining.group[order.argsort()] * (joining.gain > gain_by_ordering))
