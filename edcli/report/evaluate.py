"""The result of `evaluate`."""

from dataclasses import asdict
from typing import Any

from edcli.log import counted
from edcli.report.assessment import (
    confusion_section,
    curve_section,
    decile_section,
    policy_grid,
    policy_section,
    verdict_section,
)
from edcli.report.document import Grid, Paragraph, Section
from edcli.theory.truth import Truth
from edcli.workflows.evaluate import Evaluation


def title(evaluation: Evaluation) -> str:
    table = evaluation.assessment.table
    weighted = f", weighted to {table.weight:,.6g}" if evaluation.model.costs.weight else ""
    return f"Regret table for {evaluation.data}: {counted(table.rows, 'row')}{weighted}"


def _truth_section(truth: Truth) -> Section:
    rows = [["true regret", f"{truth.regret:.4g}", "Lemma 1"]]
    if truth.surrogate_regret is not None:
        rows.append(["true surrogate regret", f"{truth.surrogate_regret:.4g}", "Lemma 3"])
    for name, value in truth.bounds.items():
        source = {"exact": "Theorem 1; ", "linear": "Theorem 2; "}.get(name, "")
        rows.append(
            [
                f"{name} bound",
                f"{value:.4g}",
                source + ("holds" if truth.regret <= value * (1 + 1e-9) + 1e-15 else "violated"),
            ]
        )
    rows.append(["L1 error of expected_gain", f"{truth.gain_error_l1:.4g}", ""])
    rows.append(["L2 error of expected_gain", f"{truth.gain_error_l2:.4g}", ""])
    section = Section("Against the truth", [Grid(["figure", "per row", ""], "nfn", rows, 0)])
    if not truth.bounds:
        section.blocks.append(
            Paragraph("This model has no surrogate loss. Its regret is at most the L1 error.", "aside")
        )
    return section


def details(evaluation: Evaluation) -> list[Section]:
    segments = [
        Section(f"{evaluation.by} = {label}: {counted(table.rows, 'row')}", [policy_grid(table)])
        for label, table in evaluation.segments.items()
    ]
    return [
        confusion_section(evaluation.assessment),
        *([_truth_section(evaluation.truth)] if evaluation.truth else []),
        *segments,
    ]


def evaluation_sections(evaluation: Evaluation) -> list[Section]:
    assessment = evaluation.assessment
    return [
        policy_section(title(evaluation), assessment.table),
        curve_section(assessment.curves),
        decile_section(assessment.curves),
        *details(evaluation),
        verdict_section(assessment.verdict),
    ]


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    assessment = evaluation.assessment
    document: dict[str, Any] = {
        "rows": assessment.table.rows,
        "policies": [asdict(policy) for policy in assessment.table.policies],
        "surrogate_risk": assessment.surrogate_risk,
        "confusion": [asdict(cell) for cell in assessment.table.confusion],
        "deciles": [asdict(decile) for decile in assessment.curves.deciles],
        "verdict": assessment.verdict.text,
    }
    if truth := evaluation.truth:
        bounds = [{"name": name, "regret_bound": value} for name, value in truth.bounds.items()]
        document["truth"] = asdict(truth) | {"bound": truth.bounds.get("exact"), "bounds": bounds}
    if evaluation.by:
        document["segments"] = [
            {"name": label, "rows": table.rows, "policies": [asdict(policy) for policy in table.policies]}
            for label, table in evaluation.segments.items()
        ]
    return document
