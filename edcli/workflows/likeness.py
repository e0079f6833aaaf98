"""Which training rows belong together: those of one group, and copies of one row."""

from dataclasses import dataclass

import numpy as np

from edcli import threads
from edcli.assess.copies import find_copying, log_variety
from edcli.assess.seen_rows import SeenRows, remember_rows
from edcli.dataset.fingerprints import FingerprintSample, fingerprints
from edcli.dataset.outcomes import Recorded
from edcli.dataset.store import FeatureStore
from edcli.ingest.training_set import TrainingSet
from edcli.log import Log
from edcli.numerics.arrays import Array, split_rows
from edcli.training.folds import FoldRules
from edcli.words import counted


@dataclass(frozen=True, eq=False)
class Likeness:
    fold_rules: FoldRules
    seen_rows: SeenRows
    copied_share: float

    def group_of(self, rows: Array) -> Array | None:
        group = self.fold_rules.group
        return None if group is None else group[rows]


def find_likeness(training: TrainingSet, log: Log) -> Likeness:
    examples, sample = training.examples_as_recorded[0], FingerprintSample()
    fingerprint = _fingerprints(examples.store, training.recorded)
    if training.far:
        columns, as_settled = list(range(len(examples.features))), training.as_settled
        sample = training.far.fingerprints(
            lambda rows: _fingerprints(rows.store.select(columns), as_settled(rows.recorded))
        )
    else:
        sample.add(fingerprint)
    copying = find_copying(sample, log_variety(examples.store.parts[0]()))
    seen_rows = remember_rows(sample, copying)
    if not copying:
        return Likeness(FoldRules(training.group, training.time), seen_rows, copied_share=0.0)
    original = copying.original_of(fingerprint)
    rows, copies = training.row_count, len(examples) - int(original.max()) - 1
    if training.far:  # The rows at hand lack most of their twins, and the fingerprints none.
        distinct, repeats = np.unique(sample.in_order(), return_counts=True)
        copies = round(rows * (1 - copying.originals_among(distinct, repeats).sum() / repeats.sum()))
    log.note(
        f"{'About ' if training.far else ''}{counted(copies, 'row')} of the {rows:,} are copies of others. Copies stay "
        "in one fold, and count once in the intervals. The totals count them all: if the file is oversampled, fit on "
        "the rows as they were, since the costs already weigh them."
    )
    rules = FoldRules(original, training.time, groups_are_copies=True)
    if training.group is not None:
        joined = _joined_by_copies(training.group, original)
        if np.bincount(joined).max() > max(np.bincount(training.group).max(), len(joined) / 2):
            log.warn(
                "--group: copies of one row lie in many groups, so the folds keep the copies whole but not the groups."
            )
        else:
            rules = FoldRules(joined, training.time)
    return Likeness(rules, seen_rows, copies / rows)


def _fingerprints(store: FeatureStore, recorded: Recorded) -> Array:
    signatures = split_rows(recorded.signature, store.sizes)
    return np.concatenate(
        threads.each(lambda job: fingerprints(job[0](), job[1]), list(zip(store.parts, signatures, strict=True)))
    )


def _joined_by_copies(group: Array, original: Array) -> Array:
    """Groups that share a copied row become one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    group_of_original = np.empty(original.max() + 1, group.dtype)
    group_of_original[original] = group
    groups = int(group.max()) + 1
    links = coo_array((np.ones(len(group), bool), (group, group_of_original[original])), (groups, groups))
    return np.asarray(connected_components(links, directed=False)[1][group])
