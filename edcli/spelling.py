"""When two spellings of a column's name, or of a level, mean the same thing."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache

from edcli.text import quoted

MISSING_WORDS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", "."}
_WHOLE_NUMBER = re.compile(r"(?P<sign>[-+]?)0*(?P<digits>[0-9]+?)(?:[.,]0)?")
_FRACTION_WITH_COMMA = re.compile(r"-?[0-9]+,[0-9]+")
_CLOCK = re.compile(r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9]))? ?(?P<half>[ap]m)?")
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
# YES_NO and `literal_key` too, and sql/query.py writes it again in SQL.
LevelRule = Callable[[str], str]
LEVEL_RULES: dict[int, LevelRule] = {1: level_key}
LEVEL_RULE = 1


def yes_no_respellings(keys: Collection[str]) -> dict[str, str]:
    """If the keys are a yes, a no or both, map each other such word to its key. Spreadsheets respell these."""
    for known in YES_NO:
        if set(keys) == set(known):
            return {word: key for pair in YES_NO for word, key in zip(pair, known, strict=True)}
    return {word: key for key in keys for word in keys_that_match(key)} if len(keys) == 1 else {}


def clock_spellings(key: str) -> list[str]:
    """List the keys of the same time of day, from `09:00:00` on, or none if this is no such time."""
    time = _CLOCK.fullmatch(key)
    if not time or int(time["hour"]) > (12 if time["half"] else 23):
        return []
    hour = int(time["hour"]) % 12 + 12 * (time["half"] == "pm") if time["half"] else int(time["hour"])
    seconds = [f":{time['second']}"] if int(time["second"] or 0) else [":00", ""]
    clocks = [(hour, ""), (hour % 12 or 12, " pm" if hour >= 12 else " am")]
    spellings = (
        f"{number:0{digits}}:{time['minute']}{second}{half}"
        for number, half in clocks
        for digits in (2, 1)
        for second in seconds
    )
    return list(dict.fromkeys([*spellings, key]))


def clock_respellings(keys: Collection[str]) -> dict[str, str]:
    """Map each other spelling of a time of day to its key, unless several of the keys are that time."""
    spellings = {key: found for key in keys if (found := clock_spellings(key))}
    times = Counter(found[0] for found in spellings.values())
    return {other: key for key, found in spellings.items() if times[found[0]] == 1 for other in found}


def yes_and_no_among(levels: Collection[str]) -> tuple[str, ...]:
    """Return the keys of a column's levels if they are a yes and a no, and nothing otherwise."""
    keys = set(map(level_key, levels)) - {""} if len(levels) <= 3 else set()
    return next((pair for pair in YES_NO if keys == set(pair)), ())


def keys_that_match(key: str, is_yes_or_no: bool = False) -> list[str]:
    """List a key with its equals in a comparison. Spreadsheets and databases respell yes, no and times of day."""
    for side, truth in enumerate(("true", "false")):
        if key in (words := {pair[side] for pair in YES_NO}):
            return sorted({key, truth}.union(words - {"-1"} if is_yes_or_no or key == truth else ()))
    return clock_spellings(key) or [key]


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
