"""The arguments and options that several commands share."""

from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from edcli.choices import DateOrder, MissingOutcome

if TYPE_CHECKING:
    from edcli.tables.data_files import DataFiles

_MARK_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "point": "."}


def option(metavar: str, help_text: str, *flags: str, **settings: Any) -> Any:
    """An option that takes a value. Without `flags`, it is named after its parameter."""
    return Option(*flags, metavar=metavar, help=help_text, **settings)


def switch(flag: str, help_text: str) -> Any:
    return Option(flag, help=help_text)


ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A model file that `fit` wrote.")]
_DATA_HELP = "Files or folders, read as one table: text, Parquet or .xlsx, compressed or not. - is standard input."
DataArgument = Annotated[list[str], Argument(metavar="DATA...", help=_DATA_HELP)]
OptionalDataArgument = Annotated[list[str] | None, Argument(metavar="DATA...", help=f"{_DATA_HELP}  [default: -]")]
_OUTPUT_HELP = (
    "Write here, whole or not at all. A name in .gz, .parquet or .xlsx sets the format.  [default: standard output]"
)
OutputOption = Annotated[str, option("FILE", _OUTPUT_HELP, "--output", "-o", show_default=False)]
ReportOption = Annotated[str | None, option("FILE.html", "Also write a self-contained page with plots.")]
MissingOutcomeOption = Annotated[
    MissingOutcome | None, Option(help="What to do with rows that have no value or label.  [default: as in the model]")
]
JsonOption = Annotated[bool, switch("--json", "Print one JSON document instead of tables.")]


class ReaderOptions(NamedTuple):
    separator: Annotated[str | None, option("CHAR", "The mark between cells, such as ';' or tab.")] = None
    encoding: Annotated[str | None, option("NAME", "The text encoding, such as cp1251.")] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: '.' or ','.")] = None
    skip_rows: Annotated[int | None, option("N", "The number of lines above the header.", min=0, max=10**6)] = None
    no_header: Annotated[
        bool, switch("--no-header", "The first row is data. The columns are column_1, column_2, ...")
    ] = False
    sheet: Annotated[str | None, option("NAME", "The worksheet.  [default: the first visible one]")] = None
    date_order: Annotated[DateOrder | None, Option(help="Whether 01/02/2026 has the day or the month first.")] = None
    rejects: Annotated[str | None, option("FILE", "Put rows that cannot be read here, and go on.")] = None
    threads: Annotated[int | None, option("N", "Threads to use.  [default: the cores allowed]", min=1, max=1024)] = None

    def data_files(self, paths: list[str] | None) -> "DataFiles":
        from edcli.tables.data_files import DataFiles
        from edcli.tables.dialect import Dialect

        dialect = Dialect(
            separator=_mark(self.separator),
            encoding=self.encoding,
            decimal=_mark(self.decimal),
            skip_rows=self.skip_rows,
            date_order=self.date_order,
            no_header=self.no_header,
            sheet=self.sheet,
        )
        return DataFiles(tuple(paths or ["-"]), dialect, self.rejects)


class LogOptions(NamedTuple):
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors on standard error.")] = False
    strict: Annotated[bool, switch("--strict", "Fail with exit code 4 if there is a warning.")] = False


def _mark(text: str | None) -> str | None:
    return text and _MARK_NAMES.get(text.lower(), text)
