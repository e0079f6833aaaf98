"""What may be assumed of the data, in the forms that the theorems take."""

import math
from dataclasses import dataclass, fields

from edcli.errors import UsageError

Pair = tuple[float, float]


@dataclass(frozen=True)
class Tail:
    """Condition (B) or (C), reduced to what Theorem 3 and the spread bound use."""

    name: str
    words: str
    delta0: float
    beta: float  # 1 under (C), where the exponent is s itself.
    spread: float


@dataclass(frozen=True)
class Noise:
    """Condition (D)."""

    words: str
    alpha: float
    constant: float


@dataclass(frozen=True)
class Assumptions:
    """A field for each flag of that name."""

    variance: float | None = None
    tail: Pair | None = None
    sigma: float | None = None
    range: Pair | None = None
    subgaussian: Pair | None = None
    noise: Pair | None = None
    noise_mass: Pair | None = None
    margin: float | None = None
    mean_stake: float | None = None

    def __post_init__(self) -> None:
        for flag, numbers in self.stated().items():
            if not all(map(math.isfinite, numbers)):
                raise UsageError(f"{flag} needs finite numbers.")
            if flag != "--range" and min(numbers) <= 0:
                raise UsageError(f"{flag} needs numbers above 0.")
        if self.tail and self.tail[0] <= 1:
            raise UsageError("--tail: BETA must be above 1, or the stakes need not have a mean.")
        if self.range and self.range[0] >= self.range[1]:
            raise UsageError("--range: LO must be below HI.")
        if self.noise and self.noise[0] > 1:
            raise UsageError("--noise: ALPHA must be above 0 and at most 1.")
        if self.noise_mass and self.noise_mass[0] >= 1:
            raise UsageError("--noise-mass: ALPHA must be above 0 and below 1. For ALPHA = 1, use --margin.")

    def stated(self) -> dict[str, tuple[float, ...]]:
        values = {"--" + field.name.replace("_", "-"): getattr(self, field.name) for field in fields(self)}
        return {
            flag: value if isinstance(value, tuple) else (value,) for flag, value in values.items() if value is not None
        }

    def tails(self) -> list[Tail]:
        found = []
        if self.variance:
            words = f"for every x, the value's variance is at most {self.variance:g}"
            found.append(_polynomial(words, 2, self.variance, math.sqrt(self.variance)))
        if self.tail:
            beta, scale = self.tail
            words = f"for every x, the value strays t from its mean with chance at most {scale:g} / t^{beta:g}"
            found.append(_polynomial(words, beta, scale, beta / (beta - 1) * scale ** (1 / beta)))
        if self.sigma:
            words = f"for every x, the noise is Gaussian with a standard deviation of at most {self.sigma:g}"
            found.append(_gaussian(words, 1, 1 / (2 * self.sigma**2), self.sigma))
        if self.range:
            low, high = self.range
            words = f"every value lies from {low:g} to {high:g}"
            found.append(_gaussian(words, 2, 2 / (high - low) ** 2, (high - low) / 2))
        if self.subgaussian:
            scale, rate = self.subgaussian
            words = f"for every x, the value strays t from its mean with chance at most {scale:g} exp(-{rate:g} t^2)"
            found.append(_gaussian(words, scale, rate, scale / 2 * math.sqrt(math.pi / rate)))
        return found

    def noises(self) -> list[Noise]:
        found = []
        if self.noise:
            alpha, constant = self.noise
            found.append(
                Noise(f"any rule errs on a share of rows of at most {constant:g} r^{alpha:g}", alpha, constant)
            )
        if self.noise_mass:
            alpha, mass = self.noise_mass
            words = f"the share of rows with a true gain within t of 0 is at most {mass:g} t^{alpha / (1 - alpha):g}"
            found.append(Noise(words, alpha, mass ** (1 - alpha) / alpha**alpha))
        if self.margin:
            found.append(Noise(f"no row's true gain lies within {self.margin:g} of 0", 1.0, 1 / self.margin))
        return found


def _polynomial(words: str, beta: float, scale: float, spread: float) -> Tail:
    return Tail("tail", words, (2 * scale / (beta - 1)) ** (1 / beta), beta, spread)


def _gaussian(words: str, scale: float, rate: float, spread: float) -> Tail:
    return Tail("subgaussian", words, 2 * scale * math.sqrt(math.pi / rate), 1.0, spread)
