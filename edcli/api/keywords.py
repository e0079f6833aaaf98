"""Python's side of the options: from keywords to their values, and from flags in messages to keywords."""

from __future__ import annotations

import inspect
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from inspect import Parameter
from numbers import Integral, Real
from typing import Any, Generic, NamedTuple, TypeVar, get_args

import numpy as np

from edcli.api.frames import columns_of, is_frame
from edcli.errors import EdcliError, EdcliWarning, UsageError
from edcli.io.files import Data, DataFiles, FrameData
from edcli.log import Caller, View
from edcli.options import ARGUMENTS, COMMANDS, LogOptions, Option, Options, keyword_of, listing_order
from edcli.spelling import nearest_spelling
from edcli.text import printable, quoted, spell_mentions

O = TypeVar("O", bound=Options)  # noqa: E741
F = TypeVar("F", bound=Callable[..., Any])

_ROWS = "a Polars or pandas DataFrame, a path, or a list of paths"
_EXPR = "a number, a column's name or an expression"
# What an error says that an option takes: by its keyword where that says more, and else by its kind.
_WANTED = {
    "top": "a whole number of rows, a share such as '10%', or a column's name",
    "budget": "a sum, or a column's name",
    "by": "a column's name or an expression",
    "cluster": "a scheduler's address",
    "max_drift": "a number",
    "min_lead": "a sum",
    "min_savings": "a share",
}
_WANTED_OF_KIND = {
    "column": "a column's name",
    "columns": "a column's name, or a list of them",
    "expression": _EXPR,
    "level": "one of a column's values",
    "named lists": "a dict of lists, such as {'gamma': [0.3, 0.4]}",
}
# The help of the options that work otherwise in Python.
_PYTHON_HELP = {
    "output": "Save it to this file.",
    "quiet": "Print no notes.  [default: True]",
    "strict": "Raise an error if there is a warning.",
}
_LONGEST_SHOWN = 40
_LEAST_SIMILARITY = 0.7
# These are the keywords of pandas and scikit-learn.
_OUR_NAMES = {"random_state": "seed", "sep": "separator", "n_jobs": "threads", "sample_weight": "weight"}
_BY_FLAG = {
    flag: option for command in COMMANDS.values() for option in command.declared().values() for flag in option.flags
}


class Call(NamedTuple, Generic[O]):
    """One call of the Python interface. Its keywords are a command's options, but for --json and those left out."""

    name: str
    command: type[O]
    left_out: tuple[str, ...] = ()

    @property
    def keywords(self) -> dict[str, str]:
        """The attribute that each keyword sets."""
        return {
            keyword: name
            for name, option in self.command.declared().items()
            if option.heading != ARGUMENTS and name not in ("json", *self.left_out)
            for keyword in option.keywords
        }

    def options(self, given: Mapping[str, object], **arguments: object) -> O:
        """Check the keywords, and put their values in the form that the flags have. None means left out."""
        keywords, declared = self.keywords, self.command.declared()
        values: dict[str, object] = {"quiet": True}
        given_as: dict[str, str] = {}
        for keyword, value in given.items():
            if keyword not in keywords:
                raise self._unknown(keyword)
            if value is not None:
                name = keywords[keyword]
                if given_as.setdefault(name, keyword) != keyword:
                    raise UsageError(f"`{given_as[name]}` and `{keyword}` are two names for one keyword. Use one.")
                values[name] = _value_of(declared[name], keyword, value)
        return self.command(**values | arguments)

    def _unknown(self, keyword: str) -> UsageError:
        near = _OUR_NAMES.get(keyword)
        if near not in self.keywords:
            near = nearest_spelling(keyword, self.keywords, _LEAST_SIMILARITY)
        hint = f"Did you mean `{near}`?" if near else f"See help({self.name})."
        return UsageError(f"{self.name} has no keyword `{keyword}`. {hint}")

    def documented(self, function: F) -> F:
        """List the keywords in a function's signature and docstring, for `help()` and for completion."""
        declared, signature = self.command.declared(), inspect.signature(function)
        keywords = [Parameter(keyword, Parameter.KEYWORD_ONLY, default=None) for keyword in self.keywords]
        named = [each for each in signature.parameters.values() if each.kind != Parameter.VAR_KEYWORD]
        function.__signature__ = signature.replace(parameters=named + keywords)  # type: ignore[attr-defined]
        lines = [inspect.getdoc(function) or "", ""]
        options = {name: declared[name] for name in self.keywords.values()}
        for name in sorted(options, key=lambda name: listing_order(options[name])):
            option = options[name]
            words = _PYTHON_HELP.get(name) or in_keywords(option.description)
            words = textwrap.fill(words.replace("Repeatable.", "It may be a list."), 100)
            lines += [f"{', '.join(option.keywords)}: {option.metavar or 'bool'}", textwrap.indent(words, "    ")]
        function.__doc__ = "\n".join(lines)
        return function


def _value_of(option: Option, keyword: str, value: Any) -> object:
    wanted = _WANTED.get(keyword) or _WANTED_OF_KIND.get(option.kind, "a text")
    match option.kind:
        case "switch":
            if not isinstance(value, bool | np.bool_):
                raise wrong_value(keyword, value, "True or False")
            return bool(value)
        case "choice":
            if not (isinstance(value, str) and value in get_args(option.choices)):
                raise wrong_value(keyword, value, "one of " + ", ".join(map(quoted, get_args(option.choices))))
            return str(value)
        case "count":
            return _whole_number(value, keyword, option.least or 0, option.most)
        case "number":
            if not _is_number(value):
                raise wrong_value(keyword, value, "a number")
            return float(_text(value, keyword, "a number"))  # A huge one is then infinite.
        case "pair":
            if len(numbers := each_of(value)) != 2 or not all(map(_is_number, numbers)):
                raise wrong_value(keyword, value, "two numbers")
            return float(numbers[0]), float(numbers[1])
        case "path":
            return path_text(value, keyword)
        case "table":
            return table_of(value, keyword, f"the {keyword} frame")
        case "tables":
            if isinstance(value, Mapping):
                return tuple(table_of(rows, keyword, str(name)) for name, rows in value.items())
            tables = value if isinstance(value, list | tuple) else [value]
            return tuple(
                table_of(rows, keyword, keyword + str(number or ""))
                for number, rows in enumerate(tables, int(len(tables) > 1))
            )
        case "models":
            return value  # `Model.evaluate` has opened them.
        case "level" if isinstance(value, bool | np.bool_):
            return str(value)
        case "levels":
            return tuple(
                str(each) if isinstance(each, bool | np.bool_) else _text(each, keyword, wanted)
                for each in each_of(value)
            )
        case "named expressions":
            return _named_expressions(value, keyword)
        case "named lists" if isinstance(value, Mapping):
            lists = (
                (name, [_text(each, keyword, wanted) for each in each_of(numbers)]) for name, numbers in value.items()
            )
            return tuple(_named(name, ",".join(texts)) for name, texts in lists)
        case "columns" | "named lists":
            texts = tuple(_text(each, keyword, wanted) for each in each_of(value))
            if keyword == "features" and not texts:  # Left out, it means all columns, which this can hardly mean.
                raise UsageError(f"`{keyword}` is empty. Name a column, or leave it out.")
            return texts
    if keyword == "as_of" and isinstance(value, date):
        return value.isoformat()
    if keyword == "top" and isinstance(value, float) and 0 < value <= 1:  # It may be meant as a share.
        raise wrong_value(keyword, value, wanted)
    return _text(value, keyword, wanted)


def _whole_number(value: Any, keyword: str, least: int, most: int | None) -> int:
    is_whole = _is_number(value) and isinstance(value, Integral)
    if not is_whole or value < least or (most is not None and value > most):
        bounds = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise wrong_value(keyword, value, f"a whole number, {bounds}")
    return int(value)


def _named_expressions(value: Any, keyword: str) -> tuple[str, ...]:
    """Spell each as EXPR or NAME:EXPR."""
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


def table_of(rows: object, keyword: str, frame_name: str) -> Data:
    """Read a frame, a path or a list of paths."""
    if is_frame(rows):
        return FrameData(columns_of(rows), frame_name)
    if hasattr(rows, "collect_schema"):
        raise UsageError(f"`{keyword}` takes {_ROWS}, not {type_words(rows)}. Call its collect() first.")
    if hasattr(rows, "shape") or rows is None:
        raise wrong_value(keyword, rows, _ROWS)
    if not (paths := each_of(rows)) or any(map(is_frame, paths)):
        raise UsageError(f"`{keyword}` takes {_ROWS}, not {'a list of frames' if paths else 'an empty list'}.")
    return DataFiles(tuple(path_text(path, keyword, _ROWS) for path in paths))


def each_of(value: Any) -> list[Any]:
    """List one value, or the items of a collection."""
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
    """Name a value's type with its library, since several have a DataFrame."""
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


def _callers_level() -> int:
    """Find the stack level of the line that called edcli, as seen from the function that asks."""
    frame, level, outermost = inspect.currentframe(), 0, 0
    while frame:
        if str(frame.f_globals.get("__name__")).startswith("edcli."):
            outermost = level
        frame, level = frame.f_back, level + 1
    return outermost + 1


def in_keywords(message: str, renamed: Mapping[str, str] | None = None) -> str:
    """Spell each option that a message mentions as a keyword. `renamed` has those that the caller knows otherwise."""

    def spell(flag: str, value: str, in_python: str) -> str:
        if in_python or flag not in _BY_FLAG:
            return in_python or f"{flag} {value}".strip()
        keyword = keyword_of(flag if flag.startswith("--") else _BY_FLAG[flag].flags[0])
        keyword = (renamed or {}).get(keyword, keyword)
        if _BY_FLAG[flag].kind == "switch":
            return f"`{keyword}=True`"
        is_literal = value.startswith("'") or re.fullmatch(r"-?\d[\d.]*(e[-+]?\d+)?", value)
        return f"`{keyword}={value if is_literal else repr(value)}`" if value else f"`{keyword}`"

    return spell_mentions(message, spell)


class PythonCaller(Caller):
    """Raises warnings through `warnings`, prints notes only if asked to, and keeps the result."""

    view: View

    def __init__(self, options: LogOptions, invocation: str = "", renamed: Mapping[str, str] | None = None) -> None:
        super().__init__(options.strict)
        self._quiet, self.invocation, self._renamed = options.quiet, invocation, renamed

    def show(self, view: View, to_stderr: bool = False, unsaved: str | None = None) -> None:
        self.view = view

    def _show_note(self, text: str) -> None:
        if not self._quiet:
            print(printable(in_keywords(text, self._renamed)), file=sys.stderr)

    def _show_warning(self, text: str) -> None:
        warnings.warn(printable(in_keywords(text, self._renamed)), EdcliWarning, stacklevel=_callers_level())


@contextmanager
def errors_in_keywords(renamed: Mapping[str, str] | None = None) -> Iterator[None]:
    """Within this block, errors name keywords in place of flags."""
    try:
        yield
    except EdcliError as error:
        # A new one, so that its traceback ends at the caller and does not lead through our own code.
        raise type(error)(printable(in_keywords(error.message, renamed))) from None
