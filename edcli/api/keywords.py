"""A call's keywords, checked and put in the form that their flags have."""

import os
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from edcli.errors import UsageError
from edcli.spelling import nearest_spelling
from edcli.words import quoted

_EXPR = "a number, a column's name or an expression"
_LONGEST_SHOWN = 40
_LEAST_LIKENESS = 0.7
# For the keywords of pandas and scikit-learn.
_OUR_NAMES = {"random_state": "seed", "sep": "separator", "n_jobs": "threads", "sample_weight": "weight"}


class Keywords:
    """Each method reads one keyword. One that was left out, or is None, gives None or nothing."""

    def __init__(self, given: Mapping[str, object], known: Iterable[str], call: str) -> None:
        known = list(known)
        for keyword in given:
            if keyword not in known:
                is_known_otherwise = _OUR_NAMES.get(keyword) in known
                near = _OUR_NAMES[keyword] if is_known_otherwise else nearest_spelling(keyword, known, _LEAST_LIKENESS)
                hint = f"Did you mean `{near}`?" if near else f"See help({call})."
                raise UsageError(f"{call} has no keyword `{keyword}`. {hint}")
        self._given = given

    def raw(self, keyword: str) -> Any:
        return self._given.get(keyword)

    def switch(self, keyword: str, usual: bool = False) -> bool:
        value = self.raw(keyword)
        if not isinstance(value, bool | np.bool_ | None):
            raise wrong_value(keyword, value, "True or False")
        return usual if value is None else bool(value)

    def choice(self, keyword: str, literal: Any) -> Any:
        value, names = self.raw(keyword), get_args(literal)
        if value is not None and not (isinstance(value, str) and value in names):
            raise wrong_value(keyword, value, "one of " + ", ".join(map(quoted, names)))
        return None if value is None else str(value)

    def whole_number(self, keyword: str, least: int = 0, most: int | None = None) -> int | None:
        if (value := self.raw(keyword)) is None:
            return None
        is_whole = _is_number(value) and isinstance(value, Integral)
        if not is_whole or value < least or (most is not None and value > most):
            bounds = f"{least} or more" if most is None else f"from {least} to {most:,}"
            raise wrong_value(keyword, value, f"a whole number, {bounds}")
        return int(value)

    def number(self, keyword: str) -> float | None:
        value = self.raw(keyword)
        if value is not None and not _is_number(value):
            raise wrong_value(keyword, value, "a number")
        return None if value is None else float(_text(value, keyword, "a number"))  # A huge one is then infinite.

    def pair(self, keyword: str) -> tuple[float, float] | None:
        if (value := self.raw(keyword)) is None:
            return None
        if len(numbers := each_of(value)) != 2 or not all(map(_is_number, numbers)):
            raise wrong_value(keyword, value, "two numbers")
        return float(numbers[0]), float(numbers[1])

    def path(self, keyword: str) -> str | None:
        value = self.raw(keyword)
        return None if value is None else path_text(value, keyword)

    def text(self, keyword: str, wanted: str = "a text") -> str | None:
        value = self.raw(keyword)
        return None if value is None else _text(value, keyword, wanted)

    def column(self, keyword: str) -> str | None:
        return self.text(keyword, "a column's name")

    def columns(self, keyword: str) -> tuple[str, ...]:
        return tuple(_text(name, keyword, "a column's name, or a list of them") for name in each_of(self.raw(keyword)))

    def some_columns(self, keyword: str) -> tuple[str, ...]:
        """For a keyword that means all columns when it is left out, which an empty list can hardly mean."""
        if not (names := self.columns(keyword)) and self.raw(keyword) is not None:
            raise UsageError(f"`{keyword}` is empty. Name a column, or leave it out.")
        return names

    def level(self, keyword: str) -> str | None:
        """A value of a column."""
        value = self.raw(keyword)
        return str(value) if isinstance(value, bool | np.bool_) else self.text(keyword, "one of a column's values")

    def expression(self, keyword: str) -> str | None:
        return self.text(keyword, _EXPR)

    def named_expressions(self, keyword: str) -> tuple[str, ...]:
        """Each is EXPR or NAME:EXPR."""
        value = self.raw(keyword)
        if isinstance(value, Mapping):
            return tuple(_named(name, _text(text, keyword, _EXPR)) for name, text in value.items())
        # Of several with no name the last would count, so an amount for each row must not pass for those.
        texts = each_of(value)
        is_collection = np.iterable(value) and not isinstance(value, str)
        if is_collection and (hasattr(value, "shape") or any(map(_is_number, texts))):
            raise UsageError(
                f"`{keyword}` takes {_EXPR}, or a dict of those by name. For an amount on each row, add it to the "
                "frame as a column, and give that column's name."
            )
        return tuple(_text(text, keyword, _EXPR) for text in texts)

    def named_lists(self, keyword: str) -> tuple[str, ...]:
        """Each is NAME:A,B,C."""
        value, wanted = self.raw(keyword), "a dict of lists, such as {'gamma': [0.3, 0.4]}"
        if not isinstance(value, Mapping):
            return tuple(_text(text, keyword, wanted) for text in each_of(value))
        return tuple(
            _named(name, ",".join(_text(number, keyword, wanted) for number in each_of(numbers)))
            for name, numbers in value.items()
        )


def each_of(value: Any) -> list[Any]:
    """One value, or a collection of them."""
    if value is None:
        return []
    if isinstance(value, set | frozenset):  # Their order changes from run to run.
        return sorted(value, key=str)
    is_one = isinstance(value, str | bytes | Mapping) or not np.iterable(value)
    return [value] if is_one else list(value)


def path_text(value: object, keyword: str, wanted: str = "a path") -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_value(keyword, value, wanted)
    return os.fsdecode(value)


def wrong_value(keyword: str, value: object, wanted: str) -> UsageError:
    is_plain = isinstance(value, str | Real | tuple | None) and len(repr(value)) <= _LONGEST_SHOWN
    return UsageError(f"`{keyword}` takes {wanted}, not {repr(value) if is_plain else type_words(value)}.")


def type_words(value: object) -> str:
    """With its library, since several have a DataFrame."""
    library = type(value).__module__.partition(".")[0]
    return type(value).__name__ if library in ("builtins", "pathlib") else f"{library}.{type(value).__name__}"


def _is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def _text(value: Any, keyword: str, wanted: str) -> str:
    if isinstance(value, str):
        return str(value)
    if not _is_number(value):
        raise wrong_value(keyword, value, wanted)
    return str(value) if isinstance(value, Integral) else repr(float(value)).removesuffix(".0")


def _named(name: object, text: str) -> str:
    if name is None:
        return text
    needs_backticks = any(mark in str(name) for mark in ":'\"")
    return f"`{name}`:{text}" if needs_backticks else f"{name}:{text}"
