"""Learning a category's levels as the rows go by, so that the order of the rows changes none of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Self

import numpy as np

from edcli.dataset.features import FIRST_LEVEL, MISSING, UNSEEN, category_codes
from edcli.numerics.arrays import Array
from edcli.spelling import commonest_spelling, level_key
from edcli.tables.column_text import DistinctTexts

MOST_LEVELS = 100_000
# Each spelling is counted until the end, when the commonest levels are known.
MOST_SPELLINGS = 2_000_000
_PLAIN_YES_NO = (("1", "0"), ("yes", "no"), ("y", "n"), ("true", "false"))


class LevelCounter:
    def __init__(self) -> None:
        self._codes: dict[str, float] = {}
        self._spellings: list[str] = []
        self._rows = np.zeros(FIRST_LEVEL, np.int64)  # For each passing code.

    @property
    def has_overflowed(self) -> bool:
        return bool(self._rows[UNSEEN])

    def passing_codes(self, distinct: DistinctTexts) -> Array:
        """A code for each spelling, which serves until `finish`."""
        return distinct.by_row(map(self._code, distinct.texts))

    def count(self, codes: Array) -> None:
        self._rows = np.pad(self._rows, (0, FIRST_LEVEL + len(self._spellings) - len(self._rows)))
        np.add.at(self._rows, category_codes(codes), 1)

    def merge(self, later: Self) -> None:
        codes = np.array([*range(FIRST_LEVEL), *map(self._code, later._spellings)], int)
        self._rows = np.pad(self._rows, (0, FIRST_LEVEL + len(self._spellings) - len(self._rows)))
        np.add.at(self._rows, codes[: len(later._rows)], later._rows)

    def finish(self) -> tuple[tuple[str, ...], dict[str, int]]:
        """The levels in order of their keys, each in its commonest spelling, and the final code of each key."""
        keys = list(map(level_key, self._spellings))
        synonyms = _yes_no_synonyms(set(keys))
        keys = [synonyms.get(key, key) for key in keys]
        spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for key, text, rows in zip(keys, self._spellings, self._rows[FIRST_LEVEL:].tolist(), strict=False):
            if rows:
                spellings[key][key if synonyms else text.strip()] += rows
        commonest = sorted(spellings, key=lambda key: (-spellings[key].total(), key))[:MOST_LEVELS]
        codes = {key: code for code, key in enumerate(sorted(commonest), FIRST_LEVEL)}
        levels = tuple(commonest_spelling(spellings[key]) for key in codes)
        return levels, codes | {key: codes[word] for key, word in synonyms.items() if word in codes}

    def final_codes(self, codes_by_key: Mapping[str, int]) -> Array:
        """For each passing one. `codes_by_key` is from `finish`, of this counter or of one that took it in."""
        of_spellings = (codes_by_key.get(level_key(text), UNSEEN) for text in self._spellings)
        final_codes = np.array([*[UNSEEN] * FIRST_LEVEL, *of_spellings], np.float32)
        final_codes[MISSING] = np.nan
        return final_codes

    def _code(self, text: str) -> float:
        if (code := self._codes.get(text)) is not None:
            return code
        if not level_key(text):
            return self._codes.setdefault(text, np.nan)
        if len(self._spellings) == MOST_SPELLINGS:
            return UNSEEN
        self._spellings.append(text)
        return self._codes.setdefault(text, FIRST_LEVEL + len(self._spellings) - 1)


def _yes_no_synonyms(keys: set[str]) -> dict[str, str]:
    """Where one file says true and false, and another 1 and 0, they are the same two levels."""
    pairs = [pair for pair in _PLAIN_YES_NO if keys.issuperset(pair)]
    if len(pairs) < 2 or len(keys) > 2 * len(pairs):
        return {}
    return {key: word for pair in pairs for key, word in zip(pair, ("yes", "no"), strict=True)}
