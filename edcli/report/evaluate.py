"""The result of `evaluate`."""

from typing import Any

from edcli.report.assessment import (
    curve_section,
    decile_section,
    policies_json,
    policy_grid,
    policy_section,
    verdict_section,
)
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.theory.truth import Truth
from edcli.words import counted, figure
from edcli.workflows.assessment import Assessment
from edcli.workflows.evaluate import Evaluation

# By whether the model acted and whether that was right: the decision, and what became of its stakes.
_CONFUSION_WORDS = {
    (True, True): ("acted, rightly", "earned"),
    (True, False): ("acted, wrongly", "lost"),
    (False, False): ("did not act, wrongly", "missed"),
    (False, True): ("did not act, rightly", "saved"),
}
_BOUND_SOURCES = {"exact": "Theorem 1; ", "linear": "Theorem 2; "}


def evaluation_sections(evaluation: Evaluation) -> list[Section]:
    assessment = evaluation.assessment
    return [
        policy_section(evaluation_title(evaluation), assessment.table),
        curve_section(assessment.curve),
        decile_section(assessment.curve),
        *evaluation_details(evaluation),
        verdict_section(assessment.verdict),
    ]


def evaluation_title(evaluation: Evaluation) -> str:
    table = evaluation.assessment.table
    weighted = f", weighted to {table.weight:,.6g}" if evaluation.model.costs.weight else ""
    return f"Regret table for {evaluation.data_name}: {counted(table.rows, 'row')}{weighted}"


def evaluation_details(evaluation: Evaluation) -> list[Section]:
    sections = [_confusion_section(evaluation.assessment)]
    if evaluation.truth:
        sections.append(_truth_section(evaluation.truth))
    for label, table in evaluation.segments.items():
        title, caveat = f"{evaluation.by} = {label}: {counted(table.rows, 'row')}", table.evidence.caveat()
        sections.append(Section(title, [policy_grid(table), *([Paragraph(caveat, "aside")] if caveat else [])]))
    return sections


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    assessment = evaluation.assessment
    document: dict[str, Any] = {
        "rows": assessment.table.rows,
        "policies": policies_json(assessment.table),
        "surrogate_risk": assessment.surrogate_risk,
        "confusion": [
            {"acted": cell.acted, "right": cell.right, "rows": cell.rows, "stakes": cell.stakes}
            for cell in assessment.table.confusion
        ],
        "deciles": [
            {
                "share": decile.share,
                "rows": decile.rows,
                "expected_gain": decile.expected_gain,
                "realised_gain": decile.realised_gain,
                "profit": decile.profit,
            }
            for decile in assessment.curve.deciles
        ],
        "verdict": assessment.verdict.text,
    }
    if truth := evaluation.truth:
        document["truth"] = {
            "regret": truth.regret,
            "surrogate_regret": truth.surrogate_regret,
            "bounds": [{"name": name, "regret_bound": value} for name, value in truth.bounds.items()],
            "gain_error_l1": truth.gain_error_l1,
            "gain_error_l2": truth.gain_error_l2,
            "bound": truth.bounds.get("exact"),
        }
    if evaluation.by:
        document["segments"] = [
            {"name": label, "rows": table.rows, "policies": policies_json(table), "caveat": table.evidence.caveat()}
            for label, table in evaluation.segments.items()
        ]
    return document


def _confusion_section(assessment: Assessment) -> Section:
    confusion = assessment.table.confusion
    scale = max(cell.stakes for cell in confusion)
    rows = []
    for cell in confusion:
        decision, fate = _CONFUSION_WORDS[cell.acted, cell.right]
        rows.append([decision, f"{cell.rows:,}", figure(cell.stakes, scale), fate])
    headings = [Heading("decision", "name"), Heading("rows"), Heading("stakes"), Heading("", "name")]
    content: list[Grid | Paragraph] = [Grid(headings, rows)]
    if assessment.surrogate_risk is not None:
        content.append(Paragraph(f"Surrogate risk: {assessment.surrogate_risk:,.6g} per row."))
    return Section("The model's decisions, in money", content)


def _truth_section(truth: Truth) -> Section:
    rows = [["true regret", f"{truth.regret:.4g}", "Lemma 1"]]
    if truth.surrogate_regret is not None:
        rows.append(["true surrogate regret", f"{truth.surrogate_regret:.4g}", "Lemma 3"])
    for name, value in truth.bounds.items():
        holds = truth.regret <= value * (1 + 1e-9) + 1e-15
        rows.append(
            [f"{name} bound", f"{value:.4g}", _BOUND_SOURCES.get(name, "") + ("holds" if holds else "violated")]
        )
    rows.append(["L1 error of expected_gain", f"{truth.gain_error_l1:.4g}", ""])
    rows.append(["L2 error of expected_gain", f"{truth.gain_error_l2:.4g}", ""])
    headings = [Heading("figure", "name"), Heading("per row"), Heading("", "name")]
    content: list[Grid | Paragraph] = [Grid(headings, rows, marked_row=0)]
    if not truth.bounds:
        content.append(Paragraph("This model has no surrogate loss. Its regret is at most the L1 error.", "aside"))
    return Section("Against the truth", content)
