"""edcli simulate"""

from typing import Annotated

import typer
from typer import Argument

from edcli.choices import ScenarioName
from edcli.cli.console import running
from edcli.cli.options import LogOptions, option, switch
from edcli.tables.output_checks import check_outputs
from edcli.words import counted

_TRUTH_HELP = "Add each row's exact true_gain and true_stake, and for campaign each action's true_gain_NAME."
_OUTPUT_HELP = (
    "Write here, whole or not at all. A name in .gz, .parquet or .xlsx sets the format.  [default: standard output]"
)


def simulate_command(
    context: typer.Context,
    scenario: Annotated[ScenarioName, Argument(metavar="SCENARIO", help="One of the scenarios above.")],
    *,
    rows: Annotated[int, option("N", "How many rows.", min=1)] = 10_000,
    seed: Annotated[int, option("S", "The same seed gives the same rows.", min=0)] = 0,
    gamma: Annotated[float | None, option("G", "The cost of acting.  [default: 0.32]")] = None,
    truth: Annotated[bool, switch("--truth", _TRUTH_HELP)] = False,
    output: Annotated[str, option("FILE", _OUTPUT_HELP, "--output", "-o", show_default=False)] = "-",
    log_options: LogOptions,
) -> None:
    """Write simulated data, with the outcome in the last column.

    \b
      donors       rare, skewed gifts
      loans        defaults, under a cost matrix
      payments     card fraud, with a date to queue by
      campaign     a randomised test of an e-mail, and a letter at gamma
      ring         a curved boundary, with Gaussian noise of deviation 1
      gaussian     a straight boundary, with the same noise
      heavy-tails  a straight boundary, with Student's t noise of variance 3
      margin       no true gain within 0.5 of 0; values within 3 of gamma
    """
    with running(context, log_options, rows_output=output) as log:
        from edcli.workflows.simulate import SimulateRequest, simulate

        check_outputs({"-o": output}, [])
        request = SimulateRequest(scenario=scenario, rows=rows, seed=seed, gamma=gamma, truth=truth, output=output)
        simulation = simulate(request, log)
        log.note(f"Simulated {counted(simulation.rows, 'row')}. Fit them with {simulation.cost_flags}")
