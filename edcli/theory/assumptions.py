"""What may be assumed of the data, in the forms that the theorems take."""

import math
from dataclasses import asdict, dataclass

from edcli.errors import UsageError

Pair = tuple[float, float]


@dataclass(frozen=True)
class Tail:
    """Condition (B) or (C), reduced to what Theorem 3 and the spread bound use."""

    name: str
    words: str
    delta0: float
    beta: float  # 1 under (C), where the exponent is s itself.
    spread: float  # The most that the value strays from its mean on average, for any x.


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
        for flag, numbers in self.by_flag().items():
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

    def by_flag(self) -> dict[str, tuple[float, ...]]:
        """The numbers of each assumption that is made."""
        return {
            flag_of(name): value if isinstance(value, tuple) else (value,)
            for name, value in asdict(self).items()
            if value is not None
        }

    def tails(self) -> list[Tail]:
        tails = []
        if self.variance:
            words = f"for every x, the value's variance is at most {self.variance:g}"
            tails.append(_polynomial_tail(words, beta=2, scale=self.variance, spread=math.sqrt(self.variance)))
        if self.tail:
            beta, scale = self.tail
            words = f"for every x, the value strays t from its mean with chance at most {scale:g} / t^{beta:g}"
            tails.append(_polynomial_tail(words, beta, scale, spread=beta / (beta - 1) * scale ** (1 / beta)))
        if self.sigma:
            words = f"for every x, the noise is Gaussian with a standard deviation of at most {self.sigma:g}"
            tails.append(_gaussian_tail(words, scale=1, rate=1 / (2 * self.sigma**2), spread=self.sigma))
        if self.range:
            low, high = self.range
            words = f"every value lies from {low:g} to {high:g}"
            tails.append(_gaussian_tail(words, scale=2, rate=2 / (high - low) ** 2, spread=(high - low) / 2))
        if self.subgaussian:
            scale, rate = self.subgaussian
            words = f"for every x, the value strays t from its mean with chance at most {scale:g} exp(-{rate:g} t^2)"
            tails.append(_gaussian_tail(words, scale, rate, spread=scale / 2 * math.sqrt(math.pi / rate)))
        return tails

    def noises(self) -> list[Noise]:
        noises = []
        if self.noise:
            alpha, constant = self.noise
            words = f"any rule errs on a share of rows of at most {constant:g} r^{alpha:g}"
            noises.append(Noise(words, alpha, constant))
        if self.noise_mass:
            alpha, mass = self.noise_mass
            words = f"the share of rows with a true gain within t of 0 is at most {mass:g} t^{alpha / (1 - alpha):g}"
            noises.append(Noise(words, alpha, constant=mass ** (1 - alpha) / alpha**alpha))
        if self.margin:
            words = f"no row's true gain lies within {self.margin:g} of 0"
            noises.append(Noise(words, alpha=1.0, constant=1 / self.margin))
        return noises


def flag_of(assumption: str) -> str:
    """The flag that sets a field of Assumptions."""
    return "--" + assumption.replace("_", "-")


def _polynomial_tail(words: str, beta: float, scale: float, spread: float) -> Tail:
    delta0 = (2 * scale / (beta - 1)) ** (1 / beta)
    return Tail("tail", words, delta0, beta, spread)


def _gaussian_tail(words: str, scale: float, rate: float, spread: float) -> Tail:
    delta0 = 2 * scale * math.sqrt(math.pi / rate)
    return Tail("subgaussian", words, delta0, 1.0, spread)
