"""What the user asked of `fit`, and the recipes that this leaves open."""

import math
from dataclasses import dataclass

from edcli.choices import KernelName, LearnerName, LossName, MethodName, Transform
from edcli.errors import UsageError


@dataclass(frozen=True)
class Recipe:
    method: str
    learner: str
    loss: LossName | None = None

    @property
    def name(self) -> str:
        return f"{self.learner} {self.loss or self.method}"

    @property
    def flags(self) -> str:
        return f"--learner {self.learner} " + (f"--loss {self.loss}" if self.loss else f"--method {self.method}")


@dataclass(frozen=True)
class Settings:
    method: MethodName | None = None
    learner: LearnerName | None = None
    loss: LossName | None = None
    penalty: float | None = None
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
            if number is not None and not (math.isfinite(number) and 1e-12 <= number <= 1e12):
                raise UsageError(f"{flag} must be a number above 0, from 1e-12 to 1e12.")
        if self.cv < 0 or self.cv == 1 or self.cv > 100:
            raise UsageError("--cv must be from 2 to 100, or 0 for no validation.")
        if not 0 <= self.seed < 2**31:
            raise UsageError("--seed must be a whole number from 0 to 2147483647.")
        if self.loss and self.method in ("regression", "two-stage"):
            raise UsageError(f"--loss belongs to --method surrogate; --method {self.method} has its own.")
        if self.learner == "boost" and (self.penalty or not self.intercept):
            flag = "--lambda" if self.penalty else "--no-intercept"
            raise UsageError(f"{flag} is for the linear and kernel learners, not for boost.")
        if (self.kernel or self.kernel_width) and self.learner not in (None, "kernel"):
            raise UsageError(f"--kernel and --kernel-width are for --learner kernel, not for {self.learner}.")

    @property
    def learners(self) -> list[str]:
        if self.learner not in (None, "auto"):
            return [str(self.learner)]
        if self.kernel or self.kernel_width:
            return ["kernel"]
        if self.loss and self.learner is None and self.method != "auto":
            return ["linear"]
        # Trees could not honour these two.
        return ["linear", "kernel"] if self.penalty or not self.intercept else ["linear", "kernel", "boost"]

    @property
    def methods(self) -> list[str]:
        if self.method not in (None, "auto"):
            return [str(self.method)]
        return ["surrogate"] if self.loss else ["two-stage", "surrogate", "regression"]
