"""edcli predict"""

import os
from typing import Annotated

from typer import Option

from edcli.cli import options as shared
from edcli.cli.console import running
from edcli.data.output import check_outputs, is_stdout


def predict(
    model: shared.ModelPath,
    data: shared.DataPath = "-",
    output: shared.Destination = "-",
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Pass on only these input columns. Repeatable.")
    ] = None,
    prefix: Annotated[str, Option(metavar="TEXT", help="Put this before the new columns' names.")] = "",
    selected: Annotated[bool, Option("--selected", help="Write only the rows acted on.")] = False,
    top: Annotated[str | None, Option(metavar="N|P%", help="Act on at most so many rows, by expected gain.")] = None,
    budget: Annotated[
        float | None, Option(metavar="X", help="Spend at most this on actions, by expected gain for each unit spent.")
    ] = None,
    gamma: Annotated[
        str | None, Option(metavar="EXPR", help="Decide at this cost of acting, without refitting.")
    ] = None,
    reasons: Annotated[
        int, Option(metavar="K", min=0, show_default=False, help="Add the K columns that moved each score most.")
    ] = 0,
    max_drift: Annotated[
        float | None,
        Option(metavar="X", help="Fail with exit code 4 if a feature's population stability index is above this."),
    ] = None,
    spreadsheet: Annotated[
        bool, Option("--spreadsheet", help="Write for Excel: a BOM, and formulas kept as text.")
    ] = False,
    separator: shared.Separator = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    skip_rows: shared.SkipRows = None,
    date_order: shared.Dates = None,
    rejects: shared.RejectsPath = None,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
    strict: shared.Strict = False,
) -> None:
    """Decide on each row of a file or a pipe.

    The output has the input's cells, then decision (1 to act), decision_score and expected_gain, and probability
    where the model has one.

    \b
      edcli predict donors.model.json new.csv --selected -o mail.csv
    """
    with running(quiet, strict, threads) as log:
        from edcli.assess.limits import Limits
        from edcli.model.file import read_model
        from edcli.workflows.predict import Request
        from edcli.workflows.predict import predict as run

        request = Request(
            tuple(keep or ()), prefix, selected, Limits(top, budget), gamma, reasons, max_drift, spreadsheet
        )
        source = shared.data_input(data, separator, encoding, decimal, skip_rows, date_order, rejects)
        check_outputs({"-o": output, "--rejects": rejects}, [model, data])
        log.shows_progress &= not (is_stdout(output) and os.isatty(1))  # A bar would run through the rows.
        run(read_model(model), source, output, request, log)
