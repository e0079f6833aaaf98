"""Which training rows belong together: those of one group, and copies of one row."""

from dataclasses import dataclass

import numpy as np

from edcli.assess.copies import has_copies
from edcli.assess.seen_rows import SeenRows, remember_rows
from edcli.dataset.fingerprints import FingerprintSample, fingerprints
from edcli.ingest.training_set import TrainingSet
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.training.folds import FoldRules
from edcli.words import counted


@dataclass(frozen=True, eq=False)
class Likeness:
    fold_rules: FoldRules
    seen_rows: SeenRows

    def group_of(self, rows: Array) -> Array | None:
        group = self.fold_rules.group
        return None if group is None else group[rows]


def find_likeness(training: TrainingSet, log: Log) -> Likeness:
    examples, sample = training.examples, FingerprintSample()
    # A fingerprint is exact as a float.
    fingerprint = examples.map_batches(lambda batch, span: fingerprints(batch.matrix, examples.gain[span]))
    sample.add(fingerprint.astype(np.int64))
    if not has_copies(sample):
        return Likeness(FoldRules(training.group, training.time), remember_rows(sample, twins_are_copies=False))
    originals, original = np.unique(fingerprint, return_inverse=True)
    log.note(
        f"{counted(len(examples) - len(originals), 'row')} of the {len(examples):,} are copies of others. Copies stay "
        "in one fold, and count once in the intervals. The totals count them all: if the file is oversampled, fit on "
        "the rows as they were, since the costs already weigh them."
    )
    if training.group is None:
        rules = FoldRules(original, training.time, groups_are_copies=True)
    else:
        rules = FoldRules(_joined_by_copies(training.group, original), training.time)
    return Likeness(rules, remember_rows(sample, twins_are_copies=True))


def _joined_by_copies(group: Array, original: Array) -> Array:
    """Groups that share a copied row become one, unless that leaves no second group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    group_of_original = np.empty(original.max() + 1, group.dtype)
    group_of_original[original] = group
    groups = int(group.max()) + 1
    links = coo_array((np.ones(len(group), bool), (group, group_of_original[original])), (groups, groups))
    joined = connected_components(links, directed=False)[1][group]
    return np.asarray(joined) if np.ptp(joined) else group
