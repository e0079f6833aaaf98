"""The result of `bound`."""

import math
from typing import Any

from edcli.report.document import Grid, Paragraph, Section
from edcli.theory.profile import Profile
from edcli.workflows.bound import Bounds

_CONSTANTS = ("s", "c", "convex", "strictly_convex", "lipschitz", "nemitski_order", "calibrated")


def _number(value: float | None) -> str:
    return "none" if value is None else "any" if math.isinf(value) else f"{value:.4g}"


def loss_section(profiles: list[Profile]) -> Section:
    rows = [
        [
            own.loss,
            _number(own.s),
            _number(own.c),
            "strictly" if own.strictly_convex else "yes" if own.convex else "no",
            _number(own.lipschitz),
            _number(own.nemitski_order),
        ]
        for own in profiles
    ]
    grid = Grid(["loss", "s", "c", "convex", "Lipschitz", "Nemitski order"], "nffnff", rows)
    legend = Paragraph("s and c are the constants of condition (A): |eta - 1/2|^s <= c^s H(eta).", "aside")
    if len(profiles) > 1:
        return Section(
            "Losses", [grid, legend, Paragraph("For a loss's bounds: edcli bound --loss NAME --surrogate-regret RHO")]
        )
    calibrated = [Paragraph("It is calibrated: a small surrogate regret forces a small regret."), legend]
    return Section(f"Loss: {profiles[0].formula}", [grid, *calibrated] if profiles[0].calibrated else [grid])


def _answers(result: Bounds) -> Section:
    rho, target = result.request.surrogate_regret, result.request.target_regret
    names = [answer.bound.name for answer in result.answers]
    if rho is None and target is None:
        rows = [[name, *map(_number, answer.curve)] for name, answer in zip(names, result.answers, strict=True)]
        return Section(
            "Regret per row is at most, where the surrogate regret is",
            [Grid(["bound", *map(_number, result.rhos)], "nfffff", rows)],
        )
    rows = []
    for name, answer in zip(names, result.answers, strict=True):
        marks = ["tightest"] * (name == result.best) + ["vacuous"] * answer.vacuous
        rows.append([name, _number(answer.regret if target is None else answer.surrogate_regret), ", ".join(marks)])
    if target is None:
        title, header = f"If the surrogate regret is at most {rho:g} per row", "regret is at most"
    else:
        title, header = f"For a regret of at most {target:g} per row", "surrogate regret may be"
    return Section(title, [Grid(["bound", header, ""], "nfn", rows, names.index(result.best or ""))])


def bound_sections(result: Bounds) -> list[Section]:
    sections = [loss_section([result.profile])] if result.profile else []
    if result.inputs and result.answers:
        rows = [[own.flag, " ".join(map(_number, own.values)), own.origin, own.detail] for own in result.inputs]
        sections.append(Section("Inputs", [Grid(["input", "value", "origin", ""], "nfnw", rows)]))
    for answer in result.answers:
        bound = answer.bound
        constants = ", ".join(f"{name} {value:.6g}" for name, value in bound.constants.items())
        assumption = "Needs no assumption." if bound.assumption == "none" else f"Assumes that {bound.assumption}."
        sections.append(
            Section(f"{bound.name} ({bound.source})", [Paragraph(assumption), Paragraph(constants, "aside")])
        )
    if result.answers:
        sections.append(_answers(result))
    if result.unlocks:
        lines: list[Any] = [Paragraph(f"{flags}: {what}. Unlocks {names}.") for flags, names, what in result.unlocks]
        sections.append(Section("What an assumption would unlock", lines))
    if result.remarks:
        sections.append(Section("", list(map(Paragraph, result.remarks))))
    return sections


def profile_json(profile: Profile | None) -> dict[str, Any]:
    return {key: getattr(profile, key, None) for key in ("loss", *_CONSTANTS)}


def bound_json(result: Bounds) -> dict[str, Any]:
    bounds = [
        {
            "name": answer.bound.name,
            "assumption": answer.bound.assumption,
            "constants": answer.bound.constants,
            "regret_bound": answer.regret,
            "surrogate_regret": answer.surrogate_regret,
            "vacuous": answer.vacuous,
        }
        for answer in result.answers
    ]
    inputs = [{"flag": own.flag, "values": own.values, "origin": own.origin} for own in result.inputs]
    return profile_json(result.profile) | {
        "best": result.best,
        "bounds": bounds,
        "inputs": inputs,
        "remarks": result.remarks,
    }
