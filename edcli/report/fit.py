"""The result of `fit`, as sections and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from edcli.evaluation.assessment import Verdict
from edcli.evaluation.out_of_fold import LeaderboardEntry, OutOfFold
from edcli.evaluation.profit import Policy
from edcli.evaluation.segments import Validation
from edcli.features.kinds import FEATURE_KINDS, Feature
from edcli.models.model import FittedModel
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.report.evaluate import cutoff_remarks, period_sections, periods_json
from edcli.report.model import (
    configuration_json,
    date_parts_words,
    feature_json,
    left_out_section,
    method_json,
    method_paragraphs,
)
from edcli.report.policies import (
    MORE,
    curve_section,
    decile_section,
    effects_json,
    percent_text,
    policies_json,
    policy_sections,
    verdict_section,
)
from edcli.report.rules import rule_sections, rules_json
from edcli.text import counted, figure, interval_text, mention

UNVALIDATED = Verdict(
    "Nothing was validated, so what the model earns is unknown. Run "
    f"{mention('`edcli evaluate`', in_python='`model.evaluate`')} on other rows.",
    is_good=False,
)
_LISTED_FEATURES = 12


@dataclass(frozen=True)
class FitResult:
    """A new model, and what cross-validation found of it."""

    model: FittedModel
    features: list[Feature]  # In the file's order.
    out_of_fold: OutOfFold | None  # None if nothing was validated.
    validation: Validation


def fit_sections(result: FitResult, saved_as: str | None, in_detail: bool) -> list[Section]:
    model, out_of_fold = result.model, result.out_of_fold
    summary = [*method_paragraphs(model, in_detail), *map(Paragraph, _feature_lists(result))]
    if model.card:
        summary.append(Paragraph(f"{mention('`edcli explain`', in_python='`model.explain`')} prints the card."))
    of_model = [Section("Model", summary), left_out_section(model)]
    saved = [Section("", [Paragraph(f"Saved as {saved_as}")])] if saved_as else []
    if out_of_fold is None:
        return [verdict_section(UNVALIDATED), *rule_sections(model), *of_model, *saved]
    assessment = out_of_fold.assessment
    periods = result.validation.periods if model.horizon else []
    return [
        verdict_section(assessment.verdict),
        *rule_sections(model),
        *given_up_sections(out_of_fold),
        *out_of_fold_tables(out_of_fold, model, in_detail),
        *period_sections(model.settings.time, periods, assessment.table, model),
        curve_section(assessment),
        *([decile_section(assessment), *leaderboard_sections(out_of_fold)] if in_detail else []),
        *of_model,
        *([] if in_detail else [MORE]),
        *saved,
    ]


def out_of_fold_tables(out_of_fold: OutOfFold, model: FittedModel, in_detail: bool) -> list[Section]:
    how = "forward in time" if out_of_fold.is_forward else f"{out_of_fold.folds} folds"
    rows = "a sample of " * out_of_fold.is_of_sample + counted(out_of_fold.assessment.table.rows, "row")
    title = f"Policies, out of fold ({how}, {rows})"
    return policy_sections(title, out_of_fold.assessment, out_of_fold_remarks(out_of_fold, model), in_detail)


def out_of_fold_remarks(out_of_fold: OutOfFold, model: FittedModel) -> list[str]:
    remarks = ["Each row is decided by a model that was not trained on it."]
    remarks += cutoff_remarks(model, out_of_fold.judged_times)
    if out_of_fold.is_of_sample:
        remarks.append(
            "Rows are counted in the sample. It is weighted, so the money is an estimate for the whole table."
        )
    return remarks


def given_up_sections(out_of_fold: OutOfFold) -> list[Section]:
    """Say what a rule gives up against the automatic choice."""
    if (other := out_of_fold.automatic_choice) is None:
        return []
    if math.isnan(other.lead):
        words = "What the rule gives up against the automatic choice is unknown, as they differ on untested rows."
        return [Section("", [Paragraph(words)])]
    low, high = other.lead_interval
    scale = max(abs(low), abs(high), abs(other.profit))
    change, interval = ("gives up", (-high, -low)) if other.lead <= 0 else ("gains", (low, high))
    earns = "" if math.isnan(other.profit) else f", which earns {figure(other.profit, scale)} out of fold"
    words = (
        f"Against the automatic choice{earns}, the rule {change} {figure(abs(other.lead), scale)} "
        f"(95% interval {interval_text(interval, scale)})."
    )
    return [Section("", [Paragraph(words)])]


def leaderboard_sections(out_of_fold: OutOfFold) -> list[Section]:
    """Show what each candidate earned out of fold, unless there was only one."""
    entries = out_of_fold.leaderboard
    if len(entries) < 2:
        return []
    scale, log = max(abs(entry.policy.profit) for entry in entries), out_of_fold.assessment.log
    has_savings = out_of_fold.assessment.table.policy_set.knows_all_outcomes
    headings = [
        Heading("candidate", "name"),
        Heading("profit"),
        Heading("95% interval"),
        *([Heading("savings", may_start_table=True)] if has_savings else []),
        Heading("share"),
    ]
    rows = [
        [
            entry.configuration.name,
            figure(entry.policy.profit, scale),
            interval_text(entry.policy.profit_interval, scale),
            *([percent_text(entry.policy.savings)] if has_savings else []),
            f"{entry.share:.0%}" if entry.share else "-",
        ]
        for entry in entries
    ]
    largest = max(entries, key=lambda entry: entry.share)
    if largest.share == 1:
        how = f"To fit the winner directly: {largest.configuration.flags}"
    else:
        how = (
            "The model averages these in the shares shown. "
            f"To fit its largest part directly: {largest.configuration.flags}"
        )
    why = "Shares follow a smooth held-out loss, since profit is too noisy to choose by."
    why += " These profits leave out the rows whose gain is unknown." if log and log.unknown_rows else ""
    return [Section("Leaderboard, out of fold", [Grid(headings, rows), Paragraph(why, "aside"), Paragraph(how)])]


def _feature_lists(result: FitResult) -> Iterator[str]:
    """Yield a sentence for each kind of feature, which names the first few."""
    for kind, feature_type in FEATURE_KINDS.items():
        names = [each.name + date_parts_words(each, result.model) for each in result.features if each.kind == kind]
        if names:
            more = f" and {len(names) - _LISTED_FEATURES} more" if len(names) > _LISTED_FEATURES else ""
            yield f"{feature_type.title}: {', '.join(names[:_LISTED_FEATURES])}{more}."


def fit_json(result: FitResult, saved_as: str | None) -> dict[str, Any]:
    out_of_fold = result.out_of_fold
    return {
        "model": saved_as,
        **method_json(result.model),
        "features": [feature_json(feature, result.model) for feature in result.features],
        "candidates": list(map(_candidate_json, out_of_fold.leaderboard)) if out_of_fold else [],
        "policies": policies_json(out_of_fold.assessment.table) if out_of_fold else [],
        **(effects_json(out_of_fold.assessment) if out_of_fold else {}),
        **rules_json(result.model),
        **(
            {"automatic_choice": _automatic_json(other)}
            if out_of_fold and (other := out_of_fold.automatic_choice)
            else {}
        ),
        **periods_json(result.validation.periods if result.model.horizon else []),
        "verdict": (out_of_fold.assessment.verdict if out_of_fold else UNVALIDATED).text,
    }


def _candidate_json(entry: LeaderboardEntry) -> dict[str, Any]:
    return {
        "name": entry.configuration.name,
        **configuration_json(entry.configuration, entry.penalty),
        "flags": entry.configuration.flags,
        "share": entry.share,
        "profit": entry.policy.profit,
        "profit_interval": entry.policy.profit_interval,
        "savings": entry.policy.savings,
    }


def _automatic_json(policy: Policy) -> dict[str, Any]:
    return {key: getattr(policy, key) for key in ("profit", "profit_interval", "savings", "lead", "lead_interval")}
