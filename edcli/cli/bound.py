"""edcli bound"""

from typing import Annotated, NamedTuple

import typer
from typer import Option

from edcli.choices import LossName
from edcli.cli.console import running
from edcli.cli.options import JsonOption, LogOptions, MissingOutcomeOption, ReaderOptions, option
from edcli.cli.results import show
from edcli.tables.output_checks import check_outputs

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


def bound_command(
    context: typer.Context,
    *,
    loss: Annotated[LossName | None, Option(help="The surrogate loss.")] = None,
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
