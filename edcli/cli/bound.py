"""edcli bound"""

from typing import Annotated, Any

from typer import Option

from edcli.choices import LossName
from edcli.cli import options as shared
from edcli.cli.console import running
from edcli.data.output import check_outputs
from edcli.errors import UsageError

Pair = tuple[float, float] | None


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


def bound(
    loss: Annotated[LossName | None, Option(help="The surrogate loss.")] = None,
    loss_pos: Annotated[str | None, _option("EXPR", "Your own loss at the score t, for a positive gain.")] = None,
    loss_neg: Annotated[str | None, _option("EXPR", "Your own loss at the score t, for a negative gain.")] = None,
    surrogate_regret: Annotated[float | None, _option("RHO", "Bound the regret at this surrogate regret.")] = None,
    target_regret: Annotated[
        float | None, _option("R", "Find the surrogate regret that keeps the regret to this.")
    ] = None,
    mean_stake: Annotated[float | None, _option("W", "The mean of |gain|.")] = None,
    variance: Annotated[float | None, _option("V", "(B) For every x, the value's variance is at most V.")] = None,
    tail: Annotated[Pair, _option("BETA C", "(B) For every x, P(|value - mean| >= t) <= C / t^BETA.")] = None,
    sigma: Annotated[float | None, _option("S", "(C) The noise is Gaussian, with a deviation of at most S.")] = None,
    value_range: Annotated[Pair, Option("--range", metavar="LO HI", help="(C) Every value lies from LO to HI.")] = None,
    subgaussian: Annotated[
        Pair, _option("C RATE", "(C) For every x, P(|value - mean| >= t) <= C exp(-RATE t^2).")
    ] = None,
    noise: Annotated[Pair, _option("ALPHA C_D", "(D) Any rule errs on a share of at most C_D regret^ALPHA.")] = None,
    noise_mass: Annotated[Pair, _option("ALPHA B", "(D) P(|true gain| <= t) <= B t^(ALPHA / (1 - ALPHA)).")] = None,
    margin: Annotated[float | None, _option("T0", "(D) No true gain lies within T0 of 0.")] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Take the loss and the mean stake from this model.")
    ] = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="With --model: estimate the other inputs from these rows.")
    ] = None,
    missing_outcome: shared.Missing = None,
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
    """Turn a surrogate regret into a bound on the money lost per row.

    With no options, list the losses and their constants.

    \b
      edcli bound --loss logistic --surrogate-regret 0.001 --mean-stake 1.4
    """
    with running(quiet, strict, threads) as log:
        from edcli.model.file import read_model
        from edcli.report import bound as shown
        from edcli.theory.assumptions import Assumptions
        from edcli.workflows import bound as workflow

        request = workflow.Request(loss, (loss_pos, loss_neg), surrogate_regret, target_regret, missing_outcome)
        given = Assumptions(variance, tail, sigma, value_range, subgaussian, noise, noise_mass, margin, mean_stake)
        if data and not model:
            raise UsageError("--data needs --model, which holds the costs.")
        if request == workflow.Request() and not given.stated() and not model:
            losses = workflow.losses()
            log.show(
                as_json, lambda: {"losses": list(map(shown.profile_json, losses))}, lambda: [shown.loss_section(losses)]
            )
            return
        source = shared.data_input(data, separator, encoding, decimal, skip_rows, date_order, rejects) if data else None
        check_outputs({"the table": "-", "--rejects": rejects}, [path for path in (model, data) if path])
        result = workflow.bound(request, given, read_model(model) if model else None, source, log)
        log.show(as_json, lambda: shown.bound_json(result), lambda: shown.bound_sections(result))
        log.gate()
