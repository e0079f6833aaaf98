"""edcli bound"""

from typing import Annotated

import typer

from edcli.choices import LossName
from edcli.cli.assumptions import AssumptionOptions
from edcli.cli.console import running
from edcli.cli.options import JsonOption, LogOptions, MissingOutcomeOption, ReaderOptions, choice, option
from edcli.cli.results import show
from edcli.tables.output_checks import check_outputs


def bound_command(
    context: typer.Context,
    *,
    loss: Annotated[LossName | None, choice(LossName, "The surrogate loss.")] = None,
    loss_pos: Annotated[str | None, option("EXPR", "Your own loss at the score t, for a positive gain.")] = None,
    loss_neg: Annotated[str | None, option("EXPR", "Your own loss at the score t, for a negative gain.")] = None,
    surrogate_regret: Annotated[float | None, option("RHO", "Bound the regret at this surrogate regret.")] = None,
    target_regret: Annotated[
        float | None, option("R", "Find the surrogate regret that keeps the regret to this.")
    ] = None,
    assumed: AssumptionOptions,
    model: Annotated[
        str | None, option("MODEL", "Take the loss and the mean stake from this model.", "--model")
    ] = None,
    data: Annotated[
        list[str] | None,
        option("DATA", "With --model: estimate the other inputs from these rows. Repeatable.", "--data"),
    ] = None,
    missing_outcome: MissingOutcomeOption = None,
    as_json: JsonOption = False,
    reader: ReaderOptions,
    log_options: LogOptions,
) -> None:
    """Turn a surrogate regret into a bound on the money lost per row.

    With no options, list the losses and their constants.

    \b
      edcli bound --loss logistic --surrogate-regret 0.001 --mean-stake 1.4
    """
    with running(context, log_options, reader.threads) as log:
        from edcli.report.bound import bound_json, bound_sections, losses_json, losses_sections
        from edcli.theory.assumptions import Assumptions
        from edcli.workflows.bound import BoundRequest, bound, list_losses

        request = BoundRequest(
            loss=loss,
            loss_pos=loss_pos,
            loss_neg=loss_neg,
            surrogate_regret=surrogate_regret,
            target_regret=target_regret,
            assumptions=Assumptions(**assumed._asdict()),
            model=model or None,
            data=reader.data_files(data) if data else None,
            missing_outcome=missing_outcome,
            threads=reader.threads,
        )
        if request.is_empty:
            show(list_losses(), losses_json if as_json else losses_sections, log)
            return
        check_outputs(
            {"the table": "-", "--rejects": reader.rejects}, [path for path in (model, *(data or ())) if path]
        )
        show(bound(request, log), bound_json if as_json else bound_sections, log)
        log.gate()
