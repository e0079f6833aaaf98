"""The learners, and all that the rest of edcli knows about each. A learner's own module loads when it is used."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from edcli.errors import UsageError
from edcli.models.base import Settings

if TYPE_CHECKING:
    from edcli.models.base import Learner

# Past this many rows, a boosted candidate has to be likely to win to be worth its time.
MANY_ROWS = 30_000


@dataclass(frozen=True)
class Outlook:
    """What the automatic choice knows of the data before it tries anything."""

    rows: int
    likely_method: str  # The one that is likely to suit a flexible learner.


@dataclass(frozen=True, kw_only=True)
class LearnerKind:
    name: str
    words: str
    create: Callable[[Settings], Learner]  # It raises DataError if a library that it needs cannot load.
    is_worth_trying: Callable[[str, Outlook], bool]  # With this method, when learner and method are both open.
    is_linear_in_encoding: bool  # Then it takes --transform, --lambda and --no-intercept.
    takes_kernel: bool = False
    can_be_monotone: bool = True
    needs_validation: bool = False  # Without it, the automatic choice passes this learner over.
    stops_early: bool = False  # Then it has no default tuning, and rows are held out for it even under --cv 0.
    uses_lightgbm: bool = False
    holds_its_rows: bool = False  # In memory. Then it learns from a sample of a large table.
    reaches_far_rows: bool = False  # Then on a cluster it learns from all the rows, and not from a sample.
    is_slow: bool = False  # Then it is validated on the smallest sample.
    longest_side_to_compete: float = math.inf  # With more rows or features, it is used only when asked for.
    is_only_on_request: bool = False


def _create_linear(settings: Settings) -> Learner:
    from edcli.models.linear import LinearLearner

    return LinearLearner(settings)


def _create_kernel(settings: Settings) -> Learner:
    from edcli.models.kernel import KernelLearner

    return KernelLearner(settings, tries_widths=len(open_learners(settings)) == 1)


def _create_boost(settings: Settings) -> Learner:
    from edcli.models.boost import BoostLearner

    return BoostLearner(settings.seed, settings.monotone)


def _create_scorecard(settings: Settings) -> Learner:
    from edcli.models.scorecard import ScorecardLearner

    return ScorecardLearner(settings.monotone)


def _is_boosting_worth_trying(method: str, outlook: Outlook) -> bool:
    if method == "surrogate":
        return outlook.rows <= MANY_ROWS
    return method in ("two-stage", outlook.likely_method)


# The simplest comes first: it is the fallback where there is too little data to compare.
LEARNERS = {
    kind.name: kind
    for kind in (
        LearnerKind(
            name="linear",
            words="a linear model",
            create=_create_linear,
            is_worth_trying=lambda method, outlook: True,
            reaches_far_rows=True,
            is_linear_in_encoding=True,
        ),
        LearnerKind(
            name="kernel",
            words="a kernel machine",
            create=_create_kernel,
            is_worth_trying=lambda method, outlook: method == outlook.likely_method,
            is_linear_in_encoding=True,
            takes_kernel=True,
            can_be_monotone=False,
            needs_validation=True,
            is_slow=True,
            longest_side_to_compete=1_000,
        ),
        LearnerKind(
            name="boost",
            words="boosted trees",
            create=_create_boost,
            is_worth_trying=_is_boosting_worth_trying,
            is_linear_in_encoding=False,
            stops_early=True,
            uses_lightgbm=True,
            holds_its_rows=True,
        ),
        LearnerKind(
            name="scorecard",
            words="a scorecard",
            create=_create_scorecard,
            is_worth_trying=lambda method, outlook: False,
            is_linear_in_encoding=False,
            is_only_on_request=True,
        ),
    )
}


def open_learners(settings: Settings) -> list[LearnerKind]:
    """The learners that the settings allow."""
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
    asked_for = LEARNERS.get(settings.learner or "")
    if asked_for and not asked_for.is_linear_in_encoding and (flag := _linear_flag(settings)):
        able = " and ".join(kind.name for kind in LEARNERS.values() if kind.is_linear_in_encoding)
        raise UsageError(f"{flag} is for the {able} learners, not for {asked_for.name}.")
    takes_kernel = settings.learner is None or (asked_for is not None and asked_for.takes_kernel)
    if (settings.kernel or settings.kernel_width) and not takes_kernel:
        raise UsageError(f"--kernel and --kernel-width are for --learner kernel, not for {settings.learner}.")
    if settings.monotone and not all(kind.can_be_monotone for kind in open_learners(settings)):
        flag = next(iter(settings.monotone.flags.values()))
        raise UsageError(f"{flag}: a kernel machine cannot be held to it. Use --learner linear, boost or scorecard.")


def _linear_flag(settings: Settings) -> str | None:
    if settings.penalty:
        return "--lambda"
    return None if settings.intercept else "--no-intercept"
