"""The list of learners and of their functions, and the learners and methods that a fit's settings allow."""

import operator
from functools import reduce
from typing import TYPE_CHECKING

from edcli.errors import UsageError
from edcli.models.base import Constant, Function, Learner, Settings
from edcli.models.boost import BoostLearner
from edcli.models.kernel import KernelLearner
from edcli.models.linear import LinearLearner
from edcli.models.rules import RulesLearner
from edcli.models.scorecard import ScorecardLearner
from edcli.options import MethodName
from edcli.stored import Count
from edcli.text import mention

# The simplest comes first: it is the fallback where there is too little data to compare.
LEARNERS: dict[str, type[Learner]] = {
    learner.name: learner for learner in (LinearLearner, KernelLearner, BoostLearner, ScorecardLearner, RulesLearner)
}


class SharedFunction(Function, frozen=True, tag="shared"):
    """A reference, in the file, to an earlier function. Those are numbered from 0, without the constants."""

    number: Count


# msgspec reads a field by its type, which therefore has to list every kind of function.
if TYPE_CHECKING:
    AnyFunction = Function
else:
    AnyFunction = reduce(operator.or_, [kind.function_type for kind in LEARNERS.values()], Constant | SharedFunction)


def create_learner(name: str, settings: Settings) -> Learner:
    return LEARNERS[name].create(settings, is_alone=len(allowed_learners(settings)) == 1)


def allowed_methods(settings: Settings) -> list[MethodName]:
    """List the methods that the settings allow, with the usual favourite first."""
    if settings.method is not None and settings.method != "auto":
        return [settings.method]
    return ["surrogate"] if settings.loss else list(LEARNERS.get(settings.learner or "", Learner).methods)


def allowed_learners(settings: Settings) -> list[type[Learner]]:
    """List the learners that the settings allow."""
    if settings.learner is not None and settings.learner != "auto":
        return [LEARNERS[settings.learner]]
    if settings.kernel or settings.kernel_width:
        return [kind for kind in LEARNERS.values() if kind.takes_kernel]
    if settings.loss and settings.learner is None and settings.method != "auto":
        return [LEARNERS["linear"]]
    return [
        kind
        for kind in LEARNERS.values()
        if not kind.is_only_on_request
        and (kind.is_linear_in_encoding or not _linear_flag(settings))
        and (kind.can_be_monotone or not settings.monotone)
    ]


def check_learner_flags(settings: Settings) -> None:
    """Refuse a flag that the learner asked for cannot honour."""
    if asked_for := LEARNERS.get(settings.learner or ""):
        asked_for.check_settings(settings)
    if asked_for and not asked_for.is_linear_in_encoding and (flag := _linear_flag(settings)):
        able = " and ".join(kind.name for kind in LEARNERS.values() if kind.is_linear_in_encoding)
        raise UsageError(f"{mention(flag)} is for the {able} learners, not for {asked_for.name}.")
    if settings.depth and asked_for is not RulesLearner:
        raise UsageError(f"{mention('--depth')} is for {mention('--learner', 'rules')}.")
    takes_kernel = settings.learner is None or (asked_for is not None and asked_for.takes_kernel)
    if (settings.kernel or settings.kernel_width) and not takes_kernel:
        raise UsageError(
            f"{mention('--kernel')} and {mention('--kernel-width')} are for {mention('--learner', 'kernel')}, not for "
            f"{settings.learner}."
        )
    if settings.monotone and not all(kind.can_be_monotone for kind in allowed_learners(settings)):
        flag = next(iter(settings.monotone.flags.values()))
        unable = next(kind for kind in allowed_learners(settings) if not kind.can_be_monotone)
        first, *others = (kind.name for kind in LEARNERS.values() if kind.can_be_monotone)
        raise UsageError(
            f"{mention(flag)}: {unable.words} cannot be held to it. Use {mention('--learner', first)}, "
            f"{' or '.join(others)}."
        )


def _linear_flag(settings: Settings) -> str | None:
    """Name a flag in the settings that only a learner which is linear in its encoding can honour."""
    if settings.penalty:
        return "--lambda"
    return None if settings.intercept else "--no-intercept"
