"""The names of months and currencies in other languages, from Unicode's CLDR as Babel has it.

The tables take a moment to load, so ask only about a word that stands where a month or a currency could.
"""

import re
import unicodedata
from functools import cache

# A word means what it does in the first of these that has it.
_LOCALES = (
    "en_US en_IN de_DE de_CH fr_FR es_ES pt_BR it_IT nl_NL pl_PL ru_RU uk_UA tr_TR id_ID ms_MY sv_SE da_DK nb_NO fi_FI "
    "cs_CZ hu_HU ro_RO el_GR ur_PK"
)
_LONGEST_CURRENCY = 3
_SCALED = re.compile(r"[kKmM]\W|\W[a-zA-Z]{1,2}(?<!US)")  # Such as k€ and $bn.


def month_named(word: str) -> int | None:
    """Return the number of the month that has this name, in lower case and without a final full stop."""
    return _months().get(word)


def is_currency(word: str) -> bool:
    """Tell whether a word has a currency sign, is an ISO 4217 code, or is some country's own word for its money."""
    if any(unicodedata.category(letter) == "Sc" for letter in word):
        return not _SCALED.fullmatch(word)
    stem = word.rstrip(".")
    return 2 <= len(stem) <= _LONGEST_CURRENCY and (stem in _currency_codes() or stem in _currency_words())


@cache
def _months() -> dict[str, int]:
    from babel import Locale

    numbers = {"mrz": 3}  # German Windows has its own short form.
    for locale in map(Locale.parse, _LOCALES.split()):
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated"):
                for number, name in locale.months[context][width].items():
                    numbers.setdefault(name.casefold().rstrip("."), number)
    # Spreadsheets cut a name to three letters, where the tables often have four.
    cut = {name[:3]: {each for other, each in numbers.items() if other.startswith(name[:3])} for name in numbers}
    return {start: found.pop() for start, found in cut.items() if len(found) == 1} | numbers


@cache
def _currency_codes() -> frozenset[str]:
    from babel.core import get_global

    by_territory = get_global("territory_currencies").values()
    return frozenset(code for used in by_territory for code, _, end, is_tender in used if is_tender and end is None)


@cache
def _currency_words() -> frozenset[str]:
    from babel import Locale
    from babel.numbers import get_currency_name, get_currency_symbol, get_territory_currencies

    words = {"Fr", "TL", "грн"}  # Spreadsheets write these, where the tables have a code or a sign.
    for locale in map(Locale.parse, _LOCALES.split()):
        code = get_territory_currencies(locale.territory or "")[0]
        short_name = get_currency_name(code, locale=locale).split()[-1][:_LONGEST_CURRENCY]  # As руб for рубль.
        words |= {get_currency_symbol(code, locale).rstrip("."), *[short_name] * (not short_name.isascii())}
    return frozenset(form for word in words for form in (word, word.capitalize(), word.upper()))  # But ft is feet.
