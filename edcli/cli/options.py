"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_args

from typer import Argument, Option

from edcli.errors import UsageError
from edcli.options import MOST_SKIPPED_ROWS, MOST_THREADS, DateOrder, MissingOutcome

if TYPE_CHECKING:
    from edcli.io.files import DataFiles
    from edcli.io.join import OutcomesSource
    from edcli.policy.scoring import DecisionFlags

NAMED_EXPR = "[NAME:]EXPR"


def option(metavar: str, help_text: str, *flags: str, **settings: Any) -> Any:
    """An option that takes a value. Without `flags`, it is named after its parameter."""
    return Option(*flags, metavar=metavar, help=help_text, **settings)


def choice(names: Any, help_text: str) -> Any:
    """An option that takes one of a Literal's names."""
    return option("|".join(get_args(names)), help_text)


def switch(flag: str, help_text: str) -> Any:
    return Option(flag, help=help_text)


ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A model file that `fit` wrote.")]
_DATA_HELP = "Files or folders, read as one table: text, Parquet or .xlsx, compressed or not. - is standard input."
DataArgument = Annotated[list[str], Argument(metavar="DATA...", help=_DATA_HELP)]
OptionalDataArgument = Annotated[list[str] | None, Argument(metavar="DATA...", help=f"{_DATA_HELP}  [default: -]")]
ClusterOption = Annotated[
    str | None,
    option("ADDRESS", "Spread the work over the workers of this Dask scheduler, which you must trust."),
]
ReportOption = Annotated[str | None, option("FILE.html", "Also write a self-contained page with plots.")]
MissingOutcomeOption = Annotated[
    MissingOutcome | None,
    choice(MissingOutcome, "What to do with rows that have no value or label.  [default: as in the model]"),
]
PrefixOption = Annotated[str, option("TEXT", "Put this before the new columns' names.")]
JsonOption = Annotated[bool, switch("--json", "Print one JSON document instead of tables.")]


class ReaderOptions(NamedTuple):
    separator: Annotated[str | None, option("CHAR", "The mark between cells, such as ';' or tab.")] = None
    encoding: Annotated[str | None, option("NAME", "The text encoding, such as cp1251.")] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: '.' or ','.")] = None
    skip_rows: Annotated[
        int | None, option("N", "The number of lines above the header.", min=0, max=MOST_SKIPPED_ROWS)
    ] = None
    no_header: Annotated[
        bool, switch("--no-header", "The first row is data. The columns are column_1, column_2, ...")
    ] = False
    sheet: Annotated[str | None, option("NAME", "The worksheet.  [default: the first visible one]")] = None
    date_order: Annotated[DateOrder | None, choice(DateOrder, "Whether 01/02/2026 has the day or the month first.")] = (
        None
    )
    rejects: Annotated[str | None, option("FILE", "Put rows that cannot be read here, and go on.")] = None
    threads: Annotated[
        int | None, option("N", "Threads to use.  [default: the cores allowed]", min=1, max=MOST_THREADS)
    ] = None

    def data_files(self, paths: list[str] | None) -> "DataFiles":
        from edcli.io.dialect import Dialect, mark_named
        from edcli.io.files import DataFiles

        dialect = Dialect(
            separator=mark_named(self.separator),
            encoding=self.encoding,
            decimal=mark_named(self.decimal),
            skip_rows=self.skip_rows,
            date_order=self.date_order,
            no_header=self.no_header,
            sheet=self.sheet,
        )
        return DataFiles(tuple(paths or ["-"]), dialect=dialect, rejects=self.rejects)


class PolicyOptions(NamedTuple):
    """`predict` and `evaluate` decide alike under these."""

    top: Annotated[str | None, option("N|P%", "Act on at most so many rows, by expected gain.")] = None
    budget: Annotated[str | None, option("X", "Spend at most this, by expected gain for each unit spent.")] = None
    per: Annotated[
        list[str] | None, option("COL", "The limits hold for each value of this column. They may then be columns too.")
    ] = None
    gamma: Annotated[list[str] | None, option(NAMED_EXPR, "A new cost of acting, without refitting.")] = None
    tp_cost: Annotated[list[str] | None, option(NAMED_EXPR, "A new cost of acting on a positive row.")] = None
    fp_cost: Annotated[list[str] | None, option(NAMED_EXPR, "A new cost of acting on a negative row.")] = None
    fn_cost: Annotated[list[str] | None, option("EXPR", "A new cost of not acting on a positive row.")] = None
    tn_cost: Annotated[list[str] | None, option("EXPR", "A new cost of not acting on a negative row.")] = None

    def decision_flags(self) -> "DecisionFlags":
        from edcli.costs.bind import NEW_COST_FLAGS
        from edcli.policy.limits import Limits
        from edcli.policy.scoring import DecisionFlags

        if self.per and len(self.per) > 1:
            raise UsageError("--per takes one column. For each pair of values, add a column that joins the two.")
        typed = self.gamma, self.tp_cost, self.fp_cost, self.fn_cost, self.tn_cost
        costs = zip(NEW_COST_FLAGS, typed, strict=True)
        new_costs = {flag: texts for flag, texts in costs if texts}
        return DecisionFlags(Limits(self.top, self.budget, self.per[0] if self.per else None), new_costs)


class OutcomesOptions(NamedTuple):
    outcomes: Annotated[str | None, option("FILE", "Take the outcomes from this file, joined by --on.")] = None
    on: Annotated[str | None, option("COL", "The key that both files have. It matches as text.")] = None

    @property
    def paths(self) -> list[str]:
        return [] if self.outcomes is None else [self.outcomes]

    def source(self, data: "DataFiles") -> "OutcomesSource | None":
        from edcli.io.files import DataFiles
        from edcli.io.join import outcomes_source

        late = None if self.outcomes is None else DataFiles((self.outcomes,), dialect=data.dialect.of_companion())
        return outcomes_source(late, self.on)


class LogOptions(NamedTuple):
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors on standard error.")] = False
    strict: Annotated[bool, switch("--strict", "Fail with exit code 4 if there is a warning.")] = False


# The options that state the paper's conditions, for `bound` and `evaluate --truth`.


_Pair = tuple[float, float] | None


class AssumptionOptions(NamedTuple):
    """Each has the name of a field of Assumptions."""

    mean_stake: Annotated[float | None, option("W", "The mean of |gain|.")] = None
    variance: Annotated[float | None, option("V", "(B) For every x, the value's variance is at most V.")] = None
    tail: Annotated[_Pair, option("BETA C", "(B) For every x, P(|value - mean| >= t) <= C / t^BETA.")] = None
    sigma: Annotated[float | None, option("S", "(C) The noise is Gaussian, with a deviation of at most S.")] = None
    range: Annotated[_Pair, option("LO HI", "(C) Every value lies from LO to HI.")] = None
    subgaussian: Annotated[_Pair, option("C RATE", "(C) For every x, P(|value - mean| >= t) <= C exp(-RATE t^2).")] = (
        None
    )
    noise: Annotated[_Pair, option("ALPHA C_D", "(D) Any rule errs on a share of at most C_D regret^ALPHA.")] = None
    noise_mass: Annotated[_Pair, option("ALPHA B", "(D) P(|true gain| <= t) <= B t^(ALPHA / (1 - ALPHA)).")] = None
    margin: Annotated[float | None, option("T0", "(D) No true gain lies within T0 of 0.")] = None


# Options that several commands share, declared once.
#
# A group is a named tuple whose fields are options. A command takes the whole group as one parameter.


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer has to see it: with a parameter for each option of each group."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if hasattr(parameter.annotation, "_fields"):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def spread(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*(values.pop(option) for option in group._fields))
        command(**values)

    by_keyword = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    spread.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread
