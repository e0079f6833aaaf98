"""The bounds that a loss and some assumptions give."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from edcli import threads
from edcli.choices import LossName, MissingOutcome
from edcli.errors import UsageError
from edcli.log import Log
from edcli.model.file import ModelSource, open_model
from edcli.model.model import FittedModel
from edcli.numerics.losses import LOSSES
from edcli.tables.data_files import DataFiles
from edcli.theory.assumptions import Assumptions, flag_of
from edcli.theory.bounds import Bound, bounds_for, workable_constants
from edcli.theory.custom import custom_profile
from edcli.theory.profile import Profile, profile_of
from edcli.workflows.estimates import Estimate, estimate_from_data, estimate_from_model

# With no question asked, each bound is shown at these surrogate regrets, times the size of the mean stake.
_SHOWN_RHOS = (1e-4, 1e-3, 1e-2, 0.1, 1.0)


class Unlock(NamedTuple):
    flags: str
    bounds: str
    meaning: str


_UNLOCKED_FOR_ANY_LOSS = [Unlock("--mean-stake W", "mean-stake", "the mean of |gain|, which data can estimate")]
_UNLOCKED_IF_S_ABOVE_1 = [
    Unlock("--variance V, --tail BETA C", "tail, spread", "a limit on the value's variance or tails, for every x"),
    Unlock(
        "--sigma S, --range LO HI, --subgaussian C RATE", "subgaussian, spread", "Gaussian noise, or bounded values"
    ),
    Unlock(
        "--noise ALPHA C_D, --noise-mass ALPHA B, --margin T0",
        "low-noise-*",
        "few rows near the threshold, with one of the two above",
    ),
]


@dataclass(frozen=True, kw_only=True)
class BoundRequest:
    loss: LossName | None = None
    loss_pos: str | None = None
    loss_neg: str | None = None
    surrogate_regret: float | None = None
    target_regret: float | None = None
    assumptions: Assumptions = field(default_factory=Assumptions)
    model: ModelSource | None = None
    data: DataFiles | None = None
    missing_outcome: MissingOutcome | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        for flag, number in (("--surrogate-regret", self.surrogate_regret), ("--target-regret", self.target_regret)):
            if number is not None and not 0 <= number < math.inf:
                raise UsageError(f"{flag} must be a finite number, 0 or more.")
        if self.surrogate_regret is not None and self.target_regret is not None:
            raise UsageError("--surrogate-regret and --target-regret ask opposite questions. Use one.")
        if (self.loss_pos is None) != (self.loss_neg is None):
            raise UsageError("--loss-pos and --loss-neg go together: one for each sign of the gain.")
        if self.loss and self.loss_pos is not None:
            raise UsageError("Use --loss, or --loss-pos with --loss-neg, but not both.")
        if self.data and not self.model:
            raise UsageError("--data needs --model, which holds the costs.")

    @property
    def is_empty(self) -> bool:
        return self == BoundRequest(threads=self.threads)

    @property
    def asks_a_question(self) -> bool:
        return self.surrogate_regret is not None or self.target_regret is not None


@dataclass(frozen=True)
class BoundInput:
    flag: str
    values: tuple[float, ...]
    origin: Literal["given", "measured", "assumed"]
    detail: str = ""


@dataclass(frozen=True)
class Answer:
    bound: Bound
    regret: float | None
    surrogate_regret: float | None  # As given, or the most that still gives the target regret.
    is_vacuous: bool
    regrets_at_rhos: list[float]  # At each of `BoundResult.rhos`.


@dataclass(frozen=True, kw_only=True)
class BoundResult:
    request: BoundRequest
    profile: Profile | None  # None for a model with no surrogate loss.
    inputs: list[BoundInput]
    remarks: list[str]
    answers: list[Answer] = field(default_factory=list)
    best: str | None = None
    rhos: list[float] = field(default_factory=list)
    unlocks: list[Unlock] = field(default_factory=list)


def list_losses() -> list[Profile]:
    return [profile_of(loss) for loss in LOSSES.values()]


def bound(request: BoundRequest, log: Log) -> BoundResult:
    model = open_model(request.model) if request.model else None
    inputs = [BoundInput(flag, values, "given") for flag, values in request.assumptions.by_flag().items()]
    profile = _profile(request, model)
    if profile is None:
        if model is None:
            raise UsageError("Name the loss with --loss, --model, or --loss-pos and --loss-neg.")
        return BoundResult(request=request, profile=None, inputs=inputs, remarks=[_no_loss_remark(model)])

    assumptions, remarks = request.assumptions, []
    if model:
        for estimate in _estimates(request, model, log):
            if getattr(assumptions, estimate.assumption) is None:
                assumptions = replace(assumptions, **{estimate.assumption: estimate.value})  # type: ignore[arg-type]
                flag = flag_of(estimate.assumption)
                inputs.append(BoundInput(flag, assumptions.by_flag()[flag], estimate.origin, estimate.detail))
        remarks.append("Measured and assumed inputs are estimates, so the bounds that use them are estimates too.")
        remarks += _scope_remarks(model)
    stake_size = 10 ** math.floor(math.log10(assumptions.mean_stake)) if assumptions.mean_stake else 1
    rhos = [rho * stake_size for rho in _SHOWN_RHOS]
    answers = _answers(request, profile, assumptions, rhos)
    best = min(answers, key=partial(_looseness, request)) if answers and request.asks_a_question else None
    return BoundResult(
        request=request,
        profile=profile,
        inputs=inputs,
        remarks=remarks + _remarks(profile, request.assumptions, answers, _largest_regret(assumptions)),
        answers=answers,
        best=best.bound.name if best else None,
        rhos=rhos,
        unlocks=_unlocks(profile, assumptions),
    )


def _profile(request: BoundRequest, model: FittedModel | None) -> Profile | None:
    if request.loss_pos is not None and request.loss_neg is not None:
        return custom_profile(request.loss_pos, request.loss_neg)
    if request.loss:
        return profile_of(LOSSES[request.loss])
    return profile_of(model.loss) if model and model.loss else None


def _no_loss_remark(model: FittedModel) -> str:
    summed = ", summed over the actions" if len(model.actions) > 1 else ""
    return (
        f"This model ({model.typical_action.recipe.name}) estimates the gain itself, so it has no surrogate loss to "
        f"bound. Its regret is at most the mean absolute error of its expected gain{summed}, which `evaluate --truth` "
        "reports on simulated data. For the paper's bounds, fit with --loss."
    )


def _scope_remarks(model: FittedModel) -> list[str]:
    remarks = []
    if len(model.actions) > 1:
        remarks.append(
            "Each action is learned against not acting, and the bounds hold for each of those two-way decisions. "
            "Their sum bounds the model's regret, but for the choice between two actions that both score above 0. "
            "That rests on their expected gains, and loses at most the errors of those two."
        )
    if model.treatment:
        remarks.append(
            "The loss is weighted by each row's estimated gain, so the bounds hold for the caused profit if the "
            "propensity is right. Assumptions on the noise are about that estimate, which varies far more than the "
            "outcome."
        )
    return remarks


def _estimates(request: BoundRequest, model: FittedModel, log: Log) -> list[Estimate]:
    if request.data is None:
        return estimate_from_model(model)
    with threads.using(request.threads):
        return estimate_from_data(model, request.data, request.missing_outcome, log)


def _largest_regret(assumptions: Assumptions) -> float:
    """No rule's regret can pass the mean stake, or the width of a range that holds gamma."""
    low, high = assumptions.range or (0, math.inf)
    return min(assumptions.mean_stake or math.inf, high - low)


def _answers(request: BoundRequest, profile: Profile, assumptions: Assumptions, rhos: list[float]) -> list[Answer]:
    """Where two flags give bounds of one name, only the tighter stays."""
    largest_regret = _largest_regret(assumptions)
    with workable_constants():
        answers = [_answer(each, request, largest_regret, rhos) for each in bounds_for(profile, assumptions)]
    loosest_first = sorted(answers, key=partial(_looseness, request), reverse=True)
    tightest_by_name = {answer.bound.name: answer for answer in loosest_first}
    return [answer for answer in answers if tightest_by_name[answer.bound.name] is answer]


def _answer(bound: Bound, request: BoundRequest, largest_regret: float, rhos: list[float]) -> Answer:
    regret, rho = request.target_regret, request.surrogate_regret
    if regret is not None:
        rho = bound.allows(regret)
    elif rho is not None:
        regret = bound.at(rho)
    is_vacuous = regret is not None and regret >= largest_regret
    return Answer(bound, regret, rho, is_vacuous, [bound.at(shown) for shown in rhos])


def _looseness(request: BoundRequest, answer: Answer) -> float:
    """Rounding lets equal bounds tie, and the first of them wins."""
    if request.target_regret is not None:
        return -float(f"{answer.surrogate_regret:.10g}")
    regret = answer.regrets_at_rhos[1] if answer.regret is None else answer.regret
    return float(f"{regret:.10g}")


def _remarks(profile: Profile, given: Assumptions, answers: list[Answer], largest_regret: float) -> list[str]:
    if not profile.calibrated:
        return [f"This loss is not calibrated: {profile.flaw}. No surrogate regret bound exists for it."]
    remarks = []
    if any(answer.is_vacuous for answer in answers):
        remarks.append(
            f"A bound marked vacuous says nothing: no rule at all can have a regret above {largest_regret:g}."
        )
    if profile.s == 1 and (given.tails() or given.noises()):
        remarks.append("With s = 1 the linear bound needs no assumption, so those on the noise are not used.")
    elif given.noises() and not any(answer.bound.name.startswith("low-noise") for answer in answers):
        remarks.append("A low-noise condition also needs one on the tails, such as --variance or --range.")
    return remarks


def _unlocks(profile: Profile, assumptions: Assumptions) -> list[Unlock]:
    """Hints for a user who has assumed nothing yet."""
    if assumptions.by_flag() or not profile.calibrated:
        return []
    return _UNLOCKED_FOR_ANY_LOSS + ([] if profile.s == 1 else _UNLOCKED_IF_S_ABOVE_1)
