"""Writing simulated data."""

import math

from edcli.data.output import open_output
from edcli.data.simulate import DEFAULT_GAMMA, SCENARIOS, simulate
from edcli.data.writer import Writer
from edcli.errors import UsageError
from edcli.log import Log, counted


def write_simulated(
    name: str, rows: int, seed: int, gamma: float | None, truth: bool, destination: str, log: Log
) -> None:
    flags = SCENARIOS[name].flags
    if gamma is not None and "{gamma}" not in flags:
        raise UsageError(f"--gamma: {name} has a cost matrix, and no gamma. Its costs are {flags}")
    if gamma is not None and not (math.isfinite(gamma) and abs(gamma) < 1e15):
        raise UsageError("--gamma must be a finite number.")
    gamma = DEFAULT_GAMMA if gamma is None else gamma
    writer, done = Writer(), 0
    with open_output(destination) as output:
        for frame in simulate(name, rows, seed, gamma, truth):
            output.write((b"" if done else writer.header(frame.columns)) + writer.rows(frame))
            done += frame.height
            log.progress("Simulating", done, rows)
    log.note(f"Simulated {counted(rows, 'row')}. Fit them with {flags.format(gamma=f'{gamma:.15g}')}")
