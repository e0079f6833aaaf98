"""The bounds that a loss and some assumptions give."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edcli.choices import MissingOutcome
from edcli.errors import UsageError
from edcli.log import Log
from edcli.model.model import Model
from edcli.numerics.losses import LOSSES
from edcli.theory.assumptions import Assumptions
from edcli.theory.bounds import Bound, bounds
from edcli.theory.custom import custom_profile
from edcli.theory.profile import Profile, profile_of
from edcli.workflows.estimates import estimate
from edcli.workflows.inputs import Input

RHOS = (1e-4, 1e-3, 1e-2, 0.1, 1.0)
_UNLOCKS = {
    "--mean-stake W": ("mean-stake", "the mean of |gain|, which data can estimate"),
    "--variance V, --tail BETA C": ("tail, spread", "a limit on the value's variance or tails, for every x"),
    "--sigma S, --range LO HI, --subgaussian C RATE": ("subgaussian, spread", "Gaussian noise, or bounded values"),
    "--noise ALPHA C_D, --noise-mass ALPHA B, --margin T0": (
        "low-noise-*",
        "few rows near the threshold, with one of the two above",
    ),
}


@dataclass(frozen=True)
class Request:
    loss: str | None = None
    custom: tuple[str | None, str | None] = (None, None)
    surrogate_regret: float | None = None
    target_regret: float | None = None
    missing_outcome: MissingOutcome | None = None

    def __post_init__(self) -> None:
        for flag, number in (("--surrogate-regret", self.surrogate_regret), ("--target-regret", self.target_regret)):
            if number is not None and not 0 <= number < math.inf:
                raise UsageError(f"{flag} must be a finite number, 0 or more.")
        if self.surrogate_regret is not None and self.target_regret is not None:
            raise UsageError("--surrogate-regret and --target-regret ask opposite questions. Use one.")
        if self.custom.count(None) == 1:
            raise UsageError("--loss-pos and --loss-neg go together: one for each sign of the gain.")
        if self.loss and None not in self.custom:
            raise UsageError("Use --loss, or --loss-pos with --loss-neg, but not both.")


@dataclass(frozen=True)
class Stated:
    flag: str
    values: tuple[float, ...]
    origin: str  # given, measured or assumed.
    detail: str = ""


@dataclass(frozen=True)
class Answer:
    bound: Bound
    regret: float | None
    surrogate_regret: float | None  # The most that still gives the target regret.
    vacuous: bool
    curve: list[float]  # At each of `Bounds.rhos`.


@dataclass(frozen=True)
class Bounds:
    request: Request
    profile: Profile | None  # None for a model with no surrogate loss.
    inputs: list[Stated]
    answers: list[Answer]
    best: str | None
    rhos: list[float]
    unlocks: list[tuple[str, str, str]]
    remarks: list[str]


def losses() -> list[Profile]:
    return [profile_of(loss) for loss in LOSSES.values()]


def bound(request: Request, given: Assumptions, model: Model | None, data: Input | None, log: Log) -> Bounds:
    inputs = [Stated(flag, values, "given") for flag, values in given.stated().items()]
    positive, negative = request.custom
    if positive is not None and negative is not None:
        profile = custom_profile(positive, negative)
    elif loss := LOSSES[request.loss] if request.loss else model and model.loss:
        profile = profile_of(loss)
    elif model:
        remark = (
            f"This model ({model.recipe.name}) estimates the gain itself, so it has no surrogate loss to bound. "
            "Its regret is at most the mean absolute error of its expected gain, which `evaluate --truth` reports on "
            "simulated data. For the paper's bounds, fit with --loss."
        )
        return Bounds(request, None, inputs, [], None, [], [], [remark])
    else:
        raise UsageError("Name the loss with --loss, --model, or --loss-pos and --loss-neg.")
    assumptions, remarks = given, []
    if model:
        for name, value, origin, detail in estimate(model, data, request.missing_outcome, log):
            if getattr(given, name) is None:
                assumptions = replace(assumptions, **{name: value})  # type: ignore[arg-type]
                flag = "--" + name.replace("_", "-")
                inputs.append(Stated(flag, assumptions.stated()[flag], origin, detail))
        remarks.append("Measured and assumed inputs are estimates, so the bounds that use them are estimates too.")
    ceiling = _ceiling(assumptions)
    rhos = [
        rho * (10 ** math.floor(math.log10(assumptions.mean_stake)) if assumptions.mean_stake else 1) for rho in RHOS
    ]
    try:
        with np.errstate(all="ignore"):
            answers = [_answer(each, request, ceiling, rhos) for each in bounds(profile, assumptions)]
    except ArithmeticError:
        raise UsageError(
            "These assumptions give constants too large or too small to work with. Use milder numbers."
        ) from None
    merit = _merit(request)
    tightest = {answer.bound.name: answer for answer in sorted(answers, key=merit, reverse=True)}
    answers = [answer for answer in answers if tightest[answer.bound.name] is answer]
    asked = request.surrogate_regret is not None or request.target_regret is not None
    best = min(answers, key=merit).bound.name if answers and asked else None
    remarks += _remarks(profile, given, answers, ceiling)
    return Bounds(request, profile, inputs, answers, best, rhos, _unlocks(profile, assumptions), remarks)


def _ceiling(assumptions: Assumptions) -> float:
    """No rule's regret can pass the mean stake, or the width of a range that holds gamma."""
    low, high = assumptions.range or (0, math.inf)
    return min(assumptions.mean_stake or math.inf, high - low)


def _answer(each: Bound, request: Request, ceiling: float, rhos: list[float]) -> Answer:
    curve = [each.at(rho) for rho in rhos]
    if request.target_regret is not None:
        allowed = each.allows(request.target_regret)
        return Answer(each, request.target_regret, allowed, request.target_regret >= ceiling, curve)
    regret = None if request.surrogate_regret is None else each.at(request.surrogate_regret)
    return Answer(each, regret, request.surrogate_regret, regret is not None and regret >= ceiling, curve)


def _merit(request: Request) -> Callable[[Answer], float]:
    """Less is tighter. Rounding lets equal bounds tie, and the first of them wins."""

    def merit(answer: Answer) -> float:
        if request.target_regret is not None:
            return -float(f"{answer.surrogate_regret:.10g}")
        return float(f"{answer.curve[1] if answer.regret is None else answer.regret:.10g}")

    return merit


def _remarks(profile: Profile, given: Assumptions, answers: list[Answer], ceiling: float) -> list[str]:
    remarks = []
    if not profile.calibrated:
        return [f"This loss is not calibrated: {profile.flaw}. No surrogate regret bound exists for it."]
    if any(answer.vacuous for answer in answers):
        remarks.append(f"A bound marked vacuous says nothing: no rule at all can have a regret above {ceiling:g}.")
    if profile.s == 1 and (given.tails() or given.noises()):
        remarks.append("With s = 1 the linear bound needs no assumption, so those on the noise are not used.")
    elif given.noises() and not any(answer.bound.name.startswith("low-noise") for answer in answers):
        remarks.append("A low-noise condition also needs one on the tails, such as --variance or --range.")
    return remarks


def _unlocks(profile: Profile, assumptions: Assumptions) -> list[tuple[str, str, str]]:
    if assumptions.stated() or not profile.calibrated:
        return []
    return [(flags, *what) for flags, what in _UNLOCKS.items()][: 1 if profile.s == 1 else None]
