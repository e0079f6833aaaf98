"""The search for the tree of a few questions that earns the most.

Columns are cut into bins. A two-way histogram of the gains for each pair of columns then gives what every tree of two
questions earns, exactly. A deeper tree tries the most promising first questions, with that exact search below each.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array, row_spans, tally
from edcli.features.bands import spans_to_cut
from edcli.features.kinds import FIRST_LEVEL, MISSING, UNSEEN, Feature, NumberFeature, category_codes
from edcli.models.rules import Question
from edcli.spelling import level_key

_QUANTILES = np.linspace(0, 1, 51).clip(0.005, 0.995)  # A cut is tried between each two.
_MOST_LEVELS = 24  # Of a category. The rarer ones are never named.
_MOST_COLUMNS = 24
_FIRST_QUESTIONS = 16
# A branch has at least this share of the rows, and at least so many, or a tenth of a small table.
_LEAST_SHARE, _LEAST_ROWS = 0.005, 20
# A question has to earn this share of all that is at stake.
_QUESTION_PENALTY = 0.001


class Fork(NamedTuple):
    """A question, and what is asked next after each answer."""

    question: Question
    yes: Fork | None
    no: Fork | None


def best_tree(features: Sequence[Feature], matrix: Array, gain: Array, weight: Array, depth: int) -> Fork | None:
    """Find the questions that earn the most, or None if none pays. `gain` has shape (actions, rows)."""
    money = gain * weight
    # In units of the stakes, and rounded, ties fall the same way in any currency.
    money = np.round(money * (2.0**40 / (np.abs(money).max(axis=0).sum() or 1))) / 2.0**40
    rows = matrix.shape[1]
    least_rows = max(_LEAST_SHARE * rows, min(_LEAST_ROWS, rows / 10))
    return _Search(features, least_rows).grow(matrix, np.vstack([money, np.ones(rows)]), weight, depth)


class _Column(NamedTuple):
    """A feature in bins, and the questions that it allows."""

    bin_of_row: Array  # (rows,)
    questions: list[Question]
    is_yes: Array  # (questions, bins), as 0 and 1.

    def sums(self, values: Array) -> Array:
        """Add up each row of `values` over the rows that answer yes. The result has shape (values, questions)."""
        return np.array([self.is_yes @ np.bincount(self.bin_of_row, each, self.is_yes.shape[1]) for each in values])


@dataclass(frozen=True)
class _Search:
    """A search in which `values` has a row of weighted gains for each action, and a last one of ones."""

    features: Sequence[Feature]
    least_rows: float

    def grow(self, matrix: Array, values: Array, weight: Array, depth: int) -> Fork | None:
        """Choose the first question by looking ahead, and bin the rows on each side anew for the next."""
        if not depth or matrix.shape[1] < 2 * self.least_rows:
            return None
        if (question := self._first_question(self._columns(matrix, values, weight), values, depth)) is None:
            return None
        is_yes = question.answers(matrix)
        yes, no = (self.grow(matrix[:, side], values[:, side], weight[side], depth - 1) for side in (is_yes, ~is_yes))
        return Fork(question, yes, no)

    def _columns(self, matrix: Array, values: Array, weight: Array) -> list[_Column]:
        """Bin the features. In a wide table, keep those with the best single cuts by least squares."""
        columns = [
            number_column(index, feature, matrix[index], weight)
            if isinstance(feature, NumberFeature)
            else _category_column(index, feature, matrix[index], values[:-1], weight, self.least_rows)
            for index, feature in enumerate(self.features)
        ]
        columns = [column for column in columns if column.questions]
        share = weight / weight.sum()
        centred = np.vstack([values[:-1] - values[:-1].sum(axis=1, keepdims=True) * share, share])

        def explained(column: _Column) -> float:
            *money, side = column.sums(centred)
            return float(np.max(np.square(money) / (side * (1 - side) + _LEAST_SHARE)))

        return sorted(columns, key=explained, reverse=True)[:_MOST_COLUMNS]

    def _first_question(self, columns: list[_Column], values: Array, depth: int) -> Question | None:
        if not columns:
            return None
        total, yes = values.sum(axis=1), np.hstack([column.sums(values) for column in columns])
        if depth == 1:
            earned = self._split_profit(yes, total[:, None])
        else:
            both = _pair_sums(columns, values, np.arange(values.shape[1]))
            earned = self._two_questions(both, total)
            if depth > 2:
                earned = self._three_questions(columns, values, both, earned)
        # Between questions that earn the same, the one that parts the gains most widely comes first.
        apart = np.abs(yes[:-1] - total[:-1, None] * yes[-1] / total[-1]).max(axis=0)
        best = np.where(earned >= earned.max() - 1e-12, apart, -1).argmax()
        questions = [question for column in columns for question in column.questions]
        return questions[best] if earned[best] > _leaf_profit(total) else None

    def _split_profit(self, yes: Array, total: Array) -> Array:
        """Work out what some questions earn with the best action on each side, given the sums over their yes."""
        no = total - yes
        profit = _leaf_profit(yes) + _leaf_profit(no) - _QUESTION_PENALTY
        return np.where(np.minimum(yes[-1], no[-1]) >= self.least_rows, profit, -np.inf)

    def _two_questions(self, both: Array, total: Array) -> Array:
        """Work out what each first question earns with the best second ones. `both` is as `_pair_sums` gives it."""
        yes = np.einsum("cqq->cq", both)
        no = total[:, None] - yes
        after_yes, after_no = (
            np.maximum(self._split_profit(then_yes, side[:, :, None]).max(axis=1), _leaf_profit(side))
            for side, then_yes in ((yes, both), (no, yes[:, None, :] - both))
        )
        is_allowed = np.minimum(yes[-1], no[-1]) >= self.least_rows
        return np.where(is_allowed, after_yes + after_no - _QUESTION_PENALTY, -np.inf)

    def _three_questions(self, columns: list[_Column], values: Array, both: Array, two_deep: Array) -> Array:
        """Look one question further below the first questions that are most promising by `two_deep`."""
        spans = row_spans([len(column.questions) for column in columns])
        # Each column's best few are tried, since neighbouring cuts earn nearly the same.
        rank = np.concatenate([(-two_deep[span]).argsort(kind="stable").argsort() for span in spans])
        tried = np.lexsort((-two_deep, rank // 2 + (rank % 2) * 0.5))[:_FIRST_QUESTIONS]
        earned, total = np.full(len(two_deep), -np.inf), values.sum(axis=1)
        for column, span in zip(columns, spans, strict=True):
            for index in tried[(tried >= span.start) & (tried < span.stop) & np.isfinite(two_deep[tried])]:
                is_yes = column.is_yes[index - span.start].take(column.bin_of_row) > 0
                rows = np.flatnonzero(is_yes if is_yes.mean() < 0.5 else ~is_yes)  # The rest follow by subtraction.
                on_side, side_total = _pair_sums(columns, values, rows), values[:, rows].sum(axis=1)
                earned[index] = -_QUESTION_PENALTY + sum(
                    max(self._two_questions(pairs, sums).max(), _leaf_profit(sums))
                    for pairs, sums in ((on_side, side_total), (both - on_side, total - side_total))
                )
        return earned


def _leaf_profit(sums: Array) -> Array:
    """Work out what the best action earns, which may be not to act. The first axis of `sums` is that of `values`."""
    return np.asarray(sums[:-1].max(axis=0, initial=0))


def _pair_sums(columns: list[_Column], values: Array, rows: Array) -> Array:
    """Add up some rows where both of two questions get a yes. The result has shape (values, questions, questions)."""
    spans, values = row_spans([len(column.questions) for column in columns]), values[:, rows]
    bins = [column.bin_of_row[rows] for column in columns]
    sums = np.empty((len(values), spans[-1].stop, spans[-1].stop))
    for index, first in enumerate(columns):
        for later, second in enumerate(columns[index:], index):
            shape = first.is_yes.shape[1], second.is_yes.shape[1]
            cell = bins[index] * shape[1] + bins[later]
            tables = np.array([np.bincount(cell, each, shape[0] * shape[1]) for each in values]).reshape(-1, *shape)
            sums[:, spans[index], spans[later]] = block = first.is_yes @ tables @ second.is_yes.T
            sums[:, spans[later], spans[index]] = block.transpose(0, 2, 1)
    return sums


def number_column(index: int, feature: NumberFeature, values: Array, weight: Array) -> _Column:
    """Cut a number or a date at round values near its quantiles. Missing values get the last bin."""
    is_missing = np.isnan(values)
    distinct, mass = tally(values[~is_missing], weight[~is_missing])
    ends = (map(feature.original_units, distinct[list(span)]) for span in spans_to_cut(distinct, mass, _QUANTILES))
    cuts = sorted({feature.roundest(*pair) for pair in ends})
    bins = (np.array(cuts) - feature.offset).astype(np.float32).searchsorted(values, "right")
    bins[is_missing] = len(cuts) + 1
    is_present = np.arange(len(cuts) + 2) <= len(cuts)
    share_below = np.bincount(bins, weight, len(is_present)).cumsum() / weight.sum()

    def questions() -> Iterator[tuple[Question, Array]]:
        for number, cut in enumerate(cuts):
            is_below = np.arange(len(is_present)) <= number
            # Missing values answer no. If training had none, that has to be the answer of most rows.
            if is_missing.any() or share_below[number] < 0.5:
                yield Question(index, "<", cut, feature.offset), is_below
            if is_missing.any() or share_below[number] >= 0.5:
                yield Question(index, ">=", cut, feature.offset), is_present & ~is_below
        if is_missing.any():
            yield Question(index, "missing", offset=feature.offset), ~is_present

    return _column_of(bins, dict(questions()))


def _category_column(
    index: int, feature: Feature, values: Array, money: Array, weight: Array, least_rows: float
) -> _Column:
    """Give each common level a bin, and the rest the last. A set is one level, or a run of them in order of gain."""
    codes = category_codes(values)
    rows = np.bincount(codes, minlength=FIRST_LEVEL)
    can_be_named = rows >= min(least_rows, _LEAST_ROWS)
    can_be_named[UNSEEN] = False
    can_be_named[MISSING] &= all(map(level_key, feature.levels))  # In an expression, '' would match a level NA too.
    named = np.sort([code for code in (-rows).argsort(kind="stable") if can_be_named[code]][:_MOST_LEVELS]).astype(int)
    bin_of_code = np.full(len(rows), len(named))
    bin_of_code[named] = np.arange(len(named))
    bins = bin_of_code[codes]
    mass = np.bincount(bins, weight, len(named) + 1)
    ranked = np.flatnonzero(mass) if np.count_nonzero(bins == len(named)) >= least_rows else np.arange(len(named))
    sets = list(ranked[:, None])
    for action_money in [*money, *(money[1:] - money[:-1])]:
        in_order = ranked[(np.bincount(bins, action_money, len(mass))[ranked] / mass[ranked]).argsort(kind="stable")]
        sets += [in_order[:end] for end in range(2, len(ranked) - 1)]
    questions = {}
    for members in sets:
        is_yes = np.isin(np.arange(len(mass)), members)
        # Rare and unseen levels answer no. Unless they have a place of their own, most rows have to answer so too.
        if is_yes[-1] or (len(named) not in ranked and mass @ is_yes > mass.sum() / 2):
            is_yes = np.append(~is_yes[:-1], False)
        if is_yes.any():
            questions[Question(index, "in", codes=tuple(named[is_yes[:-1]].tolist()))] = is_yes
    return _column_of(bins, questions)


def _column_of(bins: Array, questions: dict[Question, Array]) -> _Column:
    return _Column(bins, list(questions), np.array(list(questions.values()), float))
