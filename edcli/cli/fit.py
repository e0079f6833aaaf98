"""edcli fit"""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edcli.choices import KernelName, LearnerName, LossName, MethodName, MissingOutcome, Transform
from edcli.cli import options as shared
from edcli.cli.console import running
from edcli.data.output import check_outputs, is_stdout, open_output


def _column(text: str) -> Any:
    return Option(metavar="COL", help=text)


def _expression(text: str) -> Any:
    return Option(metavar="EXPR", help=text)


def fit(
    data: Annotated[str, Argument(metavar="DATA", help=shared.DATA_HELP)],
    value: Annotated[str | None, _column("What acting on a row brings in.  [default: the last column]")] = None,
    gamma: Annotated[
        str | None,
        _expression(
            "What acting costs (default 0). With --label, a false positive's share of the costs (default 0.5)."
        ),
    ] = None,
    label: Annotated[str | None, _column("The column that says which rows are positive.")] = None,
    positive: Annotated[
        str | None, Option(metavar="TEXT", help="The positive label, unless it is 1, yes, y or true.")
    ] = None,
    cost: Annotated[str | None, _expression("With --label: what an error on the row costs.")] = None,
    tp_cost: Annotated[str | None, _expression("The cost of acting on a positive row.")] = None,
    fp_cost: Annotated[str | None, _expression("The cost of acting on a negative row.")] = None,
    fn_cost: Annotated[str | None, _expression("The cost of not acting on a positive row.")] = None,
    tn_cost: Annotated[str | None, _expression("The cost of not acting on a negative row.")] = None,
    weight: Annotated[str | None, _expression("Sampling weights: k counts as k copies of the row.")] = None,
    missing_outcome: Annotated[
        MissingOutcome, Option(help="What to do with rows that have no value or label.")
    ] = "error",
    loss: Annotated[LossName | None, Option(help="The surrogate loss. Alone, it means a linear model.")] = None,
    learner: Annotated[LearnerName | None, Option(help="The kind of function to fit.")] = None,
    method: Annotated[
        MethodName | None, Option(help="A stake-weighted loss, least squares on the gain, or chance times amount.")
    ] = None,
    penalty: Annotated[
        float | None, Option("--lambda", metavar="X", help="The L2 penalty.  [default: chosen by validation]")
    ] = None,
    no_intercept: Annotated[bool, Option("--no-intercept", help="Fit f(x) = w'x, as in the paper.")] = False,
    transform: Annotated[Transform, Option(help="How numbers reach a linear or kernel model.")] = "rank",
    kernel: Annotated[KernelName | None, Option(help="The kernel of --learner kernel.  [default: rbf]")] = None,
    kernel_width: Annotated[
        float | None, Option(metavar="X", help="The kernel's width.  [default: chosen from the data]")
    ] = None,
    features: Annotated[
        list[str] | None,
        _column("Use only these columns. If all would be left out, they join the usual ones instead. Repeatable."),
    ] = None,
    ignore: Annotated[list[str] | None, _column("Never use this column as a feature. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, _column("Read this column as categories. Repeatable.")] = None,
    cv: Annotated[int, Option(metavar="K", help="The number of folds; 0 for no validation.")] = 5,
    group: Annotated[str | None, _column("Keep rows with the same value in one fold.")] = None,
    time: Annotated[str | None, _column("Validate forward in this date or number.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The same input, flags and seed give the same model file.")] = 0,
    output: Annotated[
        str | None,
        Option(
            "--output", "-o", metavar="MODEL", help="Where to save the model.  [default: <stem of DATA>.model.json]"
        ),
    ] = None,
    report: shared.Report = None,
    as_json: shared.Json = False,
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
    """Train a model, save it, and show what it earns out of fold.

    \b
    State the costs in one of four ways:
      edcli fit donors.csv --value amount --gamma 0.32
      edcli fit claims.csv --label fraud --cost amount
      edcli fit churn.csv --label left --gamma 0.2
      edcli fit loans.csv --label default --fp-cost margin --fn-cost '0.75 * line'

    An EXPR is a number, a column, or arithmetic over columns. With none of --loss, --learner and --method, fit
    chooses for itself.
    """
    with running(quiet, strict, threads) as log:
        from edcli.data.columns import Wishes
        from edcli.data.costs import Stated
        from edcli.learners.settings import Settings
        from edcli.model.file import model_bytes
        from edcli.report import fit as shown
        from edcli.workflows.fit import fit as run

        stated = Stated(
            value, label, gamma, cost, (tp_cost, fp_cost, fn_cost, tn_cost), positive, weight, missing_outcome
        )
        wishes = Wishes(tuple(features or ()), tuple(ignore or ()), tuple(categorical or ()), group, time)
        settings = Settings(method, learner, loss, penalty, not no_intercept, transform, kernel, kernel_width, cv, seed)
        source = shared.data_input(data, separator, encoding, decimal, skip_rows, date_order, rejects)
        saved_as = _default_name(data) if output is None else output
        outputs = {"-o": saved_as, "--report": report, "--rejects": rejects}
        check_outputs({"--json": "-" if as_json else None} | outputs, [data])
        result = run(source, stated, wishes, settings, log)
        log.gate()
        with open_output(saved_as) as file:
            file.write(model_bytes(result.model))
            if report:
                shared.write_report(
                    report, result.model, result.assessment, result.validation, shown.leaderboard(result), log
                )
        # The tables make way when a file goes to standard output.
        crowded = any(map(is_stdout, outputs.values()))
        if not (crowded and quiet):
            log.show(
                as_json,
                lambda: shown.fit_json(result, saved_as),
                lambda: shown.fit_sections(result, saved_as),
                1 + crowded,
            )


def _default_name(data: str) -> str:
    if data == "-" or data.startswith("/dev/fd/") or data == "/dev/stdin" or not os.path.isfile(data):
        return "model.json"
    name = Path(data)
    return f"{(name.with_suffix('') if name.suffix.lower() == '.gz' else name).stem}.model.json"
