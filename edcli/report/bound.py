"""The result of `bound`, as sections and as JSON."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from edcli.options import BoundOptions
from edcli.report.document import Grid, Heading, Paragraph, Section, fields_json
from edcli.theory import Bound, Profile, Shape

_CONDITION_A = Paragraph("s and c are the constants of condition (A): |eta - 1/2|^s <= c^s H(eta).", "aside")


class Unlock(NamedTuple):
    """A hint: the flags of an assumption, the bounds that it would give, and what it means."""

    flags: str
    bounds: str
    meaning: str


@dataclass(frozen=True)
class BoundInput:
    """An assumption's values, and where they came from. Its fields are keys of the JSON, but for `detail`."""

    flag: str
    values: tuple[float, ...]
    origin: Literal["given", "measured", "assumed"]
    detail: str = ""


@dataclass(frozen=True)
class Answer:
    """What one bound says of the regret or the surrogate regret that was asked about."""

    bound: Bound
    regret: float | None
    surrogate_regret: float | None  # As given, or the most that still gives the target regret.
    is_vacuous: bool
    regrets_at_rhos: list[float]  # At each of `BoundResult.rhos`.


@dataclass(frozen=True, kw_only=True)
class BoundResult:
    """All that `bound` found for one loss."""

    options: BoundOptions
    profile: Profile | None  # None for a model with no surrogate loss.
    inputs: list[BoundInput]
    remarks: list[str]
    answers: list[Answer] = field(default_factory=list)
    best: str | None = None
    rhos: list[float] = field(default_factory=list)
    unlocks: list[Unlock] = field(default_factory=list)


def bound_sections(result: BoundResult) -> list[Section]:
    sections = [_loss_section(result.profile)] if result.profile else []
    if result.inputs and result.answers:
        sections.append(_inputs_section(result.inputs))
    sections += [_assumption_section(answer.bound) for answer in result.answers]
    if result.answers:
        sections.append(_answers_section(result) if result.options.asks_a_question else _overview_section(result))
    if result.unlocks:
        hints = [Paragraph(f"{hint.flags}: {hint.meaning}. Unlocks {hint.bounds}.") for hint in result.unlocks]
        sections.append(Section("What an assumption would unlock", hints))
    if result.remarks:
        sections.append(Section("", list(map(Paragraph, result.remarks))))
    return sections


def bound_json(result: BoundResult) -> dict[str, Any]:
    bounds = [
        {
            "name": answer.bound.name,
            "assumption": answer.bound.assumption,
            "constants": answer.bound.constants,
            "regret_bound": answer.regret,
            "surrogate_regret": answer.surrogate_regret,
            "vacuous": answer.is_vacuous,
        }
        for answer in result.answers
    ]
    inputs = [fields_json(each, without=["detail"]) for each in result.inputs]
    found = {"best": result.best, "bounds": bounds, "inputs": inputs, "remarks": result.remarks}
    return _profile_json(result.profile) | found


def losses_sections(profiles: list[Profile]) -> list[Section]:
    """Show the constants of all the losses, for a `bound` that names none."""
    next_step = Paragraph("For a loss's bounds: edcli bound --loss NAME --surrogate-regret RHO")
    return [Section("Losses", [_constants_grid(profiles), _CONDITION_A, next_step])]


def losses_json(profiles: list[Profile]) -> dict[str, Any]:
    return {"losses": list(map(_profile_json, profiles))}


def _profile_json(profile: Profile | None) -> dict[str, Any]:
    """Describe a loss's constants. With no profile, every value is null."""
    return {
        "loss": profile and profile.loss,
        "s": profile and profile.s,
        "c": profile and profile.c,
        "convex": profile and profile.shape.convex,
        "strictly_convex": profile and profile.shape.strictly_convex,
        "lipschitz": profile and profile.shape.lipschitz,
        "nemitski_order": profile and profile.shape.nemitski_order,
        "calibrated": profile and profile.calibrated,
    }


def _loss_section(profile: Profile) -> Section:
    calibrated = [Paragraph("It is calibrated: a small surrogate regret forces a small regret."), _CONDITION_A]
    return Section(
        f"Loss: {profile.formula}", [_constants_grid([profile]), *(calibrated if profile.calibrated else [])]
    )


def _constants_grid(profiles: list[Profile]) -> Grid:
    headings = [
        Heading("loss", "name"),
        Heading("s"),
        Heading("c"),
        Heading("convex", "name"),
        Heading("Lipschitz"),
        Heading("Nemitski order"),
    ]
    rows = [
        [
            profile.loss,
            _number(profile.s),
            _number(profile.c),
            _convexity(profile.shape),
            _number(profile.shape.lipschitz),
            _number(profile.shape.nemitski_order),
        ]
        for profile in profiles
    ]
    return Grid(headings, rows)


def _convexity(shape: Shape) -> str:
    if shape.strictly_convex:
        return "strictly"
    return "yes" if shape.convex else "no"


def _inputs_section(inputs: list[BoundInput]) -> Section:
    headings = [Heading("input", "name"), Heading("value"), Heading("origin", "name"), Heading("", "words")]
    rows = [[each.flag, " ".join(map(_number, each.values)), each.origin, each.detail] for each in inputs]
    return Section("Inputs", [Grid(headings, rows)])


def _assumption_section(bound: Bound) -> Section:
    assumption = "Needs no assumption." if bound.assumption == "none" else f"Assumes that {bound.assumption}."
    constants = ", ".join(f"{name} {value:.6g}" for name, value in bound.constants.items())
    return Section(f"{bound.name} ({bound.source})", [Paragraph(assumption), Paragraph(constants, "aside")])


def _overview_section(result: BoundResult) -> Section:
    headings = [Heading("bound", "name"), *(Heading(_number(rho)) for rho in result.rhos)]
    rows = [[answer.bound.name, *map(_number, answer.regrets_at_rhos)] for answer in result.answers]
    return Section("Regret per row is at most, where the surrogate regret is", [Grid(headings, rows)])


def _answers_section(result: BoundResult) -> Section:
    options = result.options
    if options.target_regret is None:
        title, heading = f"If the surrogate regret is at most {options.surrogate_regret:g} per row", "regret is at most"
        values = [answer.regret for answer in result.answers]
    else:
        title, heading = f"For a regret of at most {options.target_regret:g} per row", "surrogate regret may be"
        values = [answer.surrogate_regret for answer in result.answers]
    rows, best_row = [], None
    for index, (answer, value) in enumerate(zip(result.answers, values, strict=True)):
        marks = []
        if answer.bound.name == result.best:
            best_row = index
            marks.append("tightest")
        if answer.is_vacuous:
            marks.append("vacuous")
        rows.append([answer.bound.name, _number(value), ", ".join(marks)])
    return Section(title, [Grid([Heading("bound", "name"), Heading(heading), Heading("", "name")], rows, best_row)])


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return "any" if math.isinf(value) else f"{value:.4g}"
