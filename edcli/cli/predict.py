"""edcli predict"""

from typing import Annotated

import typer

from edcli.cli.console import running
from edcli.cli.host import host_of
from edcli.cli.options import (
    ClusterOption,
    LogOptions,
    ModelArgument,
    OptionalDataArgument,
    PolicyOptions,
    PrefixOption,
    ReaderOptions,
    option,
    switch,
)
from edcli.tables.output_checks import check_output_folder, check_outputs
from edcli.tables.output_folder import names_a_folder

_OUTPUT_HELP = (
    "Write here, whole or not at all. A name in .gz, .parquet or .xlsx sets the format. One that ends in / is a "
    "folder, with an output for each input file.  [default: standard output]"
)
_SUPPORTING_HELP = "With --reasons: only features that push toward the row's decision, and none that is only a price."
_MAX_DRIFT_HELP = "Fail with exit code 4 if a feature's population stability index is above this."


def predict_command(
    context: typer.Context,
    model: ModelArgument,
    data: OptionalDataArgument = None,
    *,
    output: Annotated[str, option("FILE|FOLDER/", _OUTPUT_HELP, "--output", "-o", show_default=False)] = "-",
    keep: Annotated[list[str] | None, option("COL", "Pass on only these input columns. Repeatable.")] = None,
    prefix: PrefixOption = "",
    selected: Annotated[bool, switch("--selected", "Write only the rows acted on.")] = False,
    sort: Annotated[bool, switch("--sort", "Put the best rows first (within --per), and add their rank.")] = False,
    policy: PolicyOptions,
    reasons: Annotated[
        int, option("K", "Add the K columns that moved each score most.", min=0, show_default=False)
    ] = 0,
    supporting: Annotated[bool, switch("--supporting", _SUPPORTING_HELP)] = False,
    max_drift: Annotated[str | None, option("X", _MAX_DRIFT_HELP)] = None,
    spreadsheet: Annotated[bool, switch("--spreadsheet", "Write for Excel: a BOM, and formulas kept as text.")] = False,
    reader: ReaderOptions,
    cluster: ClusterOption = None,
    log_options: LogOptions,
) -> None:
    """Decide on each row of a file or a pipe.

    The output has the input's cells, then decision (1 to act), decision_score and expected_gain, and probability
    where the model has one. A scorecard adds points. Named actions add action, and two or more add gain_NAME for each.

    \b
      edcli predict donors.model.json new.csv --selected -o mail.csv
      edcli predict donors.model.json regions/ --top 5% -o scored/
    """
    with running(context, log_options, reader.threads, rows_output=output) as log:
        from edcli.costs.flag_text import number_or_share
        from edcli.workflows.destinations import Destination, FileDestination, FolderDestination
        from edcli.workflows.predict import PredictRequest, predict

        data_files = reader.data_files(data)
        request = PredictRequest(
            model=model,
            deciding=policy.decision_flags(),
            data=data_files,
            prefix=prefix,
            selected=selected,
            sort=sort,
            reasons=reasons,
            supporting=supporting,
            max_drift=None if max_drift is None else number_or_share(max_drift, "--max-drift"),
            threads=reader.threads,
            cluster=cluster,
        )
        inputs, other_outputs = [model, *data_files.paths], {"--rejects": reader.rejects}
        destination: Destination
        if names_a_folder(output):
            check_output_folder(output, data_files.files, inputs, other_outputs)
            check_outputs(other_outputs, inputs)
            destination = FolderDestination(output, data_files.files, keep or (), spreadsheet)
        else:
            check_outputs({"-o": output} | other_outputs, inputs)
            destination = FileDestination(output, keep or (), spreadsheet)
        if cluster is None:
            host_of(context).prepare_numba(data_files.seconds_saved_by_compiling)
        else:
            host_of(context).prepare_dask()
        prediction = predict(request, destination, log)
        log.note(prediction.totals.in_words())
