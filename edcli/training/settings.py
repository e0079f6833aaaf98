"""What the user asked of training, and the recipes among which it chooses."""

from dataclasses import dataclass

from edcli.choices import KernelName, LearnerName, LossName, MethodName, Transform
from edcli.errors import UsageError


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

    @property
    def open_methods(self) -> list[str]:
        """The methods that these settings allow, the usual favourite first."""
        if self.method is not None and self.method != "auto":
            return [self.method]
        return ["surrogate"] if self.loss else ["two-stage", "surrogate", "regression"]
