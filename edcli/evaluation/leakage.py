"""Leakage in the training rows: features that give the outcome away, and copied rows that would span the folds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli import parallel
from edcli.arrays import Array, split_rows, subsample
from edcli.data.duplicates import FingerprintSample, SeenRows, find_copying, fingerprints, log_variety, remember_rows
from edcli.data.examples import Examples
from edcli.data.outcomes import Recorded
from edcli.features.kinds import category_codes
from edcli.features.store import FeatureStore
from edcli.log import Log
from edcli.text import counted, mention
from edcli.training.folds import FoldRules
from edcli.training.read import TrainingSet

_SAMPLE_ROWS = 20_000
_LEAST_ROWS_ON_A_SIDE = 5
_LEAKING_ACCURACY = 0.98
# A mark is a leak if nearly all of at least this many rare rows have it, and few of the others.
_LEAST_RARE_ROWS = 15
_NEARLY_ALL, _FEW = 0.99, 0.25


class Leak(NamedTuple):
    """A feature that seems to give the outcome away."""

    feature: str
    sign: str  # What shows it, as the rest of a sentence.


def find_leaks(examples: Examples) -> list[Leak]:
    """List the features that seem to give the outcome away, in the order of the features."""
    outright = dict.fromkeys(_separating_features(examples), "gives the outcome away by itself")
    signs = dict(_marking_features(examples)) | outright
    return [Leak(feature.name, signs[feature.name]) for feature in examples.features if feature.name in signs]


def _separating_features(examples: Examples) -> Iterator[str]:
    """Yield the features that alone classify nearly every row, on both sides, by its event or its best decision."""
    sample = examples.sample(_SAMPLE_ROWS)
    hindsight = sample.is_gaining
    outcomes = [sample.event] if np.array_equal(sample.event, hindsight) else [sample.event, hindsight]
    outcomes = [outcome for outcome in outcomes if min(outcome.sum(), (~outcome).sum()) >= _LEAST_ROWS_ON_A_SIDE]
    for feature, values in zip(sample.features, sample.store.matrix(), strict=True):
        accuracy = _accuracy_by_threshold if feature.is_ordered else _accuracy_by_level
        if any(accuracy(values, outcome) >= _LEAKING_ACCURACY for outcome in outcomes):
            yield feature.name


def _marking_features(examples: Examples) -> Iterator[Leak]:
    """Yield the features that mark every row with the rarer outcome and few others, as a visit marks every buyer."""
    sides = sorted((np.flatnonzero(examples.event), np.flatnonzero(~examples.event)), key=len)
    if len(sides[0]) < _LEAST_RARE_ROWS:
        return
    which = "positive" if examples.event[sides[0][0]] else "negative"
    rare_rows, other_rows = (examples.store.take(subsample(_SAMPLE_ROWS // 4, rows)) for rows in sides)
    for feature, *values in zip(examples.features, rare_rows.matrix(), other_rows.matrix(), strict=True):
        rare, others = (np.nan_to_num(each, nan=np.inf) for each in values)  # Missing is a value like any other.
        shared, usual = _commonest(rare), _commonest(others)
        for what, on_rare, on_others in (
            ("has one value on", rare == shared, others == shared),
            ("differs from its usual value on", rare != usual, others != usual),
        ):
            if on_rare.mean() >= _NEARLY_ALL and on_others.mean() <= _FEW:
                how_many = "every" if on_rare.all() else "nearly every"
                yield Leak(feature.name, f"{what} {how_many} {which} row, but on {on_others.mean():.0%} of the others")
                break


def _commonest(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _accuracy_by_level(values: Array, outcome: Array) -> float:
    """Return the balanced accuracy of a vote in each level, leaving one out, lest small levels look like a leak."""
    codes = category_codes(values)
    vote = np.where(outcome, 1 / outcome.sum(), -1 / (~outcome).sum())
    others_votes = np.bincount(codes, vote)[codes] - vote
    others_agree = others_votes * np.sign(vote) > 1e-12
    return float(np.abs(vote)[others_agree].sum() / 2)


def _accuracy_by_threshold(values: Array, outcome: Array) -> float:
    """Return the balanced accuracy at the best threshold. Missing values go to the side that suits them."""
    is_present = ~np.isnan(values)
    with_outcome, without_outcome = np.sort(values[outcome & is_present]), np.sort(values[~outcome & is_present])
    thresholds = min(with_outcome, without_outcome, key=len)
    thresholds = thresholds[:: max(1, len(thresholds) // 500)]

    def imbalance(rows_with: Array | int, rows_without: Array | int) -> Array:
        """Return a group's share of the rows with the outcome, less its share of those without."""
        return np.asarray(rows_with / outcome.sum() - rows_without / (~outcome).sum())

    below = [
        imbalance(with_outcome.searchsorted(thresholds, side), without_outcome.searchsorted(thresholds, side))
        for side in ("left", "right")
    ]
    low = np.concatenate([*below, [0.0]])
    present = imbalance(len(with_outcome), len(without_outcome))
    high, missing = present - low, -present
    # Each of the three groups is classed as the side that it leans to.
    return float(0.5 + (np.abs(low) + np.abs(high) + abs(missing)).max() / 4)


@dataclass(frozen=True, eq=False)
class Duplicates:
    """Which training rows belong together: those of one group, and the copies of one row."""

    fold_rules: FoldRules
    seen_rows: SeenRows
    copied_share: float

    def group_of(self, rows: Array) -> Array | None:
        group = self.fold_rules.group
        return None if group is None else group[rows]


def find_duplicates(training: TrainingSet, log: Log) -> Duplicates:
    """Look for copied rows, and make the rules that keep them, and any groups, within one fold."""
    examples, sample = training.examples_as_recorded[0], FingerprintSample()
    fingerprint = _fingerprints(examples.store, training.recorded)
    if training.distributed:
        columns, renumber_arms = list(range(len(examples.features))), training.renumber_arms
        sample = training.distributed.fingerprints(
            lambda shard: _fingerprints(shard.store.select(columns), renumber_arms(shard.rows.recorded))
        )
    else:
        sample.add(fingerprint)
    copying = find_copying(sample, log_variety(examples.store.parts[0]()))
    seen_rows = remember_rows(sample, copying)
    if not copying:
        return Duplicates(FoldRules(training.group, training.time), seen_rows, copied_share=0.0)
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
    if training.group is not None:
        joined = _joined_by_copies(training.group, original)
        if np.bincount(joined).max() > max(np.bincount(training.group).max(), len(joined) / 2):
            log.warn(
                f"{mention('--group')}: copies of one row lie in many groups, so the folds keep the copies whole but "
                "not the groups."
            )
        else:
            rules = FoldRules(joined, training.time)
    return Duplicates(rules, seen_rows, copies / rows)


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
