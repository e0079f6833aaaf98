"""The keywords of each call. Each is the flag of that name, and None is the same as leaving it out."""

import inspect
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, get_args

import numpy as np

from edcli import options
from edcli.api.frames import columns_of, is_frame
from edcli.costs.bind import NEW_COST_FLAGS, CostFlags
from edcli.costs.spec import CostMatrix
from edcli.errors import EdcliError, EdcliWarning, Log, UsageError
from edcli.io.dialect import Dialect, mark_named
from edcli.io.files import Data, DataFiles, FrameData
from edcli.io.join import OutcomesSource, outcomes_source
from edcli.options import DateOrder, KernelName, LearnerName, LossName, MethodName, MissingOutcome, Transform
from edcli.policy.limits import Limits
from edcli.policy.scoring import DecisionFlags
from edcli.text import nearest_spelling, printable, quoted

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

FilePath: TypeAlias = str | os.PathLike[str]
Frame: TypeAlias = "pl.DataFrame | pd.DataFrame"
Rows: TypeAlias = "FilePath | Sequence[FilePath] | pl.DataFrame | pd.DataFrame"
Columns: TypeAlias = str | Sequence[str]
# A number, a column's name, or arithmetic over columns.
Expr: TypeAlias = str | float
# By name in a dict, where the key None is for the one that has no name.
NamedExprs: TypeAlias = Expr | Mapping[Any, Expr] | Sequence[str]


class LogOptions(TypedDict, total=False):
    quiet: bool | None
    strict: bool | None


class CellOptions(LogOptions, total=False):
    """These hold for a frame as for a file."""

    decimal: str | None
    date_order: DateOrder | None
    rejects: FilePath | None
    threads: int | None


class FileOptions(TypedDict, total=False):
    separator: str | None
    encoding: str | None
    skip_rows: int | None
    no_header: bool | None
    sheet: str | None


class OutcomeOptions(TypedDict, total=False):
    outcomes: "Rows | None"
    on: str | None
    missing_outcome: MissingOutcome | None
    propensity: Expr | None


class PriceOptions(TypedDict, total=False):
    gamma: NamedExprs | None
    tp_cost: NamedExprs | None
    fp_cost: NamedExprs | None
    fn_cost: Expr | None
    tn_cost: Expr | None


class PolicyOptions(PriceOptions, total=False):
    top: int | str | None
    budget: float | str | None
    per: str | None


class FitOptions(PriceOptions, OutcomeOptions, FileOptions, CellOptions, total=False):
    value: NamedExprs | None
    label: str | None
    positive: str | float | bool | None
    cost: Expr | None
    otherwise: str | float | bool | None
    control: str | float | bool | None
    treatment: str | None
    weight: Expr | None
    loss: LossName | None
    learner: LearnerName | None
    method: MethodName | None
    lambda_: float | None
    no_intercept: bool | None
    transform: Transform | None
    kernel: KernelName | None
    kernel_width: float | None
    features: Columns | None
    ignore: Columns | None
    categorical: Columns | None
    increasing: Columns | None
    decreasing: Columns | None
    cv: int | None
    group: str | None
    time: str | None
    seed: int | None
    cluster: str | None
    output: FilePath | None
    report: FilePath | None


class DecideOptions(PolicyOptions, CellOptions, total=False):
    keep: Columns | None
    prefix: str | None
    selected: bool | None
    sort: bool | None
    reasons: int | None
    supporting: bool | None
    max_drift: float | None


class AssumptionOptions(TypedDict, total=False):
    mean_stake: float | None
    variance: float | None
    tail: tuple[float, float] | None
    sigma: float | None
    range: tuple[float, float] | None
    subgaussian: tuple[float, float] | None
    noise: tuple[float, float] | None
    noise_mass: tuple[float, float] | None
    margin: float | None


class EvaluateOptions(PolicyOptions, OutcomeOptions, AssumptionOptions, FileOptions, CellOptions, total=False):
    against: Any  # A Model or a path, a list of those, or a dict of them by name.
    baseline: NamedExprs | None
    vary: Mapping[str, Sequence[float]] | Columns | None
    like: "Rows | None"
    by: str | None
    min_lead: float | None
    min_savings: float | str | None
    truth: bool | None
    cluster: str | None
    report: FilePath | None


# A call's keywords, checked and put in the form that their flags have.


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


# The workflows' messages name flags. A caller in Python reads keywords.


_TYPES = FitOptions.__annotations__ | DecideOptions.__annotations__ | EvaluateOptions.__annotations__
_KEYWORDS = {"--" + keyword.rstrip("_").replace("_", "-"): keyword for keyword in _TYPES}
_SWITCHES = {keyword for keyword, accepted in _TYPES.items() if accepted == bool | None}
# The words that are a flag's value where they follow it. Any other word there goes on with the sentence.
_VALUE_WORDS = {
    "loss": get_args(options.LossName),
    "learner": get_args(options.LearnerName),
    "method": get_args(options.MethodName),
    "transform": get_args(options.Transform),
    "missing_outcome": get_args(options.MissingOutcome),
    "date_order": get_args(options.DateOrder),
    "encoding": ("utf-16-le",),
    "decimal": (".", ","),
}
_PHRASES = {
    "--vary gamma:0.68,0.88": "`vary={'gamma': [0.68, 0.88]}`",
    "`edcli evaluate`": "`model.evaluate`",
    "`edcli explain`": "`model.explain`",
    "--ignore for fit or --keep for predict": "`ignore`",
    "leave it out with --keep": "do not keep it",
    "--rejects FILE": "`rejects`",
}
# Text in quotes is the user's, unless the quote is an apostrophe.
_QUOTED = r"(?<!\w)'[^']*'"
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_FLAG_OR_QUOTED = re.compile(
    rf"{_QUOTED}|(?<![\w-])(?P<flag>--[a-z]+(?:-[a-z]+)*)"
    rf"(?: (?:(?P<literal>{_QUOTED}|{_NUMBER}(?![\w%]|\.\d))|(?P<share>{_NUMBER}%)|(?P<word>[a-z][\w-]*|[.,])))?"
)


def in_keywords(message: str, renamed: Mapping[str, str] | None = None) -> str:
    """`renamed` has the keywords that the caller knows by other names."""

    def reworded(match: re.Match[str]) -> str:
        keyword = _KEYWORDS.get(match["flag"])
        if keyword is None:
            return match[0]
        name = (renamed or {}).get(keyword, keyword)
        rest = match[0].removeprefix(match["flag"])
        if keyword in _SWITCHES:
            return f"`{name}=True`{rest}"
        if match["literal"]:
            return f"`{name}={match['literal']}`"
        if match["share"] or match["word"] in _VALUE_WORDS.get(keyword, ()):
            return f"`{name}={rest.strip()!r}`"
        return f"`{name}`{rest}"

    for phrase, in_python in _PHRASES.items():
        message = message.replace(phrase, in_python)
    return _FLAG_OR_QUOTED.sub(reworded, message)


# What a call says besides its result: errors and warnings in terms of keywords, and notes if they are asked for.


class CallLog(Log):
    def __init__(self, strict: bool = False, quiet: bool = True, renamed: Mapping[str, str] | None = None) -> None:
        """`renamed` has the keywords that the caller knows by other names."""
        super().__init__(strict)
        self._quiet, self._renamed = quiet, renamed

    def _show_note(self, text: str) -> None:
        if not self._quiet:
            print(printable(in_keywords(text, self._renamed)), file=sys.stderr)

    def _show_warning(self, text: str) -> None:
        warnings.warn(printable(in_keywords(text, self._renamed)), EdcliWarning, stacklevel=_callers_level())


@contextmanager
def errors_in_keywords(renamed: Mapping[str, str] | None = None) -> Iterator[None]:
    try:
        yield
    except EdcliError as error:
        # A new one, so that its traceback ends at the caller and does not lead through our own code.
        raise type(error)(printable(in_keywords(str(error), renamed))) from None


def _callers_level() -> int:
    """The stack level of the line that called edcli, as seen from the function that asks."""
    frame, level, outermost = inspect.currentframe(), 0, 0
    while frame:
        if str(frame.f_globals.get("__name__")).startswith("edcli."):
            outermost = level
        frame, level = frame.f_back, level + 1
    return outermost + 1


# From a call's keywords to the parts that several requests have.


COST_KEYWORDS = CostMatrix(tp="tp_cost", fp="fp_cost", fn="fn_cost", tn="tn_cost")
_TOP = "a whole number of rows, a share such as '10%', or a column's name"
_ROWS = "a Polars or pandas DataFrame, a path, or a list of paths"


def log_of(given: Keywords) -> CallLog:
    return CallLog(given.switch("strict"), given.switch("quiet", usual=True))


def threads_of(given: Keywords) -> int | None:
    return given.whole_number("threads", 1, options.MOST_THREADS)


def main_data(rows: object, given: Keywords) -> Data:
    dialect = Dialect(
        separator=mark_named(given.text("separator")),
        encoding=given.text("encoding"),
        decimal=mark_named(given.text("decimal")),
        skip_rows=given.whole_number("skip_rows", 0, options.MOST_SKIPPED_ROWS),
        date_order=given.choice("date_order", options.DateOrder),
        no_header=given.switch("no_header"),
        sheet=given.text("sheet"),
    )
    if is_frame(rows):
        _refuse_layout(given)
    return replace(_data(rows, "data", "the frame"), dialect=dialect, rejects=given.path("rejects"))


def _refuse_layout(given: Keywords) -> None:
    """An encoding may be meant for another file of the call."""
    for keyword in FileOptions.__annotations__:
        if keyword != "encoding" and given.raw(keyword):
            raise UsageError(f"`{keyword}` says how a file is laid out, and the data is a frame. Leave it out.")


def companion(main: Data, given: Keywords, keyword: str, has_same_columns: bool = False) -> Data | None:
    if (rows := given.raw(keyword)) is None:
        return None
    data = _data(rows, keyword, f"the {keyword} frame")
    return replace(data, dialect=main.dialect.of_companion(has_same_columns))


def late_outcomes(main: Data, given: Keywords) -> OutcomesSource | None:
    return outcomes_source(companion(main, given, "outcomes"), given.column("on"))


def _data(rows: object, keyword: str, frame_name: str) -> Data:
    if is_frame(rows):
        return FrameData(columns_of(rows), frame_name)
    if hasattr(rows, "collect_schema"):
        raise UsageError(f"`{keyword}` takes {_ROWS}, not {type_words(rows)}. Call its collect() first.")
    if hasattr(rows, "shape") or rows is None:
        raise wrong_value(keyword, rows, _ROWS)
    if not (paths := each_of(rows)) or any(map(is_frame, paths)):
        raise UsageError(f"`{keyword}` takes {_ROWS}, not {'a list of frames' if paths else 'an empty list'}.")
    return DataFiles(tuple(path_text(path, keyword, _ROWS) for path in paths))


def paths_read(sources: Iterable[Data | None]) -> list[str]:
    return [path for data in sources if isinstance(data, DataFiles) for path in data.paths]


def cost_flags(given: Keywords) -> CostFlags:
    otherwise, control = given.level("otherwise"), given.level("control")
    if otherwise is not None and control is not None:
        raise UsageError("`otherwise` and `control` are two names for one keyword. Use one.")
    return CostFlags(
        value=given.named_expressions("value"),
        label=given.column("label"),
        gamma=given.named_expressions("gamma"),
        cost=given.expression("cost"),
        matrix=COST_KEYWORDS.map(given.named_expressions),
        positive=given.level("positive"),
        weight=given.expression("weight"),
        missing_outcome=given.choice("missing_outcome", options.MissingOutcome) or CostFlags.missing_outcome,
        otherwise=control if otherwise is None else otherwise,
        treatment=given.column("treatment"),
        propensity=given.expression("propensity"),
    )


def decision_flags(given: Keywords) -> DecisionFlags:
    keywords = zip(NEW_COST_FLAGS, ("gamma", *COST_KEYWORDS), strict=True)
    new_costs = {flag: texts for flag, keyword in keywords if (texts := given.named_expressions(keyword))}
    top = given.text("top", _TOP)
    if isinstance(share := given.raw("top"), float) and 0 < share <= 1:
        raise wrong_value("top", share, _TOP)
    return DecisionFlags(Limits(top, given.text("budget", "a sum, or a column's name"), given.column("per")), new_costs)
