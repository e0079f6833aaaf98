"""Free text as one number: a linear score over the TF-IDF of its runs of two to four letters.

Runs lie within words, so each word has a score of its own, and a script without spaces needs no dictionary.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array
from edcli.spelling import MISSING_WORDS, folded, level_key
from edcli.stored import Floats, Stored, require

# Saved models score by these, so they must not change.
MOST_CHARACTERS = 5_000  # Of a cell. The rest is not read.
_RUN_LENGTHS = (2, 3, 4)

# Thai, Lao, Tibetan, Myanmar, Khmer, and the scripts of Japanese and Chinese.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_PUNCTUATION = ".,;:!?'\"()[]{}<>*«»“”‘’„¿¡-–—…、。「」"
_LONGEST_MISSING_WORD = max(map(len, MISSING_WORDS))
_REMEMBERED_WORDS = 200_000
_NAMED_WORDS = 3


def is_blank(text: str) -> bool:
    """Tell whether a cell is missing. Only a short one can be, which spares folding the others."""
    return len(text.strip()) <= _LONGEST_MISSING_WORD and not level_key(text)


def words_in(text: str) -> list[str]:
    """List what stands between the spaces of a text, each once."""
    return list(dict.fromkeys(folded(text[:MOST_CHARACTERS]).split()))


def runs_in(word: str) -> list[str]:
    """List a word's runs of letters, each once. A space marks each of its ends."""
    marked = f" {word} "
    runs = (marked[start : start + length] for length in _RUN_LENGTHS for start in range(len(marked) - length + 1))
    return list(dict.fromkeys(runs))


def terms_in(text: str) -> list[str]:
    """List the words of a text as people name them: without punctuation, or in pairs of letters if unspaced."""
    terms = []
    for word in words_in(text):
        for index, part in enumerate(_UNSPACED_RUN.split(word)):
            terms += (
                [part[start : start + 2] for start in range(len(part) - 1)] if index % 2 else [part.strip(_PUNCTUATION)]
            )
    return list(dict.fromkeys(filter(None, terms)))


def word_count(text: str) -> float:
    """Count a text's words. Where a script has no spaces, a word has about two letters."""
    return len(_UNSPACED_RUN.sub(" ", text).split()) + sum(map(len, _UNSPACED_RUN.findall(text))) / 2


def incidence(groups: Iterable[Iterable[str]]) -> tuple[Array, Array, list[str]]:
    """Pair the index of each group with that of each of its members, and list the members as they first come."""
    indices: dict[str, int] = {}
    by_group = [[indices.setdefault(member, len(indices)) for member in group] for group in groups]
    members = np.fromiter(itertools.chain.from_iterable(by_group), np.int32)
    return np.repeat(np.arange(len(by_group), dtype=np.int32), list(map(len, by_group))), members, list(indices)


class _Sums(NamedTuple):
    """The totals over a word's known runs."""

    weight: float
    square: float  # Of the inverse document frequency.


class Vocabulary(Stored, frozen=True, eq=False):
    """What was learned of a column of text. It holds only runs and words that many rows have."""

    runs: tuple[str, ...]
    rarity: Floats  # (runs,): the inverse document frequency.
    coefficients: Floats  # (runs,)
    intercept: float
    typical: float = 0.0  # The median score in training.
    # The words that moved the scores most, with the strongest first.
    raising: tuple[str, ...] = ()
    lowering: tuple[str, ...] = ()

    @cached_property
    def _by_run(self) -> dict[str, _Sums]:
        return dict(
            zip(
                self.runs,
                map(_Sums, (self.rarity * self.coefficients).tolist(), np.square(self.rarity).tolist()),
                strict=True,
            )
        )

    @cached_property
    def _by_word(self) -> dict[str, _Sums]:
        return {}

    def _sums(self, word: str) -> _Sums:
        if (sums := self._by_word.get(word)) is None:
            known = list(filter(None, map(self._by_run.get, runs_in(word))))
            sums = _Sums(math.fsum(each.weight for each in known), math.fsum(each.square for each in known))
            if len(self._by_word) < _REMEMBERED_WORDS:
                self._by_word[word] = sums
        return sums

    def score(self, text: str) -> float:
        """Give the log-odds of the event by the text alone, or NaN if it has nothing that training knew."""
        weight = square = 0.0
        for word_weight, word_square in map(self._sums, words_in(text)):
            weight += word_weight
            square += word_square
        return self.intercept + weight / math.sqrt(square) if square else math.nan

    def scores(self, texts: Iterable[str]) -> Array:
        return np.fromiter(map(self.score, texts), float)

    def weight_of(self, term: str) -> float:
        return self._sums(term).weight

    def words_behind(self, text: str) -> list[str]:
        """Name the words of a text that did most to move its score from the typical one."""
        sign = 1 if self.score(text) > self.typical else -1
        pushes = {term: push for term in terms_in(text) if (push := sign * self.weight_of(term)) > 0}
        return sorted(pushes, key=pushes.__getitem__, reverse=True)[:_NAMED_WORDS]

    def check(self) -> None:
        numbers = np.concatenate([self.rarity, self.coefficients, [self.intercept, self.typical]])
        require(len(self.runs) == len(self.rarity) == len(self.coefficients), "a text's weights do not match its runs")
        require((np.abs(numbers) <= 1e10).all() and (self.rarity >= 1).all(), "a text's weights are out of range")
