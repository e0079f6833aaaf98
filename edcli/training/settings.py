"""What the user asked of training, and the recipes among which it chooses."""

from dataclasses import dataclass

from edcli.choices import KernelName, LearnerName, LossName, MethodName, Transform
from edcli.errors import UsageError
from edcli.words import quoted


@dataclass(frozen=True)
class Recipe:
    method: str
    learner: str
    loss: LossName | None = None  # Only a surrogate has one.

    @property
    def name(self) -> str:
        return f"{self.learner} {self.loss or self.method}"

    @property
    def flags(self) -> str:
        return f"--learner {self.learner} " + (f"--loss {self.loss}" if self.loss else f"--method {self.method}")


@dataclass(frozen=True)
class Monotone:
    """The columns with which the probability, or else the score, never falls, and those with which it never rises."""

    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if both := [name for name in self.increasing if name in self.decreasing]:
            raise UsageError(
                f"{quoted(both[0])} is in both --increasing and --decreasing. Keep one, or leave it out with --ignore."
            )

    def __bool__(self) -> bool:
        return bool(self.increasing or self.decreasing)

    @property
    def flags(self) -> dict[str, str]:
        """The flag that names each column."""
        return dict.fromkeys(self.increasing, "--increasing") | dict.fromkeys(self.decreasing, "--decreasing")

    def direction_of(self, name: str) -> int:
        return (name in self.increasing) - (name in self.decreasing)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves the choice open."""

    method: MethodName | None = None
    learner: LearnerName | None = None
    loss: LossName | None = None
    penalty: float | None = None  # λ.
    intercept: bool = True
    transform: Transform = "rank"
    kernel: KernelName | None = None
    kernel_width: float | None = None
    cv: int = 5
    seed: int = 0
    group: str | None = None
    time: str | None = None
    monotone: Monotone = Monotone()

    def __post_init__(self) -> None:
        for flag, number in (("--lambda", self.penalty), ("--kernel-width", self.kernel_width)):
            if number is not None and not 1e-12 <= number <= 1e12:
                raise UsageError(f"{flag} must be a number above 0, from 1e-12 to 1e12.")
        if self.cv != 0 and not 2 <= self.cv <= 100:
            raise UsageError("--cv must be from 2 to 100, or 0 for no validation.")
        if not 0 <= self.seed < 2**31:
            raise UsageError("--seed must be a whole number from 0 to 2147483647.")
        if self.loss and self.method in ("regression", "two-stage"):
            raise UsageError(f"--loss belongs to --method surrogate; --method {self.method} has its own.")
        if self.learner == "scorecard" and (self.loss or self.method in ("surrogate", "regression")):
            flag = "--loss" if self.loss else f"--method {self.method}"
            raise UsageError(f"{flag}: a scorecard's points stand for odds, so it takes only --method two-stage.")

    @property
    def open_methods(self) -> list[MethodName]:
        """The methods that these settings allow, the usual favourite first."""
        if self.method is not None and self.method != "auto":
            return [self.method]
        if self.learner == "scorecard":
            return ["two-stage"]
        return ["surrogate"] if self.loss else ["two-stage", "surrogate", "regression"]
