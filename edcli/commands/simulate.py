"""`edcli simulate`: writing the rows of a simulated scenario."""

import itertools

import polars as pl

from edcli.commands.overwrite import check_replaceable
from edcli.datasets import DEFAULT_GAMMA, SCENARIOS, simulated_frames
from edcli.errors import UsageError
from edcli.io.atomic import open_output
from edcli.io.paths import check_outputs
from edcli.io.write import CsvFormat, OutputColumn, output_format, row_writer
from edcli.log import Caller
from edcli.options import SimulateOptions
from edcli.text import counted


def simulate(options: SimulateOptions, caller: Caller) -> None:
    """Write the rows, and say which cost flags to fit them with."""
    check_outputs({"-o": options.output}, [])
    check_replaceable({"-o": (options.output, "simulated rows")})
    scenario = SCENARIOS[options.scenario]
    if options.gamma is not None and not scenario.has_gamma:
        raise UsageError(
            f"--gamma: {options.scenario} has a cost matrix, and no gamma. Its costs are {scenario.cost_flags}"
        )
    if options.truth and not scenario.has_truth:
        raise UsageError(f"--truth: {options.scenario} is a log, whose events have no gain of their own.")
    if options.gamma is not None and not abs(options.gamma) < 1e15:
        raise UsageError("--gamma must be a finite number.")
    gamma = DEFAULT_GAMMA if options.gamma is None else options.gamma
    frames, rows = simulated_frames(options.scenario, options.rows, options.seed, gamma, options.truth), 0
    with open_output(options.output) as output:
        first = _typed_for(options.output, next(frames))
        columns = [OutputColumn(name, name, dtype) for name, dtype in first.schema.items()]
        writer = row_writer(options.output, output, columns, CsvFormat(), caller)
        for frame in itertools.chain([first], frames):
            writer.write(writer.pack(_typed_for(options.output, frame)))
            rows += frame.height
            caller.progress("Simulating", rows, options.rows)
        writer.finish()
    cost_flags = scenario.cost_flags.format(gamma=f"{gamma:.15g}")  # The truth columns hold under these.
    caller.note(f"Simulated {counted(rows, 'row')}. Fit them with {cost_flags}")


def _typed_for(path: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Turn all but numbers into text if the path is a workbook, whose writer takes only those two."""
    return frame.with_columns((~pl.selectors.numeric()).cast(pl.String)) if output_format(path) == "workbook" else frame
