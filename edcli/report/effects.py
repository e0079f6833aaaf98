"""Each action's average effect in an experiment."""

from typing import Any

from edcli.assess.effects import MeanPerRow
from edcli.report.document import Grid, Heading, Paragraph, Section
from edcli.words import figure, interval_text, quoted
from edcli.workflows.assessment import Assessment
from edcli.workflows.experiment_checks import Design

_DESIGN_WORDS: dict[Design, str] = {
    "randomised": "The features do not predict who got which action, as in a randomised test.",
    "stated": "The chance of each action varies from row to row, and --propensity is taken on trust.",
    "observational": "This was no randomised test. The figures assume that nothing unrecorded drove the choice.",
}


def effect_sections(assessment: Assessment) -> list[Section]:
    """None without an experiment."""
    if assessment.design is None:
        return []
    menu, effects = assessment.menu, assessment.effects

    def cells(per_row: MeanPerRow) -> list[str]:
        low, high = per_row.interval
        scale = max(high - low, abs(per_row.mean) / 10)
        return [figure(per_row.mean, scale), interval_text(per_row.interval, scale)]

    headings = [
        Heading("action", "name"),
        Heading("rows"),
        Heading("effect"),
        Heading("95% interval"),
        Heading("gain", may_start_table=True),
        Heading("95% interval"),
    ]
    rows = [
        [name, f"{each.rows:,}", *cells(each.effect), *cells(each.gain)]
        for name, each in zip(menu.names.actions, effects, strict=True)
    ]
    changed = "the value" if menu.first.form == "value" else f"the chance that {menu.event_words}"
    controls = assessment.table.rows - sum(each.rows for each in effects)
    legend = (
        f"The effect is the change in {changed}, against {quoted(menu.names.otherwise)} ({controls:,} rows). The gain "
        "is what that earns after the costs."
    )
    content: list[Grid | Paragraph] = [
        Paragraph(_DESIGN_WORDS[assessment.design]),
        Grid(headings, rows),
        Paragraph(legend, "aside"),
    ]
    return [Section("Each action's average effect, per row", content)]


def effects_json(assessment: Assessment) -> dict[str, Any]:
    if assessment.design is None:
        return {}
    effects = [
        {
            "action": name,
            "rows": each.rows,
            "effect": each.effect.mean,
            "effect_interval": each.effect.interval,
            "gain": each.gain.mean,
            "gain_interval": each.gain.interval,
        }
        for name, each in zip(assessment.menu.names.actions, assessment.effects, strict=True)
    ]
    return {"design": assessment.design, "effects": effects}
