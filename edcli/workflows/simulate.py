"""Writing simulated data."""

from dataclasses import dataclass

from edcli.choices import ScenarioName
from edcli.errors import UsageError
from edcli.log import Log
from edcli.simulation.scenarios import DEFAULT_GAMMA, SCENARIOS, simulated_frames
from edcli.tables.output import open_output
from edcli.tables.writer import CsvWriter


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
    writer, rows = CsvWriter(), 0
    with open_output(request.output) as output:
        for frame in simulated_frames(request.scenario, request.rows, request.seed, gamma, request.truth):
            header = b"" if rows else writer.header(frame.columns)
            output.write(header + writer.rows(frame))
            rows += frame.height
            log.progress("Simulating", rows, request.rows)
    return Simulation(rows, SCENARIOS[request.scenario].cost_flags.format(gamma=f"{gamma:.15g}"))
