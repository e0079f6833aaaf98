"""When two spellings of a name or a category mean the same thing."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache

from edcli.words import quoted

MISSING_WORDS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", "."}
_WHOLE_NUMBER = re.compile(r"(?P<sign>[-+]?)0*(?P<digits>[0-9]+?)(?:[.,]0)?")
_FRACTION_WITH_COMMA = re.compile(r"-?[0-9]+,[0-9]+")
_LISTED_NAMES = 8
# How alike two names are, from 0 to 1.
_LIKELY_SLIP, WORTH_SUGGESTING = 0.8, 0.6
YES_NO = (("1", "0"), ("1", "-1"), ("yes", "no"), ("y", "n"), ("true", "false"), ("t", "f"))


def folded(text: str) -> str:
    """Without differences of letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text.replace("\0", "")).casefold().split())


def column_names(header: Iterable[str]) -> list[str]:
    return [cell.strip() or f"column_{place}" for place, cell in enumerate(header, 1)]


def loose_name(name: str) -> str:
    """`Last Gift`, `last_gift` and R's `last.gift` are one name."""
    return re.sub(r"[ _.\-]", "", folded(name))


@lru_cache(maxsize=1 << 14)
def level_key(text: str) -> str:
    """The key of a category or a label, and "" for a missing one. Spreadsheets turn 007 into 7, and 7 into 7.0."""
    key = folded(text)
    if key in MISSING_WORDS:
        return ""
    key = key.rstrip(".") or key  # As typed at the end of a sentence.
    if number := _WHOLE_NUMBER.fullmatch(key):
        return number["sign"].replace("+", "") + number["digits"]
    return key.replace(",", ".") if _FRACTION_WITH_COMMA.fullmatch(key) else key


def literal_key(text: str) -> str:
    """Like `level_key`, but a word for a missing value stays a word, as NA for North America."""
    return level_key(text) or folded(text)


# Which texts count as one level changes scores, so a model names the rule that it was fitted under. To change the
# rule, keep the old function here under its number, and give the new one the next. Rule 1 takes in MISSING_WORDS,
# YES_NO and `literal_key` too, and export/levels.py writes it again in SQL.
LevelRule = Callable[[str], str]
LEVEL_RULES: dict[int, LevelRule] = {1: level_key}
LEVEL_RULE = 1


def yes_no_respellings(keys: Collection[str]) -> dict[str, str]:
    """If the keys are a yes and a no, the one that each other such word stands for. Spreadsheets respell them."""
    for own in YES_NO:
        if set(keys) == set(own):
            return {word: own_word for pair in YES_NO for word, own_word in zip(pair, own, strict=True)}
    return {}


def commonest_spelling(rows_by_spelling: Mapping[str, int]) -> str:
    """Ties go by the alphabet, so the order of the rows plays no part."""
    return max(sorted(rows_by_spelling), key=rows_by_spelling.__getitem__)


def nearest_spelling(name: str, others: Iterable[str], least_likeness: float = _LIKELY_SLIP) -> str | None:
    """One of the others, if the name is likely to be a slip for it."""
    spellings = {folded(other): other for other in others}
    close = difflib.get_close_matches(folded(name), spellings, n=1, cutoff=least_likeness)
    return spellings[close[0]] if close else None


def suggest_column(name: str, columns: Iterable[str], plural: str = "columns") -> str:
    names = list(columns)
    if near := nearest_spelling(name, names, WORTH_SUGGESTING):
        return f"Did you mean {quoted(near)}?"
    listed = ", ".join(map(quoted, names[:_LISTED_NAMES]))
    return f"The {plural} are {listed}{' and more' if len(names) > _LISTED_NAMES else ''}."
