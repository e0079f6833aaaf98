"""The result of `evaluate`."""

from typing import Any

from edcli.assess.confusion import ConfusionCell
from edcli.model.model import FittedModel
from edcli.report.assessment import (
    count_text,
    curve_section,
    decile_section,
    policies_json,
    policy_sections,
    unweighted_rows_remark,
    verdict_section,
)
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.report.effects import effects_json
from edcli.report.scenarios import scenario_section, scenarios_json
from edcli.report.segments import period_sections, periods_json, segment_details, segment_summary, segments_json
from edcli.report.validation import ranking_json, ranking_sections, stability_json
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


def evaluation_sections(evaluation: Evaluation) -> list[Section]:
    assessment = evaluation.assessment
    return [
        verdict_section(assessment.verdict),
        *evaluation_tables(evaluation),
        curve_section(assessment),
        decile_section(assessment),
        *ranking_sections(evaluation.validation.ranking, assessment.table),
        *evaluation_details(evaluation),
        *segment_details(evaluation.segments),
    ]


def evaluation_tables(evaluation: Evaluation) -> list[Section]:
    table, remarks = evaluation.assessment.table, []
    weighted = f", weighted to {count_text(table.weight, table.weight)}" if table.is_weighted else ""
    if like := evaluation.resemblance:
        remarks.append(f"The rows are weighted to resemble those of {like.name}.")
        remarks.append(f"Effective rows: {like.effective_rows:,.0f}. So many of equal weight would tell as much.")
    title = f"Policies on {evaluation.data_name}: {counted(table.rows, 'row')}{weighted}"
    scenarios = [scenario_section(evaluation.scenarios, table)] if evaluation.scenarios else []
    return [
        *policy_sections(title, evaluation.assessment, remarks),
        *scenarios,
        *([segment_summary(evaluation.segments, table)] if evaluation.segments else []),
        *period_sections(evaluation.model.settings.time, evaluation.validation.periods, table),
    ]


def evaluation_details(evaluation: Evaluation) -> list[Section]:
    assessment, confusion = evaluation.assessment, evaluation.assessment.table.confusion
    sections = [] if confusion is None else [_confusion_section(confusion, assessment)]
    if evaluation.truth:
        sections.append(_truth_section(evaluation.truth, evaluation.model))
    return sections


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    assessment = evaluation.assessment
    document: dict[str, Any] = {
        "rows": assessment.table.rows,
        "policies": policies_json(assessment.table),
        "surrogate_risk": assessment.surrogate_risk,
        "confusion": assessment.table.confusion and list(map(_cell_json, assessment.table.confusion)),
        **effects_json(assessment),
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
        **ranking_json(evaluation.validation.ranking),
        **stability_json(evaluation.drifts),
        **periods_json(evaluation.validation.periods),
        "verdict": assessment.verdict.text,
    }
    if truth := evaluation.truth:
        document["truth"] = {
            "regret": truth.regret,
            "profit": truth.profit,
            "surrogate_regret": truth.surrogate_regret,
            "bounds": [
                {"name": name, "regret_bound": bound.regret, "assumption": bound.assumption}
                for name, bound in truth.bounds.items()
            ],
            "gain_error_l1": truth.gain_error_l1,
            "gain_error_l2": truth.gain_error_l2,
            "bound": truth.bounds["exact"].regret if truth.bounds else None,
        }
    if evaluation.scenarios:
        document |= scenarios_json(evaluation.scenarios)
    if like := evaluation.resemblance:
        document["like"] = {"rows": like.rows, "effective_rows": like.effective_rows, "unlike_share": like.unlike_share}
    if evaluation.segments:
        document |= segments_json(evaluation.segments)
    return document


def _cell_json(cell: ConfusionCell) -> dict[str, Any]:
    return {"acted": cell.acted, "right": cell.right, "rows": cell.rows, "stakes": cell.stakes}


def _confusion_section(confusion: list[ConfusionCell], assessment: Assessment) -> Section:
    scale = max(cell.stakes for cell in confusion)
    rows = []
    for cell in confusion:
        decision, fate = _CONFUSION_WORDS[cell.acted, cell.right]
        rows.append([decision, f"{cell.rows:,}", figure(cell.stakes, scale), fate])
    headings = [Heading("decision", "name"), Heading("rows"), Heading("stakes"), Heading("", "name")]
    legend = "A row's stake is the size of its gain, which the wrong decision loses."
    if len(assessment.menu) > 1:
        legend = "An action is right if it gains, and no other gains more. A wrong one loses what it falls short by."
    content: list[Grid | Paragraph] = [
        Grid(headings, rows),
        Paragraph(legend + unweighted_rows_remark(assessment.table), "aside"),
    ]
    if assessment.surrogate_risk is not None:
        content.append(
            Paragraph(f"Surrogate risk, the loss that it was trained on: {assessment.surrogate_risk:,.6g} per row.")
        )
    return Section("The model's decisions, in money", content)


def _truth_section(truth: Truth, model: FittedModel) -> Section:
    rows = [["true regret", f"{truth.regret:.4g}", "Lemma 1"]]
    if truth.surrogate_regret is not None:
        rows.append(["true surrogate regret", f"{truth.surrogate_regret:.4g}", "Lemma 3"])
    for name, bound in truth.bounds.items():
        holds = truth.regret <= bound.regret * (1 + 1e-9) + 1e-15
        source = f"{bound.source}; " if bound.source.startswith("Theorem") else ""
        rows.append([f"{name} bound", f"{bound.regret:.4g}", source + ("holds" if holds else "violated")])
    rows.append(["L1 error of expected_gain", f"{truth.gain_error_l1:.4g}", ""])
    rows.append(["L2 error of expected_gain", f"{truth.gain_error_l2:.4g}", ""])
    headings = [Heading("figure", "name"), Heading("per row"), Heading("", "name")]
    content: list[Grid | Paragraph] = [Grid(headings, rows, marked_row=0)]
    if model.treatment:
        content.append(Paragraph(f"The model's true profit on these rows is {figure(truth.profit)}."))
    legend = "The true regret is against the best rule that the features allow."
    if truth.bounds:
        legend += " The surrogate regret is the same for the loss, and each bound follows from it."
    elif model.treatment or len(model.actions) > 1:
        legend += " The errors are summed over the actions. `edcli bound --model` says which bounds hold."
    elif model.loss:
        legend += " The paper's bounds need true_gain and true_stake, the model's own costs, and no limits."
    else:
        legend += " This model has no surrogate loss. Without limits, its regret is at most the L1 error."
    if any(bound.assumption for bound in truth.bounds.values()):
        legend += " Your assumptions are taken on trust, and a bound may hold by luck where one is false."
    content.append(Paragraph(legend, "aside"))
    for name, bound in truth.bounds.items():
        if bound.assumption:
            content.append(Paragraph(f"The {name} bound assumes that {bound.assumption}.", "aside"))
    return Section("Against the truth", content)
