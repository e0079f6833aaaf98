"""The arguments and options that several commands share."""

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edcli.choices import DateOrder, MissingOutcome
from edcli.data.output import open_output
from edcli.log import Log

if TYPE_CHECKING:
    from edcli.model.model import Model
    from edcli.report.document import Section
    from edcli.workflows.assessment import Assessment
    from edcli.workflows.inputs import Input

ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model file that `fit` wrote.")]
DATA_HELP = "A CSV, gzip, Parquet or .xlsx file, or - for standard input."
DataPath = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
Destination = Annotated[
    str,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write here, whole or not at all.  [default: standard output]",
        show_default=False,
    ),
]
Report = Annotated[
    str | None, Option("--report", metavar="FILE.html", help="Also write a self-contained page with plots.")
]
Missing = Annotated[
    MissingOutcome | None,
    Option("--missing-outcome", help="What to do with rows that have no value or label.  [default: as in the model]"),
]

Separator = Annotated[
    str | None, Option("--separator", metavar="CHAR", help="The mark between cells, such as ';' or tab.")
]
Encoding = Annotated[str | None, Option("--encoding", metavar="NAME", help="The text encoding, such as cp1251.")]
Decimal = Annotated[str | None, Option("--decimal", metavar="MARK", help="The decimal mark: '.' or ','.")]
SkipRows = Annotated[
    int | None, Option("--skip-rows", metavar="N", min=0, max=10**6, help="The number of lines above the header.")
]
Dates = Annotated[DateOrder | None, Option("--date-order", help="Whether 01/02/2026 has the day or the month first.")]
RejectsPath = Annotated[
    str | None, Option("--rejects", metavar="FILE", help="Put rows that cannot be read here, and go on.")
]

Json = Annotated[bool, Option("--json", help="Print one JSON document instead of tables.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors on standard error.")]
Strict = Annotated[bool, Option("--strict", help="Fail with exit code 4 if there is a warning.")]
Threads = Annotated[
    int | None, Option("--threads", metavar="N", min=1, max=1024, help="Threads to use.  [default: the cores allowed]")
]

_SPELLED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "point": "."}


def data_input(
    path: str,
    separator: str | None,
    encoding: str | None,
    decimal: str | None,
    skip_rows: int | None,
    date_order: DateOrder | None,
    rejects: str | None,
) -> "Input":
    from edcli.data.table import Dialect
    from edcli.workflows.inputs import Input

    separator, decimal = (mark and _SPELLED.get(mark.lower(), mark) for mark in (separator, decimal))
    return Input(path, Dialect(separator, encoding, decimal, skip_rows, date_order), rejects)


def write_report(
    path: str, model: "Model", assessment: "Assessment | None", title: str, more: "list[Section]", log: Log
) -> None:
    from edcli.report.page import page

    log.progress("Drawing the report")
    html = page(model, assessment, title, more, log.warnings, shlex.join(["edcli", *sys.argv[1:]]))
    with open_output(path) as file:
        file.write(html)
