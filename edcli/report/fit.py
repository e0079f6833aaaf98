"""The result of `fit`."""

from dataclasses import asdict
from typing import Any

from edcli.log import figure
from edcli.report.assessment import curve_section, decile_section, percent, policy_section, span, verdict_section
from edcli.report.document import Grid, Paragraph, Section
from edcli.report.model import left_out, method_json, method_words
from edcli.workflows.fit import FitResult

_LISTED = 12
UNVALIDATED = "Nothing was validated, so what the model earns is unknown. Run `edcli evaluate` on other rows."


def leaderboard(result: FitResult) -> list[Section]:
    if len(result.candidates) < 2:
        return []
    money = max(abs(entry.policy.profit) for entry in result.candidates)
    rows = [
        [
            own.recipe.name,
            figure(own.policy.profit, money),
            span(own.policy.profit_interval, money),
            percent(own.policy.savings),
            f"{own.share:.0%}" if own.share else "-",
        ]
        for own in result.candidates
    ]
    used = sorted((own for own in result.candidates if own.share), key=lambda own: -own.share)
    if len(used) == 1:
        flags = f"To fit the winner directly: {used[0].recipe.flags}"
    else:
        flags = (
            f"The model averages these in the shares shown. To fit its largest part directly: {used[0].recipe.flags}"
        )
    why = "Shares follow a smooth held-out loss, since profit is too noisy to choose by."
    grid = Grid(["candidate", "profit", "95% interval", "savings", "share"], "nffff", rows, splits=(3,))
    return [Section("Leaderboard, out of fold", [grid, Paragraph(why, "aside"), Paragraph(flags)])]


def fit_sections(result: FitResult, saved_as: str) -> list[Section]:
    summary = Section("Model", [Paragraph(method_words(result.model))])
    for kind, title in (("number", "Numbers"), ("category", "Categories"), ("date", "Dates")):
        if names := [feature.name for feature in result.features if feature.kind == kind]:
            more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
            summary.blocks.append(Paragraph(f"{title}: {', '.join(names[:_LISTED])}{more}."))
    summary.blocks.append(Paragraph(f"Saved as {saved_as}"))
    sections = [summary, left_out(result.model), *leaderboard(result)]
    if (assessment := result.assessment) is None:
        return [*sections, Section("", [Paragraph(UNVALIDATED, "bad")])]
    return [
        *sections,
        policy_section(result.validation, assessment.table),
        curve_section(assessment.curves),
        decile_section(assessment.curves),
        verdict_section(assessment.verdict),
    ]


def fit_json(result: FitResult, saved_as: str) -> dict[str, Any]:
    candidates = [
        {
            "name": own.recipe.name,
            **asdict(own.recipe),
            "lambda": own.penalty,
            "flags": own.recipe.flags,
            "share": own.share,
        }
        | {key: getattr(own.policy, key) for key in ("profit", "profit_interval", "savings")}
        for own in result.candidates
    ]
    assessment = result.assessment
    return {"model": saved_as} | method_json(result.model) | {
        "features": [{"name": feature.name, "kind": feature.kind} for feature in result.features],
        "candidates": candidates,
        "policies": [asdict(policy) for policy in assessment.table.policies] if assessment else [],
        "verdict": assessment.verdict.text if assessment else UNVALIDATED,
    }  # fmt: skip
