"""Counts, figures and users' text, as messages and tables show them."""

import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache

_LONGEST_QUOTE = 80

# These delimit a `mention`. Unicode sets them aside for a program's own use.
_START, _NEXT, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(items: list[str]) -> str:
    """Join items as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def quoted(text: str) -> str:
    """Quote a user's text, cut short enough for a message."""
    if len(text) > _LONGEST_QUOTE:
        text = text[: _LONGEST_QUOTE - 3] + "..."
    return f"'{text}'"


def figure(number: float, scale: float | None = None) -> str:
    """Spell money or a rate, with as many decimals as a number the size of `scale` needs."""
    size = abs(scale or number)
    if 0 < size < 1e-7 or abs(number) >= 1e15:
        return f"{number:.3g}"
    if size >= 10_000 or size == 0:
        decimals = 0
    elif size >= 1:
        decimals = 2
    else:
        decimals = 2 - math.floor(math.log10(size))
    rounded = round(number, decimals) + 0.0  # Adding 0 turns -0.0 into 0.0.
    return f"{rounded:,.{decimals}f}"


def interval_text(interval: tuple[float, float], scale: float) -> str:
    low, high = interval
    return f"{figure(low, scale)} to {figure(high, scale)}"


def printable(text: str) -> str:
    """Make text fit to show. Users' text must not move the cursor, change colours or break a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), spell_mentions(text))


def mention(flag: str, value: object = None, in_python: str = "") -> str:
    """Name an option in a message, which the command line then shows as a flag, and Python as a keyword.

    `value` is as a shell would take it. `in_python` is the whole text for Python, where no keyword would do.
    """
    return f"{_START}{flag}{_NEXT}{'' if value is None else value}{_NEXT}{in_python}{_END}"


def spell_mentions(message: str, spell: Callable[[str, str, str], str] | None = None) -> str:
    """Write out each `mention`: as a flag, or by `spell`, which gets its three arguments."""
    plain, *marked = message.split(_START)
    for part in marked:
        inside, end, rest = part.partition(_END)
        if end and inside.count(_NEXT) == 2:
            flag, value, in_python = inside.split(_NEXT)
            plain += (spell(flag, value, in_python) if spell else f"{flag} {value}" if value else flag) + rest
        else:
            plain += _START + part
    return plain


# When two spellings of a name or a category mean the same thing.


MISSING_WORDS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", "."}
_WHOLE_NUMBER = re.compile(r"(?P<sign>[-+]?)0*(?P<digits>[0-9]+?)(?:[.,]0)?")
_FRACTION_WITH_COMMA = re.compile(r"-?[0-9]+,[0-9]+")
_LISTED_NAMES = 8
# How alike two names are, from 0 to 1.
_LIKELY_SLIP, WORTH_SUGGESTING = 0.8, 0.6
YES_NO = (("1", "0"), ("1", "-1"), ("yes", "no"), ("y", "n"), ("true", "false"), ("t", "f"))


def folded(text: str) -> str:
    """Take out differences of letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text.replace("\0", "")).casefold().split())


def column_names(header: Iterable[str]) -> list[str]:
    """Trim the cells of a header, and name a blank one by its position."""
    return [cell.strip() or f"column_{index}" for index, cell in enumerate(header, 1)]


def loose_name(name: str) -> str:
    """Give the key under which `Last Gift`, `last_gift` and R's `last.gift` are one name."""
    return re.sub(r"[ _.\-]", "", folded(name))


@lru_cache(maxsize=1 << 14)
def level_key(text: str) -> str:
    """Give the key of a category or a label, which is "" if it is missing. So 007, 7 and 7.0 are one level."""
    key = folded(text)
    if key in MISSING_WORDS:
        return ""
    key = key.rstrip(".") or key  # As typed at the end of a sentence.
    if number := _WHOLE_NUMBER.fullmatch(key):
        return number["sign"].replace("+", "") + number["digits"]
    return key.replace(",", ".") if _FRACTION_WITH_COMMA.fullmatch(key) else key


def literal_key(text: str) -> str:
    """Do as `level_key`, but keep a word for a missing value as a word, as NA for North America."""
    return level_key(text) or folded(text)


# Which texts count as one level changes scores, so a model names the rule that it was fitted under. To change the
# rule, keep the old function here under its number, and give the new one the next. Rule 1 takes in MISSING_WORDS,
# YES_NO and `literal_key` too, and sql.py writes it again in SQL.
LevelRule = Callable[[str], str]
LEVEL_RULES: dict[int, LevelRule] = {1: level_key}
LEVEL_RULE = 1


def yes_no_respellings(keys: Collection[str]) -> dict[str, str]:
    """If the keys are a yes and a no, map each other such word to one of them. Spreadsheets respell these."""
    for known in YES_NO:
        if set(keys) == set(known):
            return {word: key for pair in YES_NO for word, key in zip(pair, known, strict=True)}
    return {}


def commonest_spelling(rows_by_spelling: Mapping[str, int]) -> str:
    """Pick the spelling with the most rows. Ties go by the alphabet, so the order of the rows plays no part."""
    return max(sorted(rows_by_spelling), key=rows_by_spelling.__getitem__)


def nearest_spelling(name: str, others: Iterable[str], least_similarity: float = _LIKELY_SLIP) -> str | None:
    """Find the one of the others that the name is likely to be a typing slip for, if any."""
    spellings = {folded(other): other for other in others}
    close = difflib.get_close_matches(folded(name), spellings, n=1, cutoff=least_similarity)
    return spellings[close[0]] if close else None


def suggest_column(name: str, columns: Iterable[str], plural: str = "columns") -> str:
    """Word a hint for a name that was not found: the nearest name, or else a list."""
    names = list(columns)
    if near := nearest_spelling(name, names, WORTH_SUGGESTING):
        return f"Did you mean {quoted(near)}?"
    listed = ", ".join(map(quoted, names[:_LISTED_NAMES]))
    return f"The {plural} are {listed}{' and more' if len(names) > _LISTED_NAMES else ''}."
