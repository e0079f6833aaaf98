"""The first page of a report, for a manager: what to do, what it earns, how sure that is, and what to watch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from edcli.evaluation.assessment import Assessment
from edcli.evaluation.profit import LOGGED, RANDOM, STANDARD_POLICIES, Policy, RegretTable
from edcli.evaluation.segments import Segment
from edcli.report.document import Paragraph, Section
from edcli.report.policies import DESIGN_WORDS, money_scale, summary_grid, table_notes, terms_of
from edcli.text import counted, interval_text, joined, mention, quoted


class Summary(NamedTuple):
    advice: Section
    earnings: Section
    certainty: Section
    to_watch: Section


def summary_of(
    assessment: Assessment,
    remarks: Sequence[str],
    periods: Sequence[Segment],
    warnings: Sequence[str],
    gate_failure: str | None = None,
) -> Summary:
    """Sum up an assessment. The `remarks` say what its figures cover."""
    table = assessment.table
    if gate_failure:
        advice = "Do not use the model yet: it fails a test that was set for it."
    elif better := _labels(table, (each for each in table.known_baselines if each.lead_interval[1] < 0)):
        advice = f"Do not use the model: it clearly earns less than {better}."
    elif not assessment.verdict.is_good:
        advice = "These rows give no clear case for using the model."
    elif warnings or _losing(periods):
        advice = f"First look into {'the warnings below' if warnings else 'the periods in which it lost money'}."
    else:
        advice = "Use the model."
    legend = Paragraph(" ".join(_legend(assessment)), "aside")
    certainty = [*remarks, *_certainty(assessment, is_in_doubt=bool(warnings))]
    return Summary(
        Section("What to do", [Paragraph(f"{advice} {_acted(table)}")]),
        Section("What it earns", [*map(Paragraph, terms_of(assessment)), summary_grid(assessment), legend]),
        Section("How sure that is", [Paragraph(" ".join(certainty))]),
        Section("What to watch", [Paragraph(" ".join(_to_watch(assessment, periods)))]),
    )


def _labels(table: RegretTable, policies: Iterable[Policy]) -> str:
    labels = [quoted(table.label(policy.name)) for policy in policies]
    return joined(labels) if labels else ""


def _acted(table: RegretTable) -> str:
    model, names = table["model"], table.policy_set.names
    does = f"chooses {quoted(names.actions[0])} for" if names.are_given and len(names.actions) == 1 else "acts on"
    share = f"{model.weighted_acted / table.weight:.1%}{' by weight' * table.is_weighted}"
    return f"Here the model {does} {model.acted:,} of {counted(table.rows, 'row')} ({share})."


def _legend(assessment: Assessment) -> Iterator[str]:
    table = assessment.table
    yield f"Profit is over {quoted(table.label('none'))}, after any spend."
    yield "Regret is how far a policy falls short of the best real one, per row."
    if table.policy_set.knows_all_outcomes:
        yield "Hindsight knows every outcome."
    yield from table_notes(assessment)
    if table.policies.keys() <= {*STANDARD_POLICIES, RANDOM, LOGGED}:
        yield f"To compare with today's way, give it as {mention('--baseline')}."


def _certainty(assessment: Assessment, is_in_doubt: bool) -> Iterator[str]:
    table = assessment.table
    if math.isnan(table["model"].profit):
        yield "The model's profit cannot be known from these rows."
    else:
        interval = interval_text(table["model"].profit_interval, money_scale(table))
        yield f"The model's profit has a 95% interval of {interval}."
    not_behind = [each for each in table.known_baselines if each.lead_interval[1] >= 0]
    if unclear := _labels(table, (each for each in not_behind if each.lead_interval[0] <= 0)):
        yield f"The model is not clearly ahead of {unclear}."
    if unknown := _labels(table, table.unknown_baselines):
        yield f"Its lead over {unknown} cannot be known."
    if is_in_doubt:
        yield "The intervals allow for luck, and not for what the warnings say."
    elif all(each.lead_interval[0] > 0 for each in table.baselines):
        yield "Its lead over each real alternative is more than luck would explain."
    if assessment.design:
        yield DESIGN_WORDS[assessment.design]


def _losing(periods: Sequence[Segment]) -> list[str]:
    return [period.name for period in periods if period.table["model"].profit_interval[1] < 0]


def _to_watch(assessment: Assessment, periods: Sequence[Segment]) -> Iterator[str]:
    if losing := _losing(periods):
        yield f"The model clearly lost money in {counted(len(losing), 'period')}: {joined(losing)}."
    yield "Rows and costs change, so evaluate again as new outcomes come in."
    if assessment.action_set.first.form == "value" and not assessment.table.policy_set.is_incremental:
        yield (
            "Acting is credited with the whole value, even what would have come anyway. To measure what it causes, "
            f"predict with {mention('--holdout')}."
        )
