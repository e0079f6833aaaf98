"""Noticing that a training file has several rows for one customer."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edcli.ingest.survey import ColumnFacts
from edcli.words import quoted

_PERSON_NAME = re.compile(
    r"(customer|cust|client|account|acct|donor|member|user|patient|household|borrower|applicant|subscriber|person)"
    r"[\W_]*(id|uuid|guid|key|no|nr|num|number|ref)?",
    re.IGNORECASE,
)
_OTHER_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)($|[\W_]))|[a-z]I[dD]$")
# With fewer values, an ID names a kind of row, such as a branch.
_LEAST_PEOPLE, _LEAST_OTHER_IDS = 20, 50
_LEAST_REPEATED_SHARE = 0.1


class RepeatedId(NamedTuple):
    column: str
    repeated_share: float  # That of the rows whose ID has come before.

    @property
    def warning(self) -> str:
        return (
            f"Column {quoted(self.column)} looks like an ID, and its values repeat. Rows with one ID then fall in "
            f"several folds, which can flatter the figures. Use --group {quoted(self.column)} to keep them together, "
            "or --time to validate forward. If new rows will have the same IDs, name it in --categorical."
        )


def could_name_people(column: str) -> bool:
    return _least_values(column) > 0


def find_repeated_id(columns: Iterable[ColumnFacts]) -> RepeatedId | None:
    """Among columns that `could_name_people`."""
    whole_valued = [facts for facts in columns if not facts.has_many_fractions]
    for facts in sorted(whole_valued, key=lambda facts: _least_values(facts.name)):
        samples = facts.numbers, facts.with_digits, facts.words
        repeats = np.sort(np.concatenate([sample.counted()["count"].to_numpy() for sample in samples]))
        if len(repeats) < _least_values(facts.name):
            continue
        repeats = repeats[:-1]  # The commonest value may only stand for a missing one.
        if repeats[repeats > 1].sum() >= _LEAST_REPEATED_SHARE * repeats.sum():
            return RepeatedId(facts.name, 1 - len(repeats) / repeats.sum())
    return None


def _least_values(name: str) -> int:
    """How many different values make a column of this name an ID. 0 if it is named as none."""
    if _PERSON_NAME.fullmatch(name):
        return _LEAST_PEOPLE
    return _LEAST_OTHER_IDS if _OTHER_ID_NAME.search(name) else 0
