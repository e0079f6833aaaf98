"""Learning a score for each column of free text, and keeping it only where validation shows that it pays.

The learners get each training row's score from a vocabulary that has not seen that row. So they weigh the text as it
will behave on new rows, and the figures stay honest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from edcli import parallel
from edcli.arrays import Array, constant_rows, fixed_sample, is_mixed, subsample, weighted_mean, weighted_median
from edcli.data.duplicates import SeenRows
from edcli.data.examples import ActionExamples, Examples
from edcli.errors import DataError, UsageError
from edcli.features.kinds import Feature, TextFeature, whole_columns
from edcli.features.words import Vocabulary, incidence, runs_in, terms_in, words_in
from edcli.log import Log
from edcli.models.base import Settings
from edcli.models.registry import allowed_learners
from edcli.models.scores import decide
from edcli.solver.design import Design, DesignBlock
from edcli.solver.losses import LOSSES, Target
from edcli.solver.newton import solve
from edcli.text import mention, quoted
from edcli.training.date_parts import linear_residuals
from edcli.training.folds import FoldRules, make_internal_folds
from edcli.training.groups import find_duplicates
from edcli.training.read import TrainingSet
from edcli.training.samples import draw_sample

# A column is tried on a sample with about the first number of letters, and learned on one with the second.
_TRIED_LETTERS, _LEARNED_LETTERS, _LEAST_SAMPLE_ROWS = 1_500_000, 10_000_000, 5_000
# A run or a word that fewer groups or different texts have may be part of a name, and is never stored.
_LEAST_AUTHORS, _MOST_RUNS = 10, 50_000
_FOLDS = 5
_PENALTIES = (3e-3, 5e-4, 1e-4, 2e-5, 4e-6)
_TOLERANCE = 1e-3
_DECIMALS = 4
_LEAST_ON_A_SIDE = 20
# A text pays if it lowers the held-out error by so many standard errors, and earns this share of all the stakes.
_STANDARD_ERRORS, _LEAST_SHARE = 2.5, 0.001
_LISTED_WORDS, _DESCRIBED_ROWS = 8, 20_000


def with_useful_text(
    training: TrainingSet, rules: FoldRules, settings: Settings, log: Log
) -> tuple[TrainingSet, dict[str, list[str]]]:
    """Turn each column of free text into a score, or leave it out. Return the cells of each such column too."""
    store = training.store
    indices = {each.name: index for index, each in enumerate(store.features) if each.kind == "text"}
    texts = {
        each.name: each.texts_of(store.select([indices[each.name]]).matrix()[0])
        for each in store.features
        if isinstance(each, TextFeature)
    }
    asked, learner = texts.keys() & {*training.flags.text, *training.flags.features}, allowed_learners(settings)[0]
    # A rule cannot ask about text either, but the automatic choice that it is set against can.
    if asked and (not learner.takes_derived_features or settings.learner == "rules"):
        raise UsageError(f"Column {quoted(min(asked))} is free text, which {learner.words} cannot use.")
    for name, index in indices.items():
        training = _with_column(training, index, TextFeature(name), constant_rows(0.0, len(store)))
    useless = dict.fromkeys(texts)
    for name, index in indices.items() if learner.takes_derived_features else ():
        log.progress(f"Reading the words of {name}")
        column = _Column.of(index, texts[name], training.group, rules)
        if learned := _learn(training.examples_as_recorded, column, settings, name in asked):
            training = _with_column(training, index, TextFeature(name, vocabulary=learned[0]), learned[1])
            del useless[name]
        elif name in asked:
            raise DataError(f"Column {quoted(name)} has too few rows that share any words to learn from.")
    reason, advice = f"free text, which {learner.words} cannot use", ""
    if learner.takes_derived_features:
        reason = "free text that did not pay in validation"
        advice = f" To use it all the same, name it in {mention('--text')}."
    if len(useless) == len(store.features):
        raise DataError(f"There is no usable feature: {quoted(min(useless))} is {reason}.{advice}")
    return training.without(useless, reason) if useless else training, texts


def rows_as_read(training: TrainingSet, texts: dict[str, list[str]]) -> SeenRows:
    """Remember the training rows as the model will read them, and not by their texts' out-of-fold scores."""
    training = training.with_features(training.feature_indices[: len(whole_columns(training.store.features))])
    for index, feature in enumerate(training.store.features):
        if feature.vocabulary:
            scores = feature.vocabulary.scores(texts[feature.name])
            training = replace(_with_column(training, index, feature, scores), distributed=None)
    return find_duplicates(training, False, Log()).seen_rows


def _with_column(training: TrainingSet, index: int, feature: Feature, values: Array) -> TrainingSet:
    indices = training.feature_indices
    return replace(
        training, all_features=training.all_features.replaced(indices[index], feature, values)
    ).with_features(indices)


class _Column(NamedTuple):
    """A column of free text, and which of its rows belong together."""

    feature: int
    texts: list[str]
    author: Array  # (rows,): the row's group or, with none, a number that equal texts share.
    rules: FoldRules

    @staticmethod
    def of(feature: int, texts: list[str], group: Array | None, rules: FoldRules) -> _Column:
        """With no groups, keep equal texts in one fold. A score that only knows them again would not last."""
        if group is not None:
            return _Column(feature, texts, group, rules)
        first_rows: dict[str, int] = {}
        author = np.array([first_rows.setdefault(text, row) if text else row for row, text in enumerate(texts)])
        if rules.time is None and len(first_rows) < sum(map(bool, texts)):
            rules = replace(rules, group=author, groups_are_copies=False)
        return _Column(feature, texts, author, rules)


def _learn(
    actions: ActionExamples, column: _Column, settings: Settings, is_asked_for: bool
) -> tuple[Vocabulary, Array] | None:
    """Learn the first action's event on which a text pays. Return the vocabulary, and every row's out-of-fold score."""
    parallel.load_scipy()
    index, texts, _, rules = column
    by_event: dict[bytes, Examples] = {}
    for examples in actions:
        by_event.setdefault(examples.event.tobytes(), examples)
    for examples in by_event.values():
        if not is_asked_for and min(examples.event.sum(), (~examples.event).sum()) < _LEAST_ON_A_SIDE:
            continue
        splits = _splits(examples, rules, settings)
        sample = _sample(examples, column, _LEARNED_LETTERS if is_asked_for else _TRIED_LETTERS)
        best = _best_step(sample, splits)
        if not is_asked_for:
            if not (best.beats_constant and _pays(sample, index, best.scores, rules, settings.seed)):
                continue
            if len(sample.rows) < len(examples):
                sample = _sample(examples, column, _LEARNED_LETTERS)
                best = _best_step(sample, splits)
        final, _ = next(islice(_path(sample, np.ones(len(sample.rows), bool)), best.step, None))
        if final.runs:
            scores = np.empty(len(texts))
            for vocabulary, split in zip(best.vocabularies, splits, strict=True):
                scores[split.is_scored] = vocabulary.scores(compress(texts, split.is_scored))
            return _described(final, sample, texts, scores), scores
    return None


class _Split(NamedTuple):
    """The masks of the rows that a vocabulary learns from, and of those that it scores."""

    is_training: Array
    is_scored: Array


def _splits(examples: Examples, rules: FoldRules, settings: Settings) -> list[_Split]:
    """Score every row once. Going forward in time, those that no fold holds out are scored from each other."""
    count = _FOLDS if rules.time is None else settings.cv or _FOLDS
    folds, every_row = make_internal_folds(examples.gain, count, settings.seed, rules), np.arange(len(examples))
    pairs = [(folds.training(fold), folds.held_out(fold)) for fold in range(folds.count)]
    if len(rest := every_row[~folds.is_held_out]):
        among = make_internal_folds(
            examples.event[rest] + 1.0, _FOLDS, settings.seed, replace(rules.take(rest), time=None)
        )
        pairs += [(rest[among.training(fold)], rest[among.held_out(fold)]) for fold in range(among.count)]
    return [_Split(*(np.isin(every_row, rows) for rows in pair)) for pair in pairs]


class _Sample(NamedTuple):
    """Some training rows, with their runs of letters."""

    rows: Array
    examples: Examples
    author: Array
    counts: Any  # SciPy CSR, (rows, runs): how many of a row's words have each run.
    runs: list[str]


def _sample(examples: Examples, column: _Column, letters: int) -> _Sample:
    from scipy.sparse import csr_array

    texts = column.texts
    length = np.mean([len(texts[row]) for row in fixed_sample(len(texts), 1_000)])
    drawn = draw_sample([examples], max(int(letters / (1 + length)), _LEAST_SAMPLE_ROWS), examples.event)
    rows, word_indices, words = incidence(words_in(texts[row]) for row in drawn.rows)
    words_of_runs, run_indices, runs = incidence(map(runs_in, words))
    has_word = csr_array((np.ones(len(rows)), (rows, word_indices)), (len(drawn.rows), len(words)))
    has_run = csr_array((np.ones(len(run_indices)), (words_of_runs, run_indices)), (len(words), len(runs)))
    return _Sample(drawn.rows, drawn.actions[0], column.author[drawn.rows], has_word @ has_run, runs)


def _path(sample: _Sample, is_training: Array) -> Iterator[tuple[Vocabulary, Array]]:
    """Yield ever less regularised logistic regressions, each with its scores on the whole sample."""
    from scipy.sparse import csr_array

    examples, training = sample.examples, np.flatnonzero(is_training & (sample.examples.weight > 0))
    by_author = csr_array(
        (np.ones(len(training)), (sample.author[training], training)), (sample.author.max() + 1, len(examples))
    )
    rows_by_run = np.bincount(sample.counts[training].indices, minlength=len(sample.runs))
    common = np.flatnonzero(np.bincount((by_author @ sample.counts).indices) >= _LEAST_AUTHORS)
    if not len(common) or not is_mixed(examples.event[training], examples.weight[training]):
        yield from repeat(
            (Vocabulary((), np.empty(0), np.empty(0), 0.0), np.full(len(examples), np.nan)), len(_PENALTIES)
        )
        return
    kept = sorted(common, key=lambda run: (-rows_by_run[run], sample.runs[run]))[:_MOST_RUNS]
    rarity, counts = (1 + np.log(len(training) / rows_by_run[kept])).round(_DECIMALS), sample.counts[:, kept]
    norm = np.sqrt(counts @ np.square(rarity))
    tf_idf = (counts * rarity / np.where(norm, norm, 1)[:, None]).tocsr()
    design = Design([DesignBlock.of(np.empty((len(training), 0)), tf_idf[training])], len(kept))
    target = Target.classification(LOSSES["logistic"], examples.event[training], examples.weight[training])
    runs, solved = tuple(sample.runs[run] for run in kept), None
    for penalty in _PENALTIES:
        solved = solve(design, target, penalty, start=solved, tolerance=_TOLERANCE).coefficients
        coefficients, intercept = solved[:-1].round(_DECIMALS), round(float(solved[-1]), _DECIMALS)
        yield (
            Vocabulary(runs, rarity, coefficients, intercept),
            np.where(norm, tf_idf @ coefficients + intercept, np.nan),
        )


class _Step(NamedTuple):
    """One penalty's vocabularies, one for each split, and how well they score the sample out of fold."""

    step: int
    vocabularies: list[Vocabulary]
    scores: Array
    beats_constant: bool


def _best_step(sample: _Sample, splits: list[_Split]) -> _Step:
    """Lower the penalty for as long as the held-out loss falls."""
    examples, paths = sample.examples, [_path(sample, split.is_training[sample.rows]) for split in splits]
    target = Target.classification(LOSSES["logistic"], examples.event, examples.weight)
    share = np.clip(weighted_mean(examples.event, examples.weight), 1e-9, 1 - 1e-9)
    constant = np.full(len(examples), np.log(share / (1 - share)))
    best, least_loss = None, np.inf
    for step in range(len(_PENALTIES)):
        vocabularies, by_split = zip(*parallel.each(next, paths), strict=True)
        scores = np.select([split.is_scored[sample.rows] for split in splits], by_split)
        if (loss := target.total_loss(np.where(np.isnan(scores), constant, scores))) >= least_loss:
            break
        best, least_loss = _Step(step, list(vocabularies), scores, loss < target.total_loss(constant)), loss
    assert best
    return best


def _pays(sample: _Sample, index: int, scores: Array, rules: FoldRules, seed: int) -> bool:
    """Tell whether a linear model is clearly better with the scores, out of fold, and changes decisions that matter."""
    without = sample.examples
    with_text = replace(without, store=without.store.replaced(index, without.features[index], scores))
    folds = make_internal_folds(without.gain, _FOLDS, seed, rules.take(sample.rows))
    (error_before, miss_before), (error, miss) = (linear_residuals(each, seed, folds) for each in (without, with_text))
    improvement = without.weight * (error_before**2 - error**2) * folds.is_held_out
    expected_before, expected = without.gain - miss_before, without.gain - miss
    earned = np.abs(expected) * (decide(expected) != decide(expected_before)) @ without.weight
    is_clear = improvement.sum() > _STANDARD_ERRORS * np.linalg.norm(improvement)
    return bool(is_clear and earned >= _LEAST_SHARE * np.abs(without.gain) @ without.weight)


def _described(vocabulary: Vocabulary, sample: _Sample, texts: list[str], scores: Array) -> Vocabulary:
    """Add the typical score, and the words that are both strong and common."""
    rows = subsample(_DESCRIBED_ROWS, np.flatnonzero(sample.examples.weight))
    uses = {(sample.author[row], term) for row in rows for term in terms_in(texts[sample.rows[row]])}
    counts = Counter(term for _, term in uses)
    pushes = {
        term: vocabulary.weight_of(term) * count**0.5 for term, count in counts.items() if count >= _LEAST_AUTHORS
    }
    ranked = sorted(pushes, key=lambda term: (pushes[term], term))
    return vocabulary.replace(
        typical=round(weighted_median(scores[sample.rows], sample.examples.weight), _DECIMALS),
        raising=tuple(term for term in ranked[::-1][:_LISTED_WORDS] if pushes[term] > 0),
        lowering=tuple(term for term in ranked[:_LISTED_WORDS] if pushes[term] < 0),
    )
