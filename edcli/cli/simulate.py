"""edcli simulate"""

import os
from typing import Annotated

from typer import Argument, Option

from edcli.choices import ScenarioName
from edcli.cli import options as shared
from edcli.cli.console import running
from edcli.data.output import check_outputs, is_stdout


def simulate(
    scenario: Annotated[ScenarioName, Argument(metavar="SCENARIO", help="One of the scenarios above.")],
    rows: Annotated[int, Option(metavar="N", min=1, help="How many rows.")] = 10_000,
    seed: Annotated[int, Option(metavar="S", min=0, help="The same seed gives the same rows.")] = 0,
    gamma: Annotated[float | None, Option(metavar="G", help="The cost of acting.  [default: 0.32]")] = None,
    truth: Annotated[bool, Option("--truth", help="Add each row's exact true_gain and true_stake.")] = False,
    output: shared.Destination = "-",
    quiet: shared.Quiet = False,
    strict: shared.Strict = False,
) -> None:
    """Write simulated data, with the outcome in the last column.

    \b
      donors       rare, skewed gifts
      loans        defaults, under a cost matrix
      ring         a curved boundary, with Gaussian noise of deviation 1
      gaussian     a straight boundary, with the same noise
      heavy-tails  a straight boundary, with Student's t noise of variance 3
      margin       no true gain within 0.5 of 0; values within 3 of gamma
    """
    with running(quiet, strict) as log:
        from edcli.workflows.simulate import write_simulated

        check_outputs({"-o": output}, [])
        log.shows_progress &= not (is_stdout(output) and os.isatty(1))
        write_simulated(scenario, rows, seed, gamma, truth, output, log)
