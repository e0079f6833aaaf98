"""Every option of every command, each declared once.

The command line, its --help, Python's keywords and the command that a model records are all made from these
declarations. This module loads nothing heavy, so that --help is quick.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from keyword import iskeyword
from typing import Any, Literal, Self, get_args

from edcli.errors import UsageError
from edcli.text import mention

LossName = Literal["hinge", "squared-hinge", "squared", "logistic", "exponential", "modified-huber", "sigmoid"]
LearnerName = Literal["linear", "kernel", "boost", "scorecard", "rules", "auto"]
MethodName = Literal["surrogate", "regression", "two-stage", "auto"]
Transform = Literal["rank", "standard", "none"]
KernelName = Literal["rbf", "polynomial"]
MissingOutcome = Literal["error", "zero", "drop"]
Observed = Literal["acted", "skipped", "both"]
DateOrder = Literal["dmy", "mdy"]
DATE_ORDER_WORDS: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first"}
SqlDialect = Literal["duckdb", "postgres", "sqlite", "spark"]
MOST_DEPTH = 4
ScenarioName = Literal["donors", "loans", "payments", "campaign", "orders", "ring", "gaussian", "heavy-tails", "margin"]

# The kind of an option says how the command line and Python may give its value.
Kind = Literal[
    "switch", "choice", "count", "number", "pair", "text", "path", "column", "level", "expression", "table",
    "columns", "levels", "named expressions", "named lists", "models", "paths", "tables",
]  # fmt: skip
REPEATABLE_KINDS = ("columns", "levels", "named expressions", "named lists", "models", "paths", "tables")
_USUAL_METAVARS = {
    "column": "COL",
    "columns": "COL",
    "count": "N",
    "expression": "EXPR",
    "named expressions": "[NAME:]EXPR",
    "path": "FILE",
    "table": "FILE",
    "tables": "FILE",
}
# A path or several from the command line. From Python it may also be a frame's `Data`, or a `ModelFile`.
Source = Any

# These are the headings of --help. The everyday ones are listed first, and the theory's last.
BASELINES = "Rivals and gates"
COSTS = "Costs"
ACTIONS = "Actions and experiments"
HISTORY = "Logs and related tables"
LIMITS = "Limits"
TESTING = "Testing the decisions"
ROWS = "Outcomes and rows"
COLUMNS = "Columns"
METHOD = "Method and validation"
BOUNDS = "The paper's bounds"
OUTPUT = "Output"
READING = "Reading files"
RUNNING = "Running"
HEADINGS = COSTS, OUTPUT, BASELINES, LIMITS, TESTING, COLUMNS, HISTORY, ACTIONS, ROWS, READING, RUNNING, METHOD, BOUNDS
ARGUMENTS = "Arguments"  # An option under this heading has no flag.
REQUIRED: Any = ...


@dataclass
class Option:
    """The declaration of one option. Its flag and its keyword follow from the name of its attribute."""

    heading: str
    kind: Kind
    help: str
    metavar: str = ""
    _: KW_ONLY
    default: Any = None
    choices: Any = None  # A Literal.
    least: int | None = None
    most: int | None = None
    flags: tuple[str, ...] = ()  # Give these where it has several, or where the first differs from the attribute.
    is_listed_first: bool = False  # If so, --help lists it first under its heading.
    shapes_model: bool = True  # If not, the command that a model records leaves it out.

    def __set_name__(self, owner: type, name: str) -> None:
        self.flags = self.flags or ("--" + name.replace("_", "-"),)
        self.metavar = self.metavar or _USUAL_METAVARS.get(self.kind) or "|".join(get_args(self.choices))
        if self.default is None:
            self.default = () if self.kind in REPEATABLE_KINDS else False if self.kind == "switch" else None

    @property
    def keywords(self) -> list[str]:
        """Its names in Python."""
        return [keyword_of(flag) for flag in self.flags if flag.startswith("--")]

    @property
    def description(self) -> str:
        """Its help, with any default that the help does not give in words."""
        has_default = type(self.default) in (int, str) and self.default != ""
        return f"{self.help}  [default: {self.default}]" if has_default and "[default" not in self.help else self.help


# The attribute has the type of the option's value, and not that of its declaration.
option: Any = Option


def keyword_of(flag: str) -> str:
    name = flag.removeprefix("--").replace("-", "_")
    return f"{name}_" if iskeyword(name) else name


def listing_order(option: Option) -> tuple[int, bool]:
    """Give the key by which the help sorts options."""
    return (ARGUMENTS, *HEADINGS).index(option.heading), not option.is_listed_first


class Options:
    """The values of some options. A subclass declares them, and a command's class joins several such groups."""

    def __init__(self, **values: Any) -> None:
        defaults = {name: option.default for name, option in self.declared().items()}
        assert values.keys() <= defaults.keys(), values.keys() - defaults.keys()
        vars(self).update(defaults | values)
        # A shell variable that is not set gives this, and it must not pass for an option left out.
        for name, option in self.declared().items():
            if option.kind == "column" and values.get(name) == "":
                raise UsageError(f"{mention(option.flags[0])} is empty. Name a column, or leave it out.")

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """List the options by attribute: those of each base class in turn, and then its own."""
        inherited = [base.declared() for base in cls.__bases__ if issubclass(base, Options)]
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Option)}
        return {name: option for group in (*inherited, own) for name, option in group.items()}

    def values_of(self, group: type[Options]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in group.declared()}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)


def _model_argument() -> Any:
    return option(ARGUMENTS, "path", "A model file that `fit` wrote.", "MODEL", default=REQUIRED)


def _data_argument(default: Any) -> Any:
    words = "Files or folders, read as one table: text, Parquet or .xlsx, compressed or not. - is standard input."
    return option(
        ARGUMENTS, "paths", words + ("" if default is REQUIRED else "  [default: -]"), "DATA...", default=default
    )


def _output(metavar: str, words: str, default: str | None = "-") -> Any:
    return option(
        OUTPUT,
        "path",
        words,
        metavar,
        default=default,
        flags=("--output", "-o"),
        is_listed_first=True,
        shapes_model=False,
    )


def _missing_outcome(default: MissingOutcome | None) -> Any:
    words = "What to do with rows that have no value or label." + ("" if default else "  [default: as in the model]")
    return option(ROWS, "choice", words, choices=MissingOutcome, default=default)


def _baseline() -> Any:
    words = "Add a rule, such as 'today:last_gift > 10'. With an action's name, it takes that action. Repeatable."
    return option(BASELINES, "named expressions", words, shapes_model=False)


def _monotone(turn: str) -> Any:
    words = f"With all else fixed, the probability (or else the score) never {turn} as this column grows. Repeatable."
    return option(COLUMNS, "columns", words)


class LogOptions(Options):
    quiet: bool = option(
        RUNNING,
        "switch",
        "Print only warnings and errors on standard error.",
        flags=("--quiet", "-q"),
        shapes_model=False,
    )
    strict: bool = option(RUNNING, "switch", "Fail with exit code 4 if there is a warning.", shapes_model=False)


class JsonOptions(Options):
    json: bool = option(OUTPUT, "switch", "Print one JSON document instead of tables.", shapes_model=False)


class ReportOptions(Options):
    details: bool = option(OUTPUT, "switch", "Print more tables, and say what their columns mean.", shapes_model=False)
    report: str | None = option(
        OUTPUT, "path", "Also write a self-contained page with plots.", "FILE.html", shapes_model=False
    )


class ClusterOptions(Options):
    cluster: str | None = option(
        RUNNING,
        "text",
        "Spread the work over the workers of this Dask scheduler, which you must trust.",
        "ADDRESS",
        shapes_model=False,
    )


class DialectOptions(Options):
    """How a file is written. Each is a field of `Dialect`."""

    separator: str | None = option(READING, "text", "The mark between cells, such as ';' or tab.", "CHAR")
    encoding: str | None = option(READING, "text", "The text encoding, such as cp1251.", "NAME")
    decimal: str | None = option(READING, "text", "The decimal mark: '.' or ','.", "MARK")
    skip_rows: int | None = option(READING, "count", "The number of lines above the header.", least=0, most=10**6)
    no_header: bool = option(READING, "switch", "The first row is data. The columns are column_1, column_2, ...")
    sheet: str | None = option(READING, "text", "The worksheet.  [default: the one with the columns needed]", "NAME")
    missing: tuple[str, ...] = option(
        READING,
        "levels",
        "One more spelling of a missing value, such as -9999. The model remembers it. Repeatable.",
        "TEXT",
    )
    date_order: DateOrder | None = option(
        READING, "choice", "Whether 01/02/2026 has the day or the month first.", choices=DateOrder
    )


class ReaderOptions(DialectOptions):
    rejects: str | None = option(READING, "path", "Put rows that cannot be read here, and go on.")
    threads: int | None = option(
        RUNNING, "count", "Threads to use.  [default: the cores allowed]", least=1, most=1024, shapes_model=False
    )


class OutcomeOptions(Options):
    outcomes: Source = option(
        ROWS, "table", f"Take the outcomes from this file, joined by {mention('--on')}.", is_listed_first=True
    )
    on: str | None = option(ROWS, "column", "The key that both files have. It matches as text.", is_listed_first=True)
    observed: Observed | None = option(
        ROWS,
        "choice",
        "On which rows an outcome could show.  [default: worked out from the decision column, if there is one]",
        choices=Observed,
    )
    delay: str | None = option(
        ROWS,
        "text",
        f"How long after {mention('--time')} an outcome is known, such as 36h, 30d, 8w or 6mo. Younger rows are left "
        "out. The model remembers it.",
        "SPAN",
    )


class RelatedOptions(Options):
    related: tuple[Source, ...] = option(
        HISTORY,
        "tables",
        "Another table, or a folder. Each row gets a summary of its key's earlier events there or, if it has no time, "
        "its columns. Repeatable.",
    )
    as_of: str | None = option(
        HISTORY, "text", "Today. Nothing from then on is known.  [default: the day after the last event]", "DATE"
    )


class HistoryOptions(Options):
    horizon: str | None = option(
        HISTORY,
        "text",
        f"DATA is a log of events. Decide on each {mention('--key')} by what follows within this span, such as 91d: "
        f"{mention('--value')} summed, or {mention('--label', 'active')} or lapsed.",
        "SPAN",
        is_listed_first=True,
    )
    key: tuple[str, ...] = option(
        HISTORY, "columns", "What links the tables, such as the customer. Repeatable.", is_listed_first=True
    )
    event_time: str | None = option(
        HISTORY, "column", f"The time of a related table.  [default: that of {mention('--time')}, or its only date]"
    )


class CostOptions(Options):
    """The costs of a fit, as they were typed."""

    label: str | None = option(COSTS, "column", "The column that says which rows are positive.")
    positive: tuple[str, ...] = option(
        COSTS,
        "levels",
        "A positive label, unless it is 1, yes, y or true. All others are then negative. Repeatable.",
        "TEXT",
    )
    cost: str | None = option(COSTS, "expression", f"With {mention('--label')}: what an error on the row costs.")
    gamma: tuple[str, ...] = option(
        COSTS,
        "named expressions",
        f"What acting costs (default 0). With {mention('--label')}, a false positive's share of the costs (default "
        "0.5).",
        is_listed_first=True,
    )
    fp_cost: tuple[str, ...] = option(COSTS, "named expressions", "The cost of acting on a negative row.")
    tp_cost: tuple[str, ...] = option(COSTS, "named expressions", "The cost of acting on a positive row.")
    value: tuple[str, ...] = option(
        COSTS, "named expressions", "What acting on a row brings in.  [default: the last column]", is_listed_first=True
    )
    fn_cost: tuple[str, ...] = option(COSTS, "named expressions", "The cost of not acting on a positive row.", "EXPR")
    tn_cost: tuple[str, ...] = option(COSTS, "named expressions", "The cost of not acting on a negative row.", "EXPR")
    otherwise: str | None = option(
        ACTIONS,
        "level",
        f"The name of not acting. With {mention('--treatment')}, the level of the control rows.  [default: none]",
        "NAME",
        flags=("--otherwise", "--control"),
    )
    treatment: str | None = option(
        ACTIONS,
        "column",
        "What was done to each row. Each level but the control is an action, and earns only what it causes.",
    )
    propensity: str | None = option(
        ACTIONS,
        "expression",
        "The chance that the row was given the action that it got.  [default: learned out of fold]",
    )
    weight: str | None = option(COSTS, "expression", "Sampling weights: k counts as k copies of the row.")
    missing_outcome: MissingOutcome = _missing_outcome("error")


class ColumnOptions(Options):
    features: tuple[str, ...] = option(
        COLUMNS,
        "columns",
        "Use only these columns. If all would be left out, they join the usual ones instead. Repeatable.",
    )
    ignore: tuple[str, ...] = option(COLUMNS, "columns", "Never use this column as a feature. Repeatable.")
    known: tuple[str, ...] = option(
        COLUMNS, "columns", "This column is known when deciding, so keep it even if it looks like a leak. Repeatable."
    )
    categorical: tuple[str, ...] = option(COLUMNS, "columns", "Read this column as categories. Repeatable.")
    text: tuple[str, ...] = option(
        COLUMNS, "columns", "Use this column as free text. Without it, such a column is used where it pays. Repeatable."
    )


class TrainingOptions(Options):
    """How to train. Each field of `Settings`, which the model stores, is taken from the attribute of its name."""

    score: str | None = option(
        COLUMNS,
        "column",
        "Make the model of this column alone, such as a bought score: calibrate it, and decide by each row's costs.",
    )
    method: MethodName | None = option(
        METHOD,
        "choice",
        "A stake-weighted loss, least squares on the gain, or chance times amount.",
        choices=MethodName,
    )
    learner: LearnerName | None = option(METHOD, "choice", "The kind of function to fit.", choices=LearnerName)
    loss: LossName | None = option(
        METHOD, "choice", "The surrogate loss. Alone, it means a linear model.", choices=LossName, is_listed_first=True
    )
    depth: int | None = option(
        METHOD,
        "count",
        f"With {mention('--learner', 'rules')}: the most questions for a row.  "
        "[default: the fewest, up to 3, that earn as much]",
        least=1,
        most=MOST_DEPTH,
    )
    increasing: tuple[str, ...] = _monotone("falls")
    decreasing: tuple[str, ...] = _monotone("rises")
    penalty: float | None = option(
        METHOD, "number", "The L2 penalty.  [default: chosen by validation]", "X", flags=("--lambda",)
    )
    no_intercept: bool = option(METHOD, "switch", "Fit f(x) = w'x, as in the paper.")
    transform: Transform = option(
        METHOD, "choice", "How numbers reach a linear or kernel model.", choices=Transform, default="rank"
    )
    kernel: KernelName | None = option(
        METHOD, "choice", f"The kernel of {mention('--learner', 'kernel')}.  [default: rbf]", choices=KernelName
    )
    kernel_width: float | None = option(METHOD, "number", "The kernel's width.  [default: chosen from the data]", "X")
    cv: int = option(METHOD, "count", "The number of folds; 0 for no validation.", "K", default=5)
    group: str | None = option(METHOD, "column", "Keep rows with the same value in one fold.")
    time: str | None = option(METHOD, "column", "Validate forward in this date or number.")
    seed: int = option(METHOD, "count", "The same input, flags and seed give the same model file.", default=0)

    @property
    def intercept(self) -> bool:
        return not self.no_intercept


class PolicyOptions(Options):
    """How to decide otherwise than the model was fitted to. `predict` and `evaluate` decide alike under these."""

    top: str | None = option(LIMITS, "text", "Act on at most so many rows, by expected gain.", "N|P%")
    budget: str | None = option(LIMITS, "text", "Spend at most this, by expected gain for each unit spent.", "X")
    per: str | None = option(
        LIMITS,
        "column",
        "The limits hold for each value of this column. They may then be columns too.",
    )
    gamma: tuple[str, ...] = option(COSTS, "named expressions", "A new cost of acting, without refitting.")
    tp_cost: tuple[str, ...] = option(COSTS, "named expressions", "A new cost of acting on a positive row.")
    fp_cost: tuple[str, ...] = option(COSTS, "named expressions", "A new cost of acting on a negative row.")
    fn_cost: tuple[str, ...] = option(COSTS, "named expressions", "A new cost of not acting on a positive row.", "EXPR")
    tn_cost: tuple[str, ...] = option(COSTS, "named expressions", "A new cost of not acting on a negative row.", "EXPR")


Pair = tuple[float, float]


class AssumptionOptions(Options):
    """The conditions of the paper's theorems."""

    variance: float | None = option(BOUNDS, "number", "(B) For every x, the value's variance is at most V.", "V")
    tail: Pair | None = option(BOUNDS, "pair", "(B) For every x, P(|value - mean| >= t) <= C / t^BETA.", "BETA C")
    sigma: float | None = option(BOUNDS, "number", "(C) The noise is Gaussian, with a deviation of at most S.", "S")
    range: Pair | None = option(BOUNDS, "pair", "(C) Every value lies from LO to HI.", "LO HI")
    subgaussian: Pair | None = option(
        BOUNDS, "pair", "(C) For every x, P(|value - mean| >= t) <= C exp(-RATE t^2).", "C RATE"
    )
    noise: Pair | None = option(
        BOUNDS, "pair", "(D) Any rule errs on a share of at most C_D regret^ALPHA.", "ALPHA C_D"
    )
    noise_mass: Pair | None = option(BOUNDS, "pair", "(D) P(|true gain| <= t) <= B t^(ALPHA / (1 - ALPHA)).", "ALPHA B")
    margin: float | None = option(BOUNDS, "number", "(D) No true gain lies within T0 of 0.", "T0")
    mean_stake: float | None = option(BOUNDS, "number", "The mean of |gain|.", "W")


# The docstring of each command's class is its --help. A line with only \b keeps the paragraph after it as it is.


class FitOptions(
    CostOptions,
    HistoryOptions,
    RelatedOptions,
    OutcomeOptions,
    ColumnOptions,
    ReaderOptions,
    TrainingOptions,
    ReportOptions,
    JsonOptions,
    ClusterOptions,
    LogOptions,
):
    """Train a model, save it, and show what it earns out of fold.

    \b
    State the costs in one of four ways:
      edcli fit donors.csv --value amount --gamma 0.32
      edcli fit claims.csv --label fraud --cost amount
      edcli fit churn.csv --label left --gamma 0.2
      edcli fit loans.csv --label default --fp-cost margin --fn-cost '0.75 * line'

    \b
    Name several actions, or learn what they cause from an experiment:
      edcli fit donors.csv --value amount --gamma letter:0.68 \\
        --value 'email:0.2 * amount' --gamma email:0.02
      edcli fit test.csv --value spend --treatment segment \\
        --control 'No E-Mail' --gamma 0.10

    \b
    Start from a raw log of orders:
      edcli fit orders.csv --key customer --time date --horizon 91d \\
        --value '0.1 * amount' --gamma 0.68

    An EXPR is a number, a column, or arithmetic over columns. With none of --loss, --learner and --method, fit
    chooses for itself.
    """

    data: Source = _data_argument(REQUIRED)
    output: str | None = _output(
        "MODEL",
        "Where to save the model.  [default: <stem of DATA>.model.json; model.json for a pipe or several files]",
        None,
    )
    baseline: tuple[str, ...] = _baseline()


class PrefixOptions(Options):
    prefix: str = option(OUTPUT, "text", "Put this before the new columns' names.", "TEXT", default="")


class PredictOptions(PolicyOptions, RelatedOptions, PrefixOptions, ReaderOptions, ClusterOptions, LogOptions):
    """Decide on each row of a file or a pipe.

    The output has the input's cells, then decision (1 to act), decision_score and expected_gain, and probability
    where the model has one. A scorecard adds points. Named actions add action, and two or more add gain_NAME for each.
    A test adds planned, the model's own choice, and propensity, the chance of the decision that the row got.

    \b
      edcli predict donors.model.json new.csv --selected -o mail.csv
      edcli predict donors.model.json regions/ --top 5% -o scored/
      edcli predict donors.model.json new.csv --holdout 10% -o sent.csv
    """

    model: Source = _model_argument()
    data: Source = _data_argument(("-",))
    output: str = _output(
        "FILE|FOLDER/",
        "Write here, whole or not at all. A name in .gz, .parquet or .xlsx sets the format. One that ends in / is a "
        "folder, with an output for each input file.  [default: standard output]",
    )
    keep: tuple[str, ...] = option(
        OUTPUT, "columns", "Pass on only these input columns. Repeatable.", is_listed_first=True
    )
    holdout: str | None = option(
        TESTING, "text", "Withhold the action from a random share of the rows that the model picks.", "P"
    )
    explore: str | None = option(TESTING, "text", "Act on a random share of the other rows.", "P")
    seed: int = option(
        TESTING, "count", "The same rows, flags and seed give the same draw.", default=0, least=0, most=2**31 - 1
    )
    selected: bool = option(OUTPUT, "switch", "Write only the rows acted on.")
    sort: bool = option(OUTPUT, "switch", f"Put the best rows first (within {mention('--per')}), and add their rank.")
    reasons: int | None = option(OUTPUT, "count", "Add the K columns that moved each score most.", "K", least=0)
    supporting: bool = option(
        OUTPUT,
        "switch",
        f"With {mention('--reasons')}: only features that push toward the row's decision, and none that is only a "
        "price.",
    )
    spreadsheet: bool = option(
        OUTPUT, "switch", "Write for Excel: a BOM, and any cell that starts like a formula kept as text."
    )
    max_drift: str | None = option(
        RUNNING,
        "text",
        "Fail with exit code 4 if a feature's population stability index is above this.  "
        "[default: only if a column that matters is broken]",
        "X",
    )


class EvaluateOptions(
    PolicyOptions,
    RelatedOptions,
    OutcomeOptions,
    AssumptionOptions,
    ReaderOptions,
    ReportOptions,
    JsonOptions,
    ClusterOptions,
    LogOptions,
):
    """Show what a model earns on rows whose outcomes are known.

    \b
      edcli evaluate donors.model.json held_out.csv --baseline 'today:gifts > 2'
      edcli evaluate model.json held_out.csv --budget 500 --vary gamma:0.3,0.4
      edcli evaluate model.json sent.csv --outcomes gifts.csv --on id
      edcli evaluate new.json held_out.csv --against live.json --min-lead 0
    """

    model: Source = _model_argument()
    data: Source = _data_argument(("-",))
    against: tuple[Source, ...] = option(BASELINES, "models", "Add another model to the table. Repeatable.", "MODEL")
    baseline: tuple[str, ...] = _baseline()
    min_lead: str | None = option(
        BASELINES,
        "text",
        "Fail with exit code 4 unless the lead over every rival is above this, at the low end of its interval.",
        "X",
    )
    min_savings: str | None = option(
        BASELINES, "text", "Fail with exit code 4 if the savings are below this, such as 5%.", "X"
    )
    vary: tuple[str, ...] = option(
        COSTS,
        "named lists",
        "Show the profit as NAME takes each value: gamma, an action for its gamma, a cost's column, or a new word in a "
        "new cost. Repeatable.",
        "NAME:A,B,C",
    )
    value: tuple[str, ...] = option(
        COSTS, "named expressions", "What acting on a row brings in.  [default: as in the model]"
    )
    weight: str | None = option(COSTS, "expression", "Sampling weights.  [default: as in the model]")
    treatment: str | None = option(
        ACTIONS, "column", "What was done to each row. An action then earns only what it causes."
    )
    control: str | None = option(
        ACTIONS, "level", f"With {mention('--treatment')}, the level of the control rows.", "NAME"
    )
    propensity: str | None = option(
        ACTIONS, "expression", "The chance of the action that a row got.  [default: as in the model, or the log]"
    )
    time: str | None = option(ROWS, "column", "When each row was decided.  [default: as in the model]")
    missing_outcome: MissingOutcome | None = _missing_outcome(None)
    like: Source = option(ROWS, "table", "Weight the rows to resemble this file, which needs no outcomes.")
    by: str | None = option(
        ROWS,
        "expression",
        "Compare the segments of a column or an expression, such as 'age < 25'. Many numbers are cut into bands.",
    )
    truth: bool = option(
        BOUNDS,
        "switch",
        "Read true_gain and true_stake, or true_gain_NAME for each action; add the true regret and its bounds.",
        is_listed_first=True,
    )


class ExplainOptions(JsonOptions, LogOptions):
    """Show a model's costs, its method, and what each column does."""

    model: Source = _model_argument()


class ExportOptions(PrefixOptions, LogOptions):
    """Write a model as one SELECT that decides as predict does.

    It gives the table's columns, and then those that predict adds. The table needs typed columns, with the names that
    they had in training. A row that predict would refuse gets NULL.

    \b
      edcli export loans.model.json --sql postgres --table applications
    """

    model: Source = _model_argument()
    sql: SqlDialect = option(
        OUTPUT,
        "choice",
        "The engine that will run the query.",
        choices=SqlDialect,
        default=REQUIRED,
        is_listed_first=True,
    )
    table: str = option(
        OUTPUT,
        "text",
        "The table or view to decide on, such as risk.loans.",
        "NAME",
        default="data",
        is_listed_first=True,
    )
    output: str = _output("FILE", "Write here, whole or not at all.  [default: standard output]")


class BoundOptions(AssumptionOptions, ReaderOptions, JsonOptions, LogOptions):
    """Turn a surrogate regret into a bound on the money lost per row.

    With no options, list the losses and their constants.

    \b
      edcli bound --loss logistic --surrogate-regret 0.001 --mean-stake 1.4
    """

    loss: LossName | None = option(METHOD, "choice", "The surrogate loss.", choices=LossName)
    loss_pos: str | None = option(METHOD, "expression", "Your own loss at the score t, for a positive gain.")
    loss_neg: str | None = option(METHOD, "expression", "Your own loss at the score t, for a negative gain.")
    surrogate_regret: float | None = option(
        BOUNDS, "number", "Bound the regret at this surrogate regret.", "RHO", is_listed_first=True
    )
    target_regret: float | None = option(
        BOUNDS, "number", "Find the surrogate regret that keeps the regret to this.", "R", is_listed_first=True
    )
    model: str | None = option(
        BOUNDS, "path", "Take the loss and the mean stake from this model.", "MODEL", is_listed_first=True
    )
    data: tuple[str, ...] = option(
        BOUNDS,
        "paths",
        f"With {mention('--model')}: estimate the other inputs from these rows. Repeatable.",
        "DATA",
        is_listed_first=True,
    )
    missing_outcome: MissingOutcome | None = _missing_outcome(None)

    @property
    def asks_a_question(self) -> bool:
        return self.surrogate_regret is not None or self.target_regret is not None


class SimulateOptions(LogOptions):
    """Write simulated data, with the outcome in the last column.

    \b
      donors       rare, skewed gifts
      loans        defaults, under a cost matrix
      payments     card fraud, with a date to queue by
      campaign     a randomised test of an e-mail, and a letter at gamma
      orders       a shop's log of orders, for --horizon
      ring         a curved boundary, with Gaussian noise of deviation 1
      gaussian     a straight boundary, with the same noise
      heavy-tails  a straight boundary, with Student's t noise of variance 3
      margin       no true gain within 0.5 of 0; values within 3 of gamma
    """

    scenario: ScenarioName = option(
        ARGUMENTS, "choice", "One of the scenarios above.", "SCENARIO", choices=ScenarioName, default=REQUIRED
    )
    rows: int = option(OUTPUT, "count", "How many rows.", default=10_000, least=1, is_listed_first=True)
    seed: int = option(
        OUTPUT, "count", "The same seed gives the same rows.", "S", default=0, least=0, is_listed_first=True
    )
    gamma: float | None = option(OUTPUT, "number", "The cost of acting.  [default: 0.32]", "G", is_listed_first=True)
    truth: bool = option(
        OUTPUT,
        "switch",
        "Add each row's exact true_gain and true_stake, and for campaign each action's true_gain_NAME.",
        is_listed_first=True,
    )
    output: str = _output(
        "FILE",
        "Write here, whole or not at all. A name in .gz, .parquet or .xlsx sets the format.  "
        "[default: standard output]",
    )


# Each command is the function `edcli.commands.NAME.NAME`.
COMMANDS: dict[str, type[LogOptions]] = {
    "fit": FitOptions,
    "predict": PredictOptions,
    "evaluate": EvaluateOptions,
    "explain": ExplainOptions,
    "export": ExportOptions,
    "bound": BoundOptions,
    "simulate": SimulateOptions,
}
