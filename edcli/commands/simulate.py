"""Writing simulated data."""

import itertools
from dataclasses import dataclass

import polars as pl

from edcli.datasets import DEFAULT_GAMMA, SCENARIOS, simulated_frames
from edcli.errors import Log, UsageError
from edcli.io.atomic import open_output
from edcli.io.write import CsvWriter, OutputColumn, by_place, output_format, row_writer
from edcli.options import ScenarioName


@dataclass(frozen=True, kw_only=True)
class SimulateRequest:
    scenario: ScenarioName
    rows: int
    seed: int = 0
    gamma: float | None = None
    truth: bool = False
    output: str = "-"

    def __post_init__(self) -> None:
        scenario = SCENARIOS[self.scenario]
        if self.gamma is not None and not scenario.has_gamma:
            raise UsageError(
                f"--gamma: {self.scenario} has a cost matrix, and no gamma. Its costs are {scenario.cost_flags}"
            )
        if self.gamma is not None and not abs(self.gamma) < 1e15:
            raise UsageError("--gamma must be a finite number.")


@dataclass(frozen=True)
class Simulation:
    rows: int
    cost_flags: str  # Those under which the truth columns hold.


def simulate(request: SimulateRequest, log: Log) -> Simulation:
    gamma = DEFAULT_GAMMA if request.gamma is None else request.gamma
    frames, rows = simulated_frames(request.scenario, request.rows, request.seed, gamma, request.truth), 0
    with open_output(request.output) as output:
        first = _typed_for(request.output, next(frames))
        columns = [OutputColumn(name, name, dtype) for name, dtype in first.schema.items()]
        writer = row_writer(request.output, output, columns, CsvWriter(), log)
        for frame in itertools.chain([first], frames):
            writer.write(writer.pack(by_place(_typed_for(request.output, frame).get_columns())), frame.height)
            rows += frame.height
            log.progress("Simulating", rows, request.rows)
        writer.finish()
    return Simulation(rows, SCENARIOS[request.scenario].cost_flags.format(gamma=f"{gamma:.15g}"))


def _typed_for(path: str, frame: pl.DataFrame) -> pl.DataFrame:
    """The writer of workbooks takes only numbers and text."""
    return frame.with_columns((~pl.selectors.numeric()).cast(pl.String)) if output_format(path) == "workbook" else frame
