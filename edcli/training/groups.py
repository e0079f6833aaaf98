"""The training rows that belong together, as copies of one row or in one group, and the folds' rules for them."""

from dataclasses import dataclass, replace

import numpy as np

from edcli import parallel
from edcli.arrays import Array, split_rows
from edcli.data.duplicates import (
    Copying,
    FingerprintSample,
    SeenRows,
    find_copying,
    fingerprints,
    log_variety,
    remember_rows,
)
from edcli.data.outcomes import Recorded
from edcli.errors import DataError
from edcli.features.store import FeatureStore
from edcli.log import Log
from edcli.text import counted, mention, quoted
from edcli.training.folds import FoldRules
from edcli.training.read import TrainingSet


@dataclass(frozen=True, eq=False)
class Duplicates:
    """Which training rows belong together: those of one group, and the copies of one row."""

    fold_rules: FoldRules
    group: Array | None  # The rows of each count as one in the intervals.
    seen_rows: SeenRows

    def group_of(self, rows: Array) -> Array | None:
        return None if self.group is None else self.group[rows]


def find_duplicates(training: TrainingSet, is_validated: bool, log: Log) -> Duplicates:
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
    # The rows that are made from a log are of different keys or times, however alike they are.
    copying = Copying() if training.has_cutoffs else find_copying(sample, log_variety(examples.store.parts[0]()))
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
    rules = replace(training.fold_rules, group=original, groups_are_copies=True)
    if training.group is None:
        return Duplicates(rules, original, seen_rows)
    joined = _joined_by_copies(training.group, original)
    if training.fold_rules.group is None:
        return Duplicates(rules, joined, seen_rows)
    if is_validated and np.bincount(joined).max() > max(np.bincount(training.group).max(), len(joined) / 2):
        raise DataError(
            f"Copies of rows link most groups of {quoted(training.group_column or '')} together, so no group can be "
            f"held out, and the figures would be too good. Remove the copies, or fit with {mention('--cv', '0')} and "
            "judge the model on other rows."
        )
    return Duplicates(replace(training.fold_rules, group=joined), joined, seen_rows)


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
